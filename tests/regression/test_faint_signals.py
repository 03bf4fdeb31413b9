"""Counts that the background alone could have made, so that the prior's tail shows."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cmix
from cmix._regression.rules import normal_rule

Y, BACKGROUND = np.array([7, 6, 8, 5]), np.array([2.3, 4.5, 4, 2.2])


@pytest.mark.parametrize(("size", "dimension"), [(45, 1), (45**2, 2), (2**16, 3)])
def test_a_large_rule_finds_a_faint_wide_tail(size, dimension):
    points, log_weights = normal_rule(size, dimension)
    usual, wide = (stats.norm.logpdf(points, 0, sd).sum(axis=1) for sd in (1, 5))
    masses = np.exp(log_weights + np.logaddexp(np.log(0.99), np.log(0.01) + wide - usual))
    assert_allclose(masses.sum(), 1, rtol=2e-3)
    assert_allclose(masses @ points**2, 0.99 + 0.01 * 25, rtol=0.03)


def test_a_few_faint_groups_are_answered():
    law = cmix.infer(Y, group=[1, 2, 2, 0], background_counts=BACKGROUND)
    assert (abs(law.mean() - (Y - BACKGROUND)) < law.std()).all()


def test_a_few_measured_backgrounds_are_stored():
    data = {"group": [1, 2, 2, 0], "off": [23, 45, 40, 22], "alpha": 0.1}
    fit = cmix.fit(Y, **data)
    assert_allclose(pickle.loads(pickle.dumps(fit)).denoise(Y, **data), fit.denoise(Y, **data))
    assert "group_scale" in str(fit)
