"""Where each X stands among the others, from joint posterior draws."""

import math
from collections.abc import Iterable
from typing import Generic, NamedTuple

import numpy as np

from cmix._data.labels import coded
from cmix._data.positions import Positions
from cmix._data.ragged import Long
from cmix._fit.result_types import Result_co
from cmix._typing import Array


class Ranks(NamedTuple, Generic[Result_co]):
    """Each X's rank in its sequence, where 1 is the largest. Equal X share their mean rank.

    Attributes:
        mean: The posterior mean of the rank.
        low: The lower end of its interval, which is the better rank.
        high: The upper end.
    """

    mean: Result_co
    low: Result_co
    high: Result_co


def draws_for(draws: object, positions: int, effort: int, least: int, most: int) -> int:
    """The user's number of draws, or as many as an `effort`, in drawn values, allows."""
    if draws is None:
        return min(max(effort // max(positions, 1), least), most)
    if not isinstance(draws, int | np.integer) or draws < 1:
        raise ValueError(f"draws must be None or a whole number ≥ 1, not {draws!r}")
    return int(draws)


def ranks(blocks: Iterable[Array], draws: int, level: float) -> Ranks[Array]:
    """From blocks of drawn ranks, (S, B, n), with NaN at missing positions."""
    tail = math.floor(draws * (1 - level) / 2) + 1  # only so many at each end need be kept
    total, ends = np.zeros(()), list[Array]()
    for block in blocks:
        total = total + block.sum(axis=0)
        both = np.moveaxis(np.stack([block, -block]), 1, -1)
        both = np.concatenate([*ends, both], axis=-1)
        ends = [np.partition(both, tail - 1)[..., :tail] if both.shape[-1] > tail else both]
    low, high = ends[0].max(axis=-1)
    return Ranks(total / draws, low, -high)


def ranked(x: Array) -> Array:
    """The ranks of draws, (S, B, n), within each sequence."""
    order = np.argsort(-x)
    ordered = np.take_along_axis(x, order, -1)
    places = np.arange(1.0, x.shape[-1] + 1)
    if (tied := ordered[..., 1:] == ordered[..., :-1]).any():
        first, last = np.broadcast_to(places, (2, *x.shape)).copy()
        first[..., 1:][tied], last[..., :-1][tied] = 0, math.inf
        last = np.minimum.accumulate(last[..., ::-1], axis=-1)[..., ::-1]
        places = (np.maximum.accumulate(first, axis=-1) + last) / 2
    found = np.empty(x.shape)
    np.put_along_axis(found, order, places, -1)
    found[:, np.isnan(x[0])] = np.nan
    return found


def probability_best(blocks: Iterable[Array], draws: int, groups: Array) -> Array:
    """From blocks of draws of X, and each position's group in its sequence, (B, n); NaN is none."""
    keys = groups + np.arange(len(groups))[:, None] * (np.nanmax(groups, initial=0) + 1)
    order = np.argsort(keys, axis=None, kind="stable")[: np.count_nonzero(~np.isnan(keys))]
    starts = np.flatnonzero(np.diff(keys.flat[order], prepend=-1))
    sizes, wins = np.diff(starts, append=order.size), np.zeros(order.size)
    for block in blocks if order.size else ():
        x = block.reshape(len(block), -1)[:, order]
        best = x == np.fmax.reduceat(x, starts, axis=1).repeat(sizes, axis=1)
        ties = np.add.reduceat(best, starts, axis=1, dtype=float).repeat(sizes, axis=1)
        wins += np.where(np.isnan(x[0]), np.nan, (best / ties).sum(axis=0))
    chances = np.full(groups.shape, np.nan)
    chances.flat[order] = wins / draws
    return chances


def groups_of(within: object, positions: Positions) -> Array:
    """A number for each position's label and any `by`, (B, n); NaN where a label is missing."""
    layout, readings = positions.layout, positions.readings
    codes = np.zeros((layout.slices, layout.length), np.intp)
    if within is not None:
        codes = coded("within", within, positions).codes
    groups = np.where(codes < 0, math.nan, codes)
    if isinstance(readings, Long):
        groups += (readings.codes + 1) * (codes.max(initial=0) + 1)
    return groups
