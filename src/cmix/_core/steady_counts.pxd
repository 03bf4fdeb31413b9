"""Prequential lengths of a block of small counts, over which the running mean hardly moves.

Each length is then a look-up at the block's first mean, plus a short series in the drift.
"""

from libc.math cimport NAN, fabs
from libc.stdint cimport int32_t, int64_t, uint64_t

from cmix._core.counts cimport BLOCK
from cmix._core.outcome_lengths cimport BINOMIAL, POISSON, SMALL_COUNTS, divergence
from cmix._core.reals cimport total_of


cdef inline double tiny_log1p(double x) noexcept nogil:
    """ln(1 + x) within 1e-17, for |x| ≤ 2^−9."""
    return x + (x * x) * ((x * 0.3333333333333333 - 0.5) + (x * x) * (x * 0.2 - 0.25))


cdef inline double steady_length(
    int family, double fixed, const double* least, const int64_t* x, double size, double total,
    double* added,
) noexcept nogil:
    """The length of BLOCK counts after `size` others with this `total`; `added` gets their sum.

    `least` holds each small count's least length. The result is NaN if this method does not apply.
    """
    cdef double table[SMALL_COUNTS]
    cdef double terms[BLOCK]
    cdef int32_t before[BLOCK]
    cdef double mean = total / size, even = 0, odd = 0, drift, count
    cdef uint64_t bits = 0
    cdef int64_t running = 0
    cdef int i, moved = 0
    for i in range(BLOCK):
        bits |= <uint64_t>x[i]
    if bits >= SMALL_COUNTS or not mean < SMALL_COUNTS:
        return NAN
    for i in range(<int>bits + 1):
        table[i] = least[i] + divergence(family, fixed, i, mean)
    for i in range(0, BLOCK, 4):
        even += table[x[i]] + table[x[i + 2]]
        odd += table[x[i + 1]] + table[x[i + 3]]
        before[i] = <int32_t>running
        running += x[i]
        before[i + 1] = <int32_t>running
        running += x[i + 1]
        before[i + 2] = <int32_t>running
        running += x[i + 2]
        before[i + 3] = <int32_t>running
        running += x[i + 3]
    # A binomial is a negative binomial with r = −trials.
    cdef double r = -fixed if family == BINOMIAL else fixed
    cdef double near = 1 / mean, far = 0 if family == POISSON else 1 / (mean + r)
    cdef double limit = 0.001953125 / max(near, fabs(far))
    for i in range(BLOCK):
        drift, count = (before[i] - i * mean) / (size + i), <int32_t>x[i]
        moved |= fabs(drift) >= limit
        terms[i] = drift if family == POISSON else (count + r) * tiny_log1p(drift * far)
        terms[i] -= count * tiny_log1p(drift * near)
    if moved:
        return NAN
    added[0] = running
    return (even + odd) + total_of(terms, BLOCK)
