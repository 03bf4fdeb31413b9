"""The law of X that an integral leaves."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from cmix._typing import Array, Generator, Real, Shape
from cmix.families.pairs.integration.integral import Integral, lobatto
from cmix.families.pairs.integration.tiles import Panels
from cmix.pieces import Gamma
from cmix.pieces.continuous import Surveyed

_BLOCK = 2**12  # partial panels at a time
_HALVINGS = 60


class _Sums(NamedTuple):
    """Each product's share of the mass below each panel, and above it, as (T, panels + 1, k · r).

    `moment` is the mean of X − `Laws.mean` below each panel, times the share there.
    """

    panels: Panels
    starts: Array
    below: Array
    above: Array
    moment: Array


class Laws:
    """The normalised products of an integral, by their index in an array of shape (T, k, r)."""

    def __init__(self, integral: Integral) -> None:
        self.integral, self.transform = integral, integral.transform
        self.log_total, self.mean, sd = (integral.state[:, :, n].ravel() for n in range(3))
        self.sd = np.maximum(sd, 1e-300)
        _, k, _, self._rows = integral.state.shape
        self._per_tile = k * self._rows

    @cached_property
    def _sums(self) -> _Sums:
        """A second pass over the panels, which means and standard deviations do without."""
        integral, panels = self.integral, Panels.join(self.integral.panels)
        count = len(integral.state)
        starts = np.searchsorted(panels.tile, np.arange(count + 1))
        masses, moments = np.zeros((2, count, np.diff(starts).max() + 1, self._per_tile))
        state, means = np.full_like(integral.state, -1e300), self.mean.reshape(count, -1)
        state[:, :, 1:] = 0
        for some, tiles, firsts in integral.blocks(panels):
            table = integral.add(some, tiles, firsts, state, judged=False)[2]
            at = some.tile, np.arange(1, len(table) + 1) - np.repeat(firsts[:-1], np.diff(firsts))
            masses[at] = mass = table[:, :, 0].reshape(len(table), -1)
            moments[at] = mass * (table[:, :, 1].reshape(len(table), -1) - means[some.tile])
        scale = 1 / np.maximum(masses.sum(axis=1, keepdims=True), 1e-300)
        masses *= scale
        moments *= scale
        above = np.zeros_like(masses)
        np.cumsum(masses[:, :0:-1], axis=1, out=above[:, -2::-1])
        return _Sums(
            panels, starts, masses.cumsum(1, out=masses), above, moments.cumsum(1, out=moments)
        )

    def log_density(self, which: Array, x: Array) -> Array:
        members, rows = self._functions(which)
        found = self.integral.density(members, x) + self.integral.likelihood(rows, x)
        found = found - self.log_total[which]
        inside = (self.transform.low <= x) & (x <= self.transform.high)
        return np.where(inside & (found < math.inf), found, -math.inf)

    def _functions(self, which: Array) -> tuple[Array, Array]:
        tiles = self.integral.tiles
        tile = which // self._per_tile
        return tiles.members.ravel()[which // self._rows], tiles.rows[tile, which % self._rows]

    def tails(self, which: Array, x: Array) -> Array:
        """The cdf, the survival function and the shortfall, on a new first axis."""
        shape = np.broadcast_shapes(which.shape, x.shape)
        which, x = (np.broadcast_to(array, shape).ravel() for array in (which, x))
        found = np.empty((3, x.size))
        for start in range(0, x.size, _BLOCK):
            some = slice(start, start + _BLOCK)
            found[:, some] = self._tails(which[some], x[some])
        return found.reshape(3, *shape)

    def _tails(self, which: Array, x: Array) -> tuple[Array, Array, Array]:
        sums, transform = self._sums, self.transform
        tile, within = np.divmod(which, self._per_tile)
        u = transform.forward(np.clip(x, transform.low, transform.high))
        place = self._last(tile, lambda place: sums.panels.low[sums.starts[tile] + place] <= u)
        panel = sums.panels.take(sums.starts[tile] + place)
        # The panel that stands for an end's tail has all its mass at that end.
        lowest = panel.low < self.integral.ends[tile, 0]
        whole = np.where(lowest, x > transform.low, u >= panel.high)
        part = ~whole & (u > panel.low) & ~self.integral.past_end(panel)
        at = tile, place + whole, within
        mass, moment = np.zeros((2, x.size))
        mass[part], moment[part] = self._partial(which[part], panel._replace(high=u).take(part))
        cdf = np.minimum(sums.below[at] + mass, 1)
        shortfall = np.maximum((x - self.mean[which]) * cdf - (sums.moment[at] + moment), 0)
        return cdf, np.maximum(sums.above[at] - mass, 0), shortfall

    def _last(self, tile: Array, holds: Callable[[Array], Array]) -> Array:
        """The last panel of each tile for which something holds that holds of all before; or 0."""
        last = np.diff(self._sums.starts)[tile] - 1
        place = np.zeros_like(last)
        for power in reversed(range(int(last.max(initial=0)).bit_length())):
            trial = np.minimum(place + 2**power, last)
            place = np.where(holds(trial), trial, place)
        return place

    def _partial(self, which: Array, panels: Panels) -> tuple[Array, Array]:
        """Each law's mass on a stretch of one of its panels, and its moment about the mean."""
        x, log_weights, _ = self.integral.nodes(panels)
        x = x.T.copy()
        terms = np.exp(self.log_density(which, x) + log_weights.T) * lobatto()[1][0, :, None]
        return terms.sum(axis=0), (terms * (x - self.mean[which])).sum(axis=0)

    def quantiles(self, which: Array, q: Array) -> Array:
        """Of each law, by Newton's method within the panel that holds it."""
        sums, transform = self._sums, self.transform
        tile, within = np.divmod(which, self._per_tile)
        place = self._last(tile, lambda place: sums.below[tile, place, within] < q)
        panel = sums.panels.take(sums.starts[tile] + place)
        wanted = q - sums.below[tile, place, within]
        share = wanted / (sums.below[tile, place + 1, within] - sums.below[tile, place, within])
        low, high = panel.low.copy(), panel.high.copy()
        u = low + (high - low) * np.nan_to_num(share).clip(0, 1)
        going = np.flatnonzero(~self.integral.past_end(panel) & (self.log_total[which] > -math.inf))
        for _ in range(_HALVINGS):
            if not going.size:
                break
            at, x = u[going], transform.backward(u[going])
            stretches = panel.take(going)._replace(high=at)
            excess = np.nan_to_num(self._partial(which[going], stretches)[0]) - wanted[going]
            low[going], high[going] = np.where(excess < 0, [at, high[going]], [low[going], at])
            at = at - excess / (np.exp(self.log_density(which[going], x)) * transform.slope(x))
            inside = (low[going] <= at) & (at <= high[going])
            u[going] = np.where(inside, at, (low[going] + high[going]) / 2)
            going = going[~(inside & (np.abs(excess) < 1e-5))]
        ends = self.integral.ends[tile]
        return transform.backward(np.clip(u, ends[:, 0], ends[:, 1]))


@dataclass
class Integrated(Surveyed):
    """Some of an integral's laws. It has no single mode that is known."""

    laws: Laws
    which: Array
    weight: Real

    @property
    def lowest(self) -> float:  # type: ignore[override]
        return self.laws.transform.low if self.laws.transform.bounded[0] else -math.inf

    @property
    def highest(self) -> float:  # type: ignore[override]
        return self.laws.transform.high if self.laws.transform.bounded[1] else math.inf

    def map(self, change: Callable[[Real], Array]) -> Self:
        return replace(self, which=np.asarray(change(self.which)), weight=change(self.weight))

    def mean(self) -> Array:
        return self.laws.mean[self.which]

    def std(self) -> Array:
        return self.laws.sd[self.which]

    def survey(self, x: Real) -> Iterator[Array]:
        cdf, _, shortfall = self.laws.tails(self.which, np.asarray(x, float))
        yield cdf
        yield np.exp(self.log_density(x))
        yield shortfall

    def sf(self, x: Real) -> Array:
        return self.laws.tails(self.which, np.asarray(x, float))[1]

    def log_density(self, x: Real) -> Array:
        return self.laws.log_density(self.which, np.asarray(x, float))

    def draw(self, shape: Shape, rng: Generator) -> Array:
        which = np.broadcast_to(self.which, shape).ravel()
        drawn = rng.random(which.size)
        for start in range(0, which.size, _BLOCK):
            some = slice(start, start + _BLOCK)
            drawn[some] = self.laws.quantiles(which[some], drawn[some])
        return drawn.reshape(shape)

    def quantile_near(self, mean: Array, std: Array, q: Array) -> Array:  # type: ignore[override]
        if self.lowest == -math.inf:
            return super().quantile_near(mean, std, q)
        return self.lowest + Gamma.quantile_near(mean - self.lowest, std, q)
