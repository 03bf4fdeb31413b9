"""A likelihood of many rows from a few of them, where an integral asks for very many members.

Over a posterior, the rows' terms are much alike as functions of the member, so some dozens span
their sum. Two such combinations are fitted to different members at which all rows were weighed.
Wherever they disagree, all rows decide, and those members serve the next fit.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from cmix._inference.continuous.node_reduction import wide_sample
from cmix._inference.members import Likelihood
from cmix._typing import Array, Named

_LESSON, _MOST_KNOWN = 320, 1024  # members: between two fits, and in all
_FIT = 3e7  # about the nanoseconds that one takes
_MOST_ROWS = 100  # of one combination
_WIDENING, _CHECKED = 64, 96  # members
_FAILURES = 3  # fits that may be in vain
_BULK, _DEEP = 6, 70  # in nats below the top: where errors start to matter less, and hardly do
_ROUGHEST = 0.03  # in nats, above that depth
_ROUNDING = 1e-13  # of a row's terms


class RowTerms(Protocol):
    """Some of a likelihood's rows, which are as varied as all."""

    cost: float  # of all rows at one member, in nanoseconds

    @property
    def size(self) -> int: ...

    def __call__(self, members: Named, which: Array) -> Array:
        """The log-likelihoods of these rows, as (rows, members)."""

    def widened(self, members: Named) -> "RowTerms":
        """These rows, and then more that span all rows' terms at some members."""


class _Combinations(NamedTuple):
    rows: Array
    weights: Array  # (2, rows)
    constants: Array  # (2, 1)


class RowReduction:
    """Serves one integral. Errors stay well below `tol` wherever the posterior has mass."""

    def __init__(self, exact: Callable[[Named], Array], terms: RowTerms, tol: float) -> None:
        self.exact, self.terms, self.tol = exact, terms, tol
        self.combinations: _Combinations | None = None
        self.top, self.failures, self.used = -math.inf, 0, False
        self._lessons: list[tuple[Named, Array, Array]] = []  # members, likelihoods and priors
        self._known: list[Array] = []  # their rows' terms, and then those two
        self._fresh = self._fits = 0

    @classmethod
    def of(cls, likelihood: Likelihood, tol: float) -> "RowReduction | None":
        """For a likelihood that has `row_terms`."""
        terms = getattr(likelihood, "row_terms", None)
        return cls(lambda members: likelihood(members)[0], terms, tol) if terms else None

    def held(self, members: Named, weights: Array, found: Array) -> bool:
        """Whether all rows bear out what was found, at a sample of a posterior's members."""
        if not self.used:
            return True
        lit = np.flatnonzero(weights)
        chosen, root = wide_sample(weights[lit], _CHECKED)
        chosen = lit[chosen]
        errors = self.exact(_take(members, chosen)) - found[chosen]
        return bool(np.hypot.reduce(errors * root) <= self.tol / 4)

    def __call__(self, members: Named, log_prior: Array) -> Array:
        """The log-likelihood; anything where `log_prior` is −inf."""
        results, left = np.zeros(log_prior.size), np.flatnonzero(log_prior > -np.inf)
        while left.size:
            due = max(_LESSON, int(_FIT / self.terms.cost)) * 2 ** (self._fits // 2)
            if self._fresh >= due and left.size > _LESSON // 2 and self.failures < _FAILURES:
                self._learn()
            if self.combinations:
                results[left], good = self._estimates(_take(members, left), log_prior[left])
                left = left[~good]
            step = left.size // max(due - self._fresh, _LESSON) if self.failures < _FAILURES else 0
            some, left = left[:: max(step, 1)], np.delete(left, np.s_[:: max(step, 1)])
            if some.size:
                results[some] = found = self.exact(taken := _take(members, some))
                self.top = max(self.top, np.fmax.reduce(found + log_prior[some]))
                if self.failures < _FAILURES:
                    self._lessons.append((taken, found, log_prior[some]))
                    self._fresh += some.size
        return results

    def _allowances(self, heights: Array) -> Array:
        depths = self.top - heights
        near = self.tol / 4 * np.exp((depths - _BULK).clip(0, _DEEP) / 2)
        return np.minimum(near, _ROUGHEST) + (depths - _DEEP).clip(0) / 10

    def _estimates(self, members: Named, log_prior: Array) -> tuple[Array, Array]:
        """The log-likelihoods, and whether each is good enough."""
        assert self.combinations
        rows, weights, constants = self.combinations
        first, second = np.einsum("cr,rk->ck", weights, self.terms(members, rows)) + constants
        heights = np.maximum(first, second) + log_prior
        good = (abs(first - second) < self._allowances(heights)) & (heights < self.top + 1)
        self.used |= bool(good.any())
        return (first + second) / 2, good

    def _learn(self) -> None:
        """From the members at which all rows were weighed since the last time."""
        each, *columns = zip(*self._lessons, strict=True)
        some = np.s_[:: -(-self._fresh // (2 * _LESSON))]
        members = {name: np.concatenate([own[name] for own in each])[some] for name in each[0]}
        found, log_prior = (np.concatenate(column)[some] for column in columns)
        self._lessons, self._fresh, self._fits = [], 0, self._fits + 1
        if self._fit(members, found, log_prior):
            return
        self.failures += 1
        # Rare rows, such as outliers, may be unlike all that were tried.
        if (
            self.failures == 1
            and (near := np.flatnonzero(found + log_prior > self.top - _DEEP)).size
        ):
            self.terms, self._known = (
                self.terms.widened(_take(members, near[:: -(-near.size // _WIDENING)])),
                [],
            )
            self.failures += not self._fit(members, found, log_prior)

    def _fit(self, members: Named, found: Array, log_prior: Array) -> bool:
        table = np.vstack([self.terms(members, np.arange(self.terms.size)), found, log_prior])
        table = np.hstack([*self._known, table[:, np.isfinite(table).all(axis=0)]])
        if (count := table.shape[1]) > _MOST_KNOWN:
            table = table[:, np.arange(_MOST_KNOWN) * count // _MOST_KNOWN]
        self._known = [table]
        halves = np.random.default_rng(0).permutation(table.shape[1]) % 2 == 0
        both = []
        for half in (table[:, halves], table[:, ~halves]):
            precisions = 1 / self._allowances(half[-2] + half[-1])
            if (combination := _combination(half[:-2], half[-2], precisions)) is None:
                return False
            both.append(combination)
        weights = np.array(both)
        rows = np.flatnonzero(weights[:, 1:].any(axis=0))
        self.combinations = _Combinations(rows, weights[:, 1 + rows], weights[:, :1])
        return True


def log_likelihoods(likelihood: Likelihood, members: Named, log_prior: Array, tol: float) -> Array:
    """At the nodes of a rule, to within what `tol` needs there."""
    if reduction := RowReduction.of(likelihood, tol):
        found = reduction(members, log_prior)
        if reduction.held(members, np.exp(found + log_prior - reduction.top), found):
            return found
    return np.asarray(likelihood(members)[0])


def _combination(terms: Array, wanted: Array, precisions: Array) -> Array | None:
    """A constant and weights for a few of the terms, by forward selection; None if none do."""
    remainders = np.vstack([np.ones(wanted.size), terms]) * precisions
    floors = _ROUNDING**2 * np.einsum("rk,rk->r", remainders, remainders)
    pivots: list[int] = []
    residual, loads, sizes = wanted * precisions, [], []
    for _ in range(min(_MOST_ROWS, wanted.size // 2)):
        squares = np.einsum("rk,rk->r", remainders, remainders)
        gains = np.einsum("rk,k->r", remainders, residual) ** 2 / (squares + floors)
        gains *= squares > floors
        pivot = int(gains.argmax()) if pivots else 0
        if pivots and (not gains[pivot] > 0 or abs(residual).max() < 0.03):
            break
        direction = remainders[pivot] / math.sqrt(squares[pivot])
        pivots.append(pivot)
        loads.append(np.einsum("rk,k->r", remainders, direction))
        sizes.append(np.einsum("k,k", residual, direction))
        remainders -= loads[-1][:, None] * direction
        residual = residual - sizes[-1] * direction
    if not (pivots and abs(residual).max() < 0.5):
        return None
    weights = np.zeros(len(remainders))
    for pivot, load, size in zip(pivots[::-1], loads[::-1], sizes[::-1], strict=True):
        weights[pivot] = (size - np.einsum("r,r", load, weights)) / load[pivot]
    return weights


def _take(members: Named, which: Array) -> Named:
    return {name: column[which] for name, column in members.items()}
