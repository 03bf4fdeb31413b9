from typing import Any

from cmix._typing import Array

def log_sum_of_splits(y: Any, peak: Any, shape: Any, odds: Any) -> Array: ...
