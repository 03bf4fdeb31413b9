"""The encoder of categories."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks as checks

import cmix
from cmix.sklearn import ShrinkageEncoder

RNG = np.random.default_rng(0)
CODES = RNG.integers(0, 30, 400)
X = pd.DataFrame({"shop": np.array([f"shop {k:02}" for k in range(30)])[CODES]})
EFFECTS = RNG.normal(size=30)[CODES]
TARGETS = {
    "binary": RNG.random(400) < 1 / (1 + np.exp(-EFFECTS)),
    "count": RNG.poisson(np.exp(EFFECTS)),
    "continuous": EFFECTS + RNG.normal(size=400),
}
each_target = pytest.mark.parametrize("kind", TARGETS)


def test_estimator_checks():
    results = checks.check_estimator(ShrinkageEncoder(), on_skip=None, on_fail=None)
    unmet = {
        result["check_name"]: result["exception"]
        for result in results
        if result["status"] != "passed"
    }
    assert len(results) > 40 and unmet.keys() <= {"check_array_api_input"}, unmet


@each_target
def test_values_are_the_posterior_means_of_the_categories(kind):
    y, sizes = TARGETS[kind], np.bincount(CODES)
    totals = np.bincount(CODES, y)
    if kind == "continuous":
        se = np.sqrt(np.sum((y - (totals / sizes)[CODES]) ** 2) / 370 / sizes)
        expected = cmix.denoise(totals / sizes, cmix.NormalMeans(noise=1), se=se)
    elif kind == "count":
        expected = cmix.denoise(totals, cmix.GammaPoisson(), exposure=sizes)
    else:
        expected = cmix.denoise(totals, cmix.BetaBinomial(), trials=sizes)
    encoder = pickle.loads(pickle.dumps(ShrinkageEncoder().fit(X, y)))
    assert encoder.target_type_ == kind
    assert_allclose(encoder.transform(X)[:, 0], expected[CODES], atol=2e-3)


@each_target
def test_each_row_is_encoded_by_the_other_folds(kind):
    y, folds = TARGETS[kind], KFold(3)
    found = ShrinkageEncoder(cv=folds).fit_transform(X, y)
    for train, test in folds.split(X):
        expected = ShrinkageEncoder().fit(X.iloc[train], y[train]).transform(X.iloc[test])
        assert_allclose(found[test], expected, rtol=1e-6)


@each_target
def test_identifiers_leak_nothing(kind):
    y = TARGETS[kind]
    assert_allclose(ShrinkageEncoder().fit(np.arange(400)[:, None], y).encodings_[0], y.mean())


def test_counts_that_vary_more_than_poisson_are_not_taken_for_signal():
    y = RNG.negative_binomial(0.3, 0.03, 400)
    raw = np.bincount(CODES, y) / np.bincount(CODES)
    assert ShrinkageEncoder().fit(X, y).encodings_[0].std() < raw.std() / 2


def test_real_targets_may_have_any_units():
    y = TARGETS["continuous"]
    plain, moved = (ShrinkageEncoder().fit(X, t).encodings_[0] for t in (y, 1e9 + 10 * y))
    assert_allclose((moved - 1e9) / 10, plain, atol=1e-4)


@pytest.mark.parametrize("gap", [None, np.nan])
def test_a_gap_is_a_category_and_an_unseen_one_gets_the_mean(gap):
    table = np.array([["a"], [gap]] * 20, object)
    encoder = ShrinkageEncoder().fit(table, np.tile([0.1, 4.0], 20) + RNG.normal(0, 0.1, 40))
    found = encoder.transform(np.array([["a"], [gap], ["new"]], object))
    assert_allclose(found[:, 0], [0.1, 4, encoder.target_mean_], atol=0.1)


def test_classes_get_a_column_each():
    labels = np.array(["low", "mid", "top"])[np.digitize(TARGETS["continuous"], [-1, 1])]
    table = X.assign(day=RNG.integers(0, 7, 400))
    encoder = ShrinkageEncoder(random_state=0).set_output(transform="pandas")
    found = encoder.fit_transform(table, labels)
    assert_array_equal(found.columns[[0, 2, 3]], ["shop_low", "shop_top", "day_low"])
    one = ShrinkageEncoder().fit(table, labels == "mid").transform(table)
    assert_allclose(encoder.transform(table)[["shop_mid", "day_mid"]], one)


def test_whole_numbers_that_vary_less_than_poisson_counts_are_real():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 20, (600, 1))
    years = np.round(2000 + rng.normal(size=20)[codes[:, 0]] + rng.normal(size=600))
    found, wanted = (ShrinkageEncoder().fit(codes, years + c).encodings_[0] - c for c in (0, 0.5))
    assert_allclose(found, wanted, atol=1e-3)
    assert ShrinkageEncoder().fit(codes, pd.Categorical(years % 3)).target_type_ == "multiclass"


def test_the_folds_are_scikit_learn_s():
    folds, y = KFold(7, shuffle=True, random_state=1), TARGETS["continuous"]
    found, wanted = (
        ShrinkageEncoder(cv=cv).fit_transform(X, y) for cv in (folds, [*folds.split(X)])
    )
    assert_array_equal(found, wanted)


def test_it_needs_no_routing_in_a_pipeline():
    model, y = make_pipeline(ShrinkageEncoder(), LogisticRegression()), TARGETS["binary"]
    assert cross_val_score(model, X, y, scoring="roc_auc").mean() > 0.6
    assert cross_val_predict(model, X, y, method="predict_proba").shape == (400, 2)


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"target_type": "real"}, TARGETS["count"], "target_type='real' is unknown"),
        ({"target_type": "count"}, TARGETS["continuous"], "no target of the type 'count'"),
        ({"cv": ShuffleSplit()}, TARGETS["count"], "exactly one"),
        ({}, np.r_[np.nan, np.ones(399)], "y contains NaN"),
    ],
)
def test_refusals(options, y, message):
    with pytest.raises(ValueError, match=message):
        ShrinkageEncoder(**options).fit_transform(X, y)
