"""The totals of a mixture's components under a Dirichlet prior, and the responsibilities.

With masses a, row counts c and shares p as in responsibilities.pxd, the totals n solve
n·(1 − Σ c·p) = a. These are an interior-point method's equations, whose slack is 1 − Σ c·p, so
they are solved as such: by Newton steps in n and the slack, while a stronger prior is relaxed.
"""

from libc.math cimport INFINITY, fabs, hypot, sqrt
from libc.stdint cimport uint8_t
from libc.string cimport memset

from cmix._core.parallel cimport run, run_slab, team_size
from cmix._core.responsibilities cimport (
    LANES, Sums, aligned, dot, dots, four_dots, left_out_shares, predictive_shares,
    responsibilities,
)
from cmix._core.vector_math cimport vector_exp

import numpy as np


cdef extern from *:
    """
    CMIX_VECTORISE(solve_task)
    CMIX_VECTORISE(part_task)
    CMIX_VECTORISE(scale_task)
    CMIX_VECTORISE(share_task)
    """
    void solve_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void part_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void scale_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void share_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cpdef enum:
    UNSOLVED = 3  # in place of an attempt: Newton's method, its cautious form, or plain sweeps

cdef enum:
    PARTS = 4  # of a long sequence's rows, which are summed apart and then in order
    LONG = 128  # rows
    GROUP = 8  # rows that `dots` takes
    RUN = 32  # groups in one sum; longer ones in single precision would spoil Newton's steps
    VECTORS = 9 + 3 * PARTS  # of scratch space, beside the Krylov basis

cdef const double FAINT = 1e-7

ctypedef fused real:
    float
    double

cdef struct Job:
    double* likelihood
    const double* counts
    const double* masses
    const uint8_t* fitted
    double* totals
    double* scratch
    uint8_t* attempts
    Py_ssize_t rows, rough_rows, width, room
    double tol
    bint leave_out
    int first_attempt, team

# One sequence. Of its `size` components the first `used` have mass; its rows lie `width` apart.
cdef struct System:
    const double* likelihood
    const double* counts
    const double* masses
    Py_ssize_t rows, width, size, used
    double tol
    bint leave_out
    double* totals
    double* shares  # (rows, size), or NULL if they are not kept
    bint single  # whether those are floats: they give the Jacobian, which is only a guide
    double* gains  # each row's count over its slope
    double* claimed  # Σ c·p
    double* slack
    double* step  # relative to the totals
    double* spare
    double* cosines
    double* sines
    double* projected
    double* basis  # (size + 1, size)
    double* triangle  # (size, size), by columns
    double* partial  # (PARTS, 3, size): each part's sum, and its scratch space
    double length  # the share of the last step that was taken
    int team  # of threads that share the parts

# One pass over a system's rows: for their shares, or with a `change` of the totals, for its effect.
cdef struct Pass:
    const System* system
    const double* change  # in the precision of the shares
    Py_ssize_t parts
    double tol
    bint leave_out


cdef inline void add_multiple(
    double* out, double factor, const double* x, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(size):
        out[k] += factor * x[k]


cdef inline void add_shares(
    System s, Pass work, real* shares, Py_ssize_t first, Py_ssize_t stop, double* out
) noexcept nogil:
    cdef Py_ssize_t t, k
    cdef double* p = out + 2 * s.size
    cdef real* kept
    cdef const double* row
    cdef Sums sums
    for t in range(first, stop):
        row, kept = s.likelihood + t * s.width, shares + t * s.size
        if t >= s.rows or s.counts[t] == 0:
            s.gains[t] = 0
            for k in range(s.size if s.shares else 0):
                kept[k] = 0
            continue
        if work.leave_out:
            sums = left_out_shares(row, s.totals, s.size, work.tol, p)
        else:
            sums = predictive_shares(row, s.totals, s.size, p)
        s.gains[t] = s.counts[t] / (sums.total * sums.slope)
        add_multiple(out, s.counts[t] / sums.total, p, s.size)
        for k in range(s.size if s.shares else 0):
            kept[k] = p[k] if real is double or p[k] > 1e-18 else 0  # underflow can be slow


cdef inline void add_effects(
    System s, Pass work, real* shares, Py_ssize_t first, Py_ssize_t stop, double* out
) noexcept nogil:
    cdef Py_ssize_t t, i, k, size = s.size
    cdef real[GROUP] factors
    cdef real own = work.leave_out, one = 1, total
    cdef real* sums = <real*>(out + size)
    cdef const real* p
    memset(sums, 0, size * sizeof(real))
    for t in range(first // GROUP, stop // GROUP):
        p = shares + GROUP * t * size
        if real is float:
            dots(p, <const float*>work.change, size, factors)
        else:
            four_dots(p, work.change, size, factors)
            four_dots(p + 4 * size, work.change, size, factors + 4)
        for i in range(GROUP):
            factors[i] *= s.gains[GROUP * t + i]
        for k in range(size):
            total = sums[k]
            for i in range(GROUP):
                total += factors[i] * (p[i * size + k] * (one - own * p[i * size + k]))
            sums[k] = total
        if (t + 1) % RUN == 0 or t + 1 == stop // GROUP:
            for k in range(size):
                out[k] += sums[k]
                sums[k] = 0


cdef void part_task "part_task"(void* data, Py_ssize_t part, int _thread) noexcept nogil:
    cdef Pass work = (<Pass*>data)[0]
    cdef System s = work.system[0]
    cdef Py_ssize_t k, groups = (s.rows + GROUP - 1) // GROUP
    cdef Py_ssize_t first = part * groups // work.parts * GROUP
    cdef Py_ssize_t stop = (part + 1) * groups // work.parts * GROUP
    cdef double* out = s.partial + 3 * part * s.size
    for k in range(s.size):
        out[k] = 0
    if work.change and s.single:
        add_effects(s, work, <float*>s.shares, first, stop, out)
    elif work.change:
        add_effects(s, work, s.shares, first, stop, out)
    elif s.single:
        add_shares(s, work, <float*>s.shares, first, stop, out)
    else:
        add_shares(s, work, s.shares, first, stop, out)


cdef inline void sum_rows(
    System* s, const double* change, bint leave_out, double tol, double* out
) noexcept nogil:
    cdef Pass work = Pass(s, change, PARTS if s.rows >= LONG else 1, tol, leave_out)
    cdef Py_ssize_t part, k
    cdef int team = s.team if s.rows >= 2 * LONG or not change else 1
    run_slab(part_task_vectorised, &work, 0, work.parts, PARTS // team, team)
    for k in range(s.size):
        out[k] = 0
    for part in range(work.parts):
        add_multiple(out, 1, s.partial + 3 * part * s.size, s.size)


cdef inline void sweep(System* s, double boost, bint leave_out) noexcept nogil:
    """One step of the plain fixed-point iteration, which is slow but keeps the totals positive."""
    cdef Py_ssize_t k
    sum_rows(s, NULL, leave_out, 1e-3 * s.tol, s.claimed)
    for k in range(s.used):
        s.totals[k] = boost * s.masses[k] + s.totals[k] * s.claimed[k]
        s.slack[k] = boost * s.masses[k] / s.totals[k]


cdef inline void apply_jacobian(System* s, const double* x, double* out) noexcept nogil:
    """To relative changes of the totals, with each equation divided by its slack."""
    cdef Py_ssize_t k, size = s.size
    for k in range(size if s.single else 0):
        (<float*>s.spare)[k] = s.totals[k] * x[k] if fabs(s.totals[k] * x[k]) > 1e-15 else 0
    for k in range(0 if s.single else size):
        s.spare[k] = s.totals[k] * x[k]
    sum_rows(s, s.spare, s.leave_out, 0, out)
    for k in range(size):
        out[k] = x[k] + out[k] / s.slack[k] if k < s.used else 0


cdef inline double newton_step(System* s, double boost, double allowed) noexcept nogil:
    """By GMRES, since the Jacobian is the identity plus a matrix of low numerical rank.

    Returns the norm of what it leaves of the residual.
    """
    cdef Py_ssize_t size = s.size, i, j = 0, k
    cdef double* vector = s.basis
    cdef double* column
    cdef double norm, radius, overlap
    for k in range(size):
        vector[k] = s.step[k] = 0
    for k in range(s.used):
        vector[k] = (boost * s.masses[k] / s.totals[k] + (s.claimed[k] - 1)) / s.slack[k]
    s.projected[0] = norm = sqrt(dot(vector, vector, size))
    allowed = min(allowed, 0.1 * norm)
    while j < s.used and fabs(s.projected[j]) > allowed and norm > 0:
        for k in range(size):
            vector[k] /= norm
        apply_jacobian(s, vector, vector + size)
        vector, column = vector + size, s.triangle + j * size
        for i in range(j + 1):
            column[i] = dot(vector, s.basis + i * size, size)
            add_multiple(vector, -column[i], s.basis + i * size, size)
        norm = sqrt(dot(vector, vector, size))
        for i in range(j):
            overlap = s.cosines[i] * column[i] + s.sines[i] * column[i + 1]
            column[i + 1] = s.cosines[i] * column[i + 1] - s.sines[i] * column[i]
            column[i] = overlap
        radius = hypot(column[j], norm)
        s.cosines[j], s.sines[j], column[j] = column[j] / radius, norm / radius, radius
        s.projected[j + 1] = -s.sines[j] * s.projected[j]
        s.projected[j] *= s.cosines[j]
        j += 1
    for i in range(j - 1, -1, -1):
        overlap = s.projected[i] / s.triangle[i * size + i]
        add_multiple(s.projected, -overlap, s.triangle + i * size, i)
        add_multiple(s.step, overlap, s.basis + i * size, size)
    return fabs(s.projected[j])


cdef inline double start(System* s) noexcept nogil:
    """Totals near those under a prior that is worth a share of the readings. Returns its boost."""
    cdef double readings = 0, mass = 0
    cdef Py_ssize_t k
    for k in range(s.rows):
        readings += s.counts[k]
    for k in range(s.size):
        s.totals[k], s.slack[k] = s.masses[k], 1
        mass += s.masses[k]
    cdef double boost = max(1.0, readings / 20 / mass)
    for _ in range(4):
        sweep(s, boost, False)
    return boost


cdef inline double take_step(System* s, double boost, double most_fall) noexcept nogil:
    """Moves the totals and the slack, and keeps both positive.

    Returns the greatest relative change that the step asked for, or inf if it is not a number.
    """
    cdef double largest = 0, fall = most_fall, change
    cdef Py_ssize_t k
    if not dot(s.step, s.step, s.size) < INFINITY:
        return INFINITY
    for k in range(s.used):
        change = boost * s.masses[k] / (s.totals[k] * s.slack[k]) - 1 - s.step[k]
        s.slack[k] *= 1 + max(change, -most_fall)
        largest, fall = max(largest, max(fabs(s.step[k]), fabs(change))), max(fall, -s.step[k])
    s.length = most_fall / fall
    for k in range(s.used):
        s.totals[k] *= 1 + s.length * s.step[k]
    return largest


cdef inline bint follow_path(System* s, double tol, bint cautious) noexcept nogil:
    """Newton's method. If `cautious`, it takes short steps, with plain sweeps between them."""
    cdef double boost = start(s), largest = 1, loose, left
    cdef Py_ssize_t _step
    for _step in range(1000 if cautious else 80):
        if cautious:
            sweep(s, boost, s.leave_out)
        loose = 0 if cautious else 1 if boost > 1 else min(0.1 * largest * largest, 0.3)
        sum_rows(s, NULL, s.leave_out, 1e-2 * max(tol, 0.1 * loose), s.claimed)
        left = newton_step(s, boost, max(loose, 0.3 * tol))
        largest = take_step(s, boost, 0.5 if cautious else 0.95)
        if largest == INFINITY:
            break
        if boost == 1 and largest * largest <= tol and left <= tol:
            return True
        if largest < 0.3 if cautious else s.length > 0.5:
            boost = max(1.0, boost / (2 if cautious else 10))
    return False


cdef inline bint from_rough(System exact, System* rough) noexcept nogil:
    """Solves for a few rough rows, and goes on with their Jacobian and the exact residual."""
    cdef double largest = 1, earlier, left
    cdef Py_ssize_t _step
    exact.shares = NULL
    if not follow_path(rough, 1, False):
        return False
    for _step in range(50):
        sum_rows(&exact, NULL, exact.leave_out, 1e-2 * exact.tol, exact.claimed)
        sum_rows(rough, NULL, exact.leave_out, 1e-3, exact.spare)
        left = newton_step(rough, 1, max(min(0.03 * largest * largest, 0.03), 0.3 * exact.tol))
        earlier, largest = largest, take_step(rough, 1, 0.95)
        if largest == INFINITY:
            break
        # The errors fall geometrically.
        if largest * max(largest, max(largest / earlier, 0.03)) <= exact.tol and left <= exact.tol:
            return True
    return False


cdef inline bint iterate(System* s) noexcept nogil:
    """Plain sweeps, which need no linear algebra, until every equation holds to tol."""
    cdef double worst
    cdef Py_ssize_t k, _sweep
    start(s)
    for _sweep in range(1000 + <Py_ssize_t>(1e10 / (s.rows * s.size + 1000))):
        for k in range(s.used):
            s.step[k] = s.totals[k]
        sweep(s, 1, s.leave_out)
        worst = 0
        for k in range(s.used):
            worst = max(worst, fabs(s.totals[k] - s.step[k]) / (s.masses[k] + 1e-9 * s.step[k]))
        if not dot(s.totals, s.totals, s.size) < INFINITY:
            return False
        if worst <= s.tol:
            return True
    return False


cdef void solve_task "solve_task"(void* data, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef System s
    s.rows, s.width, s.tol, s.leave_out = job.rows, job.width, job.tol, job.leave_out
    s.likelihood, s.counts = job.likelihood + index * s.rows * s.width, job.counts + index * s.rows
    s.masses, s.totals = job.masses + index * s.width, job.totals + index * s.width
    s.used = s.width
    while s.masses[s.used - 1] <= FAINT * s.leave_out:
        s.used -= 1
        s.totals[s.used] = s.masses[s.used]
    s.size = (s.used + LANES - 1) // LANES * LANES
    s.claimed = aligned(job.scratch + thread * job.room)
    s.slack, s.step, s.spare = s.claimed + s.size, s.claimed + 2 * s.size, s.claimed + 3 * s.size
    s.cosines, s.sines, s.projected = s.spare + s.size, s.spare + 2 * s.size, s.spare + 3 * s.size
    s.partial, s.team = s.claimed + 8 * s.size, job.team
    s.basis = s.claimed + (VECTORS - 1) * s.size
    s.triangle = s.basis + (s.size + 1) * s.size
    s.shares, s.single = s.triangle + s.size * s.size, s.leave_out and job.first_attempt == 0
    s.gains = s.shares + ((job.rough_rows or s.rows) + GROUP) * s.size
    cdef System rough = s
    rough.rows, s.rows = job.rough_rows, s.rows - job.rough_rows
    s.likelihood, s.counts = s.likelihood + rough.rows * s.width, s.counts + rough.rows
    cdef int attempt = job.first_attempt
    if rough.rows:
        attempt = 0 if from_rough(s, &rough) else UNSOLVED
    while attempt < 2 and not rough.rows and not follow_path(&s, s.tol, attempt == 1):
        attempt, s.single = attempt + 1, False
    if attempt == 2 and not iterate(&s):
        attempt = UNSOLVED
    job.attempts[index] = attempt


cdef void scale_task "scale_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef double* row = job.likelihood + index * job.width
    cdef double top = -INFINITY
    cdef Py_ssize_t k
    for k in range(job.width):
        top = max(top, row[k])
    for k in range(job.width):
        row[k] = vector_exp(max(row[k] - top, -200.0))


cdef void share_task "share_task"(void* data, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef double* row = job.likelihood + index * job.width
    cdef double* out = job.scratch + thread * job.room
    cdef const double* totals = job.masses + index // job.rows * job.width
    cdef Py_ssize_t k
    responsibilities(row, totals, job.width, job.fitted[index], out, out + job.width)
    for k in range(job.width):
        row[k] = out[k]


def exponentiate(double[:, :, ::1] log_likelihood):
    """Turns each row into positive likelihoods, of which the greatest is 1."""
    cdef Job job
    cdef Py_ssize_t rows = log_likelihood.shape[0] * log_likelihood.shape[1]
    job.likelihood, job.width = &log_likelihood[0, 0, 0], log_likelihood.shape[2]
    run(scale_task_vectorised, &job, rows, 2.0 * rows * job.width)


def share(double[:, :, ::1] likelihood, const double[:, ::1] totals, const uint8_t[:, ::1] fitted):
    """Turns likelihoods, (U, R, K), into responsibilities. The totals include the `fitted` rows."""
    cdef Job job
    job.rows, job.width = likelihood.shape[1], likelihood.shape[2]
    job.likelihood, job.masses, job.fitted = &likelihood[0, 0, 0], &totals[0, 0], &fitted[0, 0]
    cdef double cost = 2.0 * likelihood.shape[0] * job.rows * job.width
    cdef int team = team_size(cost)
    job.room = 2 * job.width + LANES
    cdef double[::1] scratch = np.empty(team * job.room)
    job.scratch = &scratch[0]
    run(share_task_vectorised, &job, likelihood.shape[0] * job.rows, cost, team)


def solve(
    const double[:, :, ::1] likelihood,
    const double[:, ::1] counts,
    const double[:, ::1] masses,
    double tol,
    bint leave_out,
    Py_ssize_t rough_rows=0,
    int first_attempt=0,
):
    """Each sequence's totals, (U, K), to a relative tol; and which attempt found them.

    Any first `rough_rows` are a coarser version of the others. They save time, but allow only one
    attempt.

    Components of mass 0 come last. So do those of a `FAINT` mass, which get no readings: the exact
    average would give them next to none, but these equations could. Without `leave_out`, the totals
    are in proportion to the weights w that maximise the log-likelihood plus Σ mass·ln w.
    """
    cdef Job job
    cdef Py_ssize_t sets = likelihood.shape[0]
    job.rows, job.width = likelihood.shape[1], likelihood.shape[2]
    if job.width % LANES:
        raise ValueError(f"the components must come in groups of {LANES}")
    job.rough_rows = rough_rows
    job.tol, job.leave_out, job.first_attempt = tol, leave_out, first_attempt
    job.likelihood, job.counts = <double*>&likelihood[0, 0, 0], &counts[0, 0]
    cdef double cost = 30.0 * sets * (job.rows + 10) * job.width
    cdef int team = team_size(cost)
    job.team = min(team, PARTS) if sets == 1 else 1
    team = min(team, sets)
    job.room = (VECTORS + 2 * job.width + (rough_rows or job.rows) + GROUP) * job.width
    job.room += job.rows + 2 * LANES
    totals, attempts = np.zeros((sets, job.width)), np.empty(sets, np.uint8)
    cdef double[::1] scratch = np.empty(team * job.room)
    cdef double[:, ::1] totals_view = totals
    cdef uint8_t[::1] attempts_view = attempts
    job.masses, job.scratch = &masses[0, 0], &scratch[0]
    job.totals, job.attempts = &totals_view[0, 0], &attempts_view[0]
    run(solve_task_vectorised, &job, sets, cost, team)
    return totals, attempts
