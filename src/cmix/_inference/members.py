"""What step 2 takes and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from cmix._typing import Array

MAX_MEMBERS = 2**22  # of one sequence's posterior
DROPPED_MASS = 1e-12
QUADRATURE_TOL = 1e-4

Box = Mapping[str, tuple[float, float]]
Guesses = Sequence[Mapping[str, float]]  # of members; each may omit parameters
Probe = Callable[[Mapping[str, Array]], tuple[Array, Array]]  # as `Likelihood.probe`


class Likelihood(Protocol):
    """A batch of B sequences, as step 2 sees them. `members` holds K values per parameter.

    It may also have `landmarks`, which maps each location parameter to values at which narrow modes
    may stand; and `located`, which says that `modes` lists all, so that no search is needed; and
    `unruly`, the parameters whose own moments a lattice need not settle, as the probes hold them.
    """

    batch: int

    def __call__(self, members: Mapping[str, Array]) -> Array:
        """ln P_θ(sequence), of shape (B, K), up to a constant for each sequence."""

    def bound(self, box: Box) -> Array:
        """An upper bound, of shape (B,), on the above over all θ in a box; inf if none is known."""

    def probe(self, members: Mapping[str, Array]) -> tuple[Array, Array]:
        """X's conditional means and variances, (P, K) each, at a few telling positions (B = 1)."""

    def modes(self) -> Guesses:
        """Guesses at the likelihood's modes, best first (B = 1)."""


class Sequences(Protocol):
    """Sequences that each have members of their own: (n, K) per parameter, for the n `chosen`.

    They may also have `landmarks`, a list of each one's.
    """

    def __call__(self, chosen: Array, members: Mapping[str, Array]) -> Array:
        """As a `Likelihood`, of shape (n, K)."""

    def probe(self, chosen: Array, members: Mapping[str, Array]) -> tuple[Array, Array]:
        """As a `Likelihood`'s, of shape (P, n · K)."""


class Weights(NamedTuple):
    """A posterior on K members for each of B sequences. Shorter ones are padded with weight 0."""

    members: dict[str, Array]  # each (B, K), or (1, K) if all sequences share it
    weights: Array  # (B, K); rows sum to 1
    log_prior: Array  # (B, K) or (1, K); the prior mass that each member stands for
    dropped_mass: Array | float = 0.0  # (B,) or one for all
    quadrature_error: Array | float = 0.0


def certain(members: Mapping[str, Array], batch: int = 1) -> Weights:
    """The posterior of a plug-in: one member for each sequence, as (B, 1) arrays."""
    return Weights(dict(members), np.ones((batch, 1)), np.zeros((1, 1)))
