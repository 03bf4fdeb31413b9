"""Rivals in a family whose readings show only the sum of two parameters.

For multiples of two units, they are at the nearest fraction to the units' ratio among the members
that hold all but 10⁻¹² of each prior.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from cmix._inference.members import DROPPED_MASS
from cmix._priors import Choice, Continuous, Discrete, Multiples, typical_value
from cmix._priors.discrete import Lattice
from cmix._typing import Array
from cmix.diagnostics.members import leading, listable
from cmix.diagnostics.separation import Pair

_ROUNDING = 1e-15
_SIMPLE = 10**10  # every float is within rounding of some p/q, but seldom with p·q under this


def closest_sums(priors: dict[str, Any]) -> tuple[Pair, bool, str]:
    """Two members whose sums are nearest, whether the sums are equal, and a sentence on why."""
    names = sorted(priors, key=lambda name: _richness(priors[name]))
    poor, rich = (priors[name] for name in names)
    note = ""
    if isinstance(rich, Continuous):
        low, high = _near_values(poor, rich)
        gap, width = high - low, rich.high - rich.low
        start = max(min(typical_value(rich), rich.high - gap - (width - gap) / 2), rich.low)
        start = typical_value(rich) if rich.high == math.inf else start
        values = (high, start), (low, min(start + gap, rich.high))
    elif not listable(poor):
        steps, other_steps, note = _nearest_fraction(poor, rich, names)
        first, other = typical_value(poor), typical_value(rich)
        values = (first + steps * poor.unit, other), (first, other + other_steps * rich.unit)
    else:
        values = _nearest_on_lists(poor, rich)
    one, two = ({name: value[names.index(name)] for name in priors} for value in values)
    return (one, two), math.isclose(*map(sum, values), rel_tol=_ROUNDING), note


def _richness(prior: object) -> tuple[bool, float]:
    return isinstance(prior, Continuous), getattr(prior, "size", math.inf)


def _near_values(prior: Continuous | Discrete, other: Continuous) -> tuple[float, float]:
    """The two nearest values of a discrete prior; or two near values of a continuous one."""
    if isinstance(prior, Continuous):
        low, high = prior.ppf(np.array([0.5, 0.75]))
        return low, min(high, low + np.ptp(other.ppf(np.array([0.25, 0.75]))))
    values = _values(prior)
    index = np.diff(values).argmin()
    return values[index], values[index + 1]


def _values(prior: Discrete) -> Array:
    return np.unique(leading({"": prior}, 8)[""])


def _nearest_on_lists(poor: Discrete, rich: Any) -> Any:
    """Where one prior is finite: sorts the sums, or their remainders if the other is a lattice."""
    values = _values(poor)
    if listable(rich):
        both = leading({"poor": Choice(values), "rich": Choice(_values(rich))}, 1)
        grid = np.stack(list(both.values()), axis=-1)
        grid = grid[np.argsort(grid.sum(axis=1), kind="stable")]
        index = np.diff(grid.sum(axis=1)).argmin()
        return grid[index], grid[index + 1]
    values = values[np.argsort(values % rich.unit)]
    differences = values - np.roll(values, 1)
    steps = np.round(differences / rich.unit)
    index = np.abs(differences - steps * rich.unit).argmin()
    low, high = sorted([values[index], values[index - 1]])
    start = typical_value(rich)
    return (high, start), (low, start + abs(steps[index]) * rich.unit)


def _nearest_fraction(first: Lattice, second: Lattice, names: list[str]) -> tuple[int, int, str]:
    """Whole q and p with q·(first unit) nearest to p·(second unit), and a sentence on the ratio."""
    ratio = Fraction(first.unit) / Fraction(second.unit)
    said = f"The ratio of the units of {names[0]} and {names[1]}, {float(ratio):.10g},"
    best = None
    for p, q in _convergents(ratio):
        if p * q <= _SIMPLE and abs(Fraction(p, q) / ratio - 1) <= _ROUNDING / 2:
            return q, p, f"{said} is the fraction {p}/{q}, up to rounding."
        if best is None or (q < _reach(first) and p < _reach(second)):
            best = p, q
    assert best is not None
    p, q = best
    note = (
        f"{said} is no simple fraction. The nearest that the priors make plausible is {p}/{q}, "
        f"which is off by {float(abs(Fraction(p, q) / ratio - 1)):.2g} of it."
    )
    return q, p, note


def _convergents(ratio: Fraction) -> Iterator[tuple[int, int]]:
    """The continued fraction's p/q: each has a smaller |q·ratio − p| than any simpler fraction."""
    (p, q), (earlier_p, earlier_q) = (1, 0), (0, 1)
    rest, divisor = ratio.as_integer_ratio()
    while divisor:
        (whole, divisor), rest = divmod(rest, divisor), divisor
        p, q, earlier_p, earlier_q = whole * p + earlier_p, whole * q + earlier_q, p, q
        if p:
            yield p, q


def _reach(prior: Any) -> float:
    """How many steps along an infinite lattice hold all but a negligible part of its prior."""
    if isinstance(prior, Multiples):
        return math.log(DROPPED_MASS) / prior.log_ratio
    return float(prior.law.ppf(1 - DROPPED_MASS) - typical_value(prior))
