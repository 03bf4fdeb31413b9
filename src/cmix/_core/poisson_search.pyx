"""The certified posterior of two Poisson means that lie on lattices with geometric priors.

With S counts in T positions, the member at step i of the inner lattice and row j of the outer
has log weight g(μ) − κj, where g(μ) = S ln μ − (T + a)μ is concave. The inner lattice is the one
whose prior costs less per unit of mean, namely a, so that κ ≥ 0. Concavity bounds what each row
drops on either side, and all rows past the last.
"""

from libc.math cimport INFINITY, M_PI, exp, fabs, floor, log, log1p, sqrt

from cmix._core.parallel cimport run
from cmix._core.vector_math cimport vector_exp


cdef extern from *:
    "CMIX_VECTORISE(search_task)"
    void search_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef struct Lattice:  # the values first + n·step, of log prior log_first + n·log_ratio
    double first, step, log_first, log_ratio

cdef struct Curve:
    double total, rate, mode  # S, T + a, and where g peaks

cdef struct Job:
    Lattice inner, outer
    double tol
    const double* sizes
    const double* means
    double* out
    double* report
    Py_ssize_t batch, capacity, limit

cdef enum:
    INNER, OUTER, WEIGHT, LOG_PRIOR  # the planes of `out`


cdef inline double height(const Curve* g, double mean) noexcept nogil:
    """g(mean) − g(mode), without cancellation."""
    if g.total == 0:
        return -g.rate * mean
    cdef double u = (mean - g.mode) / g.mode, v = u / (2 + u), w = v * v
    if fabs(u) < 0.01:
        return g.total * (2 * v * w * (1. / 3 + w * (1. / 5 + w / 7)) - u * v)
    return g.total * ((log1p(u) if u > -0.5 else log(mean / g.mode)) - u)


cdef inline double slope(const Curve* g, double mean) noexcept nogil:
    return g.rate * (g.mode - mean) / mean


cdef inline double series(double decay) noexcept nogil:
    """An upper bound on 1 + e^−decay + e^−2·decay + …"""
    return 1 + 1 / decay if decay > 0 else INFINITY


cdef inline double outer_at(const Job* job, Py_ssize_t row) noexcept nogil:
    return (row + 1) * job.outer.step if job.outer.step else job.outer.first


cdef inline double mean_at(const Job* job, double step, Py_ssize_t row) noexcept nogil:
    return (step + 1) * job.inner.step + outer_at(job, row)


cdef inline double first_past_mode(const Job* job, const Curve* g, Py_ssize_t row) noexcept nogil:
    return max(0.0, floor((g.mode - mean_at(job, 0, row)) / job.inner.step) + 1)


cdef Py_ssize_t count_rows(
    const Job* job, const Curve* g, double kappa, double* best, double* rest
) noexcept nogil:
    """How many rows matter, the best log weight in them, and a bound on the later rows' sum."""
    # A unimodal sum is at most its peak plus its integral, which Stirling's formula bounds.
    cdef double any_row = 1 + (1.09 * sqrt(2 * M_PI * g.total) + 1) / (job.inner.step * g.rate)
    cdef double log_all_rows = log(any_row * series(kappa)), negligible = log(job.tol / 4)
    cdef double step, start, fall, peak, log_rest
    cdef Py_ssize_t row
    best[0], rest[0] = -INFINITY, 0
    for row in range(4 * job.limit):
        step, start = first_past_mode(job, g, row), mean_at(job, 0, row)
        peak = height(g, mean_at(job, step, row))
        log_rest = log_all_rows
        if step > 0:
            peak = max(peak, height(g, mean_at(job, step - 1, row)))
        elif peak - kappa * row < best[0] + negligible:
            fall = -slope(g, start)
            log_rest = min(log_rest, peak + log(
                series(fall * job.inner.step) * series(fall * job.outer.step + kappa)
            ))
        if log_rest - kappa * row < best[0] + negligible:
            rest[0] = exp(log_rest - kappa * row - best[0])
            return row
        best[0] = max(best[0], peak - kappa * row)
        if job.outer.step == 0:
            return 1
    return -1


cdef void search_task "search_task"(void* data, Py_ssize_t b, int _thread) noexcept nogil:
    cdef const Job* job = <Job*>data
    cdef double cost = -job.inner.log_ratio / job.inner.step
    cdef double kappa = max(0.0, -job.outer.log_ratio - cost * job.outer.step)
    cdef Curve g = Curve(job.sizes[b] * job.means[b], job.sizes[b] + cost, 0)
    g.mode = g.total / g.rate
    cdef double best, dropped, kept = 0, step, mean, weight, tail
    cdef Py_ssize_t rows = count_rows(job, &g, kappa, &best, &dropped), found = 0, row, k
    cdef Py_ssize_t plane = job.batch * job.capacity
    cdef double* out = job.out + b * job.capacity
    cdef double allowance = job.tol / (4 * rows), log_allowance = log(allowance)
    cdef int side, direction
    job.report[b] = job.limit + 1
    if rows < 0 or g.mode > 1e15 * job.inner.step:
        return
    for row in range(rows):
        for side in range(2):
            step, direction = first_past_mode(job, &g, row) - side, 1 - 2 * side
            while step >= 0:
                mean = mean_at(job, step, row)
                weight = height(&g, mean) - kappa * row - best  # a log, until all are found
                if weight < log_allowance:
                    tail = exp(weight) * series(-direction * slope(&g, mean) * job.inner.step)
                    if not tail >= allowance:
                        dropped += tail if tail > 0 else 0
                        break
                if found < job.capacity:
                    out[INNER * plane + found] = (step + 1) * job.inner.step
                    out[OUTER * plane + found] = outer_at(job, row)
                    out[WEIGHT * plane + found] = weight
                    out[LOG_PRIOR * plane + found] = (
                        job.inner.log_first + step * job.inner.log_ratio
                        + job.outer.log_first + row * job.outer.log_ratio
                    )
                elif found > job.limit:
                    return
                found += 1
                step += direction
    job.report[b] = found
    if found > job.capacity:
        return
    cdef double* weights = out + WEIGHT * plane
    for k in range(found):
        weights[k] = vector_exp(weights[k])
    for k in range(found):
        kept += weights[k]
    for k in range(found):
        weights[k] *= 1 / kept
    job.report[job.batch + b] = 1.01 * dropped / kept  # padded for rounding
    for k in range(found, job.capacity):
        out[INNER * plane + k], out[OUTER * plane + k] = out[INNER * plane], out[OUTER * plane]
        out[WEIGHT * plane + k], out[LOG_PRIOR * plane + k] = 0, -INFINITY


def search(
    const double[:, ::1] sizes, const double[:, ::1] means, tuple inner, tuple outer, double tol,
    Py_ssize_t limit, double[:, :, ::1] out, double[:, ::1] report,
):
    """Finds each sequence's members, and returns the greatest number that one needs.

    `sizes` and `means` are (B, 1). A lattice is (first, step, log_first, log_ratio); the inner
    starts at its step, and an outer step of 0 is one known value. `out` (4, B, capacity) takes
    the inner and outer values, the weights and the log priors, and is valid only if the capacity
    sufficed. `report` (2, B) takes the numbers of members and the bounds on the dropped mass.
    """
    cdef Job job
    job.inner = Lattice(inner[0], inner[1], inner[2], inner[3])
    job.outer = Lattice(outer[0], outer[1], outer[2], outer[3])
    job.sizes, job.means = &sizes[0, 0], &means[0, 0]
    job.out, job.report = &out[0, 0, 0], &report[0, 0]
    job.batch, job.capacity, job.limit, job.tol = out.shape[1], out.shape[2], limit, tol
    cdef double members = min(10 * job.means[0] / job.inner.step + 50, 1e5)
    members = max(members, <double>job.capacity / 8)
    run(search_task_vectorised, &job, job.batch, 15 * job.batch * members)
    cdef double most = 0
    cdef Py_ssize_t b
    for b in range(job.batch):
        most = max(most, job.report[b])
    return <Py_ssize_t>most
