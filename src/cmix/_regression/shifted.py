"""Flexible components at rows that each have an uncertain shift.

A shift's variance widens each component. That is exact for normal ones, but a gamma or beta law
grows skewed on the link's scale as it widens. So a shift that is wide and about normal, as a new
group's is, widens them by only a part of its variance, and a rule of nodes sums over the rest.
"""

import copy
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple, Self

import numpy as np

from cmix._data.summaries import CLEAN, pick
from cmix._decision.averaging import Statistic
from cmix._mixture.flexible.components import Compiled, Components, length_of
from cmix._mixture.flexible.laws import FlexibleLaws
from cmix._regression.laws import WIDE, Cavities
from cmix._regression.links import IDENTITY, LOG, Link
from cmix._typing import Array, Generator, Named, Rows, Theta

SHIFT, SD = "shift of the components", "sd by which it widens them"
_SPREAD = "sd of the shift's nodes"
_FITTED = "whether the totals include the row"
_TERMS = 2**18  # at a time, since each row has components of its own
_GAP = 1.5  # between nodes, in widths of the narrowest component; the density ripples by 0.3%
_REACH, _FURTHEST = 4.5, 12.0  # of the nodes, in sds
_SKEWNESS = 0.03  # that widening may give a new X, on the link's scale
_NARROW = 0.04  # a variance that is left to widening in any case


class Shifted(Components):
    """Components that each row moves and widens."""

    def take(self, sets: Array | slice) -> Self:
        return self

    def compiled(
        self,
        wanted: Compiled,
        rows: Named,
        totals: Array,
        fitted: Array,
        x: Array,
        exact: bool = False,
    ) -> Array:
        """The kernels take each row as a sequence of its own."""
        size, own = length_of({**rows, CLEAN: x}), np.s_[:, self.model.atoms :]
        found = np.empty((size, self.centres.size if wanted == wanted.LIKELIHOODS else 1))
        columns = {**rows, CLEAN: x, _FITTED: fitted}
        columns = {name: np.broadcast_to(c, (1, size)).T for name, c in columns.items()}
        for start in range(0, size, step := 1 + _TERMS // self.centres.size):
            part = {name: c[start : start + step].copy() for name, c in columns.items()}
            centres, widths, weights = (
                a.repeat(len(part["y"]), axis=0) for a in (self.centres, self.widths, totals)
            )
            centres[own] += self._moves(part, np.s_[None, :])
            widths[own] = np.sqrt(widths[own] ** 2 + part[SD] ** 2)
            each = Components(self.model, centres, widths)
            results = each.compiled(wanted, part, weights, part[_FITTED], part[CLEAN], exact)
            found[start : start + step] = results.reshape(len(centres), -1)
        return found[None] if wanted == wanted.LIKELIHOODS else found.T

    def _arguments(self, rows: Named) -> tuple[Theta, Rows]:
        model, own = self.model, np.s_[:, self.model.atoms :, None]
        columns = {name: column[:, None] for name, column in rows.items()}
        centres = self.centres[own] + self._moves(columns, np.s_[:, None])
        found = vars(model.link.members(centres, np.hypot(self.widths[own], columns[SD])))
        names = model.pair._names.items()
        theta = {new: found[old] for new, (part, old) in names if part == "source"}
        return model.pair.complete(theta), SimpleNamespace(**columns)

    def _moves(self, columns: Named, axes: tuple[slice | None, ...]) -> Array:
        """How far each centre moves. `axes` lays a list of components across the columns."""
        return columns[SHIFT]


class Nodes(NamedTuple):
    """A rule for the shifts at some rows, in sds; and those rows' columns.

    Attributes:
        bare: Whether the results are X's law before any reading.
    """

    where: Array
    columns: Named
    link: Link
    places: Array
    bare: bool

    @property
    def masses(self) -> Array:
        heights = np.exp(-(self.places**2) / 2)
        return heights / heights.sum()


class Spread(Shifted):
    """Components repeated at each of some `nodes`."""

    nodes: Nodes

    @classmethod
    def of(cls, components: Components, nodes: Nodes, origin: float) -> Self:
        """`origin` is the shift at which the components are as they stand."""
        (model, centres, widths), count = components, nodes.places.size
        if nodes.bare:  # else ends within `tol` sds of 0 are rounded, which may be most of the law
            model = copy.copy(model)
            model.tol, model.has_background = 0.0, False
        spread = cls(model, np.tile(centres - origin, count), np.tile(widths, count))
        spread.nodes = nodes
        return spread

    def _moves(self, columns: Named, axes: tuple[slice | None, ...]) -> Array:
        moves, u = columns[SHIFT] + columns[_SPREAD] * self.nodes.places[axes], columns[SD] ** 2
        # A gamma law of shape a = 1/u has its centre log a − ψ(a) above the mean of its log.
        moves += self.nodes.link.bend(moves) * (u - np.log1p(u / 2) - (u / (2 + u)) ** 2 / 6)
        return moves.repeat(self.centres.size // self.nodes.places.size, axis=1)


class Summed(Shifted):
    """Components whose likelihoods, at the rows that the `rules` name, are sums over nodes."""

    rules: list[Nodes]
    origin: float

    def likelihood(self, rows: Named, exact: bool = True) -> Array:
        found = super().likelihood(rows, exact)
        for nodes in self.rules:
            some = {**pick(rows, slice(1), nodes.where), **nodes.columns}
            each = Spread.of(self, nodes, self.origin).likelihood(some, exact)
            found[0, nodes.where] = nodes.masses @ each.reshape(
                -1, nodes.places.size, found.shape[2]
            )
        return found


class Part(NamedTuple):
    """The laws at some of a query's rows, and the columns that shift them."""

    where: Array | slice
    laws: FlexibleLaws
    shifts: Named


class ShiftedLaws(NamedTuple):
    """The `Laws` at the `size` rows of one query."""

    parts: list[Part]
    size: int
    weights: Array

    def evaluate(self, statistic: Statistic, rows: Named) -> Array:
        return self._gathered(lambda laws, some: laws.evaluate(statistic, some), rows)

    def predictive(self, rows: Named) -> Array:
        return self._gathered(FlexibleLaws.predictive, rows)

    def draw(self, rows: Named, out: Array, rng: Generator) -> None:
        """Fills `out`, (draws, rows), with independent values."""
        for where, laws, shifts in self.parts:
            some = out[:, where]
            laws.draw({**pick(rows, slice(1), where), **shifts}, some, rng)
            out[:, where] = some

    def take(self, sets: Array | slice) -> Self:
        return self

    def _gathered(self, ask: Callable[[FlexibleLaws, Named], Array], rows: Named) -> Array:
        results = np.empty((1, self.size))
        for where, laws, shifts in self.parts:
            results[:, where] = ask(laws, {**pick(rows, slice(1), where), **shifts})
        return results


def shifted_laws(
    laws: FlexibleLaws, shifts: Named, size: int, rules: list[Nodes], origin: float
) -> ShiftedLaws:
    """`laws` under these `shifts`, but by the `rules` at the rows that they name."""
    if not rules:
        return ShiftedLaws([Part(slice(None), laws, shifts)], size, laws.weights)
    parts = []
    for nodes in rules:
        # So wide a shift leaves a reading next to no say in the totals, so it is not left out.
        totals = np.outer(nodes.masses, laws.weights).reshape(1, -1)
        spread = Spread.of(laws.components, nodes, origin)
        each = FlexibleLaws(spread, totals, np.zeros((1, 1), bool))
        parts.append(Part(nodes.where, each, nodes.columns))
    if (rest := np.delete(np.arange(size), np.concatenate([r.where for r in rules]))).size:
        fitted = np.broadcast_to(laws.fitted, (1, size))[:, rest]
        parts.append(Part(rest, laws._replace(fitted=fitted), pick(shifts, slice(1), rest)))
    return ShiftedLaws(parts, size, laws.weights)


def rules_for(shift: Cavities | None, link: Link, bare: Array | bool = False) -> list[Nodes]:
    """Those of the rows that need nodes. A `bare` row has no reading to hide a law's shape."""
    if shift is None or link is IDENTITY:
        return []
    bare = np.broadcast_to(bare, shift.mean.shape)[0]
    rows = np.flatnonzero(shift.variance[0] > np.where(bare, _NARROW, WIDE))
    if not rows.size:
        return []
    mean, variance, third, bare = (a[rows] for a in (*(field[0] for field in shift[:3]), bare))
    least = np.where(bare, np.sqrt(_SKEWNESS * variance**1.5).clip(_NARROW, 0.25), WIDE / 2)
    # Widening by a variance v brings a third cumulant of about v², which the shift may have too.
    kept = np.maximum(np.sqrt(np.fmax(-third * link.bend(mean), 0)), least)
    kept = np.where(kept < 0.9 * variance, kept, variance)
    sd = np.sqrt(kept / np.sqrt(1 + kept))  # the width of a gamma law whose log has that variance
    spread = np.sqrt(variance - kept)
    # A log-normal law's variance comes from far up its tail.
    reach = np.minimum(_REACH + np.ceil(2 * spread) * (bare & (link is LOG)), _FURTHEST)
    kinds, which = np.unique([np.ceil(spread / sd), reach, bare], axis=1, return_inverse=True)
    columns, rules = {SHIFT: mean[None], SD: sd[None], _SPREAD: spread[None]}, []
    for k, (fineness, end, is_bare) in enumerate(kinds.T):
        own, density = np.flatnonzero(which.ravel() == k), fineness / _GAP
        places = np.arange(-round(_REACH * density), round(end * density) + 1) / (density or 1)
        rules.append(Nodes(rows[own], pick(columns, slice(1), own), link, places, bool(is_bare)))
    return rules
