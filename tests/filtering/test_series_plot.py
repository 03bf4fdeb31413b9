"""`plot.series` draws each reading at its own time."""

import datetime
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import cmix

WALK = cmix.Compound(cmix.sources.Walk(step=1), cmix.channels.Normal())
Y = pd.Series([1.0, 3, 0, 4, 2, 5], list("abcdef"))
DAYS = np.array([0, 1, 2, 5, 6, 40])
DATES = pd.DatetimeIndex(np.datetime64("2021-03-25") + DAYS.astype("m8[D]"), name="day")


@pytest.fixture(params=["fresh", "stored"])
def drawn(request):
    def draw(law, **options):
        law = pickle.loads(pickle.dumps(law)) if request.param == "stored" else law
        ax = cmix.plot.series(law, ax=Figure().subplots(), **options)
        ax.figure.draw_without_rendering()
        return ax

    return draw


@pytest.mark.parametrize("values", [DAYS, DATES, DATES.to_period("D")])
def test_labelled_times_are_matched_as_in_the_fit(drawn, values):
    time = pd.Series(values, Y.index, name="when")[::-1]
    law = cmix.infer(Y, WALK, time=time)
    for ax in drawn(law), drawn(cmix.infer(Y, WALK, time=DAYS), time=time):
        x, estimates = ax.lines[1].get_xydata().T
        assert_array_equal(x - x[0], DAYS)
        assert_allclose(estimates, law.mean())
        assert ax.get_xlabel() == "when"


def test_a_data_array_of_times_is_matched_too(drawn):
    y = xr.DataArray(Y.to_numpy(), {"k": np.arange(6)})
    law = cmix.infer(y, WALK, time=y.copy(data=DAYS)[::-1])
    assert_array_equal(drawn(law).lines[0].get_xdata(), DAYS)


@pytest.mark.parametrize(
    "index",
    [
        DATES.date,
        DATES.astype("timestamp[ns][pyarrow]"),
        pd.MultiIndex.from_product([["a"], DATES]),
    ],
)
def test_any_index_that_times_a_fit_times_its_picture(drawn, index):
    assert_array_equal(drawn(cmix.infer(Y.set_axis(index), WALK)).lines[0].get_xdata(), DATES)


@pytest.mark.parametrize(("unit", "name"), [("D", "days"), ("h", "hours"), ("ms", "ms")])
def test_durations_are_drawn_in_a_unit_that_suits_them(drawn, unit, name):
    ax = drawn(cmix.infer(Y.set_axis(pd.to_timedelta(DAYS, unit)), WALK))
    assert_array_equal(ax.lines[0].get_xdata(), DAYS)
    assert ax.get_xlabel() == f"time ({name})"


def test_dates_keep_their_zone(drawn):
    hours = pd.date_range("2021-06-01 09:00", periods=6, freq="h", tz="Asia/Tokyo")
    ax = drawn(cmix.infer(Y, WALK, time=hours))
    assert ax.get_xticklabels()[0].get_text() == "09:00"


def test_periods_of_any_century_are_drawn(drawn):
    periods = pd.period_range(pd.Period(year=622, freq="Y"), periods=6)
    x = drawn(cmix.infer(Y.set_axis(periods), WALK)).lines[0].get_xdata()
    assert x[0].item() == datetime.datetime(622, 1, 1)
    ax = drawn(cmix.infer(Y, WALK, time=np.datetime64("-0500") + DAYS.astype("m8[Y]")))
    assert_allclose(ax.lines[0].get_xdata(), DAYS - 500, atol=0.01)


def test_sequences_that_restart_have_their_own_lines_and_names(drawn):
    sites = pd.Series(list("xxxyyy"), Y.index)[::-1]
    law = cmix.infer(Y, WALK, time=[0, 1, 2, 0, 1, 2], sequence=sites)
    ax = drawn(law)
    for line, estimates in zip(ax.lines[1::2], law.mean().to_numpy().reshape(2, 3), strict=True):
        assert_allclose(line.get_xydata(), np.c_[[0, 1, 2], estimates])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["x", "y"]


@pytest.mark.parametrize("time", [None, np.arange(90) % 3])
def test_no_line_or_band_joins_two_sequences(drawn, time):
    sequence = np.arange(90) // 3
    ax = drawn(cmix.infer(100.0 * sequence, WALK, time=time, sequence=sequence))
    lines = [line.get_ydata() for line in ax.lines[1::2]]
    assert sum(np.isfinite(line).sum() for line in lines) == 90
    assert max(np.nanmax(abs(np.diff(line))) for line in lines) < 1
    assert sum(len(band.get_paths()) for band in ax.collections) == 30


@pytest.mark.parametrize("time", [3, [1, 2], np.ones((6, 1))])
def test_times_of_another_shape_are_refused(drawn, time):
    with pytest.raises(ValueError, match="time has shape"):
        drawn(cmix.infer(Y, WALK), time=time)


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(
    ("sequence", "names"),
    [
        (np.repeat([7, 5], 3), ["7", "5"]),
        (pd.DataFrame({"site": list("yyyxxx"), "run": 1}, Y.index)[::-1], ["y, 1", "x, 1"]),
    ],
)
def test_sequences_are_named_by_numbers_or_by_a_table(drawn, sequence, names):
    assert legend_of(drawn(cmix.infer(Y, WALK, time=[0, 1, 2] * 2, sequence=sequence))) == names


@pytest.mark.parametrize("in_index", [False, True])
def test_each_label_of_by_has_its_own_line(drawn, in_index):
    by = list("yxyxyx")
    law = (
        cmix.infer(Y.set_axis(DATES), WALK, by=by)
        if in_index
        else cmix.infer(Y, WALK, by=by, time=DATES)
    )
    ax = drawn(law)
    assert legend_of(ax) == ["x", "y"]
    for line, some in zip(ax.lines[1::2], [slice(1, 6, 2), slice(0, 6, 2)], strict=True):
        assert_array_equal(line.get_xdata(), DATES[some])
        assert_allclose(line.get_ydata(), law.mean().iloc[some])


@pytest.mark.parametrize("family", [WALK, cmix.NormalMeans(mean=0, scale=1e4, noise=1)])
def test_no_line_joins_two_of_many_labels(drawn, family):
    by = np.append(np.arange(90) % 30, np.nan)
    ax = drawn(cmix.infer(100 * np.nan_to_num(by), family, by=by))
    lines = [line.get_ydata() for line in ax.lines[1::2]]
    assert sum(np.isfinite(line).sum() for line in lines) == 90
    assert max(np.nanmax(abs(np.diff(line))) for line in lines) < 1


def test_a_labels_line_breaks_between_its_sequences(drawn):
    ax = drawn(cmix.infer(Y, WALK, by=list("xxxxyy"), sequence=[0, 0, 1, 1, 1, 1]))
    assert [np.isnan(line.get_ydata()).sum() for line in ax.lines[1::2]] == [1, 0]


def test_the_advice_for_a_table_of_series_works(drawn):
    y = Y.to_numpy().reshape(2, 3)
    law = cmix.infer(y, WALK, axis=1)
    with pytest.raises(ValueError, match=r"fit\[i\]\.posterior\(y\[i\]\)"):
        drawn(law)
    assert_allclose(drawn(law.fit[1].posterior(y[1])).lines[1].get_ydata(), law.mean()[1])
