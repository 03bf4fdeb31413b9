"""Mixtures of any pieces, continuous ones included."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from cmix._core.normal_tails import add_surveys
from cmix._core.sums import add_weighted_sum
from cmix._decision.laws import any_loss
from cmix._decision.laws.base import TIE, DiscreteLaw, Law, LossFunction
from cmix._decision.laws.quantiles import quantiles
from cmix._decision.laws.table import Table
from cmix._decision.laws.truncated import least_truncated_risk
from cmix._decision.laws.unimodal import best_if_unimodal
from cmix._errors import ConvergenceError
from cmix._inference import integrator
from cmix._lazy import once
from cmix._typing import Array, Real
from cmix.pieces import Atoms, Binomial, Normal, Piece, Point, scalar_pieces

_MAX_VALUES = 2**12  # of a discrete law that is built from several pieces
_RIPPLE = 0.03  # in a law's mean deviations
_TINY = 1e-300


class Blend(Law):
    """The `pieces` broadcast to (U, K, R), and the members' `weights` are (U, K).

    Quantiles may be off by `slack`, in probability.
    """

    def __init__(self, pieces: list[Piece], weights: Array, rows: int, slack: float = 0.0) -> None:
        self.slack = slack
        self.given, self.weights, self.shape = pieces, weights, (weights.shape[0], rows)
        self.pieces = [
            part
            for piece in pieces
            for part in (piece.points() if isinstance(piece, Atoms) else [piece])
            if np.ndim(part.weight) or part.weight
        ]

    @once
    def _parts(self) -> list[Piece]:
        return scalar_pieces(self.pieces)

    @once
    def total(self) -> Array:
        """The weight of the members that allow each row."""
        return self._sum((piece, 1.0) for piece in self.pieces)

    @once
    def _one_member(self) -> bool:
        return self.weights.size == 1 and self.weights.item() == 1

    @once
    def _summed_weights(self) -> Array:
        width = min(self.shape[1], 2)  # then the sum rounds as those over all the rows do
        total = np.zeros((self.shape[0], width))
        add_weighted_sum(self.weights, np.ones((1, self.weights.shape[1], width)), total)
        return total[:, :1].copy()

    def _sum(self, terms_of_pieces: Iterable[tuple[Piece, Real]], sets: int = 0) -> Array:
        total = np.zeros((sets or self.shape[0], self.shape[1]))
        for piece, terms in terms_of_pieces:
            terms = np.asarray(terms if _is_whole(piece) else piece.weight * terms)
            if self._one_member and terms.ndim in (0, 3):
                total += terms[:, 0] if terms.ndim else terms
                continue
            same_for_all = terms.shape[-2:-1] in ((), (1,))
            weights = self._summed_weights if same_for_all else self.weights
            shape = (terms.shape[0] if terms.ndim == 3 else 1, weights.shape[1], self.shape[1])
            if terms.shape != shape:
                terms = np.broadcast_to(terms, shape)
            add_weighted_sum(weights, np.ascontiguousarray(terms, float), total)
        return total

    def _average(
        self, pieces: Sequence[Piece], term: Callable[[Piece, Real], Real], x: Real
    ) -> Array:
        x = np.asarray(x)[:, None] if np.ndim(x) else x
        return self._sum((piece, term(piece, x)) for piece in pieces) / self.total

    def mean(self) -> Array:
        return self._mean

    def std(self) -> Array:
        return self._std

    @once
    def _lone(self) -> bool:
        """Whether there is nothing to average."""
        one = len(self.pieces) == self.weights.size == 1 and self.weights.item() > 0
        return one and _is_whole(self.pieces[0])

    @once
    def _mean(self) -> Array:
        last = self.pieces[-1]
        if self._lone:
            return np.full((1, *self.shape), last.mean(), float)[0]
        if not last.continuous or np.all(last.std()):
            return self._average(self.pieces, lambda piece, _: piece.mean(), 0.0)
        # Where all members agree on an exact value, rounding must not move it.
        exact = np.where(last.std() == 0, last.mean(), 0) + np.zeros((1, 1, self.shape[1]))
        origin = exact[:, 0]
        return origin + self._average(self.pieces, lambda p, origin: p.mean() - origin, origin)

    @once
    def _std(self) -> Array:
        if self._lone:
            return np.full((1, *self.shape), self.pieces[0].std(), float)[0]
        parts = [(p, p.std(), p.mean() - self._mean[:, None]) for p in self.pieces]
        # Squares are taken in units of the spread, since they might overflow or underflow.
        unit = self._sum((p, std + abs(offset)) for p, std, offset in parts) / self.total
        scale = np.where(unit > 0, unit, 1)[:, None]
        squares = ((p, (std / scale) ** 2 + (offset / scale) ** 2) for p, std, offset in parts)
        return unit * np.sqrt(self._sum(squares) / self.total)

    def cdf(self, x: Real) -> Array:
        return self._average(self._parts, lambda piece, x: piece.cdf(x), x)

    def sf(self, x: Real) -> Array:
        return self._average(self._parts, lambda piece, x: piece.sf(x), x)

    def shortfall(self, x: Real) -> Array:
        return self._average(self._parts, lambda piece, x: piece.shortfall(x), x)

    def pmf(self, x: Real) -> Array:
        pieces = [piece for piece in self._parts if not piece.continuous]
        return self._average(pieces, lambda piece, x: np.exp(piece.log_density(x)), x)

    def pdf(self, x: Real) -> Array:
        pieces = [piece for piece in self._parts if piece.continuous]
        return self._average(pieces, lambda piece, x: np.exp(piece.log_density(x)), x)

    def pdf_of_nodes(self, x: Real) -> Array:
        """`pdf`, if the members are nodes of a rule that is only as fine as the cdf needs.

        Those far narrower than the law would show as ripples, so they count by their cdfs' slopes.
        """
        pieces = [piece for piece in self._parts if piece.continuous]
        spreads = ((p, p.std() + abs(p.mean() - self._mean[:, None])) for p in self.pieces)
        spread = self._sum(spreads) / self.total
        # Heavy tails swell that without bound, but not a geometric mean of the distances from x.
        logs = self._average(pieces, lambda p, x: np.log(p.std() + np.abs(p.mean() - x) + _TINY), x)
        near = np.exp(logs / self._average(pieces, lambda *_: 1.0, 0.0))
        widest = _RIPPLE * np.minimum(spread, 2 * near)[:, None]

        def density(piece: Piece, x: Real) -> Array:
            # A law that spans decades changes over the distance to the end of its range.
            step = np.minimum(widest, 2 * _RIPPLE * np.minimum(x - piece.lowest, piece.highest - x))
            exact, narrow = np.exp(piece.log_density(x)), (piece.std() < step) & (step < np.inf)
            if not np.any(narrow):
                return exact
            return np.where(narrow, (piece.cdf(x + step) - piece.cdf(x - step)) / (2 * step), exact)

        return self._average(pieces, density, x)

    def _null(self) -> Point:
        null = null_of(self.given)
        assert null is not None
        return null

    def null_probability(self) -> Array:
        at = self._null().at
        atoms = [piece for piece in self._parts if isinstance(piece, Point)]
        return self._average(atoms, lambda piece, _: piece.mean() == at, 0.0)

    def lfsr(self) -> Array:
        at = self._null().at
        below = self._average(self._parts, lambda piece, _: piece.cdf(at), 0.0)
        above = self._average(self._parts, lambda piece, _: piece.sf(at), 0.0)
        return np.minimum(np.minimum(below, above + self.null_probability()), 1)

    @property
    def continuous(self) -> bool:
        """Whether X has a continuous part."""
        return any(piece.continuous for piece in self.pieces)

    def best_value(self, loss: LossFunction) -> Array:
        if not self.continuous:
            return self.discrete(loss).best_value(loss)
        return any_loss.least_risk(self, loss).reshape(self.shape)

    def risk(self, loss: LossFunction, estimate: Array) -> Array:
        if not self.continuous:
            return super().risk(loss, estimate)
        estimates = np.broadcast_to(estimate, self.shape).astype(float).ravel()
        return any_loss.risks(self, loss, estimates).reshape(self.shape)

    def discrete(self, loss: object) -> DiscreteLaw:
        if self.continuous:
            raise ValueError(
                f"loss={loss!r} needs a discrete X, and this family's has a continuous part; use "
                '"squared", "absolute", cmix.Pinball, cmix.TruncatedAbsolute or a callable'
            )
        places = [
            np.arange(min(np.max(piece.trials), _MAX_VALUES) + 1.0)
            if isinstance(piece, Binomial)
            else np.ravel(piece.mean())
            for piece in self.pieces
        ]
        values = np.unique(np.concatenate(places))
        if values.size > _MAX_VALUES:
            raise ConvergenceError(
                f"X takes more than {_MAX_VALUES} values, too many for loss={loss!r}; "
                'use "squared", or have the family return one Atoms or Binomial piece'
            )
        masses = np.stack([self.pmf(value) for value in values], axis=-1)
        return Table(np.nan_to_num(masses), values)

    def quantile(self, q: Real) -> Array:
        if not any(piece.continuous or isinstance(piece, Point) for piece in self.pieces):
            return self.discrete("absolute").quantile(q)
        levels = np.broadcast_to(q * (1 - TIE), self.shape).ravel()
        return quantiles(self.in_one_row(), levels, self.slack).reshape(self.shape)

    def truncated(self, limit: float) -> Array:
        law = self.in_one_row()
        best = best_if_unimodal(law, limit)
        if (rest := np.flatnonzero(np.isnan(best))).size:
            best[rest] = least_truncated_risk(law.take(rest), limit)
        return best.reshape(self.shape)

    def in_one_row(self) -> "Blend":
        """The same laws with U = 1, so that any of them can be picked out."""
        if self.shape[0] == 1:
            return self._of_parts(self._parts, self.weights, self.shape[1])
        sets, members = self.weights.shape

        def line_up(field: Real) -> Array:
            full = np.broadcast_to(field, (sets, members, self.shape[1]))
            return full.swapaxes(0, 1).reshape(1, members, -1)

        pieces = [piece.map(line_up) for piece in self._parts]
        for piece in pieces:
            piece.weight = piece.weight * line_up(self.weights[..., None])
        return self._of_parts(pieces, np.ones((1, members)), sets * self.shape[1])

    @staticmethod
    def _of_parts(parts: list[Piece], weights: Array, rows: int) -> "Blend":
        law = Blend(parts, weights, rows)
        law._parts = law.pieces
        return law

    # The rest serves the searches, on laws that are in one row.

    def take(self, rows: Array) -> "Blend":
        """Some of the rows."""
        if rows.size == self.shape[1] and (rows[1:] > rows[:-1]).all():
            return self

        def pick(field: Real) -> Real:
            return np.take(field, rows, -1) if np.shape(field)[-1:] == (self.shape[1],) else field

        law = self._of_parts([piece.map(pick) for piece in self.pieces], self.weights, rows.size)
        law.total = self.total.take(rows, -1)
        return law

    def sample(self, count: int) -> "Blend":
        """About the same laws, from at most `count` members."""
        chosen, shares = integrator().resample(self.weights[0], count)

        def pick(field: Real) -> Real:
            by_member = np.shape(field)[-2:-1] == self.weights.shape[1:]
            return np.take(field, chosen, -2) if by_member else field

        return self._of_parts([p.map(pick) for p in self.pieces], shares[None], self.shape[1])

    def part(self, wanted: Callable[[Piece], bool]) -> "Blend | None":
        """The law given that X comes from one of the wanted pieces, if there are any."""
        pieces = [*filter(wanted, self.pieces)]
        if len(pieces) == len(self.pieces):
            return self
        return self._of_parts(pieces, self.weights, self.shape[1]) if pieces else None

    def shared_atoms(self) -> list[Array]:
        """The places, each (1, R), of the atoms that do not vary with the member."""
        return [
            np.broadcast_to(piece.at, (1, 1, self.shape[1]))[0].astype(float)
            for piece in self.pieces
            if isinstance(piece, Point) and np.shape(piece.at)[-2:-1] in ((), (1,))
        ]

    def extremes(self, fields: Callable[[Piece], Sequence[Real]]) -> Array:
        """The least and greatest of F fields over all members and pieces, as (F, 2, R)."""
        shape = (1, self.weights.shape[1], self.shape[1])
        tables = np.array([[np.broadcast_to(f, shape)[0] for f in fields(p)] for p in self.pieces])
        return np.stack([tables.min(axis=(0, 2)), tables.max(axis=(0, 2))], axis=1)

    def survey(self, x: Array, count: int) -> list[Array]:
        """The first `count` of the cdf, the density and the shortfall, at points (M, R)."""
        sums, x = np.zeros((3, *x.shape)), np.ascontiguousarray(x)
        for piece in self.pieces:
            if type(piece) is Normal:
                shares, centres, sds = map(self._by_member, (piece.weight, piece.centre, piece.sd))
                add_surveys(x, np.ascontiguousarray(self.weights[0]), shares, centres, sds, sums)
            else:
                for total, terms in zip(sums[:count], piece.survey(x[:, None]), strict=False):
                    total += self._sum([(piece, terms)], len(x))
        return [*sums[:count] / self.total]

    def _by_member(self, field: Real) -> Array:
        shape = (1, self.weights.shape[1], self.shape[1])
        full = np.asarray(field) if np.shape(field) == shape else np.broadcast_to(field, shape)
        return np.ascontiguousarray(full[0], float)


def null_of(pieces: list[Piece]) -> Point | None:
    """A conditional law's only `Point`, unless its weight is the constant 0."""
    points = [piece for piece in pieces if isinstance(piece, Point)]
    is_null = len(points) == 1 and (np.ndim(points[0].weight) or points[0].weight)
    return points[0] if is_null else None


def _is_whole(piece: Piece) -> bool:
    return type(piece.weight) is float and piece.weight == 1
