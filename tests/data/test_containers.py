"""pandas, xarray and masked arrays give the values that bare arrays do, under their own labels."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import cmix

COUNTS = cmix.PoissonBackground(cmix.Choice([1.0, 3.0]), cmix.Choice([0.5, 4.0]))
NORMAL = cmix.NormalMeans(noise=1, mean=0, scale=cmix.Choice([1.0, 4.0]), sparsity=0.5)
PAIRS = cmix.NormalMeans(noise=1, mean=0, scale=cmix.Choice([1.0, 4.0]), replicates=3)
ROWS, COLUMNS = pd.Index(list("abcd"), name="gene"), pd.Index(list("xyz"), name="site")
Y = np.array([[3, 0, 7], [1, 2, 9], [4, 0, 6], [2, 1, 12]])
SE = np.linspace(0.5, 3, 12).reshape(4, 3)
DTYPES = ["int16", "float64", "Int32", "UInt8", "Float64", "int64[pyarrow]", "double[pyarrow]"]


def series(values):
    return pd.Series(values, ROWS, name="reads")


def frame(values):
    return pd.DataFrame(values, ROWS, COLUMNS)


def data_array(values):
    coords = {"gene": list(ROWS), "site": list(COLUMNS), "depth": ("site", [5, 6, 7]), "run": 1}
    return xr.DataArray(values, coords, ("gene", "site"), "reads", {"units": "counts"})


def floats(result):
    if isinstance(result, np.ma.MaskedArray):
        return result.astype(float).filled(np.nan)
    if isinstance(result, pd.Series | pd.DataFrame):
        return result.astype("Float64").to_numpy(float, na_value=np.nan)
    return np.asarray(result, float)


def assert_same(result, wanted):
    assert type(result) is type(wanted)
    if isinstance(wanted, xr.DataArray):
        xr.testing.assert_identical(result, wanted)
    elif isinstance(wanted, pd.Series):
        pd.testing.assert_series_equal(result, wanted, check_exact=True)
    elif isinstance(wanted, pd.DataFrame):
        pd.testing.assert_frame_equal(result, wanted, check_exact=True)
    else:
        assert_array_equal(floats(result), floats(wanted))


CALLS = {
    "denoise": lambda fit, y, se: cmix.denoise(y, NORMAL, axis=fit.axis, se=se),
    "Fit.denoise": lambda fit, y, se: fit.denoise(y, "absolute", se=se),
    "predictive": lambda fit, y, se: fit.predictive(y, se=se),
    "update": lambda fit, y, se: fit.update(y, se=se).denoise(y, se=se),
    "std": lambda fit, y, se: fit.posterior(y, se=se).std(),
    "interval": lambda fit, y, se: fit.posterior(y, se=se).interval()[1],
    "cdf": lambda fit, y, se: fit.posterior(y, se=se).cdf(se),
    "ppf": lambda fit, y, se: fit.posterior(y, se=se).ppf(se / 4),
    "lfsr": lambda fit, y, se: fit.posterior(y, se=se).lfsr(),
    "discoveries": lambda fit, y, se: fit.posterior(y, se=se).discoveries(0.2),
    "sample": lambda fit, y, se: fit.posterior(y, se=se).sample(rng=0),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize(
    ("contain", "axis"),
    [(series, None), (frame, None), (frame, 0), (data_array, 1), (np.ma.array, 0)],
)
def test_every_entry_point_keeps_the_container_and_aligns_by_label(call, contain, axis):
    y, se = (Y[:, 0], SE[:, 0]) if contain is series else (Y, SE)
    wanted = call(cmix.fit(y, NORMAL, axis=axis, se=se), y, se)
    y, se = contain(y), contain(se)
    if contain is not np.ma.array:
        se = se[::-1].T if contain is data_array else se[::-1]
    result = call(cmix.fit(y, NORMAL, axis=axis, se=se), y, se)
    assert_allclose(floats(result), wanted, rtol=1e-13)
    assert_same(result, contain(np.asarray(result).astype(wanted.dtype)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("gap", [False, True])
def test_series_keep_their_kind_of_dtype(dtype, gap):
    bare = np.array([3, np.nan if gap and dtype != "int16" else 1, 4, 8])
    y = series(bare).astype(dtype)
    median = series(cmix.denoise(bare, COUNTS, "absolute"))
    assert_same(cmix.denoise(y, COUNTS, "absolute"), median.astype(dtype))
    real = "double[pyarrow]" if "[" in dtype else "float64" if dtype.islower() else "Float64"
    assert_same(cmix.denoise(y, COUNTS), series(cmix.denoise(bare, COUNTS)).astype(real))


def test_mixed_columns_each_keep_their_storage():
    bare = np.where(Y == 9, np.nan, Y)
    dtypes = {"x": "uint8", "y": "Int64", "z": "int32[pyarrow]"}
    result = cmix.denoise(frame(bare).astype(dtypes), COUNTS, "absolute", axis="index")
    wanted = frame(cmix.denoise(bare, COUNTS, "absolute", axis=0))
    assert_same(result, wanted.astype({"x": "int64", "y": "Int64", "z": "int64[pyarrow]"}))
    assert result.loc["b", "z"] is pd.NA


@pytest.mark.parametrize(
    "y",
    [
        pd.Series([1, pd.NA, 0], dtype=object),
        pd.Series([True, None, False], dtype="boolean"),
        pd.Series([True, None, False], dtype="bool[pyarrow]"),
        pd.Series([1, None, 0], dtype="category"),
        pd.Series([1, np.nan, 0], dtype="Sparse[float]"),
        pd.array([1, None, 0]),
        np.ma.array([1, -999, 0], mask=[0, 1, 0]),
        np.ma.array([1, "none", 0], mask=[0, 1, 0], dtype=object),
    ],
)
@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_each_way_to_be_missing(y, loss):
    assert_array_equal(
        floats(cmix.denoise(y, COUNTS, loss)), cmix.denoise([1, np.nan, 0], COUNTS, loss)
    )


def test_masked_arrays_keep_their_dtype_and_mask_in_every_shape():
    y = np.ma.array(Y.astype(np.int16), mask=Y == 0)
    posterior = cmix.fit(y, COUNTS).posterior(y)
    assert posterior.ppf(0.5).dtype == np.int16
    levels = np.array([0.1, 0.9])[:, None, None]
    for result in (posterior.ppf(levels), posterior.cdf(levels), posterior.sample(2, rng=0)):
        assert_array_equal(result.mask, [y.mask, y.mask])
    assert not np.shares_memory(cmix.denoise(y, COUNTS).mask, y.mask)


@pytest.mark.parametrize(
    "y", [pd.Series([], dtype="Int64"), frame(Y).iloc[:0], frame(Y).iloc[:, :0], data_array(Y)[:0]]
)
def test_no_positions(y):
    result = cmix.denoise(y, COUNTS)
    assert type(result) is type(y) and result.shape == y.shape


def test_repeated_labels_and_levels_are_kept():
    index = pd.MultiIndex.from_product([[0, 1], [0, 1]], names=["plate", "well"])
    y = pd.DataFrame(Y, index, ["x", "x", 3]).astype("Int64")
    result = cmix.denoise(y, COUNTS, axis="columns")
    assert result.index.equals(index) and result.columns.equals(y.columns)
    assert_array_equal(floats(result), cmix.denoise(Y, COUNTS, axis=1))

    y, se = pd.Series(Y[:, 0], index), pd.Series(SE[:, 0], index)
    wanted = cmix.denoise(Y[:, 0], NORMAL, se=SE[:, 0])
    assert_array_equal(cmix.denoise(y, NORMAL, se=se.swaplevel()), wanted)
    per_plate = pd.Series([2.0, 1.0], pd.Index([1, 0], name="plate"))
    wanted = cmix.denoise(Y[:, 0], NORMAL, se=[1, 1, 2, 2])
    assert_array_equal(cmix.denoise(y, NORMAL, se=per_plate), wanted)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.permutations(range(4)),
    st.permutations(range(3)),
    st.sampled_from([frame, data_array]),
    st.sampled_from([frame, data_array]),
)
def test_the_order_of_labelled_data_never_matters(rows, columns, contain_y, contain_se):
    se = contain_se(SE)
    se = se.iloc[rows, columns] if contain_se is frame else se[rows, columns].T
    assert_array_equal(cmix.denoise(contain_y(Y), NORMAL, se=se), cmix.denoise(Y, NORMAL, se=SE))


@pytest.mark.parametrize("contain", [frame, data_array])
def test_a_series_runs_along_the_axis_that_has_its_labels(contain):
    by_row = pd.Series([*SE[:, 0], 9.0], list("abcde"))[::-1]
    by_column = pd.Series(SE[0], list("xyz"))[::-1]
    for se, bare in [(by_row, SE[:, :1]), (by_column, SE[0]), (SE[0], SE[0])]:
        assert_array_equal(
            cmix.denoise(contain(Y), NORMAL, se=se), cmix.denoise(Y, NORMAL, se=bare)
        )


@pytest.mark.parametrize(
    ("y", "se", "message"),
    [
        (series(Y[:, 0]), pd.Series(SE[:, 0]), "se lacks y's gene 'a'"),
        (series(Y[:, 0]), series(SE[:, 0]).iloc[:3], "se lacks y's gene 'd'"),
        (series(Y[:, 0]), pd.Series(1.0, list("abcdd")), "se has label 'd' more than once"),
        (series(Y[:, 0]), frame(SE), "se is a DataFrame, but y has one axis"),
        (frame(Y), frame(SE).rename(columns={"y": "w"}), "se lacks y's site 'y'"),
        (frame(Y), pd.Series([1.0, 2, 3]), "fit no axis of y"),
        (pd.DataFrame(Y[:3]), pd.Series([1.0, 2, 3]), "fit more than one axis"),
        (data_array(Y), xr.DataArray(SE[0], dims="lab"), "se has an axis, lab, that y lacks"),
        (data_array(Y), xr.DataArray([1.0, 2], dims="site"), "2 entries along site, and y has 3"),
    ],
)
def test_data_that_cannot_be_aligned_are_refused(y, se, message):
    with pytest.raises(ValueError, match=message):
        cmix.denoise(y, NORMAL, se=se)


@pytest.mark.parametrize("contain", [frame, data_array])
def test_messages_name_a_bad_position_by_its_labels(contain):
    place = r"\[1, 2\] \(gene 'b', site 'z'\)"
    with pytest.raises(ValueError, match=f"y{place} is -1"):
        cmix.denoise(contain(np.where(Y == 9, -1, Y)), COUNTS)
    with pytest.raises(ValueError, match=f"se{place} is -1"):
        cmix.denoise(contain(Y), NORMAL, se=contain(np.where(Y == 9, -1, SE))[::-1])
    with pytest.raises(ValueError, match=f"y{place} is 9, more than trials"):
        cmix.denoise(contain(Y), cmix.BetaBinomial(0.5, 1), trials=8)
    with pytest.raises(ValueError, match=f"y{place} is 1, which no member"):
        cmix.denoise(contain(1 * (Y == 9)), cmix.PoissonBackground(0, 0))
    text = Y.astype(object)
    text[1, 2] = "nine"
    with pytest.raises(TypeError, match=f"y{place} is 'nine'"):
        cmix.denoise(contain(text), COUNTS)


def test_what_holds_no_numbers_is_refused():
    with pytest.raises(TypeError, match=r"y\[0, 3\] \(gene 'a', site 'note'\) is 'ok'"):
        cmix.denoise(frame(Y).assign(note="ok"), COUNTS)
    with pytest.raises(TypeError, match="y is a Dataset; give one of its variables"):
        cmix.denoise(data_array(Y).to_dataset(), COUNTS)
    with pytest.raises(ValueError, match=r"axis='time' is no axis .* 'gene', 'site'"):
        cmix.denoise(data_array(Y), COUNTS, axis="time")


def test_a_fit_along_an_axis_keeps_the_slices_labels():
    bare, fit = cmix.fit(Y, COUNTS, axis=0), cmix.fit(frame(Y), COUNTS, axis="gene")
    fit = pickle.loads(pickle.dumps(fit))
    assert_same(fit.log_evidence, pd.Series(bare.log_evidence, COLUMNS))
    assert_same(fit.parameter("signal").mean(), pd.Series(bare.parameter("signal").mean(), COLUMNS))
    lengths = fit.self_information(frame(Y // 2)[::-1], frame(Y))
    assert_same(lengths, pd.Series(bare.self_information(Y // 2, Y), COLUMNS))
    assert fit["z"].log_evidence == bare[2].log_evidence
    days = pd.date_range("2020-01-01", periods=len(COLUMNS))
    by_day = cmix.fit(pd.DataFrame(Y, columns=days), COUNTS, axis=0)
    assert by_day[days[2]].log_evidence == bare[2].log_evidence
    assert_same(fit[::-1].log_evidence, fit.log_evidence[::-1])
    assert_array_equal(fit.denoise(Y), bare.denoise(Y))
    for call in (fit.denoise, fit.update, fit.update(frame(Y)).posterior):
        with pytest.raises(ValueError, match="y has site 'z' where this fit has 'x'"):
            call(frame(Y).iloc[:, ::-1])


def test_a_fit_follows_a_dimension_by_name():
    y = data_array(Y)
    fit = cmix.fit(y, COUNTS, axis="gene")
    assert fit.axis == "gene"
    assert_same(fit.denoise(y.T), fit.denoise(y).T)
    assert set(fit.log_evidence.coords) == {"site", "depth", "run"}
    assert list(fit[1:].log_evidence.site) == ["y", "z"]
    assert_array_equal(cmix.denoise(y, COUNTS, axis=("site", "gene")), cmix.denoise(Y, COUNTS))
    with pytest.raises(ValueError, match="y has the dimension 'lab' where this fit has 'site'"):
        fit.denoise(y.rename(site="lab"))


def test_replicates_lose_their_axis_and_keep_the_others():
    wanted = cmix.denoise(Y, PAIRS, se=SE[:, 0])
    se = series(SE[:, 0])[::-1]
    assert_same(cmix.denoise(frame(Y), PAIRS, se=se), pd.Series(wanted, ROWS))
    result = cmix.denoise(data_array(Y), PAIRS, se=se)
    assert_same(result, data_array(Y).isel(site=0, drop=True).copy(data=wanted))
    posterior = cmix.fit(frame(Y), PAIRS).posterior(frame(Y))
    assert_array_equal(posterior.cdf(se), cmix.fit(Y, PAIRS).posterior(Y).cdf(SE[:, 0]))
    assert cmix.denoise(pd.Series(Y[0]), PAIRS) == cmix.denoise(Y[0], PAIRS)


def test_levels_may_bring_axes_of_their_own():
    fit, levels = cmix.fit(Y, COUNTS), np.array([0.1, 0.9])
    wanted = fit.posterior(Y).ppf(levels[:, None, None])
    q = xr.DataArray(levels, {"level": levels})
    result = fit.posterior(data_array(Y)).ppf(q)
    assert_same(result, data_array(Y).expand_dims(level=levels).copy(data=wanted))
    assert fit.posterior(data_array(Y)).sample(2).dims == ("dim_0", "gene", "site")
    table = fit.posterior(series(Y[:, 0])).ppf(levels[:, None])
    assert_same(table, pd.DataFrame(wanted[..., 0], columns=ROWS))


def test_packing_meant_for_the_readings_is_not_passed_on():
    y = data_array(Y)
    y.encoding["dtype"] = "int16"
    assert not cmix.denoise(y, COUNTS).encoding


def masked(values, gaps):
    return np.ma.array(np.where(gaps, -999, values), mask=gaps)


def nullable(values, gaps):
    return pd.DataFrame(np.where(gaps, np.nan, values)).astype("Int64")


def arrow_slice(values, gaps):
    """Columns that start inside their buffers, and inside a byte of their masks."""
    longer = np.pad(np.where(gaps, np.nan, values), [(3, 0), (0, 0)])
    return pd.DataFrame(longer).astype("int32[pyarrow]").iloc[3:]


@settings(derandomize=True, max_examples=80, deadline=None)
@given(
    st.sampled_from(
        [masked, lambda *both: masked(*(a.T.copy().T for a in both)), nullable, arrow_slice]
    ),
    st.sampled_from([(1, 1), (5, 3), (2, 300), (1500, 2)]),
    st.sampled_from([0, 25, 240, 250]),
    st.sampled_from([0.1, 0.9, 1]),
    st.sampled_from([None, 0, 1]),
    st.sampled_from([(COUNTS, "absolute"), (cmix.GammaPoisson(cmix.Choice([1, 9]), 9), None)]),
)
def test_masks_mean_what_nan_means(contain, shape, least, share, axis, job):
    rng = np.random.default_rng(0)
    shape = shape if contain is masked else (shape[0], min(shape[1], 3))
    values, gaps = least + rng.integers(0, 15, shape), rng.random(shape) < share
    y, bare = contain(values, gaps), np.where(gaps, np.nan, values)
    fit, wanted = (cmix.fit(readings, job[0], axis=axis) for readings in (y, bare))
    assert_allclose(fit.log_evidence, wanted.log_evidence, rtol=1e-12)
    assert_allclose(floats(fit.denoise(y, job[1])), wanted.denoise(bare, job[1]), rtol=1e-10)
    assert_allclose(
        floats(fit.posterior(y).cdf(values // 2)),
        wanted.posterior(bare).cdf(values // 2),
        rtol=1e-9,
    )


def test_frames_match_their_axes_by_name():
    y, se = (pd.DataFrame(a[:3]).rename_axis(index="from", columns="to") for a in (Y, SE))
    assert_array_equal(cmix.denoise(y, NORMAL, se=se.T), cmix.denoise(Y[:3], NORMAL, se=SE[:3]))
    y = y.rename_axis(index="city", columns="city")
    with pytest.raises(ValueError, match="fit more than one axis"):
        cmix.denoise(y, NORMAL, se=se[0].rename_axis("city"))


def test_a_mask_hides_no_fault_beside_it():
    with pytest.raises(ValueError, match=r"y\[0\] .* 2\^53"):
        cmix.denoise(np.ma.array([2**53 + 1, 2], mask=[0, 1]), COUNTS)
    with pytest.raises(ValueError, match=r"y\[2\] is -1"):
        cmix.denoise(np.ma.array([1, 2, -1], mask=[0, 1, 0]), COUNTS)
    with pytest.raises(ValueError, match=r"y\[2\] \(label 2\) is 2"):
        cmix.denoise(pd.Series([1, None, 2], dtype="Int8"), cmix.paper.example1())
    y = np.ma.array([5, 2, 7], mask=[0, 1, 0])
    wanted = cmix.denoise(y, COUNTS, "absolute")
    assert cmix.denoise(y, COUNTS, "absolute", out=y) is y
    assert_same(y, wanted)


@pytest.mark.parametrize("top", [9, 300])
def test_tall_columns_that_lie_apart(top):
    bare = np.random.default_rng(0).integers(0, top, (20_000, 2))
    y = pd.DataFrame({"x": bare[:, 0].astype(np.int16), "y": bare[:, 1]})
    wanted = pd.DataFrame(cmix.denoise(bare, COUNTS, "absolute", axis=0), columns=["x", "y"])
    assert_same(cmix.denoise(y, COUNTS, "absolute", axis=0), wanted)


@pytest.mark.parametrize("contain", [pd.DataFrame.copy, xr.DataArray])
def test_one_named_axis_is_enough_to_match_a_transposed_frame(contain):
    y, se = (pd.DataFrame(values[:3]).rename_axis("gene") for values in (Y, SE))
    assert_array_equal(
        cmix.denoise(contain(y), NORMAL, se=se.T), cmix.denoise(Y[:3], NORMAL, se=SE[:3])
    )


def test_a_list_of_masked_arrays_keeps_its_gaps():
    rows = [Y[0], *np.ma.masked_greater(Y[1:], 7)]
    wanted = cmix.denoise(np.where(Y > 7, np.nan, Y), COUNTS)
    assert_array_equal(cmix.denoise(rows, COUNTS), wanted)
    assert_array_equal(cmix.denoise([rows[:2], rows[2:]], COUNTS), wanted.reshape(2, 2, 3))
    with pytest.raises(ValueError, match="rows of unequal length"):
        cmix.denoise([rows[1], rows[2][:2]], COUNTS)


@pytest.mark.parametrize("names", [("time", "site"), ("time", None), (None, "site")])
def test_a_fit_refuses_a_transposed_frame_whose_labels_would_fit(names):
    y = pd.DataFrame(Y[:3]).rename_axis(index=names[0], columns=names[1])
    fit = cmix.fit(y, COUNTS, axis=0)
    assert_array_equal(fit.denoise(y.rename_axis(columns="station")), fit.denoise(Y[:3]))
    with pytest.raises(ValueError, match="transpose or rename y"):
        fit.denoise(y.T)


@pytest.mark.parametrize("dtype", ["Int64", "UInt8", "Float64", "int32[pyarrow]"])
@pytest.mark.parametrize(("low", "high"), [(0, 20), (100, 254), (254, 255)])
@pytest.mark.parametrize("gap", [11, 70_010])
def test_a_long_column_with_one_gap_gives_what_floats_give(dtype, low, high, gap):
    family = cmix.PoissonBackground(cmix.Choice([1, 3, 150]), 2)
    floats = 1.0 * np.random.default_rng(0).integers(low, high + 1, 70_011)
    floats[gap] = np.nan
    column, floats = pd.Series(floats).astype(dtype).iloc[11:], floats[11:]
    estimates = cmix.denoise(column, family, "absolute")
    assert estimates.dtype == column.dtype
    expected = cmix.denoise(floats, family, "absolute")
    assert_array_equal(estimates.to_numpy(float, na_value=np.nan), expected)
    assert cmix.fit(column, family).log_evidence == cmix.fit(floats, family).log_evidence
