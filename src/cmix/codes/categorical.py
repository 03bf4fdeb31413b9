"""The model of all laws on finitely many letters."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cmix._core.tally import tally
from cmix._typing import Array, Real
from cmix.codes.count_models import Bernoulli, Poisson
from cmix.codes.model import Model, Summary, check_field, log_gamma_density
from cmix.codes.sequences import Sequences
from cmix.domains import Domain, letters

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MAX_LETTERS = 2**24


@dataclass(frozen=True)
class Categorical(Model):
    """The letters 0, 1, … size − 1, with any probabilities.

    The mean is the vector of probabilities, and a total holds each letter's count along its last
    axis. The default `x0` is uniform, and `stats.dirichlet` is a conjugate prior.
    """

    size: int

    def __post_init__(self) -> None:
        check_field(self, "size", Domain(2, MAX_LETTERS, "a whole number from 2 to 2^24", True))

    @property
    def outcomes(self) -> Domain:
        return letters(self.size)

    @property
    def dimension(self) -> int:
        return self.size - 1

    @property
    def x0(self) -> Array:
        return np.full(self.size, 1 / self.size)

    @property
    def log_volume(self) -> float:
        return self.size / 2 * math.log(math.pi) - math.lgamma(self.size / 2)

    def checked_x0(self, x0: "ArrayLike | None") -> Array:
        shares = self.x0 if x0 is None else np.asarray(x0, float)
        if shares.shape != (self.size,) or shares.min() <= 0 or abs(shares.sum() - 1) > 1e-6:
            raise ValueError(
                f"x0 is {x0!r}, but for {self!r} it must hold {self.size} positive probabilities "
                "that add up to 1; the default is uniform"
            )
        return shares

    def summarise(self, sequences: Sequences) -> Summary:
        outcomes = sequences.outcomes
        total = tally(outcomes, 0, self.size)
        size, present = total.sum(axis=1), outcomes.shape[1]
        if outcomes.dtype.kind == "f":
            present = Poisson().stretch_sums(sequences)[0].sum(axis=0)
        others = size[:, None] - total
        shortest = (total * np.log1p(others / np.maximum(total, 1))).sum(axis=1)
        return Summary(size, total, shortest, size == present)

    # Both excesses are sums of one term for each letter, which exact redundancy relies on.

    def excess(self, size: Real, total: Real, mean: Real) -> Array:
        return Poisson().divergence(total, np.expand_dims(size, -1) * mean).sum(axis=-1)

    def conjugate_excess(self, size: Real, total: Real, prior: Array | None) -> Array:
        alpha = np.full(self.size, 0.5) if prior is None else np.asarray(prior)
        before, after = alpha.sum(), alpha.sum() + size
        counts = alpha + total
        mean = counts / np.expand_dims(after, -1)
        by_letter = log_gamma_density(counts, counts) - log_gamma_density(alpha, before * mean)
        common = log_gamma_density(after, after) - log_gamma_density(before, before)
        return self.excess(size, total, mean) + (np.sum(by_letter, axis=-1) - common)

    def log_normaliser(self, size: int) -> float:
        """ln Σ over all sequences of their greatest probability (Kontkanen and Myllymäki)."""
        # The recurrence C(k + 2) = C(k + 1) + C(k) · size / k, on growth = C(k + 1) / C(k) − 1.
        growth = math.expm1(total := Bernoulli().log_normaliser(size, 0, 1))
        for k in range(1, self.size - 1):
            growth = size / k / (1 + growth)
            total += math.log1p(growth)
        return total
