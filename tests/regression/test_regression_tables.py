"""Covariates and groups as users hold them, new readings, and what is refused."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import cmix
from cmix import sources

TRIALS = pd.DataFrame(cmix.datasets.bcg(), index=list("abcdefghijklm"))
TRIALS["site"] = list("xyzxyzxyzxyzx")
Y, SE, LATITUDE, NORMAL = TRIALS.y, TRIALS.se, TRIALS[["latitude"]], sources.Normal()


def means(source=NORMAL, **data):
    return np.asarray(cmix.denoise(Y, source, se=SE, **data))


@pytest.mark.parametrize("source", [None, NORMAL])
def test_results_follow_units_and_labels(source):
    wanted = means(source, covariates=LATITUDE, group=TRIALS.site)
    moved = means(source, covariates=(LATITUDE * 1e6 + 1e9)[::-1], group=TRIALS.site[::-1])
    np.testing.assert_allclose(moved, wanted, atol=1e-6)
    data = {"covariates": LATITUDE, "group": np.arange(13) % 3 / 7}
    scaled = cmix.denoise(Y * 1e-8, source, se=SE * 1e-8, **data)
    np.testing.assert_allclose(scaled * 1e8, wanted, atol=1e-3)


def test_text_categories_and_booleans_become_indicators():
    late = TRIALS.year > 1965
    indicators = np.column_stack([TRIALS.site == "y", TRIALS.site == "z", late]).astype(float)
    wanted = cmix.fit(Y, NORMAL, se=SE, covariates=indicators)
    for site in (TRIALS.site, TRIALS.site.astype(object), TRIALS.site.astype("category")):
        fit = cmix.fit(Y, NORMAL, se=SE, covariates=pd.DataFrame({"site": site, "late": late}))
        found = [fit.parameter(name).mean() for name in ("site[y]", "site[z]", "late")]
        assert found == pytest.approx([wanted.parameter(k).mean() for k in range(3)])
    with pytest.raises(ValueError, match=r"'site'.*category 'w'"):
        fit.source(covariates={"site": "w", "late": True})


def test_polars_tables():
    pl = pytest.importorskip("polars")
    table = pl.DataFrame({name: TRIALS[name].tolist() for name in TRIALS})
    data = {"covariates": table["latitude", "site"], "group": table["year"]}
    found = cmix.infer(table["y"], NORMAL, se=table["se"], **data).table()
    wanted = means(covariates=TRIALS[["latitude", "site"]], group=TRIALS.year)
    np.testing.assert_allclose(found["estimate"], wanted)


@pytest.mark.parametrize("kind", ["Int64", float, "str", "category"])
@pytest.mark.parametrize("name", ["covariates", "group"])
def test_a_missing_value_makes_its_position_missing(name, kind):
    column = (TRIALS.year % 3).astype(kind).where(TRIALS.index != "c")
    found, rest = means(**{name: column}), TRIALS.index.drop("c")
    assert np.isnan(found[2])
    wanted = cmix.denoise(Y[rest], NORMAL, se=SE[rest], **{name: column[rest]})
    np.testing.assert_allclose(np.delete(found, 2), wanted)


def test_several_columns_of_labels_and_sparse_covariates():
    table = TRIALS[["site"]].assign(late=TRIALS.year > 1965)
    wanted = means(group=table.site + table.late.astype(str))
    for group in (table[::-1], pd.MultiIndex.from_frame(table)):
        np.testing.assert_allclose(means(group=group), wanted)
    dense = pd.get_dummies(TRIALS.site, drop_first=True).to_numpy(float)
    np.testing.assert_allclose(means(covariates=sparse.csr_array(dense)), means(covariates=dense))


def test_a_slice_may_lack_the_first_category():
    part = TRIALS.site != "x"
    found = means(covariates=TRIALS[["site"]], by=part)[part]
    wanted = cmix.denoise(Y[part], NORMAL, se=SE[part], covariates=TRIALS.site[part])
    np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_a_column_of_ones_is_the_intercept():
    law = cmix.infer(Y, NORMAL, se=SE, covariates=LATITUDE.assign(const=1))
    np.testing.assert_allclose(law.mean(), means(covariates=LATITUDE))
    assert law.fit.parameter("const").mean() == pytest.approx(law.fit.parameter("mean").mean())
    assert law.fit.parameter("mean").mean() == pytest.approx(0.25, abs=0.02)  # metafor's


@pytest.mark.parametrize("source", [None, NORMAL])
def test_an_offset_moves_a_real_x(source):
    shift = TRIALS.latitude / 10
    moved = cmix.denoise(Y + shift, source, se=SE, offset=shift) - shift
    np.testing.assert_allclose(moved, means(source), atol=1e-3)


def test_an_offset_multiplies_a_rate():
    lip = cmix.datasets.lip_cancer()
    counts = cmix.denoise(lip["cases"], cmix.GammaPoisson(), offset=np.log(lip["expected"]))
    rates = cmix.denoise(lip["cases"], cmix.GammaPoisson(), exposure=lip["expected"])
    np.testing.assert_allclose(counts, rates * lip["expected"], rtol=1e-4)


def test_new_readings_in_known_and_new_groups():
    fit = cmix.fit([3.0, 5.0], sources.Normal(0, 1), se=1, group=["a", "a"], group_scale=1)
    # The known level is N(2, 1/2). Two readings of 4 give a new one that law too; one gives 4/3.
    found = fit.denoise([0.0, 4, 4, 4], se=1, group=["a", "b", "b", "c"])
    np.testing.assert_allclose(found, [1, 3, 3, 8 / 3])
    twice = fit.posterior([4.0], se=1, group=["c"]).cdf([[8 / 3], [8 / 3]])
    np.testing.assert_allclose(twice, 0.5)
    known, new = fit.source(group="a"), fit.source()
    assert [known.mean(), known.std() ** 2, new.std() ** 2] == pytest.approx([2, 1.5, 2])
    density = fit.predictive([1.0, 1.0], se=1, group=["a", "b"])
    np.testing.assert_allclose(density, stats.norm.pdf(1, [2, 0], np.sqrt([2.5, 3])))


def test_predictions_of_counts_sum_to_one():
    fit = cmix.fit([1, 4, 9, 7], sources.Gamma(5), exposure=1, group=[0, 0, 1, 1], group_scale=0.4)
    for group in (1, 2):
        masses = fit.predictive(np.arange(200), exposure=1, group=group)
        assert masses.sum() == pytest.approx(1, abs=1e-4)
        assert masses @ np.arange(200) == pytest.approx(fit.source(group=group).mean(), rel=1e-3)


@pytest.mark.parametrize("source", [None, NORMAL])
@pytest.mark.parametrize("noise", [{}, {"df": 8}])
def test_pickles_and_updates(source, noise):
    data = {"se": SE, "covariates": LATITUDE, "group": TRIALS.site, "tol": 1e-2}
    law = cmix.infer(Y, source, **data, **noise)
    stored = pickle.loads(pickle.dumps(law))
    np.testing.assert_array_equal(stored.mean(), law.mean())
    assert stored.fit.parameter("latitude").ppf(0.3) == law.fit.parameter("latitude").ppf(0.3)
    first = cmix.fit(Y[:2], source, **data, **noise)
    del data["tol"]
    whole = first.update(Y[2:], **data, **noise)
    np.testing.assert_allclose(whole.denoise(Y, **data, **noise), law.mean(), atol=1e-6)


@pytest.mark.parametrize(
    ("source", "data", "message"),
    [
        (NORMAL, {"covariates": LATITUDE.assign(twice=2 * TRIALS.latitude)}, "'twice'.*'latitude'"),
        (NORMAL, {"covariates": pd.get_dummies(TRIALS.site)}, "'z'.*'x', 'y' and a constant"),
        (NORMAL, {"covariates": LATITUDE.assign(far=np.inf)}, "'far'.* is inf"),
        (NORMAL, {"covariates": LATITUDE.assign(scale=1)}, "'scale'.*rename"),
        (NORMAL, {"covariates": LATITUDE.assign(day=pd.Timestamp(0))}, "'day'.*convert"),
        (NORMAL, {"covariates": np.ones((13, 51))}, "limit is 50"),
        (NORMAL, {"covariates": LATITUDE[1:]}, "lacks y's label 'a'"),
        (NORMAL, {"group": "site"}, "is a name"),
        (NORMAL, {"covariates": ["site", "year"]}, "is a name"),
        (NORMAL, {"covariates": LATITUDE.assign(dose=np.nan)}, "'dose'.*missing at every"),
        (NORMAL, {"group": TRIALS.site, "axis": 0}, "axis="),
        (NORMAL, {"group_scale": 1}, "give group="),
        (sources.Sparse(NORMAL), {"group": TRIALS.site}, "null cannot go with group"),
        (sources.Flexible(null=0), {"covariates": LATITUDE}, "null cannot go with covariates"),
        (cmix.PoissonBackground(1, 1), {"offset": 1}, "has no such centre"),
    ],
)
def test_refusals(source, data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        means(source, **data)
