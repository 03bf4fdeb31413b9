from numpy.typing import ArrayLike

from cmix._typing import Array

def reals(name: str, values: ArrayLike) -> Array: ...
