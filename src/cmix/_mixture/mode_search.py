"""The modes of a likelihood of many rows, sought on samples of those rows.

Pseudo-observations cannot serve here, since far from where they were made they have false modes.
"""

import math
from collections.abc import Mapping

import numpy as np

from cmix._core import strata
from cmix._data.summaries import Summary, scattered
from cmix._inference import integrator
from cmix._inference.members import Guesses
from cmix._mixture.likelihood import SummaryLikelihood
from cmix._typing import Array
from cmix.domains import Column
from cmix.families.base import Family

_ALL_ROWS = 4096  # up to which the modes are judged on the rows themselves
_FINE, _COARSE = (2048, 8), (96, 2)  # about so many rows, and at least so many of each stratum
_DEPTH = 60  # in nats: a mode so far below the highest does not matter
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
        if len(starts := [*modes, *guesses[1:]]) <= 1:
            return starts or guesses
        modes, heights = locate(likelihood(fine), family.priors, starts, plugin, scan=False)
        return _highest(modes, heights, _DEPTH) or guesses
    modes, heights = locate(likelihood(fine), family.priors, modes or guesses, plugin, scan=False)
    size = readings.size.item()
    modes = _highest(modes, heights, _DEPTH + _SAMPLING_ERROR * size)
    heights, depth = heights[: len(modes)], _DEPTH + _FITTING_ERROR * size
    if modes and np.ptp(heights) > depth:
        members = {name: np.array([mode[name] for mode in modes]) for name in family.priors}
        heights = heights + (likelihood(readings)(members) - likelihood(fine)(members))[0]
    return [*_highest(modes, heights, depth), *guesses[1:]] or guesses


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
