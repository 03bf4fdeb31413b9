"""One parameter's posterior under a fit."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Protocol

import numpy as np

from cmix._data.containers import as_numbers
from cmix._decision.laws.table import Table
from cmix._decision.losses import check_level
from cmix._display import rounded
from cmix._fit.engines import Weighed, singles, with_members
from cmix._inference import integrator
from cmix._mixture.conjugate import Question
from cmix._mixture.first_stage import stage_of
from cmix._mixture.mixture import Mixture
from cmix._mixture.slices import Slices
from cmix._priors import Continuous
from cmix._stored import Reduced, record
from cmix._typing import Array, Real

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from cmix._fit.fitted import Fit


class Marginal(Protocol):
    """One sequence's posterior of a parameter. A vector's entries are on a first axis."""

    def mean(self) -> Real: ...

    def std(self) -> Real: ...

    def cdf(self, x: Array) -> Array: ...

    def ppf(self, q: Array) -> Array: ...


def marginal_of(inference: Weighed, name: str | int, tol: float | None = None) -> Marginal:
    """From the `marginal` of an engine that has one, and otherwise from its members."""
    if name in inference.family.noise_law:  # a few nodes would say little of its spread
        family, readings, name = stage_of(name, inference.family, inference.summary)
        return OfMembers(Mixture(family, readings, inference.method, None), name, tol)
    if own := getattr(inference, "marginal", None):
        return own(name)
    assert isinstance(inference, Mixture)
    return OfMembers(inference, str(name), tol)


class ParameterPosterior:
    """The posterior of one parameter. With `axis`, results have one entry for each slice."""

    def __init__(self, fit: "Fit", name: str | int) -> None:
        family, self._fit, self._name = fit._declared, fit, name
        own = all(hasattr(inference, "marginal") for _, inference in fit._mixtures)
        if not (own or name in family.noise_law):
            with_members(family, fit._mixtures, "parameters")
        if name not in (known := [*family.parameters, *getattr(family, "coefficients", ())]):
            names = ", ".join(map(str, known))
            raise ValueError(f"name={name!r} is no parameter of this family; use one of {names}")

    def mean(self) -> Array:
        """The posterior mean."""
        return self._fit._labelled(self._each(lambda law: law.mean(), Question.MEAN))

    def std(self) -> Array:
        """The posterior standard deviation."""
        return self._fit._labelled(self._each(lambda law: law.std(), Question.STD))

    def cdf(self, x: "ArrayLike") -> Array:
        """P(parameter ≤ x), or that at a list of values, on a last axis."""
        values = as_numbers("x", x).astype(float)
        found = self._at(lambda law: law.cdf(values.ravel()), Question.CDF, values.ravel())
        found = np.where(np.isnan(values.ravel()), np.nan, found)
        return found if values.ndim else self._only(found)

    def ppf(self, q: "ArrayLike") -> Array:
        """The quantile at `q`, or those at a list of levels, on a last axis."""
        levels = np.array([check_level("q", level) for level in np.ravel(q).tolist()])
        quantiles = self._at(lambda law: law.ppf(levels), Question.QUANTILE, levels)
        return quantiles if np.ndim(q) else self._only(quantiles)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The ends of the equal-tailed interval that holds at least `level`."""
        level = check_level("level", level)
        ends = self.ppf([(1 - level) / 2, (1 + level) / 2])
        return self._only(ends), self._only(ends[..., 1:])

    def _only(self, results: Array) -> Array:
        return self._fit._labelled(results[..., 0][()])

    def _at(self, statistic: Callable[[Marginal], Array], question: Question, at: Array) -> Array:
        shape = self._fit._batch_shape
        return np.empty((*shape, at.size)) if 0 in shape else self._each(statistic, question, at)

    @np.errstate(all="ignore")
    def _each(
        self, statistic: Callable[[Marginal], Real], question: Question, at: Array | None = None
    ) -> Array:
        def of_one(inference: Weighed) -> Real:
            return statistic(marginal_of(inference, self._name))

        parts = []
        for slices, group in self._fit._mixtures:
            if isinstance(group, Slices):
                arguments = np.zeros(1) if at is None else at
                found = group.of_parameter(str(self._name), question, arguments, of_one)
                parts.append(found[:, 0] if at is None else found)
            else:
                parts.append(np.array(list(map(of_one, singles([(slices, group)])))))
        stacked = np.concatenate(parts) if parts else np.empty(0)
        return stacked.reshape(self._fit._batch_shape + stacked.shape[1:])[()]

    def __reduce__(self) -> Reduced:
        return record("ParameterPosterior", fit=self._fit, name=self._name)

    def __repr__(self) -> str:
        if self._fit._batch_shape:
            return f"<Posterior of {self._name}: mean {self.mean()}, sd {self.std()}>"
        pairs = zip(np.ravel(self.mean()), np.ravel(self.std()), strict=True)
        texts = (f"mean {rounded(mean, sd)}, sd {rounded(sd, sd)}" for mean, sd in pairs)
        return f"<Posterior of {self._name}: {'; '.join(texts)}>"


class OfMembers:
    """The `Marginal` of one sequence's mixture."""

    def __init__(self, mixture: Mixture, name: str, tol: float | None = None) -> None:
        self.mixture, self.name, self.tol = mixture, name, tol or mixture.accuracy
        family, posterior = mixture.family, mixture.posterior
        if (values := family.named(posterior.members).get(name)) is None:
            self.values, self.weights = np.asarray(getattr(family, name), float)[None], np.ones(1)
        else:
            self.values, self.weights = values[0], posterior.weights[0]

    def mean(self) -> Array:
        return self._average(self.values)

    def std(self) -> Array:
        deviations = np.abs(self.values - self.mean())
        unit = deviations.max() or 1.0
        return unit * np.sqrt(self._average((deviations / unit) ** 2))

    def cdf(self, x: Array) -> Array:
        found = []
        for column, mixture, name in self._entries():
            if mixture is None:
                found.append(self._average(column[:, None] <= x).clip(0, 1))
                continue
            if table := self._on_lines(mixture, name, 0.5):
                found.append(np.interp(x, *table, 0, 1))
                continue
            priors = mixture.family.priors
            marginal = integrator().Marginal(mixture.likelihood, priors, mixture.posterior, name)
            knots, (cdf,) = marginal.cumulative(self.tol)
            found.append(np.interp(x, marginal.values(knots), cdf.clip(0, 1), 0, 1))
        return np.reshape(found, (*self.values.shape[1:], x.size))

    def ppf(self, q: Array) -> Array:
        found = []
        for column, mixture, name in self._entries():
            if mixture is None:
                law = Table(np.ascontiguousarray(self.weights[None, None]), column, rising=False)
                found.append(np.array([law.quantile(level).item() for level in q]))
                continue
            if table := self._on_lines(mixture, name, np.minimum(q, 1 - q).min(initial=1)):
                found.append(np.interp(q, *table[::-1]))
                continue
            fitted = mixture.likelihood, mixture.family.priors, mixture.posterior
            found.append(integrator().marginal_quantiles(*fitted, name, q, self.tol))
        return np.reshape(found, (*self.values.shape[1:], q.size))

    def _on_lines(self, mixture: Mixture, name: str, tail: float) -> tuple[Array, Array] | None:
        plain = type(mixture) is Mixture and self.tol >= mixture.accuracy
        return mixture.lines.cumulative(name, tail) if plain and mixture.lines else None

    def _average(self, values: Array) -> Array:
        return (values.T * self.weights).sum(axis=-1)

    def _entries(self) -> Iterator[tuple[Array, Mixture | None, str]]:
        """Each entry's values; and if it has a density, a mixture in which it is a coordinate."""
        mixture, name = self.mixture, self.name
        for entry, column in enumerate(self.values.reshape(len(self.values), -1).T):
            family = mixture.family
            if self.values.ndim > 1:
                family, name = family.with_coordinate(self.name, entry)
            if mixture.method == "plugin" or not isinstance(family.priors.get(name), Continuous):
                yield column, None, name
            elif family is mixture.family:
                yield column, mixture, name
            else:
                yield column, type(mixture)(family, mixture.summary, "mixture", mixture.tol), name
