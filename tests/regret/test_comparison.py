"""Rivals: their data, their paired differences, the log-loss and the posterior mode."""

import itertools
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import cmix
from cmix import regret

pytestmark = pytest.mark.filterwarnings("ignore:.*too few runs")

TABLES = np.random.default_rng(3).dirichlet(np.ones(4), 3).reshape(3, 2, 2)  # [member, x, y]
PRIOR = np.array([0.2, 0.1, 0.7])
LETTERS = cmix.Finite(TABLES, PRIOR)
COUNTS = cmix.paper.example3()
RATES = COUNTS.given(signal=2, background=3 * (2 / 3) ** 0.5)
NORMAL = cmix.NormalMeans(mean=0, scale=1, noise=1)
SE = np.linspace(0.5, 2, 12)
METHODS = ["mixture", "plugin", "map"]


def by_enumeration(length, loss):
    """The probability of each sequence of readings under member 0, and each method's regret."""
    marginals = TABLES.sum(axis=1)
    conditionals = TABLES / marginals[:, None]
    masses, regrets = [], []
    for y in map(list, itertools.product((0, 1), repeat=length)):
        likelihood, truth = marginals[:, y].prod(axis=1), conditionals[0][:, y]
        posterior = PRIOR * likelihood / (PRIOR @ likelihood)
        weights = np.vstack([posterior, np.eye(3)[[likelihood.argmax(), posterior.argmax()]]])
        laws = np.tensordot(weights, conditionals[:, :, y], 1)
        if loss == "log_loss":
            excess = special.rel_entr(truth, laws).sum(axis=1)
        else:
            excess = truth.max(axis=0) - truth[laws.argmax(axis=1), np.arange(length)]
        masses.append(likelihood[0])
        regrets.append(excess.mean(axis=1))
    return np.array(masses), np.array(regrets)


def assert_near(curve, expected):
    assert (abs(curve.mean - expected) <= 4 * curve.stderr + 1e-9).all(), (curve, expected)


def keep(y):
    return y


@pytest.mark.parametrize("loss", ["zero_one", "log_loss"])
def test_methods_and_their_differences_equal_an_enumeration(loss):
    masses, regrets = by_enumeration(7, loss)
    study = LETTERS, LETTERS.given(member=0), 7, loss, METHODS
    exact, sampled = regret.exact(*study), regret.simulate(*study, runs=20_000)
    assert_allclose([exact[name].mean[0] for name in METHODS], masses @ regrets, rtol=1e-9)
    assert len({*(masses @ regrets).round(6)}) == 3
    for (i, first), (j, second) in itertools.permutations(enumerate(METHODS), 2):
        gaps, found = regrets[:, i] - regrets[:, j], sampled.difference(first, second)
        assert_allclose(exact.difference(first, second).mean, masses @ gaps, rtol=1e-8)
        assert_near(found, masses @ gaps)
        variance = masses @ (gaps - masses @ gaps) ** 2
        assert_allclose(found.stderr, np.sqrt(variance / 20_000), rtol=0.1)
        assert_allclose(found.mean, sampled[first].mean - sampled[second].mean)


@pytest.mark.parametrize("loss", ["zero_one", "log_loss"])
def test_a_callable_sees_the_draws_of_the_methods_with_names(loss):
    def same(y):
        return (cmix.infer if loss == "log_loss" else cmix.denoise)(y, LETTERS)

    masses, regrets = by_enumeration(7, loss)
    found = regret.simulate(LETTERS, LETTERS.given(member=0), 7, loss, [*METHODS, same], runs=400)
    for name, expected in zip(METHODS, masses @ regrets, strict=True):
        assert_near(found[name], expected)
    gap = found.difference("same", "mixture")
    assert_allclose([gap.mean, gap.stderr], 0, atol=1e-12)


def test_self_information_pairs_the_mixture_with_the_plug_ins():
    study = COUNTS, RATES, [3, 30], "self_information", METHODS
    exact, sampled = regret.exact(*study), regret.simulate(*study)
    for name in METHODS:
        assert_near(sampled[name], exact[name].mean)
    assert_array_equal(sampled["mixture"].mean, regret.simulate(*study[:4]).mean)


def test_a_density_has_infinite_log_loss_where_the_truth_has_an_atom():
    truth = cmix.NormalMeans(noise=1, mean=0, scale=2, sparsity=0.8)
    found = regret.simulate(truth, truth, 5, "log_loss", lambda y: stats.norm(y), runs=3)
    assert found.mean == np.inf


def test_the_posterior_mode_succeeds_where_the_plug_in_fails():
    family, length = cmix.paper.example2(), 10_000
    zeros, theta = np.arange(length + 1), np.arange(1, 200)[:, None]
    rivals = stats.binom.logpmf(zeros, length, 0.5 - (-1.0) ** theta / (2 + theta))
    fair = stats.binom.logpmf(zeros, length, 0.5)
    flips = (rivals - theta * np.log(2)).max(axis=0) > fair
    found = regret.exact(family, family.given(theta=0), length, method=["plugin", "map"])
    assert_allclose(found["map"].mean, np.exp(fair[flips]).sum(), rtol=1e-6)
    assert found["plugin"].mean > 0.99


def test_the_mode_of_continuous_and_discrete_parameters():
    prior, scales = stats.norm(2, 0.5), cmix.Choice([0.5, 2.0], [0.8, 0.2])

    def by_hand(y):
        def cost(mean, scale):
            return -stats.norm.logpdf(y, mean, np.hypot(scale, 1)).sum() - prior.logpdf(mean)

        fits = [optimize.minimize_scalar(cost, args=(scale,)) for scale in scales.values]
        best = np.argmin([fit.fun for fit in fits] - np.log(scales.weights))
        return y + (fits[best].x - y) / (1 + scales.values[best] ** 2)

    family = cmix.NormalMeans(mean=prior, scale=scales, noise=1)
    found = regret.simulate(family, NORMAL, 6, method=["map", by_hand], runs=12)
    assert_allclose(found["map"].mean, found["by_hand"].mean, rtol=1e-5)


def test_log_loss_and_self_information_differ_in_example_1():
    family = cmix.paper.example1()
    study = family, family.given(member=0), [1, 10, 100]
    assert_allclose(regret.exact(*study, "log_loss").mean, np.log(2))
    assert_allclose(regret.exact(*study, "self_information").total, np.log(2))
    assert not regret.bounds(*study, "log_loss")


def test_the_log_loss_of_counts_is_the_same_from_sums_and_from_sequences():
    def half(y):
        return stats.binom(y, 0.5)

    exact = regret.exact(COUNTS, RATES, 5, "log_loss", METHODS)
    found = regret.simulate(COUNTS, RATES, 5, "log_loss", [*METHODS, half], runs=800)
    for name in METHODS:
        assert_near(found[name], exact[name].mean)
    mean = RATES.signal + RATES.background
    assert_near(found["half"], mean * stats.entropy([2, mean - 2], [1, 1]))


def test_the_log_loss_of_real_values_equals_the_normal_closed_form():
    def by_hand(y):  # the mean has a standard normal prior
        variance = 1 / (1 + len(y) / 2)
        return stats.norm((y + variance * y.sum() / 2) / 2, np.sqrt(1 / 2 + variance / 4))

    family = cmix.NormalMeans(mean=stats.norm(), scale=1, noise=1)
    found = regret.simulate(family, NORMAL, 8, "log_loss", ["mixture", by_hand], runs=30)
    assert_allclose(found["mixture"].mean, found["by_hand"].mean, atol=1e-4)


def test_the_log_loss_under_an_unknown_scale_equals_a_dense_grid():
    scales = np.linspace(0, 1, 2001)[1::2, None] ** 2 * 20

    class Grid:
        def __init__(self, y):
            self.y = y
            weights = stats.norm.pdf(y, 0, np.hypot(scales, 1)).prod(axis=1)
            self.weights = weights * (stats.expon.pdf(scales) * np.sqrt(scales))[:, 0]

        def logpdf(self, x):
            share = scales**2 / (1 + scales**2)
            densities = stats.norm.pdf(x, share * self.y, np.sqrt(share))
            return np.log(self.weights @ densities / self.weights.sum())

    family = cmix.NormalMeans(mean=0, scale=stats.expon(), noise=1)
    found = regret.simulate(family, NORMAL, 10, "log_loss", ["mixture", Grid], runs=20)
    assert_allclose(found["mixture"].mean, found["Grid"].mean, atol=1e-3)


def test_a_callable_gets_the_data_that_it_names():
    def oracle(y, se):
        return y / (1 + se**2)

    methods = {
        "named": oracle,
        "all": partial(cmix.denoise, family=NORMAL),
        "bound": partial(oracle, se=0),
        "wrapper": lambda *args, **keywords: keep(*args, **keywords),
        "none": np.positive,
    }
    for se in SE, 2.0:
        found = regret.simulate(NORMAL, NORMAL, [5, 12], method=methods, runs=200, se=se)
        assert_array_equal([found["named"].mean, found["all"].mean], 0)
        risks = np.broadcast_to(se**4 / (1 + se**2), 12)
        for name in "bound", "wrapper", "none":
            assert_near(found[name], [risks[:5].mean(), risks.mean()])


def test_a_comparison_is_resumed_merged_pickled_and_shown(tmp_path):
    calls = itertools.count()

    def fragile(y):
        if next(calls) == 300:
            raise KeyboardInterrupt
        return y

    methods, path = {"mixture": "mixture", "_$mine$": fragile}, tmp_path / "study.json"
    study = partial(regret.simulate, COUNTS, RATES, [2, 5], "squared", methods, runs=400)
    with cmix.threads(1), pytest.raises(KeyboardInterrupt):
        study(checkpoint=path)
    assert 0 < regret.read_checkpoint(path)["mixture"].runs[0] < 400
    with ThreadPoolExecutor(2) as pool:
        first, second = study(executor=pool), study(rng=1)
    for other in study(checkpoint=path), regret.read_checkpoint(path):
        assert repr(other) == repr(pickle.loads(pickle.dumps(first)))
    assert json.loads(path.read_text())["version"] == 2
    with pytest.raises(ValueError, match="belongs to another study"):
        regret.simulate(COUNTS, RATES, [2, 5], "squared", METHODS, runs=400, checkpoint=path)

    gaps = [each.difference(*methods) for each in (first, second)]
    pooled = regret.merge([first, second]).difference(*methods)
    assert_allclose(pooled.mean, (gaps[0].mean + gaps[1].mean) / 2)
    assert_allclose(pooled.stderr, np.hypot(gaps[0].stderr, gaps[1].stderr) / 2, rtol=0.01)
    assert_allclose(regret.merge(gaps).mean, pooled.mean)

    assert first.to_frame().loc[("_$mine$ − mixture", 5), "mean"] == -gaps[0].mean[1]
    legend = first.plot(Figure().subplots()).get_legend()
    assert [text.get_text() for text in legend.texts] == ["mixture", r"_\$mine\$"]


def test_a_comparison_runs_on_dask():
    distributed = pytest.importorskip("distributed")
    study = partial(regret.simulate, NORMAL, NORMAL, 12, runs=300, se=SE)
    methods = {"kept": keep, "shrunk": lambda y, se: y / (1 + se)}
    local = {"dashboard_address": None, "n_workers": 1, "host": "127.0.0.1"}
    with distributed.Client(**local) as client:
        assert repr(study(method=methods, executor=client)) == repr(study(method=methods))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"method": []}, ValueError, "give one or more"),
        ({"method": [lambda y: y, lambda y: -y]}, ValueError, "a name of its own"),
        ({"method": ["mixture", "mode"]}, ValueError, "method='mode' is unknown"),
        ({"method": lambda y, exposure: y}, TypeError, "needs exposure"),
        ({"method": keep, "loss": "log_loss"}, TypeError, "distribution with logpdf"),
        ({"method": lambda y: stats.norm(y, -1), "loss": "log_loss"}, ValueError, "a number for"),
    ],
)
def test_bad_methods(changes, error, message):
    with pytest.raises(error, match=message):
        regret.simulate(NORMAL, NORMAL, 5, runs=2, **changes)


@pytest.mark.parametrize("loss", ["absolute", cmix.Pinball(0.9)])
def test_a_function_that_names_loss_gets_the_study_s(loss):
    methods = {
        "mixture": "mixture",
        "partial": partial(cmix.denoise, family=COUNTS),
        "required": lambda y, loss: cmix.denoise(y, COUNTS, loss),
        "bound": partial(cmix.denoise, family=COUNTS, loss="squared"),
        "unnamed": lambda y, **data: cmix.denoise(y, COUNTS, "squared", **data),
    }
    study = regret.simulate(COUNTS, RATES, [8], loss, method=methods, runs=20, rng=0)
    mixture, *others = (study[name].mean for name in methods)
    assert_allclose(others[:2], [mixture] * 2)
    assert others[2] == others[3] != mixture


def test_denoise_cannot_be_scored_as_a_law():
    with pytest.raises(TypeError, match=r"cmix\.infer in place of"):
        regret.simulate(COUNTS, RATES, [8], "log_loss", method=partial(cmix.denoise, family=COUNTS))
