"""Lengths against their definitions, and against Kraft's equality."""

import itertools
import math

import code_oracles as oracle
import mpmath as mp
import numpy as np
import pytest
from code_oracles import CASES, name
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import cmix
from cmix import codes
from cmix.codes import BIC, NML, Bayes, Prequential, TwoPart, length

every_model = pytest.mark.parametrize(("model", "source", "prior", "ends"), CASES, ids=name)


def sequences(letters, size):
    return np.array(list(itertools.product(range(letters), repeat=size)))


def all_codes(prior, ends):
    exact = [Prequential(), Prequential(skip=2), Bayes(), Bayes(prior), NML(ends)]
    return [*exact, Bayes(asymptotic=True), NML(ends, asymptotic=True), TwoPart(), BIC()]


@every_model
@pytest.mark.parametrize("skip", [0, 3])
def test_prequential_is_its_definition(model, source, prior, ends, skip):
    x = source.rvs(41, random_state=0)
    found = length(x, model, Prequential(x0=0.7, n0=2.5, skip=skip))
    assert_allclose(found, float(oracle.prequential(model, x, 0.7, 2.5, skip)), rtol=1e-13)


@every_model
def test_prequential_carries_its_mean_across_stretches(model, source, prior, ends):
    x = source.rvs(200_000, random_state=0)
    past = 0.7 + model.statistic(x[:-9]).sum()
    expected = oracle.prequential(model, x[-9:], past / (x.size - 8), x.size - 8)
    found = length(x, model, Prequential(x0=0.7, skip=x.size - 9))
    assert_allclose(found, float(expected), rtol=1e-12)


@pytest.mark.parametrize(
    ("model", "member"),
    [
        (codes.Poisson(), stats.poisson),
        (codes.Binomial(200), lambda mean: stats.binom(200, mean / 200)),
        (codes.NegativeBinomial(2.5), lambda mean: stats.nbinom(2.5, 2.5 / (2.5 + mean))),
    ],
    ids=name,
)
def test_long_prequential_counts_through_calm_and_change(model, member):
    x = np.random.default_rng(0).poisson(
        np.repeat([4, 0, 6, 150, 30], [90_000, 3000, 50_000, 2000, 90_000])
    )
    means = (3 + np.cumsum(x) - x) / (np.arange(x.size) + 1.5)
    expected = -member(means).logpmf(x)[20_000:].sum()
    assert_allclose(length(x, model, Prequential(2, 1.5, 20_000)), expected, rtol=1e-13)


@every_model
def test_bic_is_the_shortest_length_and_half_a_log(model, source, prior, ends):
    x = source.rvs(30, random_state=1)
    expected = oracle.length_at(model, x, oracle.average(model, x)) + math.log(30) / 2
    assert_allclose(length(x, model, BIC()), float(expected), rtol=1e-13)


@every_model
def test_conjugate_bayes_is_its_integral(model, source, prior, ends):
    x = source.rvs(4, random_state=2)
    points = prior.ppf([0, 0.1, 0.5, 0.9, 1])
    integral = sum(
        integrate.quad(
            lambda m: math.exp(-oracle.length_at(model, x, m)) * prior.pdf(m),
            a,
            b,
            epsabs=0,
            epsrel=1e-11,
        )[0]
        for a, b in itertools.pairwise(points)
    )
    assert_allclose(length(x, model, Bayes(prior)), -math.log(integral), rtol=1e-10)


@every_model
def test_jeffreys_bayes_is_its_integral(model, source, prior, ends):
    x = source.rvs(5, random_state=3)
    mean = float(oracle.average(model, x))
    assert_allclose(model.variance_at(mean), float(oracle.root_information(model, mean)) ** -2)
    points = [model.means[0], mean, model.means[1]]

    def density(m):
        return 1 if isinstance(model, codes.NormalMean) else model.variance_at(m) ** -0.5

    given = x[: 0 if isinstance(model, codes.Binomial) else 1]
    whole, head = (oracle.mixture(model, part, density, points) for part in (x, given))
    assert_allclose(length(x, model) - length(given, model), float(whole - head), rtol=1e-8)


class Disguised(stats.rv_continuous):
    """The same law, where cmix cannot know it for a conjugate one."""

    def __init__(self, law=None, **_):
        self.law = law
        super().__init__(a=law.support()[0], b=law.support()[1])
        self._logpdf, self._cdf, self._ppf = law.logpdf, law.cdf, law.ppf

    def _pdf(self, x):
        return self.law.pdf(x)


@every_model
@pytest.mark.parametrize("size", [1, 12, 50_000])
def test_the_integrator_matches_the_closed_form(model, source, prior, ends, size):
    x = source.rvs(size, random_state=4)
    found = length(x, model, Bayes(Disguised(prior)))
    assert_allclose(found, length(x, model, Bayes(prior)), rtol=1e-14, atol=1e-7)


@pytest.mark.parametrize("x", [[0, 0, 0], [3, 9, 4], [40, 60]])
@pytest.mark.parametrize(
    "prior", [stats.lognorm(1), stats.uniform(2, 5), stats.halfcauchy(), stats.chi2(3)]
)
def test_any_prior_on_the_mean(x, prior):
    points = np.unique(np.clip([0, 1, 5, 20, 50, 200], *prior.support()))
    integral = integrate.quad(
        lambda m: stats.poisson.pmf(x, m).prod() * prior.pdf(m),
        points[0],
        points[-1],
        points=points[1:-1],
        epsabs=0,
        epsrel=1e-10,
    )[0]
    assert_allclose(length(x, codes.Poisson(), Bayes(prior)), -math.log(integral), atol=1e-7)


def test_discrete_priors_and_known_means():
    x, model = np.array([3, 0, 7]), codes.Poisson()
    means = np.arange(1, 200)
    logs = stats.poisson.logpmf(x[:, None], means).sum(axis=0)
    assert_allclose(length(x, model, Bayes(4)), -logs[3])
    expected = -special.logsumexp(logs[[0, 4]], b=[0.25, 0.75])
    assert_allclose(length(x, model, Bayes(cmix.Choice([1, 5], [1, 3]))), expected)
    expected = -special.logsumexp(logs + stats.geom.logpmf(means, 0.1))
    assert_allclose(length(x, model, Bayes(stats.geom(0.1))), expected)


@pytest.mark.parametrize("r", [1, 3])
def test_a_beta_prior_for_a_negative_binomial_is_on_the_probability_of_failure(r):
    model, prior = codes.NegativeBinomial(r), stats.beta(2, 5)
    assert_allclose(length([7], model, Bayes(prior)), -stats.betanbinom.logpmf(7, r, 5, 2))
    x = np.tile([0, 3, 1, 8], 10_000)
    exact, laplace = (length(x, model, Bayes(prior, asymptotic=flag)) for flag in (False, True))
    assert abs(exact - laplace) < 1e-3


def test_a_few_means_for_many_sequences():
    x, means = np.random.default_rng(0).exponential(2, (50, 4)), np.array([0.5, 3])
    logs = stats.expon.logpdf(x[..., None], scale=means).sum(axis=1)
    found = length(x, codes.Exponential(), Bayes(cmix.Choice(means, [1, 3])), axis=1)
    assert_allclose(found, -special.logsumexp(logs, axis=1, b=[0.25, 0.75]))


def test_data_far_from_the_prior_get_advice_that_can_be_followed():
    with pytest.raises(cmix.ConvergenceError, match=r"averages 1e\+09; give a smooth prior"):
        length([1e9], codes.NormalMean(1), Bayes(stats.uniform(1, 3)))


def test_a_binomial_prior_on_the_unit_interval_is_on_the_probability():
    model = codes.Binomial(10)
    for prior in stats.beta(2, 3), stats.beta(2, 3, scale=10), Disguised(stats.beta(2, 3)):
        assert_allclose(length([7], model, Bayes(prior)), -stats.betabinom.logpmf(7, 10, 2, 3))


@pytest.mark.parametrize(
    ("model", "letters", "size", "prior"),
    [
        (codes.Bernoulli(), 2, 9, stats.beta(2, 0.3)),
        (codes.Binomial(3), 4, 5, stats.triang(0.3, scale=3)),
        (codes.Categorical(2), 2, 6, stats.dirichlet([1, 2])),
        (codes.Categorical(5), 5, 5, stats.dirichlet([1, 2, 0.1, 4, 3])),
    ],
    ids=name,
)
def test_kraft_sums_over_finite_alphabets(model, letters, size, prior):
    x = sequences(letters, size)
    complete = [Prequential(), Prequential(n0=0.3), Bayes(), Bayes(prior), NML(), TwoPart()]
    if isinstance(model, codes.Binomial):
        complete += [NML((0.21, 0.7)), NML((0.41, 0.42)), NML((0, 1))]
    for code in complete:
        atol = 1e-7 if isinstance(model, codes.Binomial) and not code.is_cheap(model) else 1e-12
        assert_allclose(np.exp(-length(x, model, code, axis=1)).sum(), 1, rtol=0, atol=atol)
    total = np.exp(-length(x, model, Prequential(skip=2), axis=1)).sum()
    assert_allclose(total, letters**2, rtol=1e-12)


@pytest.mark.parametrize(
    ("model", "prior"),
    [
        (codes.Poisson(), stats.gamma(2)),
        (codes.Geometric(), stats.betaprime(1, 30)),
        (codes.NegativeBinomial(7.5), stats.betaprime(2, 30, scale=7.5)),
    ],
    ids=name,
)
def test_kraft_sums_over_counts(model, prior):
    x = sequences(90, 3)
    for code in Prequential(n0=50), Bayes(prior), NML((0, 1.5)), NML((0.4, 2)):
        assert_allclose(np.exp(-length(x, model, code, axis=1)).sum(), 1, rtol=1e-10)


def test_jeffreys_given_the_first_outcome_is_a_code_for_the_rest():
    x = np.insert(sequences(200, 2), 0, 3, axis=1)
    assert_allclose(np.exp(-length(x, codes.Poisson(), axis=1)).sum(), 1 / (4 * 5), rtol=1e-12)


@pytest.mark.parametrize("code", [Bayes(), Bayes(asymptotic=True)], ids=name)
@pytest.mark.parametrize(("model", "source", "prior", "ends"), CASES[2:], ids=name)
def test_the_first_outcome_has_a_proper_law(model, source, prior, ends, code):
    if model.outcomes.whole:
        total, expected = np.exp(-length(np.arange(9999)[:, None], model, code, 1)).sum(), 0.9999
    else:
        low = model.outcomes.low if model.outcomes.low >= 0 else -np.inf
        total = integrate.quad(lambda z: math.exp(-length([z], model, code)), low, np.inf)[0]
        expected = 1 / 3 if isinstance(model, codes.Pareto) else 1  # the rest lies below its scale
    assert_allclose(total, expected, rtol=1e-8)


def test_lengths_under_proper_and_improper_priors_compare():
    x = np.random.default_rng(0).binomial(10, 0.5, (4000, 10))
    right, wrong = (length(x, model, axis=1) for model in (codes.Binomial(10), codes.Poisson()))
    assert (wrong < right).mean() < 0.1
    assert_allclose(wrong[:5], [length(row, codes.Poisson()) for row in x[:5]], rtol=1e-12)


@pytest.mark.parametrize(("model", "source", "prior", "ends"), CASES[5:], ids=name)
def test_the_default_start_of_real_outcomes_is_the_first(model, source, prior, ends):
    x = source.rvs((3, 12), random_state=0)
    expected = [
        oracle.prequential(model, row, oracle.average(model, row[:1]), 2.5, skip=1) for row in x
    ]
    found = length(np.insert(x, 0, np.nan, axis=1), model, Prequential(n0=2.5), axis=1)
    assert_allclose(found - length(x[:, :1], model, axis=1), np.array(expected, float), rtol=1e-12)


@pytest.mark.parametrize(("model", "source", "prior", "ends"), CASES[5:], ids=name)
def test_nml_densities_integrate_to_one(model, source, prior, ends):
    low = max(model.outcomes.low, -200) if not isinstance(model, codes.Pareto) else 0
    edges = ends
    if isinstance(model, codes.NormalVariance):
        edges = [1 + side * math.sqrt(end) for end in ends for side in (-1, 1)]

    def density(u):
        z, stretch = (2 * math.exp(u),) * 2 if isinstance(model, codes.Pareto) else (u, 1)
        return math.exp(-length([z], model, NML(ends))) * stretch

    assert_allclose(integrate.quad(density, low, 300, points=edges, limit=200)[0], 1, rtol=1e-8)


@every_model
def test_asymptotic_lengths_approach_exact_ones(model, source, prior, ends):
    x = source.rvs(400_000, random_state=5)
    for kind, argument in (Bayes, None), (Bayes, prior), (NML, ends):
        exact, rough = (length(x, model, kind(argument, asymptotic=a)) for a in (False, True))
        assert abs(exact - rough) < (0.01 if kind is NML else 1e-3)


def test_categorical_against_dirichlet_multinomial():
    x, model, alpha = np.tile([0, 2, 2, 1, 2], 40_000), codes.Categorical(3), [1, 2, 0.5]
    counts = np.bincount(x)
    orders = special.gammaln(x.size + 1) - special.gammaln(counts + 1).sum()
    expected = orders - stats.dirichlet_multinomial.logpmf(counts, alpha, x.size)
    assert_allclose(length(x, model, Bayes(stats.dirichlet(alpha))), expected, rtol=1e-12)
    assert_allclose(length(x, model, Prequential(np.divide(alpha, 3.5), 3.5)), expected, rtol=1e-12)
    for code in Bayes, NML, lambda **how: Bayes(stats.dirichlet(alpha), **how):
        assert 0 < abs(length(x, model, code()) - length(x, model, code(asymptotic=True))) < 0.01


def test_known_normalisers():
    assert_allclose(math.exp(length([0] * 10, codes.Bernoulli(), NML())), 4.66021568)
    assert_allclose(math.exp(length([0] * 6, codes.Categorical(4), NML())), 21.0987654321)


@pytest.mark.parametrize("size", [8000, 8193, 10**5, 10**9, 10**14])
def test_long_bernoulli_normalisers(size):
    n = mp.mpf(size)  # Ramanujan's expansion
    series = 1 + 1 / (12 * n) + 1 / (288 * n**2) - 139 / (51840 * n**3)
    expected = mp.sqrt(mp.pi * n / 2) * series + mp.mpf(2) / 3 - 4 / (135 * n) + 8 / (2835 * n**2)
    assert_allclose(length([0], codes.Binomial(size), NML()), float(mp.log(expected)), rtol=1e-14)


def test_long_restricted_normalisers():
    size, totals = 3000, np.arange(60_000)
    means = np.clip(totals / size, 0.001, 12)
    for model, masses in [
        (codes.Poisson(), stats.poisson.pmf(totals, size * means)),
        (codes.Geometric(), stats.nbinom.pmf(totals, size, 1 / (1 + means))),
    ]:
        assert_allclose(model.log_normaliser(size, 0.001, 12), math.log(masses.sum()), rtol=1e-11)


@pytest.mark.parametrize(
    ("model", "x", "cell", "rank"),
    [
        (codes.Poisson(), [0, 0], (0, 1), 1),
        (codes.Poisson(), [3, 5], (2, 4), 3),
        (codes.Geometric(), [4, 5], (4, 8), 4),
        (codes.Exponential(), [0.1, 0.3], (0.125, 0.25), 5),
        (codes.Exponential(), [1, 2], (1, 2), 2),
        (codes.NormalMean(4), [-1, 2], (-2, 2), 1),
        (codes.NormalMean(4), [-5, -6], (-8, -4), 5),
    ],
    ids=name,
)
def test_two_part_names_an_octave(model, x, cell, rank):
    expected = length(x, model, NML(cell, asymptotic=True)) + math.log(rank * (rank + 1))
    assert_allclose(length(x, model, TwoPart()), expected, rtol=1e-13)


@pytest.mark.parametrize(
    ("model", "centre", "spread"),
    [
        (codes.Poisson(), 10**14, 10**7),
        (codes.Binomial(10**15), 10**14, 10**7),
        (codes.Geometric(), 10**14, 10**13),
        (codes.NegativeBinomial(1e13), 10**13, 10**6),
        (codes.Gamma(1e12), 1e6, 1.0),
        (codes.NormalMean(1), 1e9, 1.0),
        (codes.Pareto(1e9), 1e9 + 9, 1.0),
    ],
    ids=name,
)
def test_large_values_keep_their_digits(model, centre, spread):
    x = centre + spread * np.array([0, 1, -2, 3, 1, -1, -2])
    with mp.workdps(60):
        mean = oracle.average(model, x)
        shortest = float(oracle.length_at(model, x, mean))
        plugin = float(oracle.prequential(model, x, float(mean), 1))
    assert_allclose(length(x, model, BIC()), shortest + math.log(7) / 2, rtol=1e-12)
    assert_allclose(length(x, model, Prequential(float(mean))), plugin, rtol=1e-7)
    rough = length(x, model, Bayes(asymptotic=True))
    assert abs(length(x, model) - rough) < 0.02


@every_model
def test_slices_missing_values_and_threads(model, source, prior, ends):
    rng = np.random.default_rng(6)
    x = source.rvs((3, 70_000), random_state=rng).astype(float)
    x[rng.random(x.shape) < 0.1] = np.nan
    x[1, :69_990] = x[2, :3] = np.nan
    for code in all_codes(prior, ends):
        expected = [length(row[row == row], model, code) for row in x]
        with cmix.threads(1):
            alone = length(x, model, code, axis=1)
        with cmix.threads(2):
            assert_array_equal(length(x, model, code, axis=1), alone)
        assert_allclose(alone, expected, rtol=1e-12)
        assert_allclose(length(x.T.copy(), model, code, axis=0), expected, rtol=1e-12)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", ">u2", "i4", "u4", "u8", "f2", "f4", "O"])
@pytest.mark.parametrize("size", [30, 9000])
def test_any_dtype_and_strides(dtype, size):
    x = np.random.default_rng(7).integers(0, 2 if dtype == "?" else 100, size)
    for model in codes.Poisson(), codes.NormalMean(3), codes.Categorical(100):
        for code in Prequential(), Bayes():
            for step in 1, -3:
                found = length(x.astype(dtype)[::step], model, code)
                assert_allclose(found, length(x[::step].copy(), model, code), rtol=1e-13)


def test_all_axes_read_in_c_order():
    x = np.random.default_rng(8).poisson(4, (5, 6, 7)).astype(float)
    for first in 2, np.nan:
        x[0, 0, 0] = first
        for code in Prequential(), Bayes():
            found = length(np.asfortranarray(x), codes.Poisson(), code)
            assert_allclose(found, length(x.ravel(), codes.Poisson(), code))
    found = length(np.ma.masked_invalid(x), codes.Poisson(), axis=(0, 2))
    assert_allclose(found, [length(x[:, j], codes.Poisson()) for j in range(6)])


@pytest.mark.parametrize("outlier", [4, 23, 24, 500, 10**9])
def test_long_counts_with_a_value_that_a_sample_misses(outlier):
    x = np.random.default_rng(9).poisson(2, 50_000)
    x[1] = outlier
    expected = -cmix.special.poisson_logpmf(x, x.mean()).sum() + math.log(x.size) / 2
    assert_allclose(length(x, codes.Poisson(), BIC()), expected, rtol=1e-12)


@every_model
def test_empty_and_constant_data(model, source, prior, ends):
    for code in all_codes(prior, ends):
        assert length([], model, code) == length([np.nan], model, code) == 0
        assert length(np.empty((0, 3)), model, code, axis=1).shape == (0,)
        assert_array_equal(length(np.empty((2, 0)), model, code, axis=1), [0, 0])
        assert np.isfinite(length([source.ppf(0.9)] * 5, model, code))


def test_a_faint_fake_outcome_still_allows_a_surprise():
    found = length([1] * 50 + [0], codes.Bernoulli(), Prequential(n0=1e-20))
    assert_allclose(found, math.log(2 * 50 / 0.5e-20), rtol=1e-13)


def test_all_zero_data():
    zeros = np.zeros(10**5, int)
    assert_allclose(length(zeros, codes.Poisson()), math.log(4 * zeros.size) / 2, rtol=1e-13)
    assert_allclose(length(zeros, codes.Geometric(), BIC()), math.log(zeros.size) / 2, rtol=1e-15)
    model = codes.Exponential()
    assert_allclose(length([0, 0], model, Prequential()), math.log(1 / 2))
    assert_allclose(length([0, 0], model, Bayes(stats.invgamma(2, scale=3))), -math.log(6 / 9))
    normaliser = 1 + 4 * math.exp(-2) * math.log(8)
    assert_allclose(length([0, 0], model, NML((0.5, 4))), math.log(normaliser / 4))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(0, 10**6), min_size=1, max_size=20), st.floats(0.1, 20), st.data())
def test_complete_codes_never_beat_hindsight_and_ignore_order(x, r, data):
    model = codes.NegativeBinomial(r)
    shortest = length(x, model, BIC()) - math.log(len(x)) / 2
    shuffled = data.draw(st.permutations(x))
    for code in Bayes(stats.betaprime(1, 2, scale=r)), NML((0, 100)):
        assert length(x, model, code) > shortest
        assert_allclose(length(shuffled, model, code), length(x, model, code), rtol=1e-12)


@pytest.mark.parametrize(
    "model", [codes.Exponential(), codes.Gamma(2), codes.NormalMean(2), codes.NormalVariance(0.3)]
)
def test_long_rows_read_in_place_equal_strided_ones(model):
    x = np.random.default_rng(0).exponential(size=(3, 5000))
    x[1, 2000] = np.nan
    strided = np.asfortranarray(x)
    assert_allclose(codes.length(x, model, axis=1), codes.length(strided, model, axis=1), 1e-13)
    x[2, 1500] = -np.inf
    with pytest.raises(ValueError, match=r"x\[2, 1500\] is -inf"):
        codes.length(x, model, axis=1)
