"""The cells along one coordinate, and the polynomials on them."""

import math
from functools import cache, lru_cache

import numpy as np

from cmix._typing import Array
from cmix.meshing.charts import Kind

ORDER = 8
_MAX_OCTAVES = 52
# The bits of each octave's number of cells at level 0; the last entry repeats.
_BITS = {"line": (3, 2, 0), "ratio": (0,), "count": (0, 1, 2, 1)}


class Axis:
    """Cells whose edges lie on the leading bits of |c| + offset, as the kernel finds them.

    Attributes:
        centres: The middle of each cell.
        radii: Half the distance between its outermost nodes.
        exact: Whether its nodes are all the counts that it holds.
    """

    def __init__(self, kind: Kind, first: int, octaves: int, level: int) -> None:
        self.kind, self.first, self.offset = kind, first, 0.0 if kind == "ratio" else 8.0
        octave = np.arange(octaves, dtype=np.int64)
        self.bits = np.array(_BITS[kind], np.int64).take(octave, mode="clip") + level
        if kind == "count":
            self.bits = np.minimum(self.bits, octave)
        sizes = 2**self.bits
        self.starts = np.cumsum(sizes) - sizes
        widths = np.repeat(2.0 ** (first + octave - self.bits), sizes)
        lows = 2.0**first - self.offset + np.cumsum(widths) - widths
        self.radii = (widths - (kind == "count")) / 2
        self.centres = lows + self.radii
        self.negative = widths.size if kind == "line" else 0
        if self.negative:
            self.centres = np.concatenate([-self.centres[::-1], self.centres])
            self.radii = np.concatenate([self.radii[::-1], self.radii])
        self.cells = self.centres.size
        self.exact = (self.radii < ORDER / 2) & (kind == "count")

        self.nodes = self.centres[:, None] + self.radii[:, None] * _lobatto()
        local = _lobatto()[None]
        if kind == "count":
            self.nodes = np.round(self.nodes)
            self.nodes[self.exact] = lows[self.exact, None] + np.arange(ORDER)
            local = (self.nodes - self.centres[:, None]) / self.radii[:, None]
        # From the values at a cell's nodes to its polynomial's coefficients.
        fits = np.linalg.inv(local[..., None] ** np.arange(ORDER))
        self.fits = np.broadcast_to(fits, (self.cells, ORDER, ORDER))


_axis = lru_cache(maxsize=64)(Axis)


def axis_for(kind: Kind, sample: Array, level: int) -> Axis:
    """An axis that reaches a little beyond a sample of the coordinate."""
    sizes = np.abs(sample) + (0 if kind == "ratio" else 8)
    exponents = np.frexp(sizes[(sizes > 1e-300) & (sizes < 1e300)])[1] - 1
    if not exponents.size:
        return _axis(kind, 3, 1, level)
    first = 3
    if kind == "ratio":
        first = max(int(exponents.min()) - 1, math.floor(exponents.mean()) - _MAX_OCTAVES // 2)
    octaves = min(int(exponents.max()) + 2 - first, _MAX_OCTAVES - 2)
    # The mesh tallies a dense grid, so an axis may have only a few thousand cells.
    return _axis(kind, first, octaves, min(level, 11 - octaves.bit_length()))


@cache
def _lobatto() -> Array:
    """Gauss–Lobatto nodes: they include a cell's ends, so no kink can hide there."""
    inner: Array = np.polynomial.Legendre.basis(ORDER - 1).deriv().roots().real
    return np.concatenate([[-1], (inner - inner[::-1]) / 2, [1]])


@cache
def legendre_powers() -> tuple[Array, Array]:
    """Row i holds the Legendre polynomial P_i's coefficients; and the map from powers to those."""
    powers = np.zeros((ORDER, ORDER))
    for degree, row in enumerate(np.eye(ORDER)):
        powers[degree, : degree + 1] = np.polynomial.legendre.leg2poly(row)
    return powers, np.linalg.inv(powers.T)
