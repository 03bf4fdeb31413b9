"""Noise with heavy tails."""

from collections.abc import Mapping

import numpy as np

from cmix._data.summaries import Summary
from cmix._inference.members import Box
from cmix._priors import UNKNOWN, Prior
from cmix._priors.anchor import Anchor, degrees_of_freedom
from cmix._priors.parametrised import Value
from cmix._typing import Array, Generator, Real, Rows, Theta
from cmix.channels._additive import Additive, log_student_noise, noisy
from cmix.channels.normal import Normal
from cmix.domains import (
    NON_NEGATIVE,
    POSITIVE,
)


class StudentT(Additive):
    """The reading is X + noise · se · t, where t has Student's law. `se` defaults to 1.

    Args:
        tails: The degrees of freedom; the fewer, the more outliers.
        noise: 1 says that `se` is right; UNKNOWN learns the level of the noise.
    """

    parameters = {"tails": POSITIVE, "noise": NON_NEGATIVE}

    def __init__(self, tails: Value = UNKNOWN, noise: Value = 1) -> None:
        super().__init__(tails=tails, noise=noise)

    def log_likelihood(self, theta: Theta, rows: Rows, x: Array) -> Array:
        return log_student_noise(rows.y, x, theta.noise * rows.se, theta.tails)

    def draw(self, theta: Theta, x: Array, rng: Generator, **per_position: Array) -> Array:
        return noisy(x, theta.noise, per_position["se"], rng.standard_t(theta.tails, np.shape(x)))

    def default_priors(self, summary: Summary, anchor: Anchor) -> Mapping[str, Prior]:
        return {**super().default_priors(summary, anchor), "tails": degrees_of_freedom()}

    def likelihood_bound(self, rows: Rows, box: Box) -> Real | None:
        # No t law peaks higher than the normal law of its width.
        return Normal().likelihood_bound(rows, box)
