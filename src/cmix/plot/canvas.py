"""What all pictures share: their axes, legends and limits, and checks of their arguments."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from cmix._fit.fitted import Fit
from cmix._optional import require
from cmix._typing import Array, Style

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.container import Container
    from numpy.typing import ArrayLike

T = TypeVar("T")

GREY = "0.45"
PLAIN_TEXT: dict[str, Style] = {"parse_math": False, "usetex": False}
_LONGEST = 28  # characters of a label; more would leave the axes no room
_REACH = 1.5  # how far beyond the estimates' range a reading may stretch an axis, in such ranges


def axes_for(ax: "Axes | None", size: tuple[float, float] | None = None) -> "Axes":
    if ax is None:
        return require("matplotlib.pyplot", "plot").subplots(layout="constrained", figsize=size)[1]
    return ax


def shortened(label: object) -> str:
    """A label on one line, without its middle if it is long: labels often differ at the end."""
    text = " ".join(str(label).removesuffix(" 00:00:00").splitlines())
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 11]}…{text[-10:]}"


def legend(ax: "Axes", entries: "Sequence[tuple[Artist | Container, object]]") -> "Axes":
    """Adds entries to the legend, with their names as plain text.

    It stands above the axes, where it covers nothing whatever their scales, and below any title.
    """
    from matplotlib.transforms import ScaledTranslation

    handles, names = ax.get_legend_handles_labels()
    names = [name.replace(r"\$", "$") for name in names] + [shortened(name) for _, name in entries]
    for handle, name in entries:
        # Escaped for a legend that the user draws later.
        handle.set_label(str(name).replace("$", r"\$"))
    across = int(14 * ax.bbox.width / ax.figure.dpi / (sum(map(len, names)) / len(names) + 6))
    # matplotlib leaves out names that start with "_", so they are written in afterwards.
    box = ax.legend(
        handles + [handle for handle, _ in entries],
        ["-"] * len(names),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=max(across, 1),
        frameon=False,
        borderaxespad=0,
        handlelength=1.4,
        columnspacing=1.2,
    )
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=name, **PLAIN_TEXT)
    # Titles rise above child axes, though not above legends.
    inches = ax.figure.dpi_scale_trans + ScaledTranslation(0, 1, ax.transAxes)  # type: ignore[arg-type]
    height = box.get_window_extent().height / ax.figure.dpi + 0.06
    ax.inset_axes((0, 0, 0.1, height), transform=inches, navigate=False).set_axis_off()
    return ax


def limits(shown: "ArrayLike", readings: Array | None = None) -> tuple[float, float] | None:
    """An axis's range: all that is `shown`, and those readings that would not squash it."""
    values = np.asarray(shown, float)
    values = values[np.isfinite(values)]
    if not values.size or values.min() == values.max():
        return None
    low, high = values.min(), values.max()
    if readings is not None:
        reach = _REACH * (high - low)
        near = readings[(low - reach <= readings) & (readings <= high + reach)]
        low, high = near.min(initial=low), near.max(initial=high)
    return low - (high - low) / 20, high + (high - low) / 20


def mark_beyond(
    ax: "Axes", places: Array, readings: Array, window: tuple[float, float], vertical: bool
) -> None:
    """Arrowheads at the ends of the window, for the readings outside it."""
    outside = readings < window[0], readings > window[1]
    for edge, some, marker in zip(window, outside, "v^" if vertical else "<>", strict=True):
        if some.any():
            points = places[some], np.full(some.sum(), edge)
            ax.plot(*points[:: 1 if vertical else -1], marker, color=GREY, clip_on=False)


def by_name(name: str, given: T | Mapping[Any, T], kind: type[T]) -> dict[object, T]:
    named: dict[Any, T] = dict(given) if isinstance(given, Mapping) else {None: given}
    if not named or not all(isinstance(item, kind) for item in named.values()):
        raise TypeError(f"{name} must be a {kind.__name__}, or a dict of them; not {given!r:.60}")
    return named


def check_one_sequence(fit: object) -> None:
    if not isinstance(fit, Fit):
        raise TypeError(f"fit must come from cmix.fit, and not be a {type(fit).__name__}")
    if fit._batch_shape:
        raise ValueError("this fit has many slices; draw one, with fit[i] and its readings")
