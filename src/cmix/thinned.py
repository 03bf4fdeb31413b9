"""Step 3 on many rows, by a few members that stand in for many.

Thinning sees only some of the rows, and is wrong wherever others behave differently. So it makes
two sets of members, which must then agree at every row that they serve.
"""

from collections.abc import Callable, Mapping

import numpy as np

from cmix._typing import Array
from cmix.averaging import Members, Need
from cmix.data.summaries import pick
from cmix.gauges import Gauge
from cmix.laws import Kind
from cmix.probes import row_count, telling_rows
from cmix.weighing import integrator

Rows = Mapping[str, Array]
Function = Callable[[Members, Rows], Array]

_FEW_MEMBERS, _FEW_ROWS, _FEW_TERMS = 100, 256, 2**17  # up to these, thinning does not pay
_PROBES, _ROUNDS = 48, 3
_CERTAIN = 1 / 20  # of an alphabet's range: the least unit of error


class Thinned:
    """A function of the `members` at any rows, within about tol / 2."""

    def __init__(
        self, members: Members, function: Function, kind: Kind, need: Need, tol: float
    ) -> None:
        self.members, self.function = members, function
        self.kind, self.need, self.tol = kind, need, tol
        self.probes: dict[str, Array] = {}
        self.twins: list[Members] = []
        self.rounds = 0

    def __call__(self, rows: Rows) -> Array:
        size, count = self.members.weights.size, row_count(rows)
        pays = size > _FEW_MEMBERS and count > _FEW_ROWS and size * count > _FEW_TERMS
        if pays and not self.rounds:
            self._thin(rows)
        while self.twins:
            results = self.function(self.twins[0], rows)
            doubtful = np.flatnonzero(self._disagreement(rows, results) > self.tol / 3)
            if not doubtful.size:
                return results
            if not pays:
                break
            self._thin(pick(rows, slice(1), doubtful))
        return self.function(self.members, rows)

    def std(self, rows: Rows) -> Array:
        """X's standard deviation, well enough to serve as a unit."""
        return (self.twins or [self.members])[0].evaluate(lambda law: law.std(), rows)

    def _thin(self, rows: Rows) -> None:
        """Makes the twins afresh, with some of these rows among the probes."""
        members, rows = self.members, {name: row for name, row in rows.items() if name != "x"}
        self.rounds, self.twins = self.rounds + 1, []
        if self.rounds > _ROUNDS:
            return
        more = telling_rows(members.family, [rows], _PROBES)
        odd = len(more["y"]) % 2  # thinning holds back the odd terms, which must be whole rows
        self.probes = {n: np.r_[self.probes.get(n, []), row, row[:odd]] for n, row in more.items()}
        key = self.need, *(row.tobytes() for row in self.probes.values())
        known_key, twins = members.thinned.get(self.rounds, (None, []))
        if known_key != key:
            terms = Gauge(members, self.probes).terms(self.need)
            values = {name: column[0] for name, column in members.values.items()}
            twins = [
                Members(
                    members.family, pick(members.values, slice(1), kept), mass[None], members.atom
                )
                for kept, mass in integrator().thin(terms, values, members.weights[0], self.tol / 2)
            ]
            members.thinned[self.rounds] = key, twins
        self.twins = twins

    def _disagreement(self, rows: Rows, results: Array) -> Array:
        """Between the twins at each row, in the units of `tol`."""
        first, second = self.twins
        alphabet = self.members.family.alphabet
        if self.kind == "root" and alphabet is None:
            at_results = {**rows, "x": results}
            ours, theirs = (m.evaluate(lambda law, x: law.cdf(x), at_results) for m in self.twins)
            return abs(ours - theirs)
        if self.kind == "root":  # a choice among letters may flip at a tie, but their law may not
            rows = {name: row for name, row in rows.items() if name != "x"}
            results, others = (m.evaluate(lambda law: law.mean(), rows) for m in self.twins)
        else:
            others = self.function(second, rows)
        if self.kind == "size":
            return abs(results - others) / (results if self.need is Need.PREDICTIONS else 1)
        unit = results if self.kind == "spread" else first.evaluate(lambda law: law.std(), rows)
        least = 1e-11 * abs(results) if alphabet is None else _CERTAIN * np.ptp(alphabet)
        return abs(results - others) / np.maximum(unit, least)
