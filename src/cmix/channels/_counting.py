"""What the channels share that count events at the rate X, over an exposure."""

import math

import numpy as np

from cmix._data.summaries import Summary
from cmix._priors.anchor import Anchor
from cmix._typing import Array, Rows
from cmix.channels.base import Channel
from cmix.domains import (
    COUNTS,
    NON_NEGATIVE,
    Column,
)


def _most_counts(exposure: Array) -> Array:
    return np.where(exposure == 0, 0, math.inf)


class Counting(Channel):
    """A reading with no exposure is 0, and says nothing."""

    columns = {"y": Column(COUNTS), "exposure": Column(NON_NEGATIVE, 1.0, ceiling=_most_counts)}
    accepts = NON_NEGATIVE

    def rough(self, rows: Rows) -> tuple[Array, Array]:
        events = rows.y + 0.5
        return events / rows.exposure, np.sqrt(events) / rows.exposure

    def anchor(self, summary: Summary, centre: float | None, sparse: bool) -> Anchor:
        size = summary.size.item()
        exposure = summary.mean_of("exposure") * size
        # Half a count is added, so that the rate is never 0.
        rate = (summary.mean_of("y") * size + 0.5) / (exposure or 1.0)
        return Anchor(rate, rate, 0.5 / (exposure or 1.0), empty=not exposure)
