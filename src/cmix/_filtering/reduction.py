"""Few members that smooth a long series as all would."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from cmix._filtering.likelihood import SeriesLikelihood
from cmix._filtering.series import Series
from cmix._filtering.walks import Walks
from cmix._inference import integrator
from cmix._priors import Continuous
from cmix._typing import Array, Named

Averages = tuple[Array, Array, Array]

_WORTH_IT = 2**17  # members times positions


def reduced(series: Series, members: Named, weights: Array, tol: float) -> tuple[Named, Array]:
    """The members and weights of a smaller rule that holds `tol`, or those given."""
    priors = series.family.priors
    continuous = all(isinstance(prior, Continuous) for prior in priors.values())
    if not (priors and continuous) or weights.size * series.size < _WORTH_IT:
        return members, weights
    few = _sigma_points(priors, members, weights, tol)
    if few is None and isinstance(series, Walks) and weights.size * series.size > 64 * _WORTH_IT:
        few = _fitted_rule(series, members, weights, tol)
    if few is not None:
        whole = _, sd, between = _averages(series.probe, members, weights)
        # Where members disagree, the shape of their blend matters as well as its moments.
        if (
            _error(whole, _averages(series.probe, *few)) < tol / 4
            and (between / sd).max() < tol**0.25
        ):
            return few
    draws, probe = math.ceil(0.4 / tol**2), SeriesLikelihood(series, False, tol).probe
    if 2 * draws <= weights.size:
        whole = _averages(probe, members, weights)
    while 2 * draws <= weights.size:
        few = _resampled(members, weights, draws)
        if _error(whole, _averages(probe, *few)) < tol / 2:
            return few
        draws *= 2
    return members, weights


def _error(whole: Averages, reduced: Averages) -> float:
    (mean, sd, _), (its_mean, its_sd, _) = whole, reduced
    return float((np.maximum(abs(its_mean - mean), abs(its_sd - sd)) / sd).max())


def _resampled(members: Named, weights: Array, draws: int) -> tuple[Named, Array]:
    """Systematic resampling of the light members, in an order that keeps neighbours together."""
    cells = np.zeros(weights.size, np.intp)
    for values in members.values():  # each cell is cut into a few of equal weight
        order = np.lexsort((values, cells))
        before = np.append(0, np.bincount(cells, weights).cumsum())
        within = weights[order].cumsum() - before[cells[order]]
        cuts = math.ceil(draws ** (1 / len(members)))
        shares = within / np.diff(before).clip(1e-300)[cells[order]]
        cells[order] = cells[order] * cuts + (shares * cuts).astype(np.intp).clip(0, cuts - 1)
    # Far members weigh little but carry much of the variance, so they are drawn more often.
    offsets = (np.square(v - np.einsum("k,k", v, weights)) for v in members.values())
    boost = 1 + sum(each / max(np.einsum("k,k", each, weights), 1e-300) for each in offsets)
    chances = (weights * boost)[order] / np.einsum("k,k", weights, boost)
    heavy = chances * draws >= 1
    totals = np.where(heavy, 0, chances).cumsum()
    count = math.ceil(totals[-1] * draws)
    picks = totals.searchsorted((np.arange(count) + 0.5) * totals[-1] / max(count, 1))
    light = weights[order[picks]] / chances[picks] * totals[-1] / max(count, 1)
    kept, shares = np.append(order[heavy], order[picks]), np.append(weights[order[heavy]], light)
    shares /= shares.sum()
    return {name: values[kept] for name, values in members.items()}, shares


def _sigma_points(
    priors: Mapping[str, Continuous], members: Named, weights: Array, tol: float
) -> tuple[Named, Array] | None:
    """Two points on each axis of a narrow posterior, which err by its width to the fourth power."""
    values = np.array(list(members.values()))
    mean = np.einsum("ak,k->a", values, weights)
    ends = np.array([(priors[n].low, priors[n].high) for n in members])
    units = abs(values - mean[:, None]).max(axis=1).clip(1e-300)
    scores = (values - mean[:, None]) / units[:, None]
    variances, axes = np.linalg.eigh(np.einsum("ak,bk,k->ab", scores, scores, weights))
    arms = units[:, None] * axes * np.sqrt(variances.clip(0))
    if (np.hypot.reduce(abs(arms), axis=1) > abs(ends.T - mean).min(axis=0) * tol**0.25 / 2).any():
        return None
    points = mean[:, None] + math.sqrt(len(mean)) * np.hstack([arms, -arms])
    return dict(zip(members, points, strict=True)), np.full(2 * len(mean), 0.5 / len(mean))


def _fitted_rule(
    series: Walks, members: Named, weights: Array, tol: float
) -> tuple[Named, Array] | None:
    """For a walk of which the step or the noise is well measured, and their ratio is not.

    Every mean and variance is a sum of logistic functions of the log of that ratio, so a rule that
    averages those will serve at all positions.
    """
    ratios, noise = series.scales(members)
    offsets = (logs - np.einsum("k,k", logs, weights) for logs in (noise, noise + ratios))
    offset = min(offsets, key=lambda logs: np.einsum("k,k,k", logs, logs, weights))
    if np.einsum("k,k,k", offset, offset, weights) > tol**0.5:
        return None
    middle = np.einsum("k,k", ratios, weights)
    shapes = 1 / (1 + np.exp(middle + np.arange(-12, 12, 0.25)[:, None] - ratios))
    shapes -= np.einsum("fk,k->f", shapes, weights)[:, None]
    shapes /= np.sqrt(np.einsum("fk,fk,k->f", shapes, shapes, weights))[:, None] + 1e-9
    terms = np.vstack(
        [np.vstack([shapes, [1] * offset.size]) * offset**power for power in range(3)]
    )
    places = {"place": np.arange(weights.size)}
    rules = integrator().reduce_nodes(lambda some: terms[:, some["place"]], places, weights, tol)
    if not rules:
        return None
    kept, shares = rules[0]
    return {name: values[kept] for name, values in members.items()}, shares


def _averages(
    probe: Callable[[Named], tuple[Array, Array]], members: Named, weights: Array
) -> Averages:
    """At the probes: the mean, the standard deviation, and that of the members' means."""
    means, variances = probe(members)
    mean = np.einsum("pk,k->p", means, weights)
    between = np.einsum("pk,k->p", np.square(means - mean[:, None]), weights)
    return mean, np.sqrt(between + np.einsum("pk,k->p", variances, weights)), np.sqrt(between)
