"""The unconstraining transform: every continuous parameter ranges over the whole real line."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cmix._core import transforms
from cmix._core.ascent import MAX_CONTINUOUS
from cmix._lazy import once
from cmix._priors import Continuous
from cmix._typing import Array

ONE_CELL = np.zeros(1, np.intp)
_NEAREST_END = 1e-100  # relative to the anchor's distance; its square does not underflow
_FARTHEST = 1e30  # likewise
_LONGEST_STEP = 2.0  # along a logarithmic axis


class Axis(NamedTuple):
    """A linear, logarithmic or logistic coordinate, for none, one or two finite ends.

    The coordinate is 0 at `anchor`; `unit` is the slope of a linear one. Outside [least, most] a
    float cannot follow it, so the parameter stays put and the prior decays at a constant rate.
    """

    low: float
    high: float
    anchor: float
    unit: float
    least: float = -_FARTHEST
    most: float = _FARTHEST

    @property
    def linear(self) -> bool:
        return self.low == -math.inf and self.high == math.inf

    def coordinate(self, x: float) -> float:
        """The coordinate of a value, held within the limits."""
        if self.linear:
            y = (x - self.anchor) / self.unit
        elif self.low < x < self.high:
            y = _log_ratio(x, self.anchor, self.low) - _log_ratio(x, self.anchor, self.high)
        else:
            y = -math.inf if x <= self.low else math.inf
        return min(max(y, self.least), self.most)


def _log_ratio(x: float, anchor: float, end: float) -> float:
    """The log of the ratio of two distances from an end; 0 if that is infinite."""
    change = (x - anchor) / (anchor - end)
    return math.log1p(change) if change > -0.5 else math.log(abs(x - end) / abs(anchor - end))


def _axis(prior: Continuous, guess: float) -> Axis:
    low, high = prior.low, prior.high
    if low == -math.inf and high == math.inf:
        median, spread = prior.middle()
        unit = max(spread, math.ulp(median))
        return Axis(low, high, guess if math.isfinite(guess) else median, unit)
    clear = low + 1e6 * math.ulp(low) if low > -math.inf else low
    if not clear < guess < (high - 1e6 * math.ulp(high) if high < math.inf else high):
        guess = (low + high) / 2 if high - low < math.inf else prior.middle()[0]
    gap = min(guess - low, high - guess)
    limits = []
    for end, inward in ((low, 1), (high, -1)):
        if math.isinf(end):
            x = guess - inward * min(gap * _FARTHEST, 1e305)
        else:
            x = end + inward * max(gap * _NEAREST_END, 64 * math.ulp(end), 1e-305)
        limits.append(_log_ratio(x, guess, low) - _log_ratio(x, guess, high))
    return Axis(low, high, guess, 1.0, limits[0], limits[1])


class Transform:
    """The continuous parameters' coordinates, centred on a guess.

    Points have shape (axes, K). In a `joined` transform they belong, in equal runs, to `cells`.
    """

    stretched: int | None = None  # the axis that has been widened around spikes

    def __init__(self, priors: Mapping[str, Continuous], guess: Mapping[str, float]) -> None:
        if len(priors) > MAX_CONTINUOUS:
            raise ValueError(
                f"{len(priors)} parameters are continuous ({', '.join(priors)}), and the limit is "
                f"{MAX_CONTINUOUS}; fix one, or give it a cmix.Choice"
            )
        self.priors = priors
        self.axes = [_axis(p, float(guess.get(name, math.nan))) for name, p in priors.items()]
        rows = [axis + p.formula for axis, p in zip(self.axes, priors.values(), strict=True)]
        self._table = np.array([rows])

    @classmethod
    def joined(cls, each: Sequence["Transform"]) -> "Transform":
        """A transform for each cell. Their priors differ only in their formulas, or are parts."""
        if len(each) == 1:
            return each[0]
        transform = copy.copy(each[0])
        transform._table = np.concatenate([own._table for own in each])
        return transform

    @once
    def defaults(self) -> bool:
        """Whether all priors are a family's own. Others may have kinks, and tails of any length."""
        return all(prior.formula.kind for prior in self.priors.values())

    @once
    def widest(self) -> Array:
        """The longest step along each axis."""
        return np.array([1e12 if axis.linear else _LONGEST_STEP for axis in self.axes])

    def values(self, points: Array, cells: Array = ONE_CELL) -> Array:
        """The parameters at the points."""
        values = np.empty(points.shape)
        transforms.place(self._table, cells, points, values)
        return values

    def coordinates(self, axis: int, values: Array, cells: Array = ONE_CELL) -> Array:
        """The inverse of `values` along one axis, for a row of values in each cell."""
        rows = self._table[cells if len(self._table) > 1 else ONE_CELL, axis, :4]
        low, high, anchor, unit = rows.T[..., None]
        if (np.isinf(low) & np.isinf(high)).all():
            return (values - anchor) / unit
        above = np.where(low > -np.inf, (values - low) / (anchor - low), 1)
        return np.log(above / np.where(high < np.inf, (high - values) / (high - anchor), 1))

    def point(self, guess: Mapping[str, float]) -> list[float]:
        """The point of a guess, with the anchor for what it omits or puts outside the support."""
        return [
            axis.coordinate(guess[name]) if axis.low < guess.get(name, math.nan) < axis.high else 0
            for name, axis in zip(self.priors, self.axes, strict=True)
        ]

    def place(self, points: Array, cells: Array = ONE_CELL) -> tuple[Array, Array]:
        """The parameters, and the log density of each one's prior in these coordinates."""
        values, log_priors = np.empty(points.shape), np.empty(points.shape)
        held = transforms.place(self._table, cells, points, values, log_priors)
        for axis, prior in enumerate(self.priors.values()):
            if not prior.formula.kind:
                log_priors[axis] += prior.logpdf(values[axis])
        if held:
            self._decay(points, cells.repeat(points.shape[1] // len(cells)), log_priors)
        return values, log_priors

    def _decay(self, points: Array, cells: Array, log_priors: Array) -> None:
        """Continues the prior's power law at each finite end, which may hold much of its mass."""
        least, most = self._table[cells if len(self._table) > 1 else ONE_CELL, :, 4:6].T
        held = points.clip(least, most)
        some = np.flatnonzero((abs(points - held) > 0).any(axis=0))
        if some.size:
            excess, at_limit = (points - held)[:, some], log_priors[:, some]
            inner = np.ascontiguousarray(held[:, some] - 2 * np.sign(np.nan_to_num(excess)))
            rates = (self.place(inner, cells[some])[1] - at_limit) / 2
            fall = np.where(rates > 0, rates * abs(excess), np.inf)
            log_priors[:, some] = np.where(excess == 0, at_limit, at_limit - fall)
