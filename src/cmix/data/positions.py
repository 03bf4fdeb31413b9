"""Reading a user's call into checked readings, and returning results in the user's form."""

import copy
import math
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from cmix._extremes import least
from cmix._typing import Array
from cmix.data.containers import Container, SliceLabels, aligned, as_numbers, unwrap
from cmix.data.layout import Layout, Locate, first_place
from cmix.data.masked import MaskedCounts
from cmix.data.pairs import PairedCounts
from cmix.data.readings import Counts, Readings, Rule
from cmix.domains import REALS, Column, Domain


class Schema(Protocol):
    """What a family says about its data."""

    columns: Mapping[str, Column]
    replicates: int | None

    def condense(self, columns: dict[str, Array]) -> dict[str, Array]: ...


class Positions:
    """The readings of one call, with all that is needed to hand results back."""

    lazy = False  # whether the readings are a Dask array

    def __init__(
        self, y: Any, per_position: dict[str, Any], schema: Schema, axis: Any, keep: bool = False
    ) -> None:
        if per_position or len(schema.columns) > 1:
            per_position = complete_columns(schema.columns, per_position)
        self.y, self.dtype, columns, self.axis, self.container, self.locate = unwrap(
            y, per_position, axis, bool(schema.replicates), masks=True
        )
        if keep:  # for later, when the user may have changed the arrays
            self.y, columns = self.y.copy("K"), {name: c.copy() for name, c in columns.items()}
        y, domain = self.y, schema.columns["y"].domain
        self.readings: Readings
        constant = not columns or all(c.size == 1 and c == c for c in columns.values())
        if not (domain.whole and domain.low >= 0 and constant and y.size) or schema.replicates:
            self._read_columns({"y": as_numbers("y", y), **columns}, schema)
            return
        self.layout = Layout(y.shape, self.axis, y.ndim > 1 and y.flags.f_contiguous)
        constants = {name: c.astype(float).reshape(1, 1) for name, c in columns.items()}
        if type(y) is np.ndarray:
            counts = Counts(self.layout.flatten(y), constants)
        else:
            values, gaps = np.asarray(y), np.ma.getmaskarray(y)
            counts = MaskedCounts(self.layout.flatten(values), self.layout.flatten(gaps), constants)
        self.readings = counts
        top = domain.high
        if columns:
            checked_columns(columns, schema.columns, y.shape, self.locate)
            ceilings = {name: schema.columns[name].ceiling for name in columns}
            top = min([top, *(at(constants[name]).item() for name, at in ceilings.items() if at)])
        if counts.low < domain.low or counts.high > top:
            columns = {"y": as_numbers("y", y), **columns}
            checked_columns(columns, schema.columns, y.shape, self.locate)

    def _read_columns(self, columns: dict[str, Array], schema: Schema) -> None:
        if schema.replicates:
            columns = align_replicates(columns, schema.replicates)
        gaps = checked_columns(columns, schema.columns, columns["y"].shape, self.locate)
        if schema.replicates:
            columns = schema.condense(_as_floats(columns))
            gaps = [name for name, column in columns.items() if np.isnan(column).any()]
        y = columns["y"]
        self.layout = layout = Layout(y.shape, self.axis, y.ndim > 1 and y.flags.f_contiguous)
        flat = {
            name: column.reshape(1, 1) if column.size == 1 else layout.flatten(column)
            for name, column in columns.items()
        }
        if not (gaps or schema.replicates) and (pairs := PairedCounts.of(flat, schema.columns)):
            self.readings = pairs
            return
        flat, shape, missing = _as_floats(flat), (layout.slices, layout.length), None
        if gaps and y.size:
            missing = np.zeros(shape, bool)
            for name in gaps:
                missing |= np.isnan(flat[name])
            donor = np.unravel_index(missing.argmin(), shape)
            for name, column in flat.items():
                stand_in = 1.0 if missing[donor] else np.broadcast_to(column, shape)[donor]
                if column.size > 1 or name in gaps:
                    flat[name] = np.where(missing, stand_in, column)
        self.readings = Readings(flat, shape, missing)

    def slice_labels(self) -> SliceLabels | None:
        """What a fit along `axis` must remember of the labels, if there are any."""
        return SliceLabels.of(self.container, self.axis, self.layout.batch_axes)

    def beside(self, name: str, data: Any, widen: bool) -> tuple[Array, "Positions"]:
        """Data lined up with the positions, and positions whose results have any axes it adds."""
        values, container = aligned(name, data, self.container, self.lazy, widen)
        return values, self if container is self.container else self.contained(container)

    def contained(self, container: Container) -> "Positions":
        """These positions, with their results in another container."""
        other = copy.copy(self)
        other.container = container
        return other

    def with_clean(self, x: Any) -> "Positions":
        """These positions, with the user's clean values as the column `x`."""
        clean = self.beside("x", x, widen=False)[0]
        check_broadcasts("x", clean, self.layout.shape)
        check_column("x", clean, REALS, self.container.locate)
        return self.with_column("x", clean.astype(float), self.layout.shape)

    def with_column(self, name: str, values: Array, shape: tuple[int, ...]) -> "Positions":
        """These positions, broadcast to `shape`, with one more column; NaN in it is missing."""
        old, readings = self.layout, self.readings.by_position()
        added = len(shape) - len(old.shape)
        batch_axes = [added + dim for dim in old.batch_axes]
        wider = copy.copy(self)
        wider.layout = layout = Layout(shape, tuple(np.delete(np.arange(len(shape)), batch_axes)))
        if layout.batch_shape != old.batch_shape:
            raise ValueError(f"{name} has shape {values.shape}; give it no more slices than y has")

        def widen(flat: Array) -> Array:
            return layout.flatten(old.restore(np.broadcast_to(flat, readings.shape)))

        columns = {key: widen(column) for key, column in readings.columns.items()}
        columns[name] = layout.flatten(np.nan_to_num(values, posinf=np.inf, neginf=-np.inf))
        missing = layout.flatten(np.isnan(values))
        if readings.missing is not None:
            missing = missing | widen(readings.missing)
        wider.readings = Readings(columns, missing.shape, missing if missing.any() else None)
        if shape != old.shape:
            wider.y = layout.restore(columns["y"])
        return wider

    def flat(
        self,
        rules: Iterable[tuple[slice, Rule]],
        dtype: np.dtype[Any],
        out: Any = None,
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
                return readings.apply(rule, working, _Vet(self, slices, out))
            flat = np.empty(readings.shape, working) if flat is None else flat
            flat[slices] = readings.part(slices).apply(rule, working, _Vet(self, slices, None))
        return np.empty(readings.shape, working) if flat is None else flat

    def apply(
        self, rules: Iterable[tuple[slice, Rule]], dtype: np.dtype[Any], out: Any = None
    ) -> Any:
        """Step 4: applies each rule to its slices. `out` is written only once nothing can fail."""
        if type(self.readings) is MaskedCounts and out is None and self.container.takes_masks:
            flat = self.flat(rules, dtype, masked=True)
            return self.wrap(np.ma.MaskedArray(flat, self.readings.gaps.copy("K")), dtype)
        flat, layout = self.flat(rules, dtype, out), self.layout
        if out is None:
            return self.wrap(flat, dtype)
        if flat.dtype != out.dtype or not np.may_share_memory(flat, out):
            _check_fits(flat, out)
            if isinstance(out, np.ma.MaskedArray):
                out[...] = np.ma.masked_invalid(layout.restore(flat))
            else:
                out[...] = layout.restore(flat)
        return out

    def wrap(self, flat: Array, dtype: np.dtype[Any]) -> Any:
        """A (slices, positions) result in the shape and the container of the readings."""
        return self.container.wrap(self.layout.restore(flat), dtype)

    def check_out(self, out: Any, dtype: np.dtype[Any]) -> None:
        """Refuses an `out` that cannot take estimates of `dtype`."""
        if not isinstance(out, np.ndarray):
            raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
        if out.shape != self.layout.shape:
            raise ValueError(f"out has shape {out.shape}; give one of shape {self.layout.shape}")
        if not out.flags.writeable:
            raise ValueError("out is read-only; give a writable array, or leave it out")
        if out.dtype.kind not in ("f" if dtype.kind == "f" else "biuf"):
            raise TypeError(f"out has dtype {out.dtype}, but the estimates are {dtype}; use that")

    def impossible(self, slices: slice, mask: Array) -> str:
        """Names the first position, among those marked in some slices, that no member allows."""
        full = np.zeros(self.readings.shape, bool)
        full[slices] = mask
        place, index = self.container.locate("y", self.layout.restore(full))
        return (
            f"{place} is {self.y[index]}, which no member of the family allows; "
            "check the reading, or widen the family"
        )


def _as_floats(columns: dict[str, Array]) -> dict[str, Array]:
    return {name: column.astype(float, copy=False) for name, column in columns.items()}


class _Vet:
    """The last look at a rule's results before any position is written."""

    def __init__(self, positions: Positions, slices: slice, out: Any) -> None:
        self.positions, self.slices, self.out = positions, slices, out

    def __call__(self, results: Array, impossible: Any) -> Array | None:
        if math.isnan(least(results)):
            if (mask := impossible()).any():
                raise ValueError(self.positions.impossible(self.slices, mask))
            np.nan_to_num(results, copy=False)
        return None if self.out is None else self._direct_view(results)

    def _direct_view(self, results: Array) -> Array | None:
        """`out` as (slices, positions), if the kernel may write straight into it."""
        out, y = self.out, self.positions.y
        plain = out.dtype.char in "?bBhHiIlLqQfd" and out.dtype.isnative and out.flags.aligned
        if not plain or isinstance(out, np.ma.MaskedArray) or not _fits(results, out.dtype):
            return None
        if out.dtype.kind != "f" and not self.positions.readings.complete:
            return None
        in_step = out.__array_interface__ == y.__array_interface__
        if np.may_share_memory(out, y) and not in_step:
            return None
        view = self.positions.layout.flatten(np.asarray(out))
        return view if np.may_share_memory(view, out) else None


def _fits(results: Array, dtype: np.dtype[Any]) -> bool:
    if dtype.kind == "f":
        return not (np.abs(results) > np.finfo(dtype).max).any()
    return np.array_equal(results.astype(dtype), results)


def _check_fits(results: Array, out: Array) -> None:
    if isinstance(out, np.ma.MaskedArray):
        results = np.nan_to_num(results)
    if not _fits(results, out.dtype):
        raise ValueError(f"out has dtype {out.dtype}, which cannot hold the estimates; use float64")


def complete_columns(columns: Mapping[str, Column], given: Mapping[str, Any]) -> dict[str, Any]:
    """The per-position data, with defaults for what is not given."""
    names = [name for name in columns if name != "y"]
    for name in given:
        if name not in names:
            takes = f"only {', '.join(names)}" if names else "none"
            raise TypeError(f"{name}= is unknown; as per-position data this family takes {takes}")
    complete = {}
    for name in names:
        complete[name] = columns[name].default if given.get(name) is None else given[name]
        if complete[name] is None:
            raise TypeError(f"this family needs {name}=, one number or one for each position")
    return complete


def checked_columns(
    columns: dict[str, Array],
    schema: Mapping[str, Column],
    shape: tuple[int, ...],
    locate: Locate = first_place,
) -> list[str]:
    """Checks shapes and values, and returns the names of the columns with missing ones."""
    for name, column in columns.items():
        check_broadcasts(name, column, shape)
    gaps = [n for n, c in columns.items() if check_column(n, c, schema[n].domain, locate)]
    for name, column in columns.items():
        ceiling = schema[name].ceiling
        if ceiling and "y" in columns and (over := columns["y"] > ceiling(column)).any():
            place, index = locate("y", over)
            raise ValueError(
                f"{place} is {columns['y'][index]}, more than {name}="
                f"{np.broadcast_to(column, shape)[index]} allows there; check both"
            )
    return gaps


def check_broadcasts(name: str, column: Array, shape: tuple[int, ...]) -> None:
    sizes = zip(column.shape[::-1], shape[::-1], strict=False)
    if column.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(
            f"{name} has shape {column.shape}, which does not broadcast to the readings' {shape}; "
            "give one number, or one for each position"
        )


def check_column(name: str, values: Array, domain: Domain, locate: Locate = first_place) -> bool:
    """Refuses values outside the domain, and tells whether any is missing."""
    if not values.size:
        return False
    low, high = values.min().item(), values.max().item()
    fractions = domain.whole and values.dtype.kind == "f"
    if domain.low <= low and high <= domain.high and not fractions:
        return False
    exact = values.astype(float, copy=False) if values.dtype.kind in "fb" else values
    if (outside := domain.excludes(exact)).any():
        place, index = locate(name, outside)
        raise ValueError(
            f"{place} is {values[index]}; each must be {domain.noun}, or NaN where it is missing"
        )
    return low != low


def align_replicates(columns: dict[str, Array], replicates: int) -> dict[str, Array]:
    """Gives per-position data with one entry for each X a last axis, like the readings'."""
    shape = columns["y"].shape
    if shape[-1:] != (replicates,):
        raise ValueError(
            f"y has shape {shape}, but with replicates={replicates} its last axis must hold "
            f"{replicates} readings; pad missing ones with NaN"
        )
    aligned = dict(columns)
    for name, column in columns.items():
        if 0 < column.ndim < len(shape) and column.shape == shape[-1 - column.ndim : -1]:
            if column.size > 1 and column.shape == shape[-column.ndim :]:
                raise ValueError(
                    f"{name} of shape {column.shape} could run along the positions or along the "
                    f"replicates; write {name}[..., None] or {name}[None]"
                )
            aligned[name] = column[..., None]
    return aligned
