"""Warning of a reading that the family plainly cannot have made."""

import math
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import SimpleNamespace

import numpy as np

from cmix._data.positions import Positions
from cmix._data.ragged import Ragged
from cmix._data.readings import Counts
from cmix._data.summaries import Summary, Tally
from cmix._errors import ConvergenceError, MisfitWarning
from cmix._fit import outliers
from cmix._fit.engines import Weighed, of_members
from cmix._inference.members import Weights
from cmix._typing import Array, Named
from cmix.families.base import Family

_ROWS = 2**16
_CIRCULAR = (
    "se seems to be computed from y, so large readings are drawn down too far. For counts, use "
    "cmix.denoise(counts, exposure=...); for a constant relative error, use "
    "cmix.denoise(np.log(y), se=se / y)"
)
_watching = ContextVar("watching", default=True)


@contextmanager
def unchecked() -> Iterator[None]:
    """Spares the calls within the check, as a study of a wrong family needs."""
    token = _watching.set(False)
    try:
        yield
    finally:
        _watching.reset(token)


class Watch:
    """Checks the parts of one call's summary, and warns at most once."""

    def __init__(self, family: Family, summary: Summary, positions: Positions) -> None:
        self.family, self.summary, self.positions = family, summary, positions
        readings, self.watching = positions.readings, _watching.get()
        if family.tabulates and type(readings) is Counts and type(summary) is not Ragged:
            self.watching &= not are_ordinary(family, readings.low, readings.high, summary)
        elif self.watching and family.engine == "members":
            self.watching = not outliers.agree(family, summary)

    def over(
        self, groups: Iterable[tuple[slice, Weighed]], part: Summary, start: int
    ) -> Iterator[tuple[slice, Weighed]]:
        """The same groups. A warning comes before the last, and so before a result is written."""
        members, first, end = list[Named](), start, start + part.batch
        for slices, inference in groups:
            if self.watching and (mixture := of_members(inference)):
                members.append(outliers.likeliest(mixture))
                if slices.stop == end or slices.stop - first >= _slices_at_a_time(part):
                    some = slice(first - start, slices.stop - start)
                    checked = part if some.stop - some.start == part.batch else part.take(some)
                    self._check(mixture.family, members, checked, first)
                    members, first = [], slices.stop
            elif self.watching and getattr(inference, "circular", False):
                self.watching = False
                warnings.warn(_CIRCULAR, MisfitWarning, stacklevel=_callers_level())
            yield slices, inference

    def _check(self, family: Family, members: list[Named], part: Summary, start: int) -> None:
        best, found = members[0], None
        if not part.size.any() or (family.replicates and not family.separate(part.rows)):
            return
        if len(members) > 1:
            if any(each.keys() != best.keys() for each in members):
                return
            best = {name: np.concatenate([each[name] for each in members]) for name in best}
        with suppress(ConvergenceError):
            size = self.summary.size.sum()
            found = outliers.find(self.family, family, best, part, self.positions.readings, size)
        # A reading that is not among these positions came with an earlier call.
        if found and (reading := self.positions.with_row(start + found.sequence, found.row)):
            self.watching = False
            _warn(reading, family, found.row)


def _slices_at_a_time(summary: Summary) -> float:
    """Enough to share the cost of a check, and so few that its temporaries stay small."""
    return math.inf if isinstance(summary, Tally) else _ROWS / max(summary.counts.shape[1], 1)


def are_ordinary(family: Family, low: float, high: float, summary: Summary) -> bool:
    """Whether counts are as tame as Poisson's, under a family that can follow their mean.

    That is all the checking that the quickest calls can afford.
    """
    if family.known or {prior.size for prior in family.priors.values()} != {math.inf}:
        return False
    if summary.batch == 1:
        size = summary.size.item()
        least = most = summary.total.item() / (size or 1)
    else:
        means, size = summary.total / summary.size, summary.size.sum()
        least, most = means.min(), means.max()
    bar = -outliers.LOG_ODDS - math.log(size or 1)
    return (
        least > 0
        and high * math.log(least) - least - math.lgamma(high + 1) > bar
        and low * math.log(most) - most - math.lgamma(low + 1) > bar
    )


def are_plausible(family: Family, posterior: Weights, rows: Named, size: int) -> Array:
    """Which of one sequence's rows of counts need no closer look."""
    top = posterior.weights.argmax()
    theta = family.complete({n: v[:, top, None, None] for n, v in posterior.members.items()})
    terms = family.log_likelihood(theta, SimpleNamespace(y=rows["y"][None]))
    return terms[0, 0] > -outliers.LOG_ODDS - math.log(size)


def _warn(reading: str, family: Family, row: Mapping[str, float]) -> None:
    from cmix._information.advice import wider_call

    call = wider_call(family, {name: np.array(value) for name, value in row.items()})
    mend = f"If the reading is right, use {call}" if call else "Check it, or widen the family"
    if (name := type(family).__name__) == "Compound":
        name = f"a {type(family.source).__name__} source through this channel"
    warnings.warn(
        f"{reading}, far beyond what {name} allows, so the estimates may be far off. {mend}",
        MisfitWarning,
        stacklevel=_callers_level(),
    )


def _callers_level() -> int:
    """The `stacklevel` of the user's own call."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("cmix.", "numpy.")):
        level, frame = level + 1, frame.f_back
    return level
