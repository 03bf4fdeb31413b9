"""The engine for `offset`, `covariates` and `group`. docs/regression.md describes the method."""

from collections.abc import Iterator

from cmix._data.summaries import Summary
from cmix._regression.family import Regression
from cmix._regression.inference import Fitted
from cmix._stored import Fields


def inferences(
    family: Regression, summary: Summary, method: str, tol: float | None, start: int = 0
) -> Iterator[tuple[slice, Fitted]]:
    """Step 2, for one sequence."""
    if not summary.counts.size:
        raise ValueError(
            "no position has a reading and all its covariates, so nothing can be fitted"
        )
    yield slice(start, start + 1), Fitted(family, summary, method, tol)


def restored(
    family: Regression, summary: Summary, method: str, tol: float | None, fields: Fields
) -> Fitted:
    """A fit, from what it stored."""
    return Fitted(family, summary, method, tol, fields)
