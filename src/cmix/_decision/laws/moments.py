"""The moments that users see: infinite where a law's tails make them so."""

import numpy as np

from cmix._decision.laws.base import Law
from cmix._decision.laws.blend import Blend
from cmix._typing import Array
from cmix.pieces.truncation import Truncated


def mean(law: Law) -> Array:
    """The mean, with all of the tails."""
    found = law.mean()
    for weights, shift, _ in _tails(law):
        found = found + np.where(weights > 0, shift, 0).sum(axis=1)
    return found


def std(law: Law) -> Array:
    """The standard deviation, with all of the tails."""
    found = law.std()
    for weights, _, spread in _tails(law):
        parts = np.where(weights > 0, np.sqrt(weights) * spread, 0)
        found = np.hypot(found, np.hypot.reduce(parts, axis=1))
    return found


def _tails(law: Law) -> list[list[Array]]:
    """For each piece that leaves something out: its members' shares and `beyond`, as (U, K, R)."""
    if not isinstance(law, Blend):
        return []
    left_out = ((p.weight, p.beyond()) for p in law.pieces if isinstance(p, Truncated))
    return [
        [*np.broadcast_arrays(law.weights[..., None] * weight / law.total[:, None], *beyond)]
        for weight, beyond in left_out
        if np.any(beyond[1])
    ]
