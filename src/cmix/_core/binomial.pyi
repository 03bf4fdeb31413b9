from cmix._typing import Array

def add_binomial_mixture(
    trials: Array, shares: Array, weights: Array, firsts: Array | None, table: Array
) -> None: ...
