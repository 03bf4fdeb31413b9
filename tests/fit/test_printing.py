"""How results read."""

import html

import numpy as np
import pandas as pd
import pytest
from cases import CASES

import cmix
from cmix._display import rounded, with_interval

LABEL = "<script>$1 & $2</script>"


@pytest.mark.parametrize(
    ("value", "spread", "text"),
    [
        (7.8853, 6.1, "7.9"),
        (1e9 + 0.1234, 0.5, "1000000000.12"),
        (0.000123456, 2e-5, "0.000123"),
        (1.23456e-150, 1e-151, "1.23e-150"),
        (2.0, 0, "2"),
        (1500, 0, "1500"),
        (np.nan, np.nan, "nan"),
    ],
)
def test_numbers_keep_the_figures_that_their_spread_allows(value, spread, text):
    assert rounded(value, spread) == text


def test_a_fit_shows_intervals_and_priors():
    y, se = cmix.datasets.eight_schools()
    fit = cmix.fit(y, cmix.NormalMeans(noise=1), se=se)
    low, high = fit.parameter("mean").interval()
    for text in (repr(fit), fit._repr_html_()):
        assert f"{low:.1f} to {high:.1f}" in text and "half-Cauchy, with median" in text


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_fit_and_posterior_prints(case):
    _, y, data = case.draw((2, 15))
    for options in ({}, {"method": "plugin"}, {"axis": 1}):
        law = cmix.infer(y, case.continuous or case.family, **options, **data)
        assert "to 30 positions" in repr(law.fit) and "30 positions" in law.fit._repr_html_()
        assert repr(law).count("\n") == 12 and law._repr_html_().count("<tr>") == 12


def test_nothing_prints_too():
    law = cmix.infer([], cmix.NormalMeans(noise=1))
    assert "0 positions" in repr(law) and "0 positions" in repr(law.fit) and law.table().empty


def test_labels_stay_text():
    law = cmix.infer(pd.Series([1.0, 2], [LABEL, "b"]), cmix.NormalMeans(noise=1))
    assert LABEL in repr(law)
    assert "&lt;script&gt;$1 &amp; $2" in law._repr_html_() and "<script" not in law._repr_html_()


def test_curves_and_diagnoses_have_html_and_curves_a_frame():
    family = cmix.paper.example3()
    curve = cmix.regret.exact(family, family.given(signal=1, background=(2 / 3) ** 0.5), [1, 5])
    assert curve.to_frame().loc[5, "total"] == curve.total[1]
    assert f"<td>{curve.mean[1]:.6g}</td>" in curve._repr_html_()
    y = np.random.default_rng(0).negative_binomial(1, 0.1, 3000)
    assert "p &lt; 1e-10" in cmix.fit(y, family).diagnose()._repr_html_()


def test_an_interval_over_decades_has_few_figures():
    assert with_interval(2.5e-12, 4.8e-7, 0.00257754) == ("4.8e-07", "2.5e-12 to 0.00258")
    assert with_interval(6948, 117320, 2091501) == ("120000", "6900 to 2090000")


@pytest.mark.parametrize("options", [{}, {"axis": 0}, {"by": np.arange(60).reshape(4, 15) % 3}])
def test_the_rows_that_print_are_those_of_the_table(options):
    y = np.asfortranarray(np.random.default_rng(0).normal(0, 2, (4, 15)))
    y[0, 1] = np.nan
    law = cmix.infer(y, cmix.sources.Normal(), se=np.linspace(0.5, 2, 15), **options)
    lines = repr(law).splitlines()
    assert lines[1].split() == list(law.table())[:5]
    printed = np.array([line.split()[-5:] for line in lines[2:7] + lines[8:]], float)
    np.testing.assert_allclose(printed, law.table().iloc[np.r_[:5, 55:60], :5], atol=0.051)


def test_a_flexible_fit_shows_its_share_of_nulls_and_a_new_x():
    y = np.random.default_rng(0).normal(0, np.repeat([1, 5], 100))
    for given in ({}, {"offset": 0.0}):
        fit = cmix.fit(y, cmix.sources.Flexible(null=0), se=1, **given)
        assert f"share of nulls = {fit.source(**given).null_probability():.2f}" in repr(fit)
        assert "a new X" in repr(fit)


def test_an_offset_is_named_in_words():
    law = cmix.infer([1.0, 2], cmix.NormalMeans(noise=1), offset=[0, 1])
    assert "NormalMeans with offsets" in repr(law) and "NormalMeans with offsets" in repr(law.fit)


def test_slices_are_shown_and_diagnosed_under_their_labels():
    y = np.random.default_rng(0).binomial(100, 0.2, 20)
    fit = cmix.fit(y, cmix.sources.Beta(), trials=100, by=["a", LABEL] * 10)
    row = next(line for line in repr(fit).splitlines() if line.split()[0] == "a")
    assert float(row.split()[2]) == pytest.approx(fit["a"].parameter("mean").ppf(0.5), abs=1e-3)
    assert "&lt;script" in fit._repr_html_() and "<script" not in fit._repr_html_()
    diagnosis = fit.diagnose()
    assert f"slice '{fit.labels[diagnosis.regret_bound.argmax()]}'" in html.unescape(
        diagnosis._repr_html_()
    )
    assert diagnosis["a"].regret_bound == pytest.approx(fit["a"].diagnose().regret_bound)
    with pytest.raises(ValueError, match=r"slices have \(2,\).* shape \(3, 1\)"):
        fit.source().cdf([0.1, 0.2, 0.3])
