"""Every library's way to mark a gap means missing, at every entry point."""

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import cmix
from cmix._data.containers import as_numbers
from cmix.sklearn import Denoiser

netCDF4 = pytest.importorskip("netCDF4")
pl = pytest.importorskip("polars")
u = pytest.importorskip("astropy.units")
NDDataArray = pytest.importorskip("astropy.nddata").NDDataArray
MaskedColumn = pytest.importorskip("astropy.table").MaskedColumn
Masked = pytest.importorskip("astropy.utils.masked").Masked

FILLED = np.array([3, 9, 1, 4, 9, 2])
GAPS = FILLED == 9
CLEAN = np.where(GAPS, np.nan, FILLED)
ITEMS = [3, None, 1, 4, None, 2]
Y = np.array([0.5, 1, -2, 3, 0, 1])
NORMAL = cmix.NormalMeans(noise=1, mean=0, scale=cmix.Choice([1.0, 3.0]))
COUNTS = cmix.paper.example3()
ENCODED = pa.array(ITEMS).dictionary_encode()
CHUNKED = pa.chunked_array([pa.array(part).dictionary_encode() for part in (ITEMS[:2], ITEMS[2:])])


@pytest.fixture(scope="module")
def variable(tmp_path_factory):
    with netCDF4.Dataset(tmp_path_factory.mktemp("data") / "gaps.nc", "w") as file:
        file.createDimension("t", 6)
        found = file.createVariable("y", "i4", "t", fill_value=9)
        found[:] = FILLED
        yield found


FORMS = {
    "netCDF4": lambda variable: variable,
    "netCDF4 in Dask": lambda variable: da.from_array(variable, 4, lock=True, name=False),
    "Masked": lambda _: Masked(FILLED, GAPS),
    "Masked quantity": lambda _: Masked(FILLED * u.one, GAPS),
    "Masked items": lambda _: list(Masked(FILLED, GAPS)),
    "Masked in xarray": lambda _: in_xarray(Masked(FILLED, GAPS)),
    "MaskedColumn": lambda _: MaskedColumn(FILLED, mask=GAPS),
    "NDDataArray": lambda _: NDDataArray(FILLED, mask=GAPS),
    "masked items": lambda _: list(np.ma.array(FILLED, mask=GAPS)),
    "masked chunks": lambda _: da.from_array(np.ma.array(FILLED, mask=GAPS), 4),
    "dictionary": lambda _: ENCODED,
    "null in the dictionary": lambda _: pa.array(ITEMS).dictionary_encode("encode"),
    "chunked dictionary": lambda _: CHUNKED,
    "run ends": lambda _: pc.run_end_encode(pa.array(ITEMS)),
    "Arrow items": lambda _: list(ENCODED),
    "dictionary in pandas": lambda _: pd.Series(pd.arrays.ArrowExtensionArray(CHUNKED)),
    "dictionary in a pandas array": lambda _: pd.arrays.ArrowExtensionArray(ENCODED),
    "categorical": lambda _: pd.Series(ITEMS, dtype="category"),
    "nullable categorical": lambda _: pd.Categorical(pd.array(ITEMS, "Int64")),
    "polars": lambda _: pl.Series(ITEMS),
    "dictionary in polars": lambda _: pl.from_arrow(CHUNKED),
}


@pytest.fixture(params=FORMS)
def gappy(request, variable):
    return FORMS[request.param](variable)


def in_xarray(masked):
    array = xr.DataArray(masked)
    if not isinstance(array.data, Masked):
        pytest.skip("this version of xarray drops the mask itself")
    return array


def same(found, wanted):
    assert_allclose(as_numbers("found", found), wanted, rtol=1e-12)


def test_readings(gappy):
    for family in NORMAL, COUNTS:
        same(cmix.denoise(gappy, family), cmix.denoise(CLEAN, family))
        fit = cmix.fit(CLEAN, family)
        same(cmix.fit(gappy, family).weights, fit.weights)
        same(fit.posterior(gappy).std(), fit.posterior(CLEAN).std())
    same(cmix.denoise([gappy, FILLED], NORMAL), cmix.denoise([CLEAN, FILLED], NORMAL))


def test_data_beside_the_readings(gappy):
    for y in Y, da.from_array(Y, 4):
        same(cmix.denoise(y, NORMAL, se=gappy), cmix.denoise(Y, NORMAL, se=CLEAN))
    law = cmix.fit(Y, NORMAL).posterior(Y)
    same(law.cdf(gappy), law.cdf(CLEAN))


def test_other_entry_points(gappy):
    model = cmix.codes.Poisson()
    same(cmix.codes.length(gappy, model), cmix.codes.length(CLEAN, model))
    same(cmix.special.poisson_logpmf(gappy, 2), cmix.special.poisson_logpmf(CLEAN, 2))
    with pytest.raises(ValueError, match=r"log_likelihood\[1\] is nan"):
        cmix.backend.posterior_weights(gappy, np.zeros(6))
    with pytest.raises(ValueError, match="se has missing values"):
        cmix.regret.simulate(NORMAL, NORMAL.given(scale=1.0), [6], runs=2, se=gappy)
    found = Denoiser(NORMAL).fit_transform(Y[:, None], se=gappy)
    same(found[:, 0], cmix.denoise(Y, NORMAL, se=CLEAN))


@pytest.mark.parametrize(
    "table",
    [
        pa.table({"a": CHUNKED}),
        pa.record_batch({"a": ENCODED}),
        pl.DataFrame({"a": ITEMS}),
        pd.DataFrame({"a": pd.arrays.ArrowExtensionArray(CHUNKED)}),
        Masked(FILLED, GAPS)[:, None],
        pa.FixedSizeListArray.from_arrays(ENCODED, 1),
    ],
    ids=lambda table: type(table).__name__,
)
def test_tables(table):
    wanted = cmix.denoise(CLEAN, NORMAL)[:, None]
    same(cmix.denoise(table, NORMAL), wanted)
    same(Denoiser(NORMAL).fit_transform(table), wanted)
