"""The cells along one coordinate, and the polynomials on them."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from cmix._binning.coordinates import Kind
from cmix._extremes import greatest, least
from cmix._typing import Array

ORDER = 8
_MAX_OCTAVES = 52
# The bits of each octave's number of cells at level 0; the last entry repeats.
_BITS = {"line": (3, 2, 0), "ratio": (0,), "count": (0, 1, 2, 1)}
_OFFSETS = {"line": 8.0, "ratio": 0.0, "count": 8.5}


class Nodes(NamedTuple):
    """Points in each cell, and the map from values there to the coefficients of a polynomial."""

    points: Array
    fits: Array


class Axis:
    """Cells whose edges lie on the leading bits of |c| + offset, as the kernel finds them.

    Attributes:
        exact: For each cell, whether a polynomial through its nodes can make no error.
        nodes: They include each cell's ends.
        cell_of_sliver: Each octave has 2^finest slivers. Entry 2s is the cell of sliver s, and
            entry 2s + 1 that of its mirror image. What lies off the axis is in cell `cells`.
        packed_bits: Four bits for each of the first 16 octaves; the last serve all others.
    """

    def __init__(self, kind: Kind, first: int, octaves: int, level: int) -> None:
        self.first, self.offset = first, _OFFSETS.get(kind, 2.0**first)
        octave = np.arange(max(octaves, 16))
        bits = np.array(_BITS[kind]).take(octave, mode="clip") + level
        if kind == "count":
            bits = np.minimum(bits, octave)
        self.packed_bits = sum(int(entry) << 4 * place for place, entry in enumerate(bits[:16]))
        octave, bits = octave[:octaves], bits[:octaves]
        self.finest = int(bits.max())
        widths = np.repeat(2.0 ** (first + octave - bits), 2**bits)
        centres, radii = 2.0**first - self.offset + np.cumsum(widths) - widths / 2, widths / 2
        cells = np.repeat(np.arange(widths.size), np.repeat(2 ** (self.finest - bits), 2**bits))
        self.cells = widths.size * (2 if kind == "line" else 1)
        self.cell_of_sliver = np.full(2 * cells.size + 2, self.cells, np.int32)
        self.cell_of_sliver[:-2:2] = cells
        if kind == "line":
            self.cell_of_sliver[1:-2:2] = cells + widths.size
            centres, radii = np.append(centres, -centres), np.append(radii, radii)
        self.exact = (radii == ORDER / 2) & (kind == "count")

        centres, radii = centres[:, None], radii[:, None]
        if kind == "count":
            points = np.round(centres + (radii - 0.5) * lobatto_nodes())
            points[self.exact] = centres[self.exact] + np.arange(ORDER) - (ORDER - 1) / 2
            self.nodes = _nodes(points, (points - centres) / radii)
        else:
            self.nodes = _nodes(centres + radii * lobatto_nodes(), lobatto_nodes()[None])

    def nodes_of(self, cells: Array) -> Nodes:
        return Nodes(*(field[cells] for field in self.nodes))


def _nodes(points: Array, local: Array) -> Nodes:
    cells, order = points.shape
    fits = np.linalg.inv(local[..., None] ** np.arange(order))
    return Nodes(points, np.broadcast_to(fits, (cells, order, order)))


_axis = lru_cache(maxsize=64)(Axis)


def axis_for(kind: Kind, sample: Array, level: int) -> Axis:
    """An axis that reaches a little beyond a sample of the coordinate."""
    sizes = np.abs(sample) + _OFFSETS[kind]
    exponents = np.frexp(sizes[(sizes > 1e-300) & (sizes < 1e300)])[1]
    if not exponents.size:
        return _axis(kind, 3, 1, min(level, 10))
    first = 3
    if kind == "ratio":
        middle = int(exponents.sum()) // exponents.size - 1
        first = max(least(exponents) - 2, middle - _MAX_OCTAVES // 2)
    octaves = min(greatest(exponents) + 1 - first, _MAX_OCTAVES - 3)
    # The mesh tallies a dense grid, so an axis may have only a few thousand cells.
    return _axis(kind, first, octaves, min(level, 11 - octaves.bit_length()))


@cache
def lobatto_nodes(size: int = ORDER) -> Array:
    """Gauss–Lobatto nodes: they include a cell's ends, so no kink can hide there."""
    inner: Array = np.polynomial.Legendre.basis(size - 1).deriv().roots().real
    return np.concatenate([[-1], (inner - inner[::-1]) / 2, [1]])


@cache
def legendre_powers() -> tuple[Array, Array]:
    """Row i holds the Legendre polynomial P_i's coefficients; and the map from powers to those."""
    powers = np.zeros((ORDER, ORDER))
    for degree, row in enumerate(np.eye(ORDER)):
        powers[degree, : degree + 1] = np.polynomial.legendre.leg2poly(row)
    return powers, np.linalg.inv(powers.T)
