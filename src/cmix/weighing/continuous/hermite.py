"""Gauss–Hermite rules, for a posterior that is nearly normal."""

import math
from functools import cache

import numpy as np

from cmix._typing import Array
from cmix.weighing.continuous.accuracy import Moments, Nodes, moments
from cmix.weighing.continuous.points import neighbours
from cmix.weighing.continuous.target import Target

_ORDERS = (4, 5, 7, 9, 12)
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
    """Two rules and sentries on a sphere beyond them, joined, with each point's part: 0, 1 or 2."""
    sentries = _SENTRY_RADIUS * neighbours(axes) / np.linalg.norm(neighbours(axes), axis=0)
    parts = [_rule(axes, _ORDERS[1]), _rule(axes, _ORDERS[0]), (sentries, 0 * sentries[0])]
    points, log_volumes = (np.concatenate(field, axis=-1) for field in zip(*parts, strict=True))
    return points, log_volumes, np.repeat(range(3), [len(volumes) for _, volumes in parts])


def integrate_normal(
    target: Target, cell: int, centre: Array, frame: Array, tol: float
) -> tuple[Nodes, float] | None:
    """One of the first two rules that agree, and their distance; None if no two do."""
    axes, log_volume = len(centre), np.linalg.slogdet(frame)[1]

    def weigh(standard: Array, log_volumes: Array) -> Nodes:
        points = centre[:, None] + np.einsum("ia,ik->ak", frame, standard, order="C")
        values = target.chart.values(points)
        log_prior = target.log_prior(points, values, cell) + (log_volumes + log_volume)
        return Nodes(points, values, log_prior, log_prior + target.log_likelihood(values, cell))

    def summarise(nodes: Nodes, rules: Array) -> list[Moments]:
        members, masses = target.members(nodes.values, cell), rules * np.exp(nodes.log_mass - top)
        return moments(target.probe, members, nodes.values, masses, top)

    standard, log_volumes, parts = _first_rules(axes)
    nodes = weigh(standard, log_volumes)
    top, sentries = nodes.log_mass.max(), nodes.log_mass[parts == 2]
    if not -math.inf < sentries.min() <= sentries.max() < top + math.log(tol / 300):
        return None
    fine, coarse = summarise(nodes, parts == np.arange(2)[:, None])
    smaller, nodes = (nodes.take(np.flatnonzero(parts == part)) for part in (1, 0))
    error = fine.distance(coarse).max()
    for order in _ORDERS[2:]:
        if not tol / 2 < error < 300 * tol:
            break
        smaller, nodes = nodes, weigh(*_rule(axes, order))
        coarse, (fine,) = fine, summarise(nodes, np.ones((1, 1)))
        error = fine.distance(coarse).max()
    return (smaller if error <= tol / 8 else nodes, error) if error <= tol / 2 else None
