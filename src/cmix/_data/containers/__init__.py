"""The one place where users' containers become plain arrays, and results go back into them."""

import importlib
import sys
from typing import Any, NamedTuple

import numpy as np

from cmix._data.containers.alignment import SliceLabels, align
from cmix._data.containers.base import Container, Masked, Opened
from cmix._data.containers.plain import as_numbers, is_masked_array, joined
from cmix._data.layout import Locate, first_place
from cmix._typing import Array

__all__ = [
    "PLAIN",
    "Container",
    "SliceLabels",
    "Unwrapped",
    "aligned",
    "as_numbers",
    "is_chunked",
    "opened",
    "unwrap",
]

PLAIN = Container()


class Unwrapped(NamedTuple):
    """Readings as a plain array with NaN for missing, and all that was given along with them."""

    y: Array
    dtype: np.dtype[Any]  # of the readings as the user holds them
    per_position: dict[str, Array]
    axis: Any
    container: Container  # of results
    locate: Locate  # names a position of y or of its per-position data


def unwrap(
    y: Any,
    per_position: dict[str, Any],
    axis: Any,
    replicates: bool,
    lazy: bool = False,
    masks: bool = False,
) -> Unwrapped:
    """Takes `y` and its per-position data out of their containers.

    With `replicates`, results lack y's last axis. If `lazy`, Dask arrays are left as they are.
    With `masks`, small counts with gaps come as `Packed` bytes.
    """
    if type(y) is np.ndarray:
        y = as_numbers("y", y)
        columns = per_position and {name: as_numbers(name, c) for name, c in per_position.items()}
        # On short arrays, the time that a named tuple's own constructor takes would show.
        return tuple.__new__(Unwrapped, (y, y.dtype, columns, axis, PLAIN, first_place))
    y, dtype, whole = opened("y", y)
    columns = {name: aligned(name, data, whole, lazy)[0] for name, data in per_position.items()}
    container = whole.keeping(range(y.ndim - 1)) if replicates else whole
    y = y if lazy or (masks and isinstance(y, np.ndarray)) else as_numbers("y", y)
    return Unwrapped(y, dtype, columns, container.numbered(axis), container, whole.locate)


def aligned(
    name: str, data: Any, container: Container, lazy: bool = False, widen: bool = False
) -> tuple[Any, Container]:
    """Values of `data` that broadcast against the positions, and the container of that broadcast.

    Labelled data are matched by label. With `widen`, they may bring axes of their own.
    """
    found = opened(name, data)
    values = found.values if lazy and is_chunked(found.values) else as_numbers(name, found.values)
    if not (container.axes and found.container.axes):
        return values, container
    values, front = align(name, found._replace(values=values), container, widen)
    return values, container.behind(front) if front else container


def opened(name: str, data: Any) -> Opened:
    """Any one array, out of its container. A Dask array stays one."""
    if not isinstance(data, np.ndarray | list | float | int):
        if isinstance(data, Opened):
            return data
        if _is(data, "pandas", "Series") or _is(data, "pandas", "DataFrame"):
            return importlib.import_module(f"{__name__}.frames").opened(name, data)
        if _is(data, "xarray", "DataArray"):
            return importlib.import_module(f"{__name__}.data_arrays").opened(name, data)
        if is_chunked(data):
            return Opened(data, data.dtype, PLAIN)
        if _is(data, "xarray", "Dataset"):
            raise TypeError(f"{name} is a Dataset; give one of its variables")
        if hasattr(type(data), "to_dask_array"):
            raise TypeError(
                f"{name} is a Dask DataFrame or Series; use .to_dask_array(lengths=True)"
            )
    if is_masked_array(data):
        return _unmasked(name, data)
    values = as_numbers(name, data)
    return Opened(values, values.dtype, PLAIN)


def _unmasked(name: str, data: Any) -> Opened:
    if data.dtype.kind == "O" or not np.ma.is_masked(data):
        values = as_numbers(name, data)
        return Opened(values, values.dtype, Masked())
    values = as_numbers(name, data.data)
    order: Any = "F" if values.flags.fnc else "C"
    flat = joined([(values.ravel(order), data.mask.ravel(order))])
    return Opened(flat.reshape(data.shape, order=order), values.dtype, Masked())


def is_chunked(data: Any) -> bool:
    """Whether `data` is a Dask array, or a DataArray that holds one."""
    if "dask.array" not in sys.modules:
        return False
    return _is(data, "dask.array", "Array") or (
        _is(data, "xarray", "DataArray") and bool(data.chunks)
    )


def _is(data: Any, module: str, kind: str) -> bool:
    """isinstance, without an import: nobody holds an object of a module that is not loaded."""
    return isinstance(data, getattr(sys.modules.get(module), kind, ()))
