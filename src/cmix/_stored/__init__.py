"""What a pickle holds of cmix: the function `restore`, and a numbered record for each object.

docs/stored-data.md lists the records. Their names and fields never change within a format.
"""

import importlib
import pickle
from collections.abc import Callable
from functools import cache
from operator import attrgetter, is_
from typing import Any, Self, SupportsIndex, TypeAlias

import numpy as np

from cmix._stored.laws import Call, is_law, mended

FORMAT = 1

Fields: TypeAlias = dict[str, Any]
Reduced: TypeAlias = tuple[object, ...]  # what `__reduce__` returns

_PLAIN = {type(None), bool, int, float, str, np.ndarray, np.float64}
_PUBLIC_PACKAGES = ("channels", "codes", "diagnostics", "regret", "sources")
# Where to find what makes each record whose name is not public. Update it when code moves.
_MAKERS = {
    "Beta": "_priors.continuous:Beta",
    "BetaPrime": "_priors.continuous:BetaPrime",
    "Cauchy": "_priors.continuous:Cauchy",
    "Curve": "_studies.curve:Curve",
    "Dirichlet": "_priors.simplex:Dirichlet",
    "FiniteFunction": "families.finite:FiniteFunction",
    "Flipping": "families.flipping:Flipping",
    "HalfCauchy": "_priors.continuous:HalfCauchy",
    "HalvingAfterZero": "families.flipping:HalvingAfterZero",
    "Learnt": "channels._noise_law:Learnt",
    "LogNormal": "_priors.continuous:LogNormal",
    "LogitLogistic": "_priors.continuous:LogitLogistic",
    "Ordered": "families.ordered:Ordered",
    "ParameterPosterior": "_fit.parameters:ParameterPosterior",
    "Regression": "_regression.family:Regression",
    "ScipyContinuous": "_priors.continuous:ScipyContinuous",
    "ScipyDiscrete": "_priors.discrete:ScipyDiscrete",
    "ScipyLaw": "_priors.scipy_laws:ScipyLaw",
    "Switching": "_priors.switching:Switching",
    "Truncated": "_priors.continuous:Truncated",
    "Unknown": "_priors:unknown",
    "scipy": "_stored.laws:called",
}


def restore(version: int, name: str, fields: Fields) -> object:
    """The object of a record. Stored files name this function, so it must never move."""
    make: Any = maker(name) if version <= FORMAT else None
    if make is None:
        raise pickle.UnpicklingError(
            f"this {name} was stored by a newer cmix, in format {version}, and cmix "
            f"{importlib.import_module('cmix').__version__} cannot read it; upgrade cmix"
        )
    if name == "Posterior":
        make = importlib.import_module("cmix._fit.restoring").restored_posterior
    return make._restored(fields) if hasattr(make, "_restored") else make(**fields)


def record(name: str, /, **fields: object) -> Reduced:
    """What `__reduce__` returns to store a record."""
    return restore, (FORMAT, name, fields)


@cache
def maker(name: str) -> Callable[..., object] | None:
    """The class or function that makes the records of this name, if there is one."""
    module, _, attribute = _MAKERS.get(name, "").partition(":")
    if module:
        return getattr(importlib.import_module(f"cmix.{module}"), attribute)
    try:
        return attrgetter(name)(importlib.import_module("cmix"))
    except AttributeError:
        return None


def name_of(kind: type) -> str | None:
    """The name of a class's records. A user's class has none, nor has one that is never stored."""
    root, package, *_ = *kind.__module__.split("."), ""
    name = f"{package}.{kind.__name__}" if package in _PUBLIC_PACKAGES else kind.__name__
    return name if root == "cmix" and maker(name) is kind else None


def portable(value: Any) -> Any:
    """`value`, with each of SciPy's laws in it replaced by what unpickles as that law."""
    if type(value) in _PLAIN:
        return value
    if type(value) in (dict, list, tuple):
        old = value.values() if type(value) is dict else value
        new = list(map(portable, old))
        if all(map(is_, old, new)):
            return value  # so that what shares it still does
        return dict(zip(value, new, strict=True)) if type(value) is dict else type(value)(new)
    return _Portable(value) if is_law(value) or isinstance(value, Call) else value


class _Portable:
    def __init__(self, law: object) -> None:
        self.law = law

    def __reduce__(self) -> Reduced:
        call = self.law if isinstance(self.law, Call) else Call.of(self.law)
        return record("scipy", **portable(call._asdict()))

    def __deepcopy__(self, memo: dict[int, object]) -> object:
        return self.law  # cmix never changes a law, and one that cannot be stored can be shared


class Stored:
    """A value that is stored as the keywords of the call that makes it.

    A user's subclass is pickled as any object is.
    """

    def _fields(self) -> Fields:
        """By default the attributes that have the names of the constructor's arguments."""
        code = getattr(type(self).__init__, "__code__", None)
        names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount] if code else ()
        return {name: getattr(self, name) for name in names}

    @classmethod
    def _restored(cls, fields: Fields) -> Self:
        return cls(**mended(fields))

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | Reduced:
        if (name := name_of(type(self))) is None:
            return super().__reduce_ex__(protocol)
        return record(name, **portable(self._fields()))

    def __setstate__(self, state: Fields) -> None:
        vars(self).update(mended(state))

    def __copy__(self) -> Self:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        return copy
