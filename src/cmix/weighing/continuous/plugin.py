"""The maximum of the likelihood over the closure of the priors' supports."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from cmix._typing import Array
from cmix.errors import ConvergenceError
from cmix.priors import Continuous, Discrete, Prior
from cmix.weighing.continuous.peaks import (
    Hints,
    Peaks,
    climb,
    hinted_starts,
    scanned_starts,
    search,
)
from cmix.weighing.continuous.target import Target
from cmix.weighing.countable import refuse_impossible
from cmix.weighing.members import Likelihood

_ENOUGH = 1e-6  # Newton's last step squares what is left
_TIE = 1e-8  # in the log likelihood
_SHARP = 0.25  # of the longest step: a peak with smaller standard errors is clear of the boundary
_UNBOUNDED = (
    "the likelihood is unbounded as {0} nears {1:g}, so there is no plug-in; "
    'fix {0}, or use method="mixture"'
)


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
    with np.errstate(all="ignore"):
        target, peaks = search(likelihood, continuous, windows, _find_peaks)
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
            f"the search for the most likely {', '.join(continuous)} did not settle; "
            'fix a parameter, or use method="mixture"'
        )
    members = target.members(values)
    return {name: c[0].item() if c.ndim == 1 else c[0] for name, c in members.items()}


def _find_peaks(target: Target, hints: Hints) -> Peaks:
    """Trusts the family's guesses only where they lead to a sharp peak."""

    def height(points: Array, cells: Array) -> Array:
        return target.log_likelihood(target.chart.values(points, cells), cells)

    peaks = climb(target, height, hinted_starts(target, hints), _ENOUGH, 100)
    if hints and _is_sharp(target, peaks, _highest(peaks)):
        return peaks
    found = peaks.points.reshape(len(peaks.points), target.cells, -1)
    starts = [found, scanned_starts(target, height, 8 if hints else 16)]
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
