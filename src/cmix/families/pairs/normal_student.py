"""A normal source in normal noise of estimated variance, which makes that noise Student's."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cmix import channels, pieces
from cmix._binning.coordinates import BinCoordinates
from cmix._core import normal, student_noise
from cmix._data.summaries import Summary
from cmix._typing import Array, Generator, Real, Rows, Shape, Theta
from cmix.channels._variances import NORMAL_TAILS
from cmix.families.base import Family
from cmix.families.pairs.base import Pair
from cmix.families.pairs.normal_normal import NormalNormal
from cmix.families.pairs.sparse import WithNull
from cmix.pieces import Piece
from cmix.pieces.continuous import Surveyed
from cmix.sources import Source
from cmix.special import log_poisson

_Arguments = tuple[Array, Array, Array, Array, Array]  # of the kernels

_PROPOSALS, _BISECTIONS = 40, 30
_OF_NORMAL_NOISE = ("mean", "scale", "noise", "sparsity")


class NormalStudent(Pair):
    channel: channels.Normal

    def __init__(self, family: Family, source: Source, channel: channels.Normal) -> None:
        super().__init__(family, source, channel)
        # Starting points and refusals are those of normal noise of the typical widths.
        self._rough = NormalNormal(family, source, channel)
        self._rough.priors = {n: p for n, p in self.priors.items() if n in _OF_NORMAL_NOISE}

    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        width, plain, arguments = self._arguments(theta, rows)
        if np.any(plain):
            exact = normal.log_density(rows.y, width, theta.mean, theta.scale, 1.0, 0.0)
            if np.all(plain):
                return exact
        half = arguments[2] / 2
        terms = student_noise.log_integral(*arguments) + (log_poisson(half, half) + np.log(half))
        return np.where(plain, exact, terms) if np.any(plain) else terms

    def conditional(self, theta: Theta, rows: Rows) -> list[Piece]:
        width, plain, arguments = self._arguments(theta, rows)
        laws: list[Piece] = []
        if np.any(plain):
            same = rows.y, width, theta.mean, theta.scale, 1.0, 0.0
            weight = 1.0 if np.all(plain) else 1.0 * plain
            laws.append(pieces.Normal(normal.centre(*same), normal.sd(*same), weight))
        if not np.all(plain) or not laws:
            moments = student_noise.mean(*arguments), student_noise.sd(*arguments)
            laws.append(_Normals(*arguments, *moments, 1.0 - plain if laws else 1.0))
        return laws

    def _arguments(self, theta: Theta, rows: Rows) -> tuple[Array, Array, _Arguments]:
        """The noise's width; where it is normal, 0 or infinite; and the kernels' arguments."""
        width, tails = self.channel.errors(theta, rows)
        plain = (tails >= NORMAL_TAILS) | ~((width > 0) & (width < math.inf))
        safe = (np.where(plain, 1.0, width), np.where(plain, 9.0, tails)) if plain.any() else None
        return width, plain, (rows.y, *(safe or (width, tails)), theta.mean, theta.scale)

    def check_identified(self, summary: Summary) -> None:
        if "noise" in self.unknown:
            self._rough.check_identified(self.channel.with_typical_se(summary))

    def modes(self, summary: Summary) -> Sequence[Mapping[str, float]]:
        return self._rough.modes(self.channel.with_typical_se(summary))

    def bin_coordinates(self, theta: Theta, sample: Array) -> BinCoordinates | None:
        return self.channel.coordinates_about(theta, float(theta.mean), sample)

    def rivals(self, summary: Summary) -> tuple[()] | None:
        return self._rough.rivals(summary)


class NormalStudentWithNull(WithNull):
    channel: channels.Normal

    def bin_coordinates(self, theta: Theta, sample: Array) -> BinCoordinates | None:
        return self.channel.coordinates_about(theta, float(self.source.null_at(theta)), sample)


@dataclass
class _Normals(Surveyed):
    """X's normal laws at each precision of the noise, as one piece."""

    y: Array
    width: Array
    tails: Array
    centre: Array  # of the source
    scale: Array
    average: Array
    sd: Array
    weight: Real

    @property
    def _arguments(self) -> tuple[Array, ...]:
        return self.y, self.width, self.tails, self.centre, self.scale

    def mean(self) -> Array:
        return self.average

    def std(self) -> Array:
        return self.sd

    def survey(self, x: Real) -> Iterator[Array]:
        for formula in student_noise.cdf, student_noise.density, student_noise.shortfall:
            yield formula(*self._arguments, x)

    def sf(self, x: Real) -> Array:
        return student_noise.cdf(-self.y, self.width, self.tails, -self.centre, self.scale, -x)

    def log_density(self, x: Real) -> Array:
        return np.log(student_noise.density(*self._arguments, x))

    def draw(self, shape: Shape, rng: Generator) -> Array:
        """By rejection, from the narrower of the source's law and the noise's."""
        flat = self.map(lambda field: np.broadcast_to(field, shape).ravel())
        found, left = np.empty(flat.y.size), np.arange(flat.y.size)
        for _ in range(_PROPOSALS):
            y, width, tails, centre, scale = (field[left] for field in flat._arguments)
            noisy, normal = scale < width, rng.standard_normal(left.size)
            student = normal * np.sqrt(tails / rng.chisquare(tails))
            x = np.where(noisy, centre + scale * normal, y + width * student)
            with np.errstate(all="ignore"):
                of_noise = (tails + 1) * np.log1p(np.square((y - x) / width) / tails)
                deviance = np.where(noisy, of_noise, np.square((x - centre) / scale))
            accepted = deviance < 2 * rng.standard_exponential(left.size)
            found[left[accepted]], left = x[accepted], left[~accepted]
        # Where the two conflict, few proposals pass.
        found[left] = flat.map(lambda field: np.take(field, left))._by_bisection(
            rng.random(left.size)
        )
        return found.reshape(shape)

    def _by_bisection(self, level: Array) -> Array:
        level = level.clip(1e-12, 1 - 1e-12)
        odds = np.sqrt(level / (1 - level))
        low, high = self.average - self.sd / odds, self.average + self.sd * odds  # by Cantelli
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            below = self.cdf(middle) < level
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return (low + high) / 2
