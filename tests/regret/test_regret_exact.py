"""Exact regrets, against reference values, closed forms and sums over all sequences."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import cmix
from cmix import paper, regret
from cmix.regret.statistics import DEPTH, Cells, Histograms


def reference(name):
    return json.loads((Path(__file__).parents[1] / "fixtures" / f"{name}.json").read_text())["rows"]


@pytest.mark.parametrize("row", reference("example2"), ids=lambda r: f"{r['T']}-{r['w0']}")
@pytest.mark.parametrize("method", ["mixture", "plugin"])
def test_example2(row, method):
    family = paper.example2(row["w0"])
    curve = regret.exact(family, family.given(theta=0), row["T"], "zero_one", method)
    assert_allclose(curve.mean, row[method], rtol=1e-9)
    assert curve.stderr == curve.envelope == curve.runs == 0


@pytest.mark.parametrize("row", reference("example3"), ids=lambda r: f"{r['n_x']}-{r['T']}")
def test_example3(row):
    family = paper.example3()
    study = (
        family,
        family.given(signal=row["n_x"], background=row["n_z"] * (2 / 3) ** 0.5),
        row["T"],
    )
    absolute = regret.exact(*study, "absolute")
    found = {
        "absolute": absolute.mean,
        "envelope_absolute": absolute.envelope,
        "truncated_5": regret.exact(*study, cmix.TruncatedAbsolute(5)).mean,
        "plugin_absolute": regret.exact(*study, "absolute", "plugin").mean,
        "self_information_total": regret.exact(*study, "self_information").total,
    }
    for name, value in found.items():
        assert_allclose(value, row[name], rtol=1e-9, atol=1e-15, err_msg=name)


def test_example1():
    family, lengths = paper.example1(), [1, 2, 7, 1000]
    truths = [family.given(member=member) for member in (0, 1)]
    assert_allclose(sum(regret.exact(family, truth, lengths).mean for truth in truths), 1)
    for truth in truths:
        assert_allclose(regret.exact(family, truth, lengths, "self_information").total, math.log(2))
    assert regret.exact(family, truths[1], 3, "self_information", "plugin").mean == math.inf


def over_all_sequences(tables, weights, truth, length, loss, method):
    """The regret and the envelope per component, from every pair of sequences."""
    totals = np.zeros(2)
    marginals, oracle = tables.sum(axis=1), truth / truth.sum(axis=0)
    for y in map(list, itertools.product(range(truth.shape[1]), repeat=length)):
        likelihoods = marginals[:, np.sort(y)].prod(axis=1)
        posterior = weights * likelihoods / (weights @ likelihoods)
        if method == "plugin":
            posterior = np.eye(len(tables))[likelihoods.argmax()]
        conditionals = tables / marginals[:, None]
        for x in map(list, itertools.product(range(len(truth)), repeat=length)):
            if loss is None:
                ours = -np.log(posterior @ conditionals[:, x, y].prod(axis=1))
                least = -np.log(oracle[x, y]).sum()
            else:
                rule = (loss @ np.tensordot(posterior, conditionals, 1)).argmin(axis=0)
                ours = loss[rule[y], x].sum()
                least = loss[(loss @ oracle).argmin(axis=0)[y], x].sum()
            totals += truth[x, y].prod() * np.array([ours - least, least])
    return totals / length


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.integers(0, 999), st.integers(1, 3), st.sampled_from(["mixture", "plugin"]), st.booleans()
)
def test_finite_families_against_all_sequences(seed, length, method, additive):
    rng = np.random.default_rng(seed)
    tables = rng.dirichlet(np.ones(6), 4).reshape(4, 2, 3)
    weights, truth = rng.dirichlet(np.ones(3)), tables[seed % 4]  # the last lies outside
    loss = rng.random((3, 2)) if additive else None
    curve = regret.exact(
        cmix.Finite(tables[:3], weights),
        cmix.Finite([truth]).given(member=0),
        length,
        loss if additive else "self_information",
        method,
    )
    expected = over_all_sequences(tables[:3], weights, truth, length, loss, method)
    assert_allclose([*curve.mean, *curve.envelope], expected, rtol=1e-9, atol=1e-14)


def test_histograms_of_many_letters_have_multinomial_moments():
    masses, length = np.array([0.5, 1e-3, 0.2, 0.299]), 300
    histograms = Histograms(Cells({}, masses, np.arange(4)), length)
    counts, weights = map(np.concatenate, zip(*histograms.enumerate(DEPTH), strict=True))
    assert_allclose(weights.sum(), 1, rtol=1e-12)
    assert_allclose(weights @ (counts - length * masses) ** 2, length * masses * (1 - masses))
    assert 0.3 < histograms.count(DEPTH) / len(counts) < 3


def test_a_continuous_prior_against_the_conjugate_form():
    family = cmix.PoissonBackground(stats.gamma(2), 1.0)
    length, sums, grid = 3, np.arange(60), np.linspace(0, 40, 20001)[1:]
    of_x = stats.nbinom.logpmf(sums, 2, 1 / (1 + length))
    of_y = special.logsumexp(
        stats.poisson.logpmf(sums[:, None], length * (grid + 1)) + stats.gamma.logpdf(grid, 2), 1
    ) + math.log(grid[0])
    expected = sum(
        sign * law.pmf(sums) @ (law.logpmf(sums) - mixture)
        for sign, law, mixture in [(1, stats.poisson(6), of_x), (-1, stats.poisson(9), of_y)]
    )
    curve = regret.exact(family, family.given(signal=2), length, "self_information")
    assert_allclose(curve.total, expected, atol=1e-4)
    entropy = stats.poisson(2).entropy() + stats.poisson(1).entropy() - stats.poisson(3).entropy()
    assert_allclose(curve.envelope, entropy)


def test_the_plug_in_loses_a_divergence_for_each_count():
    family, sums = cmix.PoissonBackground(cmix.Choice([1, 4]), 1), np.arange(80)
    share = np.where(sums * math.log(5 / 2) > 4 * 3, 4 / 5, 1 / 2)
    each = special.rel_entr(0.5, share) + special.rel_entr(0.5, 1 - share)
    curve = regret.exact(family, family.given(signal=1), 4, "self_information", "plugin")
    assert_allclose(curve.total, stats.poisson.pmf(sums, 8) @ (sums * each), rtol=1e-10)


@pytest.mark.parametrize("loss", ["squared", "absolute", "self_information"])
@pytest.mark.parametrize("means", [(2, 1.5), (0, 1), (1, 0), (0, 0)])
def test_the_oracle_has_no_regret(loss, means):
    truth = cmix.PoissonBackground(*means)
    for method in ("mixture", "plugin"):
        assert not regret.exact(truth, truth, [1, 30], loss, method).mean.any()


def test_what_cannot_be_summed_is_refused():
    normal = cmix.NormalMeans(noise=1, mean=0, scale=1)
    letters = cmix.Finite(np.full((1, 2, 20), 1 / 40)).given(member=0)
    counts = cmix.PoissonBackground(1, 1)
    for call, message in [
        ((normal, normal, 5), "letters or counts"),
        ((letters, letters, 1000), "the limit is 1e.08"),
        ((letters, letters, 1, None, lambda y: y), "callable"),
        ((cmix.PoissonBackground(cmix.UNKNOWN, 1), counts, 1, "self_information"), "UNKNOWN"),
    ]:
        with pytest.raises(ValueError, match=f"{message}.*use cmix.regret.simulate"):
            regret.exact(*call)


def test_an_array_of_equal_trials_is_one_number():
    family = cmix.BetaBinomial(cmix.Choice([0.3, 0.6]), 4)
    study = family, family.given(mean=0.3), 3
    assert regret.exact(*study, trials=[5, 5, 5]).mean == regret.exact(*study, trials=5).mean > 0
