"""Many rows with `df`, made fit for compression."""

from types import SimpleNamespace

import numpy as np

from cmix import channels
from cmix._data.summaries import Summary

_MOST_DEGREES = 32
_STEPS = 16  # in an octave of df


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
