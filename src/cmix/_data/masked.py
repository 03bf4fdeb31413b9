"""Small counts with a mask, which need no detour through floats and NaN."""

import numpy as np

from cmix._core.tally import tally
from cmix._data.containers.packed import GAP, gaps_in
from cmix._data.readings import Counts, Readings
from cmix._typing import Array


class MaskedCounts(Counts):
    """Bytes that are `GAP` where a reading is missing, and at most `high` elsewhere."""

    def __init__(self, counts: Array, high: int, constants: dict[str, Array]) -> None:
        super().__init__(counts, constants)
        lost = tally(counts, GAP, 1)
        self.size, self.total = self.size - lost, self.total - GAP * lost
        self.low, self.high = min(self.low, high), min(self.high, high)
        self.span = self.high - self.low + 1

    @property
    def complete(self) -> bool:
        return False

    def gaps(self) -> Array:
        """A new mask of the missing readings."""
        return gaps_in(self.counts)

    def part(self, slices: slice) -> Readings:
        return MaskedCounts(self.counts[slices], self.high, self.constants)

    def by_position(self) -> Readings:
        y = np.minimum(self.counts, self.high).astype(float, order="C")
        return Readings(self.rows(y), self.shape, self.gaps())
