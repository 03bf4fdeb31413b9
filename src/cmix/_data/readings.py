"""Checked readings: they give step 1's summary, and carry step 4's results to each position."""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from cmix._core.gather import gather
from cmix._core.tally import survey, tally
from cmix._data.summaries import Summary, Tally, pick
from cmix._extremes import Extent, least
from cmix._lazy import once
from cmix._typing import Array, DType

_MAX_DENSE_SPAN = 2**16
# Given results, and a way to find the positions of those that are NaN: refuses, or offers an `out`.
ResultCheck = Callable[[Array, Callable[[], Array]], Array | None]

_ONE = np.float64(1).tobytes()
_CACHED = 2**18  # bytes that are as quick to read again as to copy
_MAX_BYTES = 40_000_000  # of extra memory


def _ones(shape: tuple[int, int]) -> Array:
    """Read-only ones that take no memory."""
    return np.ndarray(shape, float, _ONE, strides=(0, 0))


def surveyed(counts: Array) -> tuple[int, int, Array, Array, Array]:
    """The results of `survey`; then the counts, as bytes if that saves later passes time."""
    if counts.nbytes <= _CACHED:
        return *survey(counts), counts
    # The kernel may see any stride along an axis of length 1 as contiguous.
    contiguous_bytes = counts.itemsize == 1 and 1 in (counts.strides[1], counts.shape[1])
    if contiguous_bytes or counts.size >= _MAX_BYTES or counts[0, 0] > 128:
        return *survey(counts), counts
    low_bytes = np.empty(counts.shape, np.uint8)
    low, high, size, total = survey(counts, low_bytes)
    return low, high, size, total, low_bytes if high < 255 else counts


class Rule(Protocol):
    """A function of a row, for each of U distinct sequences."""

    which: Array | None  # the distinct sequence that each slice is; None if slice b is number b

    def on_shared(self, rows: dict[str, Array]) -> Array:
        """(U, R) results for rows that all sequences share."""

    def on_positions(self, rows: dict[str, Array]) -> Array:
        """(B, R) results for each slice's own rows."""


class Readings:
    """B slices of n positions. Each column broadcasts to (B, n).

    `missing` is None if all are present. Otherwise missing positions hold some other's values.
    """

    extents: Mapping[str, Extent] = {}  # of some columns, from their checks
    frequency: Array | None = None  # how many positions each stands for, (B, n)

    def __init__(
        self,
        columns: dict[str, Array],
        shape: tuple[int, int],
        missing: Array | None,
        frequency: Array | None = None,
    ) -> None:
        self.columns, self.shape, self.missing = columns, shape, missing
        self.frequency = frequency

    @property
    def complete(self) -> bool:
        return self.missing is None

    def part(self, slices: slice) -> "Readings":
        """Some of the slices."""
        missing = None if self.missing is None else self.missing[slices]
        shape = (len(range(self.shape[0])[slices]), self.shape[1])
        frequency = None if self.frequency is None else self.frequency[slices]
        return Readings(pick(self.columns, slices), shape, missing, frequency)

    def sequence(self, number: int) -> tuple[dict[str, Array], tuple[int, Array | slice]]:
        """One sequence's rows, and where they lie in an array of these readings' shape."""
        return pick(self.columns, slice(number, number + 1)), (number, slice(None))

    def within_sequences(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """A function of arrays (…, sequences, positions), in which NaN is no position."""
        return function(*arrays)

    def by_position(self) -> "Readings":
        """These readings, with float columns and no shortcuts."""
        return self

    def summary(self) -> Summary:
        if self.frequency is not None:
            present = True if self.missing is None else ~self.missing
            summary = Summary(self.columns, np.multiply(self.frequency, present, order="C"))
            return summary.where(summary.counts[0] > 0) if summary.batch == 1 else summary
        if self.missing is None:
            summary = Summary(self.columns, _ones(self.shape))
            summary.extents.update(self.extents)
            return summary
        if self.shape[0] > 1:
            return Summary(self.columns, 1.0 - self.missing)
        present = ~self.missing[0]
        rows = {name: c[0][present][None] if c.size > 1 else c for name, c in self.columns.items()}
        return Summary(rows, _ones((1, int(np.count_nonzero(present)))))

    def apply(self, rule: Rule, dtype: DType, check: ResultCheck) -> Array:
        """The rule's result at each position, as (B, n), with NaN where a reading is missing."""
        results = rule.on_positions(self.columns)
        if self.missing is not None:
            results[self.missing] = 0
        check(results, lambda: np.isnan(results))
        if self.missing is not None:
            results[self.missing] = np.nan
        return results.astype(dtype, copy=False)


class Counts(Readings):
    """Readings that are one column of whole numbers, so that a rule is a table to look up.

    Any other columns are `constants`, of shape (1, 1).
    """

    def __init__(self, counts: Array, constants: dict[str, Array]) -> None:
        self.counts, self.constants, self.shape = counts, constants, counts.shape
        self.low, self.high, self.size, self.total, self.narrow = surveyed(counts)
        self.span = self.high - self.low + 1

    @property
    def complete(self) -> bool:
        return self.counts.dtype.kind != "f" or least(self.size) == self.shape[1]

    def rows(self, values: Array) -> dict[str, Array]:
        """The rows that these values stand for."""
        return {"y": values, **self.constants}

    def part(self, slices: slice) -> Readings:
        return Counts(self.counts[slices], self.constants)

    def by_position(self) -> Readings:
        y = self.counts.astype(float, order="C")
        missing = None if self.complete else np.isnan(y)
        if missing is not None:
            y[missing] = self.low
        return Readings(self.rows(y), self.shape, missing)

    def _tabulates(self) -> bool:
        """Whether one table for all slices is smaller than the readings themselves."""
        return self.span <= max(self.shape[1], 32) or (self.shape[0] == 1 and self.shape[1] > 256)

    @once
    def _codes(self) -> tuple[Array, int, Array]:
        """The readings as codes from `low` up, and the value that each code stands for."""
        if self.span <= max(_MAX_DENSE_SPAN, min(self.shape[1] // 4, 2**21)):
            return self.narrow, self.low, np.arange(self.low, self.high + 1, dtype=float)
        # The bulk keeps a dense range of codes, and the far values get one code each.
        far = self.counts >= self.low + _MAX_DENSE_SPAN
        values, ranks = np.unique(self.counts[far], return_inverse=True)
        codes = self.counts.copy()
        codes[far] = self.low + _MAX_DENSE_SPAN + ranks
        if codes.dtype == np.float32:  # which holds whole numbers only up to 2^24
            return Counts(self.counts.astype(float), {})._codes
        return codes, self.low, np.r_[self.low + np.arange(float(_MAX_DENSE_SPAN)), values]

    @once
    def _histogram(self) -> Array:
        codes, low, values = self._codes
        return tally(codes, low, values.size)

    def summary(self) -> Summary:
        return Tally(self.size, self.total, self._count)

    def _count(self) -> Summary:
        if not self._tabulates():
            return self.by_position().summary()
        if least(self._histogram):  # every value occurs
            return Summary(self.rows(self._codes[2][None]), self._histogram)
        seen = self._histogram.any(axis=0)
        rows = self.rows(self._codes[2][None, seen])
        return Summary(rows, self._histogram.compress(seen, axis=1))

    def apply(self, rule: Rule, dtype: DType, check: ResultCheck) -> Array:
        if self.span <= 32:  # the common case, kept short
            codes, low = self.narrow, self.low
            values = np.arange(low, self.high + 1, dtype=float)
        elif self._tabulates():
            codes, low, values = self._codes
        else:
            return self.by_position().apply(rule, dtype, check)
        sparse = values.size > 2**14 or 32 < values.size > codes.size // 4
        if sparse:
            seen = self._histogram.any(axis=0) | (values == low)
            some = rule.on_shared(self.rows(values[None, seen]))
            table = np.zeros((len(some), values.size))
            table[:, seen] = some
        else:
            table = rule.on_shared(self.rows(values[None]))

        def look_up(table: Array, out: Array) -> Array:
            rules = np.empty((len(table), values.size + 1), out.dtype)
            rules[:, :-1] = table
            rules[:, -1] = np.nan if out.dtype.kind == "f" else 0
            gather(codes, low, rules, rule.which, out)
            return out

        out = check(table, lambda: look_up(np.isnan(table), np.empty(self.shape, bool)))
        if out is None:
            steps = self.counts.strides
            interleaved = self.shape[0] > 1 and abs(steps[0]) < abs(steps[1])
            out = np.empty(self.shape, dtype, "F" if interleaved else "C")
        return look_up(table, out)


class Summarised(Readings):
    """Readings that are known by their summary alone, which is made when first asked for."""

    def __init__(self, summarise: Callable[[], Summary]) -> None:
        self._summarise = summarise

    @once
    def _summary(self) -> Summary:
        return self._summarise()

    def summary(self) -> Summary:
        return self._summary

    def part(self, slices: slice) -> Readings:
        return Summarised(lambda: self.summary().take(slices))

    def by_position(self) -> Readings:
        summary = self.summary()
        return Readings(summary.rows, summary.counts.shape, summary.counts == 0)
