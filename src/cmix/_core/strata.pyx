"""A sample of rows, stratified by the orders of magnitude of their columns, in one pass."""

import numpy as np

from libc.stdint cimport int16_t, uint64_t
from libc.string cimport memcpy, memset

cdef enum:
    STRATA = 4096  # any more share them
    BLOCK = 4096


cdef inline int16_t top_bits(double x) noexcept nogil:
    """The sign, and the exponent but for its last bit: a power of 4."""
    cdef uint64_t bits
    memcpy(&bits, &x, 8)
    return <int16_t>(bits >> 53)


cdef void add_column(
    int16_t* keys, const double* x, Py_ssize_t n, double centre, double floor
) noexcept nogil:
    cdef int16_t least = top_bits(floor), bits, power
    cdef Py_ssize_t k
    for k in range(n):
        bits = top_bits(x[k] - centre)
        power = bits & 1023
        keys[k] = (keys[k] * 61 + 2 * max(power, least) + (bits >> 10)) & (STRATA - 1)


def sample(list columns, list centres, list floors, Py_ssize_t step, Py_ssize_t first):
    """The `first` rows of each stratum and then every `step`th; and how many each stands for.

    A column counts by its distance from its centre, or by its floor if that is more. `step` is a
    power of 2.
    """
    cdef const double[::1] column = columns[0]
    cdef Py_ssize_t size = column.shape[0], start, n, k, rank, kept = 0
    cdef Py_ssize_t most = min(size, size // step + STRATA * first)
    cdef int16_t keys[BLOCK]
    found = np.empty(most, np.intp), np.empty(most, np.intp), np.zeros(STRATA, np.intp)
    cdef Py_ssize_t[::1] rows = found[0], strata = found[1], seen = found[2]
    cdef Py_ssize_t* counts = &seen[0]
    for start in range(0, size, BLOCK):
        n = min(<Py_ssize_t>BLOCK, size - start)
        memset(keys, 0, sizeof(keys))
        for k in range(len(columns)):
            column = columns[k]
            add_column(keys, &column[start], n, centres[k], floors[k])
        for k in range(n):
            rank = counts[keys[k]] = counts[keys[k]] + 1
            if rank <= first or rank & (step - 1) == 0:
                rows[kept], strata[kept] = start + k, keys[k]
                kept += 1
    own = found[1][:kept]
    return found[0][:kept], found[2][own] / np.bincount(own)[own]
