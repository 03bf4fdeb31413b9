"""One parameter's posterior under a fit."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cmix._decision.laws.table import Table
from cmix._decision.losses import check_level
from cmix._inference import integrator
from cmix._inference.members import QUADRATURE_TOL
from cmix._mixture.mixture import Mixture
from cmix._priors import Continuous
from cmix._typing import Array

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from cmix._fit.fitted import Fit


class ParameterPosterior:
    """The posterior of one parameter. With `axis`, results have one entry for each slice."""

    def __init__(
        self,
        name: str,
        mixtures: list[Mixture],
        batch_shape: tuple[int, ...],
        labelled: Callable[[Array], Array],
    ) -> None:
        self._name, self._mixtures, self._batch_shape = name, mixtures, batch_shape
        self._labelled = labelled

    def mean(self) -> Array:
        """The posterior mean."""
        return self._labelled(self._each(lambda _, values, weights: _average(values, weights)))

    def std(self) -> Array:
        """The posterior standard deviation."""

        def spread(_: Mixture, values: Array, weights: Array) -> Array:
            deviations = np.abs(values - _average(values, weights))
            unit = deviations.max() or 1.0
            return unit * np.sqrt(_average((deviations / unit) ** 2, weights))

        return self._labelled(self._each(spread))

    def ppf(self, q: "ArrayLike") -> Array:
        """The quantile at `q`, or those at a list of levels, on a last axis."""
        levels = np.array([check_level("q", level) for level in np.ravel(q).tolist()])
        quantiles = self._each(partial(self._quantiles, levels=levels))
        if 0 in self._batch_shape:
            quantiles = np.empty((*self._batch_shape, np.size(q)))
        return quantiles if np.ndim(q) else self._labelled(quantiles[..., 0][()])

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The ends of the equal-tailed interval that holds at least `level`."""
        level = check_level("level", level)
        ends = self.ppf([(1 - level) / 2, (1 + level) / 2])
        return self._labelled(ends[..., 0][()]), self._labelled(ends[..., 1][()])

    def _quantiles(self, mixture: Mixture, values: Array, weights: Array, levels: Array) -> Array:
        if values.ndim == 1:
            return _quantiles(mixture, self._name, values, weights, levels)
        ends = []
        for entry, column in enumerate(values.T):
            # The integrator gives quantiles of a coordinate, so each entry in turn is made one.
            family, coordinate = mixture.family.with_coordinate(self._name, entry)
            if mixture.method == "mixture" and isinstance(
                family.priors.get(coordinate), Continuous
            ):
                mixture_of_entry = Mixture(family, mixture.summary, mixture.method, mixture.tol)
                ends.append(_quantiles(mixture_of_entry, coordinate, column, weights, levels))
            else:
                ends.append(_quantiles(mixture, self._name, column, weights, levels))
        return np.stack(ends)

    @np.errstate(all="ignore")
    def _each(self, statistic: Callable[[Mixture, Array, Array], Array]) -> Array:
        results = []
        for batch in self._mixtures:
            for mixture in map(batch.single, range(batch.summary.batch)):
                family, posterior = mixture.family, mixture.posterior
                values = family.named(posterior.members).get(self._name)
                if values is None:
                    values = np.asarray(getattr(family, self._name), float)[None, None]
                    results.append(statistic(mixture, values[0], np.ones(1)))
                else:
                    results.append(statistic(mixture, values[0], posterior.weights[0]))
        stacked = np.array(results)
        return stacked.reshape(self._batch_shape + stacked.shape[1:])[()]

    def __repr__(self) -> str:
        return f"<Posterior of {self._name}: mean {self.mean()}, sd {self.std()}>"


def _average(values: Array, weights: Array) -> Array:
    return (values.T * weights).sum(axis=-1)


def _quantiles(mixture: Mixture, name: str, values: Array, weights: Array, levels: Array) -> Array:
    priors = mixture.family.priors
    if mixture.method == "mixture" and isinstance(priors.get(name), Continuous):
        return integrator().marginal_quantiles(
            mixture.likelihood,
            priors,
            mixture.posterior,
            name,
            levels,
            mixture.tol or QUADRATURE_TOL,
        )
    law = Table(np.ascontiguousarray(weights[None, None]), values, rising=False)
    return np.array([law.quantile(level).item() for level in levels])


def describe(fit: "Fit", name: str) -> str:
    """A parameter's posterior in a few words, for the repr of one sequence's fit."""
    law = fit.parameter(name)
    mean, sd = law.mean(), law.std()
    if fit.method == "plugin":
        return _figures(mean, 5)
    if np.ndim(mean) == 0:
        nodes = Table(fit.weights[None, None].copy(), fit.members[name].astype(float), rising=False)
        low, median, high = (nodes.quantile(q).item() for q in (0.1, 0.5, 0.9))
        # A tail this heavy makes the mean say little, and it may not even exist.
        if isinstance(fit.family.priors[name], Continuous) and sd > high - low:
            return f"{median:.2g} (median; 80% from {low:.2g} to {high:.2g})"
    return f"{_figures(mean, 5)} ± {_figures(sd, 2)}"


def _figures(value: Array, digits: int) -> str:
    text = ", ".join(f"{entry:.{digits}g}" for entry in np.ravel(value))
    return f"[{text}]" if np.ndim(value) else text
