from cmix._typing import Array

def anchor(
    y: Array, sds: Array, counts: Array, centre: float, sparse: bool, out: Array
) -> None: ...
