"""Bin coordinates from the columns' domains and the data, for a family that supplies none."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from cmix._binning.coordinates import BinCoordinates, Kind, Scaled
from cmix._binning.mesh import Mesh
from cmix._data.summaries import pick, scattered
from cmix._extremes import greatest, least
from cmix._typing import Array, Named, Rows
from cmix.domains import Column, Domain

# A member's log-likelihood and X's mean at R rows, (2, R); and the units in which each matters.
Formulas = Callable[[Named], tuple[Array, Array]]

_SAMPLE, _WITNESSES = 2048, 64
_EXACT_COUNTS = 56  # below which every count is a node
_MOST_ATOMS = 8
_FOURTH = np.array([1.0, -4, 6, -4, 1])


class _Axis(NamedTuple):
    """One column as a coordinate: (c − centre) / unit, or the odds of c within its domain."""

    name: str
    domain: Domain
    kind: Kind
    centre: float = 0.0
    unit: float = 1.0
    odds: bool = False
    atoms: tuple[float, ...] = ()  # values at which the formulas jump, which lie in no cell

    def forward(self, rows: Rows) -> Scaled:
        values = column = getattr(rows, self.name)
        if self.odds:
            values = (column - self.domain.low) / (self.domain.high - column)
        if self.atoms:
            values = np.where(np.isin(column, self.atoms), math.inf, values)
        return Scaled(values, self.centre, 1 / self.unit)

    def backward(self, coordinate: Array) -> Array:
        low, high = self.domain[:2]
        if self.odds:
            return low + (high - low) * coordinate / (1 + coordinate)
        return (self.centre + self.unit * coordinate).clip(low, high)


def derived(
    columns: Mapping[str, Column], rows: Named, formulas: Formulas
) -> BinCoordinates | None:
    """Coordinates of rows in which the reading and at most one other column vary; else None."""
    varying = [name for name, column in rows.items() if column.size > 1]
    if not (0 < len(varying) <= 2 and set(varying) <= columns.keys()):
        return None
    some = scattered(rows[varying[0]].size, _SAMPLE)
    sample = pick(rows, slice(1), some)
    axes = []
    for name in sorted(varying, key=lambda name: name != "y"):
        axis = _axis(name, columns[name].domain, sample[name][0])
        ends = np.array([least(rows[name]), greatest(rows[name])])
        if not _defined_beyond(axis, ends, sample, formulas):
            return None
        atoms = _atoms(axis, ends, sample, formulas)
        if atoms.size > _MOST_ATOMS and not axis.domain.whole:
            return None
        axes.append(axis._replace(atoms=tuple(atoms.tolist())))
    if len(axes) == 1:
        return _on_line(axes[0])
    first, second = axes
    if first.kind == second.kind == "count" and _is_ceiling(columns[second.name], first, second):
        return _with_remainder(second.name)
    if _jumps_elsewhere(first, second, sample, formulas):
        return None
    found = _on_plane(first, second)._replace(blind=_blind(second, sample, formulas))
    if (
        first.domain.low > -1e300
        or second.kind != "ratio"
        or second.odds
        or first.atoms
        or first.kind != "line"
        or second.centre
    ):
        return found
    # The other column may be the reading's scale. Few nodes, and few rows left over, decide.
    return min(
        found,
        _relative(first, second, sample, found.blind),
        key=lambda c: _cost(c, sample, formulas),
    )


def _axis(name: str, domain: Domain, sample: Array) -> _Axis:
    sample = np.sort(sample[np.isfinite(sample)])
    if not sample.size:
        return _Axis(name, domain, "line")
    if domain.whole:  # counts start from the least whole number, which a sample need not show
        start = max(domain.low, min(0, 2 * sample[0]))
        return _Axis(name, domain, "count", start)
    inner = sample[(domain.low < sample) & (sample < domain.high)]
    sample = inner if inner.size else sample
    low, middle, high = sample[np.rint(np.array([0.1, 0.5, 0.9]) * (sample.size - 1)).astype(int)]
    unit = (high - low) / 4 or (sample[-1] - sample[0]) / 8 or abs(middle) or 1.0
    below, above = middle - domain.low, domain.high - middle
    if min(below, above) > 16 * unit:  # no end of the domain is near
        return _Axis(name, domain, "line", middle, unit)
    if max(below, above) < 1e300:
        return _Axis(name, domain, "ratio", odds=True)
    end = domain.low if below < above else domain.high
    return _Axis(name, domain, "ratio", end if abs(end) > 1e-300 else 0, 1 if below < above else -1)


def _defined_beyond(axis: _Axis, ends: Array, sample: Named, formulas: Formulas) -> bool:
    """Whether the formulas take values past the data's, as nodes are. An index does not."""
    reach = np.abs(ends[np.isfinite(ends)]).max(initial=0) + 16
    beyond = np.add(ends, [-reach, reach]).clip(axis.domain.low, axis.domain.high)
    try:
        formulas(pick(sample, slice(1), slice(2)) | {axis.name: beyond[None]})
    except (LookupError, ValueError):
        return False
    return True


def _atoms(axis: _Axis, ends: Array, sample: Named, formulas: Formulas) -> Array:
    """The values of a column that the formulas single out, such as 0 or a limit of detection.

    No node need fall on one, so the cells' own check could miss it.
    """
    own = sample[axis.name][0]
    _, firsts, repeats = np.unique(own, return_index=True, return_counts=True)
    places = firsts[np.argsort(-repeats, kind="stable")[: min(_WITNESSES, (repeats > 1).sum())]]
    values = np.append(own[places], [0.0, 1.0, -1.0, *ends])
    places = np.append(places, [own.size // 2] * 5)
    return np.unique(values[_jumps(axis, values, pick(sample, slice(1), places), formulas)])


def _jumps_elsewhere(first: _Axis, second: _Axis, sample: Named, formulas: Formulas) -> bool:
    """Whether the formulas single out a curve: where the columns are equal, or the data lie."""
    some = pick(sample, slice(1), slice(None, None, 1 + sample[first.name].size // _WITNESSES))
    own, other = some[first.name][0], some[second.name][0]
    if first.domain.whole:
        other = np.rint(other)
    elif (_jumps(first, own, some, formulas) & ~np.isin(own, first.atoms)).any():
        return True
    return bool((_jumps(first, other, some, formulas) & ~np.isin(other, first.atoms)).any())


def _jumps(axis: _Axis, values: Array, rows: Named, formulas: Formulas) -> Array:
    """Whether the formulas jump where this column takes these values, one in each row."""
    if axis.domain.whole:
        steps, inside = np.ones(values.size), values - axis.centre >= _EXACT_COUNTS
    else:
        unit = axis.unit if axis.kind == "line" else 0
        steps, inside = 1e-8 * unit + abs(values) * (1e-13 if unit else 1e-9), np.isfinite(values)
    inside &= (values - 2 * steps > axis.domain.low) & (values + 2 * steps < axis.domain.high)
    if inside.any():
        stencils = pick(rows, slice(1), np.flatnonzero(inside).repeat(5))
        points = values[inside, None] + steps[inside, None] * np.arange(-2, 3)
        tables = formulas(stencils | {axis.name: points.reshape(1, -1)})
        found, units = (table.reshape(len(table), -1, 5) for table in tables)
        slight = 1e-3 * units[..., 2] + 1e-11 * abs(found[..., 2])
        finite = np.isfinite(found)
        spikes = (abs((found * _FOURTH).sum(axis=2)) > slight) & finite.all(axis=2)
        inside[inside] = (spikes | finite[..., 2] & ~finite[..., 1] & ~finite[..., 3]).any(axis=0)
    return inside


def _blind(axis: _Axis, sample: Named, formulas: Formulas) -> tuple[str, float] | None:
    """A value of this column, such as an infinite error, at which the readings do not matter."""
    own = sample[axis.name][0]
    for end in axis.domain[:2] if axis.kind == "ratio" else ():
        if (at := np.flatnonzero(own == end)).size > 1:
            found = formulas(pick(sample, slice(1), at))[0]
            if (found == found[:, :1]).all() and np.ptp(sample["y"][0].take(at, mode="clip")) > 0:
                return axis.name, end
    return None


def _on_line(axis: _Axis) -> BinCoordinates:
    return BinCoordinates(
        (axis.kind, "ratio"),
        lambda rows: (axis.forward(rows), np.ones(1)),
        lambda u, _: {axis.name: axis.backward(u)},
        analytic=False,
    )


def _on_plane(first: _Axis, second: _Axis) -> BinCoordinates:
    def forward(rows: Rows) -> tuple[Scaled, Array]:
        values, centre, gain, *_ = second.forward(rows)
        return first.forward(rows), (values - centre) * gain if centre or gain != 1 else values

    return BinCoordinates(
        (first.kind, second.kind),
        forward,
        lambda u, v: {first.name: first.backward(u), second.name: second.backward(v)},
        analytic=False,
    )


def _is_ceiling(column: Column, first: _Axis, second: _Axis) -> bool:
    """Whether it is the most that the reading can be, as trials are."""
    some = np.array([1.0, 7.0, 1000.0])
    plain = first.name == "y" and not (first.atoms or second.atoms or first.centre)
    return plain and column.ceiling is not None and np.array_equal(column.ceiling(some), some)


def _with_remainder(name: str) -> BinCoordinates:
    return BinCoordinates(
        ("count", "count"),
        lambda rows: (rows.y, getattr(rows, name) - rows.y),
        lambda y, rest: {"y": y, name: y + rest},
        analytic=False,
    )


def _relative(
    first: _Axis, second: _Axis, sample: Named, blind: tuple[str, float] | None
) -> BinCoordinates:
    """The first column's distance from its centre, in units of the second."""
    values, scales = sample[first.name][0], sample[second.name][0]
    precise = values[np.argsort(scales, kind="stable")[: 1 + values.size // 8]]
    centre = float(np.median(precise))
    unit = float(np.nanmedian(abs(values - centre) / scales)) or 1.0
    return _on_plane(first, second)._replace(
        forward=lambda rows: (
            Scaled(getattr(rows, first.name), centre, 1 / unit, relative=True),
            second.forward(rows).values,
        ),
        backward=lambda z, s: {first.name: centre + unit * z * s, second.name: s},
        blind=blind,
    )


def _cost(coordinates: BinCoordinates, sample: Named, formulas: Formulas) -> float:
    """About how many nodes the sample's cells would take, once they are fine enough."""
    mesh = Mesh(coordinates, sample, (0, 0), least=3)
    if not mesh.shape[0]:
        return math.inf
    found, units = (table.reshape(-1, *mesh.shape) for table in formulas(mesh.nodes))
    errors = mesh.roughness(mesh.polynomials(found)).sum(axis=0) / units.min(axis=(2, 3))
    halvings = np.log2(np.nan_to_num(errors.max(axis=0), nan=1).clip(1e-4, 1) / 1e-4) / 6
    return float((4**halvings).sum() + (mesh.size - mesh.population.sum()))
