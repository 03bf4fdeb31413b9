"""A gamma source through Poisson counts."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace

import numpy as np

from cmix import pieces
from cmix._binning.coordinates import COUNT_AND_EXPOSURE, BinCoordinates
from cmix._data.moments import sample_of
from cmix._data.summaries import Summary
from cmix._typing import Array, Rows, Theta
from cmix.channels._splits import Splits
from cmix.channels.negative_binomial import log_negative_binomial
from cmix.families.pairs.base import Pair
from cmix.pieces import Piece

_LANES = 64


class GammaPoisson(Pair):
    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        if self.known.get("background") == 0:
            return log_negative_binomial(rows.y, _shape(theta), theta.mean * rows.exposure)
        if np.shape(rows.y)[-1:] <= (_LANES,) or any(
            np.shape(v)[-1:] > (1,) for v in vars(theta).values()
        ):
            return _splits(theta, rows).log_probability
        # Neighbours' sums advance in step, so like counts should be neighbours.
        order = np.argsort(np.reshape(rows.y, (-1, rows.y.shape[-1]))[0], kind="stable")
        y, exposure = (
            a.take(order, -1, mode="clip") for a in (rows.y, np.atleast_1d(rows.exposure))
        )
        found = _splits(theta, SimpleNamespace(y=y, exposure=exposure)).log_probability
        return found.take(order.argsort(), -1)

    def conditional(self, theta: Theta, rows: Rows) -> list[Piece]:
        shape = _shape(theta)
        scale = theta.mean / (shape + theta.mean * rows.exposure)
        if self.known.get("background") == 0:
            return [pieces.Gamma(shape + rows.y, scale)]
        return _splits(theta, rows).rates(scale)

    def bin_coordinates(self, theta: Theta, sample: Array) -> BinCoordinates:
        return COUNT_AND_EXPOSURE._replace(levels=(0, 1))

    def rivals(self, summary: Summary) -> tuple[()] | None:
        # A mixture of Poisson laws determines the law of its rate.
        return () if "background" in self.known and summary.rows["exposure"].any() else None

    def modes(self, summary: Summary) -> Sequence[Mapping[str, float]]:
        sample = sample_of(summary)
        y, rate = sample.column("y"), self.channel.anchor(sample, None, False).centre
        expected = rate * sample.column("exposure")
        excess = sample.mean((y - expected) ** 2 - y) / (sample.mean(expected**2) or 1)
        guess = {"sparsity": 0.1 + 0.5 * sample.mean(y == 0), "background": rate / 4} | self.known
        signal = max(rate - guess["background"], rate / 20)
        guess["mean"] = signal / max(1 - guess["sparsity"], 0.01)
        guess["shape"] = (signal / rate) ** 2 / max(excess - guess["sparsity"], excess / 4, 1e-3)
        return [{name: float(value) for name, value in guess.items() if name in self.priors}]


def _shape(theta: Theta) -> Array:
    """Kept just above 0, so that the end of its prior needs no formulas of its own."""
    return np.maximum(theta.shape, 1e-100)


def _splits(theta: Theta, rows: Rows) -> Splits:
    means = theta.mean * rows.exposure, theta.background * rows.exposure
    return Splits(rows.y, _shape(theta), *means)
