"""The denoiser that knows the truth, and how much more than its estimates others risk."""

from collections.abc import Mapping

import numpy as np

from cmix._data.summaries import CLEAN, pick
from cmix._decision.averaging import Members
from cmix._decision.laws.base import TIE
from cmix._decision.losses import Loss, Squared
from cmix._typing import Array
from cmix.families.base import Family

_DENSE_KEYS = 2**20


class Oracle:
    """The truth's laws of X at some rows, which broadcast to (1, R).

    Attributes:
        best: The estimates of least risk, (R,).
        risk: Their risks.
    """

    def __init__(self, truth: Family, loss: Loss, rows: Mapping[str, Array]) -> None:
        self.member, self.loss, self.rows = Members(truth, {}, np.ones((1, 1))), loss, rows
        try:
            self.best = self.member.evaluate(loss.decide, rows)[0]
        except ValueError as error:  # its words are about "this family"
            raise ValueError(f"for truth: {error}") from error
        self.risk = self._risk(slice(None), self.best)

    def excess(self, places: Array, estimates: Array) -> Array:
        """The risk of each estimate at the row `places`, less the oracle's. Ties give exactly 0."""
        if isinstance(self.loss, Squared):
            best = self.best[places]
            return np.where(abs(estimates - best) > TIE * abs(best), (estimates - best) ** 2, 0)
        if not places.size:
            return np.zeros(0)
        rows, low, which = self.best.size, estimates.min(), slice(None)
        if (estimates.max() - low + 1) * rows <= _DENSE_KEYS and not (estimates % 1).any():
            keys = (estimates - low).astype(np.intp) * rows + places
            seen = np.bincount(keys) > 0
            which = (np.cumsum(seen) - 1)[keys]
            steps, places = np.divmod(np.flatnonzero(seen), rows)
            estimates = low + steps
        least = self.risk[places]
        excess = self._risk(places, estimates) - least
        return np.where(abs(excess) <= TIE * abs(least), 0, excess)[which]

    def _risk(self, places: Array | slice, estimates: Array) -> Array:
        rows = pick(self.rows, slice(None), places) | {CLEAN: estimates[None]}
        rows["y"] = np.broadcast_to(rows["y"], rows[CLEAN].shape)
        return self.member.evaluate(self.loss.risk, rows)[0]
