"""Whether the readings look like one member's: six tests, joined by Bonferroni's rule.

Four are Neyman's smooth tests on the readings' places in their own laws, for location, spread, skew
and tails. One looks for an outlier. The last is Pearson's or, where per-position data vary, one of
the spread where they are largest. Fitting the member to the same readings makes them conservative.

Where per-position data vary, each reading is ranked among seeded draws from its own law, on up to
131,072 positions; the search for an outlier covers all. The check takes a few passes over the
readings, however many members there are.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from cmix._data.summaries import Summary
from cmix._information.reading_law import Design, Member, ReadingLaw, reading_law, separate_parts
from cmix._typing import Array
from cmix.diagnostics.separation import finite_rows
from cmix.families.base import Family

_TESTS = 6
_SYMPTOMS = (
    ("lie lower", "lie higher"),
    ("are less spread out", "are more spread out"),
    ("are more skewed to the left", "are more skewed to the right"),
    ("have lighter tails", "have heavier tails"),
)
_NARROWER, _WIDER = (f"{words} than the family allows" for words in _SYMPTOMS[1])
_HEAVIER = f"{_SYMPTOMS[3][1]} than the family allows"
_FAR_OUT = "which is too far out"
_UNEVEN = "take some values more often than the family allows"
_MOST_RANKED = 2**17  # positions
_DRAWS = 2**20
_SUSPECTS = 4  # readings whose tail probability is computed
_LEAST_EXPECTED = 10  # in a cell of Pearson's test
_MOST_CELLS = 256
_COMPLETE = 1e-6


class Finding(NamedTuple):
    """A p-value, and what is wrong if it is small."""

    pvalue: float
    symptom: str


def goodness_of_fit(family: Family, member: Member, summary: Summary) -> Finding:
    """The test of one sequence against `member`. It takes a few passes over the rows."""
    parts = separate_parts(family, finite_rows(summary))
    if not parts:
        return Finding(math.nan, "the family has replicates, but does not define separate")
    findings = [
        Finding(pvalue, f"{'the scatters of the replicates' if index else 'the readings'} {what}")
        for index, (part, readings) in enumerate(parts)
        if readings.counts.size
        for pvalue, what in _tests(family, part, member, readings)
    ]
    if not findings:
        return Finding(1.0, "")
    named = min(findings, key=_vagueness)
    return Finding(min(1.0, float(min(findings).pvalue) * _TESTS * len(parts)), named.symptom)


def _vagueness(finding: Finding) -> float:
    """Orders the symptoms. A gross outlier trips every test, and Pearson's names no cause."""
    if finding.symptom.endswith(_FAR_OUT) and finding.pvalue < 1e-30:
        return -1.0
    if f"{_WIDER} where" in finding.symptom and finding.pvalue < 1e-6:  # it explains the others
        return -0.5
    return max(finding.pvalue, 1e-300) ** (0.25 if finding.symptom.endswith(_UNEVEN) else 1)


def _tests(family: Family, part: Family, member: Member, readings: Summary) -> Iterator[Finding]:
    y, counts = readings.column("y"), readings.counts[0]
    columns = {name: readings.column(name) for name in readings.rows if name != "y"}
    varying = {name for name, c in columns.items() if c.strides[0] and (c != c[0]).any()}

    def design_at(rows: Array | slice | int) -> Design:
        chosen = {name: c[rows if name in varying else 0] for name, c in columns.items()}
        return Design(family, part, chosen)

    rows = _some_positions(counts)
    law = None if varying else reading_law(design_at(0), member)
    if law is not None and law.is_complete(_COMPLETE):
        masses = np.bincount(law.panel, law.mass, law.starts.size)
        panels = np.maximum(np.searchsorted(law.starts, y, "right") - 1, 0)
        seen = np.bincount(panels, counts, masses.size)
        smooth = _smooth_tests(*_moments_of_panels(masses / masses.sum(), seen))
        yield _pearson_test(masses * seen.sum(), seen)
    else:
        smooth = _smooth_tests(*_moments_of_ranks(design_at(rows), member, y[rows]))
        for name in sorted(varying):
            column = columns[name][rows]
            top = rows[(column >= np.quantile(column, 0.75)) & (column > column.min())]
            moments = _moments_of_ranks(design_at(top), member, y[top]) if top.size else None
            for pvalue, what in _smooth_tests(*moments) if moments else ():
                if what in (_NARROWER, _WIDER):
                    yield Finding(pvalue * len(varying), f"{what} where {name} is large")
    for pvalue, what in smooth:
        # A member that is stretched to reach heavy tails is too wide for the bulk.
        stretched = what == _NARROWER and not _are_too_likely(design_at(rows), member, y[rows])
        yield Finding(pvalue, _HEAVIER if stretched else what)

    everywhere = design_at(slice(None))
    log_density = everywhere.log_density(member, y)[0]
    suspects = {int(log_density.argmin())}
    if varying:  # densities of different designs compare only against a typical one of their own
        typical = everywhere.draw(member, y.shape, np.random.default_rng(1))
        excess = np.nan_to_num(log_density - everywhere.log_density(member, typical)[0])
        suspects |= set(np.argpartition(excess, min(_SUSPECTS, y.size) - 1)[:_SUSPECTS].tolist())
    for row in sorted(suspects):
        tail = _tail_mass(reading_law(design_at(row), member, [y[row]]), log_density[row])
        yield Finding(tail * counts.sum(), f"include {y[row]:.6g}, {_FAR_OUT}")


def _are_too_likely(design: Design, member: Member, y: Array) -> bool:
    """Whether the readings' densities are clearly higher than those of the member's own draws."""
    rng = np.random.default_rng(1)
    ours, first, second = (
        design.log_density(member, values)[0]
        for values in (y, design.draw(member, y.shape, rng), design.draw(member, y.shape, rng))
    )
    error = (first - second).std() / math.sqrt(y.size)
    return bool((ours - (first + second) / 2).mean() > 2 * error)


def _some_positions(counts: Array) -> Array:
    """The row of each position, or of a seeded sample of them."""
    total = round(counts.sum())
    if total <= _MOST_RANKED:
        return np.repeat(np.arange(counts.size), counts.astype(np.intp))
    chosen = np.random.default_rng(0).choice(total, _MOST_RANKED, replace=False, shuffle=False)
    chosen.sort()
    return chosen if (counts == 1).all() else np.searchsorted(np.cumsum(counts), chosen, "right")


def _scores(low: Array, high: Array) -> Array:
    """The averages over [low, high] of Legendre's polynomials of degrees 1 to 4 on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(3)
    x = (low + high - 1)[..., None] + (high - low)[..., None] * nodes
    return np.einsum("...nd,n->d...", np.polynomial.legendre.legvander(x, 4)[..., 1:], weights / 2)


def _moments_of_panels(masses: Array, seen: Array) -> tuple[Array, Array, Array]:
    """Each score's sum over the readings, and that sum's variance and third cumulant."""
    high = np.cumsum(masses)
    scores, expected = _scores(high - masses, high), masses * seen.sum()
    return (scores * seen).sum(1), (scores**2 * expected).sum(1), (scores**3 * expected).sum(1)


def _moments_of_ranks(design: Design, member: Member, y: Array) -> tuple[Array, Array, Array]:
    """The same from each reading's rank among seeded draws, any of which might have been it."""
    size = min(_DRAWS // y.size, 128)
    values = design.draw(member, (size, y.size), np.random.default_rng(0x9E3779B9))
    values[0] = y
    below, upto = (values < y).sum(axis=0), (values <= y).sum(axis=0)
    ordered = np.sort(values.T, axis=1)
    starts = np.flatnonzero(np.diff(ordered, prepend=-math.inf))  # of the runs of ties
    lows, lengths = starts % size, np.diff(starts, append=ordered.size)
    grid = np.arange(size + 1) / size
    table = _scores(*np.broadcast_arrays(grid[:, None], grid)).reshape(4, -1)
    seen = np.bincount(below * (size + 1) + upto, minlength=table.shape[1])
    expected = np.bincount(lows * (size + 2) + lengths, lengths / size, table.shape[1])
    return (table * seen).sum(1), (table**2 * expected).sum(1), (table**3 * expected).sum(1)


def _smooth_tests(sums: Array, variances: Array, cumulants: Array) -> Iterator[Finding]:
    for total, variance, cumulant, words in zip(sums, variances, cumulants, _SYMPTOMS, strict=True):
        if variance < 1e-20:
            continue
        tail = scipy.special.ndtr(-abs(total) / math.sqrt(variance))
        step = cumulant / variance
        if step * total > 0 and (events := variance / step**2) < 1e8:
            # On its long side, a sum of rare events is better matched by a scaled Poisson count.
            tail = max(tail, scipy.special.gammainc(events + total / step, events))
        yield Finding(2 * tail, f"{words[int(total > 0)]} than the family allows")


def _pearson_test(expected: Array, seen: Array) -> Finding:
    least = max(_LEAST_EXPECTED, seen.sum() / _MOST_CELLS)
    totals, starts = np.cumsum(expected), [0]
    while True:
        done = totals[starts[-1] - 1] if starts[-1] else 0
        last = int(np.searchsorted(totals, done + least))
        if last >= totals.size or totals[-1] - totals[last] < least:
            break
        starts.append(last + 1)
    expected, seen = np.add.reduceat(expected, starts), np.add.reduceat(seen, starts)
    statistic = ((seen - expected) ** 2 / expected).sum()
    pvalue = scipy.special.chdtrc(len(starts) - 1, statistic) if len(starts) > 1 else 1.0
    return Finding(pvalue, _UNEVEN)


def _tail_mass(law: ReadingLaw, log_density: float) -> float:
    """The probability of a reading that is no likelier than this."""
    if not law.is_complete(_COMPLETE):
        return float(log_density > -math.inf)
    return float(law.mass[law.log_density <= log_density + 1e-9].sum())
