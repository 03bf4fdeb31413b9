"""Tails and quantiles of the continuous pieces at extreme parameters, against mpmath."""

from itertools import pairwise

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cmix
from cmix.pieces import Beta, Gamma, Normal

SHAPES = [1e-100, 1e-8, 2e-3, 0.3, 1, 7.5, 499, 501, 3e4, 1e7, 1e12, 1e18]
PAIRS = [
    *[(1e-100, 2e-100), (1e-9, 4), (3, 1e-9), (0.01, 0.5), (2, 3), (0.2, 1e15), (1e9, 6)],
    *[(499, 1e12), (501, 502), (600, 1e14), (1e11, 700), (3e9, 1e10), (1e16, 3e16)],
]
SDS = np.array([-30, -6, -1, -0.01, 0.3, 2, 7, 30])
LEVELS = np.array([1e-12, 1e-3, 0.4, 0.9, 1 - 1e-5])


@pytest.fixture(autouse=True)
def many_digits():
    with mp.workdps(45), np.errstate(all="ignore"):
        yield


def tails(a, b, x):
    """Both tails of a beta law, or with no b of a gamma law."""
    a, x = mp.mpf(a), mp.mpf(x)
    if b is None and a < 100:
        return mp.gammainc(a, 0, x, regularized=True), mp.gammainc(a, x, regularized=True)
    if b is not None and max(a, b) < 100:
        return mp.betainc(a, b, 0, x, regularized=True), mp.betainc(
            b, a, 0, 1 - x, True
        ) if x > 1e-20 else mp.betainc(a, b, x, 1, regularized=True)
    # mpmath's series are too slow here, so the density of ln x or logit x is integrated.
    if b is None:
        start, constant, slope, bend = mp.log(x), mp.loggamma(a), a - x, x
    else:
        start, constant = mp.log(x / (1 - x)), mp.log(mp.beta(a, b))
        slope, bend = a - (a + b) * x, (a + b) * x * (1 - x)

    def log_density(t):
        return a * t - (mp.exp(t) if b is None else (a + b) * mp.log1p(mp.exp(t))) - constant

    step, top = -mp.sign(slope) / (abs(slope) + mp.sqrt(bend)), log_density(start)
    with mp.workdps(15):
        rule = mp.calculus.quadrature.GaussLegendre(mp.mp).get_nodes(0, 1, 4, 60)
    edges = [0, *(2.0**k for k in range(-3, 9))]
    area = sum(
        (high - low) * weight * mp.exp(log_density(start + step * (low + (high - low) * u)) - top)
        for low, high in pairwise(edges)
        for u, weight in rule
    )
    near = area * abs(step) * mp.exp(top)
    return (near, 1 - near) if slope > 0 else (1 - near, near)


def check_tails(piece, a, b):
    x = np.r_[piece.mean() + piece.std() * SDS, piece.mean() * np.array([1e-3, 0.5]), 0.9]
    x = x[(x > 0) & (x < piece.highest)]
    expected = np.array([tails(a, b, one) for one in x], float).T
    # Rounding x by one place moves a far tail by about this much.
    rtol = 2e-12 + (b is not None) * 1e-14 * np.sqrt(min(a, b or a))
    assert_allclose([piece.cdf(x), piece.sf(x)], expected, rtol, 1e-300)
    ends = np.array([-np.inf, -1, 0, 1 if b else 1e300, np.inf, np.nan])
    assert_array_equal(piece.cdf(ends), [0, 0, 0, 1, 1, np.nan])
    assert_array_equal(piece.sf(ends), [1, 1, 1, 0, 0, np.nan])


@pytest.mark.parametrize("shape", SHAPES)
def test_gamma_tails(shape):
    check_tails(Gamma(shape, 1.0), shape, None)


@pytest.mark.parametrize(("a", "b"), PAIRS)
def test_beta_tails(a, b):
    check_tails(Beta(a, b), a, b)


def test_normal_tails():
    z = np.r_[np.linspace(-37, 9, 200), -np.inf, np.inf]
    assert_allclose(Normal(0, 1).cdf(z), [float(mp.ncdf(one)) for one in z], rtol=2e-13)


def check_quantiles(found, a, b):
    """Each level lies between the cdfs a hair below and above its quantile."""
    for q, x in zip(LEVELS, found, strict=True):
        below, above = x * (1 - 1e-15) - 1e-300, x * (1 + 1e-15) + 1e-300
        slack = 1e-9 * min(q, 1 - q) + 2e-12 * q
        assert below <= 0 or tails(a, b, below)[0] <= q + slack
        assert (b and above >= 1) or tails(a, b, above)[0] >= q - slack


@pytest.mark.parametrize("shape", SHAPES[1:])
def test_gamma_quantiles(shape):
    law = cmix.fit([], cmix.GammaPoisson(shape, shape)).posterior(0, exposure=0)
    check_quantiles(law.ppf(LEVELS), shape, None)


@pytest.mark.parametrize(("a", "b"), [pair for pair in PAIRS if pair[0] < 1e3 * pair[1]])
def test_beta_quantiles(a, b):
    mean, total = a / (a + b), a + b
    law = cmix.fit([0], cmix.BetaBinomial(mean, total), trials=0).posterior(0, trials=0)
    check_quantiles(law.ppf(LEVELS), mean * total, (1 - mean) * total)


def test_a_tail_does_not_depend_on_its_neighbours():
    rng = np.random.default_rng(0)
    a, b = 10 ** rng.uniform(-2, 5, (2, 100))
    x = rng.beta(a, b)
    for law, points in (Beta(a, b), x), (Gamma(a, b), x * (a + b) * b):
        alone = [
            law.map(lambda f, i=i: np.broadcast_to(f, 100)[i]).cdf(points[i]) for i in range(100)
        ]
        assert_array_equal(law.cdf(points), alone)
