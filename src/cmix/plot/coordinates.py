"""The numbers that pictures show. Nothing here draws."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cmix import channels
from cmix._data.checks import align_replicates, checked_columns, complete_columns
from cmix._data.containers import unwrap
from cmix._data.containers.units import check_same
from cmix._data.positions import columns_for
from cmix._fit.engines import refuse_memory
from cmix._fit.fitted import Fit
from cmix._fit.source import SourceLaw
from cmix._fit.tables import on_the_scale_of_x
from cmix._typing import Array, Named
from cmix.families.base import Family

_MAX_POINTS = 1000
_MAX_BARS = 60
_GRID = 300
_SKEWED = 20  # a positive law's far end over its median, beyond which its axis is logarithmic
_AVERAGED_POSITIONS = 256


def columns_of(
    fits: Sequence[Fit], y: object, per_position: Mapping[str, object]
) -> dict[str, Array]:
    """The readings and the per-position data given, each as (positions, readings of each)."""
    family = fits[0].family
    for fit in fits:
        refuse_memory(fit.family, "this plot", "use cmix.plot.series")
    declared = columns_for(family, per_position)
    found = unwrap(y, complete_columns(declared, per_position), None, False)
    for fit in fits:
        check_same(found.container.units, fit._units)
    columns = {"y": found.y, **found.per_position}
    if family.replicates:
        columns = align_replicates(columns, family.replicates)
    checked_columns(columns, declared, found.y.shape, found.locate)
    return {
        name: np.broadcast_to(column, found.y.shape).reshape(-1, family.replicates or 1)
        for name, column in columns.items()
        if name == "y" or per_position.get(name) is not None  # a fit may refuse the default
    }


@np.errstate(invalid="ignore", divide="ignore")
def mean_readings(family: Family, columns: Named) -> Array:
    values = on_the_scale_of_x(family, columns)
    return np.nansum(values, axis=1) / (~np.isnan(values)).sum(axis=1)


@np.errstate(all="ignore")
def raw_intervals(fit: Fit, rows: Named, level: float) -> Array:
    """Each reading's own confidence interval for X, (2, n); NaN if the noise has no usual one."""
    from scipy import stats

    family, y, tails = fit.family, rows["y"], np.array([[1 - level], [1 + level]]) / 2
    channel = getattr(family, "channel", None)
    if isinstance(channel, channels.Normal):
        if (noise := channel.known.get("noise")) is None:
            if fit._batch_shape:  # each slice has its own
                return np.full((2, y.size), np.nan)
            noise = fit.parameter("noise").mean()
        return y + stats.t.ppf(tails, rows.get("df", np.inf)) * noise * rows["se"]
    if isinstance(channel, channels.Poisson):  # Garwood's
        counts = np.nan_to_num(stats.gamma.ppf(tails, [y, y + 1]))
    elif isinstance(channel, channels.Binomial):  # Clopper and Pearson's
        others = rows["trials"] - y
        shares = stats.beta.ppf(tails, [y, y + 1], [others + 1, others])
        counts = np.where(np.isnan(shares), [[0], [1]], shares) * rows["trials"]
    else:
        return np.full((2, y.size), np.nan)
    return on_the_scale_of_x(family, {**rows, "y": counts})


class Outline(NamedTuple):
    """A law's atoms with their masses; and any density on a grid.

    If `logarithmic`, that is the density of log₁₀ X.
    """

    atoms: Array
    masses: Array
    grid: Array = np.empty(0)
    density: Array = np.empty(0)
    logarithmic: bool = False


def outline_of(law: SourceLaw, alphabet: Array | None) -> Outline:
    if alphabet is not None:
        return Outline(alphabet, np.ravel(law.pmf(alphabet)))
    quantiles = np.unique(law.ppf((np.arange(200) + 0.5) / 200))
    masses = np.ravel(law.pmf(quantiles))
    atoms, masses = quantiles[masses > 1e-6], masses[masses > 1e-6]
    tail = max(1 - masses.sum(), 1e-6) / 200
    low, high = np.ravel(law.ppf([tail, 1 - tail]))
    grid = np.union1d(np.linspace(low, high, _GRID), quantiles.clip(low, high))
    density = np.ravel(law.pdf(grid))
    if not density.any():
        if not (atoms % 1).any():  # counts, some of which fell between the quantiles
            atoms = np.unique(grid.round())
        return Outline(atoms, np.ravel(law.pmf(atoms)))
    others = np.setdiff1d(quantiles[quantiles > 0], atoms)
    if logarithmic := bool(low >= 0 and others.size and high > _SKEWED * np.median(others)):
        low = max(low, others[0] / 10, np.median(others) * 1e-4)
    steps = (np.geomspace if logarithmic else np.linspace)(low, high, _GRID // 2)
    place = np.log10 if logarithmic else np.asarray
    if logarithmic:
        grid = np.geomspace(low, high, _GRID)
        density = np.ravel(law.pdf(grid)) * grid * np.log(10)
    continuous = np.ravel(law.cdf(steps)) - (masses * (atoms <= steps[:, None])).sum(axis=1)
    averages = np.diff(continuous) / np.diff(place(steps))
    if not density.max() <= 1.5 * averages.max():
        # A pole or a narrow spike would flatten the rest, so each step shows its average.
        grid, density = steps.repeat(2)[1:-1], averages.repeat(2)
    return Outline(atoms, masses, grid, density, logarithmic)


def spanning(readings: Array) -> Array:
    """Some positions in the order of their readings: evenly by rank, and evenly by value."""
    order = np.argsort(readings)[: np.count_nonzero(~np.isnan(readings))]
    if order.size <= _MAX_POINTS:
        return order
    ranked, half = readings[order], _MAX_POINTS // 2
    by_rank = np.linspace(0, order.size - 1, half).astype(int)
    return order[np.union1d(by_rank, ranked.searchsorted(np.linspace(ranked[0], ranked[-1], half)))]


def density_through(scores: Array, quantiles: Array) -> tuple[Array, Array]:
    """A law's density, from its quantiles at normal scores, in which they are smooth."""
    from scipy.interpolate import PchipInterpolator

    middles = np.convolve(scores, [0.5, 0.5], "valid")
    fine = np.linspace(scores[0], scores[-1], 300)
    steps = np.diff(quantiles).clip(np.spacing(np.abs(quantiles).max()))
    log_slope = PchipInterpolator(middles, np.log(steps / np.diff(scores)))
    density = np.exp(-(fine**2) / 2 - log_slope(fine)) / np.sqrt(2 * np.pi)
    return PchipInterpolator(scores, quantiles)(fine), density


def bars_of_counts(
    readings: Array, number: float, pmf: Callable[[Array], Array]
) -> tuple[Array, Array, Array]:
    """The edges of a histogram, the middles of its bars, and the mean of `pmf` over each."""
    low, high = readings.min(), readings.max()
    bars = np.clip(2 * number**0.5, 20, _MAX_BARS).round()
    width = np.ceil((high - low + 1) / bars)
    starts = np.arange(low, high + width + 0.5, width)
    if low >= 0 and width > 2 * (np.median(readings) + 1):  # one bar would hold nearly all
        starts = np.unique(np.geomspace(low + 1, high + 2, int(bars)).round()) - 1
    nodes = np.union1d(starts, np.floor(_grid(low, starts[-1], readings)))
    heights, steps, widths = pmf(nodes), np.diff(nodes), np.diff(starts)
    # The sum over the counts from one node up to the next, if the pmf is linear between them.
    sums = heights[:-1] * (steps + 1) / 2 + heights[1:] * (steps - 1) / 2
    means = np.add.reduceat(sums, nodes.searchsorted(starts[:-1])) / widths
    return starts - 0.5, starts[:-1] + (widths - 1) / 2, means


def bars_of_reals(
    readings: Array, number: float, pdf: Callable[[Array], Array]
) -> tuple[Array, Array, Array]:
    """The edges of a histogram, and a curve of `pdf` over it."""
    edges = np.histogram_bin_edges(readings, int(np.clip(number**0.5, 5, _MAX_BARS)))
    margin = np.ptp(edges) / number**0.5  # few readings leave out much of the law
    grid = _grid(edges[0] - margin, edges[-1] + margin, readings)
    return edges, grid, pdf(grid)


def _grid(low: float, high: float, readings: Array) -> Array:
    """Even points from `low` to `high`, and more where the readings crowd: a law is steep there."""
    crowded = np.quantile(readings, np.linspace(0, 1, _GRID))
    return np.union1d(np.linspace(low, high, _GRID), crowded)


def average_predictive(fit: Fit, grid: Array, columns: dict[str, Array], counts: Array) -> Array:
    """The probability or density of each of `grid`, averaged over the per-position data."""
    family, weights, some = fit.family, np.ones(1, np.intp), {}
    if columns:
        order = np.lexsort(list(columns.values()))
        ends = counts[order].cumsum()
        size = min(int(ends[-1]), _AVERAGED_POSITIONS)
        chosen = order[ends.searchsorted((np.arange(size) + 0.5) * ends[-1] / size, "right")]
        rows = np.stack([column[chosen] for column in columns.values()])
        rows, weights = np.unique(rows, axis=1, return_counts=True)
        some = dict(zip(columns, rows, strict=True))
    y = np.repeat(grid[:, None], weights.size, axis=1)
    y[family.columns["y"].domain.excludes(y)] = np.nan
    for name, column in family.columns.items():
        if column.ceiling:
            y[y > column.ceiling(np.asarray(some.get(name, column.default)))] = np.nan
    if family.replicates:  # one reading, with its fellows missing
        y = np.pad(
            y[..., None], [(0, 0), (0, 0), (0, family.replicates - 1)], constant_values=np.nan
        )
        some = {name: column[None, :, None] for name, column in some.items()}
    return np.average(np.nan_to_num(fit.predictive(y, **some)), axis=1, weights=weights)
