"""The default call where X goes with `se`."""

import pickle

import numpy as np
import pytest
from scipy import integrate

import cmix


def relative(shape, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 2, shape)
    return x, rng.normal(x, 0.3 * x), 0.3 * x


def scaled(shape, seed=0):
    rng = np.random.default_rng(seed)
    se = rng.lognormal(0, 1, shape)
    return (x := rng.normal(0, se)), rng.normal(x, se), se


@pytest.mark.parametrize(
    ("kind", "shape"), [(relative, (20, 150)), (relative, (3, 3000)), (scaled, (2, 3000))]
)
def test_estimates_beat_the_readings_and_intervals_hold(kind, shape):
    x, y, se = kind(shape)
    law = cmix.infer(y, se=se, axis=1)
    assert np.mean(np.linalg.norm(law.mean() - x, axis=1) / np.linalg.norm(y - x, axis=1)) < 1
    low, high = law.interval()
    assert ((low <= x) & (x <= high)).mean() > 0.9


def test_slices_are_stratified_as_if_alone():
    _, y, se = relative((3, 200))
    y[1], y[0, 5] = np.random.default_rng(1).normal(0, se[1]), np.nan
    fits = [cmix.fit(y[b], se=se[b]) for b in range(3)]
    assert ["strata" in str(fit.plan) for fit in fits] == [True, False, True]
    each = [fit.posterior(y[b], se=se[b]) for b, fit in enumerate(fits)]
    by = cmix.denoise(y.ravel(), se=se.ravel(), by=np.arange(3).repeat(200)).reshape(3, -1)
    for together in cmix.denoise(y, se=se, axis=1), by:
        gaps = [abs(m - law.mean()) / law.std() for m, law in zip(together, each, strict=True)]
        assert np.nanmax(gaps) < 1e-3


def test_strata_serve_every_question_and_are_stored():
    _, y, se = relative(300)
    fit = pickle.loads(pickle.dumps(cmix.fit(y, se=se)))
    law = fit.posterior(y, se=se)
    assert np.array_equal(law.mean(), cmix.denoise(y, se=se))
    assert (abs(law.sample(2000, rng=0).mean(axis=0) - law.mean()) < 0.12 * law.std()).all()
    grid = np.linspace(-100, 200, 3001)
    assert integrate.trapezoid(fit.predictive(grid, se=3), grid) == pytest.approx(1, abs=1e-3)
    assert fit.denoise(30, se=9) == pytest.approx(30, rel=0.3)
    assert fit.source().ppf(0.5) < 2


def test_errors_that_were_computed_from_the_readings_are_pointed_out():
    x, *_ = relative(500)
    y = x * np.random.default_rng(1).lognormal(0, 0.3, 500)
    with pytest.warns(cmix.MisfitWarning, match=r"computed from y.*np\.log"):
        cmix.denoise(y, se=0.3 * y)


@pytest.mark.parametrize("size", [300, 3000])
def test_vague_readings_of_another_kind_get_their_own_source(size):
    rng = np.random.default_rng(0)
    se = rng.choice([0.1, 3], size)
    x = rng.normal(np.where(se > 1, 6, 0), 0.3)
    errors = cmix.denoise(rng.normal(x, se), se=se) - x
    assert np.mean(errors[se > 1] ** 2) ** 0.5 < 1


@pytest.mark.parametrize("binomial", [False, True])
def test_rates_with_errors_from_their_counts_are_not_split(binomial):
    rng = np.random.default_rng(0)
    x, n = rng.beta(5, 45, 20_000), np.exp(rng.uniform(3, 7, 20_000)).astype(int)
    y = (rng.binomial(n, x) if binomial else rng.poisson(n * x)) / n
    with pytest.warns(cmix.MisfitWarning, match="computed from y"):
        law = cmix.infer(y, se=np.sqrt(y * (1 - binomial * y) / n))
    low, high = law.interval()
    assert "strata" not in str(law.fit.plan)
    assert ((low <= x) & (x <= high))[y > 0].mean() > 0.92
