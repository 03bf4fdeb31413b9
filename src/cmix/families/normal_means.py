"""Normal, perhaps sparse, effects in normal noise."""

from collections.abc import Sequence

import numpy as np

from cmix import channels, sources
from cmix._data.summaries import Summary
from cmix._inference.members import Box
from cmix._priors import UNKNOWN
from cmix._priors.parametrised import Value
from cmix._typing import Array, Named, Rows, Theta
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
        Family.__init__(self, noise=noise, mean=mean, scale=scale, sparsity=sparsity)

    # Replicates add their scatter to the reading of their mean.

    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        terms = super().log_likelihood(theta, rows)
        return terms + several.log_scatter_density(theta.noise, rows) if self.replicates else terms

    def likelihood_bound(self, summary: Summary, box: Box) -> Array:
        return super().likelihood_bound(summary, box) + self._scatter_bound(summary, box)

    def channel_bound(self, pairs: Summary, box: Box) -> Array:
        return super().channel_bound(pairs, box) + self._scatter_bound(pairs, box)

    def _scatter_bound(self, summary: Summary, box: Box) -> Array:
        return several.scatter_bound(summary, *box["noise"]) if self.replicates else np.zeros(1)

    def condense(self, columns: dict[str, Array]) -> dict[str, Array]:
        return several.condense(columns["y"], columns["se"])

    def separate(self, rows: Named) -> Sequence[tuple[Family, Named]]:
        return [
            (NormalMeans(**self._values), {"y": rows["y"], "se": rows["se"]}),
            (several.Scatter(), {"y": rows["scatter"], "spare": rows["spare"]}),
        ]

    def reduce(self, summary: Summary) -> Summary:
        return several.pooled(summary) if self.replicates else summary
