"""Whether two sets of runs are of one estimator, which a study's description cannot always say."""

import io
import pickle
import sys
from collections.abc import Mapping
from types import FunctionType, NotImplementedType
from typing import NamedTuple

import numpy as np

from cmix._studies.moments import Moments

_LIBRARIES = {"cmix", "numpy", "scipy", *sys.stdlib_module_names} - {"builtins"}
_REAL_MODELS = ("Exponential", "Gamma", "Normal", "Pareto")


class Reference(NamedTuple):
    """A few runs on a seed that all studies share, and the `tol` that they were computed to.

    The moments are NaN if those runs cannot be repeated.
    """

    moments: Moments
    tol: float


def agree(first: Moments, second: Moments, tol: float) -> bool:
    """Whether the same draws gave the same values, but for errors of `tol` in each estimate.

    An error of `tol` standard deviations moves a regret r over a loss L by up to 2·tol·√(r·L).
    """
    with np.errstate(invalid="ignore"):
        regret = np.fmin(first.magnitude, second.magnitude)
        loss = regret + np.nan_to_num(abs(first.envelope))
        allowed = np.nan_to_num(4 * tol * (np.sqrt(regret * loss) + tol * loss), posinf=0)
        return first.runs == second.runs and not (
            (abs(first.mean - second.mean) > allowed).any()
            or (abs(first.magnitude - second.magnitude) > allowed).any()
            or (abs(first.envelope - second.envelope) > 4 * tol * loss).any()
        )


def rests_on_old_defaults(description: Mapping[str, str]) -> bool:
    """Whether this description meant another estimator in 0.1.0, whose runs have no reference."""
    code, real = description.get("code", ""), description.get("model", "").startswith(_REAL_MODELS)
    had_a_unit = code.startswith(("Prequential", "TwoPart")) and "x0" not in code
    return "UNKNOWN" in description.get("family", "") or (real and had_a_unit)


class _Scan(pickle.Pickler):
    def reducer_override(self, value: object) -> NotImplementedType:
        if isinstance(value, type | FunctionType):
            home = str(value.__module__).partition(".")[0]
            if home not in _LIBRARIES and not (home == "builtins" and isinstance(value, type)):
                raise pickle.PicklingError
        return NotImplemented


def runs_users_code(block: object) -> bool:
    """Whether it holds any class or function that is not of cmix, NumPy, SciPy or Python."""
    try:
        _Scan(io.BytesIO(), 5, buffer_callback=lambda _: False).dump(block)
    except Exception:  # whatever cannot be pickled is a user's too
        return True
    return False
