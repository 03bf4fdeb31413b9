"""The warning of a reading that the family cannot have made."""

import re
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from cases import CASES
from scipy import stats

import cmix
from cmix import MisfitWarning

pytestmark = pytest.mark.filterwarnings("error::cmix.MisfitWarning")

DENSE = cmix.NormalMeans(noise=1)
SPARSE = cmix.NormalMeans(noise=1, mean=0, sparsity=cmix.UNKNOWN)


def warning_of(call, *arguments, **keywords):
    with pytest.warns(MisfitWarning) as caught:
        call(*arguments, **keywords)
    assert len(caught) == 1 and caught[0].filename == __file__
    return str(caught[0].message)


def with_outlier(y, value, at=3):
    y[at] = value
    return y


@pytest.mark.parametrize("call", [cmix.denoise, cmix.fit, cmix.infer])
def test_it_names_the_reading_and_the_call(call):
    rng = np.random.default_rng(0)
    se = with_outlier(rng.uniform(0.1, 10, 15_000), 0.3)  # others lie farther out, by chance
    y = pd.Series(with_outlier(rng.normal(0, se), 7), [f"g{k}" for k in range(se.size)])
    text = warning_of(call, y, DENSE, se=se)
    assert "'g3') is 7.0" in text and text.endswith("cmix.denoise(y, se=se)")


@pytest.mark.parametrize("method", ["mixture", "plugin"])
@pytest.mark.parametrize("size", [10, 30, 100, 1000, 5000])
def test_a_reading_cannot_hide_by_stretching_the_fit(size, method):
    rng = np.random.default_rng(size)
    for y, family, data in [
        (with_outlier(rng.normal(0, 1.2, size), -1000), DENSE, {}),
        (with_outlier(rng.poisson(3, size), 10**9), cmix.GammaPoisson(), {}),
        (with_outlier(rng.poisson(5, size), 28_000), cmix.GammaPoisson(), {}),
        (
            with_outlier(rng.binomial(10**5, 0.01, size), 90_000),
            cmix.BetaBinomial(),
            {"trials": 1e5},
        ),
    ]:
        assert warning_of(cmix.denoise, y, family, method=method, **data).startswith("y[3] is")


def test_slices_replicates_chunks_and_updates_are_checked():
    y = with_outlier(np.random.default_rng(0).normal(size=(6, 30)), 100, (4, 2))
    for form in (y, da.from_array(y, (4, 10))):
        assert "y[4, 2]" in warning_of(cmix.fit, form, DENSE, axis=1)
    family = cmix.NormalMeans(noise=cmix.UNKNOWN, replicates=3)
    assert "y[3]" in warning_of(cmix.fit, with_outlier(y[:3].T.copy(), 50), family)
    fit = cmix.fit(y[0], DENSE)
    assert "y[2]" in warning_of(fit.update, y[4])


@pytest.mark.parametrize("size", [1000, 2**19, 2**22])
def test_every_route_for_counts_warns(size):
    y = np.random.default_rng(0).poisson(1 + (2 / 3) ** 0.5, size)
    cmix.denoise(y, cmix.paper.example3())
    y[size // 3] = 28
    assert f"y[{size // 3}] is 28" in warning_of(cmix.denoise, y, cmix.paper.example3())


def test_as_an_error_it_leaves_out_alone():
    y = with_outlier(np.zeros(50), 100)
    with pytest.raises(MisfitWarning):
        cmix.denoise(y, DENSE, out=y)
    assert y[3] == 100


def test_wild_readings_that_a_member_can_make_pass():
    rng = np.random.default_rng(0)
    cmix.denoise(with_outlier(rng.normal(size=600), 3000), SPARSE)
    cmix.denoise([0, 1e6], DENSE)
    cmix.denoise([0, 0, 1, 2, 0, 1e9], DENSE, se=[0, 1e30, 1, 1, np.inf, 1e9])
    cmix.denoise(np.full(40, 1e9), DENSE)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_family_that_is_right_is_not_accused(case):
    for size in (1, 2, 5, 400):
        _, y, data = case.draw((8, size), size)
        cmix.denoise(y, case.family, axis=1, **data)
        cmix.denoise(y[0], case.continuous or case.family, **{n: c[0] for n, c in data.items()})


def test_a_users_family_need_not_draw():
    class Undrawn(cmix.NormalMeans):
        def draw(self, theta, size, rng):
            pass

    assert cmix.denoise([0, 1, 500], Undrawn(noise=1, mean=0, scale=1))[2] == 250


def test_a_custom_family_is_checked():
    family = cmix.Custom(
        lambda p: [1 - p.share, p.share], lambda x, p: stats.norm(x), [0, 2], share=stats.uniform()
    )
    cmix.fit([0.3, 2, -1], family)
    assert "y[1]" in warning_of(cmix.fit, [0.3, 20, -1], family)


def test_studies_of_a_wrong_family_are_quiet():
    truth = cmix.Compound(cmix.sources.StudentT(0, 1, 3), cmix.channels.Normal())
    family = cmix.NormalMeans(noise=1, mean=0, scale=cmix.Choice([0.1, 0.2]))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*too few runs")
        assert cmix.regret.simulate(family, truth, 500, runs=4, rng=0, progress=False).mean > 0


def test_a_diagnosis_suggests_the_same_call():
    rng = np.random.default_rng(0)
    y = np.where(rng.random(3000) < 0.5, 3.0, 0) + rng.normal(0, 0.5, 3000)
    report = re.sub(r"\s+", " ", repr(cmix.fit(y, SPARSE, se=0.5).diagnose()))
    assert "try cmix.denoise(y, cmix.sources.Flexible(null=0), se=se)" in report
