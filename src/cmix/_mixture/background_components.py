"""A mixture of gamma laws for backgrounds that plainly follow no single one.

Under one wide law, the chance highs and lows of a faint kind of background would pass for signal.
"""

import math

import numpy as np

from cmix._binning.rounding import coarsened
from cmix._core import collapsed
from cmix._data.moments import sample_of
from cmix._data.summaries import Summary
from cmix._typing import Array
from cmix.channels.negative_binomial import log_negative_binomial

_SPREADS = (0.1, 0.3)  # the components' coefficients of variation
_STEP = 1.5  # spreads between their means
_FAINTEST = 0.05  # counts, below which backgrounds look alike
_VAGUE = 0.25, 1e3  # the last component's shape, and its mean over the greatest count
_PLAIN = 10.0, 5e-4  # nats by which the mixture must beat the one law, and more for each count
_ROUNDED, _MOST = 2**10, 2**15  # rows
_LANES = 8  # the solver takes components in such groups


def components(counts: Summary, shape: float, mean: float) -> tuple[Array, Array, Array] | None:
    """Their shapes, means and weights, the heaviest first; or None if this one law will do.

    The `counts` are the first stage's readings: `off` as y, with the law's factor as its exposure.
    """
    if counts.counts.size > _ROUNDED and counts.rows["exposure"].size > 1:
        counts = coarsened(counts, 0.01)
    counts = sample_of(counts, _MOST)
    off, factor, sizes = counts.column("y"), counts.column("exposure"), counts.counts[0]
    if not off.any():
        return None
    shapes, means = _candidates(off, factor, min(shape, 1e12), mean)
    likelihood = log_negative_binomial(off[:, None], shapes, means * factor[:, None])
    likelihood = np.exp(likelihood - likelihood.max(axis=1, keepdims=True))
    alone = sizes @ np.log(likelihood[:, 0].clip(1e-300))
    weights = np.maximum(_totals(likelihood, sizes) - 0.5, 0)  # no count is a kind by itself
    weights[-1] += 1
    weights /= weights.sum()
    gain = sizes @ np.log((likelihood @ weights).clip(1e-300)) - alone
    if not gain > _PLAIN[0] + _PLAIN[1] * sizes.sum():
        return None
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    return shapes[order], means[order], weights[order]


def _totals(likelihood: Array, sizes: Array) -> Array:
    """How many counts each component holds."""
    rows, count = likelihood.shape
    padded = np.zeros((1, rows, -(-count // _LANES) * _LANES))
    padded[..., :count] = likelihood
    masses = (np.arange(padded.shape[2])[None] < count) / count
    totals, _ = collapsed.solve(padded, sizes[None].copy(), masses, 1e-3, True)
    return (totals - masses)[0, :count]


def _candidates(off: Array, factor: Array, shape: float, mean: float) -> tuple[Array, Array]:
    """The one law, grids of narrow ones over the counts' range, and a vague one."""
    rates = off / factor
    low, high = max(rates.min(), _FAINTEST / factor.max()), rates.max()
    shapes, means = [[shape]], [[mean]]
    for spread in _SPREADS:
        count = math.ceil(math.log(high / low) / (_STEP * spread)) + 1
        shapes.append([spread**-2] * count)
        means.append(np.geomspace(low, high, count).tolist())
    return np.hstack([*shapes, _VAGUE[0]]), np.hstack([*means, _VAGUE[1] * high])
