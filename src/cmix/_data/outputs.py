"""The estimates' dtype, and the user's `out`, which a refused call must leave as it was."""

from typing import Any

import numpy as np

from cmix._data.containers.units import is_instance, split_unit
from cmix._data.layout import Layout
from cmix._typing import Array, DType


def check(out: object, shape: tuple[int, ...], dtype: DType) -> None:
    """Refuses an `out` that cannot take estimates of this shape and dtype."""
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
    if split_unit(out)[1] or is_instance(out, "astropy.utils.masked", "Masked"):
        raise TypeError(f"out must be a plain or a NumPy masked array, not {type(out).__name__}")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}; give one of shape {shape}")
    if not out.flags.writeable:
        raise ValueError("out is read-only; give a writable array, or leave it out")
    if out.dtype.kind not in ("f" if dtype.kind == "f" else "biuf"):
        raise TypeError(f"out has dtype {out.dtype}, but the estimates are {dtype}; use that")


def direct_view(out: Array, rule: Array, y: Array, layout: Layout, complete: bool) -> Array | None:
    """`out` as (slices, positions), if a kernel may write the rule's values straight into it."""
    plain = out.dtype.char in "?bBhHiIlLqQfd" and out.dtype.isnative and out.flags.aligned
    if not plain or isinstance(out, np.ma.MaskedArray) or not _fits(rule, out.dtype):
        return None
    if out.dtype.kind != "f" and not complete:
        return None
    in_step = out.__array_interface__ == y.__array_interface__
    if np.may_share_memory(out, y) and not in_step:
        return None
    view = layout.flatten(np.asarray(out))
    return view if np.may_share_memory(view, out) else None


def store(estimates: Array, out: Array) -> None:
    """Copies the estimates into `out`, unless they were written there."""
    if estimates.dtype == out.dtype and np.may_share_memory(estimates, out):
        return
    masked = isinstance(out, np.ma.MaskedArray)
    if not _fits(np.nan_to_num(estimates) if masked else estimates, out.dtype):
        raise ValueError(f"out has dtype {out.dtype}, which cannot hold the estimates; use float64")
    out[...] = np.ma.masked_invalid(estimates) if masked else estimates


def _fits(values: Array, dtype: np.dtype[Any]) -> bool:
    if dtype.kind == "f":
        return not (np.abs(values) > np.finfo(dtype).max).any()
    return np.array_equal(values.astype(dtype), values)


def narrowest_for(top: int, reading: np.dtype[Any]) -> DType:
    """The readings' dtype if it holds 0, 1, … top exactly, and else the widest of its kind."""
    if reading.kind == "f":
        return reading if top <= 2 ** (np.finfo(reading).nmant + 1) else np.dtype(float)
    most = 1 if reading.kind == "b" else 2 ** (8 * reading.itemsize - (reading.kind == "i")) - 1
    return reading if top <= most else np.dtype(np.int64)
