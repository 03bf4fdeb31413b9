"""Checks of readings and per-position data against a family's columns."""

from collections.abc import Mapping

import numpy as np

from cmix._data.layout import Locate, first_place
from cmix._extremes import Extent, extent
from cmix._typing import Array, Foreign
from cmix.domains import Column, Domain

_KEYWORDS = "by", "group", "covariates", "offset", "frequency", "method", "loss", "axis"
_SYNONYMS = {"weights": ["frequency"], "sample_weight": ["frequency"], "X": ["covariates"]}
_ADVICE = {
    **dict.fromkeys(
        ("time", "sequence"), "For readings in order, use the source cmix.sources.Walk or Chain"
    ),
    "df": "It needs normal noise, and a fit takes it only if it was made with it",
    "replicates": "Give the family cmix.NormalMeans(noise=cmix.UNKNOWN, replicates=r); or give "
    "their means as y, those means' standard errors as se=, and df=r - 1",
}


def complete_columns(
    columns: Mapping[str, Column], given: Mapping[str, object]
) -> dict[str, Foreign]:
    """The per-position data, with defaults for what is not given."""
    names = [name for name in columns if name != "y"]
    for name in given:
        if name not in names:
            from difflib import get_close_matches

            takes = f"only {', '.join(names)}" if names else "none"
            meant = get_close_matches(name, [*names, *_KEYWORDS], 1) or _SYNONYMS.get(name)
            if meant and meant[0] != name:
                takes += f". Did you mean {meant[0]}=?"
            elif name in _ADVICE:
                takes += f". {_ADVICE[name]}"
            raise TypeError(f"{name}= is unknown; as per-position data this family takes {takes}")
    complete: dict[str, Foreign] = {}
    for name in names:
        complete[name] = columns[name].default if given.get(name) is None else given[name]
        if complete[name] is None:
            raise TypeError(f"this family needs {name}=, one number or one for each position")
    return complete


def checked_columns(
    columns: dict[str, Array],
    schema: Mapping[str, Column],
    shape: tuple[int, ...],
    locate: Locate = first_place,
) -> list[str]:
    """Checks shapes and values, and returns the names of the columns with missing ones."""
    return [n for n, found in checked_extents(columns, schema, shape, locate).items() if found.gaps]


def checked_extents(
    columns: dict[str, Array],
    schema: Mapping[str, Column],
    shape: tuple[int, ...],
    locate: Locate = first_place,
) -> dict[str, Extent]:
    """Checks shapes and values, and returns what that showed of each column."""
    for name, column in columns.items():
        check_broadcasts(name, column, shape)
    for name, column in columns.items():
        other = columns.get(schema[name].describes or "")
        if other is not None and column.size > 1 and extent(other).gaps:
            columns = columns | {name: np.where(np.isnan(other), np.nan, column)}
    extents = {n: check_column(n, c, schema[n].domain, locate) for n, c in columns.items()}
    for name, column in columns.items():
        ceiling = schema[name].ceiling
        if not ceiling or "y" not in columns:
            continue
        all_below = extents["y"].high <= ceiling(np.asarray(extents[name].low))
        if not all_below and (over := columns["y"] > ceiling(column)).any():
            place, index = locate("y", over)
            raise ValueError(
                f"{place} is {columns['y'][index]}, more than {name}="
                f"{np.broadcast_to(column, shape)[index]} allows there; check both"
            )
    return extents


def check_broadcasts(name: str, column: Array, shape: tuple[int, ...]) -> None:
    sizes = zip(column.shape[::-1], shape[::-1], strict=False)
    if column.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(
            f"{name} has shape {column.shape}, which does not broadcast to the readings' {shape}; "
            "give one number, or one for each position"
        )


def check_column(name: str, values: Array, domain: Domain, locate: Locate = first_place) -> Extent:
    """Refuses values outside the domain."""
    low, high, whole, _, _ = found = extent(values)
    inside = domain.low <= low and high <= domain.high
    # From 2^53 on, an integer may have been rounded into the domain.
    if not inside or (domain.whole and not (whole and high < 2**53)):
        exact = values.astype(float, copy=False) if values.dtype.kind in "fb" else values
        if (outside := domain.excludes(exact)).any():
            place, index = locate(name, outside)
            raise ValueError(
                f"{place} is {values[index]}; each must be {domain.noun}, "
                "or NaN where it is missing"
            )
    return found


def align_replicates(columns: dict[str, Array], replicates: int) -> dict[str, Array]:
    """Gives per-position data with one entry for each X a last axis, like the readings'."""
    shape = columns["y"].shape
    if shape[-1:] != (replicates,):
        raise ValueError(
            f"y has shape {shape}, but with replicates={replicates} its last axis must hold "
            f"{replicates} readings; pad missing ones with NaN"
        )
    aligned = dict(columns)
    for name, column in columns.items():
        if 0 < column.ndim < len(shape) and column.shape == shape[-1 - column.ndim : -1]:
            if column.size > 1 and column.shape == shape[-column.ndim :]:
                raise ValueError(
                    f"{name} of shape {column.shape} could run along the positions or along the "
                    f"replicates; write {name}[..., None] or {name}[None]"
                )
            aligned[name] = column[..., None]
    return aligned
