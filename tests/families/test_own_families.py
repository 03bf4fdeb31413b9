"""The slips of a user who writes a family, a loss or a prior are named, never computed with."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

import cmix
from cmix.domains import REALS, Column
from cmix.pieces import Atoms, Normal, Point

Y = [0.9, -1.3, 0.2]


def family(**changes):
    members = {
        "parameters": {"mean": REALS},
        "columns": {"y": Column(REALS)},
        "log_likelihood": lambda _, theta, rows: stats.norm.logpdf(rows.y, theta.mean, 2**0.5),
        "conditional": lambda _, theta, rows: [Normal((rows.y + theta.mean) / 2, 0.5**0.5)],
    }
    return type("Mine", (cmix.Family,), members | changes)(mean=cmix.Choice([0, 1]))


def giving(pieces):
    return {"conditional": lambda *_: pieces}


SLIPS = [
    ({"parameters": ["mean"]}, "Mine.parameters must map"),
    ({"parameters": {"mean": (0, 1)}}, "Mine.parameters must map"),
    ({"columns": {"y": REALS}}, "Mine.columns must map"),
    ({"columns": {"reading": Column(REALS)}}, "Mine.columns must map"),
    ({"log_likelihood": lambda _, t, r: -np.sum((r.y - t.mean) ** 2)}, "leave the sum"),
    ({"log_likelihood": lambda _, t, r: -np.sum((r.y - t.mean) ** 2, -1)}, "leave the sum"),
    (giving(Normal(0, 1)), "a list of pieces"),
    (giving([stats.norm()]), "a list of pieces"),
    (giving([Normal(0, 1), Point(0)]), "sum to 2, not 1"),
    (giving([Atoms([0, 1], [3, 7])]), "sum to 10, not 1"),
    (giving([Atoms([0, 1], [[0.3], [0.7]])]), "2 values on the last axis"),
    (giving([Normal(0, -1)]), "negative weight or spread"),
]


@pytest.mark.parametrize(("changes", "message"), SLIPS)
def test_slips_in_a_family(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cmix.denoise(Y, family(**changes))


def test_the_family_without_slips():
    built_in = cmix.NormalMeans(noise=1, mean=cmix.Choice([0, 1]), scale=1)
    np.testing.assert_allclose(cmix.denoise(Y, family()), cmix.denoise(Y, built_in))


def test_atoms_may_be_lists():
    np.testing.assert_allclose(cmix.denoise(Y, family(**giving([Atoms([2, 0], [0.3, 0.7])]))), 0.6)
    assert (cmix.denoise(Y, family(**giving([Atoms([2, 0], [1, 0])])), "zero_one") == 2).all()


def test_draws_without_their_readings():
    truth = family(draw=lambda _, theta, size, rng: rng.normal(size=size)).given(mean=0)
    with pytest.raises(ValueError, match=r"return the pair \(x, y\)"):
        truth.sample(2)


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("laws", [cmix.paper.example3(), cmix.Levels([0, 1], noise=1)], ids=repr)
def test_a_loss_that_averages(laws, axis):
    with pytest.raises(ValueError, match="no sum or mean"):
        cmix.denoise([3, 1], laws, lambda estimate, x: np.mean((estimate - x) ** 2, axis))


def test_a_dict_does_not_lose_its_weights_in_silence():
    with pytest.raises(TypeError, match="weights="):
        cmix.Choice({1: 0.2, 2: 0.8})


def test_standard_errors_given_as_the_noise():
    with pytest.raises(TypeError, match="as se="):
        cmix.NormalMeans(noise=[15, 10])


def test_a_scipy_law_that_was_not_called_prints_by_name():
    assert "scale=stats.halfcauchy," in repr(cmix.NormalMeans(noise=1, scale=stats.halfcauchy))


def test_levels_keep_their_own_probabilities():
    shares = np.array([0.5, 0.5])
    levels = cmix.Levels([-1, 1], noise=1, probabilities=shares)
    shares[:] = 0.9, 0.1
    np.testing.assert_allclose(cmix.denoise(Y, levels), np.tanh(Y))


def test_readings_that_only_some_channels_reach():
    jitter = cmix.Custom(
        lambda p: [0.5, 0.5],
        lambda x, p: stats.randint(x - p.width, x + p.width + 1),
        [0, 2],
        width=cmix.Choice([0, 1]),
    )
    np.testing.assert_allclose(cmix.denoise([-1, 1, 3], jitter), [0, 1, 2])


def test_a_source_that_misses_the_support():
    with pytest.raises(ValueError, match="no mass on support"):
        cmix.Custom(lambda p: stats.binom(3, 0.5), lambda x, p: stats.norm(x), [5, 6])


def test_integers_beyond_int64():
    np.testing.assert_allclose(cmix.denoise(Y, cmix.NormalMeans(noise=1, mean=0, scale=10**30)), Y)


def test_a_level_of_any_real_type():
    coin = cmix.Finite([[[0.25], [0.75]]])
    assert cmix.denoise([0], coin, cmix.Pinball(Fraction(1, 4))) == 0
    assert type(cmix.Pinball(np.float32(0.25)).q) is float


class Shifted(cmix.NormalMeans):
    """Normal means about a known line, in a column with the name that clean values go by."""

    columns = {**cmix.NormalMeans.columns, "x": cmix.domains.Column(cmix.domains.REALS)}

    def log_likelihood(self, theta, rows):
        return stats.norm.logpdf(rows.y, theta.mean + rows.x, np.hypot(theta.scale, rows.se))

    def conditional(self, theta, rows):
        centre, kept = theta.mean + rows.x, theta.scale**2 / (theta.scale**2 + rows.se**2)
        return [cmix.pieces.Normal(centre + kept * (rows.y - centre), np.sqrt(kept) * rows.se)]


@pytest.mark.parametrize("size", [30, 4096, 4097, 20_000])
def test_a_subclass_keeps_its_own_column(size):
    rng = np.random.default_rng(0)
    shift, se, y = rng.normal(0, 3, size), rng.uniform(0.5, 2, size), rng.normal(0, 2, size)
    priors = {"noise": 1, "mean": stats.norm(), "scale": stats.lognorm(1)}
    law = cmix.fit(y + shift, Shifted(**priors), se=se, x=shift).posterior(
        y + shift, se=se, x=shift
    )
    expected = cmix.fit(y, cmix.NormalMeans(**priors), se=se).posterior(y, se=se)
    np.testing.assert_allclose(law.mean() - shift, expected.mean(), atol=3e-4)
    np.testing.assert_allclose(law.cdf(shift + 0.5), expected.cdf(0.5), atol=3e-4)


class Overdispersed:
    def log_likelihood(self, theta, rows):
        return stats.nbinom.logpmf(rows.y, 2, 2 / (2 + theta.signal + theta.background))


class OverdispersedCounts(Overdispersed, cmix.PoissonBackground):
    pass


def test_a_subclass_drops_the_sufficient_statistic_of_the_formula_that_it_replaces():
    y, signals = np.array([0, 9, 1, 4, 0]), np.array([1.0, 2, 4])
    fit = cmix.fit(y, OverdispersedCounts(cmix.Choice(signals), 1))
    likelihoods = stats.nbinom.pmf(y[:, None], 2, 2 / (3 + signals)).prod(axis=0)
    np.testing.assert_allclose(fit.weights, likelihoods / likelihoods.sum())
