from numpy.typing import ArrayLike

from cmix._typing import Array

def near_peak(y: ArrayLike, shape: ArrayLike, odds: ArrayLike, dispersion: ArrayLike) -> Array: ...
def log_sum_of_splits(
    y: ArrayLike,
    shape: ArrayLike,
    odds: ArrayLike,
    dispersion: ArrayLike,
    peak: ArrayLike,
    terms: float,
) -> Array: ...
def moment_of_splits(
    y: ArrayLike,
    shape: ArrayLike,
    odds: ArrayLike,
    dispersion: ArrayLike,
    peak: ArrayLike,
    power: int,
    terms: float,
) -> Array: ...
def sum_of_gammas(
    factor: str,
    y: ArrayLike,
    shape: ArrayLike,
    odds: ArrayLike,
    dispersion: ArrayLike,
    peak: ArrayLike,
    z: ArrayLike,
    terms: float,
) -> Array: ...
def log_add(first: ArrayLike, second: ArrayLike) -> Array: ...
