"""Log-probabilities of counts and log-sum-exp: accurate for any arguments, and threaded.

The functions broadcast, and answer values outside their domain with −inf or NaN, as SciPy's do.
"""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from cmix._core import log_pmfs
from cmix._core.weights import normalise

__all__ = ["binomial_logpmf", "log_poisson", "log_rising", "logsumexp", "poisson_logpmf"]


def poisson_logpmf(k: ArrayLike, mean: ArrayLike) -> Any:
    """ln P(K = k) for K ~ Poisson(mean), to a relative 1e-13.

    Args:
        k: Counts. Negative and fractional values give −inf.
        mean: Means. Negative values give NaN.

    Returns:
        A float64 array of the broadcast shape, or a scalar for scalars.
    """
    return log_pmfs.poisson_logpmf(k, mean)[()]


def binomial_logpmf(k: ArrayLike, n: ArrayLike, p: ArrayLike) -> Any:
    """ln P(K = k) for K ~ Binomial(n, p), to a relative 1e-13.

    Args:
        k: Successes. Anything but a whole number from 0 to `n` gives −inf.
        n: Trials. Negative and fractional values give NaN.
        p: The probability of a success. Values outside [0, 1] give NaN.

    Returns:
        A float64 array of the broadcast shape, or a scalar for scalars.
    """
    return log_pmfs.binomial_logpmf(k, n, p)[()]


def log_poisson(k: ArrayLike, mean: ArrayLike) -> Any:
    """k·ln(mean) − mean − lnΓ(k + 1): `poisson_logpmf`, continued to real k ≥ 0.

    Args:
        k: Real numbers. Negative values give −inf.
        mean: Means. Negative values give NaN, and inf gives −inf.

    Returns:
        A float64 array of the broadcast shape, or a scalar for scalars.
    """
    return log_pmfs.log_poisson(k, mean)[()]


def log_rising(a: ArrayLike, k: ArrayLike) -> Any:
    """lnΓ(a + k) − lnΓ(a) − k·ln a, which keeps its digits as it falls to 0 at a = inf.

    With it, negative-binomial and beta-binomial likelihoods pass smoothly into their Poisson and
    binomial limits.

    Args:
        a: Positive numbers, or inf. Other values give NaN.
        k: Real numbers. Negative values give NaN.

    Returns:
        A float64 array of the broadcast shape, or a scalar for scalars.
    """
    return log_pmfs.log_rising(a, k)[()]


def logsumexp(a: ArrayLike, axis: int | tuple[int, ...] | None = None) -> Any:
    """ln Σ exp(a), without overflow.

    Args:
        a: Real numbers.
        axis: The axis or axes to sum over. The default is all.

    Returns:
        An array without those axes, or a scalar. Floats keep their dtype; others give float64.
    """
    a = np.atleast_1d(a)
    summed = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    kept = [i for i in range(a.ndim) if i not in summed]
    shape = [a.shape[i] for i in kept]
    rows = a.transpose(*kept, *summed).astype(np.float64, "C", "same_kind", copy=False)
    totals = np.empty(math.prod(shape))
    normalise(rows.reshape(totals.size, math.prod(rows.shape[len(kept) :])), None, totals)
    return totals.reshape(shape).astype(np.result_type(a, 1.0), copy=False)[()]
