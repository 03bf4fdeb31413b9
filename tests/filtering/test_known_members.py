"""At fixed parameters, the filters agree with enumeration and with dense Gaussian algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from series_oracles import all_paths, dense_walk, enumerated, two_states

import cmix
from cmix import Compound, channels, sources
from cmix._filtering import series


def walk(step, noise, order):
    return Compound(sources.Walk(step, order), channels.Normal(noise))


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("seed", range(12))
def test_a_walk_is_dense_gaussian_algebra(order, seed):
    rng = np.random.default_rng(seed)
    time = rng.choice([0, 0.3, 1, 2.5], 14, p=[0.2, 0.3, 0.3, 0.2]).cumsum()
    y, se = rng.normal(5, 2, 14), rng.uniform(0.3, 2, 14)
    y[rng.random(14) < 0.3] = np.nan
    se[rng.integers(14)] *= seed % 2
    step, noise = rng.lognormal(size=2)
    law = cmix.infer(y, walk(step, noise, order), time=time, se=se)
    evidence, mean, covariance = dense_walk(y, step, noise * se, time, order)
    assert_allclose(law.fit.log_evidence, evidence, rtol=1e-10)
    assert_allclose(law.mean(), mean, rtol=1e-10, atol=1e-10)
    assert_allclose(law.std() ** 2, np.diag(covariance), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("order", [1, 2])
def test_settled_gains_and_checkpoints_change_nothing(order, monkeypatch):
    family = walk(0.3, 1.0, order)
    y = family.sample(20_000, 0)[1]
    y[[0, 700, 701, 9000, -1]] = np.nan
    se = np.ones(y.size)
    se[0] = 2  # of a missing reading; it keeps the filter from taking the steps for alike
    time = np.r_[-1, np.arange(1.0, y.size)]
    plain = cmix.infer(y, family, se=se, time=time)
    expected = plain.fit.log_evidence, plain.mean(), plain.std()
    monkeypatch.setattr("cmix._filtering.walks.BLOCK", 512)
    monkeypatch.setattr(series, "_CHECKPOINTS", 1)
    law = cmix.infer(y, family)
    assert_allclose(law.fit.log_evidence, expected[0], rtol=1e-10)
    assert_allclose(law.mean()[1:], expected[1][1:], rtol=1e-10, atol=1e-10)
    assert_allclose(law.std()[1:], expected[2][1:], rtol=1e-10)


def test_a_walk_with_no_step_is_a_mean_or_a_line_and_with_no_noise_is_the_readings():
    y = np.random.default_rng(0).normal(size=30)
    assert_allclose(cmix.denoise(y, walk(0, 1, 1)), y.mean())
    line = np.polyval(np.polyfit(np.arange(30), y, 1), np.arange(30))
    assert_allclose(cmix.denoise(y, walk(0, 1, 2)), line)
    assert_allclose(cmix.denoise(y, walk(1, 0, 2)), y)


CHANNELS = {
    "flip": (channels.Flip(0.2), [2, 0, 5], lambda y, x: np.where(y == x, 0.8, 0.1)),
    "bits": (channels.Flip(0.2), [0, 1], lambda y, x: np.where(y == x, 0.8, 0.2)),
    "poisson": (channels.Poisson(0.5), [1.5, 6], lambda y, x: stats.poisson.pmf(y, x + 0.5)),
    "normal": (channels.Normal(0.7), [-1, 0.5, 1], lambda y, x: stats.norm.pdf(y, x, 0.7)),
    "t": (channels.StudentT(3), [-1, 2], lambda y, x: stats.t.pdf(y, 3, x)),
}


@pytest.mark.parametrize("switch", [0.0, 0.15, 0.9, 1.0])
@pytest.mark.parametrize("name", CHANNELS)
def test_a_chain_is_the_sum_over_its_paths(name, switch):
    channel, levels, chance = CHANNELS[name]
    family, time = Compound(sources.Chain(levels, switch), channel), [0, 1, 1, 4, 5, 7, 8]
    y = family.sample(7, 1, time=time)[1].astype(float)
    y[[0, 4]] = np.nan
    chances = np.where(np.isnan(y[:, None]), 1, chance(y[:, None], np.array(levels)))
    evidence, masses = enumerated(chances, switch, time)
    law = cmix.infer(y, family, time=time)
    assert_allclose(law.fit.log_evidence, evidence, rtol=1e-10)
    assert_allclose(law.pmf(np.array(levels)[:, None]).T, masses, atol=1e-10)
    loss = np.random.default_rng(0).random((4, len(levels)))
    assert (cmix.denoise(y, family, loss, time=time) == (masses @ loss.T).argmin(axis=1)).all()


@pytest.mark.parametrize("name", ["bits", "poisson", "t"])
@pytest.mark.parametrize("gaps", [False, True])
def test_words_tables_and_checkpoints_change_nothing(name, gaps, monkeypatch):
    channel, levels, chance = CHANNELS[name]
    family = Compound(sources.Chain(levels, 0.05), channel)
    y = family.sample(5003, 0)[1]
    y = np.where(np.arange(y.size) % 97 < 3, np.nan, y) if gaps else y
    chances = np.where(np.isnan(y[:, None]), 1, chance(y[:, None], np.array(levels)))
    evidence, upper = two_states(chances[..., None], 0.05)
    monkeypatch.setattr("cmix._filtering.chains.BLOCK", 512)
    monkeypatch.setattr(series, "_CHECKPOINTS", 1)
    law = cmix.infer(y, family)
    assert_allclose(law.fit.log_evidence, evidence[0], rtol=1e-10)
    assert_allclose(law.pmf(levels[1]), upper[:, 0], atol=1e-10)


@pytest.mark.parametrize(
    "source", [sources.Walk(0.5), sources.Walk(1, 2), sources.Chain([0, 2], 0.1)]
)
def test_sequences_start_afresh(source):
    family = Compound(source, channels.Normal())
    y = family.sample((3, 8), 0)[1]
    apart = cmix.infer(y, family, axis=1)
    labels, time = np.repeat(["a", "b", "a"], 8), np.tile(np.arange(8), 3)
    joined = cmix.infer(y.ravel(), family, sequence=labels, time=time)
    assert_allclose(joined.fit.log_evidence, apart.fit.log_evidence.sum())
    assert_allclose(joined.mean(), apart.mean().ravel())
    assert_allclose(joined.std(), apart.std().ravel())


@pytest.mark.parametrize("order", [1, 2])
def test_sampled_paths_of_a_walk_have_its_covariance(order):
    y, time = np.array([np.nan, 1, 3, np.nan, 2, 2.5, np.nan]), [0, 1, 1.5, 3, 3, 4, 6]
    paths = cmix.infer(y, walk(0.8, 0.6, order), time=time).sample(40_000, 0)
    _, mean, covariance = dense_walk(y, 0.8, 0.6, time, order)
    sd = np.sqrt(np.diag(covariance))
    assert abs((paths.mean(axis=0) - mean) / sd).max() < 0.02
    assert abs((np.cov(paths.T) - covariance) / np.outer(sd, sd)).max() < 0.03


def test_sampled_paths_of_a_chain_have_their_probabilities():
    y = np.array([0, 1, np.nan, 2])
    family = Compound(sources.Chain([0, 1, 2], 0.3), channels.Flip(0.4))
    drawn = cmix.infer(y, family).sample(50_000, 0) @ 3 ** np.arange(4)[::-1]
    joint = all_paths(np.where(y[:, None] == [0, 1, 2], 0.6, 0.2), 0.3)[1]
    counts = np.bincount(drawn.astype(int), minlength=81)
    assert stats.chisquare(counts, joint / joint.sum() * counts.sum()).pvalue > 1e-3


@pytest.mark.parametrize("order", [1, 2])
def test_simulated_walks_start_at_zero_and_have_their_covariance(order):
    time = np.array([2, 2.5, 4, 4, 7])
    x = walk(0.7, 1, order).sample((40_000, 5), 0, time=time)[0]
    early, late = np.minimum.outer(time - 2, time - 2), np.maximum.outer(time - 2, time - 2)
    expected = 0.49 * (early if order == 1 else early**2 * (late - early / 3) / 2)
    assert_allclose(x.T @ x / len(x), expected, rtol=0.04)


def test_an_outlier_of_1e4_sd_underflows_nothing():
    y = np.array([0, 0.1, 1e4, 0, -1e4, 1])
    law = cmix.infer(y, Compound(sources.Chain([0, 1], 0.1), channels.Normal()))
    logs = stats.norm.logpdf(y[:, None], [0, 1])
    evidence, masses = enumerated(np.exp(logs - logs.max(axis=1, keepdims=True)), 0.1)
    assert_allclose(law.fit.log_evidence, evidence + logs.max(axis=1).sum(), rtol=1e-12)
    assert_allclose(law.mean(), masses[:, 1], atol=1e-10)
    assert_allclose(cmix.denoise(y, walk(1, 1, 1)), dense_walk(y, 1, 1, range(6), 1)[1])


def test_1e8_readings_underflow_nothing():
    family = Compound(sources.Chain([0, 1], 0.1), channels.Flip(0.2))
    rate = np.linalg.eigvals(np.array([[0.9, 0.1], [0.1, 0.9]]) * [0.8, 0.2]).max()
    evidence = cmix.fit(np.zeros(10**8, np.uint8), family).log_evidence
    assert abs(evidence - 1e8 * np.log(rate)) < 1
