"""Gauss–Hermite rules, for a posterior that is nearly normal."""

import math
from functools import cache
from typing import Any

import numpy as np

from cmix._core.quadrature import distances
from cmix._typing import Array
from cmix.weighing.continuous.accuracy import Nodes, Rule, assess
from cmix.weighing.continuous.peaks import Peaks
from cmix.weighing.continuous.points import neighbours
from cmix.weighing.continuous.target import Target

_ORDERS = (4, 5, 7, 9, 12)
_NARROW = 0.2  # of the longest step: a wider peak is hardly ever nearly normal
_SENTRY_RADIUS = 7.0  # in standard deviations


@cache
def _rule(axes: int, order: int) -> tuple[Array, Array]:
    """Points and log volumes of the product rule, less its weightless corners."""
    line, weights = np.polynomial.hermite_e.hermegauss(order)
    index = np.indices((order,) * axes).reshape(axes, -1)
    index = index[:, (weights[index] / math.sqrt(2 * math.pi)).prod(axis=0) > 1e-11]
    return line[index], (np.log(weights) + line**2 / 2)[index].sum(axis=0)


@cache
def _first_rules(axes: int) -> tuple[Array, Array, Array]:
    """Two rules and sentries on a sphere beyond them, joined; and a mask of each of the three."""
    sentries = _SENTRY_RADIUS * neighbours(axes) / np.linalg.norm(neighbours(axes), axis=0)
    parts = [_rule(axes, _ORDERS[1]), _rule(axes, _ORDERS[0]), (sentries, 0 * sentries[0])]
    points, log_volumes = (np.concatenate(field, axis=-1) for field in zip(*parts, strict=True))
    owners = np.repeat(range(3), [len(volumes) for _, volumes in parts])
    return points, log_volumes, owners == np.arange(3)[:, None]


def integrate_normal(target: Target, peaks: Peaks, tols: Array) -> dict[int, Rule]:
    """For each cell in which two rules in a row agree, one of them. A cell has one peak."""
    narrow: Any = (abs(peaks.frames) < _NARROW * target.chart.widest).all(axis=(1, 2))
    if not narrow.any():
        return {}
    peaks = peaks.take(narrow)
    standard, log_volumes, parts = _first_rules(len(peaks.points))
    nodes, masses = _weigh(target, peaks, standard, log_volumes)
    sentries, tol = masses[:, parts[2]], tols[peaks.cells]
    hopeful = (sentries.max(axis=1) < tol / 300) & (sentries.min(axis=1) > 0)
    if not hopeful.any():
        return {}
    rules = (parts[:2, None] * masses).reshape(2, -1)
    (fine, coarse), _ = assess(target, nodes.values, rules, peaks.heights, peaks.cells)
    places = np.arange(masses.size).reshape(masses.shape)
    smaller, larger = (nodes, places[:, parts[1]]), (nodes, places[:, parts[0]])
    found = {}
    for order in (*_ORDERS[2:], None):
        errors = np.where(hopeful, distances(fine, coarse).max(axis=1), np.inf)
        for run in np.flatnonzero(errors <= tol / 2).tolist():
            nodes, places = smaller if errors[run] <= tol[run] / 8 else larger
            found[int(peaks.cells[run])] = nodes.take(places[run]), float(errors[run])
        going = (tol / 2 < errors) & (errors < 300 * tol)
        if order is None or not going.any():
            break
        peaks, tol, coarse, hopeful = peaks.take(going), tol[going], fine[going], hopeful[going]
        nodes, masses = _weigh(target, peaks, *_rule(len(standard), order))
        smaller = larger[0], larger[1][going]
        larger = nodes, np.arange(masses.size).reshape(masses.shape)
        fine = assess(target, nodes.values, masses.reshape(1, -1), peaks.heights, peaks.cells)[0][0]
    return found


def _weigh(
    target: Target, peaks: Peaks, standard: Array, log_volumes: Array
) -> tuple[Nodes, Array]:
    """A rule's nodes around each peak, and by peak their masses, in units of its height."""
    points = np.einsum("nia,ik->ank", peaks.frames, standard, order="C") + peaks.points[..., None]
    values, log_prior = target.place(points.reshape(len(points), -1), peaks.cells)
    log_mass = target.weigh(values, log_prior, peaks.cells)
    masses = np.exp(log_mass.reshape(points.shape[1:]) - peaks.heights[:, None] + log_volumes)
    log_volumes = (np.linalg.slogdet(peaks.frames)[1][:, None] + log_volumes).ravel()
    return Nodes(values, log_prior + log_volumes, log_mass + log_volumes), masses
