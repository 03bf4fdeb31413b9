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

_EXACT = 2**22  # positions, up to which float32 holds every half rank
_CACHED = 2**16  # values that are ranked at a time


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
    total, kept = np.zeros(()), list[Array]()
    for block in blocks:
        total = total + block.sum(axis=0, dtype=float)
        ordered = np.concatenate([*kept, np.moveaxis(block, 0, -1)], axis=-1).copy("C")
        ordered.sort()  # which is vectorised, and so quicker than two partitions
        kept = [ordered[..., :tail], ordered[..., -tail:]]
        kept = kept if ordered.shape[-1] > 2 * tail else [ordered]
    return Ranks(total / draws, *(ordered[..., end].astype(float) for end in (tail - 1, -tail)))


def ranked(x: Array) -> Array:
    """The ranks of draws, (S, B, n), within each sequence."""
    length = x.shape[-1]
    found = np.empty(x.shape, np.float32 if length <= _EXACT else float)
    rows, out = x.reshape(-1, max(length, 1)), found.reshape(-1)
    step = max(_CACHED // max(length, 1), 1)
    for start in range(0, len(rows), step):
        values = -rows[start : start + step]
        values[np.isnan(values)] = math.inf  # NaN would turn off the vectorised sort
        order = values.argsort()
        order += length * np.arange(len(values))[:, None]
        ordered, places = values.take(order), np.arange(1, length + 1, dtype=found.dtype)
        if (tied := ordered[:, 1:] == ordered[:, :-1]).any():
            starts = np.flatnonzero(np.c_[np.ones(len(values), bool), ~tied])
            sizes = np.diff(starts, append=values.size)
            places = (starts % length + (sizes + 1) / 2).repeat(sizes).reshape(values.shape)
        out[start * length :][order] = places
    found[:, np.isnan(x[0])] = np.nan
    return found


def probability_best(blocks: Iterable[Array], draws: int, groups: Array) -> Array:
    """From blocks of draws of X, and each position's group in its sequence, (B, n); NaN is none."""
    keys = groups + np.arange(len(groups))[:, None] * (np.nanmax(groups, initial=0) + 1)
    order = np.argsort(keys, axis=None, kind="stable")[: np.count_nonzero(~np.isnan(keys))]
    starts = np.flatnonzero(np.diff(keys.flat[order], prepend=-1))
    sizes, wins = np.diff(starts, append=order.size), np.zeros(order.size)
    numbers = np.arange(starts.size).repeat(sizes)
    step = max(_CACHED // max(order.size, 1), 1)
    for block in blocks if order.size else ():
        flat = block.reshape(len(block), -1)
        wins[np.isnan(flat[0, order])] = np.nan
        for start in range(0, len(flat), step):
            x = flat[start : start + step].take(order, axis=1)
            tops = np.fmax.reduceat(x, starts, axis=1)
            draw, place = np.divmod(np.flatnonzero(x == tops.repeat(sizes, axis=1)), order.size)
            contest = draw * starts.size + numbers[place]
            wins += np.bincount(place, 1 / np.bincount(contest)[contest], order.size)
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
