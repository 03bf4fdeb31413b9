"""pandas Series and DataFrames."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cmix._optional import require
from cmix._typing import Array
from cmix.data.containers.base import Axis, Container, Opened
from cmix.data.containers.plain import as_numbers, split_gaps
from cmix.data.layout import Locate

pd = require("pandas", "pandas")

_NULLABLE = {"b": "BooleanArray", "i": "IntegerArray", "u": "IntegerArray", "f": "FloatingArray"}
_NULLABLE_TYPES = {kind: getattr(pd.arrays, name) for kind, name in _NULLABLE.items()}


@dataclass(frozen=True, eq=False)
class Frame(Container):
    """A Series or a DataFrame. `storage` is one for all columns, or one for each."""

    axes: tuple[Axis, ...]
    storage: tuple[str, ...] = ("numpy",)
    name: Hashable = None
    attrs: dict[Hashable, Any] = field(default_factory=dict)

    def wrap(self, result: Any, dtype: np.dtype[Any]) -> Any:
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


_MIXED = ("nullable",)


def opened(name: str, data: Any) -> Opened:
    """The values of a Series or a DataFrame, without a copy where they are one NumPy array."""
    titles = (None,) if data.ndim == 1 else ("row", "column")
    axes = tuple(
        Axis(title if labels.name is None else labels.name, len(labels), labels)
        for title, labels in zip(titles, data.axes, strict=True)
    )
    if data.ndim == 1:
        frame = Frame(axes, (_storage(data.dtype),), data.name, dict(data.attrs))
        return Opened(*_column(name, data.array, frame.locate), frame)
    dtypes = set(data.dtypes)
    uniform = {_storage(dtype) for dtype in dtypes} or {"numpy"}
    storage = tuple(uniform if len(uniform) == 1 else map(_storage, data.dtypes))
    frame = Frame(axes, storage, None, dict(data.attrs))
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        values = as_numbers(name, data.to_numpy(np.result_type(*dtypes or [float])))
        return Opened(values, values.dtype, frame)

    def in_column(j: int) -> Locate:
        def locate(name: str, mask: Array) -> tuple[str, tuple[int, ...]]:
            row = int(np.argmax(mask))
            return frame.describe(name, (row, j), data.shape), (row,)

        return locate

    columns = [_column(name, c.array, in_column(j)) for j, (_, c) in enumerate(data.items())]
    values = np.stack([values for values, _ in columns]).T
    return Opened(values, np.result_type(*{dtype for _, dtype in columns}), frame)


def _storage(dtype: Any) -> str:
    if isinstance(dtype, pd.ArrowDtype):
        return "arrow"
    return "nullable" if getattr(dtype, "na_value", None) is pd.NA else "numpy"


def _column(name: str, array: Any, locate: Locate) -> tuple[Array, np.dtype[Any]]:
    """One column's values, and their dtype if none were missing."""
    if _storage(array.dtype) == "numpy" or array.dtype.kind not in "biuf":
        values = as_numbers(name, np.asarray(array), locate)
        return values, values.dtype
    dtype = array.dtype.numpy_dtype
    gaps = array.__arrow_array__().null_count if _storage(array.dtype) == "arrow" else None
    if array.isna().any() if gaps is None else gaps:
        values = array.to_numpy(float, na_value=np.nan)
    else:
        values = array.to_numpy(dtype)
    return as_numbers(name, values), as_numbers(name, np.empty(0, dtype)).dtype


def _stored(result: Array, dtype: np.dtype[Any], storage: str) -> Any:
    """One column of results, stored as the readings were."""
    if storage == "numpy":
        whole = result.dtype != dtype and not np.isnan(result).any()
        return result.astype(dtype) if whole else result
    values, missing = split_gaps(np.ascontiguousarray(result), dtype)
    if storage == "nullable":
        return _NULLABLE_TYPES[dtype.kind](values, missing)
    arrow = require("pyarrow", "pandas").array(values, mask=missing if missing.any() else None)
    return pd.arrays.ArrowExtensionArray(arrow)
