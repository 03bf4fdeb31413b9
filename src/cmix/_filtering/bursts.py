"""Modes at which a chain with unknown levels leaves one just once: a flare, or an outage."""

import math
from collections.abc import Mapping
from types import SimpleNamespace

import numpy as np

from cmix._data.times import GAP
from cmix._filtering.series import Series, typical
from cmix._inference.members import Guesses
from cmix._priors import Continuous
from cmix._typing import Array, Named
from cmix.channels import Channel
from cmix.sources.chain import LEVELS

_PART = 2**16  # positions at a time
_NARROWEST = 8  # positions; the excerpt holds the greatest jump, so single readings need no search
_WORTH_TRYING = 3.5  # standard errors
_MOST = 3  # on each side
_DEPTH = 15.0  # nats below a mode that a start may lie


def bursts(series: Series) -> Guesses:
    """Starts for a search."""
    return [_start(series, *levels) for levels in _stretches(series)]


def likely_bursts(series: Series, excerpt: Series, mode: Mapping[str, float]) -> Guesses:
    """Those starts that could rival the `mode` of an excerpt, which has probably missed them."""
    if not (stretches := _stretches(series)):
        return []
    laws = excerpt.laws({name: np.array([value]) for name, value in mode.items()}, np.ones(1))
    level = sum(float(law.mean().sum()) for _, law in laws) / excerpt.size
    # Raw estimates may be biased, as those of small counts are, so only their differences serve.
    flat, *starts = (
        {**mode, **_start(series, level, level + there - rest)}
        for rest, there in [(0.0, 0.0), *stretches]
    )
    tried = mode, flat, *starts
    own, base, *theirs = series.log_likelihood({n: np.array([m[n] for m in tried]) for n in mode})
    # The excerpt's level is a little off for the whole series, which costs so many nats at most.
    least = max(base, own - _DEPTH - 5 * series.size / excerpt.size)
    return [start for start, height in zip(starts, theirs, strict=True) if height > least]


def _start(series: Series, rest: float, there: float) -> dict[str, float]:
    steps = series.size * typical(series.rows[GAP])
    wanted = dict(zip(LEVELS, sorted([rest, there]), strict=True), switch=2 / steps)
    start = {}
    for name, value in wanted.items():
        if isinstance(prior := series.family.priors.get(name), Continuous):
            margin = 1e-6 * min(abs(value) + abs(rest - there), float(prior.middle()[1]))
            start[name] = min(max(value, prior.low + margin), prior.high - margin)
    return start


def _stretches(series: Series) -> list[tuple[float, float]]:
    """For the highest and the lowest few, of any length: the mean of X elsewhere, and there."""
    family = series.family
    sums = _block_sums(family.channel, series.rows) if LEVELS[0] in family.priors else None
    if sums is None or not sums[0].any():
        return []
    weight, total = sums.sum(axis=1)
    centre, found = total / weight, []
    sums[1] -= centre * sums[0]
    scatter = math.sqrt(np.square(sums[1]).sum() / weight)
    while sums.shape[1] > 2 and scatter > 0:
        weights, excess = sums[:, 1:] + sums[:, :-1]  # stretches overlap by half
        scores = excess / np.sqrt(weights + 1e-300) / scatter
        for best in scores.argmin(), scores.argmax():
            if abs(scores[best]) > _WORTH_TRYING and weights[best] < weight:
                rest = centre - excess[best] / (weight - weights[best])
                found.append((scores[best], rest, centre + excess[best] / weights[best]))
        sums = np.add.reduceat(sums, np.arange(0, sums.shape[1], 2), axis=1)
    found.sort()
    chosen = found if len(found) <= 2 * _MOST else found[:_MOST] + found[-_MOST:]
    return [(float(rest), float(there)) for _, rest, there in chosen]


def _block_sums(channel: Channel, rows: Named) -> Array | None:
    """Of weights, and of weighted raw estimates. Imprecise readings count for less."""
    parts, typical = [], math.nan
    for start in range(0, rows["y"].size, _PART):
        part = {n: c[start : start + _PART] if c.size > 1 else c for n, c in rows.items()}
        rough = channel.rough(
            SimpleNamespace(**{n: c.astype(float) for n, c in part.items() if n != GAP})
        )
        if rough is None:
            return None
        x, error = np.broadcast_arrays(*rough)
        told = np.isfinite(x + error)
        if math.isnan(typical) and told.any():
            typical = max(float(np.median(error[told][:1024])), 1e-150)
        weights = np.where(told, np.square(typical / np.maximum(error, typical)), 0)
        edges = np.arange(0, x.size, _NARROWEST // 2)
        parts.append([np.add.reduceat(v, edges) for v in (weights, np.where(told, weights * x, 0))])
    return np.hstack(parts) if parts else None
