from cmix._typing import Array

def look_up(
    counts: Array, by_count: Array, by_first: Array, by_total: Array, lengths: Array, best: Array
) -> None: ...
