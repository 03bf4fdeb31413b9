"""Mixtures and plug-ins of sources with memory, against dense grids and published fits."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import fft, optimize, stats
from series_oracles import dense_walk, grid, two_states, weighed

import cmix
from cmix import UNKNOWN, Compound, channels, datasets, sources

RIVER = Compound(sources.Walk(), channels.Normal(noise=UNKNOWN))
TREND = Compound(sources.Walk(order=2), channels.Normal(noise=UNKNOWN))
BITS = Compound(sources.Chain([0, 1]), channels.Flip())
RATES = Compound(sources.Chain(2), channels.Poisson())


def assert_blend(law, weights, means, variances, tol):
    """`means` and `variances` are (members, positions)."""
    mean = weights @ means
    sd = np.sqrt(weights @ (variances + (means - mean) ** 2))
    assert abs((law.mean() - mean) / sd).max() < tol
    assert abs(law.std() / sd - 1).max() < tol
    return mean, sd


@pytest.mark.parametrize("family", [RIVER, TREND])
def test_a_short_walk_is_a_dense_grid(family):
    time = np.array([0, 1, 2, 2, 3.5, 4, 7, 8, 9, 10, 11, 12.5, 13, 16])
    y = family.given(step=0.5, noise=1).sample(14, 0, time=time)[1]
    y[[5, -1]] = np.nan
    law = cmix.infer(y, family, time=time)
    (steps, noises), log_prior = grid([law.fit.family.step, law.fit.family.noise], [70, 40])
    order, kept = (
        family.source.order,
        steps < 1e4 * noises,
    )  # the rest are singular, and hold no mass
    steps, noises, log_prior = steps[kept], noises[kept], log_prior[kept]
    found = [dense_walk(y, *theta, time, order) for theta in zip(steps, noises, strict=True)]
    evidence, weights = weighed(log_prior + [each[0] for each in found])
    means = np.array([each[1] for each in found])
    variances = np.array([np.diag(each[2]) for each in found]).clip(0)
    assert abs(law.fit.log_evidence - evidence) < 1e-4
    mean, sd = assert_blend(law, weights, means, variances, 1e-4)
    for x in (mean - 2 * sd, mean + 0.3 * sd):
        assert_allclose(law.cdf(x), weights @ stats.norm.cdf(x, means, variances**0.5), atol=1e-4)


@pytest.mark.parametrize(("step", "outlier"), [(0.3, 0), (0.3, 300), (0.002, 0), (0, 0)])
def test_a_long_walk_is_a_dense_grid(step, outlier):
    """With regular readings, a cosine transform makes every member diagonal."""
    size = 2**14
    y = RIVER.given(step=step, noise=1).sample(size, 1)[1]
    y[5000] += outlier
    law = cmix.infer(y, RIVER)
    fit, angles = law.fit, np.pi * np.arange(size) / size
    roughness, spectrum = 4 * np.sin(angles / 2) ** 2, fft.dct(y, norm="ortho")
    axes = []
    for name, count in (("step", 60 if step < 0.1 else 21), ("noise", 15)):
        middle, sd = fit.parameter(name).mean(), fit.parameter(name).std()
        low, high = max(middle - 7 * sd, 0), middle + (7 if middle > 7 * sd else 16) * sd
        values = low + (high - low) * (np.arange(count) + 0.5) / count
        axes.append(
            (values, getattr(fit.family, name).logpdf(values) + np.log(values[1] - values[0]))
        )
    steps, noises = (v.reshape(-1, 1) for v in np.meshgrid(axes[0][0], axes[1][0], indexing="ij"))
    totals = steps**2 + noises**2 * roughness
    deviances = np.log(2 * np.pi * totals) + roughness * spectrum**2 / totals
    evidence, weights = weighed(
        np.add.outer(axes[0][1], axes[1][1]).ravel() - deviances[:, 1:].sum(1) / 2
    )
    places = np.r_[0, 1, 3000, 4999, 5000, 5001, 5010, 8000, size - 1]
    cosines = (
        np.cos(np.outer(angles, places + 0.5)) * np.sqrt(np.where(angles, 2, 1) / size)[:, None]
    )
    shares = steps**2 / totals
    means, variances = (shares * spectrum) @ cosines, noises**2 * (shares @ cosines**2)
    mean = weights @ means
    sd = np.sqrt(weights @ (variances + (means - mean) ** 2))
    assert abs(fit.log_evidence - evidence) < 1e-4
    assert abs((law.mean()[places] - mean) / sd).max() < 1e-4
    assert abs(law.std()[places] / sd - 1).max() < 1e-4
    x = np.full(size, np.nan)
    x[places] = mean + sd
    expected = weights @ stats.norm.cdf(mean + sd, means, variances**0.5)
    assert_allclose(law.cdf(x)[places], expected, atol=1e-4)


def flipped(y, switches, flips):
    return two_states(np.where((y[:, None] == [0, 1])[..., None], 1 - flips, flips), switches)


def test_a_short_chain_is_a_dense_grid():
    y = BITS.given(switch=0.1, flip=0.15).sample(60, 0)[1]
    law = cmix.infer(y, BITS)
    theta, log_prior = grid([law.fit.family.switch, law.fit.family.flip], [80, 60])
    logs, ones = flipped(y, *theta)
    evidence, weights = weighed(log_prior + logs)
    assert abs(law.fit.log_evidence - evidence) < 1e-4
    assert_blend(law, weights, ones.T, (ones * (1 - ones)).T, 1e-4)


def test_a_long_chain_is_a_dense_grid():
    y = BITS.given(switch=0.1, flip=0.15).sample(20_000, 0)[1]
    law = cmix.infer(y, BITS)
    axes = [law.fit.parameter(n) for n in ("switch", "flip")]
    axes = [axis.mean() + axis.std() * np.linspace(-6, 6, 17) for axis in axes]
    theta = [values.ravel() for values in np.meshgrid(*axes)]
    logs, ones = flipped(y, *theta)
    log_prior = law.fit.family.switch.logpdf(theta[0]) + np.log(2 * np.diff(axes)[:, 0].prod())
    evidence, weights = weighed(log_prior + logs)
    assert abs(law.fit.log_evidence - evidence) < 1e-4
    mean = ones @ weights
    assert abs((law.mean() - mean) / np.sqrt(mean * (1 - mean))).max() < 1e-4


@pytest.mark.parametrize("levels", [[2, 9], [4, 4.5]])
def test_unknown_levels_are_a_dense_grid(levels):
    y = RATES.given(levels=levels, switch=0.15).sample(25, 2)[1]
    law = cmix.infer(y, RATES)
    fit, rates = law.fit, np.arange(0.1, law.fit.family.levels.high, 0.2)
    (switches,), log_switch = grid([fit.family.switch], [14])
    lower, upper, which = (v.ravel() for v in np.indices((rates.size, rates.size, 14)))
    lower, upper, which = (v[lower <= upper] for v in (lower, upper, which))
    pairs, log_rate = rates[[lower, upper]], fit.family.levels.logpdf(rates) + np.log(0.2)
    chances = stats.poisson.pmf(y[:, None], rates)[:, [lower, upper]]
    logs, high = two_states(chances, switches[which])
    log_prior = log_rate[lower] + log_rate[upper] + log_switch[which] + np.log(2) * (lower < upper)
    evidence, weights = weighed(log_prior + logs)
    rise = pairs[1] - pairs[0]
    assert abs(fit.log_evidence - evidence) < 1e-2
    assert_blend(law, weights, (pairs[0] + rise * high).T, (rise**2 * high * (1 - high)).T, 1e-2)
    for x in (2.0, 4.0, 5.0, 9.0):
        below = (1 - high) * (pairs[0] < x) + high * (pairs[1] < x)
        assert_allclose(law.cdf(x), below @ weights, atol=1e-2)
    assert_allclose(fit.parameter("levels").mean(), pairs @ weights, atol=0.02)
    assert_allclose(fit.parameter("levels").cdf(4.0), (pairs < 4) @ weights, atol=1e-2)


def test_a_long_chain_is_weighed_as_if_every_member_were_filtered(monkeypatch):
    y = RATES.given(levels=[3, 8], switch=0.05).sample(30_000, 0)[1]
    plain = cmix.fit(y, RATES)
    monkeypatch.setattr("cmix._filtering.likelihood._COSTLY", 1e5)
    fit = cmix.fit(y, RATES)
    assert 0 < abs(fit.log_evidence - plain.log_evidence) < 1e-3
    assert_allclose(fit.parameter("levels").std(), plain.parameter("levels").std(), rtol=1e-3)


def test_intervals_of_well_measured_levels_are_those_of_the_parameter():
    x, y = RATES.given(levels=[3, 40], switch=0.05).sample(200, 0)
    law = cmix.infer(y, RATES)
    for level, quantiles in zip((3, 40), law.fit.parameter("levels").ppf([0.03, 0.5]), strict=True):
        assert_allclose([law.cdf(q)[x == level].mean() for q in quantiles], [0.03, 0.5], atol=1e-2)


def test_an_exact_line_is_kept_and_continued():
    line = 3 + 0.1 * np.arange(50)
    assert_allclose(cmix.denoise(np.append(line[:-1], np.nan), TREND), line)


def test_a_series_with_no_change_gets_its_mean():
    y = np.random.default_rng(0).poisson(5, 1000)
    assert abs(cmix.denoise(y, RATES) - y.mean()).max() < 0.5


def test_finite_priors_are_summed_exactly():
    y, steps = np.array([0.3, 1, 4, 3.5, np.nan]), [0, 0.5, 2]
    law = cmix.infer(y, Compound(sources.Walk(cmix.Choice(steps)), channels.Normal()))
    logs, means, _ = zip(*(dense_walk(y, step, 1, range(5), 1) for step in steps), strict=True)
    evidence, weights = weighed(np.array(logs) - np.log(3))
    assert_allclose(law.fit.log_evidence, evidence, rtol=1e-10)
    assert_allclose(law.mean(), weights @ means, rtol=1e-10)


def test_the_niles_published_variances():
    flow, years = datasets.nile()
    best = cmix.fit(flow, RIVER, time=years, method="plugin").members
    assert_allclose(best["noise"] ** 2, 15099, rtol=1e-4)
    assert_allclose(best["step"] ** 2, 1469.1, rtol=1e-4)


def test_the_earthquakes_two_rates():
    counts = datasets.earthquakes().y
    fit = cmix.fit(counts, RATES, method="plugin")

    def cost(theta):
        return -two_states(stats.poisson.pmf(counts[:, None], theta[:2])[..., None], theta[2])[0][0]

    best = optimize.minimize(cost, [15, 26, 0.1], bounds=[(5, 40)] * 2 + [(0.01, 0.5)])
    assert_allclose(fit.members["levels"][0], best.x[:2], rtol=1e-4)
    assert_allclose(-fit.log_likelihood, best.fun, atol=1e-5)
    # The published fit gives each state a switch rate of its own.
    assert_allclose(best.x[:2], [15.472, 26.125], rtol=0.02)
    assert 0 < best.fun - 342.3183 < 1


@pytest.mark.parametrize("flip", [0.01, 0.2])
@pytest.mark.parametrize("switch", [0.01, 0.2])
def test_a_million_bits_are_denoised_as_by_the_oracle(switch, flip):
    truth = BITS.given(switch=switch, flip=flip)
    x, y = truth.sample(10**6, 0)
    errors, least = (np.count_nonzero(cmix.denoise(y, each) != x) for each in (BITS, truth))
    assert abs(errors - least) <= 0.002 * np.count_nonzero(x != y)


def test_a_walks_intervals_hold_at_50_readings():
    x, y = RIVER.given(step=0.3, noise=1).sample((100, 50), 0)
    levels = cmix.infer(y, RIVER, axis=1).cdf(x)
    assert 0.93 < np.mean(abs(levels - 0.5) < 0.475) < 0.97


def test_states_called_sure_are_right_at_50_readings():
    x, y = BITS.given(switch=0.05, flip=0.1).sample((60, 50), 0)
    ones = cmix.infer(y, BITS, axis=1).mean()
    sure = abs(ones - 0.5) > 0.49
    assert sure.mean() > 0.1 and np.mean((ones > 0.5)[sure] != x[sure]) < 0.01


@pytest.mark.parametrize("power", [1, 1.2])
@pytest.mark.parametrize("family", [RIVER, TREND])
def test_default_priors_follow_the_units(family, power):
    y, time = family.given(step=0.2, noise=1).sample(30, 0)[1], np.arange(30.0) ** power
    law, other = cmix.infer(y, family, time=time), cmix.infer(7 + y / 1e5, family, time=time * 1e9)
    assert abs(((other.mean() - 7) * 1e5 - law.mean()) / law.std()).max() < 2e-4


@pytest.mark.parametrize("source", [sources.Walk, lambda prior: sources.Chain([0, 1], prior)])
def test_memory_does_not_grow_with_the_members(source):
    family = Compound(source(cmix.Choice(np.linspace(0.2, 0.2001, 64))), channels.Normal())
    y = np.random.default_rng(0).integers(2, size=400_000).astype(float)
    cmix.denoise(y[:100], family)
    tracemalloc.start()
    cmix.denoise(y, family)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * y.nbytes


@pytest.mark.parametrize(
    "length, width, level, rate", [(20_000, 30, 5, 15), (50_000, 40, 5, 0.2), (50_000, 30, 0.01, 1)]
)
def test_one_burst_in_a_long_series_is_found(length, width, level, rate):
    rng = np.random.default_rng(3)
    x, start = np.full(length, float(level)), rng.integers(length - width)
    x[start : start + width] = rate
    y, family = rng.poisson(x), Compound(sources.Chain(2), channels.Poisson())
    inside = y[start : start + width].mean()
    assert abs(cmix.denoise(y, family)[start + width // 2] - inside) < 0.2 * abs(rate - level)


def test_resampled_members_smooth_as_all_do():
    y = np.random.default_rng(3).normal(size=100)
    fit = cmix.fit(y, Compound(sources.Chain(2), channels.Normal(noise=UNKNOWN)), tol=1e-2)
    ((_, fitted),) = fit._mixtures
    assert fitted._own_smoother.weights.size < fit.weights.size / 2
    members, weights = fitted._members
    (mean, sd), law = np.empty((2, y.size)), fit.posterior(y)
    for part, whole in fitted.likelihood.series.laws(members, weights):
        mean[part], sd[part] = whole.mean()[0], whole.std()[0]
    assert (abs(law.mean() - mean) < 1e-2 * sd).all() and (abs(law.std() - sd) < 1e-2 * sd).all()
