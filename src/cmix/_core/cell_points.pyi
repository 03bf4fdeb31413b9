from cmix._typing import Array

def points(
    u: Array,
    w: Array,
    counts: Array,
    *,
    centre: float,
    least: float,
    narrowest: float,
    bend: float,
    density: float,
    w_bits: int,
    counted: bool,
    noise: float,
    unit: float,
    kink: float,
) -> Array: ...
