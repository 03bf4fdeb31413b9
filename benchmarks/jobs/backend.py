"""The back end, on 1e7 values."""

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
    for members in 10, 1000, SIZE:
        arguments = values.reshape(-1, members), np.log(rng.dirichlet(np.ones(members)))
        yield Job(
            f"posterior_weights, {members:,} members",
            partial(backend.posterior_weights, *arguments),
            {"softmax": partial(scipy_weights, *arguments)},
            target=("softmax", 3),
            agree=lambda ours, theirs: assert_allclose(ours[0], theirs, rtol=1e-9),
        )


def matmul_actions(weights: Array, conditionals: Array, loss: Array) -> Array:
    mixed = weights @ conditionals.reshape(len(weights), -1)
    return (mixed.reshape(conditionals.shape[1:]) @ loss.T).argmin(axis=1)


def einsum_actions(weights: Array, conditionals: Array, loss: Array) -> Array:
    return np.einsum("k,ktx,ex->te", weights, conditionals, loss, optimize=True).argmin(axis=1)


def actions_jobs(rng: np.random.Generator) -> Iterator[Job]:
    for members, letters in (2, 2), (4, 50), (10, 4), (100, 10):
        arguments = (
            rng.dirichlet(np.ones(members)),
            rng.dirichlet(np.ones(letters), (members, SIZE // (members * letters))),
            1 - np.eye(letters),
        )
        flat = arguments[1].ravel()
        yield Job(
            f"bayes_actions, {members} members, {letters} letters",
            partial(backend.bayes_actions, *arguments),
            {
                "matmul": partial(matmul_actions, *arguments),
                "einsum": partial(einsum_actions, *arguments),
            },
            limits={"one read": partial(np.dot, flat, flat)},
            target=("best", 2),
            agree=assert_array_equal,
        )


def start_and_import(module: str) -> None:
    # Installed packages have their bytecode, so the checkout must be allowed to keep its own.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    subprocess.run([sys.executable, "-c", f"import {module}"], env=environment, check=True)


def jobs() -> Iterator[Job]:
    rng = np.random.default_rng(0)
    yield from log_pmf_jobs(rng)
    yield from weights_jobs(rng)
    yield from actions_jobs(rng)
    yield Job(
        "start Python and import cmix",
        partial(start_and_import, "cmix"),
        limits={"import numpy": partial(start_and_import, "numpy")},
        target=("import numpy", 1 / 1.5),
    )
