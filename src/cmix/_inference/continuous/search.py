"""The search for every mode of a posterior, or for the plug-in of a likelihood.

It climbs from starting points, and then from whatever the profiles through the highest mode show.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from cmix._errors import ConvergenceError
from cmix._inference.continuous.modes import Modes, climb
from cmix._inference.continuous.points import lattice
from cmix._inference.continuous.profiles import Candidates, scan_profiles
from cmix._inference.continuous.target import Height, Target, Targets
from cmix._inference.continuous.transform import Transform
from cmix._inference.members import Guesses, Likelihood, Sequences
from cmix._priors import Continuous, Discrete, Prior
from cmix._priors.discrete import Window
from cmix._typing import Array

_MOST_ANCHORS = 20
_MOST_PARTS = 2**12
_MOST_STARTS = 512  # from guesses; the highest are taken
_MOST_CANDIDATES = 24  # from one scan of a cell's profiles
_SCANS = 4
_CELLS = 256  # at a time
_PLATEAU = 48  # the farthest from the anchor that a plateau's edge is sought
_EDGE = 0.5  # in nats below a plateau
_WINDOW = 48  # of an infinite discrete prior, where modes are only located


def search(
    likelihood: Likelihood,
    priors: Mapping[str, Continuous],
    windows: Mapping[str, Window],
    plugin: bool = False,
    starts: Guesses = (),
) -> tuple[Target, Modes]:
    """The modes, in coordinates anchored near enough to the highest to resolve it.

    Given `starts`, or a likelihood whose modes have been located, it climbs from those alone.
    """
    located = bool(starts) or getattr(likelihood, "located", False)
    return _anchored(likelihood, priors, windows, plugin, starts or likelihood.modes(), not located)


def search_each(
    sequences: Sequences,
    priors: Sequence[Mapping[str, Continuous]],
    guesses: Sequence[Guesses],
    plugin: bool = False,
) -> tuple[Target, Modes]:
    """The modes of many sequences, one to a cell, whose priors differ only in their formulas."""
    pairs = zip(priors, guesses, strict=True)
    target = Targets(sequences, [Transform(own, some[0] if some else {}) for own, some in pairs])
    return target, _find(target, guesses, plugin, scan=True)


@np.errstate(all="ignore")
def locate(
    likelihood: Likelihood, priors: Mapping[str, Prior], guesses: Guesses, plugin: bool, scan: bool
) -> tuple[Guesses, Array]:
    """The members at the modes and their heights, highest first. Without `scan`, it only climbs."""
    continuous = {name: p for name, p in priors.items() if isinstance(p, Continuous)}
    windows = {name: p.window(_WINDOW) for name, p in priors.items() if isinstance(p, Discrete)}
    target, modes = _anchored(likelihood, continuous, windows, plugin, guesses, scan, rough=True)
    order = np.argsort(-modes.heights, kind="stable")[: _MOST_STARTS // target.cells + 8]
    modes = modes.take(order[modes.heights[order] > -np.inf])
    if not modes.cells.size:
        return [], modes.heights
    if plugin:  # no later climb could leave a plateau
        modes = modes._replace(points=_off_plateaus(target, modes))
    members = {name: column[0].tolist() for name, column in modes.members(target).items()}
    rows = zip(*members.values(), strict=True)
    return [dict(zip(members, row, strict=True)) for row in rows], modes.heights


def _anchored(
    likelihood: Likelihood,
    priors: Mapping[str, Continuous],
    windows: Mapping[str, Window],
    plugin: bool,
    guesses: Guesses,
    scan: bool,
    rough: bool = False,
) -> tuple[Target, Modes]:
    parts = _parts(priors)
    for _ in range(_MOST_ANCHORS):
        transforms = [Transform(some, guesses[0] if guesses else {}) for some in parts]
        target = Target(likelihood, transforms, windows)
        modes = _find(target, [guesses] * target.cells, plugin, scan, rough)
        best = modes.heights.argmax()
        if (resolved := modes.resolved()[best]).all() or modes.heights[best] == -np.inf:
            break
        found = {name: row[0, best] for name, row in modes.members(target).items()}
        # An axis reaches only so far from its anchor, so needless moves could lose other modes.
        axes = zip(priors, transforms[0].axes, resolved, strict=True)
        anchor = {name: axis.anchor if stays else found[name] for name, axis, stays in axes}
        guesses = [anchor, found, *guesses]
    return target, modes


def _parts(priors: Mapping[str, Continuous]) -> list[dict[str, Continuous]]:
    """The combinations of the priors' smooth parts."""
    each = [prior.parts() for prior in priors.values()]
    if (count := math.prod(map(len, each))) > _MOST_PARTS:
        raise ConvergenceError(
            f"the priors on {', '.join(priors)} have {count} smooth parts between them, and the "
            f"limit is {_MOST_PARTS}; use fewer bins, or smooth priors"
        )
    return [dict(zip(priors, some, strict=True)) for some in itertools.product(*each)]


def _find(
    target: Target, guesses: Sequence[Guesses], plugin: bool, scan: bool, rough: bool = False
) -> Modes:
    """The modes of all cells, from each one's guesses."""
    height = target.likelihood_at if plugin else target.log_posterior
    enough, rounds = (1e-6, 2000) if plugin and not rough else (1e-2, 100)
    cells, guessed = np.arange(target.cells), all(guesses)
    starts = _guessed_starts(target, guesses, medians=scan)
    if starts.shape[2] > _MOST_STARTS:
        starts = _ranked(height, starts, cells, range(_MOST_STARTS))
    if scan and not guessed:
        starts = np.concatenate([starts, _spread(target, height, cells, 16 if plugin else 8)], 2)
    modes = climb(target, height, starts, cells, enough, rounds)
    scanned = np.full(target.cells, -np.inf)  # the heights of the modes already scanned
    for _ in range(_SCANS if scan else 0):
        tops = modes.highest()
        higher, scanned = tops.heights > scanned + 0.1, tops.heights
        tops, before = tops if higher.all() else tops.take(higher), modes
        for first in range(0, len(tops.cells), _CELLS):
            some = tops.take(np.s_[first : first + _CELLS])
            at = _off_plateaus(target, some) if plugin else some.points
            found = scan_profiles(target, plugin, at, some.sds(), some.heights, some.cells)
            if found.heights.max() > -np.inf and (more := _unexplained(found, some.cells, modes)):
                again = climb(target, height, *more, enough, rounds)
                modes = modes.take(~np.isin(modes.cells, more[1])).joined(again)
                modes = modes.take(modes.cells.argsort(kind="stable"))
        if modes is before:
            break
    return modes


def _off_plateaus(target: Target, modes: Modes) -> Array:
    """The modes' points, each moved to the edge of any plateau of the likelihood that it is on."""
    points, widest = modes.points.copy(), target.transform.widest[:, None]
    axes, runs = (modes.sds() > widest / 4).nonzero()
    if runs.size:
        at, each = points[axes, runs, None], np.arange(runs.size)
        inward = at.clip(-_PLATEAU, _PLATEAU) * np.linspace(1, 0, _PLATEAU + 1)
        lines = points.take(runs, axis=1)[..., None].repeat(inward.shape[1], axis=2)
        lines[axes, each] = inward
        heights = target.likelihood_at(lines.reshape(len(points), -1), modes.cells[runs])
        level = heights.reshape(inward.shape) > modes.heights[runs, None] - _EDGE
        steps = np.logical_and.accumulate(level, axis=1).sum(axis=1)
        points[axes, runs] = np.where(steps, inward[each, steps - 1], at[:, 0])
    return points


def _unexplained(found: Candidates, cells: Array, modes: Modes) -> tuple[Array, Array] | None:
    """Starts, and their cells, where profiles have summits that no known mode accounts for.

    The known modes are among them, so that a climb which meets one stops.
    """
    starts = {}
    for run in np.flatnonzero(found.heights.max(axis=1) > -np.inf).tolist():
        known = modes.take((modes.cells == cells[run]) & (modes.heights > -np.inf))
        places, heights = known.points[found.axes].T, found.heights[run]
        between = (found.below[run] <= places) & (places <= found.above[run])
        explained = (between & (known.heights[:, None] > heights - 0.1)).any(axis=0)
        new = np.flatnonzero(~explained & (heights > -np.inf))
        if new.size:
            new = new[np.argsort(-heights[new], kind="stable")[:_MOST_CANDIDATES]]
            starts[cells[run]] = np.hstack([known.points, found.points[:, run, new]])
    if not starts:
        return None
    places = np.arange(max(own.shape[1] for own in starts.values()))  # a repeat costs one round
    padded = [own.take(places, axis=1, mode="clip") for own in starts.values()]
    return np.stack(padded, axis=1), np.array(list(starts))


def _guessed_starts(target: Target, guesses: Sequence[Guesses], medians: bool) -> Array:
    """By axis and cell: the guesses, or the anchor; and then perhaps the priors' medians."""
    most, points = max(1, *map(len, guesses)), {}
    for transform, own in zip(target.transforms, guesses, strict=True):
        if transform not in points:
            padded = [*own, *[own[0] if own else {}] * (most - len(own))]
            if medians:
                padded.append({name: p.middle()[0] for name, p in transform.priors.items()})
            points[transform] = [transform.point(guess) for guess in padded]
    return np.array([points[own] for own in target.transforms], float).transpose(2, 0, 1)


def _spread(target: Target, height: Height, cells: Array, count: int) -> Array:
    """`count` high points of a wide lattice, in each cell. Their ranks spread, for variety."""
    wide = _wide_lattice(len(target.transform.axes), 3 if target.cells < _CELLS else 0)
    ranks = [rank**2 * wide.shape[1] // (2 * count**2) for rank in range(count)]
    return _ranked(height, wide[:, None].repeat(len(cells), axis=1), cells, ranks)


def _ranked(height: Height, points: Array, cells: Array, ranks: Sequence[int]) -> Array:
    """In each cell, the points that have these ranks, from the highest down."""
    flat = np.ascontiguousarray(points).reshape(len(points), -1)
    depths = -height(flat, cells).reshape(len(cells), -1)
    return np.take_along_axis(points, depths.argsort(kind="stable")[None, :, ranks], axis=2)


@cache
def _wide_lattice(axes: int, extra_levels: int) -> Array:
    cube = lattice(axes, max(5, 3 + axes) + extra_levels)
    return 1.5 * np.log(cube / (1 - cube))
