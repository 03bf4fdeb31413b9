"""What families, sources and channels share: named parameters, each with a value or a prior."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self, SupportsFloat, TypeAlias

import numpy as np

from cmix._priors import UNKNOWN, Prior, Unknown, allowed_value, checked_prior
from cmix._stored.parametrised import StoredLaws
from cmix.domains import Column, Domain


class Distribution(Protocol):
    """A distribution of scipy.stats, frozen or new-style."""

    def support(self) -> object: ...


Value: TypeAlias = SupportsFloat | Prior | Unknown | Distribution  # of a parameter


class Parametrised(StoredLaws):
    """An immutable set of laws.

    Attributes:
        parameters: Each parameter's name and domain.
        priors: The priors of the parameters that are not known.
        known: The values of the others.
    """

    parameters: Mapping[str, Domain]
    settings: tuple[str, ...] = ()  # the attributes, beyond parameters, that define it

    priors: dict[str, Any]
    known: dict[str, Any]
    _values: dict[str, Any]
    _parts: dict[str, Mapping[str, Any]]
    _rests_on: ClassVar[Mapping[str, tuple[str, ...]]] = {}  # optional methods, and their formulas

    def __init__(self, /, **values: object) -> None:
        if not _maps_to(getattr(self, "parameters", None), Domain):
            raise TypeError(
                f"{type(self).__name__}.parameters must map each name to a domain from "
                'cmix.domains, as in {"rate": POSITIVE}'
            )
        self._check_names(values)
        self._assign({name: values.get(name, UNKNOWN) for name in self.parameters})

    def __init_subclass__(cls) -> None:
        """Drops each inherited method that was written for formulas that a user has replaced."""
        order = cls.mro()
        own = [not base.__module__.startswith("cmix.") for base in order]
        for name, formulas in cls._rests_on.items():
            first, *_, last = 2 * [k for k, base in enumerate(order) if name in vars(base)]
            if any(own[k] and vars(order[k]).keys() & formulas for k in range(first)):
                setattr(cls, name, vars(order[last])[name])

    def coordinates(self, name: str, value: object) -> Mapping[str, object]:
        """The real numbers or priors that stand for a parameter: itself, unless it is a vector."""
        return {name: checked_prior(name, value, self.parameters[name])}

    def given(self, /, **values: object) -> Self:
        """The same with some parameters fixed, each at a value that its prior allows."""
        self._check_names(values)
        return self._with({name: self._allowed(name, value) for name, value in values.items()})

    @cached_property
    def free(self) -> tuple[str, ...]:
        """The parameters that are not known."""
        return tuple(name for name, part in self._parts.items() if part.keys() & self.priors.keys())

    @cached_property
    def unknown(self) -> tuple[str, ...]:
        """The parameters that are UNKNOWN."""
        return tuple(name for name, value in self._values.items() if value is UNKNOWN)

    def _assign(self, values: Mapping[str, object]) -> None:
        state = self.__dict__
        parts = dict(state.get("_parts", {}))
        parts.update({name: self.coordinates(name, value) for name, value in values.items()})
        flat = {key: value for part in parts.values() for key, value in part.items()}
        state["priors"] = {k: v for k, v in flat.items() if not isinstance(v, int | float)}
        state["known"] = {k: np.array(v)[()] for k, v in flat.items() if k not in self.priors}
        state["_parts"], state["_values"] = parts, {**state.get("_values", {}), **values}

    def _with(self, values: Mapping[str, object]) -> Self:
        other = copy.copy(self)
        for name in list(vars(other)):
            if isinstance(getattr(type(self), name, None), cached_property):
                del vars(other)[name]
        other._assign(values)
        return other

    def _allowed(self, name: str, value: object) -> object:
        return allowed_value(name, value, self._parts[name][name])

    def _check_names(self, values: Mapping[str, object]) -> None:
        for name in values:
            if name not in self.parameters:
                raise TypeError(
                    f"{name} is no parameter of {type(self).__name__}; "
                    f"its parameters are {', '.join(self.parameters) or 'none'}"
                )

    def __getattr__(self, name: str) -> Any:
        if name in self.__dict__.get("_values", ()):
            return self._values[name]
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def __setattr__(self, name: str, value: object) -> None:
        if "_values" in self.__dict__:
            kind = type(self).__name__
            raise AttributeError(f"a {kind} cannot be changed; use given({name}=…) or make another")
        self.__dict__[name] = value

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def _arguments(self) -> dict[str, Any]:
        """The keywords of the call that makes it."""
        shown = {name: self._parts[name].get(name, value) for name, value in self._values.items()}
        settings = {name: getattr(self, name) for name in self.settings}
        return {name: value for name, value in settings.items() if value is not None} | shown

    def __repr__(self) -> str:
        arguments = (f"{name}={show(value)}" for name, value in self._arguments().items())
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Parametrised) or type(other) is not type(self):
            return NotImplemented
        mine, theirs = self._arguments(), other._arguments()
        return mine.keys() == theirs.keys() and all(
            np.array_equal(mine[name], theirs[name]) for name in mine
        )

    def __hash__(self) -> int:
        return hash((type(self), *self.known.items(), *self.priors))


def check_columns_declared(laws: Parametrised) -> None:
    """Refuses a family or a channel that does not describe its data."""
    if not (_maps_to(getattr(laws, "columns", None), Column) and "y" in laws.columns):
        raise TypeError(
            f'{type(laws).__name__}.columns must map "y", and any per-position data, to a '
            'cmix.domains.Column, as in {"y": Column(COUNTS)}'
        )


def _maps_to(declared: object, kind: type) -> bool:
    return isinstance(declared, Mapping) and all(isinstance(v, kind) for v in declared.values())


def show(value: object) -> str:
    """A value as it reads in a call; a large array is named by its shape."""
    if isinstance(value, np.ndarray):
        return repr(value.tolist()) if value.size <= 32 else f"<array of shape {value.shape}>"
    return getattr(value, "__name__", None) or repr(value)
