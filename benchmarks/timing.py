"""How one call is timed."""

import math
import time
from collections.abc import Callable

Call = Callable[[], object]


def best_time(call: Call, seconds: float, clock: Callable[[], float] = time.perf_counter) -> float:
    """The least time that `call` takes, over as many runs as fill `seconds`, and at least one."""
    best, stop = math.inf, time.perf_counter() + seconds
    while best == math.inf or time.perf_counter() < stop:
        start = clock()
        call()
        best = min(best, clock() - start)
    return best


def wait_for_idle_threads() -> None:
    """Threads spin after their work, BLAS's for about 0.1 s, and would slow the next contender."""
    for _ in range(50):
        start = time.process_time()
        time.sleep(0.01)
        if time.process_time() - start < 0.002:
            return


def milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:.3g}" if seconds < 0.1 else f"{1e3 * seconds:,.0f}"
