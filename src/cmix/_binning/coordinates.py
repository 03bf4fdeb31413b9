"""Bin coordinates: a layout of rows on a line or a plane."""

import math
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import numpy as np

from cmix._data.summaries import Summary
from cmix._typing import Array, Rows

Kind = Literal["line", "ratio", "count"]


class Scaled(NamedTuple):
    """A first coordinate that the kernels compute as they go: (values − centre) · gain + shift.

    If it is `relative`, the difference is also divided by the second coordinate.
    """

    values: Array
    centre: float = 0.0
    gain: float = 1.0
    shift: float = 0.0
    relative: bool = False


class BinCoordinates(NamedTuple):
    """Two coordinates in which a family's formulas are smooth.

    Attributes:
        kinds: For each coordinate, "line" if the formulas vary on a scale of about 1 near 0 and
            more slowly far away, "ratio" if they vary with its logarithm, or "count".
        forward: From a namespace of columns to the coordinates. The first may be `Scaled`, and
            the second constant.
        backward: From the two coordinates to a dict of columns.
        analytic: Whether the log-likelihood is known to have no kinks, so that cells may be wider,
            and nodes reduced.
        levels: How often to halve each coordinate's cells from the start.
        statistics: From one sequence and a tolerance to a few rows that serve all members in its
            place, or to None. The mesh then has no part in step 2.
        blind: A column, and its value in rows that say nothing. They lie in no cell, and are alike.
    """

    kinds: tuple[Kind, Kind]
    forward: Callable[[Rows], tuple[Array | Scaled, Array]]
    backward: Callable[[Array, Array], Mapping[str, Array]]
    analytic: bool = True
    levels: tuple[int, int] = (0, 0)
    statistics: Callable[[Summary, float], Summary | None] | None = None
    blind: tuple[str, float] | None = None

    def covers(self, rows: Mapping[str, Array]) -> bool:
        """Whether every column that varies follows from the two coordinates."""
        known = self.backward(np.ones(1), np.ones(1))
        return all(name in known for name, column in rows.items() if column.size > 1)

    def split_blind(self, rows: Mapping[str, Array], indices: Array) -> tuple[Array, Array]:
        """Of some rows: the first blind one, if any, with those that are not; and all the blind."""
        if self.blind is None or (column := rows[self.blind[0]][0]).size == 1:
            return indices, indices[:0]
        alike = column[indices] == self.blind[1]
        blind = indices[alike]
        return np.concatenate([blind[:1], indices[~alike]]), blind


def straight(centre: float, unit: float, second: str | None = None) -> BinCoordinates:
    """Coordinates of (y − centre) / unit, and perhaps of a positive column called `second`."""
    return BinCoordinates(
        ("line", "ratio"),
        lambda rows: (
            Scaled(rows.y, centre, 1 / unit),
            getattr(rows, second) if second else np.ones(1),
        ),
        lambda u, v: {"y": centre + unit * u} | ({second: v} if second else {}),
    )


def standardised(centre: float, noise: float, shift: float = 0.0) -> BinCoordinates:
    """Coordinates of (y − centre) / (noise · se) + shift, and of `se`."""
    return BinCoordinates(
        ("line", "ratio"),
        lambda rows: (Scaled(rows.y, centre, 1 / noise, shift, relative=True), rows.se),
        lambda z, se: {"y": centre + (z - shift) * noise * se, "se": se},
        blind=("se", math.inf),
    )


COUNT_AND_EXPOSURE = BinCoordinates(
    ("count", "ratio"),
    lambda rows: (rows.y, rows.exposure),
    lambda y, exposure: {"y": y, "exposure": exposure},
    blind=("exposure", 0),
)
