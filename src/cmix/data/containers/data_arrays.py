"""xarray DataArrays, in memory or backed by Dask."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cmix._optional import require
from cmix.data.containers.base import Axis, Container, Opened
from cmix.data.containers.plain import as_numbers

xr = require("xarray", "xarray")


@dataclass(frozen=True, eq=False)
class Dimensions(Container):
    """A DataArray. Its encoding is left behind: packing meant for readings would spoil results."""

    axes: tuple[Axis, ...]
    coords: Any = None
    name: Hashable = None
    attrs: dict[Hashable, Any] = field(default_factory=dict)
    by_name = True

    def wrap(self, result: Any, dtype: np.dtype[Any]) -> Any:
        extra = self._extra_axes(result)
        if extra is None:
            return super().wrap(result, dtype)
        dims = [axis.name for axis in self.axes]
        spare = (f"dim_{k}" for k in range(result.ndim + len(self.coords)))
        front = [dim for dim in spare if dim not in (*dims, *self.coords)][: len(extra)]
        # Assigning the coordinates shares them, where the constructor would copy them.
        bare = xr.DataArray(result, dims=front + dims, attrs=self.attrs)
        bare.name = self.name
        return bare.assign_coords(self.coords)

    def keeping(self, dims: Sequence[int], per_slice: bool = False) -> Container:
        axes = tuple(self.axes[dim] for dim in dims)
        gone = set(self.coords.dims) - {axis.name for axis in axes}
        coords = self.coords.to_dataset().drop_dims(gone).coords
        return replace(self, axes=axes, coords=coords, attrs={} if per_slice else self.attrs)

    def behind(self, front: Sequence[Axis]) -> Container:
        labels = {axis.name: axis.labels for axis in front if axis.labels is not None}
        coords = self.coords.to_dataset().drop_vars(labels, errors="ignore").assign_coords(labels)
        return replace(self, axes=(*front, *self.axes), coords=coords.coords)


def opened(name: str, data: Any) -> Opened:
    """The values of a DataArray. If they are a Dask array, they stay one."""
    indexes = data.indexes
    axes = tuple(Axis(dim, size, indexes.get(dim)) for dim, size in data.sizes.items())
    container = Dimensions(axes, data.coords.to_dataset().coords, data.name, dict(data.attrs))
    values = data.data if data.chunks else as_numbers(name, data.data, container.locate)
    return Opened(values, values.dtype, container)
