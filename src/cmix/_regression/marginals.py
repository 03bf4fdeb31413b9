"""The posterior of one parameter or coefficient of a regression."""

import math
from collections.abc import Hashable

import numpy as np

from cmix import pieces
from cmix._decision.laws import Blend
from cmix._lazy import once, scipy_special
from cmix._priors import Continuous
from cmix._regression.grid import value_at
from cmix._regression.links import IDENTITY, LOG, Link
from cmix._regression.model import Model
from cmix._regression.posterior import BLOCK, Weighed
from cmix._regression.rules import (
    PRODUCT_DIMENSIONS,
    gauss,
    gauss_of_sample,
    smoothed,
    standardised,
)
from cmix._typing import Array

_FINE = 64  # points in each step of the grid


class Marginal:
    """A law with these weighted `values`, whose cdf is a staircase."""

    def __init__(self, values: Array, weights: Array) -> None:
        order = values.argsort()
        self.values, self.weights = values[order], weights[order]

    def mean(self) -> float:
        return float(self.weights @ self.values)

    def std(self) -> float:
        deviations = self.values - self.mean()
        return float(np.hypot.reduce(np.sqrt(self.weights) * deviations, initial=0))

    def cdf(self, x: Array) -> Array:
        return np.r_[0, self.weights.cumsum()][self.values.searchsorted(x, "right")]

    def ppf(self, q: Array) -> Array:
        return self.values.take(self.weights.cumsum().searchsorted(q * (1 - 1e-12)), mode="clip")


class OnGrid(Marginal):
    """A continuous parameter's. A spline through the logs of the grid's masses gives its cdf."""

    def __init__(self, weighed: Weighed, name: str, axis: int, prior: Continuous) -> None:
        from scipy.interpolate import make_interp_spline

        members = weighed.members
        super().__init__(members.values[name], members.weights)
        self.tables, start = [], 0
        for grid, index in weighed.grids:
            weights, start = members.weights[start : start + len(index)], start + len(index)
            places, inverse = np.unique(index[:, axis], return_inverse=True)
            masses = np.bincount(inverse, weights)
            logs = np.log(masses.clip(1e-12 * masses.max() + 1e-300))
            edges = np.linspace(places[0] - 0.5, places[-1] + 0.5, _FINE * places.size + 1)
            spline = make_interp_spline(places, logs, min(3, places.size - 1))
            middles = (edges[1:] + edges[:-1]) / 2
            heights = np.fmin(spline(middles), np.interp(middles, places, logs) + 1)
            cumulative = np.r_[0, np.exp(heights - logs.max()).cumsum()]
            values = value_at(prior, grid.points(edges[:, None])[:, axis])
            self.tables.append((values, cumulative / cumulative[-1] * weights.sum()))

    def cdf(self, x: Array) -> Array:
        return np.sum([np.interp(x, *table) for table in self.tables], axis=0)

    def ppf(self, q: Array) -> Array:
        knots = np.unique(np.concatenate([values for values, _ in self.tables]))
        return np.interp(q, self.cdf(knots), knots)


class Linear:
    """That of link⁻¹(origin + direction · coefficients): a mixture of normal laws, mapped."""

    def __init__(
        self, weighed: Weighed, direction: Array, origin: float, link: Link, tol: float
    ) -> None:
        members, self.link = weighed.members, link
        loadings, weights = members.root @ direction, members.weights[:, None]
        centres = (origin + members.coefficients @ direction)[:, None]
        sds = np.hypot.reduce(loadings, axis=1, initial=0)[:, None]
        if len(weighed.points) > 1:
            shares = members.shares[..., None]
            shifts = (loadings @ weighed.points.T)[..., None]
            mean, sd, nodes = standardised(shifts, shares)
            if weighed.points.shape[1] > PRODUCT_DIMENSIONS:
                nodes, shares = gauss_of_sample(nodes, shares, shifts / sd, weighed.masses, 41, tol)
            else:
                nodes, shares = gauss(nodes, shares, 19)
            nodes, shares, added = smoothed(nodes, shares, 0.0, 0.0, 1e-4)
            centres, sds = centres + (mean + sd * nodes)[..., 0], (sd * added)[..., 0]
            weights = weights * shares[..., 0]
        flat = (a.reshape(1, -1, 1) for a in np.broadcast_arrays(centres, sds, weights))
        self.piece = pieces.Normal(*flat)

    def mean(self) -> float:
        return self._moments[0]

    def std(self) -> float:
        return self._moments[1]

    def cdf(self, x: Array) -> Array:
        inside = np.nan_to_num(self.link.forward(np.ravel(x)), nan=-math.inf)
        inside = np.where((np.ravel(x) >= 1) & (self.link.name == "logit"), 1e300, inside)
        return self._law(np.size(x)).cdf(inside.clip(-1e300, 1e300)[None]).reshape(np.shape(x))

    def ppf(self, q: Array) -> Array:
        found = self._law(np.size(q)).quantile(np.ravel(q)[None])
        if self.link is not IDENTITY:  # which may round to an end of the range
            found = np.exp(found) if self.link is LOG else scipy_special.expit(found)
        return found.reshape(np.shape(q))

    @once
    def _moments(self) -> tuple[float, float]:
        if self.link is IDENTITY:
            law = self._law(1)
            return law.mean().item(), law.std().item()
        centres, sds, weights = map(np.ravel, (self.piece.centre, self.piece.sd, self.piece.weight))
        moments = _log_normal_moments if self.link is LOG else _logit_normal_moments
        return moments(centres[weights > 0], sds[weights > 0], weights[weights > 0])

    def _law(self, rows: int) -> Blend:
        piece = self.piece.map(lambda field: np.repeat(field, rows, axis=2))
        return Blend([piece], np.ones((1, np.size(self.piece.weight))), rows)


def _log_normal_moments(centres: Array, sds: Array, weights: Array) -> tuple[float, float]:
    """A mixture's mean and sd, found in logs since its terms may be out of range."""
    logs = centres + sds**2 / 2
    mean = scipy_special.logsumexp(logs + np.log(weights))
    within = 2 * logs + sds**2 + np.log(-np.expm1(-(sds**2)))
    between = 2 * (np.maximum(logs, mean) + np.log(-np.expm1(-abs(logs - mean))))
    variance = scipy_special.logsumexp(np.logaddexp(within, between) + np.log(weights))
    return float(np.exp(mean)), float(np.exp(variance / 2))


def _logit_normal_moments(centres: Array, sds: Array, weights: Array) -> tuple[float, float]:
    """A mixture's mean and sd, by a trapezoid rule that reaches the tail in which they lie."""
    if weights @ centres > 0:  # the complement has more digits
        mean, sd = _logit_normal_moments(-centres, sds, weights)
        return 1 - mean, sd
    nodes = np.arange(-8, min(8 + 2 * sds.max(), 38), max(1 / max(sds.max(), 2), 0.02))
    masses = np.exp(-(nodes**2) / 2)
    masses /= masses.sum()
    means, spreads = np.empty((2, centres.size))
    for start in range(0, centres.size, step := BLOCK // nodes.size):
        some = slice(start, start + step)
        values = scipy_special.expit(centres[some, None] + sds[some, None] * nodes)
        means[some] = values @ masses
        spreads[some] = np.hypot.reduce(np.sqrt(masses) * (values - means[some, None]), axis=1)
    between = Marginal(means, weights)
    return between.mean(), math.hypot(between.std(), *np.sqrt(weights) * spreads)


def marginal(model: Model, weighed: Weighed, name: Hashable, tol: float) -> Marginal | Linear:
    """That of a parameter, or of a column's coefficient, in the user's units."""
    family, scaling, members = model.family, model.scaling, weighed.members
    if name in family.known:
        return Marginal(np.array([family.known[str(name)]], float), np.ones(1))
    if isinstance(name, str) and name in model.priors:
        axes = [n for n, prior in model.priors.items() if isinstance(prior, Continuous)]
        if name in axes and weighed.grids:
            return OnGrid(weighed, name, axes.index(name), model.priors[name])
        return Marginal(members.values[name], members.weights)
    at_zero = model.design(dict.fromkeys(family.keys, np.zeros(1)), 1)[:, 0]
    if name == family.centre:
        return Linear(weighed, at_zero, scaling.origin, model.link, tol)
    place = family.coefficients.index(name)
    if place not in model.used:  # a constant column, which stands for the intercept
        size = scaling.means[place]
        return Linear(weighed, at_zero / size, scaling.origin / size, IDENTITY, tol)
    direction = np.r_[[0] * model.intercept, model.used == place] / scaling.spans[place]
    return Linear(weighed, direction, 0.0, IDENTITY, tol)
