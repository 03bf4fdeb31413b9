"""The scales on which a source's centre is shifted."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cmix import pieces
from cmix._typing import Array, Real
from cmix.domains import Domain

_REACH = 708.0  # the logarithm of a float64 with all its digits


class Link(NamedTuple):
    """A map of X's range onto the line.

    Attributes:
        inverse: Stays strictly inside that range.
        matched: The law on that range with a given mean and variance.
        bend: The second derivative of `inverse` over its first, at a point of the line.
    """

    name: str
    forward: Callable[[Real], Array]
    inverse: Callable[[Real], Array]
    matched: Callable[[Array, Array], pieces.Piece]
    bend: Callable[[Array], Real]


def _normal(mean: Array, variance: Array) -> pieces.Piece:
    return pieces.Normal(mean, np.sqrt(variance))


def _gamma(mean: Array, variance: Array) -> pieces.Piece:
    shape = np.fmin(mean * (mean / variance), 1e14)
    return pieces.Gamma(shape, mean / shape)


def _beta(mean: Array, variance: Array) -> pieces.Piece:
    total = np.fmin(mean * (1 - mean) / variance - 1, 1e14).clip(1e-12)
    return pieces.Beta(mean * total, (1 - mean) * total)


IDENTITY = Link("identity", np.asarray, np.asarray, _normal, lambda _: 0.0)
LOG = Link("log", np.log, lambda z: np.exp(np.clip(z, -_REACH, _REACH)), _gamma, lambda _: 1.0)
LOGIT = Link(
    "logit",
    lambda x: np.log(x) - np.log1p(-x),
    lambda z: 1 / (1 + np.exp(-np.clip(z, -_REACH, 36))),
    _beta,
    lambda z: -np.tanh(z / 2),
)


def link_of(support: Domain) -> Link | None:
    """The link for values that are real, positive or proportions."""
    low, high = support.low, support.high if support.high < 1e300 else math.inf
    if low < -1e300 and high == math.inf:
        return IDENTITY
    return {math.inf: LOG, 1: LOGIT}.get(high) if 0 <= low < 1e-300 else None
