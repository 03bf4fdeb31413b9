"""A source for each octave of `se`, where X plainly goes with `se`.

One source for all would draw vague readings to the precise ones, as it does at a constant relative
error. Milder dependence is left alone, since small strata cost accuracy.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np

from cmix._core import residuals
from cmix._data.summaries import Summary, pick
from cmix._decision.averaging import Statistic
from cmix._mixture.flexible.components import Compiled, Components, length_of
from cmix._mixture.flexible.laws import FlexibleLaws
from cmix._typing import Array, Generator, Named

FEWEST = 32  # readings that can show it
_OVERLAP = 2**0.25  # a stratum's source is learnt from errors up to this factor beyond its own
_FITTED, _NOWHERE = np.ones((1, 1), np.uint8), np.zeros((1, 1))


def are_overdrawn(components: Components, totals: Array, rows: Summary, unit: Array) -> Array:
    """Whether each sequence's vaguest readings lie far further from their estimates than from X.

    Compressed rows must not straddle the octaves of the error over `unit`.
    """
    y, se, noise = rows.rows["y"], rows.rows["se"], components.model.channel.known["noise"]
    means = components.compiled(Compiled.MEAN, rows.rows, totals, _FITTED, _NOWHERE)
    return residuals.are_overdrawn(y, se, means, rows.counts, noise, unit)


def split(summary: Summary, unit: float) -> tuple[Array, list[Summary]]:
    """The edges between the octaves of `se` that one sequence has, and the rows for each."""
    se = summary.column("se")
    usual = se[(summary.counts[0] > 0) & (se > 0) & (se < math.inf)]
    tops = np.ldexp(unit, np.unique(np.frexp(usual / unit)[1]))
    parts = [summary.where((se > top / 2 / _OVERLAP) & (se < top * _OVERLAP)) for top in tops]
    return np.sqrt(tops[:-1]) * np.sqrt(tops[1:] / 2), parts


def follow_the_readings(parts: list[Summary]) -> bool:
    """Whether `se` was computed from y: it then tells y's size far better than noise allows."""
    squares = freedom = 0.0
    for part in parts:
        se, counts = part.column("se"), part.counts[0]
        z, inverse = abs(part.column("y")) / se, se.max() / se
        for column in (inverse, z):
            column -= np.average(column, weights=counts)
        explained = (counts @ (z * inverse)) ** 2 / (counts @ inverse**2 + 1e-9)
        squares, freedom = squares + counts @ z**2 - explained, freedom + max(counts.sum() - 2, 0)
    return bool(squares < 0.15 * freedom)  # |noise| has a variance of 0.36 or more


class Strata(NamedTuple):
    """One sequence's sources, between increasing `edges` of `se`."""

    edges: Array
    sources: list[tuple[Components, Array]]  # with their totals

    def stored(self) -> dict[str, Array]:
        tables = [np.vstack([*components[1:], totals]) for components, totals in self.sources]
        ends = np.cumsum([table.shape[1] for table in tables])
        return {"edges": self.edges, "ends": ends, "strata": np.hstack(tables)}

    @classmethod
    def restored(cls, pooled: Components, fields: Mapping[str, Array]) -> Self:
        parts = np.split(np.asarray(fields["strata"], float), fields["ends"][:-1], axis=1)
        tables = [part[:, None].copy() for part in parts]
        sources = [(Components(pooled.model, *table[:2]), table[2]) for table in tables]
        return cls(np.asarray(fields["edges"], float), sources)


class StratifiedLaws(NamedTuple):
    """The `Laws` of one sequence. A reading that says nothing gets the `pooled` source's."""

    pooled: FlexibleLaws
    strata: Strata

    @property
    def weights(self) -> Array:
        return self.pooled.weights

    def take(self, sets: Array | slice) -> Self:
        return self

    def evaluate(self, statistic: Statistic, rows: Named) -> Array:
        results = np.empty((1, length_of(rows)))
        for places, laws, part in self._parts(rows, results.size):
            results[:, places] = laws.evaluate(statistic, part)
        return results

    def predictive(self, rows: Named) -> Array:
        results = np.empty((1, length_of(rows)))
        for places, laws, part in self._parts(rows, results.size):
            results[:, places] = laws.predictive(part)
        return results

    def draw(self, rows: Named, out: Array, rng: Generator) -> None:
        for places, laws, part in self._parts(rows, out.shape[1]):
            laws.draw(part, draws := np.empty((len(out), places.size)), rng)
            out[:, places] = draws

    def _parts(self, rows: Named, length: int) -> Iterator[tuple[Array, FlexibleLaws, Named]]:
        edges, sources = self.strata
        which = np.r_[edges, math.inf].searchsorted(rows["se"][0], "right")
        which, fitted = np.broadcast_to(which, length), self.pooled.fitted
        for index, source in enumerate([*sources, self.pooled[:2]]):
            if (places := np.flatnonzero(which == index)).size:
                flags = fitted if fitted.size == 1 else fitted[:, places]
                yield places, FlexibleLaws(*source, flags), pick(rows, slice(1), places)
