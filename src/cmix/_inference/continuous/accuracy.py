"""A rule's nodes, and how far two rules disagree about the posterior."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cmix._core import quadrature
from cmix._inference.continuous.target import Target
from cmix._inference.continuous.transform import ONE_CELL
from cmix._typing import Array

BLOCK = 2**13  # nodes at a time, so that temporaries stay in the cache
_MOST_LEVERAGE = 1e200  # times a mass of 0, it is still 0
_SPARE = 0.01  # times tol


class Nodes(NamedTuple):
    """Weighted members of one cell, or of several in equal runs."""

    values: Array
    log_prior: Array  # the mass that each stands for
    log_mass: Array  # that, times the likelihood

    def take(self, indices: Array) -> "Nodes":
        return Nodes(*(field.take(indices, axis=-1) for field in self))

    @classmethod
    def join(cls, parts: Sequence["Nodes"]) -> "Nodes":
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate(fields, axis=-1) for fields in zip(*parts, strict=True)))


QuadratureRule = tuple[Nodes, float]  # with its estimated error


def assess(
    target: Target,
    values: Array,
    masses: Array,
    shifts: Array,
    cells: Array = ONE_CELL,
    yardsticks: Array | None = None,
) -> tuple[Array, Array]:
    """`quadrature.moments` of the parameters, then of X at the probes. Rows of masses are rules.

    Also each node's leverage on X, by the `yardsticks` or else by the first rule's moments.
    """
    if yardsticks is None or masses.shape[1] <= BLOCK:
        means, variances = map(np.ascontiguousarray, target.probe(values, cells))
        found = quadrature.moments(values, means, variances, masses, shifts)
        leverage = np.zeros(masses.shape[1])
        at_probes = (found[0] if yardsticks is None else yardsticks)[:, len(values) : -1]
        quadrature.raise_leverage(leverage, means, variances, at_probes.copy())
        return found, leverage.clip(max=_MOST_LEVERAGE)
    blocks = [
        assess(
            target, values[:, some].copy(), masses[:, some].copy(), 0 * shifts, cells, yardsticks
        )
        for some in (slice(start, start + BLOCK) for start in range(0, masses.shape[1], BLOCK))
    ]
    means, sds = np.moveaxis(np.array([found for found, _ in blocks]), -1, 0)
    totals = np.exp(means[..., -1:])
    shares = totals / totals.sum(axis=0)
    means, sds = np.where(totals > 0, [means, sds], 0)
    mean = (shares * means).sum(axis=0)
    sd = np.hypot.reduce(np.sqrt(shares) * np.hypot(sds, means - mean))
    mean[..., -1] = np.log(totals.sum(axis=0)[..., 0]) + shifts
    return np.stack([mean, sd], axis=-1), np.concatenate([leverage for _, leverage in blocks])


def influences(
    values: Array, masses: Array, moments: Array, leverage: Array, exempt: Array
) -> Array:
    """By cell, the most that any result would move without each node, in the units of `tol`.

    `leverage`, from `assess`, gains that on the parameters that are not exempt.
    """
    yardsticks = moments[:, : len(values)].copy()
    yardsticks[exempt, 1] = np.inf
    quadrature.raise_leverage(leverage, values, None, yardsticks)
    factors = 1 + leverage.reshape(masses.shape).clip(max=_MOST_LEVERAGE) / 2
    return masses * factors / masses.sum(axis=1, keepdims=True)


def worth_keeping(influence: Array, tols: Array) -> Array:
    """By cell, all nodes but the least influential, which together move no result by much."""
    ordered = np.sort(influence, axis=1)
    spare = (ordered.cumsum(axis=1) < _SPARE * tols[:, None]).sum(axis=1, keepdims=True)
    return influence >= np.take_along_axis(ordered, spare, axis=1)


def resample(weights: Array, count: int) -> tuple[Array, Array]:
    """At most `count` indices, and new weights, that stand for all."""
    if len(weights) <= count:
        return np.arange(len(weights)), weights / weights.sum()
    totals = weights.cumsum()
    marks = np.sort(np.arange(1, count + 1) * (math.sqrt(5) - 1) / 2 % 1)
    chosen, repeats = np.unique(np.searchsorted(totals, marks * totals[-1]), return_counts=True)
    return chosen, repeats / count
