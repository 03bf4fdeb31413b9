"""What rules of integration say about many posteriors at once, and which nodes they hang on."""

import numpy as np

from libc.math cimport INFINITY, fabs, hypot, log, sqrt

from cmix._core.parallel cimport run

cdef extern from *:
    """
    CMIX_VECTORISE(moment_task)
    CMIX_VECTORISE(leverage_task)
    """
    void leverage_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void moment_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    LANES = 8

cdef double TINY = 1e-305
cdef double ROUNDING = 1e-11  # of a mean's size: a smaller standard deviation is lost in its digits

cdef struct Job:
    const double* values
    const double* means
    const double* variances
    const double* masses
    const double* shifts
    double* out
    Py_ssize_t axes, probes, rules, cells, length


cdef inline double unit_of(double mean, double sd) noexcept nogil:
    return sd + ROUNDING * fabs(mean) + TINY


cdef inline double largest_offset(const double* x, double origin, Py_ssize_t n) noexcept nogil:
    cdef double lanes[LANES]
    cdef double largest = 0
    cdef Py_ssize_t block, lane, k
    for lane in range(LANES):
        lanes[lane] = 0
    for block in range(n // LANES):
        for lane in range(LANES):
            lanes[lane] = max(lanes[lane], fabs(x[block * LANES + lane] - origin))
    for k in range(n - n % LANES, n):
        largest = max(largest, fabs(x[k] - origin))
    for lane in range(LANES):
        largest = max(largest, lanes[lane])
    return largest


cdef inline double power_sum(
    const double* mass, const double* x, double origin, double scale, int power, Py_ssize_t n
) noexcept nogil:
    """Σ mass · ((x − origin) · scale)^power, for a power of 1 or 2."""
    cdef double lanes[LANES]
    cdef double total = 0, z
    cdef Py_ssize_t block, lane, k
    for lane in range(LANES):
        lanes[lane] = 0
    for block in range(n // LANES):
        for lane in range(LANES):
            z = (x[block * LANES + lane] - origin) * scale
            lanes[lane] += mass[block * LANES + lane] * (z * z if power == 2 else z)
    for k in range(n - n % LANES, n):
        z = (x[k] - origin) * scale
        total += mass[k] * (z * z if power == 2 else z)
    for lane in range(LANES):
        total += lanes[lane]
    return total


cdef void moment_task "moment_task"(void* data, Py_ssize_t cell, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t n = job.length, row = job.cells * n, count = job.axes + job.probes
    cdef Py_ssize_t heaviest = 0, k, q, r
    cdef const double* mass = job.masses + cell * n
    cdef const double* x
    cdef double* out
    cdef double origin, unit, total, mean, spread, within
    for k in range(n):
        if mass[k] > mass[heaviest]:
            heaviest = k
    for r in range(job.rules):
        mass = job.masses + r * row + cell * n
        out = job.out + (r * job.cells + cell) * (count + 1) * 2
        total = 0
        for k in range(n):
            total += mass[k]
        out[2 * count], out[2 * count + 1] = log(total) + job.shifts[cell], 1
        for q in range(count):
            k = (q - job.axes) * row + cell * n
            x = job.values + q * row + cell * n if q < job.axes else job.means + k
            origin = x[heaviest]
            unit = largest_offset(x, origin, n) + TINY  # against overflow
            mean = origin + power_sum(mass, x, origin, 1 / unit, 1, n) / total * unit
            spread = unit * sqrt(power_sum(mass, x, mean, 1 / unit, 2, n) / total)
            within = 0 if q < job.axes else power_sum(mass, job.variances + k, 0, 1, 1, n) / total
            out[2 * q], out[2 * q + 1] = mean, hypot(spread, sqrt(within))


def moments(
    const double[:, ::1] values,
    const double[:, ::1] means,
    const double[:, ::1] variances,
    const double[:, ::1] masses,
    const double[::1] shifts,
):
    """By rule and cell, the mean and standard deviation of each quantity, and then (ln mass, 1).

    The quantities are the rows of `values`, and then variables with the given conditional `means`
    and `variances`. Each row of `masses` is a rule. The columns belong in equal runs to the cells,
    whose masses are in units of exp(shifts).
    """
    cdef Job job
    job.axes, job.probes, job.rules = values.shape[0], means.shape[0], masses.shape[0]
    job.cells, job.length = shifts.shape[0], masses.shape[1] // shifts.shape[0]
    found = np.empty((job.rules, job.cells, job.axes + job.probes + 1, 2))
    cdef double[:, :, :, ::1] out = found
    job.values, job.means, job.variances = &values[0, 0], &means[0, 0], &variances[0, 0]
    job.masses, job.shifts, job.out = &masses[0, 0], &shifts[0], &out[0, 0, 0, 0]
    run(moment_task_vectorised, &job, job.cells, 0.5 * job.rules * job.probes * masses.shape[1])
    return found


cdef void leverage_task "leverage_task"(void* data, Py_ssize_t cell, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t n = job.length, k, q
    cdef double* out = job.out + cell * n
    cdef const double* x
    cdef const double* within
    cdef double mean, scale, z
    for q in range(job.probes):
        mean = job.values[2 * (cell * job.probes + q)]
        scale = 1 / unit_of(mean, job.values[2 * (cell * job.probes + q) + 1])
        x = job.means + (q * job.cells + cell) * n
        if job.variances == NULL:
            for k in range(n):
                z = (x[k] - mean) * scale
                out[k] = max(out[k], z * z)
        else:
            within = job.variances + (q * job.cells + cell) * n
            for k in range(n):
                z = (x[k] - mean) * scale
                out[k] = max(out[k], z * z + within[k] * scale * scale)


def raise_leverage(
    double[::1] leverage,
    const double[:, ::1] means,
    const double[:, ::1] variances,
    const double[:, :, ::1] yardsticks,
):
    """Raises each node's leverage to the greatest mean square of any quantity there.

    That is measured from the mean and in the standard deviation that `yardsticks` holds for each
    cell and quantity. `variances` may be None.
    """
    cdef Job job
    job.cells, job.probes = yardsticks.shape[0], yardsticks.shape[1]
    job.length, job.out = leverage.shape[0] // job.cells, &leverage[0]
    job.values, job.means = &yardsticks[0, 0, 0], &means[0, 0]
    job.variances = NULL
    if variances is not None:
        job.variances = &variances[0, 0]
    run(leverage_task_vectorised, &job, job.cells, 0.2 * job.probes * leverage.shape[0])


def distances(const double[:, :, ::1] own, const double[:, :, ::1] other):
    """By cell, how far two rules' `moments` differ: in standard deviations, and last in nats."""
    cdef Py_ssize_t last = own.shape[1] - 1, cell, q
    cdef double gap
    found = np.empty((own.shape[0], last + 1))
    cdef double[:, ::1] out = found
    for cell in range(own.shape[0]):
        for q in range(last + 1):
            gap = fabs(own[cell, q, 0] - other[cell, q, 0])
            if q < last:
                gap = hypot(gap, own[cell, q, 1] - other[cell, q, 1])
                gap /= unit_of(own[cell, q, 0], own[cell, q, 1])
            out[cell, q] = gap if gap == gap else INFINITY  # a NaN is no agreement
    return found
