"""Real measurements.

The peers are plug-ins, which do less work than the mixture, and agree with it only as far as the
data pin the parameters down.
"""

from functools import partial

import numpy as np

import cmix
from benchmarks import count_peers, peers
from benchmarks.harness import Job
from cmix import UNKNOWN

T = 1_000_000


def close(rms):
    def agree(ours, theirs):
        present = ~np.isnan(theirs)
        assert np.sqrt(np.mean((ours - theirs)[present] ** 2)) <= rms

    return agree


def without_gaps(peer, y, se):
    present, estimates = ~np.isnan(y), np.full(y.shape, np.nan)
    estimates[present] = peer(y[present], se[present])
    return estimates


def jobs():
    rng = np.random.default_rng(1)
    se = rng.uniform(0.5, 2, T)
    x = rng.normal(0, 3, T) * (rng.random(T) < 0.2)
    y = x + rng.normal(0, se)
    sparse = cmix.NormalMeans(noise=1, mean=0, sparsity=UNKNOWN)

    def normal(name, y, se, target, method="mixture", rms=2e-3):
        against = "best" if y.size > 1000 else "NumPy"
        both = {
            "NumPy": partial(peers.normal_means_numpy, y, se),
            "Numba": partial(peers.normal_means_numba, y, se),
        }
        if np.isnan(y).any():
            both = {kind: partial(without_gaps, peer.func, y, se) for kind, peer in both.items()}
        call = partial(cmix.denoise, y, sparse, method=method, se=se)
        return Job(f"normal means, {name}", call, both, target=(against, target), agree=close(rms))

    yield normal("T = 1e6, mixture", y, se, 2)
    yield normal("T = 1e6, plug-in", y, se, 2, "plugin")
    yield normal("T = 1e3, mixture", y[:1000], se[:1000], 0.1, rms=0.02)
    yield normal("T = 1e3, plug-in", y[:1000], se[:1000], 1, "plugin")
    yield normal("T = 1e5, mixture", y[:100_000], se[:100_000], 2)
    yield normal("T = 1e6, pure noise", rng.normal(0, se), se, 2, rms=0.01)
    yield normal("T = 1e6, outliers", y + 100 * x * (rng.random(T) < 0.01), se, 2)
    gaps = np.where(np.random.default_rng(2).random(T) < 0.01, np.nan, y)
    yield normal("T = 1e6, 1% missing", gaps, se, 2)
    spread = np.exp(rng.normal(0, 2, T))
    yield normal("T = 1e6, widely spread se", x + rng.normal(0, spread), spread, 2)
    yield Job(
        "95% intervals for the 1e6 normal means",
        lambda: cmix.fit(y, sparse, se=se).posterior(y, se=se).interval(0.95),
        limits={"denoising": partial(cmix.denoise, y, sparse, se=se)},
        target=("denoising", 0.1),
    )

    exposure, trials = rng.uniform(0.5, 5, T), rng.integers(5, 200, T)
    events = rng.poisson(exposure * rng.gamma(2, 2, T))
    successes = rng.binomial(trials, rng.beta(3, 7, T))
    for name, family, counts, column, peer in [
        ("gamma-Poisson", cmix.GammaPoisson(), events, {"exposure": exposure}, "rates"),
        ("beta-binomial", cmix.BetaBinomial(), successes, {"trials": trials}, "proportions"),
    ]:
        both = {
            kind: partial(getattr(count_peers, f"{peer}_{kind.lower()}"), counts, *column.values())
            for kind in ("NumPy", "Numba")
        }
        call = partial(cmix.denoise, counts, family, **column)
        yield Job(f"{name}, T = 1e6, mixture", call, both, target=("best", 2), agree=close(1e-3))

    baseline = {"Numba on the first row": partial(peers.normal_means_numba, y, se)}
    rates = 1 + rng.gamma(4, 2, T) * (rng.random(T) < 0.6)
    harder = {
        "NormalMeans, 3 unknowns": (cmix.NormalMeans(noise=1, sparsity=UNKNOWN), y + 3, {"se": se}),
        "NormalMeans, 4 unknowns": (
            cmix.NormalMeans(noise=UNKNOWN, sparsity=UNKNOWN),
            y + 3,
            {"se": se},
        ),
        "GammaPoisson, 4 unknowns": (
            cmix.GammaPoisson(sparsity=UNKNOWN, background=UNKNOWN),
            rng.poisson(exposure * rates),
            {"exposure": exposure},
        ),
        "Levels, 4 unknowns": (
            cmix.Levels([-1, 0, 2, 4], noise=UNKNOWN),
            rng.choice([-1, 0, 2, 4], T) + rng.normal(0, se / 2),
            {"se": se},
        ),
    }
    for name, (family, readings, columns) in harder.items():
        for size, label in ((10, "10"), (1000, "1e3"), (T, "1e6")):
            some = {key: column[:size] for key, column in columns.items()}
            call = partial(cmix.denoise, readings[:size], family, **some)
            yield Job(f"{name}, T = {label}", call, limits=baseline, target=(*baseline, 1 / 30))
