"""A different level of quantile at each position."""

import numpy as np
import pytest
from scipy import stats

import cmix

rng = np.random.default_rng(4)
counts, levels = rng.poisson(90, 5000), rng.uniform(0.001, 0.999, 5000)


@pytest.mark.parametrize(
    ("family", "law"),
    [
        (cmix.PoissonBackground(1, 2), stats.binom(counts, 1 / 3)),
        (cmix.GammaPoisson(shape=2, mean=6), stats.gamma(2 + counts, scale=0.75)),
        (cmix.NormalMeans(noise=1, mean=0, scale=1), stats.norm(counts / 2, 0.5**0.5)),
    ],
)
def test_levels_by_position_match_scipy(family, law):
    found = cmix.fit(counts, family).posterior(counts).ppf(levels)
    np.testing.assert_allclose(found, law.ppf(levels), rtol=1e-9)


def test_a_bad_level_among_many_is_refused():
    law = cmix.fit(counts, cmix.PoissonBackground(1, 2)).posterior(counts)
    with pytest.raises(ValueError, match="q must be a number strictly between 0 and 1"):
        law.ppf(np.where(counts == counts[7], 1.0, levels))


def test_some_slices_of_a_fit_keep_its_axis():
    y = counts[:60].reshape(20, 3)
    fit = cmix.fit(y, cmix.paper.example3(), axis=0)
    np.testing.assert_allclose(fit[:2].denoise(y[:, :2]), fit.denoise(y)[:, :2])
