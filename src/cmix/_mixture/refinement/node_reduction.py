"""Step 3 on many rows, by a few members in place of many.

Small rules are made once. They are compared at every row, and where they differ all members decide.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from cmix._data.summaries import CLEAN, pick
from cmix._decision.averaging import Members, Need
from cmix._decision.laws import Kind, Law
from cmix._inference import integrator
from cmix._mixture.interface import Query
from cmix._mixture.refinement.error_scales import ErrorScale, least_unit
from cmix._mixture.refinement.test_functions import row_count, telling_rows
from cmix._plan import Plan
from cmix._priors import Continuous
from cmix._typing import Array, Named, Real

Function = Callable[[Members, Named], Array]

_TELLING = {Need.MEANS: 64, Need.CDFS: 48, Need.PREDICTIONS: 256}  # rows, of 4, 12 or 1 terms each
_CLOSER = 8  # times, that a second set of rules matches
_REACH = 4.0  # standard deviations: far enough to notice rows that hang on light members


class Reduced:
    """A function of the `members` at any rows, within about tol / 2 of their own average.

    Rules are fitted to a sample of the rows only if the formulas are `analytic`.
    """

    def __init__(
        self,
        members: Members,
        function: Function,
        kind: Kind,
        query: Query,
        tol: float,
        plan: Plan,
        analytic: bool,
    ) -> None:
        self.members, self.function, self.kind = members, function, kind
        self.need, self.tail = query.need, query.tail
        self.tol, self.plan, self.analytic = tol, plan, analytic
        self.rules: list[Members] | None = None  # the finest first; empty if they failed
        self._missed: Named | None = None  # rows at which the first rules failed
        self._searches = kind == "root" and members.family.alphabet is None

    def __call__(self, rows: Named) -> Array:
        if self.rules is None:
            self.rules = self._made_for(rows)
        if not self.rules:
            return self.function(self.members, rows)
        fine, coarse, *others = self.rules
        results = self.function(fine, rows)
        gap = self._gap(fine, rows, results)
        if (gaps := gap(coarse)).max() <= self.tol / 4:
            return results
        # Two rules that are far apart at some rows will agree by chance at others. Three seldom do.
        failed = np.flatnonzero(~(np.max([gaps, *map(gap, others)], axis=0)[0] <= self.tol / 6))
        if failed.size > max(results.size / 8, 16):  # then all may err alike at the other rows
            self.rules, self._missed = (
                None if self._missed is None else [],
                pick(rows, slice(1), failed),
            )
            return self(rows)
        results[:, failed] = self.function(self.members, pick(rows, slice(1), failed))
        return results

    def std(self, rows: Named) -> Array:
        """X's standard deviation, well enough to serve as a unit."""
        members = self.rules[1] if self.rules else self.members
        return members.evaluate(lambda law: law.std(), rows)

    def _made_for(self, rows: Named) -> list[Members] | None:
        members, count = self.members, row_count(rows)
        reduction = self.plan.reduction(members.weights.size, count, self._searches)
        if reduction == "none":
            return None
        if self._missed is None and (central := _central(members)):
            self.rules, some = central, pick(rows, slice(1), slice(None, None, 1 + count // 64))
            if self._agree(central, some):
                return central
        return self._fitted(rows) if reduction == "any" and self.analytic else []

    def _agree(self, rules: list[Members], rows: Named) -> bool:
        """Whether two rules agree with each other, and with all members, at nearly all rows."""
        gap = self._gap(rules[0], rows, self.function(rules[0], rows))
        close = gap(rules[1]) <= self.tol / 6
        return bool(close.mean() > 0.9 and (gap(self.members)[close] <= self.tol / 6).all())

    def _fitted(self, rows: Named) -> list[Members]:
        """Subsets of the members, weighted to give their averages at a sample of the rows."""
        members, rows = self.members, {name: row for name, row in rows.items() if name != CLEAN}
        budget = members.weights.size * row_count(rows) * (2 if self._searches else 1)
        some = telling_rows(members.family, [rows], _TELLING[self.need] * (2 if self.tail else 1))
        tol = self.tol
        if self._missed is not None:
            missed = telling_rows(members.family, [self._missed], _TELLING[self.need])
            some, tol = {n: np.append(row, missed[n]) for n, row in some.items()}, tol / _CLOSER
        odd = len(some["y"]) % 2  # the odd terms are held back, and must be whole rows
        some = {name: np.append(row, row[:odd]) for name, row in some.items()}
        key = self.kind, self.need, self.tail, budget, *(row.tobytes() for row in some.values())
        known_key, rules = members.thinned.get(slot := int(tol < self.tol), (None, []))
        if known_key != key:
            # A small standard deviation hangs on light members, which matter to nothing else.
            least = least_unit(members.family) / (100 if self.kind == "spread" else 1)
            terms = ErrorScale(members, some, least).terms(self.need, self.tail)
            values = {name: column[0] for name, column in members.values.items()}
            found = integrator().reduce_nodes(terms, values, members.weights[0], tol, budget)
            take = partial(pick, members.values, slice(1))
            rules = [Members(members.family, take(k), w[None], members.atom) for k, w in found]
            members.thinned[slot] = key, rules
        return rules

    def _gap(self, fine: Members, rows: Named, results: Array) -> Callable[[Members], Array]:
        """How far another rule is from the fine one at each row, in the units of `tol`."""
        function, least = self.function, least_unit(fine.family)
        unit: Real = 1.0
        if self.kind == "mean":  # its unit comes from the same law, which may be costly to make

            def gap(law: Law, mean: Array) -> Array:
                floor = least + 1e-11 * abs(mean) + 1e-300
                return abs(law.mean() - mean) / np.maximum(law.std(), floor)

            return lambda members: members.evaluate(gap, {**rows, CLEAN: results})
        if self._searches:
            function, rows = _cdf, {**rows, CLEAN: results}
        elif self.kind == "root":  # a choice among letters may flip at a tie, but their law may not
            function, unit = _mean, least
            rows = {name: row for name, row in rows.items() if name != CLEAN}
        elif self.need is Need.PREDICTIONS:
            unit = results
        elif self.kind == "spread":
            unit = np.maximum(results, least)
        ours = results if function is self.function else function(fine, rows)
        return lambda members: abs(function(members, rows) - ours) / np.maximum(unit, 1e-300)


def _central(members: Members) -> list[Members]:
    """For a nearly normal posterior: 2d + 1 members with its mean and covariance, and its mean."""
    family, weights = members.family, members.weights[0]
    if members.atom or not all(isinstance(prior, Continuous) for prior in family.priors.values()):
        return []
    table = np.vstack(list(members.values.values()))
    mean = (table * weights).sum(axis=1, keepdims=True)
    spans = np.ptp(table, axis=1, keepdims=True)
    if not spans.all() or 2 * len(table) + 4 > weights.size:
        return []
    offsets = (table - mean) / spans
    variances, axes = np.linalg.eigh(np.einsum("ik,jk,k->ij", offsets, offsets, weights))
    steps = _REACH * spans * axes * np.sqrt(variances.clip(0))
    points = mean + np.hstack([0 * mean, steps, -steps])
    for name, row in zip(members.values, points, strict=True):
        if not np.isfinite(family.priors[name].logpdf(row)).all():
            return []
    shares = np.full((1, points.shape[1]), 0.5 / _REACH**2)
    shares[0, 0] = 1 - len(table) / _REACH**2
    return [
        Members(family, dict(zip(members.values, at[:, None], strict=True)), own)
        for at, own in ((points, shares), (mean, np.ones((1, 1))))
    ]


def _mean(members: Members, rows: Named) -> Array:
    return members.evaluate(lambda law: law.mean(), rows)


def _cdf(members: Members, rows: Named) -> Array:
    return members.evaluate(lambda law, x: law.cdf(x), rows)
