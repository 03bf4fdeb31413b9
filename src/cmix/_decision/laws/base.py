"""What can be asked of the laws of X at a block of positions."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from cmix._typing import Array, Real

TIE = 1e-12  # relative; see the kernels in _core/ordered.pyx

# A statistic of a law is a place of X, in closed form ("mean") or searched for ("root"); or it is
# its standard deviation ("spread"), or a probability or density ("size").
Kind = Literal["mean", "root", "spread", "size"]

LossFunction = Callable[[Array, Array], Array]  # of estimates and values of X, of one shape


class Law:
    """The laws of X for U sets of weights and R rows.

    Arguments `x` broadcast to (U, R). Results are floats of that shape, NaN where no member
    allows the row.
    """

    def mean(self) -> Array:
        raise NotImplementedError

    def std(self) -> Array:
        raise NotImplementedError

    def pmf(self, x: Real) -> Array:
        raise NotImplementedError

    def pdf(self, x: Real) -> Array:
        """The density of the continuous part."""
        raise NotImplementedError

    def cdf(self, x: Real) -> Array:
        raise NotImplementedError

    def sf(self, x: Real) -> Array:
        raise NotImplementedError

    def shortfall(self, x: Real) -> Array:
        """E max(x − X, 0)."""
        raise NotImplementedError

    def quantile(self, q: Real) -> Array:
        """The smallest x with cdf ≥ q·(1 − TIE). `q` is a number, or broadcasts to (U, R)."""
        raise NotImplementedError

    def truncated(self, limit: float) -> Array:
        """The smallest minimiser of E min(|x − X|, limit)."""
        raise NotImplementedError

    def best_value(self, loss: LossFunction) -> Array:
        """The estimate of least risk: a value of a discrete X, or any in a continuous X's range."""
        raise NotImplementedError

    def risk(self, loss: LossFunction, estimate: Array) -> Array:
        """E loss(estimate, X)."""
        return self.discrete(loss).expect(loss, estimate)

    def discrete(self, loss: object) -> "DiscreteLaw":
        """This law as a discrete one, which `loss` needs."""
        raise NotImplementedError

    def null_probability(self) -> Array:
        """P(X = null), for a family that has one."""
        raise NotImplementedError

    def lfsr(self) -> Array:
        """The lesser of P(X ≤ null) and P(X ≥ null), for a family that has one."""
        raise NotImplementedError

    def lesser_side(self, x: float) -> Array:
        """The lesser of P(X ≤ x) and P(X ≥ x)."""
        return np.minimum(np.minimum(self.cdf(x), self.sf(x) + self.pmf(x)), 1)


class DiscreteLaw(Law):
    """Laws on finitely many values, to which every loss applies."""

    def discrete(self, loss: object) -> "DiscreteLaw":
        return self

    def mode(self) -> Array:
        raise NotImplementedError

    def best_row(self, loss: Array) -> Array:
        """The row of `loss[estimate, x]` with the least risk."""
        raise NotImplementedError

    def expect(self, term: Callable[[Array, Array], Array], x: Real, index: bool = False) -> Array:
        """E term(x, X). With `index`, X is replaced by its place in the alphabet."""
        raise NotImplementedError

    def pmf(self, x: Real) -> Array:
        return self.expect(lambda x, value: value == x, x)

    def pdf(self, x: Real) -> Array:
        return 0 * self.pmf(x)

    def cdf(self, x: Real) -> Array:
        return self.expect(lambda x, value: value <= x, x)

    def sf(self, x: Real) -> Array:
        return self.expect(lambda x, value: value > x, x)

    def shortfall(self, x: Real) -> Array:
        return self.expect(lambda x, value: (x - value).clip(0), x)
