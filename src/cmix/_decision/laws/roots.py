"""Roots and minima of many functions at once."""

from collections.abc import Callable

import numpy as np

from cmix._typing import Array, Real

_NEWTON_STEPS = 12
_QUICK = 0.1  # a value over the one before: less shows that Newton's method has taken hold
_GOLDEN = (3 - 5**0.5) / 2
_MOST_STEPS = 100
_SIGN = np.int64(-(2**63))


def rising_root(
    function: Callable[[Array, Array], tuple[Array, Array]],
    low: Array,
    high: Array,
    guess: Array,
    small: Real,
    foresee: bool = False,
) -> Array:
    """Where each function, negative just above `low` and not at `high`, stops being negative.

    `function(which, x)` gives values and slopes. Newton's method ends one step after the value is
    under `small`. Where it strays, halving the floats between the ends finds even a jump. To
    `foresee` is to end as soon as the last step's gain, made once more, would do by a margin.
    """
    root = high.copy()
    which = np.flatnonzero(low < high)
    low, high, x, small = (np.broadcast_to(a, root.shape)[which] for a in (low, high, guess, small))
    before = np.zeros(root.shape)  # the last values, if a step of Newton's followed
    for step in range(_NEWTON_STEPS + 66):
        if not which.size:
            break
        newton = (low < x) & (x < high) & (step < _NEWTON_STEPS)
        x = np.where(newton, x, (low + high) / 2 if step < _NEWTON_STEPS else _midway(low, high))
        value, slope = function(which, x)
        low, high = np.where(value < 0, x, low), np.where(value < 0, high, x)
        x = x - value / slope
        near = (size := np.abs(value)) <= small
        if foresee:
            gain = size / np.where(newton & (before[which] < np.inf), before[which], 0)
            near |= (gain < _QUICK) & (size * gain <= _QUICK * small)
            before[which] = size
        converged = near & (low <= x) & (x <= high) & (slope > 0)
        going = ~converged
        if step > 2:  # few are left by now, and the test is slow
            going &= np.nextafter(low, high) < high
        if not going.all():
            root[which], going = np.where(converged, x, high), np.flatnonzero(going)
            which, low, high, x, small = (a[going] for a in (which, low, high, x, small))
    return root


def bracketed_minimum(
    function: Callable[[Array, Array], Array], which: Array, points: Array, step: float
) -> tuple[Array, Array]:
    """The place, within about `step`, and the value of a minimum of each `function(which, x)`.

    `points`, (3, N), are the ends of each search and a start between them. This is Brent's method:
    a parabola through the three best points while that closes in fast, and else a golden section.
    """
    places, least = points[1].copy(), np.empty(which.size)
    values = function(np.tile(which, 3), points.ravel()).reshape(3, -1)
    low, high, left = points[0], points[2], np.arange(which.size)
    order = np.argsort(values[[1, 0, 2]], axis=0, kind="stable")
    x, f = (np.take_along_axis(a[[1, 0, 2]], order, axis=0) for a in (points, values))
    last = before = high - low
    for _ in range(_MOST_STEPS):
        places[left], least[left] = x[0], f[0]
        going = np.maximum(x[0] - low, high - x[0]) > 2 * step
        if not going.any():
            break
        left, low, high, last, before, x, f = (
            a[..., going] for a in (left, low, high, last, before, x, f)
        )
        r, q = (x[0] - x[1]) * (f[0] - f[2]), (x[0] - x[2]) * (f[0] - f[1])
        move = ((x[0] - x[1]) * r - (x[0] - x[2]) * q) / (2 * (q - r))
        wider = np.where(x[0] - low > high - x[0], low, high) - x[0]
        trusted = (abs(move) < abs(before) / 2) & (low < x[0] + move) & (x[0] + move < high)
        before, last = np.where(trusted, last, wider), np.where(trusted, move, _GOLDEN * wider)
        new = x[0] + np.where(abs(last) < step, np.copysign(step, wider), last)
        value = function(which[left], new)
        better = value < f[0]
        end, rises = np.where(better, x[0], new), better == (new > x[0])
        low, high = np.where(rises, end, low), np.where(rises, high, end)
        x, f = np.vstack([x, new]), np.vstack([f, value])
        order = np.argsort(f, axis=0, kind="stable")[:3]
        x, f = np.take_along_axis(x, order, axis=0), np.take_along_axis(f, order, axis=0)
    return places, least


def _midway(low: Array, high: Array) -> Array:
    """The float with as many floats below it as above it, between the two."""
    ranks = [np.where(bits < 0, _SIGN - bits, bits) for bits in (low.view("i8"), high.view("i8"))]
    middle = (ranks[0] >> 1) + (ranks[1] >> 1) + (ranks[0] & ranks[1] & 1)
    return np.where(middle < 0, _SIGN - middle, middle).view(float)
