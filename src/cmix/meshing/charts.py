"""How a family lays its rows out on a line or a plane."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from cmix._typing import Array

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


class Chart(NamedTuple):
    """Two coordinates in which a family's formulas are smooth.

    Attributes:
        kinds: For each coordinate, "line" if the formulas vary on a scale of about 1 near 0 and
            more slowly far away, "ratio" if they vary with its logarithm, or "count".
        forward: From a namespace of columns to the coordinates. The first may be `Scaled`, and
            the second constant.
        backward: From the two coordinates to a dict of columns. Other columns are taken as 0.
        analytic: Whether the log-likelihood is known to have no kinks, so that cells may be wider.
        levels: How often to halve each coordinate's cells from the start.
    """

    kinds: tuple[Kind, Kind]
    forward: Callable[[Any], tuple[Any, Any]]
    backward: Callable[[Array, Array], Mapping[str, Array]]
    analytic: bool = True
    levels: tuple[int, int] = (0, 0)


def straight_chart(centre: float, unit: float, second: str | None = None) -> Chart:
    """The chart of (y − centre) / unit, and perhaps of a positive column called `second`."""
    return Chart(
        ("line", "ratio"),
        lambda rows: (
            Scaled(rows.y, centre, 1 / unit),
            getattr(rows, second) if second else np.ones(1),
        ),
        lambda u, v: {"y": centre + unit * u} | ({second: v} if second else {}),
    )
