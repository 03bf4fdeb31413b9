"""Arithmetic on weighted values, for arrays too small to be worth a kernel's call."""

from collections.abc import Sequence

import numpy as np

from cmix._typing import Array, Real


def normalised(log_masses: Array, axis: int = 0) -> tuple[Array, Array]:
    """Weights that sum to 1 along an axis (the softmax), and the log of the total mass."""
    top = log_masses.max(axis=axis, keepdims=True)
    weights = np.exp(log_masses - top)
    total = weights.sum(axis=axis, keepdims=True)
    return weights / total, (top + np.log(total)).squeeze(axis)[()]


def weighted_sum(counts: Array, terms: Real) -> Array:
    """Σ count · term along each row. A term of count 0 is left out, even if it is not finite."""
    return np.where(counts > 0, counts * terms, 0).sum(axis=1)


def weighted_quantiles(values: Array, weights: Array, levels: Array | Sequence[float]) -> Array:
    """Interpolated between the middles of the steps of the cdf. The weights sum to 1."""
    order = values.argsort()
    masses = weights[order]
    return np.interp(levels, masses.cumsum() - masses / 2, values[order])
