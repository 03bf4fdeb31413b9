"""Times cmix beside its peers, after checking that their answers agree."""

import math
import tracemalloc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.timing import Call, best_time, milliseconds, wait_for_idle_threads

Agree = Callable[[Any, Any], None]

TURNS = 3  # machines drift, so the contenders alternate
MEMORY_TARGET = 2
HEADER = "| job | peer, ms | cmix, ms | ratio | target | result |\n|---|---|--:|---|---|---|"


def equal(ours, theirs) -> None:
    np.testing.assert_allclose(ours, theirs, rtol=1e-9)


@dataclass(frozen=True)
class Job:
    """Something that a user waits for.

    Attributes:
        name: What is timed.
        cmix: The whole public call.
        peers: What it is timed against, by name. The fastest counts.
        target: The least wanted ratio of that peer's time to cmix's; see `within`.
        agree: Raises unless cmix's answer and a peer's agree.
        reference: Gives `agree` its second argument, where the peers do another job.
        inputs: If given, the call's extra memory must stay under `MEMORY_TARGET` times theirs.
        kind: Of the jobs that share one, the page lists only the worst.
    """

    name: str
    cmix: Call
    peers: dict[str, Call]
    target: float
    agree: Agree = equal
    reference: Call | None = None
    inputs: Sequence[np.ndarray] = ()
    kind: str = ""


class Row(NamedTuple):
    """A timed job's cells, and its ratio to the target."""

    cells: tuple[str, ...]
    margin: float = 0.0
    met: bool = False
    kind: str = ""

    def __str__(self) -> str:
        return f"| {' | '.join(self.cells)} |"


def within(times: float) -> float:
    """The target of taking at most this many times the peer's time."""
    return 1 / times


def close(rms: float) -> Agree:
    """Estimates agree if their root-mean-square distance is at most this."""

    def agree(ours, theirs):
        distance = np.sqrt(np.mean((ours - theirs) ** 2))
        assert distance <= rms, f"the answers are {distance:.3g} apart, and {rms:.3g} is allowed"

    return agree


def check(job: Job) -> None:
    """Compares the answers, which also warms up every contender."""
    ours = job.cmix()
    answers = [peer() for peer in job.peers.values()]
    for theirs in [job.reference()] if job.reference else answers:
        job.agree(ours, theirs)


def measure(job: Job, seconds: float) -> tuple[float, dict[str, float]]:
    """The seconds that cmix takes, and each peer."""
    calls = {"cmix": job.cmix, **job.peers}
    times = dict.fromkeys(calls, math.inf)
    for turn in range(TURNS):
        for name, call in calls.items():
            if turn and times[name] > 2:
                continue
            wait_for_idle_threads()
            # BLAS's spinning threads would rob Numba's of their cores.
            with threadpool_limits(1 if "Numba" in name else None, "blas"):
                times[name] = min(times[name], best_time(call, seconds / TURNS))
    return times.pop("cmix"), times


def extra_memory(job: Job) -> float:
    """The peak of what NumPy and Python allocate, less the result, over the inputs' size."""
    tracemalloc.start()
    try:
        result = np.asarray(job.cmix())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return (peak - result.nbytes) / sum(array.nbytes for array in job.inputs)


def row(job: Job, seconds: float) -> Row:
    """Checks and times the job."""
    check(job)
    ours, theirs = measure(job, seconds)
    speed_up = min(theirs.values()) / ours
    met = speed_up >= job.target
    ratio = f"{_figure(speed_up)}× faster" if speed_up >= 1 else f"{_figure(1 / speed_up)}× slower"
    target = f"{job.target:g}× faster" if job.target > 1 else f"within {1 / job.target:g}×"
    if job.inputs:
        memory = extra_memory(job)
        met = met and memory < MEMORY_TARGET
        ratio, target = f"{ratio}; memory {memory:.2f}×", f"{target}; under {MEMORY_TARGET}×"
    peers = ", ".join(f"{peer} {milliseconds(took)}" for peer, took in theirs.items())
    cells = job.name, peers, milliseconds(ours), ratio, target, "met" if met else "**missed**"
    return Row(cells, speed_up / job.target, met, job.kind)


def condensed(rows: Sequence[Row]) -> list[Row]:
    """With the worst of each kind in place of all."""
    kinds: dict[object, list[Row]] = {}
    for each in rows:
        kinds.setdefault(each.kind or each.cells, []).append(each)
    listed = []
    for alike in kinds.values():
        worst = min(alike, key=lambda each: (each.met, each.margin))
        if worst.kind:
            name, *figures, result = worst.cells
            missed = sum(not each.met for each in alike)
            name = f"the worst of {len(alike)} {worst.kind}: {name}"
            worst = worst._replace(cells=(name, *figures, result + f" by {missed}" * bool(missed)))
        listed.append(worst)
    return listed


def _figure(ratio: float) -> str:
    return f"{ratio:.3g}" if ratio < 100 else f"{ratio:,.0f}"
