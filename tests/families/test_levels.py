"""Levels on readings that were rounded, and so lie on the levels themselves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cmix


@pytest.mark.parametrize("method", ["mixture", "plugin"])
@pytest.mark.parametrize(("step", "se"), [(1, 1), (0.1, 1), (1e6, 3)])
def test_readings_on_the_levels_are_no_proof_of_no_noise(step, se, method):
    rng = np.random.default_rng(0)
    y = np.round(rng.integers(3, size=300) + 0.3 * rng.normal(size=300)).clip(0, 2) * step
    family = cmix.Levels(np.arange(3) * step, noise=cmix.UNKNOWN)
    fit = cmix.fit(y, family, se=se, method=method)
    assert_allclose(fit.parameter("noise").interval(), 0.3 * step / se, rtol=0.1)
    assert_allclose(fit.denoise(y, "zero_one", se=se), y)
    assert_allclose(fit.denoise(1.5 * step, se=se), 1.5 * step, rtol=0.05)


def test_a_chance_tie_does_not_widen_the_noise():
    family = cmix.Levels([0, 10], noise=cmix.UNKNOWN)
    tied, apart = (cmix.fit([0.1, y, 10.2], family).parameter("noise") for y in (0.1, 0.1001))
    assert_allclose(tied.interval(), apart.interval(), rtol=0.01)


def test_each_slice_has_its_own_least_noise():
    y = np.array([[0, 1, 1, 0, 1, 1], [0.01, 1.02, 0.99, 0.0, 1.01, -0.02], [1, 1, 1, 1, 1, 1]])
    family = cmix.Levels([0, 1], noise=cmix.UNKNOWN)
    together = cmix.fit(y, family, axis=1).parameter("noise").mean()
    alone = [cmix.fit(row, family).parameter("noise").mean() for row in y]
    assert_allclose(together, alone, rtol=1e-3)
    assert together[1] < 0.03 and min(together[::2]) > 12**-0.5
