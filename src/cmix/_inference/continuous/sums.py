"""Coordinates for a posterior that knows a sum of two parameters' powers, and hardly its parts.

Such are a rate plus a background, and the variances of signal and noise. In the parameters'
logarithms it is a thin ridge with a corner. With a and b for the logs of the two terms, it is
straight in ln(eᵃ + eᵇ) and a − b, and that change keeps volumes.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cmix._core.splits import log_add
from cmix._inference.continuous.transform import Transform
from cmix._inference.continuous.transport import Transport
from cmix._typing import Array

_POWERS = (1, 1), (2, 2), (-1, 1), (1, -1)
_WORTHWHILE = 0.6  # in nats of entropy
_GATES, _SHUTTING = np.array([0.05, 0.15, 0.3, 0.5, 0.7]), -4  # quantiles to try; and the slope
_FINALISTS = 6
_TRIALS, _ZOOMS = np.linspace(-1, 1, 9), 7


class Sum(NamedTuple):
    """a = p · y_first and b = q · y_second + offset − ln(1 + exp(slope · (y_gate − place))).

    A `gate` is a third parameter that can switch the second term off, as a sparsity near 1 does,
    or a gamma shape near 0.
    """

    first: int
    second: int
    p: int
    q: int
    gate: int | None = None
    slope: float = 1.0
    place: float = 0.0
    offset: float = 0.0

    def forward(self, points: Array) -> Array:
        images = points.copy()
        images[self.second] -= self.p / self.q * points[self.first]
        images[self.first] += log_add(0.0, self.gap(images)) / self.p
        return images

    def backward(self, images: Array) -> Array:
        points = images.copy()
        points[self.first] -= log_add(0.0, self.gap(images)) / self.p
        points[self.second] += self.p / self.q * points[self.first]
        return points

    def gap(self, images: Array) -> Array:
        """b − a."""
        gap: Array = self.q * images[self.second] + self.offset
        if self.gate is not None:
            gap -= log_add(0.0, self.slope * (images[self.gate] - self.place))
        return gap


class Straightened(NamedTuple):
    """A transport that was fitted in the coordinates of a sum."""

    transport: Transport
    coordinates: Sum

    def draw(self, cube: Array) -> tuple[Array, Array]:
        images, log_density = self.transport.draw(cube)
        return self.coordinates.backward(images), log_density

    def log_density(self, points: Array) -> Array:
        return self.transport.log_density(self.coordinates.forward(points))


def best_sum(transform: Transform, points: Array, weights: Array) -> Sum | None:
    """The sum in whose coordinates a normal law fits the weighted points best, if far better."""
    sums = list(_candidates(transform, points))
    if not sums:
        return None
    root, images = np.sqrt(weights), [one.forward(points) for one in sums]
    firsts = np.array([one.p * points[one.first] for one in sums])[:, None]
    gaps = np.array([one.gap(own) for one, own in zip(sums, images, strict=True)])
    others = [np.delete(own, one.first, axis=0) for one, own in zip(sums, images, strict=True)]
    bases, factors = np.linalg.qr(_with_constant(np.array(others), root))
    rests = _log_volume(factors) - np.log([abs(one.p) for one in sums])
    offsets, reach = -gaps.max(axis=1) / 2 - np.median(gaps, axis=1) / 2, 2 * gaps.std(axis=1) + 3
    left = np.arange(len(sums))
    for zoom in range(_ZOOMS):
        trials = offsets[left, None] + reach[left, None] / 4**zoom * _TRIALS
        totals = (firsts[left] + log_add(0.0, gaps[left, None] + trials[..., None])) * root
        spreads = np.linalg.norm(totals - totals @ bases[left] @ bases[left].mT, axis=2)
        offsets[left] = trials[range(len(left)), spreads.argmin(axis=1)]
        entropies = np.log(spreads.min(axis=1)) + rests[left]
        left = left[entropies.argsort(kind="stable")[: _FINALISTS if zoom >= 1 else None]]
    plain = _log_volume(np.linalg.qr(_with_constant(points, root)).R)
    if not np.fmin.reduce(entropies) < plain - _WORTHWHILE:
        return None
    return sums[left[0]]._replace(offset=float(offsets[left[0]]))


def _candidates(transform: Transform, points: Array) -> Iterator[Sum]:
    axes = [(k, axis) for k, axis in enumerate(transform.axes) if k != transform.stretched]
    positive = [k for k, axis in axes if axis.low > -math.inf and axis.high == math.inf]
    for first, second in itertools.combinations(positive, 2):
        yield from (Sum(first, second, *powers) for powers in _POWERS)
    for first, second in itertools.permutations(positive, 2):
        for gate, axis in axes:
            if axis.high - axis.low < math.inf:
                even = math.log((axis.high - axis.anchor) / (axis.anchor - axis.low))
                yield from (Sum(first, second, power, power, gate, 1, even) for power in (1, 2))
            elif gate in positive and gate not in (first, second):
                ordered = np.sort(points[gate])
                for place in ordered[(_GATES * len(ordered)).astype(int)].tolist():
                    yield Sum(first, second, 1, 1, gate, _SHUTTING, place)


def _with_constant(rows: Array, root: Array) -> Array:
    """The weighted design matrices of a regression on these rows."""
    return (np.concatenate([np.ones_like(rows[..., :1, :]), rows], axis=-2) * root).mT


def _log_volume(triangles: Array) -> Array:
    return np.asarray(np.log(abs(triangles.diagonal(axis1=-2, axis2=-1))).sum(axis=-1))
