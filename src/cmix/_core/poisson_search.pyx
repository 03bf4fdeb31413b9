"""The certified posterior of two Poisson means that lie on lattices with geometric priors.

With S counts in T positions, the member at step i of the inner lattice and row j of the outer
has log weight g(μ) − κj, where g(μ) = S ln μ − (T + a)μ is concave. The inner lattice is the one
whose prior costs less per unit of mean, namely a, so that κ ≥ 0. Concavity bounds what each row
drops on either side, and all rows past the last.
"""

from libc.math cimport INFINITY, M_PI, exp, fabs, floor, log, log1p, sqrt

from cmix._core.buffers cimport doubles_of, memory_of
from cmix._core.parallel cimport run
from cmix._core.vector_math cimport vector_exp

import numpy as np


cdef extern from *:
    "CMIX_VECTORISE(search_task)"
    void search_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef struct Lattice:  # the values first + n·step, of log prior log_first + n·log_ratio
    double first, step, log_first, log_ratio

cdef struct Curve:
    double total, rate, mode  # S, T + a, and where g peaks

cdef struct Side:  # of a row: the steps first, first + direction, … away from the mode
    Curve g
    Py_ssize_t row
    double first, direction, offset, log_allowance

cdef struct Job:
    Lattice inner, outer
    double tol
    const double* sizes
    const double* means
    double* out
    double* found
    double* dropped
    Py_ssize_t batch, capacity, limit

cdef enum:
    INNER, OUTER, WEIGHT, LOG_PRIOR  # the planes of `out`


cdef inline bint is_near(const Curve* g, double mean) noexcept nogil:
    return fabs(mean - g.mode) < 0.2 * g.mode


cdef inline double near_height(const Curve* g, double mean) noexcept nogil:
    cdef double v = (mean - g.mode) / (mean + g.mode), w = v * v
    cdef double rest = 1. / 11 + w * (1. / 13 + w * (1. / 15 + w * (1. / 17)))  # of atanh's series
    rest = 1. / 3 + w * (1. / 5 + w * (1. / 7 + w * (1. / 9 + w * rest)))
    return 2 * g.total * v * w * rest - g.rate * (mean - g.mode) * v


cdef inline double height(const Curve* g, double mean) noexcept nogil:
    """g(mean) − g(mode), without cancellation."""
    if g.total == 0:
        return -g.rate * mean
    if is_near(g, mean):
        return near_height(g, mean)
    cdef double u = (mean - g.mode) / g.mode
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


cdef inline double tail_of(const Job* job, const Side* side, Py_ssize_t n) noexcept nogil:
    """A bound on the weight of a side's members after the first n; inf if the next is heavy."""
    cdef double step = side.first + side.direction * n
    if step < 0:
        return 0
    cdef double mean = mean_at(job, step, side.row), weight = height(&side.g, mean) + side.offset
    if weight >= side.log_allowance:
        return INFINITY
    weight = exp(weight)
    if not weight:
        return 0
    return weight * series(-side.direction * slope(&side.g, mean) * job.inner.step)


cdef inline void list_members(
    const Job* shared, const Side* side, int n, double* out
) noexcept nogil:
    """A side's first n members, with the logs of their weights."""
    cdef Job job = shared[0]
    cdef Curve g = side.g
    cdef Py_ssize_t plane = job.batch * job.capacity
    cdef double first = side.first, direction = side.direction, offset = side.offset
    cdef double outer = outer_at(&job, side.row)
    cdef double log_prior = (
        job.inner.log_first + job.outer.log_first + side.row * job.outer.log_ratio
    )
    cdef int k
    for k in range(n):
        out[INNER * plane + k] = (first + direction * k + 1) * job.inner.step
        out[OUTER * plane + k] = outer
        out[LOG_PRIOR * plane + k] = log_prior + (first + direction * k) * job.inner.log_ratio
    if is_near(&g, out[0] + outer) and is_near(&g, out[n - 1] + outer):
        for k in range(n):
            out[WEIGHT * plane + k] = near_height(&g, out[k] + outer) + offset
    else:
        for k in range(n):
            out[WEIGHT * plane + k] = height(&g, out[k] + outer) + offset


cdef void search_task "search_task"(void* data, Py_ssize_t b, int _thread) noexcept nogil:
    cdef const Job* job = <Job*>data
    cdef double cost = -job.inner.log_ratio / job.inner.step
    cdef double kappa = max(0.0, -job.outer.log_ratio - cost * job.outer.step)
    cdef Side side
    side.g = Curve(job.sizes[b] * job.means[b], job.sizes[b] + cost, 0)
    side.g.mode = side.g.total / side.g.rate
    cdef double best, dropped, kept = 0, tail, longer
    cdef Py_ssize_t rows = count_rows(job, &side.g, kappa, &best, &dropped), found = 0, row, k, n
    cdef Py_ssize_t plane = job.batch * job.capacity
    cdef double* out = job.out + b * job.capacity
    cdef double allowance = job.tol / (4 * rows)
    cdef Py_ssize_t[2] lengths = [0, 0]
    cdef int below
    side.log_allowance = log(allowance)
    job.found[b] = job.limit + 1
    if rows < 0 or side.g.mode > 1e15 * job.inner.step:
        return
    for row in range(rows):
        side.row, side.offset = row, -kappa * row - best
        for below in range(2):
            side.first, side.direction = first_past_mode(job, &side.g, row) - below, 1 - 2 * below
            n = lengths[below]  # the last row's is about right
            tail = tail_of(job, &side, n)
            while n and tail < allowance:
                longer = tail_of(job, &side, n - 1)
                if longer >= allowance:
                    break
                n, tail = n - 1, longer
            while tail >= allowance and found + n <= job.limit:
                n += 1
                tail = tail_of(job, &side, n)
            if found + n > job.limit:
                return
            if n and found + n <= job.capacity:
                list_members(job, &side, <int>n, out + found)
            lengths[below], found, dropped = n, found + n, dropped + tail
    job.found[b] = found
    if found > job.capacity:
        return
    cdef double* weights = out + WEIGHT * plane
    for k in range(found):
        weights[k] = vector_exp(weights[k])
    for k in range(found):
        kept += weights[k]
    for k in range(found):
        weights[k] *= 1 / kept
    job.dropped[b] = 1.01 * dropped / kept  # padded for rounding
    for k in range(found, job.capacity):
        out[INNER * plane + k], out[OUTER * plane + k] = out[INNER * plane], out[OUTER * plane]
        out[WEIGHT * plane + k], out[LOG_PRIOR * plane + k] = 0, -INFINITY


def search(sizes, means, tuple inner, tuple outer, double tol, Py_ssize_t limit):
    """The most members that a sequence needs, K; then the members, and the masses dropped, (B,).

    The members are (4, B, K): inner and outer values, weights and log priors. They are None if
    K passes `limit`, and may be if B·K does.

    `sizes` and `means` are (B, 1). A lattice is (first, step, log_first, log_ratio); the inner
    starts at its step, and an outer step of 0 is one known value.
    """
    cdef Job job
    job.inner = Lattice(inner[0], inner[1], inner[2], inner[3])
    job.outer = Lattice(outer[0], outer[1], outer[2], outer[3])
    job.sizes, job.means = doubles_of(sizes, 2).data, doubles_of(means, 2).data
    job.batch, job.limit, job.tol = len(sizes), limit, tol
    # A guess: some hundred rows, each about 16 standard errors of the mean long.
    cdef double per_row = 16 * sqrt((job.means[0] + 1) / (job.sizes[0] + 1)) / job.inner.step + 2
    cdef double guess = min(3 * job.means[0] / job.inner.step + 20, 270.0) * per_row
    cdef Py_ssize_t needed = <Py_ssize_t>min(guess, 2.0 ** 18 / job.batch + 64), b
    cdef double members = max(min(10 * job.means[0] / job.inner.step + 50, 1e5), needed / 8.0)
    report = np.empty(2 * job.batch)
    job.dropped = <double*>memory_of(report)
    job.found = job.dropped + job.batch
    while True:
        out = np.empty((4, job.batch, needed))
        job.out, job.capacity, needed = <double*>memory_of(out), needed, 0
        run(search_task_vectorised, &job, job.batch, 10 * job.batch * members)
        for b in range(job.batch):
            needed = max(needed, <Py_ssize_t>job.found[b])
        if needed <= job.capacity:
            out = out[:, :, :needed]
            return needed, out if job.batch == 1 else out.copy(), report[:job.batch]
        if job.batch * needed > limit:
            return needed, None, None
