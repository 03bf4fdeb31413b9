"""The worst member of a confidence set with continuous parameters, sought along its boundary.

Rays and ridges are followed to it. If the set has no end, the bound is merely huge.
"""

import math
from contextlib import suppress

import numpy as np

from cmix._errors import ConvergenceError
from cmix._inference import maximise
from cmix._inference.continuous.transform import Transform
from cmix._information.reading_law import Member
from cmix._priors import Choice, Continuous
from cmix._typing import Array, Real
from cmix.diagnostics.confidence import ConfidenceSet
from cmix.diagnostics.members import MemberSet, count, evenly, join, leading, take
from cmix.diagnostics.regrets import Regrets

_CELLS = 16  # values of the discrete parameters that are searched
_RIDGED_CELLS = 3  # with more than these, no ridges are followed
_GENERATIONS = 16
_NODES = 64  # of the posterior, that are tried beside its extremes
_LIMIT = 20.0  # of a logarithmic coordinate; a linear one stops at its exponential
_SLACK = 0.02  # nats of log-likelihood that make no difference
_TURNS = (0.6, 0.4, 0.3, 0.2, 0.15, 0.1, 0.05)  # radians from the worst direction, by round


class BoundarySearch:
    """Collects members of the set with their regrets, and the likeliest member that it met."""

    def __init__(self, region: ConfidenceSet, regrets: Regrets) -> None:
        self.region, self.regret_of, self.rng = region, regrets, np.random.default_rng(0)
        priors = {n: p for n, p in region.priors.items() if isinstance(p, Continuous)}
        self.transform = Transform(priors, take(region.nodes, region.top))
        self.limits = np.array(
            [[math.exp(_LIMIT) if a.linear else _LIMIT] for a in self.transform.axes]
        )
        self.maximum = float(region.heights.max())
        # Along a plateau the very likeliest member may be absurd, so near ties go to the heaviest.
        tied = np.where(region.heights >= self.maximum - _SLACK, region.weights, -1)
        self.likeliest: Member = take(region.nodes, int(tied.argmax()))
        self.members, self.regrets = take(region.nodes, slice(0)), np.empty(0)
        heavy = np.argsort(-region.weights, kind="stable")[:4096]
        heavy = np.union1d(heavy[:_NODES], heavy[evenly(heavy.size, 4 * _NODES)])
        points, weights = self._points(take(region.nodes, heavy)), region.weights[heavy]
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(points, aweights=weights, ddof=0)))
        self.frame = axes * np.sqrt(np.maximum(variances, 1e-12 * variances.max() or 1e-6))

    def run(self) -> tuple[MemberSet, Array]:
        region, dimensions = self.region, len(self.frame)
        inside = take(region.nodes, region.heights >= region.floor)
        extremes = [end for values in inside.values() for end in (values.argmin(), values.argmax())]
        self._add(take(inside, np.union1d(extremes, evenly(count(inside), _NODES))))
        centres = self._centres()
        directions = np.hstack([np.eye(dimensions), -np.eye(dimensions)])
        if dimensions > 1:
            directions = np.hstack([directions, self.rng.normal(size=(dimensions, 4 * dimensions))])
        round_set = False
        for centre in centres:
            lengths = self._cast(centre, directions) / math.sqrt(2 * (self.maximum - region.floor))
            # Unless the set is the ellipsoid that the posterior suggests, it may hold a ridge.
            round_set = len(centres) == 1 and np.abs(lengths - 1).max() < 0.3
            if dimensions > 1 and len(centres) <= _RIDGED_CELLS and not round_set:
                self._follow_ridges(centre)
        for turn in _TURNS if dimensions > 1 else ():
            self._turn(centres, turn)
        if dimensions > 1 and not round_set:
            self._evolve()
        return self.members, self.regrets

    def _centres(self) -> list[Member]:
        """A member well inside the set, for each value of the discrete parameters that has one."""
        region = self.region
        cells = leading(region.priors, 256)
        if count(cells) > _CELLS:
            kept = region.height({**self.likeliest, **cells}).argsort()[-_CELLS // 2 :]
            spread = take(self.members, evenly(count(self.members), _CELLS // 2))
            cells = join([take(cells, kept), spread])
        centres: list[Member] = []
        for cell in {tuple(take(cells, index).items()): 0 for index in range(count(cells))}:
            mode = self._profile(dict(cell))
            own = region.heights >= region.floor + 1
            for name, value in cell:
                own &= region.nodes[name] == value
            if own.any():
                centres.append(take(region.nodes, int(np.where(own, region.weights, -1).argmax())))
            elif mode is not None:
                centres.append(mode)
        return centres

    def _profile(self, fixed: Member) -> Member | None:
        """The likeliest member with these values, if that lies in the set."""
        priors = self.region.priors | {name: Choice([value]) for name, value in fixed.items()}
        with suppress(ValueError, ConvergenceError):  # there may be no maximum
            found = {n: v.ravel() for n, v in maximise(self.region.likelihood, priors).items()}
            height = self.region.height(found).item()
            if self.region.floor <= height < math.inf:
                if height > self.maximum + _SLACK:
                    self.likeliest, self.maximum = take(found, 0), height
                self._add(found)
                return take(found, 0)
        return None

    def _follow_ridges(self, centre: Member) -> None:
        """Pushes each coordinate outward for as long as the others can make up for it."""
        cell = {name: value for name, value in centre.items() if name not in self.transform.priors}
        points = self._points(self.members)
        for axis, name in enumerate(self.transform.priors):
            limit = self.limits[axis, 0]
            for sign in (1, -1):
                reached, failures = (sign * points[axis]).max(), 0
                step = min(np.ptp(points[axis]) / 8, limit / 20)
                for _ in range(24):
                    if failures == 2 or reached >= limit:
                        break
                    place = np.full((len(points), 1), sign * (reached + step))
                    if self._profile(cell | {name: self._values(place)[name].item()}) is None:
                        step, failures = step / 3, failures + 1
                    else:
                        reached, step = reached + step, step * (2 if failures == 0 else 1)

    def _turn(self, centres: list[Member], turn: float) -> None:
        """Casts rays on either side of the worst member so far."""
        worst = take(self.members, self.regrets.argmax())
        discrete = worst.keys() - self.transform.priors.keys()
        for centre in centres:
            if all(centre[name] == worst[name] for name in discrete):
                ahead = np.linalg.solve(self.frame, self._points(worst) - self._points(centre))
                ahead /= np.linalg.norm(ahead) or 1
                sideways = np.linalg.svd(ahead)[0][:, 1:]
                self._cast(centre, ahead + turn * np.hstack([sideways, -sideways]))

    def _evolve(self) -> None:
        """Differential evolution of the worst members, whose steps follow a curved boundary."""
        for _ in range(_GENERATIONS):
            parents = take(self.members, np.argsort(-self.regrets, kind="stable")[:16])
            points = self._points(parents)
            base, ahead, behind = self.rng.integers(count(parents), size=(3, 24))
            moves = self.rng.random(base.size) * (points[:, ahead] - points[:, behind])
            moves += 0.05 * self.frame @ self.rng.normal(size=moves.shape)
            children = take(parents, base) | self._values(points[:, base] + moves)
            if (inside := self.region.height(children) >= self.region.floor).any():
                self._add(take(children, inside))

    def _cast(self, origin: Member, directions: Array) -> Array:
        """Adds the members where rays leave the set, and returns the rays' lengths."""
        region, start = self.region, self._points(origin)
        steps = self.frame @ (directions / np.linalg.norm(directions, axis=0))

        def members_at(rays: Array, lengths: Array) -> MemberSet:
            fixed = {name: np.full(rays.size, value) for name, value in origin.items()}
            return fixed | self._values(start + steps[:, rays] * lengths)

        # The root of the fall in log-likelihood is nearly linear along a ray.
        def depth(height: Real) -> Array:
            return np.sqrt(np.clip(self.maximum - height, 0, 1e12))

        size, goal = steps.shape[1], depth(region.floor + _SLACK / 2)
        first = depth(region.height(origin).item())
        near, near_depth = np.zeros(size), np.full(size, first)
        far, far_depth = np.full(size, math.inf), np.zeros(size)
        rays, lengths = np.arange(size), np.full(size, math.sqrt(2) * max(float(goal - first), 0.1))
        for _ in range(24):
            heights = region.height(members_at(rays, lengths))
            inside = heights >= region.floor
            near[rays[inside]], near_depth[rays[inside]] = lengths[inside], depth(heights[inside])
            far[rays[~inside]], far_depth[rays[~inside]] = lengths[~inside], depth(heights[~inside])
            at_limits = (np.abs(start + steps[:, rays] * lengths) >= self.limits).all(axis=0)
            done = inside & ((heights < region.floor + _SLACK) | at_limits)
            rays = rays[~done & (near[rays] < 0.999 * far[rays])]
            if not rays.size:
                break
            low, high, low_depth = near[rays], far[rays], near_depth[rays]
            share = np.clip((goal - low_depth) / (far_depth[rays] - low_depth), 0.1, 0.98)
            growth = np.clip((goal - first) / np.maximum(low_depth - first, 1e-9), 1.001, 4)
            lengths = np.where(high < math.inf, low + share * (high - low), low * growth)
        if (moved := np.flatnonzero(near)).size:
            self._add(members_at(moved, near[moved]))
        return near

    def _add(self, members: MemberSet) -> None:
        self.members = join([self.members, members])
        self.regrets = np.r_[self.regrets, self.regret_of(members)]

    def _points(self, members: Member) -> Array:
        points = [
            [axis.coordinate(value) for value in np.ravel(members[name]).tolist()]
            for name, axis in zip(self.transform.priors, self.transform.axes, strict=True)
        ]
        return np.clip(points, -self.limits, self.limits)

    def _values(self, points: Array) -> MemberSet:
        held = np.ascontiguousarray(np.clip(points, -self.limits, self.limits))
        return dict(zip(self.transform.priors, self.transform.values(held), strict=True))
