"""Which rows occur in a fit's summary."""

import numpy as np

from cmix._data.summaries import Summary
from cmix._lazy import once
from cmix._typing import Array, Named

_MIX = np.uint64(0x9E3779B97F4A7C15)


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
        known, asked = self._known, self._fingerprints(rows)
        if not known.size:
            return np.zeros((1, 1), bool)
        # Searches in order stay in the cache.
        order, found = asked.argsort(axis=None), np.empty(asked.size, bool)
        in_order = asked.ravel()[order]
        found[order] = known.take(known.searchsorted(in_order), mode="clip") == in_order
        return found.reshape(asked.shape)

    @once
    def _all_occur(self) -> bool:
        counts = self.summary.counts
        return bool(counts.size and (counts[:, 0] if counts.strides[1] == 0 else counts).all())

    @once
    def _known(self) -> Array:
        counts = self.summary.counts
        keys = np.broadcast_to(self._fingerprints(self.summary.rows), counts.shape)
        return np.sort(keys[counts > 0])

    def _fingerprints(self, rows: Named) -> Array:
        keys = np.arange(1, self.summary.batch + 1, dtype=np.uint64)[:, None] * _MIX
        for name in self.summary.rows:
            keys = keys ^ (rows[name] + 0.0).view(np.uint64)  # the sum turns −0 into 0
            for _ in range(2):
                keys ^= keys >> np.uint64(32)
                keys *= _MIX
        return keys
