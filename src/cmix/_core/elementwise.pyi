from typing import Any

from cmix._typing import Array

def reals(name: str, values: Any) -> Array: ...
