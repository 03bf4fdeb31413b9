"""A few of a rule's nodes, reweighted to give the same averages."""

from collections.abc import Callable, Mapping

import numpy as np

from cmix._typing import Array
from cmix.weighing.continuous.accuracy import resample

Terms = Callable[[Mapping[str, Array]], Array]  # F functions at K members, as (F, K)
Rule = tuple[Array, Array]  # some of the nodes, and their new weights

_CANDIDATES = 1500
_INFLUENTIAL = 500
_MOST_NODES = 400
_FREE_NODES = 10  # cost next to nothing, so they may go well beyond tol
_BLOCK = 512


def thin(terms: Terms, members: Mapping[str, Array], mass: Array, tol: float) -> list[Rule]:
    """Two small rules whose averages of `terms` are within tol / 2 of the whole's; or none.

    The terms are samples of a smooth family of functions, so a few combinations span them all, and
    non-negative least squares matches those with as many nodes. The odd terms are held back to
    check that the match extends to the rest of the family. A few that fail may join the others.
    """
    candidates, root = wide_sample(mass)
    wanted = None
    if len(candidates) < len(mass):
        # A light node may carry much of an average, and then no others can stand in for it.
        wanted, influence = averages(terms, members, mass)
        extra = np.setdiff1d(np.argsort(-influence, kind="stable")[:_INFLUENTIAL], candidates)
        candidates, root = np.append(candidates, extra), np.append(root, np.sqrt(mass[extra]))
    sample = terms({name: column[candidates] for name, column in members.items()})
    if wanted is None:
        wanted = np.einsum("fk,k->f", sample, mass)
    centred = sample - wanted[:, None]
    span = Span(centred * root)
    fitted, floor = np.arange(len(wanted)) % 2 == 0, 8 * tol
    span.extend(fitted, tol / 15, _FREE_NODES)
    while floor > tol / 500 and fitted.mean() < 0.7:
        span.extend(fitted, floor, _MOST_NODES)
        if len(span.pivots) >= min(_MOST_NODES, len(candidates) / 4):
            break
        basis, rules, appeal = np.array([root, *span.directions]), [], np.ones(len(root))
        for _ in range(2):
            kept, found = _matching(basis * appeal, root * appeal)
            errors = abs(np.einsum("fk,k->f", centred[:, kept], found))
            if not (kept.size and errors.max() <= tol / 2):
                break
            rules.append((candidates[kept], found))
            appeal[kept] = 1e-3  # the second rule takes these nodes only if it must
        else:
            return rules
        if not kept.size or errors[fitted].max() > tol / 4:
            floor /= 3
        else:
            fitted[np.argsort(-errors)[: 1 + len(errors) // 50]] = True
    return []


def _matching(basis: Array, root: Array) -> Rule:
    """Few nodes, with weights under which the basis averages to its first unit vector."""
    from scipy.optimize import nnls

    try:
        found = nnls(basis, np.eye(len(basis))[0], maxiter=50 * len(basis))[0] * root
    except RuntimeError:  # it did not settle
        found = 0 * root
    kept = np.flatnonzero(found)
    return kept, found[kept] / found.sum()


def wide_sample(mass: Array) -> tuple[Array, Array]:
    """Nodes that reach far into the tails, and the roots of the weights that they stand for."""
    chosen, shares = resample(mass**0.25, _CANDIDATES)
    weights = mass[chosen] ** 0.75 * shares
    return chosen, np.sqrt(weights / weights.sum())


def skeleton(sample: Array, root: Array, tol: float) -> tuple[list[int], list[int]]:
    """A few rows of terms at a `wide_sample` that span all rows, and fewer such columns."""
    rows, columns = Span(sample * root), Span((sample * root).T)
    columns.extend(True, tol / 30, len(sample))
    rows.extend(True, tol / 1000, 2 * len(columns.pivots))
    return rows.pivots, columns.pivots


def averages(terms: Terms, members: Mapping[str, Array], mass: Array) -> tuple[Array, Array]:
    """Σ mass · terms, a block of members at a time; and each node's mass · its largest term²."""
    total, influence = np.zeros(1), mass.copy()
    for start in range(0, len(mass), _BLOCK):
        some = slice(start, start + _BLOCK)
        block = terms({name: column[some] for name, column in members.items()})
        total = total + np.einsum("fk,k->f", block, mass[some])
        influence[some] *= np.square(block).max(axis=0)
    return total, influence


class Span:
    """Gram and Schmidt's process on some rows, always taking the longest remainder next."""

    def __init__(self, rows: Array) -> None:
        self.remainders = rows.copy()
        self.directions: list[Array] = []
        self.pivots: list[int] = []

    def extend(self, allowed: Array | bool, floor: float, most: int) -> None:
        """Goes on until no allowed row has a remainder longer than `floor`."""
        while len(self.pivots) < most:
            squares = np.einsum("fk,fk->f", self.remainders, self.remainders) * allowed
            pivot = int(squares.argmax())
            if not squares[pivot] > floor**2:
                return
            direction = self.remainders[pivot] / np.sqrt(squares[pivot])
            self.remainders -= np.einsum("fk,k->f", self.remainders, direction)[:, None] * direction
            self.directions.append(direction)
            self.pivots.append(pivot)
