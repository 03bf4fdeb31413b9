"""A source with an atom: many X are exactly one value."""

import math
from collections.abc import Mapping
from numbers import Real as Number
from typing import Literal

import numpy as np

from cmix._inference.members import Box
from cmix._priors import UNKNOWN, continuous
from cmix._priors.anchor import Anchor
from cmix._priors.parametrised import Value
from cmix._typing import Array, Generator, Real, Shape, Theta
from cmix.domains import PROBABILITIES
from cmix.sources._ordered import OrderedSource
from cmix.sources.base import Source


class Sparse(Source):
    """X is exactly `null` with probability `sparsity`, and otherwise comes from `source`.

    Args:
        source: The law of those X that are not null. Its parameters become this source's.
        sparsity: The share of X that are null.
        null: A number, or `"centre"` to tie it to the centre of `source`.
    """

    def __init__(
        self, source: Source, sparsity: Value = UNKNOWN, null: float | Literal["centre"] = 0
    ) -> None:
        if not isinstance(source, Source) or "sparsity" in source.parameters:
            raise TypeError(
                f"source must be a cmix.sources.Source with no sparsity of its own, not {source!r}"
                "; give one such as sources.Normal()"
            )
        if isinstance(source, OrderedSource):
            raise TypeError(f"source={source!r} has memory, and cannot be sparse; use it alone")
        self.support = support = source.support
        if isinstance(null, Number) and math.isfinite(null):
            low, high = min(support.low, float(null)), max(support.high, float(null))
            whole = support.whole and float(null).is_integer()
            self.support = support._replace(low=low, high=high, whole=whole)
        elif not (isinstance(null, str) and null == "centre"):
            raise ValueError(f'null must be a finite number or "centre", not {null!r}')
        elif source.centre is None:
            raise ValueError(f"{type(source).__name__} names no centre; give null a number")
        self._slab, self.null, self.centre = source, null, source.centre
        self.parameters = {**source.parameters, "sparsity": PROBABILITIES}
        super().__init__(**source._values, sparsity=sparsity)

    @property
    def source(self) -> Source:
        """The law of those X that are not null."""
        return self._slab._with({name: self._values[name] for name in self._slab.parameters})

    @property
    def letters(self) -> Array | None:
        letters = self._slab.letters
        if letters is None or self.null == "centre" or not self.support.whole:
            return None
        return np.union1d(letters, [int(self.null)])

    def null_at(self, theta: Theta) -> Real:
        """The null's value."""
        return getattr(theta, str(self.centre)) if self.null == "centre" else float(self.null)

    def log_density(self, theta: Theta, x: Array) -> Array:
        slab = np.log1p(-theta.sparsity) + self._slab.log_density(theta, x)
        return np.where(x == self.null_at(theta), np.log(theta.sparsity), slab)

    def draw(self, theta: Theta, size: Shape, rng: Generator) -> Array:
        x = self._slab.draw(theta, size, rng)
        return np.where(rng.random(size) >= theta.sparsity, x, self.null_at(theta))

    def default_priors(self, anchor: Anchor) -> Mapping[str, Value]:
        return {**self.source.default_priors(anchor), "sparsity": continuous.Beta(0.5, 1)}

    def density_bound(self, x: Array, counts: Array, box: Box) -> Array | None:
        return self._slab.density_bound(x, counts, box)

    def _arguments(self) -> dict[str, object]:
        return {
            "source": self.source,
            "sparsity": self._parts["sparsity"]["sparsity"],
            "null": self.null,
        }
