"""A partition of unity that gives each mode a cell, and so a quadrature rule, of its own."""

import numpy as np

from cmix._inference.continuous.modes import Modes
from cmix._inference.continuous.target import Cut, Target
from cmix._typing import Array

_CLEAR = 1.5  # the least distance of a cut from every mode, in that mode's standard deviations
_MOST_MODES = 16  # more are spikes, which one lattice resolves together


def divide(target: Target, modes: Modes) -> tuple[Target, Modes, Array]:
    """The same posterior in more cells; the modes in those; and the cell that each was part of."""
    counts, parents = np.bincount(modes.cells, minlength=target.cells), list(range(target.cells))
    cells, sds = modes.cells.copy(), modes.sds()
    cuts: dict[int, list[Cut]] = {}
    pending = np.flatnonzero((counts > 1) & (counts <= _MOST_MODES)).tolist()
    while pending:
        own = np.flatnonzero(cells == (cell := pending.pop()))
        if len(own) > 1 and (cut := _clearest(modes.points[:, own], sds[:, own])):
            new, earlier = len(parents), cuts.get(cell, [])
            parents.append(parents[cell])
            cuts[cell], cuts[new] = [*earlier, cut._replace(width=-cut.width)], [*earlier, cut]
            cells[own[modes.points[cut.axis, own] > cut.place]] = new
            pending += [cell, new]
    origins = np.array(parents)
    return target.divided(origins, cuts) if cuts else target, modes._replace(cells=cells), origins


def _clearest(points: Array, sds: Array) -> Cut | None:
    """The cut between two modes that lies farthest from all; None if that is too near."""
    order = points.argsort(axis=1)
    x, s = np.take_along_axis(points, order, 1), np.take_along_axis(sds, order, 1)
    places = x[:, :-1] + np.diff(x) * s[:, :-1] / (s[:, :-1] + s[:, 1:])
    distances = abs(places[..., None] - x[:, None])
    clearances = (distances / s[:, None]).min(axis=2)
    axis, gap = np.unravel_index(clearances.argmax(), clearances.shape)
    if not clearances[axis, gap] > _CLEAR:
        return None
    # As gentle as it can be without leaving an island of one mode in the other's cell.
    squares = np.maximum(distances[axis, gap] ** 2 / 40 - s[axis] ** 2, s[axis] ** 2 / 2)
    return Cut(int(axis), float(places[axis, gap]), float(squares.min() ** 0.5))
