"""Seeded awkward slices for the conjugate pairs' kernels, and their errors in units of `tol`."""

import warnings

import numpy as np
from scipy import stats

import cmix
from cmix._decision.averaging import Members
from cmix._plan import Thresholds, planning

TOL = 1e-4
GENERAL = Thresholds(compiled=0, lines=0)
CHOSEN, ON_LINES = Thresholds(), Thresholds(compiled=0)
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


def sparse(rng, length):
    _, y, data = normal(rng, length)
    y = np.where(rng.random(length) < rng.random(), data["se"] * rng.normal(size=length), y - y[0])
    order = np.argsort(abs(y) / data["se"])
    family = cmix.NormalMeans(noise=1, mean=0, sparsity=cmix.UNKNOWN)
    return family, y[order], {"se": data["se"][order]}


def with_own_priors(rng, family, y, data):
    """The same family with priors that may be narrow, and may conflict with the readings."""
    off = 10 ** rng.normal(0, 0.7, 2)
    if "se" in data:
        size = np.hypot(y.std(), np.median(data["se"]))
        name, mean = "scale", stats.norm(y.mean() + size * rng.normal(0, 3), size * off[0])
    elif "trials" in data:
        name, size, mean = "concentration", 30, stats.beta(2 * off[0], 5)
    else:
        rate = (y.sum() + 1) / data["exposure"].sum()
        name, size, mean = "shape", 2, stats.lognorm(rng.choice([0.2, 1]), scale=rate * off[0])
    size *= off[1]
    laws = [size, stats.halfnorm(0, size), stats.halfcauchy(0, size), stats.lognorm(0.1, 0, size)]
    own = {name: laws[rng.integers(4)]}
    if "mean" in family.unknown and rng.random() < 0.7:
        own["mean"] = mean
    if len(family.unknown) == 1 and np.isscalar(own[name]):
        return family
    return family._with(own)


def case(seed):
    rng = np.random.default_rng(seed)
    pair = (normal, gamma, beta, sparse)[seed % 4]
    family, y, data = pair(rng, rng.choice([2, 3, 5, 10, 40, 200]))
    return with_own_priors(rng, family, y, data) if seed // 4 % 2 else family, y, data


def errors(seed, limits=CHOSEN):
    """Each result's distance from the general integrator's, at a thirtieth of `tol`."""
    family, y, data = case(seed)
    null = "sparsity" in family.priors
    some = np.unique([0, y.argmax(), y.argmin(), *(column.argmin() for column in data.values())])
    few = {name: column[some] for name, column in data.items()}
    with warnings.catch_warnings(action="ignore", category=cmix.MisfitWarning):
        with planning(limits):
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
    usual = (densities := exact.predictive(y[some], **few)) > 1e-9 * densities.max()
    found["predictive"] = (fit.predictive(y[some], **few) / densities - 1) * usual
    if null:
        found["null"] = ours.null_probability() - theirs.null_probability()
        found["lfsr"] = ours.lfsr() - theirs.lfsr()
        found["new"] = (law.mean() - truth.mean()) / truth.std()
        found["atom"] = (cdfs - LEVELS[:, None]).clip(None, 0) * ~inside
        found["below"] = (cdfs - truth.null_probability() - LEVELS[:, None]).clip(0) * ~inside
    members = Members(fit.family, {n: v[None] for n, v in fit.members.items()}, fit.weights[None])
    rows = {name: np.array([column], float) for name, column in {"y": y[some], **few}.items()}
    found["members"] = (members.evaluate(lambda law: law.mean(), rows) - truth.mean()) / truth.std()
    for name in family.priors:
        at = fit.parameter(name).ppf(LEVELS)
        found[f"quantile of {name}"] = exact.parameter(name).cdf(at) - LEVELS
        found[f"cdf of {name}"] = fit.parameter(name).cdf(at) - LEVELS
    return {name: np.abs(error).max() / TOL for name, error in found.items()}
