"""Things that wait until they are first used."""

import importlib
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from cmix._typing import Array

T = TypeVar("T")


class _ScipySpecial:
    def __getattr__(self, name: str) -> Callable[..., Array]:
        return getattr(importlib.import_module("scipy.special"), name)


scipy_special = _ScipySpecial()  # keeps `import cmix` light


class once(Generic[T]):
    """`functools.cached_property` without its lock, which on Python 3.11 all instances share."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self.compute.__name__] = self.compute(instance)
        return value
