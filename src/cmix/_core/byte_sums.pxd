# The sum and the range of a block of bytes.

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t

cdef enum:
    BYTE_BLOCK = 8192  # 128 rounds of 64 lanes: a lane's count fits a byte, and its sum 16 bits
    LANES = 64

cdef struct Extent:
    int64_t low, high


cdef inline uint32_t sum_bytes(const uint8_t* values, Py_ssize_t n, Extent* extent) noexcept nogil:
    cdef uint8_t low = 255, high = 0
    cdef uint16_t lanes[LANES]
    cdef uint32_t total = 0
    cdef Py_ssize_t i, lane
    for i in range(n):
        low, high = min(low, values[i]), max(high, values[i])
    for lane in range(LANES):
        lanes[lane] = 0
    for i in range(n // LANES):
        for lane in range(LANES):
            lanes[lane] += values[i * LANES + lane]
    for lane in range(LANES):
        total += lanes[lane]
    for i in range(n - n % LANES, n):
        total += values[i]
    extent.low, extent.high = min(extent.low, <int64_t>low), max(extent.high, <int64_t>high)
    return total
