"""What the sources with memory share."""

import numpy as np

from cmix._typing import Array, Generator, Shape, Theta
from cmix.sources.base import Source


class OrderedSource(Source):
    """A Markov process in time. Its positions are not independent, so it has no `log_density`."""

    engine = "filtering"
    whole_steps = False  # whether time is discrete

    def draw(self, theta: Theta, size: Shape, rng: Generator) -> Array:
        return self.draw_paths(theta, np.ones(size or 1), rng).reshape(size)

    def draw_paths(self, theta: Theta, gaps: Array, rng: Generator) -> Array:
        """Paths along the last axis of `gaps`, the times since the position before.

        A path starts afresh at its first position, and at each infinite gap.
        """
        raise NotImplementedError


def last_marked(marks: Array) -> Array:
    """Along the last axis, the latest place up to each that is marked, or 0."""
    return np.maximum.accumulate(marks * np.arange(marks.shape[-1]), axis=-1)
