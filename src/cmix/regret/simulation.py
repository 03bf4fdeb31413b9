"""Regret by Monte Carlo."""

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, overload

import numpy as np

from cmix import _studies
from cmix._decision.losses import Absolute, Pinball, Squared
from cmix._inference.members import QUADRATURE_TOL
from cmix._mixture.conjugate import conjugate_of
from cmix._typing import Array, Real
from cmix.families.base import Family
from cmix.regret import scores, sequences
from cmix.regret.comparison import Comparison, stacked, stacked_lengths, unstacked
from cmix.regret.problem import Estimator, Estimators, Problem, problems_of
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
# Runs in a block of a study that only looks its scores up. No other block is so large, so those of
# stored studies keep their draws.
_LARGE_BLOCK = 2**16
_SHORT = 10**4  # positions; the integrals of such a sequence spend their time in Python

Table = tuple[Array, Array]  # consecutive sums, and their scores


@overload
def simulate(
    family: Family,
    truth: Family,
    lengths: "ArrayLike",
    loss: object = ...,
    method: Estimator = ...,
    runs: int = ...,
    rng: _studies.Seed = ...,
    executor: _studies.Workers | None = ...,
    checkpoint: str | os.PathLike[str] | None = ...,
    progress: bool | None = ...,
    **per_position: object,
) -> _studies.Curve: ...
@overload
def simulate(
    family: Family,
    truth: Family,
    lengths: "ArrayLike",
    loss: object = ...,
    method: Estimators = ...,
    runs: int = ...,
    rng: _studies.Seed = ...,
    executor: _studies.Workers | None = ...,
    checkpoint: str | os.PathLike[str] | None = ...,
    progress: bool | None = ...,
    **per_position: object,
) -> Comparison: ...
def simulate(
    family: Family,
    truth: Family,
    lengths: "ArrayLike",
    loss: object = None,
    method: Estimator | Estimators = "mixture",
    runs: int = 3000,
    rng: _studies.Seed = 0,
    executor: _studies.Workers | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **per_position: object,
) -> _studies.Curve | Comparison:
    """A denoiser's expected loss less the oracle's, per position, by Monte Carlo.

    Where the readings are counts or letters with one law, a run draws only their histogram or
    their sum, and its cost does not grow with the length. Otherwise it takes about 100 bytes for
    each position, on each thread. An estimate is scored by its excess risk given the readings,
    which has the regret's mean and less variance than the loss.

    Under the two losses in nats, a continuous X is scored by its density, except at atoms. The
    regret is inf if a method gives probability 0 to what happened, as plug-ins often do. It is an
    error if the truth's draws round to an end of X's range, as a beta law's do when a parameter is
    under about 0.3. Under an array loss, family and truth must list X's values in one order.

    A finished checkpoint that runs none of your code is returned as it is, even if cmix's default
    priors have changed. Otherwise its first block is run again, and must give the same numbers.
    Your functions also count by their bytecode and by the values that they read.

    Args:
        family: The laws that the denoiser considers.
        truth: The law of the data: a family with no unknowns. It may lie outside `family`.
        lengths: The lengths of the sequences.
        loss: As in `cmix.denoise`; or `"log_loss"`, −ln Q(x_t | y) at each position; or
            `"self_information"`, −ln Q(x | y) of the whole sequence.
        method: `"mixture"`, `"plugin"` (maximum likelihood), `"map"` (the plug-in at the posterior
            mode), or a function from one sequence of readings to its estimates. The function also
            gets the per-position data that its signature names (all, if it takes `**keywords` and
            no `*args`), and several threads may call it at once. For `"map"`, a vector of
            probabilities has its mode in its stick-breaking shares. Under `"log_loss"` it returns a
            `cmix.Posterior` or a scipy.stats distribution. A list of methods, or a dict that names
            them, runs all on the same draws.
        runs: The number of sequences of each length.
        rng: A seed or a generator. One seed gives the same bits with any executor. None takes a
            fresh seed, or the checkpoint's.
        executor: A `concurrent.futures.Executor` or a Dask `Client`; by default, threads.
        checkpoint: A file that keeps the progress. If it exists, the study resumes from it.
        progress: Whether to show a tqdm bar. By default it shows on terminals and in notebooks.
        **per_position: Data such as `se`: one number, or an array whose first T entries serve
            the length T.

    Returns:
        A `Curve`; for a list or dict of methods, a `Comparison`.

    Warns:
        UserWarning: If too few runs had any regret for `stderr` to mean much.
    """
    with np.errstate(all="ignore"):
        problems, description = problems_of(family, truth, lengths, loss, method, per_position)
        lengths = problems[0].lengths
        plan = [(length, _statistic(problems, length)) for length in lengths.tolist()]
        tables = [[_table(each, statistic, runs) for each in problems] for _, statistic in plan]
    seconds = sum(_seconds_per_run(problem, *step) for problem in problems for step in plan)
    block_runs = max(1, int(_BLOCK_SECONDS / seconds))
    tabulated = all(map(all, tables)) and runs >= _LARGE_BLOCK
    own = any(callable(problem.method) for problem in problems)
    curve = _studies.run(
        partial(_block, problems, plan, tables),
        description,
        stacked_lengths(lengths, len(problems)),
        runs,
        rng,
        block_runs=_LARGE_BLOCK if tabulated else block_runs,
        reference_runs=max(1, block_runs // _studies.REFERENCE_SHARE),
        threaded=not any(_holds_the_gil(problem, plan) for problem in problems),
        executor=executor,
        checkpoint=checkpoint,
        progress=progress,
        # A user's method may call cmix's integrator too.
        tol=_EXACT if family.countable and not own else QUADRATURE_TOL,
    )
    result = unstacked(curve)
    named = result.items() if isinstance(result, Comparison) else [("", result)]
    for problem, (name, curve) in zip(problems, named, strict=True):
        if callable(problem.method) or family != truth:
            _warn_if_thin(curve, name)
    return result


def _warn_if_thin(curve: _studies.Curve, name: str) -> None:
    thin = curve.effective_runs < np.minimum(_ENOUGH_RUNS, 1 + curve.runs / 10)
    if (thin := thin & np.isfinite(curve.mean)).any():
        warnings.warn(
            f"at the lengths {curve.lengths[thin].tolist()} too few runs {name and f'of {name} '}"
            "had any regret for stderr to mean much; give more runs, or use cmix.regret.exact or "
            "cmix.regret.bounds",
            stacklevel=3,
        )


def _statistic(problems: Sequence[Problem], length: int) -> Statistic | None:
    """What all the methods can be scored on; None for whole sequences."""
    statistic, *others = (problem.statistic(length) for problem in problems)
    if statistic and all(others) and statistic.cells.reading.size <= max(length, _FEW_CELLS):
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
        plugin = problem.method == "plugin"
        compiled = model is not None and (model.maximises if plugin else problem.method != "map")
        if compiled and isinstance(loss, Squared | Absolute | Pinball):
            counts = problem.family.columns["y"].domain.whole
            integral = 2e-5 if not counts else 1e-4 if isinstance(loss, Squared) else 1e-3
        if statistic is None:
            return integral + 1e-6 * length
        # Equal outcomes in a block share one integral, so where outcomes are few, long blocks pay.
        parts = [statistic]
        if problem.joint:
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
    problems: Sequence[Problem],
    plan: list[tuple[int, Statistic | None]],
    tables: list[list[Table | None]],
    rng: np.random.Generator,
    runs: int,
) -> tuple[Array, Array]:
    results = np.empty((2, len(problems), len(plan), runs))
    if any(statistic for _, statistic in plan):
        results[1] = scores.envelope(problems[0])
    joint = next((problem for problem in problems if problem.joint), None)
    for index, (length, statistic) in enumerate(plan):
        if statistic is None:
            results[:, :, index] = sequences.sample(problems, length, rng, runs)
            continue
        outcomes, pairs = _draw(statistic, joint, rng, runs)
        for problem, table, out in zip(problems, tables[index], results[0], strict=True):
            if problem.joint:
                out[index] = _self_information(problem, statistic, outcomes, pairs) / length
                continue
            score = scores.divergence if problem.loss is None else scores.excess_risk
            each = partial(_once_each, problem, partial(score, problem, statistic))
            out[index] = _looked_up(table, each, outcomes)
    return stacked(*results)


def _draw(
    statistic: Statistic, joint: Problem | None, rng: np.random.Generator, runs: int
) -> tuple[Array, list[Array]]:
    """Each run's outcome; and if a problem is `joint`, those of the factors of its pairs."""
    if isinstance(statistic, Sums) and runs == _LARGE_BLOCK:
        return statistic.draw_sorted(rng, runs), []
    if joint is None:
        return statistic.draw(rng, runs), []
    factors = scores.joint_factors(joint, joint.truth, statistic.length)
    drawn = [part.draw(rng, runs) for *_, part in factors]
    if isinstance(statistic, Sums):
        return np.sum(drawn, axis=0), drawn
    assert joint.pairs is not None
    outcomes = np.zeros((runs, statistic.cells.reading.size))
    np.add.at(outcomes.T, joint.pairs.reading, drawn[0].T)
    return outcomes, drawn


def _looked_up(table: Table | None, score: Callable[[Array], Array], outcomes: Array) -> Array:
    if table is None:
        return score(outcomes)
    sums, known = table
    found = known.take(outcomes - sums[0], mode="clip")
    if outcomes.min() < sums[0] or outcomes.max() > sums[-1]:
        beyond = (outcomes < sums[0]) | (outcomes > sums[-1])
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
    problem: Problem, statistic: Statistic, outcomes: Array, drawn: list[Array]
) -> Array:
    """ln P(x | y) − ln Q(x | y) of each run."""

    def of_pairs(family: Family, part: slice) -> Real:
        factors = zip(scores.joint_factors(problem, family, statistic.length), drawn, strict=True)
        return sum(_once_each(problem, partial(scores.surprises, *f), d[part]) for f, d in factors)

    if problem.family.unknown:  # its priors are anchored on the readings, and serve the pairs too
        regrets = np.empty(len(outcomes))
        for part, mixture in scores.of_readings(problem, statistic, outcomes):
            regrets[part] = of_pairs(mixture.family, part) - scores.surprise(mixture, problem.truth)
    else:
        of_readings = partial(scores.reading_surprises, problem, statistic)
        regrets = of_pairs(problem.family, slice(None)) - _once_each(problem, of_readings, outcomes)
    return np.where(abs(regrets) > scores.EVIDENCE_NOISE, regrets, 0)
