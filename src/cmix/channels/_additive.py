"""What the channels share that add noise to X, of a width noise · se."""

import math
from collections.abc import Mapping

import numpy as np

from cmix._core import normal
from cmix._data.moments import spread_about
from cmix._data.summaries import Summary
from cmix._priors import Prior, continuous, typical_value
from cmix._priors.anchor import Anchor, at_least
from cmix._typing import Array, Real, Rows, Theta
from cmix.channels._anchors import anchor_of, informative, resolution
from cmix.channels.base import Channel
from cmix.domains import (
    NON_NEGATIVE_OR_INFINITE,
    REALS,
    Column,
)
from cmix.sources.student_t import log_student


class Additive(Channel):
    """A reading with se = 0 is X itself, and one with se = inf says nothing."""

    columns = {"y": Column(REALS), "se": Column(NON_NEGATIVE_OR_INFINITE, default=1.0)}
    accepts = REALS

    def rough(self, rows: Rows) -> tuple[Array, Array]:
        return rows.y, self.known.get("noise", 1.0) * rows.se

    def is_exact(self, theta: Theta, rows: Rows) -> Array:
        return theta.noise * rows.se == 0

    def anchor(self, summary: Summary, centre: float | None, sparse: bool) -> Anchor:
        if "noise" in self.priors and _has_replicates(summary):
            noise = spread_about(summary, "scatter") / summary.mean_of("spare") ** 0.5
        else:
            noise = (
                None if "noise" in self.unknown else typical_value(self._parts["noise"]["noise"])
            )
        return anchor_of(summary, centre, sparse, noise)

    def default_priors(self, summary: Summary, anchor: Anchor) -> Mapping[str, Prior]:
        if "noise" not in self.unknown:
            return {}
        summary, least = informative(summary), 0.0
        if not np.any(summary.rows.get("scatter", 0)):
            # Under narrower noise, a density would give a rounded reading more than its whole step.
            least = resolution(summary) / 2 / (summary.mean_of("se") or 1.0)
        return {"noise": at_least(least, continuous.LogNormal(max(anchor.noise, least), 1.0))}


def _has_replicates(summary: Summary) -> bool:
    return bool(np.any(summary.rows.get("spare", 0)))


def noisy(x: Array, noise: Real, se: Array, errors: Array) -> Array:
    """Readings of x. One that says nothing is drawn as 0."""
    return np.where(se < math.inf, x + noise * np.where(se < math.inf, se, 0) * errors, 0.0)


def log_student_noise(y: Array, x: Real, width: Array, tails: Real) -> Array:
    """The log-density of the reading x + width · t."""
    terms = log_student(y, x, width, tails)
    if np.all(regular := (width > 0) & (width < math.inf)):
        return terms
    # Readings that are exact, or say nothing, are so under any law of the noise.
    return np.where(regular, terms, normal.log_density(y, width, x, 0.0, 1.0, 0.0))
