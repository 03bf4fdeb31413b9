"""Few members that smooth a long series as all would."""

import math

import numpy as np

from cmix._filtering.series import Series
from cmix._priors import Continuous
from cmix._typing import Array, Named

_WORTH_IT = 2**17  # members times positions


def reduced(series: Series, members: Named, weights: Array, tol: float) -> tuple[Named, Array]:
    """The members and weights of a smaller rule that holds `tol`, or those given."""
    priors = series.family.priors
    continuous = all(isinstance(prior, Continuous) for prior in priors.values())
    if not (priors and continuous) or weights.size * series.size < _WORTH_IT:
        return members, weights
    return _sigma_points(series, members, weights, tol) or (members, weights)


def _sigma_points(
    series: Series, members: Named, weights: Array, tol: float
) -> tuple[Named, Array] | None:
    """Two points on each axis of a narrow posterior, which err by its width to the fourth power."""
    values = np.array(list(members.values()))
    mean = np.einsum("ak,k->a", values, weights)
    ends = np.array([(series.family.priors[n].low, series.family.priors[n].high) for n in members])
    units = abs(values - mean[:, None]).max(axis=1).clip(1e-300)
    scores = (values - mean[:, None]) / units[:, None]
    variances, axes = np.linalg.eigh(np.einsum("ak,bk,k->ab", scores, scores, weights))
    arms = units[:, None] * axes * np.sqrt(variances.clip(0))
    if (np.hypot.reduce(abs(arms), axis=1) > abs(ends.T - mean).min(axis=0) * tol**0.25 / 2).any():
        return None
    points = mean[:, None] + math.sqrt(len(mean)) * np.hstack([arms, -arms])
    few, even = dict(zip(members, points, strict=True)), np.full(2 * len(mean), 0.5 / len(mean))
    (mean, sd, between), (its_mean, its_sd, _) = (
        _averages(series, *rule) for rule in ((members, weights), (few, even))
    )
    errors = np.maximum(abs(its_mean - mean), abs(its_sd - sd)) / sd
    # Where members disagree, the shape of their blend matters as well as its moments.
    return (few, even) if errors.max() < tol / 4 and (between / sd).max() < tol**0.25 else None


def _averages(series: Series, members: Named, weights: Array) -> tuple[Array, Array, Array]:
    """At the probes: the mean, the standard deviation, and that of the members' means."""
    means, variances = series.probe(members)
    mean = np.einsum("pk,k->p", means, weights)
    between = np.einsum("pk,k->p", np.square(means - mean[:, None]), weights)
    return mean, np.sqrt(between + np.einsum("pk,k->p", variances, weights)), np.sqrt(between)
