"""A study's runs, cut into seeded blocks and pooled in order."""

import functools
import numbers
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np

from cmix._optional import require
from cmix._studies import checkpoints
from cmix._studies.curve import Curve, check_lengths
from cmix._studies.execution import check_executor, in_order
from cmix._studies.moments import Moments

Block = Callable[["np.random.Generator", int], Any]

SAVE_EVERY = 1.0  # seconds


def run(
    block: Block,
    description: Mapping[str, str],
    lengths: Any,
    runs: int,
    rng: Any = 0,
    *,
    block_runs: int = 1000,
    threaded: bool = True,
    executor: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Curve:
    """Average a random quantity over many runs, at each of several lengths.

    The runs are cut into blocks. Each has a generator of its own, and they are pooled in order,
    so one seed gives the same bits whatever runs them, and after a resume.

    Args:
        block: A picklable `block(generator, runs)` that returns the value *per component* of each
            run, as an array `[length, run]`; or a pair of that and the envelope, which broadcasts
            against it. Threads may call it at the same time. A slow loop in it should go
            through `interruptible`.
        description: Strings that identify the study, and are the same in every process. They
            guard `checkpoint` and `merge`. The entry "quantity" labels plots.
        lengths: The lengths that `block` covers.
        runs: The number of runs at each length.
        rng: A seed or a generator. None takes a fresh seed, or that of the checkpoint.
        block_runs: The runs in one block; aim at about 0.1 s of work. The result depends on it,
            so derive it from the study, never from a clock or the number of workers.
        threaded: Whether threads help, when there is no executor.
        executor: A `concurrent.futures.Executor` or a Dask `Client`; by default, threads.
        checkpoint: A file that keeps the progress. If it exists, the study resumes from it.
        progress: Whether to show a tqdm bar. By default it shows on terminals and in notebooks,
            if tqdm is installed.

    Raises:
        ValueError: If `checkpoint` is damaged or belongs to another study. It is left untouched.
    """
    lengths, runs = check_lengths(lengths), check_runs(runs)
    check_executor(executor)
    path = None if checkpoint is None else checkpoints.checked_path(checkpoint)
    study = {
        "description": dict(description),
        "lengths": lengths.tolist(),
        "runs": runs,
        "block_runs": block_runs,
    }
    seed, moments = _seed(rng), Moments.empty(len(lengths))
    if path is not None and path.exists():
        seed, moments = checkpoints.load(path, {**study, "seed": None if rng is None else seed})

    def save() -> None:
        if path is not None:
            checkpoints.save(path, {**study, "seed": seed}, moments)

    if moments.runs < runs:
        save()  # so that a path that cannot be written fails before any work
        remaining = range(moments.runs, runs, block_runs)
        task = functools.partial(_run_block, block, seed, len(lengths), runs, block_runs)
        saved_at = time.monotonic()
        try:
            with (
                _progress_bar(progress, moments.runs, runs) as advance,
                closing(in_order(task, remaining, executor, threaded)) as results,
            ):
                for result in results:
                    moments = moments.pool(result)
                    advance(result.runs)
                    if time.monotonic() - saved_at > SAVE_EVERY:
                        save()
                        saved_at = time.monotonic()
        finally:
            save()
    return Curve.sampled(lengths, moments, description, seed)


def check_runs(runs: Any) -> int:
    """The number of runs that a user means."""
    if not isinstance(runs, numbers.Real) or not float(runs).is_integer() or runs < 1:
        raise ValueError(f"runs must be a whole number, 1 or more, not {runs!r}")
    return int(float(runs))


def _seed(rng: Any) -> str:
    try:
        return np.random.default_rng(rng).bytes(16).hex()
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"rng must be a whole number ≥ 0, a NumPy generator or None, not {rng!r}"
        ) from None


def _run_block(
    block: Block, seed: str, size: int, runs: int, block_runs: int, first: int
) -> Moments:
    sequence = np.random.SeedSequence(int(seed, 16), spawn_key=(first // block_runs,))
    shape = (size, min(block_runs, runs - first))
    result = block(np.random.default_rng(sequence), shape[1])
    values, envelope = result if isinstance(result, tuple) else (result, np.nan)
    if np.shape(values) != shape:
        raise ValueError(f"block must return [length, run], {shape}, not {np.shape(values)}")
    return Moments.of(np.asarray(values, dtype=float), np.broadcast_to(envelope, shape))


@contextmanager
def _progress_bar(wanted: bool | None, done: int, runs: int) -> Iterator[Callable[[int], Any]]:
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if wanted or (wanted is None and watched and find_spec("tqdm")):
        tqdm = require("tqdm.auto", "plot").tqdm
        with tqdm(total=runs, initial=done, unit="run", delay=0 if wanted else 0.5) as bar:
            yield bar.update
    else:
        yield lambda runs: None
