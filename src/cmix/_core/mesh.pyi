from typing import Any

from cmix._typing import Array

def locate(u: Array, v: Array | None, u_axis: Any, v_axis: Any, cells: Array) -> None: ...
def spread(
    u: Array,
    v: Array | None,
    cells: Array,
    slots: Array,
    frames: Array,
    counts: Array,
    moments: Array,
) -> None: ...
def interpolate(
    u: Array,
    v: Array | None,
    cells: Array,
    slots: Array,
    frames: Array,
    polynomials: Array,
    out: Array,
) -> None: ...
