"""Counts with one column of small whole numbers beside them, such as trials."""

from collections.abc import Mapping

import numpy as np

from cmix._extremes import greatest
from cmix._typing import Array
from cmix.data.readings import Counts
from cmix.data.summaries import Summary
from cmix.domains import Column

_FEW_POSITIONS = 2**12
_MAX_CODES = 2**20


class PairedCounts(Counts):
    """One sequence of pairs, each coded as one count, so that they are tallied and looked up."""

    every_value_is_a_row = False

    def __init__(self, y: Array, name: str, other: Array, base: int) -> None:
        self.name, self.base = name, base
        codes = np.multiply(other, base, dtype=np.int32, casting="unsafe")
        super().__init__(np.add(codes, y, out=codes, dtype=np.int32, casting="unsafe"), {})

    @classmethod
    def of(cls, columns: Mapping[str, Array], schema: Mapping[str, Column]) -> "Counts | None":
        """Checked, complete columns of shape (1, n) as pairs, if they repeat often enough."""
        y, others = columns["y"], [name for name in columns if name != "y"]
        if len(others) != 1 or len(y) != 1 or y.size < _FEW_POSITIONS:
            return None
        for name, column in columns.items():
            domain = schema[name].domain
            whole = domain.whole or (name != "y" and column.dtype.kind != "f")
            if not whole or domain.low < 0 or column.shape != y.shape:
                return None
        other, base = columns[others[0]], int(greatest(y)) + 1
        if base * (greatest(other) + 1) > min(y.size, _MAX_CODES):
            return None
        return cls(y, others[0], other, base)

    def rows(self, values: Array) -> dict[str, Array]:
        other = np.floor(values / self.base)
        return {"y": values - self.base * other, self.name: other}

    def part(self, slices: slice) -> Counts:
        return self

    def summary(self) -> Summary:
        return self._count()
