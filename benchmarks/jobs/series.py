"""Walks and chains, whose whole mixture is timed against plug-ins."""

import logging
import math
from functools import partial

import numba
import numpy as np
from hmmlearn import hmm
from scipy import optimize
from statsmodels.tsa.statespace.structural import UnobservedComponents

import cmix
from benchmarks.harness import Job, close, within
from cmix import UNKNOWN, Compound, channels, sources

WALK = Compound(sources.Walk(), channels.Normal(noise=UNKNOWN))
BITS = Compound(sources.Chain([0, 1]), channels.Flip())
RATES = Compound(sources.Chain(2), channels.Poisson())


@numba.njit(fastmath=True)
def kalman(y, ratio, means, variances):
    """Filters with a noise of 1, and returns the deviance with the noise profiled out."""
    means[0], variances[0] = mean, variance = y[0], 1.0
    squares = logs = 0.0
    for t in range(1, y.size):
        spread, miss = variance + ratio + 1, y[t] - mean
        variances[t] = variance = 1 - 1 / spread
        means[t] = mean = mean + variance * miss
        squares += miss * miss / spread
        logs += math.log(spread)
    return (y.size - 1) * math.log(squares) + logs


@numba.njit(fastmath=True)
def smoothed(ratio, means, variances):
    for t in range(means.size - 2, -1, -1):
        means[t] += (means[t + 1] - means[t]) * variances[t] / (variances[t] + ratio)
    return means


def walk_numba(y):
    """The plug-in, by Brent's search over the ratio of the variances."""
    work = np.empty((2, y.size))
    found = optimize.minimize_scalar(
        lambda u: kalman(y, math.exp(u), *work), bounds=(-15, 8), options={"xatol": 1e-3}
    )
    kalman(y, math.exp(found.x), *work)
    return smoothed(math.exp(found.x), *work)


@numba.njit(fastmath=True)
def flips_numba(y, switch=0.05, flip=0.1):
    """The plug-in, by Baum and Welch's iterations until the rates move by under 0.1%."""
    ones = np.empty(y.size)
    for _ in range(200):
        one = 0.5
        for t in range(y.size):
            prior, chance = switch + (1 - 2 * switch) * one, 1 - flip if y[t] else flip
            ones[t] = one = prior * chance / (prior * chance + (1 - prior) * (1 - chance))
        switches, flips = 0.0, abs(y[-1] - one)
        for t in range(y.size - 2, -1, -1):
            prior = switch + (1 - 2 * switch) * ones[t]
            rise, fall = one / prior, (1 - one) / (1 - prior)
            switches += switch * (rise * (1 - ones[t]) + fall * ones[t])
            ones[t] = one = ones[t] * ((1 - switch) * rise + switch * fall)
            flips += abs(y[t] - one)
        before = switch, flip
        switch, flip = switches / (y.size - 1), flips / y.size
        if abs(switch / before[0] - 1) + abs(flip / before[1] - 1) < 1e-3:
            break
    return ones > 0.5


def walk_statsmodels(y):
    return UnobservedComponents(y, "llevel").fit(disp=False).smoothed_state[0]


def flips_hmmlearn(y):
    """From the same good start as `flips_numba`, since its own often fails."""
    model = hmm.CategoricalHMM(2, init_params="", implementation="scaling", n_iter=10)
    model.startprob_, model.transmat_ = np.full(2, 0.5), np.array([[0.95, 0.05], [0.05, 0.95]])
    model.emissionprob_ = np.array([[0.9, 0.1], [0.1, 0.9]])
    return model.fit(y[:, None]).predict_proba(y[:, None])[:, 1] > 0.5


def rates_hmmlearn(y):
    model = hmm.PoissonHMM(2, random_state=0, implementation="scaling").fit(y[:, None])
    return model.predict_proba(y[:, None]) @ model.lambdas_[:, 0]


def bits(length, switch, flip):
    return (
        each.astype(np.uint8) for each in BITS.given(switch=switch, flip=flip).sample(length, 0)
    )


def jobs():
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)

    def job(name, family, y, peers, target, rms):
        peers = {label: partial(peer, y) for label, peer in peers.items()}
        return Job(name, partial(cmix.denoise, y, family), peers, target, close(rms))

    walk = WALK.given(step=0.3, noise=1).sample(10**6, 0)[1]
    yield job("walk, T = 1e6", WALK, walk, {"Numba": walk_numba}, 2, 1e-3)
    yield job("walk, T = 1e5", WALK, walk[: 10**5], {"statsmodels": walk_statsmodels}, 2, 1e-2)
    yield job("walk, T = 1e3", WALK, walk[:1000], {"statsmodels": walk_statsmodels}, 1, 0.05)
    for rates in (0.01, 0.2), (0.05, 0.1):
        _, y = bits(10**6, *rates)
        name = "bits, switch {} and flip {}, T = ".format(*rates)
        peers = {"Numba": flips_numba, "hmmlearn": flips_hmmlearn}
        yield job(name + "1e6", BITS, y, peers, 5, 0.1)
        yield job(name + "1e3", BITS, y[:1000], {"hmmlearn": flips_hmmlearn}, within(2), 0.15)
