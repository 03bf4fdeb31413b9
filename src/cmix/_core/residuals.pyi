from cmix._typing import Array

def are_overdrawn(
    y: Array, se: Array, means: Array, counts: Array, noise: float, units: Array
) -> Array: ...
