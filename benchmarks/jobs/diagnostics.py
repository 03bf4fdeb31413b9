"""Diagnostics, beside the work that they diagnose."""

from functools import partial

import numpy as np
from scipy import stats

import cmix
from benchmarks import diagnostic_peers as peers
from benchmarks.harness import Job

SECONDS = 0.1


def same_regrets(tolerance, diagnosis, peer):
    ours = diagnosis.expected_regret, diagnosis.regret_bound
    np.testing.assert_allclose(ours, peer[:2], tolerance, atol=1e-9)


def diagnosis_job(name, peer, tolerance, y, family, loss=None, **columns):
    fit = cmix.fit(y, family, **columns)
    return Job(
        f"diagnose, {name}, T = 1e{np.log10(y.size):.0f}",
        partial(fit.diagnose, loss),
        {"NumPy": partial(peer, fit)},
        {"denoise": partial(cmix.denoise, y, family, loss, **columns)},
        ("NumPy", 2 if y.size >= 10**5 else 1),
        partial(same_regrets, tolerance),
    )


def jobs():
    rng = np.random.default_rng(0)
    counts = rng.poisson(2 + 3 * (2 / 3) ** 0.5, 10**7)
    example3, truncated = cmix.paper.example3(), cmix.TruncatedAbsolute(5)
    for y in counts[:1000], counts:
        histogram = np.bincount(y, minlength=30)

        def from_histogram(_, histogram=histogram):
            return peers.diagnose_counts(histogram, 5)

        yield diagnosis_job("Poisson", from_histogram, 1e-6, y, example3, truncated)

    sparse = cmix.NormalMeans(noise=1, mean=0, sparsity=cmix.UNKNOWN)
    for size in 10**3, 10**6:
        se = rng.uniform(0.5, 2, size)
        y = sparse.given(scale=2, sparsity=0.8).sample(size, rng, se=se)[1]

        def from_nodes(fit, y=y, se=se):
            return peers.diagnose_normal_means(y, se, fit.members, fit.weights, fit.log_evidence)

        yield diagnosis_job("normal means", from_nodes, 0.4, y, sparse, se=se)

    tables = rng.dirichlet(np.ones(16), 5000).reshape(-1, 4, 4)
    finite = cmix.Finite(tables)
    yield Job(
        "closest rivals among 5,000 members",
        lambda: [rival["member"] for rival in cmix.check_consistency(finite).rivals],
        {"NumPy": partial(peers.closest_pair, tables)},
        target=("NumPy", 1),
        agree=np.testing.assert_array_equal,
    )
    four = cmix.GammaPoisson(sparsity=cmix.UNKNOWN, background=stats.expon())
    yield Job(
        "check_consistency, four continuous unknowns",
        lambda: bool(cmix.check_consistency(four)),
        {"NumPy": peers.four_unknowns_are_identified},
        target=("NumPy", 1),
        agree=np.testing.assert_equal,
    )
