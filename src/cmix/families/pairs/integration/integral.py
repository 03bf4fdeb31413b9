"""Adaptive quadrature of every member's density times every row's likelihood."""

import math
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import numpy as np

from cmix._binning.axes import lobatto_nodes
from cmix._core.products import NODES, add_panels
from cmix._errors import ConvergenceError
from cmix._typing import Array
from cmix.families.pairs.integration.factors import Factor, Transform
from cmix.families.pairs.integration.modes import Modes
from cmix.families.pairs.integration.tiles import Panels, tiles_of

_BLOCK = 2**18  # values of the functions, or sums of their products, at a time
_MOST_ROUNDS = 400
_MOST_PANELS = 2**14  # of one tile in one round
_FLAT = 1e-10  # a slope of the log-density that rounding hides
_QUARTERS = np.linspace(0, 1, 5)


@cache
def lobatto() -> tuple[Array, Array, Array]:
    """Nodes on [−1, 1]; weights and two null rules; and what moving a node does to the weights."""
    legendre = np.polynomial.legendre
    nodes = lobatto_nodes(NODES)
    values = legendre.legvander(nodes, NODES - 1)
    coefficients = np.linalg.inv(values)
    weights = 2 / (NODES * (NODES - 1) * values[:, -1] ** 2)
    slopes = values[:, :-1] @ legendre.legder(coefficients)
    return nodes, np.vstack([weights, coefficients[-2:]]), -weights[:, None] * slopes / weights


class Integral:
    """∫ density · likelihood dx, for each element of the broadcast of the two factors.

    Functions whose mode has a width of 0 are left out, as if they were 0.

    Attributes:
        state: Each product's log-integral and, with `moments`, its mean and sd, as (T, k, M, r).
        panels: The panels that made those.
    """

    def __init__(
        self,
        density: Factor,
        likelihood: Factor,
        transform: Transform,
        modes: tuple[Modes, Modes],
        moments: bool,
    ) -> None:
        self.density, self.likelihood, self.transform = density, likelihood, transform
        self._modes = modes
        self.tiles = tiles_of((density.shape, likelihood.shape), modes, transform)
        members, rows, _, self.ends, first = self.tiles
        self.state = np.zeros((len(members), members.shape[1], 1 + 2 * moments, rows.shape[1]))
        self.state[:, :, 0] = -math.inf
        functions = members.shape[1] + rows.shape[1] + 2
        self.panels_per_block = _BLOCK // max(NODES * functions, self.state[0].size // 4)
        starts = np.searchsorted(first.tile, np.arange(len(members) + 1))
        self._reach = np.column_stack([first.low[starts[:-1]], first.high[starts[1:] - 1]])
        self._origin = self._reach.mean(axis=1, keepdims=True)
        self.panels = self._refine(first)

    @property
    def exhausted(self) -> Array:
        """Whether each tile was followed as far as its `ends`, (T, 2)."""
        return np.asarray(np.isnan(self._reach) | (self._reach == self.ends))

    def result(self, moment: int) -> Array:
        """The log-integrals (0), means (1) or standard deviations (2), in the broadcast shape."""
        return np.asarray(self.state[:, :, moment].ravel()[self.tiles.places])

    def _refine(self, panels: Panels) -> list[Panels]:
        accepted = []
        for depth in range(_MOST_ROUNDS):
            later = []
            for some, tiles, starts in self.blocks(panels):
                parts, beyond, _ = self.add(some, tiles, starts, self.state)
                accepted.append(some.take(parts == 0))
                later += _parted(some, parts)
                if beyond.any():
                    outermost = np.column_stack([some.low[starts[:-1]], some.high[starts[1:] - 1]])
                    later += self._widened(
                        tiles, (beyond > 0) & (outermost == self._reach[tiles]), depth
                    )
            if not later:
                return accepted
            panels = Panels.join(later)
            if not panels.tile.size:
                return accepted
            if np.bincount(panels.tile).max() > _MOST_PANELS:
                break
        raise ConvergenceError(
            "the integral over X does not settle; the source's log_density and the channel's "
            "log_likelihood must be smooth in x but for a few kinks or steps, and free of noise"
        )

    def _widened(self, tiles: Array, open_sides: Array, depth: int) -> Iterator[Panels]:
        """Panels beyond the last ones. Past an end, one of unit width stands for all the rest."""
        for side, sign in enumerate((-1, 1)):
            if not (some := tiles[open_sides[:, side]]).size:
                continue
            origin, end = self._origin[some], self.ends[some, side, None]
            growth = 6.0 ** np.arange(2 + min(3 * depth, 24))
            points = origin + (self._reach[some, side, None] - origin) * growth
            points[:, 0] = self._reach[some, side]
            points = (np.maximum, np.minimum)[side](points, end)
            done = points[:, -1:] == end
            points = np.hstack(
                [points, points[:, -1:] + sign * done * self.transform.bounded[side]]
            )
            self._reach[some, side] = np.where(done[:, 0], math.nan, points[:, -1])
            yield Panels.between(some, points[:, ::sign])

    def blocks(self, panels: Panels) -> Iterator[tuple[Panels, Array, Array]]:
        """The panels of a few tiles at a time; with those tiles, and where each one's start."""
        starts = np.flatnonzero(np.diff(panels.tile, prepend=-1, append=-1))
        cuts = np.flatnonzero(np.diff(starts[:-1] // self.panels_per_block, prepend=-1, append=-1))
        for first, last in pairwise(cuts):
            some = panels.take(slice(starts[first], starts[last]))
            yield some, panels.tile[starts[first:last]], starts[first : last + 1] - starts[first]

    def values(self, panels: Panels) -> tuple[Array, Array, Array, Array]:
        """The first four arguments of `add_panels`."""
        members, rows = self.tiles.members[panels.tile], self.tiles.rows[panels.tile]
        x, log_weights, noise = self._nodes(panels)
        first = np.add(
            self.density(members[:, None], x[..., None]), log_weights[..., None], order="C"
        )
        second = np.array(self.likelihood(rows[:, None], x[..., None]), float, copy=None, order="C")
        if not self.transform.identity and (past := self.past_end(panels)).any():
            tails = panels.take(past)
            upper = tails.high > self.ends[tails.tile, 1]
            first[past] = self._log_tails(tails, upper)[:, None] - math.log(2)
            x[past] = end = np.where(upper, self.transform.high, self.transform.low)[:, None]
            limits = self.likelihood(rows[past], end)[:, None]
            second = second.copy()
            second[past] = np.where(limits < math.inf, limits, second[past])
        if (points := self._modes[0].width[members] == 0).any():
            first = np.where(points[:, None], -math.inf, first)
        if (points := self._modes[1].width[rows] == 0).any():
            second = np.where(points[:, None], -math.inf, second)
        return first, second, x, noise

    def add(
        self, panels: Panels, tiles: Array, starts: Array, state: Array, judged: bool = True
    ) -> tuple[Array, Array, Array]:
        """`add_panels`, for one block. Unless they are `judged`, all its panels are added."""
        first, second, x, noise = self.values(panels)
        if not judged:
            noise = np.full_like(noise, 1e30)
        outermost = np.column_stack([starts[:-1], starts[1:] - 1])
        spans = np.abs(
            np.column_stack([panels.low, panels.high])[outermost, [0, 1]] - self._origin[tiles]
        )
        edges = np.log(np.maximum(2 * spans / (panels.high - panels.low)[outermost], 1))
        own, shared = state[tiles], (x, noise, lobatto()[1], starts, edges)
        if first.shape[2] <= second.shape[2]:
            parts, beyond, table = add_panels(first, second, *shared, own)
        else:  # the kernel is quick along its second functions
            own = own.swapaxes(1, 3).copy()
            parts, beyond, table = add_panels(second, first, *shared, own)
            own, table = own.swapaxes(1, 3), table.swapaxes(1, 3)
        state[tiles] = own
        return parts, beyond, table

    def past_end(self, panels: Panels) -> Array:
        """Which panels stand for all that lies beyond the last place that is evaluated."""
        ends = self.ends[panels.tile]
        return (panels.low < ends[:, 0]) | (panels.high > ends[:, 1])

    def _nodes(self, panels: Panels) -> tuple[Array, Array, Array]:
        """x at the nodes; ln dx there, per unit of the rule; and each panel's noise of rounding."""
        nodes, _, moved = lobatto()
        transform, low, high = self.transform, panels.low[:, None], panels.high[:, None]
        half = (high - low) / 2
        offsets = half * (1 + nodes)
        u = low + offsets
        u[:, -1] = panels.high
        if not transform.identity:
            ends = self.ends[panels.tile]
            u = np.minimum(np.maximum(u, ends[:, :1]), ends[:, 1:])
        x = transform.backward(u)
        noise = 30 * transform.rounding(u[:, :: NODES - 1]).max(axis=1) / half[:, 0]
        log_weights = np.log(half) + np.log(transform.slope(x))
        if (coarse := np.flatnonzero(noise > 1e-11)).size:
            # Far from 0, rounding moves the nodes. The weights make up for that, to first order.
            shifts = (transform.forward(x[coarse]) - low[coarse] - offsets[coarse]) / half[coarse]
            log_weights = log_weights + np.zeros_like(x)
            log_weights[coarse] += np.log1p(np.einsum("pi,ij->pj", shifts, moved).clip(-0.5, 0.5))
        return x, log_weights, noise

    def _log_tails(self, panels: Panels, upper: Array) -> Array:
        """Each member's log-mass beyond an end, where its density is a power of the distance."""
        transform, members = self.transform, self.tiles.members[panels.tile]
        end = self.ends[panels.tile, upper.astype(int)]
        inward = np.where(all(transform.bounded) & (abs(end) < 50), 3, 30) * np.where(upper, -1, 1)
        x = transform.backward(np.stack([end, end + inward]))[..., None]
        heights = self.density(members, x) + np.log(transform.slope(x))
        slopes = (heights[1] - heights[0]) / np.abs(np.diff(transform.forward(x), axis=0)[0])
        # Under so flat a density, all the mass is at the ends, in the shares that keep the centre.
        centres = self._modes[0].centre[members] * np.where(upper, -1, 1)[:, None]
        shares = -np.logaddexp(0, centres) if all(transform.bounded) else 0
        flat = np.where((abs(slopes) <= _FLAT) & (heights[0] < -15), shares, -math.inf)
        return np.where(slopes > _FLAT, np.minimum(heights[0] - np.log(slopes), 0), flat)


def _parted(panels: Panels, parts: Array) -> list[Panels]:
    """The halves or quarters of the panels that need them."""
    if not (which := np.flatnonzero(parts)).size:
        return []
    tile, low, high = panels.take(which)
    shares = np.where(parts[which, None] == 2, np.floor(2 * _QUARTERS) / 2, _QUARTERS)
    points = low[:, None] + (high - low)[:, None] * shares
    points[:, -1] = high
    return [Panels.between(tile, points)]
