"""The tables of docs/time-series.md: python -m benchmarks.series [speed memory bits short wrong]"""

import argparse
import logging
import math
import time
import tracemalloc
import warnings
from functools import partial

import numba
import numpy as np
from hmmlearn import hmm
from scipy import optimize
from statsmodels.tsa.statespace.structural import UnobservedComponents

import cmix
from benchmarks.timing import best_time, milliseconds
from cmix import UNKNOWN, Compound, channels, sources

WALK = Compound(sources.Walk(), channels.Normal(noise=UNKNOWN))
TREND = Compound(sources.Walk(order=2), channels.Normal(noise=UNKNOWN))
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


def dude(y, flip, k):
    """Weissman and others' DUDE for bits, with k on each side. It is told the flip rate."""
    inner, contexts = y[k:-k].astype(np.intp), 0
    for shift in (*range(k), *range(k + 1, 2 * k + 1)):
        contexts = 2 * contexts + y[shift : shift + inner.size].astype(np.intp)
    counts = np.bincount(2 * contexts + inner, minlength=2 * 4**k).reshape(-1, 2)
    rare = counts < 2 * flip * (1 - flip) * counts.sum(axis=1, keepdims=True)
    return np.r_[y[:k], inner ^ rare[contexts, inner], y[-k:]]


def bits(length, switch, flip):
    return (
        each.astype(np.uint8) for each in BITS.given(switch=switch, flip=flip).sample(length, 0)
    )


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*titles):
    print()
    row(*titles)
    print("|---" * len(titles) + "|")


def speed(clock):
    header("job", "T", "cmix, ms", "plug-in peers, ms")
    for length in (10**3, 10**6):
        walk = WALK.given(step=0.3, noise=1).sample(length, 0)[1]
        jobs = [("walk", WALK, walk, [walk_numba, walk_statsmodels][: 2 - (length > 10**5)])]
        for rates in ((0.05, 0.1), (0.01, 0.2), (0.1, 0.2)):
            peers = [flips_numba, flips_hmmlearn][: 1 + (length < 10**5 or rates == (0.01, 0.2))]
            jobs.append((f"bits, switch and flip {rates}", BITS, [*bits(length, *rates)][1], peers))
        counts = RATES.given(levels=[3, 8], switch=0.05).sample(length, 0)[1]
        for name, family, y, peers in [*jobs, ("two rates", RATES, counts, [rates_hmmlearn])]:
            ours, times = partial(cmix.denoise, y, family), []
            ours()  # loads what it needs
            for peer in peers:
                peer(y[:100])  # compiles it
                times.append(
                    f"{peer.__name__} {milliseconds(best_time(partial(peer, y), 0.5, clock))}"
                )
            row(name, f"{length:,}", milliseconds(best_time(ours, 0.5, clock)), "; ".join(times))
    y = WALK.given(step=0.3, noise=1).sample(10**5, 0)[1]
    ours, theirs = partial(cmix.denoise, y, WALK), partial(walk_statsmodels, y)
    ours, theirs = (milliseconds(best_time(call, 0.5, clock)) for call in (ours, theirs))
    row("walk", "100,000", ours, f"walk_statsmodels {theirs}")


def memory(_):
    header("T = 1e6", "members", "extra memory over the input as float64")
    for name, family, y in (
        ("walk", WALK, WALK.given(step=0.3, noise=1).sample(10**6, 0)[1]),
        ("constant signal", WALK, np.random.default_rng(0).normal(size=10**6)),
        ("bits", BITS, [*bits(10**6, 0.01, 0.2)][1]),
        ("two rates", RATES, RATES.given(levels=[3, 8], switch=0.05).sample(10**6, 0)[1]),
    ):
        members = cmix.fit(y, family).weights.size
        tracemalloc.start()
        cmix.denoise(y, family)
        row(name, members, f"{tracemalloc.get_traced_memory()[1] / (8 * y.size):.1f}")
        tracemalloc.stop()


def errors_of_bits(_):
    header("switch", "flip", "oracle", "cmix", "DUDE, at its best k")
    for switch, flip in [(s, f) for s in (0.01, 0.05, 0.2) for f in (0.01, 0.1, 0.2)]:
        x, y = bits(10**6, switch, flip)
        found = [cmix.denoise(y, each) for each in (BITS.given(switch=switch, flip=flip), BITS)]
        errors = [np.mean(each != x) for each in found]
        errors.append(min(np.mean(dude(y, flip, k) != x) for k in range(1, 9)))
        row(switch, flip, *(f"{error / np.mean(y != x):.4f}" for error in errors))


def short(_):
    header("T = 50, 300 runs", "measure", "mixture", "plug-in")
    for family, truth in (
        *((WALK, {"step": step, "noise": 1}) for step in (0.1, 0.3, 1, 3)),
        (TREND, {"step": 0.03, "noise": 1}),
        (BITS, {"switch": 0.05, "flip": 0.1}),
        (BITS, {"switch": 0.2, "flip": 0.2}),
    ):
        x, y = family.given(**truth).sample((300, 50), 0)
        laws = [cmix.infer(y, family, axis=1, method=method) for method in ("mixture", "plugin")]
        name = ", ".join(f"{key} {value}" for key, value in truth.items())
        if family is BITS:
            chances = [law.pmf(x) for law in laws]
            shares = [np.mean(p < 0.01) / np.mean(abs(p - 0.5) > 0.49) for p in chances]
            row(f"bits, {name}", "wrong when 99% sure", *(f"{share:.1%}" for share in shares))
        else:
            shares = [np.mean(abs(law.cdf(x) - 0.5) < 0.475) for law in laws]
            name = f"order {family.source.order}, {name}"
            row(name, "95% intervals hold", *(f"{share:.1%}" for share in shares))


def wrong(_):
    header("signal", "family", "error over the readings'", "also")
    rng = np.random.default_rng(0)
    x = np.repeat(np.arange(20) % 2 * 10.0, 500)
    y = x + rng.normal(size=x.size)
    beside = np.isin(np.arange(x.size) % 500, [0, 499])
    for name, family in (
        ("`Walk()`", WALK),
        ("`Chain(2)`", Compound(sources.Chain(2), WALK.channel)),
    ):
        law = cmix.infer(y, family)
        ratio = np.mean((law.mean() - x) ** 2) / np.mean((y - x) ** 2)
        held = np.mean(abs(law.cdf(x) - 0.5)[beside] < 0.475)
        row("jumps of 10 sd", name, f"{ratio:.2g}", f"95% intervals hold {held:.0%} beside a jump")
    x = np.resize(np.array([0, 0, 1, 0, 1, 1, 1, 0, 1, 0, 0, 1], np.uint8), 10**5)
    y = x ^ (rng.random(x.size) < 0.1)
    ours, theirs = (
        np.mean(e != x) / np.mean(y != x) for e in (cmix.denoise(y, BITS), dude(y, 0.1, 4))
    )
    row("12 bits repeated, flip 0.1", "`Chain([0, 1])`", f"{ours:.2g}", f"DUDE {theirs:.2g}")


if __name__ == "__main__":
    tables = {
        "speed": speed,
        "memory": memory,
        "bits": errors_of_bits,
        "short": short,
        "wrong": wrong,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables), help="by default, all")
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    for table in options.tables:
        tables[table](time.process_time if options.cpu else time.perf_counter)
