"""The laws from which a family builds P(X | y). Their parameters are arrays that broadcast.

A conditional law is a list of pieces. Their weights sum to 1, or to 0 where a member does not
allow the reading.
"""

import math
from itertools import pairwise

import numpy as np

from cmix._typing import Array, Generator, Real
from cmix.pieces.base import Piece
from cmix.pieces.continuous import Beta, Gamma, Normal
from cmix.pieces.discrete import Atoms, Binomial, Point

__all__ = [
    "Atoms",
    "Beta",
    "Binomial",
    "Gamma",
    "Normal",
    "Piece",
    "Point",
    "draw",
    "log_density",
    "scalar_pieces",
]


def scalar_pieces(pieces: list[Piece]) -> list[Piece]:
    """The same law with no `Atoms`, no empty piece, and no continuous piece of width 0."""
    plain: list[Piece] = []
    for piece in pieces:
        if isinstance(piece, Atoms):
            plain += piece.points()
        elif piece.continuous and np.any(collapsed := piece.std() == 0):
            plain.append(Point(piece.mean(), piece.weight * collapsed))
            if not np.all(collapsed):
                plain.append(_without(piece, collapsed))
        else:
            plain.append(piece)
    return [piece for piece in plain if np.any(piece.weight)] or plain[:1]


def _without(piece: Piece, hidden: Array | bool) -> Piece:
    """The piece with no weight in some places. They copy another's parameters, for its units."""
    fields = np.broadcast_arrays(hidden, *vars(piece).values())
    donor = np.unravel_index(fields[0].argmin(), fields[0].shape)
    rest = type(piece)(*(np.where(hidden, field[donor], field) for field in fields[1:]))
    rest.weight = piece.weight * np.logical_not(hidden)
    return rest


def log_density(pieces: list[Piece], x: Real, at_atom: Array | bool = False) -> Array:
    """ln P(x | y) under each member: a mass where it has one or `at_atom`, else a density."""
    terms: dict[bool, Real] = {False: -math.inf, True: -math.inf}
    for piece in scalar_pieces(pieces):
        term = piece.log_density(x) + np.log(piece.weight)
        terms[piece.continuous] = np.logaddexp(terms[piece.continuous], term)
    return np.where(at_atom | (terms[False] > -math.inf), terms[False], terms[True])


def draw(pieces: list[Piece], shape: tuple[int, ...], rng: Generator) -> Array:
    """One X from each conditional law, or NaN where its weights are all 0."""
    if len(pieces) == 1 and isinstance(pieces[0], Atoms):
        return pieces[0].draw(shape, rng)
    first, *others = scalar_pieces(pieces)
    drawn, left = first.draw(shape, rng), rng.random(shape) if others else 0.0
    for earlier, piece in pairwise([first, *others]):
        left -= earlier.weight
        # Rounding may leave a little over, which must not go to a piece of no weight.
        drawn = np.where((left >= 0) & (piece.weight > 0), piece.draw(shape, rng), drawn)
    allowed = sum((piece.weight for piece in others), first.weight) > 0
    return np.broadcast_to(drawn if np.all(allowed) else np.where(allowed, drawn, math.nan), shape)
