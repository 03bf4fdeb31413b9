"""Regressions against brute force, published fits and their own promises."""

import pickle

import dense_regressions as dense
import numpy as np
import pytest
from scipy import special, stats

import cmix
from cmix import sources
from cmix._core.count_regressions import beta_binomial, negative_binomial
from cmix._core.series import chebyshev_sums
from cmix.domains import POSITIVE


def test_normal_covariates_and_groups_match_the_joint_normal_law():
    rng = np.random.default_rng(0)
    x, group, se = rng.normal(3, 2, (12, 2)), np.arange(12) % 4, rng.uniform(0.3, 1, 12)
    offset = rng.normal(size=12)
    y = x @ [1, -0.5] + rng.normal(size=4)[group] + rng.normal(0, 0.7, 12)
    data = {"se": se, "covariates": x, "group": group, "offset": offset}
    law = cmix.infer(y + offset, sources.Normal(), **data)
    family, unit = law.fit.family, np.hypot(y.std(), se.mean())
    scales = np.exp(np.arange(-11, 7, 0.3))
    log_prior = np.add.outer(
        *(prior.logpdf(scales) + np.log(scales) for prior in (family.scale, family.group_scale))
    )
    design = np.column_stack([np.ones(12), x - x.mean(axis=0)])
    prior = np.array([y.mean(), 0, 0]), 30 * unit / np.r_[1, 2 * x.std(axis=0)]
    wanted, slopes, weights = dense.normal(y, se, design, *prior, group, scales, scales, log_prior)
    wanted.mean, cdf = wanted.mean + offset, wanted.cdf
    wanted.cdf = lambda x: cdf(x - offset)
    assert max(dense.distance(law, wanted)) < 1e-4
    slope = law.fit.parameter(0)
    assert abs(slope.mean() - slopes.mean[1]) < 1e-4 * slopes.sd[1]
    assert abs(slope.std() - slopes.sd[1]) < 1e-4 * slopes.sd[1]
    assert slopes.cdf(slope.ppf(0.1))[1] == pytest.approx(0.1, abs=1e-4)
    assert law.fit.parameter("scale").mean() == pytest.approx(weights.sum(axis=1) @ scales, 1e-3)
    below = np.interp(0, np.log(scales) + 0.15, weights.sum(axis=0).cumsum())
    assert law.fit.parameter("group_scale").cdf(1) == pytest.approx(below, abs=0.01)


@pytest.mark.parametrize(("kind", "size"), [("counts", 5), ("counts", 300), ("shares", 20)])
def test_groups_match_a_dense_grid(kind, size):
    rng, group = np.random.default_rng(1), np.arange(15) % 5
    shift, prior = rng.normal(0, 0.5, 5)[group], stats.lognorm(0.5, scale=size)
    if kind == "counts":
        y = rng.poisson(5 * np.exp(shift) * rng.gamma(size, 1 / size, 15))
        source, data, formulas = sources.Gamma(prior), {"exposure": 1}, dense.gamma_poisson(y, 1)
        origin = np.log((y.sum() + 0.5) / 15)
    else:
        y = rng.binomial(30, special.expit(shift - 1))
        source, data = sources.Beta(concentration=prior), {"trials": 30}
        formulas, origin = dense.beta_binomial(y, 30), special.logit((y.sum() + 0.5) / 451)
    scale_prior = stats.lognorm(0.5, scale=0.5)
    law = cmix.infer(y, source, group=group, group_scale=scale_prior, **data)
    values, scales = size * np.exp(np.linspace(-2.5, 2.5, 13)), np.exp(np.linspace(-3.2, 1.8, 21))
    levels = origin + np.arange(-6, 6, 0.025)
    wanted, weights = dense.grouped(
        formulas,
        group,
        values,
        prior.pdf(values) * values,
        levels,
        stats.norm.pdf(levels, origin, 5),
        scales,
        scale_prior.pdf(scales) * scales,
    )
    assert max(dense.distance(law, wanted)) < 1e-4
    wanted_scale = weights.sum(axis=0) @ scales
    assert law.fit.parameter("group_scale").mean() == pytest.approx(wanted_scale, rel=2e-4)


class Weibull(sources.Source):
    parameters = {"shape": POSITIVE, "scale": POSITIVE}
    support, centre = POSITIVE, "scale"

    def log_density(self, theta, x):
        logs = theta.shape * np.log(x / theta.scale)
        return np.log(theta.shape / x) + logs - np.exp(logs)

    def draw(self, theta, size, rng):
        return theta.scale * rng.weibull(theta.shape, size)


@pytest.mark.parametrize("background", [0, 2])
def test_groups_of_a_user_s_source_match_a_dense_grid(background):
    y, group = np.array([3, 9, 1, 4, 14, 0, 2, 7, 5]), np.arange(9) % 3
    data = {"exposure": 4, "background_counts": background or None, "group": group}
    law = cmix.infer(y, Weibull(shape=3), group_scale=0.5, **data)
    x = np.exp(np.linspace(-8, 4, 3001))
    likelihood = stats.poisson.pmf(y, 2 * (x[1:] + x[:-1])[:, None] + background)
    formulas = dense.by_quadrature(
        x, lambda shape, z: stats.weibull_min(shape, scale=np.exp(z)), likelihood
    )
    origin = np.log((y.sum() + 0.5) / 36 - background / 4)
    levels, one = np.arange(-5, 4, 0.1), np.ones(1)
    prior = stats.norm.pdf(levels, origin, 5)
    wanted, _ = dense.grouped(formulas, group, 3 * one, one, levels, prior, one / 2, one)
    assert max(dense.distance(law, wanted)) < 1e-4


def on_two_coefficients(x, origin, reach):
    """A grid of intercepts and slopes: its predictors, the slopes, and the logs of the priors."""
    first, second = (a.reshape(-1, 1) for a in np.meshgrid(*[np.linspace(-reach, reach, 81)] * 2))
    slopes = second / (2 * x.std())
    return origin + first + slopes * (x - x.mean()), slopes, -(first**2 + second**2) / 50


def test_a_poisson_regression_matches_a_dense_grid():
    rng = np.random.default_rng(2)
    x, exposure = rng.normal(size=14), rng.uniform(0.5, 2, 14)
    y = rng.poisson(exposure * np.exp(0.5 + 0.5 * x) * rng.gamma(4, 0.25, 14))
    source = sources.Gamma(cmix.Choice([2, 6]))
    law = cmix.infer(y, source, exposure=exposure, covariates={"x": x})
    predictors, slopes, prior = on_two_coefficients(x, np.log((y.sum() + 0.5) / exposure.sum()), 4)
    logs, terms = dense.gamma_poisson(y, exposure)(np.array([2, 6])[:, None, None], predictors)
    logs = logs.sum(axis=2, keepdims=True) + prior
    weights = dense.normalised(logs)
    assert max(dense.distance(law, dense.summary(weights, terms))) < 1e-2
    slope = law.fit.parameter("x")
    assert abs(slope.mean() - (weights * slopes).sum()) < 1e-2 * slope.std()
    evidence = special.logsumexp(logs) + np.log(0.1**2 / 2 / (2 * np.pi * 25))
    assert law.fit.log_evidence == pytest.approx(evidence, abs=0.02)


@pytest.mark.parametrize("source", [None, sources.Beta()])
def test_separated_single_trials_match_a_dense_grid(source):
    x = np.linspace(-1, 1, 12)
    y = 1 * (x > 0.2)
    law = cmix.infer(y, source, trials=1, covariates=x)
    predictors, slopes, prior = on_two_coefficients(x, special.logit((y.sum() + 0.5) / 13), 25)
    shares = special.expit(predictors)
    weights = dense.normalised(stats.bernoulli.logpmf(y, shares).sum(axis=1) + prior[:, 0])
    assert (abs(law.mean() - weights @ shares) < 1e-2 * law.std()).all()
    assert law.fit.parameter(0).mean() == pytest.approx(weights @ slopes[:, 0], rel=1e-2)
    with pytest.raises(ValueError, match="column 0 of covariates separates"):
        cmix.fit(y, source, trials=1, covariates=x, method="plugin")


def test_a_pair_with_no_closed_form_matches_the_one_that_has():
    class Bell(sources.Normal):
        pass

    rng, group = np.random.default_rng(3), np.arange(9) % 3
    y, data = rng.normal(size=9) + group, {"se": 0.5, "group": group, "group_scale": 1}
    found, wanted = (cmix.infer(y, kind(scale=0.7), **data) for kind in (Bell, sources.Normal))
    assert "closed form" not in found.fit.plan
    np.testing.assert_allclose(found.table(), wanted.table(), atol=1e-4)


@pytest.mark.parametrize("source", [sources.Normal(), sources.Gamma()])
def test_many_rows_give_what_each_few_do(source):
    """Large queries take fewer terms, and large groups are pooled into series."""
    rng = np.random.default_rng(4)
    group = np.arange(1500) % 300
    y = rng.poisson(5 * np.exp(rng.normal(0, 0.5, 300))[group] * rng.gamma(5, 0.2, 1500))
    data = {"se" if isinstance(source, sources.Normal) else "exposure": 1}
    law = cmix.infer(y, source, group=group, **data)
    few = law.fit.posterior(y[5:8], group=group[5:8], **data)
    assert (abs(law.mean()[5:8] - few.mean()) < 1e-4 * few.std()).all()
    np.testing.assert_allclose(few.cdf(law.ppf(0.9)[5:8]), 0.9, atol=1e-4)


def test_the_published_slopes():
    bcg, lip = cmix.datasets.bcg(), cmix.datasets.lip_cancer()
    trials = cmix.fit(bcg["y"], se=bcg["se"], covariates={"latitude": bcg["latitude"]})
    assert trials.parameter("latitude").mean() == pytest.approx(-0.0291, abs=5e-4)
    data = {"exposure": lip["expected"], "covariates": {"outdoors": lip["outdoors"]}}
    for method, error in (("plugin", 0.005), ("mixture", 0.1)):
        fit = cmix.fit(lip["cases"], cmix.GammaPoisson(), method=method, **data)
        assert fit.parameter("outdoors").mean() == pytest.approx(7.15, abs=error)


@pytest.mark.parametrize("source", [None, sources.Normal()])
def test_intervals_hold_with_thirty_positions_and_three_covariates(source):
    rng, held = np.random.default_rng(5), []
    for _ in range(120):
        table, slopes, se = rng.normal(size=(30, 3)), rng.normal(size=3), rng.uniform(0.5, 2, 30)
        x = table @ slopes + rng.normal(size=30)
        law = cmix.infer(rng.normal(x, se), source, se=se, covariates=table)
        (low, high), below = law.interval(), [law.fit.parameter(j).cdf(slopes[j]) for j in range(3)]
        held.append([np.mean((low < x) & (x < high)), np.mean(abs(np.array(below) - 0.5) < 0.475)])
    assert (np.mean(held, axis=0) > 0.93).all() and (np.mean(held, axis=0) < 0.985).all()


@pytest.mark.parametrize("source", [None, sources.Beta()])
def test_the_chance_of_being_best_in_a_group_is_calibrated(source):
    rng, test = np.random.default_rng(6), np.arange(1200) // 3
    rates = special.expit(rng.normal(-3, 0.7, 400)[test] + rng.normal(0, 0.1, 1200))
    law = cmix.infer(rng.binomial(2000, rates), source, trials=2000, group=test)
    chance = law.probability_best(within=test, draws=300).reshape(-1, 3)
    won = chance.argmax(axis=1) == rates.reshape(-1, 3).argmax(axis=1)
    assert won.mean() == pytest.approx(chance.max(axis=1).mean(), abs=0.06)


def test_flexible_spares_the_outliers_that_a_normal_source_shrinks():
    rng = np.random.default_rng(7)
    column, far = rng.normal(size=1000), np.arange(1000) < 10
    x = 3 * column + rng.normal(0, 0.3, 1000) + 8 * far
    law = cmix.infer(rng.normal(x), se=1, covariates=column)
    errors = law.mean() - x
    assert abs(errors[far].mean()) < 1 and errors[~far].std() < 0.35


@pytest.mark.parametrize("name", ["se", "exposure"])
def test_one_wild_reading_barely_moves_the_others(name):
    rng, group = np.random.default_rng(9), np.arange(400) % 50
    column = rng.normal(size=400)
    x = 0.7 * column + rng.normal(0, 0.5, 50)[group] + rng.normal(0, 0.2, 400)
    y = rng.normal(x) if name == "se" else rng.poisson(np.exp(x))
    data = {name: 1, "covariates": column, "group": group}
    wanted = cmix.infer(y[1:], **data | {"covariates": column[1:], "group": group[1:]})
    y[0] = 9999
    found = pickle.loads(pickle.dumps(cmix.infer(y, **data))).mean()
    assert np.mean(((found[1:] - wanted.mean()) / wanted.std()) ** 2) < 0.1**2
    assert found[0] == pytest.approx(9999, rel=0.02)


@pytest.mark.parametrize("shift", ["covariates", "offset"])
@pytest.mark.parametrize("name", ["exposure", "trials"])
def test_one_huge_amount_at_a_tiny_rate_does_not_sink_the_others(name, shift):
    rng = np.random.default_rng(15)
    column, amounts = rng.normal(0, 0.5, 40), rng.integers(30, 100, 40)
    x = special.expit(column - 3)
    x[0], amounts[0] = 1e-7, 10**9
    law = cmix.infer(rng.binomial(amounts, x), **{name: amounts, shift: column})
    assert np.mean(abs(law.cdf(x) - 0.5) < 0.475) > 0.85


def test_a_long_flexible_fit_agrees_with_its_distinct_rows():
    rng = np.random.default_rng(10)
    offset, times = rng.normal(size=4000), rng.integers(1, 20, 4000)
    y = rng.poisson(np.exp(offset) * rng.gamma(2, size=4000))
    wanted = cmix.infer(y, exposure=1, offset=offset, frequency=times)
    apart = offset.repeat(times) + rng.normal(0, 1e-9, times.sum())
    found = cmix.denoise(y.repeat(times), exposure=1, offset=apart)[times.cumsum() - 1]
    assert (abs(found - wanted.mean()) < 0.02 * wanted.std()).all()


def test_intervals_of_a_logistic_regression_match_importance_sampling():
    rng = np.random.default_rng(11)
    table = 1.0 * (rng.random((150, 5)) < 0.3)
    y = rng.binomial(1, special.expit(table.sum(axis=1) / 2 - 1.5))
    law = cmix.infer(y, trials=1, covariates=table)
    design = np.column_stack([np.ones(150), table - table.mean(axis=0)])
    origin, mode = special.logit((y.sum() + 0.5) / 151), np.zeros(6)
    for _ in range(10):
        shares = special.expit(origin + design @ mode)
        covariance = np.linalg.inv(design.T * shares * (1 - shares) @ design + np.eye(6) / 25)
        mode += covariance @ (design.T @ (y - shares) - mode / 25)
    proposal = stats.multivariate_t(mode, covariance, 10, seed=rng)
    draws = proposal.rvs(40_000)
    predictors = origin + draws @ design.T
    logs = predictors @ y - np.log1p(np.exp(predictors)).sum(axis=1) - (draws**2).sum(axis=1) / 50
    weights = dense.normalised(logs - proposal.logpdf(draws))
    for level in (0.025, 0.2, 0.975):
        ends = [law.fit.parameter(j).ppf(level) for j in range(5)]
        np.testing.assert_allclose(weights @ (draws[:, 1:] < ends), level, atol=0.01)
        below = predictors < special.logit(law.ppf(level))
        np.testing.assert_allclose(weights @ below, level, atol=0.01)


@pytest.mark.parametrize("name", ["group", "covariates"])
def test_huge_counts_with_no_spread_of_their_own(name):
    rng, labels = np.random.default_rng(13), np.arange(400) % 3
    x, exposure = 2.0**labels, rng.uniform(1e8, 1e9, 400)
    law = cmix.infer(
        rng.poisson(exposure * x), sources.Gamma(), exposure=exposure, **{name: labels}
    )
    assert (abs(law.mean() - x) < 3 * law.std()).all()
    assert (law.std() < (x / exposure) ** 0.5 / 2).all()


def test_flexible_widens_a_coefficient_to_the_spread_of_its_estimates():
    """A gamma law's tail is too light for log-normal rates, whose variance is e − 1."""
    rng = np.random.default_rng(14)
    column = rng.normal(size=3000)
    y = rng.poisson(1000 * rng.lognormal(0, 1, 3000))
    slope = cmix.fit(y, exposure=1000, covariates=column).parameter(0)
    assert slope.std() == pytest.approx(((np.e - 1) / 3000) ** 0.5, rel=0.12)


def test_draws_share_their_group_s_level():
    family, data = sources.Normal(0, 0.5), {"se": 1, "group": [0, 0, 1], "group_scale": 2}
    draws = cmix.infer([1.0, 2, 3], family, **data).sample(20_000, rng=0)
    prior = 4 * np.array([[1, 1, 0], [1, 1, 0], [0, 0, 1]]) + np.eye(3) / 4
    wanted = np.linalg.inv(np.linalg.inv(prior) + np.eye(3))
    np.testing.assert_allclose(np.cov(draws.T), wanted, atol=0.03)
    np.testing.assert_allclose(draws.mean(axis=0), wanted @ [1, 2, 3], atol=0.03)


@pytest.mark.parametrize("size", [1e-3, 0.7, 500, np.inf])
def test_the_compiled_likelihoods_of_counts(size):
    rng = np.random.default_rng(12)
    n, predictor = rng.integers(0, 40, 300) ** 2, rng.normal(-2, 2, (3, 300))
    y, share, mean = rng.binomial(n, 0.1), special.expit(predictor), n * np.exp(predictor)
    laws = stats.binom(n, share), stats.poisson(mean)
    if size < np.inf:
        a, b = size * share, size * (1 - share)
        laws = stats.betabinom(n, a, b), stats.nbinom(size, size / (size + mean))
    for kernel, law in zip((beta_binomial, negative_binomial), laws, strict=True):
        np.testing.assert_allclose(kernel(size, y, n, predictor), law.logpmf(y), atol=1e-9)


def test_chebyshev_sums():
    rng = np.random.default_rng(8)
    series, x = rng.normal(size=(9, 300)), rng.uniform(-1, 1, (4, 300))
    wanted = np.polynomial.chebyshev.chebval(x, series, tensor=False)
    np.testing.assert_allclose(chebyshev_sums(series, x), wanted, atol=1e-13)
