"""Poisson counts."""

from collections.abc import Mapping

import numpy as np

from cmix._data.summaries import Summary
from cmix._priors import Prior, continuous
from cmix._priors.anchor import Anchor
from cmix._priors.parametrised import Value
from cmix._typing import Array, Generator, Rows, Theta
from cmix.channels._counting import Counting
from cmix.domains import (
    NON_NEGATIVE,
)
from cmix.special import log_poisson


class Poisson(Counting):
    """The reading is Poisson(exposure · (X + background)). `exposure` defaults to 1.

    Args:
        background: A rate that adds to every X.
    """

    parameters = {"background": NON_NEGATIVE}

    def __init__(self, background: Value = 0) -> None:
        super().__init__(background=background)

    def log_likelihood(self, theta: Theta, rows: Rows, x: Array) -> Array:
        return log_poisson(rows.y, rows.exposure * (x + theta.background))

    def draw(self, theta: Theta, x: Array, rng: Generator, **per_position: Array) -> Array:
        return rng.poisson(per_position["exposure"] * (x + theta.background))

    def rough(self, rows: Rows) -> tuple[Array, Array]:
        rate, error = super().rough(rows)
        return np.maximum(rate - self.known.get("background", 0), error / 2), error

    def default_priors(self, summary: Summary, anchor: Anchor) -> Mapping[str, Prior]:
        return {"background": continuous.BetaPrime(anchor.size)}
