"""The call with no family, which learns the source's shape, against R's ashr and Numba."""

from functools import partial

import numpy as np
from scipy import stats

import cmix
from benchmarks import ashr, peers
from benchmarks.harness import Job, close, within
from benchmarks.jobs.small_fits import normal_groups
from benchmarks.oracle import Truth, near_oracle

T = 1_000_000
EFFECTS = Truth(stats.norm(0, 3), 0.8)  # symmetric about 0, as ashr assumes


def with_intervals_and_signs(y, se):
    law = cmix.infer(y, se=se)
    return law.mean(), law.interval(0.95), law.lfsr()


def against_r(y, se):
    """Their priors differ from cmix's, so the estimates agree only roughly."""
    few, few_se = y[:1000], se[:1000]
    with ashr.session(few, few_se) as r:
        call = partial(cmix.denoise, few, se=few_se)
        yield Job("effects, T = 1e3", call, {"ashr": partial(r, "means")}, 15, close(0.15))
    y, se = y[:10_000], se[:10_000]
    with ashr.session(y, se) as r:
        call, agree = partial(cmix.denoise, y, se=se), close(0.1)
        yield Job("effects, T = 1e4", call, {"ashr": partial(r, "means")}, 60, agree)
        yield Job(
            "effects, T = 1e4, with intervals and `lfsr`",
            partial(with_intervals_and_signs, y, se),
            {"ashr": partial(r, "signs")},
            20,
            lambda ours, theirs: agree(ours[0], theirs),
        )
        plug_in = partial(call, method="plugin")
        yield Job("effects, T = 1e4, plug-in", plug_in, {"mixsqp": partial(r, "mixsqp")}, 10, agree)


def jobs():
    rng = np.random.default_rng(0)
    se, exposure, trials = rng.uniform(0.5, 2, T), rng.uniform(0.5, 5, T), rng.integers(5, 200, T)
    effects = rng.normal(EFFECTS.draw(T, rng), se)
    yield from against_r(effects, se)

    plug_in = {"Numba plug-in for effects": partial(peers.normal_means_numba, effects, se)}
    rates, shares = Truth(stats.gamma(2, scale=2)), Truth(stats.beta(3, 7))
    for name, truth, reading, keyword, column in [
        ("effects", EFFECTS, stats.norm, "se", se),
        ("counts", rates, lambda x, n: stats.poisson(n * x), "exposure", exposure),
        ("proportions", shares, lambda x, n: stats.binom(n, x), "trials", trials),
    ]:
        y = reading(truth.draw(T, rng), column).rvs(random_state=rng)
        call = partial(cmix.denoise, y, **{keyword: column})
        oracle = partial(truth.posterior, reading, y, column)
        yield Job(f"{name}, T = 1e6", call, plug_in, 1, near_oracle(0.05), oracle, (y, column))

    x, y, se = normal_groups(rng, 10)

    def beats_the_readings(ours, x):
        assert np.linalg.norm(ours - x) < np.linalg.norm(y - x)

    yield Job(
        "5,000 groups of 10 effects",
        partial(cmix.denoise, y, axis=1, se=se),
        {"Numba unit": partial(peers.groups_numba, y, se)},
        within(50),
        beats_the_readings,
        x.copy,
    )
