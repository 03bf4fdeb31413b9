"""One side of the guard. It answers each line of JSON on its input with one on its output."""

import contextlib
import json
import resource
import sys
import time
import warnings

import cmix
from benchmarks.guard import calls
from benchmarks.jobs import core
from benchmarks.timing import Call, best_time, wait_for_idle_threads


def cpu_time() -> float:
    """With that of finished child processes, in which `import cmix` is timed."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def error_of(call: Call) -> str | None:
    try:
        call()
    except Exception as error:
        return f"{type(error).__name__}: {error}".splitlines()[0]
    return None


def serve(suite: str, clock: str) -> None:
    warnings.simplefilter("ignore")
    named = ((job.name, job.cmix) for job in core.jobs()) if suite == "core" else calls.calls()
    call = None
    for request in map(json.loads, sys.stdin):
        with contextlib.redirect_stdout(sys.stderr):
            if request == "where":
                answer = cmix.__path__[0]
            elif request == "next":
                answer, call = next(named, (None, None))
            elif request == "try":
                answer = error_of(call)
            else:
                answer = best_time(call, request, cpu_time if clock == "cpu" else time.perf_counter)
        if request not in ("where", "next"):
            wait_for_idle_threads()
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
