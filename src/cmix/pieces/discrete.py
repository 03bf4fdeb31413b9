"""Pieces whose mass lies on separate values."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from cmix import special
from cmix._typing import Array, Generator, Real
from cmix.pieces.base import Piece
from cmix.pieces.continuous import Beta


@dataclass
class Point(Piece):
    """X is exactly `at`. In a sparse family this is the null."""

    at: Real
    weight: Real = 1.0

    def mean(self) -> Real:
        return self.at

    def std(self) -> Real:
        return 0.0

    def cdf(self, x: Real) -> Real:
        return 1.0 * (self.at <= x)

    def sf(self, x: Real) -> Real:
        return 1.0 * (self.at > x)

    def log_density(self, x: Real) -> Array:
        return np.where(self.at == x, 0.0, -math.inf)

    def shortfall(self, x: Real) -> Real:
        return np.maximum(x - self.at, 0.0)

    def draw(self, shape: tuple[int, ...], rng: Generator) -> Real:
        return self.at


@dataclass
class Atoms(Piece):
    """X is one of the fixed `values`, with the `probabilities` on a last axis of their own."""

    values: Array
    probabilities: Array
    weight: Real = 1.0

    def __post_init__(self) -> None:
        self.values, self.probabilities = np.asarray(self.values), np.asarray(self.probabilities)

    def points(self) -> list[Piece]:
        """The same law as one piece per value."""
        return [
            Point(value, self.weight * self.probabilities[..., index])
            for index, value in enumerate(self.values)
        ]

    def draw(self, shape: tuple[int, ...], rng: Generator) -> Array:
        *edges, total = accumulate(self.probabilities[..., k] for k in range(self.values.size))
        uniform = rng.random(shape)
        uniform *= total  # so that rounding leaves nothing over for a value of no mass
        places = np.zeros(shape, np.min_scalar_type(len(edges)))
        for edge in edges:
            places += (uniform >= edge).view(np.uint8)
        drawn = self.values.astype(float).take(places)
        allowed = (total > 0) & (self.weight > 0)
        return drawn if np.all(allowed) else np.where(allowed, drawn, math.nan)


@dataclass
class Binomial(Piece):
    """X counts the successes in `trials` trials of probability `share`."""

    trials: Real
    share: Real
    weight: Real = 1.0
    lowest = 0.0

    def mean(self) -> Real:
        return self.trials * self.share

    def std(self) -> Real:
        return np.sqrt(self.mean() * (1 - self.share))

    def cdf(self, x: Real) -> Real:
        return self._tail(x, Beta.sf, 0.0)

    def sf(self, x: Real) -> Real:
        return self._tail(x, Beta.cdf, 1.0)

    def _tail(self, x: Real, integral: Callable[..., Real], below_zero: float) -> Array:
        x = np.floor(x)
        held = np.maximum(np.minimum(x, self.trials - 1), 0)
        inside = integral(Beta(held + 1, np.maximum(self.trials - held, 1)), self.share)
        return np.where(x < 0, below_zero, np.where(x >= self.trials, 1 - below_zero, inside))

    def log_density(self, x: Real) -> Array:
        return special.binomial_logpmf(x, self.trials, self.share)

    def shortfall(self, x: Real) -> Real:
        return x * self.cdf(x) - self.mean() * Binomial(self.trials - 1, self.share).cdf(x - 1)

    def draw(self, shape: tuple[int, ...], rng: Generator) -> Real:
        trials, share = np.asarray(self.trials, np.int64), np.asarray(self.share)
        width = 2 ** int(trials.max(initial=0)).bit_length()
        if 4 * share.size * width**2 > math.prod(shape):
            return rng.binomial(trials, share, shape)
        # NumPy sets up each draw afresh. Few laws serve many draws here, so their cdfs are kept.
        x = np.arange(width)
        pmfs = np.exp(special.binomial_logpmf(x, x[:, None], share.reshape(-1, 1, 1)))
        cdfs = np.where(x < x[:, None], pmfs.cumsum(axis=2), 1).ravel()
        law = np.arange(share.size).reshape(share.shape) * width + trials
        place, uniform, step = np.broadcast_to(law * width, shape).copy(), rng.random(shape), width
        while step := step // 2:
            place += step * (cdfs[step - 1 :].take(place) <= uniform)
        return place & (width - 1)
