"""Reading evenly spaced numbers of any type as contiguous doubles."""

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

cdef enum:
    LANES = 8

cdef enum Kind:
    FLOAT = 16  # an operand's type is its kind plus its size in bytes
    SIGNED = 32
    UNSIGNED = 48
    DOUBLE = FLOAT + 8

ctypedef fused Number:
    double
    float
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t

# `count` runs of `length` values: `stride` bytes lie between values, and `step` between runs.
cdef struct Runs:
    Py_ssize_t count, step, length, stride


cdef inline int type_of(const Py_buffer* view) noexcept nogil:
    """For an aligned array in native byte order, of a type that `Number` lists or of bools."""
    cdef char code = view.format[0] if view.format[1] == 0 else view.format[1]
    cdef int kind = SIGNED if code >= c"a" else UNSIGNED
    return (FLOAT if code == c"f" or code == c"d" else kind) + <int>view.itemsize


cdef inline void convert(const Number* source, Runs runs, double* out) noexcept nogil:
    """It may write up to LANES values too many."""
    cdef Py_ssize_t n = runs.length, i, j, lane
    cdef double value
    for j in range(runs.count):
        if runs.stride == 0:
            value, i = <double>source[0], 0
            while i < n:
                for lane in range(LANES):
                    out[j * n + i + lane] = value
                i += LANES
        elif runs.stride == sizeof(Number):
            for i in range(n):
                out[j * n + i] = <double>source[i]
        else:
            for i in range(n):
                out[j * n + i] = <double>(<const Number*>(<const char*>source + i * runs.stride))[0]
        source = <const Number*>(<const char*>source + runs.step)


cdef inline void read_runs(int type, const char* source, Runs runs, double* out) noexcept nogil:
    cdef Py_ssize_t done = runs.length, wanted = runs.count * runs.length
    if runs.step == 0:
        runs.count = min(runs.count, 1)
    if type == DOUBLE:
        convert(<const double*>source, runs, out)
    elif type == SIGNED + 8:
        convert(<const int64_t*>source, runs, out)
    elif type == FLOAT + 4:
        convert(<const float*>source, runs, out)
    elif type == SIGNED + 4:
        convert(<const int32_t*>source, runs, out)
    elif type == SIGNED + 2:
        convert(<const int16_t*>source, runs, out)
    elif type == SIGNED + 1:
        convert(<const int8_t*>source, runs, out)
    elif type == UNSIGNED + 8:
        convert(<const uint64_t*>source, runs, out)
    elif type == UNSIGNED + 4:
        convert(<const uint32_t*>source, runs, out)
    elif type == UNSIGNED + 2:
        convert(<const uint16_t*>source, runs, out)
    else:
        convert(<const uint8_t*>source, runs, out)
    while runs.step == 0 and done < wanted:
        memcpy(out + done, out, min(done, wanted - done) * sizeof(double))
        done *= 2
