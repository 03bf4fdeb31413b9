"""A source with heavy tails."""

from collections.abc import Mapping

import numpy as np

from cmix._core.power_laws import student, student_peak
from cmix._priors import UNKNOWN, Prior
from cmix._priors.anchor import Anchor, degrees_of_freedom, location_and_scale
from cmix._priors.parametrised import Value
from cmix._typing import Array, Generator, Real, Shape, Theta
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
        return log_student(x, theta.mean, theta.scale, theta.tails)

    def draw(self, theta: Theta, size: Shape, rng: Generator) -> Array:
        return theta.mean + theta.scale * rng.standard_t(theta.tails, size)

    def default_priors(self, anchor: Anchor) -> Mapping[str, Prior]:
        return {**location_and_scale(anchor), "tails": degrees_of_freedom()}


def log_student(x: Real, centre: Real, scale: Real, tails: Real) -> Array:
    """The log-density of centre + scale · t."""
    tails = np.minimum(tails, 1e100)
    top = student_peak(tails) - np.log(scale)
    return student(x, centre, 1 / (scale * np.sqrt(tails)), (tails + 1) / 2, top)
