"""A function that returns a frozen scipy distribution, replayed without freezing one.

scipy takes a quarter of a millisecond to freeze a distribution, far longer than to evaluate it.
A recording holds the function's globals and closure as they were, so it serves one call of cmix.
"""

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import wraps
from types import SimpleNamespace
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from cmix._priors.scipy_laws import ScipyLaw
from cmix._typing import Array

P = ParamSpec("P")
T = TypeVar("T")
Channel = Callable[[Any, Any], Any]
Recording = Callable[[Array, Any, Mapping[str, Any]], Array]  # of y, x and the parameters

_kept: ContextVar[dict[Any, tuple[Channel, Recording | None]]] = ContextVar("recordings")


def keeps_recordings(function: Callable[P, T]) -> Callable[P, T]:
    """Within each call of `function`, a channel is recorded only once."""

    @wraps(function)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> T:
        token = _kept.set(_kept.get({}))
        try:
            return function(*args, **kwargs)
        finally:
            _kept.reset(token)

    return scoped


class _Term(NDArrayOperatorsMixin):
    """Stands for an array, and notes the ufuncs applied to it. Any other use is a TypeError."""

    def __init__(self, compute: Callable[[Any, Mapping[str, Any]], Any]) -> None:
        self.compute = compute

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.nout > 1:
            return NotImplemented
        return _Term(lambda x, p: ufunc(*(_value(term, x, p) for term in inputs)))

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("its value is not known yet")

    __bool__ = __array__


def _value(term: Any, x: Any, p: Mapping[str, Any]) -> Any:
    return term.compute(x, p) if isinstance(term, _Term) else term


def recorded(channel: Channel, names: Iterable[str]) -> Recording | None:
    """The log-density of y under `channel(x, p)`, if that only does arithmetic on x and p."""
    kept, key = _kept.get({}), (id(channel), *names)
    if key not in kept:
        kept[key] = channel, _record(channel, names)  # the channel too, so that its id stays taken
    return kept[key][1]


def _record(channel: Channel, names: Iterable[str]) -> Recording | None:
    terms = {name: _Term(lambda _, p, name=name: p[name]) for name in names}  # type: ignore[misc]
    try:
        law = channel(_Term(lambda x, _: x), SimpleNamespace(**terms))
        method = ScipyLaw(law).unfrozen_log_density()
        arguments, keywords = law.args, law.kwds
    except Exception:  # the channel has run on numbers, so only the stand-ins can be at fault
        return None

    def log_density(y: Array, x: Any, p: Mapping[str, Any]) -> Array:
        named = {name: _value(term, x, p) for name, term in keywords.items()}
        return method(y, *(_value(term, x, p) for term in arguments), **named)

    return log_density
