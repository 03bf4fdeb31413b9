"""A source with a sharp peak and exponential tails."""

from collections.abc import Mapping

import numpy as np

from cmix._priors import UNKNOWN, Prior
from cmix._priors.anchor import Anchor, location_and_scale
from cmix._priors.parametrised import Value
from cmix._typing import Array, Generator, Shape, Theta
from cmix.domains import POSITIVE, REALS
from cmix.sources.base import Source


class Laplace(Source):
    """X has the density exp(−|x − mean| / scale) / (2 · scale).

    Args:
        mean: The centre of X.
        scale: Its mean distance from there.
    """

    parameters = {"mean": REALS, "scale": POSITIVE}
    support = REALS
    centre = "mean"

    def __init__(self, mean: Value = UNKNOWN, scale: Value = UNKNOWN) -> None:
        super().__init__(mean=mean, scale=scale)

    def log_density(self, theta: Theta, x: Array) -> Array:
        return np.abs(x - theta.mean) / -theta.scale - np.log(2.0 * theta.scale)

    def draw(self, theta: Theta, size: Shape, rng: Generator) -> Array:
        return rng.laplace(theta.mean, theta.scale, size)

    def default_priors(self, anchor: Anchor) -> Mapping[str, Prior]:
        return location_and_scale(anchor)
