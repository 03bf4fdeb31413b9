"""polars and Arrow tables, labels of several levels, and what is no array of numbers."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import cmix
from cmix.sklearn import Denoiser

anndata = pytest.importorskip("anndata")
pl = pytest.importorskip("polars")

NORMAL = cmix.NormalMeans(noise=1, mean=0, scale=cmix.Choice([1.0, 3.0]))
Y = {"a": [1.0, -2, 3], "b": [4.0, 0, 1]}
SE = {"spare": [7.0, 7, 7], "b": [3.0, 2, 4], "a": [0.5, 1, 0.2]}
VALUES, ERRORS = np.c_[Y["a"], Y["b"]], np.c_[SE["a"], SE["b"]]
TABLES = pytest.mark.parametrize("table", [pl.DataFrame, pa.table, pa.record_batch, pd.DataFrame])


@TABLES
@pytest.mark.parametrize("other", [pl.DataFrame, pa.table, pd.DataFrame])
def test_columns_are_matched_by_name(table, other):
    wanted = cmix.denoise(VALUES, NORMAL, axis=0, se=ERRORS)
    assert_allclose(cmix.denoise(table(Y), NORMAL, axis=0, se=other(SE)), wanted)
    assert_allclose(Denoiser(NORMAL).fit_transform(table(Y), se=other(SE)), wanted)
    with pytest.raises(ValueError, match="se lacks y's column 'b'"):
        cmix.denoise(table(Y), NORMAL, se=other({"a": SE["a"], "c": SE["b"]}))


@TABLES
def test_a_fit_knows_its_columns(table):
    fit = pickle.loads(pickle.dumps(cmix.fit(table(Y), NORMAL, axis=0)))
    assert_allclose(fit["b"].weights, cmix.fit(Y["b"], NORMAL).weights)
    assert_allclose(fit.log_evidence, cmix.fit(VALUES, NORMAL, axis=0).log_evidence)
    with pytest.raises(ValueError, match="y has column 'b' where this fit has 'a'"):
        fit.denoise(table({"b": Y["b"], "a": Y["a"]}))


@pytest.mark.parametrize(
    ("se", "plain"),
    [
        (pl.DataFrame({"b": 2.0, "a": 1.0}), [1, 2]),
        (pd.Series({"b": 2.0, "a": 1.0}), [1, 2]),
        (pl.Series([1.0, 2, 3]), [[1], [2], [3]]),
    ],
)
def test_one_row_or_one_column_beside_a_polars_frame(se, plain):
    wanted = cmix.denoise(VALUES, NORMAL, se=plain)
    assert_allclose(cmix.denoise(pl.DataFrame(Y), NORMAL, se=se), wanted)


def test_polars_gives_polars_with_whole_numbers_beside_nulls():
    family, counts = cmix.paper.example3(), pl.Series("n", [3, None, 7], pl.Int16)
    first, last = cmix.denoise([3, 7], family, "absolute")
    wanted = pl.Series("n", [first, None, last], pl.Int16)
    assert cmix.denoise(counts, family, "absolute").equals(wanted, check_dtypes=True)
    assert cmix.denoise(counts.to_frame(), family, "absolute").equals(wanted.to_frame())
    law = pickle.loads(pickle.dumps(cmix.fit(counts, family).posterior(counts)))
    assert law.mean().null_count() == 1 and law.sample(2, rng=0).shape == (2, 3)


@pytest.mark.parametrize("first", ["a", 5])
def test_a_fit_takes_a_label_of_several_levels(first):
    frame = pd.DataFrame(VALUES, columns=pd.MultiIndex.from_tuples([(first, 1), (first, 2)]))
    fit = cmix.fit(frame, NORMAL, axis=0)
    assert_allclose(fit[first, 2].weights, cmix.fit(Y["b"], NORMAL).weights)
    with pytest.raises(KeyError, match="no slice labelled"):
        fit[first, 3]


@pytest.mark.parametrize("held", [list, np.array, pd.Series, pl.Series, pa.array])
def test_the_cell_that_is_no_number_is_blamed(held):
    with pytest.raises(TypeError, match=r"y\[2\].*'<5'"):
        cmix.denoise(held(["7", "3", "<5", "9"]), NORMAL)
    with pytest.raises(TypeError, match="is text, but y must hold real numbers; convert"):
        cmix.denoise(held(["7", "3"]), NORMAL)


@pytest.mark.parametrize(
    ("data", "mend"),
    [
        (anndata.AnnData(VALUES), "AnnData.*to_df"),
        (pd.DataFrame(Y).groupby("a"), "groupby.*each group"),
        (pd.DataFrame(Y).groupby("a")["b"], "groupby.*each group"),
        (pl.DataFrame(Y).group_by("a"), "groupby.*each group"),
        (pl.LazyFrame(Y), "LazyFrame.*collect"),
        (pd.Series(Y["a"]).rolling(2), "Rolling, which is not an array"),
    ],
    ids=lambda item: type(item).__name__,
)
def test_collections_that_are_not_arrays(data, mend):
    with pytest.raises(TypeError, match=f"y is an? {mend}"):
        cmix.denoise(data, NORMAL)
    with pytest.raises(TypeError, match=f"se is an? {mend}"):
        cmix.denoise(VALUES, NORMAL, se=data)
    with pytest.raises(TypeError, match=f"X is an? {mend}"):
        Denoiser(NORMAL).fit(data)
