"""Each model and code from its textbook definition, in mpmath."""

import mpmath as mp
import numpy as np
from scipy import stats

from cmix import codes

# A model, a law whose outcomes it can code, a conjugate prior and a range for its mean.
CASES = [
    (codes.Bernoulli(), stats.bernoulli(0.3), stats.beta(2, 3), (0.2, 0.6)),
    (codes.Binomial(7), stats.betabinom(7, 2, 3), stats.beta(2, 3, scale=7), (1, 2.5)),
    (codes.Poisson(), stats.nbinom(1, 0.2), stats.gamma(2, scale=3), (0.5, 3)),
    (codes.Geometric(), stats.poisson(4), stats.betaprime(1, 2), (0, 10)),
    (codes.NegativeBinomial(2.5), stats.poisson(4), stats.betaprime(2, 0.5, scale=2.5), (5, 9)),
    (codes.Exponential(), stats.gamma(3, scale=2), stats.invgamma(2, scale=3), (0.1, 10)),
    (codes.Gamma(2.5), stats.expon(scale=2), stats.invgamma(3, scale=2), (0.1, 1)),
    (codes.NormalMean(2), stats.norm(1, 3), stats.norm(-1, 2), (-5, 5)),
    (codes.NormalVariance(1), stats.norm(1, 3), stats.invgamma(2, scale=3), (0.1, 100)),
    (codes.Pareto(2), stats.pareto(3, scale=2), stats.invgamma(2, scale=1), (0.1, 10)),
]


def name(value):
    return repr(value) if isinstance(value, codes.Model | codes.Code) else ""


def statistic(model, z):
    if isinstance(model, codes.NormalVariance):
        return (z - model.mean) ** 2
    return mp.log(z / model.scale) if isinstance(model, codes.Pareto) else z


def _xlog(x, y):
    return x * mp.log(y) if x else 0


def log_density(model, z, mean):
    if isinstance(model, codes.Binomial):
        m = model.trials
        return mp.log(mp.binomial(m, z)) + _xlog(z, mean / m) + _xlog(m - z, 1 - mean / m)
    if isinstance(model, codes.Poisson):
        return _xlog(z, mean) - mean - mp.loggamma(z + 1)
    if isinstance(model, codes.NegativeBinomial):
        r = mp.mpf(model.r)
        ways = mp.loggamma(z + r) - mp.loggamma(r) - mp.loggamma(z + 1)
        return ways + _xlog(z, mean / (mean + r)) + r * mp.log(r / (mean + r))
    if isinstance(model, codes.Gamma):
        k = mp.mpf(model.shape)
        return k * mp.log(k / mean) + _xlog(k - 1, z) - k * z / mean - mp.loggamma(k)
    if isinstance(model, codes.Pareto):
        return -mp.log(mean * z) - mp.log(z / model.scale) / mean
    known = isinstance(model, codes.NormalMean)
    centre, variance = (mean, model.variance) if known else (model.mean, mean)
    return -((z - centre) ** 2) / (2 * variance) - mp.log(2 * mp.pi * variance) / 2


def exact(x):
    return [mp.mpf(z) for z in np.asarray(x).tolist()]


def average(model, x):
    return mp.fsum(statistic(model, z) for z in exact(x)) / len(x)


def length_at(model, x, mean):
    return -mp.fsum(log_density(model, z, mp.mpf(mean)) for z in exact(x))


def prequential(model, x, x0, n0, skip=0):
    total, nats = mp.mpf(x0) * n0, 0
    for i, z in enumerate(exact(x)):
        nats -= log_density(model, z, total / (n0 + i)) * (i >= skip)
        total += statistic(model, z)
    return nats


def root_information(model, mean):
    """From the curvature of the log density, at an outcome whose statistic is the mean."""
    z = mean
    if isinstance(model, codes.NormalVariance):
        z = model.mean + mp.sqrt(mean)
    elif isinstance(model, codes.Pareto):
        z = model.scale * mp.exp(mean)
    with mp.workdps(40):
        return mp.sqrt(-mp.diff(lambda m: log_density(model, z, m), mean, 2))


def mixture(model, x, density, points):
    return -mp.log(mp.quad(lambda m: mp.exp(-length_at(model, x, m)) * density(m), points))
