"""Many rows with `df` or with backgrounds of their own, made fit for compression."""

from types import SimpleNamespace

import numpy as np

from cmix import channels
from cmix._data.summaries import Summary
from cmix._typing import Array

_MOST_DEGREES = 32
_STEPS = 16  # in an octave of df, or in the relative error of a count


def by_degrees(summary: Summary, channel: channels.Normal) -> list[Summary]:
    """One sequence's rows of each `df`. If those are many, they are rounded by up to 2%.

    The noise keeps its width, so that only its tails change.
    """
    y, df = summary.column("y"), summary.column("df")
    width = np.broadcast_to(channel.typical_se(SimpleNamespace(**summary.rows))[0], y.shape)
    if (values := np.unique(df)).size > _MOST_DEGREES:
        df = np.exp2(np.rint(_STEPS * np.log2(df)) / _STEPS)
        values = np.unique(df)
    parts = []
    for value in values:
        places = np.flatnonzero(df == value)
        se = channel.rows_of_width(value, y[places], width[places])["se"]
        rows = {"y": y[None, places], "se": se[None], "df": np.full((1, 1), value)}
        parts.append(Summary(rows, summary.counts[:, places]))
    return parts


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
