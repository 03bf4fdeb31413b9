from cmix._typing import Array

def evaluate(
    statistic: int,
    centres: Array,
    widths: Array,
    totals: Array,
    y: Array,
    se: Array,
    noise: float,
    fitted: Array,
    x: Array,
    single: bool,
) -> Array: ...
