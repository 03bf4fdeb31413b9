"""Joining the summaries of chunks, and keeping them as small as their distinct rows."""

from collections.abc import Sequence

import numpy as np

from cmix._data.summaries import Summary
from cmix._typing import Array

_SAMPLE = 4096


def merged(parts: Sequence[Summary]) -> Summary:
    """The summary of several pieces of the same sequences."""
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    return compact(merged(parts[:half]).merged(merged(parts[half:])))


def stacked(parts: Sequence[Summary], places: Sequence[Array]) -> Summary:
    """One summary of the sequences of all parts; `places` says where each part's go."""
    if filled := [k for k, part in enumerate(parts) if part.batch]:
        parts, places = [parts[k] for k in filled], [places[k] for k in filled]
    if len(parts) == 1 or not filled:
        return parts[0]
    batch, first = sum(part.batch for part in parts), parts[0].rows
    rows = {
        name: value
        for name, value in first.items()
        if name != "y" and value.size == 1
        if all(np.array_equal(part.rows[name], value) for part in parts)
    }
    length = max(part.counts.shape[1] for part in parts)
    if len(rows) == len(first) - 1 and all(len(part.rows["y"]) == 1 for part in parts):
        values = np.unique(np.hstack([part.rows["y"] for part in parts]))
        if values.size <= 2 * length + 32:  # one table for all is faster to weigh
            counts = np.zeros((batch, values.size))
            for part, at in zip(parts, places, strict=True):
                np.add.at(counts, (at[:, None], values.searchsorted(part.rows["y"])), part.counts)
            return Summary({"y": values[None]} | rows, counts)
    counts = np.zeros((batch, length))
    for part, at in zip(parts, places, strict=True):
        counts[at, : part.counts.shape[1]] = part.counts
    # Padding has count 0, but must be a row that the family's formulas can take.
    donor = max(parts, key=lambda part: part.counts.shape[1])
    for name in [name for name in first if name not in rows]:
        rows[name] = np.full(counts.shape, donor.rows[name].flat[0] if length else 1.0)
        for part, at in zip(parts, places, strict=True):
            rows[name][at, : part.counts.shape[1]] = part.rows[name]
    return Summary({name: rows[name] for name in first}, counts)


def compact(summary: Summary) -> Summary:
    """The same sequences with each repeated row held once, unless repeats are too rare to pay."""
    shape = summary.counts.shape
    varying = {n: np.broadcast_to(c, shape) for n, c in summary.rows.items() if c.size > 1}
    if not varying or not _repeats(list(varying.values()), summary.counts):
        return summary
    present = summary.counts > 0
    columns = {name: column[present] for name, column in varying.items()}
    sequence = np.repeat(np.arange(shape[0]), present.sum(axis=1))
    codes = sequence
    for column in columns.values():
        ranks = _ranks(column)
        codes = _ranks(codes * (ranks.max() + 1) + ranks)
    totals = np.bincount(codes, summary.counts[present])
    example = np.zeros(totals.size, np.intp)
    example[codes] = np.arange(codes.size)
    totals, example = totals[totals > 0], example[totals > 0]

    sequence = sequence[example]
    place = np.arange(sequence.size) - sequence.searchsorted(sequence)
    counts = np.zeros((shape[0], place.max() + 1))
    chosen = np.zeros(counts.shape, np.intp)
    counts[sequence, place], chosen[sequence, place] = totals, example
    return Summary(summary.rows | {name: c[chosen] for name, c in columns.items()}, counts)


def _repeats(columns: list[Array], counts: Array) -> bool:
    """Whether a sample from the fullest sequence has a row twice."""
    fullest = np.count_nonzero(counts, axis=1).argmax()
    present = np.flatnonzero(counts[fullest])
    some = np.random.default_rng(0).choice(present, min(present.size, _SAMPLE), replace=False)
    sample = np.stack([column[fullest, some] for column in columns])
    sample = sample[:, np.lexsort(sample)]
    return bool((sample[:, 1:] == sample[:, :-1]).all(axis=0).any())


def _ranks(values: Array) -> Array:
    """Small whole numbers, in the order of `values`."""
    low, high = values.min().item(), values.max().item()
    if high - low <= 2 * values.size and (
        values.dtype.kind != "f" or (np.rint(values) == values).all()
    ):
        return (values - low).astype(np.intp)
    return np.unique(values, return_inverse=True)[1]
