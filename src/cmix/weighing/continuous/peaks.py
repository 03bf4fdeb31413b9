"""The search for the peaks of a likelihood or a posterior."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from cmix._core import ascent
from cmix._typing import Array
from cmix.priors import Continuous
from cmix.priors.discrete import Window
from cmix.weighing.continuous.chart import Chart
from cmix.weighing.continuous.points import lattice
from cmix.weighing.continuous.target import Target
from cmix.weighing.members import Likelihood

Height = Callable[[Array, Array], Array]  # of points and their cells
Hints = Sequence[Mapping[str, float]]

_RESOLUTION = 1e-7  # the least width of a peak, over its distance from the anchor
_MOST_ANCHORS = 20


class Peaks(NamedTuple):
    """S local maxima. The rows of a frame are the axes of the normal law that fits one."""

    points: Array  # (axes, S)
    heights: Array
    frames: Array  # (S, axes, axes)
    rested: Array
    cells: Array

    def take(self, chosen: Array) -> "Peaks":
        return Peaks(self.points[:, chosen], *(field[chosen] for field in self[1:]))

    def members(self, target: Target) -> dict[str, Array]:
        """The parameters there, as (1, S) arrays."""
        members = target.members(target.chart.values(np.ascontiguousarray(self.points)), self.cells)
        return {name: column[None] for name, column in members.items()}

    def log_masses(self) -> Array:
        """Laplace's approximations, up to one constant."""
        return self.heights + np.linalg.slogdet(self.frames)[1]


def climb(target: Target, height: Height, starts: Array, enough: float, rounds: int) -> Peaks:
    """Climbs from starts of shape (axes, cells, n) until less than `enough` is left to gain."""
    axes, _, group = starts.shape

    def evaluate(points: Array, owners: Array) -> Array:
        if not target.discrete:
            return height(points, owners)
        return height(points, np.repeat(owners // group, points.shape[1] // owners.size))

    flat = np.ascontiguousarray(starts.reshape(axes, -1))
    found = ascent.climb(evaluate, flat, target.chart.widest, group, enough, rounds)
    return Peaks(*found, np.arange(flat.shape[1]) // group)


def search(
    likelihood: Likelihood,
    priors: Mapping[str, Continuous],
    windows: Mapping[str, Window],
    find: Callable[[Target, Hints], Peaks],
) -> tuple[Target, Peaks]:
    """What `find` finds, in a chart anchored near enough to the best peak to resolve it."""
    hints = likelihood.modes()
    for _ in range(_MOST_ANCHORS):
        target = Target(likelihood, Chart(priors, hints[0] if hints else {}), windows)
        peaks = find(target, hints)
        best = peaks.heights.argmax()
        point = peaks.points[:, best, None].copy()
        resolved = abs(peaks.frames[best]).max(axis=0) >= _RESOLUTION * abs(point[:, 0])
        if resolved.all() or peaks.heights[best] == -np.inf:
            break
        hints = [dict(zip(priors, target.chart.values(point)[:, 0], strict=True)), *hints]
    return target, peaks


def hinted_starts(target: Target, hints: Hints) -> Array:
    """The family's guesses, or the anchor, in every cell."""
    points = np.array([target.chart.point(hint) for hint in hints or [{}]], dtype=float)
    return points.T[:, None].repeat(target.cells, axis=1)


def scanned_starts(target: Target, height: Height, count: int) -> Array:
    """`count` high points of a wide scan, in every cell. Their ranks spread, for variety."""
    scan = _scan(len(target.chart.axes), 3 if count > 2 and target.cells < 256 else 0)
    cells = np.arange(target.cells).repeat(scan.shape[1])
    heights = height(np.tile(scan, target.cells), cells).reshape(target.cells, -1)
    ranks = np.arange(count) ** 2 * scan.shape[1] // (2 * count**2)
    return scan[:, np.argsort(-heights, kind="stable")[:, ranks]]


@cache
def _scan(axes: int, extra_levels: int) -> Array:
    cube = lattice(axes, max(5, 3 + axes) + extra_levels)
    return 1.5 * np.log(cube / (1 - cube))
