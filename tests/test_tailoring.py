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
