"""What a user may say about a parameter, and its translation into a prior."""

import enum
import math
import numbers
from typing import Any

import numpy as np

from cmix._priors.base import Prior
from cmix._priors.continuous import Continuous, ScipyContinuous
from cmix._priors.discrete import Choice, Discrete, Multiples, ScipyDiscrete
from cmix._priors.scipy_laws import ScipyLaw, is_distribution
from cmix._stored import Reduced, record
from cmix._typing import Foreign, ScipyObject
from cmix.domains import Domain

__all__ = ["UNKNOWN", "Choice", "Continuous", "Discrete", "Multiples", "Prior"]


class Unknown(enum.Enum):
    """The type of `UNKNOWN`, which asks for a family's weak default prior."""

    UNKNOWN = enum.auto()

    def __repr__(self) -> str:
        return "UNKNOWN"

    def __reduce_ex__(self, protocol: object) -> Reduced:
        return record("Unknown")


UNKNOWN = Unknown.UNKNOWN


def unknown() -> Unknown:
    """What its stored record makes."""
    return UNKNOWN


def interpret(name: str, value: Foreign) -> float | Prior | Unknown:
    """The number, prior or UNKNOWN that a user means by `value`."""
    if isinstance(value, Prior | Unknown):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if isinstance(value, numbers.Real):
        exact = isinstance(value, numbers.Integral) and abs(int(value)) <= 2**53
        return int(float(value)) if exact else float(value)
    if is_distribution(value):
        return _from_scipy(name, value)
    mend = "; for one of several values write cmix.Choice(values)" if np.ndim(value) else ""
    if mend and name == "noise":
        mend += ", and give each reading's own error to fit or denoise as se="
    raise TypeError(
        f"{name} must be a number, cmix.Choice, cmix.Multiples, a scipy.stats distribution or "
        f"cmix.UNKNOWN, not {value!r}{mend}"
    )


def _from_scipy(name: str, distribution: ScipyObject) -> Prior:
    try:
        low, high = distribution.support()
    except TypeError:
        raise TypeError(
            f"{name} is a scipy distribution without its parameters; call it, as in stats.gamma(2)"
        ) from None
    if np.ndim(low) or np.isnan(low) or np.isnan(high):
        raise ValueError(
            f"{name} is a scipy distribution with invalid or array parameters; "
            "give each one valid number"
        )
    table: ScipyObject = getattr(distribution, "dist", distribution)
    if hasattr(table, "xk"):
        return Choice(table.xk + (low - table.xk.min()), table.pk)
    law = ScipyLaw(distribution)
    return ScipyDiscrete(law) if law.discrete else ScipyContinuous(law)


def checked_prior(name: str, value: object, domain: Domain) -> float | Prior | Unknown:
    """Interprets `value`, and refuses it if it reaches outside the parameter's domain."""
    value = interpret(name, value)
    if isinstance(value, Unknown):
        return value
    if not isinstance(value, Prior):
        if value != value or domain.excludes(np.float64(value)):
            raise ValueError(f"{name} must be {domain.noun}, not {value!r}")
        return value
    if isinstance(value, Choice) and value.values.ndim > 1:
        raise ValueError(f"{name} is one number, so give cmix.Choice a flat list of values")
    if isinstance(value, Discrete):
        ends = np.clip([value.low, value.high], -(2.0**1000), 2.0**1000)
        fits = not (domain.excludes(ends).any() or domain.excludes(value.window(2).values).any())
    else:
        fits = domain.holds_law(value.low, value.high)
    if not fits:
        raise ValueError(
            f"{name} must be {domain.noun}, but its prior {value!r} reaches from {value.low} to "
            f"{value.high}; give a prior that stays inside"
        )
    return value


def allowed_value(name: str, value: object, current: float | Prior | Unknown) -> float:
    """The point of the `current` prior's support that the number `value` stands for."""
    number = interpret(name, value)
    if isinstance(number, Prior | Unknown):
        raise TypeError(f"given() fixes {name} at a number, not at {value!r}")
    if current is UNKNOWN:
        return number
    prior = current if isinstance(current, Prior) else Choice([current])
    if math.isfinite(number) and (snapped := prior.snap(number)) is not None:
        return snapped
    mend = f"give a value from {prior.low} to {prior.high}"
    if isinstance(prior, Discrete) and math.isfinite(number):
        nearest = " or ".join(map(repr, np.unique(prior.neighbours(number)).tolist()))
        mend = f"the nearest that it allows is {nearest}"
    raise ValueError(f"{name}={value!r} is outside the support of {current!r}; {mend}")


def typical_value(prior: Any) -> float:
    """A number that a parameter with this prior, or this known value, can take."""
    if isinstance(prior, Discrete):
        return prior.window(1).values[0].item()
    return prior.middle()[0] if isinstance(prior, Continuous) else prior
