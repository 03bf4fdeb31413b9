"""Tiles: some members and some rows, all of whose products are integrated on the same panels.

A tile of k members and r rows needs k + r functions at each node for its k · r integrals. Panels
end at multiples of powers of 2, so that functions which are alike ask for the same ones.
"""

import math
from typing import NamedTuple

import numpy as np

from cmix._core.products import MOST_LANES
from cmix._typing import Array, Shape
from cmix.families.pairs.integration.factors import Transform
from cmix.families.pairs.integration.modes import Modes

_STEP = 3.0  # standard deviations, about, in a panel next to a mode
_NEAR = np.arange(-2.0, 3)
_REACH = 4  # steps past the outermost modes
_FAR = 8  # times wider
_MOST_LEVELS = 64
_FARTHEST = 1e40  # times a tile's first span: how far a tail is followed along the whole line
_DEEPEST = 300  # the same towards an end of the support, in e-folds past the modes
_SIZES = 2 ** np.arange(MOST_LANES.bit_length())
_VECTOR = 8  # functions: the kernel is slow on what is left of its longer side
_EVALUATION = 40  # of one function on one panel, in units of the cost of one product there


class Panels(NamedTuple):
    """Stretches of the transform's coordinate, in the order of their tiles and then of place."""

    tile: Array
    low: Array
    high: Array

    def take(self, which: Array | slice) -> "Panels":
        return Panels(self.tile[which], self.low[which], self.high[which])

    @classmethod
    def join(cls, some: "list[Panels]") -> "Panels":
        joined = cls(*map(np.concatenate, zip(*some, strict=True)))
        return joined.take(np.lexsort((joined.low, joined.tile)))

    @classmethod
    def between(cls, tiles: Array, points: Array) -> "Panels":
        """From a sorted row of points for each tile. Repeats and NaN are passed over."""
        rows, places = np.nonzero(points[:, 1:] > points[:, :-1])
        return cls(tiles[rows], points[rows, places], points[rows, places + 1])


class Tiles(NamedTuple):
    """T tiles of k members and r rows.

    Attributes:
        members: The source's functions in each, (T, k).
        rows: The channel's, (T, r).
        places: For each element of the result, its index in an array of shape (T, k, r).
        ends: The least and the greatest u at which each tile is evaluated, (T, 2).
        panels: The first panels.
    """

    members: Array
    rows: Array
    places: Array
    ends: Array
    panels: Panels


def tiles_of(
    shapes: tuple[Shape, Shape], modes: tuple[Modes, Modes], transform: Transform
) -> Tiles:
    """Tiles that cover the broadcast of the source's functions with the channel's."""
    shape = np.broadcast_shapes(*shapes)
    padded = [(1,) * (len(shape) - len(own)) + own for own in shapes]
    # Axes along which both vary come first, then the source's own, then the channel's.
    kinds = [0 if k == r else 1 if r == 1 else 2 for k, r in zip(*padded, strict=True)]
    axes = sorted(range(len(shape)), key=kinds.__getitem__)
    batch = math.prod(n for n, kind in zip(shape, kinds, strict=True) if kind == 0)

    steps = [_steps(own) for own in modes]
    points = _points(modes, steps)
    indices = [
        np.arange(math.prod(s)).reshape(s).transpose(axes).reshape(batch, -1) for s in padded
    ]
    sizes = _sizes([own[index[0]] for own, index in zip(points, indices, strict=True)])
    (members, of_member), (rows, of_row) = map(_grouped, indices, modes, steps, sizes)
    (_, across, k), (_, along, r) = members.shape, rows.shape
    members = np.repeat(members, along, axis=1).reshape(-1, k)
    rows = np.tile(rows, (1, across, 1)).reshape(-1, r)

    first = np.arange(batch)[:, None] * (across * along * k * r)
    of_member = first + of_member // k * (along * k * r) + of_member % k * r
    places = of_member[:, :, None] + (of_row // r * (k * r) + of_row % r)[:, None]
    places = places.reshape([shape[axis] for axis in axes]).transpose(np.argsort(axes))
    asked = points[0][members], points[1][rows]
    reach = _reach(modes, steps, (members, rows))
    if transform.identity:
        ends = reach + _FARTHEST * (reach - reach[:, ::-1])
    else:
        ends = _around_modes(modes, members, rows)
    ends = ends.clip(*transform.ends)
    return Tiles(members, rows, places, ends, _first_panels(asked, reach, ends))


def _reach(modes: tuple[Modes, Modes], steps: list[Array], functions: tuple[Array, Array]) -> Array:
    """Each tile's first span. Past all its modes, a product falls as fast as either factor."""
    lows, highs, widest = [], [], []
    for own, step, which in zip(modes, steps, functions, strict=True):
        centre = own.centre + 0 * step
        lows.append(np.fmin.reduce(np.fmin(centre, own.marks[:, 1])[which], axis=1))
        highs.append(np.fmax.reduce(np.fmax(centre, own.marks[:, 2])[which], axis=1))
        widest.append(np.fmax.reduce(step[which], axis=1))
    step = np.fmin(*widest)
    low, high = np.floor(np.fmin(*lows) / step) - _REACH, np.ceil(np.fmax(*highs) / step) + _REACH
    reach = np.where(np.isnan(step), [[-1.0], [1.0]], np.array([low, high]) * step)
    # Far narrower functions with light tails confine the product, wherever the others' modes are.
    for side in (0, 1):
        finest = np.fmin.reduce(steps[1 - side][functions[1 - side]], axis=1)
        far_narrower = _FAR * widest[side] <= finest
        if far_narrower.any():
            centre, extent = (a[functions[side]] for a in (modes[side].centre, modes[side].extent))
            low, high = centre - extent[..., 0], centre + extent[..., 1]
            bounds = np.array([low.min(axis=1), high.max(axis=1)])
            reach = np.where(far_narrower & np.isfinite(bounds).all(axis=0), bounds, reach)
    return reach.T


def _around_modes(modes: tuple[Modes, Modes], members: Array, rows: Array) -> Array:
    """Ends so far from the modes that a density is a power there, and yet does not underflow."""
    source, channel = modes
    of_members = np.where(source.width > 0, source.centre, math.nan)[members]
    peaked = (channel.width > 0) & (channel.width < math.inf)
    centres = np.hstack([of_members, np.where(peaked, channel.centre, math.nan)[rows]])
    low, high = np.fmin.reduce(centres, axis=1), np.fmax.reduce(centres, axis=1)
    return np.nan_to_num(np.column_stack([low, high])) + np.array([-_DEEPEST, _DEEPEST])


def _steps(modes: Modes) -> Array:
    """The width of the panels next to each mode; NaN if a function asks for none."""
    usable = (modes.width > 0) & (modes.width < math.inf)
    return np.where(usable, np.exp2(np.rint(np.log2(_STEP * modes.width))), math.nan)


def _points(modes: tuple[Modes, Modes], steps: list[Array]) -> list[Array]:
    """Each function's own ends of panels, which widen fourfold until they reach all the others."""
    places = np.concatenate(
        [a.ravel() for own in modes for a in (own.centre[own.width > 0], own.marks)]
    )
    span = np.fmax.reduce(places) - np.fmin.reduce(places)
    span += 2 * _REACH * np.fmax.reduce(np.concatenate(steps))
    found = []
    for own, step in zip(modes, steps, strict=True):
        levels = np.fmin(np.fmax(np.log2(span / np.fmin.reduce(step)) / 2, 1), _MOST_LEVELS)
        wide = step[:, None] * 4.0 ** np.arange(int(levels) + 1)
        centre, near = own.centre[:, None], step[:, None]
        parts = [own.marks, (np.rint(centre / near) + _NEAR) * near]
        for side, sign in enumerate((-1, 1)):
            ladder = (np.rint(centre / wide) + sign) * wide
            ladder[:, 0] += sign * step
            needed = sign * (ladder[:, :-1] - centre) < own.extent[:, side, None]
            parts.append(np.where(needed, ladder[:, 1:], math.nan))
        found.append(np.hstack(parts))
    return found


def _sizes(points: list[Array]) -> tuple[int, int]:
    """The numbers of members and of rows in a tile that make an integral cheapest."""
    sizes, own_panels = [], []
    for own in points:
        count = len(own)
        sizes.append(-(-count // -(-count // _SIZES)))
        ordered = np.sort(own, axis=None)
        own_panels.append(sizes[-1] * (np.count_nonzero(ordered[1:] > ordered[:-1]) / count))
    k, r = sizes[0][:, None], sizes[1]
    panels = 16 + own_panels[0][:, None] + own_panels[1]
    costs = panels * (1 + _EVALUATION * (1 / k + 1 / r + 1 / (k * r)))
    best = np.unravel_index(costs.argmin(), costs.shape)
    found = [int(sizes[0][best[0]]), int(sizes[1][best[1]])]
    if found[longer := int(found[1] >= found[0])] > _VECTOR // 2:
        found[longer] += -found[longer] % _VECTOR
    return found[0], found[1]


def _grouped(index: Array, modes: Modes, steps: Array, size: int) -> tuple[Array, Array]:
    """Functions, (B, n), in groups of like ones, (B, groups, size); and each one's new place."""
    count = index.shape[1]
    ranks = np.zeros_like(index) + np.arange(count)
    if 1 < size < count:
        order = np.lexsort((modes.centre[index], np.floor(np.log2(steps[index]) / 2)))
        index, ranks = np.take_along_axis(index, order, 1), order.argsort(axis=1)
    filled = np.minimum(np.arange(-(-count // size) * size), count - 1)
    return index[:, filled].reshape(len(index), -1, size), ranks


def _first_panels(asked: tuple[Array, Array], reach: Array, ends: Array) -> Panels:
    low, high = np.maximum(reach[:, :1], ends[:, :1]), np.minimum(reach[:, 1:], ends[:, 1:])
    low, high = np.where(low < high, [low, high], ends.T[..., None])
    every = np.concatenate([low, high, *(own.reshape(len(own), -1) for own in asked)], axis=1)
    np.fmin(np.fmax(every, low, out=every), high, out=every).sort(axis=1)
    return Panels.between(np.arange(len(every)), every)
