"""Chains whose readings have no error, or show none."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cmix
from cmix import UNKNOWN, Compound, channels, sources

TWO = Compound(sources.Chain(2), channels.Normal())
LISTED = Compound(sources.Chain([0, 3]), channels.Normal())
X, Y = TWO.given(levels=[0, 3], switch=0.1).sample(40, 1)
LOW, HIGH = np.flatnonzero(X == 0), np.flatnonzero(X == 3)


def noisy(levels=2, noise=UNKNOWN):
    return Compound(sources.Chain(levels), channels.Normal(noise=noise))


def exact_at(family, places, clean=X, error=0.0, **options):
    exact = np.isin(np.arange(40), places)
    return cmix.infer(np.where(exact, clean, Y), family, se=np.where(exact, error, 1), **options)


@pytest.mark.parametrize("method", ["mixture", "plugin"])
def test_two_exact_values_are_the_levels(method):
    law, known = (exact_at(f, [*LOW[:2], HIGH[0]], method=method) for f in (TWO, LISTED))
    assert_allclose(law.mean(), known.mean(), atol=1e-2 * known.std().max())
    assert_allclose(law.interval(0.9), known.interval(0.9))
    assert_allclose(pickle.loads(pickle.dumps(law)).mean(), law.mean())


def test_exact_readings_are_the_limit_of_precise_ones():
    exact, precise = (exact_at(TWO, [LOW[0], HIGH[0]], error=error) for error in (0, 1e-4))
    assert_allclose(exact.mean(), precise.mean(), atol=1e-2 * exact.std().max())
    assert_allclose(exact.fit.parameter("levels").mean(), [0, 3])


def test_readings_without_noise_are_left_alone():
    assert_allclose(cmix.denoise(X, noisy(noise=0)), X)
    assert_allclose(cmix.denoise(X, TWO, se=0), X)


@pytest.mark.parametrize("method", ["mixture", "plugin"])
@pytest.mark.parametrize("size", [5, 200, 20_000])
@pytest.mark.parametrize("levels", [2, [0, 3], cmix.Choice([0, 1, 3])])
def test_equal_readings_show_no_noise(levels, size, method):
    y, se = np.full(size, 3.0), np.ones(size)
    y[1], se[1] = 7, np.inf
    law = cmix.infer(y, noisy(levels), se=se, method=method)
    assert_allclose(law.mean()[se == 1], 3)
    assert_allclose(law.std()[se == 1], 0, atol=1e-12)
    assert np.isfinite(law.mean()).all()


FLIPPED = np.repeat([0, 3.0, 0, 3], 20)
FLIPPED[10] = 3
AMBIGUOUS = r"noiseless or letters that flip.*channels\.Flip.*noise a number"


@pytest.mark.parametrize("method", ["mixture", "plugin"])
@pytest.mark.parametrize("levels", [2, [0, 3], [0, 1, 3], cmix.Choice([0, 1, 3]), stats.norm(0, 5)])
def test_readings_that_tie_on_the_levels_are_refused(levels, method):
    for y in FLIPPED, np.append(FLIPPED, np.nan), FLIPPED.astype(int), [0, 0, 3, 3]:
        with pytest.raises(ValueError, match=AMBIGUOUS):
            cmix.denoise(y, noisy(levels), method=method)


def test_both_mends_for_ties_work():
    assert cmix.denoise(FLIPPED, Compound(sources.Chain([0, 3]), channels.Flip()))[10] == 0
    assert cmix.denoise(FLIPPED, noisy([0, 3], 0))[10] == 3
    with pytest.raises(ValueError, match=r"Chain\(\[0, 3\]\) with channels"):
        cmix.denoise(FLIPPED, noisy())
    with pytest.raises(ValueError, match=r"fix noise, or .*channels\.Flip"):
        cmix.denoise(FLIPPED, noisy(noise=stats.halfcauchy()))


@pytest.mark.parametrize("levels", [2, [0, 3]])
def test_the_slice_that_ties_is_named(levels):
    y = np.random.default_rng(0).normal(size=(40, 5))
    y[2] = 0, 0, 3, 0, 3
    with pytest.raises(ValueError, match=r"^in slice\[2\]: every reading"):
        cmix.denoise(y, noisy(levels), axis=1)
    with pytest.raises(ValueError, match=r"^in the slice labelled 102: every reading"):
        cmix.denoise(y.ravel(), noisy(levels), by=np.arange(100, 140).repeat(5))


@pytest.mark.parametrize("levels", [2, [0, 3]])
@pytest.mark.parametrize("y", [[1.2, 2.7], [0, 3], [1.2, np.nan, np.nan, 2.7], [1.2, 1.2, 2.7]])
def test_a_few_readings_take_two_values_by_chance(levels, y):
    assert np.isfinite(cmix.denoise(y, noisy(levels))).all()


@pytest.mark.parametrize("levels", [2, [0, 3]])
def test_readings_that_are_said_to_be_exact_may_tie(levels):
    assert_allclose(cmix.denoise(FLIPPED, noisy(levels), se=0), FLIPPED)


@pytest.mark.parametrize("by", [None, [0, 0, 1, 1, 1]])
@pytest.mark.parametrize(
    "narrow",
    [
        np.float32,
        lambda y: np.ma.masked_invalid(np.float32(y)),
        lambda y: pd.Series(y, dtype="Float32"),
    ],
)
@pytest.mark.parametrize(
    ("family", "data"),
    [
        (noisy([0, 0.3], 1), {"se": 0}),
        (noisy(cmix.Choice([0, 0.3]), 0), {}),
        (Compound(sources.Chain([0, 0.3]), channels.Flip(0)), {}),
    ],
)
def test_readings_match_levels_in_their_own_precision(family, data, narrow, by):
    y, data = np.array([0.3, 0, 0.3, 0, np.nan]), data if by is None else data | {"by": by}
    law, expected = (cmix.infer(each, family, **data) for each in (narrow(y), y))
    for found in law, pickle.loads(pickle.dumps(law)):
        mean = np.asarray(found.mean())
        assert_allclose(mean, expected.mean().astype(mean.dtype))


def test_a_near_miss_shows_the_digits_that_differ():
    with pytest.raises(ValueError, match=r"y is 0\.30000000000000004 .*nearest is 0\.3\)"):
        cmix.denoise([0.1 + 0.2, 0], noisy([0, 0.3], 0))
    with pytest.raises(ValueError, match=r"y is 0\.3 .*nearest is 0\.3000000119"):
        cmix.denoise([0.3, 0], noisy(np.float32([0, 0.3]), 0))
    for stray in 0.2, 0.4:
        with pytest.raises(ValueError, match=r"y\[1\] is .*one of the letters"):
            cmix.denoise(
                np.float32([0.3, stray]), Compound(sources.Chain([0, 0.3]), channels.Flip())
            )


REFUSALS = {
    "either noiseless or letters": lambda: cmix.fit(
        [0, 0, 3, 3, 0], Compound(sources.Chain([0, 3]), channels.StudentT(4, cmix.UNKNOWN))
    ),
    "y is 0 with se = 0, which fixes a level.*small se": lambda: exact_at(TWO, LOW[:2]),
    "3 different values with se = 0": lambda: exact_at(TWO, [1, 2, 3], Y),
    "40 different values with noise = 0": lambda: cmix.fit(Y, noisy(noise=0)),
    "y is 1 with se = 0, but that is no level": lambda: exact_at(LISTED, [1], 1),
    "y is 2 with se = 0, but that": lambda: exact_at(noisy(cmix.Choice([0, 3]), 1), [1], 2),
    "continuous prior": lambda: exact_at(noisy(stats.norm(0, 5), 1), [LOW[0], HIGH[0]]),
    "unbounded as noise nears 0": lambda: cmix.fit(X, noisy(noise=stats.halfcauchy())),
    "can meet every reading": lambda: cmix.fit([1.2, 2.7], noisy(), method="plugin"),
    "the default priors": lambda: cmix.fit(np.ones(200), noisy(noise=cmix.Choice([0, 1]))),
    "fix noise": lambda: cmix.fit(np.ones(200), noisy(stats.norm(0, 5))),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_the_cause(message):
    with pytest.raises(ValueError, match=message):
        REFUSALS[message]()
