"""Posterior means under the true source, from SciPy's laws on a dense grid.

Among very many readings an estimate that learns the source comes close to these, so they check
answers for which no peer exists.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.stats.distributions import rv_frozen

from benchmarks.harness import Agree

CHECKED = 300  # the first so many positions


class Truth(NamedTuple):
    """X is 0 with the probability `sparsity`, and otherwise comes from `law`."""

    law: rv_frozen
    sparsity: float = 0

    def draw(self, size, rng):
        return self.law.rvs(size, random_state=rng) * (rng.random(size) >= self.sparsity)

    def posterior(self, reading, y, column):
        """The mean and sd of X at the first readings, whose law is `reading(x, column)`."""
        z = np.linspace(-6, 6, 3001)
        x, masses = np.r_[0, self.law.ppf(stats.norm.cdf(z))], stats.norm.pdf(z)
        prior = np.r_[self.sparsity, (1 - self.sparsity) * masses / masses.sum()]
        law = reading(x, column[:CHECKED, None])
        joint = prior * (law.pmf if y.dtype.kind == "i" else law.pdf)(y[:CHECKED, None])
        joint /= joint.sum(axis=1, keepdims=True)
        mean = joint @ x
        return mean, np.sqrt(joint @ x**2 - mean**2)


def near_oracle(share: float) -> Agree:
    """Estimates agree with `Truth.posterior` if they are this share of its sd away, in rms."""

    def agree(ours, oracle):
        mean, sd = oracle
        distance = np.linalg.norm(ours[:CHECKED] - mean) / np.linalg.norm(sd)
        assert distance <= share, f"the estimates are {distance:.3g} sd from the oracle's"

    return agree
