"""Dask arrays give the values that arrays in memory do, lazily, and only summaries meet."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import cmix

COUNTS = cmix.paper.example3()
NORMAL = cmix.NormalMeans(noise=1, mean=0, scale=cmix.Choice([1.0, 1.5, 4.0]), sparsity=0.5)
RATES = cmix.GammaPoisson(cmix.Choice([1.0, 2.0]), cmix.Choice([3.0, 4.0]), sparsity=0.3)
RNG = np.random.default_rng(0)
Y = RNG.poisson(4, (4, 3, 10))
GAPS = np.where(RNG.random(Y.shape) < 0.3, np.nan, Y)
SE = RNG.uniform(0.5, 2, Y.shape)


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def computed(result):
    """The values of a lazy array, whose declared dtype and shape must be true."""
    assert isinstance(result, da.Array)
    values = result.compute()
    assert (values.dtype, values.shape) == (result.dtype, result.shape)
    return values


def cuts(size):
    edges = st.lists(st.integers(0, size), max_size=2).map(sorted)
    return edges.map(lambda inner: tuple(np.diff([0, *inner, size]).tolist()))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.tuples(*map(cuts, Y.shape)),
    st.sampled_from([None, 0, -1, (0, 2)]),
    st.sampled_from([Y, GAPS, Y.astype(np.uint8), Y * 9]),
    st.sampled_from(
        [
            (COUNTS, "absolute", {}),
            (NORMAL, None, {"se": SE}),
            (RATES, None, {"exposure": np.ceil(SE[:, :1, :1] * 2)}),
            (RATES, None, {"exposure": 2}),
        ]
    ),
)
def test_chunks_never_change_the_answer(chunks, axis, y, job):
    family, loss, columns = job
    lazy = da.from_array(y, chunks)
    wanted = cmix.denoise(y, family, loss, axis=axis, **columns)
    result = cmix.denoise(lazy, family, loss, axis=axis, **columns)
    assert result.chunks == chunks and result.dtype == wanted.dtype
    assert_allclose(computed(result), wanted, rtol=1e-10)
    fits = [cmix.fit(readings, family, axis=axis, **columns) for readings in (lazy, y)]
    assert_allclose(fits[0].log_evidence, fits[1].log_evidence, rtol=1e-10, atol=1e-10)


CALLS = {
    "predictive": lambda fit, y, se: fit.predictive(y, se=se),
    "update": lambda fit, y, se: fit.update(y, se=se).denoise(y, se=se),
    "interval": lambda fit, y, se: fit.posterior(y, se=se).interval()[0],
    "cdf": lambda fit, y, se: fit.posterior(y, se=se).cdf(se),
    "cdfs": lambda fit, y, se: fit.posterior(y, se=se).cdf(np.arange(2.0).reshape(2, 1, 1, 1)),
    "ppfs": lambda fit, y, se: fit.posterior(y, se=se).ppf(np.reshape([0.1, 0.7], (2, 1, 1, 1))),
    "discoveries": lambda fit, y, se: fit.posterior(y, se=se).discoveries(0.1),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("axis", [None, (0, 2)])
def test_every_entry_point(call, axis):
    se = np.ceil(SE)
    wanted = call(cmix.fit(GAPS, NORMAL, axis=axis, se=se), GAPS, se)
    y, se = da.from_array(GAPS, (2, 2, 6)), da.from_array(se, 3)
    assert_allclose(computed(call(cmix.fit(y, NORMAL, axis=axis, se=se), y, se)), wanted, rtol=1e-9)


@pytest.mark.parametrize("axis", [None, -1])
def test_self_information(axis):
    fit, x = cmix.fit(Y, COUNTS, axis=axis), Y // 2
    lengths = fit.self_information(da.from_array(x, 3), da.from_array(GAPS, (2, 2, 6)))
    assert_allclose(lengths, fit.self_information(x, GAPS), rtol=1e-10)


@pytest.mark.parametrize("method", ["mixture", "plugin"])
def test_continuous_priors_and_many_distinct_rows(method):
    rng = np.random.default_rng(1)
    se = rng.uniform(0.5, 2, (2, 20_000))
    y, family = rng.normal(1, np.hypot(2, se)), cmix.NormalMeans(noise=1)
    result = cmix.denoise(da.from_array(y, (2, 10_000)), family, method=method, axis=1, se=se)
    wanted = cmix.denoise(y, family, method=method, axis=1, se=se)
    assert_allclose(computed(result), wanted, atol=1e-4)


def test_replicates():
    family = cmix.NormalMeans(noise=cmix.Choice([1.0, 2.0]), mean=4, scale=1, replicates=10)
    y, se = da.from_array(GAPS, (2, 2, 6)), SE[..., 0]
    wanted = cmix.fit(GAPS, family, axis=0, se=se).posterior(GAPS, se=se)
    posterior = cmix.fit(y, family, axis=0, se=se).posterior(y, se=se)
    posterior = pickle.loads(pickle.dumps(posterior))
    assert_allclose(computed(posterior.mean()), wanted.mean(), rtol=1e-10)
    assert_allclose(computed(posterior.cdf(4 * se)), wanted.cdf(4 * se), rtol=1e-10)
    assert computed(posterior.sample(2)).shape == (2, 4, 3)


def test_a_draw_has_one_member_across_all_its_chunks():
    # One member has X = Y, the other X = 1 − Y, and the readings cannot tell which.
    family = cmix.Finite([np.eye(2) / 2, np.eye(2)[::-1] / 2])
    y = da.zeros((2, 12), dtype=np.uint8, chunks=(1, 4))
    posterior = cmix.fit(y, family, axis=1).posterior(y)
    draws = computed(posterior.sample(200, rng=0))
    assert (draws == draws[..., :1]).all()
    assert 0.35 < draws.mean() < 0.65 and 0.35 < (draws[:, 0] != draws[:, 1]).mean() < 0.65
    assert_array_equal(posterior.sample(200, rng=0), draws)
    noisy = computed(cmix.fit(y, NORMAL).posterior(y).sample(20, rng=0))
    assert (noisy[..., :4] != noisy[..., 4:8]).any()


def test_masked_chunks_stay_masked():
    y = np.ma.array(Y, mask=Y == 3)
    result = computed(cmix.denoise(da.from_array(y, 3), COUNTS, "absolute"))
    assert_array_equal(result.mask, y.mask)
    assert_array_equal(result.filled(-1), cmix.denoise(y, COUNTS, "absolute").filled(-1))
    assert result.dtype == Y.dtype


@pytest.mark.parametrize("y", [np.zeros(0, int), np.zeros((0, 3)), np.array(3), np.full(4, np.nan)])
def test_the_smallest_arrays(y):
    assert_array_equal(computed(cmix.denoise(da.from_array(y, 2), COUNTS)), cmix.denoise(y, COUNTS))


def test_a_data_array_stays_lazy_and_labelled():
    y = xr.DataArray(Y, {"site": list("xyz")}, ("run", "site", "time"), "reads")
    se = xr.DataArray([1.0, 2, 3], {"site": list("zyx")})
    result = cmix.denoise(y.chunk(time=4, site=2), NORMAL, axis="time", se=se.chunk(site=1))
    assert result.chunks == ((4,), (2, 1), (4, 4, 2)) and result.name == "reads"
    xr.testing.assert_allclose(result, cmix.denoise(y, NORMAL, axis="time", se=se))
    with pytest.raises(ValueError, match=r"y\[0, 2, 0\] \(site 'z'\) is -1"):
        cmix.fit(y.where(y.site != "z", -1).chunk(site=2), COUNTS)


def test_only_a_split_sequence_is_read_before_the_result_is_asked_for():
    reads = []
    y = da.from_array(Y, (2, 3, 10)).map_blocks(lambda b: reads.append(1) or b, meta=Y[:0])
    cmix.denoise(y, COUNTS, axis=-1)
    cmix.denoise(y, cmix.PoissonBackground(1, 2))
    assert not reads
    result = cmix.denoise(y, COUNTS)
    assert len(reads) == 2
    result[0].compute()
    assert len(reads) == 3


@pytest.mark.parametrize(
    ("axis", "chunks", "exposure"),
    [(None, 500, 1), (None, 500, np.tile([0.5, 1.5], 2000)), (1, (4, 100), [[0.3], [1], [2], [4]])],
)
def test_a_fit_of_counts_holds_only_their_distinct_rows(axis, chunks, exposure):
    y = np.random.default_rng(0).poisson(4, (4, 4000))
    y[0, ::100] = 1000
    fit = cmix.fit(da.from_array(y, chunks), RATES, axis=axis, exposure=exposure)
    assert fit._summary.counts.shape[1] <= 2 * np.unique(y).size
    wanted = cmix.fit(y, RATES, axis=axis, exposure=exposure).log_evidence
    assert_allclose(fit.log_evidence, wanted, rtol=1e-12)


def test_bad_input_is_named_by_its_place_in_the_whole():
    y = np.zeros((4, 10), int)
    y[3, 7] = 1
    y = da.from_array(y, (2, 3))
    with pytest.raises(ValueError, match=r"y\[3, 7\] is -1"):
        cmix.fit(-y, COUNTS)
    with pytest.raises(ValueError, match=r"se\[3, 7\] is -1"):
        cmix.fit(y, NORMAL, se=-y)
    silent = cmix.Finite([[[1, 0], [0, 0]], [[0.5, 0], [0.5, 0]]])
    for axis in (None, 1):
        with pytest.raises(ValueError, match=r"y\[3, 7\] is 1, which no member"):
            cmix.fit(y, silent, axis=axis)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        cmix.denoise(y[y > 0], COUNTS)
    with pytest.raises(ValueError, match="does not broadcast"):
        cmix.denoise(y, NORMAL, se=np.ones(3))
    with pytest.raises(TypeError, match="y is text"):
        cmix.denoise(y.astype(str), COUNTS)
    with pytest.raises(TypeError, match=r"dask\.array\.store"):
        cmix.denoise(y, COUNTS, out=np.empty(y.shape))


def test_a_real_cluster_of_processes():
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": "400MB"}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # any free port
    y = da.random.default_rng(0).poisson(4.45, (2, 400_000), chunks=(1, 100_000))
    bare = y.compute()
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        with dask.config.set(scheduler=client):
            medians = cmix.denoise(y, COUNTS, "absolute").compute()
            tails = cmix.fit(y, cmix.GammaPoisson(2), axis=1).posterior(y).sf(5).compute()
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) >= 4 * 8
    assert_array_equal(medians, cmix.denoise(bare, COUNTS, "absolute"))
    assert_allclose(
        tails, cmix.fit(bare, cmix.GammaPoisson(2), axis=1).posterior(bare).sf(5), rtol=1e-6
    )


def test_masks_that_dask_does_not_know_of_stay_missing():
    y = np.ma.masked_equal([3, 99, 2, 1], 99)
    chunks = [da.from_delayed(dask.delayed(part), (2,), y.dtype) for part in (y[:2], y[2:])]
    estimates = computed(cmix.denoise(da.concatenate(chunks), COUNTS, "absolute"))
    assert estimates.tolist() == cmix.denoise(y, COUNTS, "absolute").tolist()
