"""Priors with a density. Those in closed form spare the default priors importing scipy.stats."""

import math
from typing import Any

import numpy as np

from cmix._typing import Array
from cmix.priors.base import Prior
from cmix.priors.scipy_laws import ScipyLaw


class Continuous(Prior):
    """A prior with a density on (low, high). It answers like a frozen scipy distribution."""

    def logpdf(self, x: Any) -> Array:
        """The log density."""
        raise NotImplementedError

    def cdf(self, x: Any) -> Array:
        """The distribution function."""
        raise NotImplementedError

    def ppf(self, q: Any) -> Array:
        """The quantile function."""
        raise NotImplementedError

    def pdf(self, x: Any) -> Array:
        """The density."""
        return np.exp(self.logpdf(x))

    def support(self) -> tuple[float, float]:
        """The ends of the interval that holds all the mass."""
        return self.low, self.high


class ScipyContinuous(Continuous):
    """A continuous scipy distribution as a prior."""

    law: ScipyLaw

    def __init__(self, law: ScipyLaw) -> None:
        low, high = map(float, law.support())
        self._set(law=law, low=low, high=high)

    def logpdf(self, x: Any) -> Array:
        return self.law.logpdf(x)

    def cdf(self, x: Any) -> Array:
        return self.law.cdf(x)

    def ppf(self, q: Any) -> Array:
        return self.law.ppf(q)

    def _identity(self) -> tuple[Any, ...]:
        return (repr(self.law),)

    def __repr__(self) -> str:
        return repr(self.law)


class ClosedForm(Continuous):
    """A prior given by formulas, which need only hold inside the support."""

    arguments: tuple[float, ...]
    low, high = 0.0, math.inf

    def _define(self, **arguments: float) -> None:
        for name, value in arguments.items():
            least = -math.inf if name == "centre" else 0
            if not least < value < math.inf:
                raise ValueError(f"{name} must be a finite number above {least}, not {value!r}")
        values = {name: float(value) for name, value in arguments.items()}
        self._set(arguments=tuple(values.values()), **values)

    def logpdf(self, x: Any) -> Array:
        x = np.asarray(x, dtype=float)
        with np.errstate(all="ignore"):
            return np.where((x < self.low) | (x > self.high), -np.inf, self._logpdf(x))[()]

    def cdf(self, x: Any) -> Array:
        with np.errstate(all="ignore"):
            return self._cdf(np.clip(np.asarray(x, dtype=float), self.low, self.high))

    def ppf(self, q: Any) -> Array:
        q = np.asarray(q, dtype=float)
        with np.errstate(all="ignore"):
            inside = np.where((q > 0) & (q < 1), self._ppf(q), np.nan)
        return np.where(q == 0, self.low, np.where(q == 1, self.high, inside))[()]

    def _logpdf(self, x: Array) -> Array:
        raise NotImplementedError

    def _cdf(self, x: Array) -> Array:
        raise NotImplementedError

    def _ppf(self, q: Array) -> Array:
        raise NotImplementedError

    def _identity(self) -> tuple[Any, ...]:
        return self.arguments


class Cauchy(ClosedForm):
    """The Cauchy law with quartiles centre ± scale."""

    centre: float
    scale: float
    low = -math.inf

    def __init__(self, centre: float, scale: float) -> None:
        self._define(centre=centre, scale=scale)

    def _logpdf(self, x: Array) -> Array:
        return math.log(self.scale / math.pi) - 2 * np.log(np.hypot(self.scale, x - self.centre))

    def _cdf(self, x: Array) -> Array:
        return np.arctan2(self.scale, self.centre - x) / math.pi

    def _ppf(self, q: Array) -> Array:
        return self.centre + np.sign(q - 0.5) * self.scale / np.tan(math.pi * np.minimum(q, 1 - q))


class HalfCauchy(ClosedForm):
    """The absolute value of Cauchy(0, scale)."""

    scale: float

    def __init__(self, scale: float) -> None:
        self._define(scale=scale)

    def _logpdf(self, x: Array) -> Array:
        return math.log(2 * self.scale / math.pi) - 2 * np.log(np.hypot(self.scale, x))

    def _cdf(self, x: Array) -> Array:
        return np.arctan2(x, self.scale) * (2 / math.pi)

    def _ppf(self, q: Array) -> Array:
        return self.scale * np.tan(math.pi / 2 * q)


class LogNormal(ClosedForm):
    """The law of median · exp(sigma · Z), for a standard normal Z."""

    median: float
    sigma: float

    def __init__(self, median: float, sigma: float) -> None:
        self._define(median=median, sigma=sigma)

    def _logpdf(self, x: Array) -> Array:
        logs = np.log(x) - math.log(self.median)
        at_median = -math.log(self.median * self.sigma * math.sqrt(2 * math.pi))
        return at_median - logs * (1 + logs / (2 * self.sigma**2))

    def _cdf(self, x: Array) -> Array:
        from scipy.special import ndtr

        return ndtr(np.log(x / self.median) / self.sigma)

    def _ppf(self, q: Array) -> Array:
        from scipy.special import ndtri

        return self.median * np.exp(self.sigma * ndtri(q))


class Beta(ClosedForm):
    """The law on [0, 1] with density proportional to x^(a − 1) · (1 − x)^(b − 1)."""

    a: float
    b: float
    high = 1.0

    def __init__(self, a: float, b: float) -> None:
        self._define(a=a, b=b)

    def _logpdf(self, x: Array) -> Array:
        a, b = self.a, self.b
        left = (a - 1) * np.log(x) if a != 1 else 0 * x
        right = (b - 1) * np.log1p(-x) if b != 1 else 0
        return left + right + (math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b))

    def _cdf(self, x: Array) -> Array:
        from scipy.special import betainc

        return betainc(self.a, self.b, x)

    def _ppf(self, q: Array) -> Array:
        from scipy.special import betaincinv

        return betaincinv(self.a, self.b, q)


class BetaPrime(ClosedForm):
    """The beta prime (1, 1) law, with median `scale` and density scale / (scale + x)²."""

    scale: float

    def __init__(self, scale: float) -> None:
        self._define(scale=scale)

    def _logpdf(self, x: Array) -> Array:
        return math.log(self.scale) - 2 * np.log(self.scale + x)

    def _cdf(self, x: Array) -> Array:
        return 1 / (1 + self.scale / x)

    def _ppf(self, q: Array) -> Array:
        return self.scale * q / (1 - q)
