"""Dask, scikit-learn and cimport."""

import importlib
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
from scipy import special, stats

import cmix
from benchmarks.harness import Job

DOWNSTREAM = Path(__file__).parents[2] / "examples" / "downstream"


def particles_numpy(seen, rate, efficiencies, loss):
    """The downstream example's job."""
    x = np.arange(loss.shape[1])
    log_joint = stats.poisson.logpmf(x, rate) + stats.binom.logpmf(
        seen[:, None], x, efficiencies[:, None, None]
    )
    log_reading = special.logsumexp(log_joint, axis=2, keepdims=True)
    weights = special.softmax(log_reading.sum(axis=(1, 2)))
    return (np.tensordot(weights, np.exp(log_joint - log_reading), 1) @ loss.T).argmin(axis=1)


def dask_alone(chunked):
    """The same two passes with no work in them: a read of each chunk, and then a copy of each."""
    chunked.map_blocks(lambda block: block.max(keepdims=True), chunks=(1,), meta=chunked).compute()
    return chunked.map_blocks(np.copy, meta=chunked).compute()


def jobs():
    rng = np.random.default_rng(6)
    family, y = cmix.paper.example3(), rng.poisson(4.5, 10_000_000)
    median = partial(cmix.denoise, family=family, loss="absolute")
    chunked, table = da.from_array(y, chunks=2_500_000), y.reshape(-1, 10)
    denoiser = cmix.sklearn.Denoiser(family, "absolute").fit(table)
    for name, call, bare in [
        ("Dask, 4 chunks, T = 1e7", lambda: median(chunked).compute(), partial(median, y)),
        (
            "scikit-learn, fit_transform, 10 columns of 1e6",
            partial(denoiser.fit_transform, table),
            partial(median, table, axis=0),
        ),
        (
            "scikit-learn, transform, 10 columns of 1e6",
            partial(denoiser.transform, table),
            partial(denoiser.fit_.denoise, table, "absolute"),
        ),
    ]:
        yield Job(name, call, {"bare": bare}, target=("bare", 1 / 1.1), rounds=3)
    yield Job(
        "Dask, 4 chunks, T = 1e7, against its own limit",
        lambda: median(chunked).compute(),
        limits={"two empty passes": partial(dask_alone, chunked)},
        target=("two empty passes", 1 / 1.25),
        rounds=3,
    )

    rows = da.from_array(y.reshape(100, -1), chunks=(25, -1))
    yield Job(
        "Dask, 4 chunks of whole rows, T = 1e7, against its own limit",
        lambda: median(rows, axis=1).compute(),
        limits={"one empty pass": lambda: rows.map_blocks(np.copy, meta=rows).compute()},
        target=("one empty pass", 1 / 1.25),
        rounds=3,
    )

    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(DOWNSTREAM, folder, dirs_exist_ok=True)
        build = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
        subprocess.run(build, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        sys.path.append(folder)
        detector = importlib.import_module("detector")
        loss = np.abs(np.arange(30.0) - np.arange(30.0)[:, None])
        arguments = 1.0 * rng.poisson(3, 10_000), 6.0, np.array([0.3, 0.5, 0.7]), loss
        yield Job(
            "cimport, the downstream example, T = 1e4",
            lambda: detector.count_particles(*arguments)[0],
            {"NumPy": partial(particles_numpy, *arguments)},
            target=("NumPy", 1),
        )
