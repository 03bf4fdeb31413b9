"""Quantiles of one parameter's posterior.

A rule's nodes give its cdf only as a staircase. But the cdf at x is a ratio of two evidences, one
with the prior cut off at x, and both integrands are smooth.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np

from cmix._typing import Array
from cmix.errors import Impossible
from cmix.priors import Continuous, Prior
from cmix.weighing.continuous.chart import Chart
from cmix.weighing.continuous.mixture import integrate
from cmix.weighing.members import Likelihood, Weights

_probit = NormalDist().inv_cdf


class _Cut(Continuous):
    """The part of a prior between two values, not scaled up to mass 1."""

    whole: Continuous

    def __init__(self, whole: Continuous, low: float, high: float) -> None:
        self._set(whole=whole, low=low, high=high)

    def logpdf(self, x: Any) -> Array:
        return self.whole.logpdf(x)

    def ppf(self, q: Any) -> Array:
        first, last = self.whole.cdf([self.low, self.high])
        return self.whole.ppf(first + q * (last - first))


class _Guided:
    """A likelihood with one more guess at its peak."""

    def __init__(self, likelihood: Likelihood, guess: Mapping[str, float]) -> None:
        self.likelihood, self.guess = likelihood, guess
        self.batch, self.bound, self.probe = 1, likelihood.bound, likelihood.probe

    def __call__(self, members: Mapping[str, Array]) -> Array:
        return self.likelihood(members)

    def modes(self) -> Sequence[Mapping[str, float]]:
        return [self.guess, *self.likelihood.modes()]


def marginal_quantiles(
    likelihood: Likelihood,
    priors: Mapping[str, Prior],
    weights: Weights,
    name: str,
    q: Any,
    tol: float,
) -> Array:
    """The quantiles of a continuous parameter, with the shape of q, to within `tol` in the cdf."""
    marginal = _Marginal(likelihood, priors, weights, name)
    q = np.asarray(q, dtype=float)
    return np.reshape([marginal.quantile(level, tol) for level in q.ravel().tolist()], q.shape)


class _Marginal:
    def __init__(
        self, likelihood: Likelihood, priors: Mapping[str, Prior], weights: Weights, name: str
    ) -> None:
        prior = priors[name]
        assert isinstance(prior, Continuous)
        self.likelihood, self.priors, self.name, self.prior = likelihood, priors, name, prior
        self.weights, self.log_evidence = weights, _log_evidence(likelihood, weights)
        self.values, index = np.unique(weights.members[name][0], return_inverse=True)
        mass = np.bincount(index, weights.weights[0])
        self.levels = mass.cumsum() - mass / 2
        self.chart = Chart({name: prior}, {name: float(np.interp(0.5, self.levels, self.values))})

    def quantile(self, q: float, tol: float) -> float:
        from scipy.optimize import brentq

        if not 0 < q < 1:
            return {0.0: self.prior.low, 1.0: self.prior.high}.get(q, math.nan)
        tail, sign = (q, 1) if q <= 0.5 else (1 - q, -1)
        slack = min(tol / (3 * tail), 0.01)  # relative

        @cache
        def miss(y: float) -> float:
            mass = self._tail_mass(self._value(y), sign, slack)
            if abs(mass - tail) <= slack * tail:
                return 0
            return sign * (_probit(min(max(mass, 1e-300), 1 - 1e-16)) - _probit(tail))

        axis = self.chart.axes[0]
        levels = [q, *(NormalDist().cdf(_probit(q) + shift) for shift in (-1, 1))]
        y, below, above = map(axis.coordinate, np.interp(levels, self.levels, self.values).tolist())
        pace = max(above - below, 1e-12) / 2
        while miss(y):
            further = min(max(y - pace * min(max(miss(y), -3), 3), axis.least), axis.most)
            if further == y and not axis.least < y < axis.most:
                break
            if miss(further) * miss(y) < 0:
                return self._value(brentq(miss, y, further, xtol=1e-300, rtol=1e-14, disp=False))
            y, pace = further, 2 * pace
        return self._value(y)

    def _value(self, y: float) -> float:
        return self.chart.values(np.array([[y]], dtype=float)).item()

    def _tail_mass(self, x: float, sign: int, tol: float) -> float:
        """The posterior mass below x for a positive sign, and above it for a negative one."""
        low, high = (self.prior.low, x) if sign > 0 else (x, self.prior.high)
        column, mass = self.weights.members[self.name][0], self.weights.weights[0]
        inside = (low < column) & (column < high)
        nearest = (mass * inside).argmax() if inside.any() else (sign * column).argmin()
        guess = {name: values[0, nearest] for name, values in self.weights.members.items()}
        if not inside.any():
            guess[self.name] = x - sign * min(np.ptp(self.values) / 10, (high - low) / 2)
        priors = {**self.priors, self.name: _Cut(self.prior, low, high)}
        try:
            part = integrate(_Guided(self.likelihood, guess), priors, tol)
        except Impossible:
            return 0
        return math.exp(_log_evidence(self.likelihood, part) - self.log_evidence)


def _log_evidence(likelihood: Likelihood, weights: Weights) -> float:
    k = weights.weights.argmax()
    member = {name: values[0, k : k + 1] for name, values in weights.members.items()}
    return likelihood(member).item() + weights.log_prior[0, k] - math.log(weights.weights[0, k])
