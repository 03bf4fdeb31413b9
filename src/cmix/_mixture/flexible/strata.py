"""A source for each octave of `se`, where X plainly goes with `se`.

One source for all would draw vague readings to the precise ones, as it does at a constant relative
error. Milder dependence is left alone, since small strata cost accuracy.
"""

import math
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import NamedTuple, Self

import numpy as np

from cmix._core import residuals
from cmix._data.summaries import Summary, pick
from cmix._decision.averaging import Statistic
from cmix._mixture.flexible.components import Compiled, Components, Model, length_of
from cmix._mixture.flexible.laws import FlexibleLaws
from cmix._typing import Array, Generator, Named

FEWEST = 32  # readings that can show it
_OVERLAP = 2**0.25  # a stratum's source is learnt from errors up to this factor beyond its own
_RANGE = 5  # of the errors, from which vague readings are compared with precise ones
_STRAYS = 0.15  # the share of vague readings that must be plainly far out
_DRAWN = 0.5  # errors, by which their estimates must lie further in
_FITTED, _NOWHERE = np.ones((1, 1), np.uint8), np.zeros((1, 1))


def _errors(model: Model, rows: Named) -> Array:
    """Each `se`. An estimated one is moderated, and widened so as to pass for a normal law's."""
    if not model.estimated:
        return rows["se"]
    theta = SimpleNamespace(**model.estimated.known | {"noise": 1.0})
    width, tails = model.estimated.errors(theta, SimpleNamespace(**rows))
    return width * (1 + 2 / tails)


def are_overdrawn(components: Components, totals: Array, rows: Summary, unit: Array) -> Array:
    """Whether each sequence's vaguest readings lie far further from their estimates than from X.

    Compressed rows must not straddle the octaves of the error over `unit`.
    """
    model = components.model
    y, se, noise = rows.rows["y"], _errors(model, rows.rows), model.channel.known["noise"]
    means = components.compiled(Compiled.MEAN, rows.rows, totals, _FITTED, _NOWHERE)
    found = residuals.are_overdrawn(y, se, means, rows.counts, noise, unit)
    wide = np.fmax.reduce(se, axis=1) > _RANGE * np.fmin.reduce(se, axis=1)
    return found | wide & _have_strays(y, noise * se, means, rows.counts) if wide.any() else found


def _have_strays(y: Array, error: Array, means: Array, counts: Array) -> Array:
    """Whether many vague readings lie plainly beyond the precise ones, and are drawn far in.

    Their residuals alone may not show it, once the source has components for each kind.
    """
    usual = (counts > 0) & (error > 0) & (error < math.inf)
    if not usual.all():
        counts, y, error = usual * counts, np.where(usual, y, 0), np.where(usual, error, 1)

    def mean(values: Array, weights: Array) -> Array:
        return (values * weights).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)

    logs = np.log(error)
    vague = counts * (logs > mean(logs, counts) + 1e-9)
    precise = counts - vague
    distance = abs(y - mean(y, precise))
    most = distance + 2 * error
    typical = mean(most, precise)
    edge = typical * (1 + 3 * mean((most / typical - 1) ** 2, precise) ** 0.5)
    strays = distance - 2 * error > edge
    if not (found := (share := mean(strays, vague)) > _STRAYS).any():
        return found[:, 0]
    found &= mean(np.fmin(abs(y - means) / error, 3), strays * vague) > _DRAWN
    sizes = np.array([vague, precise]).sum(axis=2, keepdims=True)
    others = mean(most > edge, precise)
    both = (sizes[0] * share + sizes[1] * others) / sizes.sum(axis=0)
    chance = np.sqrt(both * (1 - both) * (1 / sizes).sum(axis=0))
    return (found & (share - others > 3 * chance))[:, 0]


def split(model: Model, summary: Summary, unit: float) -> tuple[Array, list[Summary]]:
    """The edges between the octaves of `se` that one sequence has, and the rows for each."""
    se = np.broadcast_to(_errors(model, summary.rows), summary.counts.shape)[0]
    usual = se[(summary.counts[0] > 0) & (se > 0) & (se < math.inf)]
    tops = np.ldexp(unit, np.unique(np.frexp(usual / unit)[1]))
    parts = [summary.where((se > top / 2 / _OVERLAP) & (se < top * _OVERLAP)) for top in tops]
    return np.sqrt(tops[:-1]) * np.sqrt(tops[1:] / 2), parts


def follow_the_readings(parts: list[Summary], noise: float) -> bool:
    """Whether `se` was computed from y: it then tells y far better than noise allows.

    At a constant relative error that shows throughout; for rates, only among the vaguest.
    """
    if _are_counted(parts):
        return True
    sizes, signed, freedom = np.array([_scatter(part, noise) for part in parts]).T
    if sizes.sum() < 0.15 * freedom.sum():  # |noise| has a variance of 0.36 or more
        return True
    if not (large := np.flatnonzero(freedom >= FEWEST)).size:
        return False
    variance = max(signed[large[-1]] / freedom[large[-1]], 1e-9)
    surprise = freedom[large[-1]] * (variance - 1 - math.log(variance)) / 2
    # Errors that are merely overstated lower all the variances.
    return bool(variance < min(0.7, signed.sum() / freedom.sum() / 2) and surprise > 6)


def _are_counted(parts: list[Summary]) -> bool:
    """Whether (y / se)² is whole where y / se is not, as for a count and its root."""
    z = np.concatenate([part.column("y") / part.column("se") for part in parts])
    z = np.unique(z[(abs(z - z.round()) > 0.01) & (abs(z) > 1) & (abs(z) < 100)].round(9))
    return bool(z.size >= 4 and np.cos(2 * np.pi * z**2).mean() > 0.99)


def _scatter(part: Summary, noise: float) -> tuple[float, float, float]:
    """The sums of squares of |y| and y, in errors, about lines in `se`; and their freedom."""
    se, counts = part.column("se"), part.counts[0]
    z = part.column("y") / (noise * se)
    columns = np.array([abs(z), z, se.max() / se])
    columns -= np.average(columns, axis=1, weights=counts, keepdims=True)
    products = (columns * counts) @ columns.T
    squares = products.diagonal()[:2] - products[2, :2] ** 2 / (products[2, 2] + 1e-9)
    return squares[0], squares[1], max(counts.sum() - 2, 0)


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
        se = _errors(self.pooled.components.model, rows)
        which = np.r_[edges, math.inf].searchsorted(se[0], "right")
        which, fitted = np.broadcast_to(which, length), self.pooled.fitted
        for index, source in enumerate([*sources, self.pooled[:2]]):
            if (places := np.flatnonzero(which == index)).size:
                flags = fitted if fitted.size == 1 else fitted[:, places]
                yield places, FlexibleLaws(*source, flags), pick(rows, slice(1), places)
