"""Pictures of studies."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cmix._studies.curve import Curve
from cmix.plot.canvas import axes_for, by_name, legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def regret(
    curves: Curve | Mapping[Any, Curve], *, total: bool = False, ax: "Axes | None" = None
) -> "Axes":
    """Regret against length.

    Args:
        curves: A curve from `cmix.regret` or `cmix.codes`, or several in a dict, whose keys go in
            the legend.
        total: Draw the regret of whole sequences, not that per position.
        ax: The matplotlib axes.
    """
    named = by_name("curves", curves, Curve)
    ax, entries = axes_for(ax), []
    for name, curve in named.items():
        curve.plot(ax, total=total)
        entries.append((ax.containers[-1] if curve.runs.any() else ax.lines[-1], name))
    return ax if None in named else legend(ax, entries)
