"""Models of counts. The statistic is the count itself."""

import math
from dataclasses import dataclass, field

import numpy as np

from cmix._core.tally import survey
from cmix._lazy import scipy_special
from cmix._typing import Array, Real
from cmix.codes.model import Kernel, OneParameter, Pair, Summary, check_field, log_gamma_density
from cmix.codes.scipy_names import identify
from cmix.codes.sequences import Sequences
from cmix.codes.smooth_sums import long_sum
from cmix.domains import COUNTS, POSITIVE, Domain
from cmix.special import log_poisson


class CountModel(OneParameter):
    """A family on 0, 1, 2, …"""

    @property
    def outcomes(self) -> Domain:
        return COUNTS

    def log_peak(self, size: int, total: Real) -> Real:
        """ln P(`size` outcomes add up to `total`), under the member that makes it greatest."""
        raise NotImplementedError

    def below(self, size: int, total: float, mean: float) -> Real:
        """P(`size` outcomes add up to less than `total`), for a possible total ≥ 1."""
        raise NotImplementedError

    def log_normaliser(self, size: int, low: float, high: float) -> float:
        first, last = float(math.ceil(size * low)), float(math.floor(size * high))
        inside = long_sum(lambda total: np.exp(self.log_peak(size, total)), first, last)
        under = self.below(size, first, low) if first else 0
        over = 1 - self.below(size, last + 1, high) if last < size * self.means[1] else 0
        return math.log(inside + under + over)

    def summarise(self, sequences: Sequences) -> Summary:
        if sequences.histogram is None:
            return super().summarise(sequences)
        values, counts = sequences.histogram
        allowed = values <= self.outcomes.high
        possible = counts[:, ~allowed].sum(axis=1) == 0
        values, counts = values[allowed], counts[:, allowed]
        size, total = counts.sum(axis=1), (counts * values).sum(axis=1)
        rows, columns = np.nonzero(counts)
        each = self.lengths_at(values[columns, None], self.best_mean(size, total)[rows])
        shortest = np.bincount(rows, counts[rows, columns] * each, len(counts)).astype(float)
        return Summary(size, total, shortest, possible)


@dataclass(frozen=True)
class Poisson(CountModel):
    """Poisson counts. The default `x0` is 1, and `stats.gamma` is a conjugate prior."""

    kernel = Kernel.POISSON, 0.0
    jeffreys = 0.5, 0.0  # a gamma law's shape and rate

    def variance_at(self, mean: Real) -> Real:
        return mean

    def _fourth_derivative(self, mean: Array, other: Array) -> Real:
        return 6 * mean / other**4

    def arc(self, mean: Real) -> Real:
        return 2 * np.sqrt(mean)

    def log_peak(self, size: int, total: Real) -> Real:
        return _peak(total)

    def below(self, size: int, total: float, mean: float) -> Real:
        return scipy_special.gammaincc(total, size * mean)

    def conjugate(self, name: str, parameters: dict[str, float]) -> Pair | None:
        if name == "gamma" and parameters["loc"] == 0:
            return parameters["a"], 1 / parameters["scale"]
        return None

    def posterior(self, prior: Pair, size: Real, total: Real) -> tuple[Pair, Real]:
        shape, rate = prior[0] + total, prior[1] + size
        return (shape, rate), shape / rate

    def log_density(self, law: Pair, mean: Real) -> Real:
        return log_gamma_density(law[0], law[1] * mean) - np.log(mean)


@dataclass(frozen=True)
class Binomial(CountModel):
    """Successes in a known number of trials.

    The default `x0` is trials / 2, and `stats.beta` is a conjugate prior.
    """

    trials: int
    jeffreys = 0.5, 0.5  # a beta law on mean / trials

    def __post_init__(self) -> None:
        check_field(self, "trials", Domain(1, 2**53, "a whole number ≥ 1", whole=True))

    @property
    def outcomes(self) -> Domain:
        return Domain(0, self.trials, f"a whole count from 0 to {self.trials}", whole=True)

    @property
    def kernel(self) -> tuple[Kernel, float]:
        return Kernel.BINOMIAL, self.trials

    @property
    def means(self) -> tuple[float, float]:
        return 0.0, float(self.trials)

    @property
    def x0(self) -> float:
        return self.trials / 2

    def variance_at(self, mean: Real) -> Real:
        return mean * (self.trials - mean) / self.trials

    def _fourth_derivative(self, mean: Array, other: Array) -> Real:
        return 6 * mean / other**4 + 6 * (self.trials - mean) / (self.trials - other) ** 4

    def arc(self, mean: Real) -> Real:
        return 2 * math.sqrt(self.trials) * np.arcsin(np.sqrt(mean / self.trials))

    def log_peak(self, size: int, total: Real) -> Real:
        trials = float(size * self.trials)
        return _peak(total) + _peak(trials - total) - _peak(trials)

    def below(self, size: int, total: float, mean: float) -> Real:
        return 1 - scipy_special.betainc(total, size * self.trials - total + 1, mean / self.trials)

    def conjugate(self, name: str, parameters: dict[str, float]) -> Pair | None:
        if parameters.get("loc") != 0 or parameters["scale"] not in (1, self.trials):
            return None
        if name == "beta":
            return parameters["a"], parameters["b"]
        return {"uniform": (1.0, 1.0), "arcsine": (0.5, 0.5)}.get(name)

    def posterior(self, prior: Pair, size: Real, total: Real) -> tuple[Pair, Real]:
        a, b = prior[0] + total, prior[1] + (size * self.trials - total)
        return (a, b), np.minimum(self.trials * (a / (a + b)), math.nextafter(self.trials, 0))

    def log_density(self, law: Pair, mean: Real) -> Real:
        return _log_beta_density(*law, mean, self.trials - mean) - self.log_variance_at(mean)


@dataclass(frozen=True)
class Bernoulli(Binomial):
    """Zeros and ones. The default `x0` is ½, and `stats.beta` is a conjugate prior."""

    trials: int = field(default=1, init=False, repr=False)


@dataclass(frozen=True)
class NegativeBinomial(CountModel):
    """Failures before success number `r`, which need not be whole: the variance is μ + μ²/r.

    The default `x0` is 1, and `stats.betaprime(a, b, scale=r)` is a conjugate prior. A plain
    `stats.beta(a, b)` means the same: it is on μ / (μ + r), the probability of a failure.
    """

    r: float
    jeffreys = 0.5, 0.0  # a beta law on mean / (mean + r)

    def __post_init__(self) -> None:
        check_field(self, "r", POSITIVE)

    @property
    def kernel(self) -> tuple[Kernel, float]:
        return Kernel.NEGATIVE_BINOMIAL, self.r

    def variance_at(self, mean: Real) -> Real:
        return mean * (1 + mean / self.r)

    def _fourth_derivative(self, mean: Array, other: Array) -> Real:
        # 6·mean / other⁴ − 6·(mean + r) / (other + r)⁴, whose terms cancel for a large `other`
        fall = -4 * np.log1p(self.r / other)
        return -6 * (mean * np.expm1(fall) + self.r * np.exp(fall)) / other**4

    def arc(self, mean: Real) -> Real:
        return 2 * math.sqrt(self.r) * np.arcsinh(np.sqrt(mean / self.r))

    def log_peak(self, size: int, total: Real) -> Real:
        r = float(size * self.r)
        return _peak(total) + _peak(r) - _peak(total + r) - np.log1p(total / r)

    def below(self, size: int, total: float, mean: float) -> Real:
        if mean < self.r:  # the smaller of the two probabilities has more digits
            return 1 - scipy_special.betainc(total, size * self.r, mean / (mean + self.r))
        return scipy_special.betainc(size * self.r, total, self.r / (mean + self.r))

    def on_mean(self, prior: object) -> object:
        name, parameters = identify(prior)
        if name != "beta" or (parameters["loc"], parameters["scale"]) != (0, 1):
            return prior
        from scipy.stats import betaprime

        return betaprime(parameters["a"], parameters["b"], scale=self.r)

    def conjugate(self, name: str, parameters: dict[str, float]) -> Pair | None:
        if name == "betaprime" and parameters["loc"] == 0 and parameters["scale"] == self.r:
            return parameters["a"], parameters["b"]
        return None

    def posterior(self, prior: Pair, size: Real, total: Real) -> tuple[Pair, Real]:
        a, b = prior[0] + total, prior[1] + size * self.r
        return (a, b), self.r * (a / b)

    def log_density(self, law: Pair, mean: Real) -> Real:
        return _log_beta_density(*law, mean, self.r) - np.log(mean)


@dataclass(frozen=True)
class Geometric(NegativeBinomial):
    """Counts from 0, with P(k) = μ^k / (1 + μ)^(k + 1).

    The default `x0` is 1, and `stats.betaprime(a, b)` is a conjugate prior. A plain
    `stats.beta(a, b)` means the same: it is on μ / (1 + μ).
    """

    r: float = field(default=1, init=False, repr=False)

    def summarise(self, sequences: Sequences) -> Summary:
        low, high, size, total = survey(sequences.outcomes)
        if low < 0 or high > COUNTS.high:
            return super().summarise(sequences)
        size, total = size[:, 0], total[:, 0]  # these suffice, so no histogram is needed
        shortest = size * np.log1p(total / np.maximum(size, 1))
        shortest += total * np.log1p(size / np.maximum(total, 1))
        return Summary(size, total, shortest, np.ones(len(size), bool))


def _peak(count: Real) -> Real:
    return log_poisson(count, count)


def _log_beta_density(a: Real, b: Real, for_a: Real, for_b: Real) -> Real:
    """The beta law's log density at the odds for_a : for_b, on the scale of the log odds."""
    scale = (a + b) / (for_a + for_b)
    parts = log_gamma_density(a, scale * for_a) + log_gamma_density(b, scale * for_b)
    return parts - log_gamma_density(a + b, a + b)
