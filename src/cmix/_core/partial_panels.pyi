from cmix._typing import Array

def integrate_up_to(
    first: Array,
    second: Array,
    x: Array,
    antiderivatives: Array,
    totals: Array,
    means: Array,
    which: Array,
    places: Array,
    slots: Array,
    start: int,
    out: Array,
) -> None: ...
def last_below(
    table: Array, starts: Array, per_tile: int, which: Array, values: Array
) -> Array: ...
def accumulate(sums: Array, starts: Array) -> None: ...
