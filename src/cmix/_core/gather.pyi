from cmix._typing import Array

def gather(
    counts: Array, low: int, rules: Array, rule_of_slice: Array | None, out: Array
) -> None: ...
