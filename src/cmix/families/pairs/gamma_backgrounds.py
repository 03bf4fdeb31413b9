"""A gamma source through Poisson counts, with a background of its own at each position."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace

import numpy as np

from cmix import channels
from cmix._data.moments import sample_of
from cmix._data.summaries import Summary
from cmix._typing import Array, Rows, Theta
from cmix.channels._splits import Splits
from cmix.families.pairs.base import Pair
from cmix.pieces import Piece


class GammaBackgrounds(Pair):
    """Beside a measured background, the constant one must be 0."""

    channel: channels.Poisson

    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        return self._splits(theta, rows).log_probability

    def conditional(self, theta: Theta, rows: Rows) -> list[Piece]:
        splits = self._splits(theta, rows)
        return splits.rates(theta.mean / (splits.shape + theta.mean * rows.exposure))

    def _splits(self, theta: Theta, rows: Rows) -> Splits:
        own, dispersion = self.channel.own_background(theta, rows)
        means = theta.mean * rows.exposure, theta.background * rows.exposure + own
        return Splits(rows.y, np.maximum(theta.shape, 1e-100), *means, dispersion)

    def rivals(self, summary: Summary) -> tuple[()] | None:
        return () if "background" in self.known and summary.rows["exposure"].any() else None

    def modes(self, summary: Summary) -> Sequence[Mapping[str, float]]:
        sample = sample_of(summary)
        y, rate = sample.column("y"), self.channel.anchor(sample, None, False).centre
        rows = SimpleNamespace(**{name: sample.column(name) for name in sample.rows})
        own, dispersion = self.channel.typical_background(rows)
        expected = rate * rows.exposure
        excess = sample.mean((y - own - expected) ** 2 - y - dispersion * own**2)
        guess = {"sparsity": 0.3, "background": rate / 4} | self.known
        signal = max(rate - guess["background"], rate / 20)
        guess["mean"] = signal / max(1 - guess["sparsity"], 0.01)
        guess["shape"] = 1 / min(max(excess / (sample.mean(expected**2) or 1), 0.05), 20)
        return [{name: float(value) for name, value in guess.items() if name in self.priors}]
