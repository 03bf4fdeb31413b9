"""Priors with a density. Those in closed form spare the default priors importing scipy.stats."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cmix._core import transforms
from cmix._lazy import once, scipy_special
from cmix._priors.base import Prior
from cmix._priors.breaks import smooth_intervals
from cmix._priors.link_tables import link_table
from cmix._priors.scipy_laws import ScipyLaw, ScipyPrior
from cmix._typing import Array

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_CAUCHY, _LOG_NORMAL, _BETA, _BETA_PRIME, _LOGIT_LOGISTIC = 1, 2, 3, 4, 5
_FAR_TAIL = 1e-9  # a mass
_REMOTE = 50.0  # −ln of a mass


class Formula(NamedTuple):
    """A log density that `_core/transforms.pyx` can compute. The kind 0 stands for any other."""

    kind: int = 0
    first: float = 0.0
    second: float = 0.0
    constant: float = 0.0


class Continuous(Prior):
    """A prior with a density on (low, high). It answers like a frozen scipy distribution."""

    @once
    def formula(self) -> Formula:
        """The log density, if the kernel can compute it."""
        return Formula()

    def logpdf(self, x: "ArrayLike") -> Array:
        """The log density."""
        raise NotImplementedError

    def cdf(self, x: "ArrayLike") -> Array:
        """The distribution function."""
        raise NotImplementedError

    def ppf(self, q: "ArrayLike") -> Array:
        """The quantile function."""
        raise NotImplementedError

    def pdf(self, x: "ArrayLike") -> Array:
        """The density."""
        return np.exp(self.logpdf(x))

    def support(self) -> tuple[float, float]:
        """The ends of the interval that holds all the mass."""
        return self.low, self.high

    def middle(self) -> tuple[float, float]:
        """The median, and half the distance between the quartiles."""
        return self._middle

    @once
    def _middle(self) -> tuple[float, float]:
        first, median, third = self.ppf([0.25, 0.5, 0.75]).tolist()
        return median, (third - first) / 2

    def heavy_tailed(self) -> bool:
        """Whether the variance is infinite, or hangs on quantiles too remote to integrate."""
        return self.variance_depth > _REMOTE

    @once
    def variance_depth(self) -> float:
        """About −ln of the mass beyond the point up to which nearly all the variance lies."""
        if self.high - self.low < math.inf:
            return 0.0
        median, spread = self.middle()
        steps = np.arange(0, 120, 0.5)
        with np.errstate(all="ignore"):
            sides = self.logpdf(median + np.outer([-spread, spread], np.exp(steps)))
            depths = -np.fmax(*sides) - np.log(spread) - steps
            shares = np.nan_to_num(2 * steps - depths, nan=-np.inf)
        return float(depths[shares >= shares.max() - 13][-1])

    @once
    def link_table(self) -> Array | None:
        """The density on the scale of its log or its logit, if a kernel can use it."""
        return link_table(self)

    @once
    def as_normal(self) -> tuple[float, float] | None:
        """The mean and the standard deviation, if the law is normal."""
        if self.low > -math.inf or self.high < math.inf:
            return None
        mean, sd = self.middle()
        sd, z = sd / 0.6744897501960817, np.sinh(np.linspace(-4, 4, 33))
        with np.errstate(all="ignore"):
            logs = self.logpdf(mean + sd * z) + np.log(sd * math.sqrt(2 * math.pi))
        return (mean, sd) if np.allclose(logs, -(z**2) / 2, 1e-10, 1e-10) else None

    def parts(self) -> "tuple[Continuous, ...]":
        """The stretches of the support between its gaps and the jumps of the density."""
        return (self,)


class ScipyContinuous(ScipyPrior, Continuous):
    """A continuous scipy distribution as a prior."""

    def __init__(self, law: ScipyLaw) -> None:
        low, high = map(float, law.support())
        self._set(law=law, low=low, high=high)

    def logpdf(self, x: "ArrayLike") -> Array:
        x = np.asarray(x, dtype=float)
        heights = self.law.log_density(x)
        if np.isnan(heights).any():  # far in a tail, scipy's formulas may meet 0 · ∞
            low, high = self._bulk
            heights = np.where(np.isnan(heights) & ((x < low) | (x > high)), -np.inf, heights)[()]
        return heights

    @once
    def _bulk(self) -> Array:
        return self.ppf(np.array([_FAR_TAIL, 1 - _FAR_TAIL]))

    def cdf(self, x: "ArrayLike") -> Array:
        return self.law.cdf(x)

    def ppf(self, q: "ArrayLike") -> Array:
        return self.law.ppf(q)

    def parts(self) -> tuple[Continuous, ...]:
        return self._parts or (self,)

    @once
    def _parts(self) -> tuple[Continuous, ...]:
        intervals = smooth_intervals(self.law)
        if intervals == [self.support()]:
            return ()
        return tuple(Part(self, low, high) for low, high in intervals)


class Part(Continuous):
    """A stretch of a prior. It keeps the density of the whole, so its mass is less than 1."""

    whole: Continuous

    def __init__(self, whole: Continuous, low: float, high: float) -> None:
        self._set(whole=whole, low=low, high=high)

    def logpdf(self, x: "ArrayLike") -> Array:
        return self.whole.logpdf(x)

    def middle(self) -> tuple[float, float]:
        half = (self.high - self.low) / 2
        return (self.low + half, half / 2) if half < math.inf else self._middle

    def ppf(self, q: "ArrayLike") -> Array:
        below, above = self.whole.cdf([self.low, self.high])
        return self.whole.ppf(below + (above - below) * np.asarray(q)).clip(self.low, self.high)

    def _identity(self) -> tuple[object, ...]:
        return self.whole, self.low, self.high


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

    def logpdf(self, x: "ArrayLike") -> Array:
        x = np.asarray(x, dtype=float)
        inside = np.empty(x.shape)
        transforms.log_densities(np.array(self.formula), x.ravel(), inside.reshape(-1))
        return np.where((x < self.low) | (x > self.high), -np.inf, inside)[()]

    def cdf(self, x: "ArrayLike") -> Array:
        with np.errstate(all="ignore"):
            return self._cdf(np.clip(np.asarray(x, dtype=float), self.low, self.high))

    def ppf(self, q: "ArrayLike") -> Array:
        q = np.asarray(q, dtype=float)
        with np.errstate(all="ignore"):
            inside = np.where((q > 0) & (q < 1), self._ppf(q), np.nan)
        return np.where(q == 0, self.low, np.where(q == 1, self.high, inside))[()]

    def _cdf(self, x: Array) -> Array:
        raise NotImplementedError

    def _ppf(self, q: Array) -> Array:
        raise NotImplementedError

    def _identity(self) -> tuple[object, ...]:
        return self.arguments


class Cauchy(ClosedForm):
    """The Cauchy law with quartiles centre ± scale."""

    centre: float
    scale: float
    low, variance_depth = -math.inf, math.inf

    def __init__(self, centre: float, scale: float) -> None:
        self._define(centre=centre, scale=scale)

    @once
    def formula(self) -> Formula:
        return Formula(_CAUCHY, self.centre, self.scale, -math.log(math.pi * self.scale))

    def middle(self) -> tuple[float, float]:
        return self.centre, self.scale

    def _cdf(self, x: Array) -> Array:
        return np.arctan2(self.scale, self.centre - x) / math.pi

    def _ppf(self, q: Array) -> Array:
        return self.centre + np.sign(q - 0.5) * self.scale / np.tan(math.pi * np.minimum(q, 1 - q))


class HalfCauchy(ClosedForm):
    """The absolute value of Cauchy(0, scale)."""

    scale: float
    variance_depth = math.inf

    def __init__(self, scale: float) -> None:
        self._define(scale=scale)

    @once
    def formula(self) -> Formula:
        return Formula(_CAUCHY, 0, self.scale, -math.log(math.pi / 2 * self.scale))

    def middle(self) -> tuple[float, float]:
        return self.scale, self.scale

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

    @once
    def formula(self) -> Formula:
        at_median = -math.log(self.median * self.sigma * math.sqrt(2 * math.pi))
        return Formula(_LOG_NORMAL, math.log(self.median), 0.5 / self.sigma**2, at_median)

    def middle(self) -> tuple[float, float]:
        return self.median, self.median * math.sinh(0.6744897501960817 * self.sigma)

    @once
    def variance_depth(self) -> float:
        return (2 * self.sigma + 5) ** 2 / 2

    def _cdf(self, x: Array) -> Array:
        return scipy_special.ndtr(np.log(x / self.median) / self.sigma)

    def _ppf(self, q: Array) -> Array:
        return self.median * np.exp(self.sigma * scipy_special.ndtri(q))


class Beta(ClosedForm):
    """The law on [0, 1] with density proportional to x^(a − 1) · (1 − x)^(b − 1)."""

    a: float
    b: float
    high, variance_depth = 1.0, 0.0

    def __init__(self, a: float, b: float) -> None:
        self._define(a=a, b=b)

    @once
    def formula(self) -> Formula:
        constant = math.lgamma(self.a + self.b) - math.lgamma(self.a) - math.lgamma(self.b)
        return Formula(_BETA, self.a - 1, self.b - 1, constant)

    def middle(self) -> tuple[float, float]:
        return _beta_middle(self.a, self.b)

    def _cdf(self, x: Array) -> Array:
        return scipy_special.betainc(self.a, self.b, x)

    def _ppf(self, q: Array) -> Array:
        return scipy_special.betaincinv(self.a, self.b, q)


@lru_cache(64)
def _beta_middle(a: float, b: float) -> tuple[float, float]:
    return Beta(a, b)._middle


class BetaPrime(ClosedForm):
    """The beta prime (1, 1) law, with median `scale` and density scale / (scale + x)²."""

    scale: float
    variance_depth = math.inf

    def __init__(self, scale: float) -> None:
        self._define(scale=scale)

    @once
    def formula(self) -> Formula:
        return Formula(_BETA_PRIME, self.scale, 0, math.log(self.scale))

    def middle(self) -> tuple[float, float]:
        return self.scale, 4 / 3 * self.scale

    def _cdf(self, x: Array) -> Array:
        return 1 / (1 + self.scale / x)

    def _ppf(self, q: Array) -> Array:
        return self.scale * q / (1 - q)


class LogitLogistic(ClosedForm):
    """The law on [0, 1] whose logit is logistic about ln `odds`. At even odds it is uniform."""

    odds: float
    high, variance_depth = 1.0, 0.0

    def __init__(self, odds: float) -> None:
        self._define(odds=odds)

    @once
    def formula(self) -> Formula:
        return Formula(_LOGIT_LOGISTIC, self.odds, 0, math.log(self.odds))

    def middle(self) -> tuple[float, float]:
        odds = self.odds
        return odds / (1 + odds), 4 * odds / ((1 + 3 * odds) * (3 + odds))

    def _cdf(self, x: Array) -> Array:
        return x / (x + self.odds * (1 - x))

    def _ppf(self, q: Array) -> Array:
        return self.odds * q / (self.odds * q + (1 - q))


class Truncated(ClosedForm):
    """The law `whole`, given that it lies between `low` and `high`."""

    whole: ClosedForm
    _below: float
    _mass: float

    def __init__(self, whole: ClosedForm, low: float, high: float = math.inf) -> None:
        below, above = whole.cdf([low, high]).tolist()
        self._set(whole=whole, low=low, high=high, arguments=(whole, low, high))
        self._set(_below=below, _mass=above - below)
        self._set(variance_depth=whole.variance_depth if high == math.inf else 0.0)

    @once
    def formula(self) -> Formula:
        formula = self.whole.formula
        return formula._replace(constant=formula.constant - math.log(self._mass))

    def _cdf(self, x: Array) -> Array:
        return (self.whole.cdf(x) - self._below) / self._mass

    def _ppf(self, q: Array) -> Array:
        return np.clip(self.whole.ppf(self._below + self._mass * q), self.low, self.high)
