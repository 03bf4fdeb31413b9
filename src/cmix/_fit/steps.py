"""The steps that `denoise`, `fit` and a fit's methods share."""

import importlib
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, cast, get_args

import numpy as np

from cmix._data.containers import is_chunked
from cmix._data.layout import AxisLike
from cmix._data.positions import FREQUENCY, Positions
from cmix._data.ragged import parts_of
from cmix._data.summaries import Summary
from cmix._decision.losses import Loss
from cmix._errors import ConvergenceError, Impossible
from cmix._fit import blame, misfit
from cmix._fit.engines import Weighed, has_memory, inferences, kind_of, refuse_memory
from cmix._mixture.interface import Inference
from cmix._mixture.rule import Rule
from cmix._plan import Method
from cmix._progress import progress_bar
from cmix._typing import Array, Foreign
from cmix.families.base import Family, check_family

if TYPE_CHECKING:
    from cmix._regression.family import Regression

_METHODS = get_args(Method)


def read(
    y: Foreign,
    per_position: dict[str, object],
    family: Family,
    axis: AxisLike,
    keep: bool = False,
) -> Positions:
    """Checks a call's data; step 1's summary then comes from its `readings`."""
    if type(y) is not np.ndarray and hasattr(type(y), "tocsr"):
        in_blocks = y.ndim == 2 and 0 not in y.shape and not isinstance(axis, tuple)
        plain = in_blocks and kind_of(family).exchangeable and not family.replicates
        if plain and "by" not in per_position:
            from cmix._data.sparse import SparsePositions

            return SparsePositions(y, per_position, family, axis)
        y = y.toarray()
    if FREQUENCY in per_position:
        refuse_memory(family, FREQUENCY, "repeat the readings, in their order")
    if "by" in per_position and "by" not in family.columns:
        return _read_by_label(y, dict(per_position), family, axis, keep)
    if has_memory(family):
        ordered = importlib.import_module("cmix._filtering").OrderedPositions
        return ordered(y, per_position, family, axis, keep)
    if family.engine == "regression":
        per_position = cast("Regression", family).encoded(y, per_position, axis)
    if type(y) is np.ndarray or not is_chunked(y):
        return Positions(y, per_position, family, axis, keep)
    return chunked().ChunkedPositions(y, per_position, family, axis)


def _read_by_label(
    y: object, per_position: dict[str, object], family: Family, axis: AxisLike, keep: bool
) -> Positions:
    from cmix._fit.by import by_label, series_by_label

    if axis is not None:
        raise ValueError("by= and axis= each make slices; give one, with labels that broadcast")
    if is_chunked(y):
        raise TypeError("by= needs the readings in memory; give y.compute(), or use axis=")
    labels = per_position.pop("by")
    if has_memory(family):
        return series_by_label(y, per_position, labels, family, keep)
    return by_label(read(y, per_position, family, None, keep), labels, family)


def chunked() -> ModuleType:
    """The code for Dask arrays, which loads on first use."""
    return importlib.import_module("cmix._fit.chunked")


def check_call(family: object, method: object) -> None:
    """Refuses what is not a family, or not a method."""
    check_family(family, "give y first")
    if not isinstance(method, str) or method not in _METHODS:
        raise ValueError(
            f'method={method!r} is unknown; use "mixture" or "plugin", or for the oracle a '
            "family with no unknowns, from family.given(…)"
        )


def weigh(
    positions: Positions,
    summary: Summary,
    family: Family,
    method: str,
    tol: float | None,
    progress: bool = False,
) -> Iterator[tuple[slice, Weighed]]:
    """Step 2. A reading that no member allows, or hardly, is named, and so is a bad slice."""
    groups = _weighed(positions, summary, family, method, tol)
    return _with_progress(groups, summary.batch) if progress else groups


def _with_progress(
    groups: Iterable[tuple[slice, Weighed]], total: int
) -> Iterator[tuple[slice, Weighed]]:
    with progress_bar(True, 0, total, "slice") as advance:
        for slices, inference in groups:
            advance(slices.stop - slices.start)
            yield slices, inference


def _weighed(
    positions: Positions, summary: Summary, family: Family, method: str, tol: float | None
) -> Iterator[tuple[slice, Weighed]]:
    def fitted(part: Summary, start: int) -> Iterator[tuple[slice, Weighed]]:
        if method == "mixture":
            family.check_priors(part)
        return inferences(family, part, method, tol, start)

    watch = misfit.Watch(family, summary, positions)
    for start, part in parts_of(summary):
        done = start
        try:
            for slices, inference in watch.over(fitted(part, start), part, start):
                done = slices.stop
                yield slices, inference
        except Impossible as error:
            blame.refuse(error, positions, error.slice_index)
        except (ValueError, ConvergenceError) as error:
            if positions.batch_shape:
                blame.name_slice(error, positions, part, range(done, start + part.batch), fitted)
            raise


def estimate(
    positions: Positions,
    weighed: Iterable[tuple[slice, Inference]],
    family: Family,
    loss: Loss,
    out: Array | None,
) -> Foreign:
    """Steps 3 and 4."""
    dtype = loss.dtype(family, positions.dtype)
    if out is not None:
        positions.check_out(out, dtype)
    rules = ((slices, Rule.of_law(mixture, loss.decide, loss.kind)) for slices, mixture in weighed)
    return positions.apply(rules, dtype, out)
