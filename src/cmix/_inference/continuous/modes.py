"""Local maxima of a likelihood or a posterior, and the climb to them."""

from typing import NamedTuple

import numpy as np

from cmix._core import ascent
from cmix._inference.continuous.target import Height, Target
from cmix._typing import Array

_RESOLUTION = 1e-7  # the least width of a mode, over its distance from the anchor
_SHARP = 0.25  # of the longest step


class Modes(NamedTuple):
    """S local maxima. The rows of a frame are the axes of the normal law that fits one."""

    points: Array  # (axes, S)
    heights: Array
    frames: Array  # (S, axes, axes)
    log_volumes: Array  # of the frames
    rested: Array
    cells: Array

    def take(self, chosen: Array | slice) -> "Modes":
        return Modes(
            np.ascontiguousarray(self.points[:, chosen]), *(field[chosen] for field in self[1:])
        )

    def joined(self, other: "Modes") -> "Modes":
        rest = map(np.concatenate, zip(self[1:], other[1:], strict=True))
        return Modes(np.hstack([self.points, other.points]), *rest)

    def members(self, target: Target) -> dict[str, Array]:
        """The parameters there, as (1, S) arrays."""
        members = target.members(target.transform.values(self.points, self.cells), self.cells)
        return {name: column[None] for name, column in members.items()}

    def resolved(self) -> Array:
        """By mode and axis, whether it is so near the anchor that floats resolve it."""
        return abs(self.frames).max(axis=1) >= _RESOLUTION * abs(self.points.T)

    def log_masses(self) -> Array:
        """Laplace's approximations, up to one constant."""
        return self.heights + self.log_volumes

    def sds(self) -> Array:
        """The standard deviations of the normal laws, as (axes, S)."""
        return np.sqrt(np.einsum("sia,sia->as", self.frames, self.frames))

    def sharp(self, target: Target) -> Array:
        """Whether each is narrow enough to be clear of plateaus and of the ends of ranges."""
        narrow = (abs(self.frames) < _SHARP * target.transform.widest).all(axis=(1, 2))
        return narrow & self.rested & np.isfinite(self.heights)

    def highest(self) -> "Modes":
        """The highest of each cell, in the cells' order."""
        order = np.lexsort((-self.heights, self.cells))
        return self.take(order[self.cells[order].searchsorted(np.arange(self.cells.max() + 1))])


def climb(
    target: Target, height: Height, starts: Array, cells: Array, enough: float, rounds: int
) -> Modes:
    """Climbs from starts of shape (axes, cells, n) until less than `enough` is left to gain."""
    axes, _, group = starts.shape

    def evaluate(points: Array, owners: Array) -> Array:
        return height(points, cells[owners // group] if len(cells) > 1 else cells)

    flat = np.ascontiguousarray(starts.reshape(axes, -1))
    found = ascent.climb(evaluate, flat, target.transform.widest, group, enough, rounds)
    return Modes(*found, cells.repeat(group))
