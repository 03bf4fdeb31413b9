"""The summary of a scipy.sparse matrix, from one dense block at a time."""

from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from cmix._data.checks import check_broadcasts
from cmix._data.containers import PLAIN, as_numbers
from cmix._data.containers.base import Axis, Chunk, Opened
from cmix._data.layout import AxisLike, Layout
from cmix._data.positions import Positions, Schema
from cmix._data.ragged import joined
from cmix._data.readings import Summarised
from cmix._data.summaries import Summary
from cmix._typing import Array

_BLOCK = 2**18  # cells


class SparsePositions(Positions):
    """These can be summarised and named, but take no results."""

    y: Any

    def __init__(
        self, y: Any, per_position: dict[str, object], schema: Schema, axis: AxisLike
    ) -> None:
        self.axis, self.container, self.layout = axis, PLAIN, Layout(y.shape, axis)
        (self._dim,) = self.layout.batch_axes or (int(y.shape[1] > y.shape[0]),)
        self.y, self._schema = y.asformat("csc" if self._dim else "csr", copy=True), schema
        self._columns: dict[str, Array] = {}
        for name, data in per_position.items():
            if data is not None:
                check_broadcasts(name, column := as_numbers(name, data), y.shape)
                self._columns[name] = np.array(column, ndmin=2)
        size, step = y.shape[self._dim], max(_BLOCK // y.shape[1 - self._dim], 1)
        self._blocks = [range(size)[start : start + step] for start in range(0, size, step)]
        self.readings = Summarised(self._summarise)

    def named(self, slices: slice, mask: Array) -> str:
        return self.named_by_row(slices, mask)

    def with_row(self, sequence: int, row: Mapping[str, float]) -> str:
        blocks = [range(sequence, sequence + 1)] if self.layout.batch_axes else self._blocks
        return next(filter(None, (self._block(some).with_row(0, row) for some in blocks)), "")

    def _block(self, some: range) -> Positions:
        """Some of the matrix's rows, or of its columns."""
        key = (slice(None),) * self._dim + (slice(some.start, some.stop),)
        columns = {n: c[key] if c.shape[self._dim] > 1 else c for n, c in self._columns.items()}
        whole = tuple(Axis(None, size) for size in self.y.shape)
        chunk = Chunk(whole, (0, some.start) if self._dim else (some.start, 0))
        values = as_numbers("y", self.y[(*key, slice(None))[:2]].toarray())
        return Positions(Opened(values, values.dtype, chunk), columns, self._schema, self.axis)

    def _summarise(self) -> Summary:
        if not self.layout.batch_axes:
            parts = (self._block(some).readings.summary().counted() for some in self._blocks)
            return reduce(Summary.merged, parts)
        dense = lru_cache(maxsize=1)(lambda some: self._block(some).readings.summary())
        summaries: list[Summary] = []
        for some in self._blocks:
            stored = self.y.indptr[some.stop] - self.y.indptr[some.start]
            part = dense(some).counted()
            small = part.counts.size <= 4 * stored + 64 * len(some)
            summaries.append(part.detached() if small else _Packed(dense, some))
        return joined(summaries)


class _Packed(Summary):
    """Sequences whose zeros all differ in their other data. They are dense only while in use."""

    def __init__(self, dense: Callable[[range], Summary], some: range) -> None:
        self._dense, self._some, self.batch = dense, some, len(some)

    def __getattr__(self, name: str) -> Any:
        if name not in ("rows", "counts"):
            raise AttributeError(name)
        return getattr(self._dense(self._some), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Summary, (self.rows, self.counts)

    def take(self, slices: Any) -> Summary:
        if isinstance(slices, slice) and (some := self._some[slices]).step == 1 and some:
            return _Packed(self._dense, some)
        return super().take(slices)

    def detached(self) -> Summary:
        return self
