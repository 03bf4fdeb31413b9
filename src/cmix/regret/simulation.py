"""Regret by Monte Carlo."""

import os
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cmix import _studies
from cmix._decision.losses import Absolute, Pinball, Squared
from cmix._inference.members import QUADRATURE_TOL
from cmix._mixture.conjugate import conjugate_of
from cmix._typing import Array, Real
from cmix.families.base import Family
from cmix.regret import scores, sequences
from cmix.regret.problem import Estimator, Problem
from cmix.regret.statistics import Statistic, Sums

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_BLOCK_SECONDS = 0.1
_EXACT = 1e-7  # covers the rounding of exact sums
_FEW_CELLS = 128  # a statistic over more cells than this pays only for longer sequences
_FEW_OUTCOMES = 3000
_USUAL = 4.0  # nats; the depth of the outcomes that a block is likely to draw
_ENOUGH_RUNS = 10
_TABULATED = 18.0  # nats; the depth of the sums that a long study scores beforehand
_MAX_TABULATED = 2**15
_SHORT = 10**4  # positions; the integrals of such a sequence spend their time in Python

Table = tuple[Array, Array]  # consecutive sums, and their scores


def simulate(
    family: Family,
    truth: Family,
    lengths: "ArrayLike",
    loss: object = None,
    method: Estimator = "mixture",
    runs: int = 3000,
    rng: _studies.Seed = 0,
    executor: _studies.Workers | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **per_position: object,
) -> _studies.Curve:
    """A denoiser's expected loss less the oracle's, per component, by Monte Carlo.

    Where the readings are counts or letters with one law, a run draws only their histogram or
    their sum, and its cost does not grow with the length.

    Args:
        family: The laws that the denoiser considers.
        truth: The law of the data: a family with no unknowns. It may lie outside `family`.
        lengths: The lengths of the sequences.
        loss: As in `cmix.denoise`, or `"self_information"`.
        method: `"mixture"`, `"plugin"`, or a callable that maps one sequence of readings to its
            estimates. Several threads may call it at once.
        runs: The number of sequences of each length.
        rng: A seed or a generator. One seed gives the same bits with any executor.
        executor: A `concurrent.futures.Executor` or a Dask `Client`; by default, threads.
        checkpoint: A file that keeps the progress. If it exists, the study resumes from it.
        progress: Whether to show a tqdm bar. By default it shows on terminals and in notebooks.
        **per_position: Data such as `se`: one number, or an array whose first T entries serve
            the length T.

    Warns:
        UserWarning: If too few runs had any regret for `stderr` to mean much.
    """
    with np.errstate(all="ignore"):
        problem = Problem(family, truth, lengths, loss, method, per_position)
        plan = [(length, _statistic(problem, length)) for length in problem.lengths.tolist()]
        tables = [_table(problem, statistic, runs) for _, statistic in plan]
    seconds = sum(_seconds_per_run(problem, *step) for step in plan)
    curve = _studies.run(
        partial(_block, problem, plan, tables),
        problem.description,
        problem.lengths,
        runs,
        rng,
        block_runs=max(1, int(_BLOCK_SECONDS / seconds)),
        threaded=not _holds_the_gil(problem, plan),
        executor=executor,
        checkpoint=checkpoint,
        progress=progress,
        # A user's method may call cmix's integrator too.
        tol=_EXACT if family.countable and not callable(method) else QUADRATURE_TOL,
    )
    thin = curve.effective_runs < np.minimum(_ENOUGH_RUNS, 1 + curve.runs / 10)
    thin &= np.isfinite(curve.mean)
    if thin.any() and (callable(method) or family != truth):
        warnings.warn(
            f"at the lengths {curve.lengths[thin].tolist()} too few runs had any regret for stderr "
            "to mean much; give more runs, or use cmix.regret.exact or cmix.regret.bounds",
            stacklevel=2,
        )
    return curve


def _statistic(problem: Problem, length: int) -> Statistic | None:
    statistic = problem.statistic(length)
    if statistic is not None and statistic.cells.reading.size <= max(length, _FEW_CELLS):
        return statistic
    if length > sequences.MAX_LENGTH:
        raise ValueError(
            f"lengths holds {length}, but this study must draw whole sequences, whose limit is "
            f"{sequences.MAX_LENGTH:.0e} positions; give shorter lengths"
        )
    return None


def _table(problem: Problem, statistic: Statistic | None, runs: int) -> Table | None:
    """The usual sums and their scores, if there are so many runs that each recurs often."""
    if not (isinstance(statistic, Sums) and problem.family.countable) or problem.loss is None:
        return None
    if statistic.count(_TABULATED) > min(_studies.check_runs(runs) / 4, _MAX_TABULATED):
        return None
    sums = np.concatenate([sums for sums, _ in statistic.enumerate(_TABULATED)])
    try:
        return sums, scores.excess_risk(problem, statistic, sums)
    except ValueError:  # perhaps at a sum that no run draws
        return None


def _holds_the_gil(problem: Problem, plan: list[tuple[int, Statistic | None]]) -> bool:
    """Whether the runs are small integrals, which threads would only slow down."""
    if problem.family.countable or callable(problem.method) or len(problem.family.priors) > 2:
        return False
    short = all(statistic or length <= _SHORT for length, statistic in plan)
    return short and getattr(sys, "_is_gil_enabled", lambda: True)()


def _seconds_per_run(problem: Problem, length: int, statistic: Statistic | None) -> float:
    """A rough cost, which sizes the blocks. It must not depend on the machine."""
    if callable(problem.method):
        return 3e-4 + 1e-7 * length
    if not problem.family.countable:
        integral = 5e-3 * 3 ** (len(problem.family.priors) - 1)
        model, loss = conjugate_of(problem.family), problem.loss
        compiled = model is not None and (problem.method == "mixture" or model.maximises)
        if compiled and isinstance(loss, Squared | Absolute | Pinball):
            counts = problem.family.columns["y"].domain.whole
            integral = 2e-5 if not counts else 1e-4 if isinstance(loss, Squared) else 1e-3
        if statistic is None:
            return integral + 1e-6 * length
        # Equal outcomes in a block share one integral, so where outcomes are few, long blocks pay.
        parts = [statistic]
        if problem.loss is None and problem.method == "mixture":
            if problem.family.unknown:
                return integral
            parts += [part for *_, part in scores.joint_factors(problem, problem.truth, length)]
        outcomes = sum(part.count(_USUAL) for part in parts)
        return 2e-6 + integral * min(1, outcomes / _FEW_OUTCOMES)
    sizes = [min(prior.size, 2**12) for prior in problem.family.priors.values()]
    members = np.prod([48 if size == 2**12 else size for size in sizes], dtype=float)
    if statistic is None:
        return (1e-3 if problem.loss is None else 0) + length * (2e-7 + 2e-8 * members)
    cells = statistic.cells.reading.size
    if isinstance(statistic, Sums):
        return 2e-6 + 2e-9 * cells**2
    if problem.loss is None and problem.pairs is not None:
        cells = problem.pairs.reading.size
    return 2e-6 + cells * (1e-7 + 5e-9 * members)


@np.errstate(all="ignore")
def _block(
    problem: Problem,
    plan: list[tuple[int, Statistic | None]],
    tables: list[Table | None],
    rng: np.random.Generator,
    runs: int,
) -> tuple[Array, Array]:
    results = np.empty((2, len(plan), runs))
    if any(statistic for _, statistic in plan):
        results[1] = scores.envelope(problem)
    for index, (length, statistic) in enumerate(plan):
        if statistic is None:
            results[:, index] = sequences.sample(problem, length, rng, runs)
        elif problem.loss is None and problem.method == "mixture":
            results[0, index] = _self_information(problem, statistic, rng, runs) / length
        else:
            score = scores.divergence if problem.loss is None else scores.excess_risk
            outcomes = statistic.draw(rng, runs)
            each = partial(_once_each, problem, partial(score, problem, statistic))
            results[0, index] = _looked_up(tables[index], each, outcomes)
    return results[0], results[1]


def _looked_up(table: Table | None, score: Callable[[Array], Array], outcomes: Array) -> Array:
    if table is None:
        return score(outcomes)
    sums, known = table
    found = known.take(outcomes - sums[0], mode="clip")
    if (beyond := (outcomes < sums[0]) | (outcomes > sums[-1])).any():
        found[beyond] = score(outcomes[beyond])
    return found


def _once_each(problem: Problem, score: Callable[[Array], Array], outcomes: Array) -> Array:
    """Scores equal outcomes once. For a countable family step 2 itself finds equal histograms."""
    if outcomes.ndim > 1 and problem.family.countable:
        return score(outcomes)
    distinct, which = np.unique(
        outcomes, return_inverse=True, axis=0 if outcomes.ndim > 1 else None
    )
    return score(distinct)[which.ravel()]


def _self_information(
    problem: Problem, statistic: Statistic, rng: np.random.Generator, runs: int
) -> Array:
    """ln P(x | y) − ln Q(x | y) of each run."""
    length = statistic.length
    drawn = [
        part.draw(rng, runs) for *_, part in scores.joint_factors(problem, problem.truth, length)
    ]
    if isinstance(statistic, Sums):
        outcomes = np.sum(drawn, axis=0)
    else:
        assert problem.pairs is not None
        outcomes = np.zeros((runs, statistic.cells.reading.size))
        np.add.at(outcomes.T, problem.pairs.reading, drawn[0].T)

    def of_pairs(family: Family, part: slice) -> Real:
        factors = zip(scores.joint_factors(problem, family, length), drawn, strict=True)
        return sum(_once_each(problem, partial(scores.surprises, *f), d[part]) for f, d in factors)

    if problem.family.unknown:  # its priors are anchored on the readings, and serve the pairs too
        regrets = np.empty(runs)
        for part, mixture in scores.of_readings(problem, statistic, outcomes):
            regrets[part] = of_pairs(mixture.family, part) - scores.surprise(mixture, problem.truth)
    else:
        of_readings = partial(scores.reading_surprises, problem, statistic)
        regrets = of_pairs(problem.family, slice(None)) - _once_each(problem, of_readings, outcomes)
    return np.where(abs(regrets) > scores.EVIDENCE_NOISE, regrets, 0)
