"""A Markov chain on a few levels."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

import numpy as np

from cmix._data.containers import as_numbers
from cmix._priors import UNKNOWN, Prior, Unknown, allowed_value, checked_prior, continuous
from cmix._priors.anchor import Anchor
from cmix._priors.parametrised import Value
from cmix._priors.scipy_laws import is_distribution
from cmix._priors.switching import Switching
from cmix._typing import Array, Generator, Real, Theta
from cmix.domains import PROBABILITIES, REALS, Domain
from cmix.sources._ordered import OrderedSource

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

LEVELS = ("level_0", "level_1")  # the coordinates of two unknown levels
MAX_STATES = 64  # `_core/forward_backward.pyx` is sized for it


class Chain(OrderedSource):
    """X stays at one of a few levels, and at each step may leave it for any other alike.

    Args:
        levels: A list of X's values; or 2 for two unknown ones, which are kept in order; or the
            prior from which two unknown ones are drawn.
        switch: The probability of leaving the level in one step of time. Its default prior follows
            the typical gap between readings.
    """

    parameters = {"levels": REALS, "switch": PROBABILITIES}
    support = REALS
    whole_steps = True

    def __init__(self, levels: "ArrayLike | Value", switch: Value = UNKNOWN) -> None:
        if isinstance(levels, int | np.integer) and levels == 2:
            levels = UNKNOWN
        if not (isinstance(levels, Prior | Unknown) or is_distribution(levels)):
            levels = _listed(levels)
            whole = levels.dtype.kind == "i"
            self.support = Domain(levels.min().item(), levels.max().item(), "a level", whole)
        super().__init__(levels=cast(Value, levels), switch=switch)

    @property
    def letters(self) -> Array | None:
        return self.levels if isinstance(self.levels, np.ndarray) else None

    def coordinates(self, name: str, value: object) -> Mapping[str, object]:
        if name != "levels":
            return super().coordinates(name, value)
        if isinstance(value, np.ndarray):
            return {}
        return dict.fromkeys(LEVELS, checked_prior(name, value, self.parameters[name]))

    def _allowed(self, name: str, value: object) -> object:
        if name != "levels":
            return super()._allowed(name, value)
        levels = _listed(value)
        if self.letters is not None and not np.array_equal(levels, self.letters):
            raise ValueError(f"levels are {self.letters.tolist()}; make another Chain for others")
        if self.letters is None:
            if levels.size != 2:
                raise ValueError(f"levels has {levels.size} values; this chain has two")
            for level in levels.tolist():
                checked_prior(name, level, self.parameters[name])
                allowed_value(name, level, self.priors[LEVELS[0]])
        return levels

    def draw_paths(self, theta: Theta, gaps: Array, rng: Generator) -> Array:
        size = len(theta.levels)
        moves = rng.random(gaps.shape) < leaving(theta.switch, gaps, size)
        moves[..., :1] = False
        states = rng.integers(size, size=(*gaps.shape[:-1], 1))
        states = states + (moves * rng.integers(1, size, gaps.shape)).cumsum(axis=-1)
        return theta.levels[states % size]

    def default_priors(self, anchor: Anchor) -> Mapping[str, Prior]:
        return {"switch": self._default_switch(1.0)}

    def _default_switch(self, gap: float) -> Prior:
        """The default prior on `switch`, for readings that are typically `gap` steps apart."""
        states = 2 if self.letters is None else self.letters.size
        return Switching(gap, states) if gap > 1 else continuous.Beta(1, 2)

    def _arguments(self) -> dict[str, object]:
        arguments = super()._arguments()
        return arguments | {"levels": 2} if self.levels is UNKNOWN else arguments


def leaving(switch: Real, gaps: Array, size: int) -> Array:
    """The probability of being at another of `size` levels after so many steps, or after inf."""
    rate = np.asarray(switch * size / (size - 1))
    with np.errstate(all="ignore"):
        forgotten = np.where(rate < 1, -np.expm1(gaps * np.log1p(-rate)), 1 - (1 - rate) ** gaps)
    return np.where(gaps == math.inf, 1, forgotten) * (size - 1) / size


def _listed(levels: object) -> Array:
    values = as_numbers("levels", levels)
    if values.ndim != 1 or not 2 <= values.size <= MAX_STATES:
        raise ValueError(
            f"levels must be a list of 2 to {MAX_STATES} numbers, or 2 for two unknown ones, "
            f"not {levels!r}"
        )
    if not np.isfinite(values).all() or np.unique(values).size < values.size:
        raise ValueError(f"levels must be finite and all different, not {values.tolist()}")
    values = values.astype(float if values.dtype.kind == "f" else np.int64)
    values.flags.writeable = False
    return values
