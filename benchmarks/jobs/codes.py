"""Code lengths and model selection."""

from functools import partial

import numpy as np

from benchmarks import code_peers, peers
from benchmarks.harness import Job
from cmix import codes


def select(rows):
    chosen = codes.select(rows, [codes.Poisson(), codes.Geometric()], axis=1)
    return chosen.lengths, chosen.index


def same_choices(ours, theirs):
    np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-9)
    np.testing.assert_array_equal(ours[1], theirs[1])


def jobs():
    rng = np.random.default_rng(0)
    rows = rng.poisson(4, (1_000_000, 20))
    x = rows.ravel()[:10_000_000]
    yield Job(
        "prequential Poisson length, n = 1e7",
        partial(codes.length, x, codes.Poisson(), codes.Prequential()),
        {
            "NumPy": partial(peers.prequential_numpy, x),
            "Numba": partial(peers.prequential_numba, x),
        },
        target=("Numba", 3),
    )
    wide, bits = rng.geometric(0.2, x.size) - 1, rng.integers(0, 2, x.size)
    for name, data, model, code in [
        ("Bayes Poisson", x, codes.Poisson(), codes.Bayes()),
        ("Bayes geometric", wide, codes.Geometric(), codes.Bayes()),
        ("NML Poisson", x, codes.Poisson(), codes.NML((0, 100))),
        ("NML Bernoulli", bits, codes.Bernoulli(), codes.NML()),
        ("NML categorical", x % 10, codes.Categorical(10), codes.NML()),
    ]:
        call = partial(codes.length, data, model, code)
        yield Job(f"{name} length, n = 1e7", call, limits={"sum": data.sum}, target=("sum", 0.5))
    waits = rng.exponential(size=x.size)
    call = partial(codes.length, waits, codes.Exponential())
    yield Job("Bayes exponential length, n = 1e7", call, limits={"sum": waits.sum})
    yield Job(
        "select, 1e6 rows of 20",
        partial(select, rows),
        {
            "NumPy": partial(code_peers.select_numpy, rows),
            "Numba": partial(code_peers.select_numba, rows),
        },
        {"sum": rows.sum},
        ("best", 2),
        same_choices,
    )
