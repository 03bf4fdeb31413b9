"""The most that a normal, gamma or beta law makes of some clean values, over a range of laws.

Each has a centre and a precision s. By Stirling, its log-density is at most
½ ln(s / 2π) − s·distance(x, centre) + a term in x alone, and the best centre does not depend on s.
`x` and `counts` broadcast to (B, R), and each result is (B,).
"""

import math

import numpy as np

from cmix._lazy import scipy_special
from cmix._typing import Array, Real
from cmix._weights import weighted_sum

Range = tuple[float, float]


def normal(x: Array, counts: Array, mean: Range, scale: Range) -> Array:
    """Over the ranges of the mean and the standard deviation."""
    centre = np.clip(_average(x, counts), *mean)
    return _greatest(counts, (x - centre) ** 2 / 2, 0.0, 1 / np.square(scale)[::-1])


def gamma(x: Array, counts: Array, mean: Range, shape: Range) -> Array:
    """Over the ranges of the mean and the shape."""
    ratio = x / np.clip(_average(x, counts), *mean)
    return _greatest(counts, ratio - 1 - np.log(ratio), -np.log(x), shape)


def beta(x: Array, counts: Array, mean: Range, concentration: Range) -> Array:
    """Over the ranges of the mean and the concentration."""
    centre = np.clip(scipy_special.expit(_average(scipy_special.logit(x), counts)), *mean)
    distances = scipy_special.rel_entr(centre, x) + scipy_special.rel_entr(1 - centre, 1 - x)
    return _greatest(counts, distances, -np.log(2 * x * (1 - x)), concentration)


def _average(values: Real, counts: Array) -> Array:
    return (weighted_sum(counts, values) / counts.sum(axis=1))[:, None]


def _greatest(counts: Array, distances: Array, rest: Real, precision: Range | Array) -> Array:
    distance = np.maximum(_average(distances, counts), 0)
    best = np.clip(0.5 / distance, *precision)
    each = np.log(best / math.tau) / 2 - best * distance + _average(rest, counts)
    size = counts.sum(axis=1)
    return np.where(size > 0, size * np.where(np.isnan(each), math.inf, each)[:, 0], 0)
