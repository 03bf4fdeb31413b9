"""Measured backgrounds that follow the same covariates and groups as X.

Pooled as alike, a difference between backgrounds would pass for one in X. So the `off` counts get
a regression of their own, and each B enters X's regression by its two posterior moments.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from cmix import channels, sources
from cmix._data.summaries import Summary
from cmix._decision.averaging import Need, Statistic
from cmix._decision.laws import moments
from cmix._mixture.interface import Laws, Query
from cmix._priors import UNKNOWN
from cmix._regression.family import POSITION, Regression
from cmix._regression.flexible import FlexibleRegression
from cmix._regression.inference import Fitted, asked_rows
from cmix._stored import Fields
from cmix._typing import Array, Generator, Named
from cmix.channels._backgrounds import DISPERSION, MEAN, relative_mean
from cmix.families.compound import Compound

Fitter = Callable[
    [Regression, Summary, str, float | None, Fields | None], Fitted | FlexibleRegression
]


def may_differ(family: Regression, summary: Summary) -> bool:
    """Whether there are backgrounds whose law is left to the data, and covariates or groups."""
    law = family.learnt.get("off_mean")
    free = law and law.growth and family.is_learnt_freely
    return bool(free and (family.keys or family.grouped) and np.ptp(summary.rows["off"]))


class OverBackgrounds:
    """X's regression, made by `fitter`, which gets each row with the moments of its B."""

    def __init__(
        self,
        fitter: Fitter,
        family: Regression,
        summary: Summary,
        method: str,
        tol: float | None,
        fields: Fields | None,
    ) -> None:
        self.summary, self._declared = summary, family
        counts = Compound(sources.Flexible(), channels.Poisson())
        own = Regression(counts, False, family.terms, UNKNOWN if family.grouped else None)
        off = Summary(self._off(summary.rows), summary.counts)
        self._backgrounds = fitter(own, off, "mixture", None, fields and fields["backgrounds"])
        rows = Summary({**summary.rows, **self._moments(summary.rows)}, summary.counts)
        self._signal = fitter(family, rows, method, tol, fields)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._signal, name)

    def stored(self) -> Fields:
        return {**self._signal.stored(), "backgrounds": self._backgrounds.stored()}

    def refine(self, query: Query) -> "_Laws":
        added = self._moments(query.rows)
        return _Laws(self._signal.refine(query._replace(rows={**query.rows, **added})), added)

    def draw(self, rows: Named, out: Array, rng: Generator) -> None:
        self._signal.draw({**rows, **self._moments(rows)}, out, rng)

    def single(self, sequence: int) -> Self:
        return self

    def _off(self, rows: Named) -> dict[str, Array]:
        """The rows of the backgrounds' regression."""
        family, rows = self._declared, asked_rows(Query(rows, Need.MEANS))
        factor = relative_mean(rows["exposure"], rows["alpha"], family.learnt["off_mean"].growth)
        found = {name: rows[name] for name in [*family.keys, *["group", POSITION] * family.grouped]}
        off = np.broadcast_to(rows["off"], rows["y"].shape)
        return found | {"y": off, "exposure": np.atleast_2d(factor)}

    def _moments(self, rows: Named) -> dict[str, Array]:
        if not rows["alpha"].any():
            return dict.fromkeys((MEAN, DISPERSION), np.zeros((1, 1)))
        off = self._off(rows)
        laws = self._backgrounds.refine(Query(off, Need.MEANS))
        mean, sd = (laws.evaluate(each, off) for each in (moments.mean, moments.std))
        return {MEAN: mean * off["exposure"], DISPERSION: np.where(mean > 0, sd / mean, 0) ** 2}


class _Laws(NamedTuple):
    """Those at the rows of one query."""

    laws: Laws
    added: Named

    @property
    def weights(self) -> Array:
        return self.laws.weights

    def evaluate(self, statistic: Statistic, rows: Named) -> Array:
        return self.laws.evaluate(statistic, {**rows, **self.added})

    def predictive(self, rows: Named) -> Array:
        return self.laws.predictive({**rows, **self.added})

    def take(self, sets: Array | slice) -> Self:
        return self
