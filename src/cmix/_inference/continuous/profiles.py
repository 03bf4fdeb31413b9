"""Starting points for other modes, from each parameter's profile through a known one.

A profile fixes one parameter on a grid, and climbs a few steps in the others. Far from the known
mode the grid may be coarse: a likelihood falls off a scale's mode no faster than linearly in its
logarithm on one side, so a far mode that matters has a basin about as wide as it is far.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from cmix._core import ascent
from cmix._inference.continuous.target import Height, Target
from cmix._typing import Array

_SIDE = np.array([0.7, 1.4, 2.2, 3.2, 4.5, 6.3, 9, 13, 19, 28, 42])
_OFFSETS = np.r_[-_SIDE[::-1], 0, _SIDE]  # along a logarithmic or logistic axis
_LINEAR_SIDE = np.array([6.0, 12, 25, 60, 1000])  # in standard deviations
_LINEAR_OFFSETS = np.r_[-_LINEAR_SIDE[::-1], 0, _LINEAR_SIDE]
_RESCALINGS = np.outer([-1, 1], [1.2, 2.2, 3.2, 4.5, 6.3])  # tried at each location of a profile
_NEAR = 10  # an offset up to which a profile is followed even where it is level
_LEVEL = 0.05  # in nats, as are the next two
_VALLEY = 1e-3
_DEPTH = 50


class Candidates(NamedTuple):
    """For each of n cells, N points of its profiles."""

    points: Array  # (axes, n, N)
    heights: Array  # −inf unless the point tops a stretch of its profile
    axes: Array  # (N,): the one that was fixed
    below: Array  # the ends of that stretch
    above: Array


def scan_profiles(
    target: Target, plugin: bool, centres: Array, sds: Array, tops: Array, cells: Array
) -> Candidates:
    """The profiles through `centres`, (axes, n), in cells whose highest modes reach `tops`."""
    for reach in (np.inf, _NEAR):
        try:
            return _scan(target, plugin, centres, sds, tops[:, None], cells, reach)
        except (ValueError, ArithmeticError):  # formulas may fail where no reading leads
            continue
    return _scan(target, plugin, centres, sds, tops[:, None], cells, 0)


def _scan(
    target: Target,
    plugin: bool,
    centres: Array,
    sds: Array,
    tops: Array,
    cells: Array,
    reach: float,
) -> Candidates:
    height = target.likelihood_at if plugin else target.log_posterior
    landmarks = target.landmarks(cells)
    lines = []
    for index, axis in enumerate(target.transform.axes):
        centre, sd = centres[index, :, None], sds[index, :, None]
        offsets = sd * _LINEAR_OFFSETS.clip(-reach, reach) if axis.linear else _OFFSETS
        line = centre + (offsets if axis.linear else offsets.clip(-reach, reach))
        if index in landmarks and reach:
            spare = centre + sd * np.arange(7, 7 + landmarks[index].shape[1])
            marks = np.where(np.isfinite(landmarks[index]), landmarks[index], spare)
            line = np.sort(np.hstack([line, marks]), axis=1)
        lines.append(line)
    fixed, axes = np.hstack(lines), np.repeat(range(len(lines)), [len(line.T) for line in lines])
    points = centres[..., None].repeat(len(axes), axis=2)
    points[axes, :, np.arange(len(axes))] = fixed.T
    heights = _climb_across(target, height, points, axes, sds, cells)
    if reach > _NEAR:
        _try_other_scales(target, height, points, heights, axes, sds, cells)

    offsets = fixed - centres[axes].T
    below, above = fixed.copy(), fixed.copy()
    found, start = np.zeros(fixed.shape, bool), 0
    for index, line in enumerate(lines):
        own = np.s_[:, start : (start := start + line.shape[1])]
        below[own][:, 1:], above[own][:, :-1] = line[:, :-1], line[:, 1:]
        found[own] = _summits(heights[own], offsets[own], tops)
        if not target.transform.axes[index].linear and found[own].any():
            prior = 0.0 if plugin else _log_prior(target, points[:, *own], cells)
            heights[own][_beyond_plateau(heights[own] - prior, offsets[own])] = -np.inf
            found[own] = _summits(heights[own], offsets[own], tops)
        if index in landmarks:
            sides = (2 * line + np.array([below[own], above[own]])) / 3
            narrow = _beside(height, points[:, *own], index, sides, cells) < heights[own] - _VALLEY
            narrow &= (heights[own] > tops - _DEPTH) & (offsets[own] != 0)
            below[own], above[own] = np.where(narrow, sides, [below[own], above[own]])
            found[own] |= narrow
    return Candidates(points, np.where(found, heights, -np.inf), axes, below, above)


def _climb_across(
    target: Target, height: Height, points: Array, axes: Array, sds: Array, cells: Array
) -> Array:
    """Moves each point uphill along all axes but its own, in place, and returns the heights."""
    count, shape = len(points), points.shape[1:]
    flat = points.reshape(count, -1)
    if count == 1:
        return height(flat, cells).reshape(shape)
    free, runs = _others(count)[:, np.tile(axes, len(cells))], np.arange(flat.shape[1])
    owner = runs // len(axes)
    widest = target.transform.widest
    units = np.where(widest[:, None] > _NEAR, 4 * sds, 1)[free, owner]
    origins, size = flat[free, runs], 1 + count * (count - 1)

    def evaluate(steps: Array, active: Array) -> Array:
        at = flat.take(active, axis=1)[..., None].repeat(size, axis=2)
        moves = steps.reshape(count - 1, -1, size) * units.take(active, axis=1)[..., None]
        at[free.take(active, axis=1), runs[: len(active)]] += moves
        return height(at.reshape(count, -1), cells[owner[active]] if len(cells) > 1 else cells)

    steps, heights, *_ = ascent.climb(
        evaluate, np.zeros(free.shape), widest[free.T].ravel(), 1, 0.1, count + 1
    )
    flat[free, runs] = origins + units * steps
    return heights.reshape(shape)


def _try_other_scales(
    target: Target,
    height: Height,
    points: Array,
    heights: Array,
    axes: Array,
    sds: Array,
    cells: Array,
) -> None:
    """Improves locations' profiles in place, where another axis has a second summit.

    At a tight cluster of readings a small scale may be best, with a valley before it.
    """
    linear = np.array([axis.linear for axis in target.transform.axes])
    own = np.flatnonzero(linear[axes])
    if not own.size or linear.all():
        return
    steps = np.eye(len(linear))[:, ~linear, None, None] * _RESCALINGS
    tried = np.add(points[:, :, own, None, None, None], steps[:, None, None], order="C")
    found = height(tried.reshape(len(points), -1), cells).reshape(tried.shape[1:])
    before = np.concatenate([np.full_like(found[..., :1], np.inf), found[..., :-1]], axis=-1)
    found = np.where(found > before + _LEVEL, found, -np.inf).reshape(len(cells), len(own), -1)
    if not (some := (found.max(axis=2) > heights[:, own] - _NEAR).any(axis=0)).any():
        return
    best = found.argmax(axis=2)[None, ..., None]
    starts = np.take_along_axis(tried.reshape(-1, *found.shape), best, axis=3)[..., 0]
    starts, own = starts.compress(some, axis=2), own[some]
    reached = _climb_across(target, height, starts, axes[own], sds, cells)
    points[:, :, own] = np.where(reached > heights[:, own], starts, points[:, :, own])
    heights[:, own] = np.fmax(reached, heights[:, own])


@cache
def _others(count: int) -> Array:
    """For each axis, a column of the other axes."""
    return np.array([np.delete(np.arange(count), axis) for axis in range(count)]).T


def _summits(heights: Array, offsets: Array, tops: Array) -> Array:
    """The local maxima along a profile that lie beyond a valley, or above the highest mode."""
    lowest = np.where(
        offsets > 0,
        np.minimum.accumulate(np.where(offsets >= 0, heights, np.inf), axis=1),
        np.minimum.accumulate(np.where(offsets <= 0, heights, np.inf)[:, ::-1], axis=1)[:, ::-1],
    )
    parted = (heights > lowest + _VALLEY) & (tops > lowest + _VALLEY) | (heights > tops + _VALLEY)
    if not parted.any():
        return parted
    rises = np.diff(heights, axis=1, prepend=heights[:, :1], append=heights[:, -1:])
    before, after = rises[:, :-1], -rises[:, 1:]
    # Between its neighbours, the summit may rise about as far above the point as they lie below.
    hopeful = heights + np.maximum(before, after) > tops - _DEPTH
    return parted & (before >= 0) & (after >= 0) & hopeful


def _beyond_plateau(log_likelihoods: Array, offsets: Array) -> Array:
    """Once a likelihood has levelled off, all that a formula adds is its rounding."""
    level = abs(np.diff(log_likelihoods, axis=1)) < _LEVEL
    beyond = np.zeros(offsets.shape, bool)
    rightwards, leftwards = level & (offsets[:, 1:] > _NEAR), level & (offsets[:, :-1] < -_NEAR)
    beyond[:, 2:] = np.logical_or.accumulate(rightwards, axis=1)[:, :-1]
    beyond[:, :-2] |= np.logical_or.accumulate(leftwards[:, ::-1], axis=1)[:, -2::-1]
    return beyond


def _log_prior(target: Target, points: Array, cells: Array) -> Array:
    flat = np.ascontiguousarray(points).reshape(len(points), -1)
    return target.place(flat, cells)[1].reshape(points.shape[1:])


def _beside(height: Height, points: Array, axis: int, sides: Array, cells: Array) -> Array:
    """The greater of the heights on the two sides of each point."""
    both = points[:, :, None].repeat(2, axis=2)
    both[axis] = sides.swapaxes(0, 1)
    return height(both.reshape(len(both), -1), cells).reshape(both.shape[1:]).max(axis=1)
