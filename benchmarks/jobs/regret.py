"""Monte Carlo regret, 3,000 runs unless stated."""

import math
import warnings
from functools import partial

import numpy as np
from scipy import stats

import cmix
from benchmarks import peers, regret_peers
from benchmarks.harness import Job

SIGNAL, BACKGROUND = 2 * peers.SIGNAL_UNIT, 3 * peers.BACKGROUND_UNIT
RUNS = 3000
SECONDS = 0.1


def simulate(family, truth, length, loss, runs=RUNS, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*too few runs")
        return cmix.regret.simulate(
            family, truth, length, loss, runs=runs, progress=False, **options
        )


def agree(exact, curve, peer):
    """Both are near the exact regret, and cmix's standard error is no larger."""
    mean, stderr = peer
    # A rare sequence has a regret of order 1, and one may be present or absent by chance.
    slack = 3 / RUNS if exact < 1 / RUNS else 0
    assert abs(curve.mean.item() - exact) <= 5 * curve.stderr.item() + slack
    assert abs(mean - exact) <= 5 * stderr + slack
    assert curve.stderr.item() <= stderr + slack


def near(curve, peer):
    """Two estimates of one mean."""
    assert abs(curve.mean.item() - peer[0]) <= 5 * math.hypot(curve.stderr.item(), peer[1]) + 1e-12


def against_numpy(name, call, peer, ratio, agree=near):
    return Job(name, call, {"NumPy": peer}, target=("NumPy", ratio), agree=agree)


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
    for name, length, runs, ratio in [
        ("1e3", 10**3, RUNS, 1),
        ("1e4, a million runs", 10**4, 10**6, 1),
        ("1e5", 10**5, RUNS, 2),
    ]:
        peer = partial(regret_peers.simulate_by_sums, SIGNAL, BACKGROUND, length, runs)
        call = partial(poisson, length, runs=runs)
        yield against_numpy(f"Example 3, by sums, T = {name}", call, peer, ratio)
    yield against_numpy(
        "Example 3, T = 1e4, a callable method, 300 runs",
        partial(simulate, family, truth, 10**4, "squared", 300, method=lambda y: y / 2),
        partial(regret_peers.halving, SIGNAL, BACKGROUND, 10**4, 300),
        1,
    )
    yield from other_families()
    yield from without_runs(family, truth)


def other_families():
    tables = np.random.default_rng(0).dirichlet(np.full(16, 30), 100).reshape(-1, 4, 4)
    finite = cmix.Finite(tables)
    yield against_numpy(
        "4 letters, 100 members, T = 1e3",
        partial(simulate, finite, finite.given(member=0), 1000, "zero_one"),
        partial(regret_peers.simulate_letters, tables, 1000, RUNS),
        1,
    )
    normal = cmix.NormalMeans(noise=1, mean=stats.norm(0, 2), scale=math.sqrt(2))
    yield against_numpy(
        "normal means, one continuous parameter, T = 1e3, 300 runs",
        partial(simulate, normal, normal.given(mean=1), 1000, "squared", 300),
        partial(regret_peers.simulate_normal_mean, 1000, 300),
        1,
    )
    yield against_numpy(
        "gamma-Poisson, two continuous parameters, T = 1e8, 300 runs",
        partial(simulate, cmix.GammaPoisson(), cmix.GammaPoisson(2, 3), 10**8, "squared", 300),
        partial(regret_peers.simulate_gamma_poisson, 2, 3, 10**8, 300),
        2,
    )


def without_runs(family, truth):
    regret, close = cmix.regret, partial(np.testing.assert_allclose, rtol=1e-5)

    def two_bounds():
        bounds = regret.bounds(family, truth, 10**3, "self_information")
        return np.r_[bounds["theorem1"], bounds["bound_b"]]

    levels = cmix.Levels([-1, 1], noise=cmix.UNKNOWN)
    curves = [simulate(family, truth, [10, 100], "squared", 20, rng=seed) for seed in range(100)]
    for name, call, peer in [
        (
            "exact, Example 3, T = 1e4",
            lambda: regret.exact(family, truth, 10**4, "absolute").mean,
            partial(regret_peers.exact_by_sums, SIGNAL, BACKGROUND, 10**4),
        ),
        (
            "bounds, Example 3, T = 1e3",
            two_bounds,
            partial(regret_peers.bounds_by_sums, SIGNAL, BACKGROUND, 10**3),
        ),
        (
            "limit, two levels",
            partial(regret.limit, levels, levels.given(noise=1, probabilities=[0.5, 0.5])),
            regret_peers.limit_of_two_levels,
        ),
        (
            "merge, 100 curves",
            lambda: ((curve := regret.merge(curves)).mean, curve.stderr),
            partial(regret_peers.merge, curves),
        ),
    ]:
        yield against_numpy(name, call, peer, 1, close)
