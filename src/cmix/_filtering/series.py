"""What the filters of walks and of chains share."""

import math
from collections.abc import Callable, Iterator
from typing import ClassVar, Self

import numpy as np

from cmix._core.kalman import GROUP
from cmix._data.summaries import CLEAN
from cmix._data.times import GAP
from cmix._decision.laws import Law
from cmix._inference.members import Guesses
from cmix._lazy import once
from cmix._typing import Array, Generator, Named
from cmix.families.ordered import Ordered

LONG = 2**13  # positions; in a longer series, modes are first located in a cheaper likelihood
BLOCK = 2**15  # members times positions that are smoothed at a time
_CHECKPOINTS = 2**17  # numbers, at each depth
_ALIGNMENT = 8  # positions; a chain's filter takes up to so many in a step
_WINDOWS, _WIDTH = 2, 16  # of the excerpt at which rules are compared

Advance = Callable[[Array, int, int], object]  # moves a filter's state past some positions


class Series:
    """One series under a family. `members` holds K values of each parameter in `priors`.

    Attributes:
        rows: Each column as a vector, with one entry for each position or one for all.
    """

    method: ClassVar[str]

    def __init__(self, family: Ordered, rows: Named) -> None:
        self.family, self.size = family, rows["y"].size
        self.rows = {name: column.reshape(-1) for name, column in rows.items() if name != CLEAN}

    @property
    def terms(self) -> float:
        """About what one member's likelihood costs, in nanoseconds; 0 if that is no matter."""
        return 0.0

    def check(self) -> None:
        """Refuses readings that leave X without a law."""

    def log_likelihood(self, members: Named) -> Array:
        """ln P_θ(y), (K,)."""
        raise NotImplementedError

    def smoothed(self, members: Named, rng: "Generator | None") -> Iterator[tuple[slice, Array]]:
        """Blocks of positions, the last first, with what each member says of X there.

        With `rng`, each member is instead sure of one path, which is drawn from its posterior.
        """
        raise NotImplementedError

    def moments(self, block: Array, members: Named) -> tuple[Array, Array]:
        """The means and variances, (K, n) each, of what the readings say about a block."""
        raise NotImplementedError

    def laws(self, members: Named, weights: Array) -> Iterator[tuple[slice, Law]]:
        """Blocks of positions, with X's law there under the weighted members."""
        raise NotImplementedError

    def path(self, block: Array, members: Named) -> Array:
        """The values that members are sure of in a block, (K, n)."""
        raise NotImplementedError

    def guesses(self) -> Guesses:
        """At the likelihood's modes."""
        return ()

    def probe(self, members: Named) -> tuple[Array, Array]:
        """`moments` in a short excerpt, (P, K) each: test functions for a quadrature rule."""
        excerpt, count = self._probed, count_of(members)
        found = np.empty((2, excerpt.size, count))
        for some, batch in batches(members, BLOCK // max(excerpt.size, 1)):
            for part, block in excerpt.smoothed(batch, None):
                found[0, part, some], found[1, part, some] = (
                    m.T for m in excerpt.moments(block, batch)
                )
        # An excerpt's members may rule out what the whole's do not; they then have no weight.
        return np.nan_to_num(found[0], copy=False), np.nan_to_num(found[1], copy=False)

    @once
    def _probed(self) -> Self:
        return self.excerpt(_WINDOWS, _WIDTH)

    def excerpt(self, windows: int, width: int) -> Self:
        """Stretches from end to end, and one about the greatest jump, as sequences of their own."""
        if self.size <= (windows + 1) * width:
            return self
        starts = np.linspace(0, self.size - width, windows).astype(np.intp)
        starts = np.append(starts, min(max(self._jump - width // 2, 0), self.size - width))
        places = (starts[:, None] + np.arange(width)).ravel()
        rows = {name: c[places] if c.size > 1 else c for name, c in self.rows.items()}
        rows[GAP] = np.broadcast_to(rows[GAP], places.shape).copy()
        rows[GAP][::width] = math.inf
        return type(self)(self.family, rows)

    @once
    def _jump(self) -> int:
        y, place, greatest = self.rows["y"], 0, 0.0
        for start in range(0, y.size - 1, 4 * BLOCK):
            part = y[start : start + 4 * BLOCK + 1]
            jumps = np.maximum(part[1:], part[:-1]) - np.minimum(part[1:], part[:-1])
            if (top := np.fmax.reduce(jumps)) > greatest:
                place, greatest = start + int((jumps == top).argmax()), top
        return place


def count_of(members: Named) -> int:
    """K, which is 1 if all the parameters are known."""
    return max(map(len, members.values()), default=1)


def typical(sizes: Array) -> float:
    """A middling one of those that are finite and above 0, or 1."""
    for some in (sizes[:: sizes.size // 256 + 1], sizes):
        if (usable := np.sort(some[(some > 0) & (some < math.inf)])).size:
            return float(usable[usable.size // 2])
    return 1.0


def batches(members: Named, most: int) -> Iterator[tuple[slice, Named]]:
    """The members, about so many at a time."""
    step = max(most // (2 * GROUP), 1) * 2 * GROUP
    for start in range(0, count_of(members), step):
        some = slice(start, start + step)
        yield some, {name: values[some] for name, values in members.items()}


def padded(values: Array | float, count: int) -> Array:
    """A value for each of `count` members, with the last repeated to fill the kernels' groups."""
    return np.asarray(values, float).take(np.arange(count + -count % GROUP), mode="clip")


def backwards(
    advance: Advance, state: Array, start: int, stop: int, length: int
) -> Iterator[tuple[int, int, Array]]:
    """Blocks of about `length` positions, the last first, each with the filter's state before it.

    Where one pass would leave too many states to keep, its stretches are cut up in their turn.
    """
    length = max(length // _ALIGNMENT, 1) * _ALIGNMENT
    blocks = -(-(stop - start) // length)
    if blocks <= 1:
        yield from [(start, stop, state)] * blocks
        return
    step = -(-blocks // max(_CHECKPOINTS // state.size, 4)) * length
    states = [state]
    for first in range(start, stop - step, step):
        states.append(states[-1].copy())
        advance(states[-1], first, first + step)
    for first in reversed(range(start, stop, step)):
        yield from backwards(advance, states.pop(), first, min(first + step, stop), length)
