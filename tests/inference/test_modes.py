"""Posteriors and likelihoods with several modes, against dense grids."""

from types import SimpleNamespace

import numpy as np
import pytest
from mode_sweep import MODELS, Case, DenseGrid, draw_case, events, shortfall, sparse
from scipy import integrate, special, stats

import cmix
from cmix import UNKNOWN
from cmix._data.summaries import Summary
from cmix._mixture.mode_search import stratified_sample

METHODS = ["mixture", "plugin"]


def check(case):
    """The grid's evidence is good to about 0.015, and its greatest likelihood is a lower bound."""
    fit = case.fit()
    short = shortfall(case, fit)
    assert abs(short) < 0.03 if case.method == "mixture" else short < 1e-3
    return fit


def two_precisions(precise, others, ratio, excess, seed=0):
    se = np.r_[np.ones(precise), np.full(others, float(ratio))]
    y = se * np.random.default_rng(seed).normal(size=se.size)
    y[precise:] *= excess
    return y, se


@pytest.mark.parametrize("first", range(0, 128, 16))
def test_misspecified_data(first):
    for seed in range(first, first + 16):
        check(draw_case(seed))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10_000, 11_000))
def test_a_thousand_cases_of_misspecified_data(seed):
    check(draw_case(seed))


def test_one_imprecise_outlier_does_not_set_the_scale():
    y = np.r_[0.1 * np.random.default_rng(0).normal(size=30), 75]
    se = np.r_[np.full(30, 0.1), 5]
    last = check(Case("dense", "mixture", y, se)).posterior(y, se=se)
    assert abs(last.mean()[-1]) < 0.02
    assert last.std()[-1] < 0.05


def test_two_groups_of_precision():
    check(Case("dense", "mixture", *two_precisions(200, 50, 10, 4)))


def test_the_plug_in_finds_a_scale_of_zero():
    fit = check(Case("dense about 0", "plugin", *two_precisions(20, 5, 30, 6)))
    assert fit.parameter("scale").mean() == 0


@pytest.mark.parametrize("seed", range(3))
def test_clusters_give_one_null_whatever_form_se_has(seed):
    rng = np.random.default_rng(seed)
    centres = rng.permutation([-30, -8, 5, 40])
    y = np.repeat(centres, [340, 100, 120, 140]) + rng.normal(size=700)
    fits = [cmix.fit(y, MODELS["sparse"].family, se=se) for se in (1, np.ones(700))]
    assert fits[0].log_evidence == pytest.approx(fits[1].log_evidence, abs=2e-4)
    mean, scale, sparsity = np.ix_(centres, np.arange(20.0, 70), np.arange(0.1, 0.6, 0.04))
    p = SimpleNamespace(noise=1, mean=mean[..., None], scale=scale[..., None])
    p.sparsity = sparsity[..., None]
    best = centres[sparse(p, y, 1).sum(axis=3).max(axis=(1, 2)).argmax()]
    assert fits[0].parameter("mean").mean() == pytest.approx(best, abs=0.3)


@pytest.mark.parametrize("name", ["rates", "proportions"])
@pytest.mark.parametrize("method", METHODS)
def test_huge_exposures_with_one_rate_beside_small_ones_with_many(name, method):
    for seed in range(6):
        check(Case(name, method, *events(np.random.default_rng(seed), 40, name == "proportions")))


def test_two_comparable_modes_take_two_small_rules():
    y, se = two_precisions(20, 5, 10, 6)
    fit = check(case := Case("dense", "mixture", y, se))
    assert fit.weights.size < 6000
    mean, log_scale = np.ix_(np.sinh(np.linspace(-10, 10, 600)) / 20, np.linspace(-14, 10, 600))
    priors, scale = fit.family.priors, np.exp(log_scale)
    log_mass = DenseGrid(case, priors).log_likelihood(mean=mean, scale=scale) + log_scale
    log_mass += priors["mean"].logpdf(mean) + priors["scale"].logpdf(scale)
    log_mass += np.log(np.hypot(mean, 1 / 20) * 20 / 599 * 24 / 599)
    assert fit.log_evidence == pytest.approx(special.logsumexp(log_mass), abs=1e-4)
    weights = special.softmax(log_mass)
    assert 0.01 < weights[:, log_scale[0] < 1].sum() < 0.99
    last = (weights * (mean + (y[-1] - mean) / (1 + (se[-1] / scale) ** 2))).sum()
    posterior = fit.posterior(y, se=se)
    assert abs(posterior.mean()[-1] - last) < 1e-4 * posterior.std()[-1]
    cdf = integrate.cumulative_simpson(weights.sum(axis=0), initial=0)
    levels = [0.005, 0.3, 0.995]
    found = np.log(fit.parameter("scale").ppf(levels))
    np.testing.assert_allclose(np.interp(found, log_scale[0], cdf), levels, atol=5e-4)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["dense", "own"])
def test_slices_find_their_modes(name, method):
    y, se = np.stack([two_precisions(20, 5, 20, 4 + k / 4, k) for k in range(16)], axis=1)
    fit = cmix.fit(y, MODELS[name].family, se=se, axis=1, method=method)
    for k in range(len(y)):
        short = shortfall(Case(name, method, y[k], se[k]), fit[k])
        assert abs(short) < 0.03 if method == "mixture" else short < 1e-3


def test_an_outlier_does_not_make_every_reading_a_mode():
    y = np.random.default_rng(0).normal(size=600)
    y[0] = 3000
    fit = cmix.fit(y, MODELS["sparse"].family)
    assert fit.parameter("mean").mean() == pytest.approx(y[1:].mean(), abs=1e-3)
    assert fit.parameter("sparsity").mean() == pytest.approx(599.5 / 601.5, abs=1e-3)


def test_large_effects_do_not_make_every_null_a_mode():
    x, y = MODELS["sparse"].family.given(mean=0, scale=300, sparsity=0.5).sample(2000, 0)
    fit = cmix.fit(y, MODELS["sparse"].family)
    assert fit.parameter("mean").mean() == pytest.approx(y[x == 0].mean(), abs=0.01)
    assert fit.parameter("sparsity").mean() == pytest.approx(np.mean(x == 0), abs=0.005)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("rare", ["outlier", "precise group"])
@pytest.mark.parametrize("share", [0.7, 1.4])
def test_a_few_rows_among_many_decide(rare, share, method):
    """`share` is the size of the rare rows' effect, over about that at which the modes tie."""
    size, rng = 20_000, np.random.default_rng(1)
    se = rng.uniform(0.9, 1.1, size)
    y = se * rng.normal(size=size)
    if rare == "outlier":
        se[12_345], y[12_345] = 100, 100 * share * np.sqrt(2 * size * np.log(900))
    else:
        y *= 1 + share * np.sqrt(20 * np.log(1e6) / size)
        se[7000:7020], y[7000:7020] = 1e-6, 1e-6 * y[7000:7020]
    check(Case("dense about 0", method, y, se))


def test_a_stratified_sample_keeps_rare_rows_and_the_count():
    rng = np.random.default_rng(0)
    y, se = rng.normal(size=(1, 50_000)), rng.uniform(1, 2, (1, 50_000))
    y[0, 31_000], se[0, 40_000:40_002] = 500, 1e-4
    rows = Summary({"y": y, "se": se}, np.broadcast_to(1.0, y.shape))
    some = stratified_sample(rows, MODELS["dense"].family.columns, 200, 2)
    assert some.counts.size < 400
    assert some.counts.sum() == pytest.approx(50_000)
    assert some.counts[some.rows["y"] == 500].tolist() == [1]
    assert some.counts[some.rows["se"] < 1].sum() == 2


@pytest.mark.parametrize("gap", [1e-7, 1e-5, 1e-3])
def test_a_funnel_over_many_decades(gap):
    y, se = np.array([0, gap, 0.1, -0.2]), np.array([1e-8, 1e-8, 0.2, 0.2])
    fit = cmix.fit(y, cmix.NormalMeans(noise=1, scale=stats.halfcauchy(0, 0.3)), se=se)
    scale = np.exp(np.arange(-30, 12, 0.1))[:, None]
    precisions = 1 / (scale**2 + se**2)
    centre = (precisions * y).sum(axis=1, keepdims=True) / precisions.sum(axis=1, keepdims=True)
    step = precisions.sum(axis=1, keepdims=True) ** -0.5 / 4
    mean = centre + step * np.arange(-32, 33)
    log_mass = stats.norm.logpdf(y, mean[..., None], precisions[:, None] ** -0.5).sum(axis=2)
    log_mass += fit.family.priors["mean"].logpdf(mean) + fit.family.priors["scale"].logpdf(scale)
    evidence = special.logsumexp(log_mass + np.log(step * 0.1 * scale))
    assert fit.log_evidence == pytest.approx(evidence, abs=1e-4)
    assert fit.weights.size < 10_000


def test_very_precise_nulls_are_as_easy_as_precise_ones():
    rng = np.random.default_rng(0)
    se = np.r_[1e-17 * rng.uniform(0.5, 2, 1000), rng.uniform(0.5, 2, 1000)]
    y = se * rng.normal(size=2000) + np.r_[np.zeros(1600), 3 * rng.normal(size=400)]
    family = cmix.NormalMeans(noise=1, mean=0, scale=stats.halfcauchy(0, 2), sparsity=UNKNOWN)
    tiny, floored = (cmix.fit(y, family, se=errors) for errors in (se, se.clip(1e-8)))
    assert tiny.weights.size < 1000
    for name in family.free:
        law = floored.parameter(name)
        assert abs(tiny.parameter(name).mean() - law.mean()) < 2e-4 * law.std()


class OwnPole(stats.rv_continuous):
    def _pdf(self, x):
        return stats.dgamma.pdf(x, 0.5, 0.3)

    def _ppf(self, q):
        return stats.dgamma.ppf(q, 0.5, 0.3)

    def _cdf(self, x):
        return stats.dgamma.cdf(x, 0.5, 0.3)


@pytest.mark.parametrize(
    "law",
    [stats.dgamma(0.5), stats.dweibull(0.3, 1), OwnPole()(), stats.invweibull(10.58)],
    ids=["dgamma", "dweibull", "own", "invweibull"],
)
def test_priors_with_a_pole_or_a_tail_that_scipy_cannot_compute(law):
    y, mean = np.array([2.5, 1.0, 3.1]), law.ppf((np.arange(20_000) + 0.5) / 20_000)
    weights = special.softmax(stats.norm.logpdf(y, mean[:, None], 5**0.5).sum(axis=1))
    centre = weights @ mean
    sd = np.sqrt(weights @ (mean - centre) ** 2)
    found = cmix.fit(y, cmix.NormalMeans(mean=law, noise=2, scale=1)).parameter("mean")
    assert (found.mean(), found.std()) == pytest.approx((centre, sd), abs=1e-3 * sd)
