"""Labels of any kind as numbers. `canonical` alone says when two labels are the same."""

import datetime
import sys
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from itertools import repeat
from numbers import Integral
from typing import Any

import numpy as np

from cmix._data.containers.units import is_instance
from cmix._optional import require
from cmix._typing import Array, Foreign, Labels

NAIVE, ZONED, DURATIONS = "dates with no time zone", "dates with a time zone", "durations"

_SECOND = 10**18  # in NumPy's finest unit
_TICKS = {"W": 604_800 * _SECOND, "D": 86_400 * _SECOND, "h": 3600 * _SECOND, "m": 60 * _SECOND}
_TICKS |= {unit: 1000**k for k, unit in enumerate(["as", "fs", "ps", "ns", "us", "ms", "s"])}
_EPOCH, _MICROSECOND = datetime.datetime(1970, 1, 1), datetime.timedelta(microseconds=1)


@dataclass(frozen=True, order=True, slots=True)
class Time:
    """A duration, or a date as the time since 1970; in UTC if it has a time zone."""

    kind: str
    attoseconds: int


def is_missing(label: object) -> bool:
    """Whether it is None, NaN, NaT or pandas' NA."""
    same = label == label  # pandas' NA gives neither True nor False
    return label is None or not (isinstance(same, bool | np.bool_) and same)


def canonical(label: Foreign) -> Hashable:
    """The one value that stands for every form of a label; None if it, or a part, is missing."""
    if type(label) in (str, int):
        return label
    if isinstance(label, tuple):
        parts = tuple(map(canonical, label))
        return None if None in parts else parts[0] if len(parts) == 1 else parts
    if is_instance(label, "pyarrow", "Scalar"):
        return canonical(label.as_py())
    if not isinstance(label, Hashable):
        if getattr(label, "shape", None) == () and label is not np.ma.masked:
            return canonical(np.asarray(label)[()])
        raise TypeError(f"a {type(label).__name__} is no label")
    if is_missing(label):
        return None
    if isinstance(label, str):
        return str.__str__(label)
    if isinstance(label, datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64):
        return _time(label)
    if isinstance(label, Integral | np.bool_):
        return int(label)
    if isinstance(label, float | np.floating):
        return int(label) if label.is_integer() else float(label)
    if isinstance(label, Decimal | Fraction):
        if float(label) == label:
            return canonical(float(label))
        exact = Fraction(label)
        return exact.numerator if exact.denominator == 1 else exact
    return bytes(label) if isinstance(label, bytes) else label


def _time(label: Foreign) -> Time:
    zoned = isinstance(label, datetime.datetime) and label.utcoffset() is not None
    label = getattr(label, "asm8", label)  # pandas' own, with its nanoseconds
    if isinstance(label, datetime.timedelta):
        return Time(DURATIONS, label // _MICROSECOND * _TICKS["us"])
    if isinstance(label, datetime.datetime):
        since = label - (_EPOCH.replace(tzinfo=datetime.UTC) if zoned else _EPOCH)
        return Time(ZONED if zoned else NAIVE, since // _MICROSECOND * _TICKS["us"])
    if isinstance(label, datetime.date):
        return Time(NAIVE, (label - _EPOCH.date()).days * _TICKS["D"])
    dated = isinstance(label, np.datetime64)
    if np.datetime_data(label.dtype)[0] not in _TICKS:  # months or years
        label = label.astype("M8[D]" if dated else "m8[s]")
    unit, step = np.datetime_data(label.dtype)
    kind = ZONED if zoned else NAIVE if dated else DURATIONS
    return Time(kind, int(label.astype(np.int64)) * step * _TICKS[unit])


def listed(labels: Labels) -> list[Hashable]:
    """An array's or an index's labels. NumPy's `tolist` makes integers of some times."""
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "mM":
        return list(labels) if np.datetime_data(labels.dtype)[0] != "us" else labels.tolist()
    return labels.tolist() if hasattr(labels, "tolist") else list(labels)


def places_in(known: Labels, labels: Labels) -> Array:
    """Where each of `labels` is among the `known` ones, in whatever form; −1 if it is not."""
    dtype = getattr(known, "dtype", None)
    alike = isinstance(dtype, np.dtype) and dtype == getattr(labels, "dtype", object)
    if alike and known.dtype.kind != "O" and len(known):
        known, labels = np.asarray(known), np.asarray(labels)
        order = known.argsort(kind="stable")
        nearest = order.take(known[order].searchsorted(labels), mode="clip")
        return np.where(known[nearest] == labels, nearest, -1)
    places = {canonical(label): place for place, label in enumerate(listed(known))}
    found = map(places.get, map(canonical, listed(labels)), repeat(-1))
    return np.fromiter(found, np.intp, len(labels))


def factorised(column: Foreign, sort: bool = False, name: str = "a column") -> tuple[Labels, Array]:
    """The different labels, and each entry's place among them; −1 where it is missing.

    The labels are an Index if the column is of pandas, and otherwise an array. With `sort` they
    are in order, if they have one.
    """
    if is_instance(column, "pyarrow", "Scalar"):  # NumPy would take its text for an array of bytes
        column = column.as_py()
    if hasattr(column, "factorize"):
        return _of_pandas(column, sort, name)
    if is_instance(column, "polars", "Series"):
        return _of_polars(column, sort, name)
    if is_instance(column, "pyarrow", "Array") or is_instance(column, "pyarrow", "ChunkedArray"):
        return _of_arrow(column, sort, name)
    if isinstance(column, np.ma.MaskedArray):
        present = ~np.ma.getmaskarray(column)
        labels, codes = factorised(column.data[present], sort, name)
        return labels, _spread(codes, present)
    # NumPy would make text of a list's numbers, or floats of its integers.
    values = np.asarray(column, None if hasattr(column, "dtype") else object)
    if values.dtype.kind in "OT" or (values.dtype.kind in "SU" and not sort):
        labels, codes = _of_objects(values.ravel().tolist(), sort, name)
    else:
        labels, codes = _of_plain(values.ravel())
    return labels, codes.reshape(values.shape)


def _of_plain(values: Array) -> tuple[Array, Array]:
    if values.dtype.kind == "i" and values.size:
        low = int(values.min())
        if int(values.max()) - low <= values.size:  # a tally takes half the memory of a sort
            offsets = np.subtract(values, low, dtype=np.intp)
            seen = np.bincount(offsets) > 0
            return (np.flatnonzero(seen) + low).astype(values.dtype), (seen.cumsum() - 1)[offsets]
    codes, present = np.full(values.size, -1), values == values
    labels, codes[present] = np.unique(values[present], return_inverse=True)
    if labels.dtype.kind in "mM":  # `tolist` makes integers of nanoseconds
        coarse = labels.astype(f"{labels.dtype.kind}8[us]")
        exact = (coarse.astype(labels.dtype) == labels).all()
        labels = coarse if exact else np.fromiter(labels, object, len(labels))
    return labels, codes


def _of_objects(entries: Sequence[Any], sort: bool, name: str) -> tuple[Array, Array]:
    """Only the different entries pass through Python."""
    try:
        places: dict[Any, int] = dict.fromkeys(entries, -1)
        forms = list(places)
        kinds = set(map(type, forms))
        if datetime.datetime in kinds:  # which is equal to its twin in the hour that clocks repeat
            folds = map(getattr, entries, repeat("fold"), repeat(0))
            entries = list(zip(entries, folds, strict=True))
            places = dict.fromkeys(entries, -1)
            forms = [form for form, _ in places]
        keys: list[Any] = forms if kinds <= {str, int, type(None)} else list(map(canonical, forms))
    except TypeError as error:
        raise TypeError(
            f"{name} holds what cannot be a label ({error}); each argument must be a string, a "
            "number or a date for each position, or a table of those"
        ) from None
    different = [key for key in dict.fromkeys(keys) if key is not None]
    if sort:
        with suppress(TypeError):
            different = sorted(different)
    numbers = dict(zip(different, range(len(different)), strict=True))
    if keys is not forms:
        firsts = dict(zip(reversed(keys), reversed(forms), strict=True))
        different = [firsts[key] for key in different]
        numbers = dict(zip(places, map(numbers.get, keys, repeat(-1)), strict=True))
    codes = np.fromiter(map(numbers.get, entries, repeat(-1)), np.intp, len(entries))
    return np.fromiter(different, object, len(different)), codes


def _of_pandas(column: Foreign, sort: bool, name: str) -> tuple[Labels, Array]:
    pd = sys.modules["pandas"]
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
        labels, codes = _of_objects(column.tolist(), sort, name)
        return as_index(labels.tolist()), codes
    codes, labels = pd.Series(column, copy=False).factorize(sort=sort)
    return labels, codes


def _of_polars(column: Foreign, sort: bool, name: str) -> tuple[Array, Array]:
    """Nulls are set aside first, since NumPy would make floats of the integers beside them."""
    whole = column.drop_nulls()
    wide = str(column.dtype).endswith("Int128")
    labels, codes = factorised(whole.to_list() if wide else whole.to_numpy(), sort, name)
    if zone := getattr(column.dtype, "time_zone", None):
        if labels.dtype == "M8[us]":
            dates = whole.gather(examples(codes, len(labels))).to_list()
        else:  # only pandas has a date with both nanoseconds and a zone
            index = require("pandas", "pandas").DatetimeIndex(labels.astype("M8[ns]"), tz="UTC")
            dates = index.tz_convert(zone)
        labels = np.fromiter(dates, object, len(labels))
    return labels, _spread(codes, column.is_not_null().to_numpy()) if column.has_nulls() else codes


def _of_arrow(column: Foreign, sort: bool, name: str) -> tuple[Array, Array]:
    if hasattr(column.type, "index_type"):
        column = column.cast(column.type.value_type)
    whole = column.drop_null() if column.null_count else column
    labels, codes = factorised(np.asarray(whole), sort, name)
    if getattr(column.type, "tz", None):
        dates = whole.take(examples(codes, len(labels))).to_pylist()
        labels = np.fromiter(dates, object, len(labels))
    return labels, _spread(codes, np.asarray(column.is_valid())) if column.null_count else codes


def _spread(codes: Array, present: Array) -> Array:
    spread = np.full(present.shape, -1)
    spread[present] = codes
    return spread


def examples(codes: Array, count: int) -> Array:
    """For each of so many labels, a flat position that has it."""
    positions = np.zeros(count + 1, np.intp)
    positions[codes.ravel()] = np.arange(codes.size)
    return positions[:-1]


def as_index(labels: Sequence[Hashable]) -> Labels:
    """A pandas Index, of objects if a common dtype would round some of the labels."""
    pd = require("pandas", "pandas")
    with suppress(TypeError, ValueError):
        index = pd.Index(labels)
        exact = index.nlevels == 1 and index.dtype.kind != "f"
        if exact or list(map(canonical, index)) == list(map(canonical, labels)):
            return index
    return pd.Index(labels, object, tupleize_cols=False)


def labelled_like(column: Foreign, values: Array) -> Foreign:
    """`values` under a column's labels, by which they will be matched to the readings."""
    if is_instance(column, "pandas", "Series"):
        return type(column)(values, column.index, copy=False)
    return column.copy(data=values) if is_instance(column, "xarray", "DataArray") else values
