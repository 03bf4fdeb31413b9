from cmix._typing import Array

def evaluate(
    statistic: int,
    shapes: Array,
    means: Array,
    totals: Array,
    y: Array,
    exposure: Array,
    background: Array,
    dispersion: Array,
    fitted: Array,
    levels: Array,
    null: float,
    splits: float,
) -> Array: ...
