from cmix._typing import Array

def search(
    sizes: Array,
    means: Array,
    inner: tuple[float, float, float, float],
    outer: tuple[float, float, float, float],
    tol: float,
    limit: int,
) -> tuple[int, Array | None, Array]: ...
