"""Step 3 on many rows, by a few members that stand in for many.

Thinning sees only some of the rows, and is wrong wherever others behave differently. So its result
is checked at every row, against coarser sets of other members.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from cmix._data.summaries import CLEAN, pick
from cmix._decision.averaging import Members, Need
from cmix._decision.laws import Kind
from cmix._inference import integrator
from cmix._mixture.error_scales import Gauge, least_unit
from cmix._mixture.probes import Rows, row_count, telling_rows
from cmix._typing import Array

Function = Callable[[Members, Rows], Array]

# Thinning does not pay up to so many rows, or so many members and terms. Roots cost more each.
_FEW_ROWS, _FEW, _FEW_FOR_ROOTS = 256, (100, 2**17), (24, 2**15)
_WORTH_HALVING = 2**27  # terms
_PROBES = {Need.MEANS: 64, Need.CDFS: 48, Need.PREDICTIONS: 256}  # each row gives 4, 12 or 1 terms


class Thinned:
    """A function of the `members` at any rows, within about tol / 2 of their own average.

    Rows that fail the check are thinned for afresh. After `tries` thinnings they get all members.
    """

    def __init__(
        self, members: Members, function: Function, kind: Kind, need: Need, tol: float, tries: int
    ) -> None:
        self.members, self.function, self.kind, self.need = members, function, kind, need
        self.tol, self.tries = tol, tries
        self.sets: list[Members] = []  # the finest first
        self._spent = 0
        self._searches = kind == "root" and members.family.alphabet is None

    def __call__(self, rows: Rows) -> Array:
        size, count = self.members.weights.size, row_count(rows)
        few_members, few_terms = _FEW_FOR_ROOTS if self._searches else _FEW
        pays = size > few_members and count > _FEW_ROWS and size * count > few_terms
        budget = size * count * (2 if self._searches else 1)
        if pays and self.tries and not self.sets and budget > 3 * self._spent:
            self.sets, self._spent = self._thin(rows, budget), budget
        if pays and not self.sets and size * count > _WORTH_HALVING and self.tries > 1:
            return self._in_halves(rows)
        if not self.sets:
            return self.function(self.members, rows)
        fine, coarse, other = self.sets
        results = self.function(fine, rows)
        gap = self._gauge(fine, rows, results)
        if (gaps := gap(coarse)).max() <= self.tol / 4:
            return results
        # Two sets that are far apart at some rows will agree by chance at others. Three seldom do.
        failed = np.flatnonzero(~(np.maximum(gaps, gap(other))[0] <= self.tol / 6))
        if failed.size > max(count / 8, 16):  # then all three may err alike at the other rows
            self.sets = []
            return self(rows)
        results[:, failed] = self._afresh(rows, failed)
        return results

    def _in_halves(self, rows: Rows) -> Array:
        """Rows that are more alike need fewer members."""
        varying = [row[0] for name, row in rows.items() if name != CLEAN and row.size > 1]
        order = np.argsort(varying[-1] if varying else rows[CLEAN][0], kind="stable")
        results = np.empty((1, order.size))
        for half in np.array_split(order, 2):
            results[:, half] = self._afresh(rows, half)
        return results

    def _afresh(self, rows: Rows, chosen: Array) -> Array:
        other = Thinned(self.members, self.function, self.kind, self.need, self.tol, self.tries - 1)
        return other(pick(rows, slice(1), chosen))

    def std(self, rows: Rows) -> Array:
        """X's standard deviation, well enough to serve as a unit."""
        return (self.sets[1] if self.sets else self.members).evaluate(lambda law: law.std(), rows)

    def _thin(self, rows: Rows, budget: int) -> list[Members]:
        members, rows = self.members, {name: row for name, row in rows.items() if name != CLEAN}
        probes = telling_rows(members.family, [rows], _PROBES[self.need])
        odd = len(probes["y"]) % 2  # thinning holds back the odd terms, which must be whole rows
        probes = {name: np.append(row, row[:odd]) for name, row in probes.items()}
        key = self.kind, self.need, budget, *(row.tobytes() for row in probes.values())
        known_key, sets = members.thinned.get(self.tries, (None, []))
        if known_key != key:
            # A small standard deviation hangs on light members, which matter to nothing else.
            least = least_unit(members.family) / (100 if self.kind == "spread" else 1)
            terms = Gauge(members, probes, least).terms(self.need)
            values = {name: column[0] for name, column in members.values.items()}
            rules = integrator().thin(terms, values, members.weights[0], self.tol, budget)
            some = partial(pick, members.values, slice(1))
            sets = [Members(members.family, some(kept), w[None], members.atom) for kept, w in rules]
            members.thinned[self.tries] = key, sets
        return sets

    def _gauge(self, fine: Members, rows: Rows, results: Array) -> Callable[[Members], Array]:
        """How far another set is from the fine one at each row, in the units of `tol`."""
        function, least = self.function, least_unit(fine.family)
        unit: Array | float = 1.0
        if self._searches:
            function, rows = _cdf, {**rows, CLEAN: results}
        elif self.kind == "root":  # a choice among letters may flip at a tie, but their law may not
            function, unit = _mean, least
            rows = {name: row for name, row in rows.items() if name != CLEAN}
        elif self.need is Need.PREDICTIONS:
            unit = results
        elif self.kind != "size":
            std = results if self.kind == "spread" else self.std(rows)
            unit = np.maximum(std, least + 1e-11 * abs(results))
        ours = results if function is self.function else function(fine, rows)
        return lambda members: abs(function(members, rows) - ours) / unit


def _mean(members: Members, rows: Rows) -> Array:
    return members.evaluate(lambda law: law.mean(), rows)


def _cdf(members: Members, rows: Rows) -> Array:
    return members.evaluate(lambda law, x: law.cdf(x), rows)
