"""Arranging an array as (slices, positions), and back."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import SupportsIndex, TypeAlias

import numpy as np

from cmix._typing import Array

AxisLike: TypeAlias = SupportsIndex | str | tuple[SupportsIndex | str, ...] | None
Locate = Callable[[str, Array], tuple[str, tuple[int, ...]]]  # like `first_place`


class Layout:
    """How the positions of an array of `shape` fall into slices along `axis`."""

    __slots__ = ("batch_shape", "length", "order", "shape", "slices")

    def __init__(self, shape: tuple[int, ...], axis: AxisLike, fortran: bool = False) -> None:
        self.shape = shape
        self.batch_shape: tuple[int, ...] = ()
        self.order: tuple[int, ...] | None = None
        if axis is not None:
            along = _axes(axis, len(shape))
            others = tuple(dim for dim in range(len(shape)) if dim not in along)
            self.order, self.batch_shape = others + along, tuple(shape[dim] for dim in others)
            self.length = math.prod(shape[dim] for dim in along)
        else:
            self.length = math.prod(shape)
            if fortran:
                self.order = tuple(range(len(shape)))[::-1]
        self.slices = math.prod(self.batch_shape)

    @property
    def batch_axes(self) -> tuple[int, ...]:
        """The axes that tell slices apart."""
        return (self.order or ())[: len(self.batch_shape)]

    def flatten(self, array: Array) -> Array:
        """An array that broadcasts to `shape`, as (slices, positions); a view where possible."""
        if array.shape != self.shape:
            array = np.broadcast_to(array, self.shape)
        if self.order is not None:
            array = array.transpose(self.order)
        return array.reshape(self.slices, self.length)

    def restore(self, flat: Array) -> Array:
        """The inverse of `flatten`. Any axes before (slices, positions) stay in front."""
        front = flat.shape[:-2]
        if self.order is None:
            return flat.reshape(front + self.shape)
        arranged = flat.reshape(front + tuple(self.shape[dim] for dim in self.order))
        return arranged.transpose(*range(len(front)), *(len(front) + np.argsort(self.order)))


def _axes(axis: AxisLike, dimensions: int) -> tuple[int, ...]:
    try:
        axes = tuple(map(operator.index, axis if isinstance(axis, tuple) else (axis,)))  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"axis must be None, an integer or a tuple of them, not {axis!r}") from None
    return np.lib.array_utils.normalize_axis_tuple(axes, dimensions, "axis")


def first_place(name: str, mask: Array) -> tuple[str, tuple[int, ...]]:
    """The first position where `mask` is set, as it reads in a message and as an index."""
    index = tuple(map(int, np.unravel_index(np.argmax(mask), np.shape(mask))))
    return f"{name}{list(index)}" if index else name, index


def sample_shape(size: SupportsIndex | Iterable[SupportsIndex]) -> tuple[int, ...]:
    """Checks a number of draws, or a shape."""
    try:
        shape = tuple(map(operator.index, size if np.iterable(size) else (size,)))
    except TypeError:
        raise TypeError(f"size must be a whole number or a tuple of them, not {size!r}") from None
    if min(shape, default=0) < 0:
        raise ValueError(f"size must not be negative, but is {size!r}")
    return shape
