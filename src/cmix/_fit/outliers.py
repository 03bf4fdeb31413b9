"""Finding a reading that no member of a family can plausibly have made.

The evidence against a member is a likelihood ratio: of a very heavy-tailed law for that reading, to
the member's. Under the member, the sum of N such ratios exceeds N / α with a probability below α
(Markov). A reading may hide by stretching the fit, at the others' cost. Then they are fitted again
without it, and the ratio of their evidence to their likelihood multiplies its own.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from cmix._core.outermost import greatest_deviation, outermost
from cmix._data.readings import Counts, Readings
from cmix._data.summaries import Summary, Tally, pick
from cmix._errors import ConvergenceError
from cmix._mixture.likelihood import total_log_likelihood
from cmix._mixture.mixture import Mixture
from cmix._mixture.slices import Slices, anchored_on
from cmix._typing import Array, Named, Real
from cmix.families.base import Family
from cmix.families.protocol import is_built_in

LOG_ODDS = math.log(1e4)  # 1 / α
_ALL_ROWS = 256  # up to so many of a sequence are all scored
_CAN_HIDE = 1024  # rows; among more, one reading cannot stretch the fit enough
_COMPARED = 8192  # rows; beside the fit of more, the search costs little
_AGREEMENT = 4, 5  # standard deviations, among up to `_ALL_ROWS` and among more
_FEW = 6  # readings
_SUSPECTS = 3
_DRAWS = 32


class Outlier(NamedTuple):
    """A reading, by its sequence and its row."""

    sequence: int
    row: Mapping[str, float]


def likeliest(mixture: Mixture) -> Named:
    """Each sequence's likeliest member, (B, 1); of a countable family, its heaviest."""
    if isinstance(mixture, Slices):
        return mixture.likeliest
    members, weights, log_prior, *_ = mixture.posterior
    if not mixture.exact:
        weights = np.where(weights > 0, np.log(weights) - log_prior, -math.inf)
    top = weights.argmax(axis=1)
    if mixture.summary.batch == 1:
        return {name: values[:, top[0] % values.shape[1], None] for name, values in members.items()}
    sets = np.arange(len(top))
    return {
        name: mixture.for_each_sequence(np.broadcast_to(values, weights.shape)[sets, top, None])
        for name, values in members.items()
    }


def agree(family: Family, summary: Summary) -> bool:
    """Whether one short sequence's readings plainly agree, under a source that can follow them.

    That spares the search, which would cost as much as their fit.
    """
    source = getattr(family, "_source", None)
    if summary.batch > 1 or not source or family.countable or not is_built_in(family):
        return False
    counts, follows = summary.counts, source.parameters.keys() - {"sparsity"} <= {*family.unknown}
    if not (follows and summary.rows["y"].shape == counts.shape and counts.size <= _COMPARED):
        return False
    rough = family._channel.rough(SimpleNamespace(**summary.rows))
    if not rough or "noise" in family.priors or {*map(np.ndim, rough)} != {2}:
        return False
    x, error = (np.asarray(column, float) for column in rough)
    many = counts.size > _ALL_ROWS
    roots = many and "exposure" in summary.rows  # many rates show their skew
    return (
        x.shape == counts.shape
        and greatest_deviation(x, error, counts, roots) < _AGREEMENT[many] ** 2
    )


def find(
    declared: Family,
    family: Family,
    members: Named,
    summary: Summary,
    readings: Readings,
    size: float,
) -> Outlier | None:
    """An outlier among B sequences, each with its likeliest member.

    `family` has no UNKNOWN, and `size` counts the positions of the whole call.
    """
    bar = LOG_ODDS + math.log(size)
    for sequence, row in _far_out(family, members, summary, readings, bar):
        member = pick(members, slice(sequence, sequence + 1))
        if _log_ratio(family, member, member, row) > bar:
            return Outlier(sequence, row)
    if family.countable or summary.counts.shape[1] > _CAN_HIDE:
        return None
    for sequence, place in _far_from_the_rest(family, summary, bar):
        one = slice(sequence, sequence + 1)
        alone = Summary(pick(summary.rows, one), summary.counts[one])
        if agree(declared, alone):
            continue
        row = {name: float(alone.column(name)[place]) for name in alone.rows}
        others = alone.where((np.arange(alone.counts.size) != place) & (alone.counts[0] > 0))
        try:
            # Default priors that are anchored on very few readings would flatter them.
            anchor = others if others.size.item() >= _FEW else alone.where(alone.counts[0] > 0)
            refit = anchored_on(anchor, declared, others, 1e-2)
        except (ValueError, ConvergenceError):
            continue
        member = pick(members, one)
        gain = refit.log_evidence.item() - total_log_likelihood(family, others, member).item()
        if gain + _log_ratio(family, member, likeliest(refit), row) > bar:
            return Outlier(sequence, row)
    return None


def _log_ratio(family: Family, member: Named, guide: Named, row: Mapping[str, float]) -> float:
    """Of a heavy-tailed law about the readings of the member `guide`, to `member`'s, at a row."""
    whole_row = {name: np.full((1, 1), value) for name, value in row.items()}
    part, rows = _single_readings(family, whole_row)
    theta = family.complete({name: values[0, 0] for name, values in guide.items()})
    columns = {name: np.asarray(column[0, 0]) for name, column in rows.items() if name != "y"}
    try:
        drawn = part.draw(theta, (_DRAWS,), np.random.default_rng(0), **columns)[1]
        draws = np.sort(np.reshape(drawn, _DRAWS))
    except Exception:  # a fit must not need a user's `draw`, which may be a stub
        return -math.inf
    width = float(draws[-1] - draws[0]) / 2 + part.columns["y"].domain.whole
    distance = abs(rows["y"].item() - draws[_DRAWS // 2])
    log_heavy = -np.log(2 * (width + distance)) - 2 * np.log1p(np.log1p(distance / width))
    return float(log_heavy - _log_densities(family, member, whole_row).item())


def _single_readings(family: Family, rows: Named) -> tuple[Family, Named]:
    return family.separate(rows)[0] if family.replicates else (family, rows)


def _log_densities(family: Family, members: Named, rows: Named) -> Array:
    """(B, R), for members (B, 1)."""
    part, rows = _single_readings(family, rows)
    theta = family.complete({name: values[..., None] for name, values in members.items()})
    columns = SimpleNamespace(**{name: column[:, None] for name, column in rows.items()})
    return part.log_likelihood(theta, columns)[:, 0]


def _scores(family: Family, members: Named, rows: Named, centres: Real) -> Array:
    """Somewhat more than `_log_ratio`, with no draws."""
    least = 1.0 if family.columns["y"].domain.whole else rows.get("se", 0.0)
    distances = np.maximum(abs(rows["y"] - centres), least)
    return -_log_densities(family, members, rows) - np.log(distances)


def _far_out(
    family: Family, members: Named, summary: Summary, readings: Readings, bar: float
) -> Iterator[tuple[int, dict[str, float]]]:
    """The few rows with the highest scores, if those are above the bar."""
    tallied = isinstance(summary, Tally)
    centres = summary.total / summary.size if tallied or summary.batch > 1 else summary.mean_of("y")
    whole = family.columns["y"].domain.whole
    corners = None
    if isinstance(readings, Counts) and tallied:  # which may not have counted its rows
        corners = readings.rows(np.array([[readings.low, readings.high]], float))
    elif summary.counts.shape[1] > _ALL_ROWS and not whole:
        corners = _corners(summary)
    if corners and (_scores(family, members, corners, centres) <= bar).all():
        return
    rows, counts = summary.rows, summary.counts
    if counts.shape[1] > _ALL_ROWS:
        sizes = [column for name, column in rows.items() if name != "y" and column.size > 1]
        y, size = (np.broadcast_to(c, counts.shape) for c in (rows["y"], [*sizes, np.ones(())][0]))
        chosen = np.arange(len(counts))[:, None], outermost(y, size, counts, whole)
        rows = {n: np.broadcast_to(c, counts.shape)[chosen] for n, c in rows.items()}
        counts = counts[chosen]
    scores = _scores(family, members, rows, centres)
    scores = np.where((scores > bar) & (counts > 0), scores, 0)
    for _ in range(_SUSPECTS):
        at = np.unravel_index(scores.argmax(), scores.shape)
        if not scores[at]:
            return
        yield int(at[0]), {n: float(np.broadcast_to(c, scores.shape)[at]) for n, c in rows.items()}
        scores[at[0], scores[at[0]] == scores[at]] = 0


def _corners(summary: Summary) -> dict[str, Array]:
    """The rows with each column at an end of its range."""
    ends = [{(found := summary.extent(name)).low, found.high} for name in summary.rows]
    columns = np.array(list(itertools.product(*ends)), float).T
    return dict(zip(summary.rows, columns[:, None].copy(), strict=True))


def _far_from_the_rest(family: Family, summary: Summary, bar: float) -> Iterator[tuple[int, int]]:
    """The few sequences in which one row is several times as far out as any other, and that row."""
    counts = summary.counts
    if counts.shape[1] < 2:
        return
    from cmix.families.compound import Compound  # which calls on plain counts need not load

    rows = SimpleNamespace(**summary.rows)
    rough = family._channel.rough(rows) if isinstance(family, Compound) else None
    values, errors = rough or (summary.rows["y"], float(family.columns["y"].domain.whole))
    used = (counts > 0) & (errors < math.inf)
    sets, middle = np.arange(len(counts)), (used.sum(axis=1) - 1) // 2
    centres = np.sort(np.where(used, values, math.inf), axis=1)[sets, middle, None]
    beyond = np.where(used, np.maximum(abs(values - centres) - 2 * errors, 0), 0)
    top = sets, beyond.argmax(axis=1)
    farthest, beyond[top] = beyond[top], 0
    ratios = farthest / (beyond.max(axis=1) + np.broadcast_to(errors, counts.shape)[top])
    # Each other reading loses about ln(ratio) to a fit that is stretched so far.
    losses = (summary.size[:, 0] - 1) * np.log(ratios)
    suspects = np.flatnonzero((ratios > 3) & (losses > bar) & (counts[top] == 1))
    for sequence in suspects[np.argsort(-losses[suspects])[:_SUSPECTS]]:
        yield int(sequence), int(top[1][sequence])
