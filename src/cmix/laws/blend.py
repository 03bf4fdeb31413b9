"""Mixtures of any pieces, continuous ones included."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from cmix._core.sums import add_weighted_sum
from cmix._typing import Array
from cmix.errors import ConvergenceError
from cmix.laws.base import TIE, DiscreteLaw, Law
from cmix.laws.roots import rising_root
from cmix.laws.table import Table
from cmix.laws.truncated import least_truncated_risk
from cmix.pieces import Atoms, Binomial, Piece, Point, scalar_pieces

_MAX_VALUES = 2**12  # of a discrete law that is built from several pieces


class Blend(Law):
    """The `pieces` broadcast to (U, K, R), and the members' `weights` are (U, K)."""

    def __init__(self, pieces: list[Piece], weights: Array, rows: int) -> None:
        self.given, self.weights, self.shape = pieces, weights, (weights.shape[0], rows)
        self.pieces = [
            part
            for piece in pieces
            for part in (piece.points() if isinstance(piece, Atoms) else [piece])
            if np.ndim(part.weight) or part.weight
        ]

    @cached_property
    def _parts(self) -> list[Piece]:
        return scalar_pieces(self.pieces)

    @cached_property
    def _total(self) -> Array:
        return self._sum(self.pieces, lambda _: 1.0)

    @cached_property
    def _summed_weights(self) -> Array:
        total = np.zeros((self.shape[0], 1))
        add_weighted_sum(self.weights, np.ones((1, self.weights.shape[1], 1)), total)
        return total

    def _sum(self, pieces: Sequence[Piece], term: Callable[[Piece], Any]) -> Array:
        total = np.zeros(self.shape)
        for piece in pieces:
            terms = np.asarray(piece.weight * term(piece))
            sets = terms.shape[0] if terms.ndim == 3 else 1
            same_for_all = terms.shape[-2:-1] in ((), (1,))
            weights = self._summed_weights if same_for_all else self.weights
            shape = (sets, weights.shape[1], self.shape[1])
            if terms.shape != shape:
                terms = np.broadcast_to(terms, shape)
            add_weighted_sum(weights, np.ascontiguousarray(terms, float), total)
        return total

    def _average(self, pieces: Sequence[Piece], term: Callable[[Piece, Any], Any], x: Any) -> Array:
        x = x[:, None] if np.ndim(x) else x
        return self._sum(pieces, lambda piece: term(piece, x)) / self._total

    def mean(self) -> Array:
        last = self.pieces[-1]
        if not last.continuous or np.all(last.std()):
            return self._average(self.pieces, lambda piece, _: piece.mean(), None)
        # Where all members agree on an exact value, rounding must not move it.
        exact = np.where(last.std() == 0, last.mean(), 0) + np.zeros((1, 1, self.shape[1]))
        origin = exact[:, 0]
        return origin + self._average(self.pieces, lambda p, origin: p.mean() - origin, origin)

    def std(self) -> Array:
        mean = self.mean()
        # Squares are taken in units of the spread, since they might overflow or underflow.
        unit = self._average(self.pieces, lambda p, mean: p.std() + abs(p.mean() - mean), mean)
        scale = np.where(unit > 0, unit, 1)[:, None]
        return unit * np.sqrt(
            self._average(
                self.pieces,
                lambda p, mean: (p.std() / scale) ** 2 + ((p.mean() - mean) / scale) ** 2,
                mean,
            )
        )

    def cdf(self, x: Any) -> Array:
        return self._average(self._parts, lambda piece, x: piece.cdf(x), x)

    def sf(self, x: Any) -> Array:
        return self._average(self._parts, lambda piece, x: piece.sf(x), x)

    def shortfall(self, x: Any) -> Array:
        return self._average(self._parts, lambda piece, x: piece.shortfall(x), x)

    def pmf(self, x: Any) -> Array:
        return self.density(x, continuous=False)

    def density(self, x: Any, continuous: bool = True) -> Array:
        """The density of the continuous part, or else the mass of the rest."""
        pieces = [piece for piece in self._parts if piece.continuous == continuous]
        return self._average(pieces, lambda piece, x: np.exp(piece.log_density(x)), x)

    def _null(self) -> Point:
        nulls = [piece for piece in self.given if isinstance(piece, Point)]
        if len(nulls) != 1:
            super().null_probability()
        return nulls[0]

    def null_probability(self) -> Array:
        at = self._null().at
        atoms = [piece for piece in self._parts if isinstance(piece, Point)]
        return self._average(atoms, lambda piece, _: piece.mean() == at, None)

    def lfsr(self) -> Array:
        at = self._null().at
        below = self._average(self._parts, lambda piece, _: piece.cdf(at), None)
        above = self._average(self._parts, lambda piece, _: piece.sf(at), None)
        return np.minimum(np.minimum(below, above + self.null_probability()), 1)

    def discrete(self, loss: Any) -> DiscreteLaw:
        if any(piece.continuous for piece in self.pieces):
            raise ValueError(
                f"loss={loss!r} needs a discrete X, and this family's has a continuous part; use "
                '"squared", "absolute", cmix.Pinball or cmix.TruncatedAbsolute'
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

    def _in_one_row(self) -> "Blend":
        """The same laws with U = 1, so that any of them can be picked out."""
        if self.shape[0] == 1:
            return Blend(self._parts, self.weights, self.shape[1])
        sets, members = self.weights.shape

        def line_up(field: Any) -> Array:
            full = np.broadcast_to(field, (sets, members, self.shape[1]))
            return full.swapaxes(0, 1).reshape(1, members, -1)

        pieces = [piece.map(line_up) for piece in self._parts]
        for piece in pieces:
            piece.weight = piece.weight * line_up(self.weights[..., None])
        return Blend(pieces, np.ones((1, members)), sets * self.shape[1])

    def take(self, rows: Array) -> "Blend":
        """Some of the rows of laws that are in one row."""

        def pick(field: Any) -> Any:
            return field[..., rows] if np.shape(field)[-1:] == (self.shape[1],) else field

        law = Blend([piece.map(pick) for piece in self.pieces], self.weights, rows.size)
        law._parts, law._total = law.pieces, self._total[:, rows]
        return law

    def quantile(self, q: Any) -> Array:
        if not any(piece.continuous or isinstance(piece, Point) for piece in self.pieces):
            return self.discrete("absolute").quantile(q)
        levels = np.broadcast_to(q * (1 - TIE), self.shape).ravel()
        return self._in_one_row()._quantile(levels).reshape(self.shape)

    def _quantile(self, q: Array) -> Array:
        mean, std = self.mean()[0], self.std()[0]
        lowest = min(
            np.nextafter(np.min(p.at), -np.inf) if isinstance(p, Point) else p.lowest
            for p in self.pieces
        )
        # Cantelli's inequality brackets every quantile.
        rounding = 1e-14 * np.abs(mean)
        low = np.maximum(mean - 1.001 * std * np.sqrt((1 - q) / q) - rounding, lowest)
        high = mean + 1.001 * std * np.sqrt(q / (1 - q)) + rounding
        atoms = [piece for piece in self.pieces if isinstance(piece, Point)]
        atoms_below = np.zeros_like(mean)
        for atom in atoms:  # one that all members share is tested outright
            at = np.broadcast_to(atom.at, (1, self.weights.shape[1], mean.size))[0]
            if np.shape(atom.at)[-2:-1] in ((), (1,)):
                reached, mass = self.cdf(at[:1])[0], self.pmf(at[:1])[0]
                low = np.where(reached - mass < q, np.maximum(low, at[0]), low)
                high = np.where(reached >= q, np.minimum(high, at[0]), high)
                atoms_below += np.where(reached < q, mass, 0)
        guess = (low + high) / 2
        if smooth := [piece for piece in self.pieces if piece.continuous]:
            part = Blend(smooth, self.weights, mean.size)
            level = (q - atoms_below) * self._total[0] / part._total[0]
            guess = smooth[0].quantile_near(part.mean()[0], part.std()[0], level)

        def excess(rows: Array, x: Array) -> tuple[Array, Array]:
            law = self.take(rows)
            return law.cdf(x[None])[0] - q[rows], law.density(x[None])[0]

        return rising_root(excess, low, high, guess, 1e-6 * np.minimum(q, 1 - q))

    def truncated(self, limit: float) -> Array:
        law = self._in_one_row()
        return least_truncated_risk(law, limit, *law._landmarks(limit)).reshape(self.shape)

    def _landmarks(self, limit: float) -> tuple[Array, Array]:
        """Sorted points, (M, R), that span each law; and the width of its finest detail."""
        marks, atoms, finest = [], [], np.full(self.shape[1], np.inf)
        full = (1, self.weights.shape[1], self.shape[1])
        for piece in self.pieces:
            centres, widths, weights = (
                np.broadcast_to(field, full)[0]
                for field in (piece.mean(), piece.std(), piece.weight * self.weights[..., None])
            )
            if not piece.continuous and (centres == centres[0]).all():
                # One atom gives the risk three kinks, and with those marked it adds no detail.
                sides = limit * np.array([-1, 1])[:, None] * [1 - 1e-9, 1 + 1e-9]
                atoms += [centres[0] + sides.reshape(4, 1)]
            else:
                # A law that is pressed against an end of its range has detail of every size.
                room = np.minimum(centres - piece.lowest, piece.highest - centres)
                detail = np.where(room > 2 * widths, widths / 2, 0)
                finest = np.minimum(finest, detail.min(axis=0, where=weights > 0, initial=np.inf))
            if piece.continuous:
                marks += [(centres - 3 * widths).min(axis=0), (centres + 3 * widths).max(axis=0)]
            else:
                heaviest = np.take_along_axis(centres, weights.argmax(axis=0)[None], axis=0)[0]
                marks += [centres.min(axis=0), centres.max(axis=0)]
                atoms += [np.nextafter(heaviest, -np.inf), heaviest]
        # Half a limit outside, the slope points inward even where X has no spread at all.
        ends = np.min(marks, axis=0) - limit / 2, np.max(marks, axis=0) + limit / 2
        bulk = self.mean() + self.std() * np.linspace(-2, 2, 5)[:, None]
        return np.sort(np.vstack([*ends, *atoms, bulk]), axis=0), finest
