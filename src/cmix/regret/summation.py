"""Regret by sums over all the likely values of a sequence's statistic."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, overload

import numpy as np

from cmix._decision.losses import Squared
from cmix._studies import Curve
from cmix._typing import Array
from cmix.families.base import Family
from cmix.regret import scores
from cmix.regret.comparison import Comparison, stacked, stacked_lengths, unstacked
from cmix.regret.problem import Estimator, Estimators, Problem, problems_of
from cmix.regret.statistics import DEPTH, Statistic, Sums

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MAX_TERMS = 1e8
INTEGRAL_TERMS = 1e3  # what one outcome counts for if it needs an integral over θ
_DEEP = 690.0  # nats; about the smallest double
_DEEP_TERMS = 3e4
_TINY = 1e-10  # a smaller regret may come from outcomes beyond DEPTH


@overload
def exact(
    family: Family,
    truth: Family,
    lengths: "ArrayLike",
    loss: object = ...,
    method: Estimator = ...,
    **per_position: object,
) -> Curve: ...
@overload
def exact(
    family: Family,
    truth: Family,
    lengths: "ArrayLike",
    loss: object = ...,
    method: Estimators = ...,
    **per_position: object,
) -> Comparison: ...
@np.errstate(all="ignore")
def exact(
    family: Family,
    truth: Family,
    lengths: "ArrayLike",
    loss: object = None,
    method: Estimator | Estimators = "mixture",
    **per_position: object,
) -> Curve | Comparison:
    """A denoiser's expected loss less the oracle's, per position, with no sampling error.

    It sums over the histograms of letters, or over the sum of `PoissonBackground`'s counts. The
    arguments are those of `simulate`.

    Outcomes less likely than 2e-22 are left out, but if the result is under 1e-10 and the sum is
    short, it goes on to 1e-300. For k letters the outcomes number about (10·√T)^(k−1), and
    self-information counts pairs of letters. An outcome counts for several terms if the family is
    large, and for 1,000 if it needs an integral, whose accuracy is that of `cmix.fit`. A sum near
    the limit takes minutes. A total self-information regret under 1e-14 is reported as 0.

    Raises:
        ValueError: If the readings have no such statistic, or the sum has more than 1e8 terms.
    """
    problems, description = problems_of(family, truth, lengths, loss, method, per_position)
    lengths = problems[0].lengths
    for problem, length in itertools.product(problems, lengths.tolist()):
        if (count := terms(problem, length)) > MAX_TERMS:
            raise ValueError(f"{_obstacle(problem, length, count)}; use cmix.regret.simulate")
    regrets = np.array([[regret(problem, T) for T in lengths.tolist()] for problem in problems])
    mean, envelope = stacked(regrets, np.full(regrets.shape, scores.envelope(problems[0])))
    lengths = stacked_lengths(lengths, len(problems))
    return unstacked(Curve.exact(lengths, mean, description, envelope))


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
    if problem.joint:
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
        light = (problem.loss is None and not problem.log_loss) or isinstance(problem.loss, Squared)
        cells = 16 if light else cells**2 / 32
    return max(1, mixture.posterior.weights.size * cells / 256)


def regret(problem: Problem, length: int) -> float:
    """The regret per position at one length."""
    statistic = problem.statistic(length)
    assert statistic is not None
    if problem.joint:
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
