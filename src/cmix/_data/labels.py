"""A label for each position, such as those of `by`, as small whole numbers."""

import sys
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cmix._data.categories import is_missing, places_in
from cmix._data.containers.units import is_instance
from cmix._typing import Array, Foreign, Labels

if TYPE_CHECKING:
    from cmix._data.positions import Positions


class Coded(NamedTuple):
    """Each position's place among the different `labels`, (slices, positions); −1 if missing.

    The labels are sorted if they can be. They are a pandas Index if they came from pandas.
    """

    codes: Array
    labels: Labels


def coded(name: str, labels: Foreign, positions: "Positions") -> Coded:
    """Labelled arrays are aligned with the positions. A DataFrame's columns label them together."""
    layout = positions.layout
    if isinstance(labels, str):
        raise TypeError(
            f"{name}={labels!r} is a name; give the data, as in table[{labels!r}], or for one "
            f"label at all positions {[labels]}"
        )
    if len(layout.shape) == 1:
        labels = _together(labels)
    if is_instance(labels, "pandas", "DataFrame") and len(layout.shape) == 1:
        pd = sys.modules["pandas"]
        complete = labels.notna().all(axis=1).to_numpy()
        codes = np.full(len(labels), -1)
        codes[complete], different = pd.MultiIndex.from_frame(labels[complete]).factorize(sort=True)
        different, numbers = different.set_names(labels.columns), pd.Series(codes, labels.index)
    elif is_instance(labels, "pandas", "Series") or is_instance(labels, "pandas", "Index"):
        codes, different = labels.factorize(
            sort=labels.dtype.name != "object" or _is_sortable(labels.dropna().unique())
        )
        different, numbers = (
            different.set_names(labels.names if hasattr(labels, "names") else labels.name),
            codes,
        )
        if hasattr(labels, "index"):
            numbers = type(labels)(codes, labels.index)
    else:
        values = np.asarray(labels, None if hasattr(labels, "dtype") else object)
        codes, different = _factorised(values.ravel())
        numbers = codes.reshape(values.shape)
        if is_instance(labels, "xarray", "DataArray"):
            numbers = labels.copy(data=numbers)
        elif is_instance(labels, "pandas", "DataFrame"):
            numbers = type(labels)(numbers, *labels.axes)
    aligned = positions.beside(name, numbers, widen=False)[0]
    try:
        return Coded(layout.flatten(aligned.astype(np.intp)), different)
    except ValueError:
        raise ValueError(
            f"{name} has shape {np.shape(numbers)}; give a label for each of the positions, which "
            f"have shape {layout.shape}"
        ) from None


def _together(labels: Foreign) -> Foreign:
    """A list of pandas Series as a DataFrame; and several polars columns as a tuple in each row."""
    if isinstance(labels, list) and labels:
        if all(is_instance(column, "pandas", "Series") for column in labels):
            return sys.modules["pandas"].concat(labels, axis=1)
        if all(is_instance(column, "polars", "Series") for column in labels):
            labels = sys.modules["polars"].DataFrame(labels)
    if not is_instance(labels, "polars", "DataFrame"):
        return labels
    rows = (None if any(map(is_missing, row)) else row for row in labels.iter_rows())
    return np.fromiter(rows, object, len(labels))


def _factorised(values: Array) -> tuple[Array, Array]:
    if values.dtype.kind == "i" and values.size:
        low = int(values.min())
        if int(values.max()) - low <= values.size:  # a tally takes half the memory of a sort
            offsets = np.subtract(values, low, dtype=np.intp)
            seen = np.bincount(offsets) > 0
            return (seen.cumsum() - 1)[offsets], (np.flatnonzero(seen) + low).astype(values.dtype)
    if values.dtype.kind not in "OT":
        codes, present = np.full(values.size, -1), values == values
        different, codes[present] = np.unique(values[present], return_inverse=True)
        return codes, different.astype("M8[us]") if different.dtype.kind == "M" else different
    listed = values.tolist()
    found = [label for label in dict.fromkeys(listed) if not is_missing(label)]
    found = sorted(found) if _is_sortable(found) else found
    return places_in(found, listed), np.fromiter(found, object, len(found))


def _is_sortable(labels: Iterable[Any]) -> bool:
    try:
        sorted(labels)
    except TypeError:
        return False
    return True


def places_among(known: Labels, labels: Sequence[Hashable]) -> Array:
    """Where each of `labels` is among an array's or an index's; −1 if it is new."""
    return places_in(known.tolist(), labels)
