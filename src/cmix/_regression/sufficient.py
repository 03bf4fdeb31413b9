"""A few rows for each group, with the sums of squares and products of its many."""

import numpy as np

from cmix._regression.family import POSITION
from cmix._regression.model import Sample

_SAVING = 16  # the least ratio of the rows to those that replace them


def sufficient(sample: Sample) -> Sample:
    """A sample with the same likelihood, where that is quadratic and the errors are equal."""
    rows, width = sample.rows, len(sample.design) + 1
    others = {n: c for n, c in rows.items() if n not in ("y", "offset", POSITION)}
    few = sample.size < _SAVING * 2 * width * max(sample.starts.size, _SAVING)
    if few or any(column.min() < column.max() for column in others.values()):
        return sample
    y = np.broadcast_to(rows["y"] - rows.get("offset", 0.0), sample.size)
    counts = np.ones(sample.size) if sample.counts is None else sample.counts
    points, weights = [], []
    for start, length in zip(sample.starts, sample.lengths, strict=True):
        some = slice(start, start + length)
        table, total = np.vstack([sample.design[:, some], y[some]]), counts[some].sum()
        shares = counts[some] / (total or 1)
        mean = table @ shares
        root = np.asarray(np.linalg.qr(((table - mean[:, None]) * np.sqrt(shares)).T, "r"))
        points.append(mean + np.sqrt(len(root)) * np.vstack([root, -root]))
        weights.append(np.full(2 * len(root), total / (2 * len(root))))
    *design, y = np.vstack(points).T
    codes = sample.codes[sample.starts].repeat([each.size for each in weights])
    rows = {name: column[:1] for name, column in others.items()} | {"y": y.copy()}
    table = np.reshape(design, (width - 1, y.size))
    return Sample(sample.model, rows, table, codes, np.concatenate(weights))
