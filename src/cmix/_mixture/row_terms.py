"""Rows that are as varied as all of a sequence's, from which a few may stand for the rest."""

import copy
from types import SimpleNamespace

import numpy as np

from cmix._data.summaries import Summary, pick, scattered
from cmix._inference import integrator
from cmix._lazy import once
from cmix._mixture.mode_search import stratified_sample
from cmix._mixture.refinement.test_functions import row_count, telling_rows
from cmix._typing import Array, Named
from cmix.families.base import Family

FEWEST = 384  # rows, of which it pays to use a few
_TELLING, _SCREENED = 128, 2**14  # rows that may stand for all; and the most that they come from
_BLOCK = 2**16  # terms at a time
_TERM_COST = 4  # in nanoseconds, for a family that does not say


class VariedRows:
    """The `RowTerms` of one sequence's rows."""

    def __init__(self, family: Family, rows: Summary) -> None:
        self.family, self.all = family, rows.rows
        self.cost = rows.counts.size * getattr(family, "_term_cost", _TERM_COST)

    @once
    def rows(self) -> dict[str, Array]:
        once_each = Summary(self.all, np.broadcast_to(1.0, (1, row_count(self.all))))
        usual = stratified_sample(once_each, self.family.columns, _TELLING, 2)
        step = 1 + usual.counts.size // (2 * _TELLING)
        rare = telling_rows(self.family, [self.all], _TELLING // 2)
        return {name: np.append(usual.column(name)[::step], row) for name, row in rare.items()}

    @property
    def size(self) -> int:
        return self.rows["y"].size

    def __call__(self, members: Named, which: Array) -> Array:
        return self._at(members, {name: row[None, which] for name, row in self.rows.items()})

    def widened(self, members: Named) -> "VariedRows":
        rows = pick(self.all, slice(1), scattered(row_count(self.all), _SCREENED))
        terms = self._at(members, rows)
        terms = np.nan_to_num(terms - terms.mean(axis=1, keepdims=True), posinf=0, neginf=0)
        more = pick(rows, slice(1), integrator().spanning(terms))
        wider, size = copy.copy(self), row_count(more)
        wider.rows = {n: np.append(row, np.resize(more[n], size)) for n, row in self.rows.items()}
        return wider

    def _at(self, members: Named, rows: Named) -> Array:
        """Members lie on the last axis, since formulas that loop are quickest on like rows."""
        size, columns = (
            row_count(rows),
            SimpleNamespace(**{n: c[..., None] for n, c in rows.items()}),
        )
        terms = np.empty((size, len(next(iter(members.values())))))
        for start in range(0, terms.shape[1], step := max(_BLOCK // size, 64)):
            some = {name: row[None, None, start : start + step] for name, row in members.items()}
            found = self.family.log_likelihood(self.family.complete(some), columns)
            terms[:, start : start + step] = found
        return terms
