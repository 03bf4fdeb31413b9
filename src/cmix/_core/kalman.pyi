from typing import TypeAlias

from cmix._typing import Array

_Series: TypeAlias = tuple[Array, Array, Array, int, float]

GROUP: int

def begin(rates: Array, order: int) -> Array: ...
def advance(series: _Series, state: Array, start: int, stop: int) -> None: ...
def totals(state: Array) -> tuple[Array, Array]: ...
def smooth(
    series: _Series, state: Array, start: int, stop: int, later: Array, normals: Array | None
) -> Array: ...
