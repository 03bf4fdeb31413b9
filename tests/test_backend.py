"""The weights and actions kernels, and cmix.backend on top of them."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

from cmix._core.actions import least_risk
from cmix._core.cpus import threads
from cmix._core.weights import normalise

INF, NAN = np.inf, np.nan


def normalised(log_weights):
    weights, totals = log_weights.copy(), np.empty(len(log_weights))
    normalise(weights, weights, totals)
    return weights, totals


def decided(probabilities, loss):
    best = np.full(len(probabilities), -1, np.intp)
    least_risk(np.array(probabilities, float), np.array(loss, float), best)
    return best


@pytest.mark.parametrize("shape", [(1, 1), (700, 3), (300, 16), (50, 131), (3, 4096), (3, 20000)])
def test_weights_match_scipy_with_the_same_bits_in_any_batch(shape):
    log_weights = np.random.default_rng(0).normal(-900, 20, shape)
    with threads(3):
        weights, totals = normalised(log_weights)
    assert_allclose(weights, scipy.special.softmax(log_weights, 1), rtol=1e-14)
    assert_allclose(totals, scipy.special.logsumexp(log_weights, 1), rtol=1e-15)
    with threads(1):
        alone = [normalised(row[None]) for row in log_weights]
    assert_array_equal(weights, np.concatenate([row for row, _ in alone]))
    assert_array_equal(totals, np.concatenate([total for _, total in alone]))


@pytest.mark.parametrize("length", [2, 50, 9000])
def test_impossible_and_undefined_rows(length):
    log_weights = np.full((4, length), -INF)
    log_weights[1:, -1] = 3, NAN, NAN
    log_weights[3, 0] = 1
    weights, totals = normalised(log_weights)
    assert_array_equal(totals, [-INF, 3, NAN, NAN])
    assert_array_equal(weights[0], 0)
    assert_array_equal(weights[1], np.arange(length) == length - 1)
    assert np.isnan(weights[2:]).all()


@pytest.mark.parametrize("rows", [1, 3, 4, 33, 500])
@pytest.mark.parametrize("letters", [1, 2, 3, 4, 5, 8, 16, 37, 128, 129, 600])
@pytest.mark.parametrize("estimates", [1, 2, 7, 12])
def test_least_risk_matches_whole_number_arithmetic(rows, letters, estimates):
    rng = np.random.default_rng(1)
    probabilities = rng.integers(3, size=(rows, letters))
    loss = rng.integers(-3, 5, (estimates, letters))
    assert_array_equal(decided(probabilities, loss), (probabilities @ loss.T).argmin(1))
    forbidden = rng.random(loss.shape) < 1 / letters
    risks = np.where(probabilities @ forbidden.T, INF, probabilities @ loss.T)
    assert_array_equal(decided(probabilities, np.where(forbidden, INF, loss)), risks.argmin(1))


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("least", [1.0, -1.0, 1e-200])
def test_ties_are_measured_from_the_least_risk(rows, least):
    loss = least + abs(least) * np.array([[1.6e-12], [0.8e-12], [0], [0.1e-12]])
    assert_array_equal(decided(np.ones((rows, 1)), loss), 1)
