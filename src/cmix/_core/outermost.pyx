"""The readings that lie farthest out, in a pass or two."""

import numpy as np

from libc.math cimport INFINITY, sqrt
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


def greatest_deviation(
    const double[:, :] x, const double[:, :] error, const double[:, :] counts, bint roots
):
    """The greatest squared z-score of one sequence's values, each against the others.

    Their mean and their variance beyond the errors are DerSimonian and Laird's. `error` may be one
    number. The result is inf if an error is 0. With `roots`, the values' square roots are compared,
    and the result is inf if one is ten times their mean, since its error then says little.
    """
    cdef Py_ssize_t r, size = counts.shape[1], step = error.shape[1] > 1
    cdef double n = 0, total = 0, squares = 0, first = 0, second = 0, worst = 0
    cdef double w, d, rest, offset, excess, room, above, below
    cdef double origin = 0 if size == 0 else sqrt(x[0, 0]) if roots else x[0, 0]
    cdef double[:, ::1] terms = np.empty((2, size))
    for r in range(size):
        terms[0, r] = w = (4 * x[0, r] if roots else 1) / (error[0, r * step] * error[0, r * step])
        terms[1, r] = d = (sqrt(x[0, r]) if roots else x[0, r]) - origin
        if counts[0, r] > 0 and w > 0:
            n += counts[0, r]
            total += counts[0, r] * w
            squares += counts[0, r] * w * w
            first += counts[0, r] * w * d
            second += counts[0, r] * w * d * d
    for r in range(size):
        w, d = terms[0, r], terms[1, r]
        if counts[0, r] > 0 and w > 0:
            rest = 1 / (total - w)
            offset = (first - w * d) * rest
            excess = max(second - w * d * d - (first - w * d) * offset - (n - 2), 0.0) * (n > 2)
            room = total - w - (squares - w * w) * rest if excess > 0 else 1
            # The variance is 1 / w + excess / room + rest.
            above = (d - offset) * (d - offset) * w * room
            below = room + w * (excess + rest * room)
            if not (above >= 0 and below > 0 and total - w > 1e-8 * total):
                return INFINITY
            if roots and d + origin > 10 * (offset + origin):
                return INFINITY
            if above > worst * below:
                worst = above / below
    return worst
