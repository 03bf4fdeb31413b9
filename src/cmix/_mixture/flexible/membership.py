"""Which rows occur in a fit's summary."""

import numpy as np

from cmix._core import row_sets
from cmix._data.summaries import Summary
from cmix._lazy import once
from cmix._mixture.flexible.components import length_of
from cmix._typing import Array, Named


class Membership:
    """Looks rows up by 64-bit fingerprints, unless they plainly are the summary's own."""

    def __init__(self, summary: Summary) -> None:
        self.summary = summary

    def __call__(self, rows: Named) -> Array:
        """Whether each row occurs in each sequence, broadcasting to (U, R)."""
        summary = self.summary
        if self._all_occur and all(
            rows[name] is own or np.array_equal(rows[name], own)
            for name, own in summary.rows.items()
        ):
            return np.ones((1, 1), bool)
        columns = [rows[name] for name in summary.rows]
        keys = row_sets.fingerprints(columns, summary.batch, length_of(rows))
        return row_sets.holds(self._known, keys.ravel()).reshape(keys.shape)

    @once
    def _all_occur(self) -> bool:
        counts = self.summary.counts
        return bool(counts.size and (counts[:, 0] if counts.strides[1] == 0 else counts).all())

    @once
    def _known(self) -> Array:
        counts = self.summary.counts
        keys = row_sets.fingerprints(self.summary.rows.values(), *counts.shape)
        return row_sets.set_of(keys.ravel() if self._all_occur else keys[counts > 0])
