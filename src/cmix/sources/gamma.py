"""A gamma source."""

from collections.abc import Mapping

from cmix import pieces
from cmix._inference.members import Box
from cmix._priors import UNKNOWN, Prior, continuous
from cmix._priors.anchor import Anchor
from cmix._priors.parametrised import Value
from cmix._typing import Array, Generator, Shape, Theta
from cmix.domains import NON_NEGATIVE, POSITIVE
from cmix.sources import _bounds
from cmix.sources.base import Source


class Gamma(Source):
    """X is positive, with a gamma law.

    Args:
        shape: 1 over X's squared coefficient of variation.
        mean: The mean of X.
    """

    parameters = {"shape": POSITIVE, "mean": NON_NEGATIVE}
    support = NON_NEGATIVE
    centre = "mean"

    def __init__(self, shape: Value = UNKNOWN, mean: Value = UNKNOWN) -> None:
        super().__init__(shape=shape, mean=mean)

    def log_density(self, theta: Theta, x: Array) -> Array:
        return pieces.Gamma(theta.shape, theta.mean / theta.shape).log_density(x)

    def draw(self, theta: Theta, size: Shape, rng: Generator) -> Array:
        return rng.gamma(theta.shape, theta.mean / theta.shape, size)

    def default_priors(self, anchor: Anchor) -> Mapping[str, Prior]:
        # The mean of a few skewed values is usually too low, so the prior leans upwards.
        return {"shape": continuous.BetaPrime(1.0), "mean": continuous.BetaPrime(3 * anchor.size)}

    def density_bound(self, x: Array, counts: Array, box: Box) -> Array:
        return _bounds.gamma(x, counts, box["mean"], box["shape"])
