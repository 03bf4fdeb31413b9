"""Steps 1 and 4 for one plain array of small counts or letters, where `shortcut_for` says they pay.

Steps 2 and 3 are those of every call, and anything unusual is left to the general steps.
"""

import math
from functools import partial

import numpy as np

from cmix._core.gather import gather, gather_and_sum
from cmix._core.tally import survey, tally
from cmix._data.containers.base import Opened
from cmix._data.readings import surveyed
from cmix._data.summaries import Summary, Tally
from cmix._decision.averaging import Members
from cmix._decision.losses import Function, Loss
from cmix._errors import ConvergenceError, Impossible
from cmix._extremes import greatest, least
from cmix._fit.misfit import are_ordinary, are_plausible
from cmix._inference.members import DROPPED_MASS, Weights
from cmix._mixture.mixture import Mixture
from cmix._mixture.rule import Rule
from cmix._plan import shortcut_for
from cmix._typing import Array, DType, Foreign
from cmix.families.base import Family

_RUNS, _RUN = 64, 256  # of the sample
_VALUES = np.arange(256.0)[None]
_SMALL = 31  # values, so that the rule fits in registers


def denoised(y: Array, family: Family, loss: Loss, method: str) -> Array | None:
    """The estimates under a family that `tabulates`, or None if this call is not so simple."""
    if not _is_plain(y):
        return None
    if shortcut_for(y.size) == "table":
        return None if y.dtype.kind == "f" else _short(y[None], family, loss, method)
    # A guess reaches past the largest reading, where the user's function may not be defined.
    return None if isinstance(loss, Function) else _long(y[None], family, loss, method)


def applied(y: Array, family: Family, rule: Rule, dtype: DType) -> Array | None:
    """A fitted rule's results for a long array, which is checked in the same pass; or None."""
    if not (_is_plain(y) and _sample(y[None], family)):
        return None
    try:
        table = rule.on_shared(_small_rows(family))
    except (ValueError, ConvergenceError):  # perhaps at a value that does not even occur
        return None
    out = np.empty((1, y.size), dtype)
    return None if _apply_and_sum(y[None], table, out) is None else out[0]


def denoised_in_container(y: Opened, family: Family, loss: Loss, method: str) -> Foreign:
    """The same for the values of a Series or the like."""
    values, dtype, container = y
    if type(values) is not np.ndarray or values.dtype != dtype:
        return None
    estimates = denoised(values, family, loss, method)
    return None if estimates is None else container.wrap(estimates, estimates.dtype)


def _is_plain(y: Array) -> bool:
    dtype = y.dtype
    return y.ndim == 1 and dtype.char in "bBhHiIlLqQfd" and dtype.isnative and y.flags.aligned


def _short(counts: Array, family: Family, loss: Loss, method: str) -> Array | None:
    """Skips the provisions for containers, slices and `out`, which cost as much as the work."""
    domain = family.columns["y"].domain
    low, high, size, total, narrow = surveyed(counts)
    if not (0 <= domain.low <= low and high <= domain.high):
        return None
    if high < 256:
        rows = {"y": _VALUES[:, low : high + 1]}
    elif loss.kind == "mean" and high - low < counts.size:  # the values in between cost little
        rows = {"y": np.arange(low, high + 1, dtype=float)[None]}
    else:
        return None
    summary = Tally(size, total, partial(_counted, narrow, low, rows))
    try:
        posterior = _weighed(family, summary, method)
    except Impossible:
        return None
    rule = Members.of(family, posterior).evaluate(loss.decide, rows)
    if math.isnan(least(rule)):
        return None
    ordinary = are_ordinary(family, low, high, summary)
    if not (ordinary or are_plausible(family, posterior, rows, counts.size).all()):
        return None
    out = np.empty(counts.shape, loss.dtype(family, counts.dtype))
    gather(narrow, low, rule.astype(out.dtype), None, out)
    return out[0]


def _long(counts: Array, family: Family, loss: Loss, method: str) -> Array | None:
    """Reads memory once: summarises while it applies a guessed rule, and then checks the guess.

    It guesses only if a sample already leaves no doubt about the member.
    """
    sample, rows = _sample(counts, family), _small_rows(family)
    if sample is None or family.reduce(sample) is sample:  # a tally would take a pass of its own
        return None
    try:
        members, weights, *_ = posterior = Mixture(family, sample, "mixture", None).posterior
        plausible = np.append(are_plausible(family, posterior, rows, counts.size), False)
        if greatest(weights) < 0.9 or not plausible[0]:
            return None
        rows = {"y": rows["y"][:, : plausible.argmin()]}  # any other reading needs a closer look
        best = {name: values[:, [weights.argmax()]] for name, values in members.items()}
        guess = Members(family, best, np.ones((1, 1))).evaluate(loss.decide, rows)
        out = np.empty(counts.shape, loss.dtype(family, counts.dtype))
        found = _apply_and_sum(counts, guess, out)
        if found is None:
            return None
        size, total = np.array(found, float)[:, None, None]
        summary = Tally(size, total, partial(_counted, counts, 0, rows))
        rule = Members.of(family, _weighed(family, summary, method)).evaluate(loss.decide, rows)
    except (ValueError, ConvergenceError):  # perhaps at a value that does not even occur
        return None
    if math.isnan(least(rule)):
        return None
    if not np.array_equal(rule, guess):
        gather(counts, 0, _with_gap(rule, out), None, out)
    return out[0]


def _sample(counts: Array, family: Family) -> Summary | None:
    """Some runs of the counts, if those are many and seem to be all small."""
    step, domain = counts.size // _RUNS, family.columns["y"].domain
    words = min(counts.size, counts.nbytes // 4)  # a pass over narrower counts costs less
    if shortcut_for(words) != "one pass" or domain.low != 0:
        return None
    sample = counts[0, : _RUNS * step].reshape(_RUNS, step)[:, :_RUN].reshape(1, -1)
    low, high, size, total = survey(sample)
    if low < 0 or not size.item() or high > min(domain.high, _SMALL - 10):
        return None
    return Tally(size, total, partial(_counted, sample, 0, _small_rows(family)))


def _small_rows(family: Family) -> dict[str, Array]:
    return {"y": _VALUES[:, : int(min(family.columns["y"].domain.high + 1, _SMALL))]}


def _apply_and_sum(counts: Array, rule: Array, out: Array) -> tuple[int, int] | None:
    """Step 4 by a rule on the small rows; the counts' number and sum, unless it will not do."""
    if math.isnan(least(rule)) or counts.dtype.kind == "f" != out.dtype.kind:
        return None
    return gather_and_sum(counts, _with_gap(rule, out), out)


def _with_gap(rule: Array, out: Array) -> Array:
    """The rule, and then the entry for a missing reading."""
    return np.append(rule, math.nan if out.dtype.kind == "f" else 0)[None].astype(out.dtype)


def _weighed(family: Family, summary: Summary, method: str) -> Weights:
    """Step 2. A family's own search takes less time than a `Mixture` takes to set up."""
    if method == "mixture":
        family.check_priors(summary)
        if posterior := family.enumerate(family.reduce(summary), DROPPED_MASS):
            return posterior
    return Mixture(family, summary, method, None).posterior


def _counted(counts: Array, low: int, rows: dict[str, Array]) -> Summary:
    return Summary(rows, tally(counts, low, rows["y"].size))
