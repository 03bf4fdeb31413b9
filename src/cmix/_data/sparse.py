"""The positions of a scipy.sparse matrix, which is made dense one block at a time."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache, reduce

import numpy as np

from cmix._data.checks import check_broadcasts
from cmix._data.containers import PLAIN, as_numbers
from cmix._data.containers.base import Axis, Chunk, Opened
from cmix._data.layout import AxisLike, Layout
from cmix._data.positions import FREQUENCY, Positions, ResultCheck, Schema
from cmix._data.ragged import Deferred, joined
from cmix._data.readings import Readings, Rule, Summarised
from cmix._data.summaries import Summary
from cmix._typing import Array, DType, Foreign

_BLOCK = 2**18  # cells


class SparsePositions(Positions):
    """Only what needs all positions at once, such as ranks, makes the whole matrix dense."""

    y: Foreign

    def __init__(
        self, y: Foreign, per_position: dict[str, object], schema: Schema, axis: AxisLike
    ) -> None:
        self.axis, self.container, self.layout = axis, PLAIN, Layout(y.shape, axis)
        self._matrix = matrix = _Matrix(y, per_position, schema, axis)
        self.y, self.dtype, self.readings = matrix.y, y.dtype, _Cells(matrix)

    def in_memory(self) -> Positions:
        return self._matrix.whole().contained(self.container)

    def with_column(self, name: str, values: Array, shape: tuple[int, ...]) -> Positions:
        return self.in_memory().with_column(name, values, shape)

    def flat(
        self,
        rules: Iterable[tuple[slice, Rule]],
        dtype: DType,
        out: Array | None = None,
        masked: bool = False,
    ) -> Array:
        matrix, sliced = self._matrix, bool(self.layout.batch_axes)
        working = dtype if dtype.kind == "f" or self.readings.complete else np.dtype(float)
        results = np.empty(self.y.shape, working, "F" if sliced and matrix.dim else "C")
        for slices, rule in rules:
            for some in [range(slices.start, slices.stop)] if sliced else matrix.blocks:
                block = matrix.block(some)
                check = ResultCheck(block, slice(None), None)
                results[matrix.key(some)] = block.layout.restore(
                    block.readings.apply(rule, working, check)
                )
        return self.layout.flatten(results)

    def named(self, slices: slice, mask: Array) -> str:
        return self.named_by_row(slices, mask)

    def with_row(self, sequence: int, row: Mapping[str, float]) -> str:
        matrix = self._matrix
        blocks = [range(sequence, sequence + 1)] if self.layout.batch_axes else matrix.blocks
        return next(filter(None, (matrix.block(some).with_row(0, row) for some in blocks)), "")


class _Matrix:
    """A copy of the matrix and of its per-position data. Blocks are of rows, or of columns."""

    def __init__(
        self, y: Foreign, per_position: dict[str, object], schema: Schema, axis: AxisLike
    ) -> None:
        self.layout, self.schema, self.axis = Layout(y.shape, axis), schema, axis
        (self.dim,) = self.layout.batch_axes or (int(y.shape[1] > y.shape[0]),)
        self.y = y.asformat("csc" if self.dim else "csr", copy=True)
        self.columns: dict[str, Array] = {}
        for name, data in per_position.items():
            if data is not None:
                check_broadcasts(name, column := as_numbers(name, data), y.shape)
                self.columns[name] = np.array(column, ndmin=2)
        size, step = y.shape[self.dim], max(_BLOCK // y.shape[1 - self.dim], 1)
        self.blocks = [range(size)[start : start + step] for start in range(0, size, step)]
        self.block = lru_cache(maxsize=1)(self._block)  # which is weighed, and then decided

    def key(self, some: range) -> tuple[slice, ...]:
        return (slice(None),) * self.dim + (slice(some.start, some.stop),)

    def _block(self, some: range) -> Positions:
        key, y = self.key(some), self.y
        columns = {n: c[key] if c.shape[self.dim] > 1 else c for n, c in self.columns.items()}
        whole = tuple(Axis(None, size) for size in y.shape)
        chunk = Chunk(whole, (0, some.start) if self.dim else (some.start, 0))
        # SciPy's own slicing copies the entries twice.
        ends = y.indptr[some.start : some.stop + 1]
        stored = slice(ends[0], ends[-1])
        shape = (y.shape[0], len(some)) if self.dim else (len(some), y.shape[1])
        part = type(y)((y.data[stored], y.indices[stored], ends - ends[0]), shape)
        values = as_numbers("y", part.toarray())
        return Positions(Opened(values, values.dtype, chunk), columns, self.schema, self.axis)

    def whole(self) -> Positions:
        return Positions(self.y.toarray(order="C"), self.columns, self.schema, self.axis)

    def summary(self) -> Summary:
        if not self.layout.batch_axes:
            parts = (self.block(some).readings.summary().counted() for some in self.blocks)
            return reduce(Summary.merged, parts)
        summaries: list[Summary] = []
        dense = lru_cache(maxsize=1)(lambda some: self.block(some).readings.summary())
        for some in self.blocks:
            stored = self.y.indptr[some.stop] - self.y.indptr[some.start]
            part = dense(some).counted()
            small = part.counts.size <= 4 * stored + 64 * len(some)
            small = small and part.counts.shape[1] < self.layout.length
            # Otherwise its zeros all differ in their other data.
            summaries.append(part.detached() if small else Deferred(dense, some, part.size, True))
        return joined(summaries)


class _Cells(Summarised):
    """The readings of a whole matrix."""

    def __init__(self, matrix: _Matrix) -> None:
        super().__init__(matrix.summary)
        self._matrix, layout = matrix, matrix.layout
        self.shape = layout.slices, layout.length
        if FREQUENCY in matrix.columns and FREQUENCY not in matrix.schema.columns:
            self.frequency = layout.flatten(matrix.columns[FREQUENCY])

    @property
    def complete(self) -> bool:
        arrays = self._matrix.y.data, *self._matrix.columns.values()
        return not any(math.isnan(array.max(initial=0)) for array in arrays)

    def by_position(self) -> Readings:
        return self._matrix.whole().readings.by_position()
