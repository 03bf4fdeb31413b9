"""How far a grid must reach along each axis, from log densities at rising points.

Arrays are by axis, by cell, and by point. `depths` holds each cell's negligible drop from the top.
"""

import numpy as np

from libc.math cimport INFINITY, asinh, exp, fabs, hypot, log, sqrt

cdef double DEEPEST = 1e4

cdef struct Extent:
    double centre, spread, low, high


cdef void fill_drops(const double* heights, double* drops, Py_ssize_t n) noexcept nogil:
    cdef double top = -INFINITY
    cdef Py_ssize_t k
    for k in range(n):
        top = max(top, heights[k])
    for k in range(n):
        drops[k] = min(top - heights[k], DEEPEST)


cdef void weigh_by_square(const double* x, double* drops, Py_ssize_t n) noexcept nogil:
    """Multiplies the density by 1 + a parameter's squared deviation, in a unit near its spread."""
    cdef double middle = 0, unit = 0
    cdef Py_ssize_t k, top = 0
    for k in range(n):
        top = k if drops[k] == 0 else top
    middle = x[top]
    for k in range(n):
        if drops[k] < 1 or k == top - 1 or k == top + 1:
            unit = max(unit, fabs(x[k] - middle))
    for k in range(n):
        if drops[k] < DEEPEST:
            drops[k] -= 2 * log(hypot(1, (x[k] - middle) / (1.5 * unit + 1e-305)))


cdef double edge(
    const double* y, const double* drops, Py_ssize_t n, int side, double depth
) noexcept nogil:
    """Where, for the last time on one side, the drop from the top passes `depth`."""
    cdef Py_ssize_t end = n - 1 if side > 0 else 0, k = end
    cdef double share, inner
    while not drops[k] < depth and k != n - 1 - end:
        k -= side
    if k == end:
        share = (depth - drops[k]) / max(drops[k] - drops[k - side], 1e-9)
        return y[k] + min(share, 6.0) * (y[k] - y[k - side])
    inner = 1 + max(drops[k], 0.0)
    share = log((1 + depth) / inner) / log((1 + drops[k + side]) / inner)
    return y[k] + (share if drops[k + side] < DEEPEST else 0.7) * (y[k + side] - y[k])


cdef double average(
    const double* y, const double* drops, Py_ssize_t n, double centre, bint absolute
) noexcept nogil:
    """The mean deviation from `centre`."""
    cdef double total = 0, moment = 0, mass
    cdef Py_ssize_t k
    for k in range(n):
        mass = exp(-drops[k]) * (y[min(k + 1, n - 1)] - y[max(k - 1, 0)]) if drops[k] < 9 else 0
        total += mass
        moment += mass * (fabs(y[k] - centre) if absolute else y[k] - centre)
    return moment / total


def extents(
    const double[:, :, ::1] points,
    const double[:, :, ::1] log_densities,
    const double[:, :, ::1] log_influences,
    const double[::1] depths,
):
    """Each law's centre and spread, and the two ends beyond which little influence lies."""
    cdef Py_ssize_t n = points.shape[2], axis, cell, k
    found = np.empty((points.shape[0], points.shape[1], 4))
    cdef double[:, :, ::1] out = found
    cdef double[::1] drops = np.empty(n)
    cdef const double* y
    cdef Extent* law
    for axis in range(points.shape[0]):
        for cell in range(points.shape[1]):
            y, law = &points[axis, cell, 0], <Extent*>&out[axis, cell, 0]
            fill_drops(&log_densities[axis, cell, 0], &drops[0], n)
            law.centre = average(y, &drops[0], n, 0, False)
            law.spread = average(y, &drops[0], n, law.centre, True)
            fill_drops(&log_influences[axis, cell, 0], &drops[0], n)
            law.spread = sqrt(law.spread * average(y, &drops[0], n, law.centre, True))
            for k in range(n):  # far nodes stand for long stretches
                if drops[k] < DEEPEST:
                    drops[k] -= log(hypot(1, (y[k] - law.centre) / (4 * law.spread)))
            law.low = edge(y, &drops[0], n, -1, depths[cell])
            law.high = edge(y, &drops[0], n, 1, depths[cell])
    return found


def with_variance(const double[:, :, ::1] values, const double[:, :, ::1] log_densities):
    """The logs of the densities times about 1 + the parameter's squared deviation."""
    cdef Py_ssize_t n = values.shape[2], axis, cell
    found = np.empty((values.shape[0], values.shape[1], n))
    cdef double[:, :, ::1] drops = found
    for axis in range(values.shape[0]):
        for cell in range(values.shape[1]):
            fill_drops(&log_densities[axis, cell, 0], &drops[axis, cell, 0], n)
            weigh_by_square(&values[axis, cell, 0], &drops[axis, cell, 0], n)
    return np.where(found < DEEPEST, -found, -INFINITY)


def unruly(
    const double[:, :, ::1] values, const double[:, :, ::1] log_densities, const double[::1] depths
):
    """Whether each parameter's variance still gains at the last point, and is slow to stop."""
    cdef Py_ssize_t n = values.shape[2], axis, cell, k
    found = np.zeros((values.shape[0], values.shape[1]), bool)
    cdef unsigned char[:, ::1] out = found
    cdef double[::1] plain = np.empty(n), weighted = np.empty(n)
    cdef int side
    for axis in range(values.shape[0]):
        for cell in range(values.shape[1]):
            fill_drops(&log_densities[axis, cell, 0], &plain[0], n)
            weighted[:] = plain
            weigh_by_square(&values[axis, cell, 0], &weighted[0], n)
            for side in range(-1, 2, 2):
                k = n - 1 if side > 0 else 0
                while plain[k] == DEEPEST and 0 < k - side < n - 1:
                    k -= side
                if plain[k] > depths[cell] / 2 and weighted[k] < depths[cell]:
                    out[axis, cell] |= (
                        4 * (weighted[k] - weighted[k - side]) < plain[k] - plain[k - side]
                    )
    return found


def lines(const double[:, :, ::1] extents, double size, Py_ssize_t side):
    """Points evenly spaced in asinh((y − centre) / (size · spread)), and the logs of their gaps."""
    found = np.empty((2, extents.shape[0], extents.shape[1], side))
    cdef double[:, :, :, ::1] out = found
    cdef const Extent* law
    cdef Py_ssize_t axis, cell, k
    cdef double unit, first, step, growth
    for axis in range(extents.shape[0]):
        for cell in range(extents.shape[1]):
            law = <const Extent*>&extents[axis, cell, 0]
            unit = size * law.spread
            first = asinh((law.low - law.centre) / unit)
            step = (asinh((law.high - law.centre) / unit) - first) / (side - 1)
            for k in range(side):
                growth = exp(first + k * step)
                out[0, axis, cell, k] = law.centre + unit * (growth - 1 / growth) / 2
                out[1, axis, cell, k] = log(unit * step * (growth + 1 / growth) / 2)
    return found[0], found[1]
