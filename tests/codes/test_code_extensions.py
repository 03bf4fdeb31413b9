"""Users' estimators and models, bits, and the fourth derivative of the divergence."""

import pickle
from dataclasses import dataclass

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

from cmix import codes, domains, regret

COUNTS = np.array([3, 0, 7, np.nan, 4, 0, 1, 12, 2])
SEEN = COUNTS[~np.isnan(COUNTS)]


def add_half(n, total):
    return (total + 0.5) / (n + 2)


def add_half_of_past(past):
    return (past.sum() + 0.5) / (len(past) + 2)


def robust(past):
    return 0.5 + np.median(past)


def test_an_estimator_codes_each_outcome_from_those_before():
    means = [robust(SEEN[:i]) for i in range(2, len(SEEN))]
    code = codes.Prequential(estimator=robust, skip=2)
    poisson = -stats.poisson.logpmf(SEEN[2:], means).sum()
    geometric = -stats.geom.logpmf(SEEN[2:] + 1, 1 / (1 + np.array(means))).sum()
    assert_allclose(codes.length(COUNTS, codes.Poisson(), code), poisson)
    chosen = codes.select(COUNTS, [codes.Poisson(), codes.Geometric(), codes.Bernoulli()], code)
    assert_allclose(chosen.lengths, [poisson, geometric, np.inf])
    assert pickle.loads(pickle.dumps(chosen)).codes[0] == code


@pytest.mark.parametrize("estimator", [add_half, add_half_of_past])
@pytest.mark.parametrize("model", [codes.Bernoulli(), codes.Poisson(), codes.NormalVariance(3)])
@pytest.mark.parametrize("skip", [0, 3, 50])
def test_an_estimator_agrees_with_the_kernel_that_it_imitates(estimator, model, skip):
    rng = np.random.default_rng(0)
    rows = np.where(rng.random((5, 40)) < 0.2, np.nan, rng.integers(0, 2, (5, 40)))
    assert_allclose(
        codes.length(rows, model, codes.Prequential(estimator=estimator, skip=skip), axis=1),
        codes.length(rows, model, codes.Prequential(0.25, 2, skip), axis=1),
    )


def test_an_estimator_carries_its_totals_through_a_long_sequence():
    x = np.random.default_rng(1).poisson(3, 150_000)
    means = add_half(np.arange(x.size), x.cumsum() - x)
    found = codes.length(x, codes.Poisson(), codes.Prequential(estimator=add_half))
    assert_allclose(found, -stats.poisson.logpmf(x, means).sum(), rtol=1e-12)


@pytest.mark.parametrize("kind", ["redundancy", "regret", "risk"])
@pytest.mark.parametrize(
    ("model", "source"), [(codes.Poisson(), stats.nbinom(1, 0.2)), (codes.Gamma(2), stats.expon())]
)
def test_redundancy_takes_both_forms_of_estimator(kind, model, source):
    def curve(code, runs=None):
        return codes.redundancy(model, code, source, [2, 5, 20], kind, runs, 0)

    expected = curve(codes.Prequential(0.25, 2, 3)).mean
    assert_allclose(curve(codes.Prequential(estimator=add_half, skip=3)).mean, expected, rtol=1e-7)
    for estimator in add_half, add_half_of_past:
        found = curve(codes.Prequential(estimator=estimator, skip=3), 500)
        assert (abs(found.mean - expected) <= 4 * found.stderr).all()


def test_exact_redundancy_assumes_no_smoothness_of_an_estimator():
    def hodges(n, total):  # 0 at odd n, and wherever the average is small
        return np.where((n % 2 == 0) & (abs(total) > n**0.75), total / n, 0)

    mean, n = 0.3, np.arange(2, 140, 2)
    low, high = ((side * n**-0.25 - mean) * np.sqrt(n) for side in (-1, 1))
    inside = special.ndtr(high) - special.ndtr(low)
    outside = 1 - inside + high * stats.norm.pdf(high) - low * stats.norm.pdf(low)
    expected = ((mean**2 * inside + outside / n).sum() + 71 * mean**2) / 2
    code = codes.Prequential(estimator=hodges)
    found = codes.redundancy(codes.NormalMean(1), code, stats.norm(mean), 140)
    assert_allclose(found.total, expected, rtol=1e-8)


def test_a_checkpoint_tells_estimators_of_one_name_apart(tmp_path):
    def study(fake):
        code = codes.Prequential(estimator=lambda n, total: (total + fake) / (n + 1))
        keywords = {"runs": 50, "rng": 0, "checkpoint": tmp_path / "study.json"}
        return codes.redundancy(codes.Poisson(), code, stats.poisson(2), 9, **keywords)

    assert_array_equal(study(1).mean, study(1).mean)
    with pytest.raises(ValueError, match="another study"):
        study(2)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"estimator": 3}, TypeError, "must be a function"),
        ({"estimator": lambda a, b: a}, TypeError, r"of \(n, total\)"),
        ({"estimator": add_half, "x0": 2}, ValueError, "leave those out"),
        ({"estimator": lambda n, total: total / n}, ValueError, "nan after 0 outcome.*skip"),
        ({"estimator": np.min, "skip": 1}, ValueError, "gives 0 after 2 outcome"),
        ({"estimator": lambda past: past, "skip": 7}, ValueError, "one number"),
        ({"estimator": lambda n, total: n[:2]}, ValueError, "one mean for each"),
        ({"estimator": lambda past: past.sort()}, ValueError, "read-only"),
    ],
)
def test_bad_estimators(keywords, error, message):
    with pytest.raises(error, match=message):
        codes.length(COUNTS, codes.Poisson(), codes.Prequential(**keywords))


def test_sums_that_an_estimator_cannot_have_are_refused():
    for estimator, length in (robust, 5), (add_half, 10**6):
        code = codes.Prequential(estimator=estimator)
        with pytest.raises(ValueError, match="runs="):
            codes.redundancy(codes.Poisson(), code, stats.poisson(2), length)


def test_lengths_in_bits():
    fair, flips = codes.Bayes(0.5), [0, 1, 1, 0, 1]
    assert_allclose(codes.length(flips, codes.Bernoulli(), fair, unit="bits"), 5)
    chosen = codes.select(flips, [codes.Bernoulli()], fair, unit="bits")
    assert_allclose(chosen.lengths, 5)
    assert "in bits" in repr(pickle.loads(pickle.dumps(chosen)))
    study = codes.Bernoulli(), fair, stats.bernoulli(0.25), 8
    gap = 1 - stats.entropy([1, 3], base=2)
    assert_allclose(codes.redundancy(*study, unit="bits").mean, gap)
    bits, nats = (codes.redundancy(*study, runs=9, rng=0, unit=u) for u in ("bits", "nats"))
    assert_allclose([bits.mean, bits.stderr], np.array([nats.mean, nats.stderr]) / np.log(2))
    with pytest.raises(ValueError, match="unit = "):
        regret.merge([bits, nats])
    with pytest.raises(ValueError, match='"nats" or "bits"'):
        codes.length(flips, codes.Bernoulli(), unit="bytes")


class OwnPoisson(codes.ExponentialFamily):
    outcomes = domains.COUNTS

    def logpdf(self, z, mean):
        return stats.poisson.logpmf(z, mean)

    def variance_at(self, mean):
        return mean

    def divergence(self, mean, other):
        return special.kl_div(mean, other)

    def arc(self, mean):
        return 2 * np.sqrt(mean)


class OwnBernoulli(codes.ExponentialFamily):
    outcomes = domains.letters(2)

    def logpdf(self, z, mean):
        return stats.bernoulli.logpmf(z, mean)

    def variance_at(self, mean):
        return mean * (1 - mean)

    def divergence(self, mean, other):
        return special.rel_entr(mean, other) + special.rel_entr(1 - mean, 1 - other)

    def arc(self, mean):
        return 2 * np.arcsin(np.sqrt(mean))


class OwnNormal(codes.ExponentialFamily):
    outcomes = domains.REALS

    def logpdf(self, z, mean):
        return stats.norm.logpdf(z, mean, 2)

    def variance_at(self, mean):
        return 4.0

    def divergence(self, mean, other):
        return (mean - other) ** 2 / 8


@dataclass(frozen=True)
class Rayleigh(codes.ExponentialFamily):
    outcomes = domains.POSITIVE

    def statistic(self, z):
        return z**2

    def logpdf(self, z, mean):
        return stats.rayleigh.logpdf(z, scale=np.sqrt(mean / 2))

    def variance_at(self, mean):
        return mean**2

    def divergence(self, mean, other):
        return mean / other - 1 - np.log(mean / other)


@pytest.mark.parametrize(
    "code", [codes.Bayes(), codes.Bayes(stats.beta(2, 3)), codes.Prequential(), codes.BIC()]
)
@pytest.mark.parametrize(
    ("own", "built_in"),
    [
        (OwnPoisson(), codes.Poisson()),
        (OwnBernoulli(), codes.Bernoulli()),
        (OwnNormal(), codes.NormalMean(4)),
    ],
)
def test_a_users_model_agrees_with_its_built_in_twin(own, built_in, code):
    rows = np.minimum([COUNTS, 0 * COUNTS, COUNTS[::-1] + 5], own.outcomes.high)
    assert_allclose(*(codes.length(rows, m, code, axis=1) for m in (own, built_in)), rtol=1e-7)


@pytest.mark.parametrize(
    "code", [codes.Bayes(), codes.TwoPart(), codes.NML((1, 9), asymptotic=True)]
)
def test_a_users_model_on_long_sequences_of_large_counts(code):
    x = np.random.default_rng(2).poisson(1000, 100_000)
    chosen = codes.select(x, [OwnPoisson(), codes.Poisson()], code)
    assert_allclose(*chosen.lengths, rtol=1e-11)


def test_a_users_statistic_is_what_sources_are_measured_by():
    source = stats.rayleigh(scale=3)  # whose square is exponential, with mean 18
    assert_allclose(codes.slope(Rayleigh(), source), 1, rtol=1e-6)
    for code in codes.Bayes(), codes.Prequential():
        found = codes.redundancy(Rayleigh(), code, source, 10, runs=400, rng=0)
        expected = codes.redundancy(codes.Exponential(), code, stats.expon(scale=18), 10)
        assert abs(found.mean - expected.mean) < 4 * found.stderr
    with pytest.raises(ValueError, match="runs="):
        codes.redundancy(Rayleigh(), codes.BIC(), stats.gamma(2), 10)
    z = np.array([1.5, 0.2, 4.0])

    def evidence(z):
        return integrate.quad(lambda m: np.exp(Rayleigh().logpdf(z, m).sum()) / m, 0, np.inf)[0]

    found = codes.select(z, [Rayleigh()]).lengths
    assert_allclose(found, np.log(evidence(z[:1]) / evidence(z)), rtol=1e-6)


def test_a_users_model_is_told_what_it_lacks_or_gets_wrong():
    class Wrong(OwnPoisson):
        def variance_at(self, mean):
            return mean**2

    with pytest.raises(ValueError, match="one of the two formulas is wrong"):
        codes.length(COUNTS, Wrong())
    with pytest.raises(TypeError, match="must define arc"):
        codes.length([1.0], Rayleigh(), codes.TwoPart())
    with pytest.raises(TypeError, match="must define outcomes"):
        codes.length([1.0], codes.ExponentialFamily())
    with pytest.raises(ValueError, match=r"x\[1\]"):
        codes.length([1, 2.5], OwnPoisson())


def test_a_users_density_must_belong_to_its_statistic_and_range():
    class Unsquared(Rayleigh):
        statistic = codes.ExponentialFamily.statistic

    class LogNormal(OwnNormal):
        outcomes = domains.POSITIVE

        def statistic(self, z):
            return np.log(z)

        def logpdf(self, z, mean):
            return stats.lognorm.logpdf(z, 2, scale=np.exp(mean))

    with pytest.raises(ValueError, match="write statistic"):
        codes.length([1.0, 2.0], Unsquared())
    z = np.array([0.5, 3.0, 9.0])
    with pytest.raises(ValueError, match=r"set LogNormal\.means"):
        codes.length(z, LogNormal())
    LogNormal.means = -np.inf, np.inf
    expected = codes.length(np.log(z), codes.NormalMean(4), codes.BIC()) + np.log(z).sum()
    assert_allclose(codes.length(z, LogNormal(), codes.BIC()), expected)


def test_slips_with_an_estimator_name_their_mend():
    with pytest.raises(TypeError, match="estimator="):
        codes.Prequential(np.mean)
    code = codes.Prequential(estimator=lambda n, total: total / n if n else 1)
    with pytest.raises(ValueError, match="as arrays"):
        codes.length(COUNTS, codes.Poisson(), code)


LN = mpmath.log


@pytest.mark.parametrize(
    ("models", "cross_entropy"),
    [
        ([codes.Poisson(), OwnPoisson()], lambda a, m: m - a * LN(m)),
        ([codes.Bernoulli(), OwnBernoulli()], lambda a, m: -a * LN(m) - (1 - a) * LN(1 - m)),
        ([codes.Binomial(5)], lambda a, m: -a * LN(m) - (5 - a) * LN(5 - m)),
        ([codes.Geometric()], lambda a, m: (a + 1) * LN(1 + m) - a * LN(m)),
        ([codes.NegativeBinomial(2.5)], lambda a, m: (a + 2.5) * LN(2.5 + m) - a * LN(m)),
        ([codes.Exponential(), codes.Pareto(2), Rayleigh()], lambda a, m: LN(m) + a / m),
        ([codes.Gamma(3)], lambda a, m: 3 * (LN(m) + a / m)),
        ([codes.NormalVariance(1)], lambda a, m: (LN(m) + a / m) / 2),
        ([codes.NormalMean(4), OwnNormal()], lambda a, m: (a - m) ** 2 / 8),
    ],
)
def test_the_fourth_derivative_of_the_divergence(models, cross_entropy):
    others = [0.01, 0.3, 0.9]
    with mpmath.workdps(40):
        mean = mpmath.mpf(0.375)
        expected = [float(mpmath.diff(lambda m: cross_entropy(mean, m), at, 4)) for at in others]
    for model in models:
        assert_allclose(model.fourth_derivative(0.375, others), expected, rtol=1e-7, atol=1e-9)
        assert np.isnan(model.fourth_derivative(0.375, model.means[0]))
