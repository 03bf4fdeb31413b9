"""Whether members that give the readings one law also give X one law."""

import math
import textwrap
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from cmix._data.summaries import Summary
from cmix._information.reading_law import stand_in_readings
from cmix._priors import UNKNOWN, Continuous
from cmix._priors.continuous import Beta, Cauchy, LogNormal
from cmix._stored import Stored
from cmix.diagnostics.members import about, as_parameters, count, in_words, leading, listable
from cmix.diagnostics.separation import Pair, Separation, finite_rows, readings_needed
from cmix.diagnostics.sums import closest_sums
from cmix.diagnostics.twins import ContinuousSearch, suspects
from cmix.domains import Domain
from cmix.families.base import Family, OnlySum, check_family

_LEADING = 4096  # members of an infinite family that are compared
_LEVEL = 0.95
_HEADLINES = {
    "yes": "Consistent: with enough readings, the mixture does as well as the oracle.",
    "no": "Not consistent: some members differ in X, and no readings can tell them apart.",
    "undecided": "Undecided: no two members were found that the readings cannot tell apart.",
}

Verdict = Literal["yes", "no", "undecided"]


@dataclass(frozen=True, repr=False)
class Consistency(Stored):
    """What `cmix.check_consistency` found. It is truthy if the verdict is "yes".

    Attributes:
        verdict: `"yes"`, `"no"` or `"undecided"`.
        reason: The grounds, in words.
        rivals: Two members, as keywords for `family.given`: a pair that the readings cannot
            separate, or else the closest pair that was found. It may be empty.
        direction: A change of continuous parameters that the readings cannot see, or None.
        readings_needed: About how many readings separate `rivals`, 19 times in 20; inf for "no",
            and NaN if there is no such pair.
    """

    verdict: Verdict
    reason: str
    rivals: tuple[dict[str, Any], ...] = ()
    direction: dict[str, float] | None = None
    readings_needed: float = math.nan

    def __bool__(self) -> bool:
        return self.verdict == "yes"

    def __repr__(self) -> str:
        lines = [self.reason]
        pair = " and ".join(map(in_words, self.rivals))
        if self.rivals and self.verdict == "no":
            lines.append(f"The readings of {pair} have the same law.")
        elif self.rivals:
            needed = about(self.readings_needed)
            lines.append(f"The closest rivals are {pair}. Telling them apart takes {needed}.")
        if self.verdict == "no":
            lines.append("Whether that matters depends on the loss: see fit.diagnose(loss).")
        return paragraphs(_HEADLINES[self.verdict], lines)


def paragraphs(headline: str, lines: list[str]) -> str:
    """A report, wrapped for a terminal."""
    wrapper = textwrap.TextWrapper(96, initial_indent="  ", subsequent_indent="    ")
    return "\n".join([headline, *(wrapper.fill(line) for line in lines if line)])


@np.errstate(all="ignore")
def check_consistency(family: Family, **per_position: object) -> Consistency:
    """Checks that the readings' law determines the joint law of X and the reading.

    That is condition (7) of the denoising paper, under which the mixture's regret vanishes. Members
    with the same joint law are no violation.

    Finitely many members are all compared, so a "yes" is exact up to rounding. Of countably many,
    about the first 4,096 are, and the verdict is never "yes". With continuous parameters it is
    numerical evidence: the rank of the Fisher information at three members, then a search for a
    distant member with the same readings, such as one with switched labels. Beside those, up to 16
    values of the discrete parameters are tried; with more, the verdict cannot be "yes". Of many
    different `se`, `exposure` or `trials`, twelve stand for the rest, the extremes among them.

    A subclass of `Family` may settle it exactly with `rivals(summary)`, where `summary.rows` holds
    the per-position data. That returns None to say nothing; () if the readings separate all
    members; pairs of dicts of the unknown parameters that include the hardest to separate, which
    cmix measures; or `cmix.families.base.OnlySum("a", "b")` if the readings show a + b and no more.
    One with `replicates` must also define `separate`, or the verdict is "undecided" and a
    diagnosis's `fit_pvalue` is NaN.

    `readings_needed` is ln 20 / B, where B = −ln Σ √(p·p′) is the Bhattacharyya distance between
    the rivals' laws of a reading. Prior odds of w to 1 against the truth add about (½ ln w) / B.

    Args:
        family: The laws to compare.
        **per_position: The family's other data, such as `se` or `trials`, which may decide it.
    """
    check_family(family, "this check takes no readings")
    if family.engine != "members":
        raise ValueError(
            "check_consistency compares members by the law of one reading, which a flexible source "
            "or one with memory lacks; give a named source with independent X"
        )
    summary = finite_rows(stand_in_readings(family, per_position))
    if not family.priors:
        return Consistency("yes", "The family has one member.")
    if not summary.counts.size:
        raise ValueError(f"{', '.join(per_position)} must have a finite value at some position")
    family = _with_priors(family, summary)
    known, separation = family.rivals(summary), Separation(family, summary)
    if isinstance(known, OnlySum):
        return _judge_sum(separation, known)
    listed = family.countable and all(map(listable, family.priors.values()))
    if known is not None and not known and not (listed and separation.designs):
        return Consistency("yes", "The family says that the readings separate all its members.")
    if not separation.designs:
        return Consistency("undecided", "The family has replicates, but does not define separate.")
    if known:
        return _judge_pairs(separation, list(known), "The family names its closest members.", True)
    return (
        _judge_countable(separation, listed) if family.countable else _judge_continuous(separation)
    )


def _with_priors(family: Family, summary: Summary) -> Family:
    """The family with priors in place of UNKNOWN. Only their supports and rough sizes matter."""
    with suppress(ValueError):
        return family.resolved(summary)
    # A family refuses default priors for parameters that it confounds, but may give each alone.
    names = family.unknown
    family = family._with({name: _filling(name, family.parameters[name]) for name in names})
    for name in names:
        with suppress(ValueError):
            family = family._with({name: UNKNOWN}).resolved(summary)
    return family


def _filling(name: str, domain: Domain) -> Continuous:
    for prior in Cauchy(0.0, 1.0), LogNormal(1.0, 1.0), Beta(1, 1):
        if domain.holds_law(prior.low, prior.high):
            return prior
    raise ValueError(f"{name} has no default prior; give it a number or a prior of your own")


def _judge_pairs(
    separation: Separation, pairs: list[Pair], reason: str, complete: bool
) -> Consistency:
    """The verdict from pairs that include the closest; `complete` if no member was left out."""
    closest: tuple[float, Pair] | None = None
    for pair in pairs:
        distance = separation.distance(*pair)
        if not distance and separation.clean_differs(*pair):
            return _report(separation, "no", "", pair, 0.0)
        if distance and (closest is None or distance < closest[0]):
            closest = distance, pair
    verdict: Verdict = "yes" if complete else "undecided"
    if closest is None:
        return Consistency(verdict, reason)
    return _report(separation, verdict, reason, closest[1], closest[0])


def _report(
    separation: Separation, verdict: Verdict, reason: str, pair: Pair, distance: float
) -> Consistency:
    rivals = tuple(as_parameters(separation.family, member) for member in pair)
    return Consistency(verdict, reason, rivals, None, readings_needed(distance, _LEVEL))


def _judge_countable(separation: Separation, finite: bool) -> Consistency:
    members = leading(separation.family.priors, _LEADING)
    reason = (
        f"All {count(members):,} members were compared."
        if finite
        else f"Only the first {count(members):,} members were compared; a "
        "family can speak for the rest through its method rivals."
    )
    return _judge_pairs(separation, suspects(separation, members), reason, finite)


def _judge_sum(separation: Separation, terms: OnlySum) -> Consistency:
    priors = separation.family.priors
    reason = f"The readings show only {' + '.join(terms)}."
    varying = [name for name in terms if name in priors and priors[name].low < priors[name].high]
    if len(varying) < 2:
        return Consistency("yes", f"{reason} That is enough, since only one of them is unknown.")
    pair, equal, note = closest_sums({name: priors[name] for name in terms})
    if not equal:
        return _report(separation, "yes", f"{reason} {note}", pair, separation.distance(*pair))
    rivals = tuple(as_parameters(separation.family, member) for member in pair)
    smooth = all(isinstance(priors[name], Continuous) for name in terms)
    direction = {terms.first: 1.0, terms.second: -1.0} if smooth else None
    return Consistency("no", f"{reason} {note}", rivals, direction, math.inf)


def _judge_continuous(separation: Separation) -> Consistency:
    search = ContinuousSearch(separation)
    if flat := search.flat_direction():
        member, direction = flat
        reason = (
            f"At {in_words(as_parameters(separation.family, member))}, a move in the direction "
            f"{in_words(direction)} changes X's law but not the readings': their Fisher "
            "information is singular, as it is at the other members that were tried."
        )
        return Consistency("no", reason, (), direction, math.inf)
    for pair in search.distant_twins():
        if separation.distance(*pair) < 1e-20 and separation.clean_differs(*pair, tol=1e-5):
            return _report(separation, "no", "", pair, 0.0)
    reason = (
        "At the members that were tried, the readings' Fisher information sees every change in "
        "X's law, and a search found no distant member with the same readings."
    )
    if search.covers_all_cells:
        return Consistency("yes", f"{reason} That is numerical evidence, not a proof.")
    return Consistency("undecided", f"{reason} Only some values of discrete parameters were tried.")
