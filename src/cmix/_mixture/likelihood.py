"""A family's likelihood of summarised readings, as step 2 needs it."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from types import SimpleNamespace

import numpy as np

from cmix._core.sums import add_weighted_sum
from cmix._data.summaries import CLEAN, Summary, pick, scattered
from cmix._extremes import greatest
from cmix._inference.members import Box, Guesses
from cmix._mixture.refinement.test_functions import FEW, Probes, ranked_rows, telling_rows
from cmix._priors import typical_value
from cmix._typing import Array, Rows, Theta
from cmix.families.base import Family
from cmix.families.protocol import check_formulas, is_built_in

_BLOCK = 2**17  # terms at a time: enough for two threads, and few enough to stay in cache
_PROBES = 7
_QUANTILES, _EXTREMES = 16, 4  # landmarks
_LAST, _MIDDLE = np.s_[..., None], np.s_[:, None]  # where an array gains an axis


def total_log_likelihood(family: Family, summary: Summary, members: Mapping[str, Array]) -> Array:
    """Σ_rows count · ln P_θ(row), as (B, K), for members that each broadcast to (B, K)."""
    batch, rows = summary.counts.shape
    formula, size = summary.formula or family.log_likelihood, 1
    for values in members.values():
        size = max(size, values.shape[1])
    terms = _BLOCK if family.alphabet is None else _BLOCK // min(family.alphabet.size, 4)
    if batch * rows * size <= terms:
        total = _block(family, formula, summary.rows, summary.counts, members, size)
    else:
        shared = all(len(array) == 1 for array in (*members.values(), *summary.rows.values()))
        row_step = min(rows, terms)
        member_step = max(1, min(size, terms // row_step))
        batch_step = batch if shared else max(1, terms // (row_step * member_step))
        total = np.zeros((batch, size))
        for b, r, k in np.ndindex(
            -(-batch // batch_step), -(-rows // row_step), -(-size // member_step)
        ):
            sets = slice(b * batch_step, (b + 1) * batch_step)
            some_rows = slice(r * row_step, (r + 1) * row_step)
            some = slice(k * member_step, (k + 1) * member_step)
            total[sets, some] += _block(
                family,
                formula,
                pick(summary.rows, sets, some_rows),
                summary.counts[sets, some_rows],
                pick(members, sets, some),
                total[sets, some].shape[1],
            )
    if summary.signed:  # where a member rules out some rows, −inf meets counts of both signs
        total[~(total < math.inf)] = -math.inf
    elif math.isnan(greatest(total)):
        b, k = np.argwhere(np.isnan(total))[0]
        at = {n: np.broadcast_to(v, total.shape)[b, k].item() for n, v in members.items()}
        raise ValueError(
            f"the log-likelihood of {type(family).__name__} is NaN at {at}; keep the priors "
            "where the family's formulas are defined"
        )
    return total


def _block(
    family: Family,
    formula: Callable[[Theta, Rows], Array],
    rows: Mapping[str, Array],
    counts: Array,
    members: Mapping[str, Array],
    size: int,
) -> Array:
    counts = np.ascontiguousarray(counts)
    batch, length = counts.shape
    total = np.zeros((batch, size))
    # Whichever axis is last should be the long one.
    rows_last = batch == 1 and length >= min(size, 64)
    along_members, along_rows = (_LAST, _MIDDLE) if rows_last else (_MIDDLE, _LAST)
    terms = np.asarray(
        formula(
            family.complete({name: values[along_members] for name, values in members.items()}),
            SimpleNamespace(**{name: column[along_rows] for name, column in rows.items()}),
        )
    )
    shape = (1, size, length) if rows_last else (len(terms) if terms.ndim == 3 else 1, length, size)
    terms = np.ascontiguousarray(
        terms if terms.shape == shape else np.broadcast_to(terms, shape), float
    )
    if rows_last:
        add_weighted_sum(counts, terms.reshape(size, length, 1), total.reshape(size, 1))
    else:
        add_weighted_sum(counts, terms, total)
    return total


class SummaryLikelihood:
    """The `Likelihood` of a `reduced` summary. `readings` is the summary before it was reduced.

    `modes`, if given, are all that matter, and no others are sought.
    """

    def __init__(
        self, family: Family, reduced: Summary, readings: Summary, modes: Guesses = ()
    ) -> None:
        self._modes, self.located = modes, bool(modes)
        self.family, self.reduced, self.readings = family, reduced, readings
        self.batch = reduced.batch
        if not is_built_in(family) and readings.counts.size:
            theta = {n: np.full((1, 1, 1), typical_value(p)) for n, p in family.priors.items()}
            rows = {name: column[:1, None, :_PROBES] for name, column in readings.rows.items()}
            check_formulas(family, family.complete(theta), SimpleNamespace(**rows))

    def __call__(self, members: Mapping[str, Array]) -> Array:
        shared = {name: values[None] for name, values in members.items()}
        return total_log_likelihood(self.family, self.reduced, shared)

    def bound(self, box: Box) -> Array:
        known = {name: (value, value) for name, value in self.family.known.items()}
        bound = self.family.likelihood_bound(self.reduced, {**known, **box})
        if bound is not None:
            return bound
        if not all(self.family.columns[name].domain.whole for name in self._readings):
            return np.full(self.batch, math.inf)
        varying = {name for name, rows in self.reduced.rows.items() if rows.size != 1}
        if not varying <= self._readings or len(self.reduced.rows["y"]) > 1:
            return np.zeros(self.batch)
        # No law gives discrete readings more than their own frequencies do.
        rows = np.stack([self.reduced.column(name) for name in self._readings])
        kinds = np.unique(rows, axis=1, return_inverse=True)[1].ravel()
        counts = np.zeros((kinds.max(initial=0) + 1, self.batch))
        np.add.at(counts, kinds, self.reduced.counts.T)
        return np.nansum(counts * np.log(counts / self.reduced.size.T), axis=0)

    @property
    def _readings(self) -> set[str]:
        """The columns whose probability the family gives."""
        return {"y", CLEAN} & self.family.columns.keys()

    def probe(self, members: Mapping[str, Array]) -> tuple[Array, Array]:
        return self._probes.moments(members)

    @cached_property
    def _probes(self) -> Probes:
        if 0 < self.readings.counts.size <= FEW:  # as in a batch, so that the results agree
            rows = ranked_rows(self.family, self.readings)
            return Probes(self.family, {name: column[:, 0] for name, column in rows.items()})
        return Probes(self.family, telling_rows(self.family, [self.typical_rows], _PROBES))

    @property
    def typical_rows(self) -> Mapping[str, Array]:
        """Rows that span the readings. If a mesh stands in for them, it has a few in every cell."""
        if not self.readings.counts.size:
            return {name: np.ones((1, 1)) for name in self.readings.rows}
        return (self.reduced if self.reduced.signed else self.readings).rows

    def modes(self) -> Guesses:
        return self._modes or self.family.modes(self.readings)

    @property
    def landmarks(self) -> dict[str, Array]:
        """For each parameter that may be a location, readings at which it may have a mode.

        They are all, or else quantiles and those at the ends of each other column's range.
        """
        family, rows = self.family, self.readings
        names = [name for name, domain in family.parameters.items() if domain.low < 0]
        names = [name for name in names if name in family.priors]
        if not (names and rows.counts.size) or family.columns["y"].domain.whole:
            return {}
        y = rows.column("y")
        if y.size > _QUANTILES + 2 * _EXTREMES:
            some = np.sort(y[scattered(y.size, 4096)])
            marks = [some[np.arange(_QUANTILES) * (some.size - 1) // (_QUANTILES - 1)]]
            for name, column in rows.rows.items():
                if name != "y" and column.size > 1:
                    order = column[0].argpartition([_EXTREMES, -_EXTREMES])
                    marks += [y[order[:_EXTREMES]], y[order[-_EXTREMES:]]]
            y = np.concatenate(marks)
        if family.alphabet is not None and family.alphabet.size <= _EXTREMES:
            y = np.append(y, np.subtract.outer(y, family.alphabet.astype(float)))  # X's shifts
        return dict.fromkeys(names, np.unique(y))
