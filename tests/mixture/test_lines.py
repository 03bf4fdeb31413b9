"""Cdfs of short sequences under any family with two unknowns."""

import numpy as np
import pytest
import slice_sweep
from scipy import special, stats
from slice_sweep import ON_LINES, TOL

import cmix
from cmix._plan import Thresholds, planning


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 32))]
)
def test_awkward_slices_agree_with_the_general_integrator(seed):
    errors = slice_sweep.errors(seed, ON_LINES)
    assert max(error for name, error in errors.items() if name != "predictive") <= 1, errors


def test_against_a_dense_grid():
    y, se = np.array([0.4, -1, 2.5, 0.1, 1.2]), np.array([1, 0.5, 2, 1.5, 0.7])
    family = cmix.NormalMeans(noise=1, mean=stats.logistic(), scale=stats.expon())
    law = cmix.infer(y, family, se=se)
    mean, scale = (
        np.linspace(-7, 7, 2801)[:, None],
        (np.arange(300)[:, None, None] + 0.5) ** 2 / 6e3,
    )
    logs = stats.norm.logpdf(y, mean, np.hypot(scale, se)).sum(axis=2, keepdims=True)
    weights = special.softmax(logs + stats.logistic.logpdf(mean) - scale + np.log(scale) / 2)
    kept = scale**2 / (scale**2 + se**2)
    cdfs = special.ndtr((law.ppf(0.05) - mean - kept * (y - mean)) / (np.sqrt(kept) * se))
    assert (weights * cdfs).sum(axis=(0, 1)) == pytest.approx([0.05] * 5, abs=TOL)
    masses = weights.sum(axis=(0, 2))
    below = np.interp(law.fit.parameter("mean").ppf(0.1), mean[:, 0], masses.cumsum() - masses / 2)
    assert below == pytest.approx(0.1, abs=TOL)
    mixture = law.fit._mixtures[0][1]
    assert mixture._last[1] and mixture.lines.cumulative("mean", 0.1)


@pytest.mark.parametrize("side", [0, 1])
def test_only_short_sequences_have_lines(side):
    y = np.random.default_rng(0).normal(0, 2, int(Thresholds().lines) + side)
    with planning(ON_LINES):
        fit = cmix.fit(y, cmix.NormalMeans(noise=1))
    assert (fit._mixtures[0][1].lines is None) == side
    ends = cmix.fit(y, cmix.NormalMeans(noise=1)).parameter("scale").ppf([0.1, 0.9])
    assert fit.parameter("scale").cdf(ends) == pytest.approx([0.1, 0.9], abs=2 * TOL)
