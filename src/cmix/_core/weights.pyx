"""Softmax and log-sum-exp along rows."""

from libc.math cimport INFINITY, fabs
from libc.stdlib cimport free, malloc

from cmix._core.parallel cimport run
from cmix._core.vector_math cimport vector_exp, vector_log1p

cdef extern from *:
    """
    CMIX_VECTORISE(rows_task)
    CMIX_VECTORISE(total_task)
    CMIX_VECTORISE(scale_task)
    """
    void rows_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void total_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void scale_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    LANES = 16
    BLOCK = 4096  # values in one task; longer rows are cut into blocks of this length
    MAX_ROWS = 256  # in one task

# Σ exp(x) = exp(peak)·(1 + excess). Keeping the 1 apart saves the digits of a total near 0.
cdef struct Total:
    double peak, excess

cdef struct Job:
    const double* log_weights
    const double* log_prior  # or NULL
    double* weights  # or NULL
    double* log_totals
    Total* totals  # of each block of long rows
    Py_ssize_t rows, length, per_task, blocks


cdef inline double largest(const double* x, Py_ssize_t n) noexcept nogil:
    """Ignores NaN."""
    cdef double lanes[LANES]
    cdef double peak = -INFINITY
    cdef Py_ssize_t block, lane, i
    if n >= LANES:
        for lane in range(LANES):
            lanes[lane] = -INFINITY
        for block in range(n // LANES):
            for lane in range(LANES):
                i = block * LANES + lane
                lanes[lane] = x[i] if x[i] > lanes[lane] else lanes[lane]
        for lane in range(LANES):
            peak = lanes[lane] if lanes[lane] > peak else peak
    for i in range(n - n % LANES, n):
        peak = x[i] if x[i] > peak else peak
    return peak


cdef inline double sum_less_one(const double* terms, Py_ssize_t n) noexcept nogil:
    """Σ terms − 1, where the largest terms are exactly 1."""
    cdef double lanes[LANES]
    cdef double total = 0
    cdef Py_ssize_t block, lane, i, ones = 0
    for i in range(n):
        ones += terms[i] == 1
    if n >= LANES:
        for lane in range(LANES):
            lanes[lane] = 0
        for block in range(n // LANES):
            for lane in range(LANES):
                i = block * LANES + lane
                lanes[lane] += 0.0 if terms[i] == 1 else terms[i]
        for lane in range(LANES):
            total += lanes[lane]
    for i in range(n - n % LANES, n):
        total += 0.0 if terms[i] == 1 else terms[i]
    return total + (ones - 1)


cdef inline double finite_or_zero(double peak) noexcept nogil:
    return peak if fabs(peak) < INFINITY else 0.0


cdef inline double reciprocal(double excess) noexcept nogil:
    return 0.0 if excess == -1 else 1.0 / (1.0 + excess)


cdef inline const double* with_prior(
    const Job* job, Py_ssize_t row, Py_ssize_t first, Py_ssize_t n, double* scratch
) noexcept nogil:
    cdef const double* x = job.log_weights + row * job.length + first
    cdef Py_ssize_t i
    if job.log_prior == NULL:
        return x
    for i in range(n):
        scratch[i] = x[i] + job.log_prior[first + i]
    return scratch


cdef inline double subtract_peak(const double* x, Py_ssize_t n, double* out) noexcept nogil:
    cdef double peak = largest(x, n), shift = finite_or_zero(peak)
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = x[i] - shift
    return peak


cdef inline void exponentiate(double* x, Py_ssize_t n) noexcept nogil:
    """In place, and on to the end of the last vector."""
    cdef Py_ssize_t i
    for i in range(8):
        x[n + i] = 0
    for i in range((n + 7) // 8 * 8):
        x[i] = vector_exp(x[i])


cdef void rows_task "rows_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    """Several short rows. One loop takes the exponentials of all, to keep the vectors full."""
    cdef Job job = (<Job*>data)[0]
    cdef double terms[BLOCK + 8]
    cdef double peaks[MAX_ROWS]
    cdef double excesses[MAX_ROWS + 8]
    cdef Py_ssize_t first = index * job.per_task, rows = min(job.per_task, job.rows - first)
    cdef Py_ssize_t n = job.length, row, i
    cdef double scale
    for row in range(rows):
        peaks[row] = subtract_peak(
            with_prior(&job, first + row, 0, n, terms + row * n), n, terms + row * n
        )
    exponentiate(terms, rows * n)
    for row in range(rows):
        excesses[row] = sum_less_one(terms + row * n, n)
        if job.weights:
            scale = reciprocal(excesses[row])
            for i in range(n):
                job.weights[(first + row) * n + i] = terms[row * n + i] * scale
    for row in range(8):
        excesses[rows + row] = 0
    for row in range((rows + 7) // 8 * 8):
        excesses[row] = vector_log1p(excesses[row])
    for row in range(rows):
        job.log_totals[first + row] = peaks[row] + excesses[row]


cdef void total_task "total_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    """One block of a long row."""
    cdef Job job = (<Job*>data)[0]
    cdef double terms[BLOCK + 8]
    cdef Py_ssize_t row = index // job.blocks, first = index % job.blocks * BLOCK
    cdef Py_ssize_t n = min(<Py_ssize_t>BLOCK, job.length - first)
    job.totals[index].peak = subtract_peak(with_prior(&job, row, first, n, terms), n, terms)
    exponentiate(terms, n)
    job.totals[index].excess = sum_less_one(terms, n)


cdef void scale_task "scale_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    """The weights of one block of a long row, whose total is now in its first block's place."""
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t row = index // job.blocks, first = index % job.blocks * BLOCK, i
    cdef Py_ssize_t n = min(<Py_ssize_t>BLOCK, job.length - first)
    cdef Total total = job.totals[row * job.blocks]
    cdef double shift = finite_or_zero(total.peak), scale = reciprocal(total.excess)
    cdef double* out = job.weights + row * job.length + first
    cdef const double* x = with_prior(&job, row, first, n, out)
    for i in range(n):
        out[i] = vector_exp(x[i] - shift) * scale


cdef inline Total merge(Total one, Total other) noexcept nogil:
    if other.peak > one.peak:
        one, other = other, one
    one.excess += (1.0 + other.excess) * vector_exp(other.peak - finite_or_zero(one.peak))
    return one


cdef void run_long_rows(Job* job, double nanoseconds) except *:
    cdef Py_ssize_t row, block
    cdef Total* totals
    job.totals = <Total*>malloc(job.rows * job.blocks * sizeof(Total))
    if job.totals == NULL:
        raise MemoryError
    try:
        run(total_task_vectorised, job, job.rows * job.blocks, nanoseconds)
        for row in range(job.rows):
            totals = job.totals + row * job.blocks
            for block in range(1, job.blocks):
                totals[0] = merge(totals[0], totals[block])
            job.log_totals[row] = totals[0].peak + vector_log1p(totals[0].excess)
        if job.weights:
            run(scale_task_vectorised, job, job.rows * job.blocks, nanoseconds)
    finally:
        free(job.totals)


def normalise(
    const double[:, ::1] log_weights,
    double[:, ::1] weights,
    double[::1] log_totals,
    const double[::1] log_prior=None,
):
    """Writes each row's softmax into `weights`, and its log-sum-exp into `log_totals`.

    `weights` may be `log_weights` itself, or None. `log_prior` is first added to every row.
    A row of −inf has weights 0 and total −inf. NaN spreads over its row.
    """
    cdef Job job
    job.rows, job.length = log_weights.shape[0], log_weights.shape[1]
    job.log_weights, job.log_totals = &log_weights[0, 0], &log_totals[0]
    job.weights = NULL if weights is None else &weights[0, 0]
    job.log_prior = NULL
    if log_prior is not None:
        job.log_prior = &log_prior[0]
    cdef double nanoseconds = job.rows * (5 + 0.7 * job.length)
    if job.length > BLOCK:
        job.blocks = (job.length + BLOCK - 1) // BLOCK
        run_long_rows(&job, nanoseconds)
    else:
        job.per_task = min(<Py_ssize_t>MAX_ROWS, BLOCK // max(job.length, 1))
        run(rows_task_vectorised, &job, (job.rows + job.per_task - 1) // job.per_task, nanoseconds)
