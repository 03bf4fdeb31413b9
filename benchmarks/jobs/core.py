"""Long inputs, code lengths, regret and the back end: speeds that no change may lose."""

import os
import subprocess
import sys
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special, stats

import cmix
from benchmarks import peers
from benchmarks.harness import Job, close, within

SIGNAL, BACKGROUND = 2 * peers.SIGNAL_UNIT, 3 * peers.BACKGROUND_UNIT
RUNS = 3000


def race(name, call, y, target, **others):
    """A job in which every contender takes the readings alone."""
    return Job(name, partial(call, y), {k: partial(peer, y) for k, peer in others.items()}, target)


def counts(rng):
    y = rng.poisson(SIGNAL + BACKGROUND, 30_000_000)
    median = partial(cmix.denoise, family=cmix.paper.example3(), loss="absolute")
    numpy, numba = peers.poisson_numpy, peers.poisson_numba
    yield race("Poisson, T = 1e3", median, y[:1000], 2, NumPy=numpy)
    yield race("Poisson, 3e7 bytes", median, y.astype(np.uint8), 3, Numba=numba)
    copy = {"Numba copy": partial(peers.threaded_copy, y)}
    yield Job(
        "Poisson, 3e7 int64", partial(median, y), copy, within(1.25), reference=partial(numba, y)
    )
    rows, by_row = y[:1_000_000].reshape(5000, 200), partial(median, axis=1)
    yield race("Poisson, 5,000 rows of 200", by_row, rows, 20, Numba=peers.poisson_rows_numba)

    some = y[:10_000_000]
    for name, form, plain in [
        ("int16", some.astype(np.int16), numpy),
        ("float32", some.astype(np.float32), peers.poisson_floats_numpy),
        ("int64, strided", y[:20_000_000:2], numpy),
    ]:
        job = race(f"Poisson, 1e7 {name}", median, form, 2, NumPy=plain, Numba=numba)
        yield replace(job, kind="forms of counts")
        if form.itemsize > 2:  # half of Numba's time may be less than memory allows
            copy = {"Numba copy": partial(peers.threaded_copy, form)}
            ours, label = partial(median, form), f"Poisson, 1e7 {name}"
            exact = partial(numba, form)
            yield Job(
                label + ", beside a copy",
                ours,
                copy,
                within(1.25),
                reference=exact,
                kind="such forms",
            )
    yield race(
        "Poisson, 10 columns of 1e6",
        partial(median, axis=0),
        some.reshape(-1, 10),
        2,
        NumPy=lambda table: peers.poisson_rows_numpy(table.T).T,
        Numba=lambda table: peers.poisson_rows_numba(table.T).T,
    )
    length = partial(cmix.codes.length, model=cmix.codes.Poisson(), code=cmix.codes.Prequential())
    yield race("prequential length, 1e7 counts", length, some, 3, Numba=peers.prequential_numba)


def letters(rng):
    for name, size, members, length, target in [
        ("4 letters, 1,000 members, 3e7 bytes", 4, 1000, 30_000_000, 3),
        ("100 letters, 100 members, 1e7 bytes", 100, 100, 10_000_000, 2),
    ]:
        tables = rng.dirichlet(np.ones(size**2), members).reshape(members, size, size)
        yield race(
            name,
            partial(cmix.denoise, family=cmix.Finite(tables)),
            rng.choice(size, length, p=tables[0].sum(axis=0)).astype(np.uint8),
            target,
            NumPy=partial(peers.finite_numpy, tables=tables),
            Numba=partial(peers.finite_numba, tables=tables),
        )


def normal_means(rng):
    """The peers are plug-ins, which do less work and agree as far as the data fix the unknowns."""
    se = rng.uniform(0.5, 2, 1_000_000)
    family = cmix.NormalMeans(noise=1, mean=0, sparsity=cmix.UNKNOWN)
    for name, effects, target in [
        ("sparse normal means, T = 1e6", rng.normal(0, 3, se.size), 2.5),
        ("sparse normal means with t₃ tails, T = 1e6", 3 * rng.standard_t(3, se.size), 2),
    ]:
        y = effects * (rng.random(se.size) < 0.2) + rng.normal(0, se)
        plug_ins = {
            "NumPy": partial(peers.normal_means_numpy, y, se),
            "Numba": partial(peers.normal_means_numba, y, se),
        }
        yield Job(name, partial(cmix.denoise, y, family, se=se), plug_ins, target, close(2e-3))


def regret():
    family = cmix.paper.example3()
    truth = family.given(signal=SIGNAL, background=BACKGROUND)

    def agree(length, curve, peer, ratio=1):
        """Both are near the exact regret, and cmix's standard error is at most `ratio` theirs."""
        exact = cmix.regret.exact(family, truth, length, "absolute").mean.item()
        mean, stderr = peer
        # A rare sequence has a regret of order 1, and one may be present or absent by chance.
        slack = 3 / RUNS if exact < 1 / RUNS else 0
        assert abs(curve.mean.item() - exact) <= 5 * curve.stderr.item() + slack
        assert abs(mean - exact) <= 5 * stderr + slack
        assert curve.stderr.item() <= ratio * stderr + slack

    warnings.filterwarnings("ignore", ".*too few runs")
    simulate = partial(cmix.regret.simulate, family, truth, runs=RUNS, rng=0, progress=False)
    for label, length, target in ("10", 10, 5), ("1e4", 10_000, 100):
        name, study = f"Poisson regret, {RUNS:,} runs of T = {label}", (SIGNAL, BACKGROUND, length)
        ours = partial(simulate, length, "absolute")
        whole = {"Numba, whole sequences": partial(peers.regret_numba, *study, RUNS)}
        yield Job(name, ours, whole, target, partial(agree, length))
        sums = {"NumPy, sums": partial(peers.regret_numpy, *study, RUNS)}
        yield Job(f"{name}, by their sums", ours, sums, 2, partial(agree, length, ratio=1.1))
    yield Job(
        "Poisson regret, 1e6 runs of T = 1e3, by their sums",
        partial(simulate, 1000, "absolute", runs=10**6),
        {"NumPy, sums": partial(peers.regret_numpy, SIGNAL, BACKGROUND, 1000, 10**6)},
        2,
        partial(agree, 1000, ratio=1.1),
    )


def back_end(rng):
    size = 10_000_000
    mean, p, n = rng.gamma(3, 3, size), rng.uniform(0.01, 0.99, size), rng.integers(1, 50, size)
    for ours, theirs, arguments, target in [
        (cmix.special.poisson_logpmf, stats.poisson.logpmf, (rng.poisson(mean), mean), 5),
        (cmix.special.binomial_logpmf, stats.binom.logpmf, (rng.binomial(n, p), n, p), 5),
        (cmix.special.logsumexp, special.logsumexp, (rng.normal(-100, 10, size),), 3),
    ]:
        scipy = {"SciPy": partial(theirs, *arguments)}
        name = f"`{ours.__name__}`, 1e7 values"
        yield Job(name, partial(ours, *arguments), scipy, target, kind="special functions")


def start_python(program):
    # Installed packages have their bytecode, so a checkout must be allowed to keep its own.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    return subprocess.check_call([sys.executable, "-c", program], env=environment)


def jobs():
    rng = np.random.default_rng(0)
    yield from counts(rng)
    yield from letters(rng)
    yield from normal_means(rng)
    yield from regret()
    yield from back_end(rng)
    numpy = {"`import numpy`": partial(start_python, "import numpy")}
    yield Job("`import cmix`", partial(start_python, "import cmix"), numpy, within(1.5))
