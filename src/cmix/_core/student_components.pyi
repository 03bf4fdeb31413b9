from cmix._typing import Array

def evaluate(
    statistic: int,
    centres: Array,
    widths: Array,
    totals: Array,
    y: Array,
    se: Array,
    tails: Array,
    fitted: Array,
    x: Array,
) -> Array: ...
