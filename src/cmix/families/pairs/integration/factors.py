"""The two factors of the integrand, and the coordinate along which they are integrated."""

import math
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np

from cmix._lazy import scipy_special
from cmix._typing import Array, Named, Real, Shape
from cmix.domains import Domain

_HUGE = 1e300
_GAP = 1e-11  # relative to an end of the support; any nearer, rounding swamps the distance to it


class Factor:
    """Many functions of x, known by their logarithm `formula(arguments, x)`.

    There is one for each element of the broadcast `arguments`.
    """

    def __init__(
        self, formula: Callable[[SimpleNamespace, Array], Array], arguments: Named
    ) -> None:
        self.formula = formula
        self.shape: Shape = np.broadcast_shapes(*map(np.shape, arguments.values()))
        self.size = math.prod(self.shape)
        self.arguments = {name: self.flat(value) for name, value in arguments.items()}

    def flat(self, value: Real) -> Array:
        """One value for each function, or a scalar for all."""
        array = np.asarray(value, float)
        return array.flat[0] if array.size == 1 else np.broadcast_to(array, self.shape).ravel()

    def __call__(self, which: Array, x: Array) -> Array:
        """The logarithms of some of the functions. Their indices broadcast against x."""
        values = self.formula(self.taken(which), x)
        shape = np.broadcast_shapes(which.shape, x.shape)
        return values if np.shape(values) == shape else np.broadcast_to(values, shape)

    def taken(self, which: Array) -> SimpleNamespace:
        """The arguments of some of the functions."""
        return SimpleNamespace(**{n: a[which] if a.ndim else a for n, a in self.arguments.items()})


class Transform:
    """The unconstraining transform u of a support: the identity, a logarithm or a logit.

    A pole at an end of the support becomes an exponential tail.

    Attributes:
        ends: The least and the greatest u at which formulas are evaluated.
    """

    def __init__(self, support: Domain) -> None:
        self.low, self.high = (0.0 if abs(end) < 1 / _HUGE else end for end in support[:2])
        self.bounded = self.low > -_HUGE, self.high < _HUGE
        self.identity = not any(self.bounded)
        first = self.low + max(_GAP * abs(self.low), 1 / _HUGE) if self.bounded[0] else -_HUGE
        last = self.high - max(_GAP * abs(self.high), 1 / _HUGE) if self.bounded[1] else _HUGE
        self.ends = self.forward(np.array([first, last]))

    def forward(self, x: Array) -> Array:
        if self.identity:
            return x
        u = np.log(x - self.low) if self.bounded[0] else 0.0
        return np.asarray(u - np.log(self.high - x) if self.bounded[1] else u)

    def backward(self, u: Array) -> Array:
        if self.identity:
            return u
        if all(self.bounded):
            nearer = (self.high - self.low) * scipy_special.expit(-np.abs(u))
            return np.where(u < 0, self.low + nearer, self.high - nearer)
        return self.low + np.exp(u) if self.bounded[0] else self.high - np.exp(-u)

    def slope(self, x: Array) -> Real:
        """dx / du."""
        if all(self.bounded):
            return (x - self.low) * ((self.high - x) / (self.high - self.low))
        return 1.0 if self.identity else x - self.low if self.bounded[0] else self.high - x

    def rounding(self, u: Array) -> Array:
        """How far rounding may move u, or the x that it stands for."""
        if self.identity:
            return 2.0**-53 * np.abs(u)
        x = self.backward(u)
        return 2.0**-53 * (np.abs(u) + np.abs(x) / self.slope(x))
