"""Callable losses on a continuous X: against closed forms, the built-in losses and a dense grid."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cmix
from cmix._decision.laws import Blend
from cmix._decision.losses import Absolute, Function, Pinball, Squared, TruncatedAbsolute
from cmix.pieces import Beta, Binomial, Gamma, Normal, Point

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the public calls do the same
ROWS = 40


def linex(rate):
    return lambda estimate, x: np.exp(rate * (estimate - x)) - rate * (estimate - x) - 1


def random_law(kind):
    rng = np.random.default_rng(0)

    def spread(low, high):
        return np.exp(rng.uniform(np.log(low), np.log(high), (1, 3, ROWS)))

    share = rng.uniform(size=(1, 3, ROWS))
    pieces = {
        "normal": [Normal(rng.normal(0, 3, (1, 3, ROWS)), spread(0.05, 3))],
        "sparse": [Point(0.0, share), Normal(spread(0.1, 5), spread(0.3, 2), 1 - share)],
        "gamma": [Gamma(spread(0.3, 300), spread(0.5, 2))],
        "sparse gamma": [Point(0.0, share), Gamma(spread(0.3, 30), spread(0.5, 2), 1 - share)],
        "beta": [Beta(spread(0.4, 100), spread(0.4, 100))],
        "moving atoms": [Point(spread(0.1, 3), share), Normal(1.0, spread(0.3, 2), 1 - share)],
        "counts": [Binomial(5.0, share, 0.5), Normal(2.0, spread(0.3, 2), 0.5)],
    }[kind]
    return Blend(pieces, np.array([[0.5, 0.3, 0.2]]), ROWS)


KINDS = ["normal", "sparse", "gamma", "sparse gamma", "beta", "moving atoms", "counts"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "loss", [Squared(), Absolute(), Pinball(0.9), TruncatedAbsolute(0.3)], ids=repr
)
def test_the_built_in_losses_as_callables(kind, loss):
    law, function = random_law(kind), Function(loss.__call__)
    found, best = function.decide(law), loss.decide(law)
    least = loss.risk(law, best)
    assert_allclose(function.risk(law, best), least, rtol=1e-5)
    assert (loss.risk(law, found) <= least * (1 + 1e-4)).all()
    if loss == Squared():
        assert (abs(found - best) < 1e-4 * law.std()).all()


@pytest.mark.parametrize("rate", [-3, 0.01, 1, 4])
@pytest.mark.parametrize("unit", [1e-100, 1, 1e100])
def test_linex_moves_a_normal_mean_by_half_the_variance(rate, unit):
    y = np.array([-4.0, 0, 30]) * unit
    family = cmix.NormalMeans(noise=2**0.5 * unit, mean=0, scale=2**0.5 * unit)
    found = cmix.denoise(y, family, linex(rate / unit))
    assert_allclose(found / unit, y / unit / 2 - rate / 2, rtol=0, atol=1e-4)


def test_proportions_that_are_pressed_against_an_end():
    law = Blend(
        [Beta(np.array([[[0.05, 1e4, 1e8]]]), np.array([[[1e8, 0.05, 0.1]]]))], np.ones((1, 1)), 3
    )
    assert (abs(law.best_value(Squared()) - law.mean()) < 1e-4 * law.std()).all()


def test_relative_error_of_rates():
    y, family = np.array([0, 1, 5, 400]), cmix.GammaPoisson(shape=3, mean=3)
    found = cmix.denoise(y, family, lambda estimate, x: (estimate / x - 1) ** 2)
    assert (abs(found - (y + 1) / 2) < 1e-4 * np.sqrt(y + 3) / 2).all()


@pytest.mark.parametrize(
    "loss",
    [
        lambda estimate, x: 1.0 * (abs(estimate - x) > 0.4),
        lambda estimate, x: (estimate - x) ** 2 * np.where(x > 1, 5, 1),
        lambda estimate, x: np.sqrt(abs(estimate - x)) + 100,
        lambda estimate, x: np.where((estimate > 0.5) == (x > 0.5), 0, np.where(x > 0.5, 3, 1)),
    ],
    ids=["window", "weighted", "concave", "sign"],
)
def test_steps_and_two_modes_against_a_grid(loss):
    x = (np.arange(12_000) + 0.5) / 1000 - 5
    for share in 0.2, 0.35, 0.7:
        law = Blend([Normal(-1.0, 0.3, share), Normal(2.0, 0.9, 1 - share)], np.ones((1, 1)), 1)
        masses = (
            share * stats.norm.pdf(x, -1, 0.3) + (1 - share) * stats.norm.pdf(x, 2, 0.9)
        ) / 1e3
        least = min(masses @ loss(estimate, x) for estimate in np.arange(-2, 4, 0.02))
        assert masses @ loss(law.best_value(loss).item(), x) < least + 1e-4


@pytest.mark.parametrize("mean", [0, cmix.UNKNOWN])
@pytest.mark.parametrize("size", [30, 20_000])
def test_a_fitted_mixture_agrees_with_its_own_means_and_medians(mean, size):
    family = cmix.NormalMeans(noise=1, mean=mean, sparsity=cmix.UNKNOWN)
    y = cmix.NormalMeans(noise=1, mean=0, scale=3, sparsity=0.6).sample(size, rng=0)[1]
    fit = cmix.fit(y, family)
    law = fit.posterior(y)
    assert (abs(fit.denoise(y, Squared().__call__) - law.mean()) < 3e-4 * law.std()).all()
    assert (abs(fit.denoise(y, Absolute().__call__) - law.ppf(0.5)) < 1e-3 * law.std()).all()


def test_exact_and_missing_readings():
    found = cmix.denoise(
        [1.5, np.nan, 2], cmix.NormalMeans(noise=1, mean=0, scale=1), linex(1), se=[0, 1, 1]
    )
    assert found[0] == 1.5 and np.isnan(found[1]) and found[2] == pytest.approx(0.75, abs=1e-4)
    assert cmix.denoise([4.0], cmix.NormalMeans(noise=1, mean=2, scale=0), linex(1)) == 2


def test_diagnoses_and_studies_take_them():
    family = cmix.NormalMeans(noise=1, mean=0, scale=cmix.Choice([1, 2]))
    fit = cmix.fit([0.3, -2, 1.4], family)
    ours, theirs = fit.diagnose(Squared().__call__), fit.diagnose("squared")
    assert ours.expected_regret == pytest.approx(theirs.expected_regret, rel=1e-3)
    ours, theirs = (
        cmix.regret.simulate(family, family.given(scale=2), [5], loss=loss, runs=20, rng=0)
        for loss in (Squared().__call__, "squared")
    )
    assert_allclose(ours.mean, theirs.mean, rtol=1e-3)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda estimate, x: -((estimate - x) ** 2), "check its sign"),
        (lambda estimate, x: np.log(estimate / x) ** 2, "inf or NaN"),
        (lambda estimate, x: np.where(x > 0, np.inf, 0), "inf or NaN"),
        (lambda estimate, x: np.mean((estimate - x) ** 2), "no sum or mean"),
    ],
)
def test_losses_with_no_best_estimate_are_refused(loss, message):
    with pytest.raises(ValueError, match=message):
        cmix.denoise([1.0], cmix.NormalMeans(noise=1, mean=0, scale=1), loss)


def test_a_vectorized_loss_on_a_continuous_x():
    family, y = cmix.NormalMeans(noise=1, mean=0, scale=1), np.array([1.0, 2, 3])
    found = cmix.denoise(y, family, np.vectorize(lambda estimate, x: (estimate - x) ** 2))
    assert found == pytest.approx(y / 2, abs=1e-4)
