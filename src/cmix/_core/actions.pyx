"""The estimates of least risk."""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from cmix._core.parallel cimport run, team_size
from cmix._core.vector_math cimport to_bits, weighted

cdef extern from *:
    "CMIX_VECTORISE(risk_task)"
    void risk_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    LANES = 16
    ROWS = 64  # of a tile, whose rows are decided side by side
    MIN_ROWS = 16  # fewer are quicker one by one
    MAX_LETTERS = 4096  # of a tile
    PATCH = 4
    CHUNK = 2048  # probabilities in one task: they stay in the first-level cache

cdef struct Job:
    const double* weights  # of the members, or NULL for one member of weight 1
    const double* probabilities  # [member, row, letter]
    const double* loss
    Py_ssize_t* best
    Py_ssize_t members, rows, letters, estimates
    Py_ssize_t per_task, tasks, tile_size, scratch_size
    double* scratch  # for each thread, a tile and then a task's mixed probabilities
    bint finite_loss, invalid


# Both searches run from the last estimate to the first. The least risk so far is then the
# least of all by the time they reach the first estimate that ties with it.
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


cdef inline Py_ssize_t decide_row(const Job* job, const double* p) noexcept nogil:
    cdef double least = INFINITY, risk
    cdef Py_ssize_t best = 0, estimate
    for estimate in range(job.estimates - 1, -1, -1):
        risk = row_risk(p, job.loss + estimate * job.letters, job.letters)
        least = risk if risk < least else least
        best = estimate if ties(risk, least) else best
    return best


cdef inline void add_patch(
    const double* tile, const double* loss, Py_ssize_t step, int estimates, int letters,
    bint starts, double* risks,
) noexcept nogil:
    """Adds a patch of the loss to risks[e, row]. Constant sizes keep the patch in registers."""
    cdef double patch[PATCH][PATCH]
    cdef double risk
    cdef Py_ssize_t row, x, e
    for e in range(estimates):
        for x in range(letters):
            patch[e][x] = loss[e * step + x]
    for row in range(ROWS):
        for e in range(estimates):
            risk = 0.0 if starts else risks[e * ROWS + row]
            for x in range(letters):
                risk += tile[x * ROWS + row] * patch[e][x]
            risks[e * ROWS + row] = risk


cdef inline void tile_risks(
    const double* tile, const double* loss, Py_ssize_t n, int estimates, double* risks
) noexcept nogil:
    """risks[e, row] under a finite loss on n letters."""
    cdef Py_ssize_t x = 1
    if n >= PATCH:
        add_patch(tile, loss, n, estimates, PATCH, True, risks)
        x = PATCH
    else:
        add_patch(tile, loss, n, estimates, 1, True, risks)
    while x + PATCH <= n:
        add_patch(tile + x * ROWS, loss + x, n, estimates, PATCH, False, risks)
        x += PATCH
    while x < n:
        add_patch(tile + x * ROWS, loss + x, n, estimates, 1, False, risks)
        x += 1


cdef inline void unbounded_risks(
    const double* tile, const double* loss, Py_ssize_t n, double* risks
) noexcept nogil:
    """risks[row] of one estimate, whose loss may be infinite."""
    cdef Py_ssize_t row, x
    for row in range(ROWS):
        risks[row] = 0
    for x in range(n):
        for row in range(ROWS):
            risks[row] += weighted(tile[x * ROWS + row], loss[x])


cdef inline void decide_tile(const Job* job, const double* tile, Py_ssize_t* best) noexcept nogil:
    cdef double risks[PATCH * ROWS]
    cdef double least[ROWS]
    cdef double risk
    cdef Py_ssize_t row, e, count, first = job.estimates, n = job.letters
    for row in range(ROWS):
        least[row], best[row] = INFINITY, 0
    while first > 0:
        count = PATCH if job.finite_loss and first >= PATCH else 1
        first -= count
        if count == PATCH:
            tile_risks(tile, job.loss + first * n, n, PATCH, risks)
        elif job.finite_loss:
            tile_risks(tile, job.loss + first * n, n, 1, risks)
        else:
            unbounded_risks(tile, job.loss + first * n, n, risks)
        for e in range(count - 1, -1, -1):
            for row in range(ROWS):
                risk = risks[e * ROWS + row]
                least[row] = risk if risk < least[row] else least[row]
                best[row] = first + e if ties(risk, least[row]) else best[row]


cdef inline void transpose(
    const double* p, Py_ssize_t rows, Py_ssize_t letters, double* tile
) noexcept nogil:
    cdef Py_ssize_t row, x
    for x in range(letters):
        for row in range(rows):
            tile[x * ROWS + row] = p[row * letters + x]
        for row in range(rows, ROWS):
            tile[x * ROWS + row] = 0


cdef inline bint mix(const Job* job, Py_ssize_t first, Py_ssize_t n, double* out) noexcept nogil:
    """Averages n probabilities over the members. False if one is negative or not finite."""
    cdef const double* p
    cdef double weight
    cdef uint64_t signs = 0
    cdef Py_ssize_t member, i, unbounded = 0
    for i in range(n):
        out[i] = 0
    for member in range(job.members):
        weight, p = job.weights[member], job.probabilities + member * job.rows * job.letters + first
        if weight != 0:
            for i in range(n):
                out[i] += weight * p[i]
                signs |= to_bits(p[i] + 0.0)  # the sum turns −0 into 0
    for i in range(n):
        unbounded += not out[i] < INFINITY
    return signs >> 63 == 0 and unbounded == 0


cdef void risk_task "risk_task"(void* data, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t first = index * job.per_task, rows = min(job.per_task, job.rows - first)
    cdef Py_ssize_t done = 0, count, row
    cdef double* tile = <double*>((<size_t>(job.scratch + thread * job.scratch_size) | 63) + 1)
    cdef const double* p = job.probabilities + first * job.letters
    cdef Py_ssize_t best[ROWS]
    if job.weights:
        p = tile + job.tile_size
        if not mix(&job, first * job.letters, rows * job.letters, tile + job.tile_size):
            (<Job*>data).invalid = True
    while job.tile_size and rows - done >= MIN_ROWS:
        count = min(<Py_ssize_t>ROWS, rows - done)
        transpose(p + done * job.letters, count, job.letters, tile)
        decide_tile(&job, tile, best)
        for row in range(count):
            job.best[first + done + row] = best[row]
        done += count
    for row in range(done, rows):
        job.best[first + row] = decide_row(&job, p + row * job.letters)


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
    const double* probabilities,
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
    const double[::1] weights,
    const double[:, :, ::1] conditionals,
    const double[:, ::1] loss,
    Py_ssize_t[::1] best,
):
    """`least_risk` of Σ_k weights[k] · conditionals[k], which is never held whole.

    Members of weight 0 are not read. Returns whether all that was read is finite and not negative.
    """
    return run_job(describe(
        &weights[0], &conditionals[0, 0, 0], &loss[0, 0],
        weights.shape[0], conditionals.shape[1], loss.shape[1], loss.shape[0], &best[0],
    ))
