"""Times cmix beside its peers, after checking that their answers agree."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

Call = Callable[[], Any]


@dataclass
class Job:
    """One row of the benchmark.

    Attributes:
        name: What is timed.
        cmix: The whole public call.
        peers: Other ways to the same answer, by name.
        limits: Work that no method can avoid, such as a copy. Its result is not compared.
        target: The name of a peer or limit ("best" is the fastest peer), and the least wanted
            ratio of its time to cmix's. "Within 1.25× of the copy" is ("copy", 1 / 1.25),
            and ("goal", 2) is that, for the first limit, or twice the fastest peer, whichever asks
            less.
        agree: Raises unless cmix's answer and a peer's agree.
        rounds: How many turns each contender gets. Close races need several, as machines drift.
    """

    name: str
    cmix: Call
    peers: dict[str, Call] = field(default_factory=dict)
    limits: dict[str, Call] = field(default_factory=dict)
    target: tuple[str, float] | None = None
    agree: Callable[[Any, Any], None] = lambda ours, theirs: np.testing.assert_allclose(
        ours, theirs, rtol=1e-9
    )
    rounds: int = 1


def best_time(call: Call, seconds: float) -> float:
    """The shortest wall time of `call`: over at least three runs, unless one takes seconds."""
    runs, spent, best = 0, 0.0, np.inf
    while spent < seconds or (runs < 3 and spent < 2):
        start = time.perf_counter()
        call()
        took = time.perf_counter() - start
        runs, spent, best = runs + 1, spent + took, min(best, took)
    return best


def wait_for_idle_threads() -> None:
    """The last contender's threads spin for a while: BLAS's for about 0.1 s."""
    for _ in range(50):
        start = time.process_time()
        time.sleep(0.01)
        if time.process_time() - start < 0.002:
            return


def measure(job: Job, seconds: float) -> dict[str, float]:
    """Each contender's time in seconds."""
    ours = job.cmix()
    for peer in job.peers.values():
        job.agree(ours, peer())
    for limit in job.limits.values():
        limit()
    del ours
    times: dict[str, float] = {}
    for name, call in job.rounds * [*{"cmix": job.cmix, **job.peers, **job.limits}.items()]:
        wait_for_idle_threads()
        # BLAS's spinning threads would rob Numba's of their cores.
        with threadpool_limits(1 if "Numba" in name else None, "blas"):
            times[name] = min(times.get(name, np.inf), best_time(call, seconds / job.rounds))
    return times


HEADER = "| job | cmix, ms | others, ms | speed-up | target | met |\n|---|--:|---|--:|---|---|"


def row(job: Job, times: dict[str, float]) -> str:
    """A line of the Markdown table."""
    others = ", ".join(f"{name} {_ms(t)}" for name, t in times.items() if name != "cmix")
    cells = [job.name, _ms(times["cmix"]), others, "", "", ""]
    if job.target:
        against, wanted = job.target
        fastest = min(job.peers, key=times.__getitem__, default=None)
        if against == "goal":
            limit = next(iter(job.limits))
            easier = fastest and times[fastest] / wanted > 1.25 * times[limit]
            against, wanted = ("best", wanted) if easier else (limit, 1 / 1.25)
        against = fastest if against == "best" else against
        ratio = times[against] / times["cmix"]
        cells[3:] = (
            f"{ratio:.3g}×",
            f"{wanted:.3g}× {against}",
            "yes" if ratio >= wanted else "**no**",
        )
    return f"| {' | '.join(cells)} |"


def _ms(seconds: float) -> str:
    return f"{1e3 * seconds:.3g}" if seconds < 0.1 else f"{1e3 * seconds:,.0f}"
