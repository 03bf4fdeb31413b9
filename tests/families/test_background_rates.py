"""GammaPoisson with a background, against a plain sum over every split of each count."""

import numpy as np
import pytest
from scipy import special, stats

import cmix

# shape, mean, background, count
CASES = [
    (2.0, 3.0, 1.5, 0),
    (2.0, 3.0, 1.5, 1),
    (2.0, 3.0, 1.5, 12),
    (0.01, 5.0, 20.0, 45),  # two peaks
    (1e4, 30.0, 10.0, 50),
    (1.0, 300.0, 1e4, 10_500),  # the likeliest split's density underflows where others' do not
]


def every_split(shape, mean, background, y):
    j = np.arange(y + 1)
    logs = stats.nbinom.logpmf(j, shape, shape / (shape + mean))
    shares = special.softmax(logs + stats.poisson.logpmf(y - j, background))
    return shares, shape + j, mean / (shape + mean)


def fitted(shape, mean, background, y):
    return cmix.fit([y], cmix.GammaPoisson(shape, mean, 0, background))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_moments_and_tails(case):
    shares, shapes, scale = every_split(*case)
    law, mean = fitted(*case).posterior([case[3]]), shares @ shapes * scale
    sd = np.sqrt(shares @ (shapes * scale**2 + (shapes * scale - mean) ** 2))
    np.testing.assert_allclose([law.mean()[0], law.std()[0]], [mean, sd], rtol=1e-10)
    x = np.array([-1, 0, 1e-200, mean / 50, mean / 2, mean, mean + 4 * sd, 1e300, np.inf])[:, None]
    for name in ("cdf", "sf"):
        expected = getattr(stats.gamma, name)(x, shapes, scale=scale) @ shares
        np.testing.assert_allclose(getattr(law, name)(x)[:, 0], expected, rtol=1e-9, atol=1e-17)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_quantiles_densities_and_draws(case):
    shares, shapes, scale = every_split(*case)
    fit, levels = fitted(*case), np.array([[0.01], [0.5], [0.999]])
    law = fit.posterior([case[3]])
    x = law.ppf(levels)
    np.testing.assert_allclose(stats.gamma.cdf(x, shapes, scale=scale) @ shares, levels[:, 0], 1e-8)
    density = stats.gamma.pdf(x[1], shapes, scale=scale) @ shares
    assert fit.self_information(x[1], [case[3]]) == pytest.approx(-np.log(density), abs=1e-9)
    below = (law.sample(20_000, rng=0)[:, 0] <= x).sum(axis=1)
    assert np.abs(stats.binom.cdf(below, 20_000, levels[:, 0]) - 0.5).max() < 0.4999


def truncated_risks(x, limit, shares, shapes, scale):
    shares, shapes = shares[shares > 1e-16], shapes[shares > 1e-16]

    def shortfall(x):
        z = x[:, None].clip(0) / scale
        terms = z * special.gammainc(shapes, z) - shapes * special.gammainc(shapes + 1, z)
        return scale * terms @ shares

    return 2 * shortfall(x) - shortfall(x - limit) - shortfall(x + limit)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_truncated_absolute_loss(case):
    shares, shapes, scale = every_split(*case)
    fit = fitted(*case)
    limit, top = fit.posterior([case[3]]).std()[0], fit.posterior([case[3]]).ppf(0.999)[0]
    best = fit.denoise([case[3]], cmix.TruncatedAbsolute(limit))
    risks = truncated_risks(np.r_[best, np.linspace(0, top, 60)], limit, shares, shapes, scale)
    assert risks[0] <= risks.min() + 1e-9 * limit


@pytest.mark.parametrize("y", [3, 7, 8, 9, 10, 40])
def test_truncated_loss_weighs_the_pole_at_0_against_the_bulk(y):
    case, limit = (0.025, 0.6, 1.35, y), 0.1
    shares, shapes, scale = every_split(*case)
    best = fitted(*case).denoise([y], cmix.TruncatedAbsolute(limit))
    risks = truncated_risks(np.r_[best, 0, np.linspace(0, y, 200)], limit, shares, shapes, scale)
    assert risks[0] <= risks.min() + 1e-9 * limit


def test_one_huge_count_among_small_ones():
    y = [10**9, 3, 4, 5]
    fit = cmix.fit(y, cmix.GammaPoisson(background=1))
    estimates = fit.denoise(y)
    assert estimates[0] == pytest.approx(1e9, rel=1e-7)
    shapes, means = (fit.members[name] for name in ("shape", "mean"))
    laws = [every_split(shape, mean, 1, 4) for shape, mean in zip(shapes, means, strict=True)]
    expected = fit.weights @ [shares @ shapes * scale for shares, shapes, scale in laws]
    assert estimates[2] == pytest.approx(expected, rel=1e-6)
