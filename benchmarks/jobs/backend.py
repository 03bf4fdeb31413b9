"""The back end, on 1e7 values unless stated."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax, xlog1py, xlogy

from benchmarks.harness import Job
from cmix import backend, special
from cmix._typing import Array

SIZE = 10**7
SECONDS = 0.1


def poisson_formula(k: Array, mean: Array) -> Array:
    return xlogy(k, mean) - mean - gammaln(k + 1)


def binomial_formula(k: Array, n: Array, p: Array) -> Array:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1) + xlogy(k, p) + xlog1py(n - k, -p)


def log_pmf_jobs(rng: np.random.Generator) -> Iterator[Job]:
    mean, p, n = rng.gamma(3, 3, SIZE), rng.uniform(0.01, 0.99, SIZE), rng.integers(1, 50, SIZE)
    for ours, law, formula, arguments in [
        (special.poisson_logpmf, stats.poisson, poisson_formula, (rng.poisson(mean), mean)),
        (special.binomial_logpmf, stats.binom, binomial_formula, (rng.binomial(n, p), n, p)),
    ]:
        for name, peer, ratio in ("scipy.stats", law.logpmf, 5), ("formula", formula, 2):
            yield Job(
                f"{ours.__name__} against {name}",
                partial(ours, *arguments),
                {name: partial(peer, *arguments)},
                target=(name, ratio),
            )


def other_log_pmf_jobs(rng: np.random.Generator) -> Iterator[Job]:
    """Short input, and other types and strides."""
    mean, p = rng.gamma(3, 3, SIZE // 10), rng.uniform(0.01, 0.99, 1000)
    k, n = rng.poisson(mean), rng.integers(1, 50, 1000)
    poisson = special.poisson_logpmf, poisson_formula
    for name, ours, formula, arguments in [
        ("scalars", *poisson, (3, 2.5)),
        ("1e3 values", *poisson, (k[:1000], mean[:1000])),
        ("1e3 values", special.binomial_logpmf, binomial_formula, (rng.binomial(n, p), n, p)),
        ("1e3 values", special.log_poisson, poisson_formula, (mean[:1000], mean[1000:2000])),
        ("1e3 values", special.log_rising, rising_formula, (mean[:1000], 2 + k[:1000])),
        ("1e6 values", special.log_rising, rising_formula, (mean, 2 + k)),
        ("1e6 bytes, one mean", special.poisson_logpmf, poisson_table, (k.astype("B"), 4.5)),
        ("1e6 counts, one mean", special.poisson_logpmf, poisson_table, (k, 4.5)),
        ("1e6 float32", *poisson, (k.astype("f"), mean.astype("f"))),
        ("5e5 values, strided", *poisson, (k[::2], mean[::2])),
        ("1e3 counts by 1e3 means", special.poisson_logpmf, poisson_outer, (k[:1000, None], p)),
    ]:
        yield Job(
            f"{ours.__name__}, {name}",
            partial(ours, *arguments),
            {"formula": partial(formula, *arguments)},
            target=("formula", 2 if np.broadcast(*arguments).size > 1000 else 1),
            agree=partial(assert_allclose, rtol=1e-4 if "float32" in name else 1e-9),
        )


def poisson_table(k: Array, mean: float) -> Array:
    return poisson_formula(np.arange(k.max() + 1.0), mean).take(k)


def poisson_outer(k: Array, mean: Array) -> Array:
    return k * np.log(mean) - mean - gammaln(k + 1)


def rising_formula(a: Array, k: Array) -> Array:
    return gammaln(a + k) - gammaln(a) - k * np.log(a)


def numpy_logsumexp(a: Array, axis: int | None) -> Array:
    peak = a.max(axis, keepdims=True)
    return np.log(np.exp(a - peak).sum(axis)) + peak.squeeze(axis)


def scipy_weights(log_likelihood: Array, log_prior: Array) -> Array:
    """Gives no evidence, which would cost SciPy a second call."""
    return softmax(log_likelihood + log_prior, axis=-1)


def weights_jobs(rng: np.random.Generator) -> Iterator[Job]:
    values = rng.normal(-100, 10, SIZE)
    table = values.reshape(1000, -1)
    for name, a, axis in ("all", values, None), ("rows", table, 1), ("columns", table, 0):
        yield Job(
            f"logsumexp over {name}",
            partial(special.logsumexp, a, axis),
            {"SciPy": partial(logsumexp, a, axis)},
            target=("SciPy", 3),
        )
    some = values[: SIZE // 10]
    for name, a, axis in [
        ("1e3 values", values[:1000], None),
        ("50 rows of 20", values[:1000].reshape(50, 20), 1),
        ("5e5 rows of 2", some.reshape(-1, 2), 1),
        ("2 columns of 5e5", some.reshape(-1, 2), 0),
        ("20 columns of 5e4", some.reshape(-1, 20), 0),
        ("1e7 float32", values.astype("f"), None),
        ("5e6 values, strided", values[::2], None),
    ]:
        yield Job(
            f"logsumexp, {name}",
            partial(special.logsumexp, a, axis),
            {"NumPy": partial(numpy_logsumexp, a, axis)},
            target=("NumPy", 2 if a.size > 1000 else 1),
            agree=partial(assert_allclose, rtol=1e-5 if "float32" in name else 1e-9),
        )
    for name, likelihoods, ratio in [
        *((f"{members:,} members", values.reshape(-1, members), 3) for members in (10, 1000, SIZE)),
        ("1e3 values", values[:1000], 1),
        ("5e5 rows of 2", some.reshape(-1, 2), 2),
        ("1e4 rows of 256, float32", values[:2_560_000].astype("f").reshape(-1, 256), 2),
        ("5e4 rows of 20, Fortran order", some.reshape(20, -1).T, 2),
    ]:
        arguments = likelihoods, np.log(rng.dirichlet(np.ones(likelihoods.shape[-1])))
        yield Job(
            f"posterior_weights, {name}",
            partial(backend.posterior_weights, *arguments),
            {"softmax": partial(scipy_weights, *arguments)},
            target=("softmax", ratio),
            agree=lambda ours, theirs: assert_allclose(ours[0], theirs, rtol=1e-9),
        )


def matmul_actions(weights: Array, conditionals: Array, loss: Array) -> Array:
    mixed = weights @ conditionals.reshape(len(weights), -1)
    return (mixed.reshape(conditionals.shape[1:]) @ loss.T).argmin(axis=1)


def einsum_actions(weights: Array, conditionals: Array, loss: Array) -> Array:
    return np.einsum("k,ktx,ex->te", weights, conditionals, loss, optimize=True).argmin(axis=1)


def actions_jobs(rng: np.random.Generator) -> Iterator[Job]:
    shapes = [(2, 2), (4, 50), (10, 4), (100, 10), (4, 20), (4, 256)]
    cases = [(*shape, SIZE // (shape[0] * shape[1]), "d") for shape in shapes]
    cases += [(3, 2, 1000, "d"), (3, 20, 1000, "d"), (3, 256, 1000, "d"), (10, 4, 10**5, "f")]
    for members, letters, positions, kind in cases:
        conditionals = rng.dirichlet(np.ones(letters), (members, positions)).astype(kind)
        arguments = rng.dirichlet(np.ones(members)), conditionals, 1 - np.eye(letters)
        flat = conditionals.ravel()
        yield Job(
            f"bayes_actions, {members} members, {letters} letters, T = {positions:,}, {flat.dtype}",
            partial(backend.bayes_actions, *arguments),
            {
                "matmul": partial(matmul_actions, *arguments),
                "einsum": partial(einsum_actions, *arguments),
            },
            limits={"one read": partial(np.dot, flat, flat)},
            target=("goal", 2) if positions > 1000 else ("best", 1),
            agree=assert_array_equal,
        )


def start(program: str) -> None:
    # Installed packages have their bytecode, so the checkout must be allowed to keep its own.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


def jobs() -> Iterator[Job]:
    rng = np.random.default_rng(0)
    yield from log_pmf_jobs(rng)
    yield from other_log_pmf_jobs(rng)
    yield from weights_jobs(rng)
    yield from actions_jobs(rng)
    first_call = "cmix.denoise([1, 5], cmix.PoissonBackground(cmix.Multiples(1), 2))"
    for name, program in ("", ""), (", then denoise once", first_call):
        yield Job(
            f"start Python and import cmix{name}",
            partial(start, f"import cmix; {program}"),
            limits={"import numpy": partial(start, "import numpy")},
            target=("import numpy", 1 / 1.5),
        )
