"""Gamma components behind Poisson counts over a background, row by row.

As in `splits`, the count y is j of signal and y − j of background. Here all components share the
j that the background allows, since some component always suits those.
"""

from libc.math cimport exp, floor, log, log1p, sqrt
from libc.stdint cimport uint8_t

from cmix._core.component_rows cimport (
    LIKELIHOODS, MEAN, NULL_PROBABILITY, QUANTILE, STD, STRIP, Search, Statistic, Table, advance,
    entry, number, search_for, skip_atom, table_of,
)
from cmix._core.parallel cimport run, team_size
from cmix._core.responsibilities cimport LANES, aligned, dot, responsibilities
from cmix._core.saddle_point cimport (
    Fraction, deviance, poisson_from_peak, poisson_peak, ratio_of, rising_start, stirling_error,
)
from cmix._core.tails cimport lower_tails
from cmix._core.vector_math cimport vector_exp, vector_log1p

import numpy as np


cdef extern from *:
    "CMIX_VECTORISE(rows_task)"
    void rows_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    VECTORS = 16
    RUN = 256  # steps of a recurrence, in which what had underflowed cannot come to matter

cdef struct Job:
    Table y, exposure, background, dispersion, fitted, levels
    const double* shapes
    const double* means
    const double* totals
    double* out
    double* scratch
    Py_ssize_t rows, size, strips
    double null
    Statistic statistic

# The signal's counts j that matter, and the background's chance at the first, relative to its most.
cdef struct Window:
    double y, background, dispersion, first, chance
    Py_ssize_t steps

cdef struct Row:
    Py_ssize_t size
    double* shapes
    double* counts  # the mean j
    double* errors  # Stirling's, at the shapes
    double* odds  # counts / (shapes + counts)
    double* scales  # of X's gamma laws, given j
    double* weights
    double* terms  # the chance of j
    double* sums[3]
    double* spare[5]


cdef inline double rise(const Window* w, double i) noexcept nogil:
    """The background's chance of i + 1, over that of i."""
    return w.background * (1 + w.dispersion * i) / ((i + 1) * (1 + w.dispersion * w.background))


cdef inline void bound(Window* w, double least) noexcept nogil:
    cdef double mode = min(max(floor(w.background * (1 - w.dispersion)), 0.0), w.y)
    cdef double low = mode, high = mode, chance = 1, ratio
    while low > 0 and chance > least:
        low -= 1
        chance /= rise(w, low)
    w.chance = 1
    while high < w.y and w.chance * (ratio := rise(w, high)) > least:
        high, w.chance = high + 1, w.chance * ratio
    w.first, w.steps = w.y - high, <Py_ssize_t>(high - low) + 1


cdef inline void start_terms(Row row, double j, double chance) noexcept nogil:
    """The negative binomial chances of j, as in `count_components`, times the background's."""
    cdef double a, kept, gap, mean, peak = poisson_peak(j)
    cdef double* logs = row.terms
    cdef Fraction error
    cdef Py_ssize_t k
    if j == 0:
        for k in range(row.size):
            logs[k] = -row.shapes[k] * vector_log1p(row.counts[k] / row.shapes[k])
    else:
        for k in range(row.size):
            a = row.shapes[k]
            kept = a / (a + row.counts[k])
            gap, mean = (j - row.counts[k]) * kept, row.odds[k] * (a + j)
            logs[k] = peak - deviance(j, mean, gap, ratio_of(j, mean, gap))
            mean = (a + j) * kept
            logs[k] -= deviance(a, mean, -gap, ratio_of(a, mean, -gap))
        for k in range(row.size):
            error = stirling_error(row.shapes[k] + j)
            logs[k] += error.above / error.below - row.errors[k]
            logs[k] -= 0.5 * vector_log1p(j / row.shapes[k])
    for k in range(row.size):
        row.terms[k] = chance * vector_exp(logs[k])


cdef inline double add_moments(Row row, const Window* w) noexcept nogil:
    """Sums the terms times 1, j − first and its square. Returns the greatest likelihood."""
    cdef double j = w.first, chance = w.chance, ratio, gain, term, most = 0
    cdef Py_ssize_t step, k
    for k in range(3 * row.size):
        row.sums[0][k] = 0
    for step in range(w.steps):
        if step % RUN == 0:
            start_terms(row, j, chance)
        ratio = 1 / rise(w, w.y - j - 1) if step + 1 < w.steps else 0
        gain = ratio / (j + 1)
        for k in range(row.size):
            row.sums[0][k] += row.terms[k]
        for k in range(row.size):
            term = row.terms[k] * step
            row.sums[1][k] += term
            row.sums[2][k] += term * step
        for k in range(row.size):
            row.terms[k] *= (row.shapes[k] + j) * row.odds[k] * gain
        j, chance = j + 1, chance * ratio
    for k in range(row.size):
        most = max(most, row.sums[0][k])
    return most


cdef inline void tail(Row row, const Window* w, double place, double* out) noexcept nogil:
    """The mass below x = exp(place), and two derivatives in the place."""
    cdef double j = w.first, chance = w.chance, x = exp(place), ratio, gain, end
    cdef double* z = row.spare[0]
    cdef double* ends = row.spare[1]
    cdef double* falls = row.spare[2]  # of the cdf, from j to j + 1
    cdef double* cdfs = row.spare[3]
    cdef double* densities = row.spare[4]
    cdef Py_ssize_t step, k, n
    for k in range(row.size):
        z[k] = max(min(x / row.scales[k], 1e200), 1e-300)
        row.sums[0][k] = row.sums[1][k] = row.sums[2][k] = 0
    for step in range(w.steps):
        if step % RUN == 0:
            start_terms(row, j, chance)
            for k in range(row.size):
                ends[k] = row.shapes[k] + j
            lower_tails(row.size, ends, NULL, z, falls, cdfs)
            for k in range(row.size):
                end = ends[k]
                falls[k] = vector_exp(
                    poisson_from_peak(end, z[k], poisson_peak(end), ratio_of(end, z[k], end - z[k]))
                )
        ratio = 1 / rise(w, w.y - j - 1) if step + 1 < w.steps else 0
        gain = ratio / (j + 1)
        for k in range(row.size):
            densities[k] = row.terms[k] * falls[k] * ends[k]
        for k in range(row.size):
            row.sums[0][k] += row.terms[k] * cdfs[k]
        for k in range(row.size):
            row.sums[1][k] += densities[k]
            row.sums[2][k] += densities[k] * (ends[k] - z[k])
        for k in range(row.size):
            row.terms[k] *= ends[k] * row.odds[k] * gain
            cdfs[k] -= falls[k]
        for k in range(row.size):
            ends[k] += 1
            falls[k] *= z[k] / ends[k]
        j, chance = j + 1, chance * ratio
    for n in range(3):
        out[n] = dot(row.weights, row.sums[n], row.size)


cdef inline double log_within(double x) noexcept nogil:
    return max(log(x), -690.0) if x > 0 else -690


cdef inline double quantile_of(
    Row row, const Window* w, double q, double mean, double std, double null
) noexcept nogil:
    """On the logarithm's scale, in units of the mean. `sums[0]` holds the likelihoods."""
    cdef Search s
    cdef double[3] found
    cdef double atom = row.weights[0] * (null == null), smooth = 0, weight
    cdef Py_ssize_t k, live = 0
    for k in range(null == null, row.size):
        if (weight := row.weights[k]) > 4e-6 * min(q, 1 - q):
            smooth += weight
            row.weights[live], row.scales[live] = weight / row.sums[0][k], row.scales[k] / mean
            row.shapes[live], row.counts[live] = row.shapes[k], row.counts[k]
            row.errors[live], row.odds[live] = row.errors[k], row.odds[k]
            live += 1
    if not live:
        return null
    row.size = (live + LANES - 1) // LANES * LANES
    for k in range(live, row.size):
        row.weights[k], row.scales[k], row.shapes[k] = 0, 1, 1
        row.counts[k] = row.errors[k] = row.odds[k] = 0
    search_for(&s, q, 1, std / mean, &s)
    s.low, s.high = s.side * log_within(s.side * s.low), s.side * log_within(s.side * s.high)
    s.std = sqrt(log1p((std / mean) ** 2))
    s.x = -s.side * s.std * s.std * (s.deviate * s.deviate + 2) / 6 - s.std * s.deviate
    if atom > 0:
        found[0] = 0
        if null > 0:
            tail(row, w, log_within(null / mean), found)
        skip_atom(&s, log_within(null / mean), atom, found[0] if s.side > 0 else smooth - found[0])
        if s.steps < 0:
            return null
    if not s.low < s.x < s.high:
        s.x = (s.low + s.high) / 2
    while s.steps >= 0:
        tail(row, w, s.side * s.x, found)
        weight = max(found[0] if s.side > 0 else smooth - found[0], 0.0)
        advance(&s, weight, found[1], s.side * found[2], 0.02)
    return mean * exp(s.side * s.x)


cdef inline double statistic_of(Job* job, Row row, const Window* w, double q) noexcept nogil:
    cdef double* means = row.spare[0]
    cdef double* variances = row.spare[1]
    cdef double shift, mean, unit, std
    cdef Py_ssize_t k
    if job.statistic == NULL_PROBABILITY:
        return min(row.weights[0], 1.0)
    for k in range(row.size):
        shift = row.sums[1][k] / row.sums[0][k]
        means[k] = row.shapes[k] + w.first + shift
        variances[k] = means[k] + max(row.sums[2][k] / row.sums[0][k] - shift * shift, 0.0)
        means[k] *= row.scales[k]
    mean = dot(row.weights, means, row.size)
    if job.statistic == MEAN:
        return mean
    unit = 1 / mean  # since squares of rates may be out of range
    for k in range(row.size):
        variances[k] *= (row.scales[k] * unit) * (row.scales[k] * unit)
        variances[k] += ((means[k] - mean) * unit) ** 2
    std = mean * sqrt(dot(row.weights, variances, row.size))
    return std if job.statistic == STD else quantile_of(row, w, q, mean, std, job.null)


cdef void rows_task "rows_task"(void* data, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t u = index // job.strips, start = index % job.strips * STRIP, size = job.size
    cdef const double* shapes = job.shapes + u * size
    cdef const double* means = job.means + u * size
    cdef double* errors = aligned(job.scratch + thread * (VECTORS * size + LANES))
    cdef double exposure, most
    cdef Py_ssize_t t, k
    cdef Window w
    cdef Row row
    row.size, row.shapes, row.counts = size, errors + size, errors + 2 * size
    row.errors, row.odds, row.scales = errors + 3 * size, errors + 4 * size, errors + 5 * size
    row.weights, row.terms = errors + 6 * size, errors + 7 * size
    for k in range(3):
        row.sums[k] = errors + (8 + k) * size
    for k in range(5):
        row.spare[k] = errors + (11 + k) * size
    for k in range(size):
        errors[k] = rising_start(shapes[k])
    for t in range(start, min(start + STRIP, job.rows)):
        exposure = number(job.exposure, u, t)
        w.y = number(job.y, u, t) if exposure else 0
        w.background, w.dispersion = number(job.background, u, t), number(job.dispersion, u, t)
        for k in range(size):
            row.shapes[k], row.errors[k], row.counts[k] = shapes[k], errors[k], means[k] * exposure
        for k in range(size):
            row.scales[k] = means[k] / (shapes[k] + row.counts[k])
            row.odds[k] = row.scales[k] * exposure
        bound(&w, 1e-25)
        if (most := add_moments(row, &w)) < 1e-15:  # then an unlikely background may explain y
            bound(&w, 1e-280)
            most = add_moments(row, &w)
        most += 1e-200
        for k in range(size):
            row.sums[0][k] += 1e-100 * most
            row.terms[k] = row.sums[0][k] / most
        if job.statistic == LIKELIHOODS:
            for k in range(size):
                job.out[(u * job.rows + t) * size + k] = row.terms[k]
            continue
        responsibilities(
            row.terms, job.totals + u * size, size, entry(job.fitted, u, t)[0], row.weights,
            row.spare[0],
        )
        job.out[u * job.rows + t] = statistic_of(&job, row, &w, number(job.levels, u, t))


def evaluate(
    int statistic,
    const double[:, ::1] shapes,
    const double[:, ::1] means,
    const double[:, ::1] totals,
    const double[:, :] y,
    const double[:, :] exposure,
    const double[:, :] background,
    const double[:, :] dispersion,
    const uint8_t[:, :] fitted,
    const double[:, :] levels,
    double null,
    double splits,
):
    """As `count_components.evaluate`, for about so many `splits` of each count.

    The background's count has that mean and dispersion.
    """
    cdef Job job
    cdef Py_ssize_t sets = shapes.shape[0]
    job.rows = max(y.shape[1], exposure.shape[1], background.shape[1], levels.shape[1])
    job.size, job.null, job.statistic = shapes.shape[1], null, <Statistic>statistic
    out = np.empty([sets, job.rows] + [job.size] * (statistic == LIKELIHOODS))
    job.y, job.exposure, job.fitted = table_of(y), table_of(exposure), table_of(fitted)
    job.background, job.dispersion = table_of(background), table_of(dispersion)
    job.shapes, job.means, job.totals = &shapes[0, 0], &means[0, 0], &totals[0, 0]
    job.levels, job.strips = table_of(levels), (job.rows + STRIP - 1) // STRIP
    cdef double cost = (5 + splits / 2) * sets * job.rows * job.size
    cost *= 5 if statistic == QUANTILE else 1
    cdef int team = team_size(cost)
    cdef double[::1] scratch = np.empty(team * (VECTORS * job.size + LANES)), flat = out.ravel()
    job.scratch, job.out = &scratch[0], &flat[0]
    run(rows_task_vectorised, &job, sets * job.strips, cost, team)
    return out
