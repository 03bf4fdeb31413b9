"""Rough sizes of one sequence's readings, on which default priors and starting points rest."""

import numpy as np

from cmix._extremes import greatest, least
from cmix._typing import Array
from cmix.data.summaries import Summary

_SAMPLE = 4096


def root_mean_square(summary: Summary, values: Array) -> float:
    """The rms over positions of one value per row, without overflow or underflow."""
    if summary.counts.strides[1] == 0:  # all count alike, so one pass may do
        total = np.einsum("i,i", values, values)
        if 1e-280 < total < 1e280:
            return float(total / values.size) ** 0.5
    unit = max(greatest(values), -least(values)) if values.size else 0
    if not unit:
        return 0.0
    scaled = values / unit
    return float(unit * summary.mean(np.square(scaled, out=scaled)) ** 0.5)


def sample_of(summary: Summary) -> Summary:
    """A few thousand evenly spaced rows, which is enough for a starting point."""
    length = summary.counts.shape[1]
    if length <= _SAMPLE:
        return summary
    some = slice(None, None, 1 + length // _SAMPLE)
    rows = {name: summary.column(name)[None, some] for name in summary.rows}
    return Summary(rows, summary.counts[:, some])
