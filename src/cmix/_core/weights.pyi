from cmix._typing import Array

def normalise(
    log_weights: Array, weights: Array | None, log_totals: Array, log_prior: Array | None = None
) -> None: ...
