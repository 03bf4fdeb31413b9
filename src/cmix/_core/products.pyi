from cmix._typing import Array

NODES: int
MOST_LANES: int

def add_panels(
    first: Array,
    second: Array,
    x: Array,
    noise: Array,
    rule: Array,
    starts: Array,
    edges: Array,
    state: Array,
) -> tuple[Array, Array, Array]: ...
