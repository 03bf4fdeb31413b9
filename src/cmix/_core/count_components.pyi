from cmix._typing import Array

def evaluate(
    statistic: int,
    binomial: bool,
    first: Array,
    second: Array,
    totals: Array,
    y: Array,
    amount: Array,
    fitted: Array,
    levels: Array,
    null: float,
    margin: float,
) -> Array: ...
