"""Step 3: averages over weighted members at many rows, in blocks of bounded size."""

import enum
import math
from collections.abc import Callable, Mapping
from types import SimpleNamespace

import numpy as np

from cmix._data.summaries import CLEAN, pick
from cmix._decision.laws import Blend, Law, law_of
from cmix._decision.laws.base import Kind
from cmix._decision.laws.random_atom import MovingAtom, split_atom
from cmix._extremes import least
from cmix._inference.members import Weights
from cmix._lazy import once
from cmix._typing import Array, Real, Rows, Theta
from cmix.families.base import Family
from cmix.pieces import Piece

_BLOCK = 2**14  # terms of a conditional law at a time; larger temporaries fault in fresh pages

Statistic = Callable[..., Array]  # of a Law, and of the rows' CLEAN if they have one


class Need(enum.Enum):
    """What will be averaged over the members."""

    MEANS = enum.auto()  # with standard deviations, null probabilities and false sign rates
    CDFS = enum.auto()
    PREDICTIONS = enum.auto()

    @classmethod
    def of(cls, kind: Kind) -> "Need":
        """What a statistic of this kind needs, unless it is itself a cdf or a prediction."""
        return cls.CDFS if kind == "root" else cls.MEANS


class Members:
    """U sets of K weighted members of a family. Each parameter broadcasts to (U, K).

    An `atom` takes the place of the members' own atoms at a continuous parameter. Quantiles
    may be off by `slack`, in probability.
    """

    def __init__(
        self,
        family: Family,
        values: Mapping[str, Array],
        weights: Array,
        atom: MovingAtom | None = None,
        slack: float = 0.0,
    ) -> None:
        self.slack = slack
        self.family, self.values, self.weights, self.atom = family, values, weights, atom

    @classmethod
    def of(cls, family: Family, posterior: Weights) -> "Members":
        """The members of a posterior, without those that no sequence gives any weight."""
        values, weights = posterior.members, posterior.weights
        if weights.shape[1] > 64 and not (least(weights) or (used := weights.any(axis=0)).all()):
            values = {name: array.compress(used, axis=1) for name, array in values.items()}
            weights = weights.compress(used, axis=1)
        return cls(family, values, weights)

    @once
    def thinned(self) -> dict[int, tuple[object, "list[Members]"]]:
        """The last thinnings, with what they were made for: an interval, for one, asks twice."""
        return {}

    def take(self, sets: Array | slice) -> "Members":
        return Members(
            self.family, pick(self.values, sets), self.weights[sets], self.atom, self.slack
        )

    def arguments(self, rows: Mapping[str, Array]) -> tuple[Theta, Rows]:
        """`theta` and `rows` for the family's formulas, broadcasting to (U, K, R)."""
        theta = self.family.complete(
            {name: array[..., None] for name, array in self.values.items()}
        )
        return theta, SimpleNamespace(**{name: column[:, None] for name, column in rows.items()})

    def law(self, rows: Mapping[str, Array], length: int) -> Law:
        if self.atom is None:
            pieces = self.family.conditional(*self.arguments(rows))
            return law_of(pieces, self.weights, length, self.slack)
        name, skeleton, _ = self.atom
        masses = Members(self.family, skeleton, self.weights)._split(name, rows)[0]
        random_atom = self.atom.piece(np.broadcast_to(masses, (*skeleton[name].shape, length)))
        return Blend([*self._split(name, rows)[1], random_atom], self.weights, length, self.slack)

    def _split(self, name: str, rows: Mapping[str, Array]) -> tuple[Real, list[Piece]]:
        theta, columns = self.arguments(rows)
        return split_atom(self.family.conditional(theta, columns), getattr(theta, name))

    def evaluate(self, statistic: Statistic, rows: Mapping[str, Array]) -> Array:
        """Step 3: a statistic of X's law at each row, (U, R). Rows broadcast to (U, R)."""

        def on_block(members: Members, rows: Mapping[str, Array], length: int) -> Array:
            law = members.law(rows, length)
            return statistic(law, rows[CLEAN]) if CLEAN in rows else statistic(law)

        return self._in_blocks(on_block, rows, self._law_terms)

    def predictive(self, rows: Mapping[str, Array]) -> Array:
        """The probability or density of each row, (U, R)."""

        def on_block(members: Members, rows: Mapping[str, Array], length: int) -> Array:
            terms = np.exp(self.family.log_likelihood(*members.arguments(rows)))
            weights = members.weights[..., None]
            return np.broadcast_to(
                np.where(weights > 0, weights * terms, 0).sum(axis=1), (len(weights), length)
            ).copy()

        return self._in_blocks(on_block, rows, lambda _: self.weights.shape[1])

    def _law_terms(self, rows: Mapping[str, Array]) -> int:
        """How many numbers one row's law takes while it is built."""
        if self.family.alphabet is not None:
            return self.weights.shape[1] * self.family.alphabet.size
        ends = np.array([rows["y"][0].argmin(), rows["y"][0].argmax()])
        law = self.take(slice(1)).law(pick(rows, slice(1), ends), 2)
        pieces = len(law.pieces) if isinstance(law, Blend) else 0
        return self.weights.shape[1] * -(-pieces // 4)

    def _in_blocks(
        self,
        on_block: Callable[["Members", Mapping[str, Array], int], Array],
        rows: Mapping[str, Array],
        terms_per_row: Callable[[Mapping[str, Array]], int],
    ) -> Array:
        sets, length = len(self.weights), 0
        for column in rows.values():
            length = max(length, column.shape[1])
        letters = 1 if self.family.alphabet is None else self.family.alphabet.size
        if self.weights.size * length * letters <= 2 * _BLOCK:
            return on_block(self, rows, length)
        terms = terms_per_row(rows)
        row_step = min(length, _rows_per_block(terms))
        if sets == 1 and row_step == length:
            return on_block(self, rows, length)
        shared = letters > 1 and all(len(a) == 1 for a in (*self.values.values(), *rows.values()))
        per_set = row_step * (letters if shared else terms or 1)
        per_set += 0 if terms else self.weights.shape[1]
        set_step = math.ceil((16 if shared or not terms else 2) * _BLOCK / per_set)
        results = np.empty((sets, length))
        for start in range(0, sets, set_step):
            some_sets = slice(start, start + set_step)
            members = self.take(some_sets)
            for first in range(0, length, row_step):
                block = some_sets, slice(first, first + row_step)
                results[block] = on_block(members, pick(rows, *block), results[block].shape[1])
        return results


def _rows_per_block(terms: int) -> int:
    if not terms:
        return 4 * _BLOCK
    # Rows lie on the last axis, and NumPy is slow along a short one.
    return max(1, _BLOCK // terms, min(16, 16 * _BLOCK // terms))
