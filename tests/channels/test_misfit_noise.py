"""Backgrounds and variances that follow no one law of the usual form."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cmix
from cmix import UNKNOWN, GammaPoisson, NormalMeans, sources
from cmix._data.summaries import Summary
from cmix._plan import PLAIN, planning
from cmix.channels import _backgrounds
from cmix.families.noise_trends import of_backgrounds


def backgrounds(kind, size, rng):
    """Each B, exposure and alpha."""
    rare = rng.random(size) < 0.1
    if kind == "two kinds":
        return np.where(rare, 500.0, 2.0), 1.0, 0.3
    if kind == "long exposures":
        exposure = np.where(rare, 50.0, 1.0)
        return exposure * rng.gamma(8, 1, size), exposure, 0.3
    exposure, alpha = rng.lognormal(0, 1, size), rng.lognormal(-1, 0.7, size)
    return exposure / alpha * rng.gamma(8, 0.4, size), exposure, alpha


@pytest.mark.parametrize("kind", ["two kinds", "long exposures", "one rate"])
def test_backgrounds_do_not_pass_for_signal(kind):
    rng = np.random.default_rng(7)
    background, exposure, alpha = backgrounds(kind, 6000, rng)
    x = rng.gamma(4, 3, background.size) * (rng.random(background.size) < 0.1)
    on, off = rng.poisson(exposure * x + alpha * background), rng.poisson(background)
    law = cmix.infer(on, sources.Flexible(null=0), off=off, alpha=alpha, exposure=exposure)
    found = law.discoveries(0.05)
    assert found.sum() > 400
    assert np.mean(x[found] == 0) < 0.08
    assert_allclose(pickle.loads(pickle.dumps(law)).mean(), law.mean())


@pytest.mark.parametrize("fitted", [True, False])
@pytest.mark.parametrize("size", [20, 3000])
@pytest.mark.parametrize("method", ["mixture", "plugin"])
def test_an_outlying_background_is_taken_at_its_own_count(fitted, size, method):
    rng = np.random.default_rng(1)
    on, off = rng.poisson(3 + rng.gamma(2, 1.5, size)), rng.poisson(10, size)
    on, off = np.append(on, [300] * fitted), np.append(off, [1000] * fitted)
    fit = cmix.fit(on, GammaPoisson(2, 3), off=off, alpha=0.3, method=method)
    x, b = np.linspace(0, 60, 1201)[:, None], np.linspace(800, 1200, 401)
    mass = stats.gamma.pdf(x, 2, scale=1.5) * stats.poisson.pmf(300, x + 0.3 * b)
    mass = (mass * stats.poisson.pmf(1000, b) / b**0.5).sum(axis=1)
    assert_allclose(fit.denoise([300], off=[1000], alpha=0.3), mass @ x / mass.sum(), rtol=2e-3)


def test_a_mixture_of_backgrounds_matches_a_dense_grid():
    shapes, means, weights = np.array([[100, 11, 0.25], [2, 9, 1e3], [0.6, 0.39, 0.01]])
    off, factor = np.array([0.0, 4, 4, 30, 200]), np.array([1, 0.5, 2, 1, 1.5])
    b = np.exp(np.linspace(-80, 7, 40001))[:, None]
    laws = zip(shapes, means, weights, strict=True)
    prior = sum(w * stats.gamma.pdf(b, a, scale=m * factor / a) for a, m, w in laws)
    mass = prior * stats.poisson.pmf(off, b) * b
    first, second = ((mass * b**k).sum(axis=0) / mass.sum(axis=0) for k in (1, 2))
    found = _backgrounds.given_components(off, factor, shapes, means, weights)
    assert_allclose(found, [first, second / first**2 - 1], rtol=1e-6)


@pytest.mark.parametrize("powers", [(0, 0), (1, 0), (0, 1), (1, 1), (0.5, 0)])
def test_the_powers_of_exposure_and_alpha_are_learnt(powers):
    rng = np.random.default_rng(2)
    exposure, alpha = rng.lognormal(0, 1, (2, 1, 2000))
    off = rng.poisson(exposure ** powers[0] / alpha ** powers[1] * rng.gamma(4, 2, 2000))
    rows = {"off": off.astype(float), "exposure": exposure, "alpha": alpha}
    assert_allclose(of_backgrounds(Summary(rows, np.ones((1, 2000))))[:2], powers, atol=0.04)


@pytest.mark.parametrize("power", [0, 1])
def test_new_readings_at_an_exposure_that_the_fit_never_saw_are_not_biased(power):
    rng = np.random.default_rng(10)
    x, background = rng.gamma(2, 0.5, (2, 4000)), rng.gamma(30, 1, (2, 4000))
    background[1] *= 2**power
    on, off = rng.poisson([[1], [2]] * x + 0.2 * background), rng.poisson(background)
    fit = cmix.fit(on[0], off=off[0], alpha=0.2)
    assert abs(fit.denoise(on[1], off=off[1], alpha=0.2, exposure=2).mean() - 1) < 0.1


@pytest.mark.parametrize("family", [None, GammaPoisson()])
@pytest.mark.parametrize("keyword", ["covariates", "group"])
def test_backgrounds_that_follow_a_covariate_do_not_pass_for_its_effect(family, keyword):
    rng = np.random.default_rng(2)
    z, x = np.arange(600) % 2, rng.gamma(2, 1, 600)
    background = rng.gamma(30, 1, 600) * (1 + z / 2)
    on = rng.poisson(x + background / 5)
    data = {"off": rng.poisson(background), "alpha": 0.2, keyword: z}
    fit = cmix.fit(on, family, **data)
    law = fit.posterior(on, **data)
    low, high = law.interval(0.95)
    assert abs(law.mean()[z == 1].mean() - law.mean()[z == 0].mean()) < 0.5
    assert np.mean((low <= x) & (x <= high)) > 0.9
    assert_allclose(pickle.loads(pickle.dumps(fit)).denoise(on, **data), law.mean(), rtol=1e-6)
    some = {name: np.broadcast_to(column, 600)[:5] for name, column in data.items()}
    assert_allclose(fit.denoise(on[:5], **some), law.mean()[:5], rtol=3e-3)
    assert (fit.predictive(on[:5], **some) > 0).all()
    assert_allclose(fit.posterior(on[:5], **some).sample(2000, 0).mean(0), law.mean()[:5], rtol=0.1)
    assert 1 < fit.source(**{keyword: 0}).mean() < 3


def test_a_trend_is_free_of_units_and_of_rows_that_say_nothing():
    rng = np.random.default_rng(3)
    background, exposure, alpha = backgrounds("one rate", 80, rng)
    exposure[0] = alpha[1] = 0
    on, off = rng.poisson(2 * exposure + alpha * background), rng.poisson(background)
    days = cmix.denoise(on, off=off, alpha=alpha, exposure=exposure)
    seconds = cmix.denoise(on, off=off, alpha=alpha, exposure=86400 * exposure)
    assert np.isfinite(days).all()
    assert_allclose(86400 * seconds, days, rtol=2e-3)


@pytest.mark.parametrize("family", [None, NormalMeans(noise=1)])
@pytest.mark.parametrize("fitted", [True, False])
def test_a_precise_reading_is_not_overruled_by_the_other_errors(family, fitted):
    rng = np.random.default_rng(4)
    y, se = rng.normal(0, 1.5, 2000), np.sqrt(rng.chisquare(1000, 2000) / 1000)
    fit = cmix.fit(np.append(y, [3] * fitted), family, se=np.append(se, [1e-3] * fitted), df=1000)
    law = fit.posterior([3.0], se=1e-3, df=1000)
    assert_allclose(np.ravel(law.interval(0.95)), stats.t.interval(0.95, 1000, 3, 1e-3), atol=2e-5)


def test_a_vague_reading_among_many_equal_errors_is_no_discovery():
    rng = np.random.default_rng(5)
    y, se = rng.normal(size=50000), np.sqrt(rng.chisquare(4, 50000) / 4)
    y[0], se[0] = 250, 100
    law = cmix.infer(y, sources.Flexible(null=0), se=se, df=4)
    assert not law.discoveries(0.05).any()
    assert abs(law.mean()[0]) < 1


def test_an_item_of_scattered_replicates_among_many_alike_is_no_discovery():
    y = np.random.default_rng(0).normal(size=(50000, 4))
    y[0] = 20, 5, 18, -3
    family = NormalMeans(mean=0, noise=UNKNOWN, sparsity=UNKNOWN, replicates=4)
    assert cmix.infer(y, family).null_probability().flat[0] > 0.2


def test_a_tiny_error_from_ties_is_still_moderated():
    rng = np.random.default_rng(6)
    y, se = rng.normal(size=500), np.sqrt(rng.chisquare(2, 500) / 2)
    y[0], se[0] = 0.7, 1e-17
    assert cmix.infer(y, sources.Flexible(null=0), se=se, df=2).null_probability()[0] > 0.5


@pytest.mark.parametrize("family", [None, NormalMeans(noise=1)])
def test_many_new_errors_on_both_sides_of_outlying_give_the_plain_results(family):
    rng = np.random.default_rng(8)
    fit = cmix.fit(rng.normal(0, 2, 6000), family, se=np.sqrt(rng.chisquare(30, 6000) / 30), df=30)
    y, se = rng.normal(0, 2, 100000), rng.lognormal(0, 1, 100000)
    found = fit.denoise(y, se=se, df=30)
    with planning(PLAIN):
        law = pickle.loads(pickle.dumps(fit)).posterior(y[:3000], se=se[:3000], df=30)
        assert np.max(abs(found[:3000] - law.mean()) / law.std()) < 5e-3


def test_a_given_law_holds_for_outliers_too():
    family = NormalMeans(mean=0, scale=1, noise=1, variance_df=np.inf, variance_scale=1)
    assert_allclose(cmix.denoise([3.0], family, se=1e-3, df=1000), 1.5)


@pytest.mark.parametrize(("df", "tolerance"), [(np.inf, 1e-3), (1000, 0.05)])
def test_x_may_go_with_an_estimated_error_as_with_a_known_one(df, tolerance):
    rng = np.random.default_rng(9)
    x = rng.lognormal(0, 2, 400)
    se = 0.2 * x * rng.lognormal(0, 0.3, x.size)
    y = x + se * rng.normal(size=x.size)
    estimated = cmix.denoise(y, se=se, df=df)
    assert np.mean(((estimated - x) / se) ** 2) < 1.1
    assert np.sqrt(np.mean(((estimated - cmix.denoise(y, se=se)) / se) ** 2)) < tolerance


def test_the_refusal_of_zero_errors_says_which():
    with pytest.raises(ValueError, match="every se whose df is finite is 0"):
        cmix.infer([1.0, 2, 3], se=[1, 1, 0], df=[np.inf, np.inf, 3])


@pytest.mark.parametrize("amount", [{"exposure": 1}, {"trials": 9}])
def test_a_null_of_zero_is_restored_quietly(amount):
    stored = pickle.dumps(cmix.fit([0, 3, 9], sources.Flexible(null=0), **amount))
    with warnings.catch_warnings(action="error"):
        assert pickle.loads(stored).denoise([0], **amount) >= 0


def test_the_plugin_takes_backgrounds_that_are_all_zero_for_none():
    y, data = [0, 3, 8, 0, 1], {"exposure": [0, 1, 1, 1, 1], "method": "plugin"}
    found = cmix.denoise(y, GammaPoisson(), off=0, alpha=1, **data)
    assert_allclose(found, cmix.denoise(y, GammaPoisson(), **data), rtol=1e-3)
