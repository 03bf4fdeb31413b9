from collections.abc import Callable

from cmix._typing import Array

MAX_CONTINUOUS: int

def climb(
    evaluate: Callable[[Array, Array], Array],
    starts: Array,
    widest: Array,
    group: int,
    enough: float,
    rounds: int,
) -> tuple[Array, Array, Array, Array, Array]: ...
