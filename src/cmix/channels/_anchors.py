"""Rough sizes of X, from estimates `y` of it with standard errors `se`."""

import math
from collections.abc import Callable

import numpy as np

from cmix._data.moments import root_mean_square, spread_about
from cmix._data.summaries import Summary
from cmix._priors.anchor import Anchor
from cmix._typing import Array
from cmix.domains import Domain

_VAGUE = 8  # times the spread that the other readings show
_PRECISE = 2  # the rank of the third reading: fewer show no spread
_EXACT = 1e-6  # of the spread
_STEP = 0.02  # decades


def anchor_of(summary: Summary, centre: float | None, sparse: bool, noise: float | None) -> Anchor:
    """`noise` multiplies `se`. If it is None, half of the readings' variance is put down to it."""
    summary = informative(summary)
    weighed = discounted(summary, centre, sparse, 1.0 if noise is None else noise)
    se = weighed.mean_of("se")
    middle = weighed.mean_of("y") if centre is None else centre
    spread = spread_about(weighed, "y", middle)
    if noise is None:
        noise = spread / (se or 1.0) / 2**0.5
    unit = math.hypot(spread, noise * se) or abs(middle) or 1.0
    margin = unit / (2 * max(weighed.size.item(), 1) ** 0.5)
    anchor = Anchor(middle, unit, margin, noise or unit / (se or 1.0))
    if not summary.counts.size:
        return anchor._replace(empty=True)
    value = None if sparse else _repeated_exactly(summary, centre, noise, _EXACT * unit)
    if value is None:
        return anchor
    if (summary.rows["y"] == value).all() and not noise * summary.extent("se").low:
        anchor = anchor._replace(centre=value, constant=True)
    # Under a density such ties cannot occur, so they must not outweigh readings that differ.
    least = max(_unexplained(summary, value, noise) / 10, unit / 1000)
    return anchor._replace(least_spread=min(least, unit))


def informative(summary: Summary) -> Summary:
    """The rows whose `se` is finite."""
    if not summary.counts.size or summary.extent("se").high < math.inf:
        return summary
    return summary.where(summary.column("se") < math.inf)


def discounted(summary: Summary, centre: float | None, sparse: bool, noise: float) -> Summary:
    """Counts a reading for less if its error dwarfs the spread that the others show."""
    found = summary.extent("se")
    if found.high <= _VAGUE * found.low or not noise:
        return summary
    # A few precise readings show the spread, unless they may all be the null.
    least, typical = _ranked_se(summary, summary.size.item() / 2 if sparse else _PRECISE)
    if centre is None:
        centre = _fading(summary, least).mean_of("y")
    typical = min(typical, spread_about(summary, "y", centre) / noise)
    return _fading(summary, max(least, typical, _unexplained(summary, centre, noise) / noise))


def _ranked_se(summary: Summary, rank: float) -> tuple[float, float]:
    """Among the readings that are not exact: the least `se`, and the one of this rank."""
    se, counts = summary.column("se"), summary.counts[0]
    se = se[se > 0] if counts.strides[0] == 0 else se.repeat(counts.astype(np.intp) * (se > 0))
    place = min(int(rank), se.size - 1)
    return float(se.min()), float(np.partition(se, place)[place])


def _fading(summary: Summary, typical_se: float) -> Summary:
    limit = _VAGUE * typical_se
    if summary.extent("se").high <= limit:
        return summary
    shares = np.maximum(summary.column("se"), limit)[None]
    np.square(np.square(np.divide(limit, shares, out=shares), out=shares), out=shares)
    return Summary(summary.rows, np.multiply(shares, summary.counts, out=shares))


def _unexplained(summary: Summary, centre: float, noise: float) -> float:
    """The rms of how much further the readings lie from `centre` than noise could take them."""
    reach = noise * math.sqrt(2 * math.log(max(summary.size.item(), 1)) + 4)
    beyond = np.abs(summary.column("y") - centre)
    beyond -= reach * summary.column("se")
    return root_mean_square(summary, np.maximum(beyond, 0, out=beyond))


def _repeated_exactly(
    summary: Summary, centre: float | None, noise: float, within: float
) -> float | None:
    """The one value that the exact readings, and any known centre, repeat."""
    if noise * summary.extent("se").low > within:
        return None
    exact = summary.where(noise * summary.column("se") <= within)
    values = np.append(exact.column("y"), [] if centre is None else centre)
    repeated = exact.size.item() + (centre is not None) > 1 and np.ptp(values) <= within
    return float(values[0]) if repeated else None


def resolution(summary: Summary, levels: Array | tuple[()] = ()) -> float:
    """If readings tie, the least gap between two that differ, to which they may be rounded.

    Any `levels` count as further readings.
    """
    y = np.concatenate([summary.column("y"), levels])
    y.sort()
    gaps = np.diff(y)
    apart = gaps > 1e-12 * np.abs(y[1:])
    tied = not apart.all() or summary.size.item() + len(levels) > y.size
    return float(gaps[apart].min()) if tied and apart.any() else 0.0


def likely_values(log_likelihood: Callable[[Array], Array], accepts: Domain) -> tuple[Array, Array]:
    """For a channel with no `rough`: the middle and the half-width of each row's likeliest x."""
    sizes = 10 ** np.arange(-15, 15, _STEP)
    ends = {end for end in (accepts.low, 0, accepts.high) if abs(end) < 1e300}
    x = np.concatenate([end + sign * sizes for end in ends for sign in (-1, 1)])
    x = np.unique(x.round() if accepts.whole else x)
    x = x[~accepts.excludes(x)][:, None]
    heights = np.nan_to_num(log_likelihood(x), nan=-math.inf)
    x, likely = np.broadcast_arrays(x, heights >= heights.max(axis=0) - 0.5)
    low, high = (
        x.min(axis=0, where=likely, initial=1e300),
        x.max(axis=0, where=likely, initial=-1e300),
    )
    middle = (low + high) / 2
    return middle, np.where(likely.all(axis=0), math.inf, high - middle + _STEP * abs(middle))
