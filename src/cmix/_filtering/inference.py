"""The engine for sources with memory: members are weighed, and applied, by filtering."""

from collections.abc import Iterator
from functools import partial
from typing import NoReturn, Self

import numpy as np

from cmix._data.summaries import CLEAN, Summary
from cmix._decision.averaging import Statistic
from cmix._errors import Impossible
from cmix._filtering.chains import Chains
from cmix._filtering.exactness import check_scatter
from cmix._filtering.laws import MARKS, OnLevels, level_cells, quantiles_of_nodes
from cmix._filtering.likelihood import SeriesLikelihood
from cmix._filtering.reduction import reduced
from cmix._filtering.series import BLOCK, Series
from cmix._filtering.walks import Walks
from cmix._inference import integrator, maximise, weigh
from cmix._inference.members import QUADRATURE_TOL, Weights, certain
from cmix._lazy import once
from cmix._mixture.interface import Query
from cmix._mixture.mixture import Mixture
from cmix._plan import PLAIN, Plan
from cmix._priors import Continuous
from cmix._stored import Fields, portable
from cmix._typing import Array, Generator, Named, Real
from cmix.families.ordered import Ordered
from cmix.sources import Walk
from cmix.sources.chain import LEVELS

_UNKNOWN_LEVELS_TOL = 1e-2
_DRAWS = 256  # paths at a time


class _Plan(Plan):
    def __str__(self) -> str:
        return self.engine


class Smoother:
    """The `Laws` of one series."""

    def __init__(self, fitted: "Filtered", series: Series, members: Named, weights: Array) -> None:
        self.fitted, self.series, self.members = fitted, series, members
        self.weights = weights[None]

    def evaluate(self, statistic: Statistic, rows: Named) -> Array:
        """`rows` are those of the whole series."""
        results, prior = np.empty((1, self.series.size)), self.series.family.priors.get(LEVELS[0])
        clean = [np.broadcast_to(rows[CLEAN], results.shape)] if CLEAN in rows else []
        for part, law in self.series.laws(self.members, self.weights[0]):
            if (
                isinstance(law, OnLevels)
                and isinstance(prior, Continuous)
                and not self.fitted.exact
            ):
                law.cells = lambda: self._cells
            results[:, part] = statistic(law, *(x[:, part] for x in clean))
        return results

    @once
    def _cells(self) -> tuple[Array, Array, Array]:
        levels = self.series.family.complete(self.members).levels
        return level_cells(levels, self.weights[0], self.fitted.level_quantiles)

    def predictive(self, rows: Named) -> NoReturn:
        self.series.family.refuse("predictive", "append NaN to the readings for a forecast of X")

    def take(self, sets: Array | slice) -> Self:
        return self


class Filtered(Mixture):
    """The weighted members of one series. Its summary holds the rows in their order."""

    family: Ordered
    null = None

    def _weighed(self) -> Weights:
        priors = self.family.priors
        series = self.likelihood.series
        series.check()
        if isinstance(series, Chains):
            check_scatter(self.family, series.rows, self.method == "plugin")
        if priors and self.method == "plugin":
            return certain(maximise(self.likelihood, priors))
        return weigh(self.likelihood, priors, self.tol if self.exact else self.accuracy)

    @once
    def likelihood(self) -> SeriesLikelihood:  # type: ignore[override]
        return SeriesLikelihood(
            self._series(self.summary.rows), self.method == "plugin", self.accuracy
        )

    def _series(self, rows: Named) -> Series:
        return (Walks if isinstance(self.family._source, Walk) else Chains)(self.family, rows)

    @once
    def plan(self) -> Plan:
        engine = "exact sum over members" if self.exact else "quadrature"
        engine = "maximum likelihood" if self.method == "plugin" else engine
        engine = engine if self.family.priors else "one known member"
        return _Plan(f"{engine}, by {self.likelihood.series.method}", PLAIN)

    @property
    def exact(self) -> bool:
        continuous = any(isinstance(prior, Continuous) for prior in self.family.priors.values())
        return self.method == "plugin" or not continuous

    @property
    def accuracy(self) -> float:
        unknown_levels = LEVELS[0] in self.family.priors
        return self.tol or (_UNKNOWN_LEVELS_TOL if unknown_levels else QUADRATURE_TOL)

    def log_evidence_over(self, reference: Real) -> Array:
        members, weights, log_prior, *_ = self.posterior
        top = weights[0].argmax()
        found = self.likelihood({name: values[0, [top]] for name, values in members.items()})
        return (found - reference + log_prior[0, top] - np.log(weights[0, top]))[0]

    def refine(self, query: Query) -> Smoother:  # type: ignore[override]
        series = self._queried(query.rows)
        return self._own_smoother if series is self.likelihood.series else self._smoother(series)

    @once
    def _own_smoother(self) -> Smoother:
        return self._smoother(self.likelihood.series)

    def _smoother(self, series: Series) -> Smoother:
        members, weights = self._members
        if not self.exact:
            members, weights = reduced(series, members, weights, self.accuracy)
        return Smoother(self, series, members, weights)

    def _queried(self, rows: Named) -> Series:
        fitted = self.summary.rows
        if all(rows[name] is column for name, column in fitted.items()):
            return self.likelihood.series
        series = self._series(rows)
        series.check()
        return series

    @once
    def _members(self) -> tuple[Named, Array]:
        """Those that have weight."""
        members, (weights,), *_ = self.posterior
        return {name: values[0, weights > 0] for name, values in members.items()}, weights[
            weights > 0
        ]

    @once
    def level_quantiles(self) -> Array:
        """Those of the two continuous levels, at `MARKS`."""
        fitted = self.likelihood, self.family.priors, self.posterior
        quantiles = partial(integrator().marginal_quantiles, *fitted, q=MARKS, tol=self.accuracy)
        members, weights = self._members
        levels = self.family.complete(members).levels.T
        found = (quantiles_of_nodes(column, weights, self.accuracy) for column in levels)
        return np.array(
            [quantiles(n) if q is None else q for n, q in zip(LEVELS, found, strict=True)]
        )

    def bin_coordinates(self, query: Query) -> None:
        return None

    def draw(self, rows: Named, out: Array, rng: Generator) -> None:
        """Fills `out`, (draws, positions), with whole paths, each from one member."""
        series, (members, weights) = self._queried(rows), self._members
        step = max(_DRAWS, BLOCK // series.size)
        for start in range(0, len(out), step):
            paths = out[start : start + step]
            chosen = rng.choice(weights.size, len(paths), p=weights)
            # With no unknowns, something must still say how many paths are wanted.
            some = {name: values[chosen] for name, values in members.items()} or {"": chosen}
            for part, block in series.smoothed(some, rng):
                paths[:, part] = series.path(block, some)

    def stored(self) -> Fields:
        priors = {name: portable(getattr(self.family, name)) for name in self.family.free}
        return {"priors": priors, **self.posterior._asdict()}


def inferences(
    family: Ordered, summary: Summary, method: str, tol: float | None, start: int = 0
) -> Iterator[tuple[slice, Filtered]]:
    """Step 2 on each series."""
    for index in range(summary.batch):
        one = summary.take(slice(index, index + 1)) if summary.batch > 1 else summary
        try:
            fitted = Filtered(family, one, method, tol)
        except ValueError as error:
            message = "no member of the family allows y; check the readings, or widen the family"
            message = message if isinstance(error, Impossible) else str(error)
            raise ValueError(f"in slice {index}: " * (summary.batch > 1) + message) from error
        yield slice(start + index, start + index + 1), fitted


def restored(
    family: Ordered, summary: Summary, method: str, tol: float | None, fields: Fields
) -> Filtered:
    """One series, from what it `stored`."""
    resolved = family._with({name: fields["priors"][name] for name in family.unknown})
    weights = Weights(**{name: fields[name] for name in Weights._fields})
    return Filtered(resolved, summary, method, tol, weights)
