"""Small counts as bytes, with 255 for those under a mask."""

from libc.stdint cimport int64_t, uint8_t, uint64_t

from cmix._core.counts cimport (
    BLOCK, STRIDE, Grid, Tile, Tiling, fetch_ahead, grid_of, load, pass_cost, tile_of, tiling_of
)
from cmix._core.parallel cimport run

import numpy as np


cdef extern from *:
    """
    CMIX_VECTORISE(narrow_task)
    """
    void narrow_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef struct Job:
    Grid counts
    Tiling tiling
    const uint8_t* mask
    uint8_t* out
    uint8_t* highs  # one for each task


cdef inline uint64_t keep(
    const int64_t* counts, const uint8_t* mask, Py_ssize_t n, uint8_t* out
) noexcept nogil:
    """Writes the low bytes, and returns the greatest count; negative ones count as huge."""
    cdef uint64_t high = 0, count, gap
    cdef Py_ssize_t i
    if mask:
        for i in range(n):
            gap = -<uint64_t>(mask[i] != 0)
            high, out[i] = max(high, counts[i] & ~gap), <uint8_t>(counts[i] | gap)
    else:
        for i in range(n):
            count = counts[i]
            high, out[i] = max(high, count), <uint8_t>count
    return high


cdef void narrow_task "narrow_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef const Job* job = <Job*>data
    cdef Tile tile = tile_of(&job.counts, &job.tiling, index)
    cdef int64_t buffer[BLOCK]
    cdef const int64_t* counts
    cdef Py_ssize_t start = tile.start, n
    cdef uint64_t high = 0
    while start < tile.stop and high < 255:
        n = min(<Py_ssize_t>STRIDE, tile.stop - start)
        fetch_ahead(&job.counts, 0, start)
        counts = load(&job.counts, 0, start, n, buffer)
        high = max(high, keep(counts, job.mask + start if job.mask else NULL, n, job.out + start))
        start += n
    job.highs[index] = <uint8_t>min(high, <uint64_t>255)


def narrow(counts, const uint8_t[::1] mask, uint8_t[::1] out):
    """Copies a non-empty vector of counts to `out`, with 255 where `mask` (or None) is set.

    Returns the greatest of the others; or 255, and a useless `out`, unless all are counts below it.
    """
    cdef Job job
    job.counts = grid_of(counts[None])
    job.tiling = tiling_of(&job.counts)
    highs = np.zeros(job.tiling.tasks, np.uint8)
    cdef uint8_t[::1] view = highs
    job.mask, job.out, job.highs = NULL, &out[0], &view[0]
    if mask is not None:
        job.mask = &mask[0]
    run(narrow_task_vectorised, &job, job.tiling.tasks, pass_cost(&job.counts))
    return int(highs.max())
