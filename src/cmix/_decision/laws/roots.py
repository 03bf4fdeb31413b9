"""Roots of many functions at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cmix._typing import Array

_NEWTON_STEPS = 12
_SIGN = np.int64(-(2**63))


def rising_root(
    function: Callable[[Array, Array], tuple[Array, Array]],
    low: Array,
    high: Array,
    guess: Array,
    small: Any,
) -> Array:
    """Where each function, negative just above `low` and not at `high`, stops being negative.

    `function(which, x)` gives values and slopes. Newton's method ends one step after the value is
    under `small`. Where it strays, halving the floats between the ends finds even a jump.
    """
    root = high.copy()
    which = np.flatnonzero(low < high)
    low, high, x, small = (np.broadcast_to(a, root.shape)[which] for a in (low, high, guess, small))
    for step in range(_NEWTON_STEPS + 66):
        if not which.size:
            break
        newton = (low < x) & (x < high) & (step < _NEWTON_STEPS)
        x = np.where(newton, x, (low + high) / 2 if step < _NEWTON_STEPS else _midway(low, high))
        value, slope = function(which, x)
        low, high = np.where(value < 0, x, low), np.where(value < 0, high, x)
        x = x - value / slope
        converged = (np.abs(value) <= small) & (low <= x) & (x <= high) & (slope > 0)
        going = ~converged
        if step > 2:  # few are left by now, and the test is slow
            going &= np.nextafter(low, high) < high
        if not going.all():
            root[which], going = np.where(converged, x, high), np.flatnonzero(going)
            which, low, high, x, small = (a[going] for a in (which, low, high, x, small))
    return root


def _midway(low: Array, high: Array) -> Array:
    """The float with as many floats below it as above it, between the two."""
    ranks = [np.where(bits < 0, _SIGN - bits, bits) for bits in (low.view("i8"), high.view("i8"))]
    middle = (ranks[0] >> 1) + (ranks[1] >> 1) + (ranks[0] & ranks[1] & 1)
    return np.where(middle < 0, _SIGN - middle, middle).view(float)
