"""Sums of exponentials, in a fixed order: the steps that the tasks in weights.pyx share."""

from libc.math cimport INFINITY, fabs

from cmix._core.vector_math cimport vector_exp, vector_log1p

cdef enum:
    LANES = 16
    MAX_COLUMNS = 256

# Σ exp(x) = exp(peak)·(1 + excess). Keeping the 1 apart saves the digits of a total near 0.
cdef struct Total:
    double peak, excess


cdef inline double largest(const double* x, Py_ssize_t n) noexcept nogil:
    """Ignores NaN."""
    cdef double lanes[LANES]
    cdef double peak = -INFINITY
    cdef Py_ssize_t block, lane, i
    if n >= LANES:
        for lane in range(LANES):
            lanes[lane] = -INFINITY
        for block in range(n // LANES):
            for lane in range(LANES):
                i = block * LANES + lane
                lanes[lane] = x[i] if x[i] > lanes[lane] else lanes[lane]
        for lane in range(LANES):
            peak = lanes[lane] if lanes[lane] > peak else peak
    for i in range(n - n % LANES, n):
        peak = x[i] if x[i] > peak else peak
    return peak


cdef inline double sum_less_one(const double* terms, Py_ssize_t n) noexcept nogil:
    """Σ terms − 1, where the largest terms are exactly 1."""
    cdef double lanes[LANES]
    cdef double total = 0
    cdef Py_ssize_t block, lane, i, ones = 0
    for i in range(n):
        ones += terms[i] == 1
    if n >= LANES:
        for lane in range(LANES):
            lanes[lane] = 0
        for block in range(n // LANES):
            for lane in range(LANES):
                i = block * LANES + lane
                lanes[lane] += 0.0 if terms[i] == 1 else terms[i]
        for lane in range(LANES):
            total += lanes[lane]
    for i in range(n - n % LANES, n):
        total += 0.0 if terms[i] == 1 else terms[i]
    return total + (ones - 1)


cdef inline double finite_or_zero(double peak) noexcept nogil:
    return peak if fabs(peak) < INFINITY else 0.0


cdef inline double reciprocal(double excess) noexcept nogil:
    return 0.0 if excess == -1 else 1.0 / (1.0 + excess)


cdef inline double subtract_peak(const double* x, Py_ssize_t n, double* out) noexcept nogil:
    cdef double peak = largest(x, n), shift = finite_or_zero(peak)
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = x[i] - shift
    return peak


cdef inline void exponentiate(double* x, Py_ssize_t n) noexcept nogil:
    """In place, and on to the end of the last vector."""
    cdef Py_ssize_t i
    for i in range(8):
        x[n + i] = 0
    for i in range((n + 7) // 8 * 8):
        x[i] = vector_exp(x[i])


cdef inline Total merge(Total one, Total other) noexcept nogil:
    if other.peak > one.peak:
        one, other = other, one
    one.excess += (1.0 + other.excess) * vector_exp(other.peak - finite_or_zero(one.peak))
    return one


cdef inline double log_of(Total total) noexcept nogil:
    return total.peak + vector_log1p(total.excess)


cdef inline void sum_columns(
    const double* x,
    Py_ssize_t length,
    Py_ssize_t stride,
    Py_ssize_t columns,
    double* terms,
    double* peaks,
    double* excesses,
) noexcept nogil:
    """The totals of x[i·stride + column] over i, side by side. `terms` is NULL, or laid as x."""
    cdef double ones[MAX_COLUMNS]
    cdef double shifted[MAX_COLUMNS + 8]
    cdef double term
    cdef Py_ssize_t i, j
    for j in range(columns):
        peaks[j], excesses[j], ones[j] = -INFINITY, 0, -1
    for i in range(length):
        for j in range(columns):
            peaks[j] = x[i * stride + j] if x[i * stride + j] > peaks[j] else peaks[j]
    for i in range(length):
        for j in range(columns):
            shifted[j] = x[i * stride + j] - finite_or_zero(peaks[j])
        exponentiate(shifted, columns)
        for j in range(columns):
            term = shifted[j]
            ones[j] += 1.0 if term == 1 else 0.0
            excesses[j] += 0.0 if term == 1 else term
        if terms:
            for j in range(columns):
                terms[i * stride + j] = shifted[j]
    for j in range(columns):
        excesses[j] += ones[j]


cdef inline void write_logs(
    const double* peaks, double* excesses, Py_ssize_t n, double* out
) noexcept nogil:
    """Spoils `excesses`, which needs room for 8 more values."""
    cdef Py_ssize_t i
    for i in range(8):
        excesses[n + i] = 0
    for i in range((n + 7) // 8 * 8):
        excesses[i] = vector_log1p(excesses[i])
    for i in range(n):
        out[i] = peaks[i] + excesses[i]
