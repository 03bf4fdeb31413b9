from cmix._typing import Array

def sample(
    columns: list[Array], centres: list[float], floors: list[float], step: int, first: int
) -> tuple[Array, Array]: ...
