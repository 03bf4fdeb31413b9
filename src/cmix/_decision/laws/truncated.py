"""The least of E min(|a − X|, limit) under laws that may have many modes.

With S(a) = E max(a − X, 0), the risk is limit − gain, where gain = outer − 2·S(a) and
outer = S(a + limit) + S(a − limit). Both S and outer are convex, so on any stretch a chord and two
tangents bound the gain. Stretches that may hold the best are halved, and the rest are dropped.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from cmix._decision.laws.base import TIE
from cmix._decision.laws.random_atom import RandomAtom
from cmix._decision.laws.roots import rising_root
from cmix._decision.laws.unimodal import around, slope_of_risk
from cmix._typing import Array

if TYPE_CHECKING:
    from cmix._decision.laws.blend import Blend

_NEAR = 1e-7  # a bound this near to the best gain, relatively, needs no more halving
_LEAST_GAIN = 1e-10  # in standard deviations
_MOST_STRETCHES = 96  # of one law, halved at a time; the highest bounds go first
_MOST_HALVINGS = 60
_AT, _OUTER, _INNER, _CDF, _SLOPE = range(5)  # what is known at the end of a stretch


def least_truncated_risk(law: "Blend", limit: float) -> Array:
    """The best estimate for each of a `Blend`'s R rows."""
    grid, resolution = _landmarks(law, limit)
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
        wide = high[_AT] - low[_AT] > resolution(rows, (low[_AT] + high[_AT]) / 2)
        wide &= bound > (most + slack)[rows]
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


def _landmarks(law: "Blend", limit: float) -> tuple[Array, Callable[[Array, Array], Array]]:
    """Sorted points, (M, R), that span each law; and the width of some rows' detail at x.

    No stretch narrower than that holds two dips of the risk.
    """
    marks, atoms, finest = [], [], np.full(law.shape[1], np.inf)
    full = (1, law.weights.shape[1], law.shape[1])
    bands = np.empty((0, 2))  # where a random atom adds detail
    for piece in law.pieces:
        if isinstance(piece, RandomAtom):
            bands = piece.curves.knots[[0, -1]] + limit * np.array([[-1], [0], [1]])
            marks += [np.full(law.shape[1], end) for end in bands[1]]
            atoms.append(np.tile(bands.reshape(-1, 1), law.shape[1]))
            continue
        centres, widths, weights = (
            np.broadcast_to(field, full)[0]
            for field in (piece.mean(), piece.std(), piece.weight * law.weights[..., None])
        )
        # With no single mode, it may have a pole at its lower end however far its bulk is.
        poles = np.isnan(piece.mode_and_width()[0] + np.zeros(full))[0]
        poles &= piece.continuous and piece.lowest > -np.inf
        if not piece.continuous and (centres == centres[0]).all():
            # One atom gives the risk three kinks, and with those marked it adds no detail.
            sides = limit * np.array([-1, 1])[:, None] * [1 - 1e-9, 1 + 1e-9]
            atoms += [centres[0] + sides.reshape(4, 1)]
        else:
            # A law that is pressed against an end of its range has detail of every size.
            room = np.minimum(centres - piece.lowest, piece.highest - centres)
            detail = np.where((room > 2 * widths) & ~poles, widths / 2, 0)
            finest = np.minimum(finest, detail.min(axis=0, where=weights > 0, initial=np.inf))
        if piece.continuous:
            lows = np.where(poles, piece.lowest, centres - 3 * widths)
            marks += [lows.min(axis=0), (centres + 3 * widths).max(axis=0)]
        else:
            heaviest = np.take_along_axis(centres, weights.argmax(axis=0)[None], axis=0)[0]
            marks += [centres.min(axis=0), centres.max(axis=0)]
            atoms += [np.nextafter(heaviest, -np.inf), heaviest]
    # Half a limit outside, the slope points inward even where X has no spread at all.
    ends = np.min(marks, axis=0) - limit / 2, np.max(marks, axis=0) + limit / 2
    bulk = law.mean() + law.std() * np.linspace(-2, 2, 5)[:, None]

    def resolution(rows: Array, x: Array) -> Array:
        return finest[rows] * ((x < bands[:, :1]) | (x > bands[:, 1:])).all(axis=0)

    return np.sort(np.vstack([*ends, *atoms, bulk]), axis=0), resolution


def _best_dip(
    law: "Blend", limit: float, rows: Array, low: Array, high: Array, slack: Array
) -> Array:
    """Follows the risk's slope to the bottom of each stretch where it turns."""
    turns = (low[_SLOPE] < 0) & (high[_SLOPE] >= 0)
    turning = rows[turns]

    def slope(dips: Array, x: Array) -> tuple[Array, Array]:
        return slope_of_risk(law.take(turning[dips]), x, limit)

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


def _survey(law: "Blend", x: Array, limit: float) -> Array:
    cdfs, _, shortfalls = law.survey(around(x[None], limit), 3)
    outer, slope = shortfalls[0] + shortfalls[2], 2 * cdfs[1] - cdfs[0] - cdfs[2]
    return np.stack([x, outer, shortfalls[1], cdfs[1], slope])


def _gain(points: Array) -> Array:
    return points[_OUTER] - 2 * points[_INNER]


def _bound(low: Array, high: Array) -> Array:
    """The most that the gain can be between two points: at an end, or where S's tangents cross."""
    width, rise = high[_AT] - low[_AT], high[_INNER] - low[_INNER]
    share = np.nan_to_num((high[_CDF] - rise / width) / (high[_CDF] - low[_CDF])).clip(0, 1)
    crossing = _gain(low) + share * (high[_OUTER] - low[_OUTER] - 2 * low[_CDF] * width)
    return np.maximum(crossing, np.maximum(_gain(low), _gain(high)))
