"""Holding each repeated row once, with its count."""

from collections.abc import Mapping

import numpy as np

from cmix._extremes import greatest, least
from cmix._typing import Array

_SAMPLE = 4096
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def counted(rows: Mapping[str, Array], counts: Array) -> tuple[dict[str, Array], Array]:
    """A summary's rows and counts; the same objects if repeats are too rare to pay.

    Sequences that share their rows go on sharing them. Otherwise short ones are padded at count 0.
    """
    varying = {name: column for name, column in rows.items() if column.size > 1}
    if not (varying and counts.size and _repeats(varying, counts)):
        return dict(rows), counts
    if all(len(column) == 1 for column in varying.values()):
        codes, examples = _groups([column[0] for column in varying.values()])
        places = (
            codes if len(counts) == 1 else codes + examples.size * np.arange(len(counts))[:, None]
        )
        totals = np.bincount(places.ravel(), counts.ravel(), len(counts) * examples.size)
        totals = totals.reshape(len(counts), -1)
        seen = totals.any(axis=0)
        distinct = {name: column[:, examples[seen]] for name, column in varying.items()}
        return {**rows, **distinct}, totals.compress(seen, axis=1)
    present = counts > 0
    columns = {name: np.broadcast_to(c, counts.shape)[present] for name, c in varying.items()}
    sequence = np.repeat(np.arange(len(counts)), present.sum(axis=1))
    codes, examples = _groups([sequence, *columns.values()])
    sums = np.bincount(codes, counts[present])
    examples, sums = examples[sums > 0], sums[sums > 0]
    sequence = sequence[examples]
    place = np.arange(sequence.size) - sequence.searchsorted(sequence)
    totals = np.zeros((len(counts), place.max() + 1))
    chosen = np.zeros(totals.shape, np.intp)
    totals[sequence, place], chosen[sequence, place] = sums, examples
    return {**rows, **{name: column[chosen] for name, column in columns.items()}}, totals


def _repeats(columns: Mapping[str, Array], counts: Array) -> bool:
    """Whether a sample from the fullest sequence has a row twice, or shared rows do."""
    shared = all(len(column) == 1 for column in columns.values())
    fullest = 0 if shared else np.count_nonzero(counts, axis=1).argmax()
    some = np.arange(counts.shape[1]) if shared else np.flatnonzero(counts[fullest])
    if some.size > _SAMPLE:
        some = np.random.default_rng(0).choice(some, _SAMPLE, replace=False, shuffle=False)
    hashes = np.zeros(some.size, np.uint64)  # a collision costs only time
    for column in columns.values():
        values = column[fullest % len(column)].take(some, mode="clip")
        hashes ^= np.add(values, 0.0, dtype=float).view(np.uint64)
        hashes ^= hashes >> 32
        hashes *= _MIXER
    hashes.sort()
    return bool((hashes[1:] == hashes[:-1]).any())


def _groups(columns: list[Array]) -> tuple[Array, Array]:
    """A small code for each entry, in the columns' order; and an entry that has each code."""
    codes = _ranks(columns[0])
    examples = _examples(codes)
    for column in columns[1:]:
        if (column[examples[codes]] != column).any():  # else it parts no group
            ranks = _ranks(column)
            codes = _ranks(codes * (greatest(ranks) + 1) + ranks)
            examples = _examples(codes)
    return codes, examples


def _examples(codes: Array) -> Array:
    examples = np.zeros(greatest(codes) + 1, np.intp)
    examples[codes] = np.arange(codes.size)
    return examples


def _ranks(values: Array) -> Array:
    """Small whole numbers, in the order of `values`."""
    low, high = least(values), greatest(values)
    if high - low <= 2 * values.size and (
        values.dtype.kind != "f" or (np.rint(values) == values).all()
    ):
        return (values - low).astype(np.intp)
    return np.unique(values, return_inverse=True)[1]
