"""Two columns of small counts as one column of codes."""

from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t

from cmix._core.counts cimport MISSING, STRIDE, Grid, address, fetch_ahead, grid_of, load, pass_cost
from cmix._core.parallel cimport run

import numpy as np


cdef extern from *:
    "CMIX_VECTORISE(encode_task)"
    void encode_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    STRETCH = 32768

ctypedef fused code:
    uint16_t
    uint32_t

cdef struct Job:
    Grid first, second, codes
    uint32_t width, spare
    uint64_t* tops  # two for each task


cdef inline void encode_block(
    const Job* job, const int64_t* first, const int64_t* second, Py_ssize_t n, code* codes,
    uint64_t* tops,
) noexcept nogil:
    # As unsigned numbers, all that are not counts are huge.
    cdef uint64_t first_top = tops[0], second_top = tops[1], first_gap, second_gap
    cdef uint64_t first_floats = -<uint64_t>job.first.floating
    cdef uint64_t second_floats = -<uint64_t>job.second.floating
    cdef uint32_t width = job.width, spare = job.spare, pair
    cdef Py_ssize_t i
    for i in range(n):
        first_gap = -<uint64_t>(first[i] == MISSING) & first_floats
        second_gap = -<uint64_t>(second[i] == MISSING) & second_floats
        first_top = max(first_top, <uint64_t>first[i] & ~first_gap)
        second_top = max(second_top, <uint64_t>second[i] & ~second_gap)
        pair = <uint32_t>second[i] * width + <uint32_t>first[i]
        codes[i] = <code>min(<uint32_t>(pair | first_gap | second_gap), spare)
    tops[0], tops[1] = first_top, second_top


cdef void encode_task "encode_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef int64_t buffers[2][STRIDE]
    cdef uint64_t[2] tops = [0, 0]
    cdef const int64_t* first
    cdef const int64_t* second
    cdef Py_ssize_t start = index * STRETCH, stop = min(start + STRETCH, job.codes.length), n
    while start < stop:
        n = min(<Py_ssize_t>STRIDE, stop - start)
        fetch_ahead(&job.first, 0, start)
        fetch_ahead(&job.second, 0, start)
        first = load(&job.first, 0, start, n, buffers[0])
        second = load(&job.second, 0, start, n, buffers[1])
        if job.codes.itemsize == 2:
            encode_block(&job, first, second, n, <uint16_t*>address(&job.codes, 0, start), tops)
        else:
            encode_block(&job, first, second, n, <uint32_t*>address(&job.codes, 0, start), tops)
        start += n
    job.tops[2 * index], job.tops[2 * index + 1] = tops[0], tops[1]


def encode(first, second, uint32_t width, uint32_t height, codes):
    """codes = second · width + first, or width · height where either is NaN. All are (1, n).

    Returns both columns' greatest counts; anything that is not a count is taken as over 2^63.
    The codes are of use only if those are less than `width` and `height`.
    """
    cdef Job job
    job.first, job.second, job.codes = grid_of(first), grid_of(second), grid_of(codes, True)
    tops = np.empty(((job.codes.length + STRETCH - 1) // STRETCH, 2), np.uint64)
    cdef uint64_t[:, ::1] view = tops
    job.width, job.spare, job.tops = width, width * height, &view[0, 0]
    run(encode_task_vectorised, &job, len(tops), pass_cost(&job.first) + pass_cost(&job.second))
    return tops.max(axis=0)
