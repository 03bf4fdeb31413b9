"""Forms of input that must give the same results as a clean array."""

import numpy as np
import pytest
from cases import BY_NAME, assert_same, at, each_case, each_method, every_result
from numpy.testing import assert_allclose, assert_array_equal

import cmix

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.longlong, np.uint64]
FLOATS = [np.float16, np.float32, np.float64, np.longdouble]


def unaligned(array):
    shifted = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    return shifted


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def in_records(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


ARRANGEMENTS = {
    "strided": lambda a: np.repeat(a, 3, axis=-1)[..., ::3],
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "fortran": np.asfortranarray,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder()),
    "unaligned": unaligned,
    "in records": in_records,
}
FORMS = ARRANGEMENTS | {
    "read-only": read_only,
    "list": np.ndarray.tolist,
    "tuple": lambda a: tuple(a.tolist()),
    "objects": lambda a: a.astype(object),
    "nothing masked": np.ma.masked_array,
    "buffer": memoryview,
}


def changed(change, y, data):
    return change(y), {name: change(column) for name, column in data.items()}


@each_case()
def test_memory_layouts_and_sequences(case, tmp_path):
    def mapped(array):
        path = tmp_path / f"{id(array)}.npy"
        np.save(path, array)
        return np.load(path, mmap_mode="r")

    _, y, data = case.draw((3, 5))
    expected = every_result(case.family, y, data)
    for form in (*FORMS.values(), mapped):
        given, given_data = changed(form, y, data)
        assert_same(every_result(case.family, given, given_data), expected)
        assert_array_equal(np.asarray(given), y)


@each_case()
def test_every_dtype(case):
    _, y, data = case.draw(12)
    y = y if case.counts else np.round(y)
    y, data = np.abs(y), {name: np.ceil(column) for name, column in data.items()}
    expected = every_result(case.family, y, data)
    for dtype in INTEGERS + FLOATS + [bool] * bool(y.max() == 1):
        given = changed(lambda array, dtype=dtype: array.astype(dtype), y, data)
        assert_same(every_result(case.family, *given), expected)


@pytest.mark.parametrize("dtype", [*INTEGERS, np.float32, np.float64])
@pytest.mark.parametrize("mean", [0.05, 9, 60])
def test_long_counts_in_every_dtype_and_layout(dtype, mean):
    """Long enough for the vector loops, with ragged ends and sums that overflow narrow types."""
    y = np.random.default_rng(0).poisson(mean, (3, 23_457))
    family = cmix.PoissonBackground(cmix.Choice(mean * np.linspace(0.4, 0.6, 41)), mean / 2)
    for axis in (None, 1):
        shares = family.signal.values / (family.signal.values + mean / 2)
        fit = cmix.fit(y, family, axis=axis)
        expected = y * (fit.weights @ shares)[..., None]
        medians = fit.denoise(y, "absolute")
        for arrange in (np.copy, *ARRANGEMENTS.values()):
            given = arrange(y.astype(dtype))
            assert np.allclose(cmix.denoise(given, family, axis=axis), expected, 1e-12, 0)
            assert np.array_equal(cmix.denoise(given, family, "absolute", axis=axis), medians)


@each_case()
def test_per_position_data_broadcast(case):
    _, y, data = case.draw((2, 4))
    for index in [(0,), (slice(None), slice(1)), (0,) * y.ndim]:
        small = {
            name: np.maximum(c, 20 * (name == "trials")) for name, c in at(data, index).items()
        }
        full = {name: np.broadcast_to(column, y.shape).copy() for name, column in small.items()}
        assert_same(every_result(case.family, y, small), every_result(case.family, y, full))


def with_gaps(array, gaps):
    array = array.astype(float)
    array[gaps] = np.nan
    return array


@each_case()
@each_method
def test_missing_readings_are_left_out_and_stay_missing(case, method):
    x, y, data = case.draw(9)
    gaps = np.arange(9) % 4 == 0
    expected = every_result(case.family, y[~gaps], at(data, ~gaps), method)

    def spread(result):
        full = np.full(9, np.nan)
        full[~gaps] = result
        return full

    holed = with_gaps(y, gaps)
    forms = [(holed, data), (np.where(np.isnan(holed), None, y), data)]
    forms += [(y, {name: with_gaps(column, gaps)}) for name, column in data.items()]
    forms += [(y, {name: np.ma.masked_where(np.isnan(holed), c)}) for name, c in data.items()]
    for form in forms:
        assert_same(every_result(case.family, *form, method), expected, spread)

    masked = np.ma.masked_array(np.where(np.isnan(holed), -99, y), np.isnan(holed))
    found = every_result(case.family, masked, data, method)
    for name, result in found.items():
        assert_array_equal(result.mask, gaps)
        assert result.dtype == expected[name].dtype
    assert_same({name: result.compressed() for name, result in found.items()}, expected)

    fit = cmix.fit(holed, case.family, **data)
    assert_array_equal(np.isnan(fit.posterior(holed, **data).sample(rng=0)), gaps)
    whole = fit.self_information(x[~gaps], y[~gaps], **at(data, ~gaps))
    assert fit.self_information(x, holed, **data) == pytest.approx(whole)
    assert fit.self_information(with_gaps(x, gaps), y, **data) == pytest.approx(whole)


@each_case()
@each_method
@pytest.mark.parametrize("shape", [(0,), (0, 3), (2,)])
def test_no_readings(case, method, shape):
    x, y, data = case.draw(shape)
    y = y * np.nan if y.size else y
    for family in [case.family, case.truth]:
        for result in every_result(family, y, data, method).values():
            assert result.shape == shape
            assert np.isnan(result).all()
    fit = cmix.fit(y, case.family, method=method, **data)
    assert fit.self_information(x, y, **data) == 0
    assert fit.posterior(y, **data).sample(2, rng=0).shape == (2, *shape)
    if method == "mixture":
        assert fit.log_evidence == pytest.approx(0, abs=1e-12)
        for name, (values, weights) in case.priors.items():
            assert_allclose(fit.parameter(name).mean(), np.dot(weights, values), 1e-5, 1e-15)


@each_case(lambda case: case.continuous)
@each_method
def test_few_or_equal_readings_under_continuous_priors(case, method):
    _, y, data = case.draw(4, seed=1)
    for readings in (y[:0], y[:1], 0 * y, 0 * y + 1, y * np.nan):
        some = at(data, slice(len(readings)))
        no_scatter = case.family.replicates and readings.size and np.ptp(readings) == 0
        no_wait = case.name == "user_reals" and readings.size and not readings.any()
        if (no_scatter or no_wait) and method == "plugin":
            with pytest.raises(ValueError, match="unbounded"):
                cmix.fit(readings, case.continuous, method=method, **some)
            continue
        estimates = cmix.denoise(readings, case.continuous, "squared", method=method, **some)
        assert estimates.shape == readings.shape[:1]
        assert np.isfinite(estimates).all() or np.isnan(readings).all()


@each_case()
def test_one_reading_and_equal_readings(case):
    _, y, data = case.draw(3)
    for readings in (y[:1], 0 * y, 0 * y + 1):
        some = at(data, slice(len(readings)))
        means = [law.mean() for law in case.reference(readings, some).laws]
        assert_allclose(cmix.denoise(readings, case.family, "squared", **some), means, 1e-6, 1e-13)
    scalars = {name: column[0].tolist() for name, column in data.items()}
    found = every_result(case.family, y[0].tolist(), scalars)
    assert all(np.isscalar(result) for result in found.values())
    assert_same(found, every_result(case.family, y[:1], at(data, slice(1))), lambda r: r[0])


@each_case()
@each_method
@pytest.mark.parametrize("axis", [0, 1, -1, (0, 2), (2, 1), (0, 1, 2), ()])
def test_axis_equals_a_loop(case, method, axis):
    x, y, data = case.draw((3, 1, 2) if axis == () else (3, 2, 4))
    y = with_gaps(y, np.s_[0, 0]) if axis in (1, -1) else y
    along = np.atleast_1d(axis).astype(int) % 3
    others = [dim for dim in range(3) if dim not in along]
    found = every_result(case.family, y, data, method, axis)
    fit = cmix.fit(y, case.family, method=method, axis=axis, **data)
    batch_shape = tuple(y.shape[dim] for dim in others)
    assert fit.weights.shape[:-1] == np.shape(fit.dropped_mass) == batch_shape
    name, evidence = next(iter(case.priors)), "log_evidence"
    evidence = "log_likelihood" if method == "plugin" else evidence
    lengths = np.asarray(fit.self_information(x, y, **data))
    for end in (0, -1):
        index = tuple(end if dim in others else slice(None) for dim in range(3))
        b, some = (end,) * len(others), at(data, index)
        assert_same(at(found, index), every_result(case.family, y[index], some, method))
        alone = cmix.fit(y[index], case.family, method=method, **some)
        assert_allclose(np.asarray(getattr(fit, evidence))[b], getattr(alone, evidence), atol=1e-11)
        assert_allclose(fit.parameter(name).mean()[b], alone.parameter(name).mean(), atol=1e-11)
        assert_allclose(lengths[b], alone.self_information(x[index], y[index], **some), atol=1e-10)
        if others:
            estimates = fit[b].denoise(y[index], "squared", **some)
            assert_allclose(estimates, found["fit.denoise"][index], rtol=1e-9, atol=1e-13)


@each_case()
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
def test_empty_slices_and_no_slices(case, shape):
    _, y, data = case.draw(shape)
    for result in every_result(case.family, y, data, axis=1).values():
        assert result.shape == shape
    fit = cmix.fit(y, case.family, axis=1, **data)
    assert_allclose(fit.log_evidence, np.zeros(shape[0]), atol=1e-12, strict=True)
    assert fit.weights.ndim == 2
    for name in case.priors:
        assert len(fit.members[name]) == len(fit.parameter(name).mean()) == shape[0]
        assert [len(end) for end in fit.parameter(name).interval()] == [shape[0]] * 2


@pytest.mark.parametrize("name", ["poisson", "normal", "levels"])
def test_axis_with_continuous_priors(name):
    case = BY_NAME[name]
    _, y, data = case.draw((20, 2))
    fit = cmix.fit(y, case.continuous, axis=0, **data)
    for b in range(2):
        some = at(data, np.s_[:, b])
        alone = cmix.fit(y[:, b], case.continuous, **some)
        assert fit[b].family == alone.family
        assert_allclose(fit.denoise(y, **data)[:, b], alone.denoise(y[:, b], **some))
        for key, values in alone.members.items():
            assert_allclose(fit.weights[b] @ fit.members[key][b], alone.weights @ values)


@each_case()
@pytest.mark.parametrize("axis", [None, 0])
def test_out(case, axis):
    _, y, data = case.draw((6, 4))
    fit = cmix.fit(y, case.family, axis=axis, **data)
    expected = fit.denoise(y, "absolute", **data)
    for arrange in (np.copy, np.ma.masked_array, *ARRANGEMENTS.values()):
        for dtype in (expected.dtype, float):
            out = arrange(np.zeros((6, 4), dtype))
            assert cmix.denoise(y, case.family, "absolute", axis=axis, out=out, **data) is out
            assert_array_equal(out, expected)
    out = np.zeros((6, 4), np.float32)
    assert fit.denoise(y, "absolute", out=out, **data) is out
    assert_allclose(out, expected, rtol=1e-6)


@each_case(lambda case: not case.family.replicates)
def test_out_may_overlap_the_readings(case):
    _, y, data = case.draw((7, 7))
    expected = cmix.denoise(y, case.family, "absolute", **data)
    overlaps = [lambda a: a[:7], lambda a: a[1:], lambda a: a[:7].T, lambda a: a[6::-1, ::-1]]
    for overlap in overlaps:
        memory = np.vstack([y, y[:1]]).astype(np.result_type(y, expected))
        out = cmix.denoise(memory[:7], case.family, "absolute", out=overlap(memory), **data)
        assert_allclose(out, expected, rtol=1e-12)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, float])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_long_counts_in_place(dtype, axis):
    case = BY_NAME["example3"]
    y = case.draw((300, 501))[1].astype(dtype)
    expected = cmix.denoise(y, case.family, "absolute", axis=axis)
    assert_array_equal(cmix.denoise(y, case.family, "absolute", axis=axis, out=y), expected)


@each_case(lambda case: not case.family.replicates)
def test_masked_readings_in_place(case):
    _, y, data = case.draw(8)
    masked = np.ma.masked_array(y, np.arange(8) % 3 == 0)
    expected = cmix.denoise(masked, case.family, "absolute", **data)
    masked = masked.astype(np.result_type(y, expected))
    cmix.denoise(masked, case.family, "absolute", out=masked, **data)
    assert masked.tolist() == expected.tolist()


@each_case()
@pytest.mark.parametrize(("shape", "axis"), [((2, 9000), None), ((2, 9000), 1), ((2500, 3), 1)])
def test_long_inputs_with_gaps_equal_their_short_pieces(case, shape, axis):
    """Long inputs go through tables and blocks that short ones skip."""
    _, y, data = case.draw(shape)
    y = with_gaps(y, np.random.default_rng(0).random(y.shape) < 0.01)
    fit = cmix.fit(y, case.family, axis=axis, **data)
    last, some = y[-1, -5:], at(data, np.s_[-1, -5:])
    alone = fit if axis is None else cmix.fit(y[-1], case.family, **at(data, -1))
    for ask in (
        lambda fit, y, data: fit.denoise(y, "absolute" if case.discrete_x else None, **data),
        lambda fit, y, data: fit.predictive(y, **data),
        lambda fit, y, data: fit.posterior(y, **data).std(),
    ):
        assert_allclose(ask(fit, y, data)[-1, -5:], ask(alone, last, some), rtol=1e-9, atol=1e-13)
    if axis is None:
        cut, cut_data = changed(lambda array: array.reshape(-1, 1000, *y.shape[2:]), y, data)
        parts = cmix.fit(cut, case.truth, axis=1, **cut_data)
        whole = cmix.fit(y, case.truth, **data).log_evidence
        assert whole == pytest.approx(parts.log_evidence.sum(), rel=1e-11)


def test_many_slices_of_one_byte_whatever_their_nominal_stride():
    family = cmix.PoissonBackground(cmix.Choice([1, 2]), 1)
    y = np.resize(np.arange(7, dtype=np.uint8), (1, 2**18 + 1))
    alone = np.concatenate([cmix.denoise([count], family) for count in range(7)])
    np.testing.assert_allclose(cmix.denoise(y, family, axis=0), alone[y], rtol=1e-13)
