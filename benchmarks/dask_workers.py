"""Two Dask workers against one, on a study of about a minute: python -m benchmarks.dask_workers"""

import argparse
import time

import numpy as np
from distributed import Client, LocalCluster
from scipy import stats

import cmix

TARGET = 1.8


def study(client: Client, runs: int) -> tuple[cmix.regret.Curve, float]:
    family = cmix.NormalMeans(noise=1, mean=0, scale=stats.gamma(2), sparsity=stats.uniform())
    truth = family.given(scale=2, sparsity=0.7)
    start = time.perf_counter()
    curve = cmix.regret.simulate(family, truth, [30, 300], runs=runs, executor=client)
    return curve, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="the study's time on one worker")
    seconds = parser.parse_args().seconds
    runs, curves, times = 0, [], []
    for workers in (1, 2):
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        )
        with cluster, Client(cluster) as client:
            study(client, 30)  # the workers import cmix and scipy
            runs = runs or round(100 * seconds / study(client, 100)[1])
            curve, elapsed = study(client, runs)
        curves.append(curve)
        times.append(elapsed)
        print(f"{workers} worker(s), {runs:,} runs: {elapsed:.1f} s", flush=True)
    np.testing.assert_array_equal(curves[0].mean, curves[1].mean)
    print(f"identical results; speed-up {times[0] / times[1]:.2f}×, target {TARGET}×")


if __name__ == "__main__":
    main()
