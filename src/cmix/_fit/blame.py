"""Finding the reading that makes a sequence impossible, to name it in the message."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NoReturn

import numpy as np

from cmix._data.positions import Positions
from cmix._data.summaries import Summary, pick
from cmix._errors import ConvergenceError, Impossible
from cmix._mixture.likelihood import total_log_likelihood
from cmix._typing import Array

_BLOCK = 2**18  # members times rows


def refuse(error: Impossible, positions: Positions, sequence: int) -> NoReturn:
    """Raises for the first reading of the sequence that no member allows, or else for them all."""
    if error.members or not error.family.priors:
        slices = slice(sequence, sequence + 1)
        readings = positions.readings.part(slices).by_position()
        rows = readings.columns
        if all(column.size == 1 for name, column in rows.items() if name != "y"):
            values = np.unique(rows["y"])
            never = np.isin(rows["y"], values[_ruled_out(error, rows | {"y": values[None]})])
        else:
            never = _ruled_out(error, rows)[None]
        if readings.missing is not None:
            never = never & ~readings.missing
        if never.any():
            raise ValueError(positions.impossible(slices, never)) from None
    raise ValueError(str(error)) from None


def name_slice(
    error: Exception,
    positions: Positions,
    summary: Summary,
    unfitted: range,
    fit: Callable[[Summary, int], Iterable[object]],
) -> None:
    """Raises an error again with the name of its slice, one of the last of the summary's."""
    start = unfitted.stop - summary.batch
    for b in unfitted:
        try:
            if summary.batch == 1:
                raise error
            list(fit(summary.take(slice(b - start, b - start + 1)), b))
        except (ValueError, ConvergenceError) as own:
            if type(own) in (ValueError, ConvergenceError):  # a user's own class stays as it is
                raise type(own)(f"in {positions.slice_name(b)}: {own}") from None
            return


def _ruled_out(error: Impossible, rows: Mapping[str, Array]) -> Array:
    """Which rows have probability 0 under all the members that were tried."""
    members = {name: values[None] for name, values in (error.members or {}).items()}
    best = np.empty(np.broadcast(*rows.values()).size)
    step = 1 + _BLOCK // max((values.size for values in members.values()), default=1)
    sequences = {name: column.T for name, column in rows.items()}  # of one row each
    for start in range(0, best.size, step):
        some = slice(start, start + step)
        summary = Summary(pick(sequences, some), np.ones((best[some].size, 1)))
        best[some] = total_log_likelihood(error.family, summary, members).max(axis=1)
    return best == -math.inf
