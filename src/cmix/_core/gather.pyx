"""Step 4 for counts and letters: look each reading up in its slice's rule."""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from cmix._core.buffers cimport memory_of
from cmix._core.byte_sums cimport BYTE_BLOCK, Extent, sum_bytes
from cmix._core.counts cimport (
    MISSING, STRIDE, Grid, Tile, Tiling, address, bits, fetch_ahead, grid_of, is_bytes,
    is_interleaved, load, packed_size, pass_cost, tile_of, tiling_of,
)
from cmix._core.parallel cimport cmix_vector_level, run

import numpy as np


cdef extern from "shuffle.h":
    """
    CMIX_VECTORISE(gather_task)
    """
    void gather_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    Py_ssize_t cmix_shuffle(const uint8_t*, uint8_t*, Py_ssize_t, uint8_t, uint8_t*, int) nogil
    Py_ssize_t cmix_permute(const uint32_t*, char*, Py_ssize_t, const char*, int) nogil
    int CMIX_AVX512

cdef enum:
    REGISTER_BYTES = 256  # of a rule, which `cmix_permute` reads whole
    WHOLE_FLOATS = 8388608  # 2^23, from where a float32 has no fraction

cdef struct Sums:
    int64_t total, missing
    int64_t beyond  # readings that took the rule's last entry; only its sign, if they are integers

cdef struct Job:
    Grid counts, rules, out
    Tiling tiling
    int64_t low
    const Py_ssize_t* rule_of_slice
    Sums* sums  # for each task, or NULL
    bint stopped  # by a reading that the sums cannot hold


cdef inline void clip(
    const bits* counts, Py_ssize_t n, int64_t low, uint32_t last, uint32_t* places
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        if bits is uint64_t:
            places[i] = <uint32_t>min(counts[i] - <uint64_t>low, <uint64_t>last)
        else:
            places[i] = min(<uint32_t>(counts[i] - <uint32_t>low), last)


cdef inline uint32_t clip_floats(
    const float* counts, Py_ssize_t n, uint32_t low, uint32_t last, uint32_t* places
) noexcept nogil:
    """For a rule that ends below 2^23. Adding that leaves a whole number in the low bits."""
    cdef float shift = WHOLE_FLOATS, shifted
    cdef uint32_t zero = 0, whole = 0, missing = 0
    cdef Py_ssize_t i
    memcpy(&zero, &shift, 4)
    for i in range(n):
        shifted = counts[i] + shift
        memcpy(&whole, &shifted, 4)
        places[i] = min((whole - zero - low) | -<uint32_t>(shifted - shift != counts[i]), last)
        missing += counts[i] != counts[i]
    return missing


cdef inline uint32_t find_places(
    const Job* job, Py_ssize_t b, Py_ssize_t start, Py_ssize_t n, uint32_t* places
) noexcept nogil:
    """Returns how many readings are NaN."""
    cdef int64_t buffer[STRIDE]
    cdef uint32_t missing = 0
    cdef Py_ssize_t i
    cdef const char* counts = address(&job.counts, b, start)
    cdef uint32_t last = <uint32_t>job.rules.length - 1
    cdef int size = packed_size(&job.counts)
    fetch_ahead(&job.counts, b, start)
    if size == 1:
        clip(<const uint8_t*>counts, n, job.low, last, places)
    elif size == 2:
        clip(<const uint16_t*>counts, n, job.low, last, places)
    elif size == 4:
        clip(<const uint32_t*>counts, n, job.low, last, places)
    elif job.counts.itemsize == job.counts.step == 4 and job.low + last < WHOLE_FLOATS:
        missing = clip_floats(<const float*>counts, n, <uint32_t>job.low, last, places)
    else:
        clip(<const uint64_t*>load(&job.counts, b, start, n, buffer), n, job.low, last, places)
        for i in range(n if job.sums and job.counts.floating else 0):
            missing += buffer[i] == MISSING
    return missing


cdef inline void add_places(
    const uint32_t* places, Py_ssize_t n, uint32_t last, Sums* sums
) noexcept nogil:
    cdef uint32_t total = 0, beyond = 0
    cdef Py_ssize_t i
    for i in range(n):
        total += places[i]
        beyond += places[i] == last
    sums.total += total - beyond * last
    sums.beyond += beyond


cdef inline void look_up(
    const uint32_t* places, Py_ssize_t n, const bits* rule, bint in_registers, char* out,
    Py_ssize_t step,
) noexcept nogil:
    cdef Py_ssize_t i, lane, done = 0
    if step == sizeof(bits):
        if sizeof(bits) > 1 and in_registers:
            done = cmix_permute(places, out, n, <const char*>rule, sizeof(bits))
        while done + 8 <= n:  # unrolled, a look-up takes half a cycle
            for lane in range(8):
                (<bits*>out)[done + lane] = rule[places[done + lane]]
            done += 8
    for i in range(done, n):
        (<bits*>(out + i * step))[0] = rule[places[i]]


cdef inline const char* rule_for(const Job* job, Py_ssize_t b) noexcept nogil:
    return address(&job.rules, job.rule_of_slice[b] if job.rule_of_slice else b, 0)


cdef inline Py_ssize_t shuffle_tile(const Job* job, const Tile* tile, Sums* sums) noexcept nogil:
    """Does the tile's leading positions by byte shuffles, and returns where it ended."""
    cdef uint8_t rule[256]
    cdef const uint8_t* counts
    cdef Extent extent = Extent(0, 0)
    cdef Py_ssize_t span = min(job.rules.length, 256), start = tile.start, done, b
    cdef Py_ssize_t block = BYTE_BLOCK if job.sums else tile.stop + 1
    memset(rule, 0, 256)
    for b in range(tile.first_slice, tile.end_slice):
        memcpy(rule, rule_for(job, b), span)
        start, done = tile.start, block
        while done == block:
            counts = <const uint8_t*>address(&job.counts, b, start)
            done = cmix_shuffle(
                counts, <uint8_t*>address(&job.out, b, start), min(block, tile.stop - start),
                <uint8_t>job.low, rule, <int>(span + 15) // 16,
            )
            if job.sums:
                sums.total += sum_bytes(counts, done, &extent)
            start += done
    sums.beyond += extent.high >= span - 1
    return start


cdef void gather_task "gather_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef Job* job = <Job*>data
    # Backwards, since step 1 left the end of the readings in cache.
    cdef Tile tile = tile_of(&job.counts, &job.tiling, job.tiling.tasks - 1 - index)
    cdef uint32_t places[STRIDE]
    cdef const char* rule
    cdef const char* copied = NULL
    cdef char padded[REGISTER_BYTES]
    cdef char* out
    cdef Sums sums = Sums(0, 0, 0)
    cdef Py_ssize_t start = tile.start, step = job.out.step, entries = job.rules.length, b, n
    cdef bint in_registers = (
        entries <= 32 and 1 < step == job.out.itemsize and cmix_vector_level() == CMIX_AVX512
    )
    cdef const char* end_of_rules = address(&job.rules, job.rules.slices - 1, entries)
    if job.stopped:
        return
    memset(padded, 0, REGISTER_BYTES)
    if is_bytes(&job.counts) and is_bytes(&job.out) and cmix_vector_level():
        start = shuffle_tile(job, &tile, &sums)
    while start < tile.stop:
        n = STRIDE
        # Ending on a cache line keeps later vector stores from straddling two.
        if step == job.out.itemsize and start == tile.start:
            n -= <size_t>address(&job.out, tile.first_slice, start) % 64 // step
        n = min(n, tile.stop - start)
        for b in range(tile.first_slice, tile.end_slice):
            sums.missing += find_places(job, b, start, n, places)
            if job.sums:
                add_places(places, n, <uint32_t>entries - 1, &sums)
            rule, out = rule_for(job, b), address(&job.out, b, start)
            if in_registers and end_of_rules - rule < REGISTER_BYTES:
                if rule != copied:
                    memcpy(padded, rule, entries * step)
                copied = rule
                rule = padded
            if job.out.itemsize == 8:
                look_up(places, n, <const uint64_t*>rule, in_registers, out, step)
            elif job.out.itemsize == 4:
                look_up(places, n, <const uint32_t*>rule, in_registers, out, step)
            elif job.out.itemsize == 2:
                look_up(places, n, <const uint16_t*>rule, in_registers, out, step)
            else:
                look_up(places, n, <const uint8_t*>rule, in_registers, out, step)
        start += n
    if job.sums:
        job.sums[index] = sums
        if sums.beyond > sums.missing:
            job.stopped = True


cdef Job job_of(counts, int64_t low, rules, out) except *:
    cdef Job job
    job.counts, job.rules, job.out = grid_of(counts), grid_of(rules), grid_of(out, True)
    job.tiling = tiling_of(&job.counts if is_interleaved(&job.counts) else &job.out)
    job.low, job.rule_of_slice, job.sums, job.stopped = low, NULL, NULL, False
    return job


cdef int launch(Job* job) except -1:
    cdef double cost = pass_cost(&job.counts) + pass_cost(&job.out)
    return run(gather_task_vectorised, job, job.tiling.tasks, cost)


def gather(counts, int64_t low, rules, const Py_ssize_t[::1] rule_of_slice, out):
    """out[b, t] = rules[rule_of_slice[b], counts[b, t] − low]; a rule's last entry serves any NaN.

    `rules` is C-contiguous and of out's type. With `rule_of_slice` None, slice b has rule b.
    `out` may be `counts` itself.
    """
    cdef Job job = job_of(counts, low, rules, out)
    if rule_of_slice is not None:
        job.rule_of_slice = &rule_of_slice[0]
    launch(&job)


def gather_and_sum(counts, rule, out):
    """Gathers one slice of counts from 0 by a short rule, whose last entry serves NaN.

    Returns their number and their sum; or None, and a useless `out`, if another needed that entry.
    """
    cdef Job job = job_of(counts, 0, rule, out)
    sums = np.empty((job.tiling.tasks, 3), np.int64)
    job.sums = <Sums*>memory_of(sums)
    launch(&job)
    if job.stopped:
        return None
    total, missing, _ = sums.sum(axis=0).tolist()
    return job.counts.length - missing, total
