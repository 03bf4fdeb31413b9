"""A count that is a negative binomial signal plus a Poisson background."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cmix._core.splits import log_sum_of_splits
from cmix._typing import Array
from cmix.errors import ConvergenceError
from cmix.special import log_poisson, log_rising

MAX_SPLITS = 2**15  # of one count; enough for a background of about two million counts


def log_negative_binomial(k: Any, shape: Any, mean: Any) -> Array:
    """The log-pmf, which passes smoothly into the Poisson law's as `shape` grows."""
    growth = np.log1p(mean / shape)
    damped = mean / (1 + mean / shape)
    return log_poisson(k, damped) + log_rising(shape, k) + (damped - shape * growth)


class Splits:
    """The ways to make the count y from j counts of signal and y − j of background."""

    def __init__(self, y: Any, shape: Any, signal: Any, background: Any) -> None:
        self.y, self.shape, self.signal, self.background = y, shape, signal, background
        self.odds = np.clip(np.nan_to_num(signal / (shape + signal) / background), 1e-250, 1e250)
        # Where the ratio of neighbouring terms is 1. A shape under 1 adds a second peak, at j = 0.
        rounded = np.maximum(shape, 1)
        half = (y - rounded - 1 / self.odds) / 2
        product = np.maximum(rounded * y - 1 / self.odds, 0)
        root = np.hypot(half, np.sqrt(product))
        peak = np.where(half > 0, half + root, product / (root - half))
        self.peak = np.clip(np.ceil(np.nan_to_num(peak)), 1, np.maximum(y, 1))
        self.log_peak, self.log_none = self._log_term(self.peak), self._log_term(0.0)
        log_some = self.log_peak + log_sum_of_splits(y, self.peak, shape, self.odds)
        self.log_probability = np.logaddexp(self.log_none, log_some)

    def _log_term(self, j: Any) -> Array:
        of_signal = log_negative_binomial(j, self.shape, self.signal)
        return of_signal + log_poisson(self.y - j, self.background)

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
                if not share.max() > 1e-17:
                    break
                j = np.where(inside, j + step, j)
                yield j, share
            else:
                raise ConvergenceError(
                    f"a count splits into signal and background in more than {MAX_SPLITS} ways; "
                    "counts this large are nearly normal, so subtract the background and use "
                    "NormalMeans with se=√y"
                )
