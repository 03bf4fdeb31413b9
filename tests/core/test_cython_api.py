"""The exported C functions: their signatures, their results, and a package that uses them."""

import ctypes
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.special
import scipy.stats
from extensions import build
from numpy.testing import assert_allclose, assert_array_equal

from cmix import backend, cython_api, special

# Compiled packages depend on these. Add to them, but change none.
SIGNATURES = {
    "poisson_logpmf": "double (double, double)",
    "binomial_logpmf": "double (double, double, double)",
    "logsumexp": "double (double const *, Py_ssize_t)",
    "posterior_weights": "double (double const *, double const *, Py_ssize_t, double *)",
    "bayes_actions": "int (double const *, double const *, double const *, "
    "Py_ssize_t, Py_ssize_t, Py_ssize_t, Py_ssize_t, Py_ssize_t *)",
}
C_TYPES = {"double": ctypes.c_double, "int": ctypes.c_int, "Py_ssize_t": ctypes.c_ssize_t}

capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def call(name, *arguments):
    """Calls an exported function without the GIL."""
    result, parameters = SIGNATURES[name][:-1].split(" (")
    types = [C_TYPES.get(text, ctypes.c_void_p) for text in [result, *parameters.split(", ")]]
    address = capsule_pointer(cython_api.__pyx_capi__[name], SIGNATURES[name].encode())
    values = [a.ctypes.data if isinstance(a, np.ndarray) else a for a in arguments]
    return ctypes.CFUNCTYPE(*types)(address)(*values)


def test_signatures_are_unchanged():
    exported = {name: capsule_name(c).decode() for name, c in cython_api.__pyx_capi__.items()}
    assert exported == SIGNATURES


def test_log_pmfs_have_the_bits_of_the_array_functions():
    rng = np.random.default_rng(0)
    n = np.r_[np.floor(10 ** rng.uniform(0, 16, 300)), 5, 5, 5, 5]
    p = np.r_[rng.random(300), 0, 1, 2, np.nan]
    k = np.round(n * p * rng.uniform(0.7, 1.3, n.size))
    assert_array_equal(
        [call("binomial_logpmf", *row) for row in zip(k, n, p, strict=True)],
        special.binomial_logpmf(k, n, p),
    )
    assert_array_equal(
        [call("poisson_logpmf", *row) for row in zip(k, n * p, strict=True)],
        special.poisson_logpmf(k, n * p),
    )


@pytest.mark.parametrize("members", [1, 7, 4096, 4097, 13000])
def test_weights_have_the_bits_of_the_array_functions(members):
    likelihood, prior = np.random.default_rng(1).normal(0, 3, (2, members))
    assert call("logsumexp", likelihood, members) == special.logsumexp(likelihood)
    for pointer, values in (None, 0), (prior, prior):
        weights = likelihood.copy()
        evidence = call("posterior_weights", weights, pointer, members, weights)
        expected = backend.posterior_weights(likelihood, values)
        assert_array_equal(weights, expected[0])
        assert evidence == expected[1]


def test_logsumexp_of_nothing():
    assert call("logsumexp", None, 0) == -np.inf


def test_bayes_actions_decides_and_reports_bad_probabilities():
    rng = np.random.default_rng(2)
    inputs = rng.random(3), rng.random((3, 1000, 5)) ** 4, rng.random((6, 5))
    actions = np.empty(1000, np.intp)
    assert call("bayes_actions", *inputs, 3, 1000, 5, 6, actions) == 0
    assert_array_equal(actions, np.einsum("k,ktx,ex->te", *inputs).argmin(1))
    inputs[1][2, 900, 1] = -1e-9
    assert call("bayes_actions", *inputs, 3, 1000, 5, 6, actions) == 1


def test_numba_calls_the_kernels_on_several_threads():
    numba = pytest.importorskip("numba")

    def kernel(name, *types):
        address = numba.extending.get_cython_function_address("cmix.cython_api", name)
        return ctypes.CFUNCTYPE(ctypes.c_double, *types)(address)

    logpmf = kernel("poisson_logpmf", ctypes.c_double, ctypes.c_double)
    logsumexp = kernel("logsumexp", ctypes.c_void_p, ctypes.c_ssize_t)

    @numba.njit(nogil=True)
    def log_evidence(count, means):
        terms = np.empty(means.size)
        for member in range(means.size):
            terms[member] = logpmf(count, means[member])
        return logsumexp(terms.ctypes.data, terms.size)

    counts, means = np.arange(30.0), np.array([0.5, 4, 20])
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda count: log_evidence(count, means), counts))
    expected = scipy.special.logsumexp(scipy.stats.poisson.logpmf(counts[:, None], means), axis=1)
    assert_allclose(found, expected, rtol=1e-13)


def test_a_downstream_package_compiles_and_runs(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "downstream"
    detector = build(shutil.copytree(example, tmp_path / "downstream"), "detector")
    seen, rate, efficiencies = np.array([3.0, 0, 7, 4, 2, 5]), 8, np.array([0.3, 0.5, 0.9])
    particles = np.arange(70)
    estimates, weights, log_evidence = detector.count_particles(
        seen, rate, efficiencies, abs(particles[:, None] - particles)
    )
    # Seen and missed particles are independent Poisson counts.
    joint = scipy.stats.poisson.logpmf(seen[:, None], rate * efficiencies).sum(0) - np.log(3)
    assert_allclose(weights, scipy.special.softmax(joint), rtol=1e-12)
    assert_allclose(log_evidence, scipy.special.logsumexp(joint), rtol=1e-13)
    missed = scipy.stats.poisson.cdf(particles[:, None], rate * (1 - efficiencies)) @ weights
    assert_array_equal(estimates, seen + np.searchsorted(missed, 0.5))
