"""A normal source, perhaps with a null at its centre, in normal noise."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from cmix import pieces
from cmix._binning.coordinates import (
    BinCoordinates,
    standardised,
    straight,
)
from cmix._core import normal
from cmix._data.summaries import CLEAN, Summary
from cmix._inference.members import Box
from cmix._priors import Discrete, typical_value
from cmix._typing import Array, Rows, Theta
from cmix._weights import weighted_sum
from cmix.channels._anchors import informative
from cmix.families import histograms
from cmix.families.pairs import normal_modes
from cmix.families.pairs.base import Pair
from cmix.pieces import Piece, Point

_INSIDE = 0.3  # off the nodes of cells of every width
_ROUNDED = 1e-7  # below it, one less a probability keeps fewer than nine digits
_ALIKE = 0.4  # the sd of ln se² when se lies within ±35%
_TELLING = 200  # T times its square, at which the noise's share is known to within a tenth


class NormalNormal(Pair):
    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        y, se, *parameters = _arguments(theta, rows)
        if self._exact_se and not se.all():
            se = np.where(se == 0, self._exact_se, se)
        return normal.log_density(y, se, *parameters)

    def conditional(self, theta: Theta, rows: Rows) -> list[Piece]:
        arguments = _arguments(theta, rows)
        centre, sd = normal.centre(*arguments), normal.sd(*arguments)
        if self._dense:
            return [pieces.Normal(centre, sd)]
        null = normal.null_probability(*arguments)
        rest = np.asarray(1 - null)
        if (lost := rest < _ROUNDED).any():  # X's spread there is all in that small share
            there = (np.broadcast_to(argument, rest.shape)[lost] for argument in arguments)
            rest[lost] = _slab_probability(*there)
        return [Point(theta.mean, null), pieces.Normal(centre, sd, rest)]

    @property
    def _dense(self) -> bool:
        return self.known.get("sparsity") == 0

    @cached_property
    def _exact_se(self) -> float:
        """What stands for se = 0 if members differ in their null.

        An exact reading on a null has a mass, which must outweigh other members' densities.
        """
        one_null = "mean" in self.known and not isinstance(self.priors.get("sparsity"), Discrete)
        if one_null or self.unknown or self._dense:
            return 0.0
        typical = {name: typical_value(value) for name, value in (self.known | self.priors).items()}
        width = 1e-9 * typical["scale"] + 1e-13 * abs(typical["mean"])
        return float(width / (typical["noise"] or 1.0))

    def check_identified(self, summary: Summary) -> None:
        if not ({"noise", "scale"} <= set(self.unknown) and self._dense):
            return
        summary = informative(summary)
        if np.any(summary.rows.get("spare", 0)) or not summary.extent("se").low > 0:
            return
        logs, size = 2 * np.log(summary.column("se")), summary.size.item()
        variety = summary.mean((logs - summary.mean(logs)) ** 2) ** 0.5
        # A few se can look alike by chance, so those must be more so.
        if size and variety < _ALIKE * size / (size + 8) and size * variety**2 < _TELLING:
            raise ValueError(
                "with one reading of each value and equal or nearly equal se, the readings show "
                "only scale² + noise², so both cannot be UNKNOWN; give noise a number or a prior "
                "of your own, or give replicates"
            )

    def modes(self, summary: Summary) -> Sequence[Mapping[str, float]]:
        return normal_modes.modes(self, summary)

    def maximise(self, summary: Summary) -> None:
        normal_modes.refuse_unbounded(self, summary)

    def bin_coordinates(self, theta: Theta, sample: Array) -> BinCoordinates:
        centre, noise = float(theta.mean), float(theta.noise)
        blind = None if self.replicates else ("se", math.inf)
        if self._dense or not noise:  # quadratic in y, so cells may be wide
            distances = np.abs(sample - centre)
            # In a cell far wider than most readings' spread, rounding would swamp their squares.
            unit = min(distances.max() / 2, 30 * np.median(distances) or math.inf)
            return straight(centre, unit or 1.0, "se")._replace(
                levels=(0, 1),
                statistics=histograms.of_normals if self._dense else None,
                blind=blind,
            )
        # A node on the null would look like many exact readings of it, were the noise to shrink.
        shift = 0.0 if "noise" in self.known else _INSIDE
        return standardised(centre, noise, shift)._replace(blind=blind)

    def rivals(self, summary: Summary) -> tuple[()] | None:
        return () if "noise" in self.known else None  # known normal noise can be deconvolved

    def likelihood_bound(self, summary: Summary, box: Box) -> Array:
        rows = summary.rows
        (mean_low, mean_high), (scale_low, scale_high) = box["mean"], box["scale"]
        noise_low, noise_high = box["noise"]
        # No normal density at this distance exceeds the one whose sd is nearest to the distance.
        distance = np.abs(rows["y"] - np.clip(rows["y"], mean_low, mean_high))
        least_sd = np.hypot(noise_low * rows["se"], scale_low if self._dense else 0)
        sd = np.fmin(np.maximum(distance, least_sd), np.hypot(noise_high * rows["se"], scale_high))
        terms = np.where(sd > 0, normal.log_density(distance, sd, 0.0, 0.0, 1.0, 0.0), math.inf)
        return weighted_sum(summary.counts, terms)

    def channel_bound(self, pairs: Summary, box: Box) -> Array:
        noisy = pairs.counts * (pairs.rows["se"] > 0)  # the other readings are X itself
        errors = Summary(pairs.rows | {"y": pairs.rows["y"] - pairs.rows[CLEAN]}, noisy)
        return self.likelihood_bound(errors, {**box, "mean": (0, 0), "scale": (0, 0)})


def _arguments(theta: Theta, rows: Rows) -> tuple[Array, ...]:
    sparsity: Any = getattr(theta, "sparsity", 0.0)
    return rows.y, rows.se, theta.mean, theta.scale, theta.noise, sparsity


def _slab_probability(*arguments: Array) -> Array:
    """P(X is not the null | y), with all its digits where it is tiny."""
    _, se, _, _, noise, sparsity = arguments
    log_ratio = normal.log_density(*arguments[:-1], 0.0) - normal.log_density(*arguments)
    return np.where(noise * se > 0, np.nan_to_num((1 - sparsity) * np.exp(log_ratio)), 0)
