"""Code lengths of many short sequences of small counts, under several models, by look-up alone."""

from libc.math cimport INFINITY
from libc.stdint cimport int16_t, int64_t, uint64_t
from libc.string cimport memcpy

from cmix._core.counts cimport BLOCK, Grid, address, grid_of, load
from cmix._core.parallel cimport cmix_vector_level, run


cdef extern from *:
    "CMIX_VECTORISE(look_up_task)"
    void look_up_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef extern from "table_sums.h" nogil:
    int CMIX_AVX512
    void cmix_table_sums(
        const double*, Py_ssize_t, const uint64_t*, Py_ssize_t, Py_ssize_t, Py_ssize_t, double*
    )

cdef enum:
    ROWS = 32  # at a time, so that no step waits for the one before it

# Of one sequence, for two models. If `beyond` is not 0, a table lacks one of the counts.
cdef struct Sums:
    double entries[2]
    double total, beyond

cdef struct Job:
    Grid grid
    Py_ssize_t models, span, per_task
    const double* by_count
    const double* by_first
    const double* by_total
    double* lengths
    int16_t* best


cdef inline void add_up(
    const double* table, uint64_t span, const uint64_t* counts, Py_ssize_t n, Sums* sums
) noexcept nogil:
    cdef const double* other = table + span
    cdef double first = 0, second = 0
    cdef uint64_t total = 0, a, b, c, d
    cdef Py_ssize_t i = 0
    sums.beyond = 1
    # The early returns also keep compilers from vectorising, which would need slow gathers.
    while i + 4 <= n:
        a, b, c, d = counts[i], counts[i + 1], counts[i + 2], counts[i + 3]
        if a | b | c | d >= span:
            return
        total += (a + b) + (c + d)
        first += (table[a] + table[b]) + (table[c] + table[d])
        second += (other[a] + other[b]) + (other[c] + other[d])
        i += 4
    while i < n:
        a = counts[i]
        if a >= span:
            return
        total, first, second = total + a, first + table[a], second + other[a]
        i += 1
    sums.entries[0], sums.entries[1], sums.total, sums.beyond = first, second, <int64_t>total, 0


cdef inline void look_up_rows(
    Job job, Py_ssize_t models, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef int64_t buffer[BLOCK + 8]
    cdef Sums sums[ROWS]
    cdef double least[ROWS]
    cdef const uint64_t* counts
    cdef const int64_t* source
    cdef const double* table
    cdef Py_ssize_t n = job.grid.length, step, rows, row, pair, model, total, best
    cdef double length
    cdef bint in_place = job.grid.itemsize == 8 and job.grid.step == 8 and not job.grid.floating
    cdef bint in_registers = cmix_vector_level() == CMIX_AVX512
    # Eight counts are read at once, so the last short rows are copied to where that is safe.
    cdef Py_ssize_t safe_rows = job.grid.slices - (8 if n < 8 else 0)
    in_place = in_place and (n >= 8 or job.grid.slice_step >= 8)
    while start < stop:
        rows = min(stop - start, <Py_ssize_t>ROWS)
        counts, step = <const uint64_t*>address(&job.grid, start, 0), job.grid.slice_step // 8
        if not in_place or start + rows > safe_rows:
            counts, step, rows = <const uint64_t*>buffer, n, min(rows, BLOCK // n)
            for row in range(rows):
                source = load(&job.grid, start + row, 0, n, buffer + row * n)
                if source != buffer + row * n:
                    memcpy(buffer + row * n, source, n * sizeof(int64_t))
        for pair in range((models + 1) // 2):
            table = job.by_count + 2 * pair * job.span
            if in_registers:
                cmix_table_sums(table, job.span, counts, step, n, rows, <double*>sums)
            for row in range(rows):
                if not in_registers or sums[row].beyond:
                    add_up(table, job.span, counts + row * step, n, sums + row)
                    if sums[row].beyond:
                        job.best[start + row] = -1
                        continue
                total, best = <Py_ssize_t>sums[row].total, job.best[start + row] if pair else -1
                least[row] = least[row] if pair else INFINITY
                for model in range(2 * pair, min(2 * pair + 2, models)):
                    length = sums[row].entries[model % 2] + (
                        job.by_first[counts[row * step] * models + model]
                        + job.by_total[total * models + model]
                    )
                    job.lengths[(start + row) * models + model] = length
                    best += (model - best) * (length < least[row])
                    least[row] = min(length, least[row])
                job.best[start + row] = <int16_t>best
        start += rows


cdef void look_up_task "look_up_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t start = index * job.per_task, stop = min(start + job.per_task, job.grid.slices)
    if job.models == 1:  # a constant unrolls the loop over models
        look_up_rows(job, 1, start, stop)
    elif job.models == 2:
        look_up_rows(job, 2, start, stop)
    else:
        look_up_rows(job, job.models, start, stop)


def look_up(
    counts,
    const double[:, ::1] by_count,
    const double[:, ::1] by_first,
    const double[:, ::1] by_total,
    double[:, ::1] lengths,
    int16_t[::1] best,
):
    """lengths[b, m] = by_first[counts[b, 0], m] + by_total[Σ counts[b], m] + each count's entry.

    The entries are by_count[m, count], padded to an even number of models. The tables span 32
    counts or a greater power of two, and sequences hold at most 1,024. best[b] is the first
    shortest model. It is −1 if none is finite, or if the tables lack one of the counts;
    lengths[b] then means nothing.
    """
    cdef Job job
    job.grid = grid_of(counts)
    job.span, job.models = by_first.shape[0], by_first.shape[1]
    job.by_count, job.by_first, job.by_total = &by_count[0, 0], &by_first[0, 0], &by_total[0, 0]
    job.lengths, job.best = &lengths[0, 0], &best[0]
    # Two threads that fault in one huge page of the output wait for each other.
    job.per_task = max(1, min(job.grid.slices // 8, (1 << 18) // job.models))
    run(
        look_up_task_vectorised,
        &job,
        1 + (job.grid.slices - 1) // job.per_task,
        0.25 * job.grid.slices * job.grid.length * job.models,
    )
