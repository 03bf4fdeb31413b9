"""Noise with heavy tails."""

import math
from collections.abc import Mapping

import numpy as np

from cmix._core import normal
from cmix._data.summaries import Summary
from cmix._inference.members import Box
from cmix._priors import UNKNOWN, Prior
from cmix._priors.anchor import Anchor, degrees_of_freedom
from cmix._priors.parametrised import Value
from cmix._typing import Array, Generator, Real, Rows, Theta
from cmix.channels._additive import Additive, noisy
from cmix.channels.normal import Normal
from cmix.domains import (
    NON_NEGATIVE,
    POSITIVE,
)
from cmix.sources.student_t import log_student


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
        width = theta.noise * rows.se
        terms = log_student(rows.y, x, width, theta.tails)
        if np.all(regular := (width > 0) & (width < math.inf)):
            return terms
        # Readings that are exact, or say nothing, are so under any law of the noise.
        return np.where(regular, terms, normal.log_density(rows.y, width, x, 0.0, 1.0, 0.0))

    def draw(self, theta: Theta, x: Array, rng: Generator, **per_position: Array) -> Array:
        return noisy(x, theta.noise, per_position["se"], rng.standard_t(theta.tails, np.shape(x)))

    def default_priors(self, summary: Summary, anchor: Anchor) -> Mapping[str, Prior]:
        return {**super().default_priors(summary, anchor), "tails": degrees_of_freedom()}

    def likelihood_bound(self, rows: Rows, box: Box) -> Real:
        # No t law peaks higher than the normal law of its width.
        return Normal().likelihood_bound(rows, box)
