"""The default priors of NormalMeans."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from cmix._data.summaries import Summary
from cmix._priors import Choice, typical_value
from cmix._priors.continuous import Beta, Cauchy, HalfCauchy, LogNormal
from cmix.families.anchors import spread_about
from cmix.families.base import Family

_IMPRECISE = 8  # times the geometric mean of se


def default_priors(family: Family, summary: Summary) -> Mapping[str, Any]:
    """The priors that UNKNOWN stands for."""
    summary = informative(summary)
    _refuse_confounded(family, summary)
    centre, spread, noise, se = sizes(family, discounted(summary))
    unit = math.hypot(spread, noise * se) or abs(centre) or 1.0
    # With no readings at all, Cauchy priors would leave X with no mean and no variance.
    blind = not summary.counts.size
    priors = {
        "mean": Choice([-1.0, 1.0]) if blind else Cauchy(centre, unit),
        "scale": LogNormal(unit, 1.0) if blind else HalfCauchy(2 * unit),
        "sparsity": Beta(0.5, 1),
        "noise": LogNormal(noise or unit / (se or 1.0), 1.0),
    }
    if (value := _only_exact_value(family, summary, noise)) is not None:
        # The likelihood is then unbounded, and every prior's posterior collapses to this.
        priors |= {"mean": Choice([value]), "scale": Choice([0.0])}
    return priors


def _only_exact_value(family: Family, summary: Summary, noise: float) -> float | None:
    """The one value that the exact readings, and any known mean, repeat."""
    if noise and (summary.extent("se").low or not summary.counts.size):
        return None
    y = summary.column("y")
    exact = y[summary.column("se") == 0] if noise else y
    if "mean" in family.known:
        exact = np.append(exact, family.known["mean"])
    elif "mean" not in family.unknown:
        return None
    dense = "scale" in family.unknown and family.known.get("sparsity") == 0
    return float(exact[0]) if exact.size > 1 and not np.ptp(exact) and dense else None


def sizes(family: Family, summary: Summary) -> tuple[float, float, float, float]:
    """The readings' centre, their spread about it, a guess at `noise`, and the mean `se`."""
    se = summary.mean_of("se")
    centre = float(family.known["mean"]) if "mean" in family.known else summary.mean_of("y")
    spread = spread_about(summary, "y", centre)
    if family.replicates and "noise" in family.priors and summary.rows["spare"].any():
        scatter = spread_about(summary, "scatter")
        noise = scatter / summary.mean_of("spare") ** 0.5
    elif "noise" in family.unknown:
        noise = spread / (se or 1.0) / 2**0.5
    else:
        noise = typical_value(family.priors.get("noise", family.known.get("noise")))
    return centre, spread, float(noise), se


def _refuse_confounded(family: Family, summary: Summary) -> None:
    if not {"noise", "scale"} <= set(family.unknown) or family.known.get("sparsity") != 0:
        return
    se = summary.extent("se")
    if 0 <= se.high - se.low <= 1e-6 * se.high and not np.any(summary.rows.get("spare", 0)):
        raise ValueError(
            "with one reading of each value and equal se, the readings show only "
            "scale² + noise², so both cannot be UNKNOWN; give noise a number or a prior of "
            "your own, or give replicates"
        )


def discounted(summary: Summary) -> Summary:
    """Counts a reading for less if it is so imprecise that its noise would swamp the moments."""
    found = summary.extent("se")
    if found.high <= _IMPRECISE * found.low:
        return summary
    se = summary.column("se")
    noisy = summary if found.low else summary.where(se > 0)
    limit = _IMPRECISE * math.exp(noisy.mean(np.log(noisy.column("se"))))
    shares = np.maximum(se, limit)[None]
    np.square(np.divide(limit, shares, out=shares), out=shares)
    return Summary(summary.rows, np.multiply(shares, summary.counts, out=shares))


def informative(summary: Summary) -> Summary:
    """The rows whose `se` is finite."""
    if not summary.counts.size or summary.extent("se").high < math.inf:
        return summary
    return summary.where(summary.column("se") < math.inf)
