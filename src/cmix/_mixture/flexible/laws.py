"""X's law at any row, under a fitted flexible source."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cmix import pieces
from cmix._core import collapsed
from cmix._data.summaries import CLEAN, pick
from cmix._decision.averaging import Statistic
from cmix._decision.laws import Blend, Law
from cmix._decision.laws.base import DiscreteLaw, LossFunction
from cmix._mixture.flexible.components import Compiled, Components, Model, length_of
from cmix._typing import Array, Generator, Named, Real
from cmix.special import logsumexp

_FITTED = "is fitted"  # a column beside the rows; no keyword of a channel can have this name
_FAR_TAIL = 2e-4  # a level that the kernel of counts no longer resolves
_DRAWS = 2**16  # at a time


class FlexibleLaws(NamedTuple):
    """The `Laws` of U fitted sequences.

    Attributes:
        weights: Each component's total: its prior mass, plus the readings that it holds.
        fitted: Whether the totals include each row that will be asked about, broadcasting to
            (U, R). Such a row is left out of them.
    """

    components: Components
    weights: Array
    fitted: Array

    def take(self, sets: Array | slice) -> "FlexibleLaws":
        fitted = self.fitted if len(self.fitted) == 1 else self.fitted[sets]
        return FlexibleLaws(self.components.take(sets), self.weights[sets], fitted)

    def evaluate(self, statistic: Statistic, rows: Named) -> Array:
        rows = {**rows, _FITTED: self.fitted}
        if not self.components.model.compiled:
            return self.blended(statistic, rows)
        clean = [rows.pop(CLEAN)] if CLEAN in rows else []
        return statistic(CompiledLaw(self, rows), *clean)

    def blended(self, statistic: Statistic, rows: Named) -> Array:
        """`evaluate`, by the formulas of the components' family, on rows that say if fitted."""
        results = np.empty((len(self.weights), length_of(rows)))
        for sets, some in self.components.blocks(rows):
            components, part = self.components.take(sets), pick(rows, sets, some)
            shares = _responsibilities(components, self.weights[sets], part)
            clean = [part.pop(CLEAN)] if CLEAN in part else []
            count = shares.shape[2] - components.model.atoms
            ones = np.ones((len(shares), count))
            law = FlexibleBlend(components.pieces(part, shares), ones, shares.shape[1])
            law.model = components.model
            results[sets, some] = statistic(law, *clean)
        return results

    def log_predictive(self, rows: Named) -> Array:
        results = np.empty((len(self.weights), length_of(rows)))
        logs = np.log(self.weights / self.weights.sum(axis=1, keepdims=True))
        for sets, some in self.components.blocks(rows):
            terms = self.components.take(sets).log_likelihood(pick(rows, sets, some))
            terms += logs[sets, None]
            results[sets, some] = logsumexp(terms, axis=2)
        return results

    def predictive(self, rows: Named) -> Array:
        return np.exp(self.log_predictive(rows))

    def draw(self, rows: Named, out: Array, rng: Generator) -> None:
        """Fills `out`, (draws, R), with independent values of X at one sequence's rows."""
        rows, model = {**rows, _FITTED: self.fitted}, self.components.model
        atoms = model.atoms
        places = {**rows, CLEAN: out[:1]}
        for _, some in self.components.blocks(places):
            part, block = pick(rows, slice(1), some), out[:, some]
            length, size = block.shape[1], self.weights.shape[1]
            ends = _responsibilities(self.components, self.weights, part)[0].cumsum(axis=1)
            # Row t's components divide the stretch from t to t + 1.
            starts = np.arange(length)
            ends = (ends / ends[:, -1:] + starts[:, None]).ravel()
            laws = self.components.conditional(part)
            for first in range(0, len(block), step := max(_DRAWS // length, 1)):
                draws = block[first : first + step].T
                chosen = ends.searchsorted(rng.random(draws.shape) + starts[:, None])
                chosen = (chosen - size * starts[:, None]).clip(0, size - 1) - atoms
                picked = [_chosen(law, chosen, size - atoms) for law in laws]
                draws[:] = pieces.draw(picked, draws.shape, rng)
                if atoms:
                    draws[chosen < 0] = model.null


def _chosen(piece: pieces.Piece, components: Array, size: int) -> pieces.Piece:
    """From a piece of shape (1, K, R), that of some components for each row, (R, draws)."""
    rows = np.arange(len(components))[:, None]
    shape = (1, size, len(components))

    def take(field: Real) -> Real:
        return np.broadcast_to(field, shape)[0, components, rows] if np.ndim(field) else field

    return piece.map(take)


def _responsibilities(components: Components, totals: Array, rows: dict[str, Array]) -> Array:
    """(U, R, K). It takes the column that says which rows are fitted out of `rows`."""
    fitted = rows.pop(_FITTED)
    shares = components.likelihood({name: c for name, c in rows.items() if name != CLEAN})
    if shares.shape[1] != (length := length_of(rows)):
        shares = shares.repeat(length, axis=1)
    flags = np.ascontiguousarray(np.broadcast_to(fitted, shares.shape[:2]), np.uint8)
    collapsed.share(shares, totals, flags)
    return shares


def _rounded(law: Law, model: Model, q: Real, quantiles: Array) -> Array:
    """Lower ends within `tol` of 0 become 0 where a background may explain any count."""
    if not (model.has_background and np.any(lower := np.less(q, 0.5))):
        return quantiles
    return np.where(lower & (quantiles < model.tol / 2 * law.std()), 0.0, quantiles)


class FlexibleBlend(Blend):
    model: Model

    def quantile(self, q: Real) -> Array:
        return _rounded(self, self.model, q, super().quantile(q))


class CompiledLaw(Law):
    """The laws at all rows. A kernel finds the usual statistics row by row."""

    def __init__(self, laws: FlexibleLaws, rows: Named) -> None:
        self.laws, self.rows = laws, rows
        self.has_tails = Compiled.CDF in laws.components.model.compiled

    def _compiled(self, statistic: Compiled, x: Real = 0.0) -> Array:
        components, totals, _ = self.laws
        fitted, x = self.rows[_FITTED].view(np.uint8), np.array(x, float, ndmin=2, copy=None)
        return components.compiled(statistic, self.rows, totals, fitted, x)

    def _blended(self, statistic: Callable[[Law, Array], Array], x: Real = 0.0) -> Array:
        return self.laws.blended(statistic, {**self.rows, CLEAN: np.array(x, float, ndmin=2)})

    def mean(self) -> Array:
        return self._compiled(Compiled.MEAN)

    def std(self) -> Array:
        return self._compiled(Compiled.STD)

    def cdf(self, x: Real) -> Array:
        if self.has_tails:
            return self._compiled(Compiled.CDF, x)
        return self._blended(lambda law, x: law.cdf(x), x)

    def sf(self, x: Real) -> Array:
        if self.has_tails:
            return self._compiled(Compiled.SF, x)
        return self._blended(lambda law, x: law.sf(x), x)

    def quantile(self, q: Real) -> Array:
        usual = self.laws.components.model.single and np.all(np.minimum(q, 1 - q) > _FAR_TAIL)
        if self.has_tails or usual:
            return _rounded(
                self, self.laws.components.model, q, self._compiled(Compiled.QUANTILE, q)
            )
        return self._blended(lambda law, q: law.quantile(q), q)

    def null_probability(self) -> Array:
        return self._compiled(Compiled.NULL_PROBABILITY)

    def lfsr(self) -> Array:
        return self.lesser_side(self.laws.components.model.null or 0.0)

    def lesser_side(self, x: float) -> Array:
        if self.has_tails and self.laws.components.model.null in (None, x):
            return self._compiled(Compiled.LFSR, x)
        return self._blended(lambda law, _: law.lesser_side(x))

    def pmf(self, x: Real) -> Array:
        return self._blended(lambda law, x: law.pmf(x), x)

    def pdf(self, x: Real) -> Array:
        return self._blended(lambda law, x: law.pdf(x), x)

    def shortfall(self, x: Real) -> Array:
        return self._blended(lambda law, x: law.shortfall(x), x)

    def truncated(self, limit: float) -> Array:
        return self._blended(lambda law, _: law.truncated(limit))

    def best_value(self, loss: LossFunction) -> Array:
        return self._blended(lambda law, _: law.best_value(loss))

    def risk(self, loss: LossFunction, estimate: Array) -> Array:
        return self._blended(lambda law, estimate: law.risk(loss, estimate), estimate)

    def discrete(self, loss: object) -> DiscreteLaw:
        return Blend([pieces.Normal(0.0, 1.0)], np.ones((1, 1)), 1).discrete(loss)  # which refuses
