"""Names for the types that recur in annotations."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[np.generic]
Generator: TypeAlias = "np.random.Generator"  # quoted, since numpy.random is slow to import
Shape: TypeAlias = tuple[int, ...]
Real: TypeAlias = Array | float  # broadcasts against the other arguments
Named: TypeAlias = Mapping[str, Array]  # arrays by the name of a parameter or of a column

# What formulas get: `theta.name` is a parameter, and `rows.name` a column.
Theta: TypeAlias = SimpleNamespace
Rows: TypeAlias = SimpleNamespace
