"""Checks of a user's own family, whose slips would give obscure errors or wrong numbers."""

import numpy as np

from cmix._typing import Rows, Theta
from cmix.families.base import Family
from cmix.pieces import Atoms, Piece, scalar_pieces


def is_built_in(family: object) -> bool:
    """Whether its formulas are cmix's own, which those of a user's subclass may not be."""
    return type(family).__module__.startswith("cmix.")


def check_formulas(family: Family, theta: Theta, rows: Rows) -> None:
    """Tries the formulas on one member and a few rows, whose columns are (1, 1, R)."""
    name, terms = type(family).__name__, family.log_likelihood(theta, rows)
    if np.ndim(terms) != rows.y.ndim:
        raise ValueError(
            f"{name}.log_likelihood gave shape {np.shape(terms)} for readings of shape "
            f"{rows.y.shape}; return one term for each, and leave the sum to cmix"
        )
    pieces = family.conditional(theta, rows)
    if not (isinstance(pieces, list | tuple) and all(isinstance(p, Piece) for p in pieces)):
        raise TypeError(
            f"{name}.conditional must return a list of pieces from cmix.pieces, as in "
            "[Normal(centre, sd)]"
        )
    for piece in pieces:
        if isinstance(piece, Atoms) and piece.probabilities.shape[-1:] != piece.values.shape:
            raise ValueError(
                f"{name}.conditional gave Atoms with probabilities of shape "
                f"{piece.probabilities.shape}; put the {piece.values.size} values on the last axis"
            )
    allowed, total = np.isfinite(terms), np.zeros(np.shape(terms))
    for piece in scalar_pieces(list(pieces)):
        total = total + piece.weight
        if np.any(allowed & ((piece.weight < 0) | (piece.weight > 0) & (piece.std() < 0))):
            raise ValueError(
                f"{name}.conditional gave a {type(piece).__name__} piece with a negative weight or "
                "spread; check its arguments"
            )
    if (wrong := total[allowed & (np.abs(total - 1) > 1e-6)]).size:
        raise ValueError(
            f"{name}.conditional gave probabilities that sum to {wrong[0]:.6g}, not 1; weigh each "
            "piece by its probability given the reading"
        )
