"""An array's least and greatest entry, and all else that one pass over it tells.

`min()` and `max()` take five times as long on the tiny arrays that a short call is made of.
"""

from typing import Any, NamedTuple

from cmix._core import extent as kernels
from cmix._typing import Array


def least(array: Array) -> Any:
    """A Python number of the array's kind; NaN if the array holds one."""
    return array.item(array.argmin())


def greatest(array: Array) -> Any:
    """A Python number of the array's kind; NaN if the array holds one."""
    return array.item(array.argmax())


class Extent(NamedTuple):
    """What one pass finds. NaN is left out of the first three, and makes the sums NaN."""

    low: float
    high: float
    whole: bool
    total: float
    squares: float

    @property
    def gaps(self) -> bool:
        """Whether there is a NaN."""
        return self.squares != self.squares


def extent(array: Array) -> Extent:
    """The extent of the array's numbers, rounded to float64. Long arrays are read by threads."""
    dtype = array.dtype
    if not (dtype.char in "d?bBhHiIlLqQf" and dtype.isnative and array.flags.aligned):
        array = array.astype(float)
    return Extent(*kernels.extent(array if array.ndim == 1 else array.reshape(-1, order="A")))
