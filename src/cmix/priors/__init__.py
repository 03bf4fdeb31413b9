"""What a user may say about a parameter, and its translation into a prior."""

import enum
import numbers
from typing import Any

import numpy as np

from cmix.priors.base import Prior
from cmix.priors.continuous import Continuous, ScipyContinuous
from cmix.priors.discrete import Choice, Discrete, Multiples, ScipyDiscrete
from cmix.priors.scipy_laws import ScipyLaw, is_distribution

__all__ = ["UNKNOWN", "Choice", "Continuous", "Discrete", "Multiples", "Prior", "interpret"]


class Unknown(enum.Enum):
    """The type of `UNKNOWN`, which asks for a family's weak default prior."""

    UNKNOWN = enum.auto()

    def __repr__(self) -> str:
        return "UNKNOWN"


UNKNOWN = Unknown.UNKNOWN


def interpret(name: str, value: Any) -> float | Prior | Unknown:
    """The number, prior or UNKNOWN that a user means by `value`."""
    if isinstance(value, Prior | Unknown):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if is_distribution(value):
        return _from_scipy(name, value)
    mend = "; for one of several values write cmix.Choice(values)" if np.ndim(value) else ""
    raise TypeError(
        f"{name} must be a number, cmix.Choice, cmix.Multiples, a scipy.stats distribution or "
        f"cmix.UNKNOWN, not {value!r}{mend}"
    )


def _from_scipy(name: str, distribution: Any) -> Prior:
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
    table = getattr(distribution, "dist", distribution)
    if hasattr(table, "xk"):
        return Choice(table.xk + (low - table.xk.min()), table.pk)
    law = ScipyLaw(distribution)
    return ScipyDiscrete(law) if law.discrete else ScipyContinuous(law)
