"""Iterated trapezoid rules in two parameters, for a funnel or a bent ridge.

The nodes lie on lines across an outer axis. Each line has its own centre, spread and ends, so the
inner parameter's width may vary by any factor from line to line.
"""

import numpy as np

from cmix._core import ascent, reach
from cmix._inference.continuous.modes import Modes
from cmix._inference.continuous.proposals import Draw
from cmix._inference.continuous.target import Target
from cmix._typing import Array

_ACROSS = np.sinh(np.linspace(-9, 9, 31))  # in standard deviations, out to about 4,000
_LINES = 81  # of the first survey
_FARTHEST = 60  # along a logarithmic axis
_RIM = 1e-4  # times tol: the influence at the ends, over that at the top
_ASPECT = 1.2  # the root of lines over nodes on each: the outer axis is the less regular
_LINEAR_REACH = 9  # the asinh of about 4,000 standard deviations
_ENOUGH, _ROUNDS = 1e-2, 20  # of a climb along a line, in nats and steps: a rough crest will do
_FLANK = len(_ACROSS) // 2 + 2  # about one and a half standard deviations beside the crest
_SIZE = 1.5  # in mean absolute deviations


class Iterated:
    """Lays rules of rising size for one cell, in which no line has modes far apart."""

    def __init__(self, target: Target, modes: Modes, tol: float, outer: int) -> None:
        self.target, self.modes, self.outer = target, modes, outer
        self.heavy, self.depth = target.heavy_tailed()[:, 0], -np.log(_RIM * tol)
        self.variety, self.extent, self.unruly = self._survey()

    def draw(self, level: int) -> Draw:
        """About 2^level nodes."""
        side = round(2 ** (level / 2) / _ASPECT)
        places, log_gaps = (
            a.ravel() for a in reach.lines(self.extent, _SIZE, round(_ASPECT**2 * side))
        )
        extents, log_masses, _ = self._lines(places)
        lit = np.flatnonzero(log_masses > -np.inf)
        (inner,), (log_widths,) = reach.lines(extents.take(lit, axis=1), _SIZE, side)
        points = _points(self.outer, places[lit], inner)
        even = (lit[:, None] + np.arange(side)).ravel() % 2 == 0
        return Draw(points, (log_widths + log_gaps[lit, None]).ravel(), even, np.ones(even.size))

    def refit(self, points: Array, weights: Array, errors: list[float]) -> None:
        """Each rule finds its own lines, and learns nothing from the last."""

    def _survey(self) -> tuple[float, Array, Array]:
        """How much the lines' widths vary; the outer extent; which parameters lack a variance."""
        outer, best = self.outer, self.modes.log_masses().argmax()
        sd = self.modes.sds()[outer, best]
        end = (
            _LINEAR_REACH
            if self.target.transform.axes[outer].linear
            else np.arcsinh(_FARTHEST / sd)
        )
        places = self.modes.points[outer, best] + sd * np.sinh(np.linspace(-end, end, _LINES))
        extents, log_masses, values = self._lines(places)
        heights, depth = log_masses[None, None], np.array([self.depth])
        influences = heights - heights.max()
        for axis, along in enumerate(values):
            influences = np.fmax(influences, self._influences(axis, along[None, None], heights))
        spreads = np.log(extents[0, log_masses >= log_masses.max() - self.depth / 2, 1])
        variety = np.ptp(spreads) if spreads.size else 0
        unruly = self.heavy & [reach.unruly(v[None, None], heights, depth).item() for v in values]
        return variety, reach.extents(places[None, None], heights, influences, depth), unruly

    def _lines(self, places: Array) -> tuple[Array, Array, Array]:
        """Each line's extent, the log of about its mass, and the parameters on its flank."""
        target, outer, inner, group = self.target, self.outer, 1 - self.outer, len(self.modes.cells)

        def height(along: Array, owners: Array) -> Array:
            runs = along.reshape(len(owners), -1)
            return target.log_posterior(_points(outer, places[owners // group], runs))

        starts = np.tile(self.modes.points[inner], len(places))[None]
        widest = target.transform.widest[inner : inner + 1]
        (crests,), tops, frames, *_ = ascent.climb(height, starts, widest, group, _ENOUGH, _ROUNDS)
        best = tops.reshape(-1, group).argmax(axis=1) + group * np.arange(len(places))
        along = crests[best, None] + abs(frames[best, 0]) * _ACROSS
        values, log_prior = target.place(_points(outer, places, along))
        heights = target.weigh(values.copy(), log_prior).reshape(1, *along.shape)
        values = values.reshape(2, *along.shape)
        influences = self._influences(inner, values[inner, None], heights)
        extents = reach.extents(along[None], heights, influences, np.full(len(places), self.depth))
        log_masses = np.logaddexp.reduce(heights[0] + np.log(np.gradient(along, axis=1)), axis=1)
        _, spread, low, high = extents[0].T
        log_masses[~((spread > 0) & (low < high) & (log_masses > -np.inf))] = -np.inf
        return extents, log_masses, values[..., _FLANK].copy()

    def _influences(self, axis: int, values: Array, heights: Array) -> Array:
        """The log densities, times what each point adds to a variance that exists."""
        unruly = self.heavy[axis] & reach.unruly(
            values, heights, np.full(len(values[0]), self.depth)
        )
        return reach.with_variance(values * ~unruly[..., None], heights)


def iterated_rules(target: Target, modes: Modes, tol: float) -> list[Iterated]:
    """For each axis that may be the outer one; first that across which widths vary most."""
    axes = [index for index, axis in enumerate(target.transform.axes) if not axis.linear]
    both = (Iterated(target, modes, tol, outer) for outer in axes or range(2))
    both = (rules for rules in both if np.isfinite(rules.extent).all())
    return sorted(both, key=lambda rules: -rules.variety)


def _points(outer: int, places: Array, along: Array) -> Array:
    """The points at `along`, which has a row for the line at each of the `places`."""
    points = np.empty((2, *along.shape))
    points[outer], points[1 - outer] = places[:, None], along
    return points.reshape(2, -1)
