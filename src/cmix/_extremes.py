"""An array's least and greatest entry, as a Python number; NaN if it holds one.

`min()` and `max()` take five times as long on the tiny arrays that a short call is made of.
"""

from typing import Any

from cmix._typing import Array


def least(array: Array) -> Any:
    return array.item(array.argmin())


def greatest(array: Array) -> Any:
    return array.item(array.argmax())
