"""A partition of unity that gives each mode a cell, and so a quadrature rule, of its own."""

import numpy as np

from cmix._inference.continuous.modes import Modes
from cmix._inference.continuous.target import Cut, Target
from cmix._typing import Array

_CLEAR = 1.5  # the least distance of a cut from every mode, in that mode's standard deviations
_REMOTE, _SHARPEST = 30, 10  # a nearer mode may be only so many times as wide as the cut
# A cut of width w leaves about exp(−d² / 2(w² + s²)) of a mode, d away and s wide, on its far side.
_LEAK = 20  # in nats: so little is no island
_GENTLEST = 0.5  # the least w² / s², lest the cut itself need close nodes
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
    roots = s**0.5  # the narrower mode gets more room than its width alone would give it
    places = x[:, :-1] + np.diff(x) * roots[:, :-1] / (roots[:, :-1] + roots[:, 1:])
    distances = abs(places[..., None] - x[:, None])
    sds = s[:, None]
    # As gentle as it can be without leaving an island of one mode in the other's cell.
    widths = np.maximum(distances**2 / (2 * _LEAK) - sds**2, _GENTLEST * sds**2).min(axis=2) ** 0.5
    harmless = (distances > _REMOTE * sds) | (_SHARPEST * widths[..., None] > sds)
    clearances = (distances / sds * harmless).min(axis=2)
    axis, gap = np.unravel_index(clearances.argmax(), clearances.shape)
    if not clearances[axis, gap] > _CLEAR:
        return None
    return Cut(int(axis), float(places[axis, gap]), float(widths[axis, gap]))
