"""Labels of any kind as numbers."""

from collections.abc import Hashable, Sequence

import numpy as np

from cmix._data.containers.units import is_instance
from cmix._typing import Array, Foreign


def is_missing(label: object) -> bool:
    """Whether it is None, NaN, NaT or pandas' NA."""
    same = label == label  # pandas' NA gives neither True nor False
    return label is None or not (isinstance(same, bool | np.bool_) and same)


def factorised(values: Array) -> tuple[list[Hashable], Array]:
    """The distinct labels as they first appear, and each entry's place among them, or −1."""
    entries = values.ravel().tolist()
    labels = [label for label in dict.fromkeys(entries) if not is_missing(label)]
    return labels, places_in(labels, entries).reshape(values.shape)


def places_in(known: Sequence[Hashable], labels: Sequence[Hashable]) -> Array:
    """Where each of `labels` is among the `known` ones; −1 if it is not."""
    places = {label: place for place, label in enumerate(known)}
    return np.array([places.get(label, -1) for label in labels], np.intp)


def labelled_like(column: Foreign, values: Array) -> Foreign:
    """`values` under a column's labels, by which they will be matched to the readings."""
    if is_instance(column, "pandas", "Series"):
        return type(column)(values, column.index, copy=False)
    return column.copy(data=values) if is_instance(column, "xarray", "DataArray") else values
