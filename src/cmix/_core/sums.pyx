"""Weighted sums in a fixed order, which BLAS does not promise."""

from cmix._core.buffers cimport Doubles, doubles_of
from cmix._core.parallel cimport run
from cmix._core.vector_math cimport weighted

cdef extern from *:
    "CMIX_VECTORISE(sum_task)"
    void sum_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    COLUMNS = 512  # of one task: its running sums stay in the first-level cache
    LANES = 8

cdef struct Job:
    const double* weights
    const double* terms
    double* out
    Py_ssize_t batch, length, width, strips, per_task, weights_step, terms_step


cdef inline double dot(const double* weights, const double* terms, Py_ssize_t n) noexcept nogil:
    cdef double lanes[LANES]
    cdef double total = 0
    cdef Py_ssize_t i, block, lane
    for lane in range(LANES):
        lanes[lane] = 0
    for block in range(n // LANES):
        for lane in range(LANES):
            lanes[lane] += weighted(weights[block * LANES + lane], terms[block * LANES + lane])
    for i in range(n - n % LANES, n):
        total += weighted(weights[i], terms[i])
    for lane in range(LANES):
        total += lanes[lane]
    return total


cdef void sum_task "sum_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t first = index % job.strips * COLUMNS, start = index // job.strips * job.per_task
    cdef Py_ssize_t columns = min(<Py_ssize_t>COLUMNS, job.width - first), b, i, j
    cdef const double* weights
    cdef const double* terms
    cdef double* out
    cdef double weight
    for b in range(start, min(start + job.per_task, job.batch)):
        weights = job.weights + b * job.weights_step
        terms = job.terms + b * job.terms_step + first
        out = job.out + b * job.width + first
        if job.width == 1:
            out[0] += dot(weights, terms, job.length)
            continue
        for i in range(job.length):
            weight = weights[i]
            if weight != 0:
                for j in range(columns):
                    out[j] += weight * terms[i * job.width + j]


def add_weighted_sum(weights, terms, out):
    """out[b, j] += Σ_i weights[b, i] · terms[b, i, j], where a zero weight hides any term.

    Either input may have one entry along b, which then serves all.
    """
    cdef Job job
    cdef Doubles addends = doubles_of(terms, 3), sums = doubles_of(out, 2)
    job.batch, job.length, job.width = sums.shape[0], addends.shape[1], sums.shape[1]
    if job.batch * job.length * job.width == 0:
        return
    job.weights, job.terms, job.out = doubles_of(weights, 2).data, addends.data, sums.data
    job.weights_step = job.length if len(weights) > 1 else 0
    job.terms_step = job.length * job.width if addends.shape[0] > 1 else 0
    job.strips = (job.width + COLUMNS - 1) // COLUMNS
    job.per_task = 1 + 32768 // (job.length * min(job.width, <Py_ssize_t>COLUMNS))
    run(
        sum_task_vectorised,
        &job,
        job.strips * ((job.batch + job.per_task - 1) // job.per_task),
        0.15 * job.batch * job.length * job.width,
    )
