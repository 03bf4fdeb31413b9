"""Reading a (slices, positions) array of any numeric type and strides as doubles."""

from libc.math cimport NAN
from libc.stdint cimport int64_t, uint64_t

from cmix._core.counts cimport AHEAD, BLOCK, STRIDE, Grid, address, cmix_prefetch, fetch_ahead, load

cdef enum:
    LANES = 16


cdef inline double total_of(const double* values, Py_ssize_t n) noexcept nogil:
    cdef double lanes[LANES]
    cdef double total = 0
    cdef Py_ssize_t i, lane, whole = n - n % LANES if n >= 4 * LANES else 0
    if whole:
        for lane in range(LANES):
            lanes[lane] = 0
        for i in range(n // LANES):
            for lane in range(LANES):
                lanes[lane] += values[i * LANES + lane]
        for lane in range(LANES):
            total += lanes[lane]
    for i in range(whole, n):
        total += values[i]
    return total


cdef inline double total_within(
    const double* z, Py_ssize_t n, double low, double high, bint squared, double centre
) noexcept nogil:
    """Σ z or Σ (z − centre)², in one loop over memory. NaN unless all z are in [low, high]."""
    cdef double lanes[LANES]
    cdef double outside[LANES]
    cdef double value, term, total = 0
    cdef Py_ssize_t i, lane
    for lane in range(LANES):
        lanes[lane] = outside[lane] = 0
    for i in range(n // LANES):
        for lane in range(LANES // 8):
            cmix_prefetch(<const char*>(z + i * LANES + 8 * lane) + AHEAD)
        for lane in range(LANES):
            value = z[i * LANES + lane]
            outside[lane] = outside[lane] if (low <= value) & (value <= high) else NAN
            lanes[lane] += (value - centre) * (value - centre) if squared else value
    for lane in range(LANES):
        total += lanes[lane] + outside[lane]
    for i in range(n - n % LANES, n):
        term = (z[i] - centre) * (z[i] - centre) if squared else z[i]
        total += term if (low <= z[i]) & (z[i] <= high) else NAN
    return total


cdef inline Py_ssize_t read(
    const Grid* grid, Py_ssize_t b, Py_ssize_t start, Py_ssize_t n, double* z
) noexcept nogil:
    """Copies up to BLOCK outcomes, leaving out NaN, and returns how many there were."""
    cdef int64_t buffer[BLOCK]
    cdef const int64_t* whole
    cdef const char* source = address(grid, b, start)
    cdef Py_ssize_t i, missing = 0, kept = 0, step = grid.step
    if not grid.floating:
        whole = load(grid, b, start, n, buffer)
        if grid.signed:
            for i in range(n):
                z[i] = <double>whole[i]
        else:
            for i in range(n):
                z[i] = <double><uint64_t>whole[i]
        return n
    if grid.itemsize == 4:
        for i in range(n):
            z[i] = (<const float*>(source + i * step))[0]
    elif step == 8:
        for i in range(n):
            z[i] = (<const double*>source)[i]
    else:
        for i in range(n):
            z[i] = (<const double*>(source + i * step))[0]
    for i in range(n // STRIDE):
        fetch_ahead(grid, b, start + n // 2 + i * STRIDE)
    for i in range(n):
        missing += z[i] != z[i]
    if missing:
        for i in range(n):
            z[kept] = z[i]
            kept += z[i] == z[i]
    return n - missing
