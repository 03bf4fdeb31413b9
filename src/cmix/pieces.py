"""The laws from which a family builds P(X | y). Their parameters are arrays that broadcast.

A conditional law is a list of pieces. Their weights sum to 1, or to 0 where a member does not
allow the reading.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from cmix import special
from cmix._lazy import scipy_special
from cmix._typing import Array, Generator

_NEARLY_NORMAL = 1e10  # for beta parameters beyond this, scipy grows slow and then gives NaN


class Piece:
    """One term of a conditional law. Beyond `weight`, the fields are the law's parameters."""

    weight: Any
    continuous: ClassVar[bool] = False
    lowest: ClassVar[float] = -math.inf
    highest: ClassVar[float] = math.inf

    def map(self, change: Callable[[Any], Any]) -> Self:
        """This piece with `change` applied to each field."""
        return type(self)(*map(change, vars(self).values()))

    def mean(self) -> Any:
        raise NotImplementedError

    def std(self) -> Any:
        raise NotImplementedError

    def cdf(self, x: Any) -> Any:
        raise NotImplementedError

    def sf(self, x: Any) -> Any:
        raise NotImplementedError

    def log_density(self, x: Any) -> Any:
        """The log-pdf of a continuous piece, the log-pmf of a discrete one."""
        raise NotImplementedError

    def shortfall(self, x: Any) -> Any:
        """E max(x − X, 0)."""
        raise NotImplementedError

    def draw(self, shape: tuple[int, ...], rng: Generator) -> Any:
        raise NotImplementedError

    @classmethod
    def quantile_near(cls, mean: Array, std: Array, q: Array) -> Array:
        """The q-quantile of the law of this kind that has the given mean and standard deviation."""
        return mean + std * scipy_special.ndtri(q)


@dataclass
class Point(Piece):
    """X is exactly `at`. In a sparse family this is the null."""

    at: Any
    weight: Any = 1.0

    def mean(self) -> Any:
        return self.at

    def std(self) -> Any:
        return 0.0

    def cdf(self, x: Any) -> Any:
        return 1.0 * (self.at <= x)

    def sf(self, x: Any) -> Any:
        return 1.0 * (self.at > x)

    def log_density(self, x: Any) -> Any:
        return np.where(self.at == x, 0.0, -math.inf)

    def shortfall(self, x: Any) -> Any:
        return np.maximum(x - self.at, 0.0)

    def draw(self, shape: tuple[int, ...], rng: Generator) -> Any:
        return self.at


@dataclass
class Atoms(Piece):
    """X is one of the fixed `values`, with the `probabilities` on a last axis of their own."""

    values: Array
    probabilities: Array
    weight: Any = 1.0

    def __post_init__(self) -> None:
        self.values, self.probabilities = np.asarray(self.values), np.asarray(self.probabilities)

    def points(self) -> list[Piece]:
        """The same law as one piece per value."""
        return [
            Point(value, self.weight * self.probabilities[..., index])
            for index, value in enumerate(self.values)
        ]


@dataclass
class Binomial(Piece):
    """X counts the successes in `trials` trials of probability `share`."""

    trials: Any
    share: Any
    weight: Any = 1.0
    lowest = 0.0

    def mean(self) -> Any:
        return self.trials * self.share

    def std(self) -> Any:
        return np.sqrt(self.mean() * (1 - self.share))

    def cdf(self, x: Any) -> Any:
        return self._tail(x, scipy_special.betaincc, 0.0)

    def sf(self, x: Any) -> Any:
        return self._tail(x, scipy_special.betainc, 1.0)

    def _tail(self, x: Any, integral: Callable[..., Array], below_zero: float) -> Array:
        x = np.floor(x)
        inside = integral(x + 1, self.trials - x, self.share)
        return np.where(x < 0, below_zero, np.where(x >= self.trials, 1 - below_zero, inside))

    def log_density(self, x: Any) -> Any:
        return special.binomial_logpmf(x, self.trials, self.share)

    def shortfall(self, x: Any) -> Any:
        return x * self.cdf(x) - self.mean() * Binomial(self.trials - 1, self.share).cdf(x - 1)

    def draw(self, shape: tuple[int, ...], rng: Generator) -> Any:
        return rng.binomial(np.asarray(self.trials, np.int64), self.share, shape)


@dataclass
class Normal(Piece):
    """A normal law. `sd` may be 0."""

    centre: Any
    sd: Any
    weight: Any = 1.0
    continuous = True

    def mean(self) -> Any:
        return self.centre

    def std(self) -> Any:
        return self.sd

    def cdf(self, x: Any) -> Any:
        return scipy_special.ndtr((x - self.centre) / self.sd)

    def sf(self, x: Any) -> Any:
        return scipy_special.ndtr((self.centre - x) / self.sd)

    def log_density(self, x: Any) -> Any:
        return -0.5 * ((x - self.centre) / self.sd) ** 2 - np.log(self.sd * math.sqrt(math.tau))

    def shortfall(self, x: Any) -> Any:
        z = (x - self.centre) / self.sd
        return self.sd * (z * scipy_special.ndtr(z) + np.exp(-0.5 * z * z) / math.sqrt(math.tau))

    def draw(self, shape: tuple[int, ...], rng: Generator) -> Any:
        return self.centre + self.sd * rng.standard_normal(shape)


@dataclass
class Gamma(Piece):
    """A gamma law, of mean shape · scale. `scale` may be 0."""

    shape: Any
    scale: Any
    weight: Any = 1.0
    continuous = True
    lowest = 0.0

    def mean(self) -> Any:
        return self.shape * self.scale

    def std(self) -> Any:
        return np.sqrt(self.shape) * self.scale

    def cdf(self, x: Any) -> Any:
        return scipy_special.gammainc(self.shape, np.maximum(x, 0) / self.scale)

    def sf(self, x: Any) -> Any:
        return scipy_special.gammaincc(self.shape, np.maximum(x, 0) / self.scale)

    def log_density(self, x: Any) -> Any:
        inside = special.log_poisson(self.shape, x / self.scale) + np.log(self.shape / x)
        return np.where(x > 0, inside, -math.inf)

    def shortfall(self, x: Any) -> Any:
        # The step from this cdf to that of shape + 1 is a Poisson term.
        step = np.exp(special.log_poisson(self.shape, np.maximum(x, 0) / self.scale))
        return (x - self.mean()) * self.cdf(x) + self.mean() * step

    def draw(self, shape: tuple[int, ...], rng: Generator) -> Any:
        return self.scale * rng.standard_gamma(self.shape, shape)

    @classmethod
    def quantile_near(cls, mean: Array, std: Array, q: Array) -> Array:
        shape = (mean / std) ** 2
        return scipy_special.gammaincinv(shape, q) * mean / shape


@dataclass
class Beta(Piece):
    """A beta law, of mean a / (a + b). One of `a` and `b` may be 0."""

    a: Any
    b: Any
    weight: Any = 1.0
    continuous = True
    lowest = 0.0
    highest = 1.0

    def mean(self) -> Any:
        return self.a / (self.a + self.b)

    def std(self) -> Any:
        total = self.a + self.b
        return np.sqrt((self.a / total) * (self.b / total) / (total + 1))

    def cdf(self, x: Any) -> Any:
        return self._tail(x, scipy_special.betainc, 1)

    def sf(self, x: Any) -> Any:
        return self._tail(x, scipy_special.betaincc, -1)

    def _tail(self, x: Any, integral: Callable[..., Array], side: int) -> Array:
        x, huge = np.clip(x, 0, 1), np.minimum(self.a, self.b) > _NEARLY_NORMAL
        if not np.any(huge):
            return integral(self.a, self.b, x)
        z = np.clip((x - self.mean()) / self.std(), -40, 40)
        skew = 2 * self.std() * (self.b - self.a) / (self.mean() * self.b)
        normal = scipy_special.ndtr(side * (z - skew * (z * z - 1) / 6))
        return np.where(huge, normal, integral(np.where(huge, 1, self.a), self.b, x))

    def log_density(self, x: Any) -> Any:
        # A ratio of three Poisson terms, which stays accurate when a and b are huge.
        total = self.a + self.b
        inside = (
            special.log_poisson(self.a, total * x)
            + special.log_poisson(self.b, total * (1 - x))
            - special.log_poisson(total, total)
            + np.log(self.mean() * self.b / (x * (1 - x)))
        )
        return np.where((x > 0) & (x < 1), inside, -math.inf)

    def shortfall(self, x: Any) -> Any:
        return x * self.cdf(x) - self.mean() * Beta(self.a + 1, self.b).cdf(x)

    def draw(self, shape: tuple[int, ...], rng: Generator) -> Any:
        return rng.beta(self.a, self.b, shape)

    @classmethod
    def quantile_near(cls, mean: Array, std: Array, q: Array) -> Array:
        total = mean * (1 - mean) / std**2 - 1
        huge = np.minimum(mean, 1 - mean) * total > _NEARLY_NORMAL
        exact = scipy_special.betaincinv(np.where(huge, 1, mean * total), (1 - mean) * total, q)
        return np.where(huge, super().quantile_near(mean, std, q), exact)


def scalar_pieces(pieces: list[Piece]) -> list[Piece]:
    """The same law with no `Atoms`, no empty piece, and no continuous piece of width 0."""
    plain: list[Piece] = []
    for piece in pieces:
        if isinstance(piece, Atoms):
            plain += piece.points()
        elif piece.continuous and np.any(collapsed := piece.std() == 0):
            plain.append(Point(piece.mean(), piece.weight * collapsed))
            spread = piece.map(lambda field, hide=collapsed: np.where(hide, 1.0, field))  # type: ignore[misc]
            spread.weight = piece.weight * np.logical_not(collapsed)
            plain.append(spread)
        else:
            plain.append(piece)
    return [piece for piece in plain if np.any(piece.weight)] or plain[:1]


def log_density(pieces: list[Piece], x: Any, at_atom: Any = False) -> Array:
    """ln P(x | y) under each member: a mass where it has one or `at_atom`, else a density."""
    terms = {False: -math.inf, True: -math.inf}
    for piece in scalar_pieces(pieces):
        term = piece.log_density(x) + np.log(piece.weight)
        terms[piece.continuous] = np.logaddexp(terms[piece.continuous], term)
    return np.where(at_atom | (terms[False] > -math.inf), terms[False], terms[True])


def draw(pieces: list[Piece], shape: tuple[int, ...], rng: Generator) -> Array:
    """One X from each conditional law, or NaN where its weights are all 0."""
    drawn = np.full(shape, math.nan)
    total: Any = 0.0
    for piece in scalar_pieces(pieces):
        total = total + piece.weight
        chosen = rng.random(shape) * total < piece.weight
        np.copyto(drawn, piece.draw(shape, rng), where=chosen)
    return drawn
