"""Normal components in noise with Student's law, as where each `se` is an estimate."""

from types import SimpleNamespace

import numpy as np

from cmix import channels
from cmix._core import student_components, student_panels
from cmix._data.summaries import pick
from cmix._plan import thresholds
from cmix._typing import Array, Named

INTERPOLATED = 2**16  # rows, from which that costs less than panels
_FINEST = 1e-3  # the `tol` that panels can hold


def evaluate(
    statistic: int,
    channel: channels.Channel,
    components: tuple[Array, Array, Array],
    rows: Named,
    fitted: Array,
    x: Array,
    tol: float,
) -> Array:
    """As `student_components.evaluate`. `components` are the centres, widths and totals."""
    known = SimpleNamespace(**channel.known)
    if isinstance(channel, channels.Normal):
        width, tails = channel.errors(known, SimpleNamespace(**rows))
    else:
        width, tails = known.noise * rows["se"], np.full((1, 1), float(known.tails))

    def by_rows(y: Array, width: Array, tails: Array) -> Array:
        return student_components.evaluate(statistic, *components, y, width, tails, fitted, x)

    y, (centres, widths, totals) = rows["y"], components
    alike = len(centres) == fitted.size == x.size == 1 and np.isfinite(x.item())
    if not (statistic and alike and y.size > thresholds().reduced and tol >= _FINEST):
        return by_rows(y, width, tails)
    found = student_panels.evaluate(
        statistic, centres[0], widths[0], totals[0], y, width, tails, fitted.item(), x.item(), tol
    )
    if (rest := np.flatnonzero(np.isnan(found))).size:
        found[:, rest] = by_rows(**pick({"y": y, "width": width, "tails": tails}, slice(1), rest))
    return found
