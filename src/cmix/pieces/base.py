"""What every piece answers."""

import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np

from cmix._lazy import scipy_special
from cmix._typing import Array, Generator


class Piece:
    """One term of a conditional law. Beyond `weight`, the fields are the law's parameters."""

    weight: Any
    continuous: ClassVar[bool] = False
    lowest: ClassVar[float] = -math.inf
    highest: ClassVar[float] = math.inf

    def map(self, change: Callable[[Any], Any]) -> Self:
        """This piece with `change` applied to each field."""
        return type(self)(*map(change, vars(self).values()))

    def mean(self) -> Any:
        raise NotImplementedError

    def std(self) -> Any:
        raise NotImplementedError

    def cdf(self, x: Any) -> Any:
        raise NotImplementedError

    def sf(self, x: Any) -> Any:
        raise NotImplementedError

    def log_density(self, x: Any) -> Any:
        """The log-pdf of a continuous piece, the log-pmf of a discrete one."""
        raise NotImplementedError

    def shortfall(self, x: Any) -> Any:
        """E max(x − X, 0)."""
        raise NotImplementedError

    def survey(self, x: Any) -> Iterator[Any]:
        """The cdf, the density and the shortfall in turn, so that they may share their work."""
        yield self.cdf(x)
        yield np.exp(self.log_density(x)) if self.continuous else 0.0
        yield self.shortfall(x)

    def hump(self) -> tuple[Any, Any]:
        """The density's only mode, or NaN; and about how far around that the density is concave.

        A law that gives a mode must be skewed one way, so that the best estimate under any
        truncated absolute loss lies between its mode and its mean.
        """
        return math.nan, 0.0

    def draw(self, shape: tuple[int, ...], rng: Generator) -> Any:
        raise NotImplementedError

    @classmethod
    def quantile_near(cls, mean: Array, std: Array, q: Array) -> Array:
        """About the q-quantile of the law of this kind with this mean and standard deviation."""
        return mean + std * scipy_special.ndtri(q)
