"""Reading a user's call into checked readings, and returning results in the user's form."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

import numpy as np

from cmix._data import outputs
from cmix._data.checks import (
    align_replicates,
    check_broadcasts,
    check_column,
    checked_columns,
    checked_extents,
    complete_columns,
)
from cmix._data.containers import PLAIN, Container, SliceLabels, aligned, as_numbers, unwrap
from cmix._data.containers.packed import Packed
from cmix._data.containers.units import check_counts, check_same
from cmix._data.layout import AxisLike, Layout
from cmix._data.masked import MaskedCounts
from cmix._data.pairs import PairedCounts
from cmix._data.readings import Counts, Readings, Rule
from cmix._data.summaries import CLEAN
from cmix._errors import ConvergenceError
from cmix._extremes import extent, least
from cmix._typing import Array, DType, Foreign
from cmix.domains import COUNTS, REALS, Column

FREQUENCY = "frequency"


class Schema(Protocol):
    """What a family says about its data."""

    columns: Mapping[str, Column]
    replicates: int | None

    def condense(self, columns: dict[str, Array]) -> dict[str, Array]: ...


def columns_for(schema: Schema, given: Mapping[str, object]) -> Mapping[str, Column]:
    """The schema's columns, with `frequency` if that is given and is none of its own."""
    if FREQUENCY in given and FREQUENCY not in schema.columns:
        return {**schema.columns, FREQUENCY: Column(COUNTS)}
    return schema.columns


class Positions:
    """The readings of one call, with all that is needed to hand results back."""

    lazy = False  # whether the readings are a Dask array
    dated = False  # whether the times of a series come from its index

    def __init__(
        self,
        y: Foreign,
        per_position: Mapping[str, object],
        schema: Schema,
        axis: AxisLike,
        keep: bool = False,
    ) -> None:
        declared = schema.columns
        if per_position or len(declared) > 1:
            declared = columns_for(schema, per_position)
            per_position = complete_columns(declared, per_position)
        self.y, self.dtype, columns, self.axis, self.container, self.locate = unwrap(
            y, per_position, axis, bool(schema.replicates), masks=True
        )
        if keep:  # for later, when the user may have changed the arrays
            self.y, columns = self.y.copy("K"), {name: c.copy() for name, c in columns.items()}
        y, domain = self.y, schema.columns["y"].domain
        if self.container.units and domain.whole:
            check_counts(self.units)
        self.readings: Readings
        constant = not columns or all(c.size == 1 and c == c for c in columns.values())
        constant = constant and declared is schema.columns
        if not (domain.whole and domain.low >= 0 and constant and y.size) or schema.replicates:
            self._read_columns({"y": as_numbers("y", y), **columns}, schema, declared)
            return
        self.layout = Layout(y.shape, self.axis, y.ndim > 1 and y.flags.f_contiguous)
        constants = {name: c.astype(float).reshape(1, 1) for name, c in columns.items()}
        if isinstance(y, Packed):
            counts: Counts = MaskedCounts(self.layout.flatten(np.asarray(y)), y.high, constants)
        else:
            counts = Counts(self.layout.flatten(y), constants)
        self.readings = counts
        top = domain.high
        if columns:
            checked_columns(columns, schema.columns, y.shape, self.locate)
            ceilings = {name: schema.columns[name].ceiling for name in columns}
            top = min([top, *(at(constants[name]).item() for name, at in ceilings.items() if at)])
        if counts.low < domain.low or counts.high > top:
            columns = {"y": as_numbers("y", y), **columns}
            checked_columns(columns, schema.columns, y.shape, self.locate)

    def _read_columns(
        self, columns: dict[str, Array], schema: Schema, declared: Mapping[str, Column]
    ) -> None:
        counted = declared is not schema.columns
        if schema.replicates:
            columns = align_replicates(columns, schema.replicates)
            checked_columns(columns, declared, columns["y"].shape, self.locate)
            shape, frequency = columns["y"].shape, columns.pop(FREQUENCY) if counted else None
            columns = schema.condense(_as_floats(columns))
            if frequency is not None:
                if frequency.shape[-1:] not in ((), (1,)):
                    raise ValueError(f"frequency has shape {frequency.shape}; give {shape[:-1]}")
                columns[FREQUENCY] = np.broadcast_to(frequency, shape)[..., 0]
        y = columns["y"]
        for name, column in columns.items():
            check_broadcasts(name, column, y.shape)
        self.layout = layout = Layout(y.shape, self.axis, y.ndim > 1 and y.flags.f_contiguous)
        flat = {
            name: column.reshape(1, 1) if column.size == 1 else layout.flatten(column)
            for name, column in columns.items()
        }
        if schema.replicates:
            extents = {name: extent(column) for name, column in columns.items()}
        elif not counted and (pairs := PairedCounts.of(flat, declared)):
            self.readings = pairs
            return
        else:
            extents = checked_extents(columns, declared, y.shape, self.locate)
        gaps = [name for name, found in extents.items() if found.gaps]
        flat, shape, missing = _as_floats(flat), (layout.slices, layout.length), None
        if gaps and y.size:
            missing = np.zeros(shape, bool)
            for name in gaps:
                missing |= np.isnan(flat[name])
            donor = np.unravel_index(missing.argmin(), shape)
            for name, column in flat.items():
                filler = 1.0 if missing[donor] else np.broadcast_to(column, shape)[donor]
                if column.size > 1 or name in gaps:
                    flat[name] = np.where(missing, filler, column)
        frequency = np.broadcast_to(flat.pop(FREQUENCY), shape) if counted else None
        self.readings = Readings(flat, shape, missing, frequency)
        self.readings.extents = {n: extents[n] for n in flat if flat[n].size == columns[n].size}

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """How the slices are arranged."""
        return self.layout.batch_shape

    @property
    def units(self) -> dict[str, str]:
        """The units of y and of `exposure`, if they are quantities."""
        return dict(self.container.units)

    def check_units(self, fitted: Mapping[str, str]) -> None:
        """Refuses quantities in other units than those that a fit was made in."""
        check_same(self.container.units, fitted)

    def slice_labels(self) -> SliceLabels | None:
        """What a fit along `axis` must remember of the labels, if there are any."""
        return SliceLabels.of(self.container, self.axis, self.layout.batch_axes)

    def beside(self, name: str, data: object, widen: bool) -> tuple[Array, "Positions"]:
        """Data lined up with the positions, and positions whose results have any axes it adds."""
        values, container = aligned(name, data, self.container, self.lazy, widen)
        return values, self if container is self.container else self.contained(container)

    def contained(self, container: Container) -> "Positions":
        """These positions, with their results in another container."""
        other = copy.copy(self)
        other.container = container
        return other

    def in_memory(self) -> "Positions":
        """These positions, computed if they are lazy."""
        return self

    def with_clean(self, x: object) -> "Positions":
        """These positions, with the user's clean values as the column `x`."""
        clean = self.beside("x", x, widen=False)[0]
        check_broadcasts("x", clean, self.layout.shape)
        check_column("x", clean, REALS, self.container.locate)
        return self.with_column(CLEAN, clean.astype(float), self.layout.shape)

    def with_column(self, name: str, values: Array, shape: tuple[int, ...]) -> "Positions":
        """These positions, broadcast to `shape`, with one more column; NaN in it is missing."""
        old, readings = self.layout, self.readings.by_position()
        added = len(shape) - len(old.shape)
        batch_axes = [added + dim for dim in old.batch_axes]
        wider = copy.copy(self)
        wider.layout = layout = Layout(shape, tuple(np.delete(np.arange(len(shape)), batch_axes)))
        if layout.batch_shape != old.batch_shape:
            raise ValueError(f"x or q has shape {values.shape}; give no more slices than y has")

        def widen(flat: Array) -> Array:
            return layout.flatten(old.restore(np.broadcast_to(flat, readings.shape)))

        columns = {key: widen(column) for key, column in readings.columns.items()}
        gaps = np.isnan(values)
        columns[name] = layout.flatten(np.where(gaps, 0.0, values) if gaps.any() else values)
        missing = layout.flatten(gaps)
        if readings.missing is not None:
            missing = missing | widen(readings.missing)
        frequency = None if readings.frequency is None else widen(readings.frequency)
        wider.readings = Readings(
            columns, missing.shape, missing if missing.any() else None, frequency
        )
        if shape != old.shape:
            wider.y = layout.restore(columns["y"])
        return wider

    def flat(
        self,
        rules: Iterable[tuple[slice, Rule]],
        dtype: DType,
        out: Array | None = None,
        masked: bool = False,
    ) -> Array:
        """Each rule's results on its slices, as (slices, positions).

        They are floats with NaN if any is missing, unless the caller will see them `masked`.
        """
        readings, layout = self.readings, self.layout
        working = dtype if dtype.kind == "f" or masked or readings.complete else np.dtype(float)
        flat = None
        for slices, rule in rules if layout.length else ():
            if slices.stop - slices.start == layout.slices:
                return readings.apply(rule, working, ResultCheck(self, slices, out))
            flat = np.empty(readings.shape, working) if flat is None else flat
            flat[slices] = self._on_part(slices, rule, working)
        return np.empty(readings.shape, working) if flat is None else flat

    def _on_part(self, slices: slice, rule: Rule, dtype: DType) -> Array:
        """A rule's results on some of the slices. One that it fails on is named."""
        part = self.readings.part(slices)
        if type(part) is Readings and part.missing is not None and part.missing.all():
            return np.full(part.shape, math.nan, dtype)  # the priors alone are dear to average
        try:
            return part.apply(rule, dtype, ResultCheck(self, slices, None))
        except ConvergenceError as error:
            if part.shape[0] > 1:
                raise
            raise ConvergenceError(f"in {self.slice_name(slices.start)}: {error}") from None

    def apply(
        self, rules: Iterable[tuple[slice, Rule]], dtype: DType, out: Array | None = None
    ) -> Foreign:
        """Step 4: applies each rule to its slices. `out` is written only once nothing can fail."""
        if type(self.readings) is MaskedCounts and out is None and self.container.takes_masks:
            gaps = self.readings.gaps()  # first, while the readings are still in cache
            return self.wrap(np.ma.MaskedArray(self.flat(rules, dtype, masked=True), gaps), dtype)
        flat, layout = self.flat(rules, dtype, out), self.layout
        if out is None:
            return self.wrap(flat, dtype)
        outputs.store(layout.restore(flat), out)
        return out

    def wrap(self, flat: Array, dtype: DType) -> Foreign:
        """A (slices, positions) result in the shape and the container of the readings."""
        return self.container.wrap(self.layout.restore(flat), dtype)

    def check_out(self, out: object, dtype: DType) -> None:
        """Refuses an `out` that cannot take estimates of `dtype`."""
        outputs.check(out, self.layout.shape, dtype)

    def impossible(self, slices: slice, mask: Array) -> str:
        """Names the first position, among those marked in some slices, that no member allows."""
        return (
            f"{self.named(slices, mask)}, which no member of the family allows; "
            "check the reading, or widen the family"
        )

    def named(self, slices: slice, mask: Array) -> str:
        """The first position among those marked in some slices, and its reading."""
        full = np.zeros(self.readings.shape, bool)
        full[slices] = mask
        place, index = self.container.locate("y", self.layout.restore(full))
        return f"{place} is {self.y[index]}"

    def named_by_row(self, slices: slice, mask: Array) -> str:
        """`named`, where `mask` marks rows of one sequence's summary."""
        rows = self.readings.part(slices).summary()
        return self.with_row(slices.start, {n: rows.column(n)[mask.argmax()] for n in rows.rows})

    def slice_name(self, sequence: int) -> str:
        """One of the slices, as it reads in a message."""
        labels, shape = self.slice_labels(), self.batch_shape
        index = tuple(map(int, np.unravel_index(sequence, shape)))
        return (labels.container if labels else PLAIN).describe("slice", index, shape)

    def with_row(self, sequence: int, row: Mapping[str, float]) -> str:
        """The first position of a sequence that has this row, `named`; empty if none has."""
        slices = slice(sequence, sequence + 1)
        readings = self.readings.part(slices).by_position()
        found = np.broadcast_to(readings.columns["y"] == row["y"], readings.shape).copy()
        places = np.flatnonzero(found)
        for name, column in readings.columns.items():
            found[0, places] &= np.broadcast_to(column, found.shape)[0, places] == row[name]
        if readings.missing is not None:
            found &= ~readings.missing
        return self.named(slices, found) if found[0, places].any() else ""


def _as_floats(columns: dict[str, Array]) -> dict[str, Array]:
    return {name: column.astype(float, copy=False) for name, column in columns.items()}


class ResultCheck:
    """The last look at a rule's results before any position is written."""

    def __init__(self, positions: Positions, slices: slice, out: Array | None) -> None:
        self.positions, self.slices, self.out = positions, slices, out

    def __call__(self, results: Array, impossible: Callable[[], Array]) -> Array | None:
        if math.isnan(least(results)):
            if (mask := impossible()).any():
                raise ValueError(self.positions.impossible(self.slices, mask))
            np.nan_to_num(results, copy=False)
        if self.out is None:
            return None
        positions = self.positions
        complete = positions.readings.complete
        return outputs.direct_view(self.out, results, positions.y, positions.layout, complete)
