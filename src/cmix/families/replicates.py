"""Several normal readings of one value, as their weighted mean and their scatter about it."""

import math
from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import cast

import numpy as np

from cmix import channels
from cmix._binning.coordinates import BinCoordinates
from cmix._data.summaries import Summary
from cmix._inference.members import Box
from cmix._lazy import scipy_special
from cmix._priors.parametrised import Value
from cmix._typing import Array, Generator, Real, Rows, Shape, Theta
from cmix.channels import _variances
from cmix.channels._additive import noisy
from cmix.domains import COUNTS, NON_NEGATIVE, NON_NEGATIVE_OR_INFINITE, REALS, Column, Domain
from cmix.families.base import Family
from cmix.families.compound import Compound
from cmix.pieces import Piece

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

    blurred = (se > 0) & (se < math.inf)
    residuals = np.abs(np.where((y == mean) | (se == math.inf), 0, (y - mean) / se))
    largest = residuals.max(axis=0)
    ratios = np.where(residuals < largest, residuals / largest, 1.0 * (residuals > 0))
    in_mean = (best > 0) & (best < math.inf)  # one reading's worth goes into the mean
    offset = np.where(blurred, np.log(se), 0).sum(axis=0) - np.where(in_mean, np.log(mean_se), 0)
    return {
        "y": mean,
        "se": mean_se,
        "spare": 1.0 * blurred.sum(axis=0) - in_mean,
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


class OwnVariances(channels.Normal):
    """Replicates of an item share a variance: (noise · se)² times an inverse chi-squared variable.

    Its rows are condensed ones, and it draws with the replicates on a last axis.
    """

    parameters = {"noise": NON_NEGATIVE, "variance_df": _variances.DEGREES}
    noise_law = ("variance_df",)

    def __init__(self, noise: Value, variance_df: Value) -> None:
        channels.Channel.__init__(self, noise=noise, variance_df=variance_df)

    def for_data(self, names: Collection[str]) -> "OwnVariances":
        return self.unlearnt()

    def errors(self, theta: Theta, rows: Rows) -> tuple[Array, Array]:
        prior_df, spare = np.minimum(theta.variance_df, 1e100), getattr(rows, "spare", 0.0)
        tails, scatter = prior_df + spare, self._scatter(rows) if hasattr(rows, "spare") else 0.0
        unit = np.where(theta.noise > 0, theta.noise, 1.0)  # np.hypot is several times slower
        squares = np.square(np.minimum(scatter / unit, 1e150)) + prior_df * (theta.noise > 0)
        spread = unit * np.sqrt(squares / tails)
        if self.is_learnt_freely and (scale := self.learnt["variance_df"].scale) and np.any(spare):
            own, df = scatter / np.sqrt(np.maximum(spare, 1)), np.asarray(spare)
            alone = _variances.outliers(own, df, self._typical["variance_df"], scale)
            if alone is not None:
                spread, tails = np.where(alone, own, spread), np.where(alone, spare, tails)
        return rows.se * spread, np.asarray(tails)

    def _scatter(self, rows: Rows) -> Array:
        if not self.least_error:
            return rows.scatter
        tied = self.least_error * rows.spare / np.sqrt(rows.spare + 2)  # as in `untied`
        return np.where(rows.scatter > 0, rows.scatter, tied)

    def log_scatter_density(self, theta: Theta, rows: Rows) -> Array:
        """ln P(the readings | their mean)."""
        if np.all(theta.variance_df == math.inf):
            return log_scatter_density(theta.noise, rows)
        terms = _variances.log_residuals(
            self._scatter(rows), rows.spare, theta.variance_df, theta.noise
        )
        terms = terms - rows.spare * np.log(theta.noise) - rows.offset
        if np.all(theta.noise):
            return terms
        return np.where(theta.noise > 0, terms, log_scatter_density(0.0, rows))

    def draw(self, theta: Theta, x: Array, rng: Generator, **per_position: Array) -> Array:
        spread = theta.noise * _spreads(theta, (*np.shape(x)[:-1], 1), rng)
        return noisy(x, spread, per_position["se"], rng.standard_normal(np.shape(x)))

    def typical_se(self, rows: Rows) -> Array:
        return rows.se

    def coordinates_about(self, theta: Theta, centre: float, sample: Array) -> BinCoordinates:
        unit = float(theta.noise) * math.sqrt(min(theta.variance_df, 8)) / 2
        return _variances.coordinates("scatter", self._scatter, unit or 1.0, centre, sample)

    def likelihood_bound(self, rows: Rows, box: Box) -> None:
        return None


def _spreads(theta: Theta, size: Shape, rng: Generator) -> Real:
    """Each item's noise, relative to `noise`."""
    if not hasattr(theta, "variance_df"):
        return 1.0
    half = np.minimum(theta.variance_df, 1e100) / 2
    return np.sqrt(half / np.maximum(rng.standard_gamma(half, size), 1e-100))


class Means(Family):
    """An item's mean as a reading of its own, given its scatter, under `OwnVariances`."""

    parameters: Mapping[str, Domain] = {}
    columns = {
        "y": Column(REALS),
        "se": Column(NON_NEGATIVE_OR_INFINITE),
        "spare": Column(COUNTS),
        "scatter": Column(NON_NEGATIVE),
    }

    def __init__(self, whole: Compound) -> None:
        self.whole = whole
        super().__init__()

    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        return self.whole._pair.log_likelihood(theta, rows)

    def conditional(self, theta: Theta, rows: Rows) -> list[Piece]:
        return self.whole.conditional(theta, rows)

    def draw(
        self, theta: Theta, size: Shape, rng: Generator, **columns: Array
    ) -> tuple[Array, Array]:
        x = self.whole._source.draw(theta, size, rng)
        return x, channels.Normal.draw(
            cast(OwnVariances, self.whole._channel), theta, x, rng, **columns
        )


class Scatter(Family):
    """The scatter as a reading of its own: `noise` times a chi variable of `spare` degrees."""

    parameters = {"noise": NON_NEGATIVE}
    columns = {"y": Column(NON_NEGATIVE), "spare": Column(COUNTS)}

    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        half, z = rows.spare / 2, rows.y / theta.noise
        terms = scipy_special.xlogy(rows.spare - 1, z) - z**2 / 2 - np.log(theta.noise)
        if hasattr(theta, "variance_df"):  # each item has a variance of its own
            own = _variances.log_residuals(z, rows.spare, theta.variance_df, 1.0)
            terms = scipy_special.xlogy(rows.spare - 1, z) - np.log(theta.noise)
            terms = terms + own + rows.spare * _LOG_ROOT_TAU
        return np.where(half > 0, terms - (half - 1) * math.log(2) - scipy_special.gammaln(half), 0)

    def draw(
        self, theta: Theta, size: Shape, rng: Generator, **columns: Array
    ) -> tuple[Array, Array]:
        chi = np.sqrt(rng.gamma(columns["spare"] / 2, 2, size))
        return np.zeros(size), theta.noise * chi * _spreads(theta, size, rng)
