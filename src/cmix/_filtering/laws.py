"""X's laws in a block of positions. Means are quick, and all else is built when asked for."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from cmix import pieces
from cmix._core.sums import add_weighted_sum
from cmix._decision.laws import Blend, Law
from cmix._lazy import once
from cmix._typing import Array

# The probabilities at the edges and the middles of the cells of a level's posterior.
_SCORES = np.linspace(-3.6, 3.6, 65)
MARKS = np.array([math.erfc(-score / math.sqrt(2)) / 2 for score in _SCORES])

if TYPE_CHECKING:
    _Law = Law
else:  # so that what a class does not define, it passes on
    _Law = object


class _Lazy(_Law):
    _law: Law

    def __getattr__(self, name: str) -> object:
        return getattr(self._law, name)


def _average(weights: Array, terms: Array) -> Array:
    total = np.zeros((1, terms.shape[1]))
    add_weighted_sum(weights[None], np.ascontiguousarray(terms)[None], total)
    return total


class Normals(_Lazy):
    """Member k says that X is normal, with `means[k]` and the sd `sds[k] · sqrt(factors[k])`."""

    def __init__(self, means: Array, factors: Array, sds: Array, weights: Array) -> None:
        self._means, self._factors, self._sds, self._weights = means, factors, sds, weights

    def mean(self) -> Array:
        return _average(self._weights, self._means)

    @once
    def _law(self) -> Law:
        piece = pieces.Normal(self._means[None], self._sds * np.sqrt(self._factors.clip(0))[None])
        return Blend([piece], self._weights[None], self._means.shape[1])


class OnLevels(_Lazy):
    """Member k says that X is `levels[k, s]` with the probability `chances[k, t, s]`.

    Attributes:
        cells: If the levels are continuous, what gives their `level_cells`. Only moments then come
            from the members' atoms.
    """

    cells: Callable[[], tuple[Array, Array, Array]] | None = None

    def __init__(self, levels: Array, weights: Array, chances: Array) -> None:
        self._levels, self._weights, self._chances = levels, weights, chances

    def mean(self) -> Array:
        lower, upper = (self._chances[..., s] * self._levels[:, s, None] for s in range(2))
        return _average(self._weights, lower + upper)

    def std(self) -> Array:
        mean, unit = self.mean(), np.ptp(self._levels) or 1.0
        squares = (np.square((self._levels[:, s, None] - mean) / unit) for s in range(2))
        lower, upper = (self._chances[..., s] * square for s, square in enumerate(squares))
        return unit * np.sqrt(_average(self._weights, lower + upper))

    @once
    def _law(self) -> Law:
        if self.cells is None:
            levels, chances = self._levels[None, :, None], self._chances[None]
            points = (pieces.Point(levels[..., s], chances[..., s]) for s in range(2))
            return Blend(list(points), self._weights[None], chances.shape[2])
        shares, middles, widths = self.cells()
        weights = np.zeros((*middles.shape, self._chances.shape[1]))
        for level, masses in enumerate(weights):
            chances = np.ascontiguousarray(self._chances[None, ..., level])
            add_weighted_sum(shares[level], chances, masses)
        fields = (field.reshape(1, middles.size, -1) for field in (middles, widths / 2, weights))
        return Blend([pieces.Normal(*fields)], np.ones((1, middles.size)), weights.shape[2])


def quantiles_of_nodes(values: Array, weights: Array, tol: float) -> Array | None:
    """A parameter's quantiles at `MARKS`, if its nodes are fine or its law is nearly normal."""
    distinct, which = np.unique(values, return_inverse=True)
    masses = np.bincount(which, weights)
    if masses.max() < tol / 3:
        return np.interp(MARKS, masses.cumsum() - masses / 2, distinct)
    mean = np.einsum("k,k", values, weights)
    sd = math.sqrt(np.einsum("k,k", np.square(values - mean), weights))
    skew, kurtosis = (np.einsum("k,k", ((values - mean) / sd) ** n, weights) for n in (3, 4))
    # The next terms of Cornish and Fisher's expansion move the cdf by less than this.
    if not (skew**2 + abs(kurtosis - 3)) / 30 < tol / 3:
        return None
    return mean + sd * (_SCORES + skew * (_SCORES**2 - 1) / 6)


def level_cells(levels: Array, weights: Array, quantiles: Array) -> tuple[Array, Array, Array]:
    """Spreads each member's atoms over its own stretch of each level's posterior.

    `quantiles`, (2, ·), are at `MARKS`. By level and cell, returns each member's weight there, the
    middle and the width.
    """
    edges = np.r_[0, MARKS[2:-2:2], 1]
    shares = np.empty((2, edges.size - 1, len(levels)))
    for level, order in enumerate(levels.T.argsort()):
        totals = np.append(0, weights[order].cumsum())
        shares[level][:, order] = np.diff(np.diff(np.minimum.outer(edges, totals), axis=0))
    return shares.clip(0), quantiles[:, 1::2], np.diff(quantiles[:, ::2])
