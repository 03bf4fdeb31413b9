"""Seeded awkward slices for the conjugate pairs' kernels, and their errors in units of `tol`."""

import warnings

import numpy as np

import cmix
from cmix._plan import Thresholds, planning

TOL = 1e-4
GENERAL = Thresholds(compiled=0)
LEVELS = np.array([0.01, 0.6, 0.975])


def normal(rng, length):
    se = 10 ** rng.uniform(-1, 1, length) ** rng.choice([0, 1, 1]) * np.ones(length)
    x = rng.choice([0, 0.1, 1, 30]) * rng.standard_t(rng.choice([1.5, 30]), length)
    if rng.random() < 0.3:  # a precise group that agrees, beside a vague one that does not
        precise = rng.random(length) < 0.5
        se, x = np.where(precise, 1e-3 * se, se), np.where(precise, 0, x + 5)
    unit, centre = 10 ** rng.uniform(-20, 20), rng.choice([0, 1e3])
    known = {"mean": unit * centre} if rng.random() < 0.25 else {}
    noise = rng.choice([1, 2.5])
    family = cmix.NormalMeans(noise=noise, **known)
    return family, unit * (centre + rng.normal(x, se)), {"se": unit * se / noise}


def gamma(rng, length):
    exposure = rng.lognormal(0, rng.choice([0, 0.5, 2]), length)
    shape, mean = rng.choice([0.1, 2, 1e4]), rng.choice([0.1, 3, 2000])
    y = rng.poisson(exposure * rng.gamma(shape, mean / shape, length))
    y[0] += rng.choice([0, 0, 0, 300])
    unit = 10 ** rng.uniform(-10, 10)
    known = {"mean": mean / unit} if rng.random() < 0.25 else {}
    return cmix.GammaPoisson(**known), y, {"exposure": unit * exposure}


def beta(rng, length):
    trials = 2 + rng.lognormal(rng.choice([0, 3, 8]), rng.choice([0.3, 2]), length).astype(int)
    mean, concentration = rng.choice([1e-3, 0.05, 0.5, 0.98]), rng.choice([1, 30, 1e5])
    x = rng.beta(mean * concentration, (1 - mean) * concentration, length)
    known = {"mean": mean} if rng.random() < 0.25 else {}
    return cmix.BetaBinomial(**known), rng.binomial(trials, x), {"trials": trials}


def case(seed):
    rng = np.random.default_rng(seed)
    return (normal, gamma, beta)[seed % 3](rng, rng.choice([2, 3, 5, 10, 40, 200]))


def errors(seed):
    """Each result's distance from the general integrator's, at a thirtieth of `tol`."""
    family, y, data = case(seed)
    some = np.unique([0, y.argmax(), y.argmin(), *(column.argmin() for column in data.values())])
    few = {name: column[some] for name, column in data.items()}
    with warnings.catch_warnings(action="ignore", category=cmix.MisfitWarning):
        fit = cmix.fit(y, family, **data)
        with planning(GENERAL):
            exact = cmix.fit(y, family, tol=TOL / 30, **data)
    ours, theirs = fit.posterior(y, **data), exact.posterior(y, **data)
    law, truth = fit.posterior(y[some], **few), exact.posterior(y[some], **few)
    sds, quantiles = theirs.std(), law.ppf(LEVELS[:, None])
    cdfs, inside = truth.cdf(quantiles), (abs(quantiles) > 1e-300) & (abs(quantiles - 1) > 1e-12)
    found = {
        "evidence": fit.log_evidence - exact.log_evidence,
        "mean": (ours.mean() - theirs.mean()) / sds,
        "sd": ours.std() / sds - 1,
        "quantile": (cdfs - LEVELS[:, None]) * inside,
        "cdf": law.cdf(quantiles) - cdfs,
    }
    for name in family.unknown:
        at = fit.parameter(name).ppf(LEVELS)
        found[f"quantile of {name}"] = exact.parameter(name).cdf(at) - LEVELS
        found[f"cdf of {name}"] = fit.parameter(name).cdf(at) - LEVELS
    return {name: np.abs(error).max() / TOL for name, error in found.items()}
