"""The values that a parameter or a column of data may take. All checks of input come from these."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cmix._typing import Array, Real

_LARGEST = float(np.finfo(float).max)
_SMALLEST = math.ulp(0.0)


class Domain(NamedTuple):
    """The numbers in [low, high], or only the whole ones, and what to call one in a message."""

    low: float
    high: float
    noun: str
    whole: bool = False

    def excludes(self, values: Real) -> Array:
        """Where `values` lie outside. NaN means missing, and is not excluded."""
        outside = np.less(values, self.low) | np.greater(values, self.high)
        if self.whole and np.asarray(values).dtype.kind == "f":
            outside |= np.floor(values) < values
        return outside

    def holds_law(self, low: float, high: float) -> bool:
        """Whether a law with a density on (low, high) stays inside."""
        low, high = max(math.nextafter(low, high), -_LARGEST), min(high, _LARGEST)
        return not self.whole and self.low <= low and high <= self.high


REALS = Domain(-_LARGEST, _LARGEST, "a finite number")
NON_NEGATIVE = Domain(0, _LARGEST, "a finite number ≥ 0")
POSITIVE = Domain(_SMALLEST, _LARGEST, "a finite number > 0")
NON_NEGATIVE_OR_INFINITE = Domain(0, math.inf, "a number ≥ 0")
PROBABILITIES = Domain(0, 1, "a number from 0 to 1")
COUNTS = Domain(0, 2**53, "a whole count from 0 to 2^53", whole=True)


def letters(size: int) -> Domain:
    """The letters 0, 1, … size − 1."""
    return Domain(0, size - 1, f"a whole letter from 0 to {size - 1}", whole=True)


class Column(NamedTuple):
    """The reading `y`, or one kind of per-position data.

    Attributes:
        domain: The values allowed.
        default: The value when the user gives none; None makes the column required.
        ceiling: Maps this column's values to the greatest reading that they allow. It must not
            fall as they grow.
        describes: A column beside whose missing values this one may hold anything.
    """

    domain: Domain
    default: float | None = None
    ceiling: Callable[[Array], Array] | None = None
    describes: str | None = None
