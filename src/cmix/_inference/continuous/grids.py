"""Trapezoid rules on product grids, for one mode of any skew and with any tails.

Along each axis the nodes are evenly spaced in asinh((y − centre) / size). They are as dense as the
mode needs near its centre, and few reach far into a tail. Each rule's marginals place the next.
"""

from functools import cache

import numpy as np

from cmix._core import quadrature, reach
from cmix._inference.continuous.accuracy import (
    Nodes,
    QuadratureRule,
    assess,
    influences,
    worth_keeping,
)
from cmix._inference.continuous.modes import Modes
from cmix._inference.continuous.target import Target
from cmix._typing import Array

_SIDES = {
    1: (21, 29, 41, 57, 81, 113, 161, 227, 321, 453, 641),
    2: (17, 22, 28, 35, 44, 55, 69),
}
_FAR = np.array([0.8, 1.7, 2.8, 4.2, 6.5, 11, 25, 60, 150, 1000])  # in standard deviations
_SURVEY = np.r_[-_FAR[::-1], 0, _FAR]
_NODES = 4096  # of several modes at a time: larger temporaries fault in fresh pages
_SIZE = 1.5  # in mean absolute deviations
_RIM = 1 / 30  # times tol: the density at the ends, over that at the top
_GAIN = 3.6  # in accuracy, expected of each grid


def integrate_grids(target: Target, modes: Modes, tols: Array) -> dict[int, QuadratureRule]:
    """For each cell in which grids in a row agree, the finest. A cell has one mode."""
    sides = _SIDES.get(len(modes.points), ())
    if not sides:
        return {}
    grids = _Grids(target, modes, tols[modes.cells])
    runs = grids.placed().nonzero()[0]
    for number, side in enumerate(sides):
        if not runs.size:
            break
        step = 1 + _NODES // side ** len(modes.points)
        some = (runs[start : start + step] for start in range(0, len(runs), step))
        excess = np.concatenate([grids.apply(side, part) for part in some])
        hopeless = (excess > _GAIN ** (len(sides) - 1 - number)) & (number > 0)
        runs = runs[(excess > 1) & ~hopeless]
    return grids.found


class _Grids:
    """What the last grid showed of each mode. Arrays are by axis, by mode, and by place."""

    def __init__(self, target: Target, modes: Modes, tols: Array) -> None:
        self.target, self.cells, self.tols = target, modes.cells, tols
        self.found: dict[int, QuadratureRule] = {}
        self.depths = -np.log(_RIM * tols)
        self.heavy = target.heavy_tailed(modes.cells)
        self.moments: Array | None = None
        self.errors = np.full(len(tols), np.inf)
        lines, values, log_densities = self._survey(modes)
        self.unruly = self.heavy & reach.unruly(values, log_densities, self.depths)
        log_influences = reach.with_variance(values * ~self.unruly[..., None], log_densities)
        self.extents = reach.extents(lines, log_densities, log_influences, self.depths)

    def _survey(self, modes: Modes) -> tuple[Array, Array, Array]:
        """A line through each mode along each axis: its coordinates, values and heights."""
        axes = len(modes.points)
        covariances = np.einsum("nia,nib->anb", modes.frames, modes.frames)
        slopes = covariances / np.sqrt(np.einsum("ana->na", covariances))
        points = np.add(modes.points[..., None, None], slopes[..., None] * _steps(axes), order="C")
        values, log_prior = self.target.place(points.reshape(axes, -1), self.cells)
        heights = self.target.weigh(values.copy(), log_prior, self.cells).reshape(points.shape[1:])
        lines, along = (np.einsum("anak->ank", a.reshape(points.shape)) for a in (points, values))
        return lines.copy(), along.copy(), heights.swapaxes(0, 1).copy()

    def apply(self, side: int, runs: Array) -> Array:
        """Tries a grid on some modes. Returns their errors over their tolerances, or else NaN."""
        cells, tols, depths = self.cells[runs], self.tols[runs], self.depths[runs]
        lines, log_widths = reach.lines(self.extents.take(runs, axis=1), _SIZE, side)
        axes = len(lines)
        along, log_priors = self.target.transform.place(lines.reshape(axes, -1), cells)
        along = along.reshape(lines.shape)
        values = _product(along)
        log_prior, log_volumes = _outer_sum(log_priors.reshape(lines.shape)), _outer_sum(log_widths)
        log_mass = self.target.weigh(values, log_prior, cells) + log_volumes
        tops = log_mass.reshape(len(runs), -1).max(axis=1)
        masses = np.exp(log_mass.reshape(len(runs), -1) - tops[:, None])
        (own,), leverage = assess(self.target, values, masses.reshape(1, -1), tops, cells)

        unruly, heavy = self.unruly[:, runs], self.heavy[:, runs]
        log_densities = np.log(_marginals(masses, axes, side)) - log_widths
        if (heavy > unruly).any():
            unruly |= heavy & reach.unruly(along, log_densities, depths)
            self.unruly[:, runs] = unruly
        influence = influences(values, masses, own, leverage, unruly.T)
        marginals = _marginals(influence, axes, side)
        self.extents[:, runs] = reach.extents(
            lines, log_densities, np.log(marginals) - log_widths, depths
        )

        if self.moments is None:
            self.moments = np.full((len(self.cells), *own.shape[1:]), np.nan)
        distances = quadrature.distances(own, self.moments[runs])
        distances[:, :axes][unruly.T] = 0
        errors = distances.max(axis=1)
        if not self.target.transform.defaults:  # across a kink, two grids can agree by chance
            errors, self.errors[runs] = np.maximum(3 * errors, self.errors[runs]), errors
            errors = np.where(np.isinf(errors), 2 * tols, errors)
        errors = np.maximum(errors, (marginals[..., 0] + marginals[..., -1]).sum(axis=0))
        self.moments[runs] = own
        if (done := (errors <= tols).nonzero()[0]).size:
            nodes = Nodes(values, log_prior + log_volumes, log_mass)
            for run, kept in zip(done, worth_keeping(influence[done], tols[done]), strict=True):
                chosen = kept.nonzero()[0] + run * len(kept)
                self.found[int(cells[run])] = nodes.take(chosen), float(errors[run])
        return np.where(self.placed()[runs], errors / tols, np.nan)

    def placed(self) -> Array:
        """Whether each mode's next grid can be laid."""
        _, spread, low, high = self.extents.T
        return ((1e-9 * (high - low) < spread) & (low < high)).all(axis=1)


@cache
def _steps(axes: int) -> Array:
    """Beside a line's own coordinate, the others follow their regression for a short way."""
    return np.where(np.eye(axes, dtype=bool)[:, None, :, None], _SURVEY, _SURVEY.clip(-3, 3))


def _product(along: Array) -> Array:
    """From the values along each axis, those at the nodes of all modes."""
    if len(along) == 1:
        return along.reshape(1, -1).copy()
    values = np.empty((*along.shape, along.shape[2]))
    values[0], values[1] = along[0, :, :, None], along[1, :, None]
    return values.reshape(2, -1)


def _outer_sum(terms: Array) -> Array:
    """From terms along each axis, their sums at the nodes of all modes."""
    return (terms[0] if len(terms) == 1 else terms[0, :, :, None] + terms[1, :, None]).ravel()


def _marginals(masses: Array, axes: int, side: int) -> Array:
    if axes == 1:
        return masses[None]
    square = masses.reshape(-1, side, side)
    return np.array([np.einsum("nij->ni", square), np.einsum("nij->nj", square)])
