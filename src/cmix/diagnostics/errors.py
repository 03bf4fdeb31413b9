"""Whether a misfit points to the standard errors."""

import math

import numpy as np

from cmix._data.moments import sample_of
from cmix._data.summaries import Summary
from cmix.families.base import Family

_QUARTILE = 0.6745  # of the standard normal law
_CLEAR = 3.0  # standard errors
_SAMPLED = 2**15


def blame_errors(family: Family, summary: Summary, symptom: str) -> str:
    """What to add to a symptom if `se` looks wrong: how, and the mends. Otherwise it is empty."""
    if "se" not in summary.rows or family.replicates or "noise" not in family.known:
        return ""
    estimated = "df" in summary.rows
    verdict = "" if estimated else _too_large(summary, float(family.known["noise"]))
    if not verdict and "less spread out" in symptom:
        verdict = "se looks too large"
    elif not verdict and "more spread out" in symptom:
        verdict = "se looks too small"
    elif not verdict and ("heavier tails" in symptom or "too far out" in symptom):
        verdict = "se may be too small"
    mends = ["df= if each is an estimate"] * (not estimated)
    mends += ["a named source with noise=cmix.UNKNOWN if all are off by one factor"]
    return verdict and f"; {verdict}, so give {', or '.join(mends)}"


def _too_large(summary: Summary, noise: float) -> str:
    """Whatever X's law, at most half the readings lie within the noise's quartile of a point."""
    sample = sample_of(summary, _SAMPLED)
    sample = sample.where((sample.column("se") > 0) & (sample.column("se") < math.inf))
    y, se, counts = sample.column("y"), sample.column("se"), sample.counts[0]
    if not y.size:
        return ""
    near = np.abs(y - np.median(y)) < _QUARTILE * noise * se
    small, large = (
        counts[some] @ (2.0 * near[some] - 1) > _CLEAR * counts[some].sum() ** 0.5
        for some in (se <= np.quantile(se, 0.25), se >= np.quantile(se, 0.75))
    )
    if large and not small:
        return "se looks too large where it is large, and may be too small where it is small"
    return "se looks too large" * bool(large)
