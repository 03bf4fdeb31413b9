"""The one place where users' containers become plain arrays, and results go back into them."""

import importlib
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Literal, NamedTuple

import numpy as np

from cmix._data.containers.alignment import SliceLabels, align
from cmix._data.containers.base import Container, Masked, Measured, Opened
from cmix._data.containers.plain import as_numbers, is_masked_array, joined, numbers_and_unit
from cmix._data.containers.units import is_instance, on_scale, pure, split_unit
from cmix._data.layout import AxisLike, Locate, first_place
from cmix._typing import Array, DType, Foreign

__all__ = [
    "PLAIN",
    "Container",
    "SliceLabels",
    "Unwrapped",
    "aligned",
    "as_numbers",
    "is_chunked",
    "measured",
    "opened",
    "unwrap",
]

PLAIN = Container()


class Unwrapped(NamedTuple):
    """Readings as a plain array with NaN for missing, and all that was given along with them."""

    y: Array
    dtype: DType  # of the readings as the user holds them
    per_position: dict[str, Array]
    axis: AxisLike
    container: Container  # of results
    locate: Locate  # names a position of y or of its per-position data


def unwrap(
    y: Foreign,
    per_position: Mapping[str, object],
    axis: AxisLike,
    replicates: bool,
    lazy: bool = False,
    masks: bool = False,
) -> Unwrapped:
    """Takes `y` and its per-position data out of their containers.

    With `replicates`, results lack y's last axis. If `lazy`, Dask arrays are left as they are.
    With `masks`, small counts with gaps come as `Packed` bytes.
    """
    if type(y) is np.ndarray and y.dtype.kind != "O" and all(map(_is_bare, per_position.values())):
        y = as_numbers("y", y)
        columns = {name: as_numbers(name, c) for name, c in per_position.items()}
        # On short arrays, the time that a named tuple's own constructor takes would show.
        return tuple.__new__(Unwrapped, (y, y.dtype, columns, axis, PLAIN, first_place))
    (y, dtype, whole), unit = measured("y", y)
    units = {"y": unit.name} if unit else {}
    if "exposure" in per_position:
        exposure = measured("exposure", per_position["exposure"])
        if exposure.unit and not exposure.unit.is_ratio:  # then rates are per that unit
            units["exposure"], exposure = exposure.unit.name, Measured(exposure.opened)
        per_position = {**per_position, "exposure": exposure}
    whole = whole.with_units(units) if units else whole
    columns = {name: aligned(name, data, whole, lazy)[0] for name, data in per_position.items()}
    container = whole.keeping(range(y.ndim - 1)) if replicates else whole
    container = container.with_units(units) if units else container
    y = y if lazy or (masks and isinstance(y, np.ndarray)) else as_numbers("y", y)
    return Unwrapped(y, dtype, columns, container.numbered(axis), container, whole.locate)


def _is_bare(data: object) -> bool:
    return type(data) in (float, int) or (type(data) is np.ndarray and data.dtype.kind != "O")


def aligned(
    name: str, data: object, container: Container, lazy: bool = False, widen: bool = False
) -> tuple[Foreign, Container]:
    """Values of `data` that broadcast against the positions, and the container of that broadcast.

    Labelled data are matched by label; with `widen`, they may bring axes of their own.
    Quantities are converted.
    """
    found, unit = measured(name, data)
    values = found.values if lazy and is_chunked(found.values) else as_numbers(name, found.values)
    values = on_scale(name, values, unit, container.units)
    if not (container.axes and found.container.axes):
        return values, container
    values, front = align(name, found._replace(values=values), container, widen)
    return values, container.behind(front) if front else container


def opened(name: str, data: object) -> Opened:
    """Any one array of plain numbers, out of its container. A Dask array stays one."""
    found, unit = measured(name, data)
    if unit is None:
        return found
    values = pure(name, as_numbers(name, found.values), unit)
    return Opened(values, values.dtype, found.container)


def measured(name: str, data: Foreign) -> Measured:
    """As `opened`, but a quantity's numbers stay in its unit."""
    if not isinstance(data, np.ndarray | list | float | int):
        if isinstance(data, Measured):
            return data
        if isinstance(data, Opened):
            return Measured(data)
        if is_instance(data, "pandas", "Series") or is_instance(data, "pandas", "DataFrame"):
            return _module("frames").opened(name, data)
        if is_instance(data, "xarray", "DataArray"):
            return _module("data_arrays").opened(name, data)
        if is_instance(data, "polars", "Series"):
            return Measured(_module("tables").opened_series(name, data))
        if is_instance(data, "polars", "DataFrame"):
            return Measured(_module("tables").opened_table(name, data, data.columns, True))
        if is_instance(data, "pyarrow", "Table") or is_instance(data, "pyarrow", "RecordBatch"):
            return Measured(_module("tables").opened_table(name, data, data.column_names, False))
        if is_chunked(data):
            data, unit = split_unit(data)
            return Measured(Opened(data, data.dtype, PLAIN), unit)
    masked = is_masked_array(data)
    if not (masked and data.dtype.kind in "biuf" and np.ma.is_masked(data)):
        values, unit = numbers_and_unit(name, data)
        return Measured(Opened(values, values.dtype, Masked() if masked else PLAIN), unit)
    values = as_numbers(name, np.asarray(data))
    order: Literal["C", "F"] = "F" if values.flags.fnc else "C"
    flat = joined([(values.ravel(order), data.mask.ravel(order))])
    found = Opened(flat.reshape(data.shape, order=order), values.dtype, Masked())
    return Measured(found, split_unit(data)[1] or split_unit(data.data)[1])


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


def is_chunked(data: Foreign) -> bool:
    """Whether `data` is a Dask array, or a DataArray or a quantity that holds one."""
    if "dask.array" not in sys.modules:
        return False
    if is_instance(data, "xarray", "DataArray"):
        return bool(data.chunks)
    return is_instance(split_unit(data)[0], "dask.array", "Array")
