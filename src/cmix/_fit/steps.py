"""The steps that `denoise`, `fit` and a fit's methods share."""

import importlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, cast, get_args

import numpy as np

from cmix._data.containers import is_chunked
from cmix._data.layout import AxisLike
from cmix._data.positions import Positions
from cmix._data.summaries import Summary
from cmix._decision.losses import Loss
from cmix._errors import Impossible
from cmix._fit import blame, misfit
from cmix._fit.engines import Weighed, has_memory, inferences
from cmix._mixture.interface import Inference
from cmix._mixture.rule import Rule
from cmix._plan import Method
from cmix._typing import Array
from cmix.families.base import Family, check_family

if TYPE_CHECKING:
    from cmix._regression.family import Regression

_METHODS = get_args(Method)


def read(
    y: object, per_position: dict[str, object], family: Family, axis: AxisLike, keep: bool = False
) -> Positions:
    """Checks a call's data; step 1's summary then comes from its `readings`."""
    if has_memory(family):
        ordered = importlib.import_module("cmix._filtering").OrderedPositions
        return ordered(y, per_position, family, axis, keep)
    if family.engine == "regression":
        per_position = cast("Regression", family).encoded(y, per_position, axis)
    if type(y) is np.ndarray or not is_chunked(y):
        return Positions(y, per_position, family, axis, keep)
    return chunked().ChunkedPositions(y, per_position, family, axis)


def chunked() -> Any:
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
    positions: Positions, summary: Summary, family: Family, method: str, tol: float | None
) -> Iterator[tuple[slice, Weighed]]:
    """Step 2, with any reading that no member allows, or hardly, named by its position."""
    if method == "mixture":
        family.check_priors(summary)
    try:
        groups = inferences(family, summary, method, tol)
        yield from misfit.watched(family, groups, summary, positions)
    except Impossible as error:
        blame.refuse(error, positions, error.slice_index)


def estimate(
    positions: Positions,
    weighed: Iterable[tuple[slice, Inference]],
    family: Family,
    loss: Loss,
    out: Array | None,
) -> Any:
    """Steps 3 and 4."""
    dtype = loss.dtype(family, positions.dtype)
    if out is not None:
        positions.check_out(out, dtype)
    rules = ((slices, Rule.of_law(mixture, loss.decide, loss.kind)) for slices, mixture in weighed)
    return positions.apply(rules, dtype, out)
