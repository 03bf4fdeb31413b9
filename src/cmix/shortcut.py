"""The four steps for one plain array of small counts or letters, at the two ends of size.

Both paths call the same steps as the general one, and leave anything unusual to it.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from cmix._core.gather import gather, gather_and_sum
from cmix._core.tally import survey, tally
from cmix._extremes import greatest, least
from cmix._typing import Array
from cmix.averaging import Members
from cmix.data.containers.base import Opened
from cmix.data.summaries import Summary, Tally
from cmix.errors import ConvergenceError, Impossible
from cmix.families.base import Family
from cmix.losses import Function, Loss
from cmix.mixture import Mixture

_SHORT, _LONG = 2**18, 2**22
_RUNS, _RUN = 64, 256  # of the sample
_VALUES = np.arange(256.0)[None]
_GUESSED = 31  # values, so that the rule fits in registers


def denoised(y: Array, family: Family, loss: Loss, method: str) -> Array | None:
    """The estimates under a family that `tabulates`, or None if this call is not so simple."""
    dtype = y.dtype
    if not (y.ndim == 1 and dtype.kind in "iu" and dtype.isnative and y.flags.aligned):
        return None
    if 0 < y.size <= _SHORT:
        return _short(y[None], family, loss, method)
    # A guess reaches past the largest reading, where the user's function may not be defined.
    if y.size >= _LONG and y.itemsize >= 4 and not isinstance(loss, Function):
        return _long(y[None], family, loss, method)
    return None


def denoised_in_container(y: Opened, family: Family, loss: Loss, method: str) -> Any:
    """The same for the values of a Series or the like."""
    values, dtype, container = y
    if type(values) is not np.ndarray or values.dtype != dtype:
        return None
    estimates = denoised(values, family, loss, method)
    return None if estimates is None else container.wrap(estimates, estimates.dtype)


def _short(counts: Array, family: Family, loss: Loss, method: str) -> Array | None:
    """Skips the provisions for containers, slices and `out`, which cost as much as the work."""
    domain = family.columns["y"].domain
    low, high, size, total = survey(counts)
    if not (0 <= domain.low <= low and high <= domain.high and high < _VALUES.size):
        return None
    rows = {"y": _VALUES[:, low : high + 1]}
    summary = Tally(size, total, partial(_counted, counts, low, rows))
    try:
        rule = _rule(family, summary, method, loss, rows)
    except Impossible:
        return None
    if math.isnan(least(rule)):
        return None
    out = np.empty(counts.shape, loss.dtype(family, counts.dtype))
    gather(counts, low, rule.astype(out.dtype), None, out)
    return out[0]


def _long(counts: Array, family: Family, loss: Loss, method: str) -> Array | None:
    """Reads memory once: summarises while it applies a guessed rule, and then checks the guess.

    It guesses only if a sample already leaves no doubt about the member.
    """
    step, domain = counts.size // _RUNS, family.columns["y"].domain
    sample = counts[0, : _RUNS * step].reshape(_RUNS, step)[:, :_RUN].reshape(1, -1)
    low, high, size, total = survey(sample)
    if domain.low != 0 or low < 0 or high > min(domain.high, _GUESSED - 10):
        return None
    rows = {"y": _VALUES[:, : int(min(domain.high + 1, _GUESSED))]}
    try:
        summary = Tally(size, total, partial(_counted, sample, 0, rows))
        members, weights, *_ = Mixture(family, summary, "mixture", None).posterior
        if greatest(weights) < 0.9:
            return None
        best = {name: values[:, [weights.argmax()]] for name, values in members.items()}
        guess = Members(family, best, np.ones((1, 1))).evaluate(loss.decide, rows)
        if math.isnan(least(guess)):
            return None
        out = np.empty(counts.shape, loss.dtype(family, counts.dtype))
        found = gather_and_sum(counts, np.append(guess, 0)[None].astype(out.dtype), out)
        if found is None:
            return None
        size, total = np.full((1, 1), float(counts.size)), np.full((1, 1), float(found))
        summary = Tally(size, total, partial(_counted, counts, 0, rows))
        rule = _rule(family, summary, method, loss, rows)
    except (ValueError, ConvergenceError):  # perhaps at a value that does not even occur
        return None
    if math.isnan(least(rule)):
        return None
    if not np.array_equal(rule, guess):
        gather(counts, 0, rule.astype(out.dtype), None, out)
    return out[0]


def _rule(
    family: Family, summary: Summary, method: str, loss: Loss, rows: dict[str, Array]
) -> Array:
    """Steps 2 and 3."""
    posterior = Mixture(family, summary, method, None).posterior
    return Members.of(family, posterior).evaluate(loss.decide, rows)


def _counted(counts: Array, low: int, rows: dict[str, Array]) -> Summary:
    return Summary(rows, tally(counts, low, rows["y"].size))
