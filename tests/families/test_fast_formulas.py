"""The quick paths of Custom, Levels and replicates, against plain formulas."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import cmix
from cmix import pieces
from cmix._priors import densities

SUPPORT, SHARES, GAINS = np.array([1, 2, 4]), [0.2, 0.5, 0.3], [0.7, 1.0, 1.6]


def source(p):
    return SHARES


def arithmetic(x, p):
    return stats.t(3, loc=x * p.gain - 1, scale=np.sqrt(x))


def counts(x, p):
    return stats.binom(3 * x, p.gain / 2)


def looks_up(x, p):
    return stats.norm(np.array([0, 5, 1, 0, 2])[x], p.gain)


def chooses(x, p):
    return stats.laplace(np.where(x > 1, p.gain, 0))


def branches(x, p):
    return stats.norm(x, p.gain if x > 1 else 1)


def asks_for_the_type(x, p):
    return stats.norm(x if isinstance(x, int | np.ndarray) else 0, p.gain)


@pytest.mark.parametrize(
    "channel", [arithmetic, counts, looks_up, chooses, branches, asks_for_the_type]
)
def test_any_channel_gives_the_means_of_bayes_rule(channel):
    y, family = (
        np.array([0, 3, 1, 2, 2]),
        cmix.Custom(source, channel, SUPPORT, gain=cmix.Choice(GAINS)),
    )
    laws = [[channel(int(x), family.complete({"gain": gain})) for x in SUPPORT] for gain in GAINS]
    method = "pmf" if channel is counts else "pdf"
    joint = np.array([[getattr(law, method)(y) for law in own] for own in laws]) * np.c_[SHARES]
    weights = joint.sum(axis=1).prod(axis=1)
    expected = weights @ (SUPPORT @ joint / joint.sum(axis=1)) / weights.sum()
    for one in family, pickle.loads(pickle.dumps(family)):
        assert_allclose(cmix.denoise(y, one, "squared"), expected, rtol=1e-12)


@pytest.mark.parametrize(
    "name", ["norm", "laplace", "logistic", "cauchy", "t", "uniform", "expon", "lognorm"]
)
@pytest.mark.parametrize("scale", [1e-150, 2, 1e150, 0, -1])
@np.errstate(all="ignore")
def test_plain_densities_equal_those_of_scipy(name, scale):
    kind = getattr(stats, name)
    for shapes in [[np.c_[[0.01, 3, 1e9]]], [np.inf], [-1]] if kind.shapes else [[]]:
        for z in -700, -3, 0, 1, 1.4, 2, 40, np.inf, np.nan:
            wanted = kind.logpdf(z * scale, *shapes, scale, scale)
            found = densities.logpdf(kind, z * scale, *shapes, scale, scale=scale)
            assert_allclose(found, wanted, 1e-12, 1e-12)


def test_atoms_are_drawn_in_proportion_and_never_without_mass():
    masses = np.zeros((2, 300))
    masses[0, [1, 7, 298]] = 0.2, 0.5, 0.3
    drawn = pieces.draw(
        [pieces.Atoms(np.arange(300), masses)], (20_000, 2), np.random.default_rng(0)
    )
    values, times = np.unique(drawn[:, 0], return_counts=True)
    assert values.tolist() == [1, 7, 298]
    assert_allclose(times / 20_000, [0.2, 0.5, 0.3], atol=0.015)
    assert np.isnan(drawn[:, 1]).all()


def test_a_channel_sees_its_closure_as_it_is_at_each_call():
    y, width = np.array([0.1, 1.2, 2.9]), 1.0
    family = cmix.Custom(lambda p: [0.5, 0.5], lambda x, p: stats.norm(x, width), [0, 3])
    earlier = cmix.fit(y, family)
    for width in 1.0, 3.0:
        expected = 3 * special.expit((3 * y - 4.5) / width**2)
        for found in cmix.denoise(y, family), cmix.fit(y, family).denoise(y), earlier.denoise(y):
            assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("gain_of", [lambda p: p.gain, lambda p: vars(p)["gain"]])
def test_members_that_share_a_channel_of_numbers_keep_their_own_sources(gain_of):
    y, shares = np.array([0.3, 2.0, -1.0]), [0.2, 0.6]
    family = cmix.Custom(
        lambda p: [1 - p.share, p.share],
        lambda x, p: stats.norm(x * float(gain_of(p)), p.width if gain_of(p) > 1 else 1),
        [0, 1],
        share=cmix.Choice(shares),
        gain=cmix.Choice(GAINS),
        width=cmix.Choice([1, 2]),
    )
    share, gain, width = (a.reshape(-1, 1) for a in np.meshgrid(shares, GAINS, [1, 2]))
    low, high = (stats.norm.pdf(y, x * gain, np.where(gain > 1, width, 1)) for x in (0, 1))
    total = (1 - share) * low + share * high
    expected = np.average(share * high / total, axis=0, weights=total.prod(axis=1))
    assert_allclose(cmix.denoise(y, family), expected, rtol=1e-12)


@pytest.mark.parametrize("size", [3, 20])
def test_the_default_prior_of_levels_noise_rests_on_the_nearest_levels(size):
    rng = np.random.default_rng(0)
    levels, y, se = rng.normal(0, 3, size), rng.normal(0, 3, 50), rng.uniform(1, 2, 50)
    family = cmix.Levels(levels, noise=cmix.UNKNOWN, probabilities=special.softmax(levels))
    rms = np.sqrt(np.mean((np.abs(y - np.c_[levels]).min(axis=0) / se) ** 2))
    assert cmix.fit(y, family, se=se).family.priors["noise"].ppf(0.5) == pytest.approx(rms)


@pytest.mark.parametrize("unit", [1e-150, 1, 1e150])
@pytest.mark.parametrize("count", [1, 3])
def test_replicates_with_one_se_equal_those_with_an_se_each(count, unit):
    y = unit * np.random.default_rng(0).normal(1e6, 2, (30, count))
    y[0] = y[0, 0]
    family = cmix.NormalMeans(
        noise=cmix.Choice([1, 2, 3]), mean=1e6 * unit, scale=unit, replicates=count
    )
    one, each = (cmix.fit(y, family, se=se * unit) for se in (0.7, np.full(y.shape, 0.7)))
    assert one.log_evidence == pytest.approx(each.log_evidence, abs=1e-7)
    assert_allclose(one.weights, each.weights, rtol=1e-7)


def test_many_rows_are_right_beside_a_kink_that_moves_with_a_parameter():
    rng = np.random.default_rng(3)
    y = 1.5 * (rng.random(700) < 0.5) + rng.laplace(0, 3, 700)
    family = cmix.Custom(
        lambda p: [0.5, 0.5],
        lambda x, p: stats.laplace(x * p.gain, 3),
        [0, 1],
        gain=stats.uniform(0, 4),
    )
    low, high = (np.exp(-abs(y - x) / 3) for x in (0, (np.arange(2000)[:, None] + 0.5) / 500))
    expected = special.softmax(np.log(low + high).sum(axis=1)) @ (high / (low + high))
    law = cmix.fit(y, family).posterior(y)
    assert_allclose([law.mean(), law.pmf(1)], [expected] * 2, atol=5e-5)


@pytest.mark.parametrize(
    "prior", [stats.lognorm(1), cmix.Choice([0.5, 1, 2])], ids=["any", "three"]
)
def test_a_channel_may_change_its_arguments_in_place(prior):
    def in_place(x, p):
        width = p.width
        width *= 2
        return stats.norm(x, width)

    found, wanted = (
        cmix.denoise([0.3, 1.9, 2.8], cmix.Custom(lambda p: [0.5, 0.5], f, [0, 3], width=prior))
        for f in (in_place, lambda x, p: stats.norm(x, 2 * p.width))
    )
    assert_allclose(found, wanted, rtol=1e-9)
