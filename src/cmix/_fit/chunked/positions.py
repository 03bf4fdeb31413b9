"""The readings of one call, when they are a Dask array."""

import copy
import math
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cmix._core.cpus import threads
from cmix._data.checks import align_replicates, check_broadcasts, checked_columns, complete_columns
from cmix._data.containers import Container, as_numbers, unwrap
from cmix._data.containers.base import Axis, Masked
from cmix._data.containers.units import check_counts
from cmix._data.layout import AxisLike, Layout
from cmix._data.positions import FREQUENCY, Positions, Schema, columns_for
from cmix._data.readings import Summarised
from cmix._data.stacking import stacked
from cmix._data.summaries import Summary
from cmix._fit.chunked.blocks import Reader, SliceRules
from cmix._optional import require
from cmix._typing import Array, DType, Foreign, Shape

if TYPE_CHECKING:
    from dask.array import Array as DaskArray

da = require("dask.array", "dask")

Share = Callable[[Array], object]  # from the numbers of a chunk's slices to what it needs

_MAX_LABELS = 2**12  # along one axis; longer indexes are not sent to workers just for messages
_FAN_IN = 16


class ChunkedPositions(Positions):
    """As `Positions`, but a summary takes one pass over the chunks, and results are lazy."""

    lazy = True
    y: Foreign  # a Dask array

    def __init__(
        self, y: Foreign, per_position: dict[str, object], schema: Schema, axis: AxisLike
    ) -> None:
        declared = columns_for(schema, per_position)
        per_position = complete_columns(declared, per_position)
        replicates = bool(schema.replicates)
        y, dtype, columns, self.axis, self.container, _ = unwrap(
            y, per_position, axis, replicates, lazy=True
        )
        if schema.columns["y"].domain.whole:
            check_counts(self.units)
        for name, array in {"y": y, **columns}.items():
            _check_sizes(name, array)
        if schema.replicates:
            columns = align_replicates({"y": y, **columns}, schema.replicates)
            y = da.rechunk(columns.pop("y"), {-1: -1})
        for name, column in columns.items():
            check_broadcasts(name, column, y.shape)
        constants = {n: np.asarray(c).reshape(()) for n, c in columns.items() if c.ndim == 0}
        gaps = checked_columns(constants, declared, ())
        arrays = {n: _in_step(c, y.chunks) for n, c in columns.items() if n not in constants}

        self.y, self._arrays = y, [y, *arrays.values()]
        self.dtype = (
            np.dtype(float) if dtype.kind == "O" else as_numbers("y", np.zeros((), dtype)).dtype
        )
        self.layout = Layout(y.shape[: y.ndim - replicates], self.axis)
        self._chunks = y.chunks[: y.ndim - replicates]  # of results
        self._complete = not gaps and not any(map(_may_have_gaps, self._arrays))
        if np.ma.isMaskedArray(y._meta):
            self.container = _MaskedChunks()
        axes = [Axis(None, size) for size in y.shape]
        for dim, known in enumerate(self.container.axes):
            axes[dim] = known if known.size <= _MAX_LABELS else axes[dim]
        starts = tuple(np.cumsum((0, *sizes)) for sizes in y.chunks)
        self._reader = Reader(
            schema, self.axis, self.dtype, tuple(axes), starts, constants, tuple(arrays)
        )
        self.readings = Summarised(self._summarise)

    @property
    def whole_slices(self) -> bool:
        """Whether no sequence is split between chunks."""
        return all(len(self._chunks[dim]) == 1 for dim in self._along)

    def frequencies(self) -> dict[str, Foreign]:
        """The keyword `frequency`, in the positions' shape, if it was given."""
        reader = self._reader
        given = reader.constants | dict(zip(reader.names, self._arrays[1:], strict=True))
        if FREQUENCY not in given.keys() - reader.schema.columns.keys():
            return {}
        column = given[FREQUENCY]
        return {FREQUENCY: column[..., 0] if reader.schema.replicates and column.ndim else column}

    def in_memory(self) -> Positions:
        return self._computed

    @cached_property
    def _computed(self) -> Positions:
        reader, masked = self._reader, isinstance(self.container, _MaskedChunks)
        y, *others = da.compute(*self._arrays)
        columns = reader.constants | dict(zip(reader.names, others, strict=True))
        positions = Positions(y, columns, reader.schema, self.axis)
        return positions if masked else positions.contained(self.container)

    def with_clean(self, x: object) -> Positions:
        clean = self.beside("x", x, widen=False)[0]
        _check_sizes("x", clean)
        check_broadcasts("x", clean, self.layout.shape)
        return self._with_x(clean, self.layout.shape, Positions.with_clean)

    def with_column(self, name: str, values: Array, shape: tuple[int, ...]) -> Positions:
        def with_x(block: Positions, x: Array) -> Positions:
            x = as_numbers("x", x)
            return block.with_column(name, x, np.broadcast_shapes(x.shape, block.layout.shape))

        return self._with_x(values, shape, with_x)

    def _with_x(
        self,
        x: "Array | DaskArray",
        shape: tuple[int, ...],
        with_x: Callable[[Positions, Array], Positions],
    ) -> Positions:
        own = [()] * (len(shape) - len(self._chunks)) + list(self._chunks)
        wider = copy.copy(self)
        wider._chunks = tuple(
            sizes if sizes and sum(sizes) == size else (size,)
            for sizes, size in zip(own, shape, strict=True)
        )
        x = _in_step(x, wider._chunks)
        wider._arrays = [*self._arrays, x[..., None] if self._reader.schema.replicates else x]
        wider._reader = replace(self._reader, with_x=with_x)
        wider.readings = Summarised(wider._summarise)
        return wider

    def apply(
        self, rules: Iterable[tuple[slice, Any]], dtype: DType, out: Array | None = None
    ) -> Foreign:
        return self.map(lambda block, own, _: block.apply(own, dtype), dtype, SliceRules(rules))

    def map(
        self,
        function: Callable[..., Array],
        dtype: DType,
        plan: Share | None = None,
        front: tuple[int, ...] = (),
    ) -> Foreign:
        """A lazy array in the readings' container, whose chunks `function` makes.

        It takes a chunk's `Positions`. With `plan`, it also takes what that returns for the
        numbers of the chunk's slices, and the chunk's place in the grid of chunks. Its results have
        the axes `front` before the positions'.
        """
        working = dtype if dtype.kind == "f" or self._complete else np.dtype(float)
        chunks = (*((size,) for size in front), *self._chunks)
        result = self._blockwise(function, working, chunks, plan)
        return self.container.wrap(result, dtype)

    def check_out(self, out: object, dtype: DType) -> None:
        raise TypeError(
            "out= cannot take a lazy result; leave it out, and write the result with "
            "dask.array.store"
        )

    def named(self, slices: slice, mask: Array) -> str:
        return self.named_by_row(slices, mask)

    def with_row(self, sequence: int, row: Mapping[str, float]) -> str:
        def find(block: Positions, wanted: Array, _: object) -> str:
            return block.with_row(int(wanted.argmax()), row) if wanted.any() else ""

        messages = self._one_for_each_chunk(find, lambda places: places == sequence)
        return next(filter(None, messages.compute().flat), "")

    @property
    def _along(self) -> tuple[int, ...]:
        return tuple(dim for dim in range(len(self._chunks)) if dim not in self.layout.batch_axes)

    def _slices_by_chunk(self) -> dict[tuple[int, ...], Array]:
        """The numbers of each chunk's slices, by the chunk's place along the batch axes."""
        numbers = np.arange(self.layout.slices).reshape(self.layout.batch_shape)
        starts = [self._reader.starts[dim] for dim in self.layout.batch_axes]
        return {
            at: np.ravel(
                numbers[tuple(slice(*s[k : k + 2]) for s, k in zip(starts, at, strict=True))]
            )
            for at in np.ndindex(*(len(s) - 1 for s in starts))
        }

    def _summarise(self) -> Summary:
        parts = self._one_for_each_chunk(
            lambda block: block.readings.summary().detached().counted()
        )
        if not self.whole_slices and parts.size > _FAN_IN:  # a few are sooner merged here
            parts = da.reduction(
                parts, _merge, _merge, self._along, True, object, _FAN_IN, meta=parts._meta
            )
        places = list(self._slices_by_chunk().values())
        pieces = parts.compute().transpose(*self.layout.batch_axes, *self._along)
        summary = stacked(
            [_merged(list(row)) for row in pieces.reshape(len(places), -1)], np.concatenate(places)
        )
        if (summary.counts == 1).all():  # as readings in memory have it, which is faster to weigh
            return Summary(summary.rows, np.broadcast_to(1.0, summary.counts.shape))
        return summary

    def _one_for_each_chunk(
        self, function: Callable[..., object], plan: Share | None = None
    ) -> "DaskArray":
        """A lazy array of objects, in the shape of the grid of chunks."""
        ones = tuple((1,) * len(sizes) for sizes in self._chunks)
        ndim = len(ones)
        return self._blockwise(
            lambda *arguments: _boxed(function(*arguments), ndim), np.dtype(object), ones, plan
        )

    def _blockwise(
        self,
        function: Callable[..., Array],
        dtype: DType,
        chunks: tuple[Shape, ...],
        plan: Share | None,
    ) -> Foreign:
        arrays, replicates = list(self._arrays), bool(self._reader.schema.replicates)
        if plan is not None:
            batch_axes = self.layout.batch_axes
            plans = np.empty([self.y.numblocks[dim] for dim in batch_axes], object)
            for at, places in self._slices_by_chunk().items():
                plans[at] = plan(places)
            others = [dim for dim in range(self.y.ndim) if dim not in batch_axes]
            arrays.append(da.from_array(np.expand_dims(plans, others), 1, name=False))
        chunks = (*chunks, (1,)) if replicates else chunks
        crowded = math.prod(self.y.numblocks) > 1
        task = partial(_on_chunk, function, self._reader, plan is not None, dtype, crowded)
        result = da.map_blocks(
            task,
            *arrays,
            name=f"cmix-{uuid.uuid4().hex}",
            chunks=chunks,
            new_axis=list(range(len(chunks) - max(array.ndim for array in arrays))) or None,
            meta=np.empty((0,) * len(chunks), dtype),
        )
        return result[..., 0] if replicates else result


def _on_chunk(
    function: Callable[..., Array],
    reader: Reader,
    planned: bool,
    dtype: DType,
    crowded: bool,
    *blocks: Array,
    block_id: tuple[int, ...] = (),
) -> Array:
    # Dask runs chunks side by side, so each keeps to one thread.
    with threads(1) if crowded else nullcontext(), np.errstate(all="ignore"):
        if planned:
            result = function(reader(block_id, *blocks[:-1]), blocks[-1].item(), block_id)
        else:
            result = function(reader(block_id, *blocks))
    # Dask cannot always tell beforehand that chunks are masked, and NaN has no whole number.
    gaps = dtype.kind in "biu" and result.dtype.kind == "f" and np.isnan(result).any()
    result = Masked().wrap(np.asarray(result), dtype) if gaps else np.asarray(result, dtype)
    return result[..., None] if reader.schema.replicates else result


def _merged(parts: list[Summary]) -> Summary:
    """The summary of several pieces of the same sequences."""
    half = len(parts) // 2
    return _merged(parts[:half]).merged(_merged(parts[half:])) if half else parts[0]


def _boxed(item: object, ndim: int) -> Array:
    box = np.empty((1,) * ndim, object)
    box.fill(item)
    return box


def _merge(parts: Array, **_: object) -> Array:
    """Merges a block of summaries, which are all of the same sequences."""
    return _boxed(_merged(list(parts.flat)), parts.ndim)


def _in_step(array: "Array | DaskArray", chunks: tuple[tuple[int, ...], ...]) -> "DaskArray":
    """An array that broadcasts against `chunks`, with as many axes and the same cuts."""
    array = array[(None,) * (len(chunks) - array.ndim)]
    cuts = tuple(c if sum(c) == n else (1,) for c, n in zip(chunks, array.shape, strict=True))
    if isinstance(array, da.Array):
        return array.rechunk(cuts)
    return da.from_array(np.asarray(array), cuts, name=False)


def _check_sizes(name: str, array: "Array | DaskArray") -> None:
    if math.isnan(array.size):
        raise ValueError(f"{name} has chunks of unknown size; call {name}.compute_chunk_sizes()")


def _may_have_gaps(array: "DaskArray") -> bool:
    return array.dtype.kind in "fO" or np.ma.isMaskedArray(array._meta)


class _MaskedChunks(Container):
    def wrap(self, result: Foreign, dtype: DType) -> Foreign:
        meta = np.ma.empty((0,) * result.ndim, dtype)
        return result.map_blocks(Masked().wrap, dtype, meta=meta)
