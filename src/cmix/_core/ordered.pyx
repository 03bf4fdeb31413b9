"""Bayes actions for losses that need only one scan of a pmf on rising values."""

from libc.math cimport INFINITY, NAN

from cmix._core.buffers cimport Doubles, doubles_of, memory_of
from cmix._core.parallel cimport run

import numpy as np


cdef double TIE = 1e-12

ctypedef Py_ssize_t (*Scan)(const double*, const double*, Py_ssize_t, double, double) noexcept nogil

cdef struct Job:
    Scan scan
    const double* pmfs
    const double* values
    double* best
    Py_ssize_t laws, width, per_task


cdef Py_ssize_t quantile(
    const double* pmf, const double* _values, Py_ssize_t width, double total, double q
) noexcept nogil:
    cdef double below = 0, wanted = total * q * (1 - TIE)
    cdef Py_ssize_t i
    for i in range(width):
        below += pmf[i]
        if below >= wanted:
            return i
    return width - 1


cdef Py_ssize_t mode(
    const double* pmf, const double* _values, Py_ssize_t width, double total, double _unused
) noexcept nogil:
    cdef double top = 0
    cdef Py_ssize_t i
    for i in range(width):
        top = max(top, pmf[i])
    i = 0
    while pmf[i] < top - TIE * (total - top):
        i += 1
    return i


cdef Py_ssize_t truncated(
    const double* pmf, const double* values, Py_ssize_t width, double total, double limit
) noexcept nogil:
    """The risk is piecewise linear with its dips at the values, so one of them is best."""
    cdef double far, left, right, left_distance, right_distance, step, risk
    cdef double least = INFINITY
    cdef Py_ssize_t i, low, high, sweep
    # A limit that no error reaches changes no risk, but would swamp the running sums.
    limit = min(limit, values[width - 1] - values[0] + 1)
    for sweep in range(2):  # the first finds the least risk, the second its first tie
        far, left, right, left_distance, right_distance = total, 0, 0, 0, 0
        low = high = 0
        for i in range(width):
            step = values[i] - values[i - 1] if i else 0
            left_distance += left * step
            right_distance -= right * step
            while high < width and (high <= i or values[high] - values[i] < limit):
                far -= pmf[high]
                right += pmf[high]
                right_distance += pmf[high] * (values[high] - values[i])
                high += 1
            right -= pmf[i]
            left += pmf[i]
            while low < i and values[i] - values[low] >= limit:
                far += pmf[low]
                left -= pmf[low]
                left_distance -= pmf[low] * (values[i] - values[low])
                low += 1
            risk = max(far * limit + left_distance + right_distance, 0)
            if sweep and risk <= least * (1 + TIE):
                return i
            least = min(least, risk)
    return 0


cdef void scan_task(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef const Job* job = <Job*>data
    cdef const double* pmf
    cdef double total
    cdef Py_ssize_t law, i
    for law in range(index * job.per_task, min((index + 1) * job.per_task, job.laws)):
        pmf, total = job.pmfs + law * job.width, 0
        for i in range(job.width):
            total += pmf[i]
        if total > 0:
            i = job.scan(pmf, job.values, job.width, total, job.best[law])
            job.best[law] = job.values[i]
        else:
            job.best[law] = NAN


def best_values(str kind, pmfs, values, argument):
    """The "quantile" at q, the "mode", or the best under a "truncated" absolute loss.

    `argument` is the q or the limit, for all laws or for each. The `pmfs`, (U, R, values), need
    not be normalised, and one with no mass gives NaN. Ties go to the smallest.
    """
    cdef Job job
    cdef Doubles masses = doubles_of(pmfs, 3)
    best = np.empty((masses.shape[0], masses.shape[1]))
    job.scan = quantile if kind == "quantile" else mode if kind == "mode" else truncated
    job.pmfs, job.values = masses.data, doubles_of(values, 1).data
    job.laws, job.width = masses.shape[0] * masses.shape[1], masses.shape[2]
    job.best, job.per_task = <double*>memory_of(best), 1 + 8192 // job.width
    best[...] = argument
    run(scan_task, &job, (job.laws + job.per_task - 1) // job.per_task, 2.0 * job.laws * job.width)
    return best
