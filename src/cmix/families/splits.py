"""A count that is a negative binomial signal plus a Poisson background."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from cmix._core.splits import log_add, log_sum_of_splits, near_peak
from cmix._typing import Array
from cmix.errors import ConvergenceError
from cmix.special import log_poisson, log_rising

HUGE_COUNT = 2**16  # beyond this, differences of log-gammas lose more than 1e-10
MAX_SPLITS = 2**15  # of one count; enough for a background of about two million counts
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
        self.log_peak = of_signal + log_poisson(y - self.peak, background)
        log_some = self.log_peak + log_sum_of_splits(y, shape, self.odds, self.peak, self._terms())
        self.log_probability = log_add(self.log_none, log_some)

    def _terms(self) -> float:
        """About how many splits matter, at most: they span 18 standard deviations."""
        variance = np.max(self.y, initial=0) / 4
        if variance > HUGE_COUNT:
            of_signal = 1 / self.peak - 1 / (np.maximum(self.shape, 1) + self.peak)
            variance = 1 / np.min(of_signal + 1 / np.maximum(self.y - self.peak, 1))
        if (terms := 18 * math.sqrt(variance)) > MAX_SPLITS:
            raise ConvergenceError(_TOO_MANY)
        return terms

    def shares(self) -> Iterator[tuple[Any, Array]]:
        """Counts of signal, and their probabilities given y, until the rest is negligible."""
        yield 0.0, np.nan_to_num(np.exp(self.log_none - self.log_probability))
        at_peak = np.nan_to_num(np.exp(self.log_peak - self.log_probability))
        yield self.peak, at_peak
        for step in (1, -1):
            j, share = self.peak, at_peak
            for _ in range(MAX_SPLITS // 2):
                lower = np.minimum(j, j + step)
                ratio = self.odds * (self.shape + lower) * (self.y - lower) / (lower + 1)
                inside = (lower >= 1) & (lower < self.y) & (share > 0)
                share = np.where(inside, share * ratio if step > 0 else share / ratio, 0)
                if not share.max() > 1e-15:
                    break
                j = np.where(inside, j + step, j)
                yield j, share
            else:
                raise ConvergenceError(_TOO_MANY)
