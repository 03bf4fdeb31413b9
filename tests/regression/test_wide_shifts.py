"""Shifts that span decades: new groups, few groups, and columns far from 0."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import cmix
from cmix import sources

NAMED = {"exposure": sources.Gamma(), "trials": sources.Beta()}
LEVELS = np.array([0.025, 0.2, 0.5, 0.8, 0.975])
FEW, THREE = [22, 25, 39, 23, 10, 24, 59, 58, 7, 4, 12, 30], np.arange(12) % 3
YEARS = np.arange(2000, 2025)


def levels(count, sd, rng):
    """Even quantiles, so that the sample's sd is the law's."""
    return sd * rng.permutation(special.ndtri((np.arange(count) + 0.5) / count))


def simulated(name, amount, shifts, rng, spread=0.2):
    z = rng.normal(shifts, spread)
    x = np.exp(z) if name == "exposure" else special.expit(z)
    return x, rng.poisson(amount * x) if name == "exposure" else rng.binomial(amount, x)


def misses(law, x):
    low, high = law.interval()
    return np.array([np.mean(x < low), np.mean(x > high)])


@pytest.mark.parametrize("sd", [0.3, 1, 2, 3])
@pytest.mark.parametrize(
    ("name", "source"), [("exposure", None), ("trials", None), ("exposure", sources.Gamma())]
)
def test_a_new_group_has_the_law_that_the_groups_came_from(name, source, sd):
    rng, group = np.random.default_rng(0), np.arange(1500) % 300
    _, y = simulated(name, 200, levels(300, sd, rng)[group], rng)
    law = cmix.fit(y, source, group=group, **{name: 200}).source()
    link = np.log if name == "exposure" else special.logit
    below = special.ndtr(link(law.ppf(LEVELS)) / np.hypot(sd, 0.2))
    assert (abs(below - LEVELS) < [0.008, 0.02, 0.02, 0.02, 0.008]).all()


@pytest.mark.parametrize("sd", [0.3, 1, 2, 3])
@pytest.mark.parametrize(
    ("name", "amount"), [("exposure", 50), ("exposure", 1), ("trials", 50), ("trials", 4)]
)
def test_intervals_hold_in_new_groups(name, amount, sd):
    rng, group = np.random.default_rng(1), np.arange(500) % 100
    _, y = simulated(name, amount, levels(100, sd, rng)[group], rng)
    fit = cmix.fit(y, group=group, **{name: amount})
    for size in (1, 2):
        new = np.arange(3000) // size
        x, y = simulated(name, amount, levels(3000 // size, sd, rng)[new], rng)
        assert misses(fit.posterior(y, group=new + 100, **{name: amount}), x).sum() < 0.07


@pytest.mark.parametrize(("exposure", "spread"), [(0.1, 0.2), (50, 1)])
def test_groups_of_one_reading_hold_and_leave_a_new_group_as_it_is(exposure, spread):
    rng, group = np.random.default_rng(2), np.r_[np.arange(500) % 100, 100 + np.arange(1000)]
    x, y = simulated("exposure", exposure, levels(1100, 3, rng)[group], rng, spread)
    law = cmix.infer(y, exposure=exposure, group=group)
    assert (misses(law, x) < 0.04).all()
    top = np.log(law.fit.source().ppf(0.975))
    assert top == pytest.approx(1.96 * np.hypot(3, spread), abs=0.6)


@pytest.mark.parametrize("extra", [{}, {"background_counts": 0.5}])
def test_a_new_group_s_draws_moments_and_predictions_agree_with_its_law(extra):
    rng, group = np.random.default_rng(3), np.arange(400) % 80
    _, y = simulated("exposure", 20, levels(80, 1.5, rng)[group], rng)
    fit = cmix.fit(y, exposure=20, group=group, **extra)
    law = fit.source()
    draws = law.sample(40_000, rng=0)
    np.testing.assert_allclose((draws[:, None] < law.ppf(LEVELS)).mean(axis=0), LEVELS, atol=0.01)
    assert law.mean() == pytest.approx(draws.mean(), rel=0.06)
    counts = np.array([0, 3, 30])
    wanted = stats.poisson.pmf(counts, draws[:, None] + sum(extra.values())).mean(axis=0)
    np.testing.assert_allclose(
        fit.predictive(counts, exposure=1, group=-1, **extra), wanted, rtol=0.1
    )
    both = fit.source(group=[7, 1000]).ppf(0.9)
    np.testing.assert_allclose(both, [fit.source(group=7).ppf(0.9), law.ppf(0.9)], rtol=1e-2)


@pytest.mark.parametrize("scale", [1.5, 3, 6])
def test_a_named_source_in_a_new_group_matches_a_dense_grid(scale):
    law = cmix.fit(FEW, sources.Gamma(20, 1), exposure=1, group=THREE, group_scale=scale).source()
    z, x = np.linspace(-8, 8, 4001)[:, None], np.exp(scale * np.array([-2, -0.7, 0, 1, 2]))
    terms = stats.gamma(20, scale=np.exp(scale * z) / 20)
    weights = special.softmax(-(z[:, 0] ** 2) / 2)
    np.testing.assert_allclose(law.cdf(x), weights @ terms.cdf(x), atol=1e-4)
    np.testing.assert_allclose(law.pdf(x), weights @ terms.pdf(x), rtol=1e-2)


@pytest.mark.parametrize("scale", [1.5, 3])
def test_a_beta_source_in_a_new_group_matches_a_dense_grid(scale):
    source = sources.Beta(mean=0.3, concentration=500)
    law = cmix.fit(FEW, source, trials=60, group=THREE, group_scale=scale).source()
    z, x = np.linspace(-8, 8, 4001)[:, None], special.expit(scale * np.array([-2, -0.7, 0, 1, 2]))
    centres = special.expit(special.logit(0.3) + scale * z)
    terms = stats.beta.cdf(x, 500 * centres, 500 * (1 - centres))
    np.testing.assert_allclose(law.cdf(x), special.softmax(-(z[:, 0] ** 2) / 2) @ terms, atol=1e-4)


@pytest.mark.parametrize(
    ("source", "data"),
    [
        (cmix.GammaPoisson(), {}),
        (sources.Beta(), {"trials": 60}),
        (sources.Normal(), {"se": 1}),
        (None, {"exposure": 1}),
    ],
)
def test_three_groups_give_a_density_that_is_the_slope_of_the_cdf(source, data):
    law = cmix.fit(FEW, source, group=THREE, **data).source()
    x = law.ppf(LEVELS)
    step = 1e-4 * np.minimum(abs(x), abs(1 - x))
    slopes = (law.cdf(x + step) - law.cdf(x - step)) / (2 * step)
    np.testing.assert_allclose(law.pdf(x), slopes, rtol=3e-3)
    np.testing.assert_allclose(law.cdf(x), LEVELS, atol=5e-4)


def trend(name, slope):
    return simulated(name, 500, slope * (YEARS - 2012) - 1, np.random.default_rng(4), 0.1)[1]


@pytest.mark.parametrize("slope", [0.14, -0.14])
def test_a_rate_at_year_0_is_log_normal(slope):
    """With the shape known, and counts this large, the coefficients are normal."""
    y = trend("exposure", slope)
    fit = cmix.fit(y, sources.Gamma(100), exposure=500, covariates=YEARS)
    design = np.column_stack([np.ones(25), YEARS])
    covariance = np.linalg.inv(design.T / (1 / y + 1 / 100) @ design)
    centre = (covariance @ design.T / (1 / y + 1 / 100) @ np.log(y / 500))[0]
    sd, rate = covariance[0, 0] ** 0.5, fit.parameter("mean")
    wanted = centre + sd * special.ndtri(LEVELS)
    np.testing.assert_allclose(np.log(rate.ppf(LEVELS)), wanted, atol=sd / 4)
    np.testing.assert_allclose(rate.cdf(rate.ppf(LEVELS)), LEVELS, atol=1e-4)
    logs = np.log(rate.ppf([0.5, special.ndtr(1)]))
    assert np.log(rate.mean()) == pytest.approx(logs[0] + np.diff(logs)[0] ** 2 / 2, abs=1)
    assert np.log(rate.std()) == pytest.approx(logs[0] + np.diff(logs)[0] ** 2, abs=3)
    new = np.log(fit.source(covariates=0).ppf(LEVELS[:4]))
    np.testing.assert_allclose(new, wanted[:4], atol=sd / 4)
    assert "e-" in repr(fit) or "e+" in repr(fit)


@pytest.mark.parametrize("first", [0, 1900, 2012])
def test_a_proportion_at_a_far_year_is_logit_normal(first):
    data = {"trials": 500, "covariates": YEARS - first}
    share = cmix.fit(trend("trials", 0.14), sources.Beta(concentration=300), **data).parameter(
        "mean"
    )
    centre, above = special.logit(share.ppf([0.5, special.ndtr(1)]))
    sd = above - centre
    assert centre == pytest.approx(0.14 * (first - 2012) - 1, abs=3 * sd)
    z = np.linspace(-10, 30, 40_001)
    mean = integrate.trapezoid(special.expit(centre + sd * z) * stats.norm.pdf(z), z)
    assert np.log(share.mean()) == pytest.approx(np.log(mean), abs=0.01 + 0.02 * sd**2)


def test_a_centre_beyond_float64_rounds_to_the_end_of_its_range():
    for slope, end in ((0.14, 0), (-0.14, np.inf)):
        fit = cmix.fit(
            trend("exposure", slope), NAMED["exposure"], exposure=1, covariates=YEARS + 1e4
        )
        assert fit.parameter("mean").interval() == (end, end)
        assert "nan" not in repr(fit)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("name", NAMED)
def test_estimates_do_not_depend_on_where_a_column_starts(name, named):
    y, source = trend(name, 0.14), NAMED[name] if named else None
    wanted, found = (
        cmix.denoise(y, source, covariates=c, **{name: 500}) for c in (YEARS - 2012, YEARS)
    )
    np.testing.assert_allclose(found, wanted, rtol=1e-6)


@pytest.mark.parametrize("source", [None, sources.Gamma()])
@pytest.mark.parametrize("group", [None, YEARS % 5])
def test_rates_do_not_depend_on_where_an_offset_starts(source, group):
    y, data = trend("exposure", 0.14), {"exposure": 500, "group": group}
    wanted, found = (
        cmix.denoise(y, source, offset=0.14 * c, **data) for c in (YEARS - 2012, YEARS)
    )
    np.testing.assert_allclose(found, wanted, rtol=1e-6)
