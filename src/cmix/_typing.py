"""Names for the types that recur in annotations."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Generator: TypeAlias = "np.random.Generator"  # quoted, since numpy.random is slow to import
