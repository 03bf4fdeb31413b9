"""The risk under a callable loss, and its least, for laws that have a continuous part.

The risk is scanned across the law, its deepest dips are followed to their bottoms, and the heaviest
atoms are tried outright.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from cmix._decision.laws.base import LossFunction
from cmix._decision.laws.panels import Panels, Scale
from cmix._decision.laws.roots import bracketed_minimum
from cmix._decision.laws.table import losses_at
from cmix._typing import Array
from cmix.pieces import Binomial, Piece, Point

if TYPE_CHECKING:
    from cmix._decision.laws.blend import Blend

_ROWS = 256  # at a time
_LEVELS = np.r_[0.01, np.linspace(0.06, 0.94, 12), 0.99]
_NEAR = np.array([-3, -1.5, -0.5, 0.5, 1.5, 3])  # in z
_FAR = np.array([-np.inf, -100, -15, -6, 6, 15, 100, np.inf])
_DIPS, _ATOMS = 3, 8  # that are tried, in each row
_ROUGH, _FINE = 1e-4, 1e-7  # tolerances of the scan, and of all else
_STEP = 1e-5  # of z, to which a dip is followed
_SPAN = 4e-3  # of z, for the last parabola


def risks(law: "Blend", loss: LossFunction, estimates: Array) -> Array:
    """The expected loss of the estimates for a `Blend`'s U · R laws."""
    found = np.full(law.shape[0] * law.shape[1], np.nan)
    for rows, risk in _blocks(law, loss):
        found[rows] = risk(np.arange(rows.size), estimates[rows], _FINE)
    return found


def least_risk(law: "Blend", loss: LossFunction) -> Array:
    """The best estimate for each of a `Blend`'s U · R laws, within the range of X."""
    best = np.full(law.shape[0] * law.shape[1], np.nan)
    for rows, risk in _blocks(law, loss):
        best[rows] = _search(risk)
    return best


def _blocks(law: "Blend", loss: LossFunction) -> Iterator[tuple[Array, "_Risk"]]:
    ends = np.array([_range_of(piece) for piece in law.pieces])
    law = law.in_one_row()
    allowed = np.flatnonzero(law.total[0] > 0)
    for start in range(0, allowed.size, _ROWS):
        rows = allowed[start : start + _ROWS]
        some = law.take(rows)
        yield rows, _Risk(some, Scale(some, ends.min(), ends.max()), loss)


def _range_of(piece: Piece) -> tuple[float, float]:
    low, high = (piece.at, piece.at) if isinstance(piece, Point) else (piece.lowest, piece.highest)
    return np.nanmin(low), np.nanmax(high)


class _Risk:
    """Of R laws, each split into a continuous part and atoms, whose `places` are (R, A)."""

    def __init__(self, law: "Blend", scale: Scale, loss: LossFunction) -> None:
        self.loss, every = loss, np.arange(law.shape[1])
        smooth = law.part(lambda piece: piece.continuous)
        self.scale, self.panels, self.share = scale, None, np.zeros(every.size)
        atoms = [*_atoms(law)]
        if smooth:
            self.panels, self.share = Panels(smooth, self.scale), (smooth.total / law.total)[0]
            if (outside := np.nan_to_num(self.panels.outside.T)).any():
                ends = self.scale.x(every, self.scale.ends.T)
                atoms.append((ends, outside * self.share[:, None]))
        empty = np.empty((every.size, 0))
        self.places, self.masses = map(np.hstack, zip((empty, empty), *atoms, strict=True))

    def __call__(self, rows: Array, estimates: Array, tol: float) -> Array:
        """The risk of each estimate at its row."""
        total = np.zeros(rows.size)
        owners, atoms = np.nonzero(self.masses[rows])
        if owners.size:
            terms = losses_at(self.loss, estimates[owners], self.places[rows[owners], atoms])
            total += np.bincount(owners, terms * self.masses[rows[owners], atoms], rows.size)
        if self.panels and self.panels.rows.size:

            def losses(owners: Array, x: Array) -> Array:
                return losses_at(self.loss, estimates[owners, None].repeat(x.shape[1], 1), x)

            cuts = self.scale.z(rows, estimates[:, None])[:, 0]
            total += self.share[rows] * self.panels.averages(losses, rows, cuts, tol)
        return np.where(np.isnan(total), np.inf, total)

    def in_z(self, tol: float) -> Callable[[Array, Array], Array]:
        """The same, of estimates that are given by their coordinates."""
        return lambda rows, z: self(rows, self.scale.x(rows, z[:, None])[:, 0], tol)


def _atoms(law: "Blend") -> Iterator[tuple[Array, Array]]:
    """The places and masses, each (R, A), of each discrete piece."""
    shape = (1, law.weights.shape[1], law.shape[1])
    for piece in law.pieces:
        if piece.continuous:
            continue
        masses = np.broadcast_to(piece.weight * law.weights[..., None], shape)[0] / law.total
        places = np.broadcast_to(piece.mean(), shape)[0].astype(float)
        if isinstance(piece, Binomial):
            places = np.arange(np.max(piece.trials) + 1.0)[:, None] + np.zeros(shape[2])
            masses = np.array(
                [
                    (masses * np.exp(piece.log_density(x))).sum(axis=(0, 1))
                    for x in places[:, None, None]
                ]
            )
        elif (places == places[0]).all():
            places, masses = places[:1], masses.sum(axis=0, keepdims=True)
        yield places.T, masses.T


def _search(risk: _Risk) -> Array:
    every, scale = np.arange(len(risk.places)), risk.scale
    heaviest = np.argsort(-risk.masses, axis=1, kind="stable")[:, :_ATOMS]
    atoms, masses = (np.take_along_axis(a, heaviest, 1) for a in (risk.places, risk.masses))
    marks = [_NEAR + np.zeros((every.size, 1)), np.where(masses > 0, scale.z(every, atoms), 0)]
    marks += [risk.panels.quantiles(_LEVELS)] if risk.panels else []
    rows, starts = _dips(risk, np.hstack(marks))
    found, least = bracketed_minimum(risk.in_z(_FINE), rows, starts, _STEP)
    found = _polished(risk, rows, found, least)

    # An atom wins a tie: next to one, the search only comes close.
    held, which = np.nonzero(masses)
    at_atoms = risk(held, atoms[held, which], _FINE)
    estimates = np.r_[atoms[held, which], scale.x(rows, found[:, None])[:, 0]]
    rows, least = np.r_[held, rows], np.r_[at_atoms - 1e-12 * abs(at_atoms), least]
    order = np.lexsort((np.where(np.isnan(least), np.inf, least), rows))
    chosen = order[np.searchsorted(rows[order], every)]
    if not np.isfinite(least[chosen]).all():
        raise ValueError(
            "loss(estimate, x) averages to inf or NaN for every estimate; give one that is finite "
            "wherever X can be"
        )
    best = estimates[chosen]
    ends = scale.x(every, scale.ends.T)
    if (
        scale.span == np.inf
        and ((best >= ends[:, 1]) | (best <= ends[:, 0]) & (scale.low == -np.inf)).any()
    ):
        raise ValueError(
            "the average of loss(estimate, x) falls without end as the estimate moves away from X; "
            "check its sign, and the order of its arguments"
        )
    return best


def _polished(risk: _Risk, rows: Array, z: Array, least: Array) -> Array:
    """Where a dip is smooth, a wider parabola finds its bottom in spite of the risk's own error."""
    at = risk.in_z(_FINE)
    below, above = at(rows, z - _SPAN), at(rows, z + _SPAN)
    bend = below + above - 2 * least
    move = _SPAN * (below - above) / (2 * bend)
    move = np.where(abs(move) < _SPAN, move, 0)
    return np.where(
        at(rows, z + move) <= least + np.minimum(bend / 20, _FINE * abs(least)), z + move, z
    )


def _dips(risk: _Risk, near: Array) -> tuple[Array, Array]:
    """The rows of the deepest dips, and three points across each. `near`, (R, M), span the laws."""
    z = np.hstack([near, _FAR + np.zeros((len(near), 1))])
    z = np.sort(z.clip(*risk.scale.ends[..., None]), axis=1)
    count, size = z.shape
    repeated = np.diff(z, prepend=-np.inf) < _STEP
    z = np.sort(np.where(repeated, np.inf, z), axis=1)
    rows, places = np.nonzero(np.isfinite(z))
    scanned = np.full((count, size + 2), np.inf)
    scanned[rows, places + 1] = risk.in_z(_ROUGH)(rows, z[rows, places])
    heights = scanned[:, 1:-1]
    far = (z < near.min(axis=1, keepdims=True)) | (z > near.max(axis=1, keepdims=True))
    # Where the risk is level, its error must not draw the estimate far from X.
    best = heights.min(axis=1, keepdims=True, where=~far, initial=np.inf)
    worst = heights.max(axis=1, keepdims=True, where=~far, initial=-np.inf)
    margin = np.clip(worst - best, 1e-3 * abs(best), abs(best)) * 3 * _ROUGH
    heights[far & (heights.min(axis=1, keepdims=True) >= best - margin)] = np.inf
    is_dip = (heights <= scanned[:, :-2]) & (heights <= scanned[:, 2:]) & np.isfinite(z)
    # Of equal risks, as under a loss that sees only a sign, the most central comes first.
    order = np.lexsort((abs(z), np.where(is_dip, heights, np.inf)))[:, :_DIPS]
    lowest = heights.min(axis=1, keepdims=True)
    depth = np.sort(heights, axis=1)[:, size // 2, None] - lowest
    worth = np.take_along_axis(is_dip & (heights < lowest + depth), order, axis=1)
    worth[:, 0] = True
    rows, ranks = np.nonzero(worth)
    last = np.isfinite(z).sum(axis=1)[rows] - 1
    around = (order[rows, ranks] + np.arange(-1, 2)[:, None]).clip(0, last)
    return rows, z[rows, around]
