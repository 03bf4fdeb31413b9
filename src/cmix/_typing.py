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

# What mypy cannot check, by the reason. These are told apart at run time, without imports.
Foreign: TypeAlias = Any  # a user's data, or a result, in the container of whichever library
Labels: TypeAlias = Any  # a pandas Index or an array; None where an axis has no labels
ScipyObject: TypeAlias = Any  # a distribution, frozen or not, of either style; they share no base
Style: TypeAlias = Any  # the value of one of Matplotlib's keywords

# What formulas get: `theta.name` is a parameter, and `rows.name` a column.
Theta: TypeAlias = SimpleNamespace
Rows: TypeAlias = SimpleNamespace
