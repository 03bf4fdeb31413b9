"""Normal, perhaps sparse, effects in normal noise."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from cmix._binning.charts import Chart, Scaled, straight_chart
from cmix._core import normal
from cmix._data.summaries import CLEAN, Summary
from cmix._inference.members import Box
from cmix._priors import UNKNOWN, Discrete, typical_value
from cmix._typing import Array, Generator
from cmix.domains import NON_NEGATIVE, NON_NEGATIVE_OR_INFINITE, PROBABILITIES, REALS, Column
from cmix.families import histograms, normal_anchors, normal_modes, source_bounds
from cmix.families import replicates as several
from cmix.families.base import Family
from cmix.pieces import Normal, Piece, Point

_INSIDE = 0.3  # off the nodes of cells of every width


class NormalMeans(Family):
    """X is exactly `mean` with probability `sparsity`, and otherwise N(mean, scale²).

    The reading is X + N(0, (noise · se)²), where the per-position `se` defaults to 1.

    With c the readings' mean and u their rms distance from it, widened by the noise, UNKNOWN gives
    `mean` the prior Cauchy(c, u), `scale` half-Cauchy(2u), `sparsity` Beta(½, 1), and `noise` a
    log-normal with σ = 1 about the level that the replicates, or else the readings, suggest.
    Readings whose `se` is over 8 times the geometric mean count for less in c and u.

    Args:
        noise: 1 says that `se` is right; UNKNOWN learns the level of the noise.
        mean: The centre of X, and its null value.
        scale: The standard deviation of those X that are not null.
        sparsity: The share of X that are null.
        replicates: If given, y's last axis holds this many readings of each X; some may be NaN.
    """

    parameters = {
        "noise": NON_NEGATIVE,
        "mean": REALS,
        "scale": NON_NEGATIVE,
        "sparsity": PROBABILITIES,
    }
    columns = {"y": Column(REALS), "se": Column(NON_NEGATIVE_OR_INFINITE, default=1.0)}
    settings = ("replicates",)

    def __init__(
        self,
        *,
        noise: Any,
        mean: Any = UNKNOWN,
        scale: Any = UNKNOWN,
        sparsity: Any = 0,
        replicates: int | None = None,
    ) -> None:
        if replicates is not None and not (hasattr(replicates, "__index__") and replicates >= 1):
            raise ValueError(f"replicates must be None or a whole number ≥ 1, not {replicates!r}")
        self.replicates = replicates
        super().__init__(noise=noise, mean=mean, scale=scale, sparsity=sparsity)

    def log_likelihood(self, theta: Any, rows: Any) -> Array:
        y, se, *parameters = _arguments(theta, rows)
        if self._exact_se and not se.all():
            se = np.where(se == 0, self._exact_se, se)
        of_mean = normal.log_density(y, se, *parameters)
        return (
            of_mean + several.log_scatter_density(theta.noise, rows) if self.replicates else of_mean
        )

    @cached_property
    def _exact_se(self) -> float:
        """What stands for se = 0 if members differ in their null.

        An exact reading on a null has a mass, which must outweigh other members' densities.
        """
        one_null = "mean" in self.known and not isinstance(self.priors.get("sparsity"), Discrete)
        if one_null or self.unknown or self.known.get("sparsity") == 0:
            return 0.0
        typical = {name: typical_value(value) for name, value in (self.known | self.priors).items()}
        width = 1e-9 * typical["scale"] + 1e-13 * abs(typical["mean"])
        return float(width / (typical["noise"] or 1.0))

    def conditional(self, theta: Any, rows: Any) -> list[Piece]:
        arguments = _arguments(theta, rows)
        null = 0.0 if self.known.get("sparsity") == 0 else normal.null_probability(*arguments)
        slab = Normal(normal.centre(*arguments), normal.sd(*arguments), 1 - null)
        return [Point(theta.mean, null), slab]

    def draw(self, theta: Any, size: Any, rng: Generator, **columns: Any) -> Any:
        x = theta.mean + rng.normal(0, theta.scale, size) * (rng.random(size) >= theta.sparsity)
        clean = np.repeat(x[..., None], self.replicates, axis=-1) if self.replicates else x
        return x, add_normal_noise(clean, theta.noise, columns["se"], rng)

    def condense(self, columns: dict[str, Array]) -> dict[str, Array]:
        return several.condense(columns["y"], columns["se"])

    def separate(self, rows: Mapping[str, Array]) -> Sequence[tuple[Family, Mapping[str, Array]]]:
        return [
            (NormalMeans(**self._values), {"y": rows["y"], "se": rows["se"]}),
            (several.Scatter(), {"y": rows["scatter"], "spare": rows["spare"]}),
        ]

    def reduce(self, summary: Summary) -> Summary:
        return several.pooled(summary) if self.replicates else summary

    def chart(self, theta: Any, sample: Array) -> Chart:
        centre, noise = float(theta.mean), float(theta.noise)
        blind = None if self.replicates else ("se", math.inf)
        if self.known.get("sparsity") == 0 or not noise:  # quadratic in y, so cells may be wide
            distances = np.abs(sample - centre)
            # In a cell far wider than most readings' spread, rounding would swamp their squares.
            unit = min(distances.max() / 2, 30 * np.median(distances) or math.inf)
            return straight_chart(centre, unit or 1.0, "se")._replace(
                levels=(0, 1),
                stand_ins=histograms.of_normals if self.known.get("sparsity") == 0 else None,
                blind=blind,
            )
        # A node on the null would look like many exact readings of it, were the noise to shrink.
        shift = 0.0 if "noise" in self.known else _INSIDE
        return Chart(
            ("line", "ratio"),
            lambda rows: (Scaled(rows.y, centre, 1 / noise, shift, relative=True), rows.se),
            lambda z, se: {"y": centre + (z - shift) * noise * se, "se": se},
            blind=blind,
        )

    def default_priors(self, summary: Summary) -> Mapping[str, Any]:
        return normal_anchors.default_priors(self, summary)

    def modes(self, summary: Summary) -> Sequence[Mapping[str, float]]:
        return normal_modes.modes(self, summary)

    def maximise(self, summary: Summary) -> None:
        normal_modes.refuse_unbounded(self, summary)

    def rivals(self, summary: Summary) -> tuple[()] | None:
        return () if "noise" in self.known else None  # known normal noise can be deconvolved

    def likelihood_bound(self, summary: Summary, box: Box) -> Array:
        rows = summary.rows
        (mean_low, mean_high), (scale_low, scale_high) = box["mean"], box["scale"]
        noise_low, noise_high = box["noise"]
        # No normal density at this distance exceeds the one whose sd is nearest to the distance.
        distance = np.abs(rows["y"] - np.clip(rows["y"], mean_low, mean_high))
        least_sd = np.hypot(noise_low * rows["se"], 0 if box["sparsity"][1] else scale_low)
        sd = np.fmin(np.maximum(distance, least_sd), np.hypot(noise_high * rows["se"], scale_high))
        terms = np.where(sd > 0, normal.log_density(distance, sd, 0.0, 0.0, 1.0, 0.0), math.inf)
        if self.replicates:
            best = np.clip(rows["scatter"] / np.sqrt(rows["spare"]).clip(1), noise_low, noise_high)
            terms = terms + several.log_scatter_density(best, SimpleNamespace(**rows))
        return np.where(summary.counts > 0, summary.counts * terms, 0).sum(axis=1)

    def source_bound(self, x: Array, counts: Array, box: Box) -> Array:
        return source_bounds.normal(x, counts, box["mean"], box["scale"])

    def channel_bound(self, pairs: Summary, box: Box) -> Array:
        noisy = pairs.counts * (pairs.rows["se"] > 0)  # the other readings are X itself
        errors = Summary(pairs.rows | {"y": pairs.rows["y"] - pairs.rows[CLEAN]}, noisy)
        return self.likelihood_bound(errors, {**box, "mean": (0, 0), "scale": (0, 0)})


def _arguments(theta: Any, rows: Any) -> tuple[Any, ...]:
    return rows.y, rows.se, theta.mean, theta.scale, theta.noise, theta.sparsity


def add_normal_noise(clean: Array, noise: Any, se: Array, rng: Generator) -> Array:
    """Readings of `clean`. One with se = inf says nothing, and is drawn as 0."""
    errors = noise * np.where(se < math.inf, se, 0) * rng.standard_normal(np.shape(clean))
    return np.where(se < math.inf, clean + errors, 0.0)
