"""UNKNOWN on few, rare, tied and padded readings, and the readings on which it is refused."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import ndtr

import cmix
from cmix import UNKNOWN, BetaBinomial, GammaPoisson, Multiples, NormalMeans, PoissonBackground
from cmix._data.summaries import Summary
from cmix._priors.continuous import HalfCauchy, LogitLogistic, LogNormal, Truncated

DENSE = NormalMeans(noise=1)
SPARSE = NormalMeans(noise=1, mean=0, sparsity=UNKNOWN)
FAR, FAR_SE = [2.1, 1.8, 2.5, 3, 1.5], [0.2, 0.2, 0.3, 0.2, 0.1]
UNIT = math.sqrt(2 / 3)


@pytest.mark.parametrize("method", ["mixture", "plugin"])
@pytest.mark.parametrize("exact", [0, 1e-17, 1e-8])
def test_two_exact_readings_that_tie_leave_the_others_alone(exact, method):
    found = cmix.denoise([0, 0, *FAR], DENSE, se=[exact, exact, *FAR_SE], method=method)
    assert_allclose(found, [0, 0, 2.07, 1.78, 2.42, 2.95, 1.50], atol=0.03)


@pytest.mark.parametrize("family", [DENSE, NormalMeans(noise=1, mean=-7)])
@pytest.mark.parametrize("ties", [1, 3, 30])
def test_no_number_of_ties_outweighs_readings_that_plainly_differ(family, ties):
    y = np.r_[np.zeros(ties), FAR] - 7
    exact, near = (cmix.denoise(y, family, se=np.r_[[se] * ties, FAR_SE]) for se in (0, 1e-8))
    assert_allclose(exact, near, atol=1e-4)
    assert (abs(exact - y)[ties:] < 1.5 * np.array(FAR_SE)).all()


def test_ties_that_the_others_agree_with_pull_them_in():
    found = cmix.denoise([0, 0, 0.1, -0.2], DENSE, se=[0, 0, 0.2, 0.2])
    assert abs(found).max() < 0.02


@pytest.mark.parametrize("scale", [0.7, 2])
def test_errors_of_rounding_size_do_not_set_the_units(scale):
    rng = np.random.default_rng(0)
    se = rng.uniform(0.5, 2, 2000) * np.repeat([1e-17, 1], 1000)
    y = np.r_[np.zeros(1000), rng.normal(0, scale, 1000)] + se * rng.normal(size=2000)
    tiny, floored = (cmix.denoise(y, SPARSE, se=errors) for errors in (se, se.clip(1e-8)))
    assert_allclose(tiny, floored, atol=2e-4)


@pytest.mark.parametrize("failures", [False, True])
def test_rare_events_are_treated_as_rates_are(failures):
    events, trials = np.array([47, 66, 19]), np.array([177_413, 234_396, 91_157])
    fit = cmix.fit(trials - events if failures else events, BetaBinomial(), trials=trials)
    mean, rates = fit.parameter("mean"), cmix.fit(events, GammaPoisson(), exposure=trials)
    ends = abs(failures - np.array(mean.ppf([0.025, 0.5, 0.975])))
    assert ends.min() < min(events / trials) and max(events / trials) < ends.max() < 1e-3
    assert_allclose(ends[1], 0.00026, rtol=0.1)
    assert_allclose(abs(failures - mean.mean()), rates.parameter("mean").mean(), rtol=0.1)


def test_no_events_mean_a_small_share():
    fit = cmix.fit(np.zeros(5, int), BetaBinomial(), trials=[120, 480, 300, 245, 400])
    assert 0 < fit.parameter("mean").mean() < 0.005


@pytest.mark.parametrize(("studies", "least"), [(2, 0.90), (3, 0.93), (5, 0.93)])
def test_the_pooled_mean_of_a_few_studies_is_covered(studies, least):
    """By a grid over the scale, under the priors that cmix resolves."""
    rng = np.random.default_rng(studies)
    se = rng.uniform(0.1, 0.2, (3000, studies))
    y = 0.5 * rng.normal(size=se.shape) + se * rng.normal(size=se.shape)
    below = [mean_is_below_0(*row) for row in zip(y, se, strict=True)]
    assert np.mean(abs(np.array(below) - 0.5) < 0.475) >= least
    fit = cmix.fit(y[0], DENSE, se=se[0])
    assert_allclose(fit.parameter("mean").ppf(below[0]), 0, atol=5e-3)


def mean_is_below_0(y, se):

    priors = DENSE.resolved(Summary({"y": y[None], "se": se[None]}, np.ones((1, y.size)))).priors
    scale = np.geomspace(1e-3, 1e3, 60)[:, None]
    weights = 1 / (scale**2 + se**2)
    total = weights.sum(axis=1)
    centre = weights @ y / total
    logs = (np.log(weights) - weights * (y - centre[:, None]) ** 2).sum(axis=1) - np.log(total)
    z = np.linspace(-4, 4, 17)
    prior = priors["mean"].pdf(centre[:, None] + z / np.sqrt(total)[:, None]) @ np.exp(-z * z / 2)
    mass = np.exp(logs / 2) * prior * (priors["scale"].pdf(scale) * scale)[:, 0]
    return mass @ ndtr(-centre * np.sqrt(total)) / mass.sum()


@pytest.mark.parametrize("studies", [2, 4])
@pytest.mark.parametrize(("padding", "se"), [(0, 1e6), (0, 1e3), (50, 1e9)])
@pytest.mark.parametrize("family", [DENSE, SPARSE])
def test_vague_rows_count_as_rows_that_say_nothing(family, studies, padding, se):
    y = np.r_[[0.3, 0.5, 0.42, 0.61][:studies], [padding] * 6]
    errors = [0.1, 0.15, 0.12, 0.2][:studies]
    vague, blind = (cmix.fit(y, family, se=[*errors, *[e] * 6]) for e in (se, np.inf))
    for name in family.free:
        ends = (fit.parameter(name).interval(0.9) for fit in (vague, blind))
        assert_allclose(*ends, rtol=5e-3, atol=1e-3)


def test_vague_rows_that_are_all_noise_count_so_too():
    y = np.r_[0.3, 0.5, 0.42, 0.61, 1e6 * np.random.default_rng(0).normal(size=6)]
    fits = (cmix.fit(y, DENSE, se=[0.1, 0.15, 0.12, 0.2, *[e] * 6]) for e in (1e6, np.inf))
    assert_allclose(*(fit.parameter("mean").interval() for fit in fits), atol=1e-3)


@pytest.mark.parametrize("method", ["mixture", "plugin"])
@pytest.mark.parametrize("step", [0.1, 0.5, 1])
def test_rounded_readings_are_no_proof_of_no_noise(step, method):
    rng = np.random.default_rng(0)
    x = rng.normal(0, 3, 200) * (rng.random(200) < 0.2)
    y = np.round((x + rng.normal(size=200)) / step) * step
    fit = cmix.fit(y, NormalMeans(noise=UNKNOWN, mean=0, sparsity=UNKNOWN), method=method)
    assert_allclose(fit.parameter("noise").mean(), 1, rtol=0.15)
    assert np.sum(fit.posterior(y).discoveries(0.05) & (x == 0)) <= 3


def test_replicates_that_all_tie_are_no_proof_either():
    y = np.repeat(np.random.default_rng(0).integers(0, 9, (30, 1)), 2, axis=1)
    fit = cmix.fit(y, NormalMeans(noise=UNKNOWN, replicates=2))
    assert fit.parameter("noise").mean() > 0.28  # the sd of rounding itself


@pytest.mark.parametrize(("size", "width"), [(300, 0.1), (20, 0.1), (300, 0.25), (1, 0)])
def test_nearly_equal_errors_cannot_part_signal_from_noise(size, width):
    rng = np.random.default_rng(0)
    se = rng.uniform(1 - width, 1 + width, size)
    with pytest.raises(ValueError, match=r"nearly equal se.*give noise a number"):
        cmix.denoise(rng.normal(0, 3, size), NormalMeans(noise=UNKNOWN), se=se)


@pytest.mark.parametrize(("size", "low", "high"), [(300, 0.5, 2), (200_000, 0.9, 1.1)])
def test_errors_that_differ_enough_can(size, low, high):
    rng = np.random.default_rng(0)
    se = rng.uniform(low, high, size)
    _, y = NormalMeans(noise=1, mean=0, scale=1).sample(size, rng, se=se)
    noise = cmix.fit(y, NormalMeans(noise=UNKNOWN), se=se).parameter("noise").mean()
    assert_allclose(noise, 1, rtol=0.2)


@pytest.mark.parametrize("method", ["mixture", "plugin"])
def test_single_trials_cannot_show_a_concentration(method):
    with pytest.raises(ValueError, match=r"one trial.*concentration"):
        cmix.denoise([0, 1, 1, 0], BetaBinomial(), trials=[1, 1, 1, 0], method=method)
    found = cmix.denoise([0, 1, 1], BetaBinomial(0.5, 8), trials=1, method=method)
    assert_allclose(found, [4 / 9, 5 / 9, 5 / 9])


@pytest.mark.parametrize("y", [[1], [0], [0, 0, 0]])
def test_one_reading_and_no_events_still_get_an_answer(y):
    for family, data in [(BetaBinomial(), {"trials": 1}), (GammaPoisson(), {}), (DENSE, {})]:
        assert np.isfinite(cmix.denoise(y, family, **data)).all()


@pytest.mark.parametrize("sources", [30, 300])
@pytest.mark.parametrize("axis", [None, 1])
def test_default_multiples_refuse_many_sources(sources, axis):
    y = np.random.default_rng(0).poisson(sources * (1 + UNIT), 1000)
    y = y if axis is None else np.array([y // sources, y])
    family = PoissonBackground(Multiples(1), Multiples(UNIT))
    for call in cmix.denoise, cmix.fit:
        with pytest.raises(ValueError, match="mean_count"):
            call(y, family, axis=axis)


def test_other_multiples_take_many_sources():
    y = np.random.default_rng(0).poisson(300 * (1 + UNIT), 1000)
    paper = cmix.fit(y, cmix.paper.example3()).parameter("signal").mean()
    chosen = cmix.fit(y, PoissonBackground(Multiples(1, 2), Multiples(UNIT, 2)))
    assert paper == chosen.parameter("signal").mean() > 500
    expected = cmix.fit(y, PoissonBackground(Multiples(1, 300), Multiples(UNIT, 300)))
    low, high = expected.parameter("signal").interval()
    assert low < 300 < high
    alone = cmix.fit(y, PoissonBackground(Multiples(1), 300 * UNIT))
    assert_allclose(alone.parameter("signal").mean(), 300, atol=3)


def test_normal_means_says_what_noise_should_be():
    with pytest.raises(TypeError, match=r"noise=1 if se.*UNKNOWN"):
        NormalMeans()


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        (Truncated(HalfCauchy(2), 0.5), stats.halfcauchy(0, 2)),
        (Truncated(LogNormal(4, 1), 1, 30), stats.lognorm(1, 0, 4)),
    ],
)
def test_a_truncated_prior_is_the_law_given_its_range(prior, law):
    x, below = np.array([1.5, 3, 20]), law.cdf(prior.low)
    mass = law.cdf(prior.high) - below
    assert_allclose(prior.pdf(x), law.pdf(x) / mass)
    assert_allclose(prior.cdf(x), (law.cdf(x) - below) / mass)
    assert_allclose(prior.ppf(prior.cdf(x)), x)


@pytest.mark.parametrize("odds", [1e-7, 0.3, 1, 50])
def test_the_prior_on_a_proportion_is_logistic_in_its_logit(odds):
    prior, law, x = LogitLogistic(odds), stats.logistic(math.log(odds)), np.array([1e-8, 0.2, 0.9])
    logits = np.log(x / (1 - x))
    assert_allclose(prior.pdf(x), law.pdf(logits) / (x * (1 - x)))
    assert_allclose(prior.cdf(x), law.cdf(logits))
    first, median, third = prior.ppf([0.25, 0.5, 0.75])
    assert_allclose(prior.cdf([first, median, third]), [0.25, 0.5, 0.75])
    assert_allclose(prior.middle(), [median, (third - first) / 2])
