"""polars Series and DataFrames, and Arrow tables. Columns have names, and rows have no labels."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from cmix._data.containers.base import Axis, Container, Opened
from cmix._data.containers.plain import as_numbers, joined, split_gaps
from cmix._typing import Array, DType, Foreign

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False)
class Table(Container):
    """A table or one of its columns. Results are NumPy arrays, unless it is of `polars`."""

    axes: tuple[Axis, ...]
    polars: bool = False
    name: str = ""

    def wrap(self, result: Array, dtype: DType) -> Foreign:
        if not self.polars or self._extra_axes(result) != []:
            return super().wrap(result, dtype)
        import polars as pl

        if result.ndim == 1:
            return _series(self.name, result, dtype)
        named = zip(self.axes[1].labels.tolist(), result.T, strict=True)
        return pl.DataFrame([_series(name, column, dtype) for name, column in named])

    def keeping(self, dims: Sequence[int], per_slice: bool = False) -> Container:
        axes = tuple(self.axes[dim] for dim in dims)
        return replace(self, axes=axes, polars=self.polars and bool(axes) and not per_slice)

    def behind(self, front: Sequence[Axis]) -> Container:
        return Table((*front, *self.axes))

    def axis_names(self) -> dict[Hashable, int]:
        return dict(zip(("index", "columns"), range(len(self.axes)), strict=False))


def _series(name: str, result: Array, dtype: DType) -> "pl.Series":
    import polars as pl

    values, missing = split_gaps(result, dtype)
    series = pl.Series(name, values)
    gaps = missing is not None and missing.any()
    return series.set(pl.Series(missing), None) if gaps else series


def opened_series(name: str, data: "pl.Series") -> Opened:
    """The values of a polars Series."""
    values = as_numbers(name, data)
    if values.ndim > 1:  # each entry is an array
        return Opened(values, values.dtype, Container())
    return Opened(values, _dtype(data, values), Table((Axis(None, len(data)),), True, data.name))


def opened_table(name: str, data: Foreign, names: Sequence[str], polars: bool) -> Opened:
    """The values of a polars DataFrame, or of an Arrow table or record batch."""
    axes = Axis("row", len(data)), Axis("column", len(names), np.array(names, str))
    table, stored = Table(axes, polars), data.get_columns() if polars else data.columns
    columns = [as_numbers(name, c, table.in_column(j)) for j, c in enumerate(stored)]
    if any(column.ndim > 1 for column in columns):
        raise TypeError(f"{name} has a column of arrays; give each of its cells one number")
    values = joined([(c, None) for c in columns]).T if columns else np.empty((len(data), 0))
    dtypes = set(map(_dtype, stored, columns)) if polars else {c.dtype for c in columns}
    return Opened(values, np.result_type(*dtypes or [float]), table)


def _dtype(series: "pl.Series", values: Array) -> DType:
    """As the user holds the values: gaps have turned whole numbers into floats."""
    gaps = series.dtype.is_integer() and series.has_nulls()
    return series.clear().to_numpy().dtype if gaps else values.dtype
