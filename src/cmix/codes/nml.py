"""Normalised maximum likelihood, and the two-part code that chooses its range from the data."""

import functools
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from cmix._typing import Array, Real
from cmix.codes.code import Code, laplace_term
from cmix.codes.model import Model, OneParameter, checked_number
from cmix.domains import Domain

_ENDS = Domain(-math.inf, math.inf, "a number")


@dataclass(frozen=True)
class NML(Code):
    """Normalised maximum likelihood: the code whose worst regret is least.

    The exact normaliser takes time logarithmic in n, and for `Categorical` linear in `size`.

    Args:
        mean_range: The least and greatest mean of the members that compete. Data whose average
            lies outside are coded by the nearer end. Only `Bernoulli`, `Binomial` and
            `Categorical` can do without it. Its ends are finite, and above 0 for `Exponential`,
            `Gamma`, `NormalVariance` and `Pareto`.
        asymptotic: Replace the normaliser by √(n / 2π) · ∫ √(Fisher information).
    """

    mean_range: tuple[float, float] | None = None
    _: KW_ONLY
    asymptotic: bool = False

    def __post_init__(self) -> None:
        if self.mean_range is None:
            return
        if np.shape(self.mean_range) != (2,):
            raise TypeError(f"mean_range must be a pair (low, high), not {self.mean_range!r}")
        low, high = (checked_number("each end of mean_range", e, _ENDS) for e in self.mean_range)
        if low >= high:
            raise ValueError(f"mean_range is {(low, high)}; its first end must be the smaller")
        object.__setattr__(self, "mean_range", (low, high))

    def check(self, model: Model) -> None:
        if not isinstance(model, OneParameter):
            if self.mean_range is not None:
                raise ValueError(f"{model!r} has no single mean to restrict; leave out mean_range")
            return
        low, high = self.mean_range or model.means
        if low < model.means[0] or high > model.means[1]:
            raise ValueError(
                f"mean_range is {self.mean_range}, but the means of {model!r} run from "
                f"{model.means[0]:g} to {model.means[1]:g}; keep it inside"
            )
        if self._log_volume(model) == math.inf:
            least = "0 < low" if _arc(model, 0.0) == -math.inf else "low"
            raise ValueError(
                f"NML does not exist for {model!r} with means from {low:g} to {high:g}, because "
                f"its normaliser is infinite; give mean_range=(low, high) with {least} < high < "
                "inf, or use Bayes() or TwoPart()"
            )
        if high > model.outcomes.high:
            raise ValueError(f"mean_range is {self.mean_range}, but counts end at 2^53; lower it")

    def _log_volume(self, model: Model) -> float:
        if self.mean_range is None:
            return model.log_volume
        return math.log(_arc(model, self.mean_range[1]) - _arc(model, self.mean_range[0]))

    def kinks(self, model: Model) -> Array:
        return np.array(self.mean_range or (), float)

    def excess(self, model: Model, size: Real, total: Real) -> Array:
        if self.asymptotic:
            excess = laplace_term(model, size) + self._log_volume(model)
        else:
            ends = self.mean_range or (model.means if isinstance(model, OneParameter) else ())
            sizes = np.unique(size)
            logs = np.array([_log_normaliser(model, int(n), *ends) for n in sizes])
            excess = logs[np.searchsorted(sizes, size)]
        if self.mean_range is None:
            return excess
        return excess + model.excess(size, total, np.clip(total / size, *self.mean_range))


@dataclass(frozen=True)
class TwoPart(Code):
    """Names the octave that holds the average, then codes by asymptotic NML within that octave.

    The k-th octave has probability 1 / (k·(k + 1)). For counts they are [0, 1], (1, 2], (2, 4], …
    For a positive mean of real outcomes they are (½, 1], (1, 2], (¼, ½], (2, 4], … For `NormalMean`
    they are [−1, 1], (1, 2], [−2, −1), (2, 4], … in standard deviations. A bounded model needs no
    octave, and gets exact NML.
    """

    def among_peers(self) -> Code:
        return _UnrankedTwoPart()

    def _name_length(self, model: Model, rank: Array) -> Real:
        return np.log(rank * (rank + 1.0))

    def kinks(self, model: Model) -> Array:
        powers = 2.0 ** np.arange(-200, 201)
        return np.append(-powers, powers) * _unit(model)

    def excess(self, model: Model, size: Real, total: Real) -> Array:
        if model.log_volume < math.inf:
            return NML().excess(model, size, total)
        model.require_maximum(total)
        unit = _unit(model)
        fraction, exponent = np.frexp(np.abs(total / size) / unit)
        octave = exponent - (fraction == 0.5)
        if _arc(model, 0.0) == -math.inf:  # 0, 1, −1, 2, …
            rank = np.where(octave > 0, 2 * octave, 1 - 2 * octave)
            low, high = np.ldexp(0.5, octave), np.ldexp(1.0, octave)
        elif _is_signed(model):  # [−1, 1], then each side in turn
            octave = np.maximum(octave, 0)
            rank = np.where(octave > 0, 2 * octave + (total < 0), 1)
            low, high = np.where(octave > 0, np.ldexp(0.5, octave), -1), np.ldexp(1.0, octave)
        else:
            octave = np.maximum(octave, 0)
            rank = octave + 1
            low, high = np.where(octave > 0, np.ldexp(0.5, octave), 0), np.ldexp(1.0, octave)
        volume = _arc(model, high * unit) - _arc(model, low * unit)
        return laplace_term(model, size) + np.log(volume) + self._name_length(model, rank)


class _UnrankedTwoPart(TwoPart):
    """Real outcomes' octaves all cost the same, since their ranks depend on the unit."""

    def _name_length(self, model: Model, rank: Array) -> Real:
        return super()._name_length(model, rank) if model.outcomes.whole else 0.0


@functools.lru_cache(4096)
def _log_normaliser(model: Any, size: int, *ends: float) -> float:
    return model.log_normaliser(size, *ends)


def _arc(model: Any, mean: Real) -> Real:
    with np.errstate(divide="ignore"):
        return model.arc(mean)


def _is_signed(model: Model) -> bool:
    return isinstance(model, OneParameter) and model.means[0] < 0


def _unit(model: Any) -> float:
    return math.sqrt(model.variance_at(0.0)) if _is_signed(model) else 1.0
