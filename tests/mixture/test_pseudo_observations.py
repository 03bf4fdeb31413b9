"""Pseudo-observations for many rows: the families' own, and a mesh's under a poor first guess."""

import numpy as np
import pytest
from scipy import optimize, stats

import cmix
from cmix import UNKNOWN
from cmix._data.summaries import Summary
from cmix._mixture import likelihood
from cmix._mixture.mixture import Mixture
from cmix.families import histograms

T = 20_000
rng = np.random.default_rng(21)
se = rng.uniform(0.5, 2, T)
effects = rng.normal(0, 3, T) * (rng.random(T) < 0.2) + rng.normal(0, se)


def summary_of(counts=None, **columns):
    rows = {name: column[None] * 1.0 for name, column in columns.items()}
    return Summary(rows, np.broadcast_to(1.0 if counts is None else counts, (1, T)))


def log_likelihoods(family, summary, **members):
    members = {name: np.array([values], float) for name, values in members.items()}
    with np.errstate(all="ignore"):
        return likelihood.total_log_likelihood(family, summary, members)[0]


def ration_terms(monkeypatch, most):
    block, spent = likelihood._block, [0]

    def counted(family, formula, rows, counts, members, size):
        spent[0] += counts.size * size
        assert spent[0] < most, "the search has stalled"
        return block(family, formula, rows, counts, members, size)

    monkeypatch.setattr(likelihood, "_block", counted)


@pytest.mark.parametrize("counts", [None, rng.integers(0, 4, T) * 1.0], ids=["once", "repeated"])
@pytest.mark.parametrize("most", [3, 300, 20_000])
def test_three_histograms_give_the_beta_binomial_likelihood(most, counts):
    trials = rng.integers(0, most, T)
    y = rng.binomial(trials, rng.beta(2, 5, T))
    rows = histograms.of_proportions(summary_of(counts, y=y, trials=trials), 1e-4)
    mean, concentration = np.array([0.3, 0.01, 0.9]), np.array([7, 0.1, 1e3])
    a, b = mean * concentration, (1 - mean) * concentration
    terms = stats.betabinom.logpmf(y, trials, a[:, None], b[:, None])
    found = log_likelihoods(cmix.BetaBinomial(), rows, mean=mean, concentration=concentration)
    np.testing.assert_allclose(found, np.sum(terms * (1 if counts is None else counts), 1), 1e-9)


@pytest.mark.parametrize("unit", [1e-150, 1, 1e150])
@pytest.mark.parametrize("counts", [None, rng.integers(0, 4, T) * 1.0], ids=["once", "repeated"])
def test_two_rows_give_the_normal_likelihood(counts, unit):
    summary = summary_of(counts, y=unit * (effects + 50), se=np.array([unit]))
    rows = histograms.of_normals(summary, 1e-4)
    mean, scale = np.array([50, 47, 0]), np.array([1, 0, 30])
    terms = stats.norm.logpdf(effects + 50, mean[:, None], np.hypot(scale, 2)[:, None])
    found = log_likelihoods(cmix.NormalMeans(noise=2), rows, mean=unit * mean, scale=unit * scale)
    np.testing.assert_allclose(found, (terms - np.log(unit)) @ summary.counts[0], 1e-11)


def test_many_replicates_give_the_optimum_of_the_analysis_of_variance():
    y = effects[:, None] + np.random.default_rng(0).normal(5, 2, (T, 3))
    within, means = y.var(axis=1, ddof=1).mean(), y.mean(axis=1)
    fit = cmix.fit(
        y, cmix.NormalMeans(noise=UNKNOWN, replicates=3, variance_df=np.inf), method="plugin"
    )
    assert fit._mixtures[0][1].likelihood.reduced.counts.size == 2
    wanted = means - within / 3 / means.var() * (means - means.mean())
    np.testing.assert_allclose(fit.denoise(y), wanted, atol=1e-4)


def test_histograms_give_way_where_rounding_would_show():
    trials = rng.integers(0, 3000, T)
    assert histograms.of_proportions(summary_of(y=trials // 3, trials=trials), 1e-9) is None
    assert histograms.of_normals(summary_of(y=1e12 + effects, se=np.ones(1)), 1e-4) is None


def test_a_subclass_keeps_its_own_formulas():
    class Doubled(cmix.GammaPoisson):
        def log_likelihood(self, theta, rows):
            mean = theta.mean * rows.exposure**2
            return stats.poisson.logpmf(rows.y, mean + 1 / (1 + rows.exposure))

    y = rng.poisson(3 * se**2 + 1 / (1 + se))
    found = cmix.fit(y, Doubled(shape=1), method="plugin", exposure=se).parameter("mean").mean()
    wanted = optimize.brentq(lambda m: se**2 @ (y / (m * se**2 + 1 / (1 + se)) - 1), 1, 9)
    assert found == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize("method", ["mixture", "plugin"])
@pytest.mark.parametrize("noise", [1e-4, 30, 1e4])
def test_a_poor_first_guess_costs_little(noise, method, monkeypatch):
    class Misled(cmix.NormalMeans):
        def modes(self, summary):
            return [{"noise": noise, "scale": 3.0, "sparsity": 0.5}]

    settings = {"noise": UNKNOWN, "mean": 0, "sparsity": UNKNOWN}
    wanted = cmix.fit(effects, cmix.NormalMeans(**settings), se=se, method=method)
    spread = cmix.fit(effects, cmix.NormalMeans(**settings), se=se)
    ration_terms(monkeypatch, 5e7)
    fit = cmix.fit(effects, Misled(**settings), se=se, method=method)
    for name in ("noise", "scale", "sparsity"):
        error = fit.parameter(name).mean() - wanted.parameter(name).mean()
        assert abs(error) < 1e-3 * spread.parameter(name).std()


@pytest.mark.parametrize("seed", range(2))
def test_a_node_beside_the_null_does_not_hold_the_search(seed, monkeypatch):
    """With few nulls the noise may be small, and then such a node looks like many of them."""
    family = cmix.NormalMeans(noise=UNKNOWN, mean=0, sparsity=UNKNOWN)
    errors = np.exp(np.random.default_rng(seed).normal(0, 0.13, T // 2))
    y = family.given(noise=1, scale=1.8, sparsity=0.1).sample(T // 2, seed + 9, se=errors)[1]
    ration_terms(monkeypatch, 5e8)
    law = cmix.fit(y, family, se=errors).parameter("noise")
    assert abs(law.mean() - 1) < 4 * law.std()


@pytest.mark.parametrize("width", [4, 5, 10])
def test_one_odd_column_of_a_table_does_not_hide_the_null(width):
    y = effects.reshape(-1, width) + 500 * (np.arange(width) == 0)
    fit = cmix.fit(y, cmix.NormalMeans(noise=1, sparsity=UNKNOWN), se=se.reshape(y.shape))
    assert abs(fit.parameter("mean").mean()) < 0.05
    assert fit.parameter("sparsity").mean() > 0.7


def test_bins_make_no_false_mode_for_the_integrals_that_follow_a_fit():
    y = np.random.default_rng(1).normal(size=T)
    summary, family = (
        summary_of(y=y, se=np.ones(1)),
        cmix.NormalMeans(noise=UNKNOWN, mean=0, sparsity=UNKNOWN),
    )
    mixture = Mixture(family, summary, "mixture", None)
    assert mixture.plan.compression == "bins"
    noise = np.append(1, np.geomspace(1e-6, 1e-2, 100))  # a spike narrower than any bin
    members = {"noise": noise, "scale": np.append(0.01, np.ones(100)), "sparsity": 0 * noise + 3e-3}
    found, real = (
        mixture.likelihood(members)[0],
        log_likelihoods(mixture.family, summary, **members),
    )
    assert (found - found[0]).max() < (real - real[0]).max() + 1
