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
_WORTHWHILE = 0.3  # in nats of entropy
_TRIALS, _ZOOMS = np.linspace(-1, 1, 9), 7


class Sum(NamedTuple):
    """a = p · y_first + offset and b = q · y_second, less ln(1 + e^(y_share + odds)) if it has one.

    A `share` is a probability, such as a sparsity, whose complement is a factor of the second term.
    """

    first: int
    second: int
    p: int
    q: int
    share: int | None = None
    odds: float = 0.0
    offset: float = 0.0

    def terms(self, points: Array) -> tuple[Array, Array]:
        second = self.q * points[self.second] - self._discount(points)
        return self.p * points[self.first] + self.offset, second

    def forward(self, points: Array) -> Array:
        (a, b), images = self.terms(points), points.copy()
        images[self.first], images[self.second] = log_add(a, b) / self.p, (b - a) / self.q
        return images

    def backward(self, images: Array) -> Array:
        gap, points = self.q * images[self.second], images.copy()
        a = self.p * images[self.first] - log_add(0.0, gap)
        points[self.first] = (a - self.offset) / self.p
        points[self.second] = (a + gap + self._discount(images)) / self.q
        return points

    def _discount(self, points: Array) -> Array | float:
        return 0.0 if self.share is None else log_add(0.0, points[self.share] + self.odds)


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
    sums = list(_candidates(transform))
    if not sums:
        return None
    root = np.sqrt(weights)
    a, b = np.array([one.terms(points) for one in sums]).swapaxes(0, 1)
    others = np.array([np.delete(one.forward(points), one.first, axis=0) for one in sums])
    bases, factors = np.linalg.qr(_with_constant(others, root))
    offsets, reach = np.einsum("sk,k->s", b - a, weights), np.ptp(b - a, axis=1) / 2 + 2
    for _ in range(_ZOOMS):
        trials = offsets[:, None] + reach[:, None] * _TRIALS
        totals = log_add(a[:, None] + trials[..., None], b[:, None]) * root
        fitted = np.einsum("stj,skj->stk", np.einsum("stk,skj->stj", totals, bases), bases)
        spreads = np.linalg.norm(totals - fitted, axis=2)
        offsets, reach = trials[range(len(sums)), spreads.argmin(axis=1)], reach / 4
    entropies = np.log(spreads.min(axis=1) / [abs(one.p) for one in sums]) + _log_volume(factors)
    best = int(np.nan_to_num(entropies, nan=np.inf).argmin())
    plain = _log_volume(np.linalg.qr(_with_constant(points, root), "r"))
    if not entropies[best] < plain - _WORTHWHILE:
        return None
    return sums[best]._replace(offset=float(offsets[best]))


def _candidates(transform: Transform) -> Iterator[Sum]:
    axes = [(k, axis) for k, axis in enumerate(transform.axes) if k != transform.stretched]
    positive = [k for k, axis in axes if axis.low > -math.inf and axis.high == math.inf]
    shares = [
        (k, math.log((axis.anchor - axis.low) / (axis.high - axis.anchor)))
        for k, axis in axes
        if axis.high - axis.low < math.inf
    ]
    for first, second in itertools.combinations(positive, 2):
        yield from (Sum(first, second, *powers) for powers in _POWERS)
        for share, power in itertools.product(shares, (1, 2)):
            yield Sum(first, second, power, power, *share)
            yield Sum(second, first, power, power, *share)


def _with_constant(rows: Array, root: Array) -> Array:
    """The weighted design matrices of a regression on these rows."""
    return (np.concatenate([np.ones_like(rows[..., :1, :]), rows], axis=-2) * root).mT


def _log_volume(triangles: Array) -> Array:
    return np.asarray(np.log(abs(triangles.diagonal(axis1=-2, axis2=-1))).sum(axis=-1))
