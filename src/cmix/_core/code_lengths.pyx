"""Code lengths of whole sequences, under a fixed mean or the running mean of the past.

The first pass sums each stretch of a sequence, so that the second can start anywhere.
"""

from libc.math cimport NAN
from libc.stdint cimport int64_t

from cmix._core.counts cimport BLOCK, Grid, Tile, Tiling, address, grid_of, load, tile_of, tiling_of
from cmix._core.outcome_lengths cimport (
    BINOMIAL, EXPONENTIAL, GAMMA, NEGATIVE_BINOMIAL, NORMAL_MEAN, NORMAL_VARIANCE, PARETO, POISSON,
    SMALL_COUNTS, constant_of, divergence, least_length, length,
)
from cmix._core.parallel cimport run
from cmix._core.reals cimport read, total_of, total_within
from cmix._core.saddle_point cimport is_count
from cmix._core.steady_counts cimport steady_length
from cmix._core.vector_math cimport vector_log1p

import numpy as np


cdef extern from *:
    """
    CMIX_VECTORISE(totals_task)
    CMIX_VECTORISE(lengths_task)
    """
    void totals_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void lengths_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef struct Job:
    Grid grid
    Tiling tiling
    int family
    bint running
    double fixed, low, high, fake_size, skip
    double* sizes
    double* totals
    double* out

# Pieces of several short sequences share a block, so that the costly loop fills its vectors.
cdef struct Block:
    Py_ssize_t filled, pieces
    double x[BLOCK]
    double means[BLOCK]
    Py_ssize_t starts[BLOCK]
    Py_ssize_t stops[BLOCK]
    Py_ssize_t slots[BLOCK]


cdef inline void to_statistics(const Job* job, double* z, Py_ssize_t n) noexcept nogil:
    cdef double fixed = job.fixed
    cdef Py_ssize_t i
    if job.family == NORMAL_VARIANCE:
        for i in range(n):
            z[i] = (z[i] - fixed) * (z[i] - fixed)
    elif job.family == PARETO:
        for i in range(n):
            z[i] = vector_log1p((z[i] - fixed) / fixed)


cdef inline Py_ssize_t count_outside(const Job* job, const double* z, Py_ssize_t n) noexcept nogil:
    cdef double low = job.low, high = job.high
    cdef Py_ssize_t i, outside = 0
    for i in range(n):
        outside += (z[i] < low) | (z[i] > high)
    if job.grid.floating and job.family <= NEGATIVE_BINOMIAL:
        for i in range(n):
            outside += not is_count(z[i])
    return outside


cdef void totals_task "totals_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef const Job* job = <Job*>data
    cdef Tile tile = tile_of(&job.grid, &job.tiling, index)
    cdef double z[BLOCK]
    cdef Py_ssize_t start = tile.start, b, n, slot
    cdef bint in_place = job.grid.floating and job.grid.itemsize == job.grid.step == 8
    cdef double total
    in_place &= NEGATIVE_BINOMIAL < job.family < PARETO
    while start < tile.stop:
        for b in range(tile.first_slice, tile.end_slice):
            slot, n = tile.part * job.grid.slices + b, min(<Py_ssize_t>BLOCK, tile.stop - start)
            total = NAN
            if in_place and n >= 64:
                total = total_within(
                    <const double*>address(&job.grid, b, start), n, job.low, job.high,
                    job.family == NORMAL_VARIANCE, job.fixed,
                )
            if total != total:
                n = read(&job.grid, b, start, n, z)
                job.out[slot] += count_outside(job, z, n)
                to_statistics(job, z, n)
                total = total_of(z, n)
            job.sizes[slot] += n
            job.totals[slot] += total
        start += BLOCK


cdef inline double fill_running_means(
    const double* x, Py_ssize_t n, double size, double total, double* means
) noexcept nogil:
    """The mean of all before each x, after `size` outcomes with this `total`. Returns Σ x."""
    cdef double before = 0, two, three
    cdef Py_ssize_t i
    cdef int t
    for i in range(0, n - 3, 4):  # one addition in four waits for the last
        two = x[i] + x[i + 1]
        three = two + x[i + 2]
        means[i], means[i + 1] = before, before + x[i]
        means[i + 2], means[i + 3] = before + two, before + three
        before += three + x[i + 3]
    for i in range(n - n % 4, n):
        means[i] = before
        before += x[i]
    for t in range(<int>n):
        means[t] = (total + means[t]) / (size + t)
    return before


cdef inline void score(
    int family, double fixed, const double* table, Py_ssize_t n, const double* x, double* means
) noexcept nogil:
    """Replaces each mean by the length of its outcome."""
    cdef Py_ssize_t i, large = family > NEGATIVE_BINOMIAL
    cdef double constant
    if not large:
        for i in range(n):
            large += not ((x[i] >= 0) & (x[i] < SMALL_COUNTS))
    if large:
        constant = constant_of(family, fixed)
        for i in range(n):
            means[i] = length(family, fixed, constant, x[i], means[i])
        return
    for i in range(n):
        means[i] = divergence(family, fixed, x[i], means[i])
    for i in range(n):
        means[i] += table[<int>x[i]]


cdef inline void flush(const Job* job, const double* table, Block* block) noexcept nogil:
    cdef Py_ssize_t n = block.filled, piece, start
    # A constant family gives each its own vectorised loop.
    if job.family == POISSON:
        score(POISSON, job.fixed, table, n, block.x, block.means)
    elif job.family == BINOMIAL:
        score(BINOMIAL, job.fixed, table, n, block.x, block.means)
    elif job.family == NEGATIVE_BINOMIAL:
        score(NEGATIVE_BINOMIAL, job.fixed, table, n, block.x, block.means)
    elif job.family == GAMMA:
        score(GAMMA, job.fixed, table, n, block.x, block.means)
    elif job.family == EXPONENTIAL:
        score(EXPONENTIAL, job.fixed, table, n, block.x, block.means)
    elif job.family == NORMAL_MEAN:
        score(NORMAL_MEAN, job.fixed, table, n, block.x, block.means)
    elif job.family == NORMAL_VARIANCE:
        score(NORMAL_VARIANCE, job.fixed, table, n, block.x, block.means)
    else:
        score(PARETO, job.fixed, table, n, block.x, block.means)
    for piece in range(block.pieces):
        start = block.starts[piece]
        job.out[block.slots[piece]] += total_of(block.means + start, block.stops[piece] - start)
    block.filled = block.pieces = 0


cdef inline void append(const Job* job, Block* block, Py_ssize_t n, Py_ssize_t slot) noexcept nogil:
    """Gives means to the `n` outcomes that were just read into the block."""
    cdef double* x = block.x + block.filled
    cdef double* means = block.means + block.filled
    cdef double size = 0, total = job.totals[slot]
    cdef Py_ssize_t i, skipped = 0
    to_statistics(job, x, n)
    if job.running:
        size = job.sizes[slot]
        job.totals[slot] += fill_running_means(x, n, size + job.fake_size, total, means)
        job.sizes[slot] += n
        skipped = <Py_ssize_t>min(max(job.skip - size, 0.0), <double>n)
    else:
        for i in range(n):
            means[i] = total
    block.starts[block.pieces], block.slots[block.pieces] = block.filled + skipped, slot
    block.filled += n
    block.stops[block.pieces] = block.filled
    block.pieces += n > 0


cdef inline bint score_steady(
    const Job* job, const double* table, Py_ssize_t b, Py_ssize_t start, Py_ssize_t slot
) noexcept nogil:
    """Tries the quick way with a full block, and tells whether it served."""
    cdef int64_t buffer[BLOCK]
    cdef double size = job.sizes[slot] + job.fake_size, nats
    cdef double total = job.totals[slot]
    if job.family > NEGATIVE_BINOMIAL or job.sizes[slot] < max(job.skip, 8.0 * BLOCK):
        return False
    cdef const int64_t* x = load(&job.grid, b, start, BLOCK, buffer)
    cdef double added = 0
    if job.family == POISSON:
        nats = steady_length(POISSON, job.fixed, table, x, size, total, &added)
    elif job.family == BINOMIAL:
        nats = steady_length(BINOMIAL, job.fixed, table, x, size, total, &added)
    else:
        nats = steady_length(NEGATIVE_BINOMIAL, job.fixed, table, x, size, total, &added)
    if nats != nats:
        return False
    job.sizes[slot] += BLOCK
    job.totals[slot] += added
    job.out[slot] += nats
    return True


cdef void lengths_task "lengths_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef const Job* job = <Job*>data
    cdef Tile tile = tile_of(&job.grid, &job.tiling, index)
    cdef Block block
    cdef double table[SMALL_COUNTS]
    cdef Py_ssize_t start = tile.start, b, n, slot
    cdef int count
    cdef double constant = constant_of(job.family, job.fixed)
    if job.family <= NEGATIVE_BINOMIAL:
        for count in range(SMALL_COUNTS):
            table[count] = least_length(job.family, job.fixed, constant, count)
    block.filled = block.pieces = 0
    while start < tile.stop:
        n = min(<Py_ssize_t>BLOCK, tile.stop - start)
        b = tile.first_slice
        while b < tile.end_slice:
            while b < tile.end_slice and block.filled + n <= BLOCK:
                slot = tile.part * job.grid.slices + b
                if not (job.running and n == BLOCK and score_steady(job, table, b, start, slot)):
                    append(job, &block, read(&job.grid, b, start, n, block.x + block.filled), slot)
                b += 1
            flush(job, table, &block)
        start += n


cdef Job job_of(z, int family, double fixed) except *:
    cdef Job job
    job.grid = grid_of(z)
    job.tiling = tiling_of(&job.grid)
    job.family, job.fixed, job.running = family, fixed, False
    return job


cdef int launch(Job* job, bint scoring, double[:, :, ::1] sums) except -1:
    cdef double cost = job.grid.slices * (10.0 + job.grid.length * (2.0 if scoring else 0.4))
    job.sizes, job.totals, job.out = &sums[0, 0, 0], &sums[1, 0, 0], &sums[2, 0, 0]
    return run(
        lengths_task_vectorised if scoring else totals_task_vectorised, job, job.tiling.tasks, cost
    )


def stretch_sums(z, int family, double fixed, double low, double high):
    """The number of outcomes, their statistics' sum, and how many are outside [low, high].

    `z` is (B, T), and NaN is left out. The result is (3, stretches, B).
    """
    cdef Job job = job_of(z, family, fixed)
    job.low, job.high = low, high
    sums = np.zeros((3, job.tiling.parts, job.grid.slices))
    launch(&job, False, sums)
    return sums


def fixed_lengths(z, int family, double fixed, means):
    """−ln M_mean(sequence), with one of the (B,) means for each sequence."""
    cdef Job job = job_of(z, family, fixed)
    sums = np.zeros((3, job.tiling.parts, job.grid.slices))
    sums[1] = means
    launch(&job, True, sums)
    return sums[2].sum(axis=0)


def running_lengths(z, int family, double fixed, stretches, x0, double n0, double skip):
    """The prequential lengths of all but the first `skip` outcomes, given `stretch_sums`.

    `x0` is a number, or has one for each sequence.
    """
    cdef Job job = job_of(z, family, fixed)
    job.running, job.fake_size, job.skip = True, n0, skip
    sums = np.zeros_like(stretches)
    np.cumsum(stretches[:2, :job.tiling.parts - 1], axis=1, out=sums[:2, 1:])
    sums[1] += n0 * x0
    launch(&job, True, sums)
    return sums[2].sum(axis=0)
