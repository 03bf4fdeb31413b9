"""Coordinates in which every continuous parameter ranges over the whole real line."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cmix._core import charts
from cmix._typing import Array
from cmix.priors import Continuous

MAX_AXES = 4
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
    low_decay: float = math.inf
    high_decay: float = math.inf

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
        first, median, third = prior.ppf([0.25, 0.5, 0.75]).tolist()
        unit = max((third - first) / 2, math.ulp(median))
        return Axis(low, high, guess if math.isfinite(guess) else median, unit)
    clear = low + 1e6 * math.ulp(low) if low > -math.inf else low
    if not clear < guess < (high - 1e6 * math.ulp(high) if high < math.inf else high):
        guess = (low + high) / 2 if high - low < math.inf else float(prior.ppf(0.5))
    gap = min(guess - low, high - guess)
    limits = []
    for end, inward in ((low, 1), (high, -1)):
        if math.isinf(end):
            x = guess - inward * min(gap * _FARTHEST, 1e305)
        else:
            x = end + inward * max(gap * _NEAREST_END, 64 * math.ulp(end), 1e-305)
        limits.append(_log_ratio(x, guess, low) - _log_ratio(x, guess, high))
    return Axis(low, high, guess, 1.0, limits[0], limits[1])


class Chart:
    """The continuous parameters' coordinates, centred on a guess. Points have shape (axes, K)."""

    stretched: int | None = None  # the axis that has been widened around spikes

    def __init__(self, priors: Mapping[str, Continuous], guess: Mapping[str, float]) -> None:
        if len(priors) > MAX_AXES:
            raise ValueError(
                f"{len(priors)} parameters ({', '.join(priors)}) have continuous priors, and the "
                f"limit is {MAX_AXES}; fix some, or give them a cmix.Choice"
            )
        self.priors = priors
        self.axes = [_axis(p, float(guess.get(name, math.nan))) for name, p in priors.items()]
        self.widest = np.array([1e12 if axis.linear else _LONGEST_STEP for axis in self.axes])
        self._table = np.array(self.axes)
        self._reach = min(min(-axis.least, axis.most) for axis in self.axes)

    def values(self, points: Array) -> Array:
        """The parameters at the points."""
        values = np.empty(points.shape)
        charts.place(self._table, points, values)
        return values

    def point(self, guess: Mapping[str, float]) -> list[float]:
        """The point of a guess, with the anchor for what it omits or puts outside the support."""
        return [
            axis.coordinate(guess[name]) if axis.low < guess.get(name, math.nan) < axis.high else 0
            for name, axis in zip(self.priors, self.axes, strict=True)
        ]

    def log_prior(self, points: Array, values: Array) -> Array:
        """The log density of the prior in these coordinates."""
        total = np.zeros(points.shape[1])
        for prior, row in zip(self.priors.values(), values, strict=True):
            total += prior.logpdf(row)
        within = abs(points).max(initial=0) <= self._reach
        table = self._table if within else self._table_with_decay
        charts.add_log_volume(table, points, values, total)
        return total

    @cached_property
    def _table_with_decay(self) -> Array:
        """Continues the prior's power law at each finite end, which may hold much of its mass."""
        table = self._table.copy()
        for row, axis, prior in zip(table, self.axes, self.priors.values(), strict=True):
            if axis.linear:
                continue
            points = np.array([[axis.least, axis.least + 2, axis.most, axis.most - 2]])
            values = np.empty((1, 4))
            charts.place(row[None], points, values)
            density = np.array(prior.logpdf(values[0]))
            charts.add_log_volume(row[None], points, values, density)
            rates = (density[1::2] - density[::2]) / 2
            row[-2:] = np.where(rates > 0, rates, np.inf)
        return table
