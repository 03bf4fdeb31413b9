"""A log-normal source."""

import math
from collections.abc import Mapping

import numpy as np

from cmix import pieces
from cmix._priors import UNKNOWN, Prior, continuous
from cmix._priors.anchor import Anchor
from cmix._priors.parametrised import Value
from cmix._typing import Array, Generator, Shape, Theta
from cmix.domains import NON_NEGATIVE, POSITIVE
from cmix.sources.base import Source

_WIDEST = 10.0  # a sigma that spreads X over seventeen decades


class LogNormal(Source):
    """X is positive, and ln X is N(ln median, sigma²).

    Args:
        median: The median of X.
        sigma: The standard deviation of ln X.
    """

    parameters = {"median": POSITIVE, "sigma": POSITIVE}
    support = NON_NEGATIVE
    centre = "median"

    def __init__(self, median: Value = UNKNOWN, sigma: Value = UNKNOWN) -> None:
        super().__init__(median=median, sigma=sigma)

    def log_density(self, theta: Theta, x: Array) -> Array:
        log_x = np.log(x)
        inside = pieces.Normal(np.log(theta.median), theta.sigma).log_density(log_x) - log_x
        return np.where(x > 0, inside, -math.inf)

    def draw(self, theta: Theta, size: Shape, rng: Generator) -> Array:
        return theta.median * rng.lognormal(0, theta.sigma, size)

    def default_priors(self, anchor: Anchor) -> Mapping[str, Prior]:
        least = min(anchor.least_spread / anchor.size, 1.0)
        return {
            "median": continuous.BetaPrime(anchor.size),
            "sigma": continuous.Truncated(continuous.HalfCauchy(1.0), least, _WIDEST),
        }
