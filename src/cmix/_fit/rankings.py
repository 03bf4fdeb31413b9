"""Where each X stands among the others, from joint posterior draws."""

import math
from collections.abc import Iterable
from typing import Any, Generic, NamedTuple

import numpy as np

from cmix._data.positions import Positions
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
    """From blocks of draws, (S, B, n), with NaN at missing positions."""
    tail = math.floor(draws * (1 - level) / 2) + 1  # only so many at each end need be kept
    total, ends = np.zeros(()), list[Array]()
    for block in blocks:
        ranked = _ranked(block)
        total = total + ranked.sum(axis=0)
        both = np.moveaxis(np.stack([ranked, -ranked]), 1, -1)
        both = np.concatenate([*ends, both], axis=-1)
        ends = [np.partition(both, tail - 1)[..., :tail] if both.shape[-1] > tail else both]
    low, high = ends[0].max(axis=-1)
    return Ranks(total / draws, low, -high)


def _ranked(x: Array) -> Array:
    order = np.argsort(-x)
    ordered = np.take_along_axis(x, order, -1)
    places = np.arange(1.0, x.shape[-1] + 1)
    if (tied := ordered[..., 1:] == ordered[..., :-1]).any():
        first, last = np.broadcast_to(places, (2, *x.shape)).copy()
        first[..., 1:][tied], last[..., :-1][tied] = 0, math.inf
        last = np.minimum.accumulate(last[..., ::-1], axis=-1)[..., ::-1]
        places = (np.maximum.accumulate(first, axis=-1) + last) / 2
    ranked = np.empty(x.shape)
    np.put_along_axis(ranked, order, places, -1)
    ranked[:, np.isnan(x[0])] = np.nan
    return ranked


def probability_best(blocks: Iterable[Array], draws: int, groups: Array) -> Array:
    """From the same blocks, and each position's group in its sequence, (B, n); NaN is none."""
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


def groups_of(within: Any, positions: Positions) -> Array:
    """A number for each position's label, (B, n); NaN where the label is missing."""
    layout = positions.layout
    if within is None:
        return np.zeros((layout.slices, layout.length))
    labels = np.asarray(within, None if hasattr(within, "dtype") else object)
    numbers: dict[object, float] = {}
    codes = [
        numbers.setdefault(label, len(numbers)) if _is_present(label) else math.nan
        for label in labels.ravel().tolist()
    ]
    coded = np.reshape(np.array(codes, float), labels.shape)
    if hasattr(within, "dims"):  # labelled arrays keep their labels, to be aligned by them
        coded = within.copy(data=coded)
    elif hasattr(within, "axes"):
        coded = type(within)(coded, *within.axes)
    coded = positions.beside("within", coded, widen=False)[0]
    try:
        if coded.ndim:
            return layout.flatten(coded)
    except ValueError:
        pass
    raise ValueError(
        f"within has shape {labels.shape}; give a label for each of the positions, which have "
        f"shape {layout.shape}"
    )


def _is_present(label: object) -> bool:
    same = label == label  # pandas' NA gives neither True nor False
    return label is not None and isinstance(same, bool | np.bool_) and bool(same)
