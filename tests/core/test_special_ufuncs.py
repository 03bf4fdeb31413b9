"""The log-pmfs take `out` and `where`, and keep labels, as ufuncs do."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import gammaln

from cmix import special

FUNCTIONS = pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (special.poisson_logpmf, stats.poisson.logpmf),
        (special.log_poisson, stats.poisson.logpmf),
        (
            lambda k, p, **given: special.binomial_logpmf(k, 50, p, **given),
            lambda k, p: stats.binom.logpmf(k, 50, p),
        ),
        (special.log_rising, lambda a, k: gammaln(a + k) - gammaln(a) - k * np.log(a)),
    ],
)


@FUNCTIONS
@pytest.mark.parametrize("shapes", [((), ()), (7, 7), (5000, ()), ((900, 1), 5), (0, ())])
def test_any_out_receives_the_result(ours, theirs, shapes):
    rng = np.random.default_rng(0)
    k, p = rng.integers(1, 9, shapes[0]), rng.random(shapes[1])
    expected, shape = ours(k, p), np.broadcast(k, p).shape
    assert_allclose(expected, theirs(k, p), atol=1e-12)
    strided = np.empty((*shape, 2))[..., 0]
    for out in np.empty(shape), strided, np.empty((2, *shape)), np.empty(shape, np.float32):
        assert ours(k, p, out=out) is out
        assert_array_equal(out, np.broadcast_to(expected, out.shape).astype(out.dtype))


def test_out_may_overlap_an_argument():
    values = np.arange(1.0, 1001)
    expected = stats.poisson.logpmf(values[:-1], values[1:])
    special.poisson_logpmf(values[:-1], values[1:], (values[1:],))
    assert_allclose(values[1:], expected)


@pytest.mark.parametrize("mean", [3.0, np.full(100_000, 3.0)])
def test_out_saves_the_memory_of_the_result(mean):
    k, out = np.arange(100_000) % 9, np.empty(100_000)
    tracemalloc.start()
    special.poisson_logpmf(k, mean, out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.nbytes / 10


def test_where_leaves_the_rest_alone():
    k, wanted = np.arange(3), [True, False, True]
    full = stats.poisson.logpmf(k, 2)
    assert_allclose(
        special.poisson_logpmf(k, 2, np.ones(3), where=wanted), np.where(wanted, full, 1)
    )
    assert_allclose(special.poisson_logpmf(k, 2, where=wanted), np.where(wanted, full, np.nan))
    assert np.isnan(special.poisson_logpmf(1, 2, where=False))


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"out": [0.0] * 3}, TypeError, "array of floats, not list"),
        ({"out": np.zeros(3, int)}, TypeError, "array of floats, not int"),
        ({"out": np.zeros(2)}, ValueError, r"out has shape \(2,\)"),
        ({"out": np.broadcast_to(0.0, 3)}, ValueError, "read-only"),
        ({"where": [1, 0, 1]}, TypeError, "True and False"),
    ],
)
def test_bad_keywords(keywords, error, message):
    with pytest.raises(error, match=message):
        special.poisson_logpmf([0, 1, 2], 2, **keywords)


@FUNCTIONS
def test_pandas_labels_are_matched_and_kept(ours, theirs):
    pd = pytest.importorskip("pandas")
    k, p = pd.Series([3, 1, 4], list("abc")), pd.Series([0.1, 0.5, 0.9], list("cab"))
    expected = pd.Series(theirs(k.values, p[k.index].values), k.index)
    pd.testing.assert_series_equal(ours(k, p), expected)
    assert ours(2, p).index.equals(p.index)
    table = pd.DataFrame({"u": k, "v": k + 1})
    pd.testing.assert_series_equal(ours(table, p)["u"], expected, check_names=False)
    with pytest.raises(ValueError, match="label"):
        ours(k, p.set_axis(list("xyz")))


@FUNCTIONS
def test_xarray_dimensions_broadcast_by_name(ours, theirs):
    xr = pytest.importorskip("xarray")
    k, p = xr.DataArray([3, 1], {"site": ["a", "b"]}), xr.DataArray([0.1, 0.5], {"day": [7, 8]})
    xr.testing.assert_allclose(ours(k, p), xr.apply_ufunc(theirs, k, p))
    assert_allclose(ours(k, p, out=np.empty((2, 2))), xr.apply_ufunc(theirs, k, p))
    p = p * xr.DataArray([1, 0.5], {"site": ["a", "b"]})
    xr.testing.assert_allclose(ours(k, p), xr.apply_ufunc(theirs, k, p))


def test_masks_are_kept():
    k = np.ma.masked_array([3, 1, 4], [False, True, False])
    for out in None, np.ma.zeros(3):
        found = special.poisson_logpmf(k, 2, out)
        assert_array_equal(found.mask, k.mask)
        assert_allclose(found.compressed(), stats.poisson.logpmf([3, 4], 2))
