"""Normal, perhaps sparse, effects in normal noise."""

import math
from collections.abc import Collection, Sequence
from typing import Self

from cmix import channels, sources
from cmix._data.summaries import Summary
from cmix._inference.members import Box
from cmix._priors import UNKNOWN
from cmix._priors.parametrised import Value
from cmix._stored import Fields
from cmix._typing import Array, Named, Rows, Theta
from cmix.channels._noise_law import named_law
from cmix.channels._variances import default_degrees
from cmix.families import replicates as several
from cmix.families.base import Family
from cmix.families.compound import Compound
from cmix.sources import Sparse


class NormalMeans(Compound):
    """X is exactly `mean` with probability `sparsity`, and otherwise N(mean, scale²).

    The reading is X + N(0, (noise · se)²), where the per-position `se` defaults to 1.

    Args:
        noise: Required. 1 says that `se` is right; UNKNOWN learns the level of the noise.
        mean: The centre of X, and its null value.
        scale: The standard deviation of those X that are not null.
        sparsity: The share of X that are null.
        replicates: If given, y's last axis holds this many readings of each X; some may be NaN.
        variance_df: How alike the positions' variances are: with the per-position `df`, as in
            `channels.Normal`; or with replicates, where inf makes them equal. There it is UNKNOWN
            by default if `noise` is, and otherwise inf.
        variance_scale: With `df`, a typical se².
    """

    _source, _channel = Sparse(sources.Normal(), null="centre"), channels.Normal()
    parameters, columns = {**_channel.parameters, **_source.parameters}, _channel.columns
    settings = ("replicates",)

    def __init__(
        self,
        *,
        noise: Value | None = None,
        mean: Value = UNKNOWN,
        scale: Value = UNKNOWN,
        sparsity: Value = 0,
        replicates: int | None = None,
        variance_df: Value | None = None,
        variance_scale: Value | None = None,
    ) -> None:
        if noise is None:
            raise TypeError(
                "NormalMeans needs noise=, which decides the answer: give noise=1 if se holds the "
                "readings' standard errors, or noise=cmix.UNKNOWN to learn the level of the noise "
                "from replicates, unequal se or sparsity"
            )
        if replicates is not None and not (hasattr(replicates, "__index__") and replicates >= 1):
            raise ValueError(f"replicates must be None or a whole number ≥ 1, not {replicates!r}")
        self.replicates = replicates
        law = named_law(variance_df=variance_df, variance_scale=variance_scale)
        if replicates:
            law = self._own_variances(noise, variance_df, variance_scale)
        elif law:
            self._adopt(channels.Normal(noise, **law))
        Family.__init__(self, noise=noise, mean=mean, scale=scale, sparsity=sparsity, **law)

    def _own_variances(
        self, noise: Value, degrees: Value | None, scale: Value | None
    ) -> dict[str, Value]:
        if scale is not None:
            raise TypeError(
                "with replicates, noise² is the variances' scale; leave out variance_scale"
            )
        if degrees is None:  # a subclass may have formulas that rest on one variance
            degrees = (
                UNKNOWN
                if noise is UNKNOWN and type(self) is NormalMeans and self.replicates != 1
                else math.inf
            )
        if isinstance(degrees, float) and degrees == math.inf:
            self.variance_df = math.inf
            return {}
        self._adopt(several.OwnVariances(noise, degrees))
        return {"variance_df": degrees}

    @classmethod
    def _restored(cls, fields: Fields) -> Self:
        # Where the field is absent, the variances were equal.
        return super()._restored(
            {"variance_df": math.inf} | fields if fields.get("replicates") else fields
        )

    def __setstate__(self, state: Fields) -> None:
        super().__setstate__(state)
        if self.noise_law and "variance_df" not in state["_values"]:
            alike = self._with_one_variance()
            vars(self).clear()
            vars(self).update(vars(alike))

    def for_data(self, names: Collection[str]) -> Self:
        if self.replicates and "df" in names:
            raise TypeError(
                "replicates show each item's variance themselves; leave out df=, and give "
                "noise=cmix.UNKNOWN"
            )
        return super().for_data(names)

    def given(self, /, **values: object) -> Self:
        if not (self.replicates and self.noise_law):
            if self.replicates and values.get("variance_df") == math.inf:
                del values["variance_df"]
            return super().given(**values)
        prior = self.unlearnt().variance_df
        default = prior is UNKNOWN or prior == default_degrees()
        if values.get("variance_df", math.inf if default and "noise" in values else 0) != math.inf:
            return super().given(**values)
        values.pop("variance_df", None)
        return self._with_one_variance().given(**values)

    def _with_one_variance(self) -> Self:
        alike = self._through(channels.Normal())
        vars(alike)["variance_df"] = math.inf
        return alike

    # Replicates add their scatter to the reading of their mean.

    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        terms = super().log_likelihood(theta, rows)
        if isinstance(self._channel, several.OwnVariances):
            return terms + self._channel.log_scatter_density(theta, rows)
        return terms + several.log_scatter_density(theta.noise, rows) if self.replicates else terms

    def likelihood_bound(self, summary: Summary, box: Box) -> Array | None:
        return self._with_scatter(super().likelihood_bound(summary, box), summary, box)

    def channel_bound(self, pairs: Summary, box: Box) -> Array | None:
        return self._with_scatter(super().channel_bound(pairs, box), pairs, box)

    def _with_scatter(self, bound: Array | None, summary: Summary, box: Box) -> Array | None:
        if bound is None or not self.replicates:
            return bound
        return bound + several.scatter_bound(summary, *box["noise"])

    def condense(self, columns: dict[str, Array]) -> dict[str, Array]:
        return several.condense(columns["y"], columns["se"])

    def separate(self, rows: Named) -> Sequence[tuple[Family, Named]]:
        means = several.Means(self) if self.noise_law else NormalMeans(**self._values)
        return [
            (means, {name: rows[name] for name in means.columns}),
            (several.Scatter(), {"y": rows["scatter"], "spare": rows["spare"]}),
        ]

    def reduce(self, summary: Summary) -> Summary:
        return several.pooled(summary) if self.replicates and not self.noise_law else summary
