"""The law of X that an integral leaves."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np

from cmix._core.partial_panels import accumulate, integrate_up_to, last_below
from cmix._typing import Array, Generator, Real, Shape
from cmix.families.pairs.integration.integral import Integral, lobatto
from cmix.families.pairs.integration.tiles import Panels
from cmix.pieces import Gamma
from cmix.pieces.continuous import Surveyed
from cmix.pieces.truncation import Truncated

_DRAWS = 2**16  # at a time
_MOST_STEPS = 60
_INWARD = 1e-8  # from the farthest x to a second, between which a tail's power is measured


@cache
def _antiderivatives() -> Array:
    chebyshev, nodes = np.polynomial.chebyshev, lobatto()[0]
    return chebyshev.chebint(np.linalg.inv(chebyshev.chebvander(nodes, nodes.size - 1)), lbnd=-1)


class _Sums(NamedTuple):
    """All P panels; where each tile's start; and each product's sums below a panel, (P, n, k · r).

    The sums are its share of the mass, and if n is 2 that share's moment about its mean.
    """

    panels: Panels
    starts: Array
    below: Array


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
        return self._summed(moments=False)

    def _summed(self, moments: bool) -> _Sums:
        """A second pass over the panels, which means and standard deviations do without."""
        integral, panels = self.integral, Panels.join(self.integral.panels)
        state, done = np.zeros_like(integral.state[:, :, : 1 + 2 * moments]), 0
        state[:, :, 0] = -math.inf
        below = np.empty((panels.tile.size, 1 + moments, self._per_tile))
        for some, tiles, starts in integral.blocks(panels):
            table = integral.add(some, tiles, starts, state, judged=False)[2]
            own = below[done : (done := done + len(table))]
            sums = own.reshape(*own.shape[:2], -1, self._rows)
            sums[:, 0] = table[:, :, 0]
            if moments:
                sums[:, 1] = sums[:, 0] * (table[:, :, 1] - integral.state[some.tile, :, 1])
            accumulate(own, starts)
        return _Sums(panels, np.searchsorted(panels.tile, np.arange(len(state) + 1)), below)

    def log_density(self, which: Array, x: Array) -> Array:
        integral = self.integral
        members = integral.tiles.members.ravel()[which // self._rows]
        rows = integral.tiles.rows[which // self._per_tile, which % self._rows]
        found = integral.density(members, x) + integral.likelihood(rows, x) - self.log_total[which]
        inside = (self.transform.low <= x) & (x <= self.transform.high)
        return np.where(inside & (found < math.inf), found, -math.inf)

    @cached_property
    def beyond(self) -> tuple[Array, Array] | None:
        """`Truncated.beyond` of each law, whose tails go on as powers; None if all are light."""
        exhausted = self.integral.exhausted & ~np.array(self.transform.bounded)
        if not exhausted.any():
            return None
        shift, spread = np.zeros((2, self.mean.size))
        for side, sign in enumerate((-1, 1)):
            which = np.flatnonzero(exhausted[:, side].repeat(self._per_tile))
            end = self.transform.backward(self.integral.ends[which // self._per_tile, side])
            far, near = (self.log_density(which, x) for x in (end, _INWARD * end))
            power = np.where(far > -math.inf, (far - near) / math.log(_INWARD), math.inf)
            shift[which] += np.where(power > 2 + 1e-12, 0, sign * math.inf)
            rest = np.exp((far + 3 * np.log(np.abs(end)) - np.log(power - 3)) / 2)
            spread[which] = np.hypot(spread[which], np.where(power > 3 + 1e-12, rest, math.inf))
        return np.where(np.isnan(shift), 0, shift), spread

    def below(self, which: Array, x: Array, moments: bool = False) -> Array:
        """The mass up to x; and next, if they are wanted or at hand, its moment about the mean."""
        if moments and ("_sums" not in vars(self) or self._sums.below.shape[1] == 1):
            self._sums = self._summed(moments)
        sums, transform = self._sums, self.transform
        u = transform.forward(np.clip(x, transform.low, transform.high))
        shape = np.broadcast_shapes(which.shape, u.shape)
        which, u = (np.broadcast_to(array, shape).ravel() for array in (which, u))
        if transform.bounded[0]:  # the mass beyond the last node lies next to the support's end
            u = np.where(
                u > -math.inf, np.maximum(u, self.integral.ends[which // self._per_tile, 0]), u
            )
        panel = last_below(sums.panels.low[:, None], sums.starts, self._per_tile, which, u)
        low, high = sums.panels.low[panel], sums.panels.high[panel]
        places = ((u - low) / (high - low) * 2 - 1).clip(-1, 1)
        if transform.bounded[1]:
            last = high > self.integral.ends[sums.panels.tile[panel], 1]
            places[last & (u < math.inf)] = -1
        count, per_tile = sums.below.shape[1:]
        found = self._within(which, panel, places)[:count]
        first = panel * (count * per_tile) + which % per_tile
        found += sums.below.take(first + per_tile * np.arange(count)[:, None])
        found[0].clip(0, 1, out=found[0])
        found[:, (places == 1) & (u > high)] = np.array([[1], [0]])[:count]
        return found.reshape(count, *shape)

    def _within(self, which: Array, panel: Array, places: Array) -> Array:
        """The mass and the moment of each law from the start of a panel to a place in [−1, 1]."""
        inside, used = places > -1, np.zeros(len(self._sums.below), bool)
        used[panel[inside]] = True
        slots = np.where(inside, used.cumsum()[panel] - 1, -1)
        panels, found = self._sums.panels.take(used), np.zeros((2, which.size))
        for start in range(0, panels.tile.size, step := self.integral.panels_per_block):
            values = self.integral.values(panels.take(slice(start, start + step)))[:3]
            laws = self.log_total, self.mean, which, places
            integrate_up_to(*values, _antiderivatives(), *laws, slots, start, found)
        return found

    def quantiles(self, which: Array, q: Array) -> Array:
        """Of each law, by Newton's method within the panel that holds it."""
        sums, transform = self._sums, self.transform
        masses = sums.below.reshape(len(sums.below), -1)
        panel = last_below(masses, sums.starts, self._per_tile, which, q)
        wanted, panels = q - masses[panel, which % self._per_tile], sums.panels.take(panel)
        start, half = panels.low, (panels.high - panels.low) / 2
        low, t, high = np.array([[-1.0], [0], [1]]).repeat(q.size, axis=1)
        going = np.flatnonzero(
            ~self.integral.past_end(panels) & (self.log_total[which] > -math.inf)
        )
        for _ in range(_MOST_STEPS):
            if not going.size:
                break
            at = t[going]
            excess = self._within(which[going], panel[going], at)[0] - wanted[going]
            low[going], high[going] = np.where(excess < 0, [at, high[going]], [low[going], at])
            x = transform.backward(start[going] + half[going] * (1 + at))
            slope = np.exp(self.log_density(which[going], x)) * transform.slope(x) * half[going]
            at = at - excess / slope
            inside = (low[going] <= at) & (at <= high[going])
            t[going] = np.where(inside, at, (low[going] + high[going]) / 2)
            going = going[~(inside & (np.abs(excess) < 1e-5))]
        return transform.backward(
            np.clip(start + half * (1 + t), *self.integral.ends[panels.tile].T)
        )


@dataclass
class Integrated(Surveyed, Truncated):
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

    def map(self, change: Callable[[Real], Real]) -> Self:
        return replace(self, which=np.asarray(change(self.which)), weight=change(self.weight))

    def mean(self) -> Array:
        return self.laws.mean[self.which]

    def std(self) -> Array:
        return self.laws.sd[self.which]

    def beyond(self) -> tuple[Real, Real]:
        if (found := self.laws.beyond) is None:
            return 0.0, 0.0
        return found[0][self.which], found[1][self.which]

    def survey(self, x: Real) -> Iterator[Array]:
        x = np.asarray(x, float)
        found = self.laws.below(self.which, x)
        yield found[0]
        yield np.exp(self.log_density(x))
        cdf, moment = found if len(found) > 1 else self.laws.below(self.which, x, moments=True)
        yield np.maximum((x - self.mean()) * cdf - moment, 0)

    def sf(self, x: Real) -> Real:
        return 1 - self.cdf(x)

    def log_density(self, x: Real) -> Array:
        return self.laws.log_density(self.which, np.asarray(x, float))

    def draw(self, shape: Shape, rng: Generator) -> Array:
        which = np.broadcast_to(self.which, shape).ravel()
        drawn = rng.random(which.size)
        for start in range(0, which.size, _DRAWS):
            some = slice(start, start + _DRAWS)
            drawn[some] = self.laws.quantiles(which[some], drawn[some])
        return drawn.reshape(shape)

    def quantile_near(self, mean: Array, std: Array, q: Array) -> Array:  # type: ignore[override]
        if self.lowest == -math.inf:
            return super().quantile_near(mean, std, q)
        return self.lowest + Gamma.quantile_near(mean - self.lowest, std, q)
