"""Normal noise, whose standard errors may be estimates."""

import math
from collections.abc import Collection
from types import SimpleNamespace

import numpy as np

from cmix._binning.coordinates import BinCoordinates
from cmix._core import normal, power_laws
from cmix._data.summaries import Summary
from cmix._inference.members import Box
from cmix._priors import UNKNOWN
from cmix._priors.anchor import Anchor
from cmix._priors.parametrised import Value
from cmix._typing import Array, Generator, Real, Rows, Theta
from cmix.channels import _variances
from cmix.channels._additive import Additive, log_student_noise, noisy
from cmix.channels._noise_law import named_law
from cmix.domains import NON_NEGATIVE, POSITIVE, Column


class Normal(Additive):
    """The reading is X + N(0, (noise · se)²). The per-position `se` defaults to 1.

    With the per-position `df`, each `se` is an estimate with so many degrees of freedom. The true
    variances then come from a scaled inverse chi-squared law, whose parameters are UNKNOWN by
    default and exist only in calls that give `df`.

    Args:
        noise: 1 says that `se` is right; UNKNOWN learns the level of the noise.
        variance_df: The law's degrees of freedom: the more, the more alike the variances are.
        variance_scale: Its scale, a typical se². If `variance_df` is inf, every variance is this.
    """

    parameters = {"noise": NON_NEGATIVE}

    def __init__(
        self,
        noise: Value = 1,
        *,
        variance_df: Value | None = None,
        variance_scale: Value | None = None,
    ) -> None:
        if law := named_law(variance_df=variance_df, variance_scale=variance_scale):
            self.noise_law = tuple(law)
            own = {"variance_df": _variances.DEGREES, "variance_scale": POSITIVE}
            self.parameters = {**self.parameters, **own}
            self.columns = {**self.columns, "df": Column(_variances.DEGREES, describes="se")}
        super().__init__(noise=noise, **law)

    def for_data(self, names: Collection[str]) -> "Normal":
        if type(self) is not Normal:
            return self
        if "df" in names and not self.noise_law:
            return Normal(self.noise, variance_df=UNKNOWN)
        if "df" not in names and self.noise_law and set(self.noise_law) <= set(self.unknown):
            return Normal(self.noise)
        return self.unlearnt()

    def log_likelihood(self, theta: Theta, rows: Rows, x: Array) -> Array:
        if self.noise_law:
            return log_student_noise(rows.y, x, *self.errors(theta, rows))
        width = theta.noise * rows.se
        if not np.all((width > 1e-300) & (width < math.inf)):  # some are exact, or say nothing
            return normal.log_density(rows.y, width, x, 0.0, 1.0, 0.0)
        top = -np.log(width * math.sqrt(math.tau))
        return power_laws.normal(rows.y, x, math.sqrt(0.5) / width, top)

    def draw(self, theta: Theta, x: Array, rng: Generator, **per_position: Array) -> Array:
        if not self.noise_law:
            return noisy(x, theta.noise, per_position["se"], rng.standard_normal(np.shape(x)))
        with np.errstate(all="ignore"):
            width, tails = self.errors(theta, SimpleNamespace(**per_position))
        return noisy(x, 1.0, width, rng.standard_t(np.minimum(tails, 1e100), np.shape(x)))

    def errors(self, theta: Theta, rows: Rows) -> tuple[Array, Array]:
        """Given its `se` and `df`, a reading is X + width · t. These are width and t's tails."""
        se = _variances.untied(rows.se, rows.df, self.least_error)
        factor = self._relative_scale(rows.df)
        if not self.has_one_law:
            nodes, weights = self._nodes(np.broadcast(se, rows.df).ndim)
            prior_df, scale = nodes.values()
            each = _variances.moderated(se, rows.df, prior_df, scale * factor)
            width, tails = _variances.merged(*each, weights)
        else:
            law = theta.variance_df, theta.variance_scale * factor
            width, tails = _variances.moderated(se, rows.df, *law)
        if (alone := self._outliers(se, rows.df, factor)) is not None:
            width, tails = np.where(alone, se, width), np.where(alone, rows.df, tails)
        return width if np.all(theta.noise == 1) else theta.noise * width, tails

    def _outliers(self, se: Array, df: Array, factor: Real) -> Array | None:
        if not self.is_learnt_freely:
            return None
        law = self._typical["variance_df"], self._typical["variance_scale"] * factor
        return _variances.outliers(np.asarray(se), np.asarray(df), *law)

    def _relative_scale(self, df: Array) -> Real:
        trend = self.learnt["variance_df"].trend if self.learnt else _variances.FLAT
        return _variances.relative_scale(df, trend)

    @property
    def least_error(self) -> float:
        """The least positive `se` of the first stage, or 0."""
        return self.learnt["variance_df"].least if self.learnt else 0.0

    def typical_se(self, rows: Rows) -> Array:
        """Each `se`, moderated by the others' under a typical law."""
        if not set(self.noise_law) <= self._typical.keys() or not self.noise_law:
            return rows.se
        return self.errors(SimpleNamespace(**self._typical | {"noise": 1.0}), rows)[0]

    def with_typical_se(self, summary: Summary) -> Summary:
        """The same readings, as if those were their errors."""
        if not self.noise_law:
            return summary
        se = self.typical_se(SimpleNamespace(**summary.rows))
        moderated = Summary(summary.rows | {"se": se}, summary.counts)
        moderated.extents.update({n: e for n, e in summary.extents.items() if n != "se"})
        return moderated

    def rows_of_width(self, df: float, y: Array, width: Array) -> dict[str, Array]:
        """Under one known law: the rows whose `typical_se` is this."""
        prior_df, scale = self.known["variance_df"], self.known["variance_scale"]
        se = width
        if df < math.inf:
            scale = scale * (factor := self._relative_scale(np.array(df)))
            share = 1 / (1 + min(prior_df, 1e100) / df)
            se = np.sqrt(scale) * np.sqrt(np.maximum(1 + (width**2 / scale - 1) / share, 1e-30))
            if (alone := self._outliers(se, np.array(df), factor)) is not None:
                se = np.where(alone, width, se)
        return {"y": y, "se": se, "df": np.full(y.shape, df)}

    def coordinates_about(self, theta: Theta, centre: float, sample: Array) -> BinCoordinates:
        """Bin coordinates under a noise law, given a sample of the readings."""
        unit = math.sqrt(min(theta.variance_df, 8) * theta.variance_scale) / 4
        least = self.least_error
        return _variances.coordinates(
            "se", lambda rows: _variances.untied(rows.se, rows.df, least), unit, centre, sample
        )._replace(blind=("se", math.inf))

    def rough(self, rows: Rows) -> tuple[Array, Array]:
        return rows.y, self.known.get("noise", 1.0) * self.typical_se(rows)

    def is_exact(self, theta: Theta, rows: Rows) -> Array:
        return self.errors(theta, rows)[0] == 0 if self.noise_law else super().is_exact(theta, rows)

    def anchor(self, summary: Summary, centre: float | None, sparse: bool) -> Anchor:
        return super().anchor(self.with_typical_se(summary), centre, sparse)

    def likelihood_bound(self, rows: Rows, box: Box) -> Real | None:
        least, se = box["noise"][0], rows.se
        if self.noise_law:  # no t law peaks higher than the normal law of its width
            if not self.learnt and self.priors.keys() & self.noise_law:
                return None
            nodes = self._nodes(np.ndim(se))[0] if self.learnt else {}
            se = self.errors(SimpleNamespace(**self.known | nodes | {"noise": 1.0}), rows)[0]
            se = se.min(axis=0) if nodes else se
        peaks = normal.log_density(0.0, se, 0.0, 0.0, least, 0.0)
        return np.where(least * se == 0, math.inf, peaks)
