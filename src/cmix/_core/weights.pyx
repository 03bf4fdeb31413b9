"""Softmax and log-sum-exp along rows, and log-sum-exp down columns."""

from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport NAN
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from cmix._core.exp_sums cimport (
    LANES, MAX_COLUMNS, Total, exponentiate, finite_or_zero, log_of, merge, reciprocal,
    subtract_peak, sum_columns, sum_less_one, write_logs
)
from cmix._core.operands cimport DOUBLE, Runs, read_runs, type_of
from cmix._core.parallel cimport run
from cmix._core.vector_math cimport vector_exp

cdef extern from "dispatch.h":
    """
    CMIX_VECTORISE(rows_task)
    CMIX_VECTORISE(columns_task)
    CMIX_VECTORISE(total_task)
    CMIX_VECTORISE(scale_task)
    """
    void cmix_prefetch(const void*) nogil
    void rows_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void columns_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void total_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void scale_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    BLOCK = 4096  # values in one task; longer rows are cut into blocks of this length
    STRIP = 64  # exponentials between two prefetches

cdef struct Job:
    const char* log_weights
    int type
    Py_ssize_t row_step, stride
    const double* log_prior  # or NULL
    double* weights  # or NULL
    double* log_totals
    Total* totals  # of each block of long rows
    double* scales  # likewise
    Py_ssize_t rows, length, per_task, blocks

cdef struct Columns:
    const double* terms
    double* log_totals
    Py_ssize_t length, width, strips


cdef inline const double* with_prior(
    const Job* job, Py_ssize_t row, Py_ssize_t first, Py_ssize_t n, double* scratch
) noexcept nogil:
    cdef const char* source = job.log_weights + row * job.row_step + first * job.stride
    cdef const double* x = <const double*>source
    cdef Py_ssize_t i
    if job.type != DOUBLE or job.stride != sizeof(double):
        read_runs(job.type, source, Runs(1, job.row_step, n, job.stride), scratch)
        x = scratch
    if job.log_prior == NULL:
        return x
    for i in range(n):
        scratch[i] = x[i] + job.log_prior[first + i]
    return scratch


cdef inline void exponentiate_fetching(
    double* terms, Py_ssize_t n, const void* ahead, const void* also
) noexcept nogil:
    """Meanwhile asks for the n doubles at `ahead` and at `also`, which the next task reads."""
    cdef Py_ssize_t strip, i
    for strip in range(n // STRIP):
        for i in range(STRIP // 8):
            cmix_prefetch(<const double*>ahead + strip * STRIP + 8 * i)
            cmix_prefetch(<const double*>also + strip * STRIP + 8 * i)
        for i in range(STRIP):
            terms[strip * STRIP + i] = vector_exp(terms[strip * STRIP + i])
    exponentiate(terms + n - n % STRIP, n % STRIP)


cdef inline void rows_in_turn(
    const Job* job, Py_ssize_t first, Py_ssize_t rows, double* terms, double* peaks, double* excess
) noexcept nogil:
    """One loop takes the exponentials of all the rows, to keep the vectors full."""
    cdef Py_ssize_t n = job.length, row, i
    cdef double scale
    for row in range(rows):
        peaks[row] = subtract_peak(
            with_prior(job, first + row, 0, n, terms + row * n), n, terms + row * n
        )
    exponentiate_fetching(terms, rows * n, job.log_weights + (first + rows) * job.row_step, terms)
    for row in range(rows):
        excess[row] = sum_less_one(terms + row * n, n)
        if job.weights:
            scale = reciprocal(excess[row])
            for i in range(n):
                job.weights[(first + row) * n + i] = terms[row * n + i] * scale


cdef inline void rows_side_by_side(
    const Job* job, Py_ssize_t first, Py_ssize_t rows, double* terms, double* peaks, double* excess
) noexcept nogil:
    """Rows too short to fill a vector are turned into columns."""
    cdef double scales[MAX_COLUMNS]
    cdef Py_ssize_t n = job.length, row, i
    cdef double log_prior
    cdef Runs columns = Runs(n, job.stride, rows, job.row_step)
    read_runs(job.type, job.log_weights + first * job.row_step, columns, terms)
    for i in range(n if job.log_prior else 0):
        log_prior = job.log_prior[i]
        for row in range(rows):
            terms[i * rows + row] += log_prior
    sum_columns(terms, n, rows, rows, terms, peaks, excess)
    if job.weights:
        for row in range(rows):
            scales[row] = reciprocal(excess[row])
        for i in range(n):
            for row in range(rows):
                job.weights[(first + row) * n + i] = terms[i * rows + row] * scales[row]


cdef void rows_task "rows_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    """Several rows that fit in one block."""
    cdef Job job = (<Job*>data)[0]
    cdef double terms[BLOCK + 8]
    cdef double peaks[MAX_COLUMNS]
    cdef double excesses[MAX_COLUMNS + 8]
    cdef Py_ssize_t first = index * job.per_task, rows = min(job.per_task, job.rows - first)
    if job.length < LANES <= rows:
        rows_side_by_side(&job, first, rows, terms, peaks, excesses)
    else:
        rows_in_turn(&job, first, rows, terms, peaks, excesses)
    write_logs(peaks, excesses, rows, job.log_totals + first)


cdef void columns_task "columns_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    """One strip of columns."""
    cdef Columns job = (<Columns*>data)[0]
    cdef double peaks[MAX_COLUMNS]
    cdef double excesses[MAX_COLUMNS + 8]
    cdef Py_ssize_t table = index // job.strips, first = index % job.strips * MAX_COLUMNS
    cdef Py_ssize_t n = min(<Py_ssize_t>MAX_COLUMNS, job.width - first)
    cdef const double* x = job.terms + table * job.length * job.width + first
    sum_columns(x, job.length, job.width, n, NULL, peaks, excesses)
    write_logs(peaks, excesses, n, job.log_totals + table * job.width + first)


cdef void total_task "total_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    """One block of a long row. Its weights are relative to its own peak, for now."""
    cdef Job job = (<Job*>data)[0]
    cdef double terms[BLOCK + 8]
    cdef Py_ssize_t row = index // job.blocks, first = index % job.blocks * BLOCK
    cdef Py_ssize_t n = min(<Py_ssize_t>BLOCK, job.length - first)
    job.totals[index].peak = subtract_peak(with_prior(&job, row, first, n, terms), n, terms)
    cdef const char* ahead = job.log_weights + row * job.row_step + (first + n) * job.stride
    exponentiate_fetching(terms, n, ahead, job.log_prior + first + n if job.log_prior else terms)
    job.totals[index].excess = sum_less_one(terms, n)
    if job.weights:
        memcpy(job.weights + row * job.length + first, terms, n * sizeof(double))


cdef void merge_blocks(Job* job) noexcept nogil:
    """Finds each long row's total, and the scale that each of its blocks then needs."""
    cdef Py_ssize_t row, i
    cdef Total total
    for row in range(job.rows):
        total = job.totals[row * job.blocks]
        for i in range(row * job.blocks + 1, (row + 1) * job.blocks):
            total = merge(total, job.totals[i])
        job.log_totals[row] = log_of(total)
        for i in range(row * job.blocks, (row + 1) * job.blocks):
            job.scales[i] = vector_exp(job.totals[i].peak - finite_or_zero(total.peak))
            job.scales[i] *= reciprocal(total.excess)


cdef void scale_task "scale_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    # Backwards, since the first pass left the end of the weights in cache.
    index = job.rows * job.blocks - 1 - index
    cdef Py_ssize_t row = index // job.blocks, first = index % job.blocks * BLOCK, i
    cdef double* out = job.weights + row * job.length + first
    cdef double scale = job.scales[index]
    for i in range(min(<Py_ssize_t>BLOCK, job.length - first)):
        out[i] *= scale


cdef bint allocate_blocks(Job* job) noexcept nogil:
    """False if memory has run out. Freeing `totals` frees `scales` too."""
    job.blocks = (job.length + BLOCK - 1) // BLOCK
    job.totals = <Total*>malloc(job.rows * job.blocks * (sizeof(Total) + sizeof(double)))
    job.scales = <double*>(job.totals + job.rows * job.blocks)
    return job.totals != NULL


cdef double normalise_row(
    const double* log_weights, const double* log_prior, Py_ssize_t length, double* weights
) noexcept nogil:
    """`normalise` for one row, on the calling thread. NaN if memory has run out."""
    cdef double log_total = NAN
    cdef Job job = Job(
        <const char*>log_weights, DOUBLE, 0, sizeof(double), log_prior, weights, &log_total,
        NULL, NULL, 1, length, 1, 0,
    )
    cdef Py_ssize_t block
    if length <= BLOCK:
        rows_task_vectorised(&job, 0, 0)
    elif allocate_blocks(&job):
        for block in range(job.blocks):
            total_task_vectorised(&job, block, 0)
        merge_blocks(&job)
        for block in range(job.blocks if weights else 0):
            scale_task_vectorised(&job, block, 0)
        free(job.totals)
    return log_total


def normalise(
    log_weights, double[:, ::1] weights, double[::1] log_totals, const double[::1] log_prior=None
):
    """Writes each row's softmax into `weights`, and its log-sum-exp into `log_totals`.

    `log_weights` is a matrix of any type and strides that `elementwise.reals` gives. `weights` may
    be that itself, or None. `log_prior` is first added to every row. A row of −inf has weights 0
    and total −inf. NaN spreads over its row.
    """
    cdef Job job
    cdef Py_buffer view
    PyObject_GetBuffer(log_weights, &view, PyBUF_RECORDS_RO)
    job.log_weights, job.type = <const char*>view.buf, type_of(&view)
    job.rows, job.length = view.shape[0], view.shape[1]
    job.row_step, job.stride = view.strides[0], view.strides[1]
    PyBuffer_Release(&view)
    job.log_totals = &log_totals[0]
    job.weights = NULL if weights is None else &weights[0, 0]
    job.log_prior = NULL
    if log_prior is not None:
        job.log_prior = &log_prior[0]
    cdef double nanoseconds = job.rows * (2 + 0.7 * job.length)
    if job.length <= BLOCK or job.rows == 0:
        job.per_task = max(1, min(<Py_ssize_t>MAX_COLUMNS, BLOCK // max(job.length, 1)))
        run(rows_task_vectorised, &job, (job.rows + job.per_task - 1) // job.per_task, nanoseconds)
        return
    if not allocate_blocks(&job):
        raise MemoryError
    try:
        run(total_task_vectorised, &job, job.rows * job.blocks, nanoseconds)
        with nogil:
            merge_blocks(&job)
        if job.weights:
            run(scale_task_vectorised, &job, job.rows * job.blocks, nanoseconds / 4)
    finally:
        free(job.totals)


def log_sum_columns(const double[:, :, ::1] terms, double[:, ::1] log_totals):
    """log_totals[b, j] = ln Σ_i exp(terms[b, i, j])."""
    cdef Py_ssize_t tables = terms.shape[0], length = terms.shape[1], width = terms.shape[2]
    cdef Py_ssize_t strips = (width + MAX_COLUMNS - 1) // MAX_COLUMNS
    cdef Columns job = Columns(&terms[0, 0, 0], &log_totals[0, 0], length, width, strips)
    run(columns_task_vectorised, &job, tables * strips, 1.0 * tables * length * width)
