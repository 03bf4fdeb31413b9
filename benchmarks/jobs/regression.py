"""Covariates, timed against statsmodels; and groups, timed against the unit of the small fits."""

from functools import partial

import numpy as np
from scipy.special import expit

import cmix
from benchmarks import peers
from benchmarks.harness import Job, close, within
from benchmarks.jobs.small_fits import cover, normal_groups


def negative_binomial(y, exposure, table):
    """statsmodels' fit, and each rate's posterior mean under it."""
    import statsmodels.api as sm

    design = sm.add_constant(table)
    *slopes, dispersion = sm.NegativeBinomial(y, design, exposure=exposure).fit(disp=False).params
    return (1 / dispersion + y) / (np.exp(-design @ slopes) / dispersion + exposure)


def with_intervals(y, family, **data):
    law = cmix.infer(y, family, **data)
    return law.mean(), *law.interval(0.95)


def jobs():
    rng = np.random.default_rng(0)
    table, exposure = rng.normal(size=(100_000, 5)), rng.uniform(0.5, 2, 100_000)
    y = rng.poisson(exposure * np.exp(1 + 0.2 * table.sum(axis=1)) * rng.gamma(5, 0.2, 100_000))
    yield Job(
        "Poisson rates with 5 covariates, T = 1e5",
        partial(cmix.denoise, y, cmix.GammaPoisson(), exposure=exposure, covariates=table),
        {"statsmodels": partial(negative_binomial, y, exposure, table)},
        target=5,
        agree=close(1e-2),
    )

    unit = {"Numba unit": partial(peers.groups_numba, *normal_groups(rng, 10)[1:])}
    test, views = np.arange(25_000) // 5, rng.integers(500, 3000, 25_000)
    centres = expit(rng.normal(-3, 0.5, 5000))[test]
    rates = rng.beta(500 * centres, 500 * (1 - centres))
    clicks = rng.binomial(views, rates)
    for name, family in (("`BetaBinomial`", cmix.BetaBinomial()), ("`Flexible`", None)):
        call = partial(with_intervals, clicks, family, trials=views, group=test)
        name = f"25,000 arms in 5,000 groups under {name}, with intervals"
        yield Job(name, call, unit, within(100), cover, rates.copy)
