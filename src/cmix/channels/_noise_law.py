"""Noise that differs from position to position, by a law that is itself learnt.

A first stage weighs that law's parameters by the data that measure the noise, and leaves a few
weighted nodes. From then on they are one discrete coordinate, the number of a node.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from cmix._priors import UNKNOWN, Choice, Continuous, Prior
from cmix._priors.parametrised import Parametrised, Value
from cmix._typing import Array, Real
from cmix.channels._variances import FLAT, Trend

NODE = "noise law"  # the coordinate; no parameter can have this name


class Growth(NamedTuple):
    """How the law's mean follows a position: by the factor level · exposure^a / alpha^b.

    Both powers are 1 for a background of one rate, since off's own exposure is exposure / alpha.
    They were learnt between the least and the greatest `exposures` and `alphas`.
    """

    a: float
    b: float
    log_level: float
    exposures: tuple[float, float]
    alphas: tuple[float, float]


class Learnt(Prior):
    """One parameter of a noise law, after the first stage.

    Attributes:
        prior: The prior or the number that it had before.
        values: Its value at each node. The heaviest node is first.
        weights: The nodes' weights.
        least: The least positive estimate of an error, below which any of 0 must lie.
        averaged: Whether each position averages over the nodes by itself, so that the channel has
            nothing unknown.
        trend: How the variances' scale follows `df`; see `_variances.relative_scale`.
        growth: How the backgrounds' mean follows the exposures, if that mean was UNKNOWN.
        mixed: Whether the nodes are a mixture's components, of which each position has its own.
        scale: For replicates, whose law has no scale of its own, the first stage's; or 0.
    """

    prior: Prior | float
    values: Array
    weights: Array
    least: float
    averaged: bool
    trend: Trend
    growth: Growth | None
    mixed: bool
    scale: float

    def __init__(
        self,
        prior: Prior | float,
        values: Array,
        weights: Array,
        least: float = 0.0,
        averaged: bool = False,
        trend: Trend = FLAT,
        growth: Growth | None = None,
        mixed: bool = False,
        scale: float = 0.0,
    ) -> None:
        self._set(prior=prior, values=values, weights=weights)
        self._set(least=least, averaged=averaged, trend=tuple(trend), mixed=mixed, scale=scale)
        self._set(growth=growth and Growth(*growth))

    def _identity(self) -> tuple[object, ...]:
        nodes = tuple(self.values), tuple(self.weights)
        departures = self.trend, self.growth, self.mixed, self.scale
        return self.prior, *nodes, self.least, self.averaged, *departures

    def __repr__(self) -> str:
        return repr(self.prior)


class WithNoiseLaw(Parametrised):
    """A channel or a family, whose `noise_law` names the parameters that a first stage weighs."""

    noise_law: tuple[str, ...] = ()

    @cached_property
    def learnt(self) -> dict[str, Learnt]:
        """Those parameters, once the first stage has run."""
        return {n: v for n in self.noise_law if isinstance(v := self._values[n], Learnt)}

    def unlearnt(self) -> Self:
        """The same before the first stage."""
        return self._with({n: v.prior for n, v in self.learnt.items()}) if self.learnt else self

    def coordinates(self, name: str, value: object) -> Mapping[str, object]:
        if not isinstance(value, Learnt):
            return super().coordinates(name, value)
        if value.averaged:
            return {name: float(value.values[0])}
        # The weights need not sum to 1, so that the evidence is that of the original prior.
        nodes = {"values": np.arange(value.values.size), "weights": value.weights}
        return {NODE: Choice._restored(nodes)}

    def given(self, /, **values: object) -> Self:
        if values.keys().isdisjoint(self.learnt):
            return super().given(**values)
        return self.unlearnt().given(**values)

    def _arguments(self) -> dict[str, object]:
        return super()._arguments() | self.learnt

    def _nodes(self, ndim: int) -> tuple[dict[str, Array], Array]:
        """The nodes' values and weights, on an axis in front of `ndim` others."""
        shape = (-1, *[1] * ndim)
        weights = next(iter(self.learnt.values())).weights
        values = {name: each.values.reshape(shape) for name, each in self.learnt.items()}
        return values, (weights / weights.sum()).reshape(shape)

    @cached_property
    def has_one_law(self) -> bool:
        """Whether θ gives the law, so that no position averages over nodes by itself."""
        return not any(each.averaged and each.values.size > 1 for each in self.learnt.values())

    @cached_property
    def is_learnt_freely(self) -> bool:
        """Whether the law was learnt freely, and so yields to a measurement far outside it."""
        return bool(self.learnt) and is_free(self.learnt[self.noise_law[0]].prior)

    @cached_property
    def _typical(self) -> dict[str, Real]:
        """The known values, and the heaviest node's."""
        return self.known | {name: each.values[0] for name, each in self.learnt.items()}


def is_free(prior: object) -> bool:
    """Whether the user has left a parameter to range over a continuum."""
    return prior is UNKNOWN or isinstance(prior, Continuous)


def named_law(**values: Value | None) -> dict[str, Value]:
    """A noise law's parameters if the user has named any; otherwise they wait for its data."""
    if all(value is None for value in values.values()):
        return {}
    return {name: UNKNOWN if value is None else value for name, value in values.items()}
