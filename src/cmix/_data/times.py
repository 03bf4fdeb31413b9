"""`time` and `sequence`, as the gap between each position and the one before."""

import math
import sys
from collections.abc import Callable, Hashable
from datetime import timedelta, tzinfo
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cmix._data.categories import labelled_like, listed
from cmix._data.containers.units import is_instance
from cmix._data.labels import coded_with, column_names
from cmix._typing import Array, Foreign, Labels

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

GAP = "time since the last"  # a column; inf where a sequence starts. No keyword can have this name
DATES = "dates in the index"  # among the data that a fit requires


def as_instants(time: Foreign) -> tuple[Array, tzinfo | None] | None:
    """Dates, periods or durations as NumPy's, with any zone, in which case they are in UTC.

    None for anything else.
    """
    if _is_numeric(time):
        return None
    time = time.array if is_instance(time, "pandas", "Series") else time
    if is_instance(dtype := getattr(time, "dtype", None), "pandas", "PeriodDtype"):
        # `to_timestamp` gives nanoseconds, which reach only from 1677 to 2262.
        unit = "ns" if time.freqstr.endswith("ns") else "us"
        return time.asfreq(unit, "start").asi8.view(f"M8[{unit}]"), None
    if getattr(getattr(dtype, "pyarrow_dtype", None), "tz", None):
        time = sys.modules["pandas"].DatetimeIndex(time)
    zone = getattr(time, "tz", None)
    values = np.asarray(time if zone is None else time.tz_convert(None))
    if values.dtype.kind == "O" and values.size:
        first = values.flat[0]
        if is_instance(first, "pandas", "Period") and values.ndim == 1:
            return as_instants(sys.modules["pandas"].PeriodIndex(values))
        if hasattr(first, "toordinal") or isinstance(first, timedelta):
            values = values.astype("m8[us]" if isinstance(first, timedelta) else "M8[us]")
    if values.dtype.kind not in "mM":
        return None
    if np.datetime_data(values.dtype)[0] in "YMW":
        values = values.astype(f"{values.dtype.kind}8[D]")
    return values, zone


def as_days(time: Foreign) -> Foreign:
    """Numbers as they are; dates and durations as days from the earliest, under the same labels."""
    refuse_one_value("time", time)
    if (found := as_instants(time)) is None:
        return time
    values, zone = found
    if zone is not None:
        # Days on which the clocks change are still whole days.
        local = sys.modules["pandas"].DatetimeIndex(values, tz="UTC").tz_convert(zone)
        local = local.tz_localize(None)
        values = np.asarray(local) if local.is_normalized else values
    ticks, missing = values.astype(np.int64).ravel(), np.isnat(values).ravel()
    # Unsigned, since nanoseconds can lie further apart than int64 holds.
    since = (ticks - ticks.min(initial=np.iinfo(np.int64).max, where=~missing)).view(np.uint64)
    unit, count = np.datetime_data(values.dtype)
    days = since / (np.timedelta64(1, "D") / np.array(1, f"m8[{count}{unit}]"))
    days[missing] = math.nan
    return labelled_like(time, days.reshape(values.shape))


def days_in(index: Labels) -> Foreign:
    """The days of an index of dates, durations or periods, or of its one such level; or None."""
    if not hasattr(index, "nlevels"):
        return None
    levels = (index.get_level_values(level) for level in range(index.nlevels))
    found = [days for level in levels if (days := as_days(level)) is not level]
    if len(found) > 1:
        raise ValueError("y's index has several levels of dates; say which is meant with time=")
    return found[0] if found else None


class Sequences(NamedTuple):
    """Numbers that are equal where the labels of `sequence` are, and NaN where one is missing.

    Attributes:
        numbers: Places among the `labels`; or, if there are none, the labels themselves.
    """

    numbers: Array
    labels: Labels = None

    def labels_at(self, places: Array) -> list[Hashable]:
        numbers = self.numbers.flat[places]
        return list(numbers) if self.labels is None else listed(self.labels[numbers.astype(int)])


def as_sequences(
    labels: Foreign, dimensions: int, aligned: Callable[[Foreign], Array]
) -> Sequences:
    """For readings with so many axes, beside which `aligned` lays out numbers."""
    if not isinstance(labels, list) and column_names(labels) is None:
        refuse_one_value("sequence", labels)
    if _is_numeric(labels) and not (abs(labels) >= 2**53).any():  # as floats, large ids would merge
        return Sequences(aligned(labels))
    codes, different = coded_with("sequence", labels, dimensions, aligned)
    return Sequences(np.where(codes < 0, math.nan, codes), different)


def refuse_one_value(name: str, data: "ArrayLike") -> None:
    """One value would broadcast, and so say nothing. It is often the name of a column."""
    if not np.ndim(data):
        column = f", as in {name}=table[{data!r}]" if isinstance(data, str) else ""
        raise ValueError(f"{name}={data!r} is one value; give one for each position{column}")


def _is_numeric(data: object) -> bool:
    return getattr(getattr(data, "dtype", None), "kind", "O") in "biuf"


def _refuse_interleaved(sequence: Array, changes: Array) -> None:
    """A table sorted by date would start afresh at nearly every reading."""
    series = changes.size // max(changes.shape[-1], 1)
    count = np.count_nonzero(changes)
    if 2 * count > changes.size and count + series > 2 * series * np.unique(sequence).size:
        raise ValueError(
            "the labels of sequence take turns, and the source starts afresh at each change; "
            "sort the readings by sequence and then by time, or use by= to fit each alone"
        )


def gaps_between(
    time: Array | None, sequence: Array | None, whole: bool, name: Callable[[str, Array], str]
) -> Array:
    """The gaps along the last axis, checked. `name` says where a mask of an argument is set."""
    given = {"time": time, "sequence": sequence}
    for argument, values in given.items():
        if values is not None and not (finite := np.isfinite(values)).all():
            raise ValueError(f"{name(argument, ~finite)} is missing; give one for each position")
    gaps = np.ones(np.broadcast_shapes(*(v.shape for v in given.values() if v is not None)))
    if time is not None:
        time = time if time.dtype.kind == "f" else time.astype(np.int64, copy=False)
        if time.dtype.kind == "i" and time.size and int(time.max()) - int(time.min()) >= 2**63:
            time = time.astype(float)  # a difference could overflow
        np.subtract(time[..., 1:], time[..., :-1], out=gaps[..., 1:])
    gaps[..., :1] = math.inf
    if sequence is not None:
        changes = sequence[..., 1:] != sequence[..., :-1]
        np.copyto(gaps[..., 1:], math.inf, where=changes)
        _refuse_interleaved(sequence, changes)
    if (back := gaps < 0).any():
        raise ValueError(
            f"{name('time', back)} is earlier than the time before it; sort the readings by time, "
            "or give sequence= to start afresh there"
        )
    if whole and time is not None and time.dtype.kind == "f":
        steps = gaps.round()
        with np.errstate(invalid="ignore"):
            broken = abs(gaps - steps) > 1e-6 * gaps
        if broken.any():
            raise ValueError(
                f"{name('time', broken)} is {gaps[broken][0]:g} after the time before it, but a "
                "chain takes whole steps, and dates count in days; give time= as whole numbers"
            )
        return steps
    return gaps
