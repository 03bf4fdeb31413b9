"""The posterior on finitely many nodes, where some priors are continuous."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from cmix._typing import Array
from cmix.errors import ConvergenceError
from cmix.priors import Continuous, Prior
from cmix.priors.discrete import Window
from cmix.weighing.continuous.accuracy import Nodes, normalise
from cmix.weighing.continuous.hermite import integrate_normal
from cmix.weighing.continuous.lattices import integrate_humps
from cmix.weighing.continuous.peaks import (
    Hints,
    Peaks,
    climb,
    hinted_starts,
    scanned_starts,
    search,
)
from cmix.weighing.continuous.spikes import stretch_spikes
from cmix.weighing.continuous.target import Target
from cmix.weighing.countable import truncate
from cmix.weighing.members import Likelihood, Probe, Weights

_MOST_HINTS = 512
_NARROW = 0.2  # of the longest step: a wider peak is hardly ever nearly normal


def integrate(
    likelihood: Likelihood, priors: Mapping[str, Prior], tol: float, probe: Probe | None = None
) -> Weights:
    """The posterior of one sequence, to within `tol` at the likelihood's probe or at another.

    Raises:
        ConvergenceError: If that takes more than MAX_MEMBERS nodes.
    """
    continuous = {name: p for name, p in priors.items() if isinstance(p, Continuous)}
    return truncate(
        likelihood, priors, partial(_integrate_windows, likelihood, continuous, tol, probe)
    )


def _integrate_windows(
    likelihood: Likelihood,
    priors: Mapping[str, Continuous],
    tol: float,
    probe: Probe | None,
    windows: Mapping[str, Window],
) -> tuple[Weights, Array]:
    """The posterior given finitely many values of the discrete parameters, and its log evidence."""
    with np.errstate(all="ignore"):
        target, peaks = search(likelihood, priors, windows, _find_peaks)
        if peaks.heights.max() == -np.inf:
            none = np.zeros((1, len(peaks.cells)))
            return Weights(peaks.members(target), none, none), np.array([-np.inf])
        target.probe = probe or target.probe
        shares = normalise(peaks.log_masses())[0]
        matter = shares > 1e-4 * tol**2
        peaks, cell_shares = peaks.take(matter), np.bincount(peaks.cells[matter], shares[matter])
        cells = np.flatnonzero(cell_shares)
        points = np.ascontiguousarray(peaks.points)
        at_peaks = target.log_prior(points, target.chart.values(points), peaks.cells)
        target.least_log_prior = (at_peaks + peaks.log_masses() - peaks.heights).min() - 45
        # By Cauchy and Schwarz a cell's error may grow as one over the root of its share.
        tols = np.clip(tol / np.sqrt(len(cells) * cell_shares[cells]), tol, max(tol, 0.03))
        rules = [
            _integrate_cell(target, peaks.take(peaks.cells == cell), own_tol)
            for cell, own_tol in zip(cells, tols, strict=True)
        ]
    nodes = Nodes.join([part for part, _ in rules])
    sizes = [len(part.log_mass) for part, _ in rules]
    weights, log_evidence = normalise(nodes.log_mass)
    error = float((weights * np.repeat([error for _, error in rules], sizes)).sum())
    members = target.members(nodes.values, cells.repeat(sizes))
    batch = {name: column[None] for name, column in members.items()}
    return Weights(batch, weights[None], nodes.log_prior[None], 0.0, error), np.array(
        [log_evidence]
    )


def _find_peaks(target: Target, hints: Hints) -> Peaks:
    if len(hints) > _MOST_HINTS:
        raise ConvergenceError(
            f"the likelihood may have {len(hints)} separate peaks, and the limit is {_MOST_HINTS}; "
            f"fix one of {', '.join(target.chart.priors)}"
        )
    medians = {name: float(prior.ppf(0.5)) for name, prior in target.chart.priors.items()}
    starts = [
        hinted_starts(target, [*hints, medians]),
        scanned_starts(target, target.log_posterior, 1 if hints else 8),
    ]
    return climb(target, target.log_posterior, np.concatenate(starts, axis=2), 1e-2, 100)


def _integrate_cell(target: Target, peaks: Peaks, tol: float) -> tuple[Nodes, float]:
    rule, frame = None, peaks.frames[0]
    if len(peaks.cells) == 1 and (abs(frame) < _NARROW * target.chart.widest).all():
        rule = integrate_normal(target, peaks.cells[0], peaks.points[:, 0], frame, tol)
    return rule or integrate_humps(*stretch_spikes(target, peaks), tol)
