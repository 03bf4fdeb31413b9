"""What every piece answers."""

import math
from collections.abc import Callable, Iterator
from typing import ClassVar, Self

import numpy as np

from cmix._lazy import scipy_special
from cmix._typing import Array, Generator, Real


class Piece:
    """One term of a conditional law. Beyond `weight`, the fields are the law's parameters."""

    weight: Real
    continuous: ClassVar[bool] = False
    lowest: ClassVar[float] = -math.inf
    highest: ClassVar[float] = math.inf

    def map(self, change: Callable[[Real], Real]) -> Self:
        """This piece with `change` applied to each field."""
        return type(self)(*map(change, vars(self).values()))

    def mean(self) -> Real:
        raise NotImplementedError

    def std(self) -> Real:
        raise NotImplementedError

    def cdf(self, x: Real) -> Real:
        raise NotImplementedError

    def sf(self, x: Real) -> Real:
        raise NotImplementedError

    def log_density(self, x: Real) -> Array:
        """The log-pdf of a continuous piece, the log-pmf of a discrete one."""
        raise NotImplementedError

    def shortfall(self, x: Real) -> Real:
        """E max(x − X, 0)."""
        raise NotImplementedError

    def survey(self, x: Real) -> Iterator[Real]:
        """The cdf, the density and the shortfall in turn, so that they may share their work."""
        yield self.cdf(x)
        yield np.exp(self.log_density(x)) if self.continuous else 0.0
        yield self.shortfall(x)

    def mode_and_width(self) -> tuple[Real, Real]:
        """The density's only mode, or NaN; and about how far around that the density is concave.

        A law that gives a mode must be skewed one way, so that the best estimate under any
        truncated absolute loss lies between its mode and its mean.
        """
        return math.nan, 0.0

    def draw(self, shape: tuple[int, ...], rng: Generator) -> Real:
        raise NotImplementedError

    @classmethod
    def quantile_near(cls, mean: Array, std: Array, q: Array) -> Array:
        """About the q-quantile of the law of this kind with this mean and standard deviation."""
        return mean + std * scipy_special.ndtri(q)
