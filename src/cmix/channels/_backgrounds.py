"""Backgrounds from a gamma law, or from a mixture of them, each seen through a count."""

import numpy as np

from cmix._typing import Array, Real
from cmix._weights import normalised
from cmix.channels._noise_law import Growth
from cmix.channels._variances import OUTLYING
from cmix.channels.negative_binomial import log_negative_binomial

JEFFREYS = 0.5  # the shape of a law that says next to nothing
MEAN, DISPERSION = "mean of B", "dispersion of B"  # columns that a regression of `off` adds
_NEAR = 1.2  # a ratio of exposures within which a law still holds
_BLOCK = 2**12


def relative_mean(exposure: Array, alpha: Array, growth: Growth | None) -> Real:
    """That factor."""
    if growth is None or not (growth.a or growth.b):
        return 1.0
    logs: Real = growth.log_level
    for power, column in (growth.a, exposure), (-growth.b, alpha):
        logs = logs + power * np.log(column) if power else logs
    return np.exp(np.where(np.isfinite(logs), logs, 0))  # at a 0, B has no bearing on X


def beyond(exposure: Array, alpha: Array, growth: Growth | None) -> Array | None:
    """Which positions are unlike any that the law was learnt from, if any."""
    found = None
    if growth:
        for column, (low, high) in (exposure, growth.exposures), (alpha, growth.alphas):
            if (outside := (column < low / _NEAR) | (column > high * _NEAR)).any():
                found = outside if found is None else found | outside
    return found


def given_off(off: Array, shape: Real, mean: Real) -> tuple[Array, Array]:
    """B's mean and squared coefficient of variation, given its count."""
    shape = np.clip(shape, 1e-100, 1e100)
    return (shape + off) * (mean / (shape + mean)), (mean > 0) / (shape + off)


def by_own_count(off: Array, alone: Array, mean: Array, dispersion: Array) -> tuple[Array, Array]:
    """Those two, but without a law at the positions that stand `alone`."""
    own = off + JEFFREYS
    return np.where(alone, own, mean), np.where(alone, 1 / own, dispersion)


def merged(means: Array, dispersions: Array, weights: Array) -> tuple[Array, Array]:
    """The same for a mixture of such laws along the first axis."""
    mean = (weights * means).sum(axis=0)
    variance = (weights * (means**2 * dispersions + (means - mean) ** 2)).sum(axis=0)
    return mean, np.where(mean > 0, variance / mean**2, 0)


def given_components(
    off: Array, factor: Real, shapes: Array, means: Array, weights: Array
) -> tuple[Array, Array]:
    """As `given_off`, where each B comes from one of several gamma laws."""
    shapes, means, logs = shapes[:, None], means[:, None], np.log(weights)[:, None]
    size = np.broadcast(off, factor).shape
    counts, factors = (np.broadcast_to(each, size).ravel() for each in (off, factor))
    which: Array | slice = slice(None)
    if np.size(factor) == 1:
        counts, which = np.unique(counts, return_inverse=True)
        factors = factors[: counts.size]
    found = np.empty((2, counts.size))
    for start in range(0, counts.size, _BLOCK):
        some = slice(start, start + _BLOCK)
        law = counts[some], shapes, means * factors[some]
        shares, _ = normalised(logs + log_negative_binomial(*law), 0)
        found[:, some] = merged(*given_off(*law), shares)
    return found[0, which].reshape(size), found[1, which].reshape(size)


def outliers(off: Array, shape: Real, mean: Real) -> Array | None:
    """Which counts the law plainly did not make, if any."""
    shape = np.clip(shape, 1e-100, 1e12)

    def deviance(count: Array) -> Array:
        own = count * np.log(np.maximum(count, 1e-100) / mean)
        return 2 * (own - (count + shape) * np.log1p((count - mean) / (mean + shape)))

    alike = np.size(mean) == 1 and off.size > 2
    if alike and (deviance(np.array([off.min(), off.max()])) <= OUTLYING).all():
        return None
    return found if (found := deviance(off) > OUTLYING).any() else None
