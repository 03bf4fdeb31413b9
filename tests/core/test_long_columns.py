"""The passes that check long columns, and that tally pairs of counts."""

import numpy as np
import pytest
from scipy import stats

import cmix
from cmix._data.pairs import PairedCounts
from cmix._extremes import extent
from cmix._fit.steps import read

T = 70_001
rng = np.random.default_rng(31)
trials = rng.integers(0, 60, T)
successes = rng.binomial(trials, 0.3)
oracle = cmix.BetaBinomial(mean=0.25, concentration=8)


@pytest.mark.parametrize("dtype", [*"?bBhHiIqQefd", ">f8"])
@pytest.mark.parametrize("size", [1, 31, 300, T])
@pytest.mark.parametrize("step", [1, -3])
def test_extent_agrees_with_numpy(dtype, size, step):
    low = 0 if np.dtype(dtype).kind == "u" else -100
    values = rng.uniform(low, 100, size).astype(dtype)[::step]
    wide, found = values.astype(float), extent(values)
    assert found[:3] == (wide.min(), wide.max(), (wide % 1 == 0).all())
    assert found[3:] == pytest.approx((wide.sum(), (wide**2).sum()), rel=1e-11)


def test_extent_of_special_values():
    assert extent(np.array([np.nan, 2, -np.inf, np.inf]))[:3] == (-np.inf, np.inf, True)
    assert extent(np.array([1, np.nan])).gaps
    assert not extent(np.array([-np.inf, np.inf, 1e300])).gaps
    assert extent(np.array([2.0**52 - 0.5])).whole is False
    assert extent(np.array([2**64 - 1], np.uint64)).low == 2.0**64
    assert extent(np.empty((0, 3)))[:2] == (np.inf, -np.inf)


@pytest.mark.parametrize("rare", [59, 200, 10**6])
@pytest.mark.parametrize("gaps", [False, True])
def test_pairs_with_gaps_and_counts_that_a_sample_misses(rare, gaps):
    y, n = successes.astype(float), trials.astype(np.float32)
    y[777], n[777] = rare - 1, rare
    if gaps:
        y[5::100] = n[7::90] = np.nan
    assert isinstance(read(y, {"trials": n}, oracle, None).readings, PairedCounts) == (rare < 999)
    fit = cmix.fit(y, oracle, trials=n)
    law = stats.beta(2 + y, 6 + n.astype(float) - y)
    np.testing.assert_allclose(fit.denoise(y, trials=n), law.mean(), rtol=1e-12)
    x = rng.random(T)
    np.testing.assert_allclose(fit.posterior(y, trials=n).cdf(x), law.cdf(x), atol=1e-9)
    assert fit.log_evidence == pytest.approx(np.nansum(stats.betabinom.logpmf(y, n * 1.0, 2, 6)))


@pytest.mark.parametrize(
    ("y", "n", "message"),
    [
        (-1, 5, r"y\[777\] is -1"),
        (0.5, 5, r"y\[777\] is 0.5"),
        (np.inf, 5, r"y\[777\] is inf"),
        (1, -1, r"trials\[777\] is -1"),
        (np.nan, 2.5, r"trials\[777\] is 2.5"),
        (6, 5, r"y\[777\] is 6, more than trials=5"),
        (1, 2**53 + 1, r"trials\[777\] is 9007199254740993"),
    ],
)
def test_one_bad_pair_among_many_is_named(y, n, message):
    first, second = successes.astype(type(y)), trials.astype(type(n))
    first[777], second[777] = y, n
    with pytest.raises(ValueError, match=message):
        cmix.denoise(first, oracle, trials=second)


def test_an_event_without_exposure_is_named():
    exposure = rng.uniform(1, 2, T)
    exposure[successes == 0] = exposure[777] = 0
    with pytest.raises(ValueError, match=r"y\[777\] is \d+, more than exposure=0"):
        cmix.denoise(successes + (np.arange(T) == 777), cmix.GammaPoisson(), exposure=exposure)
