"""Pictures of a fit, and of its estimates."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cmix._data.containers import measured
from cmix._data.positions import FREQUENCY
from cmix._fit import tables
from cmix._fit.fitted import Fit
from cmix._priors import Discrete
from cmix._typing import Foreign, Style
from cmix.plot.canvas import (
    GREY,
    PLAIN_TEXT,
    axes_for,
    by_name,
    check_one_sequence,
    legend,
    limits,
    mark_beyond,
    shortened,
)
from cmix.plot.coordinates import (
    average_predictive,
    bars_of_counts,
    bars_of_reals,
    columns_of,
    density_through,
    mean_readings,
    outline_of,
    spanning,
)

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_FEW_POSITIONS = 40  # up to here, each has its own place on the axis


def estimates(
    fits: Fit | Mapping[Any, Fit],
    y: "ArrayLike",
    loss: object = None,
    *,
    level: float = 0.95,
    labels: Sequence[object] | None = None,
    ax: "Axes | None" = None,
    **per_position: "ArrayLike",
) -> "Axes":
    """Readings beside their estimates, with posterior intervals.

    Up to 40 positions stand side by side. With more, estimates are drawn against readings, at up
    to 1,000 positions that span them. Readings are divided by any `trials` or `exposure`, and
    replicates are averaged.

    Args:
        fits: A fit, or several in a dict, whose keys go in the legend.
        y: The readings.
        loss: As in `cmix.denoise`.
        level: The probability that each interval holds.
        labels: One for each position, which then stand side by side however many they are. By
            default, those of a Series or a DataArray.
        ax: The matplotlib axes.
        **per_position: The family's other data, such as `se`.
    """
    named = by_name("fits", fits, Fit)
    for fit in named.values():
        check_one_sequence(fit)
    family = next(iter(named.values())).family
    # Covariates and groups are no columns of numbers, from which to pick some positions.
    whole = any(fit.family.engine == "regression" for fit in named.values())
    if whole:
        readings = tables.readings(next(iter(named.values())).posterior(y, **per_position))
    else:
        columns = columns_of(list(named.values()), y, per_position)
        columns.pop(FREQUENCY, None)  # it has no bearing on a position's own estimate
        readings = mean_readings(family, columns)
    axes = measured("y", y).opened.container.axes
    title = axes[0].name if len(axes) == 1 + bool(family.replicates) else None
    few = readings.size <= _FEW_POSITIONS or labels is not None
    if few and labels is None and len(axes) == 1 + bool(family.replicates):
        labels = axes[0].labels
    if labels is not None and len(labels) != readings.size:
        raise ValueError(f"labels has {len(labels)} entries; give one for each of {readings.size}")
    shown = np.arange(readings.size) if few else spanning(readings)
    some: dict[str, Foreign] = {"y": y, **per_position}
    if not whole:
        some = {n: c[shown] if family.replicates else c[shown, 0] for n, c in columns.items()}
    readings, some_y, results = readings[shown], some.pop("y"), {}
    for name, fit in named.items():
        found = fit.denoise(some_y, loss, **some), *fit.posterior(some_y, **some).interval(level)
        results[name] = [np.ravel(each)[shown] if whole else each for each in found]

    ax = axes_for(ax)
    entries: list[tuple[Artist, object]] = []
    step = 0.6 / (len(named) + 1)
    first = shown - step * len(named) / 2
    if few:
        entries.append((ax.plot(first, readings, "x", color=GREY)[0], "reading"))
        if (window := limits(list(results.values()), readings)) is not None:
            ax.set_ylim(window)
            mark_beyond(ax, first, readings, window, vertical=True)
        if labels is None:
            ax.locator_params(axis="x", integer=True)
        else:
            texts = list(map(shortened, labels))
            crowded = len(texts) * max(map(len, texts), default=0) > 60
            ax.set_xticks(shown, texts, rotation=90 if crowded else 0, **PLAIN_TEXT)
        untitled = "position" if labels is None else ""
        ax.set_xlabel(untitled if title is None else str(title), **PLAIN_TEXT)
        ax.set_ylabel("value")
    else:
        ends = np.r_[readings[:1], readings[-1:]]
        entries.append((ax.plot(ends, ends, ":", color=GREY)[0], "no denoising"))
        ax.set(xlabel="reading", ylabel="estimate", ylim=limits(list(results.values())))
    for k, (name, result) in enumerate(results.items(), 1):
        drawn = np.stack([first + k * step if few else readings, *result])
        at, estimate, low, high = drawn if few else np.unique(drawn, axis=1)
        (points,) = ax.plot(at, estimate, "o", markersize=5 if few else 2.5, zorder=3)
        faint: dict[str, Style] = {} if at.size < 100 else {"alpha": 0.25, "linewidth": 0.7}
        ax.vlines(at, low, high, color=points.get_color(), **faint)
        entries.append((points, f"estimate, {100 * level:g}% interval" if name is None else name))
    return legend(ax, entries)


def parameter(fit: Fit, name: str, *, ax: "Axes | None" = None) -> "Axes":
    """One parameter's posterior: a density, or stems if it has finitely or countably many values.

    A density is drawn through exact quantiles, over its central 99.6%. A vector has a curve for
    each entry, and a plug-in fit one stem.
    """
    check_one_sequence(fit)
    law = fit.parameter(name)
    family, integrated = fit.family, fit.method == "mixture" and not fit.family.countable
    if name in family.parameters and name not in fit._declared.free:
        raise ValueError(f"name={name!r} is known in this family, so it has no posterior")
    stems = not integrated or isinstance(family.priors.get(name), Discrete)
    if stems and (family.engine == "regression" or name in family.noise_law):
        values, weights = law.ppf((np.arange(1000) + 0.5) / 1000), np.full(1000, 1e-3)
    elif stems:
        values, weights = fit.members[name], fit.weights
    scores = np.linspace(-2.9, 2.9, 33)
    if not stems:
        from scipy.special import ndtr

        values = law.ppf(ndtr(scores)).T

    ax, entries = axes_for(ax), []
    for entry, column in enumerate(values.reshape(len(values), -1).T):
        if stems:
            places, which = np.unique(column, return_inverse=True)
            mass = np.bincount(which, weights)
            places, mass = places[mass > 1e-4 * mass.max()], mass[mass > 1e-4 * mass.max()]
            (line,) = ax.plot(places, mass, "o")
            ax.vlines(places, 0, mass, color=line.get_color())
        else:
            (line,) = ax.plot(*density_through(scores, column))
            ax.fill_between(*line.get_data(), color=line.get_color(), alpha=0.2, linewidth=0)
        entries.append((line, f"{name}[{entry}]"))
    ax.locator_params(axis="x", nbins=5)
    ax.set_xlabel(shortened(name), **PLAIN_TEXT)
    ax.set(ylabel="posterior probability" if stems else "posterior density", ylim=(0, None))
    return legend(ax, entries) if values.ndim > 1 else ax


def source(fit: Fit, *, ax: "Axes | None" = None, **per_position: object) -> "Axes":
    """The law of a new X: a density over the central 99% of its continuous part, or stems.

    A positive law that spans decades gets a logarithmic axis, and the density of log₁₀ X.

    Args:
        fit: The fit of one sequence.
        ax: The matplotlib axes.
        **per_position: Any data that X's law depends on, for one position.
    """
    check_one_sequence(fit)
    law = fit.source(**per_position)
    if np.size(law.cdf(0)) != 1:
        raise ValueError("this draws one law; give per-position data for one position")
    outline, ax = outline_of(law, fit.family.alphabet), axes_for(ax)
    if not outline.grid.size:
        (line,) = ax.plot(outline.atoms, outline.masses, "o")
        ax.vlines(outline.atoms, 0, outline.masses, color=line.get_color())
        ax.set(xlabel="X", ylabel="probability", ylim=(0, None))
        return ax
    (line,) = ax.plot(outline.grid, outline.density)
    ax.fill_between(outline.grid, outline.density, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.set(xlabel="X", ylabel="density", ylim=(0, 1.05 * outline.density.max()))
    if outline.logarithmic:
        ax.set(xscale="log", ylabel="probability per decade")
    atoms = []
    for at, mass in zip(outline.atoms, outline.masses, strict=True):
        marker = ax.axvline(at, color="C1", linestyle="--", linewidth=1, zorder=1)
        atoms.append((marker, f"P(X = {at:.4g}) = {mass:.3g}"))
    return legend(ax, [(line, "the other X"), *atoms]) if atoms else ax


def predictive(
    fit: Fit, y: "ArrayLike", *, ax: "Axes | None" = None, **per_position: "ArrayLike"
) -> "Axes":
    """The fit to the readings: their histogram, under the law that the fit gives a further one.

    With per-position data, that law is averaged over up to 256 positions that span them. Counts
    that span decades get logarithmic axes. `frequency` counts each reading so many times.
    """
    check_one_sequence(fit)
    family = fit.family
    if family.engine == "regression":
        raise ValueError("each position has its own law here; draw the fit with cmix.plot.forest")
    columns = columns_of([fit], y, per_position)
    present = np.logical_and.reduce([np.isfinite(column) for column in columns.values()])
    counts = columns.get(FREQUENCY, np.ones(present.shape))
    if not (present := present & (counts > 0)).any():
        raise ValueError("y has no readings to draw")
    columns = {name: column[present] for name, column in columns.items() if name != FREQUENCY}
    readings, counts = columns.pop("y").astype(float), counts[present].astype(float)
    whole = family.columns["y"].domain.whole
    bin_law = bars_of_counts if whole else bars_of_reals
    edges, places, law = bin_law(
        readings, counts.sum(), lambda grid: average_predictive(fit, grid, columns, counts)
    )

    ax = axes_for(ax)
    heights = np.histogram(readings, edges, density=True, weights=counts)[0]
    bars = ax.stairs(heights, edges, fill=True, color="0.8")
    (line,) = ax.plot(places, law, "o-" if whole else "-", markersize=4)
    if whole and np.ptp(np.diff(edges)):  # the bars widen
        ax.set_xscale("symlog", linthresh=1, linscale=0.4)
        ax.set(yscale="log", xlim=edges[[0, -1]], ylim=(heights[heights > 0].min() / 10, None))
    else:
        ax.locator_params(axis="x", integer=whole)
    ax.set(xlabel="reading", ylabel="probability" if whole else "density")
    return legend(ax, [(bars, "readings"), (line, "fit")])
