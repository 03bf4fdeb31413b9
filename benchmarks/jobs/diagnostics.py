"""Diagnostics, beside the work that they diagnose."""

from functools import partial

import numpy as np
from scipy import stats

import cmix
from benchmarks.harness import Job


def jobs():
    rng = np.random.default_rng(0)

    def diagnosis(name, y, family, loss=None, **columns):
        fit = cmix.fit(y, family, **columns)
        limits = {"denoise": partial(cmix.denoise, y, family, loss, **columns)}
        return Job(f"diagnose, {name}", partial(fit.diagnose, loss), limits=limits)

    counts = rng.poisson(2 + 3 * (2 / 3) ** 0.5, 10**7)
    example3, truncated = cmix.paper.example3(), cmix.TruncatedAbsolute(5)
    yield diagnosis("Poisson, T = 1e2", counts[:100], example3, truncated)
    yield diagnosis("Poisson, T = 1e7", counts, example3, truncated)
    sparse = cmix.NormalMeans(noise=1, mean=0, sparsity=cmix.UNKNOWN)
    for power in (3, 6):
        se = rng.uniform(0.5, 2, 10**power)
        y = sparse.given(scale=2, sparsity=0.8).sample(se.size, rng, se=se)[1]
        yield diagnosis(f"normal means, T = 1e{power}", y, sparse, se=se)

    tables = rng.dirichlet(np.ones(16), 5000).reshape(-1, 4, 4)
    finite = cmix.Finite(tables)
    yield Job(
        "closest rivals among 5,000 members",
        lambda: [rival["member"] for rival in cmix.check_consistency(finite).rivals],
        {"NumPy": partial(closest_pair, tables)},
        agree=np.testing.assert_array_equal,
    )
    four = cmix.GammaPoisson(sparsity=cmix.UNKNOWN, background=stats.expon())
    yield Job("check_consistency, four continuous unknowns", partial(cmix.check_consistency, four))


def closest_pair(tables):
    roots = np.sqrt(tables.sum(axis=1))
    overlaps = roots @ roots.T
    np.fill_diagonal(overlaps, 0)
    return sorted(np.unravel_index(overlaps.argmax(), overlaps.shape))
