"""Several normal readings of one value, as their weighted mean and their scatter about it."""

import math
from types import SimpleNamespace

import numpy as np

from cmix._data.summaries import Summary
from cmix._lazy import scipy_special
from cmix._typing import Array, Generator, Real, Rows, Shape, Theta
from cmix.domains import COUNTS, NON_NEGATIVE, Column
from cmix.families.base import Family

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


def condense(y: Array, se: Array) -> dict[str, Array]:
    """One row for each value, from readings on a last axis. It is NaN if all are missing.

    Beside `y` and `se`, the rows have `spare`, the number of readings less one; `scatter`, the
    root of their squared standardised residuals' sum; and `offset`, a term of the log-density.
    """
    if se.size == 1 and 0 < se.item() < math.inf and (rows := _condense_alike(y, se.item())):
        return rows
    y, se = (np.moveaxis(array, -1, 0).copy() for array in np.broadcast_arrays(y, se))
    present = ~(np.isnan(y) | np.isnan(se))
    y, se = np.where(present, y, 0), np.where(present, se, math.inf)
    best = se.min(axis=0)
    weights = np.where(se == best, 1.0 * present, (best / se) ** 2)
    total = weights.sum(axis=0)
    origin = np.where(weights == 1, y, -math.inf).max(axis=0)  # keeps an exact reading exact
    mean = origin + (weights * (y - origin)).sum(axis=0) / total
    mean_se = best / np.sqrt(total)

    noisy = (se > 0) & (se < math.inf)
    residuals = np.abs(np.where((y == mean) | (se == math.inf), 0, (y - mean) / se))
    largest = residuals.max(axis=0)
    ratios = np.where(residuals < largest, residuals / largest, 1.0 * (residuals > 0))
    in_mean = (best > 0) & (best < math.inf)  # one reading's worth goes into the mean
    offset = np.where(noisy, np.log(se), 0).sum(axis=0) - np.where(in_mean, np.log(mean_se), 0)
    return {
        "y": mean,
        "se": mean_se,
        "spare": 1.0 * noisy.sum(axis=0) - in_mean,
        "scatter": largest * np.sqrt((ratios**2).sum(axis=0)),
        "offset": offset,
    }


def _condense_alike(y: Array, se: float) -> dict[str, Array] | None:
    """The same under one `se`, unless a reading is missing or a square is out of range."""
    count = y.shape[-1]
    # From the first reading, so that equal ones give 0 and the squares hardly cancel.
    offsets = np.subtract(np.moveaxis(y[..., 1:], -1, 0), y[..., 0], order="C")
    shift = np.asarray(offsets.sum(axis=0) / count)
    squares = np.asarray(np.einsum("i...,i...", offsets, offsets) - shift**2 * count)
    tiny = squares < 1e-280
    if not squares.max(initial=0) < math.inf or offsets[:, tiny].any():
        return None
    shift += y[..., 0]
    return {
        "y": shift,
        "se": np.array(se / math.sqrt(count)),
        "spare": np.array(count - 1.0),
        "scatter": np.asarray(np.sqrt(squares) / se),
        "offset": np.array((count - 1) * math.log(se) + math.log(count) / 2),
    }


def pooled(summary: Summary) -> Summary:
    """The same likelihood, with all the scatter moved to one more row, whose `se` is inf."""
    counts, rows = summary.counts, summary.rows
    unit = np.clip(rows["scatter"].max(initial=0), 1e-300, 1e300)
    ratios = rows["scatter"] / unit
    totals = {
        "y": 0.0,
        "se": math.inf,
        "spare": np.einsum("ij,ij->i", counts, rows["spare"]),
        "scatter": unit * np.sqrt(np.einsum("ij,ij,ij->i", counts, ratios, ratios)),
        "offset": 0.0,
    }
    columns = {name: np.zeros((len(counts), counts.shape[1] + 1)) for name in totals}
    for name, column in columns.items():
        column[:, -1] = totals[name]
    columns["y"][:, :-1], columns["se"][:, :-1] = rows["y"], rows["se"]
    longer = np.empty(columns["y"].shape)
    longer[:, :-1], longer[:, -1] = counts, 1
    return Summary(columns, longer)


def log_scatter_density(noise: Real, rows: Rows) -> Array:
    """ln P(the readings | their mean)."""
    spread = 0.5 * (rows.scatter / noise) ** 2 + rows.spare * (np.log(noise) + _LOG_ROOT_TAU)
    if not np.all(noise):
        limit = np.where(rows.scatter > 0, math.inf, np.where(rows.spare > 0, -math.inf, 0))
        spread = np.where(noise > 0, spread, limit)
    return -spread - rows.offset


def scatter_bound(summary: Summary, least_noise: float, most_noise: float) -> Array:
    """The most that each sequence's `log_scatter_density` can sum to."""
    rows = SimpleNamespace(**summary.rows)
    best = np.clip(rows.scatter / np.sqrt(rows.spare).clip(1), least_noise, most_noise)
    terms = summary.counts * log_scatter_density(best, rows)
    return np.where(summary.counts > 0, terms, 0).sum(axis=1)


class Scatter(Family):
    """The scatter as a reading of its own: `noise` times a chi variable of `spare` degrees."""

    parameters = {"noise": NON_NEGATIVE}
    columns = {"y": Column(NON_NEGATIVE), "spare": Column(COUNTS)}

    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        half, z = rows.spare / 2, rows.y / theta.noise
        terms = scipy_special.xlogy(rows.spare - 1, z) - z**2 / 2 - np.log(theta.noise)
        return np.where(half > 0, terms - (half - 1) * math.log(2) - scipy_special.gammaln(half), 0)

    def draw(
        self, theta: Theta, size: Shape, rng: Generator, **columns: Array
    ) -> tuple[Array, Array]:
        return np.zeros(size), theta.noise * np.sqrt(rng.gamma(columns["spare"] / 2, 2, size))
