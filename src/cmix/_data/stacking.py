"""Several summaries as one batch."""

from collections.abc import Sequence

import numpy as np

from cmix._data.summaries import Summary
from cmix._typing import Array


def stacked(parts: Sequence[Summary], places: Array | None = None) -> Summary:
    """One summary of the sequences of all parts, in their order or at these `places`.

    A short sequence is padded at a count of 0, with a row that the family's formulas can take.
    """
    parts = [part for part in parts if part.batch] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    lengths = np.repeat([part.counts.shape[1] for part in parts], [part.batch for part in parts])
    ends, order = lengths.cumsum(), slice(None) if places is None else np.argsort(places)
    lengths, ends = lengths[order, None], ends[order, None]
    if not lengths.any():
        return Summary({name: np.ones((1, 0)) for name in parts[0].rows}, np.ones((ends.size, 0)))
    steps = np.arange(lengths.max())
    index = np.minimum(ends - lengths + steps, ends - 1)
    counts = np.concatenate([part.counts.ravel() for part in parts])[index] * (steps < lengths)
    rows = {}
    for name in parts[0].rows:
        column = np.concatenate([_flat(part.rows[name], part.counts) for part in parts])
        constant = name != "y" and (column == column[0]).all()  # spares the formulas an axis
        rows[name] = column[None, :1] if constant else column[index]
    y, others = rows["y"], [column for name, column in rows.items() if name != "y"]
    if all(column.size == 1 for column in others) and not (y[:, :8] % 1).any():
        values, codes = np.unique(y, return_inverse=True)
        if values.size <= 2 * steps.size + 32:  # one table for all is faster to weigh
            codes = codes.reshape(y.shape) + values.size * np.arange(len(y))[:, None]
            table = np.bincount(codes.ravel(), counts.ravel(), len(y) * values.size)
            return Summary(rows | {"y": values[None]}, table.reshape(len(y), -1))
    return Summary(rows, counts)


def _flat(column: Array, counts: Array) -> Array:
    return (
        column if column.shape == counts.shape else np.broadcast_to(column, counts.shape)
    ).ravel()
