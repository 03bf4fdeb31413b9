"""A fit that has no members, as the one law that the check of fit compares its readings with."""

from collections.abc import Callable

import numpy as np

from cmix._decision.averaging import Need
from cmix._mixture.interface import Inference, Query
from cmix._typing import Array, Generator, Real, Rows, Shape, Theta
from cmix.families.base import Family
from cmix.families.compound import Compound


class Learnt(Family):
    """One sequence's predictive law. `source` draws new X of a shape."""

    parameters = {}

    def __init__(self, inference: Inference, source: Callable[[Shape, Generator], Real]) -> None:
        assert isinstance(inference.family, Compound)
        self.inference, self.source, self.channel = inference, source, inference.family.channel
        self.columns = inference.family.columns
        super().__init__()

    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        flat = {name: np.asarray(column, float)[0] for name, column in vars(rows).items()}
        return np.log(self.inference.refine(Query(flat, Need.PREDICTIONS)).predictive(flat))[None]

    def draw(
        self, theta: Theta, size: Shape, rng: Generator, **columns: Array
    ) -> tuple[Array, Array]:
        x = np.asarray(self.source(size, rng))
        return x, self.channel.draw(Theta(**self.channel.known), x, rng, **columns)
