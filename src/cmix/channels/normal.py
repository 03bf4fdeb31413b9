"""Normal noise."""

import math

import numpy as np

from cmix._core import normal
from cmix._inference.members import Box
from cmix._priors.parametrised import Value
from cmix._typing import Array, Generator, Real, Rows, Theta
from cmix.channels._additive import Additive, noisy
from cmix.domains import (
    NON_NEGATIVE,
)


class Normal(Additive):
    """The reading is X + N(0, (noise · se)²). The per-position `se` defaults to 1.

    Args:
        noise: 1 says that `se` is right; UNKNOWN learns the level of the noise.
    """

    parameters = {"noise": NON_NEGATIVE}

    def __init__(self, noise: Value = 1) -> None:
        super().__init__(noise=noise)

    def log_likelihood(self, theta: Theta, rows: Rows, x: Array) -> Array:
        return normal.log_density(rows.y, rows.se, x, 0.0, theta.noise, 0.0)

    def draw(self, theta: Theta, x: Array, rng: Generator, **per_position: Array) -> Array:
        return noisy(x, theta.noise, per_position["se"], rng.standard_normal(np.shape(x)))

    def likelihood_bound(self, rows: Rows, box: Box) -> Real:
        least = box["noise"][0]
        peaks = normal.log_density(0.0, rows.se, 0.0, 0.0, least, 0.0)
        return np.where(least * rows.se == 0, math.inf, peaks)
