"""Pickles of format 0, which cmix 0.1.0 wrote, as records of format 1.

They name that version's modules and classes. Here those are served as inert classes, which only
collect their attributes; the few that users hold then turn into what their records make. So this
file knows the layout of 0.1.0 and the fields of format 1, and neither will change.
"""

import importlib
import sys
from collections import namedtuple
from collections.abc import Callable, Sequence
from functools import cache
from importlib.machinery import ModuleSpec
from types import MethodType, ModuleType, SimpleNamespace
from typing import Any, Self

import numpy as np

from cmix._typing import Array

Old = Any  # an inert object
Fields = dict[str, Any]

# A module that still exists is found before this list is read.
_PACKAGES = {"chunked", "data", "laws", "meshing", "priors", "studies", "weighing"}
_MODULES = {
    *("averaging", "config", "errors", "fitted", "fitting", "gauges", "likelihood", "losses"),
    *("mixture", "parameters", "posterior", "probes", "stand_ins", "_extremes"),
    *("families.histograms", "families.splits"),
}
_PUBLIC = {"ConvergenceError", "Pinball", "TruncatedAbsolute", "denoise", "fit", "show_config"}
_TUPLES = {
    "Axis": "name size labels",
    "Extent": "low high whole total squares",
    "Formula": "kind first second constant",
    "SliceLabels": "container numbers names",
    "Moments": "runs mean scatter magnitude envelope",
    "Weights": "members weights log_prior dropped_mass quadrature_error",
    "Window": "values log_weights tails",
}
_GAP = 255  # a missing count, among `Packed` bytes


def _restore(name: str, /, **fields: object) -> object:
    return importlib.import_module("cmix._stored").restore(1, name, fields)


class _Inert:
    """Takes any state, and has the methods that a pickle may ask for by name."""

    def __new__(cls, *arguments: object) -> Self:
        return super().__new__(cls)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state[1] if isinstance(state, tuple) else state)  # a pair, for slots

    def __getattr__(self, name: str) -> MethodType:
        if name.startswith("__"):
            raise AttributeError(name)
        return MethodType(_gone, self)


def _migrating(name: str) -> type:
    """A class whose instances turn into today's as they get their state."""
    record = name.removeprefix("Chunked")
    # Only a subclass is sure to have the layout that a change of class needs.
    today: Any = importlib.import_module("cmix._stored").maker(record)

    class Migrating(today):
        def __new__(cls, *arguments: object, **keywords: object) -> Any:
            # With arguments, the call is from a user's code that was pickled by value.
            return today(*arguments, **keywords) if arguments or keywords else object.__new__(cls)

        def __setstate__(self, state: Fields) -> None:
            new = _MIGRATIONS[record](record, SimpleNamespace(**state))
            # What refers to this object is out of reach, so the object itself must change.
            self.__dict__.update(vars(new))
            object.__setattr__(self, "__class__", type(new))

    return Migrating


def _gone(*arguments: object, **keywords: object) -> None:
    raise RuntimeError(
        "this is an unfinished computation of cmix 0.1.0, such as a lazy result; call cmix again"
    )


@cache
def _named(module: str, name: str) -> object:
    """What stands for a name of 0.1.0."""
    if name.startswith("__"):
        raise AttributeError(name)
    if name in _PUBLIC:
        return getattr(importlib.import_module("cmix"), name)
    if name == "merge":
        return importlib.import_module("cmix.regret").merge
    if name.removeprefix("Chunked") in _MIGRATIONS:
        return _migrating(name)
    if name == "Unknown":
        return type(_restore("Unknown"))
    if name == "Need":  # an enum, whose members are asked for by value or by name
        return type(name, (_Inert,), dict.fromkeys(["MEANS", "CDFS", "PREDICTIONS"]))
    if name == "Packed":
        return type(name, (np.ndarray,), {})
    if name in _TUPLES and not module.startswith(("cmix.meshing", "cmix.weighing.continuous")):
        return namedtuple(name, _TUPLES[name])
    return type(name, (_Inert,), {}) if name.lstrip("_")[0].isupper() else _gone


def _summary(old: Old) -> Fields:
    counts = old.counts[:, :1] if (old.counts == 1).all() else old.counts
    return {"rows": old.rows, "counts": counts, "shape": old.counts.shape}


def _groups(family: Any, mixtures: list[tuple[slice, Old]], summaries: bool) -> list[Fields]:
    return [
        {
            "slices": (slices.start, slices.stop),
            "method": old.method,
            "tol": old.tol,
            "priors": {name: getattr(old.family, name) for name in family.unknown},
            "which": vars(old).get("which"),
            **old.posterior._asdict(),
            "summary": _summary(old.summary) if summaries else None,
        }
        for slices, old in mixtures
    ]


def _container(old: Old) -> Fields:
    kind, axes = type(old).__name__, [tuple(axis) for axis in vars(old).get("axes", ())]
    if kind == "Frame":
        own = {"storage": old.storage, "name": old.name, "attrs": old.attrs}
        return {"kind": "pandas", "axes": axes, **own}
    if kind == "Dimensions":
        coords = {n: (c.dims, c.data, c.attrs, c.encoding) for n, c in old.empty.coords.items()}
        own = {"coords": coords, "name": old.empty.name, "attrs": old.empty.attrs}
        return {"kind": "xarray", "axes": axes, **own}
    return {"kind": "masked" if kind == "Masked" else "plain", "axes": axes}


def _fit(name: str, old: Old) -> object:
    labels = vars(old).get("_labels")
    return _restore(
        name,
        family=old._declared,
        method=old.method,
        tol=old._tol,
        axis=old.axis,
        batch_shape=old._batch_shape,
        required=old._required,
        summary=_summary(old._summary),
        groups=_groups(old._declared, old._mixtures, summaries=False),
        labels=labels and labels._asdict() | {"container": _container(labels.container)},
        units={},
        plan="unknown, since cmix 0.1.0 kept no plan",
    )


def _readings(old: Old, condensed: bool) -> tuple[Array, Fields]:
    """y and the other columns of `Positions` in memory, in the positions' shape."""
    shape, order, readings = old.layout.shape, old.layout.order, vars(old.readings)

    def arranged(flat: Array) -> Array:
        if order is None:
            return flat.reshape(shape)
        return flat.reshape([shape[dim] for dim in order]).transpose(np.argsort(order))

    missing = readings.get("missing")
    if "codes" in readings:
        missing = readings["codes"] == readings["spare"]
        flat = {readings["name"]: np.where(missing, 0, readings["codes"] // readings["width"])}
    else:
        flat = readings.get("columns") or readings["constants"]
    columns = {
        n: c.reshape(()) if c.size == 1 else arranged(c) for n, c in flat.items() if n != "y"
    }
    y = arranged(flat["y"]) if condensed else np.asarray(old.y)
    if type(old.y).__name__ == "Packed" and not condensed:
        y = np.where(y == _GAP, np.nan, y)
    if missing is not None and missing.any():
        y = np.where(arranged(missing), np.nan, y)
    return y, columns


def _posterior(name: str, old: Old) -> object:
    family, positions = old._family, old._positions
    lazy = type(positions).__name__ == "ChunkedPositions"
    condensed = bool(family.replicates) and not lazy
    if lazy:
        y, reader = positions.y, positions._reader
        columns = reader.constants | dict(zip(reader.names, positions._arrays[1:], strict=True))
    else:
        y, columns = _readings(positions, condensed)
    stored = {"y": y, "columns": columns, "condensed": condensed, "dtype": positions.dtype.str}
    stored |= {"axis": positions.axis, "container": _container(positions.container), "units": {}}
    groups = _groups(family, old._mixtures, summaries=True)
    restoring = importlib.import_module("cmix._fit.restoring")
    return restoring.restored_without_fit(family, groups, stored)


def _curve(name: str, old: Old) -> object:
    names = "lengths", "mean", "stderr", "envelope", "runs", "description", "seeds"
    moments = old._moments and old._moments._asdict()
    return _restore(name, **{n: vars(old)[n] for n in names}, moments=moments, reference=None)


def _with(*attributes: str) -> Callable[[str, Old], object]:
    """The migration of a class whose record has its name, and some of its attributes."""
    return lambda name, old: _restore(name, **{key: vars(old)[key] for key in attributes})


_MIGRATIONS: dict[str, Callable[[str, Old], object]] = {
    "Beta": _with("a", "b"),
    "BetaPrime": _with("scale"),
    "Cauchy": _with("centre", "scale"),
    "Choice": _with("values", "weights"),
    "Curve": _curve,
    "Dirichlet": _with("alpha"),
    "Fit": _fit,
    "HalfCauchy": _with("scale"),
    "LogNormal": _with("median", "sigma"),
    "Multiples": _with("unit", "mean_count"),
    "ParameterPosterior": lambda _, old: old._labelled.__self__.parameter(old._name),
    "Posterior": _posterior,
    "ScipyContinuous": _with("law"),
    "ScipyDiscrete": _with("law"),
    "ScipyLaw": _with("distribution"),
}


class _OldModules:
    """Finds and loads the modules of 0.1.0 that are gone."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        if package == "cmix" and (rest in _MODULES or rest.partition(".")[0] in _PACKAGES):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = lambda name: _named(module.__name__, name)


sys.meta_path.append(_OldModules())  # type: ignore[arg-type]
