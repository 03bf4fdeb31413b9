"""Readings with little or no error, where likelihoods grow spikes and masses meet densities."""

import numpy as np
import pytest
from scipy import special, stats

import cmix
from cmix import UNKNOWN, NormalMeans


def test_a_reading_on_the_null_rules_out_members_without_one():
    family = NormalMeans(noise=1, mean=0, scale=1e-3, sparsity=cmix.Choice([0, 0.5]))
    np.testing.assert_allclose(cmix.fit([0.0], family, se=0).weights, [0, 1], atol=1e-8)


def test_se_of_0_is_the_limit_of_small_ones():
    y, family = np.random.default_rng(0).normal(0, 2, 30), NormalMeans(noise=1, sparsity=UNKNOWN)
    exact, near = (cmix.denoise(y, family, se=np.r_[se, se, np.ones(28)]) for se in (0, 1e-6))
    np.testing.assert_array_equal(exact[:2], y[:2])
    np.testing.assert_allclose(exact, near, atol=2e-4)


def test_equal_exact_readings_leave_no_spread():
    found = cmix.denoise([3.0, 3, 3, 9], NormalMeans(noise=1), se=[0, 0, 0, np.inf])
    np.testing.assert_array_equal(found, 3)


def test_identical_replicates_of_one_value_give_it():
    found = cmix.denoise(np.full((20, 2), 7.0), NormalMeans(noise=UNKNOWN, replicates=2))
    np.testing.assert_array_equal(found, 7)


@pytest.mark.parametrize(("y", "message"), [(None, "y is None"), ([1, 10**400], r"y\[1\] is too")])
def test_what_is_no_reading_is_refused(y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cmix.fit(y, NormalMeans(noise=1))


def test_the_plugin_refuses_a_null_that_can_shrink_onto_one_reading():
    y = np.random.default_rng(1).normal(size=50)
    with pytest.raises(ValueError, match="unbounded"):
        cmix.fit(y, NormalMeans(noise=UNKNOWN, sparsity=UNKNOWN), method="plugin")


@pytest.mark.parametrize("seed", range(16))
def test_the_plugin_tops_a_grid_on_pure_noise_of_unknown_size(seed):
    y = np.random.default_rng(seed).normal(size=200)
    fit = cmix.fit(y, NormalMeans(noise=UNKNOWN, mean=0, sparsity=UNKNOWN), method="plugin")
    narrow = stats.norm.pdf(y, 0, np.geomspace(1e-3, 1.1, 40)[:, None, None, None])
    wide = stats.norm.pdf(y, 0, np.geomspace(0.85, 4, 30)[:, None, None])
    share = special.expit(np.linspace(-6, 6, 25))[:, None]
    best = np.log(share * narrow + (1 - share) * wide).sum(axis=-1).max()
    assert fit.log_likelihood >= best - 1e-9


@pytest.mark.parametrize("unit", [1e-150, 1e-140, 1e150])
@pytest.mark.parametrize("sparsity", [0, 0.8])
def test_medians_beside_an_exact_reading_in_any_unit(unit, sparsity):
    old, y, se = np.linspace(-4, 5, 30), np.array([-1.3, 2, 1]), np.array([0, 1, 1])
    family = cmix.NormalMeans(noise=1, sparsity=sparsity)
    found, wanted = (
        cmix.fit(old * u, family, se=u).denoise(y * u, "absolute", se=se * u) / u for u in (unit, 1)
    )
    np.testing.assert_allclose(found, wanted, atol=2e-4)
