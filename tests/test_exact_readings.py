"""Readings with no error, where densities and masses meet."""

import numpy as np
import pytest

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
    found = cmix.denoise([3.0, 3, 3, 9], NormalMeans(noise=1), se=[0, 0, 0, 1])
    np.testing.assert_array_equal(found, 3)


def test_identical_replicates_of_one_value_give_it():
    found = cmix.denoise(np.full((20, 2), 7.0), NormalMeans(noise=UNKNOWN, replicates=2))
    np.testing.assert_array_equal(found, 7)


@pytest.mark.parametrize(("y", "message"), [(None, "y is None"), ([1, 10**400], r"y\[1\] is too")])
def test_what_is_no_reading_is_refused(y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cmix.fit(y, NormalMeans(noise=1))
