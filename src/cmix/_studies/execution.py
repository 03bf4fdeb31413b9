"""Calls on this thread, on a pool of threads or on the caller's executor, answered in order."""

import pickle
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import cached_property
from importlib.util import find_spec
from typing import Generic, Protocol, TypeAlias, TypeVar, cast

from cmix._core.cpus import threads
from cmix._core.parallel import thread_count
from cmix._optional import require
from cmix._stored import Reduced
from cmix._stored.laws import mended

Item = TypeVar("Item")

MAX_PENDING = 2048  # enough to keep a large cluster busy, and it bounds the memory

_abandoned: ContextVar[threading.Event | None] = ContextVar("cmix_abandoned", default=None)


class Submits(Protocol):
    """What a `concurrent.futures.Executor` and a Dask `Client` have in common."""

    @property
    def submit(self) -> Callable[..., object]: ...


Workers: TypeAlias = Executor | Submits


def interruptible(items: Iterable[Item]) -> Iterator[Item]:
    """Wrap a block's slow loop in this, and its thread ends soon after Ctrl-C or an error."""
    abandoned = _abandoned.get()
    for item in items:
        if abandoned is not None and abandoned.is_set():
            raise CancelledError
        yield item


class _Task(Generic[Item]):
    """A function as a worker runs it: on one thread, since the workers fill the cores."""

    def __init__(self, function: Callable[[int], Item]) -> None:
        self.function, self.abandoned = function, threading.Event()

    def __call__(self, index: int) -> Item:
        token = _abandoned.set(self.abandoned)
        try:
            with threads(1):
                return self.function(index)
        finally:
            _abandoned.reset(token)

    @cached_property
    def _pickled(self) -> bytes:
        pickler = require("cloudpickle", "dask") if find_spec("cloudpickle") else pickle
        return pickler.dumps(self.function)

    def __reduce__(self) -> Reduced:
        return _unpickle_task, (self._pickled,)


def _unpickle_task(pickled: bytes) -> _Task[object]:
    return _Task(mended(pickle.loads(pickled)))


def check_executor(executor: object) -> None:
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor or a Dask Client, not {executor!r}"
        )


def in_order(
    function: Callable[[int], Item], indices: range, executor: Workers | None, threaded: bool = True
) -> Generator[Item, None, None]:
    """`map(function, indices)`, in parallel. Closing it cancels what has not run."""
    pool, window = cast(Executor, executor), MAX_PENDING
    if executor is None:
        if (workers := min(thread_count(), len(indices))) <= 1 or not threaded:
            yield from map(function, indices)
            return
        pool, window = ThreadPoolExecutor(workers, thread_name_prefix="cmix"), 4 * workers
    elif hasattr(executor, "get_executor"):
        pool = executor.get_executor(pure=False)
    task = _Task(function)
    pending: deque[Future[Item]] = deque()
    try:
        for index in indices:
            pending.append(pool.submit(task, index))
            while pending and (len(pending) >= window or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        task.abandoned.set()
        if pool is not executor:
            pool.shutdown(wait=False)  # for Dask, this cancels all the tasks in one message
        for future in reversed(pending):
            future.cancel()
