"""Normal components in Student's noise: likelihoods, and X's law at each row, one row at a time.

The components are as `dictionary.components` gives them, in any units.
"""

from libc.math cimport INFINITY, NAN, fabs, log, sqrt
from libc.stdint cimport uint8_t

from cmix._core.component_rows cimport (
    CDF, LFSR, LIKELIHOODS, MEAN, NULL_PROBABILITY, QUANTILE, SF, STD, STRIP, Statistic, Table,
    entry, number, table_of,
)
from cmix._core.normal_cdf cimport cdf_of, single_bell, single_cdf
from cmix._core.parallel cimport run, team_size
from cmix._core.responsibilities cimport LANES, aligned, dot, responsibilities
from cmix._core.student_rows cimport MOST_NODES, Terms, fill_terms, spread_terms
from cmix._core.vector_math cimport vector_exp

import numpy as np


cdef extern from *:
    "CMIX_VECTORISE(rows_task)"
    void rows_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    VECTORS = 9

cdef struct Job:
    Table y, se, tails, x, fitted
    const double* centres
    const double* widths
    const double* totals
    double* out
    double* scratch
    Py_ssize_t rows, size, strips, room
    Statistic statistic

# One row's law. Places are offsets from `origin`, in units of `unit`.
cdef struct Row:
    double origin, unit, y, se, atom  # the null lies at 0, with the probability `atom`
    Py_ssize_t size
    double* centres
    double* variances
    double* precisions  # 1 / the reading's sd under each component; later, 1 / X's
    double* likelihood
    double* weights
    double* means
    double* first
    double* second
    double* third


cdef inline void fill_likelihood(Row* row, double* out) noexcept nogil:
    """Positive numbers in proportion to the likelihoods."""
    cdef double y = max(min(row.y, 1e100), -1e100), noise = row.se * row.se + 1e-120, z
    cdef double* precisions = row.precisions
    cdef Py_ssize_t k, last = row.size - 1
    for k in range(row.size):
        precisions[k] = 1 / sqrt(row.variances[k] + noise)
        z = (y - row.centres[k]) * precisions[k]
        out[k] = -0.5 * min(z * z, 1e300)
    cdef double shift = out[last], gain = 1 / precisions[last]  # the widest never underflows
    for k in range(row.size):
        out[k] = vector_exp(max(out[k] - shift, -300.0)) * (precisions[k] * gain) + 1e-90


cdef inline double mean_of(Row* row) noexcept nogil:
    cdef double y = row.y, noise = row.se * row.se, square
    cdef Py_ssize_t k
    for k in range(row.size):
        square = row.precisions[k] * row.precisions[k]
        row.means[k] = (row.variances[k] * square) * y + (noise * square) * row.centres[k]
    return dot(row.weights, row.means, row.size)


cdef inline double std_of(Row* row, double mean) noexcept nogil:
    cdef double noise = row.se * row.se, offset
    cdef Py_ssize_t k
    for k in range(row.size):
        offset = (row.means[k] - mean) if row.weights[k] > 1e-60 else 0
        row.first[k] = row.variances[k] * row.precisions[k] * row.precisions[k] * noise
        row.first[k] += offset * offset
    return sqrt(dot(row.weights, row.first, row.size))


cdef inline void keep_smooth(Row* row) noexcept nogil:
    """Takes the weight off any atom, and turns the precisions into X's."""
    cdef double* precisions = row.precisions
    cdef double se = row.se
    cdef Py_ssize_t k
    for k in range(row.size):
        precisions[k] = 1 / (sqrt(row.variances[k] + 1e-120) * precisions[k] * se)
    if row.variances[0] == 0:
        row.weights[0] = 0


cdef inline double tail(Row* row, double x, double side, bint single) noexcept nogil:
    """The mass below x, or if side is −1 above it, without the atom's.

    It leaves each component's density in `second`, and that density's slope in `third`. In
    `single` precision it is right to about 1e-6 of itself, if it is over 1e-20.
    """
    cdef double z, most = 12 if single else 40
    cdef double* first = row.first
    cdef double* second = row.second
    cdef double* third = row.third
    cdef Py_ssize_t k, size = row.size
    for k in range(size):
        z = max(min(side * (x - row.means[k]) * row.precisions[k], most), -most)
        third[k] = z
    if single:
        for k in range(size):
            second[k] = single_bell(<float>third[k])
        for k in range(size):
            first[k] = single_cdf(<float>third[k], <float>second[k])
    else:
        for k in range(size):
            second[k] = vector_exp(-0.5 * third[k] * third[k])
        for k in range(size):
            first[k] = cdf_of(third[k], second[k])
    for k in range(size):
        second[k] *= 0.3989422804014327 * row.precisions[k]
        third[k] *= -second[k] * row.precisions[k]
    return dot(row.weights, first, size)


cdef inline double quantile_of(Row* row, double q, double mean, double std) noexcept nogil:
    """By Halley's method on the logarithm of the nearer tail, within Cantelli's bounds."""
    cdef double side = 1 if q <= 0.5 else -1, level = min(q, 1 - q), beyond
    cdef double odds = sqrt(level / (1 - level)), root = sqrt(-2 * log(level))
    # From here on, places are times `side`.
    cdef double low = side * mean - 1.001 * std / odds, high = side * mean + 1.001 * std * odds
    cdef double x = root - (2.30753 + 0.27061 * root) / (1 + root * (0.99229 + 0.04481 * root))
    x = side * mean - std * x
    keep_smooth(row)
    if row.atom > 1e-7 * level:
        beyond = tail(row, 0, side, level > 1e-20)
        if level < beyond:
            high = min(high, 0.0)
        elif level <= beyond + row.atom:
            return 0
        else:
            low, level = max(low, 0.0), level - row.atom
    cdef double mass, slope, excess, bend
    cdef int attempt
    for attempt in range(200):
        if not low < x < high or attempt > 20:
            x = (low + high) / 2
        mass = tail(row, side * x, side, level > 1e-20)
        low, high = (x, high) if mass < level else (low, x)
        slope, excess = dot(row.weights, row.second, row.size) / mass, log(mass / level)
        bend = excess * (dot(row.weights, row.third, row.size) / mass - slope * slope)
        bend /= 2 * slope * slope
        x -= excess / slope / max(1 - bend, 0.5)
        if fabs(excess) < 0.01 and fabs(bend) < 0.005 and low <= x <= high:
            return side * x
        if high - low <= 4e-16 * fabs(high):
            break
    return side * high


cdef inline double statistic_of(Row* row, Statistic statistic, double x) noexcept nogil:
    if statistic == NULL_PROBABILITY:
        return row.atom
    cdef double mean = mean_of(row), below
    if statistic == MEAN:
        return row.origin + row.unit * mean
    if statistic == STD:
        return row.unit * std_of(row, mean)
    if statistic == QUANTILE:
        return row.origin + row.unit * quantile_of(row, x, mean, std_of(row, mean))
    x = (x - row.origin) / row.unit
    keep_smooth(row)
    if statistic == CDF:
        return min(tail(row, x, 1, False) + row.atom * (x >= 0), 1.0)
    if statistic == SF:
        return min(tail(row, x, -1, False) + row.atom * (x < 0), 1.0)
    cdef double side = 1 if x < mean else -1  # likely the lesser, which keeps its digits
    below = tail(row, x, side, False)
    return min(min(below, max(1 - row.atom - below, 0.0)) + row.atom, 1.0)


cdef inline double exact_statistic(
    double y, bint on_null, Statistic statistic, double x
) noexcept nogil:
    """Of a reading that is X itself."""
    if statistic == MEAN or statistic == QUANTILE:
        return y
    if statistic == NULL_PROBABILITY:
        return on_null
    if statistic == CDF or statistic == SF:
        return (y <= x) == (statistic == CDF)
    return statistic == LFSR and y == x


cdef inline double student_statistic(
    Row* row, Terms* terms, Statistic statistic, double x
) noexcept nogil:
    """Once `row` has its responsibilities, from its normal laws at each variance of the noise."""
    if statistic == NULL_PROBABILITY:
        return row.atom
    cdef Py_ssize_t k, room = terms.nodes * row.size
    cdef Row laws = row[0]
    laws.centres = terms.precisions + MOST_NODES * row.size
    laws.variances, laws.precisions = laws.centres + room, laws.centres + 2 * room
    laws.weights, laws.means = laws.centres + 3 * room, laws.centres + 4 * room
    laws.first, laws.second = laws.centres + 5 * room, laws.centres + 6 * room
    laws.third = laws.centres + 7 * room
    for k in range(row.size):
        row.first[k] = row.weights[k] / row.likelihood[k]
    room = spread_terms(
        terms, row.y, row.centres, row.variances, row.size, row.first,
        1e-6 * min(x, 1 - x) if statistic == QUANTILE else 0,
        laws.weights, laws.centres, laws.variances,
    )
    laws.size = (room + LANES - 1) // LANES * LANES
    for k in range(room, laws.size):
        laws.weights[k] = laws.centres[k] = laws.variances[k] = 0
    # With these, the formulas take each component for X's law itself.
    laws.y, laws.se = 0, 1
    for k in range(laws.size):
        laws.precisions[k] = 1
    return statistic_of(&laws, statistic, x)


cdef void rows_task "rows_task"(void* data, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t u = index // job.strips, first = index % job.strips * STRIP, size = job.size
    cdef Py_ssize_t t, k
    cdef const double* centres = job.centres + u * size
    cdef const double* widths = job.widths + u * size
    cdef double y, se, x, tails
    cdef bint student
    cdef Terms terms
    cdef double* out
    cdef Row row
    row.size, row.origin, row.unit = size, centres[0], widths[1]
    row.centres = aligned(job.scratch + thread * job.room)
    row.variances, row.precisions = row.centres + size, row.centres + 2 * size
    row.likelihood, row.weights = row.centres + 3 * size, row.centres + 4 * size
    row.means, row.first = row.centres + 5 * size, row.centres + 6 * size
    row.second, row.third = row.centres + 7 * size, row.centres + 8 * size
    terms.likelihood = row.centres + VECTORS * size
    terms.precisions = terms.likelihood + MOST_NODES * size
    for k in range(size):
        row.centres[k] = (centres[k] - row.origin) / row.unit
        row.variances[k] = (widths[k] / row.unit) * (widths[k] / row.unit)
    for t in range(first, min(first + STRIP, job.rows)):
        y, se, x = number(job.y, u, t), number(job.se, u, t), number(job.x, u, t)
        row.y, row.se = (y - row.origin) / row.unit, min(se / row.unit, 1e140)
        if not se < INFINITY:
            row.y, row.se = 0, 1e140
        out = job.out + u * job.rows + t
        tails = number(job.tails, u, t)
        student = tails < 1e7 and 1e-50 <= row.se < 1e100 and fabs(row.y) <= 1e100
        if job.statistic == LIKELIHOODS:
            out = job.out + (u * job.rows + t) * size
            if student:
                fill_terms(&terms, row.y, row.se, tails, row.centres, row.variances, size, out)
            else:
                fill_likelihood(&row, out)
        elif x != x:
            out[0] = NAN
        elif row.se < 1e-50 or fabs(row.y) > 1e100:
            out[0] = exact_statistic(y, widths[0] == 0 and row.y == 0, job.statistic, x)
            out[0] = se if job.statistic == STD else out[0]
        else:
            if student:
                fill_terms(
                    &terms, row.y, row.se, tails, row.centres, row.variances, size, row.likelihood
                )
            else:
                fill_likelihood(&row, row.likelihood)
            responsibilities(
                row.likelihood, job.totals + u * size, size, entry(job.fitted, u, t)[0],
                row.weights, row.first,
            )
            row.atom = min(row.weights[0], 1.0) if widths[0] == 0 else 0
            if student:
                out[0] = student_statistic(&row, &terms, job.statistic, x)
            else:
                out[0] = statistic_of(&row, job.statistic, x)


def evaluate(
    int statistic,
    const double[:, ::1] centres,
    const double[:, ::1] widths,
    const double[:, ::1] totals,
    const double[:, :] y,
    const double[:, :] se,
    const double[:, :] tails,
    const uint8_t[:, :] fitted,
    const double[:, :] x,
):
    """A statistic of each row, (U, R), at x or at the level x; or the likelihoods, (U, R, K).

    The noise has Student's law where `tails` is finite. y, se, tails, `fitted` and x broadcast to
    (U, R).
    """
    cdef Job job
    cdef Py_ssize_t sets = centres.shape[0]
    job.rows, job.size = max(y.shape[1], se.shape[1], x.shape[1]), centres.shape[1]
    job.tails = table_of(tails)
    job.room = (VECTORS + 10 * MOST_NODES) * job.size + LANES
    out = np.empty([sets, job.rows] + [job.size] * (statistic == LIKELIHOODS))
    job.y, job.se, job.x, job.fitted = table_of(y), table_of(se), table_of(x), table_of(fitted)
    job.centres, job.widths, job.totals = &centres[0, 0], &widths[0, 0], &totals[0, 0]
    job.statistic = <Statistic>statistic
    job.strips = (job.rows + STRIP - 1) // STRIP
    cdef double cost = (120.0 if statistic == QUANTILE else 40.0) * sets * job.rows * job.size
    cdef int team = team_size(cost)
    cdef double[::1] scratch = np.empty(team * job.room), flat = out.ravel()
    job.scratch, job.out = &scratch[0], &flat[0]
    run(rows_task_vectorised, &job, sets * job.strips, cost, team)
    return out
