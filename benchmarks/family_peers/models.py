"""Each family's formulas.

A model's parameters `a` and `b` range over the whole line, and broadcast against the readings.
"""

import math

import numba
import numpy as np
from scipy import optimize
from scipy import special as sp

from benchmarks import count_peers, peers
from benchmarks.family_peers import scores
from benchmarks.family_peers.laws import Beta, Gamma, Gammas, Normal, Spiked, TwoValues


def _log_odds_prior(t):
    """Of a uniform share's logit; and of ln v, if v has the density 1 / (1 + v)²."""
    return t - 2 * np.logaddexp(0, t)


def _half_cauchy_prior(t):
    return t - np.logaddexp(0, 2 * t)


def _mean(column):
    return column.mean(axis=-1, keepdims=True)


def _grid(first, second):
    return np.linspace(*first)[:, None, None, None], np.linspace(*second)[:, None, None]


class NormalMeans:
    """a is the mean, and b is ln scale."""

    def fit(y, se, compiled):
        return scores.climb(scores.normal, [y.mean(), math.log(y.std())], (y, se), compiled)

    def terms(a, b, y, se):
        var = se * se + np.exp(2 * b)
        return -0.5 * (np.log(var) + (y - a) ** 2 / var)

    def anchors(y, se):
        return _mean(y), np.sqrt(y.var(axis=-1, keepdims=True) + _mean(se) ** 2)

    def log_prior(a, b, y, se):
        centre, unit = NormalMeans.anchors(y, se)
        return _half_cauchy_prior(b - np.log(2 * unit)) - np.log1p(((a - centre) / unit) ** 2)

    def grid(y, se):
        (centre, unit), (a, b) = NormalMeans.anchors(y, se), _grid((-1, 1, 15), (-6, 1, 29))
        return centre + unit * a, np.log(unit) + b

    def law(a, b, y, se):
        kept = 1 / (1 + se * se * np.exp(-2 * b))
        return Normal(a + kept * (y - a), kept * se * se)


class SparseMeans:
    """a is the sparsity's logit, and b is ln scale²."""

    def fit(y, se, compiled):
        step = peers._point_normal_numba if compiled else peers._point_normal_numpy
        start = [0.0, math.log(y.var())]
        return optimize.minimize(lambda p: step(p, y, se)[:2], start, jac=True, method="L-BFGS-B").x

    def parts(a, b, y, se):
        null, narrow, wide = sp.expit(a), se * se, se * se + np.exp(b)
        spike = null * (np.exp(-0.5 * y * y / narrow) / se)
        return spike, (1 - null) * (np.exp(-0.5 * y * y / wide) / np.sqrt(wide))

    def terms(a, b, y, se):
        return np.log(np.add(*SparseMeans.parts(a, b, y, se)))

    def log_unit(y, se):
        return np.log(4 * (_mean(y * y) + _mean(se) ** 2))

    def log_prior(a, b, y, se):
        of_scale = _half_cauchy_prior((b - SparseMeans.log_unit(y, se)) / 2)
        return a / 2 - 1.5 * np.logaddexp(0, a) + of_scale

    def grid(y, se):
        a, b = _grid((-14, 7, 22), (-14, 6, 29))
        return a, b + SparseMeans.log_unit(y, se)

    def law(a, b, y, se, at=0.0):
        spike, slab = SparseMeans.parts(a, b, y - at, se)
        return Spiked(at, slab / (spike + slab), NormalMeans.law(at, b / 2, y, se))


class ShiftedSparseMeans:
    """The same with an unknown null, for the optimum alone."""

    def fit(y, se, compiled):
        return scores.climb(scores.shifted, [0.0, math.log(y.var()), y.mean()], (y, se), compiled)

    def law(a, b, at, y, se):
        return SparseMeans.law(a, b, y, se, at)


class Replicates:
    """Equally many readings of each value, whose optimum has a closed form."""

    def fit(y, compiled):
        means = y @ np.full(y.shape[1], 1 / y.shape[1])
        noise = (np.vdot(y, y) / y.size - np.vdot(means, means) / means.size) / (y.shape[1] - 1)
        return means.mean(), math.log(means.var() - noise) / 2, math.sqrt(noise), means

    def law(a, b, se, means, y):
        return NormalMeans.law(a, b, means, se)


class Rates:
    """a is ln shape, and b is ln mean."""

    def fit(y, exposure, compiled):
        terms = count_peers._rate_terms_numba if compiled else count_peers._rate_terms_numpy
        return np.log(count_peers._fit_rates(terms, y, exposure, np.bincount(y)))

    def terms(a, b, y, exposure):
        shape = np.exp(a)
        rising = sp.gammaln(shape + y) - sp.gammaln(shape)
        return rising + y * (b - a) - (shape + y) * np.log1p(exposure * np.exp(b - a))

    def log_rate(y, exposure):
        return np.log((_mean(y) + 0.5 / y.shape[-1]) / _mean(exposure))

    def log_prior(a, b, y, exposure):
        return _log_odds_prior(a) + _log_odds_prior(b - Rates.log_rate(y, exposure))

    def grid(y, exposure):
        a, b = _grid((-1.5, 8, 24), (-0.8, 0.8, 17))
        return a, b + Rates.log_rate(y, exposure)

    def law(a, b, y, exposure):
        return Gamma(np.exp(a), y, exposure + np.exp(a - b))


class RatesInBackground:
    """The same with a known background, by a sum over each count's share j of signal."""

    background = 0.5

    def splits(a, b, y, exposure):
        shape, j = math.exp(a), np.arange(y.max() + 1)[:, None]
        rate, noise = exposure + math.exp(a - b), RatesInBackground.background
        ways = sp.gammaln(shape + j) - sp.gammaln(j + 1) - sp.gammaln(np.maximum(j.T - j + 1, 0))
        logs = ways[:, y] - j * np.log(rate * noise) + shape * (a - b - np.log(rate))
        return np.exp(logs - sp.gammaln(shape)), rate

    def fit(y, exposure, compiled):
        def objective(theta):
            masses, rate = RatesInBackground.splits(*theta, y, exposure)
            (shape, mean), j, total = np.exp(theta), np.arange(len(masses)), masses.sum(axis=0)
            rates = (shape + j @ masses / total) / rate  # the slopes are posterior means
            log_rates = sp.digamma(shape + j) @ masses / total - np.log(rate)
            by_mean = shape * (rates.mean() / mean - 1)
            by_shape = shape * (log_rates.mean() + math.log(shape / mean) - sp.digamma(shape))
            return -np.log(total).mean(), np.array([by_mean - by_shape, -by_mean])

        start = [1.0, math.log(y.mean() / exposure.mean())]
        return optimize.minimize(objective, start, jac=True, method="L-BFGS-B").x

    def law(a, b, y, exposure):
        masses, rate = RatesInBackground.splits(a, b, y, exposure)
        return Gammas(math.exp(a), masses / masses.sum(axis=0), rate)


class Proportions:
    """a is the mean's logit, and b is ln concentration."""

    def fit(y, trials, compiled):
        top = trials.max() + 1
        if compiled:
            histograms = count_peers._three_histograms(y, trials, top, numba.get_num_threads())
        else:
            histograms = np.stack([np.bincount(v, minlength=top) for v in (y, trials - y, trials)])
        first, second = count_peers._fit_proportions(histograms)
        return math.log(first / second), math.log(first + second)

    def terms(a, b, y, trials):
        def rising(start, counts):
            table = sp.gammaln(start + np.arange(counts.max() + 1)) - sp.gammaln(start)
            return table.reshape(*table.shape[: -counts.ndim], -1)[..., counts]

        mean, total = sp.expit(a), np.exp(b)
        of_both = rising(mean * total, y) + rising((1 - mean) * total, trials - y)
        return of_both - rising(total, trials)

    def log_prior(a, b, y, trials):
        return _log_odds_prior(a) + _log_odds_prior(b - math.log(10))

    def grid(y, trials):
        return _grid((-2, 0.5, 26), (0, 10, 21))

    def law(a, b, y, trials):
        return Beta(sp.expit(a) * np.exp(b) + y, sp.expit(-a) * np.exp(b) + (trials - y))


class Levels:
    """X is ±1. a is the log-odds of 1, and b is ln noise."""

    def fit(y, compiled):
        return scores.climb(scores.levels, [0.0, 0.0], (y,), compiled)

    def terms(a, b, y):
        low, high = (np.exp(-0.5 * (y - x) ** 2 * np.exp(-2 * b) - b) for x in (-1, 1))
        return np.log(low + sp.expit(a) * (high - low))

    def log_noise(y):
        return np.log(_mean((abs(y) - 1) ** 2)) / 2

    def log_prior(a, b, y):
        return _log_odds_prior(a) - 0.5 * (b - Levels.log_noise(y)) ** 2

    def grid(y):
        a, b = _grid((-5, 9, 24), (-0.8, 1.6, 17))
        return a, b + Levels.log_noise(y)

    def law(a, b, y):
        return TwoValues(-1, 1, 1 / (1 + np.exp(-a - 2 * np.exp(-2 * b) * y)))


class Logistic:
    """X is 0 or 3, in logistic noise. a is the log-odds of 3, and b is ln width."""

    def fit(y, compiled):
        return scores.climb(scores.logistic, [0.0, 0.0], (y,), compiled)

    def parts(a, b, y):
        low, high = (np.exp(-b) / np.cosh((y - x) * np.exp(-b) / 2) ** 2 for x in (0, 3))
        return sp.expit(-a) * low, sp.expit(a) * high

    def terms(a, b, y):
        return np.log(np.add(*Logistic.parts(a, b, y)))

    def log_prior(a, b, y):
        return _log_odds_prior(a) + b - np.exp(b)

    def grid(y):
        return _grid((-9, 5, 24), (-2, 1.2, 20))

    def law(a, b, y):
        low, high = Logistic.parts(a, b, y)
        return TwoValues(0, 3, high / (low + high))
