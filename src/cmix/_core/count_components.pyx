"""Gamma components behind Poisson counts, and beta ones behind binomial counts, row by row.

Likelihoods are sums of deviances, as in saddle_point.pxd, less all that no component changes.
Counts need not be whole.
"""

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport uint8_t

from cmix._core.component_rows cimport (
    LIKELIHOODS, MEAN, NULL_PROBABILITY, STRIP, Statistic, Table, entry, number, table_of,
)
from cmix._core.parallel cimport run, team_size
from cmix._core.responsibilities cimport LANES, aligned, dot, responsibilities
from cmix._core.saddle_point cimport Fraction, deviance, ratio_of, rising_start, stirling_error
from cmix._core.vector_math cimport vector_exp

import numpy as np


cdef extern from *:
    "CMIX_VECTORISE(counts_task)"
    void counts_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    VECTORS = 12

cdef struct Job:
    Table y, amount, fitted
    const double* first
    const double* second
    const double* totals
    double* out
    double* scratch
    Py_ssize_t rows, size, strips
    bint binomial
    Statistic statistic

# A likelihood is √ratio · exp(log).
cdef struct Row:
    Py_ssize_t size
    double* logs
    double* ratios
    double* means
    double* gaps  # the count, less the amount times X's mean
    double* spare


cdef inline double fall(double count, double mean, double gap) noexcept nogil:
    return deviance(count, mean, gap, ratio_of(count, mean, gap))


cdef inline void add_rising(
    Row row, const double* shapes, const double* errors, double count, bint divide
) noexcept nogil:
    """The part of Γ(shape + count) / Γ(shape) that no deviance holds, given Stirling's errors."""
    cdef Fraction error
    cdef double sign = -1 if divide else 1, end
    cdef Py_ssize_t k
    if count < 0.5:
        return
    for k in range(row.size):
        error = stirling_error(shapes[k] + count)
        row.logs[k] += sign * (error.above / error.below - errors[k])
    for k in range(row.size):
        end = shapes[k] + count
        row.ratios[k] *= (end if divide else shapes[k]) / (shapes[k] if divide else end)


cdef inline void add_falls(
    Row row, double count, double amount, const double* shapes, const double* shares, double sign
) noexcept nogil:
    """The deviances of the count from amount · share, and of each shape from `spare`."""
    cdef Py_ssize_t k
    for k in range(row.size):
        row.logs[k] -= fall(count, amount * shares[k], sign * row.gaps[k])
    for k in range(row.size):
        row.logs[k] -= fall(shapes[k], row.spare[k], -sign * row.gaps[k])


cdef inline void fill_poisson(
    Row row, const double* shapes, const double* means, const double* errors, double y,
    double exposure,
) noexcept nogil:
    cdef double kept
    cdef Py_ssize_t k
    for k in range(row.size):
        kept = 1 / (shapes[k] + means[k] * exposure)
        row.means[k] = means[k] * ((shapes[k] + y) * kept)
        kept *= shapes[k]
        row.spare[k], row.gaps[k] = (shapes[k] + y) * kept, (y - means[k] * exposure) * kept
    add_falls(row, y, exposure, shapes, row.means, 1)
    add_rising(row, shapes, errors, y, False)


cdef inline void fill_binomial(
    Row row, const double* a, const double* b, const double* sums, const double* errors, double y,
    double trials, double* rest,
) noexcept nogil:
    cdef double misses = trials - y, inverse
    cdef Py_ssize_t k
    for k in range(row.size):
        inverse = 1 / (sums[k] + trials)
        row.means[k], rest[k] = (a[k] + y) * inverse, (b[k] + misses) * inverse
    for k in range(row.size):
        row.gaps[k] = (y * b[k] - misses * a[k]) / (sums[k] + trials)
        row.spare[k] = sums[k] * row.means[k]
    add_falls(row, y, trials, a, row.means, 1)
    for k in range(row.size):
        row.spare[k] = sums[k] * rest[k]
    add_falls(row, misses, trials, b, rest, -1)
    add_rising(row, a, errors, y, False)
    add_rising(row, b, errors + row.size, misses, False)
    add_rising(row, sums, errors + 2 * row.size, trials, True)


cdef inline void exponentiate(Row row, double* out) noexcept nogil:
    cdef double top = -INFINITY
    cdef Py_ssize_t k
    for k in range(row.size):
        top = max(top, row.logs[k])
    for k in range(row.size):
        out[k] = vector_exp(max(row.logs[k] - top, -300.0)) * sqrt(row.ratios[k]) + 1e-100


cdef void counts_task "counts_task"(void* data, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t u = index // job.strips, start = index % job.strips * STRIP, size = job.size
    cdef const double* first = job.first + u * size
    cdef const double* second = job.second + u * size
    cdef double* sums = aligned(job.scratch + thread * (VECTORS * size + LANES))
    cdef double* errors = sums + size
    cdef double* weights = sums + 4 * size
    cdef double* rest = sums + 5 * size
    cdef double* likelihood = sums + 6 * size
    cdef Row row = Row(
        size, sums + 7 * size, sums + 8 * size, sums + 9 * size, sums + 10 * size, sums + 11 * size
    )
    cdef double y, amount, mean, unit, variance
    cdef double* out
    cdef Py_ssize_t t, k
    for k in range(size):
        errors[k], sums[k] = rising_start(first[k]), first[k] + second[k]
    for k in range(size if job.binomial else 0):
        errors[size + k], errors[2 * size + k] = rising_start(second[k]), rising_start(sums[k])
    for t in range(start, min(start + STRIP, job.rows)):
        y, amount, out = number(job.y, u, t), number(job.amount, u, t), job.out + u * job.rows + t
        for k in range(size):
            row.logs[k], row.ratios[k] = 0, 1
        if job.binomial:
            fill_binomial(row, first, second, sums, errors, y, amount, rest)
        else:
            fill_poisson(row, first, second, errors, y, amount)
        if job.statistic == LIKELIHOODS:
            exponentiate(row, job.out + (u * job.rows + t) * size)
            continue
        exponentiate(row, likelihood)
        responsibilities(
            likelihood, job.totals + u * size, size, entry(job.fitted, u, t)[0], weights, row.spare
        )
        mean = dot(weights, row.means, size)
        if job.statistic == NULL_PROBABILITY:
            out[0] = min(weights[0], 1.0)
        elif job.statistic == MEAN:
            out[0] = min(mean, 1.0) if job.binomial else mean
        else:
            unit = 1 / mean  # since squares of rates may be out of range
            for k in range(size):
                if job.binomial:
                    variance = rest[k] * unit / (sums[k] + amount + 1)
                else:
                    variance = row.means[k] * unit / (first[k] + y)
                row.spare[k] = variance * (row.means[k] * unit) + ((row.means[k] - mean) * unit)**2
            out[0] = mean * sqrt(dot(weights, row.spare, size))


def evaluate(
    int statistic,
    bint binomial,
    const double[:, ::1] first,
    const double[:, ::1] second,
    const double[:, ::1] totals,
    const double[:, :] y,
    const double[:, :] amount,
    const uint8_t[:, :] fitted,
):
    """Each row's mean, sd or first responsibility, (U, R); or the likelihoods, (U, R, K).

    The components, (U, K), are gamma laws' shapes and means, or beta laws' a and b. y, the
    exposures or trials, and `fitted` broadcast to (U, R).
    """
    cdef Job job
    cdef Py_ssize_t sets = first.shape[0]
    job.rows, job.size = max(y.shape[1], amount.shape[1]), first.shape[1]
    out = np.empty([sets, job.rows] + [job.size] * (statistic == LIKELIHOODS))
    job.y, job.amount, job.fitted = table_of(y), table_of(amount), table_of(fitted)
    job.first, job.second, job.totals = &first[0, 0], &second[0, 0], &totals[0, 0]
    job.binomial, job.statistic = binomial, <Statistic>statistic
    job.strips = (job.rows + STRIP - 1) // STRIP
    cdef double cost = (14.0 if binomial else 8.0) * sets * job.rows * job.size
    cdef int team = team_size(cost)
    cdef double[::1] scratch = np.empty(team * (VECTORS * job.size + LANES)), flat = out.ravel()
    job.scratch, job.out = &scratch[0], &flat[0]
    run(counts_task_vectorised, &job, sets * job.strips, cost, team)
    return out
