"""Sums of Chebyshev series, with a series of its own for each column."""

import numpy as np

cdef enum:
    WIDTH = 128  # columns at a time, so that the recurrence stays in the cache


def chebyshev_sums(const double[:, ::1] coefficients, const double[:, ::1] x):
    """Σ_k coefficients[k, r] · T_k(x[m, r]), by Clenshaw's recurrence."""
    if coefficients.shape[0] == 0 or coefficients.shape[1] != x.shape[1]:
        raise ValueError("each column needs a series")
    result = np.empty((x.shape[0], x.shape[1]))
    cdef double[:, ::1] out = result
    cdef double last[WIDTH]
    cdef double before[WIDTH]
    cdef double term
    cdef const double* row
    cdef const double* at
    cdef Py_ssize_t start, size, m, k, r, _block
    with nogil:
        for _block in range((x.shape[1] + WIDTH - 1) // WIDTH):
            start = _block * WIDTH
            size = min(<Py_ssize_t>WIDTH, x.shape[1] - start)
            for m in range(x.shape[0]):
                at = &x[m, start]
                for r in range(size):
                    last[r] = before[r] = 0
                for k in range(coefficients.shape[0] - 1, 0, -1):
                    row = &coefficients[k, start]
                    for r in range(size):
                        term = row[r] + 2 * at[r] * last[r] - before[r]
                        before[r] = last[r]
                        last[r] = term
                for r in range(size):
                    out[m, start + r] = coefficients[0, start + r] + at[r] * last[r] - before[r]
    return result
