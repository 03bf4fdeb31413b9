"""Models that users write: a few formulas in NumPy stand in for the kernels and closed forms."""

import math

import numpy as np

from cmix._errors import ConvergenceError
from cmix._typing import Array, Real
from cmix.codes.model import OneParameter, Pair
from cmix.codes.sequences import Sequences
from cmix.codes.smooth_sums import gauss_panels
from cmix.domains import COUNTS, POSITIVE

_NODES = np.linspace(-1, 1, 1001)  # of the rule for Jeffreys' prior
_REACH = 100.0  # how far it goes, in the logarithm of the distance to an end of the range
_TOGETHER = 64  # integrals at a time


class ExponentialFamily(OneParameter):
    """The base class of a model of your own, whose members are indexed by a statistic's mean.

    Set `outcomes` to a `cmix.domains.Domain`, and write `logpdf`, `variance_at` and `divergence`.
    They take arrays that broadcast. If the statistic is not z, also write `statistic(z)`, and set
    `means` to the ends of its range unless they are (0, inf). Where an average can lie on an end,
    `logpdf` and `divergence` must give their limits there.

    That is enough for `Bayes`, `Prequential` and `BIC`. `TwoPart` and asymptotic `NML` also need
    `arc`, and exact `NML` needs `log_normaliser` too. Without `arc`, Jeffreys' prior counts as
    improper.
    """

    def logpdf(self, z: Array, mean: Array) -> Array:
        """The log probability, or log density, of the outcome z under the member with this mean."""
        raise self._lacks("logpdf(z, mean)", "every code")

    def variance_at(self, mean: Real) -> Real:
        """The statistic's variance under a member."""
        raise self._lacks("variance_at(mean)", "every code")

    def divergence(self, mean: Real, other: Real) -> Array:
        """The Kullback–Leibler divergence D(M_mean ‖ M_other)."""
        raise self._lacks("divergence(mean, other)", "every code")

    def arc(self, mean: Real) -> Real:
        """An antiderivative of 1 / √variance_at(mean)."""
        raise self._lacks("arc(mean)", "NML or TwoPart")

    def log_normaliser(self, size: int, low: float, high: float) -> float:
        """ln Σ over all sequences of their greatest probability under a mean in [low, high]."""
        raise self._lacks("log_normaliser(size, low, high)", "NML without asymptotic=True")

    def _lacks(self, method: str, user: str) -> TypeError:
        return TypeError(f"{type(self).__name__} must define {method}, which {user} needs")

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"

    @property
    def means(self) -> tuple[float, float]:
        if self.transforms:
            return 0.0, math.inf
        low, high, _, _ = self.outcomes
        low = -math.inf if low <= -COUNTS.high else 0.0 if low == POSITIVE.low else low
        return low, math.inf if high >= COUNTS.high else high

    @property
    def x0(self) -> float:
        return float(self._from_line(np.zeros(()))[0])

    @property
    def log_volume(self) -> float:
        if type(self).arc is ExponentialFamily.arc:
            return math.inf
        with np.errstate(divide="ignore"):
            return math.log(np.ptp(self.arc(np.array(self.means, float))))

    def check(self) -> None:
        """The slopes of D and of −logpdf in the mean must be (mean − statistic) / variance."""
        if type(self).outcomes is OneParameter.outcomes and "outcomes" not in vars(self):
            raise self._lacks("outcomes, such as cmix.domains.COUNTS", "every code")
        ends = self._from_line(np.array([-0.3, 0.4]))[0]
        means, weights = gauss_panels(ends)
        implied = (weights * (means - ends[0]) / self.variance_at(means)).sum()
        if not math.isclose(given := self.divergence(*ends), implied, rel_tol=1e-4):
            raise ValueError(
                f"{self!r} has divergence({ends[0]:.4g}, {ends[1]:.4g}) = {given:.6g}, but its "
                f"variance_at implies {implied:.6g}; one of the two formulas is wrong"
            )
        z = np.append([0.3, 0.8, 1, 2, 3], ends.round(2))
        z = z[~self.outcomes.excludes(z)]
        with np.errstate(all="ignore"):
            gains = self.logpdf(z, ends[1]) - self.logpdf(z, ends[0])
            scores = (np.reshape(self.statistic(z), (-1, 1)) - means) / self.variance_at(means)
            wrong = abs(gains - scores @ weights) > 1e-4 * (abs(scores) @ weights)
        if (wrong := wrong & np.isfinite(gains)).any():
            raise ValueError(
                f"at z = {z[wrong][0]:g}, the logpdf of {self!r} is not that of an exponential "
                "family with its statistic and variance_at; index logpdf by the statistic's mean, "
                "and write statistic(z) if that is not z"
            )

    def stretch_sums(self, sequences: Sequences) -> Array:
        z = sequences.outcomes.astype(float)
        present = ~np.isnan(z)
        outside = present & self.outcomes.excludes(z)
        with np.errstate(all="ignore"):
            statistics, (low, high) = self.statistic(z), self.means
        if (beyond := ((statistics < low) | (statistics > high)) & ~outside).any():
            raise ValueError(
                f"the outcome {z[beyond][0]:g} has a statistic outside ({low:g}, {high:g}); set "
                f"{type(self).__name__}.means to the ends of the statistic's range"
            )
        with np.errstate(over="ignore"):
            total = np.sum(statistics, axis=1, where=present & ~outside)
        return np.array([present.sum(axis=1), total, outside.sum(axis=1)])[:, None]

    def lengths_at(self, outcomes: Array, mean: Real) -> Array:
        z = outcomes.astype(float)
        with np.errstate(all="ignore"):
            return -np.sum(self.logpdf(z, np.reshape(mean, (-1, 1))), axis=1, where=~np.isnan(z))

    def conjugate(self, name: str, parameters: dict[str, float]) -> Pair | None:
        return None

    def conjugate_excess(self, size: Real, total: Real, prior: Pair | None) -> Array:
        """By Jeffreys' prior, the only one that comes here."""
        pairs = np.asarray(size + 1j * total)
        distinct, places = np.unique(pairs, return_inverse=True)
        excess = np.empty(distinct.size)
        for start in range(0, distinct.size, _TOGETHER):
            some = distinct[start : start + _TOGETHER, None]
            excess[start : start + _TOGETHER] = -np.log(self._evidence(some.real, some.imag))
        return excess[places].reshape(pairs.shape)

    @np.errstate(all="ignore")
    def _evidence(self, size: Array, total: Array) -> Array:
        """∫ e^(−excess)·prior, by the trapezoid rule on nodes that spread out from the average."""
        (low, high), average = self.means, total / size
        inside = (low < average) & (average < high)
        centre = self._to_line(np.where(inside, average, (total + self.x0) / (size + 1)))
        mean, slope = self._from_line(centre)
        width = np.sqrt(self.variance_at(mean) / size) / slope
        bounded = math.isfinite(low) or math.isfinite(high)
        width = np.minimum(width, 1) if bounded else width
        reach = np.arcsinh((_REACH if bounded else 1e30 * width) / width)
        means, slopes = self._from_line(centre + width * np.sinh(reach * _NODES))
        heights = np.exp(self.log_jeffreys(means) - self.excess(size, total, means))
        terms = heights * slopes * width * reach * np.cosh(reach * _NODES) * np.ptp(_NODES[:2])
        terms = np.where((low < means) & (means < high), terms, 0)
        fine, coarse = terms.sum(axis=1), 2 * terms[:, ::2].sum(axis=1)
        error = abs(fine - coarse) + terms[:, 0] + terms[:, -1]
        if not (settled := error < 1e-6 * fine).all():
            raise ConvergenceError(
                f"the integral over Jeffreys' prior for {self!r} does not settle where the "
                f"statistic averages {average[~settled][0, 0]:g}; give Bayes a prior"
            )
        return fine

    def _to_line(self, mean: Array) -> Array:
        """A coordinate in which the range of means is the whole line."""
        low, high = self.means
        if math.isinf(low) and math.isinf(high):
            return mean
        above = np.log(mean - low) if math.isfinite(low) else np.zeros_like(mean)
        return above - (np.log(high - mean) if math.isfinite(high) else 0)

    def _from_line(self, place: Array) -> tuple[Array, Array]:
        """The inverse of `_to_line`, and its derivative."""
        low, high = self.means
        if math.isinf(low) and math.isinf(high):
            return place, np.ones_like(place)
        if math.isinf(high):
            return low + np.exp(place), np.exp(place)
        if math.isinf(low):
            return high - np.exp(-place), np.exp(-place)
        above = (high - low) / (1 + np.exp(-place))
        return low + above, above / (1 + np.exp(place))

    def _fourth_derivative(self, mean: Array, other: Array) -> Real:
        """The third derivative of (μ − mean) / variance, from a polynomial fitted near `other`."""
        (low, high), nodes = self.means, np.cos(np.linspace(0, np.pi, 11))
        room = np.minimum(other - low, high - other)
        step = np.minimum(room, np.sqrt(self.variance_at(other)) + abs(other)) / 16
        near = other[..., None] + step[..., None] * nodes
        cubic = np.linalg.inv(np.vander(nodes, increasing=True))[3]
        return 6 * ((near - mean[..., None]) / self.variance_at(near)) @ cubic / step**3
