"""Proportions seen through binomial counts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cmix._binning.charts import Chart
from cmix._data.summaries import Summary
from cmix._inference.members import Box
from cmix._priors import UNKNOWN, continuous
from cmix._typing import Array, Generator
from cmix.domains import COUNTS, POSITIVE, PROBABILITIES, Column
from cmix.families import histograms, source_bounds
from cmix.families.anchors import sample_of
from cmix.families.base import Family
from cmix.families.splits import HUGE_COUNT, log_negative_binomial
from cmix.pieces import Beta, Piece
from cmix.special import binomial_logpmf, log_rising


class BetaBinomial(Family):
    """X is a proportion with a beta law, and the reading is Binomial(trials, X).

    The per-position `trials` is required. UNKNOWN gives `mean` a uniform prior, and
    `concentration` the density 10 / (10 + value)².

    Args:
        mean: The mean of X.
        concentration: The beta law's a + b: how many trials the group's mean is worth.
    """

    parameters = {"mean": PROBABILITIES, "concentration": POSITIVE}
    columns = {"y": Column(COUNTS), "trials": Column(COUNTS, ceiling=np.asarray)}

    def __init__(self, mean: Any = UNKNOWN, concentration: Any = UNKNOWN) -> None:
        super().__init__(mean=mean, concentration=concentration)

    def log_likelihood(self, theta: Any, rows: Any) -> Array:
        a, b = _beta_parameters(theta)
        y, trials = rows.y, rows.trials
        if np.any(trials > HUGE_COUNT):  # the law of one of two such counts, given their sum
            return (
                log_negative_binomial(y, a, trials * theta.mean)
                + log_negative_binomial(trials - y, b, trials * (1 - theta.mean))
                - log_negative_binomial(trials, a + b, trials)
            )
        return (
            binomial_logpmf(y, trials, theta.mean)
            + log_rising(a, y)
            + log_rising(b, trials - y)
            - log_rising(a + b, trials)
        )

    def conditional(self, theta: Any, rows: Any) -> list[Piece]:
        a, b = _beta_parameters(theta)
        return [Beta(a + rows.y, b + (rows.trials - rows.y))]

    def draw(self, theta: Any, size: Any, rng: Generator, **columns: Any) -> Any:
        x = rng.beta(*_beta_parameters(theta), size)
        return x, rng.binomial(columns["trials"].astype(np.int64), x)

    def chart(self, theta: Any, sample: Array) -> Chart:
        return Chart(
            ("count", "count"),
            lambda rows: (rows.y, rows.trials - rows.y),
            lambda y, failures: {"y": y, "trials": y + failures},
            stand_ins=histograms.of_proportions,
            of_means=histograms.BY_TRIALS,
        )

    def default_priors(self, summary: Summary) -> Mapping[str, Any]:
        return {"mean": continuous.Beta(1, 1), "concentration": continuous.BetaPrime(10.0)}

    def rivals(self, summary: Summary) -> tuple[()] | None:
        return () if summary.rows["trials"].max() > 1 else None  # two trials show two moments

    def source_bound(self, x: Array, counts: Array, box: Box) -> Array:
        return source_bounds.beta(x, counts, box["mean"], box["concentration"])

    def modes(self, summary: Summary) -> Sequence[Mapping[str, float]]:
        sample = sample_of(summary)
        y, trials = sample.column("y"), sample.column("trials")
        mean = (sample.mean(y) + 1e-3) / (sample.mean(trials) + 2e-3)
        excess = sample.mean((y - mean * trials) ** 2 / (mean * (1 - mean)) - trials)
        correlation = np.clip(excess / (sample.mean(trials * (trials - 1)) or 1), 1e-4, 0.9)
        guess = {"mean": mean, "concentration": float(1 / correlation - 1)}
        return [{name: guess[name] for name in self.priors}]


def _beta_parameters(theta: Any) -> tuple[Array, Array]:
    """a and b, kept just above 0 so that the ends of the priors need no formulas of their own."""
    concentration = np.maximum(theta.concentration, 1e-100)
    return (
        np.maximum(theta.mean * concentration, 1e-200),
        np.maximum((1 - theta.mean) * concentration, 1e-200),
    )
