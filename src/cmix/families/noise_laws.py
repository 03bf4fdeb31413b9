"""The first stage's families: of the data that measure the noise, under the noise's law."""

import math
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from cmix import pieces
from cmix._binning.coordinates import BinCoordinates
from cmix._data.moments import sample_of
from cmix._data.summaries import Summary
from cmix._priors import UNKNOWN, Prior, continuous
from cmix._priors.parametrised import Value
from cmix._typing import Array, Named, Rows, Theta
from cmix.channels import _backgrounds, _variances
from cmix.channels._noise_law import Growth, WithNoiseLaw, is_free
from cmix.domains import NON_NEGATIVE, POSITIVE, Column
from cmix.families.base import Family
from cmix.families.gamma_poisson import GammaPoisson
from cmix.families.noise_trends import of_backgrounds, of_variances
from cmix.pieces import Piece

_ALIKE = 4.0  # the median of the default prior on `off_shape`


class FirstStage(NamedTuple):
    """A family and its readings.

    Attributes:
        names: For each of the noise law's parameters, its name in `family`.
        least: The least positive estimate of an error, if some are 0.
        counted_again: Whether the second stage's likelihood holds these readings too.
        trend: How the variances follow `df`. It has been taken out of the readings.
        growth: How the backgrounds follow the exposures. The readings' own allow for it.
        may_mix: Whether these are backgrounds that may get a mixture of laws.
    """

    family: Family
    readings: Summary
    names: Mapping[str, str]
    least: float = 0.0
    counted_again: bool = False
    trend: _variances.Trend = _variances.FLAT
    growth: Growth | None = None
    may_mix: bool = False


def first_stage(laws: WithNoiseLaw, summary: Summary) -> FirstStage:
    """That of a channel or a family which has a noise law, on one sequence."""
    values, rows = laws.unlearnt()._values, summary.rows
    if "off" in rows:
        return _of_backgrounds(values["off_shape"], values["off_mean"], summary)
    if "df" in rows:
        readings, least = _estimates(rows["se"], rows["df"], summary)
        if least == math.inf and (rows["se"][np.isfinite(rows["se"])] > 0).any():
            raise ValueError(
                "every se whose df is finite is 0, so none says how large those errors are; check "
                "se, or give df=inf where the readings are exact"
            )
        if least == math.inf:
            raise ValueError(
                "every se is 0, so none says how large the errors are; check se, or leave out df= "
                "if the readings are exact"
            )
        family = Estimates(**{name: values[name] for name in laws.noise_law})
        trend = of_variances(readings) if values["variance_scale"] is UNKNOWN else _variances.FLAT
        if trend != _variances.FLAT:
            factor = _variances.relative_scale(readings.rows["df"], trend)
            level = readings.rows["y"] / np.sqrt(factor)
            readings = Summary(readings.rows | {"y": level}, readings.counts)
        return FirstStage(family, readings, {n: n for n in laws.noise_law}, least, trend=trend)
    noise, df = laws.known.get("noise"), values["variance_df"]
    readings, least = _estimates(rows["scatter"] / np.sqrt(rows["spare"]), rows["spare"], summary)
    if least == math.inf or not readings.counts.size:  # nothing shows that the variances differ
        readings, least = readings.where(np.zeros(readings.counts.size, bool)), 0.0
        df = math.inf if df is UNKNOWN else df
    family = Estimates(variance_df=df, variance_scale=float(noise) ** 2 if noise else UNKNOWN)
    return FirstStage(family, readings, {"variance_df": "variance_df"}, least, True)


def _of_backgrounds(shape: Value, mean: Value, summary: Summary) -> FirstStage:
    shape = continuous.BetaPrime(_ALIKE) if shape is UNKNOWN else shape
    known = not isinstance(shape, Prior) and shape == math.inf
    growth = of_backgrounds(summary) if mean is UNKNOWN and summary.counts.size else None
    if growth and (growth.a or growth.b):
        summary = summary.where((summary.column("exposure") > 0) & (summary.column("alpha") > 0))
    factor = _backgrounds.relative_mean(summary.rows["exposure"], summary.rows["alpha"], growth)
    rows = {"y": summary.column("off")[None], "exposure": np.atleast_2d(factor)}
    return FirstStage(
        GammaPoisson(1e100 if known else shape, mean),
        Summary(rows, summary.counts).counted(),
        {"off_shape": "shape", "off_mean": "mean"},
        growth=growth,
        may_mix=mean is UNKNOWN and is_free(shape),
    )


def _estimates(se: Array, df: Array, summary: Summary) -> tuple[Summary, float]:
    """The rows that are estimates; and the least positive one if some are 0, or inf if all are."""
    found = Summary({"y": se, "df": df}, summary.counts)
    if se.size < summary.counts.size and df.size < summary.counts.size:
        found = Summary(found.rows, summary.size)
    if not found.counts.size:
        return found, 0.0
    of_se, of_df = found.extent("y"), found.extent("df")
    if of_se.gaps or max(of_se.high, of_df.high) == math.inf or not of_df.low:
        se, df = found.column("y"), found.column("df")
        constant = found.rows["df"]
        found = found.where((se < math.inf) & (df > 0) & (df < math.inf))
        if constant.size == 1:
            found = Summary(found.rows | {"df": constant}, found.counts)
    if not found.counts.size or found.extent("y").low > 0:
        return found, 0.0
    se, df = found.rows["y"], found.rows["df"]
    least = float(se.min(initial=math.inf, where=se > 0))
    return Summary({"y": _variances.untied(se, df, least), "df": df}, found.counts), least


class Estimates(Family):
    """The reading estimates a standard deviation, and X is its square over the true variance."""

    parameters = {"variance_df": _variances.DEGREES, "variance_scale": POSITIVE}
    columns = {"y": Column(NON_NEGATIVE), "df": Column(POSITIVE)}

    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        """Up to a term that is free of θ."""
        ratio = rows.y / np.sqrt(theta.variance_scale)
        terms = _variances.log_residuals(ratio * np.sqrt(rows.df), rows.df, theta.variance_df, 1.0)
        return terms + rows.df * np.log(ratio)

    def conditional(self, theta: Theta, rows: Rows) -> list[Piece]:
        law = theta.variance_df, theta.variance_scale
        width, tails = _variances.moderated(rows.y, rows.df, *law)
        return [pieces.Gamma(tails / 2, 2 * (rows.y / width) ** 2 / tails)]

    def default_priors(self, summary: Summary) -> Mapping[str, Prior]:
        scale = continuous.LogNormal(_moments(summary)[1], 3.0)
        return {"variance_df": _variances.default_degrees(), "variance_scale": scale}

    def modes(self, summary: Summary) -> Sequence[Mapping[str, float]]:
        guess = dict(zip(self.parameters, _moments(summary), strict=True))
        return [{name: guess[name] for name in self.priors}]

    def bin_coordinates(self, theta: Theta, sample: Array) -> BinCoordinates | None:
        def forward(rows: SimpleNamespace) -> tuple[Array, Array]:
            return rows.y, rows.df

        def backward(y: Array, df: Array) -> Named:
            return {"y": y, "df": df}

        return BinCoordinates(("ratio", "ratio"), forward, backward)


def _moments(summary: Summary) -> tuple[float, float]:
    """The law's two parameters, from the mean and the variance of the estimates' logarithms."""
    if not summary.counts.size:
        return 10.0, 1.0
    sample = sample_of(summary, 1024)
    half = np.maximum(sample.column("df"), 1) / 2
    logs = 2 * np.log(sample.column("y")) - _variances.mean_log(half)
    mean = sample.mean(logs)
    excess = sample.mean((logs - mean) ** 2 - _variances.variance_of_log(half))
    half = np.array(0.5 + 1 / max(excess, 0.02))
    return 2 * half.item(), math.exp(np.clip(mean + _variances.mean_log(half), -700, 700))
