"""Users' covariates and group labels, as columns of numbers."""

import hashlib
import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import compress
from typing import TypeAlias

import numpy as np

from cmix._data.categories import (
    Time,
    canonical,
    factorised,
    is_missing,
    labelled_like,
    listed,
    places_in,
)
from cmix._data.containers import Container, aligned
from cmix._data.containers.units import is_instance
from cmix._data.labels import (
    PLAIN_FORM,
    Form,
    column_names,
    combined,
    form_of,
    label_columns,
    matched,
)
from cmix._typing import Array, Foreign, Labels

MAX_COLUMNS = 50

# A column's name; and None if it holds numbers, or else its categories, the reference first.
Term: TypeAlias = tuple[Hashable, tuple[Hashable, ...] | None]


def columns_of(table: Foreign, dimensions: int) -> dict[Hashable, Foreign]:
    """A table's columns by name, for readings with so many axes. An array's are numbered."""
    if (names := column_names(table)) is None:
        if hasattr(table, "name") and len(table.shape) <= max(dimensions, 1):
            return {0 if table.name in (None, "") else table.name: table}
        array = table.toarray() if hasattr(table, "toarray") else _as_array(table)
        if array.ndim <= dimensions:
            return {0: array}
        return {place: array[..., place] for place in range(array.shape[-1])}
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"covariates has two columns called {name!r}; rename or drop one")
    return {name: table[name] for name in names}


def terms_of(columns: Mapping[Hashable, Foreign]) -> tuple[Term, ...]:
    """How each column enters: as it is, or as an indicator for each category but the first."""
    for name, column in columns.items():
        values = _as_array(column)
        if values.size and all(map(is_missing, values.flat)):
            raise ValueError(f"covariates[{name!r}] is missing at every position; drop it")
    terms = tuple((name, _categories(name, column)) for name, column in columns.items())
    names = coefficient_names(terms)
    if len(names) > MAX_COLUMNS:
        name, categories = max(terms, key=lambda term: len(term[1] or ()))
        mend = "drop some"
        if categories and len(categories) > 2:
            mend += f", or give {name!r}, which has {len(categories)} categories, as group="
        raise ValueError(
            f"covariates comes to {len(names)} columns, and the limit is {MAX_COLUMNS}; {mend}"
        )
    return terms


def coefficient_names(terms: Sequence[Term]) -> list[Hashable]:
    """A number's column keeps its name, and an indicator is called `column[category]`."""
    return [
        each
        for name, categories in terms
        for each in ([name] if categories is None else [f"{name}[{c}]" for c in categories[1:]])
    ]


def encoded(terms: Sequence[Term], columns: Mapping[Hashable, Foreign]) -> list[Foreign]:
    """One column of numbers for each coefficient, under the labels that its source had."""
    names = [name for name, _ in terms]
    if not columns.keys() & names and [*columns] == [*range(len(names))]:
        columns = dict(zip(names, columns.values(), strict=True))
    found = []
    for name, categories in terms:
        if name not in columns:
            raise ValueError(f"covariates lacks the column {name!r}; give all of {names}")
        column = columns[name]
        if categories is None:
            if _categories(name, column) is not None:
                raise TypeError(f"covariates[{name!r}] held numbers in the fit; give numbers")
            values = _as_array(column)
            if values.dtype.kind == "O":
                labels, index = factorised(values)
                values = np.append(labels.astype(float), math.nan)[index]
            found.append(labelled_like(column, values))
            continue
        labels, index = factorised(column, name=f"covariates[{name!r}]")
        if ((places := places_in(categories, labels)) < 0).any():
            raise ValueError(
                f"covariates[{name!r}] has the category {listed(labels[places < 0])[0]!r}, which "
                f"the fit never saw; use one of {list(categories)}, or give such a column as group="
            )
        for place in range(1, len(categories)):
            found.append(labelled_like(column, np.append(places == place, math.nan)[index]))
    return found


def grouping_of(group: Foreign, dimensions: int) -> Form:
    """What a fit must remember of its groups' labels, to know them again."""
    names, columns = label_columns("group", group, dimensions)
    levels = []
    for column in columns:
        first = _first(column)
        plain = isinstance(canonical(first[0]) if len(first) else None, str | int | float)
        levels.append(first if plain else factorised(column, name="group")[0])
    return form_of(names, levels)


def group_columns(
    group: Foreign, grouping: Form, dimensions: int
) -> tuple[tuple[Hashable, ...], list[Foreign]]:
    """As `label_columns`. If the fit had several, a tuple is one row, as is a table's own row."""
    names = [name for name, _ in grouping]
    if len(names) > 1 and isinstance(group, tuple) and not any(map(np.ndim, group)):
        return (None,) * len(group), list(group)
    if is_instance(group, "pandas", "Series") and None not in names and len(group) == len(names):
        is_row = {*group.index} == {*names} and not any(isinstance(x, tuple) for x in group)
        group = dict(group.items()) if is_row else group
    return label_columns("group", group, dimensions)


def group_codes(group: Foreign, grouping: Form, y: Container, dimensions: int) -> Foreign:
    """A number for each label, which is the same in every call; NaN for a missing one."""
    names, columns = group_columns(group, grouping, dimensions)
    if not names and (numbers := _own_codes(columns[0])) is not None:
        matched("group", () if np.isnan(numbers).all() else PLAIN_FORM, grouping)
        return labelled_like(columns[0], numbers)
    levels, indexes = zip(*(factorised(column, name="group") for column in columns), strict=True)
    order = matched("group", form_of(names, levels), grouping) or range(len(columns))
    codes = [np.array([_code(canonical(label)) for label in listed(levels[k])]) for k in order]
    if len(columns) == 1:
        return labelled_like(columns[0], np.append(codes[0], math.nan)[indexes[0]])
    parts = [labelled_like(columns[k], indexes[k]) for k in order]
    parts = [aligned("group", part, y)[0].astype(np.intp) for part in parts]
    try:
        index, places = combined(np.broadcast_arrays(*parts))
    except ValueError:
        shapes = [part.shape for part in parts]
        raise ValueError(f"group has columns of shapes {shapes}; give them one length") from None
    rows = zip(*(own[at].tolist() for own, at in zip(codes, places, strict=True)), strict=True)
    return np.array([*map(_joint_code, rows), math.nan])[index]


def _first(column: Foreign) -> Labels:
    """The first entry's label, if it has one, without a pass over the rest."""
    if isinstance(column, list) or len(getattr(column, "shape", ())) or hasattr(column, "slice"):
        rows: Foreign = getattr(column, "iloc", column)
        column = rows[:1]
    return factorised(column, name="group")[0]


def _own_codes(column: Foreign) -> Array | None:
    """The labels themselves, if all are whole numbers that a float holds."""
    dtype = getattr(column, "dtype", None)
    if str(dtype).endswith("Int128") or isinstance(column, np.ma.MaskedArray):
        return None
    if not all(isinstance(canonical(label), int) for label in listed(_first(column))):
        return None
    if isinstance(column, list) and not {*map(type, column)} <= {int, float}:
        return None
    if (values := np.asarray(column)).dtype.kind not in "biuf":
        return None
    numbers = values.astype(float)
    return None if ((abs(numbers) >= 2**53) | (np.floor(numbers) < numbers)).any() else numbers


def _code(label: Hashable) -> float:
    """Of a canonical label. A whole number is its own code."""
    if isinstance(label, int) and abs(label) < 2**53:
        return float(label)
    if isinstance(label, tuple):
        return _joint_code(tuple(map(_code, label)))
    if isinstance(label, Time):
        return _hashed(f"{label.kind}: {label.attoseconds}")
    if isinstance(label, str | int | float):
        return _hashed(f"{isinstance(label, str)}{label}")
    return _hashed(f"{type(label).__name__}: {label}")


def _joint_code(codes: tuple[float, ...]) -> float:
    return _hashed(f"False{codes}")


def _hashed(text: str) -> float:
    """60 bits of a hash, beyond all whole numbers' codes. Stored fits hold these."""
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    bits = int.from_bytes(digest)
    return math.ldexp(2**52 + (bits >> 12), 8 + bits % 256)


def _as_array(column: Foreign) -> Array:
    """With None or NaN wherever a value is missing."""
    if is_instance(column, "pandas", "Series") or hasattr(column, "isna"):
        if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
            return np.asarray(column)
        if column.dtype.kind in "bf":
            return np.asarray(column.to_numpy(float, na_value=math.nan))
        return np.where(column.isna(), None, np.asarray(column.astype(object)))  # type: ignore[call-overload]
    if isinstance(column, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(column), None, column.data.astype(object))  # type: ignore[call-overload]
    array = np.asarray(column)
    mixed = array.dtype.kind == "U" and not isinstance(column, np.ndarray)
    return np.asarray(column, object) if mixed else array


def _categories(name: Hashable, column: Foreign) -> tuple[Hashable, ...] | None:
    dtype, values = getattr(column, "dtype", None), _as_array(column)
    declared = getattr(dtype, "categories", None)
    if values.dtype.kind in "biuf" and declared is None:
        return None
    if isinstance(declared, Collection):
        seen = places_in(factorised(column)[0], declared := list(declared)) >= 0
        return tuple(compress(declared, seen))
    title = f"covariates[{name!r}]"
    labels = [] if values.dtype.kind in "cmM" else listed(factorised(values, name=title)[0])
    texts = [isinstance(label, str) for label in labels]
    if labels and all(texts):
        return tuple(sorted(map(str, labels)))
    numbers = all(hasattr(label, "__float__") for label in labels)
    if values.dtype.kind in "cmM" or any(texts) or not numbers:
        raise TypeError(
            f"covariates[{name!r}] must hold real numbers, booleans, text or categories, of one "
            "kind; convert it, for instance from dates to years"
        )
    return None
