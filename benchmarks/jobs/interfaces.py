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


def jobs():
    rng = np.random.default_rng(6)
    family, y = cmix.paper.example3(), rng.poisson(4.5, 10_000_000)
    median = partial(cmix.denoise, family=family, loss="absolute")
    chunked, table, within = (
        da.from_array(y, chunks=2_500_000),
        y.reshape(-1, 10),
        ("bare", 1 / 1.1),
    )
    bare = {"bare": partial(median, y)}
    yield Job("Dask, 4 chunks, T = 1e7", lambda: median(chunked).compute(), bare, target=within)
    transform = partial(cmix.sklearn.Denoiser(family, "absolute").fit_transform, table)
    bare = {"bare": partial(median, table, axis=0)}
    yield Job("scikit-learn, 10 columns of 1e6", transform, bare, target=within)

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
