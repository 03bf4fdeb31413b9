"""How results read."""

import numpy as np
import pandas as pd
import pytest
from cases import CASES

import cmix
from cmix._display import rounded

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
