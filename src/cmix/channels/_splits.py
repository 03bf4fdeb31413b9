"""A count that is a negative binomial signal plus a Poisson or negative binomial background."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cmix._core.splits import log_add, log_sum_of_splits, moment_of_splits, near_peak, sum_of_gammas
from cmix._errors import ConvergenceError
from cmix._typing import Array, Generator, Real
from cmix.channels.negative_binomial import HUGE_COUNT, log_negative_binomial
from cmix.pieces import Gamma, Piece
from cmix.pieces.continuous import Surveyed
from cmix.special import log_poisson

MAX_SPLITS = 2**15  # of one count; enough for a background of about three million counts
_MAX_RARE_SPLITS = 2**20
_TOO_MANY = (
    f"a count splits into signal and background in more than {MAX_SPLITS} ways; counts this large "
    "are nearly normal, so subtract the background and use NormalMeans with se=√y"
)


class Splits:
    """The ways to make the count y from j counts of signal and y − j of background.

    `signal` and `background` are their means, and `dispersion` is the background's. Unless they are
    `bounded`, a large background is no sign that too many ways matter.
    """

    def __init__(
        self,
        y: Array,
        shape: Array,
        signal: Real,
        background: Real,
        dispersion: Real = 0.0,
        bounded: bool = True,
    ) -> None:
        def of_background(counts: Array) -> Array:
            if not np.any(dispersion):
                return log_poisson(counts, background)
            size = 1 / np.maximum(dispersion, 1e-100)
            terms = log_negative_binomial(np.maximum(counts, 0), size, background)
            return np.where(counts < 0, -math.inf, terms)

        self.y, self.shape = y, shape
        odds = signal / (shape + signal) / (background / (1 + dispersion * background))
        self.odds = np.fmin(np.fmax(odds, 1e-250), 1e250)
        self.peak = np.floor(near_peak(y, shape, self.odds, dispersion))
        self._ways = y, shape, self.odds, dispersion, self.peak
        self.log_none = of_background(y) - shape * np.log1p(signal / shape)
        of_signal = log_negative_binomial(self.peak, shape, signal)
        log_peak = of_signal + of_background(y - self.peak)
        self.terms = _terms(y, shape, self.peak)
        check_splits(self.terms, background if bounded else 0.0)
        self.log_total = log_sum_of_splits(*self._ways, self.terms)
        self.log_some = log_peak + self.log_total
        self.log_probability = log_add(self.log_none, self.log_some)

    def rates(self, scale: Array) -> list[Piece]:
        """The law of the signal's rate, which given j is gamma with the shape `shape` + j."""
        none, some = (
            np.nan_to_num(np.exp(log_part - self.log_probability))
            for log_part in (self.log_none, self.log_some)
        )
        splits, at_peak = self._ways, np.exp(-self.log_total)
        offset, square = (at_peak * moment_of_splits(*splits, n, self.terms) for n in (1, 2))
        signal = self.peak + offset  # the mean of j, given that it is not 0
        variance = self.shape + some * (signal + (square - offset**2) + none * signal**2)
        sd = scale * np.sqrt(variance)
        weight = 1.0 * (none + some > 0)
        return [_Gammas(*splits, none, some, some * at_peak, signal, scale, sd, weight)]


def check_splits(terms: float, background: Real) -> None:
    """A huge count in a small background splits widely only under a few unlikely members."""
    if terms > (MAX_SPLITS if np.any(background > 1e6) else _MAX_RARE_SPLITS):
        raise ConvergenceError(_TOO_MANY)


def _terms(y: Array, shape: Array, peak: Array) -> float:
    """About how many splits matter, at most: they span 18 standard deviations."""
    variance = np.max(y, initial=0) / 4
    if variance > HUGE_COUNT:
        of_signal = 1 / peak - 1 / (np.maximum(shape, 1) + peak)
        variance = 1 / np.min(of_signal + 1 / np.maximum(y - peak, 1))
    return 18 * math.sqrt(variance)


@dataclass
class _Gammas(Surveyed):
    """The gamma laws of all j as one piece: those of 0 and of the peak, and sums for the rest."""

    y: Array
    shape: Array
    odds: Array
    dispersion: Real
    peak: Array
    none: Array  # the probability that j is 0
    some: Array  # that it is not
    at_peak: Array  # that it is the peak
    signal: Array  # its mean, given that it is not 0
    scale: Array
    sd: Array
    weight: Array
    lowest = 0.0

    @property
    def _laws(self) -> tuple[Gamma, Gamma]:
        return Gamma(self.shape, self.scale), Gamma(self.shape + self.peak, self.scale)

    def _others(self, x: Real, *factors: str) -> Iterator[Array]:
        """E factor over the splits other than 0 and the peak; see `sum_of_gammas`."""
        splits, z = (
            (self.y, self.shape, self.odds, self.dispersion, self.peak),
            np.clip(x / self.scale, 1e-300, 1e300),
        )
        terms, share = _terms(self.y, self.shape, self.peak), self.at_peak * (x > 0)
        return (share * sum_of_gammas(f, *splits, z, terms) for f in factors)

    def mean(self) -> Array:
        return (self.shape + self.some * self.signal) * self.scale

    def std(self) -> Array:
        return self.sd

    def mode_and_width(self) -> tuple[Array, Array]:
        if np.any(self.dispersion):
            return np.array(math.nan), np.array(0.0)
        # In units of `scale`, the density is z^(shape − 1) · e^−z · (z + 1 / odds)^y.
        power, shift = self.shape - 1, np.minimum(1 / self.odds, 1e150)
        half = (power + self.y - shift) / 2
        root = np.sqrt(half * half + power * shift)
        mode = np.where(half > 0, half + root, power * shift / (root - half))
        width = 1 / np.sqrt(power / mode**2 + self.y / (mode + shift) ** 2)
        # Under a shape of 1 it has a pole, and may have a second peak.
        falls = np.where(self.y <= shift, 0.0, np.nan)
        mode, width = (self.scale * np.where(power > 0, field, falls) for field in (mode, width))
        return mode, width

    def survey(self, x: Real) -> Iterator[Array]:
        of_none, of_peak = (law.survey(x) for law in self._laws)
        others = self._others(x, "cdf", "density", "cdf moment")
        peak_cdf, other_cdfs = self.some * next(of_peak), next(others)
        yield np.clip(self.none * next(of_none) + peak_cdf + other_cdfs, 0, 1)
        density = self.at_peak * next(of_peak) + next(others) / self.scale
        yield self.none * next(of_none) + density
        # Under a gamma law the shortfall is (x − mean) · cdf + x · scale · density.
        excess = x - self.scale * self.shape
        of_some = (excess - self.scale * self.signal) * peak_cdf
        of_some += (excess - self.scale * self.peak) * other_cdfs
        yield self.none * next(of_none) + of_some + self.scale * (x * density - next(others))

    def sf(self, x: Real) -> Array:
        of_none, of_peak = (law.sf(x) for law in self._laws)
        tail = self.none * of_none + self.some * of_peak - next(self._others(x, "cdf"))
        return np.clip(tail, 0, 1)

    def log_density(self, x: Real) -> Array:
        of_none, of_peak = (law.log_density(x) for law in self._laws)
        others = np.log(next(self._others(x, "density"))) - np.log(self.scale)
        return log_add(log_add(of_none + np.log(self.none), of_peak + np.log(self.at_peak)), others)

    quantile_near = Gamma.quantile_near

    def draw(self, shape: tuple[int, ...], rng: Generator) -> Real:
        left = rng.random(shape) - self.none
        left, drawn = left - self.at_peak, np.where(left < 0, 0, self.peak)
        for step in (1, -1):
            j, share = self.peak, self.at_peak
            while np.any((left > 0) & (share > 1e-18)):
                lower, j = np.minimum(j, j + step), j + step
                ratio = self.odds * (self.shape + lower) * (self.y - lower) / (lower + 1)
                ratio = ratio / (1 + self.dispersion * (self.y - lower - 1))
                share = np.where((lower >= 1) & (lower < self.y), share * ratio**step, 0)
                drawn, left = np.where((left > 0) & (left <= share), j, drawn), left - share
        return Gamma(self.shape + drawn, self.scale).draw(shape, rng)
