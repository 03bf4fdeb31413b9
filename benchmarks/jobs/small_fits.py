"""Many small fits, timed against one unit: a Numba loop over 5,000 groups of 10 normal means."""

import math
from functools import partial

import numpy as np
from scipy import sparse

import cmix
from benchmarks import peers
from benchmarks.harness import Job, close, within

GROUPS = 5000


def normal_groups(rng, length):
    """Standard normal values x, and their readings y with errors se."""
    x, se = rng.normal(size=(GROUPS, length)), rng.uniform(0.5, 2, (GROUPS, length))
    return x, rng.normal(x, se), se


def with_intervals(y, family, axis=None, **columns):
    law = cmix.fit(y, family, axis=axis, **columns).posterior(y, **columns)
    return law.mean(), *law.interval(0.95)


def cover(answer, x):
    _, low, high = answer
    share = np.mean((low <= x) & (x <= high))
    assert 0.9 <= share <= 0.99, f"the 95% intervals hold {share:.1%} of the values"


def same_regret(curve, regrets):
    error = math.hypot(curve.stderr.item(), regrets.std() / math.sqrt(regrets.size))
    assert abs(curve.mean.item() - regrets.mean()) <= 5 * error


def regrets_of_peer(rng, length):
    """Each run's squared distance from the oracle, for standard normal values in unit noise."""
    y = rng.normal(0, math.sqrt(2), (GROUPS, length))
    return np.mean((peers.groups_numba(y, np.ones_like(y)) - y / 2) ** 2, axis=1)


def jobs():
    rng = np.random.default_rng(0)
    normal = cmix.NormalMeans(noise=1)
    x, y, se = normal_groups(rng, 10)
    unit = {"Numba unit": partial(peers.groups_numba, y, se)}
    means = partial(cmix.denoise, y, normal, axis=1, se=se)
    yield Job("5,000 groups of 10 normal means", means, unit, within(2), close(1e-2))

    call = partial(with_intervals, y, normal, 1, se=se)
    name = "the same, with intervals"
    yield Job(name, call, unit, within(20), cover, x.copy)

    rates = rng.beta(10, 190, (GROUPS, 4))
    trials = rng.integers(200, 2000, rates.shape)
    clicks = rng.binomial(trials, rates)
    call = partial(with_intervals, clicks, cmix.BetaBinomial(), 1, trials=trials)
    name = "5,000 beta-binomial tests of 4 arms, with intervals"
    yield Job(name, call, unit, within(100), cover, rates.copy)

    level, depth = rng.lognormal(0, 1, (2000, 1)), rng.lognormal(0, 0.5, 3000)
    counts = rng.poisson(depth * rng.gamma(2, level / 2, (level.size, depth.size)))
    for name, matrix in (
        ("2,000 genes × 3,000 cells, gamma-Poisson with exposures", counts),
        ("the same, as a sparse matrix", sparse.csr_array(counts)),
    ):
        yield Job(
            name,
            partial(cmix.denoise, matrix, cmix.GammaPoisson(), axis=1, exposure=depth),
            unit,
            within(40),
            lambda ours, oracle: close(0.06)(ours / level, oracle / level),
            lambda: (counts + 2) / (depth + 2 / level),
            inputs=[counts],
        )

    truth = normal.given(mean=0, scale=1)
    yield Job(
        "regret of normal means, 5,000 runs of T = 20",
        partial(cmix.regret.simulate, normal, truth, 20, runs=GROUPS, rng=0, progress=False),
        unit,
        within(5),
        same_regret,
        partial(regrets_of_peer, rng, 20),
    )

    lengths = rng.integers(2, 19, GROUPS)
    by = rng.permutation(np.repeat(np.arange(GROUPS), lengths))
    errors = rng.uniform(0.5, 2, by.size)
    effects = rng.normal(rng.normal(size=by.size), errors)
    yield Job(
        "5,000 groups of 2 to 18 normal means, shuffled, with `by`",
        partial(cmix.denoise, effects, normal, by=by, se=errors),
        unit,
        within(3),
        lambda ours, alone: close(1e-4)(ours[by == 7], alone),
        lambda: cmix.denoise(effects[by == 7], normal, se=errors[by == 7]),
    )

    schools = cmix.datasets.eight_schools()
    yield Job(
        "eight schools, with intervals",
        partial(with_intervals, schools.y, normal, se=schools.se),
        unit,
        10,
        lambda ours, means: close(0.1)(ours[0], means),
        lambda: peers.groups_numba(schools.y[None], schools.se[None])[0],
    )
