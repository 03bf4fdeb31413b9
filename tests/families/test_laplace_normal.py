"""The closed form, against integrals in mpmath."""

from types import SimpleNamespace

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cmix
from cmix import channels, sources

FAMILY = cmix.Compound(sources.Laplace(), channels.Normal())
CASES = [(0.3, 1, 1), (-2.5, 0.7, 2), (40, 1, 0.1), (3, 1e-6, 1), (-5, 30, 1), (2, 1, 1e-7)]


def formulas(y, se, scale):
    theta = SimpleNamespace(mean=np.ones((1, 1, 1)), scale=np.full((1, 1, 1), scale), noise=1.0)
    rows = SimpleNamespace(y=np.full((1, 1, 1), y, float), se=np.full((1, 1, 1), se, float))
    return FAMILY.log_likelihood(theta, rows), *FAMILY.conditional(theta, rows)


@pytest.mark.parametrize(("y", "se", "scale"), CASES)
def test_formulas_equal_their_integrals(y, se, scale):
    log_likelihood, law = formulas(y, se, scale)
    mean, sd = law.mean().item(), law.std().item()

    def joint(x):
        return mpmath.npdf(y, x, se) * mpmath.exp(-abs(x - 1) / scale) / (2 * scale)

    def integral(factor, end=mean + 40 * sd):
        edges = [mean + k * sd for k in (-40, -8, -2, 2, 8)] + [1.0] * (abs(mean - 1) < 40 * sd)
        edges = [*sorted(edge for edge in edges if edge < end), end]
        return mpmath.quad(lambda x: factor(x) * joint(x) / joint(mean), edges, maxdegree=3)

    total = integral(lambda _: 1)
    assert_allclose(log_likelihood, float(mpmath.log(total * joint(mean))), atol=1e-8)
    assert abs(integral(lambda x: (x - mean) / sd) / total) < 1e-8
    assert_allclose(float(integral(lambda x: ((x - mean) / sd) ** 2) / total), 1, 1e-8)
    for at in (mean - 2 * sd, mean + sd):
        cdf, density, shortfall = law.survey(at)
        assert_allclose([cdf, 1 - law.sf(at)], float(integral(lambda _: 1, at) / total), 1e-7)
        wanted = float(joint(at) / joint(mean) / total)
        assert_allclose([density, np.exp(law.log_density(at))], wanted, 1e-7)
        assert_allclose(shortfall, float(integral(lambda x, at=at: at - x, at) / total), 1e-6)


@pytest.mark.parametrize(("y", "se", "scale"), CASES)
def test_draws_follow_the_cdf(y, se, scale):
    _, law = formulas(y, se, scale)
    drawn = law.draw((1, 1, 20_000), np.random.default_rng(0))
    assert stats.kstest(law.cdf(drawn).ravel(), "uniform").pvalue > 1e-3
