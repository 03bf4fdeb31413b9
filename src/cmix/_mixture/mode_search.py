"""The modes of a likelihood of many rows, sought on samples of those rows.

Pseudo-observations cannot serve here, since far from where they were made they have false modes.
"""

import math
from collections.abc import Mapping

import numpy as np

from cmix._core import strata
from cmix._data.summaries import Summary, scattered
from cmix._decision.averaging import Members
from cmix._inference import integrator
from cmix._inference.members import Guesses
from cmix._mixture.likelihood import SummaryLikelihood
from cmix._typing import Array
from cmix.domains import Column
from cmix.families.base import Family

_ALL_ROWS = 4096  # up to which the modes are judged on the rows themselves
_FINE, _COARSE = (2048, 8), (96, 2)  # about so many rows, and at least so many of each stratum
_DEPTH = 60  # in nats: a mode so far below the highest does not matter
_UNSIFTED = 4  # guesses
_SHARED = 4  # rows
_SAMPLING_ERROR, _FITTING_ERROR = 0.1, 0.005  # of the fine sample, in nats for each position


def find_modes(family: Family, readings: Summary, plugin: bool) -> Guesses:
    """A point near each mode that may matter, best first: of the posterior, or the likelihood."""
    if family.countable:
        return ()

    def likelihood(rows: Summary) -> SummaryLikelihood:
        return SummaryLikelihood(family, family.reduce(rows), rows)

    guesses, whole = family.modes(readings), readings.counts.size <= _ALL_ROWS
    fine = readings if whole else stratified_sample(readings, family.columns, *_FINE)
    coarse = stratified_sample(fine, family.columns, *_COARSE)
    locate = integrator().locate
    modes, _ = locate(likelihood(coarse), family.priors, guesses, plugin, scan=True)
    # A family's further guesses may rest on single rows, which a sample lacks.
    if whole:
        if len(modes) + len(guesses[1:]) <= 1:
            return modes or guesses
        starts = [*guesses[:1], *modes, *guesses[1:]]
        modes, heights = locate(likelihood(fine), family.priors, starts, plugin, scan=False)
        return _highest(modes, heights, _DEPTH) or guesses
    # The first start anchors the coordinates, which a sample's false mode must not do.
    starts = [*modes] if len(modes) == 1 else [*guesses[:1], *modes]
    modes, heights = locate(likelihood(fine), family.priors, starts, plugin, scan=False)
    if len(modes) > 1:
        size = readings.size.item()
        members = {name: np.array([mode[name] for mode in modes]) for name in family.priors}
        luck, depth = _luck(family, fine, members), _DEPTH + _FITTING_ERROR * size
        kept = np.flatnonzero(heights >= (heights - luck).max() - _DEPTH - _SAMPLING_ERROR * size)
        modes, heights = [modes[k] for k in kept.tolist()], heights[kept]
        if len(kept) > 1 and max(np.ptp(heights), luck[kept].max()) > depth:
            members = {name: column[kept] for name, column in members.items()}
            heights = heights + (likelihood(readings)(members) - likelihood(fine)(members))[0]
        modes = _highest(modes, heights, depth)
    if modes and len(guesses) > _UNSIFTED:
        return [*modes, *_sifted(likelihood(fine), modes[0], guesses)]
    return [*modes, *guesses[1:]] or guesses


def _sifted(sample: SummaryLikelihood, best: Mapping[str, float], guesses: Guesses) -> Guesses:
    """The further guesses, moved beside the best mode, without those that the sample rules out."""
    first, others = guesses[0], guesses[1:]
    moved = [{**best, **{n: x for n, x in g.items() if x != first.get(n)}} for g in others]
    starts = [best, *moved, *({**best, **guess} for guess in others)]
    heights = sample({name: np.array([at[name] for at in starts]) for name in best})[0]
    depth = _DEPTH + _FITTING_ERROR * sample.readings.size.item()
    both = heights[1:].reshape(2, -1)
    kept = np.flatnonzero(both.max(axis=0) >= heights[0] - depth)
    return [moved[k] if both[0, k] > both[1, k] else others[k] for k in kept.tolist()]


def _luck(family: Family, sample: Summary, members: Mapping[str, Array]) -> Array:
    """The most that each member may gain on the others because one row stands for many.

    Such a row looks like many ties, on which a null can sit while the noise sinks to 0.
    """
    count = len(next(iter(members.values())))
    some = Members(family, {name: row[None] for name, row in members.items()}, np.ones((1, count)))
    terms = family.log_likelihood(*some.arguments(sample.rows))
    terms = np.broadcast_to(terms, (1, count, sample.counts.size))[0]
    gains = (terms - terms.min(axis=0)) * (sample.counts - 1).clip(0)
    # A real gain is shared by several rows.
    ordered = np.sort(np.nan_to_num(gains, posinf=0), axis=1)
    return np.asarray(ordered[:, -1] - ordered[:, max(-_SHARED, -len(ordered.T))])


def _highest(modes: Guesses, heights: Array, depth: float) -> Guesses:
    order = np.argsort(-heights, kind="stable")
    return [modes[k] for k in order if heights[k] >= heights[order[0]] - depth]


def stratified_sample(
    summary: Summary, columns: Mapping[str, Column], size: int, least: int
) -> Summary:
    """About `size` of one sequence's rows, counted so as to stand for all.

    Strata are orders of magnitude of the columns. Each gives `least` rows, or all that it has, so
    that neither one outlier nor a small precise group is lost.
    """
    counts = summary.counts[0]
    varying = {name: rows[0] for name, rows in summary.rows.items() if rows.size > 1}
    if counts.size <= size or not varying:
        return summary
    table, centres, floors = [], [], []
    for name, column in varying.items():
        centre = floor = 0.0
        if name in columns and columns[name].domain.low < 0:
            some = np.sort(column[scattered(column.size, 64)])
            centre, floor = some[32], (some[48] - some[16]) / 2
        table.append(np.ascontiguousarray(column, float))
        centres.append(centre)
        floors.append(floor)
    if counts.strides[0]:
        table, centres, floors = [*table, counts.astype(float)], [*centres, 0.0], [*floors, 0.0]
    step = 2 ** round(math.log2(counts.size / size))
    chosen, weights = strata.sample(table, centres, floors, step, least)
    rows = {name: column[chosen][None] for name, column in varying.items()}
    return Summary(summary.rows | rows, (counts[chosen] * weights)[None])
