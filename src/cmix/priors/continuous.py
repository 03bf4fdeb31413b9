"""Priors with a density."""

from typing import Any

from cmix._typing import Array
from cmix.priors.base import Prior
from cmix.priors.scipy_laws import ScipyLaw


class Continuous(Prior):
    """A prior with a density on (low, high)."""

    def logpdf(self, x: Any) -> Array:
        """The log density."""
        raise NotImplementedError

    def ppf(self, q: Any) -> Array:
        """The quantile function."""
        raise NotImplementedError


class ScipyContinuous(Continuous):
    """A continuous scipy distribution as a prior."""

    law: ScipyLaw

    def __init__(self, law: ScipyLaw) -> None:
        low, high = map(float, law.support())
        self._set(law=law, low=low, high=high)

    def logpdf(self, x: Any) -> Array:
        return self.law.logpdf(x)

    def ppf(self, q: Any) -> Array:
        return self.law.ppf(q)

    def _identity(self) -> tuple[Any, ...]:
        return (repr(self.law),)

    def __repr__(self) -> str:
        return repr(self.law)
