"""Step 3's material: the law of X at each row, averaged over the weighted members."""

import numpy as np

from cmix._core.sums import add_weighted_sum
from cmix._decision.laws.base import Kind, Law
from cmix._decision.laws.binomial import BinomialMixture
from cmix._decision.laws.blend import Blend
from cmix._decision.laws.table import Table
from cmix._extremes import least
from cmix._typing import Array
from cmix.pieces import Atoms, Binomial, Piece

__all__ = ["Blend", "Kind", "Law", "law_of"]


def law_of(pieces: list[Piece], weights: Array, rows: int, slack: float = 0.0) -> Law:
    """Mixes `pieces`, which broadcast to (U, K, rows), with the members' `weights`, (U, K)."""
    piece = pieces[0]
    if len(pieces) == 1:
        if type(piece) is Binomial and (law := _separable(piece, weights, rows)):
            return law
        if type(piece) is Atoms and type(piece.weight) is float:
            return _table(piece, weights, rows)
    return Blend(pieces, weights, rows, slack)


def _separable(piece: Binomial, weights: Array, rows: int) -> Law | None:
    trials, shares = np.asarray(piece.trials, float, "C"), np.asarray(piece.share, float, "C")
    if shares.ndim == 0:
        shares = np.full((1, weights.shape[1], 1), shares)
    if trials.shape[1:] != (1, rows) or shares.shape[1:] != (weights.shape[1], 1):
        return None
    impossible = None
    if type(piece.weight) is not float:  # some members may allow only rows with no trials
        own = np.broadcast_to(piece.weight, np.broadcast(piece.weight, trials, shares).shape)
        allowed = own.min(axis=2, keepdims=True)
        if (own != np.where(trials > 0, allowed, 1)).any():
            return None
        kept = weights * allowed[..., 0]
        total = kept.sum(axis=1, keepdims=True)
        weights = np.where(total > 0, kept / total, weights)
        impossible = (total == 0) & (trials[:, 0] > 0)
    return BinomialMixture(trials[:, 0], shares[..., 0], weights, impossible)


def _table(piece: Atoms, weights: Array, rows: int) -> Table:
    values, terms = piece.values, piece.probabilities
    shape = (terms.shape[0] if terms.ndim == 4 else 1, weights.shape[1], rows, values.size)
    terms = np.ascontiguousarray(
        terms if terms.shape == shape else np.broadcast_to(terms, shape), float
    )
    masses = np.zeros((weights.shape[0], rows * values.size))
    add_weighted_sum(weights, terms.reshape(*shape[:2], -1), masses)
    rising = values.size == 1 or least(values[1:] > values[:-1])
    return Table(masses.reshape(-1, rows, values.size), values, rising=rising)
