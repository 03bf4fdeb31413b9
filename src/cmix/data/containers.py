"""The one place where users' containers become plain arrays, and results go back into them."""

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cmix._typing import Array
from cmix.data.layout import first_place

# Takes a result that has NaN where readings were missing, and the dtype that it should end in.
Rewrap = Callable[[Array, np.dtype[Any]], Any]


class Unwrapped(NamedTuple):
    """Readings as a plain array with NaN for missing, and all that was given along with them."""

    y: Array
    dtype: np.dtype[Any]  # of the readings as the user holds them
    per_position: dict[str, Array]
    axis: Any
    rewrap: Rewrap | None


def unwrap(y: Any, per_position: dict[str, Any], axis: Any, replicates: bool) -> Unwrapped:
    """Takes `y` and its per-position data out of their containers.

    With `replicates`, results lack y's last axis.
    """
    columns = {name: as_numbers(name, column) for name, column in per_position.items()}
    plain = as_numbers("y", y)
    if type(y) is not np.ndarray and isinstance(y, np.ma.MaskedArray):
        return Unwrapped(plain, as_numbers("y", y.data[..., :0]).dtype, columns, axis, _mask)
    return Unwrapped(plain, plain.dtype, columns, axis, None)


def _mask(result: Array, dtype: np.dtype[Any]) -> Any:
    missing = np.isnan(result)
    return np.ma.MaskedArray(np.where(missing, 0, result).astype(dtype), missing)


def as_numbers(name: str, data: Any) -> Array:
    """`data` as an aligned, native array of bools, integers, float32 or float64."""
    if type(data) is not np.ndarray:
        data = _as_array(name, data)
    dtype = data.dtype
    if dtype.char in "?bBhHiIlLqQfd":
        if dtype.isnative and data.flags.aligned:
            return data
        return data.astype(dtype.newbyteorder("="))
    if dtype.kind == "f":
        return data.astype(np.float32 if dtype.itemsize < 4 else float)
    if dtype.kind == "O":
        return _from_objects(name, data)
    place = first_place(name, data.imag != 0 if dtype.kind == "c" else np.ones(data.shape))[0]
    kind = {"c": "complex", "U": "text", "S": "text", "T": "text"}.get(dtype.kind, f"a {dtype}")
    raise TypeError(f"{place} is {kind}; convert {name} to real numbers")


def _as_array(name: str, data: Any) -> Array:
    if hasattr(data, "tocsr"):
        raise TypeError(f"{name} is a sparse matrix, whose zeros are readings too; use .toarray()")
    if isinstance(data, np.ma.MaskedArray):
        if not np.ma.is_masked(data):
            return np.asarray(data.data)
        return np.where(data.mask, np.float64("nan"), as_numbers(name, data.filled(0)))
    try:
        return np.asarray(data)
    except ValueError:
        raise ValueError(f"{name} has rows of unequal length; pad them with NaN") from None


def _from_objects(name: str, data: Array) -> Array:
    # pandas' NA is matched by name, so that pandas need not be imported.
    missing = np.vectorize(lambda item: type(item).__name__ in ("NoneType", "NAType"), [bool])(data)
    known = np.vectorize(_is_real, [bool])(data)
    if not (missing | known).all():
        place, index = first_place(name, ~(missing | known))
        raise TypeError(f"{place} is {data[index]!r}; give real numbers, with NaN for missing ones")
    if data.size and not missing.any() and (typed := np.array(data.tolist())).dtype.kind != "O":
        return as_numbers(name, typed)
    return np.where(missing, np.nan, data).astype(float)


def _is_real(item: Any) -> bool:
    return isinstance(item, numbers.Number | np.bool_) and not isinstance(item, complex)
