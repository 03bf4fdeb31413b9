"""Priors on a vector of probabilities, as priors on real coordinates."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cmix._priors import Choice, Prior
from cmix._priors.continuous import Beta
from cmix._stored import Stored
from cmix._typing import Array, Foreign, Real


@dataclass(frozen=True)
class Dirichlet(Stored):
    """A Dirichlet law. Its coordinates are each entry's share of what the earlier ones left."""

    alpha: tuple[float, ...]

    def coordinates(self, name: str) -> dict[str, Prior]:
        return {
            f"{name}_{entry}": Beta(self.alpha[entry], sum(self.alpha[entry + 1 :]))
            for entry in range(len(self.alpha) - 1)
        }

    @staticmethod
    def coordinates_of(name: str, masses: Array) -> dict[str, float]:
        """The inverse of `assemble`, for one vector of relative masses."""
        shares = masses / np.cumsum(masses[::-1])[::-1]
        return {f"{name}_{entry}": share for entry, share in enumerate(shares[:-1].tolist())}

    def assemble(self, name: str, members: Mapping[str, Real]) -> Array:
        shares = [members[f"{name}_{entry}"] for entry in range(len(self.alpha) - 1)]
        vectors, left = np.empty((*np.broadcast(*shares, 0).shape, len(self.alpha))), 1.0
        for entry, share in enumerate(shares):
            vectors[..., entry], left = left * share, left * (1 - share)
        vectors[..., -1] = left
        return vectors


@dataclass(frozen=True)
class Listed:
    """One of finitely many vectors. Its coordinate is the index, or nothing if there is one."""

    choice: Choice

    def coordinates(self, name: str) -> dict[str, Prior]:
        if self.choice.size == 1:
            return {}
        return {f"{name}_index": Choice(np.arange(self.choice.size), self.choice.weights)}

    def assemble(self, name: str, members: Mapping[str, Real]) -> Array:
        vectors = self.choice.values / self.choice.values.sum(axis=1, keepdims=True)
        return vectors[np.asarray(members.get(f"{name}_index", 0), np.intp)]


def simplex_prior(name: str, value: Foreign, size: int) -> Dirichlet | Listed:
    """Interprets `size` probabilities, a `Choice` of such vectors, or a Dirichlet law."""
    problem = ValueError(
        f"{name} must be {size} probabilities that sum to 1, a cmix.Choice of such lists, "
        f"scipy.stats.dirichlet or cmix.UNKNOWN, not {value!r}"
    )
    if hasattr(value, "alpha"):
        if len(value.alpha) != size:
            raise problem
        return Dirichlet(tuple(map(float, value.alpha)))
    try:
        choice = value if isinstance(value, Choice) else Choice([value])
    except ValueError:
        raise problem from None
    vectors = choice.values
    if vectors.shape[1:] != (size,) or vectors.min() < 0 or np.abs(vectors.sum(1) - 1).max() > 1e-6:
        raise problem
    return Listed(choice)
