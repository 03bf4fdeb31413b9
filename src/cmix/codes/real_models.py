"""Models of real numbers. Their lengths are −ln of a density, so they depend on the units."""

import math
from dataclasses import dataclass, field

import numpy as np

from cmix._typing import Array, Real
from cmix.codes.model import (
    Kernel,
    OneParameter,
    Pair,
    Singular,
    check_field,
    kernel_divergence,
    log_gamma_density,
)
from cmix.codes.sequences import Sequences
from cmix.domains import NON_NEGATIVE, POSITIVE, REALS, Domain


class GammaStatistic(OneParameter):
    """A family whose statistic has a gamma law of known shape.

    A total of 0 has no best member. Its `excess` is measured from the member with mean 1.
    """

    shape: float
    jeffreys = 0.0, 0.0  # an inverse gamma law's shape and scale

    @property
    def origin(self) -> float:
        """The outcome whose statistic is 0."""
        return 0.0

    def variance_at(self, mean: Real) -> Real:
        return mean**2 / self.shape

    def log_variance_at(self, mean: Real) -> Real:
        return 2 * np.log(mean) - math.log(self.shape)

    def _fourth_derivative(self, mean: Array, other: Array) -> Real:
        return self.shape * (24 * mean / other - 6) / other**4

    def arc(self, mean: Real) -> Real:
        return math.sqrt(self.shape) * np.log(mean)

    def divergence(self, mean: Real, other: Real) -> Array:
        return kernel_divergence(Kernel.GAMMA, self.shape, mean, other)

    def first_mean(self, sequences: Sequences) -> Array:
        barred = np.full((len(sequences.outcomes), 1), self.origin)
        return super().first_mean(Sequences(sequences.outcomes, barred))

    def best_mean(self, size: Array, total: Array) -> Array:
        return np.where(total == 0, 1, super().best_mean(size, total))

    def shortest(self, sequences: Sequences, size: Array, total: Array) -> Array:
        mean = self.best_mean(size, total)
        return self.shape * (total / mean + size * np.log(mean)) + self.base_length(size, total)

    def base_length(self, size: Array, total: Array) -> Real:
        """The part of a length that is the same under every member."""
        return 0.0

    def excess(self, size: Real, total: Real, mean: Real) -> Array:
        with np.errstate(divide="ignore"):
            from_one = size * self.shape * np.log(mean)
        return np.where(total == 0, from_one, super().excess(size, total, mean))

    def require_maximum(self, total: Real) -> None:
        if np.any(total == 0):
            raise Singular(
                f"every outcome is {self.origin:g}, or too near it for floats, and there the "
                f"likelihood of {self!r} is unbounded; use Prequential(), NML(mean_range=...), or "
                "Bayes(stats.invgamma(...))",
                total == 0,
            )

    def conjugate_excess(self, size: Real, total: Real, prior: Pair | None) -> Array:
        if prior is None and np.any(total == 0):
            self.require_maximum(np.where(size > 1, total, 1))
            raise Singular(
                f"the first outcome is {self.origin:g}, or too near it for floats, which leaves "
                f"Jeffreys' prior for {self!r} improper; put another outcome first, or use "
                "Bayes(stats.invgamma(...))",
                total == 0,
            )
        return super().conjugate_excess(size, total, prior)

    def log_normaliser(self, size: int, low: float, high: float) -> float:
        shape = size * self.shape
        width = math.log(high) - math.log(low)
        return math.log1p(math.exp(log_gamma_density(shape, shape)) * width)

    def conjugate(self, name: str, parameters: dict[str, float]) -> Pair | None:
        if name == "invgamma" and parameters["loc"] == 0:
            return parameters["a"], parameters["scale"]
        return None

    def posterior(self, prior: Pair, size: Real, total: Real) -> tuple[Pair, Real]:
        shape, scale = prior[0] + self.shape * size, prior[1] + self.shape * total
        return (shape, scale), scale / shape

    def log_density(self, law: Pair, mean: Real) -> Real:
        return log_gamma_density(law[0], law[1] / mean) - np.log(mean)


@dataclass(frozen=True)
class Gamma(GammaStatistic):
    """Positive numbers with a gamma law of known shape. `stats.invgamma` is a conjugate prior."""

    shape: float

    def __post_init__(self) -> None:
        check_field(self, "shape", POSITIVE)

    @property
    def outcomes(self) -> Domain:
        return NON_NEGATIVE if self.shape == 1 else POSITIVE

    @property
    def kernel(self) -> tuple[Kernel, float]:
        return Kernel.EXPONENTIAL if self.shape == 1 else Kernel.GAMMA, self.shape

    def shortest(self, sequences: Sequences, size: Array, total: Array) -> Array:
        if self.shape == 1:
            return super().shortest(sequences, size, total)
        return OneParameter.shortest(self, sequences, size, total)  # the total does not suffice


@dataclass(frozen=True)
class Exponential(Gamma):
    """Waiting times. `stats.invgamma` is a conjugate prior."""

    shape: float = field(default=1, init=False, repr=False)


@dataclass(frozen=True)
class NormalVariance(GammaStatistic):
    """Normal numbers with a known mean. The statistic is (z − mean)², whose mean is the variance.

    `stats.invgamma` is a conjugate prior.
    """

    mean: float
    shape = 0.5
    outcomes = REALS

    def __post_init__(self) -> None:
        check_field(self, "mean", REALS)

    @property
    def kernel(self) -> tuple[Kernel, float]:
        return Kernel.NORMAL_VARIANCE, self.mean

    @property
    def origin(self) -> float:
        return self.mean

    def statistic(self, outcomes: Real) -> Real:
        return np.square(outcomes - float(self.mean))

    def base_length(self, size: Array, total: Array) -> Real:
        return size * (math.log(math.tau) / 2)


@dataclass(frozen=True)
class Pareto(GammaStatistic):
    """A power law from `scale` up. The statistic is ln(z / scale), whose mean is 1 / tail index.

    `stats.invgamma` is a conjugate prior.
    """

    scale: float
    shape = 1.0

    def __post_init__(self) -> None:
        check_field(self, "scale", POSITIVE)

    @property
    def outcomes(self) -> Domain:
        return Domain(self.scale, POSITIVE.high, f"a finite number ≥ {self.scale!r}")

    @property
    def kernel(self) -> tuple[Kernel, float]:
        return Kernel.PARETO, self.scale

    @property
    def origin(self) -> float:
        return self.scale

    def statistic(self, outcomes: Real) -> Real:
        return np.log1p((outcomes - self.scale) / self.scale)

    def base_length(self, size: Array, total: Array) -> Real:
        return total + size * math.log(self.scale)


@dataclass(frozen=True)
class NormalMean(OneParameter):
    """Normal numbers with a known variance. `stats.norm` is a conjugate prior."""

    variance: float
    outcomes = REALS
    means = -math.inf, math.inf
    x0 = 0.0
    jeffreys = 0.0, 0.0  # a normal law's centre, and its worth in outcomes

    def __post_init__(self) -> None:
        check_field(self, "variance", POSITIVE)

    @property
    def kernel(self) -> tuple[Kernel, float]:
        return Kernel.NORMAL_MEAN, self.variance

    def variance_at(self, mean: Real) -> Real:
        return np.full(np.shape(mean), float(self.variance))

    def _fourth_derivative(self, mean: Array, other: Array) -> Real:
        return 0.0

    def arc(self, mean: Real) -> Real:
        return mean / math.sqrt(self.variance)

    def log_normaliser(self, size: int, low: float, high: float) -> float:
        return math.log1p(self.arc(high - low) * math.sqrt(size / math.tau))

    def conjugate(self, name: str, parameters: dict[str, float]) -> Pair | None:
        if name == "norm":
            return parameters["loc"], self.variance / parameters["scale"] ** 2
        return None

    def posterior(self, prior: Pair, size: Real, total: Real) -> tuple[Pair, Real]:
        worth = prior[1] + size
        centre = (prior[0] * prior[1] + total) / worth
        return (centre, worth), centre

    def log_density(self, law: Pair, mean: Real) -> Real:
        precision = law[1] / self.variance
        return 0.5 * (np.log(precision / math.tau) - precision * (mean - law[0]) ** 2)
