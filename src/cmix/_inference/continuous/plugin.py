"""The maximum of the likelihood over the closure of the priors' supports."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from cmix._errors import ConvergenceError
from cmix._inference.continuous.modes import Modes
from cmix._inference.continuous.search import search, search_each
from cmix._inference.continuous.target import Target
from cmix._inference.countable import refuse_impossible
from cmix._inference.members import Guesses, Likelihood, Sequences
from cmix._priors import Continuous, Discrete, Prior
from cmix._typing import Array, Real

_TIE = 1e-8  # in the log likelihood
_UNBOUNDED = (
    "the likelihood is unbounded as {0} nears {1:g}, so there is no plug-in; "
    'fix {0}, or use method="mixture"'
)


@np.errstate(all="ignore")
def maximise(likelihood: Likelihood, priors: Mapping[str, Prior]) -> dict[str, Real]:
    """The member of greatest likelihood for one sequence.

    Raises:
        ValueError: If the likelihood is unbounded, or a prior has infinitely many separate values.
    """
    continuous, windows = {}, {}
    for name, prior in priors.items():
        if isinstance(prior, Continuous):
            continuous[name] = prior
        elif isinstance(prior, Discrete) and prior.size < math.inf:
            windows[name] = prior.window(int(prior.size))
        else:
            raise ValueError(
                f"the plug-in cannot search the infinitely many values of {name} beside continuous "
                'parameters; give it a cmix.Choice or a continuous prior, or use method="mixture"'
            )
    return _settled(*search(likelihood, continuous, windows, plugin=True))


@np.errstate(all="ignore")
def maximise_each(
    sequences: Sequences,
    likelihoods: Sequence[Likelihood],
    priors: Sequence[Mapping[str, Continuous]],
    guesses: Sequence[Guesses],
) -> dict[int, dict[str, Real]]:
    """What `maximise` would give, for those of many sequences whose first transforms resolve it."""
    target, modes = search_each(sequences, priors, guesses, plugin=True)
    tops = modes.highest()
    return {
        cell: _settled(
            Target(likelihoods[cell], [target.transforms[cell]], {}), _of_cell(modes, cell)
        )
        for cell in np.flatnonzero(tops.resolved().all(axis=1) & (tops.heights > -np.inf)).tolist()
    }


def _of_cell(modes: Modes, cell: int) -> Modes:
    """One cell's modes, as if it were the only one."""
    own = modes.take(modes.cells == cell)
    return own._replace(cells=own.cells - cell)


def _settled(target: Target, modes: Modes) -> dict[str, Real]:
    """The member at the highest mode, or at the end of a range beside it."""
    best = _highest(modes)
    if modes.heights[best] == -math.inf:
        refuse_impossible(modes.heights, modes.members(target))
    point, target = modes.points[:, best, None].copy(), target.only(modes.cells[best])
    values = target.transform.values(point)
    _refuse_collapsed(target, modes, best)
    if not modes.sharp(target)[best]:
        values = _move_to_ends(target, values)
        _refuse_unbounded(target, point, values)
    if not modes.rested[best]:
        raise ConvergenceError(
            f"the search for the most likely {', '.join(target.transform.priors)} did not settle; "
            'fix a parameter, or use method="mixture"'
        )
    members = target.members(values)
    return {name: c[0].item() if c.ndim == 1 else c[0] for name, c in members.items()}


def _highest(modes: Modes) -> int:
    """Ties go to the first cell."""
    heights = modes.heights.tolist()
    least = max(heights) - _TIE / 100
    return next(index for index, height in enumerate(heights) if height >= least)


def _move_to_ends(target: Target, values: Array) -> Array:
    """Puts each parameter on an end of its range if that costs no likelihood."""
    least = target.log_likelihood(values)[0] - _TIE
    for index, axis in enumerate(target.transform.axes):
        for end in filter(math.isfinite, (axis.low, axis.high)):
            moved = values.copy()
            moved[index] = end
            with suppress(ValueError):  # a model may be undefined on its boundary
                if least <= target.log_likelihood(moved)[0] < math.inf:
                    values = moved
                    break
    return values


def _refuse_collapsed(target: Target, modes: Modes, best: int) -> None:
    """A mode that narrows until floats cannot resolve it, as a width sinks to 0, has no top."""
    point, widths = modes.points[:, best], abs(modes.frames[best]).max(axis=0)
    if widths.min() > 1e-9:
        return
    at, beside = target.transform.values(np.column_stack([point, point + widths])).T
    if (abs(beside - at) < 1e-14 * abs(at))[widths <= 1e-9].any():
        index = int(abs(point).argmax())
        raise ValueError(_UNBOUNDED.format(list(target.transform.priors)[index], at[index]))


def _refuse_unbounded(target: Target, point: Array, values: Array) -> None:
    """A bounded likelihood has a value at an end, or levels off before the transform's limit."""
    for index, (name, axis) in enumerate(
        zip(target.transform.priors, target.transform.axes, strict=True)
    ):
        y = point[index, 0]
        pair = point.repeat(2, axis=1)
        pair[index] = axis.most if y > 0 else axis.least
        pair[index, 1] -= pair[index, 0] / 2 if axis.linear else math.copysign(1, y)
        if axis.least + 1 < y < axis.most - 1 or not axis.low < values[index, 0] < axis.high:
            continue
        at_limit, before = target.log_likelihood(target.transform.values(pair))
        if at_limit > before + 0.1:
            raise ValueError(_UNBOUNDED.format(name, axis.high if y > 0 else axis.low))
    if target.log_likelihood(values)[0] == math.inf:
        index = int(abs(point[:, 0]).argmax())
        raise ValueError(_UNBOUNDED.format(list(target.transform.priors)[index], values[index, 0]))
