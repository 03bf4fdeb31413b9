"""`time` and `sequence`, as the gap between each position and the one before."""

import math
import sys
from collections.abc import Callable

import numpy as np

from cmix._data.categories import factorised, labelled_like
from cmix._data.containers.units import is_instance
from cmix._typing import Array, Foreign, Labels

GAP = "time since the last"  # a column; inf where a sequence starts. No keyword can have this name
DATES = "dates in the index"  # among the data that a fit requires


def as_days(time: Foreign) -> Foreign:
    """Numbers as they are; dates and durations as days from the earliest, under the same labels."""
    if is_instance(time, "pandas", "Series") and not _is_numeric(time):
        return labelled_like(time, as_days(time.array))
    if hasattr(time, "to_timestamp") and hasattr(time, "asfreq") and not _is_numeric(time):
        time = time.to_timestamp()  # periods
    if getattr(getattr(getattr(time, "dtype", None), "pyarrow_dtype", None), "tz", None):
        time = sys.modules["pandas"].DatetimeIndex(time)
    if getattr(time, "tz", None) is not None:
        # Days on which the clocks change are still whole days.
        local = time.tz_localize(None)
        time = local if local.is_normalized else time.tz_convert(None)
    values: Array = np.asarray(time) if not _is_numeric(time) else np.empty(0)
    if values.dtype.kind == "O" and values.size and hasattr(values.flat[0], "toordinal"):
        values = values.astype("datetime64[us]")
    if values.dtype.kind not in "mM":
        return time
    if np.datetime_data(values.dtype)[0] in "YM":
        values = values.astype(f"{values.dtype.kind}8[D]")
    origin = np.sort(values, axis=None)[:1].reshape(-1)  # NaT sorts last
    return labelled_like(
        time, ((values.ravel() - origin) / np.timedelta64(1, "D")).reshape(values.shape)
    )


def days_in(index: Labels) -> Foreign:
    """The days of an index of dates, durations or periods, or of its one such level; or None."""
    if not hasattr(index, "nlevels"):
        return None
    levels = (index.get_level_values(level) for level in range(index.nlevels))
    found = [days for level in levels if (days := as_days(level)) is not level]
    if len(found) > 1:
        raise ValueError("y's index has several levels of dates; say which is meant with time=")
    return found[0] if found else None


def as_codes(labels: Foreign) -> Foreign:
    """Numbers that are equal where the labels are, and NaN where one is missing."""
    if _is_numeric(labels):
        return labels
    codes = factorised(np.asarray(labels))[1]
    return labelled_like(labels, np.where(codes < 0, math.nan, codes))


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
