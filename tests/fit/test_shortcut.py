"""The paths for one short or long array must give what the general path gives."""

from functools import partial

import numpy as np
import pytest

import cmix
from cmix._decision.losses import as_loss
from cmix._fit import shortcut
from cmix._plan import Thresholds, planning

rng = np.random.default_rng(8)
FAMILIES = {
    "poisson": (cmix.paper.example3(), rng.poisson(30, 300)),
    "scipy prior": (cmix.PoissonBackground(cmix.Choice([0, 2]), 1), rng.poisson(3, 1100)),
    "letters": (
        cmix.Finite(rng.dirichlet(np.ones(12), 5).reshape(5, 3, 4)),
        rng.choice([1, 3], 70),
    ),
    "flipping": (cmix.paper.example2(), rng.choice(2, 101)),
}


@pytest.mark.parametrize("case", FAMILIES)
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64"])
@pytest.mark.parametrize("method", ["mixture", "plugin"])
@pytest.mark.parametrize("loss", ["squared", "absolute", "zero_one", cmix.TruncatedAbsolute(2)])
def test_it_equals_the_general_path(case, dtype, method, loss):
    family, y = FAMILIES[case]
    y = y.astype(dtype)
    with np.errstate(all="ignore"):
        found = shortcut.denoised(y, family, as_loss(loss, family), method)
    wanted = cmix.denoise(y, family, loss, method=method, axis=0)
    np.testing.assert_allclose(found, wanted, rtol=1e-13, strict=True)


@pytest.mark.parametrize("loss", ["absolute", "squared"])
@pytest.mark.parametrize("change", ["none", "another member", "one large count", "one negative"])
def test_a_guessed_rule_is_checked_against_all_the_readings(loss, change):
    family = cmix.PoissonBackground(cmix.Choice([1, 2]), 1)
    y = np.resize(np.random.default_rng(9).poisson(2, 10_007), 2**22 + 5).astype(np.int32)
    unsampled = np.arange(y.size) % (y.size // shortcut._RUNS) >= shortcut._RUN
    if change == "another member":
        y += unsampled
    elif change != "none":
        y[1000] = 40 if change == "one large count" else -1
    with np.errstate(all="ignore"):
        found = shortcut.denoised(y, family, as_loss(loss, family), "mixture")
    if change.startswith("one"):
        assert found is None
    else:
        np.testing.assert_array_equal(found, cmix.denoise(y, family, loss, axis=0), strict=True)


def test_a_callable_loss_is_not_asked_about_counts_beyond_the_readings():
    family = cmix.PoissonBackground(cmix.Choice([1, 2]), 1)
    y = np.resize(np.random.default_rng(9).poisson(2, 10_007), 2**22).astype(np.int32)
    values = np.arange(y.max() + 1)
    table = abs(values[:, None] - values)
    found = cmix.denoise(y, family, lambda estimate, x: table[estimate.astype(int), x.astype(int)])
    np.testing.assert_array_equal(found, cmix.denoise(y, family, "absolute"))


@pytest.mark.parametrize("odd", [3, 40, -1])
def test_a_fitted_rule_on_a_long_array_checks_every_reading(odd):
    y = np.resize(np.random.default_rng(9).poisson(2, 10_007), 2**22 + 5).astype(np.int32)
    fit = cmix.fit(y[:50], cmix.paper.example3())
    y[1000] = odd
    for call in fit.predictive, fit.denoise, partial(fit.denoise, loss="absolute"):
        if odd < 0:
            with pytest.raises(ValueError, match=r"y\[1000\] is -1"):
                call(y)
        else:
            np.testing.assert_allclose(call(y), call(np.arange(41, dtype="i4"))[y], rtol=1e-13)


def test_means_of_large_counts_equal_the_general_path():
    family, y = cmix.paper.example3(), np.random.default_rng(10).poisson(700, 500)
    found = shortcut.denoised(y, family, as_loss("squared", family), "mixture")
    np.testing.assert_allclose(found, cmix.denoise(y, family, axis=0), rtol=1e-13, strict=True)


@pytest.fixture
def one_pass():
    with planning(Thresholds(table=0, one_pass=2**12)):
        yield


def long_counts(dtype):
    return np.random.default_rng(11).poisson(4.4, 150_013).astype(dtype)


@pytest.mark.usefixtures("one_pass")
@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u4", "i8", "f4", "f8"])
@pytest.mark.parametrize("step", [1, 2, -1])
@pytest.mark.parametrize("loss", ["absolute", "squared"])
def test_one_pass_reads_every_kind_of_number(dtype, step, loss):
    family, y = cmix.paper.example3(), long_counts(dtype)[::step]
    if y.dtype.kind == "f":
        y[::7], y[1] = np.nan, -0.0
    with np.errstate(all="ignore"):
        found = shortcut.denoised(y, family, as_loss(loss, family), "mixture")
    wanted = cmix.denoise(y, family, loss, axis=0)
    np.testing.assert_allclose(found, wanted, rtol=1e-13, strict=True)
    fit = cmix.fit(y, family)
    np.testing.assert_allclose(fit.predictive(y), fit.predictive(y[None])[0], rtol=1e-13)


@pytest.mark.usefixtures("one_pass")
@pytest.mark.parametrize("place", [1000, -1])
@pytest.mark.parametrize(
    ("dtype", "odd"),
    [("u1", 31), ("u1", 255), ("i1", -1), ("i2", 256), ("i2", -256)]
    + [(dtype, odd) for dtype in ("f4", "f8") for odd in (0.5, -0.25, -1, 1e-30, 2**23, np.inf)],
)
def test_one_pass_gives_way_to_a_reading_that_is_not_a_small_count(dtype, odd, place):
    family, y = cmix.paper.example3(), long_counts(dtype)
    y[place] = odd
    if y.dtype.kind == "f":
        y[place - 1] = np.nan
    with np.errstate(all="ignore"):
        assert shortcut.denoised(y, family, as_loss("absolute", family), "mixture") is None


@pytest.mark.usefixtures("one_pass")
def test_one_pass_keeps_a_containers_gaps():
    pd = pytest.importorskip("pandas")
    family, y = cmix.paper.example3(), long_counts(float)
    gaps = np.arange(y.size) % 9 == 0
    series = pd.Series(y).mask(gaps)
    for form in series, series.astype("Float64"), series.astype("Int64"):
        pd.testing.assert_series_equal(
            cmix.denoise(form, family), cmix.denoise(form, family, axis=0)
        )
    found = cmix.denoise(np.ma.array(y, mask=gaps), family)
    np.testing.assert_array_equal(found.mask, gaps)
    np.testing.assert_allclose(found.compressed(), cmix.denoise(y[~gaps], family), rtol=1e-13)
