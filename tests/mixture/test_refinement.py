"""Many rows, and rows unlike the fitted ones, are within `tol` too."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import cmix
from cmix import UNKNOWN

TOL = 1e-4


def test_the_few_rows_near_a_rare_level():
    rng, levels = np.random.default_rng(1), np.array([-1, 0, 2.0])
    se = rng.lognormal(size=30_000)
    y = rng.choice(levels, se.size, p=[0.6, 0.399, 0.001]) + 0.4 * rng.normal(0, se)
    fit = cmix.fit(y, cmix.Levels(levels, noise=UNKNOWN), se=se)
    first = second = 0
    members = zip(fit.members["probabilities"], fit.members["noise"], strict=True)
    for weight, (shares, noise) in zip(fit.weights, members, strict=True):
        joint = shares[:, None] * np.exp(-0.5 * ((y - levels[:, None]) / (noise * se)) ** 2)
        joint *= weight / joint.sum(axis=0)
        first, second = first + levels @ joint, second + levels**2 @ joint
    unit = np.maximum(np.sqrt(abs(second - first**2)), np.ptp(levels) / 20)
    assert (abs(fit.denoise(y, se=se) - first) / unit).max() < TOL


@pytest.mark.parametrize("count", [12, 6000])
def test_precise_readings_under_a_fit_of_vague_ones(count):
    rng, old = np.random.default_rng(2), np.array([2.8, 0.8, -0.3, 0.7])
    se = rng.lognormal(-1, 1.2, count)
    y = rng.normal(0, np.hypot(1, se))
    prior = stats.halfcauchy()
    law = cmix.fit(old, cmix.NormalMeans(noise=1, mean=0, scale=prior), se=2).posterior(y, se=se)

    scale = np.exp(np.linspace(-18, 9, 500))[:, None]
    weights = prior.pdf(scale) * scale * stats.norm.pdf(old, 0, np.hypot(scale, 2)).prod(1)[:, None]
    weights, kept = weights[:, 0] / weights.sum(), scale**2 / (scale**2 + se**2)
    mean = weights @ kept * y
    sd = np.sqrt(weights @ ((kept * y - mean) ** 2 + kept * se**2))
    assert (abs(law.mean() - mean) / sd).max() < TOL
    assert_allclose(law.std(), sd, rtol=TOL)
    below = stats.norm.cdf(law.ppf(0.3), kept * y, np.sqrt(kept) * se)
    assert_allclose(weights @ below, 0.3, rtol=0, atol=TOL)


@pytest.mark.parametrize("count", [20, 1500])
@pytest.mark.parametrize("noise", [stats.norm, stats.cauchy], ids=["normal", "Cauchy"])
def test_a_narrow_channel_at_readings_far_from_the_fitted(noise, count):
    family = cmix.Custom(
        lambda p: [0.5, 0.5], lambda x, p: noise(x * p.gain, 0.1), [0, 1], gain=stats.uniform(0, 4)
    )
    nodes, weights = special.roots_legendre(1000)
    old, y, gain = [0.02, 0.05], np.linspace(0.1, 3, count), 2 + 2 * nodes[:, None]
    fit = cmix.fit(old, family)
    weights *= (noise.pdf(old, 0, 0.1) + noise.pdf(old, gain, 0.1)).prod(axis=1)
    weights /= weights.sum()
    off, on = noise.logpdf(y, 0, 0.1), noise.logpdf(y, gain, 0.1)
    assert_allclose(fit.denoise(y), weights @ special.expit(on - off), rtol=0, atol=TOL / 20)
    assert_allclose(fit.predictive(y), weights @ (np.exp(off) + np.exp(on)) / 2, rtol=TOL)


@pytest.mark.parametrize("y", [30.0, 1e3, 1e8])
@pytest.mark.parametrize("size", [0, 5, 2000])
def test_a_far_reading_is_answered(y, size):
    fit = cmix.fit(np.random.default_rng(3).normal(0, 2, size), cmix.NormalMeans(noise=1))
    assert 0 < fit.denoise([y])[0] <= y
    assert 0 <= fit.predictive([y])[0] < 1e-2


def test_an_interpolated_null_rate_is_exactly_zero():
    rng = np.random.default_rng(4)
    exposure = rng.lognormal(size=8000)
    y = rng.poisson(exposure * rng.gamma(2, 2, 8000) * (rng.random(8000) < 0.7))
    law = cmix.fit(y, cmix.GammaPoisson(sparsity=UNKNOWN), exposure=exposure).posterior(
        y, exposure=exposure
    )
    np.testing.assert_array_equal(law.ppf(0.2) == 0, law.null_probability() >= 0.2)


def test_a_new_reading_within_the_range_of_many_fitted_ones():
    old = np.r_[np.random.default_rng(5).normal(size=600), 4.0, -4.0]
    old_se = np.r_[np.ones(601), 0.005]
    family = cmix.NormalMeans(noise=1, sparsity=0.8, scale=3, mean=stats.norm(0, 2))
    y, se, mean = -0.05, 0.005, np.linspace(-0.5, 0.5, 2001)[:, None]

    def null_and_slab(y, se):
        return 0.8 * stats.norm.pdf(y, mean, se), 0.2 * stats.norm.pdf(y, mean, np.hypot(3, se))

    logs = np.log(sum(null_and_slab(old, old_se))).sum(axis=1) + stats.norm.logpdf(mean[:, 0], 0, 2)
    null, slab = null_and_slab(y, se)
    found = cmix.fit(old, family, se=old_se).posterior([y], se=se).null_probability()
    assert_allclose(found, special.softmax(logs) @ (null / (null + slab)), rtol=0, atol=TOL)


def test_a_count_in_a_gap_between_the_fitted_ones():
    """Only a few members take it for background, and the rules are slow to agree on how few."""
    old, y, tol = np.r_[np.random.default_rng(0).poisson(1, 20), 200], 27, 1e-3
    fit = cmix.fit(old, cmix.GammaPoisson(sparsity=UNKNOWN, background=1), tol=tol)

    nodes, weights = special.roots_legendre(40)
    shape, mean = np.exp(np.linspace(-16, 14, 120))[:, None], np.exp(np.linspace(-9, 20, 700))
    angle, priors = (nodes[:, None, None] + 1) * np.pi / 4, fit.family.priors
    sparsity = np.sin(angle) ** 2
    weights = weights[:, None, None] * np.sin(2 * angle) * priors["sparsity"].pdf(sparsity)
    weights = weights * shape * priors["shape"].pdf(shape) * mean * priors["mean"].pdf(mean)

    def chance_and_signal(y):
        k = np.arange(max(0, y - 27), y + 1)[:, None, None]
        splits = stats.nbinom.pmf(k, shape, shape / (shape + mean)) * stats.poisson.pmf(y - k, 1)
        chance = sparsity * stats.poisson.pmf(y, 1) + (1 - sparsity) * splits.sum(axis=0)
        return chance, (1 - sparsity) * (splits * (shape + k)).sum(axis=0) * mean / (shape + mean)

    for value, count in zip(*np.unique(old, return_counts=True), strict=True):
        weights *= chance_and_signal(value)[0] ** count
    chance, signal = chance_and_signal(y)
    law = fit.posterior([y])
    assert abs(law.mean() - np.average(signal / chance, weights=weights)) < tol * law.std()


def test_the_density_of_a_precise_reading_on_a_level():
    rng, levels, shares = np.random.default_rng(6), np.array([-1, 0, 2.0]), [0.6, 0.3, 0.1]
    se = rng.lognormal(0, 2, 30_000)
    y = rng.choice(levels, se.size, p=shares) + 0.4 * rng.normal(0, se)
    fit = cmix.fit(y, cmix.Levels(levels, probabilities=shares, noise=UNKNOWN), se=se)
    wanted = sum(
        weight * stats.norm.pdf(y[:, None], levels, noise * se[:, None]) @ shares
        for weight, noise in zip(fit.weights, fit.members["noise"], strict=True)
    )
    assert_allclose(fit.predictive(y, se=se), wanted, rtol=TOL)


def sparse_on_a_grid(y, se, family, means, scales, at, at_se):
    """A dense grid's weights; and at each point, X's chance of being null and its law otherwise."""
    mean, scale = means[:, None, None], scales[:, None]

    def null_and_slab(y, se):
        slab = 0.2 * stats.norm.pdf(y, mean, np.hypot(scale, se))
        return 0.8 * stats.norm.pdf(y, mean, se), slab

    logs = np.log(sum(null_and_slab(y, se))).sum(axis=2, keepdims=True)
    logs += family.mean.logpdf(mean) + family.scale.logpdf(scale) + np.log(scale)
    null, slab = null_and_slab(at, at_se)
    kept = scale**2 / (scale**2 + at_se**2)
    law = stats.norm(mean + kept * (at - mean), np.sqrt(kept) * at_se)
    return special.softmax(logs), null / (null + slab), law


def test_an_outliers_median_among_many_readings():
    """Its law hangs on the scale far more than those of the rows around it do."""
    rng = np.random.default_rng(51)
    y = rng.normal(0, rng.choice([0.5, 1, 3]), 4096) * (rng.random(4096) > 0.8)
    y += rng.normal(size=4096)
    y[-8:-5] = 5, 7, 5
    fit = cmix.fit(y, cmix.NormalMeans(noise=1, sparsity=0.8))
    median = fit.denoise(y, "absolute")[-8]
    means, scales = np.linspace(-0.11, 0.11, 25), np.geomspace(0.01, 1.6, 150)
    weights, null, slab = sparse_on_a_grid(y, 1.0, fit.family, means, scales, 5.0, 1.0)
    assert median > means[-1]
    assert abs(np.sum(weights * (null + (1 - null) * slab.cdf(median))) - 0.5) < TOL / 2


def test_a_rare_precise_reading_among_many_new_ones():
    rng = np.random.default_rng(77)
    se = rng.lognormal(0, 1, 4096)
    y = rng.normal(0, 3, 4096) * (rng.random(4096) > 0.8) + rng.normal(0, se)
    y[[500, 2000]], se[[500, 2000, 3001]] = (0.006, 3.0), (0.02, 0.01, 0.005)
    fit = cmix.fit(y[:100], cmix.NormalMeans(noise=1, sparsity=0.8), se=se[:100])
    means, scales = np.linspace(-0.7, 0.7, 561), np.geomspace(0.7, 12, 50)
    weights, null, slab = sparse_on_a_grid(
        y[:100], se[:100], fit.family, means, scales, 0.006, 0.02
    )
    wanted = np.sum(weights * (null * means[:, None, None] + (1 - null) * slab.mean()))
    law = fit.posterior(y, se=se)
    assert abs(law.mean()[500] - wanted) < TOL / 2 * law.std()[500]


@pytest.mark.parametrize("with_null", [False, True])
def test_quantiles_of_outliers_at_which_the_null_has_no_mass(with_null):
    rng = np.random.default_rng(7)
    y = rng.normal(0, 30, 3000) * (rng.random(3000) > 0.8) + rng.normal(size=3000)
    fit = cmix.fit(y, cmix.NormalMeans(noise=1, sparsity=0.8))
    some = np.r_[-np.geomspace(45, 90, 7), [0.1] * with_null, np.geomspace(45, 90, 8)]
    found, law = fit.posterior(some).ppf(0.3), fit.posterior(some)
    outliers = abs(some) > 1
    assert_allclose(found[outliers], (law.mean() - 0.5244005 * law.std())[outliers], atol=TOL)
    if with_null:  # X is then nearly the null itself
        assert found[7] == pytest.approx(fit.parameter("mean").ppf(0.3), abs=1e-3)
