from cmix._typing import Array

UNSOLVED: int

def exponentiate(log_likelihood: Array) -> None: ...
def share(likelihood: Array, totals: Array, fitted: Array) -> None: ...
def solve(
    likelihood: Array,
    counts: Array,
    masses: Array,
    tol: float,
    leave_out: bool,
    rough_rows: int = 0,
    first_attempt: int = 0,
) -> tuple[Array, Array]: ...
