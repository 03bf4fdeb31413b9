"""Sufficient statistics of many rows, for likelihoods that need only histograms or moments.

Its terms are then large and cancel, so each function gives None if rounding would come near `tol`.
"""

from typing import Any

import numpy as np

from cmix._binning.coordinates import BinCoordinates
from cmix._binning.mesh import Mesh
from cmix._core.tally import tally
from cmix._data.moments import sample_of, spread_about
from cmix._data.summaries import Summary
from cmix._typing import Array
from cmix.special import log_rising

_ROUNDING = 4e-14  # of the log-likelihood for each event or trial, with room to spare
_MOST_BINS = 2**20

# The log-likelihood is linear in the count, but for a term in the count alone.
_BY_EXPOSURE = BinCoordinates(
    ("ratio", "linear"),
    lambda rows: (rows.exposure, rows.y),
    lambda exposure, y: {"y": y, "exposure": exposure},
    blind=("exposure", 0),
)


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


def _proportion_terms(theta: Any, rows: Any) -> Array:
    """The beta-binomial log-likelihood's terms at the rows of `of_proportions`."""
    concentration = np.maximum(theta.concentration, 1e-100)  # with the family's own floors
    total = rows.log_ways - rows.tried * log_rising(concentration, rows.y)
    for share, seen in ((theta.mean, rows.successes), (1 - theta.mean, rows.failures)):
        weight = np.maximum(share * concentration, 1e-200)
        events = seen * rows.y
        logs = events * np.log(share)
        if not np.all(share):
            logs = np.where(events > 0, logs, 0)
        total = total + (logs + seen * log_rising(weight, rows.y))
    return total


def of_rates(summary: Summary, tol: float) -> Summary | None:
    """For a log-likelihood g(y) + a(exposure) + y · b(exposure), with a and b like ln(1 + c·e).

    Two rows at each node along the exposure sum a and b, and rows of one exposure make up g.
    """
    if min(summary.rows["y"].size, summary.rows["exposure"].size) == 1:
        return None
    y, exposure, counts = summary.column("y"), summary.column("exposure"), summary.counts[0]
    events = summary.mean_of("y") * summary.size.item()
    if not 0 < _ROUNDING * events < tol:
        return None
    # On 2^level cells to an octave, polynomials miss ln(1 + c·e) by less than this for any c.
    # Between plausible members that changes by a share of about 1 / √(rows with events).
    errors = 0.25 * (2.0 ** np.arange(2, 8) + 1.9) ** -8
    some = sample_of(summary)
    telling = max(some.mean(some.column("y") > 0) * summary.size.item(), 1)
    level = int((30 * errors * events / telling**0.5 > tol).sum())
    mesh = Mesh(_BY_EXPOSURE._replace(levels=(level, 0)), summary.rows, (0, 0))
    if not mesh.shape[0] or (top := int(mesh.nodes["y"].max())) > min(counts.size, _MOST_BINS):
        return None
    moments, loose = mesh.moments(counts)
    nodes, weights = mesh.nodes, mesh.weights(moments)
    rest = _histogram(y, counts, 2 * top) - _histogram(y[loose], counts[loose], 2 * top)
    rest[[0, top]] -= weights.sum(axis=(0, 2))
    loose = _BY_EXPOSURE.split_blind(summary.rows, loose)[0]
    values = rest.nonzero()[0]
    typical = nodes["exposure"][0, weights[0].size * mesh.population.argmax()]
    rows = {
        "y": np.concatenate([nodes["y"][0], y[loose], values]),
        "exposure": np.concatenate(
            [nodes["exposure"][0], exposure[loose], np.full(values.size, typical)]
        ),
    }
    counts = np.concatenate([weights.ravel(), counts[loose], rest[values]])
    return Summary({name: row[None] for name, row in rows.items()}, counts[None], signed=True)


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
