"""The span and the unit of time, and what stands for `sequence`."""

import datetime
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import cmix
from cmix import Compound, channels, sources
from cmix._priors.switching import Switching
from cmix.sources.chain import leaving

WALK = Compound(sources.Walk(step=0.01), channels.Normal())
BITS = Compound(sources.Chain([0, 1]), channels.Flip())
RATES = Compound(sources.Chain(2), channels.Poisson())
Y = np.array([1.0, 3, 0, np.nan, 2, 5])


def in_days(years):
    return [datetime.date(year, 1, 1).toordinal() for year in years]


@pytest.mark.parametrize("years", [range(1700, 2300, 100), [1680, 1681, 1682, 2200, 2201, 2260]])
def test_nanoseconds_may_span_centuries(years):
    expected = cmix.denoise(Y, WALK, time=in_days(years))
    dates = pd.DatetimeIndex([f"{year}-01-01" for year in years]).as_unit("ns")
    for index in dates, dates.tz_localize("UTC"), pd.to_timedelta(dates.asi8):
        assert_allclose(cmix.denoise(pd.Series(Y, index), WALK), expected)
        assert_allclose(cmix.denoise(Y, WALK, time=index, by=[0] * 6), expected)
    found = cmix.denoise(
        Y, Compound(sources.Walk(0.01 / 864e11**0.5), channels.Normal()), time=dates.asi8
    )
    assert_allclose(found, expected)
    with pytest.raises(ValueError, match=r"time\[1\] is earlier"):
        cmix.denoise(Y[:2], WALK, time=dates[[-1, 0]])
    with pytest.raises(ValueError, match=r"time\[2\] is missing"):
        cmix.denoise(Y, WALK, time=dates[:5].insert(2, pd.NaT))


@pytest.mark.parametrize("first", [622, 3000])
def test_periods_may_lie_in_any_century(first):
    periods = pd.period_range(pd.Period(year=first, freq="Y"), periods=6)
    expected = cmix.denoise(Y, WALK, time=in_days(range(first, first + 6)))
    assert_allclose(cmix.denoise(pd.Series(Y, periods), WALK), expected)
    for time in pd.Series(periods), list(periods), periods.asfreq("h", "start"):
        assert_allclose(cmix.denoise(Y, WALK, time=time), expected)


def test_every_unit_of_duration_counts_in_days():
    expected, weeks = cmix.denoise(Y, WALK, time=7 * np.arange(6)), np.arange(6).astype("m8[W]")
    for time in weeks, weeks.astype("m8[12h]"), weeks.tolist():
        assert_allclose(cmix.denoise(Y, WALK, time=time), expected)


@pytest.mark.parametrize(("name", "by"), [("sequence", None), ("time", None), ("time", [0] * 6)])
def test_one_value_for_all_positions_is_refused(name, by):
    with pytest.raises(ValueError, match=rf"as in {name}=table\['site'\]"):
        cmix.denoise(Y, WALK, by=by, **{name: "site"})
    with pytest.raises(ValueError, match="is one value"):
        WALK.sample(6, **{name: "site"})
    for value in 0, b"site", np.array("site"), [3]:
        with pytest.raises(ValueError, match=rf"{name}.*give one for each"):
            cmix.denoise(Y, WALK, by=by, **{name: value})


@pytest.mark.parametrize(("gap", "states"), [(2, 2), (31, 2), (365, 5), (1e9, 3)])
def test_the_default_switch_is_beta_over_the_gap(gap, states):
    prior, beta, q = Switching(gap, states), stats.beta(1, 2), np.array([1e-9, 0.1, 0.5, 0.999])
    switch = prior.ppf(q)
    assert_allclose(beta.cdf(leaving(switch, np.array(gap), states)), q * beta.cdf(1 - 1 / states))
    assert_allclose(prior.cdf(switch), q)
    assert_allclose([integrate.quad(prior.pdf, 0, end)[0] for end in switch], q)


@pytest.mark.parametrize("method", ["mixture", "plugin"])
@pytest.mark.parametrize(
    ("family", "truth", "tol"), [(BITS, {"flip": 0.1}, 1e-4), (RATES, {"levels": [2, 7]}, 1e-2)]
)
def test_a_chain_does_not_depend_on_the_unit_of_time(family, truth, tol, method):
    y = family.given(switch=0.08, **truth).sample(100, 1)[1]
    steps = cmix.infer(y, family, method=method)
    for gap in 2, 7, 365, 10**9:
        law = cmix.infer(y, family, method=method, time=gap * np.arange(y.size))
        assert_allclose(law.mean(), steps.mean(), atol=tol * steps.std().max())


@pytest.mark.parametrize("freq", ["MS", "YS"])
def test_a_calendar_costs_a_chain_no_errors(freq):
    x, y = BITS.given(switch=0.05, flip=0.15).sample((30, 60), 0)
    dates = pd.date_range("1950", periods=60, freq=freq)
    dated, plain = (np.mean(cmix.denoise(y, BITS, axis=1, time=t) != x) for t in (dates, None))
    assert abs(dated - plain) < 0.003


def test_the_typical_gap_lies_between_readings():
    y = BITS.given(switch=0.1, flip=0.1).sample(40, 0)[1]
    law = cmix.infer(y, BITS, time=7 * (np.arange(40) % 20), sequence=np.arange(40) // 20)
    daily = np.full(280, np.nan)
    daily[::7] = y
    filled = cmix.infer(daily, BITS, sequence=np.arange(280) // 140)
    assert filled.fit.family.switch == law.fit.family.switch == Switching(7, 2)
    assert_allclose(filled.mean()[::7], law.mean(), atol=1e-4)
    assert pickle.loads(pickle.dumps(law)).fit.family == law.fit.family
    working_days = cmix.fit(pd.Series(y, pd.bdate_range("2020", periods=40)), BITS)
    assert working_days.family.switch == cmix.fit(y, BITS).family.switch


@pytest.mark.parametrize("labels", [np.repeat([2**60, 2**60 + 1], 3), [1, 1, 1, "1", "1", "1"]])
def test_sequences_with_like_labels_stay_apart(labels):
    family = cmix.Compound(cmix.sources.Walk(step=0.1), cmix.channels.Normal(noise=1))
    y = np.array([0.0, 1, 0, 9, 8, 9])
    apart = np.r_[cmix.denoise(y[:3], family), cmix.denoise(y[3:], family)]
    np.testing.assert_allclose(cmix.denoise(y, family, sequence=labels), apart)


SITES = pd.DataFrame({"site": list("aaaabb"), "run": [1, 1, 2, 2, 2, 2]})
RUNS = np.array([0, 0, 1, 1, 2, 2])


@pytest.mark.parametrize("by", [None, [0] * 6])
@pytest.mark.parametrize(
    "table",
    [
        SITES,
        SITES.to_dict("list"),
        SITES.to_records(index=False),
        [SITES["site"], SITES["run"]],
        list(SITES.itertuples(index=False, name=None)),
        pd.MultiIndex.from_frame(SITES),
        pd.DataFrame({"site": RUNS}),
    ],
)
def test_a_table_labels_sequences(table, by):
    expected = cmix.denoise(Y, WALK, sequence=RUNS)
    assert_allclose(cmix.denoise(Y, WALK, sequence=table, by=by), expected)
    assert_allclose(cmix.infer(Y, WALK, sequence=table, by=by).mean(), expected)
    assert_allclose(WALK.sample(6, 0, sequence=table), WALK.sample(6, 0, sequence=RUNS))


def test_a_table_of_sequences_is_matched_by_its_index():
    expected = cmix.denoise(Y, WALK, sequence=RUNS)
    assert_allclose(
        cmix.denoise(pd.Series(Y), WALK, sequence=SITES.iloc[[3, 0, 5, 1, 4, 2]]), expected
    )
    with pytest.raises(ValueError, match=r"sequence\[3\] is missing"):
        cmix.denoise(Y, WALK, sequence=SITES.assign(run=[1, 1, 2, None, 2, 2]))


@pytest.mark.parametrize("kind", [int, str])
def test_sequences_beside_several_series(kind):
    y, labels = np.c_[Y, Y + 1], np.c_[RUNS, RUNS // 2].astype(kind)
    own = np.transpose([cmix.denoise(y[:, k], WALK, sequence=labels[:, k]) for k in range(2)])
    assert_allclose(cmix.denoise(y.T, WALK, axis=1, sequence=labels.T), own.T)
    for cells in labels, pd.DataFrame(labels):
        assert_allclose(cmix.denoise(pd.DataFrame(y), WALK, axis=0, sequence=cells), own)
    for shared in labels[:, 0], labels[:, :1], pd.DataFrame({"site": labels[:, 0]}):
        for readings in y, pd.DataFrame(y):
            found = cmix.denoise(readings, WALK, axis=0, sequence=shared)
            assert_allclose(found, own[:, :1] + [0, 1])
