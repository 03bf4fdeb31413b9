"""Priors on finitely or countably many values."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from cmix._data.containers import as_numbers
from cmix._priors.base import Prior
from cmix._priors.scipy_laws import ScipyLaw, ScipyPrior
from cmix._stored import Fields
from cmix._typing import Array, Real

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_LOG_TINY = -690  # of the least probability that is safely a normal float
_SAME_VALUE = 1e-9  # relative; 3 * unit and unit + unit + unit name one point of a lattice


class Tail(NamedTuple):
    """Values in [low, high] that a window leaves out, and a bound on their log prior mass."""

    low: float
    high: float
    log_mass: float


class Window(NamedTuple):
    """Finitely many of a prior's values, and the tails that remain."""

    values: Array
    log_weights: Array
    tails: tuple[Tail, ...] = ()


class Discrete(Prior):
    """A prior with `size` values, perhaps infinitely many."""

    size: float

    def window(self, reach: int) -> Window:
        """About `reach` values around the bulk of the prior; all of them if reach ≥ size."""
        raise NotImplementedError

    def neighbours(self, targets: Real) -> Array:
        """The values on either side of each target, along a new last axis of length 2."""
        raise NotImplementedError

    def snap(self, value: float) -> float | None:
        near = self.neighbours(value)
        nearest = near[np.abs(near - value).argmin()].item()
        return nearest if abs(nearest - value) <= _SAME_VALUE * abs(value) else None


class Choice(Discrete):
    """A parameter that is one of finitely many values.

    Args:
        values: The possible values.
        weights: Their relative prior weights, equal by default. A value of weight 0 is left out.
    """

    values: Array
    weights: Array

    def __init__(
        self, values: "ArrayLike | Iterable[float]", weights: "ArrayLike | None" = None
    ) -> None:
        if isinstance(values, Mapping):
            raise TypeError("values is a dict; write Choice(list(d), weights=list(d.values()))")
        if hasattr(values, "__array__"):  # which may have units or gaps
            values = as_numbers("values", values)
        values = np.array(values if isinstance(values, np.ndarray) else _listed(values))
        if values.dtype.kind not in "biuf" or values.ndim not in (1, 2) or values.size == 0:
            raise ValueError(f"values must be a non-empty sequence of numbers, not {values!r}")
        if not np.isfinite(values).all():
            first = np.argwhere(~np.isfinite(values))[0, 0]
            raise ValueError(f"values[{first}] is {values[first]}; give finite numbers")
        weights = normalised_weights(weights, len(values))
        values = values.astype(float if values.dtype.kind == "f" else np.int64)[weights > 0]
        self._define(values, weights[weights > 0])

    @classmethod
    def _restored(cls, fields: Fields) -> Self:
        choice = cls.__new__(cls)  # scaling the weights again could change their last bits
        choice._define(np.array(fields["values"]), np.array(fields["weights"]))
        return choice

    def _define(self, values: Array, weights: Array) -> None:
        values.flags.writeable = weights.flags.writeable = False
        self._set(values=values, weights=weights, size=len(values))
        self._set(low=values.min().item(), high=values.max().item())
        self._set(_window=Window(values, np.log(weights)))

    def window(self, reach: int) -> Window:
        return self.__dict__["_window"]

    def neighbours(self, targets: Real) -> Array:
        ordered = np.sort(self.values)
        above = np.searchsorted(ordered, targets)[..., None]
        return ordered[np.clip(above + np.array([-1, 0]), 0, ordered.size - 1)]

    def _identity(self) -> tuple[object, ...]:
        return self.values.shape, tuple(self.values.flat), tuple(self.weights)

    def __repr__(self) -> str:
        equal = (self.weights == self.weights[0]).all()
        weights = "" if equal else f", weights={self.weights.tolist()}"
        return f"Choice({self.values.tolist()}{weights})"


def _listed(values: object) -> object:
    return list(values) if isinstance(values, Iterable) else values


def normalised_weights(weights: "ArrayLike | None", size: int) -> Array:
    """Checks `size` relative weights, equal if None, and scales them to sum to 1."""
    if hasattr(weights, "__array__"):
        weights = as_numbers("weights", weights)
    try:
        weights = np.ones(size) if weights is None else np.array(weights, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"weights must be numbers, not {weights!r}") from None
    if weights.shape != (size,):
        raise ValueError(f"weights has shape {weights.shape}; give {size} weights, one each")
    if (bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))).size:
        raise ValueError(f"weights[{bad[0]}] is {weights[bad[0]]}; give finite weights ≥ 0")
    if not weights.any():
        raise ValueError("weights are all 0; give at least one a positive weight")
    weights /= weights.max()
    return weights / weights.sum()


class Lattice(Discrete):
    """A prior on evenly spaced values, `origin + n * unit` for whole n, between low and high."""

    origin: float
    unit: float

    def neighbours(self, targets: Real) -> Array:
        below = np.floor((np.asarray(targets) - self.origin) / self.unit)[..., None]
        values = self.origin + (below + np.arange(2.0)) * self.unit
        return np.minimum(np.maximum(values, self.low), self.high)


class Multiples(Lattice):
    """A parameter that is n·unit for an unknown n = 1, 2, …, with a geometric prior on n.

    Args:
        unit: The value for n = 1, such as the rate of one source.
        mean_count: The prior mean of n. The default is 2, which gives n the weight 2^−n.
    """

    default_count: bool  # whether `mean_count` was left out
    mean_count: float
    log_first: float
    log_ratio: float

    def __init__(self, unit: float, mean_count: float | None = None) -> None:
        self._set(default_count=mean_count is None)
        mean_count = 2 if mean_count is None else mean_count
        for name, value, least in (("unit", unit, 0), ("mean_count", mean_count, 1)):
            if not (hasattr(value, "__float__") and least < value < math.inf):
                raise ValueError(f"{name} must be a finite number above {least}, not {value!r}")
        unit, mean_count = float(unit), float(mean_count)
        self._set(unit=unit, mean_count=mean_count, origin=0.0, low=unit)
        self._set(high=math.inf, size=math.inf)
        self._set(log_first=-math.log(mean_count), log_ratio=math.log1p(-1 / mean_count))

    def window(self, reach: int) -> Window:
        steps = np.arange(reach)
        tail = Tail((reach + 1) * self.unit, math.inf, reach * self.log_ratio)
        return Window((steps + 1) * self.unit, self.log_first + steps * self.log_ratio, (tail,))

    def _fields(self) -> Fields:
        return {"unit": self.unit, "mean_count": None if self.default_count else self.mean_count}

    def _identity(self) -> tuple[object, ...]:
        return (self.unit,) if self.mean_count == 2 else (self.unit, self.mean_count)


class ScipyDiscrete(ScipyPrior, Lattice):
    """A discrete scipy distribution as a prior."""

    def __init__(self, law: ScipyLaw) -> None:
        low, high = map(float, law.support())
        self._set(law=law, low=low, high=high, size=high - low + 1)
        # The median of a heavy tail lies far from its mode, and scipy may take hours to find it.
        falls = low > -math.inf and law.logpmf(low) > law.logpmf(low + 1)
        self._set(origin=low if falls else float(law.ppf(0.5)), unit=1.0)

    def window(self, reach: int) -> Window:
        first, last = max(self.low, self.origin - reach), min(self.high, self.origin + reach)
        values = first + np.arange(last - first + 1)
        tails = []
        with np.errstate(all="ignore"):
            log_weights = self.law.logpmf(values)
            if log_weights[0] == -math.inf or log_weights[-1] == -math.inf:
                # Weights that have underflowed are not 0, so they belong to the tails.
                start, end = np.flatnonzero(log_weights > _LOG_TINY)[[0, -1]]
                values, log_weights = values[start : end + 1], log_weights[start : end + 1]
                first, last = values[[0, -1]].tolist()
            if first > self.low:
                log_mass = self._tail_bound(self.law.logcdf(first - 1), first - 1)
                tails.append(Tail(self.low, first - 1, log_mass))
            if last < self.high:
                log_mass = self._tail_bound(self.law.logsf(last), last + 1)
                tails.append(Tail(last + 1, self.high, log_mass))
        possible = log_weights > -math.inf
        whole = self.origin.is_integer()
        values = values[possible].astype(np.int64 if whole else float)
        return Window(values, log_weights[possible], tuple(tails))

    def _tail_bound(self, log_mass: float, nearest: float) -> float:
        """Guards against a tail that scipy underflowed, or lost by computing 1 − cdf."""
        log_nearest = self.law.logpmf(nearest)
        if log_mass > -math.inf and log_mass >= log_nearest - 1e-6:
            return float(log_mass)
        return math.log(1e-15 if log_nearest > _LOG_TINY else 1e-290)
