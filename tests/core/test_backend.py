"""The weights and actions kernels, and cmix.backend on top of them."""

import itertools
import tracemalloc

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from cmix._core.actions import least_risk
from cmix._core.cpus import threads
from cmix._core.weights import normalise
from cmix.backend import bayes_actions, posterior_weights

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
@pytest.mark.parametrize("copies", [1, 10])
def test_impossible_and_undefined_rows(length, copies):
    log_weights = np.full((4, length), -INF)
    log_weights[1:, -1] = 3, NAN, NAN
    log_weights[3, 0] = 1
    weights, totals = (out[:4] for out in normalised(np.tile(log_weights, (copies, 1))))
    assert_array_equal(totals, [-INF, 3, NAN, NAN])
    assert_array_equal(weights[0], 0)
    assert_array_equal(weights[1], np.arange(length) == length - 1)
    assert np.isnan(weights[2:]).all()


@pytest.mark.parametrize("rows", [1, 15, 16, 70, 700])
@pytest.mark.parametrize("letters", [1, 2, 3, 4, 5, 8, 16, 37, 600])
@pytest.mark.parametrize("estimates", [1, 7, 12])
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


def test_an_alphabet_too_large_for_tiles():
    rng = np.random.default_rng(2)
    conditionals, loss = rng.integers(3, size=(2, 20, 5000)), rng.integers(9, size=(5, 5000))
    expected = (conditionals.sum(0) @ loss.T).argmin(1)
    assert_array_equal(bayes_actions([1, 1], conditionals, loss), expected)


def test_bayes_rule_by_hand():
    weights, evidence = posterior_weights(np.log([0.2, 0.6, 0.5]), [*np.log([0.75, 0.25]), -INF])
    assert_allclose(weights, [0.5, 0.5, 0], rtol=1e-15)
    assert_allclose(evidence, np.log(0.3), rtol=1e-15)
    assert type(evidence) is np.float64


@pytest.mark.parametrize("members", [1, 5, 40, 9000])
@pytest.mark.parametrize("prior_shape", [(), (-1,), (1, -1), (20, -1), (3, 1, 1, -1)])
def test_posterior_weights_broadcast_and_leave_their_input_alone(members, prior_shape):
    rng = np.random.default_rng(3)
    likelihood = rng.normal(-2000, 5, (2, 20, members))
    prior = rng.normal(size=[members if size < 0 else size for size in prior_shape])
    likelihood.flags.writeable = prior.flags.writeable = False
    weights, evidence = posterior_weights(likelihood, prior)
    joint = likelihood + prior
    assert_allclose(weights, scipy.special.softmax(joint, -1), rtol=1e-14, strict=True)
    assert_allclose(evidence, scipy.special.logsumexp(joint, -1), rtol=1e-15, strict=True)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(0, 2**32), st.integers(1, 11), *[st.integers(1, 6)] * 2, st.integers(0, 90))
def test_bayes_actions_match_enumeration(seed, members, letters, estimates, positions):
    rng = np.random.default_rng(seed)
    weights, loss = (
        np.r_[rng.integers(5, size=members - 1), 1],
        rng.integers(-2, 3, (estimates, letters)),
    )
    conditionals = rng.integers(3, size=(letters, positions, members)).T
    pairs = list(itertools.product(range(members), range(letters)))
    expected = [
        min(
            range(estimates),
            key=lambda e: sum(weights[k] * conditionals[k, t, x] * loss[e, x] for k, x in pairs),
        )
        for t in range(positions)
    ]
    assert bayes_actions(weights, conditionals, loss).tolist() == expected


def test_bayes_actions_on_threads_hold_no_temporaries():
    rng = np.random.default_rng(4)
    inputs = rng.random(3), rng.random((3, 100_001, 6)) ** 4, rng.random((7, 6))
    tracemalloc.start()
    with threads(3):
        actions = bayes_actions(*inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * actions.nbytes
    assert_array_equal(actions, np.einsum("k,ktx,ex->te", *inputs).argmin(1), strict=True)


def test_zeros_hide_undefined_members_and_infinite_losses():
    conditionals = [[[NAN, -1]], [[-0.0, 1]]]
    assert bayes_actions([0, 1], conditionals, [[0, 1], [INF, 0]]) == [1]


@pytest.mark.parametrize(
    ("likelihood", "prior", "message"),
    [
        ([[0, 0], [0, NAN]], [0, 0], r"log_likelihood\[1, 1\] is nan"),
        ([INF, 0], [-INF, 0], r"log_likelihood\[0\] is inf"),
        (np.ma.masked_equal([0, 1], 1), [0, 0], r"log_likelihood\[1\] is nan"),
        ([0, 0], [0, INF], r"log_prior\[1\] is inf"),
        ([0, 0], NAN, "log_prior is nan"),
        ([[0, 0], [0, -INF]], [-INF, 0], r"log_evidence\[1\] is -inf; some member"),
        ([0, 0], [0, 0, 0], r"log_prior has shape \(3,\)"),
        ([], [], "last axis of members"),
        (1.0, 0, "last axis of members"),
    ],
)
def test_posterior_weights_refuses(likelihood, prior, message):
    with pytest.raises(ValueError, match=message):
        posterior_weights(likelihood, prior)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": [1, -1]}, r"weights\[1\] is -1"),
        ({"weights": [NAN, 1]}, r"weights\[0\] is nan"),
        ({"weights": [0, 0]}, "no positive entry"),
        ({"weights": [1.7e308, 1.7e308]}, "overflows"),
        ({"weights": [1]}, "have shapes"),
        ({"loss": np.ones((2, 2))}, "have shapes"),
        ({"loss": np.ones((0, 3))}, "have shapes"),
        ({"loss": np.ones(3)}, "have shapes"),
        ({"conditionals": np.ones((2, 3))}, "have shapes"),
        ({"loss": [[0, NAN, 0]]}, r"loss\[0, 1\] is nan"),
        ({"loss": [[0, 0, -INF]]}, r"loss\[0, 2\] is -inf"),
    ],
)
def test_bayes_actions_refuses(change, message):
    good = {"weights": [1, 1], "conditionals": np.ones((2, 4, 3)), "loss": np.eye(3)}
    with pytest.raises(ValueError, match=message):
        bayes_actions(**good | change)


@pytest.mark.parametrize("bad", [-1e-9, NAN, INF])
def test_a_bad_conditional_is_found_anywhere(bad):
    conditionals = np.full((2, 3001, 3), 1 / 3)
    conditionals[1, 3000, 2] = bad
    with pytest.raises(ValueError, match=rf"conditionals\[1, 3000, 2\] is {bad}"):
        bayes_actions([0.5, 0.5], conditionals, np.eye(3))


def test_only_real_numbers_are_taken():
    with pytest.raises(TypeError, match="log_prior must hold real numbers"):
        posterior_weights([0], [1j])
    with pytest.raises(TypeError, match="loss must hold real numbers"):
        bayes_actions([1], [[[1]]], "squared")


@pytest.mark.parametrize("dtype", ["f", "d", "h", "e", ">d", "?"])
@pytest.mark.parametrize("shape", [(100, 3), (7, 70), (2, 9000)])
def test_weights_have_the_same_bits_for_any_type_and_strides(dtype, shape):
    rng = np.random.default_rng(0)
    table, prior = rng.normal(0, 9, shape).astype(dtype), rng.normal(size=shape[1])
    repeated = np.broadcast_to(table[0], shape), np.broadcast_to(table[:, :1], shape)
    for form in table, np.asfortranarray(table), table[::-1, ::-1], *repeated:
        expected = posterior_weights(np.array(form, float, order="C"), prior)
        for ours, plain in zip(posterior_weights(form, prior), expected, strict=True):
            assert_array_equal(ours, plain)


@pytest.mark.parametrize(("members", "letters", "estimates"), [(1, 2, 1), (7, 5, 6), (3, 33, 9)])
def test_actions_from_float32_are_worked_out_in_float64(members, letters, estimates):
    rng = np.random.default_rng(0)
    weights, loss = rng.random(members), rng.random((estimates, letters))
    conditionals = rng.random((members, 1003, letters), np.float32) ** 4
    risks = np.einsum("k,ktx,ex->te", weights, conditionals.astype(float), loss)
    assert_array_equal(bayes_actions(weights, conditionals, loss), risks.argmin(axis=1))
    conditionals[-1, 1001, 1] = -1e-30
    with pytest.raises(ValueError, match="conditionals"):
        bayes_actions(weights, conditionals, loss)
