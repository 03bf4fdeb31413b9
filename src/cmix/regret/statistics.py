"""What stands for a whole sequence: its histogram or its sum, to be drawn or enumerated."""

import math
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from cmix._data.summaries import CLEAN, Summary, pick
from cmix._typing import Array, Real
from cmix.families.base import Family
from cmix.families.poisson_background import PoissonBackground
from cmix.pieces import log_density
from cmix.special import binomial_logpmf, log_poisson

DEPTH = 50.0  # nats; values less likely than e^−DEPTH are left out
MAX_CELLS = 2**18
MAX_SUM = 1e13  # NumPy's Poisson draws lose their variance not far above
_CHUNK = 2**17  # numbers in one batch of outcomes


class Cells(NamedTuple):
    """The rows that the truth gives, which broadcast to (1, R), and their probabilities."""

    rows: dict[str, Array]
    probabilities: Array
    reading: Array  # for each row, the place of its y among the readings

    @property
    def entropy(self) -> float:
        return -float((self.probabilities * np.log(self.probabilities)).sum())


def log_probability(truth: Family, rows: Mapping[str, Array]) -> Array:
    """ln P(y) of each row, under a family with no unknowns."""
    terms = truth.log_likelihood(truth.complete({}), SimpleNamespace(**rows))
    return np.broadcast_to(terms, (1, max(column.size for column in rows.values())))


def reading_cells(truth: Family, constants: Mapping[str, Array]) -> Cells | None:
    """The truth's readings; None unless they are whole numbers within MAX_CELLS of a draw."""
    domain = truth.columns["y"].domain
    if not domain.whole:
        return None
    own = {name: c for name, c in constants.items() if name in truth.columns}
    ceilings = {name: truth.columns[name].ceiling for name in own}
    top = min([domain.high, *(at(own[name]).item() for name, at in ceilings.items() if at)])
    centre = 0 if top < MAX_CELLS else truth.sample((1, 1), 0, **own)[1].item()
    reach = 64 if top >= MAX_CELLS else top
    while reach <= MAX_CELLS:
        y = np.arange(max(domain.low, centre - reach), min(top, centre + reach) + 1.0)
        log_masses = log_probability(truth, {**own, "y": y[None]})[0]
        kept = log_masses > -DEPTH
        masses = np.exp(log_masses[kept])
        open_ended = (kept[0] and y[0] > domain.low) or (kept[-1] and y[-1] < top)
        if not open_ended and masses.sum() > 1 - 1e-10:
            rows = {**constants, "y": y[None, kept]}
            return Cells(rows, masses / masses.sum(), np.arange(masses.size))
        reach = 4 * reach + 1
    return None


def pair_cells(truth: Family, readings: Cells) -> Cells | None:
    """The truth's pairs (x, y); None unless X is discrete and they are at most MAX_CELLS."""
    y, values = readings.rows["y"][0], truth.alphabet
    if type(truth) is PoissonBackground and y[-1] < MAX_CELLS:
        values = np.arange(y[-1] + 1)
    if values is None or values.size * y.size > MAX_CELLS:
        return None
    reading = np.repeat(np.arange(y.size), values.size)
    rows = pick(readings.rows, slice(None), reading) | {CLEAN: np.tile(1.0 * values, (1, y.size))}
    pieces = truth.conditional(truth.complete({}), SimpleNamespace(**rows))
    masses = readings.probabilities[reading] * np.exp(log_density(pieces, rows[CLEAN]))[0]
    kept = np.flatnonzero(masses > math.exp(-DEPTH))
    return Cells(pick(rows, slice(None), kept), masses[kept] / masses.sum(), reading[kept])


def _bulk(mean: Real, variance: Real, depth: Real) -> tuple[Array, Array]:
    """Where a binomial or Poisson count ends. By Bernstein, each tail is under e^−depth."""
    margin = depth / 3 + np.sqrt(depth**2 / 9 + 2 * depth * variance)
    return np.maximum(np.floor(mean - margin), 0), np.ceil(mean + margin)


class Histograms:
    """How often a sequence holds each of some cells. B outcomes are an array (B, R)."""

    def __init__(self, cells: Cells, length: int, scored: Cells | None = None) -> None:
        """`scored` are the cells at which each outcome is scored, if not its own."""
        self.cells, self.length = cells, length
        self.chunk = max(1, _CHUNK // (scored or cells).reading.size)

    def draw(self, rng: np.random.Generator, runs: int) -> Array:
        # The last cell takes what rounding leaves over, so it must not be a rare one.
        order = np.argsort(self.cells.probabilities, kind="stable")
        counts = rng.multinomial(self.length, self.cells.probabilities[order], runs)
        return counts[:, np.argsort(order)].astype(float)

    def count(self, depth: float) -> float:
        """About how many outcomes `enumerate` yields: a simplex, or an ellipsoid inside it."""
        means = self.length * np.sort(self.cells.probabilities)[:-1]
        free = means.size
        simplex = sum(math.log1p(self.length / (k + 1)) for k in range(free))
        ball = free / 2 * math.log(math.pi) - math.lgamma(free / 2 + 1)
        radii = np.sqrt(2 * depth * means) + depth / 8
        ellipsoid = ball + np.log(radii).sum() + math.log(self.cells.probabilities.max()) / 2
        return math.exp(min(simplex, ellipsoid if free < 32 else math.inf, 700))

    def enumerate(self, depth: float) -> Iterator[tuple[Array, Array]]:
        """Batches of outcomes with their probabilities, without those under e^−depth."""
        masses = self.cells.probabilities
        shares = np.minimum(masses / np.cumsum(masses[::-1])[::-1], 1)
        unfinished = [(np.zeros((1, 0)), np.zeros(1))]
        while unfinished:
            counts, log_masses = unfinished.pop()
            left, share = self.length - counts.sum(axis=1), shares[counts.shape[1]]
            if counts.shape[1] == masses.size - 1:
                yield np.column_stack([counts, left]), np.exp(log_masses)
                continue
            low, high = _bulk(left * share, left * share * (1 - share), depth + log_masses)
            sizes = (np.minimum(high, left) - low + 1).astype(np.intp)
            if len(sizes) > 1 and sizes.sum() > self.chunk:
                halves = np.array_split(counts, 2), np.array_split(log_masses, 2)
                unfinished += zip(*halves, strict=True)
                continue
            parent = np.repeat(np.arange(sizes.size), sizes)
            more = low[parent] + np.arange(parent.size) - (np.cumsum(sizes) - sizes)[parent]
            log_masses = log_masses[parent] + binomial_logpmf(more, left[parent], share)
            if (kept := log_masses > -depth).any():
                unfinished.append((np.column_stack([counts[parent], more])[kept], log_masses[kept]))

    def summary(self, outcomes: Array) -> Summary:
        return Summary(self.cells.rows, outcomes)

    def reached(self, outcomes: Array) -> Array:
        """The places of the cells on which some of these sequences have positions."""
        return np.flatnonzero(outcomes.any(axis=0))

    def shares(self, outcomes: Array, sequences: Array, places: Array) -> Array:
        """The expected share of a sequence's positions that lie on a cell."""
        return outcomes[sequences, places] / self.length


class Sums:
    """The sum of a sequence of Poisson counts. B outcomes are an array (B,)."""

    def __init__(self, truth: Family, length: int, cells: Cells) -> None:
        self.cells, self.length = cells, length
        self.mean = float(sum(truth.known.values())) * length
        self.chunk = max(1, min(2**12, 2**23 // cells.probabilities.size**2))
        if self.mean > MAX_SUM:
            raise ValueError(
                f"at the length {length} the readings sum to about {self.mean:.3g}, and the limit "
                f"is {MAX_SUM:.0e}; give shorter lengths"
            )

    def draw(self, rng: np.random.Generator, runs: int) -> Array:
        return rng.poisson(self.mean, runs)

    def draw_sorted(self, rng: np.random.Generator, runs: int) -> Array:
        """The same in rising order, by drawing how many runs have each sum."""
        sums, masses = map(np.concatenate, zip(*self.enumerate(DEPTH), strict=True))
        return sums.repeat(rng.multinomial(runs, masses / masses.sum()))

    def count(self, depth: float) -> float:
        low, high = _bulk(self.mean, self.mean, depth)
        return high - low + 1

    def enumerate(self, depth: float) -> Iterator[tuple[Array, Array]]:
        low, high = map(int, _bulk(self.mean, self.mean, depth))
        for start in range(low, high + 1, _CHUNK):
            sums = np.arange(start, min(start + _CHUNK, high + 1))
            log_masses = log_poisson(sums, self.mean)
            if (kept := log_masses > -depth).any():
                yield sums[kept], np.exp(log_masses[kept])

    def summary(self, outcomes: Array) -> Summary:
        sizes = np.full((len(outcomes), 1), float(self.length))
        return Summary({"y": outcomes[:, None] / sizes}, sizes)

    def reached(self, outcomes: Array) -> Array:
        y, ends = self.cells.rows["y"][0], np.array([[outcomes.min()], [outcomes.max()]])
        likely = binomial_logpmf(y, ends, 1 / self.length) > -DEPTH
        return np.flatnonzero(
            (likely[0] | (y * self.length >= ends[0])) & (likely[1] | (y * self.length <= ends[1]))
        )

    def shares(self, outcomes: Array, sequences: Array, places: Array) -> Array:
        y = self.cells.rows["y"][0, places]
        return np.exp(binomial_logpmf(y, outcomes[sequences], 1 / self.length))


Statistic = Histograms | Sums
