"""The posterior of each row's own predictor, which is all that X's law there depends on."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from cmix._regression.laplace import Laplace, approximate, leverages
from cmix._regression.model import Sample
from cmix._regression.posterior import BLOCK, Members, Weighed, level_rule
from cmix._regression.rules import PRODUCT_DIMENSIONS, gauss, gauss_of_sample, hermite, standardised
from cmix._regression.tabulated import accelerated
from cmix._typing import Array, Generator


class Predictors(NamedTuple):
    """Under each of K members, a row's predictor is mean + sd · node, with the node's weight.

    The first two broadcast to (K, 1, R), and the others to (K, J, R).
    """

    mean: Array
    sd: Array
    nodes: Array
    weights: Array


class Levels:
    """The posterior of the groups that some rows are in, found afresh from those groups' data.

    A fit so keeps nothing for each group and member, of which there may be 10^8 pairs.

    Args:
        data: Has the rows of those groups, and perhaps others.
        weighed: Gives the rules for the coefficients and for each level.
        unseen: Whether some row is in a new group or has no reading, so that X may span decades.
    """

    def __init__(
        self, asked: Sample, data: Sample, weighed: Weighed, tol: float, unseen: bool
    ) -> None:
        self.unseen = unseen
        self.asked, self.model = asked, asked.model
        self.points, self.masses, self.nodes = weighed.points, weighed.masses, weighed.nodes
        self.tol, self.data, self._all_points = tol, None, weighed.points
        if self.model.family.grouped:
            self.data = accelerated(data.of_groups(asked.codes[asked.starts]), tol)
        self._last: Laplace | None = None

    def normal(self, nodes: int | None = None) -> "Levels":
        """The same with normal laws of the coefficients, which is far cheaper."""
        other = copy.copy(self)
        other.points, other.nodes = 0 * self.points[:1], min(self.nodes, nodes or self.nodes)
        return other

    def _batches(self, members: Members, size: int) -> Iterator[Members]:
        """So few at a time that all their terms may be held."""
        rows = max(self.asked.size, self.data.size * size if self.data else 0)
        step = max(1, 2 * BLOCK // (rows * max(self.points.shape)))
        return (members.take(slice(k, k + step)) for k in range(0, members.weights.size, step))

    def predictors(self, members: Members, size: int) -> Predictors:
        """With at least `size` nodes."""
        if len(self.points) < len(self._all_points):
            members = members.as_normal(self._all_points)
        return _joined([self._of_batch(some, size) for some in self._batches(members, size)])

    def _of_batch(self, members: Members, size: int) -> Predictors:
        asked, scale = self.asked, self.model.group_scale(members.values)[..., None]
        fixed = asked.fixed(members.values, members.coefficients[:, None])
        moves, size = self.points @ members.root, max(size, self.nodes)
        laplace = self._laplace(members)
        if len(self.points) == 1:
            centre, width, nodes, weights = self._given_means(members, laplace, size)
            design = asked.design
            if laplace is not None:
                design = design + scale * asked.each(laplace.slopes)
            variance = leverages(members.root, design)[:, None]
            sd = np.sqrt(variance + asked.each(scale * width) ** 2)
            return Predictors(
                fixed + asked.each(scale * centre), sd, *map(asked.each, (nodes, weights))
            )
        # With no covariates, a group's rows differ only by their offsets.
        each = asked.each if self.model.used.size else np.asarray
        design = asked.design if self.model.used.size else np.ones((1, 1))
        shifts, weights = moves @ design, members.shares[..., None]
        normal, sampled = shifts, self.points.shape[1] > PRODUCT_DIMENSIONS
        if laplace is not None and self.data is not None:
            normal = shifts + each(scale * (moves @ laplace.slopes))
            each_level = size if len(self.points) < 64 else self.nodes  # many points fill the gaps
            parts = zip(
                *level_rule(self.data, members.values, laplace, moves, each_level), strict=True
            )
            levels, given, _ = map(np.hstack, parts)
            shifts = shifts[:, :, None] + each(scale[..., None] * levels)
            weights = each(weights[..., None] * given)
            shifts, weights = (a.reshape(len(a), -1, a.shape[-1]) for a in (shifts, weights))
        mean, sd, nodes = standardised(shifts, weights)
        if sampled:
            normal = normal / np.where(sd > 0, sd, 1)
            rule = gauss_of_sample(nodes, weights, normal, self.masses, min(size, 31), self.tol)
        else:
            rule = gauss(nodes, weights, min(size, 31))
        found = mean, sd, *rule
        mean, *others = found if self.model.used.size else map(asked.each, found)
        return Predictors(fixed + mean, *others)

    def sampler(self, member: Members) -> Callable[[int, Generator], Array]:
        """What makes so many joint draws of the predictors under one member, (1, count, R)."""
        if (laplace := self._laplace(member)) is None:
            return partial(self._draw, member, None)
        centre, width, nodes, weights = self._given_means(member, laplace, max(self.nodes, 3))
        bend = (weights * nodes**3).sum(axis=1, keepdims=True).clip(-1.5, 1.5) / 6
        return partial(self._draw, member, (centre, width, bend, laplace.slopes))

    def _draw(
        self, member: Members, levels: tuple[Array, ...] | None, count: int, rng: Generator
    ) -> Array:
        """Small rules stand for nearly normal laws, which are drawn with the rules' moments."""
        points = self.points
        if len(points) >= 1024:
            moves = points[rng.choice(len(points), count, p=member.shares[0])] @ member.root
        else:
            normal = member.as_normal(points)
            moves = rng.standard_normal((count, points.shape[1])) @ normal.root
            moves += normal.coefficients - member.coefficients
        predictors = self.asked.fixed(member.values, member.coefficients[:, None] + moves)
        if levels is None:
            return predictors
        centre, width, bend, slopes = levels
        noise = rng.standard_normal((count, centre.shape[-1]))
        noise = (noise + bend * (noise**2 - 1)) / np.sqrt(1 + 2 * bend**2)
        shifts = self.model.group_scale(member.values) * (centre + moves @ slopes + width * noise)
        return predictors + self.asked.each(shifts)

    def _laplace(self, members: Members) -> Laplace | None:
        if self.data is None:
            return None
        found = approximate(
            self.data, members.values, members.coefficients, self._last, frozen=True
        )
        self._last = found.take(slice(-1, None))
        return found

    def _given_means(self, members: Members, laplace: Laplace | None, size: int) -> Predictors:
        """The levels' own law, (K, ·, G), with the coefficients at their means."""
        nodes, weights = (column[None, :, None] for column in hermite(size))
        if laplace is None or self.data is None:
            return Predictors(np.zeros((1, 1, 1)), np.zeros((1, 1, 1)), nodes, weights)
        if self.model.gaussian:
            return Predictors(laplace.levels[:, None], laplace.widths[:, None], nodes, weights)
        still = 0 * members.coefficients[:, None]
        ((levels, weights, _),) = level_rule(self.data, members.values, laplace, still, size)
        return Predictors(*standardised(levels[:, 0], weights[:, 0]), weights[:, 0])


def _joined(parts: list[Predictors]) -> Predictors:
    if len(parts) == 1:
        return parts[0]
    counts = [len(part.mean) for part in parts]
    return Predictors(
        *(
            np.concatenate(
                [np.broadcast_to(a, (k, *a.shape[1:])) for a, k in zip(field, counts, strict=True)]
            )
            for field in zip(*parts, strict=True)
        )
    )
