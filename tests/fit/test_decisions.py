"""Tables, ranks, the chance of being best, and a parameter's cdf."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cases import CASES
from scipy import stats

import cmix

NORMAL = cmix.NormalMeans(noise=1)
KNOWN = cmix.NormalMeans(noise=1, mean=0, scale=1)
SPARSE = cmix.NormalMeans(noise=1, mean=0, scale=3, sparsity=cmix.Choice([0.5, 0.9]))
Y = pd.Series([2.0, np.nan, -1, 6, 0.5, 0.5], pd.Index(list("uvwxyz"), name="gene"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_table_holds_the_posteriors_own_answers(case):
    _, y, data = case.draw(9)
    law = cmix.infer(y, case.family, **data)
    table = law.table(0.8)
    wanted = law.mean(), law.std(), *law.interval(0.8)
    np.testing.assert_array_equal(table[["estimate", "sd", "low", "high"]].T, wanted)
    assert ("qvalue" in table) == (case.null is not None)
    assert law.probability_best(draws=50).sum() == pytest.approx(1)
    assert law.ranks(draws=50).mean.sum() == pytest.approx(45)


def test_a_tables_readings_are_on_the_scale_of_x():
    rates = cmix.infer([3, 8, 0], cmix.GammaPoisson(background=0.5), exposure=[2, 4, 0]).table()
    np.testing.assert_array_equal(rates.reading, [1, 1.5, np.nan])
    assert list(rates) == ["reading", "estimate", "sd", "low", "high"]
    shares = cmix.infer([3, 8], cmix.sources.Beta(), trials=[6, 10]).table()
    assert shares.reading.tolist() == [0.5, 0.8]


def test_a_table_keeps_labels_and_gaps():
    table = cmix.infer(Y, SPARSE).table()
    assert table.index.equals(Y.index) and table.index.name == "gene"
    assert list(table)[5:] == ["lfsr", "null_probability", "qvalue"]
    assert table.loc["v"].isna().all() and table.drop("v").notna().all(axis=None)
    frame = pd.DataFrame({"a": Y, "b": -2 * Y})
    for y in (frame, xr.DataArray(frame), xr.DataArray(frame).chunk(3)):
        long = cmix.infer(y, SPARSE, axis=0).table()
        pd.testing.assert_frame_equal(long.xs("a", level=1), table, check_index_type=False)


def test_polars_readings_give_a_polars_table():
    pl = pytest.importorskip("polars")
    table = cmix.infer(pl.Series([1.0, None, 3]), KNOWN).table()
    assert table["estimate"].to_list() == pytest.approx([0.5, None, 1.5])


@pytest.mark.parametrize("fdr", [0.01, 0.1, 0.3, 0.6])
def test_qvalues_give_the_discoveries(fdr):
    law = cmix.infer(SPARSE.given(sparsity=0.5).sample((2, 80), 0)[1].round(), SPARSE, axis=1)
    np.testing.assert_array_equal(law.table().qvalue <= fdr, law.discoveries(fdr).ravel())


def test_mean_ranks_and_a_duel_match_their_closed_forms():
    y, se = np.array([0.0, 1, 3, -1]), np.array([1, 0.3, 2, 1])
    law, centres, variances = cmix.infer(y, KNOWN, se=se), y / (1 + se**2), se**2 / (1 + se**2)
    beaten = stats.norm.cdf((centres - centres[:, None]) / np.sqrt(variances + variances[:, None]))
    assert law.ranks().mean == pytest.approx(0.5 + beaten.sum(axis=1), abs=0.04)
    duels = beaten[[2, 3, 0, 1], [0, 1, 2, 3]]
    assert law.probability_best(["a", "b", "a", "b"]) == pytest.approx(duels, abs=0.01)


def test_ranks_are_those_of_the_draws_in_any_memory_order():
    y = np.asfortranarray(np.arange(1200.0).reshape(30, 40) / 100)
    law = cmix.infer(y, KNOWN, se=0.3)
    ranks = law.ranks(0.8, draws=4000)  # in several blocks
    drawn = stats.rankdata(-law.sample(4000, 1).reshape(4000, -1), axis=1)
    for ours, theirs in zip(
        ranks, (drawn.mean(0), *np.quantile(drawn, [0.1, 0.9], 0)), strict=True
    ):
        assert ours.ravel() == pytest.approx(theirs, abs=6)


def test_equal_values_share_a_rank_and_a_win():
    law = cmix.infer(pd.Series([5, np.nan, 1, 5], list("abcd")), KNOWN, se=0)
    for ranks in law.ranks():
        np.testing.assert_array_equal(ranks[list("abcd")], [1.5, np.nan, 3, 1.5])
    np.testing.assert_array_equal(law.probability_best(), [0.5, np.nan, 0, 0.5])
    within = pd.Series([None, "x", "y", "y"], list("dcba"), dtype="string")
    np.testing.assert_array_equal(law.probability_best(within), [1, np.nan, 1, np.nan])


def test_slices_and_chunks_are_ranked_alike():
    y = np.array([[0.0, 9, 20], [30, 20, 9]])
    for form in (y, da.from_array(y, 2)):
        law = cmix.infer(form, KNOWN, se=0.1, axis=1)
        np.testing.assert_array_equal(law.ranks().mean, [[3, 2, 1], [1, 2, 3]])
        np.testing.assert_array_equal(law.probability_best([0, 0, 1]), [[0, 1, 1], [1, 0, 1]])


def test_the_chance_of_being_best_is_calibrated():
    x, y = cmix.BetaBinomial(0.1, 200).sample(6000, 0, trials=300)
    tests = np.arange(6000) // 4
    chances = cmix.infer(y, cmix.BetaBinomial(), trials=300).probability_best(tests, draws=500)
    won = x == x.reshape(-1, 4).max(axis=1)[tests]
    for band in range(5):
        some = (band / 5 <= chances) & (chances <= band / 5 + 0.2)
        assert won[some].mean() == pytest.approx(chances[some].mean(), abs=1.5 / some.sum() ** 0.5)


def test_bad_arguments_are_named():
    law = cmix.infer(Y, KNOWN)
    with pytest.raises(ValueError, match="within has shape"):
        law.probability_best(["a", "b"])
    with pytest.raises(ValueError, match="draws must be"):
        law.ranks(draws=0)
    with pytest.raises(ValueError, match="level"):
        law.table(95)


def test_a_parameters_cdf_is_that_of_its_conjugate_law():
    family = cmix.NormalMeans(noise=1, mean=stats.norm(0, 2), scale=1)
    law, x = cmix.fit([1, 2, 4], family).parameter("mean"), np.array([-np.inf, 0, 2, 3.5, 40])
    assert law.cdf(x) == pytest.approx(stats.norm.cdf(x, 2, 1.75**-0.5), abs=1e-4)
    assert np.isnan(law.cdf(np.nan))


def test_a_parameters_cdf_steps_at_discrete_values_and_inverts_its_quantiles():
    fit = cmix.fit(Y, SPARSE)
    assert fit.parameter("sparsity").cdf([0.4, 0.5, 0.9]) == pytest.approx([0, fit.weights[0], 1])
    assert fit.parameter("scale").cdf([2.9, 3]).tolist() == [0, 1]
    scale = cmix.fit(Y, NORMAL).parameter("scale")
    assert scale.cdf(scale.ppf([0.01, 0.5, 0.99])) == pytest.approx([0.01, 0.5, 0.99], abs=2e-4)


def test_a_posterior_keeps_its_fit_through_a_pickle():
    law = cmix.infer(Y, NORMAL, se=2)
    clone = pickle.loads(pickle.dumps(law))
    pd.testing.assert_frame_equal(
        clone.table(), cmix.fit(Y, NORMAL, se=2).posterior(Y, se=2).table()
    )
    assert clone.fit.log_evidence == law.fit.log_evidence


def test_a_columns_name_is_no_label():
    with pytest.raises(TypeError, match="within='test' is a name"):
        cmix.infer([1, 2, 3], trials=10).probability_best(within="test")


def test_a_posteriors_density_is_that_of_its_conjugate_law():
    y, x = np.array([0, 3, 9]), np.array([[0.5], [4]])
    law = cmix.infer(y, cmix.GammaPoisson(shape=2, mean=4))
    np.testing.assert_allclose(law.pdf(x), stats.gamma.pdf(x, y + 2, scale=1 / 1.5))


@pytest.mark.parametrize("source", [cmix.sources.Normal(), cmix.sources.Flexible(null=0)])
def test_a_posteriors_density_is_the_slope_of_its_cdf(source):
    y, se = cmix.datasets.eight_schools()
    law = cmix.infer(y, source, se=se)
    np.testing.assert_allclose(law.pdf(12), (law.cdf(12.2) - law.cdf(11.8)) / 0.4, rtol=0.01)


@pytest.mark.parametrize("method", [pytest.param("mixture", marks=pytest.mark.slow), "plugin"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_slices_that_are_drawn_together_are_ranked_as_alone(case, method):
    _, y, data = case.draw((2, 15))
    family = case.continuous or case.family
    law = cmix.infer(y, family, axis=1, method=method, **data)
    alone = stats.rankdata(-law.sample(4000, rng=1).astype(float), axis=-1).mean(axis=0)
    np.testing.assert_allclose(law.ranks(draws=4000).mean, alone, atol=0.45)  # over 4 se


def test_a_mean_has_an_interval_beside_an_exact_reading():
    y, se = np.array([1, 1.2, 0.9]), np.array([0.5, 0.5, 0])
    fit = cmix.fit(y, cmix.sources.Normal(), se=se)
    mean, scale = fit.family.priors["mean"], fit.family.priors["scale"]
    means = 0.9 + 1e-6 * np.sinh(np.linspace(-19, 19, 2000))
    scales = np.geomspace(1e-8, 1e3, 400)[:, None]
    density = stats.cauchy.pdf(means, mean.centre, mean.scale) * np.gradient(means)
    density = density * stats.halfcauchy.pdf(scales, 0, scale.scale) * scales
    for reading, error in zip(y, se, strict=True):
        density = density * stats.norm.pdf(reading, means, np.hypot(scales, error))
    mass = density.sum(axis=0) / density.sum()
    wanted = np.interp([0.025, 0.975], mass.cumsum() - mass / 2, means)
    np.testing.assert_allclose(fit.parameter("mean").interval(), wanted, atol=2e-3)
    assert "0.35 to 1.67" in repr(fit)
