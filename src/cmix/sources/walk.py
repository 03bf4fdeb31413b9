"""A random walk, or a trend whose slope is one."""

import math
from collections.abc import Mapping

import numpy as np

from cmix._priors import UNKNOWN, Choice, Prior
from cmix._priors.anchor import Anchor
from cmix._priors.continuous import HalfCauchy, LogNormal
from cmix._priors.parametrised import Value
from cmix._typing import Array, Generator, Theta
from cmix.domains import NON_NEGATIVE, REALS
from cmix.sources._ordered import OrderedSource, last_marked


class Walk(OrderedSource):
    """X's increments are N(0, step²) per unit of time. It needs `channels.Normal`.

    The start is flat, so the evidence is conditional on each sequence's first `order` readings.
    Simulations start at 0.

    Args:
        step: The standard deviation of the change over one unit of time.
        order: With 2 it is X's slope that walks, and each member's mean is a cubic spline.
    """

    parameters = {"step": NON_NEGATIVE}
    settings = ("order",)
    support = REALS

    def __init__(self, step: Value = UNKNOWN, order: int = 1) -> None:
        if not isinstance(order, int | np.integer) or order not in (1, 2):
            raise ValueError(f"order must be 1 for a walk or 2 for a smooth trend, not {order!r}")
        self.order = int(order)
        super().__init__(step=step)

    def draw_paths(self, theta: Theta, gaps: Array, rng: Generator) -> Array:
        starts = last_marked(gaps == math.inf)
        gaps = np.where(starts == np.arange(gaps.shape[-1]), 0, gaps)

        def summed(increments: Array) -> Array:
            sums = increments.cumsum(axis=-1)
            return sums - np.take_along_axis(sums, starts, axis=-1)

        moves = np.sqrt(gaps) * rng.standard_normal(gaps.shape)
        if self.order == 2:
            bends = np.sqrt(gaps / 12) * rng.standard_normal(gaps.shape)
            moves = gaps * (summed(moves) - moves / 2 + bends)
        return theta.step * summed(moves)

    def default_priors(self, anchor: Anchor) -> Mapping[str, Prior]:
        """Here the anchor's `spread` is a rough size of `step`."""
        if anchor.constant:
            return {"step": Choice([0.0])}
        if self.order == 1 and not anchor.empty:
            return {"step": HalfCauchy(anchor.spread / 2)}
        return {"step": LogNormal(anchor.spread, float(self.order))}
