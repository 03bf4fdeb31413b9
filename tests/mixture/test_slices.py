"""Whole fits of slices by the conjugate pairs' kernels."""

import pickle
import tracemalloc

import numpy as np
import pytest
import slice_sweep
from scipy import special, stats
from slice_sweep import GENERAL, TOL

import cmix
from cmix._data.summaries import Summary
from cmix._mixture import slices
from cmix._plan import planning

pytestmark = pytest.mark.filterwarnings("ignore::cmix.MisfitWarning")
PAIRS = [slice_sweep.normal, slice_sweep.gamma, slice_sweep.beta]


def ordinary(pair, shape):
    rng = np.random.default_rng(0)
    if pair is slice_sweep.normal:
        se = rng.uniform(0.5, 2, shape)
        return cmix.NormalMeans(noise=1), rng.normal(rng.normal(size=shape), se), {"se": se}
    if pair is slice_sweep.gamma:
        exposure = np.broadcast_to(rng.lognormal(0, 0.5, shape[1]), shape)
        y = rng.poisson(exposure * rng.gamma(2, 2, shape))
        return cmix.GammaPoisson(), y, {"exposure": exposure}
    trials = rng.integers(20, 2000, shape)
    return cmix.BetaBinomial(), rng.binomial(trials, rng.beta(10, 90, shape)), {"trials": trials}


def results(fit, y, data):
    law = fit.posterior(y, **data)
    ends = [end for name in fit.family.free for end in fit.parameter(name).interval()]
    return [law.mean(), law.std(), law.cdf(0.1), *law.interval(), fit.log_evidence, *ends]


@pytest.mark.parametrize(
    "seed", [*range(16), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(16, 120))]
)
def test_awkward_slices_agree_with_the_general_integrator(seed):
    errors = slice_sweep.errors(seed)
    assert max(errors.values()) <= 1, errors


def test_two_distant_modes_against_a_dense_grid():
    y, se = np.array([0, 1e-3, -1e-3, 7, -10.0]), np.array([1e-3, 1e-3, 1e-3, 2.2, 2.2])
    fit = cmix.fit(y, cmix.NormalMeans(noise=1), se=se)
    scale = np.exp(np.linspace(-22, 12, 700))[:, None, None]
    z = np.linspace(-10, 10, 201)[:, None]
    precisions = 1 / (se**2 + scale**2)
    sd = precisions.sum(axis=2, keepdims=True) ** -0.5
    mean = (precisions * y).sum(axis=2, keepdims=True) * sd**2 + sd * z
    logs = stats.norm.logpdf(y, mean, precisions**-0.5).sum(axis=2, keepdims=True)
    logs += fit.family.mean.logpdf(mean) + fit.family.scale.logpdf(scale) + np.log(sd * scale)
    weights = special.softmax(logs)
    assert 0.001 < weights[scale[:, 0, 0] < 0.01].sum() < 0.999 and "compiled" in fit.plan
    means = (weights * (mean + scale**2 * precisions * (y - mean))).sum(axis=(0, 1))
    law = fit.posterior(y, se=se)
    assert (abs(law.mean() - means) <= TOL * law.std()).all()
    evidence = special.logsumexp(logs) + np.log(34 / 699 * 0.1)
    assert fit.log_evidence == pytest.approx(evidence, abs=TOL)


@pytest.mark.parametrize("pair", [*PAIRS, slice_sweep.sparse])
def test_the_priors_are_the_familys_defaults(pair):
    for seed in range(150):
        rng = np.random.default_rng(seed)
        family, y, data = pair(rng, rng.choice([1, 2, 3, 6, 50]))
        rows = {name: np.array([column], float) for name, column in {"y": y, **data}.items()}
        if "se" in rows and y.size > 2 and seed % 5 == 0:
            rows["se"][0, 1] = np.inf
        summary = Summary(
            rows, rng.integers(1, 2 + seed % 3 * (pair in PAIRS), (1, y.size)).astype(float)
        )
        with np.errstate(all="ignore"):
            ((_, group),) = slices.weighed_groups(family, summary, "mixture", None)
            wanted = family.resolved(summary).priors
        assert isinstance(group, slices.Slices)
        for name, prior in group.family.priors.items():
            assert type(prior) is type(wanted[name])
            assert prior.arguments == pytest.approx(wanted[name].arguments, rel=1e-10, abs=0)


@pytest.mark.parametrize("pair", PAIRS)
def test_nothing_is_done_in_python_for_each_slice(pair, monkeypatch):
    family, y, data = ordinary(pair, (200, 6))
    y = np.where(np.arange(6) < 3 + np.arange(200)[:, None] % 4, y, np.nan)
    monkeypatch.setattr(slices.Slices, "_family_of", None)
    fit = cmix.fit(y, family, axis=1, **data)
    found = results(fit, y, data)
    assert len(fit._mixtures) == 1 and (fit.quadrature_error <= TOL).all()
    assert all((np.isnan(each) == np.isnan(y)).all() for each in found[:5])


@pytest.mark.parametrize("pair", PAIRS)
def test_the_same_bits_on_any_threads_alone_and_after_storage(pair):
    family, y, data = ordinary(pair, (60, 5))
    with cmix.threads(1):
        fit = cmix.fit(y, family, axis=1, **data)
        wanted = results(fit, y, data)
    with cmix.threads(3):
        again = results(cmix.fit(y, family, axis=1, **data), y, data)
    stored = results(pickle.loads(pickle.dumps(fit)), y, data)
    alone = results(fit[41], y[41], {name: column[41] for name, column in data.items()})
    for whole, threaded, restored, one in zip(wanted, again, stored, alone, strict=True):
        np.testing.assert_array_equal([threaded, restored], [whole, whole])
        np.testing.assert_allclose(one, whole[41], rtol=1e-13)


def test_what_the_kernel_cannot_do_goes_to_the_general_integrator():
    family, y, data = ordinary(slice_sweep.normal, (7, 5))
    se = data["se"]
    se[1, 0], y[2], y[5], se[5] = 0, np.nan, 1e200 * y[5], 1e200 * se[5]
    fit = cmix.fit(y, family, axis=1, se=se)
    assert [part.start for part, _ in fit._mixtures] == [0, 1, 2, 3, 5, 6]
    with planning(GENERAL):
        exact = cmix.fit(y, family, axis=1, se=se)
    se[4, 2] = 0  # a new row that fails in a slice that did not
    sds = np.nan_to_num(exact.posterior(y, se=se).std())
    for loss in ("squared", cmix.Pinball(0.2)):
        gaps = np.nan_to_num(fit.denoise(y, loss, se=se) - exact.denoise(y, loss, se=se))
        assert (abs(gaps) <= 5 * TOL * sds + 1e-15).all()
    assert fit.weights.sum(axis=1) == pytest.approx(1)
    assert fit.predictive(y, se=1)[3] == pytest.approx(exact.predictive(y, se=1)[3], rel=TOL)


def test_rows_of_no_frequency_are_new_readings():
    y, se = np.array([[0.3, 9, -1, 2], [0.1, 4, 0.5, -3]]), np.array([1, 0.6, 2, 0.8])
    family = cmix.NormalMeans(noise=1, mean=0, sparsity=cmix.UNKNOWN)
    law = cmix.infer(y, family, axis=1, se=se, frequency=[1, 0, 0, 0])
    with planning(GENERAL):
        exact = cmix.fit(y[:, :1], family, axis=1, se=se[:1], tol=1e-6).posterior(y, se=se)
    assert (abs(law.mean() - exact.mean()) <= TOL * exact.std()).all()
    assert law.null_probability() == pytest.approx(exact.null_probability(), abs=TOL)
    assert not law.fit._mixtures[0][1]._general


def test_the_mean_of_one_reading_against_a_dense_grid():
    fit = cmix.fit([2.0], cmix.NormalMeans(noise=1, scale=50), se=1)
    mean = np.linspace(-400, 400, 40_001)
    masses = stats.norm.pdf(2, mean, np.hypot(50, 1)) * np.exp(fit.family.mean.logpdf(mean))
    cdf, some = (masses.cumsum() - masses / 2) / masses.sum(), np.s_[15_000:25_000:200]
    assert fit.parameter("mean").cdf(mean[some]) == pytest.approx(cdf[some], abs=TOL / 10)
    assert not fit._mixtures[0][1]._general


@pytest.mark.parametrize("pair", [*PAIRS, slice_sweep.sparse])
def test_any_loss_and_draws_come_from_the_kernels_members(pair):
    family, y, data = ordinary(slice_sweep.normal if pair is slice_sweep.sparse else pair, (2, 3))
    if pair is slice_sweep.sparse:
        family = cmix.NormalMeans(noise=1, mean=0, sparsity=cmix.UNKNOWN)
    law = cmix.infer(y, family, axis=1, **data)
    with planning(GENERAL):
        exact = cmix.fit(y, family, axis=1, **data)
    loss, sds = cmix.TruncatedAbsolute(law.std().mean()), law.std()
    gaps = law.fit.denoise(y, loss, **data) - exact.denoise(y, loss, **data)
    assert (abs(gaps) <= 30 * TOL * sds).all()  # the risk is flat at its least
    squared = law.fit.denoise(y, lambda estimate, x: (estimate - x) ** 2, **data)
    assert (abs(squared - law.mean()) <= 10 * TOL * sds).all()
    at = law.mean() + 0.1 * sds
    assert (law.sample(20_000, rng=0) <= at).mean(axis=0) == pytest.approx(law.cdf(at), abs=0.015)
    assert not law.fit._mixtures[0][1]._general


@pytest.mark.parametrize("spread", [0, 0.5, 2])
def test_many_exposures_are_interpolated(spread):
    rng = np.random.default_rng(1)
    exposure = rng.lognormal(0, spread, 900) * (np.arange(900) != 7)
    y = rng.poisson(exposure * rng.gamma(2, [[0.01], [1], [300]], (3, 900)))
    fit = cmix.fit(y, cmix.GammaPoisson(), axis=1, exposure=exposure)
    with planning(GENERAL):
        exact = cmix.fit(y, cmix.GammaPoisson(), axis=1, exposure=exposure, tol=1e-6)
    law = exact.posterior(y, exposure=exposure)
    assert (abs(fit.denoise(y, exposure=exposure) - law.mean()) <= TOL * law.std()).all()
    assert fit.log_evidence == pytest.approx(exact.log_evidence, abs=TOL)
    assert not fit._mixtures[0][1]._general


def test_a_kept_fit_is_small():
    family, y, data = ordinary(slice_sweep.normal, (3000, 4))
    cmix.fit(y, family, axis=1, **data)
    tracemalloc.start()
    fit = cmix.fit(y, family, axis=1, **data)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert max(held, len(pickle.dumps(fit))) < 200 * len(y)


@pytest.mark.parametrize("seed", range(40))
def test_the_plug_in_is_as_likely_as_the_general_one(seed):
    rng = np.random.default_rng(seed)
    family, y, data = slice_sweep.normal(rng, rng.choice([1, 2, 5, 40]))
    fit = cmix.fit(y, family, method="plugin", **data)
    with planning(GENERAL):
        general = cmix.fit(y, family, method="plugin", **data)
    assert fit.plan.startswith("compiled")
    assert fit.log_likelihood == pytest.approx(general.log_likelihood, abs=1e-6)
    assert (fit.members["scale"] == 0) == (general.members["scale"] == 0)


def test_plug_ins_of_equal_errors_have_a_closed_form():
    y = np.random.default_rng(0).normal(0, 1.2, (300, 6))
    fit = pickle.loads(
        pickle.dumps(cmix.fit(y, cmix.NormalMeans(noise=1), method="plugin", axis=1))
    )
    mean, variance = y.mean(axis=1, keepdims=True), np.maximum(y.var(axis=1, keepdims=True), 1)
    assert fit.parameter("scale").mean() ** 2 == pytest.approx(variance[:, 0] - 1, abs=1e-6)
    assert fit.denoise(y) == pytest.approx(y + (mean - y) / variance, abs=1e-6)
    assert fit[7].denoise(y[7]) == pytest.approx(fit.denoise(y)[7])
    assert not fit.parameter("mean").std().any()
