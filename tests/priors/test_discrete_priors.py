"""scipy's discrete distributions as priors, against sums over far more of their values."""

import numpy as np
import pytest
from cases import erasure_table
from numpy.testing import assert_allclose
from scipy import special, stats

import cmix
from cmix import Choice, Multiples

PRIORS = {
    "geometric": stats.geom(0.3),
    "poisson": stats.poisson(6),
    "shifted": stats.poisson(4, loc=2.5),
    "far from zero": stats.poisson(400),
    "negative binomial": stats.nbinom(2, 0.05),
    "finite": stats.randint(0, 500),
    "listed": stats.rv_discrete(values=([0.5, 7, 90], [0.2, 0.5, 0.3])),
    "listed and moved": stats.rv_discrete(values=([0, 7, 90], [0.2, 0.5, 0.3]))(loc=1),
    "zipf": stats.zipf(1.5),
    "very heavy": stats.zipf(1.05),
    "yule-simon": stats.yulesimon(1.2),
    "logarithmic": stats.logser(0.99),
    "beta negative binomial": stats.betanbinom(5, 2, 3),
}
if hasattr(stats, "Binomial"):
    PRIORS["new style"] = stats.Binomial(n=600, p=0.1)

READINGS = [[0, 0, 0], [9, 4, 7], [70], [310, 290, 305, 300]]


def grid_of(prior):
    values = np.arange(0, 3000, 0.5)
    with np.errstate(all="ignore"):
        log_prior = prior.logpmf(values)
    possible = (log_prior > -np.inf) & (values % 1 == 0 if hasattr(prior, "icdf") else True)
    return values[possible], log_prior[possible]


@pytest.mark.parametrize("y", READINGS, ids=str)
@pytest.mark.parametrize("name", PRIORS)
def test_the_mixture(name, y):
    values, log_prior = grid_of(PRIORS[name])
    log_joint = log_prior + stats.poisson.logpmf(y, values[:, None] + 1.5).sum(axis=1)
    weights = special.softmax(log_joint)
    fit = cmix.fit(y, cmix.PoissonBackground(PRIORS[name], 1.5))
    assert fit.log_evidence == pytest.approx(special.logsumexp(log_joint), rel=1e-10)
    assert_allclose(fit.denoise(y), np.multiply(y, weights @ (values / (values + 1.5))), rtol=1e-10)
    assert weights[~np.isin(values, fit.members["signal"])].sum() <= fit.dropped_mass <= 1e-12


@pytest.mark.parametrize("y", READINGS, ids=str)
@pytest.mark.parametrize("name", PRIORS)
def test_the_plugin(name, y):
    values, _ = grid_of(PRIORS[name])
    scores = stats.poisson.logpmf(y, values[:, None] + 1.5).sum(axis=1)
    fit = cmix.fit(y, cmix.PoissonBackground(PRIORS[name], 1.5), method="plugin")
    assert fit.members["signal"] == values[scores.argmax()]


def test_the_general_search_agrees_with_the_one_for_multiples():
    y = [[3, 8, 5], [140, 151, 133]]
    general = cmix.fit(y, cmix.PoissonBackground(stats.geom(0.5), Multiples(0.7, 3)), axis=1)
    own = cmix.fit(y, cmix.PoissonBackground(Multiples(1), Multiples(0.7, 3)), axis=1)
    assert_allclose(general.log_evidence, own.log_evidence, rtol=1e-12)
    assert_allclose(general.denoise(y), own.denoise(y), rtol=1e-11)


@pytest.mark.parametrize("prior", [stats.poisson(3), stats.geom(0.9), stats.nbinom(3, 0.9)])
def test_readings_where_the_priors_tail_has_underflowed(prior):
    y, values = np.full(20, 900), np.arange(1, 3000)
    log_joint = prior.logpmf(values) + stats.poisson.logpmf(y, values[:, None] + 1).sum(axis=1)
    fit = cmix.fit(y, cmix.PoissonBackground(prior, 1))
    assert fit.log_evidence == pytest.approx(special.logsumexp(log_joint), rel=1e-11)


def test_a_prior_whose_own_weights_have_underflowed_is_refused():
    family = cmix.PoissonBackground(stats.planck(2), 1)  # scipy takes the log of its pmf
    with pytest.raises(cmix.ConvergenceError, match="underflowed"):
        cmix.fit(np.full(200, 900), family)


@pytest.mark.parametrize("prior", [stats.skellam(3, 2), stats.dlaplace(0.2)])
def test_a_prior_with_two_tails(prior):
    y, values = np.array([-61.0, -58.5, -63.2]), np.arange(-150, 150)
    family = cmix.NormalMeans(noise=1, mean=prior, scale=1)
    log_joint = prior.logpmf(values) + stats.norm.logpdf(y, values[:, None], 2**0.5).sum(axis=1)
    expected = (y + special.softmax(log_joint) @ values) / 2
    assert_allclose(cmix.denoise(y, family), expected, rtol=1e-11)


def test_an_infinite_prior_in_a_family_that_knows_no_bound_of_its_own():
    y, counts = np.array([0, 1, 1, 2, 1, 0, 1, 1]), np.arange(1, 400)
    family = cmix.Finite.from_function(lambda n: erasure_table(1 / n, 0.2), n=stats.geom(0.2))
    marginals = np.array([erasure_table(1 / n, 0.2).sum(axis=0) for n in counts])
    joint = stats.geom.pmf(counts, 0.2) * marginals[:, y].prod(axis=1)
    fit = cmix.fit(y, family)
    assert fit.log_evidence == pytest.approx(np.log(joint.sum()), rel=1e-12)
    assert joint[fit.weights.size :].sum() / joint.sum() <= fit.dropped_mass <= 1e-12
    with pytest.raises(ValueError, match="infinitely many values of n"):
        cmix.fit(y, family, method="plugin")


@pytest.mark.parametrize(
    ("make", "data"),
    [
        (lambda prior: cmix.GammaPoisson(prior, 3), {"exposure": [1, 2, 3, 4]}),
        (lambda prior: cmix.GammaPoisson(2, prior, 0.2, 1), {}),
        (lambda prior: cmix.BetaBinomial(0.3, prior), {"trials": [9, 9, 20, 12]}),
        (lambda prior: cmix.NormalMeans(noise=1, mean=0, scale=prior, sparsity=0.5), {}),
        (lambda prior: cmix.NormalMeans(noise=prior, mean=0, scale=1, replicates=4), {}),
        (lambda prior: cmix.Levels([0, 1], noise=prior, probabilities=[0.5, 0.5]), {}),
    ],
)
def test_infinite_priors_in_every_family(make, data):
    y, counts = [0, 3, 9, 4], np.arange(1, 700)
    infinite = cmix.fit(y, make(Multiples(0.2, 9)), **data)
    long = cmix.fit(y, make(Choice(0.2 * counts, stats.geom.pmf(counts, 1 / 9))), **data)
    assert_allclose(infinite.denoise(y, **data), long.denoise(y, **data), rtol=1e-10, atol=1e-13)
    assert long.weights[infinite.weights.size :].sum() <= infinite.dropped_mass <= 1e-12


def test_densities_with_no_bound_are_refused():
    family = cmix.Custom(lambda p: [1.0], lambda x, p: stats.norm(p.n), [0], n=stats.geom(0.5))
    with pytest.raises(cmix.ConvergenceError, match="no bound"):
        cmix.fit([0.5], family)


def test_different_listed_priors_make_different_families():
    first, second = (stats.rv_discrete(values=([1, 2], [p, 1 - p])) for p in (0.2, 0.3))
    assert cmix.PoissonBackground(first, 1) != cmix.PoissonBackground(second, 1)
    assert cmix.PoissonBackground(stats.geom(0.2), 1) == cmix.PoissonBackground(stats.geom(0.2), 1)
