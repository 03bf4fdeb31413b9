"""Rules on Gauss–Hermite nodes, for a posterior that is nearly normal.

A polynomial follows the log density far better than it follows the density. So the logs at the
nodes are interpolated, and the weights are those that average polynomials as that interpolant does.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from cmix._core.quadrature import distances
from cmix._inference.continuous.accuracy import Nodes, QuadratureRule, assess
from cmix._inference.continuous.modes import Modes
from cmix._inference.continuous.points import neighbours
from cmix._inference.continuous.target import Target
from cmix._typing import Array

_ORDERS = (4, 5, 6, 7, 9, 11)
_FINER = 5  # the further orders of the rule that integrates the interpolant
_NARROW = 0.2  # of the longest step: a wider mode is hardly ever nearly normal
_SENTRY_RADIUS = 7.0  # in standard deviations


class _Product(NamedTuple):
    points: Array
    bell: Array  # minus the log of the normal density there, up to a constant
    outward: Array  # along one axis, interpolates from the nodes to the finer rule's
    inward: Array  # its transpose, times the finer rule's weights

    def masses(self, heights: Array) -> Array:
        """From the log densities at the nodes, by mode."""
        fine = np.exp(self._along_axes(self.outward, heights + self.bell))
        return self._along_axes(self.inward, fine).clip(0)

    def _along_axes(self, matrix: Array, table: Array) -> Array:
        for _ in self.points:  # each turn moves the first axis to the end
            table = np.einsum("nkr,jk->nrj", table.reshape(len(table), matrix.shape[1], -1), matrix)
        return table.reshape(len(table), -1)


@cache
def _product(axes: int, order: int) -> _Product:
    hermite = np.polynomial.hermite_e
    (line, _), (fine, weights) = hermite.hermegauss(order), hermite.hermegauss(order + _FINER)
    own = np.eye(order, dtype=bool)
    factors = (fine[:, None, None] - line) / (line[:, None] - line + own)
    outward = np.where(own, 1, factors).prod(axis=2)
    points = line[np.indices((order,) * axes).reshape(axes, -1)]
    return _Product(points, np.square(points).sum(axis=0) / 2, outward, outward.T * weights)


@cache
def _first_points(axes: int) -> Array:
    """The first two rules' points, and then sentries on a sphere beyond them."""
    sentries = _SENTRY_RADIUS * neighbours(axes) / np.linalg.norm(neighbours(axes), axis=0)
    return np.hstack([*(_product(axes, order).points for order in _ORDERS[:2]), sentries])


def integrate_normal(target: Target, modes: Modes, tols: Array) -> dict[int, QuadratureRule]:
    """For each cell in which two rules in a row agree, one of them. A cell has one mode."""
    narrow = (abs(modes.frames) / target.transform.widest).max(axis=(1, 2)) < _NARROW
    if not narrow.any():
        return {}
    modes, axes = modes if narrow.all() else modes.take(narrow), len(modes.points)
    values, log_prior, heights = _weigh(target, modes, _first_points(axes))
    ends = np.cumsum([order**axes for order in _ORDERS[:2]]).tolist()
    sentries, tol = np.exp(heights[:, ends[1] :]), tols[modes.cells]
    hopeful = (sentries.max(axis=1) < tol / 300) & (sentries.min(axis=1) > 0)
    if not hopeful.any():
        return {}
    masses, rules = np.zeros((2, *heights.shape)), []
    for mass, order, own in zip(masses, _ORDERS, (np.s_[: ends[0]], slice(*ends)), strict=False):
        mass[:, own] = _product(axes, order).masses(heights[:, own])
        rules.append((values, log_prior - heights, mass))
    flat, shifts = values.reshape(axes, -1), modes.heights
    (coarse, fine), _ = assess(target, flat, masses.reshape(2, -1), shifts, modes.cells)
    smaller, larger = rules
    found = {}
    for order in (*_ORDERS[2:], 0):
        errors = np.where(hopeful, distances(fine, coarse).max(axis=1), np.inf)
        for run in (errors <= tol / 2).nonzero()[0].tolist():
            rule = smaller if errors[run] <= tol[run] / 8 else larger
            found[int(modes.cells[run])] = _nodes(modes, run, *rule), float(errors[run])
        going = (tol / 2 < errors) & (errors < 300 * tol)
        if not order or not going.any():
            break
        modes, tol, coarse, hopeful = modes.take(going), tol[going], fine[going], hopeful[going]
        product = _product(axes, order)
        values, log_prior, heights = _weigh(target, modes, product.points)
        smaller = larger[0][:, going], larger[1][going], larger[2][going]
        larger = values, log_prior - heights, product.masses(heights)
        flat, masses = values.reshape(axes, -1), larger[2].reshape(1, -1)
        fine = assess(target, flat, masses, modes.heights, modes.cells)[0][0]
    return found


def _weigh(target: Target, modes: Modes, standard: Array) -> tuple[Array, Array, Array]:
    """Around each mode: the parameters, the log prior, and the log posterior less the mode's."""
    points = np.einsum("nia,ik->ank", modes.frames, standard, order="C") + modes.points[..., None]
    values, log_prior = target.place(points.reshape(len(points), -1), modes.cells)
    heights = target.weigh(values, log_prior, modes.cells).reshape(points.shape[1:])
    return (
        values.reshape(points.shape),
        log_prior.reshape(heights.shape),
        heights - modes.heights[:, None],
    )


def _nodes(modes: Modes, run: int, values: Array, log_odds: Array, masses: Array) -> Nodes:
    """One mode's nodes of positive mass. `log_odds` are the log prior less the log posterior."""
    kept = masses[run].nonzero()[0]
    log_masses = np.log(masses[run, kept]) + modes.log_volumes[run]
    return Nodes(
        values[:, run, kept], log_odds[run, kept] + log_masses, log_masses + modes.heights[run]
    )
