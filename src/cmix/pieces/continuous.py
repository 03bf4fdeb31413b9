"""Pieces that have a density."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from cmix import special
from cmix._core.normal_tails import normal_cdf
from cmix._core.tails import beta_front, beta_tail, gamma_front, gamma_tail
from cmix._lazy import scipy_special
from cmix._typing import Array, Generator, Real
from cmix.pieces.base import Piece

_TINY = 5e-324
_SMALL_SHAPE = 1e-3  # below this, the kernels' far tail has only an absolute accuracy


class Surveyed(Piece):
    """A continuous piece whose cdf and shortfall come from its `survey`."""

    continuous = True

    def cdf(self, x: Real) -> Real:
        return next(self.survey(x))

    def log_density(self, x: Real) -> Array:
        return np.log(np.maximum([*self.survey(x)][1], 0))

    def shortfall(self, x: Real) -> Real:
        return [*self.survey(x)][-1]


@dataclass
class Normal(Surveyed):
    """A normal law. `sd` may be 0."""

    centre: Real
    sd: Real
    weight: Real = 1.0

    def mean(self) -> Real:
        return self.centre

    def std(self) -> Real:
        return self.sd

    def mode_and_width(self) -> tuple[Real, Real]:
        return self.centre, self.sd

    def survey(self, x: Real) -> Iterator[Real]:
        offset = x - self.centre
        z = offset / self.sd
        yield (cdf := normal_cdf(z))
        height = np.exp(-0.5 * (z * z + math.log(math.tau)))
        yield height / self.sd
        yield offset * cdf + self.sd * height

    def sf(self, x: Real) -> Real:
        return normal_cdf((self.centre - x) / self.sd)

    def log_density(self, x: Real) -> Array:
        return -0.5 * ((x - self.centre) / self.sd) ** 2 - np.log(self.sd * math.sqrt(math.tau))

    def draw(self, shape: tuple[int, ...], rng: Generator) -> Real:
        return self.centre + self.sd * rng.standard_normal(shape)


@dataclass
class Gamma(Surveyed):
    """A gamma law, of mean shape · scale. `scale` may be 0."""

    shape: Real
    scale: Real
    weight: Real = 1.0
    lowest = 0.0

    def mean(self) -> Real:
        return self.shape * self.scale

    def std(self) -> Real:
        return np.sqrt(self.shape) * self.scale

    def mode_and_width(self) -> tuple[Real, Real]:
        mode = np.maximum(self.shape - 1, 0)
        return mode * self.scale, np.sqrt(mode) * self.scale

    def survey(self, x: Real) -> Iterator[Real]:
        inside = np.maximum(x, 0)
        z = inside / self.scale
        front = gamma_front(self.shape, z)
        yield (cdf := gamma_tail(self.shape, z, front, False))
        yield front / np.maximum(x, _TINY)
        yield (inside - self.mean()) * cdf + self.scale * front

    def sf(self, x: Real) -> Real:
        z = np.maximum(x, 0) / self.scale
        tail = gamma_tail(self.shape, z, gamma_front(self.shape, z), True)
        return _mended(tail, self.shape < _SMALL_SHAPE, scipy_special.gammaincc, self.shape, z)

    def log_density(self, x: Real) -> Array:
        inside = special.log_poisson(self.shape, x / self.scale) + np.log(self.shape / x)
        return np.where(x > 0, inside, -math.inf)

    def draw(self, shape: tuple[int, ...], rng: Generator) -> Real:
        return self.scale * rng.standard_gamma(self.shape, shape)

    @classmethod
    def quantile_near(cls, mean: Array, std: Array, q: Array) -> Array:
        """Wilson and Hilferty's cube of a normal law, which fails where X is next to 0."""
        third = std / (3 * mean)
        root = 1 + third * (scipy_special.ndtri(q) - third)
        shape, rough = (mean / std) ** 2, (third > 1 / 3) | (root < 0.5)
        found = _mended(shape * root * root * root, rough, scipy_special.gammaincinv, shape, q)
        return found * (mean / shape)


@dataclass
class Beta(Surveyed):
    """A beta law, of mean a / (a + b). One of `a` and `b` may be 0."""

    a: Real
    b: Real
    weight: Real = 1.0
    lowest = 0.0
    highest = 1.0

    def mean(self) -> Real:
        return self.a / (self.a + self.b)

    def std(self) -> Real:
        total = self.a + self.b
        return np.sqrt((self.a / total) * (self.b / total) / (total + 1))

    def mode_and_width(self) -> tuple[Real, Real]:
        a, b = np.maximum(self.a - 1, 0), np.maximum(self.b - 1, 0)
        mode = a / (a + b)
        return mode, np.sqrt(mode * (1 - mode) / (a + b))

    def survey(self, x: Real) -> Iterator[Real]:
        inside = np.minimum(np.maximum(x, 0), 1)
        front = beta_front(self.a, self.b, inside)
        yield (cdf := beta_tail(self.a, self.b, inside, front, False))
        yield front / np.maximum(inside * (1 - inside), _TINY)
        yield (np.maximum(x, 0) - self.mean()) * cdf + front / (self.a + self.b)

    def cdf(self, x: Real) -> Real:
        return self._tail(x, False, self.b, scipy_special.betainc)

    def sf(self, x: Real) -> Real:
        return self._tail(x, True, self.a, scipy_special.betaincc)

    def _tail(self, x: Real, upper: bool, far_shape: Real, exact: Callable[..., Array]) -> Array:
        arguments = self.a, self.b, np.minimum(np.maximum(x, 0), 1)
        tail = beta_tail(*arguments, beta_front(*arguments), upper)
        return _mended(tail, far_shape < _SMALL_SHAPE, exact, *arguments)

    def log_density(self, x: Real) -> Array:
        # A ratio of three Poisson terms, which stays accurate when a and b are huge.
        total = self.a + self.b
        inside = (
            special.log_poisson(self.a, total * x)
            + special.log_poisson(self.b, total * (1 - x))
            - special.log_poisson(total, total)
            + np.log(self.mean() * self.b / (x * (1 - x)))
        )
        return np.where((x > 0) & (x < 1), inside, -math.inf)

    def draw(self, shape: tuple[int, ...], rng: Generator) -> Real:
        return rng.beta(self.a, self.b, shape)

    @classmethod
    def quantile_near(cls, mean: Array, std: Array, q: Array) -> Array:
        """Cornish and Fisher's series for logit X, which fails where X is next to 0 or 1."""
        total = mean * (1 - mean) / std**2 - 1
        a, b, z = mean * total, (1 - mean) * total, scipy_special.ndtri(q)
        first, second = 1 / (a - 0.5), 1 / (b - 0.5)
        shift = z * np.sqrt(first + second) + (second - first) * (z * z + 2) / 6
        rough = np.minimum(a, b) < 1 + z * z / 4
        return _mended(a / (a + b * np.exp(-shift)), rough, scipy_special.betaincinv, a, b, q)


def _mended(values: Array, wrong: Real, exact: Callable[..., Array], *arguments: Real) -> Array:
    """`values`, with scipy's slower function where they are `wrong`."""
    if np.any(wrong):
        wrong, *arrays = np.broadcast_arrays(wrong, *arguments)
        values[wrong] = exact(*(array[wrong] for array in arrays))
    return values
