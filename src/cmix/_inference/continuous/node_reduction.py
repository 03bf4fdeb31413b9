"""A few of a rule's nodes, reweighted to give the same averages."""

from collections.abc import Callable, Mapping

import numpy as np

from cmix._inference.continuous.accuracy import resample
from cmix._typing import Array

Terms = Callable[[Mapping[str, Array]], Array]  # F functions at K members, as (F, K)
Subset = tuple[Array, Array]  # some of the nodes, and their new weights

_CANDIDATES = 1500
_INFLUENTIAL = 500
_MOST_NODES = 160
_FREE_NODES = 10  # cost next to nothing, so they may go well beyond tol
_BLOCK = 512
_FAINTEST = 1e-6  # the least weight of a direction, so that rounding does not hide it


def reduce_nodes(
    terms: Terms, members: Mapping[str, Array], mass: Array, tol: float, budget: float = np.inf
) -> list[Subset]:
    """Three small rules with about the whole's averages of `terms`, the finest first; or none.

    The terms are samples of a smooth family of functions, so a few combinations span them all, and
    non-negative least squares matches those with as many nodes. The two coarse rules match the even
    terms, until that extends to the odd ones within tol / 4. The fine one matches all, and closer.
    The search stops before it has cost about as much as `budget` terms.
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
    fitted, floor = np.arange(len(wanted)) % 2 == 0, 4 * tol
    most = int(min(_MOST_NODES, len(candidates) / 2, max(_FREE_NODES, 8 * budget / sample.size)))
    rng = np.random.default_rng(0)
    span.extend(fitted, tol / 100, min(_FREE_NODES, most - 2))
    while True:
        span.extend(fitted, floor, most)
        coarse = _matching(span, root, np.ones(len(root)))
        errors = abs(np.einsum("fk,k->f", centred[:, coarse[0]], coarse[1]))
        if errors.max() <= tol / 4 or len(span.pivots) >= most or floor < tol / 100:
            break
        if errors[fitted].max() > tol / 8 or fitted.mean() > 0.7:
            floor /= 3
        else:
            fitted[np.argsort(-errors)[: 1 + len(errors) // 20]] = True
    if np.median(errors) > tol:
        return []
    other = _matching(span, root, rng.random(len(root)) ** 4)
    span.extend(True, 1e-6 * tol, len(span.pivots) + 2)
    span.extend(True, floor / 4, most + most // 2)
    rules = [_matching(span, root, rng.random(len(root)) ** 2), coarse, other]
    return [(candidates[kept], w) for kept, w in rules] if all(k.size for k, _ in rules) else []


def _matching(span: "Span", root: Array, appeal: Array) -> Subset:
    """Few nodes under which the span averages to 0. Those of more `appeal` are tried first."""
    from scipy.optimize import nnls

    # Where no weights match all directions, the faint ones must be those that give way.
    sizes = np.clip([1, *span.lengths], _FAINTEST, 1)[:, None]
    basis = np.array([root, *span.directions]) * sizes * appeal
    try:
        found = nnls(basis, np.eye(len(basis))[0], maxiter=50 * len(basis))[0] * root * appeal
    except RuntimeError:  # it did not settle
        found = 0 * root
    kept = np.flatnonzero(found)
    return kept, found[kept] / found.sum()


def wide_sample(mass: Array, count: int = _CANDIDATES) -> tuple[Array, Array]:
    """Nodes that reach far into the tails, and the roots of the weights that they stand for."""
    chosen, shares = resample(mass**0.25, count)
    weights = mass[chosen] ** 0.75 * shares
    return chosen, np.sqrt(weights / weights.sum())


def skeleton(sample: Array, root: Array, tol: float) -> tuple[list[int], list[int]]:
    """A few rows of terms at a `wide_sample` that span all rows, and fewer such columns."""
    rows, columns = Span(sample * root), Span((sample * root).T)
    columns.extend(True, tol / 30, len(sample))
    rows.extend(True, tol / 1000, 2 * len(columns.pivots))
    return rows.pivots, columns.pivots


def spanning(terms: Array) -> Array:
    """Rows of a table that span all its rows."""
    span = Span(terms)
    span.extend(True, 0.0, terms.shape[1] - 1)
    return np.array(span.pivots or [0])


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
        self.lengths: list[float] = []  # of the remainders that gave them
        self.pivots: list[int] = []

    def extend(self, allowed: Array | bool, floor: float, most: int) -> None:
        """Goes on until no allowed row has a remainder longer than `floor`."""
        while len(self.pivots) < most:
            squares = np.einsum("fk,fk->f", self.remainders, self.remainders) * allowed
            pivot = int(squares.argmax())
            if not squares[pivot] > floor**2:
                return
            self.lengths.append(np.sqrt(squares[pivot]))
            direction = self.remainders[pivot] / self.lengths[-1]
            self.remainders -= np.einsum("fk,k->f", self.remainders, direction)[:, None] * direction
            self.directions.append(direction)
            self.pivots.append(pivot)
