"""The regret on whole sequences, for what no statistic can stand for."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from cmix._data.positions import Positions
from cmix._data.summaries import CLEAN
from cmix._decision.averaging import Members
from cmix._decision.laws.base import TIE
from cmix._fit.calls import infer
from cmix._fit.engines import has_memory
from cmix._fit.joint import Paired
from cmix._fit.misfit import unchecked
from cmix._studies import interruptible
from cmix._typing import Array
from cmix.regret import methods
from cmix.regret.oracle import Oracle
from cmix.regret.problem import Problem
from cmix.regret.statistics import log_probability

MAX_LENGTH = 10**8  # of a sequence that is drawn whole
_BATCH = 2**17  # positions at a time
_ONE_BY_ONE = 32  # runs; no block of 0.1.0 had more under continuous priors
_LISTED = 2**10  # the most readings at which the oracle is worked out beforehand


@unchecked()
def sample(problems: Sequence[Problem], length: int, rng: np.random.Generator, runs: int) -> Array:
    """Each run's regret and the oracle's loss, per position, as (2, methods, runs)."""
    first, named = problems[0], not all(callable(problem.method) for problem in problems)
    step = max(1, _BATCH // length) if named else 1
    of_law = methods.log_loss if first.log_loss else _self_information
    score = of_law if first.loss is None else _excess_risk
    results = []
    for start in interruptible(range(0, runs, step)):
        x, y = _draw(first, min(step, runs - start), length, rng)
        if named:
            first.check_readings(y)
        results.append(np.stack([score(problem, x, y) for problem in problems], axis=1))
    return np.concatenate(results, axis=2)


def _draw(problem: Problem, runs: int, length: int, rng: np.random.Generator) -> Iterable[Array]:
    # This order of draws is part of what a seed means, and so of a checkpoint's format.
    draw = partial(problem.truth.sample, rng=rng, **problem.columns(problem.truth, length))
    if problem.family.countable or runs > _ONE_BY_ONE:
        return draw(size=(runs, length))
    return map(np.concatenate, zip(*(draw(size=(1, length)) for _ in range(runs)), strict=True))


def rows_of(problem: Problem, y: Array) -> dict[str, Array]:
    """The truth's rows for all positions of all runs, each of which broadcasts to (1, n)."""
    columns = problem.columns(problem.truth, y.shape[1])
    y = np.ascontiguousarray(y)
    return Positions(y, columns, problem.truth, None).readings.by_position().columns


def pairs_of(problem: Problem, x: Array, y: Array) -> dict[str, Array]:
    """`rows_of` with the clean values."""
    return rows_of(problem, y) | {CLEAN: x.astype(float).reshape(1, -1)}


def _excess_risk(problem: Problem, x: Array, y: Array) -> Array:
    assert problem.loss is not None
    estimates = methods.estimates(problem, y)
    if has_memory(problem.truth):
        return _along_series(problem, y, estimates)
    if problem.readings is not None and problem.readings.reading.size <= _LISTED:
        oracle, listed = problem.oracle, problem.readings.rows["y"][0]
        values = np.arange(listed[0], listed[-1] + 1)  # a table is quicker than a search for each
        places = np.searchsorted(listed, values).take(
            (y.ravel() - values[0]).astype(int), mode="clip"
        )
    else:
        oracle, places = Oracle(problem.truth, problem.loss, rows_of(problem, y)), np.arange(x.size)
    excess = oracle.excess(places, estimates.astype(float).ravel())
    return np.array([excess, oracle.risk[places]]).reshape(2, *x.shape).mean(axis=2)


def _along_series(problem: Problem, y: Array, estimates: Array) -> Array:
    """`_excess_risk` under a truth with memory, whose oracle reads each run whole."""
    assert problem.loss is not None
    loss, columns = problem.loss, problem.columns(problem.truth, y.shape[1])
    law = infer(y, problem.truth, axis=1, **columns)
    least = law._each(lambda law: loss.risk(law, loss.decide(law)), "size")
    excess = law._at(lambda law, x: loss.risk(law, np.asarray(x)), estimates.reshape(y.shape))
    excess -= least
    return np.array([np.where(abs(excess) > TIE * abs(least), excess, 0), least]).mean(axis=2)


def _self_information(problem: Problem, x: Array, y: Array) -> Array:
    columns = problem.columns(problem.family, y.shape[1])
    rows = pairs_of(problem, x, y)
    terms = log_probability(problem.truth, rows) - log_probability(Paired(problem.truth), rows)
    if (rounded := rows[CLEAN][~np.isfinite(terms)]).size:
        raise ValueError(
            f"truth drew a clean value that rounds to {rounded[0]:g}, where its density is lost, "
            "so self-information cannot be scored; give a truth less crowded there, or another loss"
        )
    fitted = methods.fitted(problem, y)
    losses = fitted.self_information(x, y, **columns) / x.shape[1]
    if not Paired(problem.family).columns[CLEAN].domain.whole:
        # A density where the truth has an atom gives that value the probability 0.
        truth = Members(problem.truth, {}, np.ones((1, 1)))
        if (atoms := truth.evaluate(lambda law, x: law.pmf(x), rows).reshape(x.shape) > 0).any():
            missed = atoms & (fitted.posterior(y, **columns).pmf(x) == 0)
            losses = np.where(missed.any(axis=1), np.inf, losses)
    least = terms.reshape(x.shape).mean(axis=1)
    regrets = losses - least
    return np.array([np.where(abs(regrets) < methods.ROUNDING, 0, regrets), least])
