"""Gamma components behind Poisson counts, and beta ones behind binomial counts, row by row.

Likelihoods are sums of deviances, as in saddle_point.pxd, less all that no component changes.
Counts need not be whole.
"""

from libc.math cimport INFINITY, exp, log, log1p, sqrt
from libc.stdint cimport uint8_t

from cmix._core.component_rows cimport (
    LIKELIHOODS, MEAN, NULL_PROBABILITY, QUANTILE, STRIP, Search, Statistic, Table, advance, entry,
    number, search_for, skip_atom, table_of,
)
from cmix._core.parallel cimport run, team_size
from cmix._core.responsibilities cimport LANES, aligned, dot, responsibilities
from cmix._core.saddle_point cimport Fraction, deviance, ratio_of, rising_start, stirling_error
from cmix._core.tails cimport lower_tails
from cmix._core.vector_math cimport vector_exp

import numpy as np


cdef extern from *:
    "CMIX_VECTORISE(counts_task)"
    void counts_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    VECTORS = 15

cdef struct Job:
    Table y, amount, fitted, levels
    const double* first
    const double* second
    const double* totals
    double* out
    double* scratch
    Py_ssize_t rows, size, strips
    double null, margin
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

# X's law at one row: beta laws (a, b), or with no b, gamma laws of shapes a.
cdef struct Blend:
    Py_ssize_t size
    double* weights
    double* a
    double* b
    double* rates
    double* places
    double* fronts
    double* tails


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


cdef inline double place_of(double x, bint binomial) noexcept nogil:
    """On the link's scale, within the range where that can be undone."""
    if binomial:
        return max(log(x) - log1p(-x), -700.0) if 0 < x < 1 else 37 if x >= 1 else -700
    return max(log(x), -700.0) if x > 0 else -700


cdef inline void tail(Blend law, double place, double side, double* out) noexcept nogil:
    """The mass below a place on the link's scale, or with side −1 above; and two derivatives."""
    cdef double x = 1 / (1 + exp(-place)) if law.b else exp(place), mass = 0, density = 0, slope = 0
    cdef double front
    cdef Py_ssize_t k
    for k in range(law.size):
        law.places[k] = x if law.b else x * law.rates[k]
    lower_tails(law.size, law.a, law.b, law.places, law.fronts, law.tails)
    for k in range(law.size):
        front = law.weights[k] * law.fronts[k]
        mass += law.weights[k] * (law.tails[k] if side > 0 else 1 - law.tails[k])
        density += front
        slope += front * (law.a[k] - (law.places[k] * (law.a[k] + law.b[k] if law.b else 1)))
    out[0], out[1], out[2] = mass, density, side * slope


cdef inline double quantile_of(
    Blend law, double q, double mean, double std, double null, double atom, double margin
) noexcept nogil:
    """Gamma laws must be in units of about the mean. The null is given as −1.

    A quantile within `margin` of the end of X's range on its side is rounded to that end.
    """
    cdef Search s
    cdef double[3] found
    cdef bint binomial = law.b != NULL
    cdef double skew = 1 - 2 * binomial * mean, edge
    search_for(&s, q, mean, std, &s)
    s.low = s.side * place_of(s.side * s.low, binomial)
    s.high = s.side * place_of(s.side * s.high, binomial)
    # The start is Cornish and Fisher's, for about one gamma or beta law of these moments.
    s.std = sqrt(log1p((std / (mean * (1 - binomial * mean))) ** 2))
    s.x = place_of(mean, binomial) - skew * s.std * s.std * (s.deviate * s.deviate + 2) / 6
    s.x = s.side * s.x - s.std * s.deviate
    if atom > 0:
        found[0] = (1 - atom) * ((null > 0) == (s.side > 0))
        if null > 0 and not (binomial and null == 1):
            tail(law, place_of(null, binomial), s.side, found)
        skip_atom(&s, place_of(null, binomial), atom, found[0])
        if s.steps < 0:
            return -1
    edge = place_of(margin, binomial)
    if margin > 0 and s.low < edge:
        tail(law, s.side * edge, s.side, found)
        if found[0] >= s.level:
            return s.side < 0
        s.low = edge
    if not s.low < s.x < s.high:
        s.x = (s.low + s.high) / 2
    while s.steps >= 0:
        tail(law, s.side * s.x, s.side, found)
        advance(&s, found[0], found[1], found[2], 0.02)
    return 1 / (1 + exp(-s.side * s.x)) if binomial else exp(s.side * s.x)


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
    cdef Blend law = Blend(
        0, weights, row.logs, NULL, row.gaps, sums + 12 * size, sums + 13 * size, sums + 14 * size
    )
    if job.binomial:
        law.b = row.ratios
    cdef bint has_null = job.null == job.null
    cdef double y, amount, mean, unit, variance, q, atom, spare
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
        if job.statistic != QUANTILE:
            continue
        q, atom, law.size = number(job.levels, u, t), weights[0] * has_null, 0
        for k in range(has_null, size):
            law.weights[law.size], law.a[law.size] = weights[k], first[k] + y
            if job.binomial:
                law.b[law.size] = second[k] + (amount - y)
            else:
                law.rates[law.size] = (first[k] + y) * (mean / row.means[k])
            law.size += weights[k] > 4e-6 * min(q, 1 - q)
        # With no events X may be 0 itself, as the components that pile up there stand for.
        spare = y if q < 0.5 else amount - y if job.binomial and q > 0.5 else 1
        unit = 1 if job.binomial else mean
        mean = quantile_of(
            law, q, mean / unit, out[0] / unit, job.null / unit, atom,
            (spare < 0.5) * job.margin * out[0] / unit,
        )
        out[0] = job.null if mean < 0 else mean * unit


def evaluate(
    int statistic,
    bint binomial,
    const double[:, ::1] first,
    const double[:, ::1] second,
    const double[:, ::1] totals,
    const double[:, :] y,
    const double[:, :] amount,
    const uint8_t[:, :] fitted,
    const double[:, :] levels,
    double null,
    double margin,
):
    """Each row's mean, sd, first responsibility or quantile, (U, R); or likelihoods, (U, R, K).

    The components, (U, K), are gamma laws' shapes and means, or beta laws' a and b. The first
    stands for `null`, unless that is NaN. y, the exposures or trials, `fitted` and the levels
    broadcast to (U, R).
    Quantiles are right to about 1e-5 in probability, or to `margin` sds.
    """
    cdef Job job
    cdef Py_ssize_t sets = first.shape[0]
    job.rows, job.size = max(y.shape[1], amount.shape[1], levels.shape[1]), first.shape[1]
    out = np.empty([sets, job.rows] + [job.size] * (statistic == LIKELIHOODS))
    job.y, job.amount, job.fitted = table_of(y), table_of(amount), table_of(fitted)
    job.first, job.second, job.totals = &first[0, 0], &second[0, 0], &totals[0, 0]
    job.levels, job.null, job.margin = table_of(levels), null, margin
    job.binomial, job.statistic = binomial, <Statistic>statistic
    job.strips = (job.rows + STRIP - 1) // STRIP
    cdef double cost = (14.0 if binomial else 8.0) * sets * job.rows * job.size
    cost *= 5 if statistic == QUANTILE else 1
    cdef int team = team_size(cost)
    cdef double[::1] scratch = np.empty(team * (VECTORS * job.size + LANES)), flat = out.ravel()
    job.scratch, job.out = &scratch[0], &flat[0]
    run(counts_task_vectorised, &job, sets * job.strips, cost, team)
    return out
