"""Null probabilities, discoveries and false sign rates say nothing that the readings do not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import cmix

DENSE = cmix.NormalMeans(noise=1)
SPARSE = cmix.NormalMeans(noise=1, mean=0, sparsity=cmix.UNKNOWN)


@pytest.mark.parametrize("method", ["mixture", "plugin"])
@pytest.mark.parametrize("axis", [None, 1])
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("family", [DENSE, cmix.GammaPoisson(), cmix.GammaPoisson(background=1)])
def test_without_a_null_there_are_no_discoveries(family, method, axis, lazy):
    y = np.random.default_rng(0).poisson(3, (2, 20))
    y = pytest.importorskip("dask.array").from_array(y, chunks=10) if lazy else y
    law = cmix.fit(y, family, method=method, axis=axis).posterior(y)
    for question in law.discoveries, law.null_probability:
        with pytest.raises(ValueError, match="sparsity"):
            question()


def test_signs_are_about_zero_where_there_is_no_null():
    y = np.array([9.0, 10, 11, 12, 8])
    assert cmix.fit(y, DENSE).posterior(y).lfsr().max() < 1e-4


@pytest.mark.parametrize("size", [12, 6000])
def test_false_sign_rates_against_a_grid(size):
    rng = np.random.default_rng(1)
    se = rng.uniform(0.5, 2, size)
    y = 0.4 + np.hypot(0.5, se) * rng.normal(size=size)
    prior = stats.halfnorm(scale=1)
    found = cmix.fit(y, cmix.NormalMeans(noise=1, mean=0.4, scale=prior), se=se)
    scale = (np.arange(1000)[:, None] + 0.5) / 200
    logs = stats.norm.logpdf(y, 0.4, np.hypot(scale, se)).sum(axis=1) + prior.logpdf(scale[:, 0])
    share = scale**2 / (scale**2 + se**2)
    below = special.softmax(logs) @ special.ndtr(-(0.4 + share * (y - 0.4)) / (se * share**0.5))
    assert_allclose(found.posterior(y, se=se).lfsr(), np.minimum(below, 1 - below), atol=1e-4)


def test_a_count_of_zero_is_on_both_sides_of_zero():
    y = np.arange(5)
    law = cmix.fit(y, cmix.PoissonBackground(1, 3)).posterior(y)
    assert_allclose(law.lfsr(), 0.75**y)


def test_rates_and_proportions_have_a_certain_sign():
    y = np.array([0, 3, 7])
    assert_array_equal(cmix.fit(y, cmix.GammaPoisson()).posterior(y).lfsr(), 0)
    assert_array_equal(cmix.fit(y, cmix.BetaBinomial(), trials=9).posterior(y, trials=9).lfsr(), 0)


def test_a_plugin_that_sees_no_nulls_in_noise_discovers_next_to_nothing():
    y = np.random.default_rng(0).normal(size=(8, 300))
    fit = cmix.fit(y, SPARSE, method="plugin", axis=1)
    members = fit.members
    assert ((members["sparsity"] < 1e-4) & (members["scale"] > 0.1)).any()
    law = fit.posterior(y)
    assert law.discoveries(0.05).sum() <= 3
    assert law.null_probability().mean(axis=1).min() > 0.05


def test_a_plugin_that_sees_no_spread_in_noise_is_not_sure_of_signs():
    y = 0.9 * np.random.default_rng(0).normal(size=200)
    fit = cmix.fit(y, DENSE, method="plugin")
    assert fit.members["scale"] < 1e-6
    assert fit.posterior(y).lfsr().min() > 0.1


def test_an_ordinary_plugin_keeps_its_own_rates():
    y = SPARSE.given(scale=3, sparsity=0.7).sample(300, rng=0)[1]
    fit = cmix.fit(y, SPARSE, method="plugin")
    scale, sparsity = fit.members["scale"], fit.members["sparsity"]
    odds = (1 / sparsity - 1) * stats.norm.pdf(y, 0, np.hypot(1, scale)) / stats.norm.pdf(y)
    assert_allclose(fit.posterior(y).null_probability(), 1 / (1 + odds), rtol=1e-9)
