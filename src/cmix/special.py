"""Log-probabilities of counts and log-sum-exp: accurate for any arguments, and threaded.

The functions broadcast, and answer values outside their domain with −inf or NaN, as SciPy's do.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from cmix._core import log_pmfs
from cmix._core.elementwise import reals
from cmix._core.gather import gather
from cmix._core.tally import survey
from cmix._core.weights import log_sum_columns, normalise
from cmix._data.containers import as_numbers
from cmix._typing import Array

__all__ = ["binomial_logpmf", "log_poisson", "log_rising", "logsumexp", "poisson_logpmf"]

_PLAIN = np.ndarray, float, int, complex, np.float64
_MIN_COLUMNS = 8  # fewer do not fill a vector, and are better copied into rows
_MIN_TABULATED = 2**12  # counts


def poisson_logpmf(k: ArrayLike, mean: ArrayLike) -> Array:
    """ln P(K = k) for K ~ Poisson(mean), to a relative 1e-13.

    Args:
        k: Counts. Negative and fractional values give −inf.
        mean: Means. Negative values give NaN.

    Returns:
        A float64 array of the broadcast shape, or a scalar for scalars.
    """
    return _of_counts(log_pmfs.poisson_logpmf, _reals("k", k), _reals("mean", mean))


def binomial_logpmf(k: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """ln P(K = k) for K ~ Binomial(n, p), to a relative 1e-13.

    Args:
        k: Successes. Anything but a whole number from 0 to `n` gives −inf.
        n: Trials. Negative and fractional values give NaN.
        p: The probability of a success. Values outside [0, 1] give NaN.

    Returns:
        A float64 array of the broadcast shape, or a scalar for scalars.
    """
    return _of_counts(log_pmfs.binomial_logpmf, _reals("k", k), _reals("n", n), _reals("p", p))


def log_poisson(k: ArrayLike, mean: ArrayLike) -> Array:
    """k·ln(mean) − mean − lnΓ(k + 1): `poisson_logpmf`, continued to real k ≥ 0.

    Args:
        k: Real numbers. Negative values give −inf.
        mean: Means. Negative values give NaN, and inf gives −inf.

    Returns:
        A float64 array of the broadcast shape, or a scalar for scalars.
    """
    return _of_counts(log_pmfs.log_poisson, _reals("k", k), _reals("mean", mean))


def log_rising(a: ArrayLike, k: ArrayLike) -> Array:
    """lnΓ(a + k) − lnΓ(a) − k·ln a, which keeps its digits as it falls to 0 at a = inf.

    With it, negative-binomial and beta-binomial likelihoods pass smoothly into their Poisson and
    binomial limits.

    Args:
        a: Positive numbers, or inf. Other values give NaN.
        k: Real numbers. Negative values give NaN.

    Returns:
        A float64 array of the broadcast shape, or a scalar for scalars.
    """
    return log_pmfs.log_rising(_reals("a", a), _reals("k", k))[()]


def _reals(name: str, values: ArrayLike) -> Array:
    """Gaps are NaN. Formulas call these functions often, so plain arguments take the short way."""
    return reals(name, values) if type(values) in _PLAIN else as_numbers(name, values)


def _of_counts(formula: Callable[..., Array], k: Array, *parameters: Array) -> Array:
    """Under one law, many counts from a short range look up their values in a table."""
    many = k.size >= _MIN_TABULATED and k.dtype.kind in "iu"
    if many and not any(parameter.ndim for parameter in parameters):
        counts = k.reshape(1, -1)
        low, high, _, _ = survey(counts)
        if low >= 0 and high - low < k.size // 4 and high <= 2**53:
            out = np.empty(counts.shape)
            gather(counts, low, formula(np.arange(low, high + 2)[None], *parameters), None, out)
            return out.reshape(k.shape)
    return formula(k, *parameters)[()]


def logsumexp(
    a: ArrayLike, axis: int | tuple[int, ...] | None = None, *, keepdims: bool = False
) -> Array:
    """ln Σ exp(a), without overflow.

    Args:
        a: Real numbers. The sum is taken in float64.
        axis: The axis or axes to sum over. The default is all.
        keepdims: Whether those axes stay, with length 1.

    Returns:
        An array without those axes, or a scalar. Floats keep their dtype; others give float64.
    """
    given, a = getattr(a, "dtype", None), np.atleast_1d(_reals("a", a))
    dtype = given if isinstance(given, np.dtype) and given.kind == "f" else np.dtype(float)
    summed = range(a.ndim) if axis is None else sorted(normalize_axis_tuple(axis, a.ndim))
    if a.flags.fnc:
        totals = _log_totals(a.T, [a.ndim - 1 - i for i in reversed(summed)]).T
    else:
        totals = _log_totals(a, summed)
    if keepdims:
        totals = np.expand_dims(totals, tuple(summed))
    return totals.astype(dtype, copy=False)[()]


def _log_totals(a: Array, summed: Sequence[int]) -> Array:
    """Sums over sorted axes, in place where the strides allow."""
    kept = [i for i in range(a.ndim) if i not in summed]
    totals = np.empty([a.shape[i] for i in kept])
    length = math.prod([a.shape[i] for i in summed])
    neighbours = len(summed) > 0 and summed[-1] - summed[0] < len(summed)
    if neighbours and (width := math.prod(a.shape[summed[-1] + 1 :])) >= _MIN_COLUMNS:
        tables = np.ascontiguousarray(a, float).reshape(totals.size // width, length, width)
        log_sum_columns(tables, totals.reshape(-1, width))
    else:
        rows = a.transpose(*kept, *summed).reshape(totals.size, length)
        normalise(rows, None, totals.reshape(-1))
    return totals
