"""Readings that keep their order and their gaps."""

import copy
import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from cmix._data.checks import check_broadcasts, complete_columns
from cmix._data.containers import is_chunked, unwrap
from cmix._data.containers.units import is_instance
from cmix._data.layout import AxisLike, Layout
from cmix._data.positions import Positions
from cmix._data.readings import Counts, Readings
from cmix._data.timeline import Timeline, timeline_of
from cmix._data.times import GAP, Sequences, as_days, as_sequences, days_in, gaps_between
from cmix._filtering.exactness import on_levels
from cmix._typing import Array, Foreign
from cmix.channels import Flip
from cmix.families.ordered import TIMING, Ordered


class OrderedPositions(Positions):
    """Each slice is a series. No position counts as missing, so each gets a result.

    The column `y` is NaN where there is no reading, and may have any numeric dtype. The column GAP
    stands for `time` and `sequence`.
    """

    timeline: Timeline | None = None  # of one series that is kept

    def __init__(
        self,
        y: object,
        per_position: Mapping[str, object],
        family: Ordered,
        axis: AxisLike,
        keep: bool = False,
    ) -> None:
        y = _loaded(y, axis) if is_chunked(y) else y
        columns = dict(per_position)
        stored = columns.pop(GAP, None)
        complete_columns(family.columns, columns)
        time, labels = (columns.pop(name, None) for name in TIMING)
        schema: Any = SimpleNamespace(columns=family.reading_columns, replicates=None)
        super().__init__(y, columns, schema, axis, keep)
        readings = self.readings
        if isinstance(readings, Counts) and readings.complete:
            counts = readings.narrow  # as bytes, where they fit
            rows = readings.rows(counts.view(np.uint8) if counts.dtype == bool else counts)
        else:
            readings = readings.by_position()
            rows = dict(readings.columns)
            if readings.missing is not None:
                rows["y"] = np.where(readings.missing, math.nan, rows["y"])
                self.y = self.layout.restore(rows["y"])
        rows["y"] = on_levels(family, rows["y"], self.dtype)
        if isinstance(family.channel, Flip):
            self._check_letters(rows["y"], family.channel)
        sequences = None if labels is None else self._sequences(labels)
        gaps = self._gaps(time, sequences, family) if stored is None else np.asarray(stored)
        rows[GAP] = gaps.reshape(1, 1) if gaps.size == 1 else self.layout.flatten(gaps)
        self.readings = Readings(rows, readings.shape, None)
        if keep and len(self.layout.shape) == 1 and not (time is None and labels is None):
            self.timeline = timeline_of(self, time, sequences)

    def _check_letters(self, y: Array, channel: Flip) -> None:
        domain = channel.columns["y"].domain
        if domain.whole and domain.high - domain.low < channel.letters.size:
            return
        if (outside := ~np.isin(y, channel.letters) & (y == y)).any():
            place, index = self.locate("y", self.layout.restore(outside))
            raise ValueError(
                f"{place} is {self.y[index]}; each must be {domain.noun}, or NaN if it is missing"
            )

    def _sequences(self, labels: Foreign) -> Sequences | None:
        if (along := self._time_axis()) is None:
            return None
        if along == 0 and is_instance(labels, "pandas", "DataFrame") and labels.shape[1] == 1:
            labels = labels.iloc[:, 0]  # it serves every column of y, whatever their names
        return as_sequences(
            labels, len(self.layout.shape), lambda data: self._laid_out("sequence", data, along)
        )

    def _gaps(self, time: Foreign, sequences: Sequences | None, family: Ordered) -> Array:
        """An array that broadcasts against y."""
        shape, along = self.layout.shape, self._time_axis()
        if along is None:
            return np.ones(1)
        labels = self.container.axes[along].labels if self.container.axes else None
        if time is None:
            time = days_in(labels)
            self.dated = time is not None
        if time is None and sequences is None:
            return np.ones(1)
        if time is not None:
            time = np.moveaxis(self._laid_out("time", as_days(time), along), along, -1)
        sequence = None if sequences is None else np.moveaxis(sequences.numbers, along, -1)

        def name(argument: str, mask: Array) -> str:
            mask = np.moveaxis(mask, -1, along)
            return self.locate(argument, np.broadcast_to(mask, shape))[0]

        gaps = gaps_between(time, sequence, family._source.whole_steps, name)
        later = gaps[..., 1:]
        if later.size and later.min() == later.max() < math.inf:
            return later.ravel()[:1].copy()
        return np.moveaxis(gaps, -1, along)

    def _time_axis(self) -> int | None:
        """None if no series has more than one position."""
        shape, others = self.layout.shape, self.layout.batch_axes
        long = [dim for dim, size in enumerate(shape) if size > 1 and dim not in others]
        if len(long) > 1:
            raise ValueError(
                f"y has shape {shape}, but time runs along one axis; name it with axis=, or "
                "flatten y and give sequence= so that its series share their parameters"
            )
        return long[0] if long and 0 not in shape else None

    def _laid_out(self, name: str, data: object, along: int) -> Array:
        """With y's number of axes, and its length along time."""
        shape, values = self.layout.shape, self.beside(name, data, widen=False)[0]
        if values.size == 1:
            raise ValueError(f"{name} has one value; give one for each of {shape[along]} positions")
        if values.shape == (shape[along],):
            values = values.reshape(-1, *[1] * (len(shape) - along - 1))
        check_broadcasts(name, values, shape)
        full = [size if dim == along else 1 for dim, size in enumerate(shape)]
        return np.broadcast_to(values, np.broadcast_shapes(values.shape, tuple(full)))

    def with_column(self, name: str, values: Array, shape: tuple[int, ...]) -> Positions:
        readings, marked = self.readings, self
        if shape != self.layout.shape:  # the series is repeated, and each copy must start afresh
            gaps = np.broadcast_to(readings.columns[GAP], readings.shape).copy()
            gaps[:, :1] = math.inf
            marked = copy.copy(self)
            marked.readings = Readings(readings.columns | {GAP: gaps}, readings.shape, None)
        return Positions.with_column(marked, name, values, shape)


def _loaded(y: Foreign, axis: AxisLike) -> Foreign:
    """A Dask array in memory, if each of its chunks holds whole series."""
    found = unwrap(y, {}, axis, False, lazy=True)
    others, chunks = Layout(found.y.shape, found.axis).batch_axes, cast(Any, found.y).chunks
    for dim in set(range(len(chunks))) - set(others):
        if len(chunks[dim]) > 1:
            raise ValueError(
                "y has chunks along time, but a filter needs each series whole; use "
                f"rechunk({{{dim}: -1}}), or compute()"
            )
    return y.compute()
