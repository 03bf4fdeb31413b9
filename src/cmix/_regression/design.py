"""Users' covariates and group labels, as columns of numbers."""

import hashlib
import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from numbers import Real
from typing import TypeAlias

import numpy as np

from cmix._data.categories import factorised, is_missing, labelled_like
from cmix._data.containers.units import is_instance
from cmix._typing import Array, Foreign

MAX_COLUMNS = 50

# A column's name; and None if it holds numbers, or else its categories, the reference first.
Term: TypeAlias = tuple[Hashable, tuple[Hashable, ...] | None]


def columns_of(table: Foreign, dimensions: int) -> dict[Hashable, Foreign]:
    """A table's columns by name, for readings with so many axes. An array's are numbered."""
    if is_instance(table, "pandas", "DataFrame") or is_instance(table, "polars", "DataFrame"):
        names = list(table.columns)
    elif is_instance(table, "pyarrow", "Table") or is_instance(table, "pyarrow", "RecordBatch"):
        names = table.column_names
    elif isinstance(table, Mapping) or is_instance(table, "xarray", "Dataset"):
        names = list(table.keys())
    elif getattr(getattr(table, "dtype", None), "names", None):
        names = list(table.dtype.names)
    elif hasattr(table, "name") and len(table.shape) <= max(dimensions, 1):
        return {0 if table.name in (None, "") else table.name: table}
    else:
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
                values = np.append(np.array(labels, float), math.nan)[index]
            found.append(labelled_like(column, values))
            continue
        labels, index = factorised(_as_array(column))
        for label in labels:
            if label not in categories:
                raise ValueError(
                    f"covariates[{name!r}] has the category {label!r}, which the fit never saw; "
                    f"use one of {list(categories)}, or give such a column as group="
                )
        for category in categories[1:]:
            values = np.array([*(label == category for label in labels), math.nan])
            found.append(labelled_like(column, values[index]))
    return found


def group_codes(group: Foreign) -> Foreign:
    """A number for each label, which is the same in every call; NaN for a missing one."""
    if hasattr(group, "columns"):  # each combination of labels is a group
        columns = [*columns_of(group, 1).values()]
        parts = zip(*(np.asarray(group_codes(column)).tolist() for column in columns), strict=True)
        codes = [math.nan if any(map(math.isnan, each)) else _code(each) for each in parts]
        return labelled_like(columns[0], np.array(codes))
    if is_instance(group, "pandas", "MultiIndex"):
        return group_codes(group.to_frame(index=False)).to_numpy()
    values = _as_array(group)
    if values.dtype.kind in "biuf":
        numbers = values.astype(float)
        if not ((abs(numbers) >= 2**53) | (np.floor(numbers) < numbers)).any():
            return labelled_like(group, numbers)
    labels, index = factorised(values)
    return labelled_like(group, np.array([*map(_code, labels), math.nan])[index])


def _code(label: object) -> float:
    """A whole number is its own code. Other labels get 60 bits of a hash, beyond all those."""
    if isinstance(label, Real) and abs(float(label)) < 2**53 and float(label).is_integer():
        return float(label)
    text = f"{isinstance(label, str)}{label}".encode(errors="surrogatepass")
    bits = int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())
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
    labels = [] if values.dtype.kind in "cmM" else factorised(values)[0]
    if isinstance(declared, Collection):
        seen = {*labels}
        return tuple(label for label in declared if label in seen)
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
