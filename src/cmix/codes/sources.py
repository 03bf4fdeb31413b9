"""The law that really produces the data, as one model's statistic sees it."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from cmix._priors import Choice, interpret
from cmix._priors.scipy_laws import ScipyLaw, is_distribution
from cmix._stored import portable
from cmix._typing import Array, Real
from cmix.codes.custom import ExponentialFamily
from cmix.codes.model import Model, OneParameter
from cmix.codes.real_models import NormalVariance, Pareto
from cmix.codes.scipy_names import describe

MAX_VALUES = 2**22  # of an outcome or a total, in an exact sum
_NEGLIGIBLE = 1e-22  # a probability; it leaves room for the size of what is averaged


class Source:
    """A scipy distribution whose outcomes a model can code.

    Attributes:
        mean: The mean of the statistic, which indexes the member nearest to the source.
    """

    def __init__(self, model: Model, distribution: object) -> None:
        if not is_distribution(distribution):
            raise TypeError(
                f"source must be a scipy.stats distribution, such as stats.poisson(4), not "
                f"{distribution!r}"
            )
        listed = interpret("source", distribution)
        self.listed = listed if isinstance(listed, Choice) else None
        self.model, self.name, self.law = model, describe(distribution), ScipyLaw(distribution)
        self._check_support()
        with np.errstate(all="ignore"):  # scipy also computes higher moments, which may not exist
            self.mean: Any = self._find_mean()

    def __reduce__(self) -> tuple[object, ...]:
        return Source, (self.model, portable(self.law.distribution))

    def _check_support(self) -> None:
        domain = self.model.outcomes
        if self.listed:
            fits = not domain.excludes(self.listed.values).any()
        elif self.law.discrete:
            ends = np.clip([*self.law.support(), self.law.ppf(0.5)], -(2.0**53), 2.0**53)
            fits = not domain.excludes(ends).any()
        else:
            fits = domain.holds_law(*map(float, self.law.support()))
        if not fits:
            raise ValueError(
                f"source {self.name} has outcomes that {self.model!r} cannot code; each must be "
                f"{domain.noun}"
            )

    def _find_mean(self) -> Real:
        model = self.model
        if not isinstance(model, OneParameter):
            return np.exp(self.law.logpmf(np.arange(model.dimension + 1)))
        if self.moments <= 1:
            raise ValueError(
                f"under source {self.name} the statistic of {model!r} has no mean, so no member "
                "is nearest to it; give a source with lighter tails"
            )
        if isinstance(model, NormalVariance):
            mean = float(self.variance + model.statistic(self.law.mean()))
        elif model.transforms:
            mean = self._expect(model.statistic)
        else:
            mean = float(self.law.mean())
        if not model.means[0] < mean < model.means[1]:
            raise ValueError(
                f"under source {self.name} the statistic of {model!r} has mean {mean:g}; give a "
                f"source that puts it strictly between {model.means[0]:g} and {model.means[1]:g}"
            )
        return mean

    @cached_property
    def dispersion(self) -> float:
        """The variance of the statistic, which must exist, over that under the nearest member."""
        model: Any = self.model
        if isinstance(model, Pareto | NormalVariance):  # either variance alone may overflow
            return model.shape * self._expect(lambda z: (model.statistic(z) / self.mean - 1) ** 2)
        if model.transforms:
            variance = self._expect(lambda z: (model.statistic(z) - self.mean) ** 2)
            return float(variance / model.variance_at(self.mean))
        return float(self.variance / model.variance_at(self.mean))

    @cached_property
    def variance(self) -> float:
        """The variance of an outcome."""
        with np.errstate(all="ignore"):
            return float(self.law.variance() if self.law.new_style else self.law.var())

    def _expect(self, function: Callable[[Array], Real]) -> float:
        if self.law.discrete:
            values, masses = self.table
            return float((masses * function(values)).sum())
        from scipy.integrate import quad

        def both_tails(q: float) -> float:
            return float(function(self.law.ppf(q)) + function(self.law.isf(q)))

        return quad(both_tails, 0, 0.5, epsabs=0, epsrel=1e-9, limit=200)[0]

    @cached_property
    def moments(self) -> float:
        """The order from which the statistic's moments are infinite."""
        if isinstance(self.model, Pareto):  # the logarithm of any power law has them all
            return math.inf
        if isinstance(self.model, ExponentialFamily) and self.model.transforms:
            return math.inf  # nothing is known of a user's statistic
        ends = zip((-1, 1), self.law.support(), strict=True)
        index = min([self._tail_index(side) for side, end in ends if np.isinf(end)] + [math.inf])
        return index / 2 if isinstance(self.model, NormalVariance) else index

    def _tail_index(self, side: int) -> float:
        """The power at which a tail falls, read from the farthest densities that floats hold."""
        low, centre, high = self.law.ppf(np.array([0.25, 0.5, 0.75]))
        if self.law.discrete:  # scipy's formulas for masses lose their digits further out
            distances = (high - low + 1) * 2.0 ** np.arange(2, 24)
        else:
            distances = (high - low) * 2.0 ** np.arange(2, 300)
        with np.errstate(all="ignore"):
            logs = self.law.log_density(centre + side * distances)
        falls = -np.diff(logs[np.logical_and.accumulate(logs > -600)]) / math.log(2)
        return round(falls[-1] - 1, 3) if falls.size and logs[falls.size] < -20 else math.inf

    @cached_property
    def table(self) -> tuple[Array, Array]:
        """A discrete source's values and their probabilities, but for negligible tails."""
        if self.listed:
            return self.listed.values.astype(float), self.listed.weights
        (low, high), centre, reach = self.law.support(), float(self.law.ppf(0.5)), 64
        while reach <= MAX_VALUES // 2:
            values = np.arange(max(low, centre - reach), min(high, centre + reach) + 1)
            masses = np.exp(self.law.logpmf(values))
            outer = masses[np.abs(values - centre) > reach / 2].sum()
            if outer < _NEGLIGIBLE and masses.sum() > 1 - 1e-6:
                kept = np.flatnonzero(masses > _NEGLIGIBLE / len(masses))
                inside = slice(kept[0], kept[-1] + 1)
                return values[inside], masses[inside] / masses.sum()
            if low >= centre - reach and high <= centre + reach:
                return values, masses / masses.sum()
            reach *= 2
        raise self.too_wide()

    def too_wide(self, limit: int = MAX_VALUES) -> ValueError:
        """The error for an exact sum beyond the limit."""
        return ValueError(
            f"an exact sum for source {self.name} needs more than {limit:,} terms; give "
            "runs=... to simulate"
        )

    def draw_statistics(self, shape: tuple[int, int], rng: np.random.Generator) -> Array:
        """Random statistics, for a model with one parameter."""
        assert isinstance(self.model, OneParameter)
        return np.asarray(self.model.statistic(self.law.draw(shape, rng).astype(float)))
