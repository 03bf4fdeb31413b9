"""What a container remembers about an array while cmix works on its values."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cmix._data.containers.plain import split_gaps
from cmix._data.layout import first_place
from cmix._typing import Array


class Axis(NamedTuple):
    """One axis of a labelled array."""

    name: Hashable  # as `axis=` may give it
    size: int
    labels: Any = None  # a pandas Index, if it has one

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

    def wrap(self, result: Any, dtype: np.dtype[Any]) -> Any:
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

    def numbered(self, axis: Any) -> Any:
        """`axis`, with numbers in place of names."""
        if isinstance(axis, tuple | list) and self.axes:
            return tuple(map(self.numbered, axis))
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

    def describe(self, name: str, index: Sequence[int], shape: Sequence[int]) -> str:
        """An entry of an array of `shape`, which broadcasts against this container's axes."""
        labels = [
            f"{axis.title} {axis.label(position)}"
            for axis, position, size in zip(self.axes[::-1], index[::-1], shape[::-1], strict=False)
            if axis.labels is not None and axis.size == size
        ]
        place = f"{name}{list(index)}" if index else name
        return f"{place} ({', '.join(labels[::-1])})" if labels else place

    def _extra_axes(self, result: Any) -> list[Axis] | None:
        """The result's axes in front of the known ones; None if it has stretched a known one."""
        extra = result.ndim - len(self.axes)
        if result.shape[extra:] != tuple(axis.size for axis in self.axes):
            return None
        return [Axis(None, size) for size in result.shape[:extra]]


class Masked(Container):
    """A NumPy masked array."""

    takes_masks = True

    def wrap(self, result: Any, dtype: np.dtype[Any]) -> Any:
        values, missing = split_gaps(result, dtype)
        return np.ma.MaskedArray(
            values, np.zeros(values.shape, bool) if missing is None else missing
        )


class Opened(NamedTuple):
    """An array out of its container."""

    values: Any  # a plain array with NaN for missing, `Packed` bytes, or a Dask array
    dtype: np.dtype[Any]  # as the user holds them
    container: Container
