"""Where a density jumps, has a pole or all but vanishes. No quadrature rule should cross there."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from cmix._priors.scipy_laws import ScipyLaw
from cmix._typing import Array

_POINTS = 2048
_EIGHTHS = np.arange(9) / 8
_LEAST_JUMP = 1e-4  # in the log density, as are the next four
_LEAST_POLE = 0.01
_TROUGH = 4.0
_UNDERFLOW = -600.0
_NOTHING = -1e300


@np.errstate(all="ignore")
def smooth_intervals(law: ScipyLaw) -> list[tuple[float, float]]:
    """The intervals, in order, on each of which the density is positive and continuous."""
    low, high = map(float, law.support())
    if law.is_textbook():  # of these, only the two-sided laws break, and at their centres
        centre = float(law.ppf(0.5))
        whole = np.isfinite(law.log_density(np.array(centre))) or not low < centre < high
        return [(low, high)] if whole else [(low, centre), (centre, high)]

    def height(x: Array) -> Array:
        return np.nan_to_num(law.logpdf(x), nan=_NOTHING, neginf=_NOTHING, posinf=-_NOTHING)

    x = np.unique(_landmarks(law))
    x = x[(low < x) & (x < high)]
    x = np.union1d(x, x[:-1] + np.diff(x) / 2)  # so that a gap between components has a point
    heights = height(x)
    edges = [low]
    poles = _poles(height, x, heights)
    cuts = np.union1d(_jumps(height, x, heights), x[_troughs(heights)])
    apart = (abs(cuts[:, None] - poles) > 1e-6 * np.median(np.diff(x))).all(axis=1)
    for cut in np.union1d(cuts[apart], poles).tolist():
        if edges[-1] + 1e4 * math.ulp(cut) < cut < high - 1e4 * math.ulp(cut):
            edges.append(cut)
    lit = x[heights > _NOTHING]
    intervals = [
        (start, end)
        for start, end in pairwise([*edges, high])
        if (
            (start + 1e3 * abs(np.spacing(lit)) < lit) & (lit + 1e3 * abs(np.spacing(lit)) < end)
        ).any()
        or height(np.array((start + end) / 2)) > _NOTHING
    ]
    return intervals or [(low, high)]


def _landmarks(law: ScipyLaw) -> Array:
    """Points that sample the density finely, and that of each component of a mixture."""
    if components := getattr(law.distribution, "components", None):
        return np.concatenate([_landmarks(ScipyLaw(part)) for part in components])
    low, high = map(float, law.support())
    steps = (np.arange(_POINTS) + 0.5) / _POINTS
    if high - low < math.inf:
        near_ends = np.geomspace(1e-9, 1, _POINTS // 8) * (high - low)
        evenly = low + (high - low) * steps
        return np.r_[evenly, low + near_ends, high - near_ends, law.bin_middles()]
    first, median, third = law.ppf([0.25, 0.5, 0.75])
    return median + (third - first) / 4 * np.sinh(24 * steps - 12)


def _jumps(height: Callable[[Array], Array], x: Array, heights: Array) -> Array:
    """Halves each step towards its greater change, for as long as that is not shared evenly."""
    left, right, at_left, at_right = x[:-1], x[1:], heights[:-1], heights[1:]
    for _ in range(64):
        middle, change = (left + right) / 2, abs(at_right - at_left)
        at_middle = height(middle)
        later = abs(at_right - at_middle) > abs(at_middle - at_left)
        left, at_left = np.where(later, [middle, at_middle], [left, at_left])
        right, at_right = np.where(later, [right, at_right], [middle, at_middle])
        kept = abs(at_right - at_left) > np.maximum(0.55 * change, _LEAST_JUMP)
        kept &= np.maximum(at_left, at_right) > _UNDERFLOW
        left, right, at_left, at_right = left[kept], right[kept], at_left[kept], at_right[kept]
        if not kept.any():
            break
    return np.where(at_left > at_right, left, right)


def _poles(height: Callable[[Array], Array], x: Array, heights: Array) -> Array:
    """Closes in on each local maximum, for as long as it keeps its lead over its neighbours."""
    tops = np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:])) + 1
    around = x[tops[:, None] + np.arange(-1, 2)]
    for _ in range(30):
        if not around.size:
            break
        left, top, right = around.T[..., None]
        points = np.hstack([top + (left - top) * _EIGHTHS[:0:-1], top + (right - top) * _EIGHTHS])
        values = height(points)
        best = values[:, 1:-1].argmax(axis=1)[:, None] + [0, 1, 2]
        resolved = np.ptp(points, axis=1) < 1e3 * abs(np.spacing(around[:, 1]))
        steep = values.max(axis=1) > np.maximum(values[:, 0], values[:, -1]) + _LEAST_POLE
        around = np.take_along_axis(points, best, axis=1)[steep | resolved]
    return around[:, 1]


def _troughs(heights: Array) -> list[int]:
    """The lowest point between each two modes that a deep valley parts."""
    found, top, lowest = [], 0, 0
    levels = heights.tolist()
    for index, level in enumerate(levels):
        if level < levels[lowest]:
            lowest = index
        elif min(level, levels[top]) > levels[lowest] + _TROUGH:
            found.append(lowest)
            top = lowest = index
        elif level > levels[top]:
            top = lowest = index
    return found
