"""Any source through any channel, by integration over X."""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from types import SimpleNamespace

import numpy as np

from cmix import channels, pieces
from cmix._binning.coordinates import COUNT_AND_EXPOSURE, BinCoordinates, standardised
from cmix._data.summaries import Summary
from cmix._typing import Array, Real, Rows, Theta
from cmix.families.pairs import summation
from cmix.families.pairs.base import Pair
from cmix.families.pairs.checks import check_parts
from cmix.families.pairs.integration.products import Products, factors
from cmix.families.pairs.starting_points import starting_points
from cmix.families.protocol import is_built_in
from cmix.pieces import Piece

_WORTH_GROUPING = 0.7  # the most distinct channels per member


class Numerical(Pair):
    _checked = False

    @property
    def term_cost(self) -> float:
        shared = not any(
            name.removeprefix("channel_") in self.channel.parameters for name in self.priors
        )
        return 200 if shared else 1500

    @np.errstate(all="ignore")
    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        if not math.prod(shape := _shape(theta, rows)):
            return np.zeros(shape)
        self._check(theta, rows)
        if self.source.support.whole:
            return summation.log_sums(*factors(self, theta, rows), self.source.support)
        theta, rows, restored = self._by_channel(theta, rows)
        return restored(Products(self, theta, rows, moments=False).log_likelihood())

    @np.errstate(all="ignore")
    def both(self, theta: Theta, rows: Rows) -> tuple[Array, list[Piece]]:
        if self.source.support.whole or not math.prod(_shape(theta, rows)):
            return super().both(theta, rows)
        self._check(theta, rows)
        theta, rows, restored = self._by_channel(theta, rows)
        found = Products(self, theta, rows, moments=True)
        return restored(found.log_likelihood()), [p.map(restored) for p in found.conditional()]

    @np.errstate(all="ignore")
    def conditional(self, theta: Theta, rows: Rows) -> list[Piece]:
        if not math.prod(shape := _shape(theta, rows)):
            return [pieces.Normal(np.zeros(shape), 1.0)]
        self._check(theta, rows)
        if self.source.support.whole:
            return [summation.atoms(*factors(self, theta, rows), self.source.support)]
        return self.both(theta, rows)[1]

    def modes(self, summary: Summary) -> Sequence[Mapping[str, float]]:
        if summary.counts.size and not self.unknown:
            self._check(SimpleNamespace(**self.known), SimpleNamespace(**summary.rows))
        return starting_points(self, summary)

    def bin_coordinates(self, theta: Theta, sample: Array) -> BinCoordinates | None:
        """Built-in noise smooths a source's kink or pole over the width of the reading's error."""
        if not (is_built_in(self.channel) and is_built_in(self.source)):
            return None
        if isinstance(self.channel, channels.Poisson | channels.NegativeBinomial):
            return COUNT_AND_EXPOSURE
        centre = self.sharpest(theta, sample)
        if centre is None or not (unit := float(getattr(theta, "noise", 0))):
            return None
        return standardised(centre, unit)

    def sharpest(self, theta: Theta, sample: Array) -> float | None:
        """Where a built-in source has its finest detail among real readings, if in one place."""
        support, (low, high) = self.source.support, np.quantile(sample, [0.1, 0.9])
        if support.high < 1e300:
            return None
        near_end = low - support.low < high - low
        return float(support.low if near_end else getattr(theta, str(self.source.centre)))

    def _check(self, theta: Theta, rows: Rows) -> None:
        if not (self._checked or (is_built_in(self.source) and is_built_in(self.channel))):
            trusting = copy(self)  # the checks integrate too
            trusting._checked = True
            check_parts(trusting, theta, rows)
            self._checked = True

    def _by_channel(self, theta: Theta, rows: Rows) -> tuple[Theta, Rows, Callable[[Real], Array]]:
        """Members as (groups, size, 1), where a group shares its channel, and rows as (R,).

        The third result puts an array that broadcasts to those back in the arguments' order.
        """
        names = [f"channel_{n}" if n in self._shared else n for n in self.channel.parameters]
        names = [name for name in names if np.size(getattr(theta, name)) > 1]
        unchanged = theta, rows, lambda values: values
        if not names:
            return unchanged
        members, readings = (np.arange(math.prod(s)).reshape(s) for s in map(_shape, (theta, rows)))
        if np.broadcast(members, readings).size < members.size * readings.size:
            return unchanged
        table = np.array([_flat(getattr(theta, name), members) for name in names])
        order = np.lexsort(table)
        fresh = np.append(True, (np.diff(table[:, order]) != 0).any(axis=0))
        if fresh.sum() > _WORTH_GROUPING * members.size:
            return unchanged
        # A large group is cut, and a small one filled with copies of its first member.
        ranks = np.arange(order.size) - np.flatnonzero(fresh)[fresh.cumsum() - 1]
        size = min(ranks.max() + 1, 3 * order.size // fresh.sum())
        ranks %= size
        slots = np.empty_like(order)
        slots[order] = ((ranks == 0).cumsum() - 1) * size + ranks
        grouped = order[ranks == 0].repeat(size)
        grouped[slots] = members.ravel()
        grouped = grouped.reshape(-1, size, 1)
        values = {
            name: _flat(value, members)[grouped[:, :1] if name in names else grouped]
            if np.size(value) > 1
            else np.ravel(value)[0]
            for name, value in vars(theta).items()
        }
        columns = {name: _flat(column, readings) for name, column in vars(rows).items()}
        places = slots[members] * readings.size + readings

        def restored(found: Real) -> Array:
            if not np.ndim(found):
                return found  # type: ignore[return-value]
            return np.broadcast_to(found, (*grouped.shape[:2], readings.size)).take(places)

        return SimpleNamespace(**values), SimpleNamespace(**columns), restored


def _shape(*namespaces: Theta | Rows) -> tuple[int, ...]:
    return np.broadcast_shapes(*(np.shape(a) for some in namespaces for a in vars(some).values()))


def _flat(values: Real, like: Array) -> Array:
    return np.broadcast_to(values, like.shape).ravel()
