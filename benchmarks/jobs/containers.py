"""Containers, beside bare arrays of the same values."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

import cmix
from benchmarks.harness import Job

LENGTH = 10_000_000


def same_values(ours, bare):
    if isinstance(ours, pd.Series | pd.DataFrame):
        ours = ours.to_numpy(float, na_value=np.nan)
    np.testing.assert_array_equal(np.ma.filled(ours.astype(float), np.nan), bare)


def jobs():
    rng = np.random.default_rng(0)
    median = partial(cmix.denoise, family=cmix.paper.example3(), loss="absolute")
    counts = rng.poisson(4.5, LENGTH)
    missing = rng.random(LENGTH) < 0.01
    gaps = np.where(missing, np.nan, counts)
    table = counts.reshape(10, -1).T
    index = pd.Index(np.arange(LENGTH) * 2)

    def job(name, contained, bare, call=median):
        calls = partial(call, contained), {"bare": partial(call, bare)}
        return Job(f"{name}, T = 1e7", *calls, {}, ("bare", 1 / 1.1), same_values, rounds=3)

    yield job("Series", pd.Series(counts, index), counts)
    yield job("Series, Int64", pd.Series(counts, dtype="Int64"), counts)
    yield job("Series, Arrow", pd.Series(counts, dtype="int64[pyarrow]"), counts)
    yield job("DataFrame, by column", pd.DataFrame(table), table, partial(median, axis=0))
    yield job("DataArray", xr.DataArray(counts, {"time": index}), counts)
    yield job("masked array, 1% missing", np.ma.array(counts, mask=missing), gaps)
    yield job("Series, Int64, 1% missing", pd.Series(gaps).astype("Int64"), gaps)
    yield job("Series, Arrow, 1% missing", pd.Series(gaps).astype("int64[pyarrow]"), gaps)
    apart = pd.DataFrame(dict(enumerate(table.T)), copy=False)
    yield job("DataFrame of separate columns", apart, table, partial(median, axis=0))

    def shrink(data):
        return cmix.denoise(data[0], cmix.NormalMeans(noise=1), se=data[1])

    se = rng.uniform(0.5, 2, LENGTH)
    y = rng.normal(0, np.hypot(1, se))
    yield job("Series with se", [pd.Series(a, index) for a in (y, se)], (y, se), shrink)
