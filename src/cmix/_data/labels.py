"""A label for each position, such as those of `by`, as small whole numbers."""

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from cmix._data.categories import (
    Time,
    canonical,
    examples,
    factorised,
    labelled_like,
    listed,
)
from cmix._data.containers.units import is_instance
from cmix._typing import Array, Foreign, Labels

if TYPE_CHECKING:
    from cmix._data.positions import Positions

# For each column of labels: its name or None, and the kind of time if it holds just one.
Form: TypeAlias = tuple[tuple[Hashable, str | None], ...]
PLAIN_FORM: Form = ((None, None),)


class Coded(NamedTuple):
    """Each position's place among the different `labels`, (slices, positions); −1 if missing.

    The labels are sorted if they can be. They are a pandas Index if they came from pandas.
    """

    codes: Array
    labels: Labels


def coded(name: str, labels: Foreign, positions: "Positions") -> Coded:
    """Labelled arrays are aligned with the positions. A table's columns label them together."""
    layout = positions.layout
    if isinstance(labels, str):
        raise TypeError(
            f"{name}={labels!r} is a name; give the data, as in table[{labels!r}], or for one "
            f"label at all positions {[labels]}"
        )

    def aligned(numbers: Foreign) -> Array:
        values = positions.beside(name, numbers, widen=False)[0]
        try:
            return layout.flatten(values.astype(np.intp))
        except ValueError:
            raise ValueError(
                f"{name} has shape {np.shape(numbers)}; give a label for each of the positions, "
                f"which have shape {layout.shape}"
            ) from None

    return coded_with(name, labels, len(layout.shape), aligned)


def coded_with(
    name: str, labels: Foreign, dimensions: int, aligned: Callable[[Foreign], Array]
) -> Coded:
    """As `coded`, for readings with so many axes. `aligned` lays out each column's codes."""
    if is_instance(labels, "pandas", "DataFrame") and dimensions != 1:  # one for each cell
        different, codes = factorised(labels.to_numpy(object), True, name)
        return Coded(aligned(type(labels)(codes, *labels.axes)), different)
    names, columns = label_columns(name, labels, dimensions)
    levels, parts = [], []
    for column in columns:
        different, codes = factorised(column, True, name)
        levels.append(different)
        parts.append(aligned(labelled_like(column, codes)))
    of_pandas = not any(isinstance(level, np.ndarray) for level in levels)
    if not names:
        named = of_pandas and different.nlevels == 1
        return Coded(
            parts[0], different.rename(getattr(labels, "name", None)) if named else different
        )
    codes, places = combined(parts)
    if of_pandas:
        return Coded(codes, sys.modules["pandas"].MultiIndex(levels, places, names=names))
    rows = zip(*(listed(level[at]) for level, at in zip(levels, places, strict=True)), strict=True)
    return Coded(codes, np.fromiter(rows, object).view(np.dtype(object, metadata={"names": names})))


def names_of(labels: Labels) -> tuple[Hashable, ...]:
    """The names of the columns that `coded` made these labels from, if it was given a table."""
    if isinstance(labels, np.ndarray):
        return (labels.dtype.metadata or {}).get("names", ())
    return tuple(labels.names) if hasattr(labels, "levels") else ()


def column_names(table: Foreign) -> list[Hashable] | None:
    """None if it is no table."""
    if is_instance(table, "pandas", "DataFrame") or is_instance(table, "polars", "DataFrame"):
        return list(table.columns)
    if is_instance(table, "pyarrow", "Table") or is_instance(table, "pyarrow", "RecordBatch"):
        return table.column_names
    if isinstance(table, Mapping) or is_instance(table, "xarray", "Dataset"):
        return list(table.keys())
    fields = getattr(getattr(table, "dtype", None), "names", None)
    return list(fields) if fields else None


def label_columns(
    name: str, data: Foreign, dimensions: int
) -> tuple[tuple[Hashable, ...], list[Foreign]]:
    """A table's names and columns; or no names and one column. For readings with so many axes."""
    if is_instance(data, "pandas", "MultiIndex"):
        return tuple(data.names), [data.get_level_values(k) for k in range(data.nlevels)]
    if isinstance(data, list) and data and dimensions <= 1:
        if all(
            is_instance(c, "pandas", "Series") or is_instance(c, "polars", "Series") for c in data
        ):
            return tuple(None if c.name == "" else c.name for c in data), _in_step(data)
        if isinstance(next((row for row in data if row is not None), None), tuple):
            return (), [np.fromiter(data, object, len(data))]
    if (names := column_names(data)) is None:
        return (), [data]
    if not names:
        raise ValueError(f"{name} is a table with no columns; give it one, or leave it out")
    if is_instance(data, "pandas", "DataFrame"):  # whose names may repeat
        return tuple(names), [column for _, column in data.items()]
    return tuple(names), _in_step([data[each] for each in names])


def _in_step(columns: list[Foreign]) -> list[Foreign]:
    """pandas Series that have the same rows, all in one order."""
    if not all(is_instance(column, "pandas", "Series") for column in columns):
        return columns
    rows = columns[0].index
    if all(c.index.equals(rows) for c in columns):
        return columns
    same = all(
        c.index.is_unique and len(c) == len(rows) and rows.isin(c.index).all() for c in columns
    )
    return [column.reindex(rows) for column in columns] if same else columns


def combined(parts: Sequence[Array]) -> tuple[Array, list[Array]]:
    """From columns' codes, of one shape: those of their combinations, and each one's parts."""
    complete = np.logical_and.reduce([part >= 0 for part in parts])
    kept = [part[complete] for part in parts]
    joint, count = np.zeros(kept[0].size, np.intp), 0
    for part in kept:  # numbered afresh each time, so that no product overflows
        different, joint = factorised(joint * (part.max(initial=0) + 1) + part)
        count = len(different)
    codes, rows = np.full(complete.shape, -1), examples(joint, count)
    codes[complete] = joint
    return codes, [part[rows] for part in kept]


def form_of(names: Sequence[Hashable], levels: Sequence[Labels]) -> Form:
    """From each column's different labels; tuples count as columns. Empty if they do not tell."""
    if len(levels) == 1 and not len(levels[0]):
        return ()
    if len(levels) == 1 and isinstance(listed(levels[0][:1])[0], tuple):
        rows = [row if isinstance(row, tuple) else (row,) for row in listed(levels[0])]
        if len(set(map(len, rows))) > 1:
            return ()
        levels = list(zip(*rows, strict=True))
    names = names if len(names) == len(levels) else [None] * len(levels)
    return tuple(zip(names, map(_kind_of_time, levels), strict=True))


def _kind_of_time(labels: Labels) -> str | None:
    if not len(labels):
        return ""
    first = canonical(listed(labels[:1])[0])
    if not isinstance(first, Time):
        return None
    uniform = getattr(labels, "dtype", np.dtype(object)).kind in "mM"
    kinds = (getattr(canonical(label), "kind", None) for label in labels)
    return first.kind if uniform or all(kind == first.kind for kind in kinds) else None


def matched(name: str, given: Form, fitted: Form) -> list[int] | None:
    """Where each of a fit's columns is among those given; None if they are in step.

    Labels that could never be the fit's are refused, since they would pass for new ones.
    """
    if not (given and fitted):
        return None
    ours, theirs = ([column for column, _ in form] for form in (given, fitted))
    named = [None not in names and len({*names}) == len(names) for names in (ours, theirs)]
    if len(ours) != len(theirs) or (all(named) and {*ours} != {*theirs}):
        have, had = (
            f"the columns {names}" if known else f"{len(names)} column{'s' * (len(names) > 1)}"
            for names, known in zip((ours, theirs), named, strict=True)
        )
        raise ValueError(f"{name} has {have}, and in the fit it had {had}; give the same")
    order = [ours.index(column) for column in theirs] if all(named) else [*range(len(ours))]
    for place, (column, kind) in zip(order, fitted, strict=True):
        if kind and given[place][1] not in (kind, ""):
            title = name if column is None else f"{name}[{column!r}]"
            raise TypeError(
                f"{title} held {kind} in the fit, and now holds {given[place][1] or 'other labels'}"
                f"; convert them to {kind}"
            )
    return None if order == sorted(order) else order
