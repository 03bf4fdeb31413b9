"""Rank-1 lattices: evenly spread points that integrate smooth periodic functions very well."""

from functools import cache

import numpy as np

from cmix._typing import Array

FEWEST = 5  # the binary logarithm of the least size on offer

# Korobov's multipliers by dimension and size, from a search for the least worst-case error P₂ of
# the lattice and of its even half together.
# fmt: off
_MULTIPLIERS = {
    1: (1,) * 18,
    2: (9, 23, 49, 99, 111, 297, 749, 1481, 2297, 5001, 12543, 12459, 50053, 76919, 165825,
        383911, 623753, 1114527),
    3: (3, 29, 13, 41, 173, 393, 185, 523, 3233, 5873, 5335, 8895, 52587, 85825, 20065, 296693,
        986359, 1301399),
    4: (3, 3, 61, 11, 115, 27, 583, 1453, 2905, 539, 741, 9405, 34349, 27427, 51177, 354513,
        941651, 482755),
}
# fmt: on


def lattice(axes: int, level: int) -> Array:
    """2^level points inside the unit cube, of shape (axes, K). Each level has its own shift."""
    size, multiplier = 2**level, _MULTIPLIERS[axes][level - FEWEST]
    steps = np.array([pow(multiplier, axis, size) for axis in range(axes)])[:, None]
    shifts = level * np.sqrt([2, 3, 5, 7][:axes])[:, None] % 1
    whole = (steps * np.arange(size) + (shifts * size).astype(np.int64)) & (size - 1)
    return (whole + (0.25 + shifts / 2)) / size


@cache
def neighbours(axes: int) -> Array:
    """The directions from the centre of a cube to its faces, edges and corners."""
    directions = np.indices((3,) * axes).reshape(axes, -1) - 1.0
    return directions[:, directions.any(axis=0)]
