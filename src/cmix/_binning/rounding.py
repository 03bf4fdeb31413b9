"""Counts that share a row once their real columns are rounded."""

import numpy as np

from cmix._data.summaries import Summary
from cmix._typing import Array

_STEPS = 16  # in the relative error of a count, at a `tol` of 1e-3


def coarsened(summary: Summary, tol: float) -> Summary:
    """Counts whose other real columns are rounded to a small part of the counts' own error."""
    rounded = [
        name
        for name in ("exposure", "alpha", "background_counts")
        if name in summary.rows and summary.rows[name].size > 1
    ]

    def steps(y: Array) -> Array:
        return _STEPS * np.sqrt((1 + y) * (1e-3 / tol))

    rows = dict(summary.rows)
    for name in rounded:
        rows[name] = np.rint(np.log(rows[name]) * steps(rows["y"]))
    found = Summary(rows, summary.counts).counted()
    rows = dict(found.rows)
    for name in rounded:
        rows[name] = np.exp(rows[name] / steps(rows["y"]))
    return Summary(rows, found.counts)
