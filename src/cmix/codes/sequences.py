"""A batch of sequences, and what several models can share of reading it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from cmix._core.tally import survey, tally
from cmix._typing import Array

_SAMPLE = 4096  # outcomes that are read to guess the largest; shorter sequences get no histogram
_MAX_BINS = 2**16


class Histogram(NamedTuple):
    """How often each of the (K,) `values` occurs in each sequence, as (B, K) `counts`."""

    values: Array
    counts: Array


class Sequences:
    """The rows of a (B, T) array of numbers. NaN stands for no outcome.

    `head` passes over any outcome that equals one of its row's (B, K) `barred` values.
    """

    def __init__(self, outcomes: Array, barred: Array | None = None) -> None:
        self.outcomes, self.barred = outcomes, barred

    def head(self, size: int) -> "Sequences":
        """The first `size` outcomes of each sequence."""
        head = self.outcomes[:, :size]
        has_no_gaps = head.dtype.kind != "f" and self.barred is None
        if has_no_gaps or self._eligible(head).all():
            return Sequences(head)
        head = np.full(head.shape, np.nan)
        seen, width = np.zeros((len(head), 1), np.int64), 1 + _MAX_BINS // len(head)
        for start in range(0, self.outcomes.shape[1], width):
            block = self.outcomes[:, start : start + width]
            present = self._eligible(block)
            ranks = seen + present.cumsum(axis=1)
            rows, columns = np.nonzero(present & (ranks <= size))
            head[rows, ranks[rows, columns] - 1] = block[rows, columns]
            seen = ranks[:, -1:]
            if seen.min() >= size:
                break
        return Sequences(head)

    def _eligible(self, block: Array) -> Array:
        present = ~np.isnan(block)
        if self.barred is None:
            return present
        return present & (block[:, :, None] != self.barred[:, None]).all(axis=2)

    @cached_property
    def histogram(self) -> Histogram | None:
        """None unless the sequences are long, and hold counts from a much shorter range."""
        slices, length = self.outcomes.shape
        if length < _SAMPLE or slices > _SAMPLE:
            return None
        most = min(length // 16, _MAX_BINS)
        # A good guess at the range saves the pass that would find it.
        sample = self.outcomes[:, :: length * slices // _SAMPLE]
        low, high, sizes, _ = survey(sample)
        if low < 0 or high - low >= most:
            return None
        span = 4 if high < 2 else 24 if high < 15 else 3 * high
        if span < most and sizes.sum() == sample.size:
            counts = tally(self.outcomes, 0, span)
            if counts.sum() == self.outcomes.size:
                return _without_gaps(0, counts)
        low, high, _, _ = survey(self.outcomes)
        if low < 0 or high > 2**53 or high - low >= most:
            return None
        return _without_gaps(low, tally(self.outcomes, low, high - low + 1))


def _without_gaps(low: int, counts: Array) -> Histogram:
    seen = np.flatnonzero(counts.any(axis=0))
    return Histogram((low + seen).astype(float), counts[:, seen])
