"""A few rows stand for all only where they give the same likelihood."""

import numpy as np
import pytest
from scipy import stats

import cmix
from cmix._data.summaries import Summary
from cmix._inference.continuous.row_reduction import RowReduction
from cmix._mixture import pseudo_observations
from cmix._mixture.row_terms import VariedRows

TOL = 1e-4


@pytest.mark.parametrize("outliers", [0, 12])
def test_a_few_rows_give_the_likelihood_of_all(outliers):
    rng = np.random.default_rng(0)
    se = rng.lognormal(size=2000)
    y = rng.normal(0, se) + rng.normal(0, 0.3, se.size)
    y[:outliers] *= rng.uniform(2, 4, outliers)
    scale, share = rng.lognormal(-1, 0.4, 6000), rng.uniform(0.01, 0.6, 6000)
    null, weighed = stats.norm.pdf(y, 0, se), []

    def exact(members):
        weighed.append(members["scale"].size)
        sd, sparsity = np.hypot(members["scale"][:, None], se), members["sparsity"][:, None]
        slab = np.exp(-((y / sd) ** 2) / 2) / (sd * np.sqrt(2 * np.pi))
        return np.log(sparsity * null + (1 - sparsity) * slab).sum(axis=1)

    family = cmix.NormalMeans(noise=1, mean=0, sparsity=cmix.UNKNOWN)
    terms = VariedRows(family, Summary({"y": y[None], "se": se[None]}, np.ones((1, y.size))))
    terms.cost, members = 1e6, {"scale": scale, "sparsity": share}
    found = RowReduction(exact, terms, TOL)(members, np.zeros(scale.size))
    assert sum(weighed) < 1000
    wanted = exact({name: column[::3] for name, column in members.items()})
    assert (abs(found[::3] - wanted) * np.exp(wanted - wanted.max())).max() < TOL / 4


def test_an_integral_is_repeated_if_the_few_rows_misled_it(monkeypatch):
    rng = np.random.default_rng(1)
    exposure = rng.lognormal(0, 1.5, 600)
    y = rng.poisson(exposure * (1 + rng.gamma(0.5, 1, 600)))
    family = cmix.GammaPoisson(background=cmix.UNKNOWN)
    estimates, calls = RowReduction._estimates, []

    def biased(self, members, log_prior):
        found, good = estimates(self, members, log_prior)
        calls.append(good.any())
        return found + 0.01, good

    monkeypatch.setattr(RowReduction, "_estimates", biased)
    misled = cmix.fit(y, family, exposure=exposure, tol=1e-3)
    assert any(calls)
    monkeypatch.setattr(pseudo_observations, "FEWEST", np.inf)
    plain = cmix.fit(y, family, exposure=exposure, tol=1e-3)
    np.testing.assert_array_equal(misled.weights, plain.weights)
