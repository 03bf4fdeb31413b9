"""Counts and letters."""

from functools import partial

import numpy as np

import cmix
from benchmarks import peers
from benchmarks.harness import Job


def jobs():
    rng = np.random.default_rng(0)
    family = cmix.paper.example3()
    y = rng.poisson(2 * peers.SIGNAL_UNIT + 3 * peers.BACKGROUND_UNIT, 30_000_000)
    tables = rng.dirichlet(np.ones(16), 1000).reshape(1000, 4, 4)
    letters = rng.choice(4, y.size, p=tables[0].sum(axis=0)).astype(np.uint8)
    rows = y[:1_000_000].reshape(5000, 200)

    def job(name, target, call, peer, y, *more):
        return Job(
            name,
            partial(call, y),
            {kind: partial(getattr(peers, f"{peer}_{kind.lower()}"), y, *more) for kind in KINDS},
            {"copy": partial(peers.threaded_copy, y)},
            target,
        )

    median = partial(cmix.denoise, family=family, loss="absolute")
    yield job("Poisson, T = 1e3", ("NumPy", 2), median, "poisson", y[:1000])
    yield job("Poisson, T = 3e7, int64", ("copy", 0.8), median, "poisson", y)
    yield job("Poisson, T = 3e7, uint8", ("Numba", 2.5), median, "poisson", y.astype(np.uint8))
    by_row = partial(median, axis=1)
    yield job("Poisson, 5,000 rows of 200", ("Numba", 4), by_row, "poisson_rows", rows)
    mode = partial(cmix.denoise, family=cmix.Finite(tables))
    yield job(
        "finite, 1,000 members, T = 3e7, uint8", ("Numba", 3), mode, "finite", letters, tables
    )


KINDS = ("NumPy", "Numba")
