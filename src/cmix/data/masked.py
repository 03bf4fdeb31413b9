"""Small counts with a mask, which need no detour through floats and NaN."""

from typing import Any

import numpy as np

from cmix._typing import Array
from cmix.data.readings import Counts, Readings


class MaskedCounts(Counts):
    """Bytes below 255, which are 0 where `gaps` is set."""

    def __init__(self, counts: Array, gaps: Array, constants: dict[str, Array]) -> None:
        super().__init__(counts, constants)
        self.gaps = gaps
        # Counting a whole vector at once is far quicker than along an axis.
        lost: Any = [[*map(np.count_nonzero, gaps)]] if len(gaps) <= 256 else gaps.sum(axis=1)
        self.size = self.size - np.reshape(lost, (-1, 1))
        self.narrow = counts - gaps  # 0 − 1 wraps to 255, which the kernels read as missing

    @property
    def complete(self) -> bool:
        return False

    def part(self, slices: slice) -> Readings:
        return MaskedCounts(self.counts[slices], self.gaps[slices], self.constants)

    def by_position(self) -> Readings:
        y = self.counts.astype(float, order="C")
        y[self.gaps] = self.high
        return Readings(self.rows(y), self.shape, self.gaps)
