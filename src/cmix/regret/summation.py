"""Regret by sums over all the likely values of a sequence's statistic."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cmix._decision.losses import Squared
from cmix._plan import Method
from cmix._studies import Curve
from cmix._typing import Array
from cmix.families.base import Family
from cmix.regret import scores
from cmix.regret.problem import Problem
from cmix.regret.statistics import DEPTH, Statistic, Sums

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MAX_TERMS = 1e8
INTEGRAL_TERMS = 1e3  # what one outcome counts for if it needs an integral over θ
_DEEP = 690.0  # nats; about the smallest double
_DEEP_TERMS = 3e4
_TINY = 1e-10  # a smaller regret may come from outcomes beyond DEPTH


@np.errstate(all="ignore")
def exact(
    family: Family,
    truth: Family,
    lengths: "ArrayLike",
    loss: object = None,
    method: Method = "mixture",
    **per_position: object,
) -> Curve:
    """A denoiser's expected loss less the oracle's, per component, with no sampling error.

    It sums over the histograms of letters, or over the sum of `PoissonBackground`'s counts. The
    arguments are those of `simulate`.

    Raises:
        ValueError: If the readings have no such statistic, or the sum has more than 1e8 terms.
    """
    problem = Problem(family, truth, lengths, loss, method, per_position)
    for length in problem.lengths.tolist():
        if (count := terms(problem, length)) > MAX_TERMS:
            raise ValueError(f"{_obstacle(problem, length, count)}; use cmix.regret.simulate")
    regrets = [regret(problem, length) for length in problem.lengths.tolist()]
    return Curve.exact(problem.lengths, regrets, problem.description, scores.envelope(problem))


def _obstacle(problem: Problem, length: int, count: float) -> str:
    if count < math.inf:
        return (
            f"at the length {length} an exact sum has about {count:.0e} terms, and the limit is "
            f"{MAX_TERMS:.0e}"
        )
    if callable(problem.method):
        return "exact cannot sum over a callable method, which may use the order of the readings"
    if problem.statistic(length) is not None:
        return "exact cannot sum self-information under UNKNOWN's priors, which follow the readings"
    clean = " and a discrete X" if problem.loss is None else ""
    return f"exact needs readings that are letters or counts with one law{clean}"


def terms(problem: Problem, length: int) -> float:
    """About how many terms `regret` adds; inf if it cannot."""
    if (statistic := problem.statistic(length)) is None:
        return math.inf
    statistics = [statistic]
    if problem.loss is None and problem.method == "mixture":
        if problem.family.unknown:
            return math.inf
        statistics += [part for *_, part in scores.joint_factors(problem, problem.family, length)]
    return sum(part.count(DEPTH) for part in statistics) * terms_per_outcome(problem, statistic)


def terms_per_outcome(problem: Problem, statistic: Statistic) -> float:
    """The work for one outcome, in units of that for a small family on a few letters."""
    if not problem.family.countable:
        return INTEGRAL_TERMS
    typical = statistic.draw(np.random.default_rng(0), 1)
    _, mixture = next(scores.of_readings(problem, statistic, typical))
    cells = float(statistic.cells.reading.size)
    if isinstance(statistic, Sums):  # each member adds a table of binomial laws, or a number
        cells = 16 if problem.loss is None or isinstance(problem.loss, Squared) else cells**2 / 32
    return max(1, mixture.posterior.weights.size * cells / 256)


def regret(problem: Problem, length: int) -> float:
    """The regret per component at one length."""
    statistic = problem.statistic(length)
    assert statistic is not None
    if problem.loss is None and problem.method == "mixture":
        return _self_information(problem, statistic) / length
    score = scores.divergence if problem.loss is None else scores.excess_risk
    mean = expect(partial(score, problem, statistic), statistic)
    if (
        mean < _TINY
        and statistic.count(_DEEP) * terms_per_outcome(problem, statistic) < _DEEP_TERMS
    ):
        return expect(partial(score, problem, statistic), statistic, _DEEP)
    return mean


def expect(score: Callable[[Array], Array], statistic: Statistic, depth: float = DEPTH) -> float:
    """The expected score under the truth."""
    sums, masses = [], []
    for outcomes, probabilities in statistic.enumerate(depth):
        sums.append((probabilities * score(outcomes)).sum())
        masses.append(probabilities.sum())
    return math.fsum(sums) / math.fsum(masses)


def _self_information(problem: Problem, statistic: Statistic) -> float:
    """D(P ‖ Q) of the pairs, less that of the readings."""
    readings = expect(partial(scores.reading_surprises, problem, statistic), statistic)
    factors = scores.joint_factors(problem, problem.family, statistic.length)
    pairs = sum(expect(partial(scores.surprises, *factor), factor[2]) for factor in factors)
    return pairs - readings if pairs - readings > scores.EVIDENCE_NOISE * max(1, readings) else 0.0
