"""Rough sizes of one sequence's readings, on which default priors and starting points rest."""

import numpy as np

from cmix._data.summaries import Summary, scattered
from cmix._extremes import extent, greatest, least
from cmix._typing import Array

_SAMPLE = 4096


def spread_about(summary: Summary, name: str, centre: float = 0.0) -> float:
    """The rms distance of a column from `centre`."""
    if summary.counts.strides[1] == 0 and summary.counts.size:  # all rows count alike
        found, size = summary.extent(name), summary.rows[name].size
        square = found.squares / size
        variance = square - centre * (2 * found.total / size - centre)
        if max(1e-280, square / 100) < variance < 1e280:  # little has cancelled
            return float(variance**0.5)
    column = summary.column(name)
    return root_mean_square(summary, column - centre if centre else column)


def root_mean_square(summary: Summary, values: Array) -> float:
    """The rms over positions of one value per row, without overflow or underflow."""
    counts = summary.counts[0]
    if counts.strides[0] == 0:
        square = extent(values).squares / max(values.size, 1)
    else:
        square = np.einsum("i,i,i", counts, values, values) / max(summary.size.item(), 1)
    if 1e-280 < square < 1e280:
        return float(square**0.5)
    unit = max(greatest(values), -least(values)) if values.size else 0
    if not unit:
        return 0.0
    scaled = values / unit
    return float(unit * summary.mean(np.square(scaled, out=scaled)) ** 0.5)


def sample_of(summary: Summary, most: int = _SAMPLE) -> Summary:
    """Rows from all over one sequence, which are enough for a starting point."""
    counts = summary.counts
    if counts.size <= most:
        return summary
    some = scattered(counts.size, most)
    rows = {name: c[0][some][None] if c.size > 1 else c for name, c in summary.rows.items()}
    return Summary(rows, counts[0][some][None] if counts.strides[1] else counts[:, :most])
