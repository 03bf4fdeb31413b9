"""Exact expectations over the total of n outcomes' statistics."""

import math
from collections.abc import Callable

import numpy as np

from cmix._lazy import scipy_special
from cmix._typing import Array
from cmix.codes.model import OneParameter
from cmix.codes.real_models import NormalMean, NormalVariance, Pareto
from cmix.codes.scipy_names import identify
from cmix.codes.smooth_sums import adaptive_integral, gauss_panels
from cmix.codes.sources import MAX_VALUES, Source
from cmix.special import binomial_logpmf, logsumexp

Function = Callable[[Array], Array]

_TAIL = 45.0  # a window on a total leaves out at most e^−45 on either side
_MAX_LETTER_TERMS = 2**32  # each count of each letter costs a term for every letter
_LEAST_SHAPE = 0.05  # below it, a gamma law has mass that matters where floats underflow


class Totals:
    """The law of a total, for each number of outcomes."""

    def expect(self, size: int, function: Function) -> float:
        """The mean of function(total of `size` ≥ 1 outcomes)."""
        raise NotImplementedError


def totals_of(source: Source, kinks: Array | None, quadratic: bool) -> Totals:
    """The totals of a source, for functions that are smooth between `kinks` in the average.

    If those functions are `quadratic`, only the source's variance matters. Kinks that are None
    may be anywhere.
    """
    model = source.model
    if not isinstance(model, OneParameter):
        return _Letters(source)
    name, parameters = identify(source.law.distribution)
    if isinstance(model, NormalMean) and (name == "norm" or quadratic) and source.moments > 2:
        return _Smooth(source, None, kinks)
    if isinstance(model, NormalVariance):
        if name == "norm" and parameters["loc"] == model.mean:
            return _Smooth(source, 0.5, kinks)
    elif isinstance(model, Pareto):
        if name == "pareto" and (parameters["loc"], parameters["scale"]) == (0, model.scale):
            return _Smooth(source, 1, kinks)
    elif model.transforms:
        pass
    elif name == "gamma" and parameters["loc"] == 0 and parameters["a"] >= _LEAST_SHAPE:
        return _Smooth(source, parameters["a"], kinks)
    elif source.law.discrete and not (source.table[0] % 1).any():
        return _Lattice(source)
    raise ValueError(
        f"under source {source.name}, the total of the statistic of {model!r} has no known law to "
        "sum over; give runs=... to simulate"
    )


class _Lattice(Totals):
    """Whole numbers: powers of the Fourier transform, on a window from Chernoff's bound."""

    def __init__(self, source: Source) -> None:
        values, masses = source.table
        self.source, self.low, self.width = source, int(values[0]), int(values[-1] - values[0])
        if self.width > MAX_VALUES:
            raise source.too_wide()
        self.offsets, self.masses = (values - values[0]).astype(int), masses
        self.centre = float((self.offsets * masses).sum())
        self.tilts = 2.0 ** np.arange(-24, 4, 0.5)
        with np.errstate(divide="ignore"):
            logs, distances = np.log(masses), self.offsets - self.centre
        self.cumulants = np.array(
            [[logsumexp(logs + side * t * distances) for t in self.tilts] for side in (-1, 1)]
        )

    def expect(self, size: int, function: Function) -> float:
        from scipy import fft

        down, up = ((size * self.cumulants + _TAIL) / self.tilts).min(axis=1)
        first = max(0, math.floor(size * self.centre - down))
        count = min(size * self.width, math.ceil(size * self.centre + up)) - first + 1
        if count > MAX_VALUES:
            raise self.source.too_wide()
        period = fft.next_fast_len(count, real=True)
        spectrum = fft.rfft(np.bincount(self.offsets % period, self.masses, period))
        matters = np.abs(spectrum) > math.exp(-_TAIL / size)
        powers = np.zeros_like(spectrum)
        powers[matters] = (spectrum[matters] / spectrum[0]) ** size
        masses = np.roll(fft.irfft(powers, period), -(first % period))[:count]
        # Rounding leaves noise where the law has nothing, and `function` may be infinite there.
        real = np.flatnonzero(masses > 4 * max(-masses.min(), 1e-17 * masses.max()))
        values = function(float(size * self.low + first) + real)
        return float((masses[real] * values).sum() / masses[real].sum())


class _Smooth(Totals):
    """Gamma statistics of a `shape`, or normal ones if None: Gauss's rule over normal scores."""

    def __init__(self, source: Source, shape: float | None, kinks: Array | None) -> None:
        self.source, self.shape, self.kinks = source, shape, kinks

    def expect(self, size: int, function: Function) -> float:
        def weighted(scores: Array) -> Array:
            return np.exp(-0.5 * scores**2) * function(size * self._averages(size, scores))

        mean, kinks, edges = self.source.mean, self.kinks, np.linspace(-9, 9, 10)
        if kinks is None:
            return adaptive_integral(weighted, edges) / math.sqrt(math.tau)
        if self.shape is None:
            breaks = (kinks - mean) / math.sqrt(self.source.variance / size)
        else:
            shape = size * self.shape
            breaks = scipy_special.ndtri(
                scipy_special.gammainc(shape, shape * kinks[kinks > 0] / mean)
            )
        scores, weights = gauss_panels(np.union1d(edges, breaks[abs(breaks) < 9]))
        return float(
            (weights * weighted(scores)).sum() / (weights * np.exp(-0.5 * scores**2)).sum()
        )

    def _averages(self, size: int, scores: Array) -> Array:
        """The average statistic's quantiles at these normal scores."""
        if self.shape is None:
            return self.source.mean + math.sqrt(self.source.variance / size) * scores
        shape, left, quantiles = size * self.shape, scores < 0, np.empty(scores.shape)
        quantiles[left] = scipy_special.gammaincinv(shape, scipy_special.ndtr(scores[left]))
        quantiles[~left] = scipy_special.gammainccinv(shape, scipy_special.ndtr(-scores[~left]))
        return np.maximum(quantiles, 1e-300) * (self.source.mean / shape)


class _Letters(Totals):
    """Counts of letters, for functions that are sums over letters: each count is binomial."""

    def __init__(self, source: Source) -> None:
        self.source, self.shares = source, source.mean

    def expect(self, size: int, function: Function) -> float:
        centre = size * self.shares
        reach = 10 * np.sqrt(centre * (1 - self.shares)) + 30
        low, high = np.floor(centre - reach).clip(0), np.ceil(centre + reach).clip(0, size)
        if (high - low + 1)[self.shares > 0].sum() * len(centre) > _MAX_LETTER_TERMS:
            raise self.source.too_wide(_MAX_LETTER_TERMS)
        at_centre = mean = float(function(centre))
        step = 1 + 2**18 // len(centre)
        for letter in np.flatnonzero(self.shares):
            share, counts = self.shares[letter], np.arange(low[letter], high[letter] + 1)
            for start in range(0, len(counts), step):
                piece = counts[start : start + step]
                totals = np.tile(centre, (len(piece), 1))
                totals[:, letter] = piece
                masses = np.exp(binomial_logpmf(piece, size, share))
                mean += (masses * (function(totals) - at_centre)).sum()
        return mean
