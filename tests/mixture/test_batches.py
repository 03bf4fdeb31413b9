"""Short slices under continuous priors are weighed together, and must each match a fit alone."""

import numpy as np
import pytest
from cases import CASES, at
from scipy import stats

import cmix

TOL = 1e-4


def assert_like_single_fits(family, y, data, slices):
    fit = cmix.fit(y, family, axis=1, **data)
    posterior = fit.posterior(y, **data)
    means, sds = posterior.mean(), posterior.std()
    for b in slices:
        alone = cmix.fit(y[b], family, tol=TOL / 30, **at(data, b))
        truth = alone.posterior(y[b], **at(data, b))
        assert abs(fit.log_evidence[b] - alone.log_evidence) <= TOL
        errors = np.nan_to_num([means[b] - truth.mean(), sds[b] - truth.std()])
        assert not (abs(errors) > TOL * truth.std() + 1e-12).any()
    return fit


@pytest.mark.parametrize("length", [6, 150])
@pytest.mark.parametrize("case", [c for c in CASES if c.continuous], ids=lambda c: c.name)
def test_each_family(case, length):
    _, y, data = case.draw((4, length), length)
    y = y.astype(float)
    y[1, 3:] = y[2, 0] = np.nan
    assert_like_single_fits(case.continuous, y, data, range(4))


def test_slices_of_other_scales_and_kinds_keep_their_places():
    rng = np.random.default_rng(0)
    units = 10.0 ** rng.integers(-100, 100, (140, 1))
    se = units * rng.uniform(0.5, 2, (140, 9))
    y = rng.normal(5 * units, 2 * se)
    y[3], se[4, 0], se[5, 1:], y[129, 1:] = np.nan, 0, np.inf, np.nan
    family = cmix.NormalMeans(noise=1, mean=cmix.UNKNOWN)
    fit = assert_like_single_fits(family, y, {"se": se}, [0, 2, 4, 6, 127, 128, 139])
    assert fit[6].family.mean.centre == pytest.approx(y[6].mean(), rel=1e-12, abs=0)


@pytest.mark.parametrize("length", [6, 150])
@pytest.mark.parametrize("case", [c for c in CASES if c.continuous], ids=lambda c: c.name)
def test_each_familys_plug_in(case, length):
    _, y, data = case.draw((4, length), length)
    y = y.astype(float)
    y[2, 0] = np.nan
    fit = cmix.fit(y, case.continuous, method="plugin", axis=1, **data)
    for b in range(4):
        alone = cmix.fit(y[b], case.continuous, method="plugin", **at(data, b))
        assert fit.log_likelihood[b] == pytest.approx(alone.log_likelihood, abs=1e-7)


@pytest.mark.parametrize("method", ["mixture", "plugin"])
def test_the_formulas_are_called_for_many_slices_at_once(method):
    calls = []
    family = cmix.Custom(
        lambda p: calls.append(p) or [0.4, 0.6],
        lambda x, p: stats.norm(x, p.width),
        [0, 2],
        width=stats.gamma(5, scale=0.2),
    )
    y = family.given(width=1).sample((100, 60), rng=0)[1]
    calls.clear()
    cmix.fit(y, family, axis=1, method=method)
    assert len(calls) < 100


@pytest.mark.parametrize("method", ["mixture", "plugin"])
def test_an_impossible_slice_is_named(method):
    family = cmix.Custom(
        lambda p: [1 - p.share, p.share],
        lambda x, p: stats.uniform(x, 2),
        [0, 1],
        share=stats.uniform(),
    )
    y = np.full((5, 4), 0.5)
    y[3, 2] = 7
    with pytest.raises(ValueError, match=r"y\[3, 2\] is 7"):
        cmix.denoise(y, family, axis=1, method=method)


def test_slices_whose_readings_are_all_equal():
    family = cmix.BetaBinomial(concentration=stats.gamma(3, scale=5))
    assert_like_single_fits(family, np.zeros((4, 7), int), {"trials": np.full((4, 7), 50)}, [2])
    means = cmix.denoise(np.zeros((4, 7), int), family, trials=50, axis=1)
    assert means == pytest.approx(cmix.denoise([0] * 7, family, trials=50)[0], rel=1e-3)
