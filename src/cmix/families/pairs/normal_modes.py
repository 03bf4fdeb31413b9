"""Where the likelihood of a normal source in normal noise may have its modes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from cmix._data.moments import sample_of, spread_about
from cmix._data.summaries import Summary
from cmix._priors import Continuous, typical_value
from cmix._typing import Array
from cmix.channels._anchors import informative
from cmix.families.pairs.base import Pair

_FEW_EFFECTS = 0.03  # as a share of all X
_REMOTE = 1e-3  # a ratio of scales that profiles cross in long strides
_IMPRECISE = 8  # times the geometric mean of se


def modes(family: Pair, summary: Summary) -> Sequence[Mapping[str, float]]:
    """A guess from the moments, and then the places where other modes may stand."""
    sample = informative(sample_of(summary))
    centre, spread, noise, se = _sizes(family, sample)
    if not se:
        return ()
    guesses = [_from_moments(family, _discounted(sample))]
    few = summary.counts.size <= (4096 if "mean" in family.known else 512)
    if guesses[0]["sparsity"] and not few and not family.replicates:
        guesses[0] |= _bulk(family, sample, guesses[0]["noise"])
    if guesses[0]["sparsity"] and "mean" in family.priors:
        known = noise if "noise" in family.known else 0.0
        places = _places_of_null(summary, sample, se / 4, spread / (noise or 1.0), spread, known)
        guesses += [guesses[0] | {"mean": float(place)} for place in places]
    if guesses[0]["sparsity"] and "scale" in family.priors:
        scales = scales_of_precise(noise * sample.column("se"), guesses[0]["scale"])
        guesses += [guesses[0] | {"scale": scale, "sparsity": 0.3} for scale in scales]
    # Such narrow modes are within reach only while the rows are weighed as they are.
    if {"noise", "sparsity"} <= family.priors.keys() and not family.replicates and few:
        guesses += [guesses[0] | split for split in _splits_by_size(sample, centre)]
    return [{name: guess[name] for name in family.priors} for guess in guesses]


def _sizes(family: Pair, summary: Summary) -> tuple[float, float, float, float]:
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


def _discounted(summary: Summary) -> Summary:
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


def _from_moments(family: Pair, sample: Summary) -> dict[str, float]:
    centre, spread, noise, se = _sizes(family, sample)
    sparsity = float(family.known.get("sparsity", 0.5))
    error = noise * spread_about(sample, "se") / (spread or 1.0)
    scale = (spread or noise * se) * (max(1 - error**2, 0.05) / max(1 - sparsity, 0.01)) ** 0.5
    guess = {"mean": centre, "scale": scale, "noise": noise, "sparsity": sparsity}
    if spread and "noise" in family.known and {"scale", "sparsity"} <= family.priors.keys():
        # Without the noise, the moments are share · scale² and 3 · share · scale⁴.
        errors = np.square(sample.column("se") * (noise / spread))
        excess = np.square((sample.column("y") - centre) / spread) - errors
        second = 1 - error**2
        fourth = sample.mean(excess * (excess - 4 * errors) - 2 * errors * errors) / 3
        if second > 0.05 and _FEW_EFFECTS * fourth < second**2:  # else outliers may rule them
            share = min(second**2 / fourth, 0.9) if fourth > 0 else 0.9
            guess |= {"scale": spread * (second / share) ** 0.5, "sparsity": 1 - share}
    return guess


def _places_of_null(
    summary: Summary,
    sample: Summary,
    small_se: float,
    spread_in_se: float,
    spread: float,
    noise: float,
) -> list[float]:
    """Where `mean` may have modes: on a cluster of readings, or on any precise one."""
    ordered = np.sort(sample.column("y"))
    run = 1 + ordered.size // 50
    widths = ordered[run:] - ordered[:-run]
    places = [ordered[ordered.size // 2]]
    if widths.size and widths.min() < spread / 100:
        places.append(ordered[widths.argmin() + run // 2])
    y, se, size = summary.column("y"), summary.column("se"), summary.size.item()
    sharp_se = spread_in_se * min(0.25 / size**0.5, 10 / size)
    if summary.extent("se").low >= max(small_se, sharp_se):
        return places
    precise = np.flatnonzero(se < small_se)
    precise = precise[np.argsort(se[precise], kind="stable")[:64]]
    # A reading that alone outweighs the rest makes a spike, which counts if the mean may be there.
    spikes = np.flatnonzero(se < sharp_se)
    if spikes.size:
        centre = summary.mean(np.where(se < math.inf, y, places[0]))
        spikes = spikes[abs(y[spikes] - centre) < 6 * spread / size**0.5 * (1 + 30 / size)]
    chosen = np.union1d(precise, spikes)
    chosen = chosen[np.lexsort((y[chosen], powers := np.frexp(se[chosen])[1]))]
    # Readings of like precision that lie within their errors of each other share a mode.
    last = (-math.inf, 0)
    for place, error, power in zip(y[chosen], se[chosen], np.sort(powers), strict=True):
        if power != last[1] or place > last[0] + noise * error:
            places.append(place)
            last = place, power
    return places


def scales_of_precise(errors: Array, scale: float) -> list[float]:
    """Errors far below `scale`. Readings with those may scatter a little, and no X be null."""
    small = errors[(errors > 0) & (errors < _REMOTE * scale)]
    if not small.size or errors.max() < 30 * small.min():
        return []
    logs = np.log(small)
    _, groups = np.unique((logs - logs.min()) // 3, return_inverse=True)
    return [*np.exp(np.bincount(groups, logs) / np.bincount(groups))[:8]]


def _bulk(family: Pair, sample: Summary, noise: float) -> dict[str, float]:
    """The centre and the noise of the densest readings, which large effects do not disturb."""
    y, se = sample.column("y"), sample.column("se")
    centre = float(family.known["mean"] if "mean" in family.known else np.median(y))
    if "noise" in family.priors:
        narrow = np.quantile(np.abs(y - centre)[se > 0] / se[se > 0], 0.1) / 0.126  # Φ⁻¹(0.55)
        noise = min(noise, float(narrow)) or noise
    return {"mean": centre, "noise": noise}


def _splits_by_size(sample: Summary, centre: float) -> list[dict[str, float]]:
    """With the noise unknown, any few of the nearest readings may be the null, or all but a few."""
    deviations, se = np.abs(sample.column("y") - centre), sample.column("se")
    order = np.argsort(deviations / se)
    few = 4 ** np.arange(min(math.ceil(math.log(order.size, 4)), 4))
    guesses = []
    for nulls in sorted({*few, *(order.size - few)}):
        near, far = order[:nulls], order[nulls:]
        noise = math.hypot(*(deviations[near] / se[near])) / nulls**0.5
        scale = math.hypot(*deviations[far]) / far.size**0.5
        if 0 < noise < math.inf and scale:
            guesses.append({"noise": noise, "scale": scale, "sparsity": nulls / order.size})
    return guesses


def refuse_unbounded(family: Pair, summary: Summary) -> None:
    """Raises if the null can sit on one reading while the noise sinks to 0."""
    mean, noise = family.priors.get("mean"), family.priors.get("noise")
    if not (isinstance(mean, Continuous) and isinstance(noise, Continuous) and noise.low == 0):
        return
    ranges = {name: (value, value) for name, value in family.known.items()}
    ranges |= {name: (prior.low, prior.high) for name, prior in family.priors.items()}
    mixed = ranges["sparsity"][1] > 0 and ranges["sparsity"][0] < 1 and ranges["scale"][1] > 0
    y = informative(summary).column("y")
    reachable = ((mean.low <= y) & (y <= mean.high)).any()
    if mixed and reachable and not np.any(summary.rows.get("spare", 0)):
        raise ValueError(
            "the likelihood is unbounded as mean nears any reading and noise nears 0, so there is "
            'no plug-in; fix mean or noise, give replicates, or use method="mixture"'
        )
