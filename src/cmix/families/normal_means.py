"""Normal, perhaps sparse, effects in normal noise."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from cmix._core import normal
from cmix._extremes import least
from cmix._typing import Array, Generator
from cmix.data.summaries import Summary
from cmix.domains import NON_NEGATIVE, NON_NEGATIVE_OR_INFINITE, PROBABILITIES, REALS, Column
from cmix.families import replicates as several
from cmix.families import source_bounds
from cmix.families.anchors import root_mean_square, sample_of
from cmix.families.base import Family
from cmix.meshing.charts import Chart, straight_chart
from cmix.pieces import Normal, Piece, Point
from cmix.priors import UNKNOWN, Choice, Discrete, typical_value
from cmix.priors.continuous import Beta, Cauchy, HalfCauchy, LogNormal
from cmix.weighing.members import Box

_IMPRECISE = 8  # times the geometric mean of se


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
        if self.known.get("sparsity") == 0 or not noise:  # quadratic in y, so cells may be wide
            return straight_chart(centre, 8 * np.abs(sample - centre).max() or 1.0, "se")
        return Chart(
            ("line", "ratio"),
            lambda rows: (_standardised(rows.y, centre, noise, rows.se), rows.se),
            lambda z, se: {"y": centre + z * noise * se, "se": se},
        )

    def default_priors(self, summary: Summary) -> Mapping[str, Any]:
        summary = informative(summary)
        self._refuse_confounded(summary)
        centre, spread, noise, se = self._sizes(_discounted(summary))
        unit = math.hypot(spread, noise * se) or abs(centre) or 1.0
        # With no readings at all, Cauchy priors would leave X with no mean and no variance.
        blind = not summary.counts.size
        priors = {
            "mean": Choice([-1.0, 1.0]) if blind else Cauchy(centre, unit),
            "scale": LogNormal(unit, 1.0) if blind else HalfCauchy(2 * unit),
            "sparsity": Beta(0.5, 1),
            "noise": LogNormal(noise or unit / (se or 1.0), 1.0),
        }
        if (value := self._only_exact_value(summary, noise)) is not None:
            # The likelihood is then unbounded, and every prior's posterior collapses to this.
            priors |= {"mean": Choice([value]), "scale": Choice([0.0])}
        return priors

    def _only_exact_value(self, summary: Summary, noise: float) -> float | None:
        """The one value that the exact readings, and any known mean, repeat."""
        if noise and least(summary.rows["se"] if summary.counts.size else np.ones(1)):
            return None
        y = summary.column("y")
        exact = y[summary.column("se") == 0] if noise else y
        if "mean" in self.known:
            exact = np.append(exact, self.known["mean"])
        elif "mean" not in self.unknown:
            return None
        return float(exact[0]) if exact.size > 1 and not np.ptp(exact) and self._is_dense else None

    @property
    def _is_dense(self) -> bool:
        return "scale" in self.unknown and self.known.get("sparsity") == 0

    def _sizes(self, summary: Summary) -> tuple[float, float, float, float]:
        """The readings' centre, their spread about it, a guess at `noise`, and the mean `se`."""
        y, se = summary.column("y"), summary.mean(summary.column("se"))
        centre = float(self.known["mean"]) if "mean" in self.known else summary.mean(y)
        spread = root_mean_square(summary, y - centre if centre else y)
        if self.replicates and "noise" in self.priors and summary.rows["spare"].any():
            scatter = root_mean_square(summary, summary.column("scatter"))
            noise = scatter / summary.mean(summary.column("spare")) ** 0.5
        elif "noise" in self.unknown:
            noise = spread / (se or 1.0) / 2**0.5
        else:
            noise = typical_value(self.priors.get("noise", self.known.get("noise")))
        return centre, spread, float(noise), se

    def _refuse_confounded(self, summary: Summary) -> None:
        if not {"noise", "scale"} <= set(self.unknown) or self.known.get("sparsity") != 0:
            return
        se = summary.rows["se"]
        if se.size and np.ptp(se) <= 1e-6 * se.max() and not np.any(summary.rows.get("spare", 0)):
            raise ValueError(
                "with one reading of each value and equal se, the readings show only "
                "scale² + noise², so both cannot be UNKNOWN; give noise a number or a prior of "
                "your own, or give replicates"
            )

    def modes(self, summary: Summary) -> Sequence[Mapping[str, float]]:
        sample = informative(sample_of(summary))
        centre, spread, noise, se = self._sizes(sample)
        if not se:
            return ()
        sparsity = float(self.known.get("sparsity", 0.5))
        error = noise * root_mean_square(sample, sample.column("se")) / (spread or 1.0)
        scale = (spread or noise * se) * (max(1 - error**2, 0.05) / max(1 - sparsity, 0.01)) ** 0.5
        guesses = [{"mean": centre, "scale": scale, "noise": noise, "sparsity": sparsity}]
        if sparsity and "mean" in self.priors:
            places = _places_of_null(summary, sample, se / 4, spread / (noise or 1.0), spread)
            guesses += [guesses[0] | {"mean": float(place)} for place in places]
        return [{name: guess[name] for name in self.priors} for guess in guesses]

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
        errors = Summary(pairs.rows | {"y": pairs.rows["y"] - pairs.rows["x"]}, noisy)
        return self.likelihood_bound(errors, {**box, "mean": (0, 0), "scale": (0, 0)})


def _discounted(summary: Summary) -> Summary:
    """Counts a reading for less if it is so imprecise that its noise would set the priors' unit."""
    se = summary.rows["se"]
    if not se.size or se.max() <= _IMPRECISE * se.min():
        return summary
    se = summary.column("se")
    noisy = summary.where(se > 0)
    limit = _IMPRECISE * math.exp(noisy.mean(np.log(noisy.column("se"))))
    return Summary(summary.rows, summary.counts * (limit / np.maximum(se, limit)) ** 2)


def _places_of_null(
    summary: Summary, sample: Summary, small_se: float, spread_in_se: float, spread: float
) -> list[float]:
    """Where the likelihood may peak in `mean`: on a cluster of readings, or on any precise one."""
    ordered = np.sort(sample.column("y"))
    run = 1 + ordered.size // 50
    widths = ordered[run:] - ordered[:-run]
    places = [ordered[ordered.size // 2]]
    if widths.size and widths.min() < spread / 100:
        places.append(ordered[widths.argmin() + run // 2])
    y, se, size = summary.column("y"), summary.column("se"), summary.size.item()
    precise = np.flatnonzero(se < small_se)
    precise = precise[np.argsort(se[precise], kind="stable")[:64]]
    # A reading that alone outweighs the rest makes a spike, which counts if the mean may be there.
    spikes = np.flatnonzero(se < spread_in_se * min(0.25 / size**0.5, 10 / size))
    if spikes.size:
        centre = summary.mean(np.where(se < math.inf, y, places[0]))
        spikes = spikes[abs(y[spikes] - centre) < 6 * spread / size**0.5 * (1 + 30 / size)]
    return [*places, *np.unique(y[np.union1d(precise, spikes)])]


def _arguments(theta: Any, rows: Any) -> tuple[Any, ...]:
    return rows.y, rows.se, theta.mean, theta.scale, theta.noise, theta.sparsity


def _standardised(y: Array, centre: float, noise: float, se: Array) -> Array:
    z = (y - centre if centre else y) / se
    return z if noise == 1 else np.divide(z, noise, out=z)


def informative(summary: Summary) -> Summary:
    """The rows whose `se` is finite."""
    if summary.rows["se"].max(initial=0) < math.inf:
        return summary
    return summary.where(summary.column("se") < math.inf)


def add_normal_noise(clean: Array, noise: Any, se: Array, rng: Generator) -> Array:
    """Readings of `clean`. One with se = inf says nothing, and is drawn as 0."""
    errors = noise * np.where(se < math.inf, se, 0) * rng.standard_normal(np.shape(clean))
    return np.where(se < math.inf, clean + errors, 0.0)
