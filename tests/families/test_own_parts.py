"""A user's source or channel: slips are refused, and unusual laws get their true answers."""

import math

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import cmix
from cmix import channels, domains, sources
from cmix._core import normal
from cmix.sources.student_t import log_student

Y = np.array([0.3, 1.2, 2.5, 0.7, 4.0])


def source(log_density, support=domains.REALS, **values):
    members = {"parameters": dict.fromkeys(values, domains.POSITIVE), "support": support}
    members["log_density"] = lambda self, theta, x: log_density(theta, x)
    return type("Mine", (sources.Source,), members)(**values)


def channel(log_likelihood, draw, **values):
    members = {
        "parameters": dict.fromkeys(values, domains.POSITIVE),
        "columns": {"y": domains.Column(domains.POSITIVE)},
        "accepts": domains.POSITIVE,
        "log_likelihood": lambda self, theta, rows, x: log_likelihood(theta, rows.y, x),
        "draw": lambda self, theta, x, rng: draw(theta, x, rng),
    }
    return type("Mine", (channels.Channel,), members)(**values)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda t, x: stats.gumbel_r.logpdf(x, 0, t.scale).sum(), "leave the sum"),
        (lambda t, x: stats.gumbel_r.logpdf(x, 0, t.scale).ravel(), "one term for each"),
        (lambda t, x: stats.gumbel_r.logpdf(x / t.scale), "normalising constant"),
        (lambda t, x: stats.gumbel_r.pdf(x, 0, t.scale), "return the logarithm"),
    ],
)
@pytest.mark.parametrize("scale", [2, stats.lognorm(1), cmix.Choice([1, 3])])
def test_a_sources_slips_are_refused(formula, message, scale):
    with pytest.raises(ValueError, match=f"Mine.log_density.*{message}"):
        cmix.denoise(Y, cmix.Compound(source(formula, scale=scale), channels.Normal()))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda t, y, x: stats.lognorm.logpdf(y, t.noise, 0, x).sum(), "leave the sum"),
        (lambda t, y, x: stats.lognorm.logpdf(y / x, t.noise), "depends on X"),
        (lambda t, y, x: stats.norm.logpdf(np.log(y / x) / t.noise), "depends on noise"),
    ],
)
def test_a_channels_slips_are_refused(formula, message):
    own = channel(formula, lambda t, x, rng: rng.lognormal(np.log(x), t.noise), noise=stats.expon())
    with pytest.raises(ValueError, match=f"Mine.log_likelihood.*{message}"):
        cmix.denoise(Y, cmix.Compound(sources.Gamma(2, 2), own))


def test_a_null_outside_the_channels_domain_is_refused():
    with pytest.raises(ValueError, match="needs X to be a finite number > 0"):
        cmix.Compound(sources.Sparse(sources.Gamma()), channel(None, None))


def test_a_moving_support_is_no_slip():
    own = channel(lambda t, y, x: stats.uniform.logpdf(y, 0, x), lambda t, x, r: r.uniform(0, x))
    assert_allclose(cmix.denoise(Y, cmix.Compound(sources.Gamma(2, 2), own)), Y + 1, 1e-6)


def test_a_constant_density_is_no_slip():
    family = cmix.Compound(source(lambda t, x: 0.0, domains.PROBABILITIES), channels.Binomial())
    assert_allclose(cmix.denoise([0, 3], family, trials=8), [0.1, 0.4], 1e-7)


def test_a_finite_support_is_the_alphabet():
    own = source(lambda t, x: stats.binom.logpmf(x, 99, t.p), domains.letters(100), p=0.05)
    family, x = cmix.Compound(own, channels.Normal()), np.arange(100)
    assert_array_equal(family.alphabet, x)
    sparse = cmix.Compound(sources.Sparse(own, null=-3), channels.Normal())
    assert_array_equal(sparse.alphabet, [-3, *x])
    masses = stats.binom.pmf(x, 99, 0.05) * stats.norm.pdf(Y[:, None], x)
    found = cmix.denoise(Y, family, "zero_one")
    assert found.dtype.kind == "f"  # the readings' kind, which can be missing
    assert_array_equal(found, masses.argmax(axis=1))
    losses = np.random.default_rng(0).random((3, 100))
    assert_array_equal(cmix.denoise(Y, family, losses), (masses @ losses.T).argmin(axis=1))
    assert_allclose(cmix.denoise(Y, family), masses @ x / masses.sum(axis=1))


@pytest.mark.parametrize("scale", [0, 1e-200, 1, 1e160, 1e300])
def test_a_reading_that_says_nothing_has_a_likelihood_of_1(scale):
    y, sparsity = np.array([[0], [1e200]]), np.array([0, 0.3, 1])
    assert_array_equal(normal.log_density(y, math.inf, 0, scale, 1, sparsity), 0)


@pytest.mark.parametrize("tails", [1e-8, 0.3, 1, 4, 126, 128, 1e9])
def test_students_density_against_mpmath(tails):
    x = [0, 1e-9, 0.4, 3, 1e8, 1e200]
    with mpmath.workdps(40):
        n = mpmath.mpf(tails)
        top = mpmath.log(mpmath.rf(n / 2, 0.5) / mpmath.sqrt(n * mpmath.pi))
        expected = [float(top - (n + 1) / 2 * mpmath.log1p(mpmath.mpf(z) ** 2 / n)) for z in x]
    assert_allclose(log_student(np.array(x), 0.0, 1.0, tails), expected, 3e-14)


@pytest.mark.parametrize("tails", [0.7, 1, 1.5, 2, 2.05, 3])
@pytest.mark.parametrize("sparsity", [0, 0.75])
def test_a_variance_that_does_not_exist_is_infinite(tails, sparsity):
    heavy, se = sources.Sparse(sources.StudentT(0, 2, tails), sparsity), [1, 1, 1, 1, math.inf]
    fit = cmix.fit(Y, cmix.Compound(heavy, channels.Normal()), se=se)
    expected = 2 * math.sqrt((1 - sparsity) * tails / (tails - 2)) if tails > 2 else math.inf
    found = fit.posterior(Y, se=se).std()
    assert_allclose([found[-1], fit.source().std()], expected, 1e-7)
    assert (found[:-1] < 1.5).all()


@pytest.mark.parametrize("power", [0.8, 1, 1.5, 2.02])
def test_moments_of_a_positive_source_with_a_heavy_tail(power):
    law = stats.lomax(power)
    own = source(lambda t, x: law.logpdf(x), domains.POSITIVE)
    found = cmix.fit([1, 4], cmix.Compound(own, channels.Poisson())).source()
    assert_allclose([found.mean(), found.std()], [law.mean(), law.std() if power > 2 else math.inf])
