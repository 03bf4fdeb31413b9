"""Successes out of trials."""

import numpy as np

from cmix._data.summaries import Summary
from cmix._priors.anchor import Anchor
from cmix._typing import Array, Generator, Rows, Theta
from cmix.channels.base import Channel
from cmix.domains import (
    COUNTS,
    PROBABILITIES,
    Column,
)
from cmix.special import binomial_logpmf


class Binomial(Channel):
    """The reading is Binomial(trials, X). The per-position `trials` is required."""

    columns = {"y": Column(COUNTS), "trials": Column(COUNTS, ceiling=np.asarray)}
    accepts = PROBABILITIES

    def log_likelihood(self, theta: Theta, rows: Rows, x: Array) -> Array:
        return binomial_logpmf(rows.y, rows.trials, x)

    def draw(self, theta: Theta, x: Array, rng: Generator, **per_position: Array) -> Array:
        return rng.binomial(per_position["trials"].astype(np.int64), x)

    def rough(self, rows: Rows) -> tuple[Array, Array]:
        share = (rows.y + 0.5) / (rows.trials + 1)
        return share, np.sqrt(share * (1 - share) / rows.trials)

    def anchor(self, summary: Summary, centre: float | None, sparse: bool) -> Anchor:
        size = summary.size.item()
        successes, trials = summary.mean_of("y") * size, summary.mean_of("trials") * size
        share = (successes + 0.5) / (trials + 1)
        return Anchor(share, min(share, 1 - share) or 1e-16, 0.5 / (trials + 1), empty=not trials)
