"""Laws of X given as tables of probabilities."""

from collections.abc import Callable

import numpy as np

from cmix._core.actions import least_risk
from cmix._core.ordered import best_values
from cmix._decision.laws.base import DiscreteLaw, LossFunction
from cmix._extremes import least
from cmix._typing import Array, Real


class Table(DiscreteLaw):
    """X = first[u, r] + values[i] with probability proportional to masses[u, r, i]."""

    def __init__(
        self, masses: Array, values: Array, first: Array | None = None, rising: bool = True
    ) -> None:
        self.masses, self.values, self.first, self.rising = masses, values, first, rising

    def mean(self) -> Array:
        return self.expect(lambda _, value: value, 0.0)

    def std(self) -> Array:
        unit = float(np.ptp(self.values)) or 1.0  # squares of the values themselves may overflow
        mean = self.mean()
        return unit * np.sqrt(self.expect(lambda mean, value: ((value - mean) / unit) ** 2, mean))

    def expect(self, term: Callable[[Array, Array], Array], x: Real, index: bool = False) -> Array:
        values = np.arange(self.values.size) if index else self.values
        if self.first is not None:
            values = values + self.first[..., None].astype(values.dtype)
        terms = np.where(self.masses > 0, self.masses * term(np.asarray(x)[..., None], values), 0)
        return terms.sum(axis=-1) / self.masses.sum(axis=-1)

    def quantile(self, q: Real) -> Array:
        return self._scan("quantile", q)

    def mode(self) -> Array:
        return self._scan("mode", 0.0)

    def truncated(self, limit: float) -> Array:
        return self._scan("truncated", limit)

    def _scan(self, kind: str, argument: Real) -> Array:
        masses, values = (self.masses, self.values) if self.rising else self._sorted()
        best = best_values(kind, masses, np.asarray(values, float), argument)
        return best if self.first is None else best + self.first

    def _sorted(self) -> tuple[Array, Array]:
        order = np.argsort(self.values)
        return self.masses.take(order, axis=-1), self.values[order]

    def best_row(self, loss: Array) -> Array:
        if loss.shape[1] != self.values.size:
            raise ValueError(
                f"loss has {loss.shape[1]} columns; give one for each of X's {self.values.size} "
                "values, as loss[estimate, x]"
            )
        return _least_risk(self.masses, loss, np.arange(len(loss)))

    def best_value(self, loss: LossFunction) -> Array:
        masses, values = (self.masses, self.values) if self.rising else self._sorted()
        clean = values[None].repeat(values.size, axis=0)
        matrix = losses_at(loss, clean.T.copy(), clean)
        if not least(matrix) > -np.inf:
            bad = np.argwhere(~(matrix > -np.inf))
            estimate, x = values[bad[0]]
            raise ValueError(f"loss({estimate}, {x}) is {matrix[*bad[0]]}; return a number or +inf")
        return _least_risk(masses, matrix, values)


def _least_risk(masses: Array, loss: Array, estimates: Array) -> Array:
    best = np.empty(masses.shape[:2], np.intp)
    laws = np.ascontiguousarray(masses.reshape(best.size, -1))
    least_risk(laws, np.ascontiguousarray(loss), best.reshape(-1))
    return np.where(masses.any(axis=-1), estimates[best], np.nan)


def losses_at(loss: LossFunction, estimates: Array, clean: Array) -> Array:
    """A user's loss on arrays of one shape."""
    if not clean.size:  # which np.vectorize refuses
        return np.empty(clean.shape)
    try:
        losses = np.asarray(loss(estimates, clean), float)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"loss(estimate, x) must take two arrays and return one of their shape, but: {error}. "
            "Write it with NumPy's functions, or wrap it in np.vectorize"
        ) from error
    if losses.shape != clean.shape:
        raise ValueError(
            f"loss(estimate, x) gave shape {losses.shape} for arrays of shape {clean.shape}; "
            "return each pair's own loss, with no sum or mean"
        )
    return losses
