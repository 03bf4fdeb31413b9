"""The posterior on finitely many nodes, where some priors are continuous."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from cmix._errors import ConvergenceError
from cmix._inference.continuous.accuracy import Nodes, Rule, normalise
from cmix._inference.continuous.chart import Chart
from cmix._inference.continuous.grids import integrate_grids
from cmix._inference.continuous.hermite import integrate_normal
from cmix._inference.continuous.lattices import integrate_humps
from cmix._inference.continuous.peaks import (
    Hints,
    Peaks,
    climb,
    hinted_starts,
    scanned_starts,
    search,
)
from cmix._inference.continuous.remote import remote_humps
from cmix._inference.continuous.spikes import stretch_spikes
from cmix._inference.continuous.target import Target, Targets
from cmix._inference.countable import truncate
from cmix._inference.members import Likelihood, Probe, Sequences, Weights
from cmix._priors import Continuous, Prior
from cmix._priors.discrete import Window
from cmix._typing import Array

_MOST_HINTS = 512
_NEGLIGIBLE = 1e-4  # times tol²: a share of the posterior, by Laplace's approximation


def integrate(
    likelihood: Likelihood,
    priors: Mapping[str, Prior],
    tol: float,
    probe: Probe | None = None,
    starts: Hints = (),
) -> Weights:
    """The posterior of one sequence, to within `tol` at the likelihood's probe or at another.

    Given `starts`, peaks are sought from those alone.

    Raises:
        ConvergenceError: If that takes more than MAX_MEMBERS nodes.
    """
    continuous = {name: p for name, p in priors.items() if isinstance(p, Continuous)}
    return truncate(
        likelihood, priors, partial(_integrate_windows, likelihood, continuous, tol, probe, starts)
    )


@np.errstate(all="ignore")
def integrate_each(
    sequences: Sequences,
    priors: Sequence[Mapping[str, Continuous]],
    hints: Sequence[Hints],
    tol: float,
) -> dict[int, Weights]:
    """What `integrate` would give, for those of many sequences that product rules can serve.

    Their priors differ only in their formulas.
    """
    charts = [Chart(own, some[0] if some else {}) for own, some in zip(priors, hints, strict=True)]
    target = Targets(sequences, charts)
    most = max(map(len, hints))  # a repeated start costs one round
    starts = [
        [chart.point(hint) for hint in (*some, *[_medians(chart)] * (1 + most - len(some)))]
        for chart, some in zip(charts, hints, strict=True)
    ]
    peaks = _climb(target, np.array(starts, float).transpose(2, 0, 1), all(hints))
    log_masses = peaks.log_masses().reshape(target.cells, -1)
    matter = log_masses - log_masses.max(axis=1, keepdims=True) > np.log(_NEGLIGIBLE * tol**2)
    peaks = peaks.take(
        (matter & (matter.sum(axis=1, keepdims=True) == 1)).ravel() & peaks.resolved()
    )
    if not peaks.cells.size:
        return {}
    target.least_log_prior[peaks.cells] = _least_log_priors(target, peaks)
    tols = np.full(target.cells, tol)
    remote = None if target.chart.defaults else remote_humps(target, peaks, tols)
    rules = _product_rules(target, peaks, remote, tols)
    return {cell: _posterior(target, {cell: rule})[0] for cell, rule in rules.items()}


@np.errstate(all="ignore")
def _integrate_windows(
    likelihood: Likelihood,
    priors: Mapping[str, Continuous],
    tol: float,
    probe: Probe | None,
    starts: Hints,
    windows: Mapping[str, Window],
) -> tuple[Weights, Array]:
    """The posterior given finitely many values of the discrete parameters, and its log evidence."""
    find = _climb_from if starts else _find_peaks
    target, peaks = search(likelihood, priors, windows, find, starts)
    if peaks.heights.max() == -np.inf:
        none = np.zeros((1, len(peaks.cells)))
        return Weights(peaks.members(target), none, none), np.array([-np.inf])
    target.member_probe = probe or target.member_probe
    shares = normalise(peaks.log_masses())[0]
    matter = shares > _NEGLIGIBLE * tol**2
    peaks = peaks.take(matter)
    target.least_log_prior[:] = _least_log_priors(target, peaks).min()
    tols, cells = np.full(target.cells, tol), sorted(set(peaks.cells.tolist()))
    if len(cells) > 1:  # by Cauchy and Schwarz, errors may grow as one over the roots of the shares
        tols /= np.sqrt(len(cells) * np.bincount(peaks.cells, shares[matter], target.cells))
        tols = tols.clip(tol, max(tol, 0.03))
    remote = None if target.chart.defaults else remote_humps(target, peaks, tols)
    rules = _product_rules(target, peaks, remote, tols)
    peaks = peaks if remote is None else peaks.joined(remote)
    for cell in cells:
        if cell not in rules:
            own = stretch_spikes(target.only(cell), peaks.take(peaks.cells == cell))
            rules[cell] = integrate_humps(*own, tols[cell])
    return _posterior(target, {cell: rules[cell] for cell in cells})


def _least_log_priors(target: Target, peaks: Peaks) -> Array:
    """Far less than the prior mass under each peak; most so where the prior is low, and steep."""
    at_peaks = target.place(peaks.points, peaks.cells)[1]
    at_peaks += np.minimum(at_peaks, 0) + target.cell_log_prior[peaks.cells]
    priors = target.chart.priors.values()
    depth = max([40, *(prior.variance_depth for prior in priors if not prior.heavy_tailed())])
    return at_peaks + peaks.log_volumes - depth - 5


def _product_rules(
    target: Target, peaks: Peaks, remote: Peaks | None, tols: Array
) -> dict[int, Rule]:
    """For the cells that have one peak each, as far as these rules succeed."""
    left = np.bincount(peaks.cells, minlength=target.cells) == 1
    normal = left.copy()
    if remote is not None:
        normal[remote.cells] = False
    rules: dict[int, Rule] = {}
    for method, wanted in ((integrate_normal, normal), (integrate_grids, left)):
        if (chosen := wanted[peaks.cells]).any():
            rules |= method(target, peaks if chosen.all() else peaks.take(chosen), tols)
            left[list(rules)] = False
    return rules


def _posterior(target: Target, rules: Mapping[int, Rule]) -> tuple[Weights, Array]:
    """The cells' rules as one, and its log evidence."""
    parts, errors = zip(*rules.values(), strict=True)
    nodes, cells, error = Nodes.join(parts), np.array(list(rules)), errors[0]
    weights, log_evidence = normalise(nodes.log_mass)
    if len(parts) > 1:
        sizes = [len(part.log_mass) for part in parts]
        cells, error = cells.repeat(sizes), (weights * np.repeat(errors, sizes)).sum()
    batch = {name: column[None] for name, column in target.members(nodes.values, cells).items()}
    posterior = Weights(batch, weights[None], nodes.log_prior[None], 0.0, float(error))
    return posterior, np.array([log_evidence])


def _find_peaks(target: Target, hints: Hints) -> Peaks:
    if len(hints) > _MOST_HINTS:
        raise ConvergenceError(
            f"the likelihood may have {len(hints)} separate peaks, and the limit is {_MOST_HINTS}; "
            f"fix one of {', '.join(target.chart.priors)}"
        )
    return _climb(target, hinted_starts(target, [*hints, _medians(target.chart)]), bool(hints))


def _climb_from(target: Target, hints: Hints) -> Peaks:
    return climb(target, target.log_posterior, hinted_starts(target, hints), 1e-2, 100)


def _medians(chart: Chart) -> dict[str, float]:
    return {name: prior.middle()[0] for name, prior in chart.priors.items()}


def _climb(target: Target, starts: Array, hinted: bool) -> Peaks:
    scanned = scanned_starts(target, target.log_posterior, 1 if hinted else 8)
    return climb(target, target.log_posterior, np.concatenate([starts, scanned], axis=2), 1e-2, 100)
