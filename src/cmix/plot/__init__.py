"""Pictures of fits and of regret. Each draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from cmix._data.containers import measured
from cmix._fit.fitted import Fit
from cmix._optional import require
from cmix._priors import Discrete
from cmix._studies.curve import Curve
from cmix.plot.coordinates import (
    average_predictive,
    bars_of_counts,
    bars_of_reals,
    columns_of,
    density_through,
    on_the_scale_of_x,
    spanning,
)

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.container import Container
    from numpy.typing import ArrayLike

__all__ = ["estimates", "parameter", "predictive", "regret"]

T = TypeVar("T")

_FEW_POSITIONS = 40  # up to here, each has its own place on the axis
_GREY = "0.45"
_PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def estimates(
    fits: Fit | Mapping[Any, Fit],
    y: "ArrayLike",
    loss: Any = None,
    *,
    level: float = 0.95,
    labels: Sequence[object] | None = None,
    ax: "Axes | None" = None,
    **per_position: "ArrayLike",
) -> "Axes":
    """Readings beside their estimates, with posterior intervals.

    Up to 40 positions stand side by side. With more, estimates are drawn against readings, at up
    to 1,000 positions that span them. Readings are divided by any `trials` or `exposure`, and
    replicates are averaged.

    Args:
        fits: A fit, or several in a dict, whose keys go in the legend.
        y: The readings.
        loss: As in `cmix.denoise`.
        level: The probability that each interval holds.
        labels: One for each position, which then stand side by side however many they are. By
            default, those of a Series or a DataArray.
        ax: The matplotlib axes.
        **per_position: The family's other data, such as `se`.
    """
    named = _named("fits", fits, Fit)
    for fit in named.values():
        _check_one_sequence(fit)
    family = next(iter(named.values())).family
    columns = columns_of(list(named.values()), y, per_position)
    readings = on_the_scale_of_x(columns)
    axes = measured("y", y).opened.container.axes
    title = axes[0].name if len(axes) == 1 + bool(family.replicates) else None
    few = readings.size <= _FEW_POSITIONS or labels is not None
    if few and labels is None and len(axes) == 1 + bool(family.replicates):
        labels = axes[0].labels
    if labels is not None and len(labels) != readings.size:
        raise ValueError(f"labels has {len(labels)} entries; give one for each of {readings.size}")
    shown = np.arange(readings.size) if few else spanning(readings)
    some = {name: c[shown] if family.replicates else c[shown, 0] for name, c in columns.items()}
    readings, some_y = readings[shown], some.pop("y")
    results = {
        name: (fit.denoise(some_y, loss, **some), *fit.posterior(some_y, **some).interval(level))
        for name, fit in named.items()
    }

    ax = _axes(ax)
    entries: list[tuple[Artist, object]] = []
    step = 0.6 / (len(named) + 1)
    first = shown - step * len(named) / 2
    if few:
        entries.append((ax.plot(first, readings, "x", color=_GREY)[0], "reading"))
        if labels is None:
            ax.locator_params(axis="x", integer=True)
        else:
            texts = [str(label).removesuffix(" 00:00:00") for label in labels]
            crowded = len(texts) * max(map(len, texts), default=0) > 60
            ax.set_xticks(shown, texts, rotation=90 if crowded else 0, **_PLAIN_TEXT)
        untitled = "position" if labels is None else ""
        ax.set_xlabel(untitled if title is None else str(title), **_PLAIN_TEXT)
        ax.set_ylabel("value")
    else:
        ends = np.r_[readings[:1], readings[-1:]]
        entries.append((ax.plot(ends, ends, ":", color=_GREY)[0], "no denoising"))
        ax.set(xlabel="reading", ylabel="estimate")
    for k, (name, result) in enumerate(results.items(), 1):
        drawn = np.stack([first + k * step if few else readings, *result])
        at, estimate, low, high = drawn if few else np.unique(drawn, axis=1)
        (points,) = ax.plot(at, estimate, "o", markersize=5 if few else 2.5, zorder=3)
        faint: dict[str, Any] = {} if at.size < 100 else {"alpha": 0.25, "linewidth": 0.7}
        ax.vlines(at, low, high, color=points.get_color(), **faint)
        entries.append((points, f"estimate, {100 * level:g}% interval" if name is None else name))
    return _legend(ax, entries)


def parameter(fit: Fit, name: str, *, ax: "Axes | None" = None) -> "Axes":
    """One parameter's posterior: a density, or stems if it has finitely or countably many values.

    A density is drawn through exact quantiles, over its central 99.6%. A vector has a curve for
    each entry, and a plug-in fit one stem.
    """
    _check_one_sequence(fit)
    law = fit.parameter(name)
    if name not in fit.members:
        raise ValueError(f"name={name!r} is known in this family, so it has no posterior")
    family, values = fit.family, fit.members[name]
    stems = (
        fit.method == "plugin" or family.countable or isinstance(family.priors.get(name), Discrete)
    )
    scores = np.linspace(-2.9, 2.9, 33)
    if not stems:
        from scipy.special import ndtr

        values = law.ppf(ndtr(scores)).T

    ax, entries = _axes(ax), []
    for entry, column in enumerate(values.reshape(len(values), -1).T):
        if stems:
            places, which = np.unique(column, return_inverse=True)
            mass = np.bincount(which, fit.weights)
            places, mass = places[mass > 1e-4 * mass.max()], mass[mass > 1e-4 * mass.max()]
            (line,) = ax.plot(places, mass, "o")
            ax.vlines(places, 0, mass, color=line.get_color())
        else:
            (line,) = ax.plot(*density_through(scores, column))
            ax.fill_between(*line.get_data(), color=line.get_color(), alpha=0.2, linewidth=0)
        entries.append((line, f"{name}[{entry}]"))
    ax.set_xlabel(name, **_PLAIN_TEXT)
    ax.set(ylabel="posterior probability" if stems else "posterior density", ylim=(0, None))
    return _legend(ax, entries) if values.ndim > 1 else ax


def predictive(
    fit: Fit, y: "ArrayLike", *, ax: "Axes | None" = None, **per_position: "ArrayLike"
) -> "Axes":
    """The fit to the readings: their histogram, under the law that the fit gives a further one.

    With per-position data, that law is averaged over up to 256 positions that span them.
    """
    _check_one_sequence(fit)
    family = fit.family
    columns = columns_of([fit], y, per_position)
    present = np.logical_and.reduce([np.isfinite(column) for column in columns.values()])
    if not present.any():
        raise ValueError("y has no readings to draw")
    columns = {name: column[present] for name, column in columns.items()}
    readings = columns.pop("y").astype(float)
    whole = family.columns["y"].domain.whole
    bin_law = bars_of_counts if whole else bars_of_reals
    edges, places, law = bin_law(readings, lambda grid: average_predictive(fit, grid, columns))

    ax = _axes(ax)
    bars = ax.stairs(np.histogram(readings, edges, density=True)[0], edges, fill=True, color="0.8")
    (line,) = ax.plot(places, law, "o-" if whole else "-", markersize=4)
    ax.locator_params(axis="x", integer=whole)
    ax.set(xlabel="reading", ylabel="probability" if whole else "density")
    return _legend(ax, [(bars, "readings"), (line, "fit")])


def regret(
    curves: Curve | Mapping[Any, Curve], *, total: bool = False, ax: "Axes | None" = None
) -> "Axes":
    """Regret against length.

    Args:
        curves: A curve from `cmix.regret` or `cmix.codes`, or several in a dict, whose keys go in
            the legend.
        total: Draw the regret of whole sequences, not that per component.
        ax: The matplotlib axes.
    """
    named = _named("curves", curves, Curve)
    ax, entries = _axes(ax), []
    for name, curve in named.items():
        curve.plot(ax, total=total)
        entries.append((ax.containers[-1] if curve.runs.any() else ax.lines[-1], name))
    return ax if None in named else _legend(ax, entries)


def _axes(ax: "Axes | None") -> "Axes":
    if ax is None:
        return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    return ax


def _legend(ax: "Axes", entries: "Sequence[tuple[Artist | Container, object]]") -> "Axes":
    """Adds entries to the legend, with their names as plain text."""
    handles, names = ax.get_legend_handles_labels()
    names = [name.replace(r"\$", "$") for name in names]
    for handle, name in entries:
        # Escaped for a legend that the user draws later.
        handle.set_label(str(name).replace("$", r"\$"))
    # matplotlib leaves out names that start with "_", so they are written in afterwards.
    legend = ax.legend(
        handles + [handle for handle, _ in entries], ["-"] * (len(names) + len(entries))
    )
    for text, name in zip(legend.get_texts(), names + [name for _, name in entries], strict=True):
        text.set(text=str(name), **_PLAIN_TEXT)
    return ax


def _named(name: str, given: T | Mapping[Any, T], kind: type[T]) -> dict[object, T]:
    named: dict[Any, T] = dict(given) if isinstance(given, Mapping) else {None: given}
    if not named or not all(isinstance(item, kind) for item in named.values()):
        raise TypeError(f"{name} must be a {kind.__name__}, or a dict of them; not {given!r:.60}")
    return named


def _check_one_sequence(fit: object) -> None:
    if not isinstance(fit, Fit):
        raise TypeError(f"fit must come from cmix.fit, and not be a {type(fit).__name__}")
    if np.ndim(fit.dropped_mass):
        raise ValueError("this fit has many slices; draw one, with fit[i] and its readings")
