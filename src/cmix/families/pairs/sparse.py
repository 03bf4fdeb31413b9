"""Any pair, with a null added to its source."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from types import SimpleNamespace

import numpy as np

from cmix._binning.coordinates import BinCoordinates
from cmix._core.splits import log_add
from cmix._data.summaries import Summary
from cmix._typing import Array, Rows, Theta
from cmix.channels import Channel
from cmix.families.base import Family
from cmix.families.pairs.base import Pair
from cmix.families.pairs.numerical import Numerical
from cmix.families.protocol import is_built_in
from cmix.pieces import Piece, Point
from cmix.sources import Sparse


class WithNull(Pair):
    """`slab` is the pair of those X that are not null."""

    source: Sparse

    def __init__(self, family: Family, source: Sparse, channel: Channel, slab: Pair) -> None:
        super().__init__(family, source, channel)
        self.slab = slab
        # A slab's formulas may have a null of their own, which must stay out.
        self._dense = copy(slab)
        self._dense.known = slab.known | {"sparsity": 0}

    @property
    def term_cost(self) -> float:
        return self.slab.term_cost + 5

    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        dense = self._dense.log_likelihood(_without_null(theta), rows)
        return log_add(*self._log_parts(theta, rows, dense))

    def conditional(self, theta: Theta, rows: Rows) -> list[Piece]:
        dense, slab = self._dense.both(_without_null(theta), rows)
        parts = self._log_parts(theta, rows, dense)
        total = log_add(*parts)
        null, rest = (np.minimum(np.nan_to_num(np.exp(part - total)), 1) for part in parts)
        rest = np.where(total == -math.inf, 1.0, rest)  # the slab knows if it allows such a row
        for piece in slab:
            piece.weight = piece.weight * rest
        return [Point(self.source.null_at(self.split(theta)[0]), null), *slab]

    def _log_parts(self, theta: Theta, rows: Rows, dense: Array) -> tuple[Array, Array]:
        """ln P(y and X is null), and ln P(y and it is not), from the slab's ln P(y)."""
        own, of_channel = self.split(theta)
        at = np.asarray(self.source.null_at(own))
        null = np.log(own.sparsity) + self.channel.log_likelihood(of_channel, rows, at)
        slab = np.log1p(-own.sparsity) + dense
        if np.any(exact := self.channel.is_exact(of_channel, rows)):  # a mass outweighs a density
            slab = np.where(exact & (null > -math.inf), -math.inf, slab)
        return null, slab

    def check_identified(self, summary: Summary) -> None:
        self.slab.check_identified(summary)

    def modes(self, summary: Summary) -> Sequence[Mapping[str, float]]:
        return self.slab.modes(summary)

    def bin_coordinates(self, theta: Theta, sample: Array) -> BinCoordinates | None:
        slab = self.slab
        if not self.channel.columns["y"].domain.whole:
            # Its coordinates must lie about the null, where a node suits only noise that is known.
            if not (isinstance(slab, Numerical) and is_built_in(slab.source)):
                return None
            null = self.source.null_at(self.split(theta)[0])
            if "noise" not in self.known or slab.sharpest(theta, sample) != null:
                return None
        return slab.bin_coordinates(theta, sample)

    def rivals(self, summary: Summary) -> tuple[()] | None:
        return self.slab.rivals(summary)


def _without_null(theta: Theta) -> Theta:
    return SimpleNamespace(**vars(theta) | {"sparsity": 0.0})
