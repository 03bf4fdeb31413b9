"""Letters that are sometimes replaced by others."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from cmix._data.summaries import Summary
from cmix._priors import UNKNOWN, Prior, continuous
from cmix._priors.anchor import Anchor
from cmix._priors.parametrised import Value
from cmix._typing import Array, Generator, Rows, Theta
from cmix.channels.base import Channel
from cmix.domains import PROBABILITIES, REALS, Column, Domain


class Flip(Channel):
    """The reading is the letter X, or with probability `flip` any other letter alike.

    The A letters are the source's values.

    Args:
        flip: Its default prior is uniform below 1 − 1/A, where readings would say nothing. For
            bits, a prior that is symmetric about ½ cannot tell the two letters apart.
    """

    parameters = {"flip": PROBABILITIES}
    columns = {"y": Column(REALS)}
    accepts = REALS
    letters: Array  # sorted; `on` sets them

    def __init__(self, flip: Value = UNKNOWN) -> None:
        super().__init__(flip=flip)

    def on(self, letters: Array | None) -> Self:
        """This channel for a source with these values."""
        if letters is None or letters.size < 2:
            raise ValueError(
                "channels.Flip needs a source with two or more known values, such as "
                "sources.Chain([0, 1])"
            )
        bound, letters = self._with({}), np.sort(letters)
        whole, noun = not (letters % 1).any(), f"one of the letters {letters.tolist()}"
        domain = Domain(letters[0].item(), letters[-1].item(), noun, whole)
        vars(bound).update(letters=letters, columns={"y": Column(domain)})
        return bound

    def log_likelihood(self, theta: Theta, rows: Rows, x: Array) -> Array:
        other = np.log(theta.flip / (self.letters.size - 1))
        return np.where(rows.y == x, np.log1p(-theta.flip), other)

    def draw(self, theta: Theta, x: Array, rng: Generator, **per_position: Array) -> Array:
        size, shape = self.letters.size, np.shape(x)
        shifts = (rng.random(shape) < theta.flip) * rng.integers(1, size, shape)
        return self.letters[(np.searchsorted(self.letters, x) + shifts) % size]

    def rough(self, rows: Rows) -> tuple[Array, Array]:
        return rows.y, np.full(np.shape(rows.y), np.ptp(self.letters) / 2)

    def default_priors(self, summary: Summary, anchor: Anchor) -> Mapping[str, Prior]:
        uniform = continuous.LogitLogistic(1.0)
        return {"flip": continuous.Truncated(uniform, 0.0, 1 - 1 / self.letters.size)}
