"""Where a lattice rule puts its nodes: one main map, and one more for each mode that it misses."""

import math
from typing import NamedTuple

import numpy as np

from cmix._inference.continuous.accuracy import BLOCK, resample
from cmix._inference.continuous.modes import Modes
from cmix._inference.continuous.points import FEWEST, lattice
from cmix._inference.continuous.ridges import ACROSS, Ridge, crossing
from cmix._inference.continuous.sums import Straightened, Sum, best_sum
from cmix._inference.continuous.target import Target
from cmix._inference.continuous.transport import WIDTH, Transport, easy_order
from cmix._typing import Array
from cmix._weights import normalised

_FITTED_NODES, _SUM_NODES = 2**12, 2**8
_RESOLVED = 1  # nodes to a cubic standard deviation
_NEARLY = 10  # times tol: an error that the next few rules will remove with no new map


class Draw(NamedTuple):
    """Nodes before they are weighed."""

    points: Array
    log_volumes: Array
    even: Array  # whether in the even half of its lattice, which is a lattice too
    claims: Array  # the main map's part of the density of nodes


class Proposal:
    """The maps for one cell. They improve with each rule that they are shown."""

    def __init__(self, target: Target, modes: Modes, tol: float) -> None:
        self.target, self.modes, self.tol = target, modes, tol
        self.shares = normalised(modes.log_masses())[0]
        self.log_needed = np.log(np.minimum(_RESOLVED, 30 * self.shares / tol))
        self.normals = list(map(Transport.normal, modes.points.T, modes.frames))
        self.main: Transport | Ridge | Straightened = self.normals[self.shares.argmax()]
        self.direction: Array | None = None  # across the ridge that is being followed
        self.sum: Sum | None = None
        self.bends = target.transform.stretched is not None  # else the first sample is too poor
        self.may_follow, self.plain_error = target.transform.stretched is None, math.inf

    def draw(self, level: int) -> Draw:
        """A lattice for each map. A node's volume is one over the density of all their nodes."""
        maps = [(self.main, level)]
        for mode in self._missed(level):
            fewer = min(max(-round(math.log2(self.shares[mode]) / 2), 1), 7)
            maps.append((self.normals[mode], max(FEWEST, level - fewer)))
        blocks = []
        for index, (transport, own) in enumerate(maps):
            run = ACROSS if isinstance(transport, Ridge) else 1
            cube = lattice(len(self.modes.points), own - int(math.log2(run)))
            for start in range(0, cube.shape[1], BLOCK):
                points, log_density = transport.draw(cube[:, start : start + BLOCK])
                main = total = log_density + own * math.log(2)
                for other, (rival, size) in enumerate(maps):
                    if other != index:
                        part = rival.log_density(points) + size * math.log(2)
                        main, total = main if other else part, np.logaddexp(total, part)
                even = np.arange(len(total)) & run == 0
                blocks.append((points, -total, even, np.exp(main - total)))
        return Draw(*(np.concatenate(parts, axis=-1) for parts in zip(*blocks, strict=True)))

    def _missed(self, level: int) -> Array:
        """The modes on which the main map puts too few nodes, and far fewer than their own."""
        if len(self.normals) == 1 and self.direction is None:
            return np.empty(0, int)
        points = self.modes.points
        share = self.main.log_density(points) + self.modes.log_volumes
        own = -len(points) * math.log(8 * WIDTH)
        return np.flatnonzero((share + level * math.log(2) < self.log_needed) & (share < own - 3))

    def refit(self, points: Array, weights: Array, errors: list[float]) -> None:
        """Fits the main map to the nodes of the latest rule. `errors` are all the rules'.

        The weights' roots give the tails a say."""
        power = 1 / 2 if len(errors) < 8 else 1 / 3  # what is still wrong then lies far out
        chosen, tempered = resample(weights**power, _FITTED_NODES)
        sample, axes = points[:, chosen], len(points)
        effective = 1 / (tempered**2).sum()
        if not effective > 5 * axes:
            return
        basis, degree = np.eye(axes), 0
        self.bends |= len(errors) > 1
        if self.bends and axes > 1:
            degree = 3 if effective > 10 * 3**axes else 1
            if self.sum or errors[-1] > _NEARLY * self.tol:
                few, shares = resample(tempered, _SUM_NODES)
                self.sum = best_sum(self.target.transform, sample[:, few], shares) or self.sum
            if self.sum:
                sample, self.direction = self.sum.forward(sample), None
            else:
                self._seek_ridge(sample, tempered, errors)
            basis = self._basis(sample, tempered, len(errors))
        if transport := Transport.fitted(sample, tempered, basis, degree):
            ridge = self.direction is not None
            self.main = Ridge(transport, self.target) if ridge else transport
            if self.sum:
                self.main = Straightened(transport, self.sum)

    def _seek_ridge(self, sample: Array, tempered: Array, errors: list[float]) -> None:
        """Follows a ridge if there seems to be one, and stops for good if that does harm."""
        rules = len(errors)
        if self.direction is None:
            self.plain_error = errors[-1] if rules >= 5 else math.inf  # earlier ones say little
        elif errors[-1] > 4 * self.plain_error:
            self.direction, self.may_follow = None, False
        if self.may_follow and (self.direction is not None or errors[-1] > _NEARLY * self.tol):
            thin = 5 if rules < 5 else 2.5  # following a ridge is dear, but so is failing to
            few, shares = resample(tempered, 24 * len(sample))
            found = crossing(self.target, sample.take(few, 1), shares, thin)
            self.direction = self.direction if found is None else found

    def _bumpy(self) -> Array:
        """By axis, whether it is a location for which the family guesses several places."""
        transform, guesses = self.target.transform, self.target.likelihood.modes()
        places = [{guess[name] for guess in guesses if name in guess} for name in transform.priors]
        return np.array(
            [a.linear and len(p) > 1 for a, p in zip(transform.axes, places, strict=True)]
        )

    def _basis(self, points: Array, weights: Array, rules: int) -> Array:
        """The axes in the order of the links. A location goes late, as its spread varies most."""
        axes = np.eye(len(points))
        if self.direction is None and rules >= 3 and (bumpy := self._bumpy()).any():
            # What is still wrong lies in bumps, which stay put and narrow as the noise shrinks.
            # The first two links get a lattice's best projection, and families name noise first.
            return axes[:, np.argsort(~bumpy, kind="stable")]
        transform = self.target.transform
        lateness = np.array([axis.linear for axis in transform.axes], int)
        if transform.stretched is not None:
            lateness[transform.stretched] = -1  # its bumps stay put whatever the other axes do
        if self.direction is None:
            return axes[:, easy_order(points, weights, lateness)]
        pivot = (abs(self.direction) / points.std(axis=1)).argmax()
        across, rest = self.direction / self.direction[pivot], np.flatnonzero(axes[pivot] == 0)
        along = (points - across[:, None] * points[pivot])[rest]
        return np.column_stack([axes[:, rest[easy_order(along, weights, lateness[rest])]], across])
