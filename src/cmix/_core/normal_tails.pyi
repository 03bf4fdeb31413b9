from numpy.typing import ArrayLike

from cmix._typing import Array

def normal_cdf(z: ArrayLike) -> Array: ...
def add_surveys(
    x: Array, weights: Array, shares: Array, centres: Array, sds: Array, out: Array
) -> None: ...
