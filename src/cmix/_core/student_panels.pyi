from cmix._typing import Array

def evaluate(
    statistic: int,
    centres: Array,
    widths: Array,
    totals: Array,
    y: Array,
    width: Array,
    tails: Array,
    fitted: bool,
    x: float,
    tol: float,
) -> Array: ...
