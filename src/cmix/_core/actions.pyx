"""The estimates of least risk."""

from libc.math cimport INFINITY, fabs

from cmix._core.parallel cimport run
from cmix._core.vector_math cimport weighted

cdef extern from *:
    "CMIX_VECTORISE(risk_task)"
    void risk_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    ROWS = 32  # of a tile, whose rows are decided side by side
    MAX_LETTERS = 128  # of a tile
    LANES = 16

cdef struct Job:
    const double* probabilities
    const double* loss
    Py_ssize_t* best
    Py_ssize_t rows, letters, estimates, per_task


cdef inline bint ties(double risk, double least) noexcept nogil:
    return risk <= least * (1 + 1e-12 if least > 0 else 1 - 1e-12)


cdef inline double row_risk(const double* p, const double* loss, Py_ssize_t n) noexcept nogil:
    cdef double lanes[LANES]
    cdef double risk = 0
    cdef Py_ssize_t i, block, lane
    if n >= LANES:
        for lane in range(LANES):
            lanes[lane] = 0
        for block in range(n // LANES):
            for lane in range(LANES):
                lanes[lane] += weighted(p[block * LANES + lane], loss[block * LANES + lane])
        for lane in range(LANES):
            risk += lanes[lane]
    for i in range(n - n % LANES, n):
        risk += weighted(p[i], loss[i])
    return risk


# Both searches run from the last estimate to the first. The least risk so far is then the
# least of all by the time they reach the first estimate that ties with it.
cdef inline Py_ssize_t decide_row(const Job* job, const double* p) noexcept nogil:
    cdef double least = INFINITY, risk
    cdef Py_ssize_t best = 0, estimate
    for estimate in range(job.estimates - 1, -1, -1):
        risk = row_risk(p, job.loss + estimate * job.letters, job.letters)
        least = risk if risk < least else least
        best = estimate if ties(risk, least) else best
    return best


cdef inline void decide_tile(
    const Job* job, const double* p, Py_ssize_t rows, Py_ssize_t* out
) noexcept nogil:
    cdef double tile[MAX_LETTERS][ROWS]
    cdef double risk[ROWS]
    cdef double least[ROWS]
    cdef Py_ssize_t best[ROWS]
    cdef Py_ssize_t row, x, estimate
    cdef double loss
    for x in range(job.letters):
        for row in range(ROWS):
            tile[x][row] = p[min(row, rows - 1) * job.letters + x]
    for row in range(ROWS):
        least[row], best[row] = INFINITY, 0
    for estimate in range(job.estimates - 1, -1, -1):
        for row in range(ROWS):
            risk[row] = 0
        for x in range(job.letters):
            loss = job.loss[estimate * job.letters + x]
            if fabs(loss) < INFINITY:
                for row in range(ROWS):
                    risk[row] += tile[x][row] * loss
            else:
                for row in range(ROWS):
                    risk[row] += loss if tile[x][row] != 0 else 0
        for row in range(ROWS):
            least[row] = risk[row] if risk[row] < least[row] else least[row]
            best[row] = estimate if ties(risk[row], least[row]) else best[row]
    for row in range(rows):
        out[row] = best[row]


cdef void risk_task "risk_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t row = index * job.per_task, stop = min(row + job.per_task, job.rows)
    cdef const double* p
    while row < stop:
        p = job.probabilities + row * job.letters
        if job.letters <= MAX_LETTERS and stop - row >= 4:
            decide_tile(&job, p, min(<Py_ssize_t>ROWS, stop - row), job.best + row)
            row += ROWS
        else:
            job.best[row] = decide_row(&job, p)
            row += 1


def least_risk(
    const double[:, ::1] probabilities, const double[:, ::1] loss, Py_ssize_t[::1] best
):
    """best[n] = the first e whose Σ_x probabilities[n, x] · loss[e, x] ties with the least.

    Risks within a relative 1e-12 tie. A probability of 0 hides an infinite loss.
    """
    cdef Job job
    job.rows, job.estimates, job.letters = probabilities.shape[0], loss.shape[0], loss.shape[1]
    job.probabilities, job.loss, job.best = &probabilities[0, 0], &loss[0, 0], &best[0]
    cdef double per_row = 1 + job.letters * (0.3 + 0.05 * job.estimates)
    job.per_task = 1 + <Py_ssize_t>(1e4 / per_row)
    if job.letters <= MAX_LETTERS:
        job.per_task = (job.per_task + ROWS - 1) // ROWS * ROWS
    run(
        risk_task_vectorised,
        &job,
        (job.rows + job.per_task - 1) // job.per_task,
        per_row * job.rows,
    )
