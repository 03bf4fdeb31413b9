"""The two figures of the denoising paper: exact curves, and simulated points with error bars."""

import dataclasses
import math
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from cmix import regret
from cmix._decision.laws import Law
from cmix._decision.losses import Absolute, TruncatedAbsolute
from cmix._optional import require
from cmix._typing import Array, Generator, Style
from cmix.families.base import Family
from cmix.paper.examples import example2, example3

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SOURCES = ((1, 1), (2, 3), (3, 2), (5, 5))
_PRIOR_WEIGHTS = (0.5, 1e-2, 1e-4, 1e-6)


class _FlipProbability(Absolute):
    """In Example 2 the posterior mean is as far from the reading as a flip is probable."""

    def decide(self, law: Law) -> Array:
        return law.mean()


def figure1(runs: int = 3000, rng: "int | Generator | None" = 0) -> "Figure":
    """Example 2 with the truth θ = 0: the mixture learns not to flip, and the plug-in does not.

    The dashed line is the paper's lower bound (9) on the plug-in's regret, 1 − e·√(2 / πT).

    Args:
        runs: The simulated sequences behind each point. Bars span two standard errors each way.
        rng: A seed or a generator.

    Returns:
        A matplotlib figure.
    """
    figure, (left, right) = _panels()
    # Only at even lengths can the plug-in be right, so odd ones would make its line zigzag.
    lines, points = 2 * _lengths(5000, 33), 2 * _lengths(5000, 9)
    rng = np.random.default_rng(rng)
    for index, w0 in enumerate(_PRIOR_WEIGHTS):
        family, style = example2(w0), {"color": f"C{index}", "label": rf"$w(\theta_0)$ = {w0:g}"}
        study = family, family.given(theta=0), lines, points, runs, rng
        flips = _curves(*study, _FlipProbability())
        _draw(left, [dataclasses.replace(c, mean=1 - c.mean) for c in flips], **style)
        _draw(right, _curves(*study, "zero_one"), **style)
    _draw(right, _curves(*study, "zero_one", "plugin"), color="black", label="plug-in")
    lengths = np.geomspace(2 * math.e**2 / math.pi, lines[-1], 200)  # from where the bound is 0
    bound = 1 - math.e * np.sqrt(2 / (math.pi * lengths))
    right.plot(lengths, bound, "k--", label="plug-in's lower bound (9)")
    left.set(title="(a) The mixture's probability of not flipping", ylabel="expected probability")
    right.set(title="(b) Regret under zero-one loss")
    return _finished(figure)


def figure2(runs: int = 3000, rng: "int | Generator | None" = 0) -> "Figure":
    """Example 3: the mixture's regret for several numbers of signal and background sources.

    Args:
        runs: The simulated sequences behind each point. Bars span two standard errors each way.
        rng: A seed or a generator.

    Returns:
        A matplotlib figure.
    """
    figure, (left, right) = _panels()
    family, lines, points = example3(), _lengths(2**15, 31), _lengths(2**15, 11)
    rng = np.random.default_rng(rng)
    for index, (signal, background) in enumerate(_SOURCES):
        truth = family.given(signal=signal, background=background * math.sqrt(2 / 3))
        study = family, truth, lines, points, runs, rng
        style = {"color": f"C{index}", "label": f"$n_X$ = {signal}, $n_Z$ = {background}"}
        _draw(left, _curves(*study, "absolute"), **style)
        truncated = regret.exact(family, truth, lines, TruncatedAbsolute(5))
        truncated.plot(left, color=style["color"], linestyle=":")
        _draw(right, _curves(*study, "self_information"), total=True, **style)
    left.set(title="(a) Absolute loss; dotted, truncated at 5")
    right.set(title="(b) Self-information loss", ylabel="total regret, nats")
    return _finished(figure)


def _panels() -> "tuple[Figure, tuple[Axes, Axes]]":
    pyplot = require("matplotlib.pyplot", "plot")
    return pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")


def _finished(figure: "Figure") -> "Figure":
    for ax in figure.axes:
        ax.set_xlabel("length T")
    handles, labels = figure.axes[-1].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    return figure


def _lengths(longest: int, count: int) -> Array:
    return np.unique(np.rint(np.geomspace(1, longest, count)))


def _curves(
    family: Family, truth: Family, lines: Array, points: Array, runs: int, rng: Generator, *how: Any
) -> list[regret.Curve]:
    """The exact curve and the simulated one, for a loss and perhaps a method."""
    options: dict[str, Any] = {"runs": runs, "rng": rng, "progress": False}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*too few runs")  # the exact line shows those regrets
        simulated = regret.simulate(family, truth, points, *how, **options)
    return [regret.exact(family, truth, np.union1d(lines, points), *how), simulated]


def _draw(ax: "Axes", curves: list[regret.Curve], label: str, **style: Style) -> None:
    curves[0].plot(ax, **style)
    ax.lines[-1].set_label(label)  # as mathematics, where a curve's own label is plain text
    curves[1].plot(ax, markersize=3, **style)
