"""From coordinates on the real line to parameters inside their intervals, and their priors."""

from libc.math cimport INFINITY, exp, expm1, fabs, log, log1p

cdef enum:  # as `cmix._priors.continuous.Formula` numbers them
    UNKNOWN, CAUCHY, LOG_NORMAL, BETA, BETA_PRIME, LOGIT_LOGISTIC

cdef struct Formula:
    double kind, first, second, constant

cdef struct Axis:  # `cmix._inference.continuous.transform.Axis` explains it
    double low, high, anchor, unit, least, most
    Formula prior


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


cdef inline double log_density(const Formula* law, double x) noexcept nogil:
    cdef double z
    if law.kind == CAUCHY:
        z = fabs(x - law.first) / law.second
        return law.constant - (log(1 + z * z) if z < 1e100 else 2 * log(z))
    if law.kind == LOG_NORMAL:
        z = log(x) - law.first
        return law.constant - z * (1 + z * law.second)
    if law.kind == BETA:
        z = law.first * log(x) if law.first != 0 else 0 * x
        return law.constant + z + (law.second * log1p(-x) if law.second != 0 else 0)
    if law.kind == LOGIT_LOGISTIC:
        return law.constant - 2 * log(law.first * (1 - x) + x)
    return law.constant - 2 * log(law.first + x) if law.kind == BETA_PRIME else 0


def log_densities(const double[::1] formula, const double[::1] x, double[::1] out):
    """Writes one prior's log density at `x`, which must lie in its support."""
    cdef Py_ssize_t k
    for k in range(x.shape[0]):
        out[k] = log_density(<const Formula*>&formula[0], x[k])


def place(
    const double[:, :, ::1] table,
    const Py_ssize_t[::1] cells,
    const double[:, ::1] points,
    double[:, ::1] values,
    double[:, ::1] log_priors=None,
):
    """Writes the parameters at `points`, (axes, K), and the log of each prior's density there.

    The points belong in equal runs to `cells`, which pick rows of the table if it has several.
    A prior with no formula gets the Jacobian alone. Each point is held within its axis's limits;
    returns whether any had to be.
    """
    cdef const Axis* axis
    cdef Py_ssize_t run = points.shape[1] // max(cells.shape[0], 1), a, c, k
    cdef bint held = False, weighed = log_priors is not None
    cdef double x, y
    with nogil:
        for a in range(points.shape[0]):
            for c in range(cells.shape[0]):
                axis = <const Axis*>&table[cells[c] if table.shape[0] > 1 else 0, a, 0]
                for k in range(c * run, (c + 1) * run):
                    y = min(max(points[a, k], axis.least), axis.most)
                    held |= y != points[a, k]
                    values[a, k] = x = value(axis, y)
                    if weighed:
                        log_priors[a, k] = log_slope(axis, x) + log_density(&axis.prior, x)
    return held
