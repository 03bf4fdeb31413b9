"""Where each of many functions is largest, and how wide it is there."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cmix._typing import Array, Real
from cmix.families.pairs.integration.factors import Transform

Heights = Callable[[Array, Array], Array]  # the logarithms of some functions, (M,), at u, (n, M)

_PROBES = np.array([0, -1, 1, -1 / 64, 1 / 64])[:, None]
_RUNGS = np.arange(1, 11)[:, None] / 11
_ZOOM = np.linspace(0, 1, 13)[:, None]
_LEAST = -700.0  # the logarithm of the least distance that is told from 0


class Modes(NamedTuple):
    """For each function, in the transform's coordinate.

    Attributes:
        centre: A place near its mode.
        width: About its standard deviation there; inf if it is flat, and NaN if it is 0 all over.
        kinked: Whether it has a corner at `centre`.
    """

    centre: Array
    width: Array
    kinked: Array


def find_modes(
    heights: Heights, size: int, transform: Transform, centre: Real | None, width: Real | None
) -> Modes:
    """Checks the guesses that there are, and searches where those fail."""

    def safe(which: Array, u: Array) -> Array:
        found = heights(which, np.minimum(np.maximum(u, transform.ends[0]), transform.ends[1]))
        return np.where(found < math.inf, found, -math.inf)

    modes = Modes(np.zeros(size), np.full(size, math.nan), np.zeros(size, bool))
    left = np.arange(size)
    if centre is not None:
        modes.centre[:] = centre
        if width is not None:
            left = _check(safe, modes, left, width)
        if left.size:
            left = _check(
                safe, modes, left, _width(safe, left, modes.centre[left], transform), True
            )
    if left.size:
        found = _search(safe, left, transform)
        left, found = left[~np.isnan(found)], found[~np.isnan(found)]
    if left.size:
        modes.centre[left] = found
        _check(safe, modes, left, _width(safe, left, found, transform), True)
    return modes


def _check(heights: Heights, modes: Modes, which: Array, step: Real, sure: bool = False) -> Array:
    """Sets the widths from the fall over one step each way. Returns the functions that fail."""
    values = heights(which, modes.centre[which] + _PROBES * step)
    falls = values[0] - values[1:]
    most, least = np.maximum(falls[0], falls[1]), np.minimum(falls[0], falls[1])
    good = (values[0] > -math.inf) & ~(least < -2)
    if not sure:
        good &= (step == math.inf) & (most == 0) | (most > 0.04) & (most < 4)
    widths = np.where(most > 0.04, step / np.sqrt(2 * np.minimum(most, 8)), math.inf)
    modes.width[which] = np.where(good, np.where(sure & (step == 0), 0, widths), math.nan)
    modes.kinked[which] = (falls[2] + falls[3] > (most + least) / 256) & (least > 0.01)
    return which[~good]


def _width(heights: Heights, which: Array, centre: Array, transform: Transform) -> Array:
    """About the least distance over which each function falls by a half, on either side."""
    top = heights(which, centre[None])
    least = np.maximum(np.log(transform.rounding(centre)), _LEAST)
    low, span = least, (-_LEAST if transform.identity else 8) - least
    for _ in range(3 if transform.identity else 2):
        steps = np.exp(low + span * _RUNGS)
        sides = heights(which, centre + np.concatenate([-steps, steps]))
        fallen = ~(np.minimum(sides[: len(steps)], sides[len(steps) :]) > top - 0.5)
        span = span / (len(steps) + 1)
        low = low + span * np.where(fallen.any(axis=0), fallen.argmax(axis=0), len(steps))
    return np.where(low > least, np.exp(low + span), 0)


def _search(heights: Heights, which: Array, transform: Transform) -> Array:
    """The highest place of each function, from a scan over all sizes; NaN if it is 0 there."""

    def place(v: Array) -> Array:
        if not transform.identity:
            return v
        return np.sign(v) * np.exp(np.abs(v) + _LEAST)

    # A logarithm leads towards its mode from as far as rounding lets it, which is a factor of e^36.
    sizes = np.concatenate(
        [np.arange(-690, -24, 18), np.arange(-24, 24, 3), np.arange(24, 690, 18)]
    )
    scan = np.concatenate([_LEAST - sizes[::-1], sizes - _LEAST]) if transform.identity else sizes
    grid = np.broadcast_to(scan[:, None], (scan.size, which.size))
    values = heights(which, place(scan[:, None] + 0.0))
    found, going = np.full(which.size, math.nan), np.arange(which.size)
    for _ in range(18):
        columns, best = np.arange(going.size), values.argmax(axis=0)
        around = np.minimum(np.maximum(best + np.array([[0], [-1], [1]]), 0), len(grid) - 1)
        (at, low, high), (top, *sides) = grid[around, columns], values[around, columns]
        found[going] = np.where(top > -math.inf, place(at), math.nan)
        unsettled = (top > -math.inf) & ((high - low > 0.5) | (top - np.minimum(*sides) > 1e-9))
        going, low, high = going[unsettled], low[unsettled], high[unsettled]
        if not going.size:
            break
        grid = low + (high - low) * _ZOOM
        values = heights(which[going], place(grid))
    return found
