"""The numerical Fisher information against closed forms."""

import numpy as np
import pytest
from scipy import special, stats

import cmix
from cmix._information.fisher import information


def assert_close(found, expected):
    expected = np.atleast_2d(expected)
    unit = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    np.testing.assert_allclose(found / unit, expected / unit, rtol=0, atol=1e-7)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_normal_means(unit):
    se, scale = unit * np.array([0.5, 1, 1, 3]), 0.7 * unit
    theta = {"mean": 2 * unit, "scale": scale}
    reading, pair = information(cmix.NormalMeans(noise=1), theta, {"se": se})
    variance = scale**2 + se**2
    assert_close(reading, np.diag([np.mean(1 / variance), np.mean(2 * scale**2 / variance**2)]))
    assert_close(pair, np.diag([1, 2]) / scale**2)


@pytest.mark.parametrize("spread", [1e-9, 0.3, 1.5])
def test_thousands_of_different_errors(spread):
    se = np.r_[np.inf, np.exp(np.random.default_rng(0).normal(0, spread, 5000))]
    family = cmix.NormalMeans(noise=1, mean=stats.norm(), scale=1)
    reading, pair = information(family, {"mean": 0.5}, {"se": se})
    assert_close(reading, np.mean(1 / (1 + se**2)))
    assert_close(pair, 1)


def test_many_different_trials():
    trials, family = np.arange(120), cmix.BetaBinomial(concentration=5)

    def one(n):
        y = np.arange(n + 1)
        score = (
            special.psi(1.5 + y) - special.psi(3.5 + n - y) + special.psi(3.5) - special.psi(1.5)
        )
        return stats.betabinom(n, 1.5, 3.5).pmf(y) @ (5 * score) ** 2

    reading, _ = information(family, {"mean": 0.3}, {"trials": trials})
    assert_close(reading, np.mean([one(n) for n in trials]))


def test_replicates():
    family = cmix.NormalMeans(noise=cmix.UNKNOWN, mean=0, replicates=3, variance_df=np.inf)
    reading, pair = information(family, {"noise": 2.0, "scale": 1.5})
    slope = np.array([2 * 2 / 3, 2 * 1.5]) / (1.5**2 + 4 / 3)
    assert_close(reading, np.outer(slope, slope) / 2 + np.diag([2 * 2 / 4, 0]))
    assert_close(pair, np.diag([2 * 3 / 4, 2 / 1.5**2]))


@pytest.mark.parametrize(("signal", "background"), [(0.01, 0.2), (2.0, 3.0), (900.0, 400.0)])
def test_poisson_background(signal, background):
    family = cmix.PoissonBackground(stats.expon(), stats.expon())
    reading, pair = information(family, {"signal": signal, "background": background})
    assert_close(reading, np.ones((2, 2)) / (signal + background))
    assert_close(pair, np.diag([1 / signal, 1 / background]))


@pytest.mark.parametrize(("shape", "mean"), [(0.3, 2.0), (5.0, 40.0), (2.0, 1e6)])
def test_gamma_poisson(shape, mean):
    reading, pair = information(cmix.GammaPoisson(), {"shape": shape, "mean": mean})
    assert reading[1, 1] == pytest.approx(1 / (mean + mean**2 / shape), rel=1e-7)
    assert_close(pair, np.diag([special.polygamma(1, shape) - 1 / shape, shape / mean**2]))


def test_sparse_rates_in_a_background():
    family = cmix.GammaPoisson(shape=2, sparsity=cmix.UNKNOWN, background=cmix.UNKNOWN)
    pair = information(family, {"mean": 1.5, "sparsity": 0.3, "background": 0.5})[1]
    inverse_rate = stats.gamma(2, scale=0.75).expect(lambda x: 1 / (x + 0.5), epsabs=1e-12)
    assert_close(pair, np.diag([0.7 * 2 / 1.5**2, 1 / 0.21, 0.3 / 0.5 + 0.7 * inverse_rate]))


@pytest.mark.parametrize("total", [0.5, 30.0])
def test_beta_binomial(total):
    theta = {"mean": 0.4, "concentration": total}
    pair = information(cmix.BetaBinomial(), theta, {"trials": 7})[1]
    natural = np.diag(special.polygamma(1, [0.4 * total, 0.6 * total]))
    jacobian = np.array([[total, 0.4], [-total, 0.6]])
    assert_close(pair, jacobian.T @ (natural - special.polygamma(1, total)) @ jacobian)


@pytest.mark.parametrize(("p", "limit"), [(0.5, 0.6783868), (0.7, 0.6880266)])
def test_two_levels_in_unknown_noise(p, limit):
    family = cmix.Levels([1, -1], noise=stats.expon(), probabilities=stats.dirichlet([1, 1]))
    reading, pair = information(family, {"probabilities_0": p, "noise": 1.0})
    assert_close(pair, np.diag([1 / (p * (1 - p)), 2]))
    ratio = np.linalg.det(pair) / np.linalg.det(reading)
    assert np.log(ratio) / 2 == pytest.approx(limit, abs=2e-7)


def test_far_apart_levels_are_as_good_as_clean():
    family = cmix.Levels([0, 1e4], noise=stats.expon(), probabilities=[0.9999, 0.0001])
    assert_close(information(family, {"noise": 1.0})[0], 2)


def test_a_discrete_parameter_is_held_fixed():
    def joint(p, flip):
        return np.array([[1 - p], [p]]) * [[1 - flip, flip], [flip, 1 - flip]]

    family = cmix.Finite.from_function(joint, p=stats.uniform(), flip=cmix.Choice([0.1, 0.2]))
    reading, pair = information(family, {"p": 0.3, "flip": 0.1})
    assert_close(reading, 0.8**2 / (0.34 * 0.66))
    assert_close(pair, 1 / 0.21)


def test_refusals():
    family = cmix.NormalMeans(noise=1, scale=1, sparsity=cmix.UNKNOWN)
    with pytest.raises(ValueError, match="moves one of its atoms"):
        information(family, {"mean": 0.0, "sparsity": 0.5})
    with pytest.raises(ValueError, match="sparsity=0 is at an end"):
        information(family, {"mean": 0.0, "sparsity": 0})
    with pytest.raises(ValueError, match="theta must give"):
        information(family, {"mean": 0.0})
