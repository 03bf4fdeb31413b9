"""An atom whose place has a continuous posterior, so that on average it has a density."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from cmix._core.curves import survey
from cmix._typing import Array, Real
from cmix.pieces import Piece, Point, scalar_pieces
from cmix.pieces.continuous import Surveyed


def split_atom(pieces: list[Piece], place: Real) -> tuple[Real, list[Piece]]:
    """The mass that the pieces put exactly on `place`, and the pieces without it."""
    mass: Real = 0.0
    rest = []
    for piece in scalar_pieces(pieces):
        if isinstance(piece, Point):
            there = piece.at == place
            mass, piece = mass + piece.weight * there, Point(piece.at, piece.weight * ~there)
        if np.any(piece.weight):
            rest.append(piece)
    return mass, rest


class Curves:
    """J functions, linear between the knots and level outside them. `heights` is (J, knots)."""

    def __init__(self, knots: Array, heights: Array) -> None:
        self.knots, self.heights = knots, heights

    @cached_property
    def _slopes(self) -> Array:
        return np.diff(self.heights) / np.diff(self.knots)

    @cached_property
    def bell(self) -> bool:
        """Whether their sum has a slope that rises and then falls, all but for rounding."""
        slope = self._slopes.sum(axis=0)
        return bool(abs(np.diff(slope, prepend=0, append=0)).sum() <= 2.001 * slope.max())

    @cached_property
    def _table(self) -> Array:
        strips = (self.heights[:, 1:] + self.heights[:, :-1]) / 2 * np.diff(self.knots)
        areas = np.hstack([np.zeros((len(strips), 1)), strips.cumsum(axis=1)])
        fields = self.heights[:, :-1], self._slopes, areas[:, :-1]
        return np.transpose(fields, (2, 0, 1)).copy()

    def survey(self, x: Real, coefficients: tuple[Real, ...]) -> Iterator[Array]:
        """A combination of them, each (1, 1, R), then its slope, then its integral."""
        shares = np.concatenate(coefficients)[:, 0]
        points = np.ascontiguousarray(x + np.zeros_like(coefficients[0]))
        found = survey(self.knots, self._table, shares, points.reshape(-1, shares.shape[1]))
        return iter(found.reshape(3, *points.shape))


class RandomAtom(Surveyed):
    """A law whose cdf at each row is a combination of shared curves."""

    def __init__(self, curves: Curves, weight: Real, centre: Real, sd: Real, *shares: Real) -> None:
        self.curves, self.shares = curves, shares
        self.weight, self.centre, self.sd = weight, centre, sd

    def map(self, change: Callable[[Real], Real]) -> Self:
        fields = self.weight, self.centre, self.sd, *self.shares
        return type(self)(self.curves, *map(change, fields))

    def mean(self) -> Real:
        return self.centre

    def std(self) -> Real:
        return self.sd

    def reach(self) -> Array:
        """How far it extends from its mean; infinite unless it is a bell."""
        low, high = self.curves.knots[[0, -1]]
        reach = np.maximum(self.centre - low, high - self.centre)
        return reach if self.curves.bell else reach + np.inf

    def survey(self, x: Real) -> Iterator[Real]:
        return self.curves.survey(x, self.shares)

    def sf(self, x: Real) -> Real:
        return 1 - self.cdf(x)


class MovingAtom(NamedTuple):
    """An atom at the parameter `name`.

    Its mass at any row and member is a combination of its masses at that row under the few members
    of the `skeleton`. So its cdf is the same combination of as many curves.
    """

    name: str
    skeleton: dict[str, Array]  # each (1, J)
    curves: Curves

    def piece(self, masses: Array) -> Piece:
        """From the skeleton's masses, (1, J, R)."""
        knots, heights = self.curves.knots, self.curves.heights
        middles, steps = (knots[1:] + knots[:-1]) / 2, np.diff(heights)
        origin, unit = middles[abs(steps[0]).argmax()], knots[-1] - knots[0]
        powers = np.einsum("jx,xp->pj", steps, np.vander((middles - origin) / unit, 3, True))
        weight, first, second = np.einsum("pj,ujr->pur", powers, masses)[:, :, None]
        weight = weight.clip(0)
        total = np.where(weight > 0, weight, np.inf)
        sd = unit * np.sqrt(np.maximum(second / total - (first / total) ** 2, 1e-32))
        shares = (masses / total).swapaxes(0, 1)[:, :, None]
        return RandomAtom(self.curves, weight, origin + unit * first / total, sd, *shares)
