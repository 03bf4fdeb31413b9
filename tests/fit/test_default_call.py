"""The call with no family, through everything that takes a fit."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import cmix
from cmix import channels, domains, sources
from cmix.sklearn import Denoiser

pytestmark = pytest.mark.filterwarnings("error")

CHANNELS = {"se": channels.Normal(), "exposure": channels.Poisson(), "trials": channels.Binomial()}


def draw(name, shape, seed=0):
    """Two clusters of X, their readings, and the per-position data."""
    rng = np.random.default_rng(seed)
    x = rng.choice([0.1, 0.6], shape, p=[0.7, 0.3]) * rng.uniform(0.9, 1.1, shape)
    data = {name: rng.uniform(0.05, 0.3, shape) if name == "se" else rng.integers(5, 40, shape)}
    family = cmix.Compound(sources.Beta(0.5, 2), CHANNELS[name])
    return x, CHANNELS[name].draw(family.complete({}), x, rng, **data), data


@pytest.fixture(params=CHANNELS)
def name(request):
    return request.param


def test_the_data_name_the_channel(name):
    _, y, data = draw(name, 50)
    for source, given in [(sources.Flexible(), None), (sources.Beta(0.3, 3),) * 2]:
        wanted = cmix.denoise(y, cmix.Compound(source, CHANNELS[name]), **data)
        assert_array_equal(cmix.denoise(y, given, **dict.fromkeys(CHANNELS) | data), wanted)


@pytest.mark.parametrize("call", [cmix.denoise, cmix.fit, cmix.infer])
def test_an_unclear_call_says_what_to_give(call):
    for arguments, keywords, message in [
        ((), {}, "se= .* exposure= .* trials="),
        ((sources.Normal(),), {"se": None}, "cannot tell"),
        ((), {"se": 1, "trials": 5}, "se= and trials="),
        (("absolute",), {"se": 1}, "loss='absolute'"),
        ((sources.Flexible,), {"se": 1}, "call it"),
        ((channels.Normal(),), {"se": 1}, "Compound"),
        ((), {"se": 1, "sd": 1}, "sd= is unknown"),
    ]:
        with pytest.raises(TypeError, match=message):
            call([1, 2], *arguments, **keywords)


@pytest.mark.parametrize("method", ["mixture", "plugin"])
def test_every_way_to_a_result_agrees(name, method):
    _, y, data = draw(name, 60)
    law, fit = (call(y, method=method, **data) for call in (cmix.infer, cmix.fit))
    halves = [{name: data[name][part]} for part in (slice(25), slice(25, None))]
    updated = cmix.fit(y[:25], method=method, **halves[0]).update(y[25:], **halves[1])
    clone = pickle.loads(pickle.dumps(law))
    for other in (fit, law.fit, clone.fit, pickle.loads(pickle.dumps(fit))):
        assert_array_equal(other.denoise(y, **data), law.mean())
    assert_array_equal(cmix.denoise(y, method=method, **data), law.mean())
    assert_allclose(updated.denoise(y, **data), law.mean(), atol=5e-3 * law.std().max())
    pd.testing.assert_frame_equal(clone.table(), law.table())
    assert ("lfsr" in law.table()) == (name == "se")
    assert "Flexible()" in repr(fit) and "a new X" in fit._repr_html_()


def test_every_loss_is_the_posteriors_own_best(name):
    _, y, data = draw(name, 12)
    law = cmix.infer(y, **data)
    draws, near = law.sample(20_000, 0), 0.02 * law.std().max()

    def denoise(loss):
        return cmix.denoise(y, loss=loss, **data)

    assert_allclose(draws.mean(axis=0), law.mean(), atol=2 * near)
    assert_allclose(law.cdf(denoise("absolute")), 0.5, atol=2e-3)
    assert_allclose((draws <= denoise(cmix.Pinball(0.2))).mean(axis=0), 0.2, atol=0.015)
    assert_allclose(denoise(lambda a, x: (a - x) ** 2), law.mean(), atol=near)
    risks = [
        np.minimum(abs(draws - estimate), 0.1).mean(axis=0)
        for estimate in (denoise(cmix.TruncatedAbsolute(0.1)), law.mean())
    ]
    assert (risks[0] <= risks[1] + 1e-3).all()
    with pytest.raises(ValueError, match="needs a discrete X"):
        denoise("zero_one")


def test_slices_containers_and_chunks_give_the_plain_results(name):
    _, y, data = draw(name, (3, 40))
    y = np.where(np.arange(120).reshape(3, 40) % 17 == 3, np.nan, y)
    alone = [cmix.infer(y[b], **{name: data[name][b]}) for b in range(3)]
    near = {"rtol": 0, "atol": 1e-3}
    for form in (y, pd.DataFrame(y), xr.DataArray(y), da.from_array(y, (2, 15))):
        law = cmix.infer(form, axis=1, **data)
        assert type(law.mean()) is type(form)
        assert_allclose(law.interval()[0], [one.interval()[0] for one in alone], **near)
        assert_allclose(cmix.denoise(form, axis=1, **data), [one.mean() for one in alone], **near)
        assert_allclose(law.fit.source().mean(), [o.fit.source().mean() for o in alone], **near)
        assert_allclose(law.fit[1].source().std(), alone[1].fit.source().std(), **near)
        assert_allclose(pickle.loads(pickle.dumps(law)).std(), law.std())
        assert_array_equal(np.isnan(law.sample(rng=0)), np.isnan(y))
    assert_allclose(cmix.denoise(da.from_array(y, 20), **data), cmix.denoise(y, **data), **near)
    columns = Denoiser().fit_transform(y.T, **{name: data[name].T})
    assert_allclose(columns.T, [one.mean() for one in alone], **near)


def test_the_source_and_the_predictive_are_the_truths(name):
    x, y, data = draw(name, 4000)
    fit = cmix.fit(y, **data)
    law, grid = fit.source(), np.linspace(-1, 2, 3001)
    assert law.cdf(0.35) == pytest.approx((x < 0.35).mean(), abs=0.03)
    assert law.mean() == pytest.approx(x.mean(), abs=0.015)
    assert law.pdf(grid).sum() / 1000 == pytest.approx(1, abs=0.01)
    assert stats.kstest(law.sample(3000, 0), law.cdf).pvalue > 1e-3
    values, size, step = (grid, 0.1, 1e-3) if name == "se" else (np.arange(21), 20, 1)
    size = 3 if name == "exposure" else size
    assert fit.predictive(values, **{name: size}).sum() * step == pytest.approx(1, abs=1e-3)
    assert fit.diagnose().fit_pvalue > 0.01 and "no oracle" in repr(fit.diagnose())


def test_the_check_of_fit_finds_errors_that_are_too_large():
    y = np.random.default_rng(0).normal(0, [[0.3], [2]], (2, 500))
    found = cmix.fit(y, se=1, axis=1).diagnose()
    assert found.fit_pvalue[0] < 1e-6 < 0.01 < found.fit_pvalue[1] and "1 of 2" in repr(found)


def test_a_null_brings_discoveries():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(1500) < 0.2, 4.0, 0)
    y = rng.normal(x)
    law = cmix.infer(y, sources.Flexible(null=0), se=1)
    found = law.discoveries(0.05)
    assert found.sum() > 250 and (x[found] == 0).mean() < 0.1
    assert_array_equal(law.table().qvalue <= 0.05, found)
    assert law.fit.source().pmf(0) == pytest.approx(0.8, abs=0.1)
    lazy = cmix.infer(da.from_array(y, 400), sources.Flexible(null=0), se=1)
    assert (lazy.discoveries(0.05).compute() != found).sum() <= 1
    with pytest.raises(ValueError, match=r"Flexible\(null=0\)"):
        cmix.infer(y, se=1).discoveries()


def test_what_needs_members_is_refused_with_the_reason():
    fit = cmix.fit([1.0, 2, 5], se=1)
    for name in ("members", "weights", "log_evidence", "dropped_mass", "quadrature_error"):
        with pytest.raises(AttributeError, match=f"has no (members|{name})"):
            getattr(fit, name)
    with pytest.raises(ValueError, match="no parameters"):
        fit.parameter("mean")
    with pytest.raises(ValueError, match="no evidence"):
        fit.self_information([1, 2, 5], [1, 2, 5], se=1)
    with pytest.raises(ValueError, match="compares members"):
        cmix.check_consistency(fit.family)
    assert 0 <= cmix.fit([1.0, 2, 5], se=1, method="plugin").likelihood_gap < 0.05


class Logistic(channels.Channel):
    columns = {"y": domains.Column(domains.REALS)}
    accepts = domains.REALS

    def log_likelihood(self, theta, rows, x):
        return -np.logaddexp(0, rows.y - x) - np.logaddexp(0, x - rows.y)

    def draw(self, theta, x, rng):
        return rng.logistic(x)

    def rough(self, rows):
        return rows.y, np.full(np.shape(rows.y), 1.8)


def test_a_users_channel_has_a_source_too():
    rng = np.random.default_rng(0)
    y = rng.logistic(rng.choice([0, 20], 60, p=[0.75, 0.25]))
    law = cmix.fit(y, cmix.Compound(sources.Flexible(null=0), Logistic())).source()
    assert law.sf(10) == pytest.approx((y > 10).mean(), abs=0.04) and law.pmf(0) > 0.1
    assert (law.sample(4000, 0) > 10).mean() == pytest.approx(law.sf(10), abs=0.03)


def test_its_regret_is_small_and_falls(name):
    family = cmix.Compound(sources.Flexible(), CHANNELS[name])
    truth = cmix.Compound(sources.Beta(0.3, 8), CHANNELS[name])
    data = {name: 0.1 if name == "se" else 20}
    curve = cmix.regret.simulate(family, truth, [10, 300], runs=40, rng=0, progress=False, **data)
    assert 0 < curve.mean[1] < min(curve.mean[0], 0.05 * curve.envelope[1])


@pytest.mark.parametrize("y", [[], [np.nan], [3], [0, 0, 0], [[1, 2], [np.nan, np.nan]]], ids=str)
def test_the_fewest_readings_do(name, y):
    law = cmix.infer(y, axis=-1, **{name: 5})
    assert_array_equal(np.isnan(law.table().estimate), np.isnan(y).ravel())
    assert_array_equal(np.isnan(law.ranks(draws=9).mean), np.isnan(y))
    assert_array_equal(np.isnan(law.probability_best(draws=9)), np.isnan(y))
    assert "Fit of" in repr(law.fit) and "Diagnosis" in repr(law.fit.diagnose())
