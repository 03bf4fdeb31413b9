"""What to say about data that are not an array of numbers."""

from collections.abc import Sequence

import numpy as np

from cmix._data.layout import Locate
from cmix._typing import Array

_GROUPED = "a groupby; give the column itself, or call cmix on each group, as `transform` does"
# By the name of a class or of one of its bases, so that no package is imported.
_MENDS = {
    "NoneType": "None; give numbers, with NaN for missing ones",
    "AnnData": "an AnnData; give its matrix, as .to_df() or .to_df(layer)",
    "Dataset": "a Dataset; give one of its variables",
    "LazyFrame": "a LazyFrame; use .collect()",
    "GroupBy": _GROUPED,
    "Resampler": _GROUPED,
}
_ARRAY_PROTOCOLS = "__array__", "__array_interface__", "__array_struct__"


def check_array_like(name: str, data: object) -> None:
    """Refuses collections that NumPy would walk through item by item, perhaps without end."""
    kind = type(data)
    for base in kind.__mro__:
        # The Dataset of h5py is an array.
        if base.__name__ in _MENDS and not base.__module__.startswith("h5py"):
            raise TypeError(f"{name} is {_MENDS[base.__name__]}")
    if hasattr(kind, "tocsr"):
        raise TypeError(
            f"{name} is a sparse matrix, which only the readings may be; use .toarray()"
        )
    if hasattr(kind, "to_dask_array"):
        raise TypeError(f"{name} is a Dask DataFrame or Series; use .to_dask_array(lengths=True)")
    if not hasattr(kind, "__getitem__") or isinstance(data, Sequence) or hasattr(kind, "as_py"):
        return
    if not any(hasattr(data, protocol) for protocol in _ARRAY_PROTOCOLS):
        try:
            memoryview(data)  # type: ignore[arg-type]
        except TypeError:
            raise TypeError(
                f"{name} is a {kind.__name__}, which is not an array; give an array, a list or a "
                "table of real numbers"
            ) from None


def not_numbers(name: str, data: Array, bad: Array, locate: Locate) -> TypeError:
    """Blames the first `bad` entry. Text that spells a number is blamed last."""
    kind, rule = data.dtype.kind, f"but {name} must hold real numbers"
    if kind not in "OUST" or not data.size:
        place = locate(name, bad)[0] if data.size else name
        noun = "complex" if kind == "c" else "text" if kind in "UST" else f"a {data.dtype}"
        return TypeError(f"{place} is {noun}, {rule}; convert it")
    culprit = next((at for at in np.flatnonzero(bad) if not _spells_a_number(data.item(at))), None)
    if culprit is None:
        return TypeError(f"{locate(name, bad)[0]} is text, {rule}; convert it")
    alone = np.zeros(data.shape, bool)
    alone.flat[culprit] = True
    item = data.item(culprit)
    shown = f"text, {item!r:.60}" if kind != "O" else f"{item!r:.60}"
    return TypeError(f"{locate(name, alone)[0]} is {shown}, {rule}; write NaN where one is missing")


def _spells_a_number(item: object) -> bool:
    if not isinstance(item, str | bytes):
        return False
    try:
        float(item)
    except ValueError:
        return False
    return True
