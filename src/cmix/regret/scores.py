"""The regret given a sequence's statistic. Simulations average these, and exact sums add them."""

from collections.abc import Iterator

import numpy as np

from cmix._data.summaries import CLEAN, Summary, pick
from cmix._decision.averaging import Members, Need
from cmix._errors import Impossible
from cmix._fit.joint import Paired
from cmix._mixture.interface import Query
from cmix._mixture.likelihood import total_log_likelihood
from cmix._mixture.mixture import Mixture
from cmix._mixture.rule import Rule
from cmix._mixture.slices import Slices, weighed_groups
from cmix._studies import interruptible
from cmix._typing import Array
from cmix.families.base import Family
from cmix.pieces import log_density
from cmix.regret.modes import at_modes
from cmix.regret.problem import Problem
from cmix.regret.statistics import Cells, Histograms, Statistic, Sums, reading_cells

EVIDENCE_TOL = 1e-17  # posterior mass; self-information feels all that is dropped
EVIDENCE_NOISE = 1e-14  # nats; a smaller difference of log evidences is rounding


def weighed(
    family: Family, statistic: Statistic, outcomes: Array, method: str, tol: float | None = None
) -> Iterator[tuple[slice, Mixture]]:
    """Step 2 for each outcome."""
    for start in range(0, len(outcomes), statistic.chunk):
        summary = statistic.summary(outcomes[start : start + statistic.chunk])
        if summary.batch == 1:
            summary = summary.take(slice(1))  # drops the rows that do not occur
        tol = tol if family.countable else None
        yield from interruptible(weighed_groups(family, summary, method, tol, start))


def of_readings(
    problem: Problem, statistic: Statistic, outcomes: Array, tol: float | None = None
) -> Iterator[tuple[slice, Mixture]]:
    """Step 2 of the denoiser under study."""
    try:
        if problem.method == "map":
            yield from at_modes(weighed(problem.family, statistic, outcomes, "mixture", tol))
        else:
            yield from weighed(problem.family, statistic, outcomes, problem.method, tol)
    except Impossible:
        raise ValueError(
            f"at the length {statistic.length}, truth gives readings that no member of family "
            "allows; widen the family"
        ) from None


def excess_risk(problem: Problem, statistic: Statistic, outcomes: Array) -> Array:
    """The regret per position under an additive loss."""
    oracle, regrets = problem.oracle, np.zeros(len(outcomes))
    for part, mixture in of_readings(problem, statistic, outcomes):
        some = outcomes[part]
        if not (reached := statistic.reached(some)).size:
            continue
        rows = pick(statistic.cells.rows, slice(None), reached)
        if isinstance(mixture, Slices):
            rule = Rule.of_law(mixture, oracle.loss.decide, oracle.loss.kind).on_shared(rows)
        else:
            members, which = _distinct(mixture.refine(Query(rows, Need.of(oracle.loss.kind))))
            rule = mixture.for_each_sequence(members.evaluate(oracle.loss.decide, rows)[which])
        sequences, columns = np.nonzero(rule != oracle.best[reached])
        shares = statistic.shares(some, sequences, reached[columns])
        sequences, columns, shares = (a[shares > 0] for a in (sequences, columns, shares))
        excess = oracle.excess(reached[columns], rule[sequences, columns])
        regrets[part] = np.bincount(sequences, shares * excess, len(some))
    return regrets


def _distinct(members: Members) -> tuple[Members, Array | slice]:
    """The different sets of members, and which each set is. Long sequences settle on a few."""
    if members.weights.shape[1] <= 4 and members.atom is None:
        sets, which = Summary(dict(members.values), members.weights).distinct()
        if which is not None:
            return Members(members.family, sets.rows, sets.counts), which
    return members, slice(None)


def divergence(problem: Problem, statistic: Statistic, outcomes: Array) -> Array:
    """D(P(X_t | y_t) ‖ Q(X_t | y)) at a random position: the regret in log-loss."""
    sums = isinstance(statistic, Sums) and problem.method != "mixture"
    # Two binomial laws of y trials are y times as far apart as those of one.
    pairs = _ONE_COUNT if sums else problem.pairs
    assert pairs is not None
    truth = _log_conditionals(Members(problem.truth, {}, np.ones((1, 1))), pairs)
    divergences = np.zeros(len(outcomes))
    for part, mixture in of_readings(problem, statistic, outcomes):
        some = outcomes[part]
        if sums:
            shares = some[:, None] / statistic.length
        else:
            everyone = np.arange(len(some))[:, None], np.arange(statistic.cells.reading.size)
            shares = statistic.shares(some, *everyone)[:, pairs.reading]
        members = Members.of(mixture.family, mixture.posterior)
        gaps = truth - mixture.for_each_sequence(_log_conditionals(members, pairs))
        weights = shares * np.exp(truth)
        divergences[part] = np.where(weights > 0, weights * gaps, 0).sum(axis=1)
    return np.where(divergences > EVIDENCE_NOISE / 100, divergences, 0)


_ONE_COUNT = Cells({CLEAN: np.array([[0.0, 1.0]]), "y": np.ones((1, 2))}, np.empty(2), np.empty(2))


def _log_conditionals(members: Members, pairs: Cells) -> Array:
    """ln Q(x | y) at each pair, (U, R)."""
    if members.weights.shape[1] > 1:
        return np.log(np.nan_to_num(members.evaluate(lambda law, x: law.pmf(x), pairs.rows)))
    theta, rows = members.arguments(pairs.rows)
    terms = log_density(members.family.conditional(theta, rows), getattr(rows, CLEAN))
    return np.broadcast_to(terms, (len(members.weights), 1, pairs.reading.size))[:, 0]


def surprise(mixture: Mixture, truth: Family) -> Array:
    """ln P(sequence) − ln Q(sequence)."""
    return -mixture.log_evidence_over(total_log_likelihood(truth, mixture.summary, {}))


def surprises(family: Family, truth: Family, statistic: Statistic, outcomes: Array) -> Array:
    """`surprise` for each outcome; inf where no member allows it."""
    try:
        parts = weighed(family, statistic, outcomes, "mixture", EVIDENCE_TOL)
        return np.concatenate([surprise(mixture, truth) for _, mixture in parts])
    except Impossible:  # then the expected regret is infinite, whichever outcome it was
        return np.full(len(outcomes), np.inf)


def reading_surprises(problem: Problem, statistic: Statistic, outcomes: Array) -> Array:
    """`surprise` for each outcome of the readings, which some member must allow."""
    parts = of_readings(problem, statistic, outcomes, EVIDENCE_TOL)
    return np.concatenate([surprise(mixture, problem.truth) for _, mixture in parts])


def joint_factors(
    problem: Problem, family: Family, length: int
) -> list[tuple[Family, Family, Statistic]]:
    """Independent parts of the pairs (x, y): for each its family, its truth and its statistic."""
    if not problem.poisson:
        assert problem.pairs is not None
        return [(Paired(family), Paired(problem.truth), Histograms(problem.pairs, length))]
    nothing = np.zeros(0)
    factors: list[tuple[Family, Family, Statistic]] = []
    for (part, _), (truth, _) in zip(
        *(whole.factorise(nothing, nothing) or () for whole in (family, problem.truth)), strict=True
    ):
        cells = reading_cells(truth, {})
        assert cells is not None
        factors.append((part, truth, Sums(truth, length, cells)))
    return factors


def envelope(problem: Problem) -> float:
    """The oracle's loss per position, where the readings can be listed."""
    assert problem.readings is not None
    if problem.loss is not None:
        return float((problem.readings.probabilities * problem.oracle.risk).sum())
    factors = joint_factors(problem, problem.truth, 1)
    joint = sum(statistic.cells.entropy for *_, statistic in factors)
    return max(joint - problem.readings.entropy, 0.0)
