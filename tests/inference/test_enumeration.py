"""cmix against sums over every whole clean sequence, which use none of its factorisations."""

import itertools
import math

import numpy as np
import pytest
from cases import each_case, each_method
from numpy.testing import assert_allclose, assert_array_equal

import cmix

each_discrete_case = each_case(lambda case: case.discrete_x)


def lopsided(estimate, x):
    return np.where(estimate > x, 3.0 * (estimate - x), np.sqrt(np.abs(x - estimate)))


LOSSES = [
    ("absolute", lambda a, x: abs(a - x)),
    ("zero_one", lambda a, x: a != x),
    (cmix.TruncatedAbsolute(1.6), lambda a, x: np.minimum(abs(a - x), 1.6)),
    (cmix.Pinball(0.83), lambda a, x: np.where(x > a, 0.83 * (x - a), 0.17 * (a - x))),
    (lopsided, lopsided),
]


def enumerated(case, method, seed):
    """Three readings, every sequence that may lie behind them, and its probability given them."""
    _, y, data = case.draw(3, seed)
    if case.name == "example2":  # keeps the most likely member among those that the case lists
        y = np.array([seed % 2, 1, seed // 2])
    reference = case.reference(y, data, method)
    alphabets = [joint.values for joint in reference.joints[0]]
    masses = sum(
        weight * np.einsum("i,j,k", *(joint.masses for joint in joints)).ravel()
        for weight, joints in zip(reference.prior, reference.joints, strict=True)
    )
    return y, data, np.array(list(itertools.product(*alphabets))), masses / masses.sum()


def first_least(risks):
    return np.argmax(risks <= risks.min(axis=0) * (1 + 1e-12), axis=0)


@each_discrete_case
@each_method
@pytest.mark.parametrize("seed", range(3))
def test_every_loss(case, method, seed):
    y, data, sequences, masses = enumerated(case, method, seed)

    def denoise(loss):
        return cmix.denoise(y, case.family, loss, method=method, **data)

    assert_allclose(denoise("squared"), masses @ sequences, rtol=1e-10, atol=1e-14)
    values = np.unique(sequences)
    for loss, formula in LOSSES:
        risks = np.array([masses @ formula(estimate, sequences) for estimate in values])
        assert_array_equal(denoise(loss), values[first_least(risks)], err_msg=repr(loss))

    alphabet = values if case.family.alphabet is None else case.family.alphabet
    places = np.argmax(sequences[..., None] == alphabet, axis=-1)
    matrix = np.random.default_rng(seed).random((alphabet.size + 2, alphabet.size))
    assert_array_equal(denoise(matrix), first_least(masses @ matrix[:, places]))


@each_discrete_case
@each_method
def test_self_information(case, method):
    y, data, sequences, masses = enumerated(case, method, 1)
    fit = cmix.fit(y, case.family, method=method, **data)
    order = np.unique(masses, return_index=True)[1]
    for index in order[:: 1 + order.size // 6]:
        expected = -math.log(masses[index]) if masses[index] else math.inf
        found = fit.self_information(sequences[index], y, **data)
        assert found == pytest.approx(expected, rel=1e-9, abs=1e-11)
    for outside in (-7, 0.123):
        assert fit.self_information(np.r_[sequences[0, :2], outside], y, **data) == math.inf
