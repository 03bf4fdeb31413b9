"""A posterior as a table, with a row for each position."""

from typing import TYPE_CHECKING

import numpy as np

from cmix._data.containers.base import Axis
from cmix._data.positions import Positions
from cmix._data.ragged import Long
from cmix._decision.laws import moments
from cmix._fit.error_rates import has_null
from cmix._mixture.rule import Rule
from cmix._optional import require
from cmix._typing import Array, Foreign, Named, Shape
from cmix.families.base import Family
from cmix.families.compound import Compound

if TYPE_CHECKING:
    from cmix._fit.posterior import Posterior


def table(law: "Posterior[object]", level: float) -> Foreign:
    """A polars DataFrame if the readings were of polars, and otherwise one of pandas."""
    plain, positions = law._plain(), law._positions
    columns, layout = estimates(plain, level), positions.layout
    if _is_signed(law._family):
        columns["lfsr"] = np.ravel(plain.lfsr())
    if law._mixtures and all(has_null(inference) for _, inference in law._mixtures):
        null = np.asarray(plain.null_probability())
        columns["null_probability"] = null.ravel()
        columns["qvalue"] = layout.restore(plain._qvalues(layout.flatten(null))).ravel()
    axes = _axes(positions)
    indexes = [np.arange(axis.size) if axis.labels is None else axis.labels for axis in axes]
    if getattr(positions.container, "polars", False):
        import polars as pl

        grids = np.meshgrid(*indexes, indexing="ij") if len(axes) > 1 else ()
        keys = {str(axis.name): grid.ravel() for axis, grid in zip(axes, grids, strict=False)}
        return pl.DataFrame(keys | columns, nan_to_null=True)
    pd = require("pandas", "pandas")
    names = [getattr(axis.labels, "name", axis.name) for axis in axes]
    if len(axes) > 1:
        flat = [pd.Index(index, tupleize_cols=False).to_flat_index() for index in indexes]
        return pd.DataFrame(columns, pd.MultiIndex.from_product(flat, names=names))
    if axes and axes[0].labels is not None:
        return pd.DataFrame(columns, axes[0].labels)
    return pd.DataFrame(columns).rename_axis(names[0] if axes else None)


def estimates(law: "Posterior[Foreign]", level: float) -> dict[str, Array]:
    """The columns that every table has, as vectors."""
    law = law._plain()
    low, high = law.interval(level)
    columns = {"reading": readings(law), "estimate": law.mean(), "sd": law.std(), "low": low}
    return {name: np.ravel(c).astype(float) for name, c in (columns | {"high": high}).items()}


@np.errstate(all="ignore")
def estimates_at(law: "Posterior[Foreign]", level: float, places: Array) -> dict[str, Array]:
    """Some rows of `estimates`, at their own cost. X must be independent given the fit."""
    layout, whole = law._positions.layout, law._positions.readings.by_position()
    flat = layout.restore(np.arange(law._size).reshape(whole.shape)).flat[places]
    at = np.unravel_index(flat, whole.shape)
    rows = {name: np.broadcast_to(c, whole.shape)[at] for name, c in whole.columns.items()}
    slices = whole.codes[at[1]] if isinstance(whole, Long) else at[0]
    present = np.ones(places.size, bool) if whole.missing is None else ~whole.missing[at]
    found = np.full((5, places.size), np.nan)
    found[0, present] = on_the_scale_of_x(law._family, rows)[present]
    for b in np.unique(slices[present]).tolist():
        one = next(m.single(b - part.start) for part, m in law._mixtures if b < part.stop)
        rules = [Rule.of_law(one, moments.mean, "mean"), Rule.of_law(one, moments.std, "spread")]
        rules += [Rule.of_quantile(one, (1 + side * level) / 2) for side in (-1, 1)]
        own = present & (slices == b)
        some = {name: column[None, own] for name, column in rows.items()}
        found[1:, own] = [rule.on_shared(some)[0] for rule in rules]
    if np.isnan(found[1, present]).any():
        law.mean()  # names a reading that no member allows
    return dict(zip(("reading", "estimate", "sd", "low", "high"), found, strict=True))


def readings(law: "Posterior[object]") -> Array:
    """The readings on the scale of X, as a vector."""
    positions = law._positions.in_memory()
    rows = positions.readings.by_position()
    raw = np.broadcast_to(on_the_scale_of_x(law._family, rows.columns), rows.shape)
    raw = raw if rows.missing is None else np.where(rows.missing, np.nan, raw)
    return positions.layout.restore(raw).ravel()


@np.errstate(all="ignore")
def on_the_scale_of_x(family: Family, rows: Named) -> Array:
    """Readings as rates or shares, less any background that is known or measured."""
    y, family = rows["y"], getattr(family, "compound", family)
    if not (isinstance(family, Compound) and family.columns["y"].domain.whole):
        return y
    y = y - rows.get("background_counts", 0) - rows.get("alpha", 0) * rows.get("off", 0)
    size = rows.get("trials", rows.get("exposure", 1))
    return np.where(size > 0, y / size, np.nan) - family.known.get("background", 0)


def labels(positions: Positions, places: Array) -> list[str]:
    """Those of some positions, as text. `places` count in the order of a table's rows."""
    return named(positions.container.axes, positions.layout.shape, places)


def named(axes: tuple[Axis, ...], shape: Shape, places: Array) -> list[str]:
    """The labels at flat `places` in an array of this shape; its indices if it has no `axes`."""
    axes = axes or tuple(Axis(None, size) for size in shape)
    indexes = np.unravel_index(places, shape) if axes and places.size else [places] * len(axes)
    parts = [
        (index if axis.labels is None else axis.labels[index]).tolist()
        for axis, index in zip(axes, indexes, strict=True)
    ]
    return [", ".join(_text(part[k]) for part in parts) for k in range(len(places))]


def _text(label: object) -> str:
    if isinstance(label, tuple):
        return ", ".join(map(_text, label))
    return str(label).removesuffix(" 00:00:00")


def _axes(positions: Positions) -> tuple[Axis, ...]:
    return positions.container.axes or tuple(Axis(None, size) for size in positions.layout.shape)


def _is_signed(family: Family) -> bool:
    """Whether X is real, and so has a sign to get wrong."""
    family = getattr(family, "compound", family)
    if isinstance(family, Compound):
        support = family.source.support  # which is empty if it is left to the channel
        return family.channel.accepts.low < 0 and not 0 <= support.low <= support.high
    return family.alphabet is None and family.columns["y"].domain.low < 0
