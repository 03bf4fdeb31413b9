"""Gamma components where each count has a background of its own."""

import math
from types import SimpleNamespace

import numpy as np

from cmix import channels
from cmix._core import background_components
from cmix._typing import Array, Named
from cmix.channels._splits import check_splits

INTERPOLATED = 2**13  # rows, from which it pays to look for bin coordinates


def channel_of(channel: channels.Channel) -> channels.Poisson | None:
    """The same channel, if `evaluate` serves it."""
    if type(channel) is channels.Poisson and channel.has_counts:
        return None if channel.known["background"] else channel
    return None


def evaluate(
    statistic: int,
    channel: channels.Poisson,
    components: tuple[Array, Array, Array],
    rows: Named,
    fitted: Array,
    levels: Array,
    null: float | None,
) -> Array:
    """As `count_components.evaluate`. `components` are the shapes, means and totals."""
    found = channel.own_background(SimpleNamespace(**channel.known), SimpleNamespace(**rows))
    own, dispersion = (np.array(each, float, ndmin=2, copy=None) for each in found)
    splits = np.minimum(rows["y"], 18 * np.sqrt(own * (1 + dispersion * own)))
    check_splits(splits.max(), own)
    data = rows["y"], rows["exposure"], own, dispersion, fitted, levels
    return background_components.evaluate(
        statistic, *components, *data, math.nan if null is None else null, splits.mean()
    )
