"""One member's law of one reading, as a rule for sums and integrals over it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from cmix._data.checks import complete_columns
from cmix._data.positions import Positions
from cmix._data.summaries import Summary, pick
from cmix._typing import Array, Real, Rows, Shape, Theta
from cmix.families.base import Family

Member = Mapping[str, Any]  # one number for each of a family's priors

_ORDER = 10  # nodes in a panel
_NARROW = 64  # a panel of this few whole numbers is summed term by term
_ALL_TERMS = 2**12  # and so is a whole law that is this narrow
_MOST_PANELS = 2**14
_NEGLIGIBLE = 1e-14
_GAUSS_NODES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(_ORDER)
_SAMPLED = 2**15  # rows


class Design(NamedTuple):
    """The laws of one reading, whose per-position data are the numbers in `columns`.

    `part` gives the formulas: it is `family` itself, unless that has replicates.
    """

    family: Family
    part: Family
    columns: Mapping[str, Real]

    def arguments(self, members: Member, y: Array) -> tuple[Theta, Rows]:
        """`theta` and `rows` for the family's formulas, broadcasting to (1, members, readings)."""
        theta = {name: np.reshape(values, (1, -1, 1)) for name, values in members.items()}
        return self.family.complete(theta), self.rows(y)

    def rows(self, y: Array) -> Rows:
        columns = {**self.columns, "y": y}
        return SimpleNamespace(**{name: np.reshape(c, (1, 1, -1)) for name, c in columns.items()})

    def log_density(self, members: Member, y: Array) -> Array:
        """ln P_θ(y), as (members, readings). Each parameter is a number or a flat array."""
        count = max(map(np.size, members.values()), default=1)
        terms = self.part.log_likelihood(*self.arguments(members, y))
        return np.broadcast_to(terms, (1, count, y.size))[0]

    def draw(self, member: Member, size: Shape, rng: np.random.Generator) -> Array:
        """Readings of one member."""
        theta = self.family.complete({name: np.array(value)[()] for name, value in member.items()})
        columns = {name: np.asarray(column) for name, column in self.columns.items()}
        return np.asarray(self.part.draw(theta, size, rng, **columns)[1], float)


class ReadingLaw(NamedTuple):
    """Nodes that stand for a law, in rising order, and the panels that hold them.

    Attributes:
        y: The nodes.
        log_density: The log-pmf or log-pdf at each.
        mass: Each node's probability. If these do not sum to 1, the law is not a plain pmf or pdf.
        starts: Each panel's lowest reading.
        panel: The panel of each node.
    """

    y: Array
    log_density: Array
    mass: Array
    starts: Array
    panel: Array

    def is_complete(self, tol: float) -> bool:
        return bool(abs(self.mass.sum() - 1) <= tol)


def reading_law(design: Design, member: Member, breaks: Sequence[float] = ()) -> ReadingLaw:
    """Sums or integrates to about 1e-10. Seeded draws only say where to put the first panels."""
    for count in (2**10, 2**17):
        draws = np.sort(design.draw(member, (count,), np.random.default_rng(0)))
        if not design.part.columns["y"].domain.whole and draws[0] == draws[-1]:
            y = draws[:1]
            return ReadingLaw(y, design.log_density(member, y)[0], np.ones(1), y, np.zeros(1, int))
        law = _Panels(design, member).cover(draws, breaks)
        if law.is_complete(1e-9):
            break
    return law


class _Panels:
    """Adaptive quadrature on panels [low, high)."""

    def __init__(self, design: Design, member: Member) -> None:
        self.design, self.member = design, member
        self.domain = design.part.columns["y"].domain
        self.end = self.domain.high + self.domain.whole
        for name, value in design.columns.items():
            if self.domain.whole and (ceiling := design.part.columns[name].ceiling):
                self.end = min(self.end, float(ceiling(np.asarray(value))) + 1)

    def cover(self, draws: Array, breaks: Sequence[float]) -> ReadingLaw:
        inner = self._first_edges(draws)
        outer = [self._tail(inner[0], inner[0] - inner[1])]
        outer += [self._tail(inner[-1], inner[-1] - inner[-2])]
        edges = np.unique(np.concatenate([inner, *outer, breaks]))
        low, high = self._refined(edges[:-1], edges[1:])
        order = np.lexsort([high, low])
        y, log_density, mass, panel = self._rule(low[order], high[order])
        keep = log_density > -math.inf
        return ReadingLaw(y[keep], log_density[keep], mass[keep], low[order], panel[keep])

    def _first_edges(self, draws: Array) -> Array:
        if self.domain.whole and self.end - self.domain.low <= _ALL_TERMS:
            return np.arange(self.domain.low, self.end + 1.0)
        if self.domain.whole and draws[-1] - draws[0] <= _ALL_TERMS:
            return np.arange(draws[0], draws[-1] + 2)
        ends = 2 ** np.arange(int(math.log2(draws.size)) - 4) - 1
        gaps = np.argsort(np.diff(draws))[-8:]
        ranks = np.r_[: draws.size : draws.size // 32, ends, -1 - ends, gaps, gaps + 1]
        return np.unique(draws[ranks])

    def _tail(self, start: float, step: float) -> Array:
        """Edges ever farther out, until the mass between them is negligible."""
        edges = np.array([start])
        for first in range(0, 128, 4):
            more = start + step * 2.0 ** np.arange(first, first + 4)
            edges = np.append(edges, np.clip(more, self.domain.low, self.end))
            low, high = np.sort(edges[-2:])[:, None]
            if low == high:
                break
            at_edge = np.exp(self.design.log_density(self.member, edges[-2:-1]))
            if not (at_edge * (high - low)).item() > _NEGLIGIBLE / 100:
                break
        return edges

    def _refined(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Halves each panel until that hardly changes its mass; the halves are far better still."""
        done: list[tuple[Array, Array]] = []
        for _ in range(100):
            if self.domain.whole:
                narrow = high - low <= _NARROW
                units = low[narrow, None] + np.arange(_NARROW)
                units = units[units < high[narrow, None]]
                done.append((units, units + 1))
                low, high = low[~narrow], high[~narrow]
            if not 0 < low.size <= _MOST_PANELS:
                break
            middle = np.floor((low + high) / 2) if self.domain.whole else low / 2 + high / 2
            rough = self._is_rough(low, middle, high) & (low < middle) & (middle < high)
            done += [(low[~rough], middle[~rough]), (middle[~rough], high[~rough])]
            low, high = np.r_[low[rough], middle[rough]], np.r_[middle[rough], high[rough]]
        lows, highs = zip(*done, (low, high), strict=True)
        return np.concatenate(lows), np.concatenate(highs)

    def _is_rough(self, low: Array, middle: Array, high: Array) -> Array:
        *_, mass, panel = self._rule(np.r_[low, low, middle], np.r_[high, middle, high])
        whole, left, right = np.bincount(panel, mass, 3 * low.size).reshape(3, -1)
        # A narrow peak at an edge would slip between the nodes.
        edges = np.r_[low, high - self.domain.whole]
        at_edges = np.exp(self.design.log_density(self.member, edges)).reshape(2, -1).max(axis=0)
        hidden = at_edges * (high - low) > 30 * whole + _NEGLIGIBLE
        error = np.abs(whole - left - right)
        return (error > _NEGLIGIBLE + 1e-7 * whole) | (hidden & (at_edges < math.inf))

    def _rule(self, low: Array, high: Array) -> tuple[Array, Array, Array, Array]:
        """The nodes, their log-densities, their masses and their panels."""
        width = (high - low)[:, None]
        offsets, weights = width * (_GAUSS_NODES + 1) / 2, width * _GAUSS_WEIGHTS / 2
        if self.domain.whole:
            offsets, wide = np.floor(offsets), width[:, 0] > 1
            weights[:] = np.arange(_ORDER) == 0
            weights[wide] = _summation_weights(offsets[wide], width[wide])
        panel, node = np.nonzero(weights)
        y = low[panel] + offsets[panel, node]
        log_density = self.design.log_density(self.member, y)[0]
        return y, log_density, np.exp(log_density + np.log(weights[panel, node])), panel


def _summation_weights(offsets: Array, width: Array) -> Array:
    """Weights on whole `offsets` that sum polynomials over 0, 1, … width − 1 exactly."""
    x = (2 * offsets + 1) / width - 1
    gram = [np.ones_like(x), x]  # orthogonal on those points, so all but the first sum to 0
    for k in range(1, _ORDER - 1):
        gram.append(x * gram[-1] - k**2 * (1 - (k / width) ** 2) / (4 * k**2 - 1) * gram[-2])
    return width * np.linalg.inv(np.stack(gram, axis=1))[..., 0]


def stand_in_readings(family: Family, per_position: Mapping[str, object]) -> Summary:
    """Checks per-position data, and gives them arbitrary readings that the columns allow."""
    columns = complete_columns(family.columns, dict(per_position))
    shape = np.broadcast_shapes(*map(np.shape, columns.values()))
    if family.replicates and shape[-1:] not in ((family.replicates,), (1,)):
        shape += (family.replicates,)
    shape = np.broadcast_shapes(shape, (family.replicates or 1,))
    y = np.arange(1.0, math.prod(shape) + 1).reshape(shape) % 5
    for name, column in columns.items():
        if ceiling := family.columns[name].ceiling:
            y = np.fmin(y, np.floor(np.abs(ceiling(np.asarray(column, float)))))
    domain = family.columns["y"].domain
    y = np.clip(y, domain.low, domain.high)
    return Positions(y, columns, family, None).readings.summary()


def separate_parts(family: Family, summary: Summary) -> list[tuple[Family, Summary]]:
    """One sequence as independent single readings; empty if the family does not say how."""
    parts = family.separate(summary.rows) if family.replicates else [(family, summary.rows)]
    return [(part, Summary(dict(rows), summary.counts)) for part, rows in parts]


def thinned(summary: Summary, name: str) -> Summary:
    """Spares the sorting of a long sequence: its rows at both ends of a column, and a sample."""
    size, column = summary.counts.size, summary.column(name)
    if size <= 4 * _SAMPLED or summary.counts.strides[1]:
        return summary
    sample = np.random.default_rng(0).integers(size, size=_SAMPLED)
    low, high = np.quantile(column[sample], [0.01, 0.99], method="nearest")
    ends = np.flatnonzero((column < low) | (column > high))
    middle = sample[(low <= column[sample]) & (column[sample] <= high)]
    shares = np.r_[np.ones(ends.size), np.full(middle.size, (size - ends.size) / middle.size)]
    return Summary(
        pick(summary.rows, slice(None), np.r_[ends, middle]), summary.counts[:, :1] * shares
    )


def designs(family: Family, summary: Summary, most: float) -> Iterator[tuple[Design, float]]:
    """Each part's different per-position data, and their shares of the positions.

    If there are more than `most`, that many stand for the rest, the extremes among them.
    """
    for part, readings in separate_parts(family, summary) if summary.counts.size else ():
        names = [name for name in readings.rows if name != "y"]
        moving = [name for name in names if readings.rows[name].size > 1]
        if len(moving) == 1 and most < math.inf:
            readings = thinned(readings, moving[0])
        varying = [readings.column(name) for name in moving]
        places, shares = np.zeros(1, int), np.ones(1)
        if varying:
            order = np.lexsort(varying) if len(varying) > 1 else np.argsort(varying[0])
            changes = np.any([c[order[1:]] != c[order[:-1]] for c in varying], axis=0)
            starts = np.flatnonzero(np.r_[True, changes])
            if starts.size > most:
                starts = np.r_[0, np.linspace(1, order.size - 1, int(most) - 1).astype(int)]
            places = order[(starts + np.r_[starts[1:], order.size]) // 2]
            shares = np.add.reduceat(readings.counts[0, order], starts) / readings.size.item()
        for place, share in zip(places, shares, strict=True):
            yield (
                Design(family, part, {name: readings.column(name)[place] for name in names}),
                share,
            )
