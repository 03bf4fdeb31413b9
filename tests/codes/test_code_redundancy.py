"""Redundancy, regret and risk: against a table, enumeration, closed forms and simulation."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from code_oracles import CASES, name
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from cmix import codes
from cmix.codes import BIC, NML, Bayes, Prequential, TwoPart, length, redundancy, slope

POISSON, GEOMETRIC = codes.Poisson(), codes.Geometric()
SOURCES = {"poisson": stats.poisson(4), "geometric": stats.nbinom(1, 0.2)}
CONJUGATE = {POISSON: stats.gamma(1), GEOMETRIC: stats.betaprime(1, 2)}

# At n = 10, 100, 1000 and 10000, from an independent implementation.
REDUNDANCIES = {
    (POISSON, "geometric"): [
        [8.933076785467508, 14.86955015434145, 20.644525069441944, 26.40284355379623],
        [1.007993411770178, 2.1866302249835576, 3.3413969901621106, 4.493044897885573],
        [0.8104189425425279, 1.932835464749279, 3.081223103404424, 4.232225037856601],
    ],
    (GEOMETRIC, "poisson"): [
        [1.5349112962803257, 1.8018771295734521, 2.0357956385817384, 2.2664200131432106],
        [2.710097787602464, 3.914589656379624, 5.071599505970333, 6.223468027548136],
        [1.2403641505299026, 2.400401184336693, 3.5525648590363104, 4.703944484328753],
    ],
    (POISSON, "poisson"): [
        [4.509260895927754, 5.768157731668897, 6.930482607470981, 8.082881102320453],
        [2.949034452033689, 4.1807906459289805, 5.340813594333336, 6.492986563925292],
        [1.162846898248833, 2.31510402729349, 3.4664905828211077, 4.617792506907279],
    ],
    (GEOMETRIC, "geometric"): [
        [3.1523343023304715, 4.46699215596186, 5.634200271082339, 6.787079602450749],
        [2.25306161334644, 3.508419092892602, 4.670977997961628, 5.823405832464573],
        [1.2127247153326715, 2.379277138541863, 3.5320890688520157, 4.683533496646784],
    ],
}


@pytest.mark.parametrize(("model", "source"), REDUNDANCIES, ids=str)
def test_reference_table(model, source):
    three = Prequential(x0=1, n0=1), Bayes(CONJUGATE[model]), Bayes()
    for code, expected in zip(three, REDUNDANCIES[model, source], strict=True):
        curve = redundancy(model, code, SOURCES[source], [10, 100, 1000, 10_000])
        assert_allclose(curve.total, expected, rtol=1e-6)
        assert not curve.stderr.any()


@pytest.mark.parametrize(
    ("model", "source", "c"),
    [
        (POISSON, SOURCES["geometric"], 5),
        (POISSON, SOURCES["poisson"], 1),
        (GEOMETRIC, SOURCES["poisson"], 0.2),
        (codes.Binomial(4), stats.randint(0, 5), 2),
        (codes.Exponential(), stats.gamma(4), 0.25),
        (codes.NormalMean(1), stats.laplace(), 2),
        (codes.NormalVariance(0), stats.norm(0, 3), 1),
        (codes.Pareto(2), stats.pareto(0.5, scale=2), 1),
    ],
    ids=name,
)
def test_the_plugin_grows_with_c_and_bayes_does_not(model, source, c):
    assert_allclose(slope(model, source), c, rtol=1e-8)
    lengths = [10**5, 10**6]
    for code, expected in (Prequential(), c / 2), (Bayes(), 0.5):
        totals = redundancy(model, code, source, lengths).total
        assert_allclose(np.polyfit(np.log(lengths), totals, 1)[0], expected, rtol=1e-3)


def test_slopes():
    assert_allclose(slope(codes.NormalVariance(0), stats.laplace()), 2.5)
    assert_allclose(slope(codes.NormalVariance(0), stats.t(9)), (3 + 6 / 5 - 1) / 2)
    assert_allclose(slope(codes.Exponential(), stats.lognorm(2)), math.expm1(4))
    assert_allclose(slope(POISSON, stats.geom(0.2, loc=-1)), 5)
    assert slope(codes.Categorical(5), stats.binom(3, 0.5)) == 3


@pytest.mark.parametrize(
    ("model", "no_fourth", "no_second"),
    [
        (codes.NormalMean(1), stats.t(4), stats.t(2)),
        (codes.NormalVariance(0), stats.t(8), stats.t(3)),
        (codes.Exponential(), stats.pareto(3.5), stats.lomax(1.5)),
        (POISSON, stats.zipf(5), stats.yulesimon(2)),
    ],
    ids=name,
)
def test_slope_says_when_moments_are_lacking(model, no_fourth, no_second):
    with pytest.warns(UserWarning, match="no fourth moment, which Condition 1"):
        assert 0 < slope(model, no_fourth) < math.inf
    with pytest.raises(ValueError, match="no finite variance"):
        slope(model, no_second)


@pytest.mark.parametrize("model", [POISSON, codes.Binomial(2), codes.Categorical(3)], ids=name)
@pytest.mark.parametrize("code", [Prequential(), Prequential(skip=2), Bayes(), TwoPart()], ids=name)
def test_exact_sums_equal_enumeration(model, code):
    shares, uncoded = np.array([0.5, 0.1, 0.4]), code.uncoded(model)
    source = stats.rv_discrete(values=([0, 1, 2], shares))
    letters = isinstance(model, codes.Categorical)
    nearest = {POISSON: stats.poisson(0.9), codes.Binomial(2): stats.binom(2, 0.45)}
    nearest = source if letters else nearest[model]

    def enumerated(size, kind="redundancy"):
        x = np.array(list(itertools.product(range(3), repeat=size)))
        rival = -nearest.logpmf(x[:, uncoded:]).sum(axis=1)
        if kind == "regret":
            penalty = model.dimension * math.log(size - uncoded) / 2
            rival = length(x[:, uncoded:], model, BIC(), axis=1) - penalty
        first = length(x[:, :1], model, code, axis=1) if code.needs_first(model) else 0
        return shares[x].prod(axis=1) @ (length(x, model, code, axis=1) - first - rival)

    for kind in "redundancy", "regret":
        exact = redundancy(model, code, source, [6, 3], kind)
        assert_allclose(exact.total, [enumerated(6, kind), enumerated(3, kind)], rtol=1e-11)
        sampled = redundancy(model, code, source, [6, 3], kind, runs=20_000, rng=0)
        assert (abs(sampled.mean - exact.mean) <= 4 * sampled.stderr + 1e-12).all()
    if code != TwoPart():
        expected = enumerated(6) - enumerated(5)
        assert_allclose(redundancy(model, code, source, 5, "risk").mean, expected, rtol=1e-10)
        sampled = redundancy(model, code, source, 5, "risk", runs=20_000, rng=0)
        assert abs(sampled.mean - expected) < 4 * sampled.stderr


@pytest.mark.parametrize(("model", "source", "prior", "ends"), CASES, ids=name)
def test_exact_sums_equal_the_average_of_lengths(model, source, prior, ends):
    x = source.rvs((20_000, 12), random_state=0)
    mean = {codes.NormalVariance: 9, codes.Pareto: 1 / 3}.get(type(model), source.mean())
    nearest = length(x, model, Bayes(mean), axis=1)
    for code in Prequential(0.7), Bayes(prior), NML(ends), TwoPart(), BIC():
        excess = length(x, model, code, axis=1) - nearest
        exact = redundancy(model, code, source, 12).total
        assert abs(exact - excess.mean()) < 4 * stats.sem(excess)
        sampled = redundancy(model, code, source, 12, runs=5000, rng=1)
        assert abs(exact - sampled.total) < 4 * 12 * sampled.stderr


@pytest.mark.parametrize("code", [Prequential(), Bayes()], ids=name)
def test_redundancy_does_not_depend_on_the_unit(code):
    days, hours = (redundancy(codes.Gamma(2), code, stats.expon(0, u), 50) for u in (1, 24))
    assert_allclose(days.total, hours.total, rtol=1e-9)


def test_closed_forms():
    i = np.arange(100_000)
    risks = (9 * i + 4 * (1 - 3) ** 2) / (i + 2) ** 2 / (2 * 5)
    lengths = np.array([1, 63, 64, 65, 129, 5000, 100_000])
    curve = redundancy(codes.NormalMean(5), Prequential(x0=1, n0=2), stats.norm(3, 3), lengths)
    assert_allclose(curve.total, risks.cumsum()[lengths - 1], rtol=1e-10)
    # Jeffreys' code for exponential data, whose total is gamma.
    n = np.array([2, 50, 5000])
    expected = n * special.digamma(n) - special.gammaln(n) - special.digamma(1) - (n - 1)
    curve = redundancy(codes.Exponential(), Bayes(), stats.expon(scale=7), n)
    assert_allclose(curve.total, expected, rtol=1e-9)


def test_rare_events_interpolate_exactly():
    i, k = np.arange(3000)[:, None], np.arange(40)
    divergence = special.kl_div(1e-3, (1 + k) / (1 + i))
    expected = (stats.binom.pmf(k, i, 1e-3) * divergence).sum()
    curve = redundancy(POISSON, Prequential(), stats.bernoulli(1e-3), 3000)
    assert_allclose(curve.total, expected, rtol=1e-9)


def test_regret_exceeds_redundancy_by_half_c():
    arguments = POISSON, Prequential(), SOURCES["geometric"], 10_000
    gap = redundancy(*arguments, "regret").total - redundancy(*arguments).total
    assert_allclose(gap, 2.49997, rtol=1e-5)


def test_one_seed_gives_one_curve_whatever_runs_it(tmp_path):
    arguments = codes.Exponential(), Prequential(), stats.lognorm(0.5), [10, 3000]
    plain = redundancy(*arguments, runs=800, rng=3)
    saved = {"runs": 800, "checkpoint": tmp_path / "runs.json"}
    with ThreadPoolExecutor(2) as pool:
        assert_array_equal(redundancy(*arguments, rng=3, executor=pool, **saved).mean, plain.mean)
    assert_array_equal(redundancy(*arguments, **saved).mean, plain.mean)
    with pytest.raises(ValueError, match="another study"):
        redundancy(*arguments[:2], stats.lognorm(0.6), arguments[3], **saved)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((POISSON, Bayes(), stats.expon(), 5), "cannot code"),
        ((GEOMETRIC, Bayes(), stats.poisson(4, loc=-1), 5), "cannot code"),
        ((codes.Bernoulli(), Bayes(), stats.bernoulli(1), 5), "strictly between"),
        ((codes.NormalMean(1), Bayes(), stats.cauchy(), 5), "has no mean"),
        ((codes.Exponential(), Bayes(), stats.lognorm(1), 5), "give runs="),
        ((codes.Exponential(), Bayes(), stats.poisson(1), 5), "outcome is 0"),
        ((POISSON, Prequential(), stats.poisson(4), 10**14), "give runs="),
        ((POISSON, BIC(), stats.poisson(4), 5, "risk"), "predicts the next outcome"),
        ((codes.Categorical(10**5), Bayes(), stats.randint(0, 10**5), 100), "give runs="),
        ((POISSON, BIC(), stats.poisson(4), 5, "loss"), "kind must be"),
        ((POISSON, BIC(), stats.poisson(4), 0), r"lengths\[0\]"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        redundancy(*arguments)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_the_slope_does_not_depend_on_the_unit(scale):
    assert_allclose(slope(codes.NormalVariance(0), stats.laplace(0, scale)), 2.5)


@pytest.mark.parametrize("runs", [None, 50])
def test_a_prior_that_rules_out_the_source_has_infinite_risk(runs):
    curve = redundancy(POISSON, Bayes(0), stats.poisson(4), 10, "risk", runs, rng=0)
    assert curve.mean[0] == np.inf
