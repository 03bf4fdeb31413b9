"""xarray DataArrays, in memory or backed by Dask."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cmix._data.containers.base import Axis, Container, Measured, Opened
from cmix._data.containers.plain import numbers_and_unit
from cmix._data.containers.units import split_unit
from cmix._optional import require
from cmix._typing import Array, DType

if TYPE_CHECKING:
    from xarray import Coordinates, DataArray

xr = require("xarray", "xarray")


@dataclass(frozen=True, eq=False)
class Dimensions(Container):
    """A DataArray. Its encoding is left behind: packing meant for readings would spoil results."""

    axes: tuple[Axis, ...]
    empty: Any = None  # a DataArray with all but the values
    by_name = True

    def wrap(self, result: Array, dtype: DType) -> "DataArray | Array":
        extra = self._extra_axes(result)
        if extra is None:
            return super().wrap(result, dtype)
        like = self._with_front(extra).empty if extra else self.empty
        return like.copy(deep=False, data=result)

    def keeping(self, dims: Sequence[int], per_slice: bool = False) -> Container:
        axes = tuple(self.axes[dim] for dim in dims)
        gone = set(self.empty.dims) - {axis.name for axis in axes}
        coords = self.empty.coords.to_dataset().drop_dims(gone, errors="ignore").coords
        return self._like(axes, coords, {} if per_slice else self.empty.attrs)

    def behind(self, front: Sequence[Axis]) -> Container:
        return self._with_front(front)

    def _with_front(self, front: Sequence[Axis]) -> "Dimensions":
        taken = {*self.empty.dims, *self.empty.coords, *(axis.name for axis in front)}
        spare = (name for k in itertools.count() if (name := f"dim_{k}") not in taken)
        front = [axis._replace(name=next(spare)) if axis.name is None else axis for axis in front]
        labels = {axis.name: (axis.name, axis.labels) for axis in front if axis.labels is not None}
        coords = self.empty.drop_vars(labels, errors="ignore").coords.assign(labels)
        return self._like((*front, *self.axes), coords, self.empty.attrs)

    def _like(
        self, axes: tuple[Axis, ...], coords: "Coordinates", attrs: Mapping[str, object]
    ) -> "Dimensions":
        nothing = np.broadcast_to(False, [axis.size for axis in axes])
        dims = [axis.name for axis in axes]
        empty = xr.DataArray(nothing, dims=dims, name=self.empty.name, attrs=attrs)
        # Assigning the coordinates shares them, where the constructor would copy them.
        return Dimensions(axes, empty.assign_coords(coords))


def opened(name: str, data: "DataArray") -> Measured:
    """The values of a DataArray. If they are a Dask array, they stay one."""
    indexes = data.indexes
    axes = tuple(Axis(dim, size, indexes.get(dim)) for dim, size in data.sizes.items())
    empty = data.copy(deep=False, data=np.broadcast_to(False, data.shape))
    empty.encoding = {}
    container = Dimensions(axes, empty)
    if data.chunks:
        values, unit = split_unit(data.data)
    else:
        values, unit = numbers_and_unit(name, data.data, container.locate)
    return Measured(Opened(values, values.dtype, container), unit)
