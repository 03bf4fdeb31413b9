"""Variances from a scaled inverse chi-squared law, each seen through an estimate (Smyth 2004)."""

import math
from collections.abc import Callable

import numpy as np

from cmix._binning.coordinates import BinCoordinates, Scaled
from cmix._lazy import scipy_special
from cmix._priors import Prior, continuous
from cmix._typing import Array, Real, Rows
from cmix.domains import POSITIVE, Domain
from cmix.special import log_rising

DEGREES = Domain(POSITIVE.low, math.inf, "a number > 0, or inf")
NORMAL_TAILS = 1e7  # degrees of freedom from which a t law is taken to be normal
Trend = tuple[float, float]
FLAT = (0.0, 1.0)  # the trend of variances that do not follow df
OUTLYING = 30.0  # the deviance from which a law plainly did not make a measurement of noise
_SURELY_SMALL = 20  # degrees of freedom; with fewer, a tiny estimate may come from ties
_SHARED = 3  # tuned, so that intervals hold on five positions of two replicates


def untied(se: Array, df: Real, least: float) -> Array:
    """An estimate of 0 says that it is below the `least`, and becomes its rms given that."""
    if not least or np.all(se):
        return se
    return np.where((se == 0) & (df < math.inf), least / np.sqrt(1 + 2 / df), se)


def relative_scale(df: Array, trend: Trend) -> Real:
    """A factor on the variances' scale: (count / (df + 1))^power, for the trend (power, count).

    The power is 1 for means of df + 1 replicates that are all equally noisy.
    """
    power, count = trend
    return np.where(df < math.inf, (count / (df + 1)) ** power, 1.0) if power else 1.0


def moderated(se: Array, df: Real, prior_df: Real, scale: Real) -> tuple[Array, Array]:
    """The width and the degrees of freedom of the noise's t law, given the estimate `se`."""
    prior_df, unit = np.minimum(prior_df, 1e100), np.sqrt(scale)
    tails = prior_df + df
    squares = np.asarray(se * (1 / (unit * np.sqrt(1 + prior_df / df))))
    np.square(squares, out=squares)
    squares += prior_df / tails
    width = np.multiply(np.sqrt(squares, out=squares), unit, out=squares)
    return np.where(df < math.inf, width, se) if np.any(df == math.inf) else width, tails


def outliers(se: Array, df: Array, prior_df: Real, scale: Real) -> Array | None:
    """Which estimates the law plainly did not make, if any, by Bartlett's statistic."""
    prior_df, unit = np.minimum(prior_df, 1e12), np.sqrt(scale)

    def found(se: Array, df: Real) -> Array:
        ratio, tails = (se / unit) ** 2, prior_df + df
        deviance = tails * np.log1p((ratio - 1) * (df / tails)) - df * np.log(ratio)
        return (deviance > OUTLYING) & ((ratio > 1) | (df >= _SURELY_SMALL))

    if unit.size == 1 and se.size > 2:
        ends, most = np.array([se.min(), se.max()]), df.max()
        if math.isfinite(ends[1] + most) and not found(ends, most).any():
            return None
    return each if (each := found(se, df)).any() else None


def merged(widths: Array, tails: Array, weights: Array) -> tuple[Array, Array]:
    """One t law for a mixture of them along the first axis.

    Its width is that of the law with the mixture's mean and variance of the log-precision. All
    positions share the doubt about which law holds, so their errors do not average out as those
    of independent ones would. The tails make up for that by counting the doubt several times.
    """
    half = np.minimum(tails, NORMAL_TAILS) / 2
    logs = mean_log(half) - 2 * np.log(widths / widths[0])
    mean = (weights * logs).sum(axis=0)
    within = (weights * variance_of_log(half)).sum(axis=0)
    between = (weights * (logs - mean) ** 2).sum(axis=0)
    matched, heavier = _shape_of(within + np.multiply.outer([1, _SHARED], between))
    plain = ~(between < math.inf) | (tails[0] == math.inf)
    width = widths[0] * np.exp((mean_log(matched) - mean) / 2)
    return np.where(plain, widths[0], width), np.where(plain, tails[0], 2 * heavier)


def _shape_of(variance: Array) -> Array:
    """The inverse of `variance_of_log`."""
    shape = 0.5 + 1 / variance
    for _ in range(6):
        shape = shape * (variance_of_log(shape) / variance) ** (1 / (1 + 1 / (1 + 2 * shape)))
    return shape


def mean_log(shape: Array) -> Array:
    """E ln τ, for a gamma variable of mean 1."""
    return scipy_special.digamma(shape) - np.log(shape)


def variance_of_log(shape: Array) -> Array:
    """Its variance: the trigamma function, to 1e-4. SciPy's is a hundred times slower."""
    rest = 1 / (shape + 1.5)
    return 1 / shape**2 + 1 / (shape + 1) ** 2 + rest * (1 - rest**2 / 12 + rest**4 / 40)


def log_residuals(scatter: Array, df: Real, prior_df: Real, unit: Real) -> Array:
    """The log-density of `df` residuals of one variance, whose squares sum to scatter².

    Each residual is measured in `unit`, the root of the law's scale.
    """
    prior_df = np.minimum(prior_df, 1e100)
    peak = log_rising(prior_df / 2, df / 2) - df * (math.log(math.tau) / 2)
    return peak - (prior_df + df) / 2 * np.log1p((scatter / unit) ** 2 / prior_df)


def default_degrees() -> Prior:
    """The default prior on `variance_df`. Half of it is on variances within about 50% of equal."""
    return continuous.BetaPrime(10.0)


def coordinates(
    name: str,
    untie: Callable[[Rows], Array],
    unit: float,
    centre: float,
    sample: Array,
) -> BinCoordinates:
    """For readings about a `centre`, and the column `name`, which is moderated below `unit`.

    The second coordinate, √(1 + (column / unit)²), is about in proportion to the noise's width.
    """
    distances = np.abs(sample - centre)
    step = 1.5 * float(np.quantile(distances[distances > 0], 0.25)) if distances.any() else 1.0

    def forward(rows: Rows) -> tuple[Scaled, Array]:
        v = untie(rows) * (1 / unit)
        np.square(v, out=v)
        v += 1
        return Scaled(rows.y, centre, 1 / step, relative=True), np.sqrt(v, out=v)

    def backward(z: Array, v: Array) -> dict[str, Array]:
        column = unit * np.sqrt(np.maximum((v - 1) * (v + 1), 1e-30))
        return {"y": centre + z * step * v, name: column}

    return BinCoordinates(("line", "ratio"), forward, backward)
