"""Step 4 for counts and letters: look each reading up in its slice's rule."""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from cmix._core.counts cimport (
    BLOCK, Grid, Tile, Tiling, address, grid_of, is_bytes, load, pass_cost, tile_of, tiling_of
)
from cmix._core.parallel cimport cmix_vector_level, run


cdef extern from "shuffle.h":
    """
    CMIX_VECTORISE(gather_task)
    """
    void gather_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    Py_ssize_t cmix_shuffle(const uint8_t*, uint8_t*, Py_ssize_t, uint8_t, uint8_t*, int) nogil

ctypedef fused entry:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef struct Job:
    Grid counts, rules, out
    Tiling tiling
    int64_t low
    const Py_ssize_t* rule_of_slice


cdef inline void look_up(
    const int64_t* counts, Py_ssize_t n, int64_t low, const entry* rule, uint64_t last,
    char* out, Py_ssize_t step,
) noexcept nogil:
    cdef uint32_t places[BLOCK]
    cdef Py_ssize_t i, j
    for i in range(n):
        places[i] = <uint32_t>min(<uint64_t>(counts[i] - low), last)
    if step != sizeof(entry):
        for i in range(n):
            (<entry*>(out + i * step))[0] = rule[places[i]]
        return
    for i in range(n // 8):
        for j in range(8):
            (<entry*>out)[8 * i + j] = rule[places[8 * i + j]]
    for i in range(n - n % 8, n):
        (<entry*>out)[i] = rule[places[i]]


cdef inline const char* rule_for(const Job* job, Py_ssize_t b) noexcept nogil:
    return address(&job.rules, job.rule_of_slice[b] if job.rule_of_slice else b, 0)


cdef inline Py_ssize_t shuffle_tile(const Job* job, const Tile* tile) noexcept nogil:
    """Does the tile's leading positions by byte shuffles, and returns their number."""
    cdef uint8_t rule[256]
    cdef Py_ssize_t span = min(job.rules.length - 1, 256), done = 0, b
    memset(rule, 0, 256)
    for b in range(tile.first_slice, tile.end_slice):
        memcpy(rule, rule_for(job, b), span)
        done = cmix_shuffle(
            <const uint8_t*>address(&job.counts, b, tile.start),
            <uint8_t*>address(&job.out, b, tile.start),
            tile.stop - tile.start, <uint8_t>job.low, rule, <int>(span + 15) // 16,
        )
    return done


cdef void gather_task "gather_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef const Job* job = <Job*>data
    # Backwards, since step 1 left the end of the readings in cache.
    cdef Tile tile = tile_of(&job.counts, &job.tiling, job.tiling.tasks - 1 - index)
    cdef int64_t buffer[BLOCK]
    cdef const int64_t* counts
    cdef const char* rule
    cdef char* out
    cdef Py_ssize_t start = tile.start, last = job.rules.length - 1, step = job.out.step, b, n
    if is_bytes(&job.counts) and is_bytes(&job.out) and cmix_vector_level():
        start += shuffle_tile(job, &tile)
    while start < tile.stop:
        n = min(<Py_ssize_t>BLOCK, tile.stop - start)
        for b in range(tile.first_slice, tile.end_slice):
            counts = load(&job.counts, b, start, n, buffer)
            rule, out = rule_for(job, b), address(&job.out, b, start)
            if job.out.itemsize == 8:
                look_up(counts, n, job.low, <const uint64_t*>rule, last, out, step)
            elif job.out.itemsize == 4:
                look_up(counts, n, job.low, <const uint32_t*>rule, last, out, step)
            elif job.out.itemsize == 2:
                look_up(counts, n, job.low, <const uint16_t*>rule, last, out, step)
            else:
                look_up(counts, n, job.low, <const uint8_t*>rule, last, out, step)
        start += n


def gather(counts, int64_t low, rules, const Py_ssize_t[::1] rule_of_slice, out):
    """out[b, t] = rules[rule_of_slice[b], counts[b, t] − low]; a rule's last entry serves NaN.

    `rules` is C-contiguous and of out's type. With `rule_of_slice` None, slice b has rule b.
    `out` may be `counts` itself.
    """
    cdef Job job
    job.counts, job.rules, job.out = grid_of(counts), grid_of(rules), grid_of(out, True)
    job.tiling, job.low = tiling_of(&job.counts), low
    job.rule_of_slice = NULL
    if rule_of_slice is not None:
        job.rule_of_slice = &rule_of_slice[0]
    cdef double cost = pass_cost(&job.counts) + pass_cost(&job.out)
    run(gather_task_vectorised, &job, job.tiling.tasks, cost)
