"""A beta source through binomial counts."""

from collections.abc import Mapping, Sequence

import numpy as np

from cmix import pieces
from cmix._binning.coordinates import BinCoordinates
from cmix._data.moments import sample_of
from cmix._data.summaries import Summary
from cmix._typing import Array, Rows, Theta
from cmix.channels.negative_binomial import HUGE_COUNT, log_negative_binomial
from cmix.families import histograms
from cmix.families.pairs.base import Pair
from cmix.pieces import Piece
from cmix.sources.beta import shapes
from cmix.special import binomial_logpmf, log_rising


class BetaBinomial(Pair):
    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        a, b = shapes(theta)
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

    def conditional(self, theta: Theta, rows: Rows) -> list[Piece]:
        a, b = shapes(theta)
        return [pieces.Beta(a + rows.y, b + (rows.trials - rows.y))]

    def check_identified(self, summary: Summary) -> None:
        single = "concentration" in self.unknown and summary.extent("trials").high == 1
        if single and 0 < summary.mean_of("y") < summary.mean_of("trials"):
            raise ValueError(
                "with one trial at each position, the readings show only the mean, so "
                "concentration cannot be UNKNOWN; add up the successes and trials of each item, "
                "or give concentration a number or a prior of your own"
            )

    def bin_coordinates(self, theta: Theta, sample: Array) -> BinCoordinates:
        dense = self.known.get("sparsity") == 0
        return BinCoordinates(
            ("count", "count"),
            lambda rows: (rows.y, rows.trials - rows.y),
            lambda y, failures: {"y": y, "trials": y + failures},
            statistics=histograms.of_proportions if dense else None,
        )

    def rivals(self, summary: Summary) -> tuple[()] | None:
        moments = 2 + ("sparsity" in self.priors)  # n trials show n moments
        return () if summary.rows["trials"].max() >= moments else None

    def modes(self, summary: Summary) -> Sequence[Mapping[str, float]]:
        sample = sample_of(summary)
        y, trials = sample.column("y"), sample.column("trials")
        mean = self.channel.anchor(sample, None, False).proportion
        excess = sample.mean((y - mean * trials) ** 2 / (mean * (1 - mean)) - trials)
        least = 1e-3 * min(mean, 1 - mean, 0.1)
        correlation = np.clip(excess / (sample.mean(trials * (trials - 1)) or 1), least, 0.9)
        guess = {"mean": mean, "concentration": float(1 / correlation - 1)}
        return [{name: value for name, value in guess.items() if name in self.priors}]
