"""A study's runs, cut into seeded blocks and pooled in order."""

import functools
import numbers
import os
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from cmix._errors import ConvergenceError
from cmix._lazy import once
from cmix._progress import progress_bar
from cmix._studies import checkpoints
from cmix._studies.checkpoints import Progress, Study
from cmix._studies.curve import Curve, check_lengths
from cmix._studies.estimators import Reference, agree, rests_on_old_defaults, runs_users_code
from cmix._studies.execution import Workers, check_executor, in_order
from cmix._studies.moments import Moments
from cmix._typing import Array, Real

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Block: TypeAlias = Callable[["np.random.Generator", int], Array | tuple[Array, Real]]
Seed: TypeAlias = "int | np.integer | np.random.SeedSequence | np.random.Generator | None"

SAVE_EVERY = 1.0  # seconds
_FEW_BLOCKS = 32
_REFERENCE_SEED, REFERENCE_SHARE = "0", 32  # stored curves depend on both


def run(
    block: Block,
    description: Mapping[str, str],
    lengths: "ArrayLike",
    runs: int,
    rng: Seed = 0,
    *,
    block_runs: int = 1000,
    reference_runs: int | None = None,
    threaded: bool = True,
    executor: Workers | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    tol: float = 1e-7,
) -> Curve:
    """Average a random quantity over many runs, at each of several lengths.

    The runs are cut into blocks. Each has a generator of its own, and they are pooled in order,
    so one seed gives the same bits whatever runs them, and after a resume.

    Args:
        block: A picklable `block(generator, runs)` that returns the value *per position* of each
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
        reference_runs: The runs on a shared seed by which `merge` tells estimators apart. They must
            not depend on `runs`, and are by default a 32nd of `block_runs`.
        threaded: Whether threads help, when there is no executor.
        executor: A `concurrent.futures.Executor` or a Dask `Client`; by default, threads.
        checkpoint: A file that keeps the progress. If it exists, the study resumes from it.
        progress: Whether to show a tqdm bar. By default it shows on terminals and in notebooks,
            if tqdm is installed.
        tol: The error of what `block` estimates, in standard deviations. Stored runs that differ
            by no more from today's are of the same estimator.

    Raises:
        ValueError: If `checkpoint` is damaged or belongs to another study. It is left untouched.
    """
    lengths, runs = check_lengths(lengths), check_runs(runs)
    check_executor(executor)
    study = Study(dict(description), lengths.tolist(), runs, block_runs, _seed(rng))
    reference_runs = reference_runs or max(1, block_runs // REFERENCE_SHARE)
    runner = _Runner(block, executor, threaded, progress, tol, reference_runs)
    state = _nothing_done(study)
    path = None if checkpoint is None else checkpoints.checked_path(checkpoint)
    if path is not None and path.exists():
        stored = checkpoints.load(path)
        seed = stored.study.seed if rng is None else study.seed
        study = study._replace(seed=seed, block_runs=stored.study.block_runs)
        if stored.complete and not runner.users_code:
            checkpoints.check_same(path, stored.study, study, digests=True)
            return stored.curve()
        state = runner.confirmed(path, stored, study)
        if state.complete:
            return state.curve()
    if path is not None:
        checkpoints.save(path, state)  # so that a path that cannot be written fails before any work
    state = runner.advanced(state, runs, path)
    if path is None and runs <= block_runs and not runner.users_code:
        # The reference would slow so short a study, and can wait until it is merged or stored.
        later = functools.partial(replace(runner, executor=None).reference, study)
        seeds = (study.seed,)
        return Curve.sampled(lengths, state.moments, description, seeds, functools.cache(later))
    state = state._replace(reference=runner.reference(study))
    if path is not None:
        checkpoints.save(path, state)
    return state.curve()


def _nothing_done(study: Study) -> Progress:
    return Progress(study, Moments.empty(len(study.lengths)))


@dataclass
class _Runner:
    block: Block
    executor: Workers | None
    threaded: bool
    progress: bool | None
    tol: float
    reference_runs: int

    @once
    def users_code(self) -> bool:
        return runs_users_code(self.block)

    def _blocks(
        self, study: Study, start: int, stop: int
    ) -> "closing[Generator[Moments, None, None]]":
        """The moments of each block that holds some of these runs."""
        task = functools.partial(_run_block, self.block, study)
        firsts = range(start, stop, study.block_runs)
        return closing(in_order(task, firsts, self.executor, self.threaded))

    def _first_block(self, study: Study) -> Moments:
        with self._blocks(study, 0, 1) as results:
            return next(results)

    def advanced(self, state: Progress, stop: int, path: Path | None) -> Progress:
        """The progress once `stop` runs are done. It is saved along the way, if there is a path."""
        done, saved_at = state.moments.runs, time.monotonic()
        try:
            with (
                progress_bar(self.progress, done, stop, "run") as advance,
                self._blocks(state.study, done, stop) as results,
            ):
                for result in results:
                    pooled = state.moments.pool(result)
                    state = state._replace(moments=pooled, first_block=state.first_block or result)
                    advance(result.runs)
                    if path is not None and time.monotonic() - saved_at > SAVE_EVERY:
                        checkpoints.save(path, state)
                        saved_at = time.monotonic()
        finally:
            if path is not None:
                checkpoints.save(path, state)
        return state

    def confirmed(self, path: Path, stored: Progress, study: Study) -> Progress:
        """The stored progress, once today's code has given the same numbers for some of it."""
        done = stored.moments.runs
        # Version 1 holds no single block, so all its runs are repeated, unless they are many and
        # its description leaves no doubt.
        whole = stored.first_block is None and (
            done <= _FEW_BLOCKS * study.block_runs
            or self.users_code
            or rests_on_old_defaults(study.description)
        )
        checkpoints.check_same(path, stored.study, study, digests=not whole)
        if whole:
            again = self.advanced(_nothing_done(study), done, None)
            same = not done or agree(stored.moments, again.moments, self.tol)
            first_block = again.first_block
        else:
            first_block = self._first_block(study)
            same = agree(stored.first_block or first_block, first_block, self.tol)
        if not same:
            raise checkpoints.another_study(
                path,
                "the same seed now gives other numbers, so the code that it runs, cmix's default "
                "priors or NumPy's draws have changed",
            )
        return stored._replace(study=study, first_block=stored.first_block or first_block)

    def reference(self, study: Study) -> Reference:
        """A few runs by which `merge` tells estimators apart."""
        size = self.reference_runs
        shared = study._replace(runs=size, block_runs=size, seed=_REFERENCE_SEED)
        # A rare draw may be refused, and a user's method may draw random numbers of its own.
        with suppress(ValueError, ConvergenceError):
            moments = self._first_block(shared)
            if not self.users_code or agree(moments, self._first_block(shared), self.tol):
                return Reference(moments, self.tol)
        return Reference(Moments(size, *np.full((4, len(study.lengths)), np.nan)), self.tol)


def check_runs(runs: object) -> int:
    """The number of runs that a user means."""
    if not isinstance(runs, numbers.Real) or not float(runs).is_integer() or runs < 1:
        raise ValueError(f"runs must be a whole number, 1 or more, not {runs!r}")
    return int(float(runs))


def _seed(rng: Seed) -> str:
    try:
        return np.random.default_rng(rng).bytes(16).hex()
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"rng must be a whole number ≥ 0, a NumPy generator or None, not {rng!r}"
        ) from None


def _run_block(block: Block, study: Study, first: int) -> Moments:
    sequence = np.random.SeedSequence(int(study.seed, 16), spawn_key=(first // study.block_runs,))
    shape = (len(study.lengths), min(study.block_runs, study.runs - first))
    result = block(np.random.default_rng(sequence), shape[1])
    values, envelope = result if isinstance(result, tuple) else (result, np.nan)
    if np.shape(values) != shape:
        raise ValueError(f"block must return [length, run], {shape}, not {np.shape(values)}")
    return Moments.of(np.asarray(values, dtype=float), np.broadcast_to(envelope, shape))
