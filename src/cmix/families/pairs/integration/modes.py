"""Where each of many functions is largest, and how wide it is there."""

import math
from typing import NamedTuple

import numpy as np

from cmix._typing import Array, Real
from cmix.families.pairs.integration.factors import Factor, Transform

_PROBES = np.array([0, -1, 1, -1 / 64, 1 / 64, -9, -40, 9, 40])[:, None]
_DEPTH = 34  # a fall of the logarithm past which a function needs no panels of its own
_RUNGS = np.arange(1, 11)[:, None] / 11
_ZOOM = np.linspace(0, 1, 17)[:, None]
_OUTWARD = 1.5 ** np.arange(48)[:, None]  # in widths; a normal law's logarithm leads no further
_MOST_ZOOMS = 26
_LEAST = -700.0  # the logarithm of the least distance that is told from 0
_SAMPLE = 12  # functions, among which further modes are looked for at first
# A logarithm leads towards its mode from as far as rounding lets it, which is a factor of e^36.
_SCAN = np.concatenate([np.arange(-690, -24, 18), np.arange(-24, 24, 3), np.arange(24, 690, 18.0)])


class Modes(NamedTuple):
    """For each function, in the transform's coordinate.

    Attributes:
        centre: A place near its mode.
        width: About its standard deviation there; inf if it is flat, and NaN if it is 0 all over.
        marks: Where a panel must end, (size, 3): at a kink in the mode, and at the farthest other
            mode on each side. NaN where there is none.
        extent: How far below and above `centre` it is negligible, (size, 2); inf for a heavy tail.
    """

    centre: Array
    width: Array
    marks: Array
    extent: Array


class ModeSearch:
    """Fills `modes` for a factor's functions. Each step returns those that it could not place.

    Those that are densities are taken with respect to the transform's coordinate.
    """

    def __init__(self, factor: Factor, transform: Transform, is_density: bool) -> None:
        self.factor, self.transform, self.is_density = factor, transform, is_density
        size = factor.size
        unknown = np.full(size, math.nan), np.full((size, 3), math.nan)
        self.modes = Modes(np.zeros(size), *unknown, np.full((size, 2), math.inf))
        self.all = np.arange(size)

    def heights(self, which: Array, u: Array) -> Array:
        """The logarithms of some functions, (M,), at u, (n, M)."""
        transform = self.transform
        x = transform.backward(np.minimum(np.maximum(u, transform.ends[0]), transform.ends[1]))
        found = self.factor(which, x)
        if self.is_density and not transform.identity:
            found = found + np.log(transform.slope(x))
        return np.where(found < math.inf, found, -math.inf)

    def try_at(self, which: Array, centre: Real, width: Real | None = None) -> Array:
        """Keeps a guess at the mode, and any at the width, where the fall bears them out."""
        if not which.size:
            return which
        self.modes.centre[which] = centre
        return self._check(which, self._widths(which) if width is None else width, width is None)

    def scan(self, which: Array) -> Array:
        """Looks at places of every size, and closes in on the highest."""
        if not which.size:
            return which
        sizes = np.exp(_SCAN)
        grid = np.concatenate([-sizes[::-1], sizes]) if self.transform.identity else _SCAN
        found = self._zoom(which, grid[:, None])
        lost = np.isnan(found)
        return np.append(which[lost], self.try_at(which[~lost], found[~lost]))

    def mark_others(self) -> None:
        """Marks further modes, if a sample of the functions has any."""
        peaked = np.flatnonzero((self.modes.width > 0) & (self.modes.width < math.inf))
        sample = peaked[:: 1 + peaked.size // _SAMPLE]
        if peaked.size and self._mark_others(sample) and sample.size < peaked.size:
            self._mark_others(peaked)

    def _mark_others(self, which: Array) -> bool:
        centre, width = self.modes.centre[which], self.modes.width[which]
        found = False
        for side, grid in enumerate((centre - width * _OUTWARD, centre + width * _OUTWARD), 1):
            values = self.heights(which, grid)
            rises = values[1:-1] - values[:-2] > 0.5 + 1e-9 * np.abs(values[1:-1])
            if (some := np.flatnonzero(rises.any(axis=0))).size:
                last = len(rises) - rises[::-1, some].argmax(axis=0)
                around = np.sort(grid[last + np.array([[-1], [0], [1]]), some], axis=0)
                self.modes.marks[which[some], side] = self._zoom(which[some], around)
                self.modes.extent[which[some], side - 1] = math.inf
                found = True
        return found

    def _check(self, which: Array, step: Real, measured: bool) -> Array:
        """Sets the widths from the fall over one step each way."""
        centre = self.modes.centre[which]
        values = self.heights(which, centre + _PROBES * step)
        falls = values[0] - values[1:]
        most, least = np.maximum(falls[0], falls[1]), np.minimum(falls[0], falls[1])
        good = (values[0] > -math.inf) & ~(least < -2)
        if not measured:
            good &= (step == math.inf) & (most == 0) | (most > 0.04) & (most < 4)
        widths = np.where(most > 0.04, step / np.sqrt(2 * np.minimum(most, 8)), math.inf)
        self.modes.width[which] = np.where(good, np.where(step == 0, 0, widths), math.nan)
        kinked = good & (falls[2] + falls[3] >= (most + least) / 256) & (least > 0.01)
        self.modes.marks[which, 0] = np.where(kinked, centre, math.nan)
        extent = np.where(falls[4::2] > _DEPTH, 9, np.where(falls[5::2] > _DEPTH, 40, math.inf))
        self.modes.extent[which] = np.where(good & (step > 0), extent * step, math.inf).T
        return which[~good]

    def _widths(self, which: Array, of_sides: np.ufunc = np.minimum) -> Array:
        """About the least distance over which each logarithm falls by a half, on either side."""
        centre, identity = self.modes.centre[which], self.transform.identity
        top = self.heights(which, centre[None])
        least = np.maximum(np.log(self.transform.rounding(centre)), _LEAST)
        low, span = least, (-_LEAST if identity else 8) - least
        for _ in range(3 if identity else 2):
            steps = np.exp(low + span * _RUNGS)
            sides = self.heights(which, centre + np.concatenate([-steps, steps]))
            fallen = ~(of_sides(sides[: len(steps)], sides[len(steps) :]) > top - 0.5)
            span = span / (len(steps) + 1)
            low = low + span * np.where(fallen.any(axis=0), fallen.argmax(axis=0), len(steps))
        widths = np.where(low > least, np.exp(low + span), 0)
        if of_sides is np.minimum and (at_step := low < least + 12).any():
            widths[at_step] = self._widths(which[at_step], np.maximum)
        return widths

    def _zoom(self, which: Array, grid: Array) -> Array:
        """The highest place near each function's best on a grid; NaN if it is 0 on all of it."""
        values = self.heights(which, grid)
        grid = np.broadcast_to(grid, values.shape)
        found, going = np.full(which.size, math.nan), np.arange(which.size)
        for _ in range(_MOST_ZOOMS):
            columns, best = np.arange(going.size), values.argmax(axis=0)
            around = np.minimum(np.maximum(best + np.array([[0], [-1], [1]]), 0), len(grid) - 1)
            (at, low, high), (top, *sides) = grid[around, columns], values[around, columns]
            found[going] = np.where(top > -math.inf, at, math.nan)
            if self.transform.identity:
                wide = (low * np.sign(high) > 0) & (np.abs(np.log(high / low)) > 0.5)
            else:
                wide = high - low > 0.5
            rough = wide | (top - np.minimum(*sides) > 1e-9)
            rough &= (top > -math.inf) & (high - low > 4 * self.transform.rounding(at))
            if not rough.any():
                break
            going, low, high, wide = going[rough], low[rough], high[rough], wide[rough]
            grid = low + (high - low) * _ZOOM
            if self.transform.identity and wide.any():
                grid = np.where(wide, low * (high / low) ** _ZOOM, grid)
            values = self.heights(which[going], grid)
        return found
