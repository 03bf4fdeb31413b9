"""Log-likelihoods as Chebyshev series in the predictor, where the formulas would cost more.

One series serves every group scale, every point of the coefficients' rule and every node of a
level's. With no covariates, one series serves a whole group.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from cmix._core.series import chebyshev_sums
from cmix._regression.model import Sample
from cmix._regression.sufficient import sufficient
from cmix._typing import Array, Named

_DEGREES = (12, 24, 48, 96)  # each has the nodes of the last
_MARGIN = 1.5  # a new series reaches this many times as far as was asked
_KEPT = 2**24  # coefficients
_MANY = 2**10  # rows, from which groups pay


class Series(NamedTuple):
    """One for each row. Those that do not `hold` did not converge between centre ± reach."""

    centre: Array
    reach: Array
    coefficients: Array
    holds: Array


class Tabulated(Sample):
    """The likelihood of an `exact` sample, to within `error` in each row.

    If `pooled`, each of its rows stands for one of that sample's groups.
    """

    def __init__(self, exact: Sample, pooled: bool, error: float) -> None:
        if pooled:
            firsts = exact.starts
            super().__init__(exact.model, {}, exact.design[:, firsts], exact.codes[firsts])
        else:
            super().__init__(exact.model, exact.rows, exact.design, exact.codes, exact.counts)
        self.exact, self.pooled, self.error = exact, pooled, error
        self.readings = exact.size
        # So few values in each row cost less than a new series.
        self.few = (6 if pooled else 200) if exact.model.conjugate else 2
        self._series: dict[bytes, Series] = {}

    def take(self, index: Array | slice) -> "Tabulated":
        return Tabulated(self._exact_at(index), self.pooled, self.error)

    def log_likelihood(self, members: Named, predictor: Array) -> Array:
        if self.model.conjugate and not self.pooled and predictor.shape[1] <= self.few:
            return self.exact.log_likelihood(members, predictor)
        family, terms = self.model.family, np.empty(predictor.shape)
        own = {n: v for n, v in members.items() if n not in (family.centre, "group_scale")}
        table = np.column_stack([np.zeros(len(predictor)), *own.values()])
        keys = [row.tobytes() for row in table]
        for key in dict.fromkeys(keys):
            same = [k for k, each in enumerate(keys) if each == key]
            member = {name: values[same[:1]] for name, values in own.items()}
            at = predictor[same].reshape(-1, self.size)
            terms[same] = self._of_member(key, member, at).reshape(len(same), -1, self.size)
        return terms

    def _of_member(self, key: bytes, member: Named, at: Array) -> Array:
        def formula(rows: Array, at: Array) -> Array:
            exact = self.exact if rows.size == self.size else self._exact_at(rows)
            if not self.pooled:
                return exact.log_likelihood(member, at[None])[0]
            shifted = exact.each(at[None]) + exact.rows.get("offset", np.zeros(exact.size))
            return exact.totals(exact.log_likelihood(member, shifted))[0]

        if len(self._series) * self.size * _DEGREES[1] > _KEPT:
            del self._series[next(iter(self._series))]
        blank = np.zeros(self.size)
        series = self._series.get(key) or Series(blank, blank - 1, blank[None], blank == 0)
        low, high = at.min(axis=0), at.max(axis=0)
        beyond = np.maximum(high - series.centre, series.centre - low) > series.reach
        if (rows := np.flatnonzero(beyond & series.holds)).size and len(at) > self.few:
            centre, reach = (low + high)[rows] / 2, (high - low)[rows] / 2
            reach = (
                reach * (_MARGIN if len(at) > 6 else 3 * _MARGIN) + 1e-3 * self.model.scaling.unit
            )
            found = _fitted(formula, rows, centre, reach, self.error)
            self._series[key] = series = _replaced(series, rows, found)
            beyond[rows] = False
        terms = chebyshev_sums(series.coefficients, (at - series.centre) / series.reach)
        if (rows := np.flatnonzero(beyond | ~series.holds)).size:
            terms[:, rows] = formula(rows, at[:, rows])
        return terms

    def _exact_at(self, index: Array | slice) -> Sample:
        return self.exact.of_groups(self.codes[index]) if self.pooled else self.exact.take(index)


def accelerated(sample: Sample, tol: float) -> Sample:
    """A sample with the same posterior, whose likelihood may cost less."""
    model = sample.model
    if model.gaussian:
        return sufficient(sample)
    pays = not model.conjugate or sample.size > max(_MANY, 2 * sample.starts.size)
    pooled = model.family.grouped and not model.used.size and pays
    return tabulated(sample, tol, pooled)


def tabulated(sample: Sample, tol: float, pooled: bool = False) -> Tabulated:
    """With series that are accurate enough for results within `tol`."""
    return Tabulated(sample, pooled, min(tol, 1e-3) / 20)


def _fitted(
    formula: Callable[[Array, Array], Array], rows: Array, centre: Array, reach: Array, error: float
) -> Series:
    coefficients, left = np.zeros((_DEGREES[-1] + 1, rows.size)), np.arange(rows.size)
    values = None
    for degree in _DEGREES:
        (nodes, transform), known = _chebyshev(degree), values
        new = slice(None) if known is None else slice(1, None, 2)
        values = np.empty((degree + 1, left.size))
        values[new] = formula(rows[left], centre[left] + reach[left] * nodes[new, None])
        if known is not None:
            values[::2] = known
        coefficients[: degree + 1, left] = found = transform @ values
        rough = ~(abs(found[-2:]).max(axis=0) < error)
        left, values = left[rough], values[:, rough]
        if not left.size:
            break
    coefficients[:, left] = 0
    needed = np.flatnonzero(abs(coefficients[: degree + 1]).max(axis=1) > error / 2).max(initial=0)
    holds = np.ones(rows.size, bool)
    holds[left] = False
    return Series(centre, reach, coefficients[: needed + 1].copy(), holds)


@cache
def _chebyshev(degree: int) -> tuple[Array, Array]:
    """The nodes, and the matrix that turns values there into coefficients."""
    nodes = chebyshev.chebpts2(degree + 1)
    return nodes, np.linalg.inv(chebyshev.chebvander(nodes, degree))


def _replaced(old: Series, rows: Array, new: Series) -> Series:
    if rows.size == old.centre.size:
        return new
    terms = max(len(old.coefficients), len(new.coefficients))
    old, new = (
        each._replace(coefficients=np.pad(each.coefficients, [(0, terms - len(each[2])), (0, 0)]))
        for each in (old, new)
    )
    fields = [field.copy() for field in old]
    for field, values in zip(fields, new, strict=True):
        field[..., rows] = values
    return Series(*fields)
