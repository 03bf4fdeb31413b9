"""Sums over an X that is a whole number."""

import math
from collections.abc import Iterator

import numpy as np

from cmix._errors import ConvergenceError
from cmix._typing import Array
from cmix.domains import Domain
from cmix.families.pairs.integration.factors import Factor
from cmix.pieces import Atoms

_FEW = 64  # values, which are summed without a search for those that matter
_NEGLIGIBLE = 32  # e-folds below a sum's greatest term
_MOST_VALUES = 2**20
_MOST_MASSES = 2**27
_BLOCK = 2**17  # terms at a time
_PLACES = 2**12  # from the least value on: so many are kept, so that a loss's table may index them


def log_sums(density: Factor, likelihood: Factor, support: Domain) -> Array:
    """ln Σ p(x) · P(y | x), for each element of the broadcast of the two factors."""
    total = np.array(-math.inf)
    for terms in _terms(density, likelihood, _values(density, likelihood, support)):
        top = np.maximum(terms.max(axis=-1), -1e300)
        terms -= top[..., None]
        total = np.logaddexp(total, top + np.log(np.exp(terms, out=terms).sum(axis=-1)))
    return total


def atoms(density: Factor, likelihood: Factor, support: Domain) -> Atoms:
    """The law of X given the reading."""
    values = _values(density, likelihood, support)
    if values[-1] - support.low < _PLACES:
        values = np.arange(math.ceil(support.low), values[-1] + 1)
    if values.size * math.prod(np.broadcast_shapes(density.shape, likelihood.shape)) > _MOST_MASSES:
        raise _too_many(values.size)
    terms = np.concatenate([*_terms(density, likelihood, values)], axis=-1)
    terms -= np.maximum(terms.max(axis=-1, keepdims=True), -1e300)
    masses = np.exp(terms, out=terms)
    masses /= np.maximum(masses.sum(axis=-1, keepdims=True), 1)
    return Atoms(values.astype(np.int64), masses)


def _terms(density: Factor, likelihood: Factor, values: Array) -> Iterator[Array]:
    """The logarithms of the products, with some of the values at a time on a last axis."""
    members, rows = (np.arange(f.size).reshape(*f.shape, 1) for f in (density, likelihood))
    step = max(8, _BLOCK // np.broadcast(members, rows).size)
    for start in range(0, values.size, step):
        x = values[start : start + step]
        yield np.fmax(density(members, x) + likelihood(rows, x), -math.inf)


def _values(density: Factor, likelihood: Factor, support: Domain) -> Array:
    """All the values from the least to the greatest that matters to some sum."""
    low, high = math.ceil(max(support.low, -(2.0**53))), math.floor(min(support.high, 2.0**53))
    if high - low < _FEW:
        return np.arange(low, high + 1.0)
    sizes = np.rint(
        np.concatenate([np.arange(16), 16 * 1.25 ** np.arange(24), 4e3 * 3.0 ** np.arange(27)])
    )
    # A channel may allow only X near its reading, or on one side of it.
    near = np.rint(np.quantile(likelihood.arguments["y"], [0, 0.5, 1]))
    tried = np.concatenate([sizes, -sizes, near, [low, high]])
    while True:
        tried = np.unique(tried.clip(low, high))
        top, matters = np.array(-1e300), []
        for terms in _terms(density, likelihood, tried):
            top = np.maximum(top, terms.max(axis=-1))
        for terms in _terms(density, likelihood, tried):
            heavy = terms >= top[..., None] - _NEGLIGIBLE
            matters.append(heavy.reshape(-1, heavy.shape[-1]).any(axis=0))
        if not (kept := np.flatnonzero(np.concatenate(matters))).size:
            return tried[:1]
        span = high - low
        low, high = tried[max(kept[0] - 1, 0)], tried[min(kept[-1] + 1, tried.size - 1)]
        if high - low < 4 * _FEW or 2 * (high - low) > span:
            break
        tried = np.rint(np.linspace(low, high, _FEW))
    if high - low > _MOST_VALUES:
        raise _too_many(high - low)
    return np.arange(low, high + 1.0)


def _too_many(count: float) -> ConvergenceError:
    return ConvergenceError(
        f"X ranges over {count:.3g} whole values, too many to sum; give the source a support "
        "that is not whole, or priors that keep it narrower"
    )
