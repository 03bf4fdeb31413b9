"""Anything like an array, as a plain array of numbers with NaN for missing."""

import numbers
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from cmix._data.containers.packed import GAP, Packed, packed
from cmix._data.layout import Locate, first_place
from cmix._typing import Array

_ROWS = list | tuple | np.ndarray


def as_numbers(name: str, data: Any, locate: Locate = first_place) -> Array:
    """`data` as an aligned, native array of bools, integers, float32 or float64."""
    if type(data) is not np.ndarray:
        data = _as_array(name, data, locate)
    dtype = data.dtype
    if dtype.char in "?bBhHiIlLqQfd":
        if dtype.isnative and data.flags.aligned:
            return data
        return data.astype(dtype.newbyteorder("="))
    if dtype.kind == "f":
        return data.astype(np.float32 if dtype.itemsize < 4 else float)
    if dtype.kind == "O":
        return _from_objects(name, data, locate)
    bad = data.imag != 0 if dtype.kind == "c" else np.ones(data.shape, bool)
    place = locate(name, bad)[0] if data.size else name
    kind = {"c": "complex", "U": "text", "S": "text", "T": "text"}.get(dtype.kind, f"a {dtype}")
    raise TypeError(f"{place} is {kind}; convert {name} to real numbers")


def is_masked_array(data: Any) -> bool:
    """As `numpy.ma.isMaskedArray`, without loading that module."""
    return "numpy.ma" in sys.modules and np.ma.isMaskedArray(data)


def _as_array(name: str, data: Any, locate: Locate) -> Array:
    if isinstance(data, Packed):
        return with_gaps(np.asarray(data), np.asarray(data) == GAP)
    if data is None:
        raise TypeError(f"{name} is None; give numbers, with NaN for missing ones")
    if hasattr(data, "tocsr"):
        raise TypeError(f"{name} is a sparse matrix, whose zeros are readings too; use .toarray()")
    if is_masked_array(data):
        if not np.ma.is_masked(data):
            return np.asarray(data.data)
        # Anything may lie under the mask of an array of objects.
        values = data.filled(0) if data.dtype.kind == "O" else data.data
        return with_gaps(as_numbers(name, values, locate), data.mask)
    if isinstance(data, list | tuple) and _holds_masks(data):
        data = [as_numbers(name, row) for row in data]
    try:
        return np.asarray(data)
    except ValueError:
        raise ValueError(f"{name} has rows of unequal length; pad them with NaN") from None


def _holds_masks(rows: Sequence[Any]) -> bool:
    """Whether there is a masked array among nested rows. `np.asarray` would drop its mask."""
    if "numpy.ma" not in sys.modules or not rows or not isinstance(rows[0], _ROWS):
        return False
    kinds = set(map(type, rows))
    if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
        return True
    nested = isinstance(rows[0], list | tuple) and rows[0] and isinstance(rows[0][0], _ROWS)
    return bool(nested) and any(_holds_masks(row) for row in rows if isinstance(row, list | tuple))


def _from_objects(name: str, data: Array, locate: Locate) -> Array:
    # pandas' NA is matched by name, so that pandas need not be imported.
    missing = np.vectorize(lambda item: type(item).__name__ in ("NoneType", "NAType"), [bool])(data)
    known = np.vectorize(_is_real, [bool])(data)
    if not (missing | known).all():
        place, index = locate(name, ~(missing | known))
        raise TypeError(f"{place} is {data[index]!r}; give real numbers, with NaN for missing ones")
    if data.size and not missing.any() and (typed := np.array(data.tolist())).dtype.kind != "O":
        return as_numbers(name, typed)
    filled = np.where(missing, 0, data)
    if (huge := np.abs(filled) > sys.float_info.max).any():
        raise ValueError(f"{locate(name, huge)[0]} is too large; give finite numbers under 1e308")
    return with_gaps(filled, missing)


def _is_real(item: Any) -> bool:
    return isinstance(item, numbers.Number | np.bool_) and not isinstance(item, complex)


def with_gaps(values: Array, missing: Any) -> Array:
    """A copy of `values` as floats, with NaN where `missing`."""
    filled = np.array(values, float)
    if values.dtype.kind in "iuO" and values.itemsize == 8:  # it must not round down to a count
        filled[values == 2**53 + 1] = 2.0**53 + 2
    np.copyto(filled, np.nan, where=missing)
    return filled


def split_gaps(result: Array, dtype: np.dtype[Any]) -> tuple[Array, Array | None]:
    """The inverse of `with_gaps`: values of `dtype`, and where they are missing, if they can be."""
    if isinstance(result, np.ma.MaskedArray):
        return result.data, np.ma.getmaskarray(result)
    if result.dtype.kind != "f":
        return result, None
    missing = np.isnan(result)
    if dtype.kind == "f":
        return result.astype(dtype, copy=False), missing
    values = np.zeros_like(result, dtype)
    np.copyto(values, result, "unsafe", ~missing)
    return values, missing


def joined(vectors: Sequence[tuple[Array, Array | None]]) -> Array:
    """Vectors of one length, each with a mask or None, as the rows of one array.

    Small counts become bytes, which costs less than reading them twice would. Anything else has
    NaN for missing.
    """
    if (small := packed(vectors)) is not None:
        return small
    rows = [values if mask is None else with_gaps(values, mask) for values, mask in vectors]
    return np.stack(rows) if len(rows) > 1 else rows[0][None]
