"""Built-in families, sources and channels are stored as arguments, and users' as attributes."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

from cmix._lazy import once
from cmix._stored import Fields, Stored, name_of, portable
from cmix._stored.laws import mended

# Attributes that are worked out again on loading, with those that format 0 held.
_DERIVED = {"priors", "known", "_parts", "_values", "_way", "_takes_arrays"}
_DERIVED |= {"free", "unknown", "countable", "tabulates"}
_CACHES_OF_FORMAT_0 = {"_exact_se", "_simplex", "_split_tables", "_terms", "_search"}
_CACHES_OF_FORMAT_0 |= {"_can_be_silent"}
# Their constructors make their one prior, which `given` may have replaced since.
_SETTINGS_ONLY = ("Finite", "Flipping")
_OF_FORMAT_0 = {"BetaBinomial", "Custom", "FiniteFunction", "GammaPoisson", "Levels", "NormalMeans"}
_OF_FORMAT_0 |= {"PoissonBackground", *_SETTINGS_ONLY}


class StoredLaws(Stored):
    """The part of `Parametrised` that pickles use."""

    settings: tuple[str, ...]
    _values: dict[str, Any]

    def _arguments(self) -> Fields:
        raise NotImplementedError

    def _assign(self, values: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def _fields(self) -> Fields:
        return {name: self._values.get(name, value) for name, value in self._arguments().items()}

    @classmethod
    def _restored(cls, fields: Fields) -> Self:
        family = cls.__new__(cls)
        _initialise(family, cls, mended(fields))
        return family

    def __getstate__(self) -> Fields:
        kind = type(self)
        return {
            name: portable(value)
            for name, value in vars(self).items()
            if not isinstance(getattr(kind, name, None), cached_property | once)
        }

    def __setstate__(self, state: Fields) -> None:
        """Builds the part that is cmix's afresh, so that its layout in the pickle is no matter."""
        kind = type(self)
        mended([state, kind])
        if not state.get("_values"):
            vars(self).update(state)
            return
        base: Any = next((each for each in kind.__mro__ if name_of(each) in _OF_FORMAT_0), None)
        stale = _DERIVED | _CACHES_OF_FORMAT_0 if base else _DERIVED
        own = {name: value for name, value in state.items() if name not in stale}
        vars(self).update(own)
        if base:
            names = getattr(base, "parameters", None) or state["_values"]
            values = {name: value for name, value in state["_values"].items() if name in names}
            _initialise(self, base, {name: getattr(self, name) for name in base.settings} | values)
            vars(self).update(own)
        self._assign(state["_values"])


def _initialise(family: StoredLaws, base: Any, arguments: Fields) -> None:
    """Runs the constructor of the built-in family `base`."""
    if base.__name__ in _SETTINGS_ONLY:
        base.__init__(family, *(arguments[name] for name in base.settings))
        family._assign({n: value for n, value in arguments.items() if n not in base.settings})
    elif base.__name__ == "FiniteFunction":
        base.__init__(family, arguments.pop("joint"), **arguments)
    else:
        base.__init__(family, **arguments)
