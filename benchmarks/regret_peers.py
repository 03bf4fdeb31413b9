"""What a skilled person would write instead of calling `cmix.regret`, with sufficient statistics.

A simulation returns its runs' mean and standard error.
"""

import math

import numpy as np
from scipy import special, stats

from benchmarks.peers import BACKGROUND_UNIT, GRID, LOG_MEAN, LOG_PRIOR, MEAN, SHARE, SIGNAL_UNIT

_X = np.arange(30)
_Y = _X[:, None]


def pooled(values):
    return values.mean(), values.std(ddof=1) / math.sqrt(values.size)


def binomial_pmfs(shares):
    """P(x | y) as [..., y, x]."""
    p = np.asarray(shares)[..., None, None]
    return special.binom(_Y, _X) * p**_X * (1 - p) ** np.maximum(_Y - _X, 0)


# Example 3, where the sum of the readings is sufficient.


def _log_weights(sums, length):
    """For the members that matter at some sum, and those members."""
    ends = LOG_PRIOR + np.linspace(sums.min(), sums.max(), 9)[:, None] * LOG_MEAN - length * MEAN
    kept = (ends > ends.max(axis=1, keepdims=True) - 40).any(axis=0)
    return LOG_PRIOR[kept] + sums[:, None] * LOG_MEAN[kept] - length * MEAN[kept], kept


def _regrets(signal, background, length, sums):
    """Under the absolute loss, given each sum."""
    log_weights, kept = _log_weights(sums, length)
    cdfs = binomial_pmfs(SHARE[kept]).cumsum(axis=2)
    medians = (np.tensordot(special.softmax(log_weights, axis=1), cdfs, 1) < 0.5).sum(axis=2)
    risks = binomial_pmfs(signal / (signal + background)) @ abs(_Y - _X)
    excess = (risks - risks.min(axis=1, keepdims=True))[_X, medians]
    ratios = (sums[:, None] - _X[:-1]) / (_X[1:] * (length - 1))
    shares = np.exp(sums * math.log1p(-1 / length))[:, None] * ratios.cumprod(axis=1)
    return (shares * excess[:, 1:]).sum(axis=1)


def _poisson_law(mean):
    reach = 10 * math.sqrt(mean)
    sums = np.arange(max(0, int(mean - reach)), mean + reach + 20)
    return sums, np.exp(sums * math.log(mean) - mean - special.gammaln(sums + 1))


def simulate_by_sums(signal, background, length, runs):
    drawn = np.random.default_rng(0).poisson((signal + background) * length, runs)
    sums, places = np.unique(drawn, return_inverse=True)
    return pooled(_regrets(signal, background, length, sums)[places])


def exact_by_sums(signal, background, length):
    sums, masses = _poisson_law((signal + background) * length)
    return masses @ _regrets(signal, background, length, sums)


def _divergence(truth, length, means, log_prior):
    """D(P ‖ Q) of a sequence of Poisson counts."""
    sums, masses = _poisson_law(truth * length)
    logs = log_prior + sums[:, None] * np.log(means / truth) - length * (means - truth)
    kept = logs.max(axis=0) > -50
    return -masses @ special.logsumexp(logs[:, kept], axis=1)


def bounds_by_sums(signal, background, length):
    """Theorem 1 and bound B, under self-information."""
    n = np.arange(1, GRID + 1)
    parts = (signal, SIGNAL_UNIT), (background, BACKGROUND_UNIT)
    pairs = sum(_divergence(rate, length, n * unit, -n * math.log(2)) for rate, unit in parts)
    readings = _divergence(signal + background, length, MEAN, LOG_PRIOR)
    surprise = sum(rate / unit for rate, unit in parts) * math.log(2)
    return np.array([pairs - readings, surprise - readings]) / length


def halving(signal, background, length, runs):
    """The squared-loss regret of the estimate y / 2, treated as a function of the sequence."""
    rng, share = np.random.default_rng(0), signal / (signal + background)
    sequences = (rng.poisson(signal + background, length) for _ in range(runs))
    return pooled(np.array([np.mean((y / 2 - share * y) ** 2) for y in sequences]))


def simulate_letters(tables, length, runs):
    """Under the zero-one loss, with member 0 of tables[member, x, y] as the truth."""
    marginal = tables.sum(axis=1)
    laws = tables / marginal[:, None]
    counts = np.random.default_rng(0).multinomial(length, marginal[0], runs)
    weights = special.softmax(counts @ np.log(marginal).T, axis=1)
    rules = np.tensordot(weights, laws, 1).argmax(axis=1)
    excess = (laws[0].max(axis=0) - laws[0])[rules, np.arange(tables.shape[2])]
    return pooled((counts * excess).sum(axis=1) / length)


def simulate_normal_mean(length, runs):
    """X ~ N(1, 2) in unit noise, and the conjugate prior N(0, 4) on its mean: no integral."""
    totals = np.random.default_rng(0).normal(1, math.sqrt(3), (runs, length)).sum(axis=1)
    return pooled(((totals / (length + 3 / 4) - 1) / 3) ** 2)


def simulate_gamma_poisson(shape, mean, length, runs):
    """The plug-in by Newton's method on histograms, which the mixture equals at great lengths."""
    y = np.arange(80)
    masses = stats.nbinom.pmf(y, shape, shape / (shape + mean))
    shares = np.random.default_rng(0).multinomial(length, masses, runs) / length
    m, above = shares @ y, 1 - shares.cumsum(axis=1)
    a = m**2 / (shares @ y**2 - m**2 - m)
    for _ in range(3):
        terms = above / (a[:, None] + y)
        slope = terms.sum(axis=1) - np.log1p(m / a)
        a -= slope / (m / (a * (a + m)) - (terms / (a[:, None] + y)).sum(axis=1))
    errors = (a[:, None] + y) * (m / (a + m))[:, None] - (shape + y) * mean / (shape + mean)
    return pooled((shares * errors**2).sum(axis=1))


def limit_of_two_levels():
    """½ ln(det I_XY / det I_Y) for fair levels ±1 in unit noise, with both unknown."""
    y = np.linspace(-9, 9, 181)
    z = y - np.array([[-1], [1]])
    joint = np.exp(-(z**2) / 2) * (0.1 / 2 / math.sqrt(math.tau))
    slopes = np.array([(joint * (z**2 - 1)).sum(axis=0), 2 * (joint[0] - joint[1])])
    return math.log(2 * 4 / np.linalg.det(slopes / joint.sum(axis=0) @ slopes.T)) / 2


def merge(curves):
    runs, means, errors = np.array([(c.runs, c.mean, c.stderr) for c in curves]).swapaxes(0, 1)
    total = runs.sum(axis=0)
    mean = (runs * means).sum(axis=0) / total
    scatter = (runs * ((runs - 1) * errors**2 + (means - mean) ** 2)).sum(axis=0)
    return mean, np.sqrt(scatter / (total - 1) / total)
