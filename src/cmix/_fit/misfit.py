"""Warning of a reading that the family plainly cannot have made."""

import math
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import SimpleNamespace

import numpy as np

from cmix._data.positions import Positions
from cmix._data.readings import Counts
from cmix._data.summaries import Summary
from cmix._errors import ConvergenceError, MisfitWarning
from cmix._fit import outliers
from cmix._fit.engines import Weighed, of_members
from cmix._inference.members import Weights
from cmix._typing import Array, Named
from cmix.families.base import Family

_watching = ContextVar("watching", default=True)


@contextmanager
def unchecked() -> Iterator[None]:
    """Spares the calls within the check, as a study of a wrong family needs."""
    token = _watching.set(False)
    try:
        yield
    finally:
        _watching.reset(token)


def watched(
    family: Family, groups: Iterable[tuple[slice, Weighed]], summary: Summary, positions: Positions
) -> Iterator[tuple[slice, Weighed]]:
    """The same groups. Any warning comes before the last, and so before a result is written."""
    members: list[Named] = []
    readings, watching = positions.readings, _watching.get()
    if family.tabulates and type(readings) is Counts:
        watching &= not are_ordinary(family, readings.low, readings.high, summary)
    for slices, inference in groups:
        if watching and (mixture := of_members(inference)):
            members.append(outliers.likeliest(mixture))
            if slices.stop == summary.batch:
                _check(family, mixture.family, members, summary, positions)
        yield slices, inference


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


def _check(
    declared: Family, family: Family, members: list[Named], summary: Summary, positions: Positions
) -> None:
    best = members[0]
    if not summary.size.any() or (family.replicates and not family.separate(summary.rows)):
        return
    if len(members) > 1:
        if any(each.keys() != best.keys() for each in members):
            return
        best = {name: np.concatenate([each[name] for each in members]) for name in best}
    found = None
    with suppress(ConvergenceError):
        found = outliers.find(declared, family, best, summary, positions.readings)
    reading = found and positions.with_row(*found)
    if not (found and reading):  # then it came with an earlier call
        return
    from cmix._information.advice import wider_call

    call = wider_call(family, {name: np.array(value) for name, value in found.row.items()})
    mend = f"If the reading is right, use {call}" if call else "Check it, or widen the family"
    warnings.warn(
        f"{reading}, far beyond what {type(family).__name__} allows, so the estimates may be far "
        f"off. {mend}",
        MisfitWarning,
        stacklevel=_callers_level(),
    )


def _callers_level() -> int:
    """The `stacklevel` of the user's own call."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("cmix.", "numpy.")):
        level, frame = level + 1, frame.f_back
    return level
