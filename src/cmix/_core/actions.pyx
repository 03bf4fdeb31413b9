"""The estimates of least risk."""

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cython cimport floating
from libc.math cimport INFINITY, fabs
from libc.stdint cimport uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from cmix._core.parallel cimport run, team_size
from cmix._core.risks cimport ROWS, Loss, decide_row, decide_tile, fill_tile
from cmix._core.vector_math cimport to_bits

cdef extern from "dispatch.h":
    "CMIX_VECTORISE(risk_task)"
    void cmix_prefetch(const void*) nogil
    void risk_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    MIN_ROWS = 16  # fewer are quicker one by one
    MAX_LETTERS = 4096  # of a tile
    STRIP = 64  # probabilities of a member that are read between two prefetches
    CHUNK = 2048  # probabilities in one task: they stay in the first-level cache

cdef struct Job:
    const double* weights  # of the members, or NULL for one member of weight 1
    const void* probabilities  # [member, row, letter]
    const double* loss
    Py_ssize_t* best
    Py_ssize_t members, rows, letters, estimates
    Py_ssize_t per_task, tasks, tile_size, scratch_size
    double* scratch  # for each thread, a tile and then a task's mixed probabilities
    bint single  # whether the probabilities are float32, which needs `weights`
    bint finite_loss, invalid


cdef inline uint64_t add_members(
    const double* weights, const floating* p, Py_ssize_t step, int count, Py_ssize_t n,
    Py_ssize_t ahead, double* out,
) noexcept nogil:
    """Returns the union of the bits read. The members that are read next lie `ahead` of these."""
    cdef double own[4]
    cdef uint64_t bits = 0
    cdef Py_ssize_t i, k, strip, line
    cdef double total
    for k in range(count):
        own[k] = weights[k]
    for strip in range((n + STRIP - 1) // STRIP):
        for k in range(count):
            for line in range(<Py_ssize_t>(STRIP * sizeof(floating) // 64)):
                cmix_prefetch(<const char*>(p + k * step + strip * STRIP + ahead) + 64 * line)
        for i in range(strip * STRIP, min(n, (strip + 1) * STRIP)):
            total = out[i]
            for k in range(count):
                total += own[k] * p[k * step + i]
                bits |= to_bits(<double>p[k * step + i] + 0.0)  # the sum turns −0 into 0
            out[i] = total
    return bits


cdef inline bint mix(const Job* job, const floating* p, Py_ssize_t n, double* out) noexcept nogil:
    """Averages n probabilities over the members. False if one is negative or not finite."""
    cdef uint64_t bits = 0
    cdef Py_ssize_t step = job.rows * job.letters, k = 0, count, ahead, i, unbounded = 0
    memset(out, 0, n * sizeof(double))
    while k < job.members:
        count = 0
        while count < 4 and k + count < job.members and job.weights[k + count] != 0:
            count += 1
        count -= count == 3
        ahead = count * step if k + count < job.members else n - k * step
        # Several members at once keep the memory busier.
        if count == 4:
            bits |= add_members(job.weights + k, p + k * step, step, 4, n, ahead, out)
        elif count == 2:
            bits |= add_members(job.weights + k, p + k * step, step, 2, n, ahead, out)
        elif count == 1:
            bits |= add_members(job.weights + k, p + k * step, step, 1, n, ahead, out)
        k += max(count, 1)
    for i in range(n):
        unbounded += not out[i] < INFINITY
    return bits >> 63 == 0 and unbounded == 0


cdef void risk_task "risk_task"(void* data, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t first = index * job.per_task, rows = min(job.per_task, job.rows - first)
    cdef Py_ssize_t done = 0, count, row, start, n
    cdef bint valid
    cdef double* tile = <double*>((<size_t>(job.scratch + thread * job.scratch_size) | 63) + 1)
    cdef const double* p = <const double*>job.probabilities + first * job.letters
    cdef Py_ssize_t best[ROWS]
    cdef Loss loss = Loss(job.loss, job.estimates, job.letters, job.finite_loss)
    if job.weights:
        start, n = first * job.letters, rows * job.letters
        if job.single:
            valid = mix(&job, <const float*>job.probabilities + start, n, tile + job.tile_size)
        else:
            valid = mix(&job, p, n, tile + job.tile_size)
        p = tile + job.tile_size
        if not valid:
            (<Job*>data).invalid = True
    while job.tile_size and rows - done >= MIN_ROWS:
        count = min(<Py_ssize_t>ROWS, rows - done)
        fill_tile(p + done * job.letters, count, job.letters, tile)
        decide_tile(loss, tile, best)
        for row in range(count):
            job.best[first + done + row] = best[row]
        done += count
    for row in range(done, rows):
        job.best[first + row] = decide_row(loss, p + row * job.letters)


cdef double cost(const Job* job) noexcept nogil:
    return job.rows * (1 + job.letters * (0.2 * job.members + 0.04 * job.estimates))


cdef bint prepare(Job* job, int team) noexcept nogil:
    """Cuts the rows into tasks and allocates `scratch`, unless memory has run out."""
    cdef Py_ssize_t i, unbounded = 0
    job.per_task = 1 + CHUNK // (1 + job.letters)
    if 0 < job.letters <= MAX_LETTERS and job.rows >= MIN_ROWS:
        job.per_task = ROWS * max(1, CHUNK // (ROWS * job.letters))
        job.tile_size = ROWS * job.letters
        for i in range(job.estimates * job.letters):
            unbounded += not fabs(job.loss[i]) < INFINITY
    job.finite_loss = unbounded == 0
    job.tasks = (job.rows + job.per_task - 1) // job.per_task
    job.scratch_size = 16 + job.tile_size + (job.per_task * job.letters if job.weights else 0)
    job.scratch = <double*>malloc(team * job.scratch_size * sizeof(double))
    return job.scratch != NULL


cdef Job describe(
    const double* weights,
    const void* probabilities,
    const double* loss,
    Py_ssize_t members,
    Py_ssize_t rows,
    Py_ssize_t letters,
    Py_ssize_t estimates,
    Py_ssize_t* best,
) noexcept nogil:
    cdef Job job
    memset(&job, 0, sizeof(job))
    job.weights, job.probabilities, job.loss, job.best = weights, probabilities, loss, best
    job.members, job.rows, job.letters, job.estimates = members, rows, letters, estimates
    return job


cdef bint run_job(Job job) except -1:
    cdef int team = team_size(cost(&job))
    if not prepare(&job, team):
        raise MemoryError
    try:
        run(risk_task_vectorised, &job, job.tasks, cost(&job), team)
    finally:
        free(job.scratch)
    return not job.invalid


cdef Status decide_mixture(
    const double* weights,
    const double* conditionals,
    const double* loss,
    Py_ssize_t members,
    Py_ssize_t rows,
    Py_ssize_t letters,
    Py_ssize_t estimates,
    Py_ssize_t* best,
) noexcept nogil:
    """`least_mixed_risk`, on the calling thread."""
    cdef Job job = describe(weights, conditionals, loss, members, rows, letters, estimates, best)
    cdef Py_ssize_t index
    if not prepare(&job, 1):
        return NO_MEMORY
    for index in range(job.tasks):
        risk_task_vectorised(&job, index, 0)
    free(job.scratch)
    return BAD_PROBABILITY if job.invalid else DONE


def least_risk(const double[:, ::1] probabilities, const double[:, ::1] loss, Py_ssize_t[::1] best):
    """best[n] = the first e whose Σ_x probabilities[n, x] · loss[e, x] ties with the least.

    Risks within a relative 1e-12 tie. A probability of 0 hides an infinite loss.
    """
    run_job(describe(
        NULL, &probabilities[0, 0], &loss[0, 0],
        1, probabilities.shape[0], loss.shape[1], loss.shape[0], &best[0],
    ))


def least_mixed_risk(
    const double[::1] weights, conditionals, const double[:, ::1] loss, Py_ssize_t[::1] best
):
    """`least_risk` of Σ_k weights[k] · conditionals[k], which is never held whole.

    `conditionals` is C-contiguous float32 or float64. Members of weight 0 are not read. Returns
    whether the input is valid: weights and probabilities finite and not negative, some weight
    positive, and no loss NaN or −inf.
    """
    cdef const double* costs = &loss[0, 0]
    cdef Py_ssize_t i, bad = 0, positive = 0
    for i in range(weights.shape[0]):
        bad += not 0 <= weights[i] < INFINITY
        positive += weights[i] > 0
    for i in range(loss.shape[0] * loss.shape[1]):
        bad += not costs[i] > -INFINITY
    if bad or not positive:
        return False
    cdef Py_buffer view
    PyObject_GetBuffer(conditionals, &view, PyBUF_C_CONTIGUOUS)
    cdef Job job = describe(
        &weights[0], view.buf, costs,
        weights.shape[0], best.shape[0], loss.shape[1], loss.shape[0], &best[0],
    )
    job.single = view.itemsize == sizeof(float)
    PyBuffer_Release(&view)
    return run_job(job)
