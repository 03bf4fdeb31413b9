from cmix._typing import Array

GROUP: int

def build(logs: Array, leaves: Array, which: Array) -> tuple[Array, Array]: ...
def advance(matrices: Array, codes: Array, state: Array) -> None: ...
def smooth(
    matrices: Array,
    codes: Array,
    state: Array,
    backward: Array,
    uniforms: Array | None,
    weights: Array | None,
) -> Array: ...
