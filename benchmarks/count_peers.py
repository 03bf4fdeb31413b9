"""Plain NumPy and Numba answers to the jobs on counts that peers.py leaves out."""

import math

import numba
import numpy as np
from scipy import optimize, special, stats

from benchmarks import peers

# Plug-in posterior means for rates with exposures. Terms in y alone go through its histogram.


def _rate_terms_numpy(y, exposure, shape, mean):
    ratio = exposure * (mean / shape)
    growth, weight = np.log1p(ratio), y + shape
    return weight @ growth, growth.sum(), weight @ (ratio / (1 + ratio))


@numba.njit(parallel=True, fastmath=True, cache=False)
def _rate_terms_numba(y, exposure, shape, mean):
    weighted = plain = shrunk = 0.0
    for t in numba.prange(y.size):
        ratio = exposure[t] * (mean / shape)
        growth, weight = math.log(1 + ratio), y[t] + shape
        weighted += weight * growth
        plain += growth
        shrunk += weight * ratio / (1 + ratio)
    return weighted, plain, shrunk


def _fit_rates(terms, y, exposure, histogram):
    values = np.arange(histogram.size)
    total = histogram @ values

    def objective(logs):
        shape, mean = np.exp(logs)
        weighted, plain, shrunk = terms(y, exposure, shape, mean)
        rising = histogram @ (special.gammaln(shape + values) - special.gammaln(shape))
        slope = histogram @ (special.digamma(shape + values) - special.digamma(shape))
        value = rising + total * math.log(mean / shape) - weighted
        gradient = np.array([shape * (slope - plain) - total + shrunk, total - shrunk])
        return -value / y.size, -gradient / y.size

    start = [0.0, math.log(total / exposure.sum())]
    return np.exp(optimize.minimize(objective, start, jac=True, method="L-BFGS-B").x)


def rates_numpy(y, exposure):
    shape, mean = _fit_rates(_rate_terms_numpy, y, exposure, np.bincount(y))
    return (y + shape) / (exposure + shape / mean)


@numba.njit(parallel=True, cache=False)
def _ratio(y, above, base, below, out):
    for t in numba.prange(y.size):
        out[t] = (y[t] + above) / (base[t] + below)
    return out


def rates_numba(y, exposure):
    histogram = peers._count(y, y.max() + 1, numba.get_num_threads())
    shape, mean = _fit_rates(_rate_terms_numba, y, exposure, histogram)
    return _ratio(y, shape, exposure, shape / mean, np.empty(y.size))


# Plug-in posterior means for proportions. Three histograms are a sufficient statistic.


def _fit_proportions(histograms):
    values, size = np.arange(histograms.shape[1]), histograms[0].sum()

    def objective(logs):
        a, b = np.exp(logs)
        at = np.array([[a], [b], [a + b]])
        rising = (histograms * (special.gammaln(at + values) - special.gammaln(at))).sum(axis=1)
        slopes = (histograms * (special.digamma(at + values) - special.digamma(at))).sum(axis=1)
        value, gradient = rising[0] + rising[1] - rising[2], (slopes[:2] - slopes[2]) * [a, b]
        return -value / size, -gradient / size

    return np.exp(optimize.minimize(objective, [0.0, 0.0], jac=True, method="L-BFGS-B").x)


def proportions_numpy(y, trials):
    top = trials.max() + 1
    a, b = _fit_proportions(
        np.stack([np.bincount(v, minlength=top) for v in (y, trials - y, trials)])
    )
    return (y + a) / (trials + (a + b))


@numba.njit(parallel=True, cache=False)
def _three_histograms(y, trials, top, parts):
    counts = np.zeros((parts, 3, top), np.int64)
    for part in numba.prange(parts):
        for t in range(part * y.size // parts, (part + 1) * y.size // parts):
            counts[part, 0, y[t]] += 1
            counts[part, 1, trials[t] - y[t]] += 1
            counts[part, 2, trials[t]] += 1
    return counts.sum(axis=0)


def proportions_numba(y, trials):
    a, b = _fit_proportions(_three_histograms(y, trials, trials.max() + 1, numba.get_num_threads()))
    return _ratio(y, a, trials, a + b, np.empty(y.size))


# Poisson signal in Poisson background, at any rate, by either method and under any loss.


def poisson_members(total, length, method="mixture"):
    """Each member's share of signal, and its weight."""
    if method == "plugin":
        n_z = np.arange(1, total / length / peers.BACKGROUND_UNIT + 2)[:, None]
        n_x = np.floor(total / length - n_z * peers.BACKGROUND_UNIT) + np.arange(2)
        cost = 0
    else:
        mode, sd = total / (length + math.log(2)), math.sqrt(total + 1) / length
        n_z = np.arange(1, min(300, (mode + 8 * sd + 40 / length) / peers.BACKGROUND_UNIT + 2))[
            :, None
        ]
        reach = math.ceil(8 * sd + 40 / length)
        n_x = np.round(mode - n_z * peers.BACKGROUND_UNIT) + np.arange(-reach, reach + 1)
        cost = math.log(2)
    mean = np.maximum(n_x, 1) + n_z * peers.BACKGROUND_UNIT
    n_x, allowed = np.maximum(n_x, 1), (n_x >= 1) | (n_x == n_x.max(axis=1, keepdims=True))
    excess = mean * (length / max(total, 1)) - 1
    log_likelihood = total * np.log1p(excess) - max(total, 1) * excess
    log_w = np.where(allowed, log_likelihood - cost * (n_x + n_z), -np.inf)
    w = np.exp(log_w - log_w.max())
    keep = w == 1 if method == "plugin" else w > 1e-14
    return (n_x / mean)[keep], w[keep] / w[keep].sum()


def _poisson_rule(total, length, low, high, decide, method):
    share, w = poisson_members(total, length, method)
    y = np.arange(low, high + 1)
    if decide is None:
        return y * (w @ share)
    x = np.arange(high + 1)
    if high < 150:
        terms = share[:, None, None] ** x * (1 - share[:, None, None]) ** (y[:, None] - x).clip(0)
        return decide(special.binom(y[:, None], x) * np.tensordot(w, terms, 1))
    return decide(
        sum(wk * stats.binom.pmf(x, y[:, None], p) for wk, p in zip(w, share, strict=True))
    )


def poisson_any_numpy(y, decide=None, method="mixture"):
    """`decide` maps pmfs[y, x] to estimates; None gives the mean."""
    if y.dtype.kind == "f":
        present = ~np.isnan(y)
        if present.all():
            return poisson_any_numpy(y.astype(np.intp), decide, method).astype(float)
        out = np.full(y.shape, np.nan)
        out[present] = poisson_any_numpy(y[present].astype(np.intp), decide, method)
        return out
    if decide is None:
        share, w = poisson_members(int(y.sum()), y.size, method)
        return y * (w @ share)
    return _poisson_rule(int(y.sum()), y.size, 0, int(y.max()), decide, method).astype(y.dtype)[y]


def quantile(q, pmfs):
    return (pmfs.cumsum(axis=1) < q).sum(axis=1)


def large_medians_numpy(y):
    """Walks from each distinct count's posterior mean to its median, with no table of pmfs."""
    share, w = poisson_members(int(y.sum()), y.size)
    low, high = y.min(), y.max()
    values = np.unique(y) if y.size < high - low else np.arange(low, high + 1)
    x = np.round(values * (w @ share)).astype(int)
    mass = stats.binom.cdf(x[:, None], values[:, None], share) @ w
    rising, falling = np.flatnonzero(mass < 0.5), np.flatnonzero(mass >= 0.5)
    while rising.size:
        x[rising] += 1
        mass[rising] += stats.binom.pmf(x[rising, None], values[rising, None], share) @ w
        rising = rising[mass[rising] < 0.5]
    while falling.size:
        mass[falling] -= stats.binom.pmf(x[falling, None], values[falling, None], share) @ w
        falling = falling[mass[falling] >= 0.5]
        x[falling] -= 1
    table = np.zeros(high + 1, y.dtype)
    table[values] = x
    return table.take(y)


def self_information_numpy(x, y):
    """−ln Q(x | y), on the peers' corner of the family."""

    def log_evidence(counts, means, log_prior):
        histogram = np.bincount(counts)
        values = np.arange(histogram.size)
        terms = log_prior + (histogram @ values) * np.log(means) - counts.size * means
        return special.logsumexp(terms) - histogram @ special.gammaln(values + 1)

    steps = np.arange(1, peers.GRID + 1)
    signal = log_evidence(x, steps * peers.SIGNAL_UNIT, -steps * math.log(2))
    background = log_evidence(y - x, steps * peers.BACKGROUND_UNIT, -steps * math.log(2))
    return log_evidence(y, peers.MEAN, peers.LOG_PRIOR) - signal - background
