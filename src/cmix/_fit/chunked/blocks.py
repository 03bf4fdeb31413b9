"""What a worker needs to treat one chunk as readings of its own."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from cmix._data.containers import opened
from cmix._data.containers.base import Axis, Chunk, Opened
from cmix._data.layout import AxisLike
from cmix._data.moments import sample_of
from cmix._data.positions import Positions, Schema
from cmix._decision.averaging import Members, Need
from cmix._fit.engines import of_members
from cmix._mixture.interface import Inference, Query
from cmix._mixture.mixture import Mixture
from cmix._mixture.rule import Rule
from cmix._mixture.slices import Slices
from cmix._typing import Array, DType

Rules = list[tuple[slice, Rule]]


@dataclass(frozen=True, eq=False)
class Reader:
    """Makes `Positions` from a chunk of y, of each column in `names`, and perhaps of x."""

    schema: Schema
    axis: AxisLike
    dtype: DType
    axes: tuple[Axis, ...]
    starts: tuple[Array, ...]  # of the chunks, along each axis
    constants: dict[str, Array]
    names: tuple[str, ...]
    with_x: Callable[[Positions, Array], Positions] | None = None

    def __call__(self, block_id: tuple[int, ...], y: Array, *others: Array) -> Positions:
        own = block_id[len(block_id) - len(self.starts) :]
        chunk = Chunk(self.axes, tuple(int(s[k]) for s, k in zip(self.starts, own, strict=True)))
        columns = self.constants | dict(zip(self.names, others, strict=False))
        readings = Opened(opened("y", y).values, self.dtype, chunk)
        positions = Positions(readings, columns, self.schema, self.axis)
        if self.with_x is None:
            return positions
        return self.with_x(positions, others[-1][..., 0] if self.schema.replicates else others[-1])


class _Portable(Mixture):
    """All that a rule needs of its mixture: not the whole summary, which may be large."""

    def __init__(self, mixture: Mixture, members: Members) -> None:
        self.family, self.tol, self.members = mixture.family, mixture.tol, members
        self.plan = mixture.plan
        if not mixture.family.countable:
            self.summary, self.posterior = sample_of(mixture.summary).detached(), mixture.posterior

    def refine(self, query: Query) -> Members:
        return self.members


def _members_ahead(inference: Inference, need: Need) -> Members | None:
    """The members for every chunk; None if the fitted rows are too few to stand for the chunks'."""
    if (mixture := of_members(inference)) is None or isinstance(mixture, Slices):
        return None
    if mixture.exact:
        return Members.of(mixture.family, mixture.posterior)
    if mixture.summary.counts.size <= mixture.plan.limits.binned:
        return None
    return mixture.refine(Query(mixture.summary.rows, need))


class SliceRules:
    """The rules of all slices, from which each chunk takes those of its own."""

    def __init__(self, rules: Iterable[tuple[slice, Rule]]) -> None:
        self.rules = list(rules)
        self.starts = np.array([slices.start for slices, _ in self.rules], int)
        self.members = [_members_ahead(rule.inference, rule.need) for _, rule in self.rules]

    def __call__(self, places: Array) -> Rules:
        """The rules of some slices, given in rising order, renumbered from 0."""
        groups = self.starts.searchsorted(places, "right") - 1
        taken = []
        for group in np.unique(groups):
            first, end = groups.searchsorted([group, group + 1]).tolist()
            slices, rule = self.rules[group]
            sequences = places[first:end] - slices.start
            if not of_members(rule.inference) and rule.inference.summary.batch > 1:
                for place, sequence in enumerate(sequences, first):
                    alone = Rule(
                        rule.inference.single(sequence), rule.function, rule.kind, rule.need
                    )
                    taken.append((slice(place, place + 1), alone))
                continue
            rule = copy.copy(rule)
            if rule.which is not None:
                sequences, rule.which = np.unique(rule.which[sequences], return_inverse=True)
            members = self.members[group]
            if members is not None and isinstance(rule.inference, Mixture):
                rule.inference = _Portable(rule.inference, members.take(sequences))
            elif isinstance(rule.inference, Slices):
                rule.inference = rule.inference.take(sequences)
            taken.append((slice(first, end), rule))
        return taken
