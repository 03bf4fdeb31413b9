"""Guesses at the parameters of a pair that has no closed form, from the moments of its readings."""

import math
from collections.abc import Mapping, Sequence
from types import SimpleNamespace

import numpy as np

from cmix import sources
from cmix._data.moments import sample_of
from cmix._data.summaries import Summary
from cmix._typing import Array, Rows
from cmix.families.pairs.base import Pair
from cmix.families.pairs.checks import typical_members
from cmix.families.pairs.integration.products import Products
from cmix.families.pairs.normal_modes import scales_of_precise
from cmix.families.protocol import is_built_in

_OUTLYING = 8  # times the median distance from the median, beyond which estimates are clipped
_LOCATED = 256  # readings, if each one's likelihood must be searched


def starting_points(pair: Pair, summary: Summary) -> Sequence[Mapping[str, float]]:
    """For a built-in source, the member with X's rough mean and standard deviation."""
    sample = sample_of(summary)
    with np.errstate(all="ignore"):
        rough = pair.channel.rough(SimpleNamespace(**sample.rows))
        if rough is None and sample.counts.size:
            sample = sample_of(summary, _LOCATED)
            rough = _most_likely(pair, SimpleNamespace(**sample.rows))
        if rough is None or not sample.counts.size:
            return ()
        counts, estimates, errors = (a[0] for a in np.broadcast_arrays(sample.counts, *rough))
        if not (used := (errors < math.inf) & (counts > 0)).any():
            return ()
        guess = _matched(pair.source, *_moments(counts[used], estimates[used], errors[used]))
    free = {name: float(value) for name, value in guess.items() if name in pair.priors}
    if not (free and all(map(math.isfinite, free.values()))):
        return ()
    if "scale" not in free or pair.known.get("sparsity") == 0:
        return [free]
    few_nulls = {"sparsity": 0.3} if "sparsity" in pair.priors else {}
    scales = scales_of_precise(errors[used], free["scale"])
    return [free, *(free | few_nulls | {"scale": scale} for scale in scales)]


def _most_likely(pair: Pair, rows: Rows) -> tuple[Array, Array] | None:
    """In place of `rough`: each likelihood's mode and width, unless some have several modes."""
    if pair.unknown or not is_built_in(pair.source):
        return None
    theta = next(typical_members(pair, SimpleNamespace(**pair.known)))
    products = Products(pair, theta, rows, moments=False)
    centres, widths, marks, _ = products.readings
    if not np.isnan(marks[:, 1:]).all():
        return None
    x, shape = products.transform.backward(centres), products.likelihood.shape
    return x.reshape(shape), (widths * products.transform.slope(x)).reshape(shape)


def _moments(counts: Array, estimates: Array, errors: Array) -> tuple[np.float64, np.float64]:
    """X's mean and standard deviation. Outliers and very imprecise readings count for less."""
    centre = np.median(estimates)
    unit = max(np.median(np.abs(estimates - centre)), np.median(errors)) or 1.0
    z, errors = ((estimates - centre) / unit).clip(-_OUTLYING, _OUTLYING), errors / unit
    weights = counts / (1 + (errors / 3) ** 2) ** 2
    mean = np.average(z, weights=weights)
    spread, noise = (np.average(v**2, weights=weights) for v in (z - mean, errors))
    return centre + unit * mean, unit * np.sqrt(max(spread - noise, (spread + noise) / 50))


def _matched(source: sources.Source, mean: np.float64, sd: np.float64) -> dict[str, np.float64]:
    if isinstance(source, sources.Normal):
        return {"mean": mean, "scale": sd}
    if isinstance(source, sources.Laplace | sources.StudentT):
        return {"mean": mean, "scale": sd / math.sqrt(2), "tails": np.float64(4)}
    mean = max(mean, sd / 4)
    if isinstance(source, sources.Gamma):
        return {"mean": mean, "shape": (mean / sd) ** 2}
    if isinstance(source, sources.LogNormal):
        variance = np.log1p((sd / mean) ** 2)
        return {"median": mean * np.exp(-variance / 2), "sigma": np.sqrt(variance)}
    if isinstance(source, sources.Beta):
        mean = np.clip(mean, min(sd / 4, 0.5), max(1 - sd / 4, 0.5))
        return {"mean": mean, "concentration": np.maximum(mean / sd * (1 - mean) / sd - 1, 0.3)}
    return {}
