"""The engine for `offset`, `covariates` and `group`. docs/regression.md describes the method."""

from collections.abc import Iterator

from cmix._data.summaries import Summary
from cmix._mixture.first_stage import learn_noise
from cmix._mixture.mixture import Mixture
from cmix._regression.backgrounds import OverBackgrounds, may_differ
from cmix._regression.family import Regression
from cmix._regression.flexible import FlexibleRegression, guide_of
from cmix._regression.inference import Fitted
from cmix._regression.posterior import PARAMETER_TOL
from cmix._stored import Fields

_FEW = 16  # counts over a background; with fewer, three moments say too little of a shift


def inferences(
    family: Regression, summary: Summary, method: str, tol: float | None, start: int = 0
) -> Iterator[tuple[slice, Fitted | FlexibleRegression | OverBackgrounds]]:
    """Step 2, for one sequence."""
    if not summary.counts.size:
        raise ValueError("no position has a reading and all its other data, so none can be fitted")
    family = learn_noise(family, summary, method, Mixture, averaged=True)
    yield slice(start, start + 1), _fitted(family, summary, method, tol, None)


def restored(
    family: Regression, summary: Summary, method: str, tol: float | None, fields: Fields
) -> Fitted | FlexibleRegression | OverBackgrounds:
    """A fit, from what it stored."""
    return _fitted(family._with(fields["noise"]), summary, method, tol, fields)


def _fitted(
    family: Regression, summary: Summary, method: str, tol: float | None, fields: Fields | None
) -> Fitted | FlexibleRegression | OverBackgrounds:
    if may_differ(family, summary):
        return OverBackgrounds(_regressed, family, summary, method, tol, fields)
    return _regressed(family, summary, method, tol, fields)


def _regressed(
    family: Regression, summary: Summary, method: str, tol: float | None, fields: Fields | None
) -> Fitted | FlexibleRegression:
    if family.compound.engine == "members":
        return Fitted(family, summary, method, tol, fields)
    single = "trials" in summary.rows and summary.extent("trials").high <= 1
    if single and (family.keys or family.grouped):  # then the readings show no shape
        return Fitted(guide_of(family), summary, method, tol, fields)
    faint = getattr(family.channel, "has_counts", False) and summary.size.item() < _FEW
    if faint and (family.keys or family.grouped):
        return Fitted(guide_of(family), summary, method, tol or PARAMETER_TOL, fields)
    return FlexibleRegression(family, summary, method, tol, fields)
