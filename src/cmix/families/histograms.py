"""Sufficient statistics of many rows, for likelihoods that need only histograms or moments.

Its terms are then large and cancel, so each function gives None if rounding would come near `tol`.
"""

import numpy as np

from cmix._core.tally import tally
from cmix._data.moments import spread_about
from cmix._data.summaries import Summary
from cmix._typing import Array, Rows, Theta
from cmix.sources.beta import shapes
from cmix.special import log_rising

_ROUNDING = 4e-14  # of the log-likelihood for each event or trial, with room to spare
_MOST_BINS = 2**20


def of_proportions(summary: Summary, tol: float) -> Summary | None:
    """For each number `y`: how many rows have so many successes, failures and trials."""
    if summary.rows["trials"].size == 1:
        return None
    y, trials, counts = summary.column("y"), summary.column("trials"), summary.counts[0]
    bins = int(summary.extent("trials").high) + 1
    if bins > min(4 * counts.size, _MOST_BINS):
        return None
    histograms = np.array([_histogram(k, counts, bins) for k in (y, trials - y, trials)])
    values = np.flatnonzero(histograms.any(axis=0))[None]
    successes, failures, tried = histograms[:, values]
    if _ROUNDING * (tried * values).sum() > tol:
        return None
    rows = {"y": 1.0 * values, "successes": successes, "failures": failures, "tried": tried}
    rows["log_ways"] = (tried - successes - failures) * log_rising(1, values)
    statistics = Summary(rows, np.ones(values.shape))
    statistics.formula = _proportion_terms
    return statistics


def _proportion_terms(theta: Theta, rows: Rows) -> Array:
    """The log-likelihood is one function of the successes, one of failures and one of trials."""
    a, b = shapes(theta)
    total = rows.log_ways - rows.tried * log_rising(a + b, rows.y)
    for shape, share, seen in ((a, theta.mean, rows.successes), (b, 1 - theta.mean, rows.failures)):
        logs = np.where(seen * rows.y > 0, seen * rows.y * np.log(share), 0)
        total = total + (logs + seen * log_rising(shape, rows.y))
    return total


def of_normals(summary: Summary, tol: float) -> Summary | None:
    """For a log-likelihood quadratic in y and in any `scatter`, if the other columns are constant.

    Two rows with the readings' mean and variance then stand for all.
    """
    rows = {name: column for name, column in summary.rows.items() if name not in ("y", "scatter")}
    if any(column.size > 1 for column in rows.values()) or not 0 < rows["se"].item() < np.inf:
        return None
    size, centre = summary.size.item(), summary.mean_of("y")
    sd = spread_about(summary, "y", centre)
    if not _ROUNDING * abs(centre) * size**0.5 < tol * sd < np.inf:
        return None
    rows["y"] = np.array([[centre - sd, centre + sd]])
    if "scatter" in summary.rows:
        rows["scatter"] = np.full((1, 1), spread_about(summary, "scatter"))
    return Summary(rows, np.full((1, 2), size / 2))


def _histogram(values: Array, counts: Array, bins: int) -> Array:
    """The sum of `counts` at each of the values 0, 1, … bins − 1."""
    if counts.size and counts.strides == (0,):
        return counts[0] * tally(values[None], 0, bins)[0]
    return np.bincount(np.minimum(values, bins).astype(np.intp), counts, bins)[:bins]
