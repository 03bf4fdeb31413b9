"""Simulated regrets, against exact sums, closed forms and plain simulations of `denoise`."""

import logging
import math
import os
import signal
import subprocess
import sys
import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import cmix
from cmix import Choice, paper, regret
from cmix._decision.losses import as_loss
from cmix._mixture.mixture import Mixture
from cmix.sources import _bounds as source_bounds

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

POISSON = paper.example3()
TRUTH = POISSON.given(signal=2, background=3 * (2 / 3) ** 0.5)
FINITE = cmix.Finite(np.random.default_rng(3).dirichlet(np.ones(6), 5).reshape(5, 2, 3))
LETTERS = FINITE.given(member=1)
COUNTS = cmix.Custom(
    lambda p: [0.4, 0.6], lambda x, p: stats.poisson(1 + x * p.gain), [0, 2], gain=Choice([1, 2])
)


def assert_near(curve, expected, other_error=0.0):
    errors = np.hypot(curve.stderr, other_error)
    assert (abs(curve.mean - expected) <= 4 * errors).all(), f"{curve}\nexpected {expected}"
    assert (errors < 0.25 * np.abs(expected)).all(), "too few runs to tell"


@pytest.mark.parametrize("method", ["mixture", "plugin"])
@pytest.mark.parametrize("loss", ["absolute", "squared", "self_information"])
@pytest.mark.parametrize(
    ("family", "truth", "lengths"),
    [(POISSON, TRUTH, [1, 10, 1000]), (FINITE, LETTERS, [3, 12])],
    ids=["poisson", "finite"],
)
def test_within_standard_errors_of_exact(family, truth, lengths, loss, method):
    exact = regret.exact(family, truth, lengths, loss, method)
    curve = regret.simulate(family, truth, lengths, loss, method, runs=10000)
    assert_near(curve, exact.mean)
    assert_allclose(curve.envelope, exact.envelope)


@pytest.mark.parametrize("loss", ["zero_one", "self_information"])
def test_example2_within_standard_errors_of_exact(loss):
    family = paper.example2(0.01)
    study = family, family.given(theta=0), [101, 300], loss
    assert_near(regret.simulate(*study), regret.exact(*study).mean)


def test_standard_errors_are_calibrated():
    study = POISSON, TRUTH, 30, "absolute"
    curves = [regret.simulate(*study, runs=300, rng=seed) for seed in range(150)]
    spread = np.std([curve.mean for curve in curves]) / np.mean([c.stderr for c in curves])
    assert 0.8 < spread < 1.2
    assert_near(regret.merge(curves), regret.exact(*study).mean)


def plain(family, truth, length, loss, runs, **columns):
    """The regret's mean and standard error, and the envelope, from the losses themselves."""
    x, y = truth.sample((runs, length), 1, **columns)
    if isinstance(loss, str) and loss == "self_information":
        ours, least = (
            cmix.fit(y, laws, axis=1, **columns).self_information(x, y, **columns) / length
            for laws in (family, truth)
        )
    else:
        ours, least = (
            as_loss(loss, laws)(cmix.denoise(y, laws, loss, axis=1, **columns), x).mean(axis=1)
            for laws in (family, truth)
        )
    return (ours - least).mean(), stats.sem(ours - least), least.mean()


NORMAL = cmix.NormalMeans(noise=1, mean=0, scale=Choice([1, 4]), sparsity=Choice([0.1, 0.9]))
REPEATED = cmix.NormalMeans(noise=Choice([1, 3]), mean=Choice([0, 2]), scale=1, replicates=2)
RATES = cmix.GammaPoisson(Choice([1, 9]), Choice([0.5, 2]))
SHARES = cmix.BetaBinomial(Choice([0.2, 0.5]), 9)
LEVELS = cmix.Levels([-1, 1], noise=1, probabilities=Choice([[0.1, 0.9], [0.9, 0.1]]))
PLAIN = {
    "sums": (POISSON, TRUTH, "absolute", {}),
    "sums, self-information": (POISSON, TRUTH, "self_information", {}),
    "callable loss": (POISSON, TRUTH, lambda a, x: abs(a - x) ** 1.5, {}),
    "large counts": (POISSON, POISSON.given(signal=40, background=30 * (2 / 3) ** 0.5), None, {}),
    "matrix": (FINITE, LETTERS, np.array([[0, 1], [1, 0], [0.3, 0.3]]), {}),
    "outside": (POISSON, cmix.GammaPoisson(9, 2, background=1), "squared", {}),
    "custom": (COUNTS, COUNTS.given(gain=1), "squared", {}),
    "exposure": (RATES, RATES.given(shape=9, mean=2), "squared", {"exposure": 0.5}),
    "trials": (SHARES, SHARES.given(mean=0.2), cmix.Pinball(0.8), {"trials": 2}),
    "varying trials": (SHARES, SHARES.given(mean=0.2), "squared", {"trials": [1, 3, 0, 2]}),
    "sparse": (NORMAL, NORMAL.given(scale=4, sparsity=0.9), "absolute", {"se": [1, 2, 3, 4]}),
    "replicates": (REPEATED, REPEATED.given(noise=3, mean=2), "squared", {"se": [1, 2]}),
    "levels": (LEVELS, LEVELS.given(probabilities=[0.1, 0.9]), "zero_one", {"se": 2}),
}


@pytest.mark.parametrize("case", PLAIN)
def test_agrees_with_a_plain_simulation(case):
    family, truth, loss, columns = PLAIN[case]
    runs = 400 if case in ("large counts", "sums, self-information") else 6000
    mean, stderr, envelope = plain(family, truth, 4, loss, runs, **columns)
    curve = regret.simulate(family, truth, 4, loss, runs=runs, **columns)
    assert_near(curve, mean, stderr)
    assert_allclose(curve.envelope, envelope, rtol=0.1)


@pytest.mark.parametrize("loss", ["squared", "self_information"])
def test_the_gaussian_closed_forms(loss):
    signal, noise, prior, offset, length = 1.0, 4.0, 2.0, 3.0, np.array([2, 30])  # variances
    family = cmix.NormalMeans(noise=noise**0.5, mean=stats.norm(1, prior**0.5), scale=signal**0.5)

    def redundancy(v):
        spread = v + length * prior
        return np.log(spread / v) / 2 + length * (offset**2 - prior) / (2 * spread)

    v = signal + noise
    squared = noise**2 * (length * prior**2 / v + offset**2) / (v + length * prior) ** 2
    information = (redundancy(signal) - redundancy(v)) / length
    truth = family.given(mean=1 + offset)
    curve = regret.simulate(family, truth, length, loss, runs=250)
    assert_near(curve, squared if loss == "squared" else information)
    assert_allclose(regret.limit(family, truth), math.log(1 + noise / signal) / 2)


@pytest.mark.parametrize("prior", [stats.gamma(2), cmix.UNKNOWN])
def test_long_sequences_reach_the_limit(prior):
    family = cmix.PoissonBackground(prior, 8)
    curve = regret.simulate(family, family.given(signal=1), 10**8, "self_information", runs=100)
    assert_near(curve, math.log(9) / 2 / 10**8)


def test_a_callable_method():
    own = partial(cmix.denoise, family=POISSON, loss="absolute")
    curve = regret.simulate(POISSON, TRUTH, 10, "absolute", own, runs=400)
    assert_near(curve, regret.exact(POISSON, TRUTH, 10, "absolute").mean)
    # Halving errs by (p − ½)·y against the oracle, whether the loss is named or written out.
    mean = TRUTH.signal + TRUTH.background
    expected = (TRUTH.signal / mean - 0.5) ** 2 * (mean + mean**2)
    named, written = (
        regret.simulate(POISSON, TRUTH, 50, loss, lambda y: y / 2, runs=100)
        for loss in ("squared", lambda a, x: (a - x) ** 2)
    )
    assert_near(named, expected)
    assert_allclose(written.mean + written.envelope, named.mean + named.envelope)


def test_a_density_cannot_explain_an_atom():
    smooth = cmix.NormalMeans(noise=1, mean=0, scale=Choice([1, 2]))
    truth = NORMAL.given(scale=1, sparsity=0.9)
    assert regret.simulate(smooth, truth, 5, "self_information", runs=3).mean == math.inf
    assert regret.simulate(NORMAL, truth, 5, "self_information", runs=30).mean < 1


def test_it_warns_when_few_runs_had_regret():
    with pytest.warns(UserWarning, match=r"lengths \[100000000\] too few runs"):
        assert regret.simulate(POISSON, TRUTH, [10, 1e8], "absolute").mean[1] == 0
    assert regret.simulate(TRUTH, TRUTH, 10, "absolute").mean == 0
    apart = cmix.NormalMeans(noise=1, mean=Choice([0, 9]), scale=1)
    with pytest.warns(UserWarning, match="too few runs"):
        assert (
            regret.simulate(apart, apart.given(mean=0), 99, "self_information", runs=30).mean == 0
        )


def test_dask_gives_the_local_bits_though_a_worker_is_killed(tmp_path):
    from distributed import Client, LocalCluster

    home, calls, marker = os.getpid(), [], str(tmp_path / "killed")

    def method(y):
        calls.append(1)
        if os.getpid() != home and y.sum() == fatal and not os.path.exists(marker):
            open(marker, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        return y // 2

    sums, study = [], partial(regret.simulate, POISSON, TRUTH, 20000, "squared", runs=300)
    with cmix.threads(1):
        local = study(method=lambda y: sums.append(y.sum()) or y // 2)
    fatal = sums[200]
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    # With no dashboard the scheduler still serves HTTP, by default on a port that may be taken.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        with Client(cluster) as client:
            sent = study(method=method, executor=client)
            mixture = regret.simulate(POISSON, TRUTH, [10, 100], runs=10**5, executor=client)
        assert os.path.exists(marker)
    assert not calls
    assert_array_equal([sent.mean, sent.stderr], [local.mean, local.stderr])
    here = regret.simulate(POISSON, TRUTH, [10, 100], runs=10**5)
    assert repr(mixture._fields()) == repr(here._fields())
    assert_array_equal([mixture.mean, mixture.stderr], [here.mean, here.stderr])


def scaled(factor):
    return lambda y: y * factor


def channel(flip):
    return cmix.Finite.from_function(lambda p: np.outer([p, 1 - p], [flip, 1 - flip]), p=0.3)


def test_a_checkpoint_tells_studies_apart(tmp_path):
    many = np.random.default_rng(0).dirichlet(np.ones(6), 20).reshape(20, 2, 3)
    base = {"family": FINITE, "truth": LETTERS, "lengths": 4, "loss": "squared", "runs": 50}
    warnings.filterwarnings("ignore", ".*too few runs")
    for index, (one, other) in enumerate(
        [
            ({}, {"truth": FINITE.given(member=2)}),
            ({}, {"method": "plugin"}),
            ({"family": cmix.Finite(many)}, {"family": cmix.Finite(many[::-1])}),
            ({"family": cmix.Finite(many)}, {"family": cmix.Finite(many, np.arange(1, 21))}),
            ({"truth": channel(0.1)}, {"truth": channel(0.2)}),
            ({"loss": [[0, 1], [1, 0]]}, {"loss": [[0, 1], [2, 0]]}),
            ({"method": scaled(0.5)}, {"method": scaled(0.4)}),
            ({"method": lambda y: y + 1}, {"method": lambda y: y - 1}),
        ]
    ):
        study = partial(regret.simulate, checkpoint=tmp_path / str(index))
        assert repr(study(**base | one)) == repr(study(**base | one))
        with pytest.raises(ValueError, match=f"another study: it has {next(iter(other))}"):
            study(**base | other)


class Shrinker:
    def __init__(self, factor):
        self._factor = factor

    def __call__(self, y):
        return y * self._factor


def reading(source, **variables):
    """The function `method` that some source defines, with the variables as its globals."""
    exec(source, namespace := {"__name__": "script", **variables})
    return namespace["method"]


def own_family(reach):
    class Own(cmix.PoissonBackground):
        def draw(self, theta, size, rng):
            return rng.integers(reach, size=(2, *size))

    return Own(1, 1)


FILLS = "def method(y):\n z = 1.0 * y\n z[0] = given['k']\n return z"


@pytest.mark.parametrize(
    "make",
    [
        lambda k: cmix.fit([k, 3 * k], POISSON).denoise,
        lambda k: reading("method = lambda y: fit.denoise(y)", fit=cmix.fit([k], POISSON)),
        lambda k: reading("method = lambda y: y / given.k", given=SimpleNamespace(k=k)),
        lambda k: reading("method = lambda y: law.cdf(y)", law=stats.norm(k)),
        lambda k: reading("method = lambda y: y / given.sum()", given=pd.Series([k])),
        lambda k: reading("method = lambda y: list(v / k for v in y)", k=k),
        lambda k: reading(FILLS, given={"k": k}),
        lambda k: reading(
            "method = lambda y: y / len(truth.sample(k)[0])", k=2, truth=own_family(k)
        ),
        Shrinker,
    ],
)
def test_methods_differ_by_whatever_they_read(make):
    def study(k, rng):
        return regret.simulate(POISSON, TRUTH, 2, method=make(k), runs=3, rng=rng)

    warnings.filterwarnings("ignore", ".*too few runs")
    assert regret.merge([study(2, 0), study(2, 1)]).runs == 6
    with pytest.raises(ValueError, match=r"another study than curves\[0\]: it has method"):
        regret.merge([study(2, 0), study(3, 1)])


@pytest.mark.parametrize(
    "tally", ["seen.append(1)", "calls['n'] += 1", "calls['n'] = log.debug(1)"]
)
def test_a_method_that_counts_or_logs_its_calls_stays_the_same(tally):
    log = logging.getLogger("study")
    method = reading(f"def method(y):\n {tally}\n return y", seen=[], calls={"n": 0}, log=log)
    first = regret.simulate(POISSON, TRUTH, 5, method=method, runs=5)
    logging.getLogger("another")
    assert (
        regret.simulate(POISSON, TRUTH, 5, method=method, runs=5).description == first.description
    )


RESUMED = """
import sys, cmix, scipy.stats
family = cmix.NormalMeans(noise=1, mean=0, scale=scipy.stats.gamma(2))
method = lambda y: y / 2 if y.size in {3, 4} and "a" in {"a", "b", "c"} else y
options = dict(method=method, runs=50, rng=None, checkpoint=sys.argv[1])
print(cmix.regret.simulate(family, family.given(scale=2), 3, **options))
"""


def test_a_study_is_recognised_by_another_process(tmp_path):
    call = [sys.executable, "-c", RESUMED, tmp_path / "study.json"]
    assert subprocess.check_output(call) == subprocess.check_output(call)


def levels(*values):
    return cmix.Levels(values, noise=1, probabilities=[0.5, 0.5])


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"truth": POISSON}, ValueError, r"truth.given\(signal=…, background=…\)"),
        ({"truth": {"signal": 2}}, TypeError, "truth must be a cmix.Family"),
        ({"method": "oracle"}, ValueError, "method='oracle' is unknown"),
        ({"loss": "cubic"}, ValueError, "loss='cubic' is unknown.*self_information"),
        ({"truth": cmix.NormalMeans(noise=1, mean=0, scale=1)}, ValueError, "truth gives the read"),
        ({"truth": cmix.GammaPoisson(1, 1), "loss": "zero_one"}, ValueError, "for truth: loss="),
        ({"family": levels(-1, 1), "truth": levels(1, -1), "loss": np.eye(2)}, ValueError, "order"),
        ({"se": 1}, TypeError, "se= is unknown"),
        ({"lengths": 1e14}, ValueError, "the limit is 1e.13"),
        ({"lengths": 1e9, "method": abs}, ValueError, "whole sequences"),
        ({"method": abs, "loss": "self_information"}, ValueError, "scores a whole law"),
        ({"method": np.sum}, ValueError, r"method\(y\) has shape \(\)"),
        ({"method": lambda y: y * np.nan}, ValueError, r"method\(y\)\[0\] is nan"),
        ({"family": FINITE}, ValueError, "truth gives the reading 3"),
        ({"family": cmix.PoissonBackground(0, 0)}, ValueError, "no member of family allows"),
        ({"family": REPEATED}, ValueError, "replicates"),
        ({"family": RATES, "exposure": [1, 2]}, ValueError, "each of the 5 positions"),
        ({"family": RATES, "exposure": -1}, ValueError, "exposure is -1"),
        ({"truth": LETTERS, "loss": np.eye(2), "method": lambda y: y - 1}, ValueError, "a row of"),
    ],
)
def test_bad_arguments(changes, error, message):
    with pytest.raises(error, match=message):
        regret.simulate(**{"family": POISSON, "truth": TRUTH, "lengths": 5, **changes})


@pytest.mark.parametrize("length", [2, 300])
@pytest.mark.parametrize(
    ("make", "true", "columns"),
    [
        (lambda n: cmix.GammaPoisson(Choice([1, 2]), n), {"shape": 2, "mean": 70}, {}),
        (lambda n: cmix.GammaPoisson(n, Choice([1, 2]), 0.3), {"shape": 70, "mean": 2}, {}),
        (lambda n: cmix.BetaBinomial(0.3, n), {"concentration": 70}, {"trials": 9}),
        (lambda n: cmix.NormalMeans(noise=0.1, mean=n, scale=0.2), {"mean": 70}, {}),
        (lambda n: cmix.NormalMeans(noise=1, mean=0, scale=n, sparsity=0.5), {"scale": 70}, {}),
        (lambda n: cmix.NormalMeans(noise=n, mean=0, scale=1, replicates=2), {"noise": 70}, {}),
    ],
)
def test_self_information_of_a_continuous_x_under_an_infinite_prior(make, true, columns, length):
    counts = np.arange(1.0, 601)
    infinite, cut = make(cmix.Multiples(1.0)), make(Choice(counts, 0.5**counts))
    study = infinite.given(**true), length, "self_information"
    warnings.filterwarnings("ignore", ".*too few runs")
    found, expected = (regret.simulate(f, *study, runs=2, **columns) for f in (infinite, cut))
    assert_allclose(found.total, expected.total, rtol=0, atol=1e-8)


def test_an_infinite_prior_with_readings_that_are_exact_or_say_nothing():
    x, y, se = np.array([60.5, 61, 59]), [60.5, 62, 0], [0, 1, np.inf]
    means = np.arange(1, 200)[:, None]
    readings = means[:, 0] * -math.log(2) + stats.norm.logpdf(y[:2], means, [1, 2**0.5]).sum(1)
    pairs = means[:, 0] * -math.log(2) + stats.norm.logpdf(x, means).sum(1) + stats.norm.logpdf(1)
    fit = cmix.fit(y, cmix.NormalMeans(noise=1, mean=cmix.Multiples(1.0), scale=1), se=se)
    expected = np.logaddexp.reduce(readings) - np.logaddexp.reduce(pairs)
    assert_allclose(fit.self_information(x, y, se=se), expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("bound", "law", "centres"),
    [
        (source_bounds.normal, stats.norm, (-1, 1)),
        (source_bounds.gamma, lambda mean, shape: stats.gamma(shape, 0, mean / shape), (0.3, 2)),
        (source_bounds.beta, lambda m, total: stats.beta(m * total, (1 - m) * total), (0.2, 0.6)),
    ],
)
@pytest.mark.parametrize("widths", [(0.05, 0.5), (0.5, 40), (30, 900)])
def test_a_source_bound_is_above_every_law_in_its_range(bound, law, centres, widths):
    rng = np.random.default_rng(0)
    x, counts = rng.beta(*rng.uniform(1, 30, (2, 20, 1)), (20, 4)), rng.integers(1, 5, (20, 4))
    grid = np.meshgrid(np.linspace(*centres, 60), np.geomspace(*widths, 60))
    terms = law(*(axis.reshape(-1, 1, 1) for axis in grid)).logpdf(x)
    assert (bound(x, counts, centres, widths) >= (counts * terms).sum(axis=2).max(0) - 1e-9).all()


@pytest.mark.parametrize(
    ("truth", "columns"),
    [(cmix.BetaBinomial(0.5, 0.2), {"trials": 3}), (cmix.GammaPoisson(0.002, 1), {})],
)
def test_a_clean_value_lost_to_rounding_is_refused(truth, columns):
    with pytest.raises(ValueError, match="truth drew a clean value that rounds to"):
        regret.simulate(truth, truth, 500, "self_information", runs=2, **columns)


def test_a_member_of_no_spread_is_scored_by_mass():
    y = np.array([0.0, 0.4])
    # Only the member with the atoms explains x, so Q(x | y) is its posterior weight.
    for parameters, x, likelihoods in [
        ({"noise": 1, "mean": 0, "scale": Choice([0, 1])}, [0, 0], [(0, 1), (0, 2)]),
        ({"noise": Choice([0, 1]), "mean": 0, "scale": 1}, y, [(0, 1), (0, 2)]),
        (
            {"noise": 1, "mean": Choice([0, 1, 3]), "scale": Choice([0, 1])},
            [3, 3],
            [(mean, variance) for mean in (3, 1, 0) for variance in (1, 2)],
        ),
    ]:
        weights = [stats.norm.pdf(y, mean, variance**0.5).prod() for mean, variance in likelihoods]
        found = cmix.fit(y, cmix.NormalMeans(**parameters)).self_information(x, y)
        assert_allclose(found, -math.log(weights[0] / sum(weights)), rtol=1e-12)
    rates = cmix.fit([0, 0], cmix.GammaPoisson(1, Choice([0, 1])))
    assert_allclose(rates.self_information([0, 0], [0, 0]), math.log(1.25), rtol=1e-12)


@pytest.mark.parametrize("loss", ["squared", "self_information"])
@pytest.mark.parametrize(
    "family",
    [
        cmix.PoissonBackground(stats.expon(), 1),
        cmix.Finite.from_function(
            lambda signal: np.diag([1 - signal, signal]) @ [[0.8, 0.2], [0.2, 0.8]],
            signal=stats.uniform(),
        ),
    ],
)
def test_runs_with_equal_outcomes_share_an_integral(monkeypatch, family, loss):
    weighed, weigh = [], Mixture.__init__
    monkeypatch.setattr(Mixture, "__init__", lambda *call: weighed.append(1) or weigh(*call))
    study = family, family.given(signal=0.3), 3, loss
    curve = regret.simulate(*study)
    assert 3 < len(weighed) < 100
    assert_near(curve, regret.exact(*study).mean)


@pytest.mark.parametrize("loss", ["absolute", "squared"])
def test_sums_scored_beforehand_give_what_each_block_would(monkeypatch, loss):
    family = cmix.paper.example3()
    study = family, family.given(signal=2, background=3 * (2 / 3) ** 0.5), [3, 300], loss
    curves = []
    for depth, most in (18.0, 2**15), (6.0, 2**15), (18.0, 0):  # all, most and none are tabulated
        monkeypatch.setattr("cmix.regret.simulation._TABULATED", depth)
        monkeypatch.setattr("cmix.regret.simulation._MAX_TABULATED", most)
        curves.append(regret.simulate(*study, runs=4000))
    for curve in curves[:2]:
        np.testing.assert_allclose(curve.mean, curves[2].mean, rtol=1e-9)


def test_a_long_study_of_sums_agrees_with_the_exact_regret_and_merges_with_a_short_one():
    family = cmix.paper.example3()
    study = family, family.given(signal=2, background=3 * (2 / 3) ** 0.5), [3, 300], "absolute"
    long, short = regret.simulate(*study, runs=10**6), regret.simulate(*study, runs=20_000, rng=1)
    for curve in long, regret.merge([long, short]):
        assert (abs(curve.mean - regret.exact(*study).mean) < 4 * curve.stderr).all()
    assert_allclose(long.stderr, short.stderr / 50**0.5, rtol=0.03)
