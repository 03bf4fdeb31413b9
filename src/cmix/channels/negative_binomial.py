"""Counts that vary more than Poisson counts do."""

from collections.abc import Mapping

import numpy as np

from cmix._core import power_laws
from cmix._data.summaries import Summary
from cmix._priors import UNKNOWN, Prior, continuous
from cmix._priors.anchor import Anchor
from cmix._priors.parametrised import Value
from cmix._typing import Array, Generator, Real, Rows, Theta
from cmix.channels._counting import Counting
from cmix.domains import (
    NON_NEGATIVE,
)
from cmix.special import log_poisson, log_rising

HUGE_COUNT = 2**16  # beyond this, differences of log-gammas lose more than 1e-10


class NegativeBinomial(Counting):
    """The reading has the mean m = exposure · X, and the variance m + dispersion · m².

    The per-position `exposure` defaults to 1.

    Args:
        dispersion: The squared coefficient of variation of large counts; 0 makes them Poisson.
    """

    parameters = {"dispersion": NON_NEGATIVE}

    def __init__(self, dispersion: Value = UNKNOWN) -> None:
        super().__init__(dispersion=dispersion)

    def log_likelihood(self, theta: Theta, rows: Rows, x: Array) -> Array:
        k, shape = rows.y, _shape(theta)
        if np.any(k > HUGE_COUNT / 16):
            return log_negative_binomial(k, shape, rows.exposure * x)
        rest = log_rising(shape, k) + (log_poisson(k, 1.0) + 1)
        return power_laws.counts(k, x, rows.exposure, shape, rest)

    def draw(self, theta: Theta, x: Array, rng: Generator, **per_position: Array) -> Array:
        shape = _shape(theta)
        return rng.poisson(per_position["exposure"] * x * rng.gamma(shape, 1 / shape, np.shape(x)))

    def rough(self, rows: Rows) -> tuple[Array, Array]:
        rate, error = super().rough(rows)
        return rate, error * np.sqrt(1 + self.known.get("dispersion", 0) * (rows.y + 0.5))

    def default_priors(self, summary: Summary, anchor: Anchor) -> Mapping[str, Prior]:
        return {"dispersion": continuous.BetaPrime(0.25)}


def _shape(theta: Theta) -> Array:
    """Kept finite, so that the Poisson law needs no formulas of its own."""
    return 1 / np.maximum(theta.dispersion, 1e-100)


def log_negative_binomial(k: Real, shape: Real, mean: Real) -> Array:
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
