"""Adaptive cubature, for a posterior that no one smooth map can follow.

Such are one with several legs, and one with a far shelf. Each box has a product of Gauss rules, and
those that err most are halved. Coordinates are asinh((y − centre) / size), so that few boxes reach
far. The nodes of an earlier rule and the modes act as witnesses of mass that a box has not seen.
"""

import math
from collections.abc import Iterator
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from cmix._inference.continuous.accuracy import BLOCK, Nodes, worth_keeping
from cmix._inference.continuous.modes import Modes
from cmix._inference.continuous.target import Target
from cmix._inference.members import MAX_MEMBERS
from cmix._typing import Array

_ORDER, _ROUGH_ORDER, _ROUGH = 8, 6, 3e-3  # the lower order serves a tol above the last
_SIZE = 2  # in the heaviest mode's standard deviations
_INNER = 2.0  # the first boxes' edges, other than the ends
_FARTHEST, _FARTHEST_LINEAR = 300, 1e9  # along a logarithmic axis, and in a prior's spreads
_BULK, _WIDEST = 3, 10  # a box within so many of a mode's sds of it, is at most so many wide
_UNSEEN = 1.0  # in nats: a witness so far above all of a box's nodes was missed
_DECAYS = 2  # of the four further steps that the Legendre terms have to fall, those relied on
_BALANCE = 4.5  # the most that a box may be wider than a neighbour whose mass runs into it
_SPLIT = 0.1  # of the largest error: boxes with more are halved in one round
_PATIENCE = 16  # times the first turn's nodes: by then the fault is not one that halving mends
_LOST = 40  # in nats below tol²: a lighter node is not probed
_LIGHT = 1e-3  # times tol: the most mass that the lightest boxes hold together


class Witnesses(NamedTuple):
    """What an earlier rule found."""

    points: Array
    log_densities: Array
    log_masses: Array
    moments: Array  # the mean and standard deviation of each quantity, and then the log evidence
    exempt: Array  # by quantity, whether it has no variance


class _Weighed(NamedTuple):
    """Boxes are on the last axis. Terms are 1, each quantity, and then each one's square."""

    low: Array
    high: Array
    tops: Array  # the greatest log density
    faces: Array  # (2, axes, boxes): the influence, were the box all like its low or its high face
    sums: Array  # (terms, boxes)
    errors: Array  # (terms, axes, boxes)
    values: Array  # (axes, nodes, boxes)
    log_prior: Array  # (nodes, boxes), like the next two
    log_mass: Array
    leverage: Array


@cache
def _rule(axes: int, order: int) -> tuple[Array, Array, Array, Array]:
    """In the unit cube: nodes; weights; factors for each axis's last Legendre terms, and faces."""
    line, weights = legendre.leggauss(order)
    last = legendre.legvander(line, order - 1).T[-4:] * np.sqrt(2 * np.arange(order) + 1)[-4:, None]
    index = np.indices((order,) * axes).reshape(axes, -1)
    volumes = reduce(np.multiply, weights[index] / 2)
    layers = np.array([index == 0, index == order - 1]) / (weights[0] / 2)
    return (1 + line[index]) / 2, volumes, last[:, index].reshape(4 * axes, -1), layers


def box_rules(
    target: Target, modes: Modes, tol: float, seen: list[Witnesses], due: int
) -> Iterator[tuple[Nodes | None, float]]:
    """`Boxes.attempts`, guided by the last that has been `seen` when they start."""
    yield from Boxes(target, modes, tol, seen[-1]).attempts(due)


class Boxes:
    """Refines one cell's boxes."""

    def __init__(self, target: Target, modes: Modes, tol: float, witnesses: Witnesses) -> None:
        self.target, self.tol, self.axes = target, tol, len(modes.points)
        self.order = _ROUGH_ORDER if tol > _ROUGH else _ORDER
        best, sds = modes.log_masses().argmax(), modes.sds()
        self.centre, self.size = modes.points[:, best, None], _SIZE * sds[:, best, None]
        self.means, spreads = witnesses.moments[:-1].T[..., None]
        self.units = spreads + 1e-11 * abs(self.means) + 1e-300
        self.log_unit = max(witnesses.moments[-1, 0], modes.log_masses().max())
        self.exempt, self.heavy = witnesses.exempt[:-1].copy(), target.heavy_tailed()[:, 0]
        self.marks, self.heights = self._coordinates(witnesses.points), witnesses.log_densities
        self.masses = np.exp(witnesses.log_masses - self.log_unit)
        self.first = self._around(modes.points, sds)

    def attempts(self, due: int) -> Iterator[tuple[Nodes | None, float]]:
        """The error after `due` nodes and at each doubling; and the nodes once it is within tol."""
        boxes = self._weighed(*self.first)
        work = boxes.log_mass.size
        before = np.zeros(len(boxes.sums))
        most = min(_PATIENCE * due, MAX_MEMBERS)
        while work <= most:
            totals = boxes.sums.sum(axis=1)
            scales = self._scales(boxes.sums, totals)
            by_term = boxes.errors * scales[:, None, None]
            unseen = self._unseen(boxes) * scales[0]
            error = np.sqrt((by_term**2).sum(axis=(1, 2)).max()) + unseen.sum()
            error = max(error, (abs(totals - before) * scales).max())
            coarse = _too_coarse(boxes, self.tol * totals[0])
            if error <= self.tol and not coarse.any():
                yield self._nodes(boxes), error
                return
            if math.isnan(error):
                return
            if work >= due:
                yield None, error
                due = 2 * work
            # Test functions stand for other rows too, so their features must not draw the nodes.
            steering = np.r_[0 : 1 + self.axes, 1 + len(self.means) + np.arange(self.axes)]
            by_axis = by_term[steering].max(axis=0)
            own = by_axis.sum(axis=0) + unseen
            split = (own >= min(_SPLIT * own.max(), self.tol)) & (error > self.tol)
            across = np.where(unseen > by_axis.sum(axis=0), boxes.high - boxes.low, by_axis)
            across = np.where(split, across, coarse)
            split |= coarse.any(axis=0)
            new = self._weighed(*_halves(boxes.low, boxes.high, across.argmax(axis=0), split))
            kept = (field[..., ~split] for field in boxes)
            boxes = _Weighed(*(np.concatenate(pair, -1) for pair in zip(kept, new, strict=True)))
            work, before = work + new.log_mass.size, totals

    def _coordinates(self, points: Array) -> Array:
        return np.arcsinh((points - self.centre) / self.size)

    def _around(self, points: Array, sds: Array) -> tuple[Array, Array]:
        """The first boxes, none of which is so large that a mode could hide in it."""
        linear = np.array([[axis.linear] for axis in self.target.transform.axes])
        reach = np.where(linear, _FARTHEST_LINEAR * self.size.clip(1), _FARTHEST)
        ends = np.arcsinh(reach / self.size).clip(2 * _INNER)
        edges = np.hstack([-ends, [[-_INNER, _INNER]] * self.axes, ends])
        index = np.indices((3,) * self.axes).reshape(self.axes, -1)
        low, high = (np.take_along_axis(edges, index + side, 1) for side in (0, 1))
        start, stop = (self._coordinates(points + k * _BULK * sds)[:, None] for k in (-1, 1))
        while True:
            near = ((low[..., None] < stop) & (start < high[..., None])).all(axis=0)
            excess = ((high - low)[..., None] / (stop - start) * near).max(axis=2)
            split = excess.max(axis=0) > _WIDEST / (2 * _BULK)
            if not split.any() or low.size * self.order**self.axes > MAX_MEMBERS:
                return low, high
            halves = _halves(low, high, excess.argmax(axis=0), split)
            low, high = (
                np.hstack([low[:, ~split], halves[0]]),
                np.hstack([high[:, ~split], halves[1]]),
            )

    def _weighed(self, low: Array, high: Array) -> _Weighed:
        unit, volumes, factors, layers = _rule(self.axes, self.order)
        if low.shape[1] > (step := max(BLOCK // len(volumes), 1)):
            runs = (np.s_[:, start : start + step] for start in range(0, low.shape[1], step))
            parts = [self._weighed(low[run], high[run]) for run in runs]
            return _Weighed(*(np.concatenate(field, -1) for field in zip(*parts, strict=True)))
        at = low[..., None] + (high - low)[..., None] * unit[:, None]
        points = self.centre + self.size * np.sinh(at.reshape(self.axes, -1))
        log_volumes = np.log(
            ((self.size * (high - low))[..., None] * np.cosh(at)).prod(0) * volumes
        )
        values, log_prior = self.target.place(np.ascontiguousarray(points))
        heights = self.target.weigh(values, log_prior).reshape(log_volumes.shape)
        log_mass = heights + log_volumes
        mass = np.exp(log_mass - self.log_unit).ravel()
        lit = np.flatnonzero(mass > self.tol**2 * math.exp(-_LOST))
        terms = np.zeros((1 + 2 * len(self.means), mass.size))
        terms[0] = 1
        if lit.size:
            terms[1:, lit] = self._terms(values.take(lit, axis=1))
        squares = terms[1 + len(self.means) :][~self.exempt]
        leverage = squares.max(axis=0, initial=0).reshape(log_mass.shape)
        faces = np.einsum("bk,sak->sab", mass.reshape(leverage.shape) * (1 + leverage), layers)
        terms = (terms * mass).reshape(-1, *log_mass.shape)
        last = np.einsum("tbk,fk->tfb", terms, factors).reshape(len(terms), 2, 2, self.axes, -1)
        lower, upper = np.hypot(last[:, :, 0], last[:, :, 1]).swapaxes(0, 1)
        errors = upper * np.fmin(upper / lower, 1) ** _DECAYS
        log_prior = log_prior.reshape(log_mass.shape) + log_volumes
        values = values.reshape(self.axes, *log_mass.shape).swapaxes(1, 2)
        fields = heights.max(axis=1), faces, terms.sum(axis=2), errors, values
        return _Weighed(low, high, *fields, log_prior.T, log_mass.T, leverage.T)

    def _terms(self, values: Array) -> Array:
        """Each quantity and then half its mean square, in the witnesses' units."""
        means, variances = self.target.probe(values, np.zeros(1, np.intp))
        offsets = ((np.vstack([values, means]) - self.means) / self.units).clip(-1e100, 1e100)
        squares = offsets**2
        squares[self.axes :] += (
            variances / self.units[self.axes :] / self.units[self.axes :]
        ).clip(max=1e200)
        return np.vstack([offsets, squares / 2])

    def _scales(self, sums: Array, totals: Array) -> Array:
        """What turns each term's error into the units of `tol`; 0 if it has no variance."""
        count = len(self.means)
        means, squares = totals[1 : 1 + count] / totals[0], 2 * totals[1 + count :] / totals[0]
        if self.heavy.any():  # as for lattices: a variance that hangs on the lightest hardly exists
            order = sums[0].argsort()
            light = order[sums[0, order].cumsum() < _LIGHT * self.tol * totals[0]]
            hanging = sums[1 + count :, light].sum(axis=1) / totals[1 + count :]
            limits = np.full(count, min(300 * self.tol, 0.1))
            limits[: self.axes] = np.where(self.heavy, self.tol, np.inf)
            self.exempt |= hanging > limits
        rounding = 1e-11 * abs(self.means / self.units)[:, 0] + 1e-100
        sds = np.sqrt((squares - means**2).clip(0)) + rounding
        return np.r_[1, ~self.exempt / sds, ~self.exempt / sds**2] / totals[0]

    def _unseen(self, boxes: _Weighed) -> Array:
        """By box, the mass of the witnesses that stand far above its nodes."""
        missed = self.heights[:, None] > boxes.tops + _UNSEEN
        for marks, low, high in zip(self.marks[..., None], boxes.low, boxes.high, strict=True):
            missed &= (low <= marks) & (marks < high)
        return np.einsum("w,wb->b", self.masses, missed)

    def _nodes(self, boxes: _Weighed) -> Nodes:
        log_mass = boxes.log_mass.ravel()
        mass = np.exp(log_mass - log_mass.max())
        influence = mass * (1 + boxes.leverage.ravel()) / mass.sum()
        kept = worth_keeping(influence[None], np.array([self.tol]))[0].nonzero()[0]
        values = boxes.values.reshape(self.axes, -1)
        return Nodes(values, boxes.log_prior.ravel(), log_mass).take(kept)


def _too_coarse(boxes: _Weighed, least: float) -> Array:
    """By axis and box, its width over a neighbour's whose mass runs into it; 0 if that is mild.

    A thin ridge would go on unseen between such a box's nodes.
    """
    low, high, ratios = boxes.low, boxes.high, np.zeros(boxes.low.shape)
    for side, axis in np.ndindex(boxes.faces.shape[:2]):
        own = np.flatnonzero(boxes.faces[side, axis] > least)
        near, far = (high, low) if side else (low, high)
        which, other = (near[axis, own, None] == far[axis]).nonzero()
        own = own[which]
        overlap = (low[:, own] < high[:, other]) & (low[:, other] < high[:, own])
        touch = overlap.sum(axis=0) == len(low) - 1
        own, other = own[touch], other[touch]
        np.maximum.at(ratios.T, other, ((high - low)[:, other] / (high - low)[:, own]).T)
    return ratios * (ratios > _BALANCE)


def _halves(low: Array, high: Array, across: Array, chosen: Array) -> tuple[Array, Array]:
    """The corners of the halves of the chosen boxes, each cut across its own axis."""
    cut = np.arange(len(low))[:, None] == across[chosen]
    low, high = low[:, chosen], high[:, chosen]
    middle = (low + high) / 2
    return np.hstack([low, np.where(cut, middle, low)]), np.hstack(
        [np.where(cut, middle, high), high]
    )
