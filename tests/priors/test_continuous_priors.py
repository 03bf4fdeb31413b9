"""The closed-form priors against scipy's laws."""

import numpy as np
import pytest
from scipy import stats

from cmix._priors import interpret
from cmix._priors.continuous import Beta, BetaPrime, Cauchy, HalfCauchy, LogNormal

PAIRS = [
    (Cauchy(3, 2), stats.cauchy(3, 2)),
    (HalfCauchy(1e-150), stats.halfcauchy(0, 1e-150)),
    (LogNormal(1e150, 1.5), stats.lognorm(1.5, scale=1e150)),
    (Beta(0.5, 1), stats.beta(0.5, 1)),
    (Beta(1, 3), stats.beta(1, 3)),
    (BetaPrime(4), stats.betaprime(1, 1, scale=4)),
]


@pytest.mark.parametrize(("prior", "law"), PAIRS, ids=lambda value: type(value).__name__)
def test_matches_scipy(prior, law):
    q = np.array([0, 1e-6, 0.1, 0.5, 0.8, 1 - 1e-6, 1])
    x = np.append(law.ppf(q[1:-1]), -1.0)
    assert prior.support() == law.support()
    np.testing.assert_allclose(prior.ppf(q), law.ppf(q), rtol=1e-8)
    np.testing.assert_allclose(prior.cdf(x), law.cdf(x), rtol=1e-8)
    np.testing.assert_allclose(prior.logpdf(x), law.logpdf(x), atol=1e-9)
    np.testing.assert_allclose(prior.pdf(x), law.pdf(x), rtol=1e-8)


def test_refuses_a_bad_argument():
    with pytest.raises(ValueError, match="scale must be a finite number above 0"):
        Cauchy(-1, 0)


@pytest.mark.skipif(not hasattr(stats, "Mixture"), reason="needs scipy 1.15")
@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        ([(-2, -0.5), (0.5, 1)], [(-2, -0.5), (0.5, 1)]),
        ([(0, 1), (2, 3), (3.00001, 4)], [(0, 1), (2, 3), (3.00001, 4)]),
        ([(0, 3), (1, 2)], [(0, 1), (1, 2), (2, 3)]),
    ],
)
def test_a_mixture_is_cut_at_its_gaps_and_jumps(ends, expected):
    prior = interpret("m", stats.Mixture([stats.Uniform(a=a, b=b) for a, b in ends]))
    np.testing.assert_allclose([part.support() for part in prior.parts()], expected, atol=1e-12)


def test_a_histogram_is_cut_at_its_bins():
    edges = np.sort(np.random.default_rng(0).integers(0, 1000, 40)) + np.arange(40.0)
    counts = np.arange(39) % 5
    prior = interpret("m", stats.rv_histogram((counts, edges), density=True))
    expected = np.c_[edges[:-1], edges[1:]][counts > 0]
    np.testing.assert_allclose([part.support() for part in prior.parts()], expected, atol=1e-10)


def test_a_very_narrow_bin_is_found():
    edges = np.array([0, 512.3, 512.3001, 1000])
    prior = interpret("m", stats.rv_histogram(([1, 5, 1], edges), density=False)(loc=3, scale=2))
    expected = 3 + 2 * np.c_[edges[:-1], edges[1:]]
    np.testing.assert_allclose([part.support() for part in prior.parts()], expected, atol=1e-10)
