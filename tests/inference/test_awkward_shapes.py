"""Posteriors with several legs or a far shelf, against dense product rules."""

import numpy as np
import pytest
from scipy import special, stats

import cmix
from cmix._data.summaries import Summary
from cmix._inference.continuous.sums import Sum
from cmix._mixture.mode_search import find_modes

TOL = 1e-4
SPARSE = cmix.NormalMeans(noise=1, mean=0, sparsity=cmix.UNKNOWN)
TWO_LEVELS = cmix.Custom(
    source=lambda p: [0.5, 0.5],
    channel=lambda x, p: stats.cauchy(x + p.loc, p.w),
    support=[0, 5],
    loc=stats.norm(0, 300),
    w=stats.loguniform(0.01, 1000),
)


def gauss(edges, order=6):
    nodes, weights = np.polynomial.legendre.leggauss(order)
    halves = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + halves * (1 + nodes)).ravel(), (halves * weights).ravel()


def clusters(seed):
    rng = np.random.default_rng(seed)
    y = np.repeat(rng.normal(size=3) * 10 ** rng.uniform(0, 2.5), rng.integers(1, 12, 3))
    return y + 0.1 * rng.normal(size=y.size)


def level_densities(y, loc, w):
    """By level, then as `loc` and `w` broadcast, then by reading."""
    loc, w = np.asarray(loc)[..., None], np.asarray(w)[..., None]
    return np.array([w / (w**2 + (y - x - loc) ** 2) for x in (0, 5)]) / (2 * np.pi)


@pytest.mark.parametrize("seed", [2, 3, 8, 11])
def test_clusters_in_cauchy_noise(seed):
    y = clusters(seed)
    centres = np.unique(np.r_[y, y - 5].round())[:, None]
    edges = (centres + np.sinh(np.linspace(-11, 11, 45)) / 10).ravel()
    loc, widths = gauss(np.unique(np.r_[edges, y, y - 5]))
    total, high = 0, 0
    for log_w, step in zip(*gauss(np.linspace(np.log(0.01), np.log(1000), 24)), strict=True):
        both = level_densities(y, loc, np.exp(log_w))
        mass = both.sum(axis=0).prod(axis=1) * stats.norm.pdf(loc, 0, 300) * widths * step
        total, high = total + mass.sum(), high + mass @ (both[1] / both.sum(axis=0))
    fit = cmix.fit(y, TWO_LEVELS)
    assert fit.weights.size < 20_000
    assert fit.log_evidence == pytest.approx(np.log(total / np.log(1e5)), abs=TOL)
    np.testing.assert_allclose(fit.posterior(y).mean(), 5 * high / total, atol=TOL)


@pytest.mark.parametrize(
    "y",
    [[58.0393, -72.9537, -73.017, 12.2635, 11.9538, 11.8959, 11.9031], *map(clusters, range(8))],
)
def test_plugin_finds_a_narrow_cluster(y):
    y = np.asarray(y)
    grid = np.r_[y, y - 5][:, None], np.geomspace(0.01, 1000, 200)[None]
    best = np.log(level_densities(y, *grid).sum(axis=0)).sum(axis=-1).max()
    fit = cmix.fit(y, TWO_LEVELS, method="plugin")
    found = level_densities(y, *(fit.parameter(name).mean() for name in ("loc", "w")))
    assert np.log(found.sum(axis=0)).sum() >= best - 1e-6


@pytest.mark.parametrize(("half", "spread"), [(1000, 3), (300, 1), (3000, 3)])
def test_nearly_exact_nulls_count_as_floored_ones(half, spread):
    rng = np.random.default_rng(0)
    y = np.r_[1e-17 * rng.normal(size=half), spread * rng.normal(size=half)]
    se = np.r_[1e-17 * rng.uniform(0.5, 2, half), np.ones(half)]
    law, floored = (cmix.infer(y, SPARSE, se=errors) for errors in (se, se.clip(1e-8)))
    for ask in (lambda law: law.mean(), lambda law: law.lfsr(), lambda law: law.ppf(0.975)):
        np.testing.assert_allclose(ask(law), ask(floored), atol=2e-3)


def test_spread_of_a_nearly_certain_null():
    family = cmix.NormalMeans(noise=1, mean=0, scale=2, sparsity=0.75)
    # The slab has odds se / (3 · scale), and the standard deviation se.
    std = cmix.infer([0.0], family, se=[1e-20]).std()
    np.testing.assert_allclose(std, 1e-20 * (1e-20 / 6) ** 0.5, rtol=1e-9)


@pytest.mark.parametrize("slab", [cmix.sources.Normal, cmix.sources.Laplace])
def test_a_mode_at_the_scale_of_precise_readings(slab):
    """It is 18 nats from the other in scale, and no profile through that one passes it."""
    rng = np.random.default_rng(0)
    y, se = rng.normal(size=800) * np.repeat([1.3e-8, 1], 400), np.repeat([1e-8, 1], 400)
    family = cmix.Compound(cmix.sources.Sparse(slab(mean=0)), cmix.channels.Normal())
    fit = cmix.fit(y, family, se=se)
    log_scale, steps = gauss(np.r_[-30, -22, -20, -19.5:-17:0.25, -17, -16, -14, -10:5:2])
    sparsity, widths = gauss(np.r_[0, np.geomspace(1e-9, 0.1, 12), 0.2:0.95:0.1, 1])
    scale = np.exp(log_scale)[:, None]
    if slab is cmix.sources.Normal:
        dense = stats.norm.pdf(y, 0, np.hypot(scale, se))
    else:
        cuts = (se / scale + np.array([-y, y])[:, None] / se) / 2**0.5
        near = np.exp(np.minimum(cuts, 0) ** 2 - (y / se) ** 2 / 2) * special.erfc(cuts)
        far = np.exp(-((y / se) ** 2) / 2) * special.erfcx(abs(cuts))
        dense = np.where(cuts < 0, near, far).sum(axis=0) / (4 * scale)
    null, priors = stats.norm.pdf(y, 0, se), fit.family.priors
    logs = np.array([np.log(share * null + (1 - share) * dense).sum(axis=1) for share in sparsity])
    logs += priors["scale"].logpdf(scale[:, 0]) + log_scale + np.log(steps)
    logs += (priors["sparsity"].logpdf(sparsity) + np.log(widths))[:, None]
    assert special.softmax(logs)[:, log_scale < -10].sum() > 0.5
    assert fit.log_evidence == pytest.approx(special.logsumexp(logs), abs=2 * TOL)


def test_a_sampled_row_does_not_pass_for_many_ties():
    rng = np.random.default_rng(0)
    family = cmix.NormalMeans(noise=cmix.UNKNOWN, sparsity=cmix.UNKNOWN)
    se = rng.uniform(0.5, 2, 200_000)
    y = 3 + rng.normal(0, 300, se.size) * (rng.random(se.size) < 0.8) + rng.normal(0, se)
    summary = Summary({"y": y[None], "se": se[None]}, np.ones((1, se.size)))
    with np.errstate(all="ignore"):
        best = find_modes(family.resolved(summary), summary, plugin=False)[0]
    assert best["noise"] == pytest.approx(1, rel=0.3)


@pytest.mark.parametrize("total", [Sum(0, 1, 2, 2, 2, 1, 0.3, -1), Sum(2, 0, -1, 1, offset=2)])
def test_the_coordinates_of_a_sum_keep_volumes(total):
    points = np.random.default_rng(0).normal(0, 3, (3, 20))
    np.testing.assert_allclose(total.backward(total.forward(points)), points, atol=1e-12)
    steps = 1e-5 * np.eye(3)[..., None]
    slopes = np.array([total.forward(points + h) - total.forward(points - h) for h in steps]) / 2e-5
    np.testing.assert_allclose(np.linalg.det(slopes.T), 1, 1e-6)


def test_a_rate_and_a_background_take_few_nodes():
    y = np.random.default_rng(0).poisson(1, 100_000)
    assert cmix.fit(y, cmix.GammaPoisson(background=cmix.UNKNOWN)).weights.size < 40_000
