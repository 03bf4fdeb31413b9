"""Step 1 for counts and letters: their range and sums, and how often each value occurs."""

from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

from cmix._core.buffers cimport memory_of
from cmix._core.byte_sums cimport BYTE_BLOCK, LANES, Extent, sum_bytes
from cmix._core.counts cimport (
    BLOCK, MISSING, STRIDE, Grid, Tile, Tiling, address, bits, fetch_ahead, grid_of, is_bytes,
    is_cached, is_interleaved, load, packed_size, pass_cost, tile_of, tiling_of,
)
from cmix._core.parallel cimport run, team_size

import numpy as np


cdef extern from *:
    """
    CMIX_VECTORISE(survey_task)
    CMIX_VECTORISE(tally_task)
    """
    void survey_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void tally_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    MAX_TEAM = 1024
    FEW_VALUES = 24  # up to here, one vector comparison per value beats a scalar histogram

cdef struct Survey:
    Grid grid
    Tiling tiling
    double* sizes
    double* totals
    Py_ssize_t part_step
    uint8_t* low_bytes
    Extent extents[MAX_TEAM]

cdef struct Tally:
    Grid grid
    Tiling tiling
    int64_t low
    uint64_t span
    int64_t* counts
    Py_ssize_t thread_step


cdef inline uint64_t sum_counts(
    const int64_t* values, Py_ssize_t n, bint floating, Extent* extent, double* size
) noexcept nogil:
    # As unsigned numbers the negative ones are the greatest, and MISSING + 1 is the least.
    cdef uint64_t low = <uint64_t>-1, high = 0, total = 0, missing = 0, value
    cdef Py_ssize_t i
    if floating:
        for i in range(n):
            value = values[i]
            missing += value >> 63
            total += value
            low, high = min(low, value), max(high, value + 1)
    else:
        for i in range(n):
            value = values[i]
            total += value
            low, high = min(low, value), max(high, value)
    if high >> 63:
        extent.low = -1
    elif missing < <uint64_t>n:
        extent.low = min(extent.low, <int64_t>low)
        extent.high = max(extent.high, <int64_t>high - floating)
    size[0] += n - missing
    return total + missing


cdef inline bits copy_low_bytes(const bits* values, Py_ssize_t n, uint8_t* out) noexcept nogil:
    cdef bits seen = 0
    cdef Py_ssize_t i
    for i in range(n):
        seen |= values[i]
        out[i] = <uint8_t>values[i]
    return seen


cdef inline bint keep_low_bytes(
    const Grid* grid, Py_ssize_t b, Py_ssize_t start, Py_ssize_t stop, uint8_t* out
) noexcept nogil:
    """Returns whether some count is more than its byte."""
    cdef int64_t buffer[STRIDE]
    cdef uint64_t seen = 0
    cdef Py_ssize_t n
    if packed_size(grid) == 2:
        seen = copy_low_bytes(<const uint16_t*>address(grid, b, start), stop - start, out + start)
    elif packed_size(grid) == 4:
        seen = copy_low_bytes(<const uint32_t*>address(grid, b, start), stop - start, out + start)
    else:
        while start < stop:
            n = min(<Py_ssize_t>STRIDE, stop - start)
            fetch_ahead(grid, b, start)
            seen |= copy_low_bytes(<const uint64_t*>load(grid, b, start, n, buffer), n, out + start)
            start += n
    return seen > 255


cdef inline void survey_block(
    Survey* job, Py_ssize_t b, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t slot, Extent* extent
) noexcept nogil:
    cdef const Grid* grid = &job.grid
    cdef int64_t buffer[BLOCK]
    cdef const uint8_t* small = NULL
    cdef Py_ssize_t n, stride = BLOCK if is_cached(grid) else STRIDE
    if is_bytes(grid):
        small = <const uint8_t*>address(grid, b, 0)
    elif job.low_bytes:
        small = job.low_bytes + b * grid.length
        if keep_low_bytes(grid, b, start, stop, <uint8_t*>small):
            small = NULL
    if small:
        job.totals[slot] += sum_bytes(small + start, stop - start, extent)
        job.sizes[slot] += stop - start
        return
    while start < stop:
        n = min(stride, stop - start)
        fetch_ahead(grid, b, start)
        job.totals[slot] += sum_counts(
            load(grid, b, start, n, buffer), n, grid.floating, extent, job.sizes + slot
        )
        start += n


cdef void survey_task "survey_task"(void* data, Py_ssize_t index, int thread) noexcept nogil:
    cdef Survey* job = <Survey*>data
    cdef Tile tile = tile_of(&job.grid, &job.tiling, index)
    cdef Extent extent = job.extents[thread]
    cdef Py_ssize_t block = STRIDE if is_interleaved(&job.grid) else BYTE_BLOCK
    cdef Py_ssize_t start = tile.start, stop, b
    while start < tile.stop:
        stop = min(start + block, tile.stop)
        for b in range(tile.first_slice, tile.end_slice):
            survey_block(job, b, start, stop, tile.part * job.part_step + b, &extent)
        start = stop
    job.extents[thread] = extent


def survey(counts, uint8_t[:, ::1] low_bytes=None):
    """The least and greatest count, and each slice's number of counts and their sum, as (B, 1).

    NaN is left out. Anything else that is not a count makes the least negative. Unless the
    counts are contiguous bytes, `low_bytes` may take their last 8 bits, and 255 for NaN.
    """
    cdef Survey job
    cdef int thread
    job.grid = grid_of(counts)
    job.tiling, job.low_bytes = tiling_of(&job.grid), NULL
    if low_bytes is not None:
        job.low_bytes = &low_bytes[0, 0]
    cdef int team = min(team_size(pass_cost(&job.grid)), <int>MAX_TEAM)
    for thread in range(team):
        job.extents[thread] = Extent(INT64_MAX, MISSING)
    # Parts of a slice are summed by different threads, so they must not share cache lines.
    job.part_step = job.grid.slices + (16 if job.tiling.parts > 1 else 0)
    shape = job.tiling.parts * job.part_step, 1
    sizes, totals = np.zeros(shape), np.zeros(shape)
    job.sizes, job.totals = <double*>memory_of(sizes), <double*>memory_of(totals)
    run(survey_task_vectorised, &job, job.tiling.tasks, pass_cost(&job.grid), team)
    cdef Extent extent = job.extents[0]
    for thread in range(1, team):
        extent.low = min(extent.low, job.extents[thread].low)
        extent.high = max(extent.high, job.extents[thread].high)
    if job.grid.signed and is_bytes(&job.grid) and extent.high > 127:
        extent.low = -1
    if extent.low == INT64_MAX and extent.high == MISSING:
        extent = Extent(0, 0)
    if job.tiling.parts > 1:
        shape = job.tiling.parts, job.part_step, 1
        sizes = sizes.reshape(shape)[:, :job.grid.slices].sum(axis=0)
        totals = totals.reshape(shape)[:, :job.grid.slices].sum(axis=0)
    return extent.low, extent.high, sizes, totals


cdef inline void tally_few_bytes(
    const uint8_t* values, Py_ssize_t n, uint8_t low, Py_ssize_t span, int64_t* counts
) noexcept nogil:
    cdef uint8_t lanes[LANES]
    cdef uint8_t wanted
    cdef uint16_t total
    cdef Py_ssize_t bin, i, lane
    for bin in range(span):
        wanted, total = <uint8_t>(low + bin), 0
        for lane in range(LANES):
            lanes[lane] = 0
        for i in range(n // LANES):
            for lane in range(LANES):
                lanes[lane] += values[i * LANES + lane] == wanted
        for lane in range(LANES):
            total += lanes[lane]
        counts[bin] += total
    for i in range(n - n % LANES, n):
        counts[min(<Py_ssize_t><uint8_t>(values[i] - low), span)] += 1


cdef inline void tally_many_bytes(
    const uint8_t* values, Py_ssize_t n, uint8_t low, Py_ssize_t span, int64_t* counts
) noexcept nogil:
    cdef uint32_t copies[4][256]  # so that equal neighbours need not wait for each other
    cdef Py_ssize_t i, copy
    memset(copies, 0, sizeof(copies))
    for i in range(n // 8):
        for copy in range(8):
            copies[copy % 4][values[8 * i + copy]] += 1
    for i in range(n - n % 8, n):
        copies[0][values[i]] += 1
    for i in range(span):
        for copy in range(4):
            counts[i] += copies[copy][low + i]


cdef void tally_task "tally_task"(void* data, Py_ssize_t index, int thread) noexcept nogil:
    cdef Tally job = (<Tally*>data)[0]
    cdef Tile tile = tile_of(&job.grid, &job.tiling, index)
    cdef bint few = job.span <= FEW_VALUES and job.grid.length >= BLOCK
    cdef bint in_place = is_bytes(&job.grid) and job.grid.length >= BLOCK
    cdef int64_t buffer[BLOCK]
    cdef uint8_t narrow[BLOCK]
    cdef const int64_t* values
    cdef const uint8_t* small
    cdef int64_t* counts
    cdef Py_ssize_t block = BLOCK, start = tile.start, b, n, i
    cdef Py_ssize_t byte_span = min(<int64_t>job.span, (128 if job.grid.signed else 256) - job.low)
    if in_place:
        block = BYTE_BLOCK if few else tile.stop - start
    while start < tile.stop:
        n = min(block, tile.stop - start)
        for b in range(tile.first_slice, tile.end_slice):
            counts = job.counts + thread * job.thread_step + b * (job.span + 1)
            small = <const uint8_t*>address(&job.grid, b, start)
            if in_place and few:
                tally_few_bytes(small, n, job.low, job.span, counts)
            elif in_place:
                tally_many_bytes(small, n, job.low, byte_span, counts)
            elif few:
                values = load(&job.grid, b, start, n, buffer)
                for i in range(n):
                    narrow[i] = <uint8_t>min(<uint64_t>(values[i] - job.low), job.span)
                tally_few_bytes(narrow, n, 0, job.span, counts)
            else:
                values = load(&job.grid, b, start, n, buffer)
                for i in range(n):
                    counts[min(<uint64_t>(values[i] - job.low), job.span)] += 1
        start += n


def tally(counts, int64_t low, Py_ssize_t span):
    """How often low, low + 1, … low + span − 1 occur in each slice: floats of shape (B, span)."""
    cdef Tally job
    job.grid = grid_of(counts)
    job.tiling = tiling_of(&job.grid)
    job.low, job.span = low, span
    cdef double cost = 2 * pass_cost(&job.grid)
    cdef int team = team_size(cost)
    cdef Py_ssize_t bins = job.grid.slices * (span + 1), copies = 1
    if job.tiling.parts > 1:  # threads that share a slice count apart, some cache lines away
        copies = team = min(team, 1 + job.grid.length // span)
    histograms = np.zeros((copies, bins + 32), np.int64)
    job.counts, job.thread_step = <int64_t*>memory_of(histograms), bins + 32 if copies > 1 else 0
    run(tally_task_vectorised, &job, job.tiling.tasks, cost, team)
    merged = np.zeros((job.grid.slices, span))
    cdef double* out = <double*>memory_of(merged)
    cdef Py_ssize_t copy, b, i
    with nogil:
        for copy in range(copies):
            for b in range(job.grid.slices):
                for i in range(span):
                    out[b * span + i] += job.counts[copy * job.thread_step + b * (span + 1) + i]
    return merged
