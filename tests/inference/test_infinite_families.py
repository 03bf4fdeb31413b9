"""The paper's examples, whose infinite families must behave as if nothing were truncated."""

import math

import mpmath
import numpy as np
import pytest
from cases import UNIT
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import cmix
from cmix._data.summaries import Summary
from cmix._mixture.mixture import Mixture


def bits(length):
    """One sequence for each number of zeros, from none to all."""
    return (np.arange(length) >= np.arange(length + 1)[:, None]).astype(np.uint8)


def flipping_log_likelihood(zeros, length, theta):
    zero = np.where(theta == 0, 0.5, 0.5 - (-1.0) ** theta / (2 + theta))
    return zeros * np.log(zero) + (length - zeros) * np.log1p(-zero)


def test_example1_cannot_tell_its_members_apart():
    y = np.array([0, 1, 1, 1, 0])
    fit = cmix.fit(y, cmix.paper.example1())
    assert_allclose(fit.weights, 0.5)
    assert fit.self_information(y, y) == pytest.approx(math.log(2))
    assert fit.self_information(1 - y, y) == pytest.approx(math.log(2))
    assert fit.self_information(0 * y, y) == math.inf


def test_example2_flips_seven_zeros_in_ten():
    y = bits(10)[7]
    fit = cmix.fit(y, cmix.paper.example2(0.5))
    assert_allclose(fit.posterior(y).pmf(y), 0.4871, atol=5e-5)
    assert_array_equal(fit.denoise(y), 1 - y)


@pytest.mark.parametrize(
    ("length", "w0", "regret"),
    [
        (10, 0.5, 0.2265625),
        (10, 0.01, 1.0),
        (101, 0.5, 0.0165058557016),
        (101, 0.01, 0.426160015467),
    ],
)
def test_example2_sequence_by_sequence(length, w0, regret):
    y, theta, zeros = bits(length), np.arange(400), np.arange(length + 1)
    prior = np.where(theta == 0, w0, (1 - w0) * 0.5**theta)
    joint = prior * np.exp(flipping_log_likelihood(zeros[:, None], length, theta))
    keep = joint[:, :1] / joint.sum(axis=1, keepdims=True)
    fit = cmix.fit(y, cmix.paper.example2(w0), axis=1)
    assert_allclose(fit.posterior(y).pmf(y), np.broadcast_to(keep, y.shape), rtol=1e-11)
    estimates = fit.denoise(y)
    assert_array_equal(estimates, np.where(keep > 0.5, y, 1 - y))
    errors = (estimates != y).mean(axis=1)
    assert stats.binom.pmf(zeros, length, 0.5) @ errors == pytest.approx(regret, rel=1e-10)


@pytest.mark.parametrize("length", [1, 2, 10, 101, 300])
def test_example2_plugin_searches_the_whole_family(length):
    y, theta = bits(length), np.arange(4 * length + 9)
    scores = flipping_log_likelihood(np.arange(length + 1)[:, None], length, theta)
    fit = cmix.fit(y, cmix.paper.example2(), method="plugin", axis=1)
    assert_array_equal(fit.members["theta"][:, 0], scores.argmax(axis=1))
    assert_allclose(fit.log_likelihood, scores.max(axis=1), rtol=1e-12)
    balanced = 2 * y.sum(axis=1, keepdims=True) == length
    assert_array_equal(fit.denoise(y), np.where(balanced, y, 1 - y))


def test_example2_plugin_goes_far_beyond_any_truncation():
    y = np.arange(10001) >= 5001  # a bias of 1/20002, which is nearer to 1/20003 than to 1/20001
    assert cmix.fit(y, cmix.paper.example2(), method="plugin").members["theta"] == [20001]


def example3_log_weights(signals, backgrounds, total, length):
    """Up to a constant, and without the cancellation in S ln μ − Tμ."""
    gap = (signals + UNIT * backgrounds) * length / total - 1
    return total * (np.log1p(gap) - gap) - math.log(2) * (signals + backgrounds)


@pytest.mark.parametrize(
    ("truth", "length", "mode"),
    [
        ((2, 3), 1, (2, 1)),
        ((2, 3), 1e4, (2, 3)),
        ((300, 300), 1, (321, 1)),
        ((300, 300), 1e4, (544, 1)),
        ((300, 300), 1e8, (518, 33)),
        ((300, 300), 1e10, (300, 300)),
        ((300, 300), 1e12, (300, 300)),
        ((500000, 612372), 1, (590615, 1)),
        ((500000, 612372), 1e4, (999930, 1)),
        ((500000, 612372), 1e8, (999998, 2)),
    ],
)
def test_example3_against_a_generous_grid(truth, length, mode):
    total = round(length * (truth[0] + UNIT * truth[1]))
    # Sequences this long exist only as summaries.
    summary = Summary({"y": np.array([[total / length]])}, np.array([[1.0 * length]]))
    members, weights, _, dropped_mass, _ = Mixture(
        cmix.paper.example3(), summary, "mixture", None
    ).posterior
    kept = np.rint([members["signal"][0], members["background"][0] / UNIT]).astype(int)
    assert tuple(kept[:, weights.argmax()]) == mode

    reach = int(9 * math.sqrt(total) / length) + 60
    backgrounds = np.arange(1, max(kept[1].max() + 60, 320))[:, None]
    firsts = (total / (length + math.log(2)) - UNIT * backgrounds).astype(int) - reach
    firsts = np.maximum(firsts, 1)
    grid = example3_log_weights(firsts + np.arange(2 * reach), backgrounds, total, length)
    grid = special.softmax(grid)
    places = kept[1] - 1, kept[0] - firsts[kept[1] - 1, 0]
    assert np.abs(weights[0] - grid[places]).sum() < 1e-8
    grid[places] = 0
    assert grid.sum() <= dropped_mass <= 1e-12


@pytest.mark.parametrize("length", [1, 40])
def test_example3_with_counts_in_the_hundreds(length):
    family = cmix.paper.example3()
    x, y = family.given(signal=300, background=300 * UNIT).sample(length, rng=1)
    signals, backgrounds = np.arange(1.0, 900)[:, None], np.arange(1.0, 900)
    means = signals + UNIT * backgrounds
    log_weights = y.sum() * np.log(means) - length * means - math.log(2) * (signals + backgrounds)
    weights = special.softmax(log_weights)
    log_evidence = special.logsumexp(log_weights) - special.gammaln(y + 1).sum()
    fit = cmix.fit(y, family)
    assert fit.log_evidence == pytest.approx(log_evidence, rel=1e-11)
    assert_allclose(fit.denoise(y), y * np.sum(weights * signals / means), rtol=1e-10)

    heavy = weights > 1e-15
    median = fit.denoise(y, "absolute")[0]
    cdf = stats.binom.cdf([[median - 1], [median]], y[0], (signals / means)[heavy]) @ weights[heavy]
    assert cdf[0] < 0.5 <= cdf[1]

    def log_evidence_of(counts, means):
        terms = stats.poisson.logpmf(counts, means[:, None]).sum(axis=1)
        return special.logsumexp(terms - math.log(2) * backgrounds)

    joint = log_evidence_of(x, backgrounds) + log_evidence_of(y - x, UNIT * backgrounds)
    assert fit.self_information(x, y) == pytest.approx(log_evidence - joint, rel=1e-10)


@pytest.mark.parametrize("y", [[0], [1, 0, 0], [4, 5, 4], [545, 551], [17] * 999 + [18]])
def test_example3_plugin_searches_the_whole_family(y):
    signals, backgrounds = np.mgrid[1:700, 1:700]
    mean = np.mean(y)
    sums = (signals + UNIT * backgrounds).ravel()
    near = np.argsort(np.abs(sums - mean))[:20]
    best = max(near, key=lambda i: mpmath.mpf(mean) * mpmath.log(sums[i]) - sums[i])
    members = cmix.fit(y, cmix.paper.example3(), method="plugin").members
    assert members["signal"] == signals.flat[best]
    assert members["background"] == pytest.approx(UNIT * backgrounds.flat[best])


@pytest.mark.parametrize("tol", [1e-2, 1e-6, 1e-12])
@pytest.mark.parametrize("y", [[0, 0], [3], [40, 51, 38]])
@pytest.mark.parametrize(
    ("signal", "background"),
    [((1, 2), (1, 2)), ((0.5, 9), (2, 1.5)), ((3, 1.2), (0.3, 4)), ((0.4, 5), 2.5), (0.0, (1, 3))],
)
def test_dropped_mass_bounds_what_is_dropped(signal, background, y, tol):
    def expand(term):
        if np.isscalar(term):
            return term, np.array([term]), np.zeros(1)
        counts = np.arange(1, 600)
        return cmix.Multiples(*term), term[0] * counts, stats.geom.logpmf(counts, 1 / term[1])

    priors, values, log_priors = zip(expand(signal), expand(background), strict=True)
    means = np.add.outer(*values)
    grid = special.softmax(np.add.outer(*log_priors) + sum(y) * np.log(means) - len(y) * means)
    fit = cmix.fit(y, cmix.PoissonBackground(*priors), tol=tol)
    places = tuple(
        np.searchsorted(axis, fit.members.get(name, axis) * (1 - 1e-9))
        for name, axis in zip(("signal", "background"), values, strict=True)
    )
    assert_allclose(fit.weights, grid[places] / grid[places].sum(), rtol=1e-9)
    grid[places] = 0
    assert grid.sum() <= fit.dropped_mass <= tol
