"""Monte Carlo regret, 3,000 runs unless stated."""

import math
import warnings
from functools import partial

from scipy import stats

import cmix
from benchmarks import peers
from benchmarks.harness import Job

SIGNAL, BACKGROUND = 2 * peers.SIGNAL_UNIT, 3 * peers.BACKGROUND_UNIT
RUNS = 3000


def simulate(family, truth, length, loss, runs=RUNS):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*too few runs")
        return cmix.regret.simulate(family, truth, length, loss, runs=runs, progress=False)


def agree(exact, curve, peer):
    """Both are near the exact regret, and cmix's standard error is no larger."""
    mean, stderr = peer
    # A rare sequence has a regret of order 1, and one may be present or absent by chance.
    slack = 3 / RUNS if exact < 1 / RUNS else 0
    assert abs(curve.mean.item() - exact) <= 5 * curve.stderr.item() + slack
    assert abs(mean - exact) <= 5 * stderr + slack
    assert curve.stderr.item() <= stderr + slack


def jobs():
    family = cmix.paper.example3()
    truth = family.given(signal=SIGNAL, background=BACKGROUND)
    poisson = partial(simulate, family, truth, loss="absolute")
    for name, length, target in [("10", 10, 2), ("1e4", 10**4, 100)]:
        study = SIGNAL, BACKGROUND, length, RUNS
        yield Job(
            f"Example 3, T = {name}",
            partial(poisson, length),
            {
                "NumPy": partial(peers.regret_numpy, *study),
                "Numba": partial(peers.regret_numba, *study),
            },
            target=("Numba", target),
            agree=partial(agree, cmix.regret.exact(family, truth, length, "absolute").mean.item()),
        )
    yield Job(
        "Example 3, T = 1e8",
        partial(poisson, 10**8),
        limits={"cmix at T = 1e4": partial(poisson, 10**4)},
        target=("cmix at T = 1e4", 1 / 3),
    )
    yield Job("Example 3, T = 1e4, a million runs", partial(poisson, 10**4, runs=10**6))
    yield Job(
        "Example 3, T = 1e4, exact", partial(cmix.regret.exact, family, truth, 10**4, "absolute")
    )

    normal = cmix.NormalMeans(noise=1, mean=stats.norm(0, 2), scale=math.sqrt(2))
    yield Job(
        "normal means, one continuous parameter, T = 100",
        partial(simulate, normal, normal.given(mean=1), 100, "squared"),
    )
    yield Job(
        "gamma-Poisson, two continuous parameters, T = 1e8, 300 runs",
        partial(simulate, cmix.GammaPoisson(), cmix.GammaPoisson(2, 3), 10**8, "squared", 300),
    )
