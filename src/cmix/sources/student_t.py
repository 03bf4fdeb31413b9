"""A source with heavy tails."""

from collections.abc import Mapping

from cmix._priors import UNKNOWN, Prior
from cmix._priors.anchor import Anchor, degrees_of_freedom, location_and_scale
from cmix._priors.densities import student_t
from cmix._priors.parametrised import Value
from cmix._typing import Array, Generator, Shape, Theta
from cmix.domains import POSITIVE, REALS
from cmix.sources.base import Source


class StudentT(Source):
    """X is mean + scale · t, where t has Student's law.

    Args:
        mean: The centre of X.
        scale: Its width.
        tails: The degrees of freedom; the fewer, the heavier the tails.
    """

    parameters = {"mean": REALS, "scale": POSITIVE, "tails": POSITIVE}
    support = REALS
    centre = "mean"

    def __init__(
        self, mean: Value = UNKNOWN, scale: Value = UNKNOWN, tails: Value = UNKNOWN
    ) -> None:
        super().__init__(mean=mean, scale=scale, tails=tails)

    def log_density(self, theta: Theta, x: Array) -> Array:
        return student_t(x, theta.tails, theta.mean, theta.scale)

    def draw(self, theta: Theta, size: Shape, rng: Generator) -> Array:
        return theta.mean + theta.scale * rng.standard_t(theta.tails, size)

    def default_priors(self, anchor: Anchor) -> Mapping[str, Prior]:
        return {**location_and_scale(anchor), "tails": degrees_of_freedom()}
