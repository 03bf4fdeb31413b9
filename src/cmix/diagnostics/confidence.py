"""The confidence set: the members whose likelihood is at least (1 − level) times the evidence.

It holds the truth with probability `level` or more, whatever the priors. They must not steer the
search, so the posterior's members are only its start. Of infinitely many members in the set, the
first 4,096 are tried, then ever sparser ones.
"""

import itertools
import math
from collections.abc import Generator, Iterator, Mapping
from typing import Any

import numpy as np

from cmix._inference.members import MAX_MEMBERS
from cmix._mixture.mixture import Mixture
from cmix._typing import Array, Real
from cmix.diagnostics.members import MemberSet, join, leading, listable, take

_LEAF = 2**12  # members of a box that are scored together
_MOST_BOXES = 2**10  # a larger set is searched at each parameter's extremes
_FARTHEST = 2**20  # steps, along a lattice whose likelihood does not die away
_LARGEST_INDEX = 2**50

_Ranges = dict[str, tuple[int, int]]  # the first and last index of each parameter's values


class ConfidenceSet:
    """The set for one sequence's mixture. Log-likelihoods are relative to its evidence.

    Attributes:
        nodes: The posterior's members, with their `weights` and their `heights`.
        floor: The least log-likelihood inside the set.
    """

    def __init__(self, mixture: Mixture, level: float) -> None:
        self.likelihood, self.priors = mixture.likelihood, mixture.family.priors
        posterior = mixture.posterior
        self.nodes, self.weights = take(posterior.members, 0), posterior.weights[0]
        self.heights = np.nan_to_num(np.log(self.weights) - posterior.log_prior[0], nan=-math.inf)
        self.floor = math.log1p(-level)
        self.top = top = int(self.weights.argmax())
        self._log_evidence = self.likelihood(take(self.nodes, [top])).item() - self.heights[top]

    def height(self, members: Mapping[str, Real]) -> Array:
        """The log-likelihood of each member."""
        flat = dict(
            zip(members, np.broadcast_arrays(*map(np.ravel, members.values())), strict=True)
        )
        return self.likelihood(flat)[0] - self._log_evidence

    def may_reach(self, box: Mapping[str, tuple[float, float]]) -> bool:
        """False if the set certainly has no member in the box."""
        whole = {name: (prior.low, prior.high) for name, prior in self.priors.items()}
        return not self.likelihood.bound(whole | dict(box)).item() < self.floor + self._log_evidence

    def countable_members(self) -> tuple[MemberSet, Array]:
        """Members of the set, and their log-likelihoods, where every prior is discrete."""
        found = [(self.nodes, self.heights)]
        # A weight that has underflowed says nothing of the likelihood.
        if np.count_nonzero(self.weights) < math.prod(prior.size for prior in self.priors.values()):
            found += [(members, self.height(members)) for members in self._beyond_the_posterior()]
        inside = [(take(members, h >= self.floor), h[h >= self.floor]) for members, h in found]
        members, heights = join(m for m, _ in inside), np.concatenate([h for _, h in inside])
        order = np.lexsort(list(members.values()))
        new = np.any([np.diff(values[order]) != 0 for values in members.values()], axis=0)
        kept = order[np.r_[True, new]]
        return take(members, kept), heights[kept]

    def _beyond_the_posterior(self) -> Iterator[MemberSet]:
        if math.prod(prior.size for prior in self.priors.values()) <= MAX_MEMBERS:
            yield leading(self.priors, MAX_MEMBERS)
            return
        axes = {name: _Axis(prior) for name, prior in self.priors.items()}
        ranges = {name: self._range(name, axis) for name, axis in axes.items()}
        endless = [name for name, ends in ranges.items() if _LARGEST_INDEX in map(abs, ends)]
        if not endless:
            if not (yield from self._leaves(axes, ranges, _MOST_BOXES)):
                for lead, way in itertools.product(axes, (1, -1)):
                    yield from self._leaves(axes, ranges, _MOST_BOXES // 8, lead, way)
            return
        # No bound closes the set, so it is sampled: the first members, then ever sparser ones.
        yield leading(self.priors, _LEAF)
        steps = np.geomspace(1, _FARTHEST, 64).astype(np.int64)
        for name in endless:
            values = axes[name].values(np.clip(np.r_[-steps, steps], *ranges[name]))
            yield _grid({n: v[[self.top]] for n, v in self.nodes.items()} | {name: values})

    def _range(self, name: str, axis: "_Axis") -> tuple[int, int]:
        """Indices between which the set lies."""
        ends = []
        for sign, limit in (-1, axis.first), (1, axis.last):
            end = 16 * sign
            while abs(end) < abs(limit):
                value = axis.values(np.array(end)).item()
                beyond = (value, axis.prior.high) if sign > 0 else (axis.prior.low, value)
                if not self.may_reach({name: beyond}):
                    break
                end *= 4
            ends.append(end if abs(end) < abs(limit) else limit)
        return ends[0], ends[1]

    def _leaves(
        self, axes: Mapping[str, "_Axis"], ranges: _Ranges, boxes: int, lead: str = "", way: int = 1
    ) -> Generator[MemberSet, None, bool]:
        """Branch and bound, from one end of `lead`. It returns whether it finished."""
        stack = [ranges]
        for _ in range(boxes):
            box = stack.pop()
            ends = {name: tuple(axes[name].values(np.array(box[name]))) for name in box}
            sizes = {name: last - first + 1 for name, (first, last) in box.items()}
            if not self.may_reach(ends):
                pass
            elif math.prod(sizes.values()) <= _LEAF:
                yield _grid({n: axes[n].values(np.arange(a, b + 1)) for n, (a, b) in box.items()})
            else:
                name = (
                    lead if sizes.get(lead, 0) > _LEAF**0.5 else max(sizes, key=sizes.__getitem__)
                )
                first, last = box[name]
                middle = (first + last) // 2
                stack += [box | {name: (middle + 1, last)}, box | {name: (first, middle)}][::way]
            if not stack:
                return True
        return False


class _Axis:
    """A discrete prior's values in rising order, numbered from `first` to `last`."""

    def __init__(self, prior: Any) -> None:
        self.prior = prior
        self.listed = np.sort(leading({"": prior}, 1)[""])
        self.endless = not listable(prior)
        self.first, self.last = 0, self.listed.size - 1
        if self.endless:
            steps = (np.array([prior.low, prior.high]) - self.prior.origin) / self.prior.unit
            self.first, self.last = map(round, np.clip(steps, -_LARGEST_INDEX, _LARGEST_INDEX))

    def values(self, indices: Array) -> Array:
        if self.endless:
            return (self.prior.origin + indices * self.prior.unit).astype(self.listed.dtype)
        return self.listed[indices]


def _grid(values: MemberSet) -> MemberSet:
    grids = np.meshgrid(*values.values())
    return {name: grid.ravel() for name, grid in zip(values, grids, strict=True)}
