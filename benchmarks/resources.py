"""Memory, growth with the input, and threads beside a busy core: python -m benchmarks.resources"""

import multiprocessing
import time
import tracemalloc
from functools import partial

import numpy as np

import cmix
from benchmarks.harness import best_time
from benchmarks.peers import threaded_copy
from cmix import codes


def workloads(size):
    """Each job's name, call and input arrays."""
    rng = np.random.default_rng(5)
    y, se = rng.poisson(4.4, size), rng.uniform(0.5, 2, size)
    median = partial(cmix.denoise, family=cmix.paper.example3(), loss="absolute")
    yield "a threaded copy, for comparison", partial(threaded_copy, y), [y]
    yield "Poisson, int64", partial(median, y), [y]
    yield "Poisson, uint8", partial(median, narrow := y.astype(np.uint8)), [narrow]
    yield "Poisson, slices of 200", partial(median, y.reshape(-1, 200), axis=1), [y]
    sparse = cmix.NormalMeans(noise=1, mean=0, sparsity=cmix.UNKNOWN)
    z = sparse.given(scale=3, sparsity=0.8).sample(size, rng, se=se)[1]
    yield "normal means", partial(cmix.denoise, z, sparse, se=se), [z, se]
    events = rng.poisson(se * rng.gamma(2, 2, size))
    rates = partial(cmix.denoise, events, cmix.GammaPoisson(), exposure=se)
    yield "gamma-Poisson", rates, [events, se]
    yield "prequential length", partial(codes.length, y, codes.Poisson(), codes.Prequential()), [y]


def extra_bytes(call):
    """The peak of what NumPy and Python allocate during a call, less its result."""
    tracemalloc.start()
    result = call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak - np.asarray(result).nbytes


def growth():
    print("| job | extra MB at T = 3e7 | over the input's | 10× the input: time | extra memory |")
    print("|---|--:|--:|--:|--:|")
    for (name, small, _), (_, large, arrays) in zip(
        workloads(3_000_000), workloads(30_000_000), strict=True
    ):
        times = [best_time(call, 0.3) for call in (small, large)]
        extra = [extra_bytes(call) for call in (small, large)]
        share = extra[1] / sum(array.nbytes for array in arrays)
        print(
            f"| {name} | {extra[1] / 1e6:.1f} | {share:.2f}× | {times[1] / times[0]:.1f}× "
            f"| {extra[1] / extra[0]:.1f}× |"
        )


def spin():
    while True:
        pass


def mean_time(call, seconds=1.0):
    """A mean, not a minimum: stalls are what is being measured."""
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        call()
        calls += 1
    return elapsed / calls


def busy_core():
    print("\n| job, beside a busy core | T | one thread, ms | default, ms | ratio |")
    print("|---|--:|--:|--:|--:|")
    rival = multiprocessing.get_context("spawn").Process(target=spin, daemon=True)
    rival.start()
    try:
        time.sleep(1)
        for size in (1_000_000, 10_000_000):
            for name, call, _ in workloads(size):
                with cmix.threads(1):
                    alone = mean_time(call)
                default = mean_time(call)
                cells = f"{1e3 * alone:.3g} | {1e3 * default:.3g} | {default / alone:.2f}"
                print(f"| {name} | {size:.0e} | {cells} |")
    finally:
        rival.terminate()


if __name__ == "__main__":
    growth()
    busy_core()
