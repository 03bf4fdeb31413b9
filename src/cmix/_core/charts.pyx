"""From coordinates on the real line to parameters inside their intervals."""

from libc.math cimport INFINITY, exp, expm1, fabs, log

cdef struct Axis:  # one row of the table; `cmix.weighing.continuous.chart.Axis` explains it
    double low, high, anchor, unit, least, most, low_decay, high_decay


cdef inline double value(const Axis* axis, double y) noexcept nogil:
    """Adds to the anchor near it, and to an end near that, so that no digits cancel."""
    cdef double below = axis.anchor - axis.low, above = axis.high - axis.anchor, growth, odds
    if below == INFINITY and above == INFINITY:
        return axis.anchor + axis.unit * y
    cdef double near = axis.low, far = axis.high, sign = 1
    if below > above:
        below, above, near, far, sign, y = above, below, far, near, -1, -y
    odds = below / above
    if y < -0.5:
        growth = exp(y)
        return near + sign * below * growth * ((1 + odds) / (1 + odds * growth))
    growth = expm1(y)
    if odds * growth > 2:
        return far - sign * (below + above) / (1 + odds * (1 + growth))
    return axis.anchor + sign * below * (growth / (1 + odds * (1 + growth)))


cdef inline double log_slope(const Axis* axis, double x) noexcept nogil:
    """ln dx/dy."""
    cdef double below = x - axis.low, above = axis.high - x
    if below == INFINITY and above == INFINITY:
        return log(axis.unit)
    if below > above:
        below, above = above, below
    return log(below / (1 + below / above))


def place(const double[:, ::1] table, const double[:, ::1] points, double[:, ::1] out):
    """Writes the parameters at `points`, of shape (axes, K), each held within its axis's limits."""
    cdef const Axis* axis
    cdef Py_ssize_t a, k
    with nogil:
        for a in range(points.shape[0]):
            axis = <const Axis*>&table[a, 0]
            for k in range(points.shape[1]):
                out[a, k] = value(axis, min(max(points[a, k], axis.least), axis.most))


def add_log_volume(
    const double[:, ::1] table,
    const double[:, ::1] points,
    const double[:, ::1] values,
    double[::1] out,
):
    """Adds the log Jacobian of `place`, and the prior's decay beyond the limits."""
    cdef const Axis* axis
    cdef Py_ssize_t a, k
    with nogil:
        for a in range(points.shape[0]):
            axis = <const Axis*>&table[a, 0]
            for k in range(points.shape[1]):
                out[k] += log_slope(axis, values[a, k])
                if points[a, k] < axis.least:
                    out[k] -= axis.low_decay * fabs(points[a, k] - axis.least)
                elif points[a, k] > axis.most:
                    out[k] -= axis.high_decay * fabs(points[a, k] - axis.most)
