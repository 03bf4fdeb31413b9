"""What the codes need of a model, and what all families with one parameter have in common.

A model's members are indexed by the mean of its statistic. A sequence enters every code but the
prequential one through its size, its statistics' total, and its shortest length under any member.
"""

import enum
import math
import numbers
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from cmix._core import code_lengths
from cmix._core.divergences import divergences
from cmix._lazy import once
from cmix._stored import Stored
from cmix._typing import Array, Real
from cmix.codes.sequences import Sequences
from cmix.domains import Domain
from cmix.special import log_poisson

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Pair = tuple[Real, Real]
Conjugate: TypeAlias = Any  # a prior in its model's own form: a `Pair`, or a Dirichlet's alpha
Unit = Literal["nats", "bits"]


class Kernel(enum.IntEnum):
    """The families in _core/outcome_lengths.pxd."""

    POISSON = 0
    BINOMIAL = enum.auto()
    NEGATIVE_BINOMIAL = enum.auto()
    GAMMA = enum.auto()
    EXPONENTIAL = enum.auto()
    NORMAL_MEAN = enum.auto()
    NORMAL_VARIANCE = enum.auto()
    PARETO = enum.auto()


class Summary(NamedTuple):
    """One entry for each sequence. Where it is not `possible`, the others mean nothing."""

    size: Array
    total: Array
    shortest: Array  # the length under the best member
    possible: Array  # whether all outcomes lie in the model's support


class Singular(ValueError):
    """The sequences marked in `where` have no length under a code."""

    def __init__(self, reason: str, where: Array | bool = True) -> None:
        super().__init__(reason)
        self.where = where


class Model(Stored):
    """An exponential family. Models are immutable, hashable and picklable values."""

    @property
    def outcomes(self) -> Domain:
        """The support."""
        raise NotImplementedError

    @property
    def dimension(self) -> int:
        """The number of free parameters."""
        return 1

    @property
    def x0(self) -> Real:
        """The default of `Prequential.x0`: a mean inside the model's range."""
        return 1.0

    @property
    def log_volume(self) -> float:
        """ln ∫ √(Fisher information). If it is finite, Jeffreys' prior and NML exist."""
        raise NotImplementedError

    def check(self) -> None:
        """Refuses a model whose formulas are missing or at odds."""

    def checked_x0(self, x0: Any) -> Real:
        """The fake first outcome that a user means by `x0`."""
        raise NotImplementedError

    def summarise(self, sequences: Sequences) -> Summary:
        """Reads the sequences."""
        raise NotImplementedError

    def excess(self, size: Real, total: Real, mean: Real) -> Array:
        """The length under the member with this mean, less the shortest."""
        raise NotImplementedError

    def conjugate_excess(self, size: Real, total: Real, prior: Conjugate) -> Array:
        """The length under a conjugate prior, or Jeffreys' if None, less the shortest."""
        raise NotImplementedError

    def require_maximum(self, total: Real) -> None:
        """Raises `Singular` if some sequence's likelihood is unbounded."""


class OneParameter(Model):
    """A family with one parameter. A subclass declares its formulas, and gets every code.

    Conjugate priors are pairs of numbers, whose meaning is the subclass's own.
    """

    jeffreys: Pair

    @property
    def kernel(self) -> tuple[Kernel, float]:
        """The compiled formulas for one outcome's length, and their known number."""
        raise NotImplementedError

    @property
    def means(self) -> tuple[float, float]:
        """The ends of the range of the mean."""
        return 0.0, math.inf

    def statistic(self, outcomes: Real) -> Real:
        """X(z)."""
        return outcomes

    @property
    def transforms(self) -> bool:
        """Whether the statistic is something other than the outcome."""
        return type(self).statistic is not OneParameter.statistic

    def variance_at(self, mean: Real) -> Real:
        """The statistic's variance under a member: one over the Fisher information."""
        raise NotImplementedError

    def log_variance_at(self, mean: Real) -> Real:
        """Its logarithm."""
        return np.log(self.variance_at(mean))

    def arc(self, mean: Real) -> Real:
        """An antiderivative of √(Fisher information)."""
        raise NotImplementedError

    def log_normaliser(self, size: int, low: float, high: float) -> float:
        """ln Σ over all sequences of their greatest probability under a mean in [low, high]."""
        raise NotImplementedError

    def on_mean(self, prior: object) -> object:
        """The law of the mean that a user's prior stands for."""
        return prior

    def conjugate(self, name: str, parameters: dict[str, float]) -> Pair | None:
        """The conjugate prior that equals the scipy distribution so named, if any."""
        raise NotImplementedError

    def posterior(self, prior: Pair, size: Real, total: Real) -> tuple[Pair, Real]:
        """The conjugate posterior, and a mean near its centre."""
        raise NotImplementedError

    def log_density(self, law: Pair, mean: Real) -> Real:
        """The log density of a proper conjugate law, on the scale of the mean."""
        raise NotImplementedError

    @once
    def log_volume(self) -> float:
        with np.errstate(divide="ignore"):
            return math.log(self.arc(self.means[1]) - self.arc(self.means[0]))

    def checked_x0(self, x0: Any) -> Real:
        low, high = self.means
        if x0 is not None and not (np.ndim(x0) == 0 and low < x0 < high):
            raise ValueError(
                f"x0 is {x0!r}, but for {self!r} it must be a mean strictly between {low:g} and "
                f"{high:g}, or some first outcome would have no length; or leave it out"
            )
        return self.x0 if x0 is None else float(x0)

    def first_mean(self, sequences: Sequences) -> Array:
        """For each sequence, the first statistic that is a mean inside the range; or else `x0`."""
        first = self.statistic(sequences.head(1).outcomes[:, 0].astype(float))
        return np.where(first > self.means[0], first, self.x0)

    def divergence(self, mean: Real, other: Real) -> Array:
        """The Kullback–Leibler divergence D(M_mean ‖ M_other)."""
        return kernel_divergence(*self.kernel, mean, other)

    def fourth_derivative(self, mean: "ArrayLike", other: "ArrayLike") -> Real:
        """That of D(M_mean ‖ M_other) with respect to `other`; NaN outside the range of means.

        Condition 1 of Grünwald and de Rooij bounds its growth towards the ends of that range.
        """
        (low, high), mean, other = self.means, np.asarray(mean, float), np.asarray(other, float)
        inside = (low <= mean) & (mean <= high) & (low < other) & (other < high)
        with np.errstate(all="ignore"):
            return np.where(inside, self._fourth_derivative(mean, other), np.nan)[()]

    def _fourth_derivative(self, mean: Array, other: Array) -> Real:
        raise NotImplementedError

    def excess(self, size: Real, total: Real, mean: Real) -> Array:
        return size * self.divergence(total / size, mean)

    def conjugate_excess(self, size: Real, total: Real, prior: Pair | None) -> Array:
        # evidence = likelihood · prior / posterior at any mean, and at this one nothing cancels.
        law, mean = self.posterior(prior or self.jeffreys, size, total)
        log_prior = self.log_density(prior, mean) if prior else self.log_jeffreys(mean)
        return self.excess(size, total, mean) + (self.log_density(law, mean) - log_prior)

    def log_jeffreys(self, mean: Real) -> Real:
        """The log density of Jeffreys' prior, normalised if it can be."""
        volume = self.log_volume
        return -0.5 * self.log_variance_at(mean) - (volume if volume < math.inf else 0)

    def stretch_sums(self, sequences: Sequences) -> Array:
        """The sizes, totals and impossible outcomes of the sequences' stretches."""
        domain = self.outcomes
        return code_lengths.stretch_sums(sequences.outcomes, *self.kernel, domain.low, domain.high)

    def lengths_at(self, outcomes: Array, mean: Real) -> Array:
        """The lengths of the rows of `outcomes` under members of the model."""
        return code_lengths.fixed_lengths(outcomes, *self.kernel, mean)

    def best_mean(self, size: Array, total: Array) -> Array:
        """The member from which `excess` is measured."""
        return total / np.maximum(size, 1)

    def shortest(self, sequences: Sequences, size: Array, total: Array) -> Array:
        """The lengths under that member."""
        return self.lengths_at(sequences.outcomes, self.best_mean(size, total))

    def summarise(self, sequences: Sequences) -> Summary:
        size, total, outside = self.stretch_sums(sequences).sum(axis=1)
        return Summary(size, total, self.shortest(sequences, size, total), outside == 0)


def kernel_divergence(family: Kernel, fixed: float, mean: Real, other: Real) -> Array:
    """`OneParameter.divergence` for one of the compiled families, with broadcasting."""
    pair = np.empty((2, *np.broadcast(mean, other).shape))
    pair[0], pair[1] = mean, other
    out = np.empty(pair.shape[1:])
    divergences(family, fixed, pair[0].ravel(), pair[1].ravel(), out.reshape(-1))
    return out


def log_gamma_density(shape: Real, value: Real) -> Real:
    """ln(value^shape · e^(−value) / Γ(shape)): the gamma law's density on the scale of ln value."""
    return log_poisson(shape, value) + np.log(shape)


def nats_in(unit: object) -> float:
    """How many nats the unit of length is."""
    if unit not in ("nats", "bits"):
        raise ValueError(f'unit must be "nats" or "bits", not {unit!r}')
    return math.log(2) if unit == "bits" else 1.0


def checked_number(name: str, value: object, domain: Domain) -> float:
    """`value` as a Python number, if it is one of the domain's."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be {domain.noun}, not {value!r}")
    if value != value or domain.excludes(np.float64(value)):
        raise ValueError(f"{name} must be {domain.noun}, not {value!r}")
    return (
        int(float(value)) if domain.whole or isinstance(value, numbers.Integral) else float(value)
    )


def check_field(instance: object, name: str, domain: Domain) -> None:
    """Checks a field of a frozen dataclass, and stores it as a Python number."""
    object.__setattr__(instance, name, checked_number(name, getattr(instance, name), domain))
