"""The posterior of one parameter or coefficient of a regression."""

import math
from collections.abc import Hashable

import numpy as np

from cmix import pieces
from cmix._decision.laws import Blend
from cmix._priors import Continuous
from cmix._regression.grid import value_at
from cmix._regression.links import IDENTITY, Link
from cmix._regression.model import Model
from cmix._regression.posterior import Weighed
from cmix._regression.rules import (
    PRODUCT_DIMENSIONS,
    gauss,
    gauss_of_sample,
    hermite,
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


class Linear(Marginal):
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
        self.piece = piece = pieces.Normal(*flat)
        nodes, shares = hermite(3 if link is IDENTITY else 21)
        values = link.inverse(piece.centre + piece.sd * nodes)
        super().__init__(values.ravel(), np.ravel(piece.weight * shares))

    def cdf(self, x: Array) -> Array:
        inside = np.nan_to_num(self.link.forward(np.ravel(x)), nan=-math.inf)
        inside = np.where((np.ravel(x) >= 1) & (self.link.name == "logit"), 1e300, inside)
        return self._law(np.size(x)).cdf(inside.clip(-1e300, 1e300)[None]).reshape(np.shape(x))

    def ppf(self, q: Array) -> Array:
        found = self._law(np.size(q)).quantile(np.ravel(q)[None])
        return self.link.inverse(found).reshape(np.shape(q))

    def _law(self, rows: int) -> Blend:
        piece = self.piece.map(lambda field: np.repeat(field, rows, axis=2))
        return Blend([piece], np.ones((1, np.size(self.piece.weight))), rows)


def marginal(model: Model, weighed: Weighed, name: Hashable, tol: float) -> Marginal:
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
