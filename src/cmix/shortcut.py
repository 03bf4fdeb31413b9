"""The four steps for one short, plain array of counts or letters.

On a thousand readings, providing for containers, slices, gaps and `out` costs as much as the work
itself. This calls the same steps without that, and leaves anything unusual to the general path.
"""

import math
from functools import partial

import numpy as np

from cmix._core.gather import gather
from cmix._core.tally import survey, tally
from cmix._extremes import least
from cmix._typing import Array
from cmix.averaging import Members
from cmix.data.summaries import Summary, Tally
from cmix.errors import Impossible
from cmix.families.base import Family
from cmix.losses import Loss
from cmix.mixture import Mixture

_SHORT = 2**16
_VALUES = np.arange(256.0)[None]


def denoised(y: Array, family: Family, loss: Loss, method: str) -> Array | None:
    """The estimates, or None if this call is not so simple."""
    dtype = y.dtype
    if not (y.ndim == 1 and 0 < y.size <= _SHORT and dtype.kind in "iu" and dtype.isnative):
        return None
    if not (family.tabulates and y.flags.aligned):
        return None
    counts, domain = y[None], family.columns["y"].domain
    low, high, size, total = survey(counts)
    if not (0 <= domain.low <= low and high <= domain.high and high < _VALUES.size):
        return None
    rows = {"y": _VALUES[:, low : high + 1]}
    summary = Tally(size, total, partial(_counted, counts, low, rows))
    try:
        posterior = Mixture(family, summary, method, None).posterior
    except Impossible:
        return None
    rule = Members.of(family, posterior).evaluate(loss.decide, rows)
    if math.isnan(least(rule)):
        return None
    out = np.empty(counts.shape, loss.dtype(family, dtype))
    gather(counts, low, rule.astype(out.dtype), None, out)
    return out[0]


def _counted(counts: Array, low: int, rows: dict[str, Array]) -> Summary:
    return Summary(rows, tally(counts, low, rows["y"].size))
