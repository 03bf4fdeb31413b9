"""pandas Series and DataFrames."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from cmix._data.containers.base import Axis, Container, Measured, Opened
from cmix._data.containers.packed import any_set, clear_bits
from cmix._data.containers.plain import as_numbers, joined, numbers_and_unit, split_gaps
from cmix._data.containers.units import Unit
from cmix._data.layout import Locate
from cmix._optional import require
from cmix._typing import Array, DType, Foreign

if TYPE_CHECKING:
    from pandas import DataFrame, Series
    from pandas.api.extensions import ExtensionArray

pd = require("pandas", "pandas")

_NULLABLE = {"b": "BooleanArray", "i": "IntegerArray", "u": "IntegerArray", "f": "FloatingArray"}
_NULLABLE_TYPES = {kind: getattr(pd.arrays, name) for kind, name in _NULLABLE.items()}
_MIXED = ("nullable",)  # the storage of a result that stems from columns of several kinds
_TALL = 2**14  # rows from which columns are worth taking one by one


@dataclass(frozen=True, eq=False)
class Frame(Container):
    """A Series or a DataFrame. `storage` is one for all columns, or one for each."""

    axes: tuple[Axis, ...]
    storage: tuple[str, ...] = ("numpy",)
    name: Hashable = None
    attrs: dict[Hashable, object] = field(default_factory=dict)
    takes_masks = True

    def wrap(self, result: Array, dtype: DType) -> Foreign:
        extra = self._extra_axes(result)
        if extra is None or result.ndim not in (1, 2):
            return super().wrap(result, dtype)
        index, *columns = (axis.labels for axis in (*extra, *self.axes))
        if not columns:
            values = _stored(result, dtype, self.storage[0])
            wrapped = pd.Series(values, index, name=self.name, copy=False)
        elif self.storage == ("numpy",) or len(self.axes) == 1:
            wrapped = pd.DataFrame(result, index, columns[0], copy=False)
        else:
            storage = np.broadcast_to(self.storage, result.shape[1])
            arrays = {j: _stored(result[:, j], dtype, kind) for j, kind in enumerate(storage)}
            wrapped = pd.DataFrame(arrays, index, copy=False)
            wrapped.columns = columns[0]
        wrapped.attrs = self.attrs
        return wrapped

    def keeping(self, dims: Sequence[int], per_slice: bool = False) -> Container:
        axes = tuple(self.axes[dim] for dim in dims)
        if per_slice:
            return Frame(axes)
        return replace(self, axes=axes, storage=self.storage if len(self.storage) == 1 else _MIXED)

    def behind(self, front: Sequence[Axis]) -> Container:
        return Frame((*front, *self.axes), attrs=self.attrs)

    def axis_names(self) -> dict[Hashable, int]:
        own = dict(zip(("index", "columns"), range(len(self.axes)), strict=False))
        return {
            axis.labels.name: dim for dim, axis in enumerate(self.axes) if axis.labels.name
        } | own


def opened(name: str, data: "Series | DataFrame") -> Measured:
    """The values of a Series or a DataFrame, without a copy where they are one NumPy array."""
    titles = (None,) if data.ndim == 1 else ("row", "column")
    axes = tuple(
        Axis(title if labels.name is None else labels.name, len(labels), labels)
        for title, labels in zip(titles, data.axes, strict=True)
    )
    if data.ndim == 1:
        frame = Frame(axes, (_storage(data.dtype),), data.name, dict(data.attrs))
        values, mask, unit = _column(name, data, frame.locate)
        whole = values if mask is None else joined([(values, mask)])[0]
        return Measured(Opened(whole, values.dtype, frame), unit)
    dtypes = set(data.dtypes)
    uniform = {_storage(dtype) for dtype in dtypes} or {"numpy"}
    storage = tuple(uniform if len(uniform) == 1 else map(_storage, data.dtypes))
    frame = Frame(axes, storage, None, dict(data.attrs))
    plain = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
    plain = plain and all(type(b.values) is np.ndarray for b in data._mgr.blocks)  # no quantity
    if plain and (len(data) < _TALL or not dtypes or _is_one_array(data)):
        values = as_numbers(name, data.to_numpy(np.result_type(*dtypes or [float])))
        return Measured(Opened(values, values.dtype, frame))
    columns = [_column(name, c, frame.in_column(j)) for j, (_, c) in enumerate(data.items())]
    if len(units := {unit.name if unit else "plain numbers" for _, _, unit in columns}) > 1:
        mixed = " and ".join(sorted(units))
        raise ValueError(f"{name} mixes {mixed}; give all of its columns in one unit")
    values = joined([column[:2] for column in columns]).T
    dtype = np.result_type(*{column[0].dtype for column in columns})
    return Measured(Opened(values, dtype, frame), columns[0][2])


def _storage(dtype: object) -> str:
    if isinstance(dtype, pd.ArrowDtype):
        return "arrow"
    nullable = getattr(dtype, "na_value", None) is pd.NA and hasattr(dtype, "numpy_dtype")
    return "nullable" if nullable else "numpy"


def _is_one_array(data: "DataFrame") -> bool:
    """Whether a DataFrame's values can be had without a copy."""
    return bool(data._mgr.is_single_block)  # the public ways take far longer


def _column(name: str, series: "Series", locate: Locate) -> tuple[Array, Array | None, Unit | None]:
    """One column's values, its mask if some are NA, and its unit."""
    storage = _storage(series.dtype)
    if storage == "numpy" or series.dtype.kind not in "biuf":
        values, unit = numbers_and_unit(name, series, locate)
        return values, None, unit
    return *_values_and_mask(name, series.array, storage), None


def _values_and_mask(
    name: str, array: "ExtensionArray", storage: str
) -> tuple[Array, Array | None]:
    """Of a nullable or an Arrow column. Anything may lie under the mask."""
    if storage == "nullable":  # pandas has no public way to these without a copy
        return as_numbers(name, array._data), array._mask if any_set(array._mask) else None
    dtype, chunks = array.dtype.numpy_dtype, array.__arrow_array__()
    if not chunks.null_count:
        return as_numbers(name, array.to_numpy(dtype)), None
    if dtype.kind == "b":
        return array.to_numpy(dtype, na_value=False), array.isna()
    whole = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    valid, values = whole.buffers()
    start, end = whole.offset, whole.offset + len(whole)
    mask = clear_bits(np.frombuffer(valid, np.uint8)[start // 8 : (end + 7) // 8])[start % 8 :]
    return as_numbers(name, np.frombuffer(values, dtype, end)[start:]), mask[: len(whole)]


def _stored(result: Array, dtype: DType, storage: str) -> "Array | ExtensionArray":
    """One column of results, stored as the readings were."""
    if storage == "numpy":  # which can be masked only beside other columns that have gaps
        result = np.asarray(result)
        whole = result.dtype != dtype and not np.isnan(result).any()
        return result.astype(dtype) if whole else result
    values, missing = split_gaps(result, dtype)
    values = np.ascontiguousarray(values)
    if storage == "nullable":
        missing = np.zeros(len(values), bool) if missing is None else np.ascontiguousarray(missing)
        return _NULLABLE_TYPES[dtype.kind](values, missing)
    pa = require("pyarrow", "pandas")
    whole = pa.array(values)
    if missing is not None and missing.any():
        valid = pa.py_buffer(~np.packbits(missing, bitorder="little"))
        whole = pa.Array.from_buffers(whole.type, len(whole), [valid, whole.buffers()[1]])
    return pd.arrays.ArrowExtensionArray(whole)
