"""SciPy's laws as the public calls that make them.

SciPy's own pickles hold its private state, and bring `stats.Normal(mu=…)` back as N(0, 1).
"""

import gc
import importlib
import operator
import pickle
import sys
from collections.abc import Callable, Iterable
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cmix._typing import ScipyObject

T = TypeVar("T")

_STEPS: dict[str, Callable[..., ScipyObject]] = {
    "abs": abs,
    "add": operator.add,
    "call": operator.call,
    "divide": operator.truediv,
    "multiply": operator.mul,
    "own": lambda law: mended(law),
    "power": operator.pow,
    "unfrozen": lambda name: getattr(_stats(), name),
}
_SETTINGS = ("tol", "validation_policy", "cache_policy")


def _stats() -> ModuleType:
    return importlib.import_module("scipy.stats")


def _kinds(value: object) -> set[str]:
    """The names of SciPy's classes of which `value` is an instance."""
    bases = type(value).__mro__
    return {kind.__name__ for kind in bases if kind.__module__.startswith("scipy.stats")}


def is_law(value: object) -> bool:
    """Whether it is one of SciPy's laws that cmix takes, or a user's subclass of one."""
    return bool(_kinds(value)) and (hasattr(value, "support") or hasattr(value, "alpha"))


def called(
    function: str, arguments: tuple[object, ...], keywords: dict[str, object]
) -> ScipyObject:
    """The result of a `Call`."""
    return (_STEPS.get(function) or getattr(_stats(), function))(*arguments, **keywords)


class Call(NamedTuple):
    """A function of `scipy.stats` or of `_STEPS`, and its arguments, which may be laws or calls."""

    function: str
    arguments: tuple[object, ...] = ()
    keywords: dict[str, object] = {}

    @staticmethod
    def of(law: ScipyObject) -> "Call":
        kinds = _kinds(law)
        if "dirichlet_frozen" in kinds:
            return Call("dirichlet", (law.alpha,))
        if "Mixture" in kinds:
            return Call("Mixture", (law.components,), {"weights": law.weights})
        if "TransformedDistribution" in kinds:
            return _transformed(law)
        if hasattr(law, "icdf"):
            return _new_style(law)
        if "rv_frozen" not in kinds:
            return _unfrozen(law)
        if (call := _unfrozen(law.dist)).function == "own":
            return Call("own", (_AsItIs(law),))
        if call.function == "unfrozen":
            return Call(law.dist.name, law.args, law.kwds)
        return Call("call", (call, *law.args), law.kwds)


class _AsItIs(NamedTuple):
    """Hides a law from `portable`, so that it is pickled in its own way."""

    law: object

    def __reduce__(self) -> tuple[object, ...]:
        return operator.getitem, ([self.law], 0)


def _unfrozen(law: ScipyObject) -> Call:
    kind = type(law)
    named: ScipyObject = getattr(_stats(), str(law.name), law)
    if kind.__module__.startswith("scipy."):
        if hasattr(law, "xk"):
            return Call("rv_discrete", (), {"values": (law.xk, law.pk), "name": law.name})
        if hasattr(law, "_histogram"):
            keywords = {"density": bool(law._density is not False), "name": law.name}
            return Call("rv_histogram", (tuple(map(np.asarray, law._histogram)),), keywords)
        # levy_stable keeps its parameterization in an attribute, which no call can set.
        usual = (
            hasattr(_stats(), str(law.name))
            and kind is type(named)
            and (law.a, law.b) == (named.a, named.b)
        )
        if usual and not hasattr(law, "parameterization"):
            return Call("unfrozen", (law.name,))
    return Call("own", (_AsItIs(law),))


def _new_style(law: ScipyObject) -> Call:
    kind = type(law)
    keywords = law._original_parameters | {
        name: value
        for name in _SETTINGS
        if isinstance(value := getattr(law, name), str | float | np.floating)
    }
    if not kind.__module__.startswith("scipy."):
        return Call("call", (kind,), keywords)
    name = "Normal" if kind.__name__ == "StandardNormal" else kind.__name__
    if hasattr(_stats(), name):
        return Call(name, (), keywords)
    # A class from make_distribution has the bound methods of what it was made from.
    made_from = [each.__self__ for each in vars(kind).values() if isinstance(each, MethodType)]
    if not made_from:
        raise _unstorable(law)
    source = made_from[0] if is_law(made_from[0]) else Call("own", (made_from[0],))
    return Call("call", (Call("make_distribution", (source,)),), keywords)


def _transformed(law: ScipyObject) -> Call:
    inner, given = law._dist, law._original_parameters
    match type(law).__name__:
        case "TruncatedDistribution":
            return Call("truncate", (inner, given["lb"], given["ub"]))
        case "OrderStatisticDistribution":
            return Call("order_statistic", (inner,), {"r": given["r"], "n": given["n"]})
        case "FoldedDistribution":
            return Call("abs", (inner,))
        case "ShiftedScaledDistribution":
            scaled = Call("multiply", (inner, given["scale"])) if "scale" in given else inner
            return Call("add", (scaled, given["loc"])) if "loc" in given else scaled
        case "MonotonicTransformedDistribution" if law._g in (np.exp, np.log):
            return Call(law._g.__name__, (inner,))
        case "MonotonicTransformedDistribution":
            # An operator leaves its name in a lambda's, and its operand in that lambda's closure.
            path = getattr(law._g, "__qualname__", "").split(".")
            if "__rtruediv__" in path:
                return Call("divide", (1, inner))
            if "__rpow__" in path or "__pow__" in path:
                other = law._g.__closure__[0].cell_contents
                if "__rpow__" in path:
                    return Call("power", (other, inner))
                return Call("power", (inner if other % 2 else inner._dist, other))
    raise _unstorable(law)


def _unstorable(law: object) -> pickle.PicklingError:
    return pickle.PicklingError(
        f"the SciPy law {law!r} cannot be stored, since no call that cmix knows makes it; write "
        "it as a subclass of scipy.stats.rv_continuous"
    )


def mended(value: T) -> T:
    """`value`, just unpickled, after a repair of the new-style laws that SciPy's own pickles spoil.

    Those are the laws inside a user's objects and closures, and in files of format 0.
    """
    if "scipy.stats" not in sys.modules:
        return value
    seen, waiting = {}, [value]
    while waiting:
        if id(each := waiting.pop()) in seen:
            continue
        seen[id(each)] = each
        if "ContinuousDistribution" in (kinds := _kinds(each)) or "DiscreteDistribution" in kinds:
            _mend(each)
        waiting += _parts(each)
    return value


def _mend(law: ScipyObject) -> None:
    if "TransformedDistribution" in _kinds(law):
        _mend(law._dist)  # first, since a truncation's mass is worked out from it
    spoilt = type(law).__name__ == "StandardNormal" and "mu" in law._original_parameters
    if spoilt:
        law.__class__ = _stats().Normal
    # A class gains its parameters' properties only when an instance is first set up.
    if spoilt or not all(hasattr(type(law), name) for name in law._parameters):
        law._update_parameters()


def _parts(value: object) -> Iterable[Any]:
    """What a pickle holds of an object. Of functions and classes it may hold only their names."""
    match value:
        case None | str() | float() | int() | np.ndarray() | np.generic() | ModuleType():
            return ()
        case dict():
            return value.values()
        case list() | tuple() | set() | frozenset():
            return value
        case partial():
            return value.func, value.args, value.keywords
        case MethodType():
            return value.__self__, value.__func__
        case type() | FunctionType() if _has_a_name(value):
            return ()
        case type():
            return *vars(value).values(), *value.__bases__
        case FunctionType():
            used = map(value.__globals__.get, names_in(value.__code__))
            defaults = value.__defaults__, value.__kwdefaults__
            return *gc.get_referents(*value.__closure__ or ()), *used, *defaults
    return type(value), *getattr(value, "__dict__", {}).values()


def _has_a_name(value: type | FunctionType) -> bool:
    return getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value


def names_in(code: CodeType) -> list[str]:
    """The global names and attributes that some code mentions."""
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in names_in(each))]
