"""The readings that lie farthest out among those of about the same precision, in one pass."""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

cdef enum:
    STRATA = 32  # any more share them


cdef inline Py_ssize_t stratum(double x) noexcept nogil:
    """By the exponent: a power of 2."""
    cdef uint64_t bits
    memcpy(&bits, &x, 8)
    return (bits >> 52) & (STRATA - 1)


def outermost(
    const double[:, :] y, const double[:, :] size, const double[:, :] counts, bint per_size
):
    """For each sequence, the rows with the least and the greatest y in each stratum of `size`.

    With `per_size`, y is divided by it. Rows of count 0 are skipped, and an empty stratum gives
    the row 0.
    """
    found = np.zeros((y.shape[0], 2 * STRATA), np.intp)
    cdef Py_ssize_t[:, ::1] rows = found
    cdef double low[STRATA]
    cdef double high[STRATA]
    cdef double value
    cdef Py_ssize_t b, r, k
    with nogil:
        for b in range(y.shape[0]):
            for k in range(STRATA):
                low[k], high[k] = INFINITY, -INFINITY
            for r in range(y.shape[1]):
                k = stratum(size[b, r])
                value = y[b, r] / size[b, r] if per_size else y[b, r]
                if value < low[k] and counts[b, r] > 0:
                    low[k], rows[b, k] = value, r
                if value > high[k] and counts[b, r] > 0:
                    high[k], rows[b, STRATA + k] = value, r
    return found
