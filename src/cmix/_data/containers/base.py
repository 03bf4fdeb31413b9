"""What a container remembers about an array while cmix works on its values."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cmix._data.containers.plain import split_gaps
from cmix._data.containers.units import Unit
from cmix._data.layout import AxisLike, Locate, first_place
from cmix._typing import Array, DType, Foreign, Labels


class Axis(NamedTuple):
    """One axis of a labelled array."""

    name: Hashable  # as `axis=` may give it
    size: int
    labels: Labels = None  # a pandas Index, or an array of a table's column names

    @property
    def title(self) -> str:
        """What a message calls one entry of this axis."""
        return "label" if self.name is None else str(self.name)

    def label(self, position: int) -> str:
        """One label, as it reads in a message."""
        label = self.labels[position : position + 1].tolist()[0]
        return repr(label) if isinstance(label, str) else str(label)


class Container:
    """The way back from plain results to the user's form. This one has nothing to remember."""

    axes: tuple[Axis, ...] = ()  # empty without labels
    takes_masks = False  # whether `wrap` may be given a masked array in place of NaN
    by_name = False  # whether axes are told apart by their names, rather than by their order
    units: Mapping[str, str] = {}  # of y and of `exposure`, if they are quantities

    def with_units(self, units: Mapping[str, str]) -> "Container":
        """This container, for readings in these units."""
        other = copy.copy(self)
        vars(other)["units"] = units
        return other

    def wrap(self, result: Array, dtype: DType) -> Foreign:
        """Contains a result that has NaN where readings were missing, and should end in `dtype`.

        The result may have more axes in front than the container knows.
        """
        return result if result.ndim else result[()]

    def keeping(self, dims: Sequence[int], per_slice: bool = False) -> "Container":
        """The container of some of the axes; `per_slice`, for statistics of whole sequences."""
        return self

    def behind(self, front: Sequence[Axis]) -> "Container":
        """This container with more axes in front."""
        return self

    def axis_names(self) -> dict[Hashable, int]:
        """The names that `axis=` may use."""
        return {axis.name: dim for dim, axis in enumerate(self.axes) if isinstance(axis.name, str)}

    def numbered(self, axis: AxisLike) -> AxisLike:
        """`axis`, with numbers in place of names."""
        if isinstance(axis, tuple | list) and self.axes:
            return tuple(map(self.numbered, axis))  # type: ignore[arg-type]
        if not isinstance(axis, str) or not self.axes:
            return axis
        names = self.axis_names()
        if axis not in names:
            known = ", ".join(map(repr, names))
            raise ValueError(f"axis={axis!r} is no axis of the positions; use one of {known}")
        return names[axis]

    def locate(self, name: str, mask: Array) -> tuple[str, tuple[int, ...]]:
        """As `first_place`, with the position's labels."""
        index = first_place(name, mask)[1]
        return self.describe(name, index, np.shape(mask)), index

    def in_column(self, column: int) -> Locate:
        """`locate`, for one column of a table."""

        def locate(name: str, mask: Array) -> tuple[str, tuple[int, ...]]:
            index = first_place(name, mask)[1]
            return self.describe(name, (index[0], column), [a.size for a in self.axes]), index

        return locate

    def describe(self, name: str, index: Sequence[int], shape: Sequence[int]) -> str:
        """An entry of an array of `shape`, which broadcasts against this container's axes."""
        labels = [
            f"{axis.title} {axis.label(position)}"
            for axis, position, size in zip(self.axes[::-1], index[::-1], shape[::-1], strict=False)
            if axis.labels is not None and axis.size == size
        ]
        place = f"{name}{list(index)}" if index else name
        return f"{place} ({', '.join(labels[::-1])})" if labels else place

    def _extra_axes(self, result: Array) -> list[Axis] | None:
        """The result's axes in front of the known ones; None if it has stretched a known one."""
        extra = result.ndim - len(self.axes)
        if result.shape[extra:] != tuple(axis.size for axis in self.axes):
            return None
        return [Axis(None, size) for size in result.shape[:extra]]


class Masked(Container):
    """A NumPy masked array."""

    takes_masks = True

    def wrap(self, result: Array, dtype: DType) -> "np.ma.MaskedArray":
        values, missing = split_gaps(result, dtype)
        return np.ma.MaskedArray(
            values, np.zeros(values.shape, bool) if missing is None else missing
        )


@dataclass(frozen=True, eq=False)
class Chunk(Container):
    """A part of a larger array, whose positions are named by their place in the whole."""

    whole: tuple[Axis, ...]
    offsets: tuple[int, ...]

    def keeping(self, dims: Sequence[int], per_slice: bool = False) -> Container:
        return Chunk(*(tuple(field[dim] for dim in dims) for field in (self.whole, self.offsets)))  # type: ignore[arg-type]

    def describe(self, name: str, index: Sequence[int], shape: Sequence[int]) -> str:
        if not index:
            return name
        offsets = (0,) * (len(index) - len(self.offsets)) + self.offsets
        whole = Container()
        whole.axes = self.whole
        shifted = [place + offset for place, offset in zip(index, offsets, strict=True)]
        return whole.describe(name, shifted, [axis.size for axis in self.whole])


class Opened(NamedTuple):
    """An array out of its container."""

    values: Foreign  # a plain array with NaN for missing, `Packed` bytes, or a Dask array
    dtype: DType  # as the user holds them
    container: Container


class Measured(NamedTuple):
    """An array out of its container, and its unit if it is a quantity."""

    opened: Opened
    unit: Unit | None = None
