"""Denoises counts ten times larger than the workers' memory: python -m benchmarks.dask_memory

The counts are written to a temporary file, denoised into another by a local cluster on the loopback
interface, and every estimate is checked. The files take twenty times the cap.
"""

import argparse
import tempfile
import threading
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster

import cmix

FAMILY = cmix.paper.example3()
TOP = 64  # no count is expected to reach this
NO_SPILLING = {"distributed.worker.memory.target": False, "distributed.worker.memory.spill": False}


def read(path, length, block_id):
    return np.fromfile(path, np.int64, length, offset=8 * length * block_id[0])


def write(block, path, block_id):
    with open(path, "r+b") as file:
        file.seek(block.nbytes * block_id[0])
        block.tofile(file)
    return np.ones(1, bool)


def watch(processes, peaks, done):
    while not done.wait(0.02):
        peaks[:] = np.maximum(peaks, [process.memory_info().rss for process in processes])


def run(folder, cap, chunk, chunks, workers):
    """Returns the seconds taken, and the peak memory of this process and of each worker."""
    counts, estimates = Path(folder, "counts"), Path(folder, "estimates")
    rng = np.random.default_rng(0)
    pool, histogram = rng.poisson(4.45, 2 * chunk), np.zeros(TOP, np.int64)
    with counts.open("wb") as file:
        for start in rng.integers(chunk, size=chunks):
            pool[start : start + chunk].tofile(file)
            histogram += np.bincount(pool[start : start + chunk], minlength=TOP)
    estimates.touch()

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # any free port
    with (
        dask.config.set(NO_SPILLING),
        LocalCluster(n_workers=workers, memory_limit=cap // workers, **options) as cluster,
        Client(cluster) as client,
    ):
        ids = sorted(client.run(lambda: psutil.Process().pid).values())
        processes, done = [psutil.Process(), *map(psutil.Process, ids)], threading.Event()
        peaks = np.zeros(len(processes))
        watcher = threading.Thread(target=watch, args=(processes, peaks, done))
        watcher.start()
        start = time.perf_counter()
        try:
            y = da.map_blocks(read, counts, chunk, chunks=((chunk,) * chunks,), meta=pool[:0])
            result = cmix.denoise(y, FAMILY, "absolute")
            result.map_blocks(write, estimates, chunks=(1,), meta=np.empty(0, bool)).compute()
        finally:
            seconds = time.perf_counter() - start
            done.set()
            watcher.join()
        assert ids == sorted(client.run(lambda: psutil.Process().pid).values()), "a worker died"

    rule = exact_rule(histogram)
    for k in range(chunks):
        assert np.array_equal(read(estimates, chunk, [k]), rule[read(counts, chunk, [k])])
    return seconds, peaks


def exact_rule(histogram):
    """The posterior median for each count, by a direct sum over the family's members."""
    from scipy import special, stats

    n, m = np.mgrid[1:60, 1:60].reshape(2, -1)
    mean, values = n + m * (2 / 3) ** 0.5, np.arange(TOP)
    log_likelihood = histogram @ values * np.log(mean) - histogram.sum() * mean
    weights = special.softmax(log_likelihood - (n + m) * np.log(2))
    share, weights = (n / mean)[weights > 1e-18], weights[weights > 1e-18]
    cdf = stats.binom.cdf(values[:, None], values[:, None, None], share) @ weights
    return (cdf >= 0.5 * (1 - 1e-12)).argmax(axis=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cap", type=int, default=600, help="MB of memory for all workers")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--folder", help="where the temporary files go")
    options = parser.parse_args()
    cap, chunk = options.cap * 10**6, 2**21
    chunks = -(-10 * cap // (8 * chunk))
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        seconds, peaks = run(folder, cap, chunk, chunks, options.workers)
    print(f"{chunk * chunks:,} counts, {8e-6 * chunk * chunks:,.0f} MB: all estimates are right")
    print(f"{seconds:.1f} s, with {options.workers} workers that may use {options.cap} MB together")
    print(f"peak memory: workers {peaks[1:].sum() / 1e6:.0f} MB, client {peaks[0] / 1e6:.0f} MB")
    assert peaks[1:].sum() < cap, "the workers passed their cap"


if __name__ == "__main__":
    main()
