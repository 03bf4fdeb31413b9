"""Small counts as bytes, and the masks of their gaps. Every pass over them is threaded."""

from collections.abc import Sequence

import numpy as np

from cmix._core.gather import gather
from cmix._core.narrow import narrow
from cmix._core.tally import survey
from cmix._typing import Array

GAP = 255  # the kernels read this byte as missing
_HEAD = 2**16  # of a mask; NumPy stops at the first entry that is set, but has one thread
_CLEAR_BITS = np.unpackbits(~np.arange(257).astype(np.uint8), bitorder="little").view(np.uint64)


class Packed(np.ndarray):
    """Bytes that are `GAP` where a count is missing, and at most `high` elsewhere."""

    high: int

    def __array_finalize__(self, parent: object) -> None:
        self.high = getattr(parent, "high", GAP - 1)


def packed(vectors: Sequence[tuple[Array, Array | None]]) -> Array | None:
    """Vectors of small counts as rows of bytes, `Packed` if any has a mask; None for other data."""
    small, high = np.empty((len(vectors), len(vectors[0][0])), np.uint8), 0
    for (values, mask), row in zip(vectors, small, strict=True):
        hidden = None if mask is None else np.ascontiguousarray(mask).view(np.uint8)
        if not row.size or (high := max(high, narrow(values, hidden, row))) == GAP:
            return None
    if all(mask is None for _, mask in vectors):
        return small
    marked = small.view(Packed)
    marked.high = high
    return marked


def gaps_in(counts: Array) -> Array:
    """`counts == GAP`, for a matrix of bytes."""
    gaps = np.empty_like(counts, bool)
    gather(counts, GAP, np.tile([True, False], (len(counts), 1)), None, gaps)
    return gaps


def any_set(mask: Array) -> bool:
    """`mask.any()`, for a vector."""
    head, rest = mask[:_HEAD], mask[_HEAD:]
    return bool(head.any() or (rest.size and survey(rest.view(np.uint8)[None])[1]))


def clear_bits(bitmap: Array) -> Array:
    """A bool for each bit of some bytes, from the lowest bit up: whether it is 0."""
    words = np.empty((1, bitmap.size), np.uint64)
    gather(bitmap[None], 0, _CLEAR_BITS[None], None, words)
    return words[0].view(bool)
