"""Steps 3 and 4 on many distinct rows: decide at the nodes of a mesh, and interpolate."""

from collections.abc import Callable, Mapping

import numpy as np

from cmix._binning.coordinates import BinCoordinates
from cmix._binning.mesh import Mesh
from cmix._data.summaries import pick
from cmix._typing import Array

_FINEST = 7

Function = Callable[[Mapping[str, Array]], Array]  # from rows to (1, R) values


def interpolated(
    coordinates: BinCoordinates,
    rows: Mapping[str, Array],
    function: Function,
    unit: Function | None,
    tol: float,
    few: float = 4096,
    density: bool = False,
    level: int = 0,
) -> Array:
    """`function` at each row, within tol · `unit`; with no unit, within a relative tol.

    Rows in cells that are too rough go to a finer mesh, and in the end to the function itself, as
    do `few` rows or fewer. A `density` may peak between nodes at which it has all underflowed.
    """
    size = max(column.size for column in rows.values())
    if size <= few or level > _FINEST:
        return function(rows)
    mesh = Mesh(coordinates, rows, (level, level))
    if not mesh.shape[0]:
        return function(rows)
    values = function(mesh.nodes).reshape(mesh.shape)
    if unit is None:
        values = np.where(values.any(axis=(1, 2), keepdims=True) | density, np.log(values), -1e4)
        allowance: Array | float = tol
    else:
        corners = np.arange(values.size).reshape(mesh.shape)[:, [[0], [-1]], [0, -1]]
        units = unit(pick(mesh.nodes, slice(1), corners.ravel())).reshape(-1, 4).min(axis=1)
        # A jump must fail however small it is, as between two rows of a loss matrix.
        allowance = np.minimum(tol * units, 1e-2 * np.ptp(values, axis=(1, 2)))
    polynomials = mesh.polynomials(values)
    errors = mesh.roughness(polynomials).sum(axis=0) * (0.5 if coordinates.analytic else 4)
    trusted = errors <= allowance
    trusted &= np.isfinite(values).all(axis=(1, 2))
    rough = mesh.population[~trusted]
    crowded = rough[rough > 16 * values[0].size].sum()  # rows that finer cells may serve
    if crowded > size / 4 and level == 0:  # then those of all rows cost less than picking them out
        return interpolated(coordinates, rows, function, unit, tol, few, density, 1)
    rounding = 0.0 if unit is None else _rounding_at_zero(values[trusted])
    results, rest = mesh.interpolate(polynomials, trusted, rounding)
    if unit is None:
        # A probability next to 1 must not overshoot it.
        ceiling = 1 if values.max() <= 1e-12 else np.inf
        np.minimum(np.exp(results, out=results), ceiling, out=results)
    if rest.size:
        rest, blind = coordinates.split_blind(rows, rest)
        finer = level + 1 + (level > 0) if crowded > rest.size / 2 else _FINEST + 1
        del mesh
        others = pick(rows, slice(1), rest)
        results[rest] = interpolated(coordinates, others, function, unit, tol, few, density, finer)[
            0
        ]
        results[blind] = results[rest[0]]
    return results[None]


def _rounding_at_zero(values: Array) -> float:
    """The error that other counts in a cell may leave on a result of 0, such as a null rate."""
    sizes = abs(values)
    roundings = 1e-13 * sizes.max(axis=(1, 2))
    return roundings.max(where=sizes.min(axis=(1, 2)) <= roundings, initial=0)
