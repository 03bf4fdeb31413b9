"""A normal source."""

from collections.abc import Mapping

from cmix import pieces
from cmix._inference.members import Box
from cmix._priors import UNKNOWN, Choice, Prior
from cmix._priors.anchor import Anchor, location_and_scale
from cmix._priors.parametrised import Value
from cmix._typing import Array, Generator, Shape, Theta
from cmix.domains import NON_NEGATIVE, REALS
from cmix.sources import _bounds
from cmix.sources.base import Source


class Normal(Source):
    """X is N(mean, scale²).

    Args:
        mean: The centre of X.
        scale: Its standard deviation.
    """

    parameters = {"mean": REALS, "scale": NON_NEGATIVE}
    support = REALS
    centre = "mean"

    def __init__(self, mean: Value = UNKNOWN, scale: Value = UNKNOWN) -> None:
        super().__init__(mean=mean, scale=scale)

    def log_density(self, theta: Theta, x: Array) -> Array:
        return pieces.Normal(theta.mean, theta.scale).log_density(x)

    def draw(self, theta: Theta, size: Shape, rng: Generator) -> Array:
        return theta.mean + rng.normal(0, theta.scale, size)

    def default_priors(self, anchor: Anchor) -> Mapping[str, Prior]:
        if anchor.constant and self.free == self.unknown and "scale" in self.unknown:
            # The likelihood is then unbounded, and every prior's posterior collapses to this.
            return {"mean": Choice([anchor.centre]), "scale": Choice([0.0])}
        return location_and_scale(anchor)

    def density_bound(self, x: Array, counts: Array, box: Box) -> Array:
        return _bounds.normal(x, counts, box["mean"], box["scale"])
