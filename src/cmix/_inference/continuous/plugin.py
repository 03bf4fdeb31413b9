"""The maximum of the likelihood over the closure of the priors' supports."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from cmix._errors import ConvergenceError
from cmix._inference.continuous.chart import Chart
from cmix._inference.continuous.peaks import (
    Height,
    Hints,
    Peaks,
    climb,
    hinted_starts,
    scanned_starts,
    search,
)
from cmix._inference.continuous.target import Target, Targets
from cmix._inference.countable import refuse_impossible
from cmix._inference.members import Likelihood, Sequences
from cmix._priors import Continuous, Discrete, Prior
from cmix._typing import Array

_ENOUGH = 1e-6  # Newton's last step squares what is left
_TIE = 1e-8  # in the log likelihood
_SHARP = 0.25  # of the longest step: a peak with smaller standard errors is clear of the boundary
_UNBOUNDED = (
    "the likelihood is unbounded as {0} nears {1:g}, so there is no plug-in; "
    'fix {0}, or use method="mixture"'
)


@np.errstate(all="ignore")
def maximise(likelihood: Likelihood, priors: Mapping[str, Prior]) -> dict[str, Any]:
    """The member of greatest likelihood for one sequence.

    Raises:
        ValueError: If the likelihood is unbounded, or a prior has infinitely many separate values.
    """
    continuous, windows = {}, {}
    for name, prior in priors.items():
        if isinstance(prior, Continuous):
            continuous[name] = prior
        elif isinstance(prior, Discrete) and prior.size < math.inf:
            windows[name] = prior.window(int(prior.size))
        else:
            raise ValueError(
                f"the plug-in cannot search the infinitely many values of {name} beside continuous "
                'parameters; give it a cmix.Choice or a continuous prior, or use method="mixture"'
            )
    return _settled(*search(likelihood, continuous, windows, _find_peaks))


@np.errstate(all="ignore")
def maximise_each(
    sequences: Sequences,
    likelihoods: Sequence[Likelihood],
    priors: Sequence[Mapping[str, Continuous]],
    hints: Sequence[Hints],
) -> dict[int, dict[str, Any]]:
    """What `maximise` would give, for those of many sequences whose first charts resolve it."""
    charts = [Chart(own, some[0] if some else {}) for own, some in zip(priors, hints, strict=True)]
    alone = [Target(own, [chart], {}) for own, chart in zip(likelihoods, charts, strict=True)]
    together, left = Targets(sequences, charts), np.arange(len(charts))

    def height(points: Array, cells: Array) -> Array:
        return _height(together, points, left[cells])

    most = max(1, *map(len, hints))  # a repeated start costs one round
    padded = ([*own, *[own[0] if own else {}] * (most - len(own))] for own in hints)
    starts = np.hstack([hinted_starts(one, own) for one, own in zip(alone, padded, strict=True)])
    peaks = climb(together, height, starts, _ENOUGH, 100)
    found = {cell: _of_cell(peaks, cell) for cell in left.tolist()}
    left = left[[not _is_trusted(alone[cell], found[cell], hints[cell]) for cell in found]]
    if left.size:
        others = Targets(sequences, [charts[cell] for cell in left])
        ends = peaks.points.reshape(starts.shape)[:, left]
        peaks = _climb_widely(others, height, ends, all(hints))
        found |= {cell: _of_cell(peaks, place) for place, cell in enumerate(left.tolist())}
    return {
        cell: _settled(alone[cell], own)
        for cell, own in found.items()
        if own.heights.max() > -math.inf and own.resolved()[own.heights.argmax()]
    }


def _of_cell(peaks: Peaks, cell: int) -> Peaks:
    """One cell's peaks, as if it were the only one."""
    own = peaks.take(peaks.cells == cell)
    return own._replace(cells=own.cells - cell)


def _settled(target: Target, peaks: Peaks) -> dict[str, Any]:
    """The member at the highest peak, or at the end of a range beside it."""
    best = _highest(peaks)
    if peaks.heights[best] == -math.inf:
        refuse_impossible(peaks.heights, peaks.members(target))
    point, target = peaks.points[:, best, None].copy(), target.only(peaks.cells[best])
    values = target.chart.values(point)
    _refuse_collapsed(target, peaks, best)
    if not _is_sharp(target, peaks, best):
        values = _move_to_ends(target, values)
        _refuse_unbounded(target, point, values)
    if not peaks.rested[best]:
        raise ConvergenceError(
            f"the search for the most likely {', '.join(target.chart.priors)} did not settle; "
            'fix a parameter, or use method="mixture"'
        )
    members = target.members(values)
    return {name: c[0].item() if c.ndim == 1 else c[0] for name, c in members.items()}


def _find_peaks(target: Target, hints: Hints) -> Peaks:
    height = partial(_height, target)
    peaks = climb(target, height, hinted_starts(target, hints), _ENOUGH, 100)
    if _is_trusted(target, peaks, hints):
        return peaks
    ends = peaks.points.reshape(len(peaks.points), target.cells, -1)
    return _climb_widely(target, height, ends, bool(hints))


def _height(target: Target, points: Array, cells: Array) -> Array:
    return target.log_likelihood(target.chart.values(points, cells), cells)


def _is_trusted(target: Target, peaks: Peaks, hints: Hints) -> bool:
    """The family's guesses are trusted only where they lead to a sharp peak."""
    return bool(hints) and _is_sharp(target, peaks, _highest(peaks))


def _climb_widely(target: Target, height: Height, ends: Array, hinted: bool) -> Peaks:
    """Climbs on from the `ends` of the first climbs, and from the high points of a scan."""
    starts = [ends, scanned_starts(target, height, 8 if hinted else 16)]
    return climb(target, height, np.concatenate(starts, axis=2), _ENOUGH, 2000)


def _highest(peaks: Peaks) -> int:
    """Ties go to the first cell."""
    heights = peaks.heights.tolist()
    least = max(heights) - _TIE / 100
    return next(index for index, height in enumerate(heights) if height >= least)


def _is_sharp(target: Target, peaks: Peaks, index: int) -> bool:
    widths = abs(peaks.frames[index]) / target.chart.widest
    return peaks.rested[index] and widths.max() < _SHARP and math.isfinite(peaks.heights[index])


def _move_to_ends(target: Target, values: Array) -> Array:
    """Puts each parameter on an end of its range if that costs no likelihood."""
    least = target.log_likelihood(values)[0] - _TIE
    for index, axis in enumerate(target.chart.axes):
        for end in filter(math.isfinite, (axis.low, axis.high)):
            moved = values.copy()
            moved[index] = end
            with suppress(ValueError):  # a model may be undefined on its boundary
                if least <= target.log_likelihood(moved)[0] < math.inf:
                    values = moved
                    break
    return values


def _refuse_collapsed(target: Target, peaks: Peaks, best: int) -> None:
    """A peak that narrows until floats cannot resolve it, as a width sinks to 0, has no top."""
    point, widths = peaks.points[:, best], abs(peaks.frames[best]).max(axis=0)
    if widths.min() > 1e-9:
        return
    at, beside = target.chart.values(np.column_stack([point, point + widths])).T
    if (abs(beside - at) < 1e-14 * abs(at))[widths <= 1e-9].any():
        index = int(abs(point).argmax())
        raise ValueError(_UNBOUNDED.format(list(target.chart.priors)[index], at[index]))


def _refuse_unbounded(target: Target, point: Array, values: Array) -> None:
    """A bounded likelihood has a value at an end, or levels off before the chart's limit."""
    for index, (name, axis) in enumerate(zip(target.chart.priors, target.chart.axes, strict=True)):
        y = point[index, 0]
        pair = point.repeat(2, axis=1)
        pair[index] = axis.most if y > 0 else axis.least
        pair[index, 1] -= pair[index, 0] / 2 if axis.linear else math.copysign(1, y)
        if axis.least + 1 < y < axis.most - 1 or not axis.low < values[index, 0] < axis.high:
            continue
        at_limit, before = target.log_likelihood(target.chart.values(pair))
        if at_limit > before + 0.1:
            raise ValueError(_UNBOUNDED.format(name, axis.high if y > 0 else axis.low))
    if target.log_likelihood(values)[0] == math.inf:
        index = int(abs(point[:, 0]).argmax())
        raise ValueError(_UNBOUNDED.format(list(target.chart.priors)[index], values[index, 0]))
