"""How many threads this process may use."""

import math
import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache

MAX_THREADS = 1024
_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC
_PID_AT_IMPORT = os.getpid()

requested: ContextVar[int | None] = ContextVar("cmix_threads", default=None)


@contextmanager
def threads(n: int) -> Iterator[None]:
    """Use up to `n` threads inside a `with` block. Results do not depend on `n`.

    Outside such a block cmix follows `OMP_NUM_THREADS`, threadpoolctl, CPU affinity and cgroup
    quotas. Small jobs and forked processes always use one thread.
    """
    if not hasattr(n, "__index__") or not 1 <= n <= MAX_THREADS:
        raise ValueError(f"n must be a whole number of threads from 1 to {MAX_THREADS}, not {n!r}")
    token = requested.set(operator.index(n))
    try:
        yield
    finally:
        requested.reset(token)


def usable(openmp_limit: int, bound_cpus: int = 0) -> int:
    """The number of threads for a large job, given OpenMP's limit and the CPUs it binds to."""
    # libgomp hangs in a forked child once any library of the parent has used it.
    if os.getpid() != _PID_AT_IMPORT or _imported_after_fork():
        return 1
    if (n := requested.get()) is not None:
        return n
    if bound_cpus:  # OpenMP has pinned this thread, whose affinity then says nothing of the others
        return min(openmp_limit, bound_cpus, cgroup_quota())
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else MAX_THREADS
    return min(openmp_limit, allowed, cgroup_quota())


def _read(path: str) -> str:
    with suppress(OSError), open(path, errors="replace") as file:
        return file.read()
    return ""


@cache
def _imported_after_fork() -> bool:
    fields = _read("/proc/self/stat").rpartition(")")[2].split()
    return bool(fields) and bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)


@cache
def cgroup_quota(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> int:
    """The tightest CPU quota on this process's cgroup and its parents, in whole CPUs."""
    groups = {"/"} | {line.split(":", 2)[2] for line in _read(membership).splitlines()}
    folders = {group[:end] for group in groups for end, c in enumerate(group + "/") if c == "/"}
    quota = MAX_THREADS
    for folder in folders:
        version_1 = f"{root}/cpu{folder}/cpu.cfs_"
        limit = _read(f"{root}{folder}/cpu.max") or (
            _read(version_1 + "quota_us") + _read(version_1 + "period_us")
        )
        match limit.split():
            case [time, period] if time.isdigit():
                quota = min(quota, math.ceil(int(time) / int(period)))
    return quota
