"""A Laplace source in normal noise. On each side of the source's mean, X's law is a cut normal."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cmix._core.normal_tails import log_laplace_normal, scaled_tail
from cmix._extremes import greatest, least
from cmix._lazy import scipy_special
from cmix._typing import Array, Generator, Real, Rows, Shape, Theta
from cmix.families.pairs.numerical import Numerical
from cmix.pieces import Piece
from cmix.pieces.continuous import Surveyed

_PEAK = 1 / math.sqrt(math.tau)
_FAR = 12  # in standard deviations: beyond it, a cut normal's moments would cancel
_TERMS = 12  # of their continued fraction
_WIDEST = 1e140  # a ratio of lengths whose square does not overflow


class LaplaceNormal(Numerical):
    """Readings that are exact, or say nothing, are left to the integral."""

    @property
    def term_cost(self) -> float:
        return 8

    @np.errstate(all="ignore")
    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        if not _is_regular(theta, rows):
            return super().log_likelihood(theta, rows)
        return log_laplace_normal(rows.y, theta.mean, theta.noise * rows.se, theta.scale)

    @np.errstate(all="ignore")
    def both(self, theta: Theta, rows: Rows) -> tuple[Array, list[Piece]]:
        if not _is_regular(theta, rows):
            return super().both(theta, rows)
        return self.log_likelihood(theta, rows), [_law(theta, rows)]


def _is_regular(theta: Theta, rows: Rows) -> bool:
    sd, scale = np.asarray(theta.noise * rows.se, float), np.asarray(theta.scale, float)
    if not (sd.size and scale.size and np.size(theta.mean) and np.size(rows.y)):
        return False
    reach = np.abs(rows.y).max() + np.abs(theta.mean).max()
    return bool(
        0 < max(greatest(sd), greatest(scale), reach) < _WIDEST * min(least(sd), least(scale))
    )


def _law(theta: Theta, rows: Rows) -> "_Kinked":
    """The reading's own side of the source's mean is the near one."""
    y, edge, sd = rows.y, theta.mean, theta.noise * rows.se
    rate, distance = sd / theta.scale, np.abs(y - edge) / sd
    cut, far_cut = rate - distance, rate + distance
    tail, far_tail = scaled_tail(cut), scaled_tail(far_cut)
    bell = np.exp(np.minimum(cut, 0) ** 2 / -2)
    height = 1 / (tail + far_tail * bell)
    near, far = tail * height, far_tail * bell * height
    (inside, first), (outside, second) = _moments(cut, tail), _moments(far_cut, far_tail)
    gap = inside + outside
    # Measured from the nearer of the reading and the edge, so that it keeps its digits.
    shift = np.where(cut < 0, _PEAK * bell / tail - rate, inside) - far * gap
    mean = np.where(cut < 0, y, edge) + np.where(y < edge, -sd, sd) * shift
    std = sd * np.sqrt(near * first + far * second + near * far * gap * gap)
    return _Kinked(y, edge, sd, rate, far, height, bell * height, mean, std)


def _moments(cut: Array, tail: Array) -> tuple[Array, Array]:
    """The mean and the variance of Z − cut, for a standard normal Z given that it exceeds `cut`."""
    hazard = _PEAK * np.exp(np.minimum(cut, 0) ** 2 / -2) / tail
    mean = np.asarray(hazard - cut)
    variance = np.asarray(1 - hazard * mean)
    if (far := cut > _FAR).any():
        cut, ratio = cut[far], np.zeros(())
        for k in range(_TERMS, 1, -1):  # the ratio of the kth moment to the one before
            ratio = k / (cut + ratio)
        mean[far] = first = 1 / (cut + ratio)
        variance[far] = first * (ratio - first)
    return mean, variance


@dataclass
class _Kinked(Surveyed):
    """The density ∝ exp(−z²/2 − rate · |x − edge| / sd), where z = (x − y) / sd."""

    y: Real
    edge: Real
    sd: Real
    rate: Real
    far: Real  # the mass across the edge from y
    near_height: Real  # each side's mass over its `scaled_tail`
    far_height: Real
    centre: Real
    spread: Real
    weight: Real = 1.0

    def mean(self) -> Real:
        return self.centre

    def std(self) -> Real:
        return self.spread

    def _outward(self, x: Real) -> tuple[Array, Array, Array, Array]:
        """For the side that x is on: its sign and height, x as a cut, and the log's fall to x."""
        sign = np.where(x < self.edge, -1.0, 1.0)
        height = np.where(
            (x < self.edge) == (self.y < self.edge), self.near_height, self.far_height
        )
        gain = sign / self.sd
        start, cut = (gain * (at - self.y) + self.rate for at in (self.edge, x))
        fall = np.where(start > 0, gain * (x - self.edge) * (start + cut), cut * cut) / 2
        return sign, height, cut, fall

    def _tails(self, x: Real) -> Iterator[Array]:
        """In turn: the side's sign, the mass beyond x, the density, and E distance beyond x."""
        sign, height, cut, fall = self._outward(x)
        bell, tail = np.exp(-fall), scaled_tail(cut)
        yield sign
        yield (beyond := height * tail * np.where(cut > 0, bell, 1))
        yield height * bell * _PEAK / self.sd
        yield np.where(beyond > 0, beyond * self.sd * _moments(cut, tail)[0], 0)

    def survey(self, x: Real) -> Iterator[Real]:
        tails = self._tails(x)
        above, beyond = next(tails) > 0, next(tails)
        yield np.where(above, 1 - beyond, beyond).clip(0, 1)
        yield next(tails)
        yield np.maximum(next(tails) + np.where(above, x - self.centre, 0), 0)

    def sf(self, x: Real) -> Real:
        tails = self._tails(x)
        above, beyond = next(tails) > 0, next(tails)
        return np.where(above, beyond, 1 - beyond).clip(0, 1)

    def log_density(self, x: Real) -> Array:
        # The far side's own height may have underflowed.
        to_edge = np.maximum(np.abs(self.y - self.edge) / self.sd - self.rate, 0) ** 2 / 2
        across = (x < self.edge) != (self.y < self.edge)
        fall = self._outward(x)[3] + np.where(across, to_edge, 0)
        return np.log(self.near_height * _PEAK / self.sd) - fall

    def draw(self, shape: Shape, rng: Generator) -> Real:
        sign = np.where((self.y < self.edge) == (rng.random(shape) < self.far), 1.0, -1.0)
        start, depth = (
            sign * (self.edge - self.y) / self.sd + self.rate,
            rng.exponential(size=shape),
        )
        cut = -scipy_special.ndtri_exp(scipy_special.log_ndtr(-start) - depth)
        # Far out that cancels, but the law is then nearly exponential.
        steep = 2 * depth / (start + np.sqrt(start**2 + 2 * depth + 2))
        from_edge = self.edge + sign * self.sd * np.where(start > 1e3, steep, cut - start)
        return np.where(start < 0, self.y + sign * self.sd * (cut - self.rate), from_edge)
