"""The walk along a binomial mixture's quantiles."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from cmix._core.binomial_quantiles import binomial_quantiles

TRIALS = np.arange(129)


@pytest.mark.parametrize("level", [0.01, 0.5, 0.99])
@pytest.mark.parametrize("members", [1, 3, 70])
def test_quantiles_are_where_the_summed_cdfs_reach_the_level(level, members):
    rng = np.random.default_rng(members)
    shares, weights = rng.beta(0.4, 0.4, (4, members)), rng.dirichlet(np.full(members, 0.2), 4)
    shares[:2, 0] = 0, 1
    found = binomial_quantiles(shares, weights, level, 128)
    for x, reached in (found, True), (found - 1, False):
        cdfs = stats.binom.cdf(x[:, None], TRIALS, shares[..., None])
        assert_array_equal(np.einsum("bk,bkn->bn", weights, cdfs) >= level, reached)


def test_rounding_does_not_break_ties():
    median = binomial_quantiles(np.array([[0.3, 0.7]]), np.full((2, 2), 0.5), 0.5 - 5e-13, 128)
    assert_array_equal(median[:, 1::2], np.tile(TRIALS[1::2] // 2, (2, 1)))
