"""Names for the parts of a study, which are the same in every process and tell studies apart."""

import dis
import hashlib
import numbers
from collections.abc import Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from cmix.families.base import Family
from cmix.losses import Loss
from cmix.priors import Prior, Unknown


def identify(label: str, value: Any) -> str:
    """A label for people, and a digest of what it leaves out, such as arrays and code."""
    return f"{label} #{hashlib.sha256(repr(_contents(value, ())).encode()).hexdigest()[:12]}"


def _contents(value: Any, outer: tuple[int, ...]) -> Any:
    """Nested lists of strings and numbers. Objects of unknown kinds count by their type."""
    if id(value) in outer:
        return None
    inside = partial(_contents, outer=(*outer, id(value)))
    match value:
        case None | str() | bytes() | Unknown():
            return value
        case numbers.Real():
            return float(value)
        case np.ndarray() if value.dtype.kind in "biuf":
            return value.shape, hashlib.sha256(value.astype("<f8").tobytes()).hexdigest()
        case list() | tuple():
            return [inside(entry) for entry in value]
        case frozenset():
            return sorted(repr(inside(entry)) for entry in value)
        case Mapping():
            return sorted(repr(inside(item)) for item in value.items())
        case Family():
            return type(value).__name__, inside(value._arguments())
        case Prior():
            return type(value).__name__, inside(value._identity())
        case partial():
            return inside([value.func, value.args, value.keywords])
        case MethodType():
            return inside([value.__func__, _public(value.__self__)])
        case FunctionType():
            return inside([value.__code__, value.__defaults__, value.__kwdefaults__, _used(value)])
        case CodeType():
            return value.co_code, value.co_names, inside(value.co_consts)
        case type():
            return value.__name__
    name = getattr(value, "__name__", type(value).__name__)
    return name, inside(_public(value)) if isinstance(value, Loss) or callable(value) else None


def _public(value: Any) -> dict[str, Any]:
    return {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}


def _used(function: FunctionType) -> dict[str, Any]:
    """The outer variables that a function reads, without those in which it may keep a count."""
    code = function.__code__
    used = {name: function.__globals__.get(name) for name in code.co_names}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        used[name] = cell.cell_contents
    steps = list(dis.get_instructions(code))
    rebound = {step.argval for step in steps if step.opname in ("STORE_DEREF", "STORE_GLOBAL")}
    fills = "append" in code.co_names or any(step.opname == "STORE_SUBSCR" for step in steps)
    return {
        # Another module's function counts by its name, or all of NumPy would be read.
        name: value.__qualname__
        if isinstance(value, FunctionType) and value.__module__ != function.__module__
        else value
        for name, value in used.items()
        if not (value is None or name in rebound or (fills and isinstance(value, list | dict)))
    }
