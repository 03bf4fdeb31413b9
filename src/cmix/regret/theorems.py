"""Upper bounds on the mixture's regret. docs/regret.md states each one."""

import copy
import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from cmix._decision.losses import Matrix, TruncatedAbsolute, ZeroOne
from cmix._display import text_table
from cmix._errors import ConvergenceError
from cmix._inference.members import QUADRATURE_TOL
from cmix._information.reading_law import Design
from cmix._typing import Array
from cmix.families.base import Family
from cmix.families.beta_binomial import BetaBinomial
from cmix.regret import scores, summation
from cmix.regret.limits import information_ratios
from cmix.regret.problem import Problem
from cmix.regret.rivals import Rivals, log_affinities, rivals_of
from cmix.regret.statistics import DEPTH, Statistic

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_SUMMED_TERMS = 2e6  # beyond this many, a divergence is bounded instead of summed
T = TypeVar("T")
_ROUNDED_UP = 1 + 1e-12


class Bounds(dict[str, Array]):
    """Each applicable bound's name, and its value per position at each length.

    A name that ends in "_asymptotic" is a statement about long sequences, which the regret may
    exceed at any given length. All others hold at every length, and are inf where they say nothing.

    Attributes:
        lengths: The lengths.
        theorem2_from: The length from which "theorem2" is finite; inf if it does not apply.
    """

    lengths: Array
    theorem2_from: float = math.inf

    @property
    def certain(self) -> dict[str, Array]:
        """The bounds that hold at every length."""
        return {name: bound for name, bound in self.items() if not name.endswith("_asymptotic")}

    @property
    def tightest(self) -> Array:
        """The least of `certain` at each length."""
        return np.min([np.full(len(self.lengths), math.inf), *self.certain.values()], axis=0)

    def __repr__(self) -> str:
        if not self:
            return "No bound applies: the loss is unbounded, or the family does not hold the truth."
        columns = {name: [f"{value:.4g}" for value in bound] for name, bound in self.items()}
        text = text_table({"length": [f"{length:,}" for length in self.lengths], **columns})
        start = f"\ntheorem2 holds from the length {self.theorem2_from:.4g}"
        return text + start * ("theorem2" in self)


@np.errstate(all="ignore")
def bounds(
    family: Family, truth: Family, lengths: "ArrayLike", loss: object = None, **per_position: object
) -> Bounds:
    """Upper bounds on the mixture's regret per position, from the paper's theorems as corrected.

    The arguments are those of `simulate`. The loss must be bounded, or `"self_information"`.

    Where Δ, δ or π₀'s mean would take a long sum, an upper bound stands in: δ ≤ Δ ≤ E ln(1/π₀),
    which is at most ln(1/w₀) and at most "bound_b_sum". Where there is none, `simulate` with
    `"self_information"` estimates Δ. In "bound_b_sum", the far tail of an infinite prior adds its
    weight over w₀, and of per-position data only the commonest kinds count: 64, or up to 1,024 if
    there are few rivals. `theorem2_from` also ensures exp(√T) ≥ 2/w₀ + 4k·(ln(1/w₀) + T·ln(1/p)),
    for k letters of which the rarest has probability p.

    Returns:
        A dict of the bounds that apply. Those that hold at every length are "theorem1",
        "theorem2", "bound_a", "bound_b", "bound_b_sum" and "largest_loss". With continuous
        parameters there are "theorem3_asymptotic" and "bound_a_asymptotic".

    Raises:
        ValueError: If a parameter is UNKNOWN, since that prior depends on the readings.
    """
    problem = Problem(family, truth, lengths, loss, "mixture", per_position)
    if family.unknown:
        raise ValueError(
            f"{family.unknown[0]} is UNKNOWN, whose prior is anchored on the readings, and the "
            "bounds need a prior that is fixed beforehand; give it one"
        )
    found = Bounds()
    found.lengths = problem.lengths
    if (largest := _largest_loss(problem)) == math.inf:
        return found
    rivals = rivals_of(problem)
    odds = doubt = gap = np.full(len(found.lengths), math.inf)
    if rivals is not None:
        odds = _odds(problem, rivals)
        gap = np.minimum(odds, -rivals.log_truth)
        doubt = np.minimum(odds, _each_length(partial(_summed_doubt, rivals), problem))
    gap = np.minimum(gap, _each_length(_summed_gap, problem))
    if largest is None:
        candidates = {"theorem1": gap, "bound_b": doubt, "bound_b_sum": odds}
        candidates = {name: total / found.lengths for name, total in candidates.items()}
    else:
        one_position = np.minimum(gap, _each_length(_summed_divergence, problem))
        candidates = {
            "theorem1": largest * np.sqrt(2 * gap),
            "bound_a": largest * np.sqrt(2 * one_position),
            "bound_b": largest * doubt,
            "bound_b_sum": largest * odds,
            "largest_loss": np.full(len(gap), largest),
        }
    found.update({name: b * _ROUNDED_UP for name, b in candidates.items() if (b < math.inf).any()})
    if rivals is not None:
        found.theorem2_from = _theorem2_from(problem, rivals)
    if found.theorem2_from < math.inf:
        root = np.sqrt(found.lengths)
        decay = np.exp(-root) / found.lengths if largest is None else largest * np.exp(-root / 2)
        found["theorem2"] = np.where(found.lengths >= found.theorem2_from, decay, math.inf)
    if not family.countable:
        with suppress(ValueError, ConvergenceError):  # `limit` says which condition fails
            found.update(_asymptotic(problem, largest))
    return found


def _each_length(function: Callable[[Problem, int], object], problem: Problem) -> Array:
    return np.array([function(problem, length) for length in problem.lengths.tolist()])


def _by_design(function: Callable[[int], T], problem: Problem) -> list[T]:
    """The function at each length, computed once if the per-position data are constant."""
    varies = any(c.ndim and len(c) > 1 for c in problem.per_position.values())
    once = cache(function)
    return [once(length if varies else 1) for length in problem.lengths.tolist()]


def _largest_loss(problem: Problem) -> float | None:
    """The most by which two estimates' losses differ for one x; None for self-information."""
    if (loss := problem.loss) is None:
        return math.inf if problem.log_loss else None
    if isinstance(loss, Matrix):
        return float(np.nan_to_num(np.ptp(loss.matrix, axis=0), nan=math.inf, posinf=np.inf).max())
    if isinstance(loss, ZeroOne):
        return 1.0
    ranges: list[Any] = [
        np.array([0.0, 1.0]) if isinstance(family, BetaBinomial) else family.alphabet
        for family in (problem.family, problem.truth)
    ]
    if any(values is None for values in ranges):
        return float(loss.limit) if isinstance(loss, TruncatedAbsolute) else math.inf
    values = np.unique(np.concatenate(ranges))
    return float(np.ptp(loss(values[:, None], values), axis=0).max())


def _odds(problem: Problem, rivals: Rivals) -> Array:
    """Σ √(w / w0)·e^(−T·B) over the rivals. Those not listed add their prior odds."""
    affinities = _by_design(partial(log_affinities, problem, rivals), problem)
    sums = [
        math.inf if each is None else np.exp(rivals.log_odds / 2 + length * each).sum()
        for length, each in zip(problem.lengths, affinities, strict=True)
    ]
    return np.array(sums) + rivals.tail_odds


def _rounded_up(total: float) -> float:
    """Covers a sum's rounding, and the outcomes that it leaves out."""
    return total * (1 + 1e-9) + 1e-12


def _with_self_information(problem: Problem) -> Problem:
    whole = copy.copy(problem)
    whole.loss = None
    return whole


def _terms(problem: Problem, statistic: Statistic) -> float:
    """The work of weighing the members for every outcome."""
    each = summation.terms_per_outcome(_with_self_information(problem), statistic)
    return statistic.count(DEPTH) * each


def _summed_gap(problem: Problem, length: int) -> float:
    """Δ, the total self-information regret."""
    whole = _with_self_information(problem)
    if summation.terms(whole, length) > _SUMMED_TERMS:
        return math.inf
    integrals = 0 if problem.family.countable else 10 * QUADRATURE_TOL
    return _rounded_up(summation.regret(whole, length) * length) + integrals


def _summed_doubt(rivals: Rivals, problem: Problem, length: int) -> float:
    """E min(1, (1 − π0) / π0), or for self-information E ln(1 / π0), where π0 is the truth's."""
    most = -rivals.log_truth if problem.loss is None else 1.0
    statistic = problem.statistic(length)
    if statistic is None or _terms(problem, statistic) > _SUMMED_TERMS:
        return most

    def doubt(outcomes: Array) -> Array:
        surprises = scores.surprises(problem.family, problem.truth, statistic, outcomes)
        nats = -rivals.log_truth - surprises
        return nats if problem.loss is None else np.minimum(np.expm1(nats), 1)

    return min(most, _rounded_up(summation.expect(doubt, statistic)))


def _summed_divergence(problem: Problem, length: int) -> float:
    """δ, the expected divergence at one position."""
    statistic, pairs = problem.statistic(length), problem.pairs
    if statistic is None or pairs is None:
        return math.inf
    if _terms(problem, statistic) * max(1, pairs.reading.size / 16) > _SUMMED_TERMS:
        return math.inf
    mean = summation.expect(partial(scores.divergence, problem, statistic), statistic)
    return _rounded_up(mean)


def _theorem2_from(problem: Problem, rivals: Rivals) -> float:
    """The paper's (32), and the length from which the bound after it is under ½·e^−√T."""
    family, readings = problem.family, problem.readings
    letters = family.columns["y"].domain.high + 1
    if readings is None or letters > 2**20 or rivals.tail_odds or not rivals.log_odds.size:
        return math.inf
    if any(prior.size == math.inf for prior in family.priors.values()):
        return math.inf
    others = np.exp(Design(family, family, {}).log_density(rivals.members, readings.rows["y"][0]))
    nearest = np.maximum(readings.probabilities - others, 0).sum(axis=1).min()
    if nearest < 1e-12:  # condition (7) fails
        return math.inf
    per_position, length = -math.log(readings.probabilities.min()), 1.0
    for _ in range(40):
        atypical = 2 * letters * (length * per_position - rivals.log_truth)
        length = (math.log(2) + np.logaddexp(-rivals.log_truth, np.log(atypical))) ** 2
    return float(math.ceil(max(length, ((1 + letters) / nearest) ** 4)))


def _asymptotic(problem: Problem, largest: float | None) -> dict[str, Array]:
    ratios = np.array(_by_design(partial(information_ratios, problem), problem))
    log_ratio = np.log(ratios).sum(axis=1)
    if largest is None:
        return {"theorem3_asymptotic": log_ratio / 2 / problem.lengths}
    return {
        "theorem3_asymptotic": largest * np.sqrt(log_ratio),
        "bound_a_asymptotic": largest * np.sqrt((ratios - 1).sum(axis=1) / problem.lengths),
    }
