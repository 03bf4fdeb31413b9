"""Where the truth lies in a countable family, and how far the other members are from it."""

import heapq
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cmix._data.summaries import pick
from cmix._decision.averaging import Members
from cmix._fit.joint import Paired
from cmix._inference.countable import product
from cmix._information.reading_law import Design, Member, designs, reading_law, stand_in_readings
from cmix._typing import Array
from cmix.families.base import Family
from cmix.regret.problem import Problem
from cmix.regret.sequences import pairs_of
from cmix.regret.statistics import log_probability
from cmix.special import logsumexp

_MOST_MEMBERS = 2**18  # of an infinite family; with real readings, where each costs a quadrature:
_MOST_WITH_REALS = 2**9
_FEWEST_DESIGNS = 64
_DESIGNS_TIMES_RIVALS = 2**10
_NEGLIGIBLE_TAIL = -70.0  # the log of the prior mass left out, over the truth's
_TERMS = 2**18
_TEST_DRAWS = 256


class Rivals(NamedTuple):
    """The members whose law is not the truth's. Odds are against those whose law is."""

    members: dict[str, Array]
    log_odds: Array
    tail_odds: float  # of the members that are not listed
    log_truth: float  # the log of the truth's prior weight


def rivals_of(problem: Problem) -> Rivals | None:
    """None unless the family is countable and holds the truth."""
    family = problem.family
    if not family.countable:
        return None
    most = _MOST_MEMBERS if family.columns["y"].domain.whole else _MOST_WITH_REALS
    infinite = sum(prior.size > most for prior in family.priors.values())
    reach = 16
    while True:
        windows = {
            name: prior.window(reach if prior.size > most else prior.size)
            for name, prior in family.priors.items()
        }
        members, log_prior = product(windows)
        true = is_truth(problem, family, members)
        log_truth = logsumexp(np.where(true, log_prior, -math.inf))
        tails = [tail.log_mass for window in windows.values() for tail in window.tails]
        log_tail = logsumexp(np.array([-math.inf, *tails])) - log_truth
        if not tails or log_tail < _NEGLIGIBLE_TAIL or log_prior.size * 2**infinite > most:
            break
        reach *= 2
    if not true.any():
        return None
    others = pick(members, ~true) if true.size > 1 else {name: np.zeros(0) for name in members}
    return Rivals(
        others, log_prior[~true] - log_truth, np.exp(log_tail), min(float(log_truth), 0.0)
    )


def is_truth(problem: Problem, family: Family, members: Mapping[str, Array]) -> Array:
    """Which members give each pair (x, y) what the truth does: all pairs, or else many draws."""
    true = np.ones(max(map(len, members.values()), default=1), bool)
    if problem.pairs is not None:
        rows = pick(problem.pairs.rows, slice(None), np.argsort(-problem.pairs.probabilities))
    else:
        length = max((len(c) for c in problem.per_position.values() if c.ndim), default=1)
        shape = (math.ceil(_TEST_DRAWS / length), length)
        x, y = problem.truth.sample(shape, 0, **problem.columns(problem.truth, length))
        rows = pairs_of(problem, x, y)
    if (
        not family.columns.keys() <= rows.keys()
        or family.columns["y"].domain.excludes(rows["y"]).any()
    ):
        return ~true
    wanted, start = log_probability(Paired(problem.truth), rows), 0
    while start < wanted.size and (left := np.flatnonzero(true)).size:
        some = slice(start, start := start + max(1, _TERMS // 16 // left.size))
        values = {name: array[None, left] for name, array in members.items()}
        candidates = Members(family, values, np.ones((1, left.size)))
        found = Paired(family).log_likelihood(*candidates.arguments(pick(rows, slice(None), some)))
        true[left] = np.isclose(found, wanted[:, None, some], 1e-13, 1e-13).all(axis=(0, 2))
    return true


def log_affinities(problem: Problem, rivals: Rivals, length: int) -> Array | None:
    """ln Σ √(P(y)·P_θ(y)) per position, rounded up; None if the family hides its readings' law.

    No position's term is above 0, so of very many kinds of position the rarer are left out.
    """
    columns = problem.columns(problem.family, length)
    summary = stand_in_readings(problem.family, columns)
    both = (designs(family, summary, math.inf) for family in (problem.family, problem.truth))
    total = np.zeros(rivals.log_odds.size)
    most = max(_FEWEST_DESIGNS, _DESIGNS_TIMES_RIVALS // max(total.size, 1))
    kinds = heapq.nlargest(most, zip(*both, strict=False), key=lambda kind: kind[0][1])
    if not kinds:
        return None
    for (design, share), (truth, _) in kinds if total.size else ():
        distances, captured = _hellinger(truth, {}, design, rivals.members)
        if not design.part.columns["y"].domain.whole:
            # The truth's nodes may miss a narrow rival, whose own nodes do not.
            for k in np.flatnonzero(abs(captured - 1) > 1e-8):
                rival = {name: values[k] for name, values in rivals.members.items()}
                distances[k] = min(distances[k], _hellinger(design, rival, truth, {})[0].item())
        total += share * np.log1p(-np.minimum(distances, 1))
    return total


def _hellinger(
    design: Design, member: Member, other: Design, members: Mapping[str, Array]
) -> tuple[Array, Array]:
    """1 − Σ √(p·q) from one member to others, and how much of each q lies on p's nodes."""
    law = reading_law(design, member)
    size = max(map(len, members.values()), default=1)
    inside, captured = np.empty((2, size))
    step = math.ceil(_TERMS / law.y.size)
    for start in range(0, size, step):
        some = slice(start, start + step)
        log_ratios = other.log_density(pick(members, some), law.y) - law.log_density
        roots = np.exp((np.log(law.mass) + log_ratios) / 2)
        inside[some] = np.square(roots - np.sqrt(law.mass)).sum(axis=1)
        captured[some] = np.square(roots).sum(axis=1)
    outside = np.maximum(np.sqrt(np.maximum(1 - captured - 1e-9, 0)) - 1e-6, 0) ** 2
    return (inside + outside) / 2 if law.is_complete(1e-8) else np.zeros(size), captured
