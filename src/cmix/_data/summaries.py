"""Step 1's result: rows of data, and how often each occurs in each sequence."""

from collections.abc import Callable, Mapping
from functools import lru_cache

import numpy as np

from cmix._data.counting import counted
from cmix._extremes import Extent, extent
from cmix._lazy import once
from cmix._typing import Array, Rows, Theta

CLEAN = "clean value"  # a column of values of X; no keyword of a family can have this name


def pick(arrays: Mapping[str, Array], *index: Array | slice | int) -> dict[str, Array]:
    """Indexes each array's leading axes, except those of length 1, which broadcast."""
    picked = dict(arrays)
    for axis, where in enumerate(index):
        key = (slice(None),) * axis + (where,)
        picked = {name: a[key] if a.shape[axis] != 1 else a for name, a in picked.items()}
    return picked


@lru_cache(maxsize=16)
def scattered(length: int, most: int) -> Array | slice:
    """An index of at most so many places, one from each equal stretch of a vector.

    Steps of the golden ratio keep them out of step with any period, such as a table's width.
    """
    if length <= most:
        return slice(None)
    stretches, width = np.arange(most), length / most
    starts, widths = (stretches * width).astype(np.intp), int(width)
    return starts + (stretches * 0.6180339887498949 % 1 * widths).astype(np.intp)


class Summary:
    """B sequences, each a multiset of R rows.

    Attributes:
        rows: One float array per column, each broadcasting to (B, R).
        counts: (B, R) floats. A row of count 0 is ignored.
        signed: Whether the rows are pseudo-observations, whose counts may be negative.
        formula: For statistics with their own columns, what replaces a family's `log_likelihood`.
    """

    signed = False
    formula: Callable[[Theta, Rows], Array] | None = None

    def __init__(self, rows: dict[str, Array], counts: Array, signed: bool = False) -> None:
        self.rows, self.counts, self.batch, self.signed = rows, counts, len(counts), signed

    @once
    def size(self) -> Array:
        """Each sequence's number of positions, (B, 1)."""
        if self.counts.strides[1] == 0:
            return self.counts[:, :1].sum(axis=1, keepdims=True) * self.counts.shape[1]
        return self.counts.sum(axis=1, keepdims=True)

    @once
    def total(self) -> Array:
        """Each sequence's sum of readings, (B, 1)."""
        return (self.counts * self.rows["y"]).sum(axis=1, keepdims=True)

    def column(self, name: str) -> Array:
        """One column of a single sequence, with an entry for each row."""
        rows, shape = self.rows[name], self.counts.shape
        return (rows if rows.shape == shape else np.broadcast_to(rows, shape))[0]

    def mean(self, values: Array) -> float:
        """The average over a single sequence's positions of one value per row; 0 if it is empty."""
        if self.counts.strides[1] == 0 and values.size:
            return float(values.sum() / values.size if values.strides[0] else values[0])
        return float(np.einsum("i,i", self.counts[0], values) / max(self.size.item(), 1))

    @once
    def extents(self) -> dict[str, Extent]:
        """Those of the columns that have been found so far."""
        return {}

    def extent(self, name: str) -> Extent:
        """The range and the sums of a column's entries, whatever their counts."""
        if name not in self.extents:
            self.extents[name] = extent(self.rows[name])
        return self.extents[name]

    def mean_of(self, name: str) -> float:
        """The `mean` of a column."""
        if self.counts.strides[1] == 0 and self.counts.size:
            return self.extent(name).total / self.rows[name].size
        return self.mean(self.column(name))

    def where(self, keep: Array) -> "Summary":
        """Some of a single sequence's rows."""
        if keep.all():
            return self
        rows, counts = {name: self.column(name)[keep][None] for name in self.rows}, self.counts
        alike = counts.strides[1] == 0
        return Summary(
            rows, counts[:, : np.count_nonzero(keep)] if alike else counts[0][keep][None]
        )

    def take(self, slices: Array | slice) -> "Summary":
        """Some of the sequences, by a slice or an array of indices."""
        taken = Summary(pick(self.rows, slices), self.counts[slices])
        return taken.where(taken.counts[0] > 0) if taken.batch == 1 else taken

    def detached(self) -> "Summary":
        """A copy that shares no memory with the user's arrays."""
        copy = Summary({name: rows.copy() for name, rows in self.rows.items()}, self.counts)
        copy.extents = self.extents
        return copy

    def merged(self, other: "Summary") -> "Summary":
        """The summary of both pieces of each sequence."""
        counts, seam = np.concatenate([self.counts, other.counts], axis=1), self.counts.shape[1]
        rows, constants = {}, {}
        for name, mine in self.rows.items():
            theirs = other.rows[name]
            if name != "y" and mine.size == theirs.size == 1 and mine == theirs:
                constants[name] = mine
                continue
            shape = max(len(mine), len(theirs)), counts.shape[1]
            rows[name] = joined = np.empty(shape, np.result_type(mine, theirs))
            joined[:, :seam], joined[:, seam:] = mine, theirs
        return Summary(rows | constants, counts).counted()

    def counted(self) -> "Summary":
        """The same sequences with each repeated row held once, unless repeats are rare."""
        rows, counts = counted(self.rows, self.counts)
        return self if counts is self.counts else Summary(rows, counts)

    def distinct(self) -> tuple["Summary", Array | None]:
        """The different sequences, and which of them each sequence is; None if all differ."""
        if self.batch == 1:
            return self, None
        keys = np.hstack([self.counts, *(rows for rows in self.rows.values() if len(rows) > 1)])
        fingerprints = (keys * np.sin(np.arange(1.0, keys.shape[1] + 1))).sum(axis=1)
        _, firsts, which = np.unique(fingerprints, return_index=True, return_inverse=True)
        if firsts.size == self.batch or not np.array_equal(keys[firsts[which]], keys):
            return self, None
        return Summary(pick(self.rows, firsts), self.counts[firsts]), which


class Tally(Summary):
    """A summary that knows its sums, and counts its rows only if asked."""

    def __init__(self, size: Array, total: Array, count: Callable[[], Summary]) -> None:
        self.size, self.total, self.batch, self._count = size, total, len(size), count

    def __getattr__(self, name: str) -> object:
        if name not in ("rows", "counts"):
            raise AttributeError(name)
        summary = self._count()
        self.rows, self.counts = summary.rows, summary.counts
        return getattr(self, name)
