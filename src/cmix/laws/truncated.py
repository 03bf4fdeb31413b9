"""The least of E min(|a − X|, limit) under laws that may have many modes.

With S(a) = E max(a − X, 0), the risk is limit − gain, where gain = outer − 2·S(a) and
outer = S(a + limit) + S(a − limit). Both S and outer are convex, so on any stretch a chord and two
tangents bound the gain. Stretches that may hold the best are halved, and the rest are dropped.
"""

from typing import Any

import numpy as np

from cmix._typing import Array
from cmix.laws.base import TIE
from cmix.laws.roots import rising_root

_NEAR = 1e-7  # a bound this near to the best gain, relatively, needs no more halving
_LEAST_GAIN = 1e-10  # in standard deviations
_MOST_STRETCHES = 96  # of one law, halved at a time; the highest bounds go first
_MOST_HALVINGS = 60
_AT, _OUTER, _INNER, _CDF, _SLOPE = range(5)  # what is known at the end of a stretch


def least_truncated_risk(law: Any, limit: float, grid: Array, resolution: Array) -> Array:
    """The best estimate for each of a `Blend`'s R rows.

    The best lies within the sorted `grid`, (M, R). No stretch narrower than `resolution`, (R,),
    holds two dips of the risk.
    """
    points = np.stack([_survey(law, x, limit) for x in grid], axis=1)
    rows = np.tile(np.arange(grid.shape[1]), len(grid) - 1)
    low, high = points[:, :-1].reshape(5, -1), points[:, 1:].reshape(5, -1)
    most = _gain(points).max(axis=0)
    rounding = 1e-14 * (points[_OUTER, -1] + limit)
    for _ in range(_MOST_HALVINGS):
        bound = _bound(low, high)
        alive = (bound >= (most - rounding - TIE * limit)[rows]) & (low[_AT] < high[_AT])
        rows, low, high, bound = rows[alive], low[:, alive], high[:, alive], bound[alive]
        slack = rounding + _NEAR * np.minimum(most, limit - most).clip(0)
        wide = (high[_AT] - low[_AT] > resolution[rows]) & (bound > (most + slack)[rows])
        # Where outer is straight enough the gain is concave, and its slope leads to the best.
        bend = 2 * (high[_CDF] - low[_CDF]) - (high[_SLOPE] - low[_SLOPE])
        wide &= bend * (high[_AT] - low[_AT]) > slack[rows]
        order = np.lexsort((-bound, rows))
        order = order[wide[order]]
        ranks = np.arange(order.size) - np.searchsorted(rows[order], rows[order])
        if not (halved := order[ranks < _MOST_STRETCHES]).size:
            break
        middle = _survey(law.take(rows[halved]), (low[_AT] + high[_AT])[halved] / 2, limit)
        np.maximum.at(most, rows[halved], _gain(middle))
        rows = np.r_[rows, rows[halved]]
        low, high = np.hstack([low, middle]), np.hstack([high, high[:, halved]])
        high[:, halved] = middle
    best, spread = _best_dip(law, limit, rows, low, high, slack), law.std()[0]
    # Under so small a limit the gain is lost in rounding, and the best has long been the mode.
    if (lost := np.flatnonzero(most < _LEAST_GAIN * spread)).size:
        best[lost] = law.take(lost).truncated(max(4 * limit, 1e-12 * spread[lost].min()))[0]
    return best


def _best_dip(law: Any, limit: float, rows: Array, low: Array, high: Array, slack: Array) -> Array:
    """Follows the risk's slope to the bottom of each stretch where it turns."""
    turns = (low[_SLOPE] < 0) & (high[_SLOPE] >= 0)
    turning = rows[turns]

    def slope(dips: Array, x: Array) -> tuple[Array, Array]:
        some, x = law.take(turning[dips]), x[None]
        curvature = 2 * some.density(x) - some.density(x - limit) - some.density(x + limit)
        return (2 * some.cdf(x) - some.cdf(x - limit) - some.cdf(x + limit))[0], curvature[0]

    # The stretches' own ends count only where they are clearly better than every dip.
    ends, owners = np.hstack([low, high]), np.tile(rows, 2)
    places, gains = ends[_AT], _gain(ends) - slack[owners] - 2 * TIE * limit
    if turning.size:
        left, right = low[_AT, turns], high[_AT, turns]
        depth = np.maximum(-low[_SLOPE, turns], high[_SLOPE, turns])
        dips = rising_root(slope, left, right, (left + right) / 2, 1e-7 * depth)
        gains = np.r_[gains, _gain(_survey(law.take(turning), dips, limit))]
        places, owners = np.r_[places, dips], np.r_[owners, turning]
    most, best = np.full(slack.size, -np.inf), np.full(slack.size, np.nan)
    np.maximum.at(most, owners, gains)
    tied = gains >= most[owners] - TIE * np.abs(limit - most[owners])
    np.fmin.at(best, owners[tied], places[tied])
    return best + 0.0  # not −0


def _survey(law: Any, x: Array, limit: float) -> Array:
    below, at, above = x[None] - limit, x[None], x[None] + limit
    cdf, outer = law.cdf(at), law.shortfall(below) + law.shortfall(above)
    return np.vstack([at, outer, law.shortfall(at), cdf, 2 * cdf - law.cdf(below) - law.cdf(above)])


def _gain(points: Array) -> Array:
    return points[_OUTER] - 2 * points[_INNER]


def _bound(low: Array, high: Array) -> Array:
    """The most that the gain can be between two points: at an end, or where S's tangents cross."""
    width, rise = high[_AT] - low[_AT], high[_INNER] - low[_INNER]
    share = np.nan_to_num((high[_CDF] - rise / width) / (high[_CDF] - low[_CDF])).clip(0, 1)
    crossing = _gain(low) + share * (high[_OUTER] - low[_OUTER] - 2 * low[_CDF] * width)
    return np.maximum(crossing, np.maximum(_gain(low), _gain(high)))
