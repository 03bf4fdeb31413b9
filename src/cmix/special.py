"""Log-probabilities of counts and log-sum-exp: accurate for any arguments, and threaded.

The functions broadcast, and answer values outside their domain with −inf or NaN, as SciPy's do.
Like ufuncs, the elementwise ones take `out` and `where`, and keep labels and masks.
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
from cmix._data.containers import PLAIN, Container, aligned, as_numbers, opened
from cmix._data.containers.plain import is_masked_array
from cmix._typing import Array, Foreign

__all__ = ["binomial_logpmf", "log_poisson", "log_rising", "logsumexp", "poisson_logpmf"]

_BARE = {np.ndarray, float, int, complex, np.float64, np.int64}
_UNLABELLED = {*_BARE, list, tuple}
_MIN_COLUMNS = 8  # fewer do not fill a vector, and are better copied into rows
_MANY = 2**12  # counts, from which a table may pay


def poisson_logpmf(
    k: ArrayLike, mean: ArrayLike, out: Array | None = None, *, where: ArrayLike = True
) -> Array:
    """ln P(K = k) for K ~ Poisson(mean), to a relative 1e-13.

    Args:
        k: Counts. Negative and fractional values give −inf.
        mean: Means. Negative values give NaN.
        out: An array that receives the result.
        where: Where this is False, `out` keeps its value, and a new result is NaN.

    Returns:
        `out`; or float64 of the broadcast shape, with the arguments' labels or mask.
    """
    return _elementwise(log_pmfs.poisson_logpmf, ("k", "mean"), (k, mean), out, where)


def binomial_logpmf(
    k: ArrayLike, n: ArrayLike, p: ArrayLike, out: Array | None = None, *, where: ArrayLike = True
) -> Array:
    """ln P(K = k) for K ~ Binomial(n, p), to a relative 1e-13.

    Args:
        k: Successes. Anything but a whole number from 0 to `n` gives −inf.
        n: Trials. Negative and fractional values give NaN.
        p: The probability of a success. Values outside [0, 1] give NaN.
        out: An array that receives the result.
        where: Where this is False, `out` keeps its value, and a new result is NaN.

    Returns:
        `out`; or float64 of the broadcast shape, with the arguments' labels or mask.
    """
    return _elementwise(log_pmfs.binomial_logpmf, ("k", "n", "p"), (k, n, p), out, where)


def log_poisson(
    k: ArrayLike, mean: ArrayLike, out: Array | None = None, *, where: ArrayLike = True
) -> Array:
    """k·ln(mean) − mean − lnΓ(k + 1): `poisson_logpmf`, continued to real k ≥ 0.

    Args:
        k: Real numbers. Negative values give −inf.
        mean: Means. Negative values give NaN, and inf gives −inf.
        out: An array that receives the result.
        where: Where this is False, `out` keeps its value, and a new result is NaN.

    Returns:
        `out`; or float64 of the broadcast shape, with the arguments' labels or mask.
    """
    return _elementwise(log_pmfs.log_poisson, ("k", "mean"), (k, mean), out, where)


def log_rising(
    a: ArrayLike, k: ArrayLike, out: Array | None = None, *, where: ArrayLike = True
) -> Array:
    """lnΓ(a + k) − lnΓ(a) − k·ln a, which keeps its digits as it falls to 0 at a = inf.

    With it, negative-binomial and beta-binomial likelihoods pass smoothly into their Poisson and
    binomial limits. The relative error is 1e-13; for fractional k, add 1e-13·ln(1 + 1/a).

    Args:
        a: Positive numbers, or inf. Other values give NaN.
        k: Real numbers. Negative values give NaN.
        out: An array that receives the result.
        where: Where this is False, `out` keeps its value, and a new result is NaN.

    Returns:
        `out`; or float64 of the broadcast shape, with the arguments' labels or mask.
    """
    return _elementwise(log_pmfs.log_rising, ("a", "k"), (a, k), out, where)


def _elementwise(
    formula: Callable[..., Array],
    names: tuple[str, ...],
    arguments: tuple[object, ...],
    out: object,
    where: ArrayLike,
) -> Foreign:
    """Formulas call these functions often, so bare arguments take the short way."""
    container = PLAIN
    wanted: Array | bool = True
    if where is True and _BARE.issuperset(map(type, arguments)):
        arrays = [*map(reals, names, arguments)]
        if out is None:
            return (formula(*arrays) if arrays[0].size < _MANY else _evaluated(formula, arrays))[()]
    elif where is True and _UNLABELLED.issuperset(map(type, arguments)):
        arrays = [*map(as_numbers, names, arguments)]
    elif (kind := np.asarray(where).dtype).kind != "b":
        raise TypeError(f"where must hold True and False, not {kind}")
    else:
        container, (*arrays, mask) = _unwrapped((*names, "where"), (*arguments, where))
        wanted = where is True or mask != 0
    if out is not None:
        return _filled(out[0] if isinstance(out, tuple) else out, formula, arrays, wanted)
    result = _evaluated(formula, arrays)
    result = result if wanted is True else np.where(wanted, result, np.nan)
    return container.wrap(result, result.dtype)


def _unwrapped(names: Sequence[str], arguments: Sequence[object]) -> tuple[Container, list[Array]]:
    """The result's container, and plain arrays that are matched by label, with NaN for gaps."""
    found = [opened(name, each) for name, each in zip(names, arguments, strict=True)]
    leader = max(found, key=lambda each: (len(each.container.axes), each.container is not PLAIN))
    container, arrays = leader.container, []
    for name, each in zip(names, found, strict=True):
        values, container = aligned(name, each, container, widen=True)
        arrays.append(values)
    if container.by_name:  # xarray's ufuncs put dimensions in the order in which they appear
        own = [axis.name for axis in container.axes]
        seen = [
            axis.name for each in found if each.container.by_name for axis in each.container.axes
        ]
        order = [own.index(name) for name in dict.fromkeys(seen)]
        if len(order) == len(own) >= max(a.ndim for a in arrays) and order != sorted(order):
            arrays = [np.array(a, copy=None, ndmin=len(own)).transpose(order) for a in arrays]
            container = container.keeping(order)
    return container, arrays


def _filled(
    out: object, formula: Callable[..., Array], arrays: Sequence[Array], wanted: Array | bool
) -> Array:
    """`out`, with the result in it. The kernel writes there itself if it can."""
    if not isinstance(out, np.ndarray) or out.dtype.kind != "f":
        held = out.dtype if isinstance(out, np.ndarray) else type(out).__name__
        raise TypeError(f"out must be a NumPy array of floats, not {held}")
    target = np.asarray(out)
    direct = wanted is True and out.dtype == float and out.flags.carray
    direct = direct and not any(np.may_share_memory(out, array) for array in arrays)
    if (result := _evaluated(formula, arrays, target if direct else None)) is not target:
        sizes = zip(result.shape[::-1], out.shape[::-1], strict=False)
        if result.ndim > out.ndim or any(size not in (1, room) for size, room in sizes):
            raise ValueError(f"out has shape {out.shape}, but the result has shape {result.shape}")
        np.copyto(target, result, where=wanted)
    if is_masked_array(out):
        out.mask = np.where(wanted, np.isnan(target), out.mask)
    return out


def _evaluated(
    formula: Callable[..., Array], arrays: Sequence[Array], out: Array | None = None
) -> Array:
    """Many counts from a short range, beside single numbers, look up their values in a table."""
    k = arrays[0]
    if k.size >= _MANY and k.dtype.kind in "iu" and not any(a.ndim for a in arrays[1:]):
        counts = k.reshape(1, -1)
        low, high, _, _ = survey(counts)
        if low >= 0 and high - low < k.size // 4 and high <= 2**53:
            out = out if out is not None and out.shape == k.shape else np.empty(k.shape)
            table = formula(np.arange(low, high + 2)[None], *arrays[1:])
            gather(counts, low, table, None, out.reshape(1, -1))
            return out
    return formula(*arrays, out)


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
    given = getattr(a, "dtype", None)
    a = np.atleast_1d(reals("a", a) if type(a) in _BARE else as_numbers("a", a))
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
