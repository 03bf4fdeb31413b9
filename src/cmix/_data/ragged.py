"""Sequences of unequal lengths. They go in runs, each padded to its own longest."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from cmix._data.readings import Readings
from cmix._data.summaries import Summary
from cmix._lazy import once
from cmix._typing import Array

_SLACK = 2**12  # padding that costs less than another run would
_MOST_CELLS, _MOST_SEQUENCES = 2**17, 2**14  # of a run, which is copied whole


def is_compact(sequences: Array | int, longest: Array, total: Array) -> Array:
    """Whether padding these sequences to one length at most about doubles them."""
    return sequences * longest <= 2 * total + _SLACK


class Ragged(Summary):
    """Consecutive summaries as one, for what needs no table of all their rows."""

    def __init__(self, parts: Sequence[Summary]) -> None:
        self.parts = parts
        self.starts = np.cumsum([0, *(part.batch for part in parts)])
        self.batch = int(self.starts[-1])

    @property
    def rows(self) -> dict[str, Array]:  # type: ignore[override]
        """Those of the first part that has any, as an example."""
        return next((part for part in self.parts if part.counts.size), self.parts[0]).rows

    @once
    def size(self) -> Array:
        return np.concatenate([part.size for part in self.parts])

    def take(self, slices: slice | Array) -> Summary:
        chosen = range(self.batch)[slices] if isinstance(slices, slice) else slices
        if not len(chosen):
            return self.parts[0].take(slice(0))
        first = int(self.starts.searchsorted(chosen[0], "right")) - 1
        start, stop = self.starts[first : first + 2].tolist()
        if isinstance(chosen, range) and chosen[-1] < stop:
            return self.parts[first].take(slice(chosen[0] - start, chosen[-1] + 1 - start))
        return joined([self.take(slice(b, b + 1)) for b in chosen])

    def detached(self) -> Summary:
        return Ragged([part.detached() for part in self.parts])


class Deferred(Summary):
    """Some sequences, whose table is made whenever it is needed. `make` keeps the last one.

    If it `owns` what that is made from, it shares no memory with the user's arrays.
    """

    def __init__(
        self, make: Callable[[range], Summary], some: range, size: Array, owns: bool
    ) -> None:
        self._make, self._some, self._owns = make, some, owns
        self.batch, self.size = len(some), size

    def __getattr__(self, name: str) -> object:
        if name not in ("rows", "counts"):
            raise AttributeError(name)
        return getattr(self._make(self._some), name)

    def __reduce__(self) -> tuple[object, ...]:
        return Summary, (self.rows, self.counts)

    def take(self, slices: slice | Array) -> Summary:
        some = self._some[slices] if self._owns and isinstance(slices, slice) else range(0)
        if some and some.step == 1:
            return Deferred(self._make, some, self.size[slices], True)
        return super().take(slices)

    def detached(self) -> Summary:
        return self if self._owns else super().detached()


def joined(parts: Sequence[Summary]) -> Summary:
    """One summary of the parts' sequences."""
    return parts[0] if len(parts) == 1 else Ragged(parts)


def parts_of(summary: Summary) -> Iterator[tuple[int, Summary]]:
    """Each part that is a table, and the number of its first sequence."""
    if isinstance(summary, Ragged):
        return zip(summary.starts.tolist(), summary.parts, strict=False)
    return iter([(0, summary)])


def merged(first: Summary, second: Summary, alone: bool) -> Summary:
    """The summary of both pieces of each sequence. The second may have more sequences."""
    if first.batch == second.batch and Ragged not in (type(first), type(second)):
        return first.merged(second)
    columns: dict[str, list[Array]] = {name: [] for name in first.rows}
    counts, codes = [], []
    for start, part in (*parts_of(first), *parts_of(second)):
        used = part.counts > 0
        counts.append(part.counts[used])
        codes.append(start + used.nonzero()[0])
        for name, column in part.rows.items():
            columns[name].append(np.broadcast_to(column, used.shape)[used])
    rows = {name: np.concatenate(pieces)[None] for name, pieces in columns.items()}
    for name, column in rows.items():
        if name != "y" and column.size and (column == column[0, 0]).all():
            rows[name] = column[:, :1]
    readings = Readings(rows, rows["y"].shape, None, np.concatenate(counts)[None])
    summary = Long(readings, np.concatenate(codes), second.batch, alone).summary()
    return joined([part.detached().counted() for _, part in parts_of(summary)])


class Long(Readings):
    """One slice of readings, (1, n), each of which belongs to the sequence that its code names.

    A code of −1 is missing. If `alone`, no sequences are padded to share a table.
    """

    def __init__(self, readings: Readings, codes: Array, count: int, alone: bool) -> None:
        missing, self._unread = readings.missing, readings.missing
        if (unlabelled := codes[None] < 0).any():
            missing = unlabelled if missing is None else missing | unlabelled
        super().__init__(readings.columns, readings.shape, missing, readings.frequency)
        self.codes, self.count, self.alone = codes, count, alone
        keys = codes.astype(np.int16) if count < 2**15 else codes  # which NumPy sorts by radix
        self.order = np.argsort(keys, kind="stable")
        self.ends = np.bincount(codes + 1, minlength=count + 1).cumsum()
        self.lengths = np.diff(self.ends)

    def runs(self) -> Iterator[slice]:
        """Consecutive sequences that may share a table."""
        start, window = 0, 64
        while start < self.count:
            lengths = self.lengths[start : start + (1 if self.alone else window)]
            numbers, longest = np.arange(1, lengths.size + 1), np.maximum.accumulate(lengths)
            fits = is_compact(numbers, longest, lengths.cumsum()) & (numbers <= _MOST_SEQUENCES)
            fits &= numbers * longest <= _MOST_CELLS
            if fits.all() and lengths.size == window:
                window *= 4
                continue
            stop = start + (lengths.size if fits.all() else max(int(fits.argmin()), 1))
            yield slice(start, stop)
            start = stop
        if not self.count:
            yield slice(0, 0)

    def is_compact(self, slices: slice) -> bool:
        lengths = self.lengths[slices]
        return bool(is_compact(lengths.size, lengths.max(initial=0), lengths.sum()))

    def places(self, slices: slice) -> tuple[Array, Array]:
        """The positions of some sequences, (b, longest); and where those only pad."""
        starts, lengths = self.ends[:-1][slices, None], self.lengths[slices, None]
        steps = np.arange(lengths.max(initial=0))
        return self.order[starts + np.minimum(steps, lengths - 1)], steps >= lengths

    def part(self, slices: slice) -> Readings:
        places, missing = self.places(slices)
        if self._unread is not None:
            missing = missing | self._unread[0, places]

        def taken(column: Array) -> Array:
            return np.broadcast_to(column, self.shape)[0, places]

        columns = {n: c if c.size == 1 and n != "y" else taken(c) for n, c in self.columns.items()}
        frequency = None if self.frequency is None else taken(self.frequency)
        return Readings(columns, places.shape, missing if missing.any() else None, frequency)

    def summary(self) -> Summary:
        runs = list(self.runs())
        if self.alone or len(runs) == 1:
            return joined([self.part(run).summary() for run in runs])
        weights = None if self.frequency is None else self.frequency[0]
        if self.missing is not None:
            weights = ~self.missing[0] * (1.0 if weights is None else weights)
        sizes = np.bincount(self.codes + 1, weights, self.count + 1)[1:, None].astype(float)
        make = lru_cache(maxsize=1)(lambda some: self.part(slice(some.start, some.stop)).summary())
        return Ragged([Deferred(make, range(self.count)[run], sizes[run], False) for run in runs])

    def sequence(self, number: int) -> tuple[dict[str, Array], tuple[int, Array | slice]]:
        one = slice(number, number + 1)
        return self.part(one).columns, (0, self.places(one)[0][0])

    def within_sequences(self, function: Callable[..., Array], *arrays: Array) -> Array:
        results = np.full(arrays[0].shape, math.nan)
        for run in self.runs():
            places, padding = self.places(run)
            found = function(*(np.where(padding, math.nan, a[..., 0, places]) for a in arrays))
            results[..., 0, places[~padding]] = found[..., ~padding]
        return results
