"""The scikit-learn transformer."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks as checks

import cmix
from cmix.sklearn import Denoiser

NORMAL = cmix.NormalMeans(noise=1, mean=0, scale=cmix.Choice([1.0, 3.0]))
COUNTS = cmix.paper.example3()
X = pd.DataFrame({"near": [1.0, 0, np.nan, 2], "far": [9.0, 4, 7, 12]}, list("abcd"))


@pytest.mark.parametrize("family", [NORMAL, COUNTS, cmix.NormalMeans(noise=1)], ids=repr)
def test_estimator_checks(family):
    results = checks.check_estimator(Denoiser(family), on_skip=None)
    unmet = {result["check_name"] for result in results if result["status"] != "passed"}
    assert len(results) > 40 and unmet <= {"check_array_api_input"}


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_global_output_transform_pandas,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
        checks.check_dataframe_column_names_consistency,
    ],
)
def test_checks_of_names_and_output(check):
    check("Denoiser", Denoiser(NORMAL))


def test_each_column_is_fitted_alone_and_new_rows_do_not_reweigh():
    denoiser = Denoiser(COUNTS, "absolute", "plugin").fit(X)
    new = pd.DataFrame({"near": [30, 1], "far": [30, 1]})
    for j, name in enumerate(X):
        fit = cmix.fit(X[name].to_numpy(), COUNTS, method="plugin")
        assert_array_equal(denoiser.transform(new)[:, j], fit.denoise([30, 1], "absolute"))
    assert denoiser.transform(new).flags.writeable


def test_a_pipeline_with_pandas_output():
    pipeline = make_pipeline(Denoiser(COUNTS), StandardScaler()).set_output(transform="pandas")
    estimates = cmix.denoise(X, COUNTS, axis=0)
    wanted = (estimates - estimates.mean()) / estimates.std(ddof=0)
    pd.testing.assert_frame_equal(pipeline.fit_transform(X.astype("Int64")), wanted)


def test_per_position_data_are_routed_and_aligned():
    se = pd.Series([1.0, 2, 3, 4], list("dcba"))
    with sklearn.config_context(enable_metadata_routing=True):
        denoiser = Denoiser(NORMAL).set_fit_request(se=True).set_transform_request(se=True)
        pipeline = make_pipeline(denoiser)
        results = pipeline.fit_transform(X, se=se), pipeline.transform(X, se=se)
    for result in results:
        assert_allclose(result, cmix.denoise(X.values, NORMAL, axis=0, se=[[4], [3], [2], [1]]))


@pytest.mark.parametrize("rows", [2, 4])
@pytest.mark.parametrize(
    ("contain_x", "contain_se"), [(np.array, list), (np.array, pd.Series), (pd.DataFrame, np.array)]
)
def test_a_plain_vector_runs_along_the_rows_even_of_a_square(rows, contain_x, contain_se):
    values, se = X.values[:rows], np.arange(1.0, rows + 1)
    assert_allclose(
        Denoiser(NORMAL).fit_transform(contain_x(values), se=contain_se(se)),
        cmix.denoise(values, NORMAL, axis=0, se=se[:, None]),
    )


def test_a_vector_for_the_columns_is_refused_with_a_mend_that_works():
    with pytest.raises(ValueError, match=r"se has 2 entries, and X has 4 rows.*write \[se\]"):
        Denoiser(NORMAL).fit(X, se=[1, 2])
    wanted = cmix.denoise(X, NORMAL, axis=0, se=[1, 2])
    assert_allclose(Denoiser(NORMAL).fit_transform(X, se=[[1, 2]]), wanted)


@pytest.mark.parametrize(
    ("family", "name"), [(NORMAL, "se"), (cmix.BetaBinomial(mean=0.3, concentration=4), "trials")]
)
@pytest.mark.parametrize("way", ["column by name", "column by number", "routed constant"])
def test_cross_validation_with_per_position_data(family, name, way):
    rng = np.random.default_rng(0)
    data = np.full(30, 12) if way == "routed constant" else rng.integers(5, 20, 30)
    y, target, folds = rng.binomial(data, 0.3), rng.normal(size=30), KFold(3)
    wanted = np.empty(30)
    for train, test in folds.split(y):
        estimates = cmix.fit(y[train], family, **{name: data[train]}).denoise(y, **{name: data})
        wanted[test] = np.polyval(np.polyfit(estimates[train], target[train], 1), estimates[test])
    table, options = pd.DataFrame({"other": data, "y": y}), {"cv": folds, "params": {}}
    with sklearn.config_context(enable_metadata_routing=True):
        if way == "routed constant":
            asked = {name: True}
            denoiser = Denoiser(family).set_fit_request(**asked).set_transform_request(**asked)
            table, options["params"] = table[["y"]], {name: 12}
        elif way == "column by name":
            denoiser = Denoiser(family, per_position={name: "other"})
        else:
            denoiser, table = Denoiser(family, per_position={name: [0]}), table.to_numpy()
        model = make_pipeline(denoiser, LinearRegression())
        assert_allclose(cross_val_predict(model, table, target, **options), wanted)
        scores = cross_val_score(model, table, target, scoring="neg_mean_squared_error", **options)
    assert_allclose(-scores.mean(), np.mean((wanted - target) ** 2))


def test_columns_of_per_position_data_leave_the_result():
    table = X.assign(e1=[1.0, 2, 3, 4], e2=0.5)[["e2", "near", "e1", "far"]]
    denoiser = Denoiser(NORMAL, per_position={"se": ["e1", "e2"]}).set_output(transform="pandas")
    wanted = cmix.denoise(X, NORMAL, axis=0, se=table[["e1", "e2"]].to_numpy())
    pd.testing.assert_frame_equal(denoiser.fit_transform(table), wanted)
    assert_allclose(denoiser.fit_["far"].weights, cmix.fit(X.far, NORMAL, se=0.5).weights)
    with pytest.raises(ValueError, match="names 'e3', which is no column"):
        Denoiser(NORMAL, per_position={"se": "e3"}).fit(table)


def test_rows_without_their_data_are_refused_with_the_mend():
    with pytest.raises(TypeError, match=r"per_position=\{'se': column"):
        Denoiser(NORMAL).fit(X, se=[1, 2, 3, 4]).transform(X)


def test_masked_entries_are_missing():
    masked = np.ma.array(X.fillna(-1).values, mask=X.isna())
    assert_array_equal(Denoiser(COUNTS).fit_transform(masked), Denoiser(COUNTS).fit_transform(X))


@pytest.mark.parametrize(
    ("denoiser", "readings", "message"),
    [
        (Denoiser(COUNTS), X - 1, r"X\[1, 0\] \(row 'b', column 'near'\) is -1"),
        (Denoiser(COUNTS), X / 2, r"X\[0, 0\] \(row 'a', column 'near'\) is 0.5"),
        (Denoiser(COUNTS, "hinge"), X, "hinge"),
        (Denoiser(cmix.NormalMeans(noise=1, replicates=2)), X, "family has replicates"),
    ],
)
def test_fit_refuses(denoiser, readings, message):
    with pytest.raises(ValueError, match=message):
        denoiser.fit(readings)
