"""A label is known by its value, in whatever form it comes, and different labels stay apart."""

import datetime as dt
import pickle
import sys
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cmix
from cmix import channels, sources
from cmix._data.categories import canonical, factorised
from cmix._data.containers import PLAIN
from cmix._regression.design import group_codes
from cmix.sklearn import ShrinkageEncoder

pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")

Y, CODES = np.array([0.0, 1, 8, 9, 3]), [0, 0, 1, 1, None]
FAMILY = cmix.NormalMeans(noise=1, mean=cmix.Choice([0, 4, 8]), scale=1)
BIG, OSLO = 2**60, ZoneInfo("Europe/Oslo")


def column(first, second):
    return [first, first, second, second, None]


def forms_of_times(series):
    forms = [series, series.tolist(), series.array, pd.Index(series), series.astype("category")]
    forms += [pd.Categorical(series), series.astype(object), pa.array(series)]
    return [*forms, series.astype(pd.ArrowDtype(pa.array(series).type)), pl.from_pandas(series)]


IDS, WORDS = column(BIG, BIG + 1), column("a", "b")
DATES = column(dt.date(2024, 3, 1), dt.date(2024, 3, 2))
DAYS = pd.Series(pd.to_datetime(DATES))
TICKS = DAYS[0] + pd.Series(pd.to_timedelta(column(1, 2), "ns"))
# The hour that the clocks repeat.
TWINS = column(*(dt.datetime(2024, 10, 27, 2, 30, tzinfo=OSLO, fold=fold) for fold in (0, 1)))
ZONED = pd.Series(pd.to_datetime(column("2024-10-27 00:30", "2024-10-27 01:30"), utc=True))
SPANS = pd.Series(pd.to_timedelta(column(1, 2), "D"))
FORMS = {
    "numbers": [
        column(1, 2),
        column(1.0, np.int64(2)),
        column(True, Decimal("2.00")),
        np.array(column(1, 2), "f4"),
        pd.Series(column(1, 2), dtype="Int8"),
        pl.Series(column(1, 2)),
    ],
    "ids": [
        IDS,
        pl.Series(IDS),
        pl.Series(IDS, dtype=pl.UInt64),
        pl.Series(IDS, dtype=pl.Int128),
        pa.array(IDS),
        pa.array(IDS).dictionary_encode(),
        pa.chunked_array([IDS[:2], IDS[2:]]),
        pd.array(IDS, "Int64"),
        pd.Series(IDS, dtype="int64[pyarrow]"),
        pd.Categorical(IDS),
        np.ma.masked_equal([*IDS[:4], 0], 0),
    ],
    "text": [
        WORDS,
        pd.Series(WORDS),
        pd.Series(WORDS, dtype="string"),
        pl.Series(WORDS, dtype=pl.Categorical),
        pa.array(WORDS),
        np.ma.masked_equal(list("aabbc"), "c"),
    ],
    "text and numbers": [column(1, "1"), pd.Series(column(1.0, np.str_("1")))],
    "dates": [
        *forms_of_times(DAYS),
        DATES,
        DAYS.dt.as_unit("us"),
        DAYS.to_numpy(),
        DAYS.to_numpy().astype("M8[D]"),
        pl.Series(DATES),
        pa.array(DATES),
    ],
    "nanoseconds": [*forms_of_times(TICKS), TICKS.to_numpy()],
    "zoned": [*forms_of_times(ZONED.dt.tz_convert(OSLO)), ZONED, ZONED.dt.as_unit("s"), TWINS],
    "zoned nanoseconds": forms_of_times(TICKS.dt.tz_localize("Asia/Tokyo")),
    "durations": [*forms_of_times(SPANS), SPANS.to_numpy(), SPANS.to_numpy().astype("m8[h]")],
}
each_form = pytest.mark.parametrize(
    ("kind", "number"), [(kind, k) for kind, forms in FORMS.items() for k in range(len(forms))]
)


def third(kind, labels):
    """polars hands out no nanoseconds."""
    cut = "nanoseconds" in kind and isinstance(labels, pl.Series)
    return FORMS[kind][0][2] if cut else labels[2]


def grouped(group, y=Y):
    return cmix.fit(y, sources.Normal(0, 1), se=1, group=group, group_scale=3)


def again(value):
    return pickle.loads(pickle.dumps(value))


@each_form
def test_by(kind, number):
    labels, wanted = FORMS[kind][number], cmix.fit(Y, FAMILY, by=CODES)
    fit, twice = again(cmix.fit(Y, FAMILY, by=labels)), wanted.update(Y, by=CODES)
    assert "2 slices" in repr(fit)
    assert_allclose([one.log_evidence for one in fit], wanted.log_evidence)
    for other in FORMS[kind]:
        assert_allclose(fit.denoise(Y, by=other), wanted.denoise(Y, by=CODES))
        assert_allclose(fit.update(Y, by=other).log_evidence, twice.log_evidence)
        assert fit[third(kind, other)].log_evidence == wanted[1].log_evidence
    assert_allclose(cmix.fit(pd.Series(Y), FAMILY, by=labels).log_evidence, wanted.log_evidence)


@each_form
def test_update_adds_a_label_in_another_form(kind, number):
    first = cmix.fit(np.where([1, 1, 0, 0, 0], Y, np.nan), FAMILY, by=FORMS[kind][number])
    assert len(first.labels) == 1
    for other in FORMS[kind]:
        fit = first.update(np.where([0, 0, 1, 1, 1], Y, np.nan), by=other)
        assert_allclose(fit.denoise(Y, by=FORMS[kind][0]), cmix.denoise(Y, FAMILY, by=CODES))


@each_form
def test_group(kind, number):
    labels, wanted = FORMS[kind][number], grouped(CODES)
    fit, level = again(grouped(labels)), 8.5 * 9 / (9 + 1)
    for other in FORMS[kind]:
        assert_allclose(fit.denoise(Y, se=1, group=other), wanted.denoise(Y, se=1, group=CODES))
        assert fit.source(group=third(kind, other)).mean() == pytest.approx(level)
    assert_allclose(fit.source(group=labels).mean(), [0.45, 0.45, level, level, np.nan])
    updated = fit.update(Y, se=1, group=FORMS[kind][0])
    assert updated.source(group=third(kind, labels)).mean() == pytest.approx(8.5 * 9 / (9 + 0.5))


@each_form
def test_within(kind, number):
    law = cmix.infer(Y, FAMILY, se=0.01)
    assert_array_equal(law.probability_best(FORMS[kind][number]), [0, 1, 0, 1, np.nan])


@pytest.mark.parametrize("kind", ["ids", "text", "dates", "zoned"])
def test_categorical_covariates(kind):
    declared = pd.Series(pd.Categorical(FORMS[kind][0]))
    fit = cmix.fit(Y, sources.Normal(scale=1), se=1, covariates={"c": declared})
    wanted = cmix.denoise(Y, sources.Normal(scale=1), se=1, covariates=np.array(CODES, float))
    for other in FORMS[kind]:
        assert_allclose(fit.denoise(Y, se=1, covariates={"c": other}), wanted)


@pytest.mark.parametrize("kind", ["ids", "text", "dates", "zoned", "durations"])
def test_the_encoder(kind):
    libraries = {pd.Series: pd.DataFrame, pl.Series: pl.DataFrame, pa.Array: pa.table}
    tables = [
        table({"c": labels})
        for labels in FORMS[kind]
        for library, table in libraries.items()
        if isinstance(labels, library)
    ]
    plain = pd.DataFrame({"c": CODES})
    wanted = ShrinkageEncoder().fit(plain, Y + 0.5).transform(plain)
    for table in tables:
        encoder = again(ShrinkageEncoder().fit(table, Y + 0.5))
        for other in tables:
            assert_allclose(encoder.transform(other), wanted)


def test_the_encoder_takes_declared_categories_in_any_form():
    table = pd.DataFrame({"day": DAYS})
    encoder = ShrinkageEncoder(categories=[[DATES[2], DATES[0], None]]).fit(table, Y + 0.5)
    wanted = ShrinkageEncoder().fit(table, Y + 0.5).encodings_[0]
    assert_allclose(encoder.encodings_[0], wanted[[1, 0, 2]])
    for categories, message in (([[1, 1.0]], "twice"), ([[1], [2]], "one for each column")):
        with pytest.raises(ValueError, match=message):
            ShrinkageEncoder(categories=categories).fit(table, Y)
    with pytest.raises(TypeError, match="column 0 of X held dates with no time zone"):
        encoder.transform(pd.DataFrame({"day": ZONED}))


@pytest.mark.parametrize("labels", [np.array(IDS[:4]), [1, 1, "1", "1"], TWINS[:4]])
def test_sequence_under_by(labels):
    walk = cmix.Compound(sources.Walk(1), channels.Normal())
    found = cmix.denoise(Y[:4], walk, se=1, sequence=labels, by=["a"])
    assert_allclose(found, cmix.denoise(Y[:4], walk, se=1, sequence=CODES[:4]))


def test_different_labels_stay_apart():
    day = DATES[0]
    labels = [1, "1", b"1", 1.5, "1.5", Decimal("0.1"), 0.1, BIG, BIG + 1, (1, 2), (2, 1), "(1, 2)"]
    labels += [day, str(day), DAYS[0].value, pd.Period(day, "D"), DAYS[0].tz_localize("UTC")]
    labels += [np.timedelta64(7, "ns"), dt.timedelta(1), np.datetime64(1, "ns"), np.inf]
    assert len({*map(canonical, labels)}) == len(labels)
    assert np.unique(group_codes(labels, (), PLAIN, 2)).size == len(labels)
    fit = cmix.fit(pd.Series(Y[:3]), FAMILY, by=[BIG, BIG + 1, 0.5])
    assert fit.labels.tolist() == [0.5, BIG, BIG + 1]


@pytest.mark.parametrize("other", [DAYS, ZONED.astype(str), CODES])
def test_what_cannot_be_a_fits_dates_is_refused(other):
    with pytest.raises(TypeError, match=r"group held dates with a time zone.*convert"):
        grouped(ZONED).source(group=other)
    with pytest.raises(TypeError, match=r"by held dates with a time zone.*convert"):
        cmix.fit(Y, FAMILY, by=ZONED).update(Y, by=other)


def test_text_names_a_date_in_the_zone_of_the_labels():
    local = DAYS.dt.tz_localize("Europe/Oslo")
    for labels in (pl.Series(DATES), local, pl.from_pandas(local), pa.array(local)):
        fit = cmix.fit(Y, FAMILY, by=labels)
        assert fit["2024-03-02"].log_evidence == fit[labels[2]].log_evidence
        assert "soon" not in fit


TABLE = pd.DataFrame({"u": [1, 1, 2, 2, 2], "v": [2, 2, 1, 1, 2]})
TABLES = [
    TABLE,
    TABLE[["v", "u"]],
    pl.DataFrame(TABLE[["v", "u"]].to_dict("list")),
    pa.table(TABLE.to_dict("list")),
    TABLE[["v", "u"]].to_dict("list"),
    {"u": TABLE.u, "v": TABLE.v[::-1]},
    [TABLE.v, TABLE.u[::-1]],
    pd.MultiIndex.from_frame(TABLE[["v", "u"]]),
    TABLE.to_records(index=False),
]


@pytest.mark.parametrize("table", TABLES)
def test_columns_are_matched_by_name(table):
    codes = [0, 0, 1, 1, 2]
    groups, slices = again(grouped(table)), again(cmix.fit(Y, FAMILY, by=table))
    for other in TABLES:
        found = groups.denoise(Y, se=1, group=other)
        assert_allclose(found, grouped(codes).denoise(Y, se=1, group=codes))
        assert_allclose(slices.denoise(Y, by=other), cmix.denoise(Y, FAMILY, by=codes))
    slices = slices.update([1.0], by={"v": [7], "u": [8]})
    assert slices.denoise([1.0], by={"u": [8], "v": [7]}) == cmix.denoise([1.0], FAMILY)
    for wrong in (TABLE[["u"]], TABLE.u, TABLE.assign(w=0), TABLE.rename(columns={"v": "w"})):
        with pytest.raises(ValueError, match=r"group has .* in the fit it had the columns"):
            groups.source(group=wrong)
        with pytest.raises(ValueError, match=r"by has .* in the fit it had the columns"):
            slices.update(Y, by=wrong)


def test_rows_of_a_table_name_groups():
    table = TABLE.assign(day=DAYS[0], v=list("bbaab"))
    fit, level = grouped(table), 8.5 * 0.9
    row = table.iloc[2]
    for group in (row, row[::-1], row.to_dict(), tuple(row)):
        assert fit.source(group=group).mean() == pytest.approx(level)
    for group in (table.iloc[1:3], [tuple(table.iloc[1]), tuple(row)]):
        assert_allclose(fit.source(group=group).mean(), [0.45, level])
    assert_allclose(fit.source(group={**row, "u": [2, 3]}).mean(), [level, 0], atol=1e-12)
    assert grouped(table[["v"]]).source(group="a").mean() == pytest.approx(level)
    with pytest.raises(ValueError, match="group has 1 column"):
        fit.source(group=row[:2])
    figure = pytest.importorskip("matplotlib.figure").Figure
    for group in (row, table.iloc[2:3]):
        x, density = cmix.plot.source(fit, group=group, ax=figure().subplots()).lines[0].get_data()
        assert x[density.argmax()] == pytest.approx(level, abs=0.05)


@pytest.mark.parametrize("name", ["by", "group"])
@pytest.mark.parametrize(
    "labels",
    [[{}] * 5, {}, {"u": [1, 2], "v": CODES}, [0, 1], pl.Series(range(6)), np.zeros((5, 2))],
)
def test_what_labels_nothing_is_refused_by_name(name, labels):
    with pytest.raises((TypeError, ValueError), match=f"^{name} "):
        cmix.fit(Y, sources.Normal(0, 1), se=1, **{name: labels})


def test_the_codes_that_stored_fits_hold_never_change():
    labels = ["a", 7, 0.5, BIG, ("a", 7), DATES[0]]
    assert [code.hex() for code in group_codes(labels, (), PLAIN, 2)] == [
        "0x1.fb4dfe99356f1p+76",
        "0x1.c000000000000p+2",
        "0x1.5e2bf29c12597p+109",
        "0x1.1089b0028c4ddp+110",
        "0x1.ab836fd29436fp+225",
        "0x1.6744b0605d87cp+138",
    ]


@pytest.mark.parametrize("make", [np.asarray, np.ndarray.tolist, pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize("dtype", [int, str])
def test_no_python_runs_for_each_row(make, dtype):
    labels, calls = make((np.arange(50_000) % 7).astype(dtype)), []
    factorised(labels)  # which may import
    sys.setprofile(lambda *_: calls.append(None))
    try:
        factorised(labels, sort=True)
        group_codes(labels, (), PLAIN, 1)
    finally:
        sys.setprofile(None)
    assert len(calls) < 5000
