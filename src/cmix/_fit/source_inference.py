"""The law of a new X under a family that has no reading which says nothing."""

import math
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Self

import numpy as np

from cmix import channels
from cmix._data.checks import complete_columns
from cmix._data.summaries import CLEAN
from cmix._decision.averaging import Members, Statistic
from cmix._decision.laws import Blend, Law
from cmix._errors import ConvergenceError
from cmix._information.reading_law import Design, reading_law
from cmix._mixture.interface import Query
from cmix._mixture.mixture import Mixture
from cmix._mixture.refinement.test_functions import row_count
from cmix._typing import Array, Generator, Named, Real
from cmix.families.compound import Compound
from cmix.pieces import Atoms, Binomial, Piece, Point

_NEGLIGIBLE = 1e-10
_TERMS = 2**20  # at a time
_MOST_SPLITS = 2**12


class SourceInference:
    """One sequence's mixture as an `Inference` whose law of X is the source's, at any row.

    A compound's source is read through noise of infinite width. For any other family, X's law is
    summed over all the readings that each member may give.
    """

    which = null = None

    def __init__(self, mixture: Mixture, columns: Mapping[str, object]) -> None:
        self.family, self.summary = mixture.family, mixture.summary
        self.method, self.tol, self.accuracy = mixture.method, mixture.tol, mixture.accuracy
        self.plan = mixture.plan._replace(smooth=False)
        self.members = Members.of(mixture.family, mixture.posterior)
        self.weights = self.members.weights
        self.columns = complete_columns(mixture.family.columns, columns)
        if any(map(np.ndim, self.columns.values())):
            raise ValueError("source() takes one number for each of this family's kinds of data")

    def refine(self, query: Query) -> Self:
        return self

    def single(self, sequence: int) -> Self:
        return self

    def evaluate(self, statistic: Statistic, rows: Named) -> Array:
        length = row_count(rows)
        clean = {CLEAN: rows[CLEAN]} if CLEAN in rows else {}
        if type(self.family) is Compound:
            silent = {"y": np.zeros((1, length)), "se": np.full((1, 1), math.inf)}
            return _through_normal_noise(self.family, self.members).evaluate(
                statistic, silent | clean
            )
        if not clean:
            return statistic(self._law(1)).repeat(length, axis=1)
        parts = np.array_split(clean[CLEAN], 1 + length * self._terms[1].size // _TERMS, axis=1)
        return np.hstack([statistic(self._law(x.size), x) for x in parts if x.size])

    def draw(self, rows: Named, out: Array, rng: Generator) -> None:
        chosen = rng.choice(self.weights.size, out.size, p=self.weights[0] / self.weights.sum())
        for k in np.unique(chosen):
            places = np.flatnonzero(chosen == k)
            theta = self.family.complete(self._member(k))
            columns = {name: np.asarray(value, float) for name, value in self.columns.items()}
            out.flat[places] = self.family.draw(theta, places.shape, rng, **columns)[0]

    def _member(self, k: int) -> dict[str, Array]:
        return {name: values[0, k] for name, values in self.members.values.items()}

    def _law(self, length: int) -> Law:
        pieces, weights = self._terms
        whole = all(isinstance(piece, Binomial) for piece in pieces)
        return (_Counts if whole else Blend)(pieces, weights, length)

    @cached_property
    def _terms(self) -> tuple[list[Piece], Array]:
        """X's laws under each member at each of its readings, as one mixture's terms."""
        family = self.family
        if family.replicates:
            raise ValueError("source() cannot sum over replicates; compose a source and a channel")
        design, terms, weights = Design(family, family, self.columns), [], []
        for k in np.flatnonzero(self.weights[0] > _NEGLIGIBLE):
            y, mass = _readings(design, member := self._member(int(k)))
            keep = abs(mass) * self.weights[0, k] > _NEGLIGIBLE / 1e4
            terms.append((family.conditional(*design.arguments(member, y[keep])), keep.sum()))
            weights.append(mass[keep] * self.weights[0, k])
        if family.alphabet is not None:
            return _tabulated(family.alphabet, terms, weights), np.ones((1, 1))
        return _joined(terms), np.concatenate(weights)[None]


class _Counts(Blend):
    """Binomial pieces, whose quantiles are quicker found by bisection than from a table."""

    def quantile(self, q: Real) -> Array:
        most = max(np.max(piece.trials) for piece in self.pieces if isinstance(piece, Binomial))
        low, high = np.full(self.shape, -1.0), np.full(self.shape, float(most))
        while (high - low > 1).any():
            middle = np.ceil((low + high) / 2)
            enough = self.cdf(middle) >= q * (1 - 1e-12)
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        return high


def _through_normal_noise(family: Compound, members: Members) -> Members:
    other = Compound(family.source, channels.Normal())
    names = {own: name for name, own in other._names.items() if own[0] == "source"}
    values = {
        names[own]: members.values[name]
        for name, own in family._names.items()
        if own in names and name in members.values
    }
    return Members(other, values, members.weights)


def _readings(design: Design, member: Mapping[str, Array]) -> tuple[Array, Array]:
    """Readings and their masses, so close together that X's laws at neighbours overlap."""
    law = reading_law(design, member)
    if not (design.family.columns["y"].domain.whole or design.family.alphabet is not None):
        pieces = design.family.conditional(*design.arguments(member, law.y))
        moves = 0.0
        for piece in (piece for piece in pieces if piece.continuous):
            mean, sd = (_along(field, law.y.size) for field in (piece.mean(), piece.std()))
            moves = np.fmax(moves, abs(np.diff(mean)) / np.where(sd[1:] > 0, sd[1:], np.nan))
        distance = np.r_[0, np.cumsum(moves * (law.mass[1:] > _NEGLIGIBLE))]
        marks = np.arange(0, distance[-1], max(4, distance[-1] / _MOST_SPLITS))
        law = reading_law(design, member, np.interp(marks, distance, law.y).tolist())
    if not law.is_complete(1e-6):
        raise ConvergenceError(
            f"the readings' law under {type(design.family).__name__} could not be summed, so the "
            "law of a new X is unknown; check the family's log_likelihood against its draw"
        )
    return law.y, law.mass


def _along(field: Real, size: int) -> Array:
    return np.broadcast_to(field, (1, 1, size))[0, 0]


def _tabulated(
    alphabet: Array, terms: list[tuple[list[Piece], int]], weights: list[Array]
) -> list[Piece]:
    masses = np.zeros(alphabet.size)
    for (pieces, size), mass in zip(terms, weights, strict=True):
        if len(pieces) == 1 and isinstance(pieces[0], Atoms):
            table = np.broadcast_to(pieces[0].probabilities, (1, 1, size, alphabet.size))[0, 0]
            masses += np.einsum("r,ra", mass / table.sum(axis=1), table)
        else:
            law = Blend(pieces, np.ones((1, 1)), size)
            masses += [(law.pmf(value)[0] * mass).sum() for value in alphabet]
    return [Point(float(value), mass) for value, mass in zip(alphabet, masses, strict=True)]


def _joined(terms: list[tuple[list[Piece], int]]) -> list[Piece]:
    """Each piece's fields under all members and at all readings, along the axis of members."""
    lined = [
        [
            part.map(partial(_along, size=size))
            for piece in pieces
            for part in (piece.points() if isinstance(piece, Atoms) else [piece])
        ]
        for pieces, size in terms
    ]
    return [
        type(alike[0])(
            *(
                np.concatenate(f)[None, :, None]
                for f in zip(*(vars(p).values() for p in alike), strict=True)
            )
        )
        for alike in zip(*lined, strict=True)
    ]
