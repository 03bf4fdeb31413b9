"""The default prior on a chain's `switch`, where readings lie several steps apart."""

import math
from typing import TYPE_CHECKING

import numpy as np

from cmix._priors.continuous import ClosedForm
from cmix._typing import Array

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Switching(ClosedForm):
    """The law under which the chance of being at another level after `gap` steps is beta(1, 2).

    That chance ends at 1 − 1/`states`, where the chain has forgotten its level. More would need it
    to alternate at every step, and the answers would then hang on whether gaps are odd or even.
    """

    gap: float
    states: float
    variance_depth = 0.0
    _mass: float

    def __init__(self, gap: float, states: float) -> None:
        self._define(gap=gap, states=states)
        self._set(high=1 - 1 / states, _mass=1 - 1 / states**2)

    def logpdf(self, x: "ArrayLike") -> Array:
        x = np.asarray(x, dtype=float)
        with np.errstate(all="ignore"):
            log_kept = np.log1p(-x / self.high)
            inside = np.log1p(self.high * np.expm1(self.gap * log_kept)) + (self.gap - 1) * log_kept
        inside += math.log(2 * self.gap / self._mass)
        return np.where((x < self.low) | (x > self.high), -np.inf, inside)[()]

    def _cdf(self, x: Array) -> Array:
        elsewhere = -self.high * np.expm1(self.gap * np.log1p(-x / self.high))
        return elsewhere * (2 - elsewhere) / self._mass

    def _ppf(self, q: Array) -> Array:
        elsewhere = -np.expm1(np.log1p(-q * self._mass) / 2)
        return -self.high * np.expm1(np.log1p(-np.minimum(elsewhere / self.high, 1)) / self.gap)
