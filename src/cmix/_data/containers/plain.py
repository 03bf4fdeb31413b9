"""Anything like an array, as a plain array of numbers with NaN for missing."""

import itertools
import numbers
import sys
from collections.abc import Sequence
from typing import TypeGuard

import numpy as np

from cmix._core.elementwise import only_python_numbers
from cmix._data.containers.packed import GAP, Packed, packed
from cmix._data.containers.refusals import check_array_like, not_numbers
from cmix._data.containers.units import Unit, is_instance, pure, split_unit
from cmix._data.layout import Locate, first_place
from cmix._typing import Array, DType, Foreign

_SCALARS = numbers.Number, np.generic, str, bytes
_MISSING = "NoneType", "NAType"  # pandas' NA is matched by name, so that pandas is not imported


def as_numbers(name: str, data: object, locate: Locate = first_place) -> Array:
    """`data` as an aligned, native array of bools, integers, float32 or float64.

    A quantity must be a pure number, such as a percentage.
    """
    if type(data) is np.ndarray and data.dtype.kind != "O":
        return _native(name, data, locate)
    return pure(name, *numbers_and_unit(name, data, locate))


def numbers_and_unit(
    name: str, data: Foreign, locate: Locate = first_place
) -> tuple[Array, Unit | None]:
    """As `as_numbers`, but a quantity's numbers stay in its unit."""
    if isinstance(data, float | int) or (type(data) is np.ndarray and data.dtype.kind != "O"):
        return _native(name, np.asarray(data), locate), None
    if isinstance(data, Packed):
        return with_gaps(np.asarray(data), np.asarray(data) == GAP), None
    if is_instance(data, "xarray", "DataArray") or is_instance(data, "xarray", "Variable"):
        data = data.data
    elif is_instance(data, "pandas", "Series") or is_instance(data, "pandas", "Index"):
        data = data.values  # which, unlike np.asarray, keeps a quantity
    data, unit = split_unit(data)
    values, mask = _values_and_mask(name, data)
    if mask is not None:
        values, under_mask = split_unit(values)
        values, unit = np.asarray(values), unit or under_mask
        if values.dtype.kind in "OUST":  # anything may lie under the mask
            values = np.where(mask, np.array(None), values.astype(object))
    if isinstance(values, Sequence) and not isinstance(values, str | bytes | memoryview):
        values, of_items = _stacked(name, values)
        unit = unit or of_items
    values = np.asarray(values)
    if values.dtype.kind == "O" and _holds_wrapped(values.ravel().tolist(), nested=False):
        flat, of_items = _stacked(name, values.ravel().tolist())
        values, unit = flat.reshape(values.shape + flat.shape[1:]), unit or of_items
    values = _native(name, values, locate)
    return values if mask is None or not mask.any() else with_gaps(values, mask), unit


def is_masked_array(data: object) -> TypeGuard["np.ma.MaskedArray"]:
    """As `numpy.ma.isMaskedArray`, without loading that module."""
    return is_instance(data, "numpy.ma", "MaskedArray")


def _values_and_mask(name: str, data: Foreign) -> tuple[Foreign, Array | None]:
    """Takes apart whatever has gaps that `np.asarray` would fill."""
    if type(data) in (np.ndarray, list, tuple):
        return data, None
    check_array_like(name, data)
    if is_instance(data, "dask.array", "Array"):
        return as_numbers(name, data.compute()), None
    if any(is_instance(data, "pyarrow", kind) for kind in ("Array", "ChunkedArray", "Scalar")):
        return _from_arrow(data), None
    if is_instance(data, "pandas.arrays", "ArrowExtensionArray"):
        return _from_arrow(data.__arrow_array__()), None
    if is_instance(data, "polars", "Series") and data.dtype.is_nested():
        return data.to_list(), None
    if hasattr(data, "__array__"):  # a file's variable or an image may hand over a masked array
        data = np.asanyarray(data)
    if is_instance(data, "astropy.utils.masked", "Masked"):
        return data.unmasked, data.mask
    if is_masked_array(data):
        return data.data, np.ma.getmaskarray(data) if data.dtype.names is None else None
    return data, None


def _from_arrow(data: Foreign) -> object:
    """Arrow's own conversion reads a null in an encoded array as one of the values."""
    pa = sys.modules["pyarrow"]
    if isinstance(data, pa.Scalar):
        return np.nan if data.as_py() is None else data.as_py()
    if pa.types.is_dictionary(data.type):
        data = data.cast(data.type.value_type)
    return data.to_pylist() if data.type.num_fields else data


def _stacked(name: str, items: Sequence[object]) -> tuple[Array, Unit | None]:
    """Nested rows as one array, in the unit of the first that has one."""
    unit = None
    if _holds_wrapped(items, nested=True):
        parts = [numbers_and_unit(name, np.nan if _is_missing(item) else item) for item in items]
        unit = next((own for _, own in parts if own), None)
        items = [_in_unit(name, *part, unit) if unit else part[0] for part in parts]
    try:
        return np.asarray(items), unit
    except ValueError:
        raise ValueError(f"{name} has rows of unequal length; pad them with NaN") from None


def _holds_wrapped(items: Sequence[Foreign], nested: bool) -> bool:
    """Whether any item may carry a mask or a unit, which `np.asarray` would drop."""
    if type(items) is list and only_python_numbers(items):
        return False
    kinds = {kind for kind in set(map(type, items)) if not issubclass(kind, _SCALARS)}
    rows = kinds & {list, tuple}
    signs = ("__array__", "as_py", "__len__") if nested else ("__array__", "as_py")
    if any(hasattr(kind, sign) for kind in kinds - rows - {np.ndarray} for sign in signs):
        return True
    if not (rows and nested):
        return False
    inner = itertools.chain.from_iterable(item for item in items if type(item) in rows)
    return _holds_wrapped(list(inner), nested)


def _in_unit(name: str, values: Array, own: Unit | None, unit: Unit) -> Array:
    if own is None and (unit.name in ("", "dimensionless") or np.isnan(values).all()):
        return values
    converted = None if own is None else own.convert(values, unit.name)
    if converted is None:
        other = "plain numbers" if own is None else own.name
        raise ValueError(f"{name} mixes {unit.name} and {other}; give all of it in one unit")
    return converted


def _native(name: str, data: Array, locate: Locate) -> Array:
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
    raise not_numbers(name, data, bad, locate)


def _from_objects(name: str, data: Array, locate: Locate) -> Array:
    missing = np.vectorize(_is_missing, [bool])(data)
    known = np.vectorize(_is_real, [bool])(data)
    if not (missing | known).all():
        raise not_numbers(name, data, ~(missing | known), locate)
    if data.size and not missing.any() and (typed := np.array(data.tolist())).dtype.kind != "O":
        return as_numbers(name, typed)
    filled = np.where(missing, 0, data)
    if (huge := np.abs(filled) > sys.float_info.max).any():
        raise ValueError(f"{locate(name, huge)[0]} is too large; give finite numbers under 1e308")
    return with_gaps(filled, missing)


def _is_missing(item: object) -> bool:
    return type(item).__name__ in _MISSING


def _is_real(item: object) -> bool:
    return isinstance(item, numbers.Number | np.bool_) and not isinstance(item, complex)


def with_gaps(values: Array, missing: Array) -> Array:
    """A copy of `values` as floats, with NaN where `missing`."""
    filled = np.array(values, float)
    if values.dtype.kind in "iuO" and values.itemsize == 8:  # it must not round down to a count
        filled[values == 2**53 + 1] = 2.0**53 + 2
    np.copyto(filled, np.nan, where=missing)
    return filled


def split_gaps(result: Array, dtype: DType) -> tuple[Array, Array | None]:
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
