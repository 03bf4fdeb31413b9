"""Whether vague readings lie too far from their estimates for X to be unrelated to the error."""

from libc.math cimport INFINITY, fabs, frexp, sqrt
from libc.string cimport memset

from cmix._core.component_rows cimport Table, number, table_of

import numpy as np

cdef enum:
    OCTAVES = 16


def are_overdrawn(
    const double[:, :] y,
    const double[:, :] se,
    const double[:, :] means,
    const double[:, :] counts,
    double noise,
    const double[:] units,
):
    """For each sequence, by the rows whose error is over its unit times some power of 2.

    Under the model, (y − mean) / error has mean 0 and a variance below 1, and its square a variance
    below 2. A departure counts if it is both large and over four standard errors.
    """
    cdef Table readings = table_of(y), errors = table_of(se)
    cdef double[OCTAVES][3] sums
    cdef double error, residual, size, first, second
    cdef Py_ssize_t u, t
    cdef int octave = 0
    found = np.zeros(counts.shape[0], bool)
    for u in range(counts.shape[0]):
        memset(sums, 0, sizeof(sums))
        for t in range(counts.shape[1]):
            error = noise * number(errors, u, t)
            if counts[u, t] > 0 and 0 < error < INFINITY:
                residual = max(min((number(readings, u, t) - means[u, t]) / error, 3.0), -3.0)
                frexp(error / units[u], &octave)
                octave = max(min(octave, OCTAVES - 1), 0)
                sums[octave][0] += counts[u, t]
                sums[octave][1] += counts[u, t] * residual
                sums[octave][2] += counts[u, t] * (residual * residual - 1)
        size = first = second = 0
        for t in range(OCTAVES - 1, -1, -1):
            size, first, second = size + sums[t][0], first + sums[t][1], second + sums[t][2]
            if fabs(first) > max(0.8 * size - 8, 4 * sqrt(size)):
                found[u] = True
            if second > max(0.3 * size, 2 + sqrt(40 * size)):
                found[u] = True
    return found
