"""Code lengths of many short sequences of small counts, under several models, by look-up alone."""

from libc.math cimport INFINITY
from libc.stdint cimport int16_t, int64_t, uint64_t

from cmix._core.counts cimport BLOCK, Grid, grid_of, load
from cmix._core.parallel cimport run


cdef extern from *:
    "CMIX_VECTORISE(look_up_task)"
    void look_up_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    PAIR = 2  # models that share a pass over a sequence, and one vector

cdef struct Job:
    Grid grid
    Py_ssize_t models, span, per_task
    const double* by_count
    const double* by_first
    const double* by_total
    double* lengths
    int16_t* best


cdef inline void add_up(
    const double* table, const int64_t* counts, Py_ssize_t n, double* sums
) noexcept nogil:
    cdef double lanes[4 * PAIR]
    cdef Py_ssize_t i, lane, model
    for lane in range(4 * PAIR):
        lanes[lane] = 0
    for i in range(n // 4):
        for lane in range(4):
            for model in range(PAIR):
                lanes[lane * PAIR + model] += table[counts[4 * i + lane] * PAIR + model]
    for i in range(n - n % 4, n):
        for model in range(PAIR):
            lanes[model] += table[counts[i] * PAIR + model]
    for model in range(PAIR):
        sums[model] = (lanes[model] + lanes[PAIR + model]) + (
            lanes[2 * PAIR + model] + lanes[3 * PAIR + model]
        )


cdef void look_up_task "look_up_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef int64_t buffer[BLOCK]
    cdef double sums[PAIR]
    cdef const int64_t* counts
    cdef uint64_t bits, total
    cdef Py_ssize_t b, i, pair, model, best, n = job.grid.length
    cdef double length, least
    for b in range(index * job.per_task, min((index + 1) * job.per_task, job.grid.slices)):
        counts = load(&job.grid, b, 0, n, buffer)
        bits = total = 0
        for i in range(n):
            bits |= <uint64_t>counts[i]
            total += <uint64_t>counts[i]
        best, least = -1, INFINITY
        if bits < <uint64_t>job.span:
            for pair in range((job.models + 1) // PAIR):
                add_up(job.by_count + pair * job.span * PAIR, counts, n, sums)
                for i in range(PAIR):
                    model = pair * PAIR + i
                    if model < job.models:
                        length = sums[i] + job.by_first[counts[0] * job.models + model]
                        length += job.by_total[total * job.models + model]
                        job.lengths[b * job.models + model] = length
                        best = model if length < least else best
                        least = min(length, least)
        job.best[b] = <int16_t>best


def look_up(
    counts,
    const double[:, :, ::1] by_count,
    const double[:, ::1] by_first,
    const double[:, ::1] by_total,
    double[:, ::1] lengths,
    int16_t[::1] best,
):
    """lengths[b, m] = by_first[counts[b, 0], m] + by_total[Σ counts[b], m] + each count's entry.

    Model m's entry for a count is by_count[m // 2, count, m % 2]. The tables span a power of two
    of counts, and sequences hold at most 1,024. best[b] is the first shortest model. It is −1 if
    none is finite, or if the tables lack one of the counts; lengths[b] then means nothing.
    """
    cdef Job job
    job.grid = grid_of(counts)
    job.span, job.models = by_first.shape[0], by_first.shape[1]
    job.by_count, job.by_first, job.by_total = &by_count[0, 0, 0], &by_first[0, 0], &by_total[0, 0]
    job.lengths, job.best = &lengths[0, 0], &best[0]
    # Two threads that fault in one huge page of the output wait for each other.
    job.per_task = max(1, min(job.grid.slices // 8, (1 << 18) // job.models))
    run(
        look_up_task_vectorised,
        &job,
        1 + (job.grid.slices - 1) // job.per_task,
        0.25 * job.grid.slices * job.grid.length * job.models,
    )
