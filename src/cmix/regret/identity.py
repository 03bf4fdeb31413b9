"""Names for the parts of a study, which are the same in every process and tell studies apart."""

import dis
import hashlib
import numbers
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from cmix._fit.fitted import Fit
from cmix._priors import Prior, Unknown
from cmix._stored.laws import names_in
from cmix.families.base import Family

_FORMULAS = ("log_likelihood", "conditional", "draw")


def identify(label: str, value: object) -> str:
    """A label for people, and a digest of what it leaves out, such as arrays and code."""
    return f"{label} #{hashlib.sha256(repr(_contents(value)).encode()).hexdigest()[:12]}"


def _contents(
    value: Any, outer: tuple[int, ...] = (), named: Collection[str] | None = ()
) -> object:
    """Nested lists of strings and numbers.

    An object counts by its public attributes, and by those that the code reading it has `named`.
    That is None inside an object, where others count by type, or a logger would lead everywhere.
    """
    if id(value) in outer:
        return None
    inside = partial(_contents, outer=(*outer, id(value)), named=named)
    match value:
        case None | str() | bytes() | Unknown():
            return value
        case numbers.Real():
            return float(value)
        case np.ndarray() if value.dtype.kind in "biuf":
            return value.shape, hashlib.sha256(value.astype("<f8").tobytes()).hexdigest()
        case list() | tuple():
            return [inside(entry) for entry in value]
        case set() | frozenset():
            return sorted(repr(inside(entry)) for entry in value)
        case Mapping():
            return sorted(repr(inside(item)) for item in value.items())
        case Family():
            formulas = [_own_method(value, name) for name in _FORMULAS]
            return type(value).__name__, inside([value._arguments(), *formulas])
        case Prior():
            return type(value).__name__, inside(value._identity())
        case Fit():
            return inside([value.family, value.members, value.weights])
        case partial():
            return inside([value.func, value.args, value.keywords])
        case MethodType():
            names = names_in(value.__code__) if hasattr(value, "__code__") else ()
            return inside([_in_brief(value.__func__), value.__self__], named=names)
        case FunctionType():
            parts = [value.__code__, value.__defaults__, value.__kwdefaults__, _used(value)]
            return inside(parts, named=names_in(value.__code__))
        case CodeType():
            return value.co_code, value.co_names, inside(value.co_consts)
        case type() | ModuleType():
            return value.__name__
    if hasattr(type(value), "to_numpy"):
        return inside(value.to_numpy())
    name, call = getattr(value, "__name__", type(value).__name__), _own_method(value, "__call__")
    if named is None and not callable(value):
        return name
    named = {*(named or ()), *(names_in(call.__code__) if call else ())}
    state = getattr(value, "__dict__", {}).items()
    kept = {key: entry for key, entry in state if key in named or not key.startswith("_")}
    return name, inside([call, kept], named=None)


def _own_method(value: object, name: str) -> FunctionType | None:
    """A method that a user wrote in Python."""
    method = _in_brief(getattr(type(value), name, None))
    return method if isinstance(method, FunctionType) else None


def _in_brief(function: object) -> object:
    """cmix's own functions count by their names, so that a checkpoint outlives an upgrade."""
    if isinstance(function, FunctionType) and str(function.__module__).startswith("cmix."):
        return function.__name__
    return function


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    """The instructions of some code, and of the functions and comprehensions within it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _steps(constant)


def _used(function: FunctionType) -> dict[str, object]:
    """The outer variables that a function reads, without those in which it may keep a count."""
    code = function.__code__
    steps = list(_steps(code))
    read = [step.argval for step in steps if step.opname == "LOAD_GLOBAL"]
    used = {name: function.__globals__.get(name) for name in read}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        used[name] = cell.cell_contents
    rebound = {step.argval for step in steps if step.opname in ("STORE_DEREF", "STORE_GLOBAL")}
    for place, step in enumerate(steps):
        later = steps[place + 1 : place + 3]
        loaded = used.get(step.argval) if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") else None
        # name.append(…), name[key] = … or name[key] += …
        if isinstance(loaded, list | dict | set) and (
            later[0].argval in ("append", "add") or later[-1].opname in ("STORE_SUBSCR", "COPY")
        ):
            rebound.add(step.argval)
    return {
        # Another module's function counts by its name, or all of NumPy would be read.
        name: value.__qualname__
        if isinstance(value, FunctionType) and value.__module__ != function.__module__
        else value
        for name, value in used.items()
        if value is not None and name not in rebound
    }
