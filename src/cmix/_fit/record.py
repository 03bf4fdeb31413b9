"""The parts of a stored fit or posterior, as plain arrays and settings, and the way back.

Nothing else knows both the stored fields and the classes that they stand for.
"""

import importlib
from collections.abc import Hashable, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any, cast

import numpy as np

from cmix._data.containers import PLAIN, Container, SliceLabels, as_numbers
from cmix._data.containers.base import Axis, Masked, Opened
from cmix._data.layout import AxisLike
from cmix._data.positions import FREQUENCY, Positions
from cmix._data.ragged import Long, Ragged
from cmix._data.readings import Summarised
from cmix._data.summaries import Summary
from cmix._data.timeline import Timeline
from cmix._fit.engines import Fitted, Groups, Weighed, engine_of, of_members
from cmix._fit.steps import chunked, read
from cmix._inference.members import Weights
from cmix._mixture.mixture import Mixture
from cmix._mixture.slices import Slices
from cmix._optional import require
from cmix._stored import Fields, Reduced, portable
from cmix._typing import Foreign
from cmix.domains import Column, Domain
from cmix.families.base import Family

_ANY_NUMBER = Column(Domain(-np.inf, np.inf, "a number"))


class _Priors(dict[str, object]):
    """Pickles as a plain dict. A user's default priors may be SciPy's laws."""

    def __reduce__(self) -> Reduced:
        return dict, (portable(dict(self)),)


def summary_fields(summary: Summary) -> Fields:
    if isinstance(summary, Ragged):
        return {"parts": list(map(summary_fields, summary.parts))}
    counts = summary.counts
    alike = counts.strides[1] == 0  # then one count for each sequence is enough
    return {
        "rows": summary.rows,
        "counts": counts[:, :1] if alike else counts,
        "shape": counts.shape,
    }


def restored_summary(parts: Sequence[Fields] = (), **table: Any) -> Summary:
    if parts:
        return Ragged([restored_summary(**part) for part in parts])
    rows, counts, shape = table["rows"], table["counts"], table["shape"]
    return Summary(rows, counts if counts.shape == shape else np.broadcast_to(counts, shape))


def group_fields(family: Family, groups: Groups) -> list[Fields]:
    """For each group of slices: its settings, and what its engine found."""
    return [
        {
            "slices": (int(slices.start), int(slices.stop)),
            "method": inference.method,
            "tol": inference.tol,
            **_findings(family, inference),
        }
        for slices, inference in groups
    ]


def _findings(family: Family, inference: Weighed) -> Fields:
    if isinstance(inference, Slices):
        return {"compiled": inference.stored()}
    mixture = of_members(inference)
    if mixture is None:
        return {"found": cast(Fitted, inference).stored()}
    return {
        "priors": _Priors(
            {name: getattr(mixture.family, name) for name in (*family.unknown, *family.noise_law)}
        ),
        "which": mixture.which,
        "members": mixture.posterior.members,
        "weights": mixture.posterior.weights,
        "log_prior": mixture.posterior.log_prior,
        "dropped_mass": mixture.posterior.dropped_mass,
        "quadrature_error": mixture.posterior.quadrature_error,
    }


def restored_groups(family: Family, groups: list[Fields], whole: Summary) -> Groups:
    """Each group has its slices of the `whole` summary."""
    if len(groups) == 1:
        return [restored_group(family, groups[0], whole)]
    return [restored_group(family, each, whole.take(slice(*each["slices"]))) for each in groups]


def restored_group(family: Family, group: Fields, summary: Summary) -> tuple[slice, Weighed]:
    slices, method, tol = slice(*group["slices"]), group["method"], group["tol"]
    if engine := engine_of(family):
        return slices, engine.restored(family, summary, method, tol, group["found"])
    if "compiled" in group:
        return slices, Slices.restored(family, summary, tol, group["compiled"])
    weights = Weights(
        members=group["members"],
        weights=group["weights"],
        log_prior=group["log_prior"],
        dropped_mass=group["dropped_mass"],
        quadrature_error=group["quadrature_error"],
    )
    resolved = family._with(group["priors"]) if group["priors"] else family
    return slices, Mixture(resolved, summary, method, tol, weights, group["which"])


def label_fields(labels: SliceLabels | None) -> Fields | None:
    if labels is None:
        return None
    container = container_fields(labels.container)
    return {"container": container, "numbers": labels.numbers, "names": labels.names}


def restored_labels(
    container: Fields, numbers: AxisLike, names: tuple[Hashable, ...]
) -> SliceLabels:
    return SliceLabels(restored_container(**container), numbers, names)


def container_fields(container: Any) -> Fields:
    axes = [(axis.name, axis.size, axis.labels) for axis in container.axes]
    match type(container).__name__:
        case "Frame":
            own = {"storage": container.storage, "name": container.name, "attrs": container.attrs}
            return {"kind": "pandas", "axes": axes, **own}
        case "Table":
            return {
                "kind": "table",
                "axes": axes,
                "polars": container.polars,
                "name": container.name,
            }
        case "Dimensions":
            like = container.empty
            coords = {n: (c.dims, c.data, c.attrs, c.encoding) for n, c in like.coords.items()}
            own = {"coords": coords, "name": like.name, "attrs": like.attrs}
            return {"kind": "xarray", "axes": axes, **own}
    return {"kind": "masked" if isinstance(container, Masked) else "plain", "axes": axes}


def restored_container(
    kind: str, axes: list[tuple[Hashable, int, object]], **own: Foreign
) -> Container:
    labelled = tuple(Axis(*axis) for axis in axes)
    if kind == "pandas":
        return _containers("frames").Frame(labelled, **own)
    if kind == "table":
        return _containers("tables").Table(labelled, **own)
    if kind == "xarray":
        return _containers("data_arrays").Dimensions(labelled, _data_array(labelled, **own))
    return Masked() if kind == "masked" else PLAIN


def _containers(name: str) -> ModuleType:
    return importlib.import_module(f"cmix._data.containers.{name}")


def _data_array(axes: Sequence[Axis], coords: Fields, **own: Foreign) -> Foreign:
    """A DataArray with all but the values."""
    xr = require("xarray", "xarray")
    nothing = np.broadcast_to(False, [axis.size for axis in axes])
    like = xr.DataArray(nothing, dims=[axis.name for axis in axes], **own)
    for name, _, labels in axes:
        if hasattr(labels, "levels"):
            like = like.assign_coords(xr.Coordinates.from_pandas_multiindex(labels, name))
    return like.assign_coords({n: c for n, c in coords.items() if n not in like.coords})


def position_fields(positions: Any, family: Family) -> Fields:
    """The readings, with NaN for missing ones. Replicates in memory are stored `condensed`."""
    if isinstance(positions.readings, Summarised) and not positions.lazy:
        positions = positions.in_memory()
    condensed = bool(family.replicates) and not positions.lazy
    if positions.lazy:
        y, reader = positions.y, positions._reader
        columns = reader.constants | dict(zip(reader.names, positions._arrays[1:], strict=True))
    else:
        readings, layout = positions.readings.by_position(), positions.layout
        columns = {
            name: flat.reshape(()) if flat.size == 1 else layout.restore(flat)
            for name, flat in readings.columns.items()
            if name != "y"
        }
        y = layout.restore(readings.columns["y"]) if condensed else as_numbers("y", positions.y)
        if readings.missing is not None:
            y = np.where(layout.restore(readings.missing), np.nan, y)
        if readings.frequency is not None:
            columns[FREQUENCY] = layout.restore(readings.frequency)
    long, timeline = positions.readings, getattr(positions, "timeline", None)
    return {
        "by": positions.layout.restore(long.codes[None]) if isinstance(long, Long) else None,
        "y": y,
        "columns": columns,
        "condensed": condensed,
        "dtype": positions.dtype.str,
        "axis": positions.axis,
        "container": container_fields(positions.container),
        "units": positions.units,
        **({"timeline": timeline._asdict()} if timeline else {}),
    }


def restored_positions(family: Family, stored: Fields) -> Positions:
    y, columns, axis = stored["y"], stored["columns"], stored["axis"]
    container = restored_container(**stored["container"])
    container = container.with_units(stored["units"]) if stored["units"] else container
    readings = Opened(y, np.dtype(stored["dtype"]), container)
    if not isinstance(y, np.ndarray):
        return chunked().ChunkedPositions(readings, columns, family, axis)
    if not stored["condensed"]:
        positions = read(readings, columns, family, axis)
        if "timeline" in stored:
            vars(positions)["timeline"] = Timeline(**stored["timeline"])
        return positions
    names = dict.fromkeys(["y", *(name for name in columns if name != FREQUENCY)], _ANY_NUMBER)
    schema: Any = SimpleNamespace(columns=names, replicates=None)
    return Positions(readings, columns, schema, axis)
