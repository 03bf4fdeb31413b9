"""Rates seen through Poisson counts."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cmix._binning.charts import Chart
from cmix._core.splits import log_add
from cmix._data.summaries import Summary
from cmix._inference.members import Box
from cmix._priors import UNKNOWN
from cmix._priors.continuous import Beta, BetaPrime
from cmix._typing import Array, Generator
from cmix.domains import COUNTS, NON_NEGATIVE, POSITIVE, PROBABILITIES, Column
from cmix.families import histograms, source_bounds
from cmix.families.anchors import sample_of
from cmix.families.base import Family
from cmix.families.splits import Splits, log_negative_binomial
from cmix.pieces import Gamma, Piece, Point
from cmix.special import log_poisson


def _most_counts(exposure: Array) -> Array:
    return np.where(exposure == 0, 0, math.inf)


class GammaPoisson(Family):
    """X is a rate: 0 with probability `sparsity`, and otherwise gamma.

    The reading is Poisson(exposure · (X + background)); the per-position `exposure` defaults to 1.

    With r the overall rate of counts, UNKNOWN gives `shape` the density 1 / (1 + value)², `mean`
    and `background` the density r / (r + value)², and `sparsity` the prior Beta(½, 1).

    Args:
        shape: The gamma law's shape: 1 over its squared coefficient of variation.
        mean: The mean of the rates that are not 0.
        sparsity: The share of rates that are 0.
        background: A rate that adds to every X.
    """

    parameters = {
        "shape": POSITIVE,
        "mean": NON_NEGATIVE,
        "sparsity": PROBABILITIES,
        "background": NON_NEGATIVE,
    }
    columns = {"y": Column(COUNTS), "exposure": Column(NON_NEGATIVE, 1.0, ceiling=_most_counts)}

    def __init__(
        self, shape: Any = UNKNOWN, mean: Any = UNKNOWN, sparsity: Any = 0, background: Any = 0
    ) -> None:
        super().__init__(shape=shape, mean=mean, sparsity=sparsity, background=background)

    def log_likelihood(self, theta: Any, rows: Any) -> Array:
        if self.known.get("background") == 0:
            gamma = log_negative_binomial(rows.y, _shape(theta), theta.mean * rows.exposure)
        else:
            gamma = _splits(theta, rows).log_probability
        if self.known.get("sparsity") == 0:
            return gamma
        return log_add(_log_null(theta, rows), np.log1p(-theta.sparsity) + gamma)

    def conditional(self, theta: Any, rows: Any) -> list[Piece]:
        shape = _shape(theta)
        scale = theta.mean / (shape + theta.mean * rows.exposure)
        null: Any = 0.0
        if self.known.get("sparsity") != 0:
            null = np.exp(_log_null(theta, rows) - self.log_likelihood(theta, rows))
            null = np.minimum(np.nan_to_num(null), 1)
        if self.known.get("background") == 0:
            return [Point(0.0, null), Gamma(shape + rows.y, scale, 1 - null)]
        return [Point(0.0, null), *_splits(theta, rows).rates(scale, 1 - null)]

    def draw(self, theta: Any, size: Any, rng: Generator, **columns: Any) -> Any:
        x = rng.gamma(theta.shape, theta.mean / theta.shape, size)
        x = x * (rng.random(size) >= theta.sparsity)
        return x, rng.poisson(columns["exposure"] * (x + theta.background))

    def chart(self, theta: Any, sample: Array) -> Chart:
        plain = self.known.get("sparsity") == self.known.get("background") == 0
        return Chart(
            ("count", "ratio"),
            lambda rows: (rows.y, rows.exposure),
            lambda y, exposure: {"y": y, "exposure": exposure},
            levels=(0, 1),
            blind=("exposure", 0),
            stand_ins=histograms.of_rates if plain else None,
            of_means=histograms.BY_EXPOSURE if plain else None,
        )

    def default_priors(self, summary: Summary) -> Mapping[str, Any]:
        rate = BetaPrime(_overall_rate(summary))
        return {"shape": BetaPrime(1.0), "mean": rate, "sparsity": Beta(0.5, 1), "background": rate}

    def rivals(self, summary: Summary) -> tuple[()] | None:
        # A mixture of Poisson laws determines the law of its rate.
        return () if "background" in self.known and summary.rows["exposure"].any() else None

    def source_bound(self, x: Array, counts: Array, box: Box) -> Array:
        return source_bounds.gamma(x, counts, box["mean"], box["shape"])

    def modes(self, summary: Summary) -> Sequence[Mapping[str, float]]:
        sample = sample_of(summary)
        y, rate = sample.column("y"), _overall_rate(sample)
        expected = rate * sample.column("exposure")
        excess = sample.mean((y - expected) ** 2 - y) / (sample.mean(expected**2) or 1)
        guess = {"sparsity": 0.1 + 0.5 * sample.mean(y == 0), "background": rate / 4} | self.known
        signal = max(rate - guess["background"], rate / 20)
        guess["mean"] = signal / max(1 - guess["sparsity"], 0.01)
        guess["shape"] = (signal / rate) ** 2 / max(excess - guess["sparsity"], excess / 4, 1e-3)
        return [{name: float(guess[name]) for name in self.priors}]


def _shape(theta: Any) -> Array:
    """Kept just above 0, so that the end of its prior needs no formulas of its own."""
    return np.maximum(theta.shape, 1e-100)


def _splits(theta: Any, rows: Any) -> Splits:
    means = theta.mean * rows.exposure, theta.background * rows.exposure
    return Splits(rows.y, _shape(theta), *means)


def _log_null(theta: Any, rows: Any) -> Array:
    return np.log(theta.sparsity) + log_poisson(rows.y, theta.background * rows.exposure)


def _overall_rate(summary: Summary) -> float:
    """Counts per unit of exposure, with half a count added so that it is never 0."""
    size = summary.size.item()
    return (summary.mean_of("y") * size + 0.5) / (summary.mean_of("exposure") * size or 1.0)
