"""The search for the peaks of a likelihood or a posterior."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from cmix._core import ascent
from cmix._errors import ConvergenceError
from cmix._inference.continuous.chart import ONE_CELL, Chart
from cmix._inference.continuous.points import lattice
from cmix._inference.continuous.target import Target
from cmix._inference.members import Likelihood
from cmix._priors import Continuous
from cmix._priors.discrete import Window
from cmix._typing import Array

Height = Callable[[Array, Array], Array]  # of points and their cells
Hints = Sequence[Mapping[str, float]]

_RESOLUTION = 1e-7  # the least width of a peak, over its distance from the anchor
_MOST_ANCHORS = 20
_MOST_PARTS = 2**12


class Peaks(NamedTuple):
    """S local maxima. The rows of a frame are the axes of the normal law that fits one."""

    points: Array  # (axes, S)
    heights: Array
    frames: Array  # (S, axes, axes)
    log_volumes: Array  # of the frames
    rested: Array
    cells: Array

    def take(self, chosen: Array) -> "Peaks":
        return Peaks(
            np.ascontiguousarray(self.points[:, chosen]), *(field[chosen] for field in self[1:])
        )

    def joined(self, other: "Peaks") -> "Peaks":
        rest = map(np.concatenate, zip(self[1:], other[1:], strict=True))
        return Peaks(np.hstack([self.points, other.points]), *rest)

    def members(self, target: Target) -> dict[str, Array]:
        """The parameters there, as (1, S) arrays."""
        members = target.members(target.chart.values(self.points, self.cells), self.cells)
        return {name: column[None] for name, column in members.items()}

    def resolved(self) -> Array:
        """Whether each is near enough to the chart's anchor for floats to resolve it."""
        return (abs(self.frames).max(axis=1) >= _RESOLUTION * abs(self.points.T)).all(axis=1)

    def log_masses(self) -> Array:
        """Laplace's approximations, up to one constant."""
        return self.heights + self.log_volumes


def climb(target: Target, height: Height, starts: Array, enough: float, rounds: int) -> Peaks:
    """Climbs from starts of shape (axes, cells, n) until less than `enough` is left to gain."""
    axes, _, group = starts.shape

    def evaluate(points: Array, owners: Array) -> Array:
        return height(points, owners // group if target.cells > 1 else ONE_CELL)

    flat = np.ascontiguousarray(starts.reshape(axes, -1))
    found = ascent.climb(evaluate, flat, target.chart.widest, group, enough, rounds)
    return Peaks(*found, np.arange(flat.shape[1]) // group)


def search(
    likelihood: Likelihood,
    priors: Mapping[str, Continuous],
    windows: Mapping[str, Window],
    find: Callable[[Target, Hints], Peaks],
    hints: Hints = (),
) -> tuple[Target, Peaks]:
    """What `find` finds, in a chart anchored near enough to the best peak to resolve it."""
    hints, parts = hints or likelihood.modes(), _parts(priors)
    for _ in range(_MOST_ANCHORS):
        charts = [Chart(some, hints[0] if hints else {}) for some in parts]
        target = Target(likelihood, charts, windows)
        peaks = find(target, hints)
        best = peaks.heights.argmax()
        if peaks.resolved()[best] or peaks.heights[best] == -np.inf:
            break
        found = peaks.members(target)
        hints = [{name: found[name][0, best] for name in priors}, *hints]
    return target, peaks


def _parts(priors: Mapping[str, Continuous]) -> list[dict[str, Continuous]]:
    """The combinations of the priors' smooth parts."""
    each = [prior.parts() for prior in priors.values()]
    if (count := math.prod(map(len, each))) > _MOST_PARTS:
        raise ConvergenceError(
            f"the priors on {', '.join(priors)} have {count} smooth parts between them, and the "
            f"limit is {_MOST_PARTS}; use fewer bins, or smooth priors"
        )
    return [dict(zip(priors, some, strict=True)) for some in itertools.product(*each)]


def hinted_starts(target: Target, hints: Hints) -> Array:
    """The family's guesses, or the anchor, in every cell."""
    points = {chart: [chart.point(hint) for hint in hints or [{}]] for chart in set(target.charts)}
    return np.array([points[chart] for chart in target.charts], float).transpose(2, 0, 1)


def scanned_starts(target: Target, height: Height, count: int) -> Array:
    """`count` high points of a wide scan, in every cell. Their ranks spread, for variety."""
    scan = _scan(len(target.chart.axes), 3 if count > 2 and target.cells < 256 else 0)
    everywhere = np.tile(scan, target.cells) if target.cells > 1 else scan
    depths = -height(everywhere, np.arange(target.cells)).reshape(target.cells, -1)
    ranks = [rank**2 * scan.shape[1] // (2 * count**2) for rank in range(count)]
    return scan.take(depths.argsort(kind="stable").take(ranks, axis=1), axis=1)


@cache
def _scan(axes: int, extra_levels: int) -> Array:
    cube = lattice(axes, max(5, 3 + axes) + extra_levels)
    return 1.5 * np.log(cube / (1 - cube))
