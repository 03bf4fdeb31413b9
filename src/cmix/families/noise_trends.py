"""How the size of a noise law follows other columns: as powers of them, found by regression."""

import itertools
import math

import numpy as np

from cmix._data.summaries import Summary
from cmix._typing import Array
from cmix.channels import _variances
from cmix.channels._noise_law import Growth
from cmix.channels._variances import FLAT, Trend

# Each power's prior: means, variances and masses. Most of it is on 0 and on 1.
_POWERS = ((0, 0, 0.45), (1, 0, 0.45), (0.5, 1, 0.1))
_SPREAD = 0.5  # a usual variance of the true variances' logarithms
_DOUBTED = 0.05  # the probability of a flat law, below which backgrounds get a trend
_PLAUSIBLE = -1.0, 1.5  # powers; others come from an outlier at the edge of a narrow range
_BLOCK, _CELLS, _STEPS = 2**15, 64, 8


def of_variances(estimates: Summary) -> Trend:
    """The power of df + 1 by which the variances fall, and a typical df + 1.

    Means of more replicates are more precise, and were they pooled with the rest as alike, the few
    noisy ones would be taken for discoveries.
    """
    if not estimates.counts.size or (span := estimates.extent("df")).low == span.high:
        return FLAT
    se, df, counts = estimates.column("y"), estimates.column("df"), estimates.counts[0]
    sums = np.zeros((3, 3))
    for start in range(0, se.size, _BLOCK):
        some = slice(start, start + _BLOCK)
        half = np.maximum(df[some], 1) / 2
        logs = 2 * (np.log(se[some]) - math.log(se[0])) - _variances.mean_log(half)
        terms = np.array([np.ones(half.size), np.log((span.low + 1) / (df[some] + 1)), logs])
        weights = counts[some] / (_variances.variance_of_log(half) + _SPREAD)
        sums += np.einsum("it,jt->ij", terms * weights, terms)
    (_, centre, _), total = sums[0] / sums[0, 0], estimates.size.item()
    (information, product), (_, squares) = (sums - np.outer(sums[0], sums[0]) / sums[0, 0])[1:, 1:]
    if information < 1e-9:
        return FLAT
    slope = product / information
    error = (squares - slope * product + 4) / (total + 2) / information  # a variance
    (power,), _ = _powers(np.array([slope]), np.array([[error]]))
    return float(power), (span.low + 1) * math.exp(-centre)


def of_backgrounds(summary: Summary) -> Growth:
    """Were long exposures pooled with short ones, their backgrounds would pass for signal."""
    exposure, alpha = summary.extent("exposure"), summary.extent("alpha")
    spans = (float(exposure.low), float(exposure.high)), (float(alpha.low), float(alpha.high))
    return Growth(*_growth(summary), *spans)


def _growth(summary: Summary) -> tuple[float, float, float]:
    """The two powers and the level's logarithm; all 0 unless the counts plainly show a trend."""
    if summary.rows["exposure"].size == summary.rows["alpha"].size == 1:
        return 0.0, 0.0, 0.0
    summary = summary.where((summary.column("exposure") > 0) & (summary.column("alpha") > 0))
    off, counts = summary.column("off"), summary.counts[0]
    if not off.any():
        return 0.0, 0.0, 0.0
    columns = np.log(summary.rows["exposure"][0]), -np.log(summary.rows["alpha"][0])
    logs = {k: column for k, column in enumerate(columns) if np.ptp(column) > 1e-6}
    if not logs:
        return 0.0, 0.0, 0.0
    cells = np.zeros(off.size, np.intp)
    for column in logs.values():
        cells *= _CELLS
        cells += ((column - column.min()) * ((_CELLS - 0.5) / np.ptp(column))).astype(np.intp)
    sizes = np.bincount(cells, counts)
    used = sizes > 0
    mean, square, *design = (
        np.bincount(cells, counts * term)[used] / sizes[used]
        for term in (off, off**2, *logs.values())
    )
    centres = np.average(design, axis=1, weights=sizes[used])
    slopes, flat = _powers(*_slopes(design - centres[:, None], sizes[used], mean, square))
    if not flat < _DOUBTED:
        return 0.0, 0.0, 0.0
    slopes = slopes.clip(*_PLAUSIBLE)
    powers = dict(zip(logs, slopes.tolist(), strict=True))
    return powers.get(0, 0.0), powers.get(1, 0.0), float(-slopes @ centres)


def _slopes(columns: Array, sizes: Array, mean: Array, square: Array) -> tuple[Array, Array]:
    """A negative binomial regression's slopes and their covariance, from its cells' moments."""
    design = np.vstack([np.ones(sizes.size), columns])
    ridge = np.diag([0, *[1e-3] * len(columns)])  # for columns that go together
    coefficients = np.r_[math.log(np.average(mean, weights=sizes)), np.zeros(len(columns))]
    for _ in range(_STEPS):
        expected = np.exp(coefficients @ design)
        excess = (square - 2 * mean * expected + expected**2 - mean) / (1 + expected) ** 2
        dispersion = max(sizes @ excess / (sizes @ (expected / (1 + expected)) ** 2), 0)
        weights = sizes / (1 + dispersion * expected)
        covariance = np.linalg.inv((design * weights * expected) @ design.T + ridge)
        step = covariance @ (design @ (weights * (mean - expected)) - ridge @ coefficients)
        coefficients += step / max(1, abs(step @ design).max() / 3)
    return coefficients[1:], covariance[1:, 1:]


def _powers(slopes: Array, covariance: Array) -> tuple[Array, float]:
    """The posterior mean of powers that these slopes estimate, and the chance that all are 0."""
    table = np.array(list(itertools.product(_POWERS, repeat=slopes.size)))
    means, variances, masses = np.moveaxis(table, 2, 0)
    spreads = covariance + variances[..., None] * np.eye(slopes.size)
    pulls = np.linalg.solve(spreads, (slopes - means)[..., None])[..., 0]
    deviances = np.linalg.slogdet(spreads)[1] + ((slopes - means) * pulls).sum(axis=1)
    weights = masses.prod(axis=1) * np.exp((deviances.min() - deviances) / 2)
    weights /= weights.sum()
    return weights @ (means + variances * pulls), float(weights[0])
