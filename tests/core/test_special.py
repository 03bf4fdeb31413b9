"""cmix.special against mpmath for digits, and against SciPy for conventions."""

import itertools
import tracemalloc

import mpmath
import numpy as np
import pytest
import scipy.special
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose, assert_array_equal

from cmix import special
from cmix._core.cpus import threads

INF, NAN = np.inf, np.nan
EDGES = [-INF, -2.0, -0.5, -0.0, 0.0, 0.3, 1.0, 2.0, 2.5, 7.0, INF, NAN]
quick = settings(derandomize=True, deadline=None, max_examples=100)


def exactly(formula, *arguments):
    """Rounds a formula's value, computed with enough digits for any cancellation in it."""

    def one(*values):
        with mpmath.workdps(40 + 2 * int(max(abs(np.log10(v)) for v in (*values, 1) if v))):
            return float(formula(*map(mpmath.mpf, values)))

    return np.array([one(*map(float, values)) for values in np.broadcast(*arguments)])


def poisson(k, mean):
    return k * mpmath.log(mean) - mean - mpmath.loggamma(k + 1)


def binomial(k, n, p):
    ways = mpmath.loggamma(n + 1) - mpmath.loggamma(k + 1) - mpmath.loggamma(n - k + 1)
    return ways + k * mpmath.log(p) + (n - k) * mpmath.log(1 - p)


def rising(a, k):
    return mpmath.loggamma(a + k) - mpmath.loggamma(a) - k * mpmath.log(a)


def pairs(first, second):
    return np.array(list(itertools.product(first, second)), float).T


def means_around(k, rng):
    """Within a few standard deviations, within a small factor, and far away."""
    near = np.abs(k + 3 * rng.normal(size=k.size) * np.sqrt(k + 1))
    factor = (k + 0.1) * np.exp(rng.normal(0, 0.5, k.size))
    return np.choose(np.arange(k.size) % 3, [near, factor, 10 ** rng.uniform(-20, 20, k.size)])


def test_poisson_has_thirteen_digits():
    rng = np.random.default_rng(0)
    k = np.floor(np.r_[rng.uniform(0, 30, 600), 10 ** rng.uniform(0, 19, 900)])
    mean = means_around(k, rng)
    assert_allclose(special.poisson_logpmf(k, mean), exactly(poisson, k, mean), rtol=1e-13)


@pytest.mark.parametrize("function", [special.poisson_logpmf, special.log_poisson])
def test_poisson_at_the_ends_of_the_range(function):
    k, mean = pairs([0, 1, 2, 5e15, 1e300], [5e-324, 1e-310, 1e-17, 1, 5e15, 1e300, 1.7e308])
    k, mean = np.r_[k, 1.7e308, 1.7e308], np.r_[mean, 1.7e308, 1e308]
    assert_allclose(function(k, mean), exactly(poisson, k, mean), rtol=1e-13)


def test_log_poisson_has_thirteen_digits_at_real_k():
    rng = np.random.default_rng(1)
    k = np.r_[rng.uniform(0, 3, 600), 10 ** rng.uniform(-20, 16, 600)]
    mean = np.where(np.arange(k.size) % 5, means_around(k, rng), k)
    assert_allclose(special.log_poisson(k, mean), exactly(poisson, k, mean), rtol=1e-13)


def test_binomial_has_thirteen_digits():
    rng = np.random.default_rng(2)
    n = np.floor(np.r_[rng.uniform(1, 30, 600), 10 ** rng.uniform(0, 19, 900)])
    rare = 10 ** rng.uniform(-15.9, 0, n.size)
    p = np.choose(rng.integers(3, size=n.size), [rng.random(n.size), rare, 1 - rare])
    near = n * p + 3 * rng.normal(size=n.size) * np.sqrt(n * p * (1 - p))
    k = np.choose(np.arange(n.size) % 6, [near, near, near, n * rng.random(n.size), 0, n])
    k = np.clip(np.round(k), 0, n)
    assert_allclose(special.binomial_logpmf(k, n, p), exactly(binomial, k, n, p), rtol=1e-13)


def test_binomial_at_the_ends_of_the_range():
    n, p = pairs([2, 1e16, 1e300], [5e-324, 1e-300, 1e-16, 0.5, 1 - 2**-53])
    for k in (0, 1, n / 2, n):
        assert_allclose(special.binomial_logpmf(k, n, p), exactly(binomial, k, n, p), rtol=1e-13)


def test_log_rising_keeps_its_digits_for_any_a():
    rng = np.random.default_rng(3)
    a = np.r_[rng.uniform(0, 3, 400), 10 ** rng.uniform(-12, 25, 800), 5e-324, 1e-300, 1e300]
    k = np.floor(2 + 10 ** (17 * rng.random(a.size) ** 4 - 1))
    assert_allclose(special.log_rising(a, k), exactly(rising, a, k), rtol=1e-13)


def test_log_rising_at_real_k():
    rng = np.random.default_rng(4)
    a = np.r_[rng.uniform(0, 2, 400), 10 ** rng.uniform(-12, 25, 400)]
    k = 3 * rng.random(a.size) ** 3
    exact = exactly(rising, a, k)
    # The function crosses 0 at k = 0 and 1, so the error is held against its size nearby.
    assert np.all(abs(special.log_rising(a, k) - exact) < 1e-13 * (abs(exact) + np.log1p(1 / a)))


def test_edges_of_the_continued_functions():
    assert_array_equal(special.log_rising([[1e-300], [0.3], [1e9], [INF]], [0, 1]), 0)
    assert_array_equal(special.log_rising([INF, 2], [7.5, INF]), [0, INF])
    assert np.isnan(special.log_rising([0, -1, NAN, 2, 2, INF], [0, 2, 1, -1, NAN, NAN])).all()
    assert_array_equal(
        special.log_poisson([0, 0.5, 0.5, -0.5, 0.5, NAN, 1], [0, 0, INF, 1, -1, 1, NAN]),
        [0, -INF, -INF, -INF, NAN, NAN, NAN],
    )


@pytest.mark.parametrize(
    ("ours", "theirs", "count"),
    [
        (special.poisson_logpmf, scipy.stats.poisson.logpmf, 2),
        (special.binomial_logpmf, scipy.stats.binom.logpmf, 3),
    ],
)
def test_edge_values_are_scipys(ours, theirs, count):
    grid = np.meshgrid(*[EDGES] * count)
    with np.errstate(all="ignore"):
        expected = theirs(*grid)
    assert_allclose(ours(*grid), expected, rtol=1e-13, strict=True)


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLqQefdg", ">f8", ">i4"])
def test_every_real_dtype_gives_float64(dtype):
    k = np.array([0, 1, 100, 3] * 5).astype(dtype)
    for view in (k, k[::-3], k[2]):
        expected = scipy.stats.poisson.logpmf(view.astype(float), 2.5)
        assert_allclose(special.poisson_logpmf(view, 2.5), expected, rtol=1e-13, strict=True)


@pytest.mark.parametrize("dtype", "bBhHiIqQ")
def test_the_extremes_of_each_integer_type_are_read(dtype):
    k = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    assert_array_equal(special.poisson_logpmf(k, 9), special.poisson_logpmf(k.astype(float), 9))


def test_unaligned_input():
    records = np.zeros(20, [("flag", "u1"), ("mean", "f8")])
    records["mean"] = np.arange(20)
    assert_array_equal(special.poisson_logpmf(0, records["mean"]), -np.arange(20))


def test_scalars_give_scalars():
    assert type(special.poisson_logpmf(1, 2)) is np.float64
    assert type(special.binomial_logpmf(1, 2, 0.5)) is np.float64
    assert type(special.logsumexp(3)) is np.float64


@quick
@given(hnp.mutually_broadcastable_shapes(num_shapes=3, max_dims=4, min_side=0, max_side=14))
def test_broadcasting_gives_the_bits_of_expanded_arguments(shapes):
    rng = np.random.default_rng(5)
    k, n, p = shapes.input_shapes
    arguments = rng.integers(9, size=k[::-1]).T, np.flip(rng.integers(5, 40, n)), rng.random(p)
    result = special.binomial_logpmf(*arguments)
    expanded = [array.ravel() for array in np.broadcast_arrays(*arguments)]
    assert result.shape == shapes.result_shape
    assert_array_equal(result.ravel(), special.binomial_logpmf(*expanded))
    assert_allclose(result, scipy.stats.binom.logpmf(*arguments), rtol=1e-9)


@pytest.mark.parametrize("function", [special.poisson_logpmf, special.log_rising])
@pytest.mark.parametrize("members", [1, 3, 301])
def test_bits_depend_on_neither_layout_nor_threads(function, members):
    rng = np.random.default_rng(6)
    first = rng.integers(1, 50, (1, 90, 1))
    second = rng.gamma(2, 9, (3000 // members, 1, members))
    with threads(1):
        expected = function(*(array.copy() for array in np.broadcast_arrays(first, second)))
    with threads(3):
        assert_array_equal(function(first, second), expected)


def test_arguments_are_not_expanded():
    k, mean = np.arange(1000)[:, None], np.linspace(1, 2, 1000)
    tracemalloc.start()
    result = special.poisson_logpmf(k, mean)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.05 * result.nbytes


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (special.poisson_logpmf, ["k", "mean"]),
        (special.log_poisson, ["k", "mean"]),
        (special.binomial_logpmf, ["k", "n", "p"]),
        (special.log_rising, ["a", "k"]),
        (special.logsumexp, ["a"]),
    ],
)
def test_a_type_error_names_the_argument(function, names):
    for bad in names:
        with pytest.raises(TypeError, match=f"^{bad} must hold real numbers, not complex"):
            function(*(1j if name == bad else 1 for name in names))


@pytest.mark.parametrize("dtype", ["b", "B", "h", "I", "q", "Q", ">q"])
@pytest.mark.parametrize("low", [-1, 0, 60])
def test_many_counts_under_one_law_have_the_bits_of_floats(dtype, low):
    k = np.random.default_rng(0).integers(low, low + 50, (90, 200)).astype(dtype)
    for form in k, k.T, k[::-1, ::2]:
        for mean in 0, 4.5, -1:
            expected = special.poisson_logpmf(1.0 * form, mean)
            assert_array_equal(special.poisson_logpmf(form, mean), expected, strict=True)
        expected = special.binomial_logpmf(1.0 * form, 70, 0.3)
        assert_array_equal(special.binomial_logpmf(form, 70, 0.3), expected, strict=True)


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match=r"\(2,\), \(3,\).* do not broadcast"):
        special.poisson_logpmf([1, 2], [1, 2, 3])
    for bad in (1j, "3"):
        with pytest.raises(TypeError, match="must hold real numbers"):
            special.poisson_logpmf(bad, 1)
        with pytest.raises(TypeError, match="must hold real numbers"):
            special.logsumexp([bad])
    with pytest.raises(np.exceptions.AxisError):
        special.logsumexp([1, 2], axis=1)


@pytest.mark.parametrize("length", [1, 2, 15, 16, 17, 100, 4096, 4097, 9000])
@pytest.mark.parametrize(("centre", "spread"), [(0, 1), (-1e4, 30), (800, 300)])
def test_logsumexp_matches_mpmath(length, centre, spread):
    a = np.random.default_rng(7).normal(centre, spread, (3, length))
    with mpmath.workdps(30):
        exact = [float(mpmath.log(mpmath.fsum(map(mpmath.exp, row.tolist())))) for row in a]
    assert_allclose(special.logsumexp(a, 1), exact, rtol=1e-14)


@pytest.mark.parametrize("length", [2, 40, 9000])
def test_logsumexp_keeps_the_digits_of_a_result_near_zero(length):
    a = np.r_[np.full(length - 1, -60.0), 0]
    assert_allclose(special.logsumexp(a), (length - 1) * np.exp(-60), rtol=1e-13)


@pytest.mark.parametrize("repeats", [1, 20, 5000])
def test_logsumexp_edges(repeats):
    a = np.repeat(pairs(*[[-INF, 0, 800, INF, NAN]] * 2).T, repeats, axis=1)
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp(a[:, 0], a[:, -1]) + np.log(repeats)
    assert_allclose(special.logsumexp(a, 1), expected, rtol=1e-14)
    assert_allclose(special.logsumexp(a.T.copy(), 0), expected, rtol=1e-14)


def test_logsumexp_of_nothing():
    assert special.logsumexp([]) == -INF
    assert_array_equal(special.logsumexp(np.empty((2, 0)), 1), [-INF, -INF])
    assert special.logsumexp(np.empty((2, 0)), 0).shape == (0,)


@quick
@given(st.data(), hnp.array_shapes(max_dims=4, max_side=9), st.sampled_from("fdl"))
def test_logsumexp_over_any_axes(data, shape, dtype):
    axis = data.draw(st.none() | st.integers(-len(shape), 0) | hnp.valid_tuple_axes(len(shape)))
    a = np.random.default_rng(8).uniform(1, 30, shape).astype(dtype)
    a = a.T if data.draw(st.booleans()) else a
    expected = scipy.special.logsumexp(a.astype(float), axis).astype("f" if dtype == "f" else "d")
    rtol = 2e-7 if dtype == "f" else 1e-14
    assert_allclose(special.logsumexp(a, axis), expected, rtol=rtol, strict=True)


@pytest.mark.parametrize("shape", [(1, 40, 8), (3, 50, 700), (2, 0, 9), (0, 4, 9)])
def test_logsumexp_down_columns(shape):
    a = np.random.default_rng(9).normal(0, 200, shape)
    result = special.logsumexp(a, 1, keepdims=True)
    assert_allclose(result, np.logaddexp.reduce(a, 1, keepdims=True), rtol=1e-14, strict=True)


@pytest.mark.parametrize("dtype", "?bIlefdg")
def test_dtypes_are_scipys(dtype):
    ones = np.ones(3, dtype)
    assert special.logsumexp(ones).dtype == (dtype if dtype in "efdg" else "d")
    if dtype in "bIlfd":
        assert (
            special.poisson_logpmf(ones, ones).dtype == scipy.stats.poisson.logpmf(ones, ones).dtype
        )
