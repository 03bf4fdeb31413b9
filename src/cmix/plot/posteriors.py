"""Pictures of a posterior."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cmix._data.positions import Positions
from cmix._data.ragged import Long
from cmix._data.timeline import MOST_NAMED, Timeline, starts_of, timeline_of
from cmix._data.times import GAP, as_instants
from cmix._fit import tables
from cmix._fit.fitted import Fit
from cmix._fit.posterior import Posterior
from cmix._typing import Array, Labels, Style
from cmix.plot.canvas import (
    GREY,
    PLAIN_TEXT,
    axes_for,
    legend,
    limits,
    mark_beyond,
    shortened,
)
from cmix.plot.coordinates import raw_intervals

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_ALL_ROWS, _ROWS = 80, 40  # up to the first, all are drawn; beyond it, the second
_DECADES = 300  # a ratio of positive estimates, beyond which the axis is logarithmic
_UNITS = {"days": "D", "hours": "h", "minutes": "m", "seconds": "s", "ms": "ms", "µs": "us"}
_CALENDAR = np.array(["0001", "9999"], "M8[D]")  # matplotlib's dates end there


class _Strand(NamedTuple):
    """The positions of one colour, and which of them are repeated only to break the line."""

    positions: Array
    breaks: Array


def forest(
    law: Posterior[object],
    level: float = 0.95,
    *,
    sort: bool = False,
    rows: int | None = None,
    labels: Sequence[object] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """A labelled row for each position, with its raw interval and its shrunk one.

    Below them are the pooled value, if the source has an unknown centre, and the prediction
    interval of a new X. After `by` or `axis` each slice has its own, so they are left out.

    Args:
        law: From `cmix.infer` or `Fit.posterior`.
        level: The probability that each interval holds.
        sort: Whether to put the highest estimates first.
        rows: The most positions to draw: those with the highest and the lowest estimates. By
            default all of up to 80, and otherwise 40.
        labels: One for each position. By default, the readings' own.
        ax: The matplotlib axes.
    """
    _check(law)
    table, positions = tables.estimates(law, level), law._positions.in_memory()
    if labels is not None and len(labels) != law._size:
        raise ValueError(f"labels has {len(labels)} entries; give one for each of {law._size}")
    shown, hidden = _chosen(table["estimate"], sort, rows)
    reading, estimate, _, low, high = (column[shown] for column in table.values())
    names = _labels(law, shown) if labels is None else np.array([*map(str, labels)])[shown].tolist()
    names = list(map(shortened, names))
    places = np.arange(shown.size, dtype=float)
    ticks = places.tolist()
    if hidden:
        middle = (shown.size + 1) // 2
        places[middle:] += 1
        ticks, names = [*places, middle], [*names, f"({hidden:,} more)"]
    readings = positions.readings.by_position()
    columns = {
        name: positions.layout.restore(np.broadcast_to(column, readings.shape)).flat[shown]
        for name, column in readings.columns.items()
    }
    raw, overall = raw_intervals(law.fit, columns, level), _overall(law.fit, level)

    ax = axes_for(ax, (6.4, 1.3 + (0.3 if shown.size < 25 else 0.19) * (len(names) + len(overall))))
    ends, others = np.concatenate([low, high, *overall.values()]), np.r_[reading, raw.ravel()]
    window = limits(ends, others)
    if ends.min() > 0 and estimate.max() > _DECADES * estimate.min():
        ax.set_xscale("log")
        ends = ends.clip(estimate.min() / 100)
        window = limits(np.log(ends), np.log(others[others > 0]))
        window = window and (math.exp(window[0]), math.exp(window[1]))
    if window:
        ax.set_xlim(window)
        raw = raw.clip(*window)
        mark_beyond(ax, places - 0.17, reading, window, vertical=False)
    ax.hlines(places - 0.17, *raw, color="0.7", linewidth=1)
    (crosses,) = ax.plot(reading, places - 0.17, "x", color=GREY, markersize=4)
    (points,) = ax.plot(estimate, places + 0.17, "o", markersize=4)
    ax.hlines(places + 0.17, low, high, color=points.get_color())
    for k, (name, (start, centre, end)) in enumerate(overall.items()):
        at = max(ticks) + (1 if k else 1.5)
        if name == "pooled":
            ax.fill([start, centre, end, centre], [at, at - 0.35, at, at + 0.35], color="C1")
        else:
            ax.plot([start, centre, end], [at] * 3, "|-", color="C1")
        if not k:
            ax.axvline(centre, color="C1", linestyle=":", linewidth=1, zorder=0)
        ticks, names = [*ticks, at], [*names, name]
    room = 72 * ax.bbox.height / ax.figure.dpi / (max(ticks) + 1.6)  # in points, for each row
    ax.set_yticks(ticks, names, **PLAIN_TEXT, **({"fontsize": 0.8 * room} if room < 12 else {}))
    ax.set_ylim(max(ticks) + 0.8, -0.8)
    ax.tick_params(axis="y", length=0)
    ax.set_xlabel(f"value, with {100 * level:g}% intervals")
    return legend(ax, [(crosses, "reading"), (points, "estimate")])


def series(
    law: Posterior[object],
    *,
    level: float = 0.95,
    time: "ArrayLike | None" = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """One series of readings, with its posterior means and a band of intervals.

    The line breaks where a `sequence` starts. Sequences whose times restart differ in colour,
    or after `by` its labels do.

    Args:
        law: From `cmix.infer`. Readings are divided by any `trials` or `exposure`.
        level: The probability that the band holds at each time.
        time: Where to draw each position. By default, at the `time` that the law was given, or at
            its date, duration or number in the index. A Series is matched to y by its labels.
        ax: The matplotlib axes.
    """
    _check(law)
    positions = law._positions.in_memory()
    if len(shape := positions.layout.shape) != 1:
        raise ValueError(
            f"law has positions of shape {shape}; draw one series, as in fit[i].posterior(y[i])"
        )
    own = getattr(positions, "timeline", None) or Timeline()
    if time is not None and np.ndim(time) != 1:
        raise ValueError(f"time has shape {np.shape(time)}; give one for each of {shape[0]}")
    if time is None and own.time is None:
        time = _time_in_index(positions)
    timeline = own if time is None else timeline_of(positions, time)
    places, title = _on_an_axis(timeline, shape[0])
    if places.shape != shape:
        raise ValueError(f"time has shape {places.shape}; give one for each of {shape[0]}")
    columns, ax = tables.estimates(law, level), axes_for(ax)
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    if timeline.zone is not None:
        ax.xaxis.axis_date(timeline.zone)
    dots: dict[str, Style] = (
        {"markersize": 4} if shape[0] < 1000 else {"markersize": 1, "alpha": 0.4}
    )
    if isinstance(positions.readings, Long):
        strands, names = _strands_by_label(law, positions.readings)
    else:
        strands, names = _strands(starts_of(positions), places), own.sequences
    lines = []
    for some, breaks in strands:
        x = places[some]
        reading, estimate, low, high = (
            np.where(breaks, math.nan, columns[name][some])
            for name in ("reading", "estimate", "low", "high")
        )
        (points,) = ax.plot(x, reading, ".", color=GREY, zorder=0.5, **dots)
        lines += ax.plot(x, estimate)
        band = ax.fill_between(x, low, high, fc=lines[-1].get_color(), alpha=0.25)
        if len(strands) > 1:
            points.set_color(lines[-1].get_color())
    if isinstance(locator := ax.xaxis.get_major_locator(), AutoDateLocator):
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, locator.tz))
    ax.set_xlabel(title, **PLAIN_TEXT)
    ax.set_ylabel("value")
    interval = f"{100 * level:g}% interval"
    if 1 < len(lines) == len(names):
        ax.set_ylabel(f"value, with {interval}s")
        return legend(ax, list(zip(lines, names, strict=True)))
    return legend(ax, [(points, "reading"), (lines[-1], "estimate"), (band, interval)])


def _time_in_index(positions: Positions) -> Labels:
    """Its one level of dates, durations or periods; or an index of numbers; or None."""
    index: Labels = positions.container.axes[0].labels if positions.container.axes else None
    if not hasattr(index, "nlevels"):
        return index if index is not None and index.dtype.kind in "iufmM" else None
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    dated = [level for level in levels if as_instants(level)]
    return dated[0] if len(dated) == 1 else index if index.dtype.kind in "iuf" else None


def _on_an_axis(timeline: Timeline, size: int) -> tuple[Array, str]:
    """Times that matplotlib can draw, and the title of their axis."""
    time = np.arange(size) if timeline.time is None else timeline.time
    title = shortened(timeline.name or "time")
    if time.dtype.kind == "m":
        for name, unit in _UNITS.items():
            numbers = time / np.timedelta64(1, unit)  # type: ignore[call-overload]
            if np.fmax.reduce(abs(numbers), initial=0) >= 3 or unit == "us":
                return numbers, f"{title} ({name})"
    if time.dtype.kind == "M":
        days = time.astype("M8[D]")
        if ((days < _CALENDAR[0]) | (days > _CALENDAR[1])).any():
            return 1970 + days.astype(float) / 365.2425, f"{title} (years)"
    return time, title


def _strands(starts: Array, time: Array) -> list[_Strand]:
    """Sequences share a colour unless their times restart."""
    restarts = starts.size > 1 and bool((time[starts[1:]] < time[starts[1:] - 1]).any())
    colours = min(starts.size, MOST_NAMED) if restarts else 1
    sequence = np.repeat(np.arange(starts.size), np.diff(starts, append=time.size))
    return [_strand(np.flatnonzero(sequence % colours == c), sequence) for c in range(colours)]


def _strands_by_label(law: Posterior[object], long: Long) -> tuple[list[_Strand], tuple[str, ...]]:
    """A colour for each label of `by`, and their names if they are few."""
    labelled = np.flatnonzero(long.codes >= 0)
    if not labelled.size:
        raise ValueError("law has no readings to draw")
    order = labelled[np.argsort(long.codes[labelled], kind="stable")]
    codes, ranks = np.unique(long.codes[order], return_inverse=True)
    gaps = np.broadcast_to(long.columns.get(GAP, 1.0), long.shape)[0, order]
    sequence = np.zeros(long.codes.size, np.intp)
    sequence[order] = ((np.diff(ranks, prepend=0) > 0) | (gaps == math.inf)).cumsum()
    colours = min(codes.size, MOST_NAMED)
    strands = [_strand(order[ranks % colours == c], sequence) for c in range(colours)]
    return strands, tuple(_slice_names(law, codes)) if codes.size == colours else ()


def _strand(some: Array, sequence: Array) -> _Strand:
    cuts = 1 + np.flatnonzero(np.diff(sequence[some]))
    return _Strand(
        np.insert(some, cuts, some[cuts]), np.insert(np.zeros(some.size, bool), cuts, True)
    )


def _slice_names(law: Posterior[object], codes: Array) -> list[str]:
    return tables.named(law.fit._labels.container.axes, law.fit._batch_shape, codes)  # type: ignore[union-attr]


def _check(law: object) -> None:
    if not isinstance(law, Posterior):
        raise TypeError(f"law must come from cmix.infer, and not be a {type(law).__name__}")


def _labels(law: Posterior[object], shown: Array) -> list[str]:
    """The positions' own, after that of any `by`."""
    positions = law._positions.in_memory()
    names = tables.labels(positions, shown)
    if not isinstance(positions.readings, Long):
        return names
    codes = positions.layout.restore(positions.readings.codes[None]).flat[shown]
    slices = _slice_names(law, codes)
    return [f"{by}, {name}" for by, name in zip(slices, names, strict=True)]


def _chosen(estimates: Array, sort: bool, rows: int | None) -> tuple[Array, int]:
    """The positions to draw, in order, and how many more there are."""
    present = np.flatnonzero(~np.isnan(estimates))
    if not present.size:
        raise ValueError("law has no readings to draw")
    if rows is None:
        rows = present.size if present.size <= _ALL_ROWS else _ROWS
    elif not isinstance(rows, int | np.integer) or rows < 1:
        raise ValueError(f"rows must be None or a whole number ≥ 1, not {rows!r}")
    hidden = max(present.size - rows, 0)
    if not (sort or hidden):
        return present, 0
    order, top = present[np.argsort(-estimates[present], kind="stable")], (rows + 1) // 2
    return np.r_[order[:top], order[top + hidden :]], hidden


def _overall(fit: Fit, level: float) -> dict[str, Array]:
    """The ends and the medians of those intervals that belong to no one position."""
    family, levels, found = fit.family, [(1 - level) / 2, 0.5, (1 + level) / 2], {}
    if fit._batch_shape:
        return {}
    with suppress(TypeError, ValueError):  # X's law may depend on the position
        new = np.ravel(fit.source().ppf(levels))
        centre = getattr(getattr(family, "source", None), "centre", None)
        if centre in family.free:
            found["pooled"] = fit.parameter(centre).ppf(levels)
        found["a new X"] = new
    return found
