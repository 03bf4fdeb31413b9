"""Sources with memory through the public calls: times, containers, storage and refusals."""

import datetime
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import cmix
from cmix import UNKNOWN, Compound, channels, sources

RIVER = Compound(sources.Walk(), channels.Normal(noise=UNKNOWN))
WALK = RIVER.given(step=0.5, noise=1)
BITS = Compound(sources.Chain([0, 1]), channels.Flip())
CHAIN = BITS.given(switch=0.1, flip=0.2)
RATES = Compound(sources.Chain(2), channels.Poisson())
DAYS = np.array([0, 1, 2, 5, 6, 40])
Y = np.array([1.0, 1, 0, np.nan, 1, 0])


def readings(family, length=40):
    truth = {RIVER: WALK, BITS: CHAIN, RATES: RATES.given(levels=[2, 9], switch=0.1)}[family]
    y = truth.sample(length, 3)[1].astype(float)
    y[[0, 7, -1]] = np.nan
    return y


@pytest.mark.parametrize("family", [WALK, CHAIN])
def test_dates_count_in_days(family):
    expected = cmix.denoise(Y, family, "squared", time=DAYS)
    assert not np.allclose(expected, cmix.denoise(Y, family, "squared"))
    dates = pd.Timestamp("2021-03-25") + pd.to_timedelta(DAYS, "D")
    indexes = dates, dates.tz_localize("Europe/Paris"), dates.to_period("D"), dates - dates[0]
    for index in indexes:
        found = cmix.denoise(pd.Series(Y, index), family, "squared")
        assert found.index.equals(index)
        assert_allclose(found, expected)
    plain = [datetime.date(2021, 3, 25) + datetime.timedelta(int(day)) for day in DAYS]
    for time in (*indexes, *map(pd.Series, indexes), dates.to_numpy("M8[D]"), plain, list(dates)):
        assert_allclose(cmix.denoise(Y, family, "squared", time=time), expected)
    array = xr.DataArray(np.c_[Y, Y], {"day": dates, "site": ["a", "b"]})
    assert_allclose(cmix.denoise(array, family, "squared", axis="day").T, [expected] * 2)


def test_labelled_times_and_sequences_are_matched_by_label():
    y, labels = pd.Series(Y, list("abcdef")), pd.Series(list("xxxyyy"), list("abcdef"))
    time = pd.Series(np.datetime64("2020-01-01") + DAYS.astype("m8[D]"), y.index)
    expected = cmix.denoise(Y, WALK, time=DAYS, sequence=[0, 0, 0, 1, 1, 1])
    assert_allclose(cmix.denoise(y, WALK, time=time[::-1], sequence=labels[::-1]), expected)


def test_a_forecast_widens_by_the_step():
    law = cmix.infer([1, 2, 1.5, np.nan, np.nan], WALK, time=[0, 1, 2, 3, 7])
    assert_allclose(law.mean()[3:], law.mean()[2])
    assert_allclose(np.diff(law.std()[2:] ** 2), [0.25, 1])


def test_gaps_get_estimates_in_every_container():
    expected = cmix.denoise(Y, CHAIN)
    assert np.isin(expected, [0, 1]).all()
    masked = cmix.denoise(np.ma.array(np.nan_to_num(Y).astype(int), mask=np.isnan(Y)), CHAIN)
    assert masked.tolist() == expected.tolist()
    assert cmix.denoise(pd.Series(Y).astype("Int64"), CHAIN).tolist() == expected.tolist()
    se = np.where(np.isnan(Y), np.nan, 1)
    assert_allclose(cmix.denoise(np.nan_to_num(Y), WALK, se=se), cmix.denoise(Y, WALK))


def test_bits_keep_their_dtype():
    y = CHAIN.sample(500, 0)[1].astype(np.uint8)
    found = cmix.denoise(y, BITS)
    assert found.dtype == np.uint8
    assert_array_equal(found, cmix.infer(y, BITS).mean() > 0.5)
    assert_array_equal(cmix.denoise(y.astype(bool), BITS), found)
    assert cmix.denoise(y, BITS, out=y) is y and (y == found).all()


@pytest.mark.parametrize("family", [RIVER, BITS])
def test_slices_are_fitted_alone(family):
    y = np.c_[readings(family), readings(family)[::-1]]
    time = np.arange(40) ** 2 // 9
    fit = cmix.fit(y, family, axis=0, time=time)
    law = fit.posterior(y, time=time)
    alone = cmix.infer(y[:, 1], family, time=time)
    assert_allclose(law.mean()[:, 1], alone.mean())
    assert_allclose(law.cdf([[[0.5]], [[0.7]]])[1, :, 1], alone.cdf(0.7))
    assert_allclose(fit[1].log_evidence, alone.fit.log_evidence)
    assert law.sample(3, 0).shape == (3, 40, 2)


@pytest.mark.parametrize("method", ["mixture", "plugin"])
@pytest.mark.parametrize("family", [RIVER, BITS, RATES])
def test_results_agree_with_each_other_and_survive_a_pickle(family, method):
    y = pd.Series(readings(family), pd.Timestamp(0) + pd.to_timedelta(np.arange(40) ** 2, "D"))
    y.index = (
        y.index if family is RIVER else y.index[0] + pd.to_timedelta(np.arange(40) * 3 // 2, "D")
    )
    law = cmix.infer(y, family, method=method)
    table = law.table()
    assert table.drop(columns="reading").notna().all(axis=None)
    paths = np.asarray(law.sample(4000, 0))
    assert (abs(paths.mean(axis=0) - table.estimate) <= 0.08 * table.sd + 1e-3).all()
    assert (law.cdf(table.high) >= 0.975 - 1e-6).all()
    assert_allclose(law.fit.denoise(y, "absolute"), law.ppf(0.5))
    assert type(family.source).__name__ in repr(law.fit)
    again = pickle.loads(pickle.dumps(law))
    assert again.fit.family == law.fit.family
    assert pickle.loads(pickle.dumps(family)) == family
    pd.testing.assert_frame_equal(again.table(), table)


@pytest.mark.parametrize("family", [RIVER, BITS, RATES])
def test_every_loss_that_applies(family):
    y = readings(family, 12)
    law = cmix.infer(y, family)
    close = {"atol": 0.02 * law.std().max()}
    assert_allclose(law.fit.denoise(y, cmix.Pinball(0.8)), law.ppf(0.8))
    assert_allclose(law.fit.denoise(y, cmix.TruncatedAbsolute(1e3)), law.ppf(0.5), **close)
    expected = law.mean().round() if family is BITS else law.mean()
    assert_allclose(law.fit.denoise(y, lambda estimate, x: (estimate - x) ** 2), expected, **close)


def test_a_source_alone_takes_its_channel_from_the_data():
    expected = cmix.denoise(Y, Compound(sources.Walk(), channels.Normal()), se=0.5)
    assert_allclose(cmix.denoise(Y, sources.Walk(), se=0.5), expected)


def test_a_new_x_of_a_chain_is_at_each_level_alike():
    assert_allclose(cmix.fit(Y, BITS, time=DAYS).source().pmf([0, 1]), 0.5)
    fit = cmix.fit(readings(RATES), RATES)
    assert_allclose(fit.source().mean(), fit.parameter("levels").mean().mean())


def test_a_symmetric_prior_on_flip_cannot_tell_bits_apart():
    family = Compound(sources.Chain([0, 1]), channels.Flip(stats.uniform(0, 1)))
    assert_allclose(cmix.infer(readings(BITS), family).mean(), 0.5, atol=1e-4)


def test_regret_is_that_of_direct_simulation():
    curve = cmix.regret.simulate(WALK.given(), WALK, [10], runs=20)
    assert curve.mean[0] == 0
    wrong = RIVER.given(step=2, noise=1)
    curve = cmix.regret.simulate(wrong, WALK, [6], runs=150, time=DAYS)
    x, y = WALK.sample((600, 6), 1, time=DAYS)
    wrongs, rights = (cmix.denoise(y, each, axis=1, time=DAYS) for each in (wrong, WALK))
    assert_allclose(curve.mean, np.mean((wrongs - x) ** 2 - (rights - x) ** 2), rtol=0.25)


def test_regret_counts_what_ignoring_the_order_costs():
    memoryless = cmix.NormalMeans(noise=1, mean=0, scale=2, sparsity=0)
    assert cmix.regret.simulate(memoryless, WALK, [30], runs=30).mean[0] > 0.3
    assert 0 < cmix.regret.simulate(BITS, CHAIN, [30], runs=20).mean[0] < 0.1


def test_the_plot_of_a_series_shows_its_estimates_and_band():
    from matplotlib.figure import Figure

    law = cmix.infer(pd.Series(Y, pd.Index(DAYS, name="day")), WALK, time=DAYS)
    ax = cmix.plot.series(law, level=0.8, ax=Figure().subplots())
    assert_allclose(ax.lines[1].get_xydata(), np.c_[DAYS, law.mean()])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert np.isin(np.ravel(law.interval(0.8)), band).all() and ax.get_xlabel() == "time"


def test_dask_chunks_that_hold_whole_series_are_loaded():
    y = np.c_[Y, Y[::-1]]
    lazy = xr.DataArray(da.from_array(y, (-1, 1)), dims=["day", "site"])
    assert_allclose(cmix.denoise(lazy, WALK, axis="day"), cmix.denoise(y, WALK, axis=0))


REFUSALS = {
    r"time\[2\] is earlier": lambda: cmix.fit(Y, RIVER, time=[0, 2, 1, 3, 4, 5]),
    r"time\[1\] is 0.5 after": lambda: cmix.fit(Y, BITS, time=DAYS / 2),
    r"time\[3\] is missing": lambda: cmix.fit(Y, RIVER, time=DAYS + 0 * Y),
    r"sequence\[1\] is missing": lambda: cmix.fit(Y, RIVER, sequence=["a", None, *"aabb"]),
    "time has shape": lambda: cmix.fit(Y, RIVER, time=[1, 2]),
    "is one value": lambda: cmix.fit(Y, RIVER, time=3),
    "time repeats": lambda: cmix.fit([1, 2, 3], RIVER, time=[0, 1, 1], se=0),
    "two different times": lambda: cmix.fit([1, 2], sources.Walk(order=2), se=1, time=[1, 1]),
    "needs one reading": lambda: cmix.fit(Y, RIVER, sequence=[0, 0, 0, 1, 2, 2]),
    "was given time=": lambda: cmix.fit(Y, WALK, time=DAYS).denoise(Y),
    "needs channel=channels.Normal": lambda: Compound(sources.Walk(), channels.StudentT(4)),
    "a Walk needs channel": lambda: Compound(sources.Walk(), channels.Poisson()),
    r"y\[2\] is 2.*letters \[0, 1\]": lambda: cmix.fit([0, 1, 2], BITS),
    r"y\[1\] is 0.*letters \[-1, 1\]": lambda: cmix.fit(
        [1, 0], Compound(sources.Chain([1, -1]), channels.Flip())
    ),
    "known values": lambda: Compound(sources.Chain(2), channels.Flip()),
    "two or more": lambda: Compound(sources.Normal(), channels.Flip()),
    "stays inside": lambda: Compound(sources.Chain([-1, 1]), channels.Poisson()),
    "levels must be a finite number ≥ 0": lambda: RATES.given(levels=[-1, 1]),
    "2 for two unknown": lambda: sources.Chain(3),
    "all different": lambda: sources.Chain([1, 1]),
    "order must be": lambda: sources.Walk(order=3),
    "cannot be sparse": lambda: sources.Sparse(sources.Walk()),
    "infinitely many": lambda: Compound(sources.Walk(cmix.Multiples(1)), channels.Normal()),
    "limit is 4": lambda: cmix.fit(
        DAYS, Compound(sources.Chain(2), channels.StudentT(noise=UNKNOWN))
    ),
    "no member": lambda: cmix.fit([0, 1], BITS.given(switch=0, flip=0)),
    "along one axis": lambda: cmix.fit(np.ones((3, 3)), RIVER),
    "chunks along time": lambda: cmix.fit(da.from_array(Y, 3), RIVER),
    "fit the whole series": lambda: cmix.fit(Y, WALK).update(Y),
    "append NaN to the": lambda: cmix.fit(Y, WALK).predictive(Y),
    "cannot learn": lambda: cmix.fit(Y, RIVER, se=1, df=3),
    r"in slice\[1\]: .* one reading": lambda: cmix.fit(np.c_[Y, Y * np.nan], RIVER, axis=0),
    "flat start": lambda: cmix.fit(Y, WALK).source(),
    "diagnose needs": lambda: cmix.fit(Y, WALK).diagnose(),
    "self-information needs": lambda: cmix.fit(Y, WALK).self_information(Y, Y),
    "another loss": lambda: cmix.regret.simulate(BITS, CHAIN, [5], "self_information"),
    "plot.series": lambda: cmix.plot.estimates(cmix.fit(Y, WALK), Y),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises((TypeError, ValueError), match=message):
        REFUSALS[message]()


def test_sequences_that_take_turns_are_refused():
    with pytest.raises(ValueError, match="sort the readings by sequence"):
        cmix.denoise(np.arange(20.0), RIVER, sequence=[0, 1] * 10, time=np.arange(20) // 2)
    again = cmix.denoise(Y, WALK, sequence=list("aabbaa"))
    assert_array_equal(again, cmix.denoise(Y, WALK, sequence=list("aabbcc")))


def test_times_in_nanoseconds_keep_their_digits():
    y = readings(RIVER)
    found = cmix.denoise(y, RIVER, time=np.arange(y.size) * 10 + 17 * 10**17)
    assert_allclose(found, cmix.denoise(y, RIVER), atol=1e-3)


def test_every_kind_of_index_of_dates_gives_the_times():
    dates = pd.Timestamp("2021-03-25") + pd.to_timedelta(DAYS, "D")
    expected = cmix.denoise(Y, WALK, time=DAYS)
    arrow = [dates.astype("timestamp[ns][pyarrow]")]
    arrow.append(dates.tz_localize("UTC").astype("timestamp[ns, UTC][pyarrow]"))
    for index in dates.date, *arrow, pd.MultiIndex.from_product([["a"], dates]):
        assert_allclose(cmix.denoise(pd.Series(Y, index), WALK), expected)
    panel = pd.Series(np.tile(Y, 2), pd.MultiIndex.from_product([["a", "b"], dates]))
    for name in "by", "sequence":
        found = cmix.denoise(panel, WALK, **{name: panel.index.get_level_values(0)})
        assert_allclose(found, np.tile(expected, 2))


def test_a_fit_refuses_readings_whose_steps_could_be_in_another_unit():
    dated = pd.Series(Y, pd.date_range("2020", periods=Y.size, freq="W"))
    fit = pickle.loads(pickle.dumps(cmix.fit(dated, RIVER)))
    assert_allclose(fit.denoise(Y, time=7 * np.arange(Y.size)), fit.denoise(dated))
    with pytest.raises(TypeError, match="give time=, in days"):
        fit.denoise(Y)
    with pytest.raises(TypeError, match="give time=, in steps"):
        cmix.fit(Y, RIVER).denoise(dated)


@pytest.mark.parametrize("by", [None, [0, 0, 0, 1, 1, 1]])
def test_frequencies_are_refused(by):
    with pytest.raises(ValueError, match="repeat the readings"):
        cmix.denoise(Y, WALK, frequency=2, by=by)
