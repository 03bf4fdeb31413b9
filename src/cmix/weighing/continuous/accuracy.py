"""A rule's nodes, and how far two rules disagree about the posterior."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cmix._typing import Array
from cmix.weighing.members import Probe

BLOCK = 2**13  # nodes at a time, so that temporaries stay in the cache
_ROUNDING = 1e-11  # of a mean's size: a smaller standard deviation is lost in its last digits
_TINY = 1e-305


class Nodes(NamedTuple):
    """Weighted members of one cell."""

    points: Array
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


class Moments(NamedTuple):
    """A rule's log evidence, and its means and standard deviations of some quantities."""

    log_evidence: float
    means: Array
    sds: Array

    def distance(self, other: "Moments") -> Array:
        """The differences from `other`: of each quantity in its sds, and last of the evidence."""
        gaps = np.maximum(abs(self.means - other.means), abs(self.sds - other.sds))
        gaps /= self.sds + _ROUNDING * abs(self.means) + _TINY
        gaps = np.concatenate([gaps, [abs(self.log_evidence - other.log_evidence)]])
        return np.fmin(gaps, np.inf)  # a NaN is no agreement


def moments(
    probe: Probe, members: Mapping[str, Array], values: Array, masses: Array, shift: float
) -> list[Moments]:
    """Of the rows of `values`, then of X at the probes, under each rule masses[r] · exp(shift)."""
    sums = np.zeros((2, 1, 1))
    for start in range(0, masses.shape[1], BLOCK):
        block = slice(start, start + BLOCK)
        means, variances = probe({name: row[block] for name, row in members.items()})
        offsets = np.concatenate([values[:, block], means])
        if start == 0:
            origin = offsets[:, masses[0, block].argmax(), None].copy()
            unit = abs(offsets - origin).max(axis=1, keepdims=True) + _TINY  # against overflow
            unit[len(values) :] += np.sqrt(variances[:, :1])
        powers = np.empty((2, *offsets.shape))
        np.square(np.divide(offsets - origin, unit, out=powers[0]), out=powers[1])
        powers[1, len(values) :] += variances / unit[len(values) :] / unit[len(values) :]
        sums = sums + np.einsum("pqk,rk->pqr", powers, masses[:, block])
    totals = masses.sum(axis=1)
    first, second = sums / totals
    centres, sds = origin + unit * first, unit * np.sqrt(np.maximum(second - first**2, 0))
    return list(map(Moments, np.log(totals) + shift, centres.T, sds.T))


def normalise(log_mass: Array) -> tuple[Array, float]:
    """Weights that sum to 1, and the log of the total mass."""
    top = log_mass.max()
    weights = np.exp(log_mass - top)
    total = weights.sum()
    return weights / total, top + math.log(total)


def resample(weights: Array, count: int) -> tuple[Array, Array]:
    """At most `count` indices, and new weights, that stand for all."""
    if len(weights) <= count:
        return np.arange(len(weights)), weights / weights.sum()
    totals = weights.cumsum()
    marks = np.sort(np.arange(1, count + 1) * (math.sqrt(5) - 1) / 2 % 1)
    chosen, repeats = np.unique(np.searchsorted(totals, marks * totals[-1]), return_counts=True)
    return chosen, repeats / count
