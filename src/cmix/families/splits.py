"""A count that is a negative binomial signal plus a Poisson background."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cmix._core.splits import log_add, log_sum_of_splits, moment_of_splits, near_peak, sum_of_gammas
from cmix._typing import Array, Generator
from cmix.errors import ConvergenceError
from cmix.pieces import Gamma, Piece
from cmix.special import log_poisson, log_rising

HUGE_COUNT = 2**16  # beyond this, differences of log-gammas lose more than 1e-10
MAX_SPLITS = 2**15  # of one count; enough for a background of about three million counts
_MAX_RARE_SPLITS = 2**20
_TOO_MANY = (
    f"a count splits into signal and background in more than {MAX_SPLITS} ways; counts this large "
    "are nearly normal, so subtract the background and use NormalMeans with se=√y"
)


def log_negative_binomial(k: Any, shape: Any, mean: Any) -> Array:
    """The log-pmf, which passes smoothly into the Poisson law's as `shape` grows."""
    ratio = mean / shape
    damped = mean / (1 + ratio)
    result = log_poisson(k, damped) + log_rising(shape, k) + (damped - shape * np.log1p(ratio))
    if not np.any(k > HUGE_COUNT):
        return result
    # Those terms grow like k ln k and cancel. These three stay as small as their sum.
    total = shape + k
    ratio = total / (shape + mean)
    saddle = log_poisson(k, mean * ratio) + log_poisson(shape, shape * ratio)
    saddle += np.log(shape / total) - log_poisson(total, total)
    return np.where((k > HUGE_COUNT) & (shape < 1e3 * k), saddle, result)


class Splits:
    """The ways to make the count y from j counts of signal and y − j of background."""

    def __init__(self, y: Any, shape: Any, signal: Any, background: Any) -> None:
        self.y, self.shape = y, shape
        self.odds = np.fmin(np.fmax(signal / (shape + signal) / background, 1e-250), 1e250)
        self.peak = np.floor(near_peak(y, shape, self.odds))
        self.log_none = log_poisson(y, background) - shape * np.log1p(signal / shape)
        of_signal = log_negative_binomial(self.peak, shape, signal)
        log_peak = of_signal + log_poisson(y - self.peak, background)
        self.terms = _terms(y, shape, self.peak)
        # A huge count in a small background splits widely only under a few unlikely members.
        most = MAX_SPLITS if np.any(background > 1e6) else _MAX_RARE_SPLITS
        if self.terms > most:
            raise ConvergenceError(_TOO_MANY)
        self.log_total = log_sum_of_splits(y, shape, self.odds, self.peak, self.terms)
        self.log_some = log_peak + self.log_total
        self.log_probability = log_add(self.log_none, self.log_some)

    def rates(self, scale: Any, weight: Any) -> list[Piece]:
        """The law of the signal's rate, which given j is gamma with the shape `shape` + j."""
        none, some = (
            weight * np.nan_to_num(np.exp(log_part - self.log_probability))
            for log_part in (self.log_none, self.log_some)
        )
        splits, at_peak = (self.y, self.shape, self.odds, self.peak), np.exp(-self.log_total)
        offset, square = (at_peak * moment_of_splits(*splits, n, self.terms) for n in (1, 2))
        sd = scale * np.sqrt(self.shape + self.peak + offset + (square - offset**2))
        return [Gamma(self.shape, scale, none), _Gammas(*splits, at_peak, offset, scale, sd, some)]


def _terms(y: Any, shape: Any, peak: Any) -> float:
    """About how many splits matter, at most: they span 18 standard deviations."""
    variance = np.max(y, initial=0) / 4
    if variance > HUGE_COUNT:
        of_signal = 1 / peak - 1 / (np.maximum(shape, 1) + peak)
        variance = 1 / np.min(of_signal + 1 / np.maximum(y - peak, 1))
    return 18 * math.sqrt(variance)


@dataclass
class _Gammas(Piece):
    """The gamma laws for j ≥ 1 as one piece: the peak's law, and sums that correct it."""

    y: Any
    shape: Any
    odds: Any
    peak: Any
    at_peak: Any  # the probability that j is the peak
    offset: Any  # the mean of j − peak
    scale: Any
    sd: Any
    weight: Any
    continuous = True
    lowest = 0.0

    @property
    def _peak_law(self) -> Gamma:
        return Gamma(self.shape + self.peak, self.scale)

    def _others(self, factor: str, x: Any) -> Array:
        """E factor over the splits other than the peak; see `sum_of_gammas`."""
        splits, z = (
            (self.y, self.shape, self.odds, self.peak),
            np.clip(x / self.scale, 1e-300, 1e300),
        )
        log_density = log_poisson(self.shape + self.peak - 1, z)
        terms = _terms(self.y, self.shape, self.peak)
        return self.at_peak * sum_of_gammas(factor, *splits, z, log_density, terms) * (x > 0)

    def mean(self) -> Any:
        return (self.shape + self.peak + self.offset) * self.scale

    def std(self) -> Any:
        return self.sd

    def cdf(self, x: Any) -> Any:
        return np.clip(self._peak_law.cdf(x) + self._others("cdf", x), 0, 1)

    def sf(self, x: Any) -> Any:
        return np.clip(self._peak_law.sf(x) - self._others("cdf", x), 0, 1)

    def log_density(self, x: Any) -> Any:
        others = np.log(self._others("density", x)) - np.log(self.scale)
        return log_add(self._peak_law.log_density(x) + np.log(self.at_peak), others)

    def shortfall(self, x: Any) -> Any:
        # Under a gamma law it is (x − mean) · cdf + x · scale · density.
        law = self._peak_law
        return (
            (x - self.mean()) * law.cdf(x)
            + (x - law.mean()) * self._others("cdf", x)
            - self.scale * self._others("cdf moment", x)
            + x * (self.scale * np.exp(self.log_density(x)))
        )

    def draw(self, shape: tuple[int, ...], rng: Generator) -> Any:
        left, drawn = rng.random(shape) - self.at_peak, self.peak
        for step in (1, -1):
            j, share = self.peak, self.at_peak
            while np.any((left > 0) & (share > 1e-18)):
                lower, j = np.minimum(j, j + step), j + step
                ratio = self.odds * (self.shape + lower) * (self.y - lower) / (lower + 1)
                share = np.where((lower >= 1) & (lower < self.y), share * ratio**step, 0)
                drawn, left = np.where((left > 0) & (left <= share), j, drawn), left - share
        return Gamma(self.shape + drawn, self.scale).draw(shape, rng)
