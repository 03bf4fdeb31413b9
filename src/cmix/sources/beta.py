"""A beta source."""

from collections.abc import Mapping

import numpy as np

from cmix import pieces
from cmix._inference.members import Box
from cmix._priors import UNKNOWN, Prior, continuous
from cmix._priors.anchor import Anchor
from cmix._priors.parametrised import Value
from cmix._typing import Array, Generator, Shape, Theta
from cmix.domains import POSITIVE, PROBABILITIES
from cmix.sources import _bounds
from cmix.sources.base import Source


class Beta(Source):
    """X is a proportion, with a beta law.

    Args:
        mean: The mean of X.
        concentration: The beta law's a + b: how many trials the mean is worth.
    """

    parameters = {"mean": PROBABILITIES, "concentration": POSITIVE}
    support = PROBABILITIES
    centre = "mean"

    def __init__(self, mean: Value = UNKNOWN, concentration: Value = UNKNOWN) -> None:
        super().__init__(mean=mean, concentration=concentration)

    def log_density(self, theta: Theta, x: Array) -> Array:
        return pieces.Beta(*shapes(theta)).log_density(x)

    def draw(self, theta: Theta, size: Shape, rng: Generator) -> Array:
        return rng.beta(*shapes(theta), size)

    def default_priors(self, anchor: Anchor) -> Mapping[str, Prior]:
        # Rare events, and rare failures, get about the priors that a gamma source would.
        share = anchor.proportion
        odds = share / (1 - share)
        return {
            "mean": continuous.LogitLogistic(min(max(1, odds / 4), 4 * odds)),
            "concentration": continuous.BetaPrime(max(10, 0.75 / (share * (1 - share)))),
        }

    def density_bound(self, x: Array, counts: Array, box: Box) -> Array:
        return _bounds.beta(x, counts, box["mean"], box["concentration"])


def shapes(theta: Theta) -> tuple[Array, Array]:
    """a and b, kept just above 0 so that the ends of the priors need no formulas of their own."""
    concentration = np.maximum(theta.concentration, 1e-100)
    return (
        np.maximum(theta.mean * concentration, 1e-200),
        np.maximum((1 - theta.mean) * concentration, 1e-200),
    )
