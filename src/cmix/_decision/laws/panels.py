"""Continuous laws cut into panels, over which any function of X can be averaged.

The density is costly, being a sum over members, so it is read once, at each panel's Lobatto nodes.
Where a function has a kink or a step, the panel is halved and the log density is interpolated.
"""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cmix._binning.axes import lobatto_nodes
from cmix._lazy import scipy_special
from cmix._typing import Array, Real

if TYPE_CHECKING:
    from cmix._decision.laws.blend import Blend

_NODES = 11
_HALF_EDGES = np.array([1.5, 3, 5, 8, 12, 18, 30, 60, 200, 1e3, 1e4, 1e6])  # standard deviations
_EDGES = np.r_[-_HALF_EDGES[::-1], 0, _HALF_EDGES]
_NO_DENSITY = 1e-45  # at both ends of a panel that not even an exponential loss can make matter
_MOST_HALVINGS = 40
_LOG_REACH = 200.0  # how far below its mean a positive X is followed, in e-folds
_LOGIT_REACH = 36.0  # beyond it a proportion rounds to 1
_TERMS = 2**18  # of the density at a time

Integrand = Callable[[Array, Array], Array]  # of the places of the averages, (P,), and x, (P, n)


class _Lobatto(NamedTuple):
    nodes: Array  # on [0, 1]
    weights: Array
    to_series: Array  # from values to Legendre coefficients, as [node, degree]
    to_halves: Array  # from values to those at the nodes of both halves


@cache
def _rule() -> _Lobatto:
    legendre = np.polynomial.legendre
    nodes = lobatto_nodes(_NODES)
    to_series = np.linalg.inv(legendre.legvander(nodes, _NODES - 1)).T
    halves = legendre.legvander(np.r_[nodes - 1, nodes + 1] / 2, _NODES - 1)
    return _Lobatto((nodes + 1) / 2, to_series[:, 0].copy(), to_series, to_series @ halves.T)


def _times(values: Array, matrix: Array) -> Array:
    """A matrix product whose bits do not depend on a BLAS's threads."""
    return np.einsum("pn,nm->pm", values, matrix)


def _sum_and_error(values: Array) -> tuple[Array, Array]:
    """Each panel's average, and the size of the last terms of its series."""
    mean, *last = np.einsum("pn,mn->mp", values, _rule().to_series.T[[0, -2, -1]])
    return mean, abs(last[0]) + abs(last[1])


class Scale:
    """For each row, a coordinate z in which X is unbounded, and its bulk is about 0 ± 1."""

    def __init__(self, law: "Blend", low: float, high: float) -> None:
        self.low, self.span = low, high - low
        mean, std = law.mean()[0], law.std()[0]
        self.centre, self.unit = self._unbounded(mean), np.where(std > 0, std, abs(mean) + 1)
        self.ends = np.tile(_EDGES[[0, -1], None], mean.size)
        if self.low > -np.inf:
            top: Real = _LOGIT_REACH if self.span < np.inf else 700.0
            self.centre = self.centre.clip(-500, top - 1)
            if self.span < np.inf:  # stops short of where rounding makes the density ragged
                top = np.clip(self.centre + 12, _LOGIT_REACH - 10, _LOGIT_REACH)
            self.unit = np.fmin(self.unit / self._slope(mean), 1)
            reach = [np.full(mean.size, -_LOG_REACH), np.minimum(top - self.centre, _LOG_REACH)]
            self.ends = (reach / self.unit).clip(*_EDGES[[0, -1]])

    def _unbounded(self, x: Array) -> Array:
        if self.low == -np.inf:
            return x
        above = x - self.low
        return scipy_special.logit(above / self.span) if self.span < np.inf else np.log(above)

    def _slope(self, x: Array) -> Array:
        above = x - self.low
        return np.ones_like(x) if self.low == -np.inf else above * (1 - above / self.span)

    def z(self, rows: Array, x: Array) -> Array:
        """The coordinates of points, (P, n), of the P given rows. Those outside go to an end."""
        z = (self._unbounded(x) - self.centre[rows, None]) / self.unit[rows, None]
        return np.fmin(np.fmax(z, self.ends[0, rows, None]), self.ends[1, rows, None])

    def x(self, rows: Array, z: Array) -> Array:
        """The inverse of `z`."""
        u = self.centre[rows, None] + self.unit[rows, None] * z
        if self.low == -np.inf:
            return u
        return self.low + (self.span / (1 + np.exp(-u)) if self.span < np.inf else np.exp(u))

    def slope(self, rows: Array, x: Array) -> Array:
        """dx / dz, from x as it was rounded, which next to an end is what the density saw."""
        return self.unit[rows, None] * self._slope(x)


class Panels:
    """The continuous `law` of R rows, as P panels in order of row and place.

    Attributes:
        rows, starts, widths: Each panel's row, and its stretch of z.
        masses: Their probabilities.
        outside: The probability below and above each row's ends of z, (2, R).
    """

    def __init__(self, law: "Blend", scale: Scale) -> None:
        self.scale, every = scale, np.arange(law.shape[1])
        edges = _EDGES.clip(*scale.ends[..., None])
        cdfs, densities = self._survey(law, every, edges)
        self.outside = np.stack([cdfs[:, 0], 1 - cdfs[:, -1]]) * (law.total > 0)
        self.outside[self.outside < 1e-12] = 0
        alive = (densities[:, 1:] + densities[:, :-1] > _NO_DENSITY) | (np.diff(cdfs) > 1e-12)
        rows, places = np.nonzero(alive & (np.diff(edges) > 0))
        starts, widths = edges[rows, places], np.diff(edges)[rows, places]
        found = []
        for depth in range(_MOST_HALVINGS + 1):
            z = starts[:, None] + widths[:, None] * _rule().nodes
            cdfs, densities = self._survey(law, rows, z)
            mean, error = _sum_and_error(densities)
            masses = cdfs[:, -1] - cdfs[:, 0]
            # The cdf shows a spike between the nodes. A ragged density is not followed for long.
            error = np.maximum(error * widths, abs(mean * widths - masses))
            rough = (error > min(1e-6 * 4**depth, 1e-4)) & (depth < _MOST_HALVINGS)
            heavy = (np.maximum(mean * widths, masses) > 1e-6) & (mean > 0)
            mend = np.where(heavy, masses.clip(0) / (mean * widths), 1)
            fields = rows, starts, widths, masses.clip(0), densities * mend[:, None]
            found.append([field[~rough] for field in fields])
            if not rough.any():
                break
            rows, starts, widths = _halved(rows[rough], starts[rough], widths[rough])
        joined = [np.concatenate(field) for field in zip(*found, strict=True)]
        order = np.lexsort((joined[1], joined[0]))
        self.rows, self.starts, self.widths, self.masses, densities = (a[order] for a in joined)
        self._first = np.searchsorted(self.rows, np.arange(every.size + 1))
        self._densities = densities
        self._logs = np.log(np.maximum(densities, 1e-40 * densities.max(axis=1)[:, None] + 1e-300))
        self._x = scale.x(self.rows, self.starts[:, None] + self.widths[:, None] * _rule().nodes)

    def _survey(self, law: "Blend", rows: Array, z: Array) -> Array:
        """The cdf and the density of z, as (2, P, n); 0 at rows where the law has no weight."""
        found, step = np.empty((2, *z.shape)), 1 + _TERMS // (law.weights.size * z.shape[1])
        x = self.scale.x(rows, z)
        for start in range(0, rows.size, step):
            some = slice(start, start + step)
            found[:, some] = np.swapaxes(law.take(rows[some]).survey(x[some].T, 2), 1, 2)
        found[1] *= self.scale.slope(rows, x)
        return np.where(np.isfinite(found), found.clip(0), 0)

    def quantiles(self, levels: Array) -> Array:
        """Roughly, in z, as (R, levels); 0 for a row with no panels."""
        if not self.rows.size:
            return np.zeros((self._first.size - 1, levels.size))
        totals = np.r_[0, np.cumsum(self.masses)]
        before, own = totals[self._first[:-1], None], np.diff(totals[self._first])[:, None]
        wanted = before + own * levels
        panels = np.searchsorted(totals, wanted).clip(1, self.rows.size) - 1
        share = ((wanted - totals[panels]) / self.masses[panels]).clip(0, 1)
        return np.where(own > 1e-9, self.starts[panels] + self.widths[panels] * share, 0)

    def averages(self, function: Integrand, rows: Array, cuts: Array, tol: float) -> Array:
        """E function(i, X) at the row `rows[i]`, where it may break at z = `cuts[i]`, for each i.

        Other breaks are sought, until a panel's error is under `tol` times the function's spread.
        """
        counts = np.diff(self._first)[rows]
        owners = np.repeat(np.arange(rows.size), counts)
        panels = np.arange(owners.size) + (self._first[rows] - counts.cumsum() + counts)[owners]
        values, densities = function(owners, self._x[panels]), self._densities[panels]
        starts, widths = self.starts[panels], self.widths[panels]
        means, errors = _sum_and_error(np.where(densities > 0, values * densities, 0))
        # A constant added to the function must change neither the panels nor their tolerance.
        level = np.bincount(owners, means * widths, rows.size)
        level = np.where(np.isfinite(level), level, 0)
        terms = np.where(densities > 0, (values - level[owners, None]) * densities, 0)
        spread = np.bincount(owners, _sum_and_error(abs(terms))[0] * widths, rows.size)
        allowed = tol * np.maximum(spread, 1e-4 * abs(level))
        means, errors = _sum_and_error(terms)
        share = (cuts[owners] - starts) / widths
        cut = (share >= 0) & (share <= 1)
        rough = ~cut & (errors * widths > allowed[owners])
        totals = np.bincount(owners, np.where(cut | rough, 0, means * widths), rows.size) * 1.0

        logs = np.vstack([_halves(self._logs[panels[rough]]), self._cut(panels[cut], share[cut])])
        left = (share * widths)[cut]
        sides = np.tile(owners[cut], 2), np.r_[starts[cut], starts[cut] + left]
        parts = _halved(owners[rough], starts[rough], widths[rough])
        owners, starts, widths = (
            np.concatenate(pair)
            for pair in zip(parts, (*sides, np.r_[left, widths[cut] - left]), strict=True)
        )
        inside = _rule().nodes.clip(1e-9, 1 - 1e-9)  # so that a break at an end is not seen
        for depth in range(_MOST_HALVINGS + 1):
            if not owners.size:
                break
            x = self.scale.x(rows[owners], starts[:, None] + widths[:, None] * inside)
            terms = (function(owners, x) - level[owners, None]) * np.exp(logs)
            means, errors = _sum_and_error(terms)
            rough = (errors * widths > allowed[owners]) & (depth < _MOST_HALVINGS)
            if rough.sum() > 64 * rows.size:  # the function is rough all over, as noise is
                rough[:] = False
            totals += np.bincount(
                owners, np.where(rough | (widths == 0), 0, means * widths), rows.size
            )
            owners, starts, widths = _halved(owners[rough], starts[rough], widths[rough])
            logs = _halves(logs[rough])
        return totals + level * np.bincount(self.rows, self.masses, self._first.size - 1)[rows]

    def _cut(self, panels: Array, share: Array) -> Array:
        """The log densities at the nodes of each panel's left parts, and then of its right ones."""
        logs, share, nodes = self._logs[panels], share[:, None], _rule().nodes
        points = np.hstack([share * nodes, share + (1 - share) * nodes])
        series = _times(logs, _rule().to_series).T[..., None]
        return _stacked(np.polynomial.legendre.legval(2 * points - 1, series, False), logs)


def _halved(owners: Array, starts: Array, widths: Array) -> tuple[Array, Array, Array]:
    half = widths / 2
    return np.tile(owners, 2), np.concatenate([starts, starts + half]), np.tile(half, 2)


def _halves(logs: Array) -> Array:
    return _stacked(_times(logs, _rule().to_halves), logs)


def _stacked(both: Array, logs: Array) -> Array:
    """Left parts, then right ones. Beside a density of 0, the polynomial may overshoot."""
    both = np.minimum(both, logs.max(axis=1, keepdims=True) + 0.1)
    return np.concatenate([both[:, :_NODES], both[:, _NODES:]])
