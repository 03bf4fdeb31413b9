"""Normal components in normal noise: the likelihoods, and X's law at each row.

The components are as `dictionary.components` gives them, in any units. Laws are found for a strip
of rows at once, one row to a vector lane, and no row's result depends on its neighbours. Single
precision fills twice the lanes, so it is tried first; rows that it cannot serve get double.
"""

from libc.math cimport INFINITY, NAN, fabs, fabsf, sqrt, sqrtf
from libc.stdint cimport uint8_t
from libc.string cimport memset

from cmix._core.component_rows cimport (
    CDF, LFSR, MEAN, NULL_PROBABILITY, QUANTILE, SF, STD, STRIP, Search, Statistic, Table,
    advance, entry, number, search_for, skip_atom, table_of,
)
from cmix._core.normal_cdf cimport cdf_of, single_bell, single_cdf
from cmix._core.parallel cimport run, team_size
from cmix._core.responsibilities cimport LANES, Sums, aligned, is_settled, next_root
from cmix._core.vector_math cimport vector_exp

import numpy as np


cdef extern from *:
    """
    CMIX_VECTORISE(laws_task)
    CMIX_VECTORISE(likelihood_task)
    """
    void laws_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void likelihood_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

ctypedef fused real:
    float
    double

cdef enum:
    MOST_ROWS = 32 * STRIP  # of one task
    BANDS = 64
    # A component's terms are three numbers for each row: its weight; at PLACE its likelihood, and
    # later X's mean; at SHARP 1 / the reading's variance, and later 1 / X's sd.
    PLACE = STRIP
    SHARP = 2 * STRIP
    TERMS = 3 * STRIP

cdef const double FAR = 1e15  # in single precision, what lies further off is as good as there

cdef struct Job:
    Table y, se, x, fitted
    const double* centres
    const double* widths
    const double* totals
    double* out
    double* scratch
    Py_ssize_t rows, size, task_rows, tasks, room
    double noise
    bint single
    Statistic statistic

# One sequence's components. Places are offsets from `origin`, in units of `unit`.
cdef struct Source:
    Py_ssize_t size
    double origin, unit, total
    bint atom  # whether the first is a null, which lies at 0
    double* centres
    double* variances
    const double* totals

cdef struct Strip:
    Py_ssize_t size
    Py_ssize_t places[STRIP]
    double y[STRIP]
    double se[STRIP]
    double x[STRIP]
    double fitted[STRIP]
    double density[STRIP]  # of the reading, times se·√(2π)
    double gain[STRIP]  # 1 / the sum of the weights
    double mean[STRIP]
    double std[STRIP]
    double atom[STRIP]
    double out[STRIP]


cdef inline real root(real x) noexcept nogil:
    if real is float:
        return sqrtf(x)
    else:
        return sqrt(x)


cdef inline real given(real y, real noise, real centre, real variance, real p) noexcept nogil:
    """X's mean under one component."""
    return (variance * p) * y + (noise * p) * centre


cdef inline void tabulate(Source source, real* terms) noexcept nogil:
    """Puts each component's centre, variance and total after the terms."""
    cdef real* table = terms + source.size * TERMS
    cdef double far = FAR if real is float else INFINITY
    cdef Py_ssize_t k
    for k in range(source.size):
        table[3 * k] = max(min(source.centres[k], far), -far)
        table[3 * k + 1] = min(source.variances[k], far * far)
        table[3 * k + 2] = source.totals[k] * (source.totals[k] * far > 1)


cdef inline void weigh(Source source, Strip* strip, real* terms) noexcept nogil:
    """Finds the weights, and with them the means and the probabilities of the null."""
    cdef real[STRIP] y, noise, own, gain, shift, z, most, square, total, slope, mean
    cdef double[STRIP] falls
    cdef const real* table = terms + source.size * TERMS
    cdef real* row
    cdef real centre, variance, n, zero = 0, one = 1, offset, precision, term, inverse, weight
    cdef Py_ssize_t i, k, last = source.size - 1, _attempt
    cdef int[STRIP] going
    cdef int unsettled
    for i in range(STRIP):
        y[i], noise[i], own[i] = strip.y[i], strip.se[i] * strip.se[i], strip.fitted[i]
        gain[i], most[i], square[i], falls[i] = strip.se[i], 0, 0, 0.1
        if real is double:  # the widest never underflows
            gain[i] = sqrt(source.variances[last] + noise[i])
            shift[i] = 0.5 * min((y[i] / gain[i]) * (y[i] / gain[i]), 1e300)
    for k in range(source.size):
        centre, variance, n = table[3 * k], table[3 * k + 1], table[3 * k + 2]
        row = terms + k * TERMS
        for i in range(STRIP):
            precision, offset = one / (variance + noise[i]), y[i] - centre
            inverse = root(precision)
            if real is float:
                term = single_bell(min(fabsf(offset) * inverse, 9 * one)) * (inverse * gain[i])
                term = term if term > <float>1e-15 else zero
            else:
                term = shift[i] - 0.5 * min((offset * inverse) * (offset * inverse), 1e300)
                term = vector_exp(max(term, -300.0)) * (inverse * gain[i]) + 1e-90
            row[PLACE + i], row[SHARP + i] = term, precision
            most[i] += n * term
            square[i] += (n * term) * term
    for i in range(STRIP):
        strip.density[i] = most[i] / source.total
        most[i] = most[i] if most[i] > 0 else one
        z[i] = max(most[i] - own[i] * square[i] / most[i], <real>0.2 * most[i])
    for _attempt in range(100):  # as in `left_out_shares`
        for i in range(STRIP):
            total[i] = slope[i] = mean[i] = 0
        for k in range(source.size):
            centre, variance, n = table[3 * k], table[3 * k + 1], table[3 * k + 2]
            row = terms + k * TERMS
            for i in range(STRIP):
                inverse = one / (z[i] + own[i] * row[PLACE + i])
                row[i] = weight = n * (row[PLACE + i] * inverse)
                total[i] += weight
                slope[i] += weight * (z[i] * inverse)
                mean[i] += weight * given(y[i], noise[i], centre, variance, row[SHARP + i])
        unsettled = 0
        for i in range(STRIP):
            going[i] = (total[i] > 0) & (i < strip.size) & (
                1 - is_settled(Sums(total[i], slope[i]), 1e-7, 3e-6 if real is float else 4e-16)
            )
            unsettled += going[i]
        if not unsettled:
            break
        for i in range(STRIP):
            if going[i]:
                z[i] = min(z[i] * next_root(Sums(total[i], slope[i]), &falls[i]), most[i])
    for i in range(STRIP):
        strip.gain[i] = 1 / <double>total[i]
        strip.mean[i] = mean[i] * strip.gain[i]
        strip.atom[i] = min(terms[i] * strip.gain[i], 1.0) * source.atom


cdef inline void spread(Source source, Strip* strip, real* terms) noexcept nogil:
    """Finds the sds, turns the terms into X's, and takes the weight off any atom."""
    cdef real[STRIP] y, noise, mean, total
    cdef const real* table = terms + source.size * TERMS
    cdef real* row
    cdef real centre, variance, zero = 0, one = 1, offset, own, place
    cdef real least = 1e-30 if real is float else 1e-200, faint = 0 if real is float else 1e-60
    cdef Py_ssize_t i, k
    for i in range(STRIP):
        y[i], noise[i], mean[i], total[i] = strip.y[i], strip.se[i] * strip.se[i], strip.mean[i], 0
    for k in range(source.size):
        centre, variance, row = table[3 * k], table[3 * k + 1], terms + k * TERMS
        for i in range(STRIP):
            place = given(y[i], noise[i], centre, variance, row[SHARP + i])
            own, offset = (variance * row[SHARP + i]) * noise[i], place - mean[i]
            offset = offset if row[i] > faint else zero
            total[i] += row[i] * (own + offset * offset)
            row[PLACE + i], row[SHARP + i] = place, one / root(own + least)
    for i in range(STRIP):
        strip.std[i] = sqrt(total[i] * strip.gain[i])
    for i in range(STRIP if source.atom else 0):
        terms[i] = 0


cdef inline void tail(
    Source source, const Strip* strip, const real* terms, const double* places, const double* sides,
    double* out,
) noexcept nogil:
    """The masses below the places, or where the side is −1 above them, without the atom's.

    The densities follow them in `out`, and then those densities' slopes.
    """
    cdef real[STRIP] x, side, mass, density, slope
    cdef const real* row
    cdef real z, bell, most = 9 if real is float else 40
    cdef Py_ssize_t i, k
    for i in range(STRIP):
        x[i], side[i], mass[i], density[i], slope[i] = places[i], sides[i], 0, 0, 0
    for k in range(source.size):
        row = terms + k * TERMS
        for i in range(STRIP):
            z = max(min(side[i] * (x[i] - row[PLACE + i]) * row[SHARP + i], most), -most)
            if real is float:
                bell = single_bell(z)
                mass[i] += row[i] * single_cdf(z, bell)
            else:
                bell = vector_exp(-0.5 * z * z)
                mass[i] += row[i] * cdf_of(z, bell)
            bell *= row[i] * row[SHARP + i]
            density[i] += bell
            slope[i] -= bell * (z * row[SHARP + i])
    for i in range(STRIP):
        out[i] = mass[i] * strip.gain[i]
        out[STRIP + i] = density[i] * strip.gain[i] * 0.3989422804014327
        out[2 * STRIP + i] = slope[i] * strip.gain[i] * 0.3989422804014327


cdef inline Py_ssize_t prune(Source source, const Strip* strip, real* terms) noexcept nogil:
    """Drops the weights that no quantile feels. Returns how many components are left."""
    cdef real[STRIP] least
    cdef real* row
    cdef real* kept = terms
    cdef real zero = 0
    cdef Py_ssize_t i, k
    cdef int live
    for i in range(STRIP):
        least[i] = (2e-6 if real is float else 1e-9) * min(strip.x[i], 1 - strip.x[i])
        least[i] = least[i] / strip.gain[i] if i < strip.size else INFINITY
    for k in range(source.size):
        row, live = terms + k * TERMS, 0
        for i in range(STRIP):
            live += row[i] > least[i]
            row[i] = row[i] if row[i] > least[i] else zero
        for i in range(TERMS if live and kept != row else 0):
            kept[i] = row[i]
        kept += TERMS * (live > 0)
    return (kept - terms) // TERMS


cdef inline void find_quantiles(Source source, Strip* strip, real* terms) noexcept nogil:
    cdef Search[STRIP] searches
    cdef double[STRIP] places, sides
    cdef double[3 * STRIP] found
    cdef Py_ssize_t i, going = 1
    for i in range(STRIP):
        places[i], sides[i] = 0, 1 if strip.x[i] <= 0.5 else -1
    source.size = prune(source, strip, terms)
    if source.atom:
        tail(source, strip, terms, places, sides, found)
    for i in range(strip.size):
        search_for(&searches[i], strip.x[i], strip.mean[i], strip.std[i], &searches[max(i - 1, 0)])
        if source.atom:
            skip_atom(&searches[i], 0, strip.atom[i], found[i])
    while going:
        for i in range(strip.size):
            places[i] = searches[i].side * searches[i].x
        tail(source, strip, terms, places, sides, found)
        going = 0
        for i in range(strip.size):
            going += advance(
                &searches[i], found[i], found[STRIP + i], found[2 * STRIP + i],
                0.02 if real is float else 0.01,
            )
    for i in range(strip.size):
        strip.out[i] = source.origin + source.unit * searches[i].side * searches[i].x


cdef inline void find_tails(
    Source source, Strip* strip, const real* terms, Statistic statistic
) noexcept nogil:
    cdef double[STRIP] places, sides
    cdef double[3 * STRIP] found
    cdef Py_ssize_t i
    for i in range(STRIP):
        places[i] = (strip.x[i] - source.origin) / source.unit
        sides[i] = 1 if statistic == CDF else -1
        if statistic == LFSR:  # likely the lesser, which keeps its digits
            sides[i] = 1 if places[i] < strip.mean[i] else -1
    tail(source, strip, terms, places, sides, found)
    for i in range(strip.size):
        if statistic == LFSR:
            found[i] = min(found[i], max(1 - strip.atom[i] - found[i], 0.0))
        if statistic == LFSR or (places[i] >= 0) == (statistic == CDF):
            found[i] += strip.atom[i]
        strip.out[i] = min(found[i], 1.0)


cdef inline void find(Source source, Strip* strip, real* terms, Statistic statistic) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(strip.size, STRIP):
        strip.y[i], strip.se[i], strip.x[i], strip.fitted[i] = 0, 1, 0.5, 0
    weigh(source, strip, terms)
    if statistic != MEAN and statistic != NULL_PROBABILITY:
        spread(source, strip, terms)
    if statistic == QUANTILE:
        find_quantiles(source, strip, terms)
    elif statistic >= CDF:
        find_tails(source, strip, terms, statistic)
    elif statistic == MEAN:
        for i in range(STRIP):
            strip.out[i] = source.origin + source.unit * strip.mean[i]
    else:
        for i in range(STRIP):
            strip.out[i] = source.unit * strip.std[i] if statistic == STD else strip.atom[i]


cdef inline bint suits_single(double y, double se) noexcept nogil:
    return (fabs(y) < 128 * se) & (se > 1e-3) & (se < 1e6)


cdef inline bint single_holds(const Strip* strip, Py_ssize_t i, Statistic statistic) noexcept nogil:
    """Whether the likelihoods that single precision drops are too small to matter."""
    cdef double share = strip.out[i]
    if statistic == MEAN:
        share = 1e-2
    elif statistic == STD:
        share = min(strip.std[i] / strip.se[i], 0.1) ** 2
    elif statistic == QUANTILE:
        share = min(strip.x[i], 1 - strip.x[i])
    return share * strip.density[i] > 1e-10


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


cdef inline Source source_of(const Job* job, Py_ssize_t u, double* scratch) noexcept nogil:
    cdef const double* centres = job.centres + u * job.size
    cdef const double* widths = job.widths + u * job.size
    cdef Py_ssize_t k, size = job.size
    cdef Source source = Source(
        size, centres[0], widths[1], 0, widths[0] == 0, scratch, scratch + size, NULL
    )
    for k in range(size):
        source.centres[k] = (centres[k] - source.origin) / source.unit
        source.variances[k] = (widths[k] / source.unit) * (widths[k] / source.unit)
    return source


cdef inline void scale_row(
    const Job* job, Source source, Py_ssize_t u, Py_ssize_t t, double* y, double* se
) noexcept nogil:
    cdef double error = job.noise * number(job.se, u, t), gain = 1 / source.unit
    y[0] = (number(job.y, u, t) - source.origin) * gain if error < INFINITY else 0
    se[0] = min(error * gain, 1e140)


cdef inline void arrange(
    const Job* job, Source source, Py_ssize_t u, Py_ssize_t first, Py_ssize_t count,
    Py_ssize_t* order,
) noexcept nogil:
    """Roughly by y / se, since like rows take as many steps, and need the same components."""
    cdef int[BANDS + 1] starts
    cdef uint8_t[MOST_ROWS] bands
    cdef double z
    cdef Py_ssize_t k
    memset(starts, 0, sizeof(starts))
    for k in range(count):
        z = number(job.y, u, first + k) - source.origin
        z /= fabs(z) + 3 * job.noise * number(job.se, u, first + k)
        bands[k] = <uint8_t>((1 + z) * (0.5 * (BANDS - 1))) if fabs(z) <= 1 else 0
        starts[bands[k] + 1] += 1
    for k in range(BANDS):
        starts[k + 1] += starts[k]
    for k in range(count):
        order[starts[bands[k]]] = first + k
        starts[bands[k]] += 1


cdef void laws_task "laws_task"(void* data, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t u = index // job.tasks, first = index % job.tasks * job.task_rows
    cdef Source source = source_of(&job, u, aligned(job.scratch + thread * job.room))
    cdef double* terms = source.centres + 2 * job.size
    cdef double* out = job.out + u * job.rows
    cdef Py_ssize_t[MOST_ROWS] waiting
    cdef Py_ssize_t i, t, k, left, count = min(job.task_rows, job.rows - first)
    cdef Strip strip
    cdef int single
    source.totals = job.totals + u * job.size
    while source.totals[source.size - 1] == 0:
        source.size -= 1
    for k in range(source.size):
        source.total += source.totals[k]
    if job.statistic == QUANTILE and count > STRIP:
        arrange(&job, source, u, first, count, waiting)
    else:
        for k in range(count):
            waiting[k] = first + k
    for single in range(job.single, -1, -1):
        left = strip.size = 0
        if single:
            tabulate(source, <float*>terms)
        elif count:
            tabulate(source, terms)
        for k in range(count):
            t, i = waiting[k], strip.size
            scale_row(&job, source, u, t, &strip.y[i], &strip.se[i])
            strip.places[i], strip.x[i] = t, number(job.x, u, t)
            strip.fitted[i] = entry(job.fitted, u, t)[0]
            if strip.x[i] != strip.x[i]:
                out[t] = NAN
            elif strip.se[i] < 1e-50 or fabs(strip.y[i]) > 1e100:
                out[t] = job.noise * number(job.se, u, t) if job.statistic == STD else (
                    exact_statistic(
                        number(job.y, u, t), source.atom and strip.y[i] == 0, job.statistic,
                        strip.x[i],
                    )
                )
            elif single and not suits_single(strip.y[i], strip.se[i]):
                waiting[left], left = t, left + 1
            else:
                strip.size += 1
            if strip.size == STRIP or (strip.size and k == count - 1):
                if single:
                    find(source, &strip, <float*>terms, job.statistic)
                else:
                    find(source, &strip, terms, job.statistic)
                for i in range(strip.size):
                    out[strip.places[i]] = strip.out[i]
                    if single and not single_holds(&strip, i, job.statistic):
                        waiting[left], left = strip.places[i], left + 1
                strip.size = 0
        count = left


cdef inline void single_likelihoods(
    float y, float se, const float* centres, const float* variances, Py_ssize_t size, double* out
) noexcept nogil:
    cdef float inverse, one = 1, most = 12
    cdef Py_ssize_t k
    for k in range(size):
        inverse = one / sqrtf(variances[k] + se * se)
        out[k] = single_bell(min(fabsf(y - centres[k]) * inverse, most)) * <double>inverse


cdef void likelihood_task "likelihood_task"(
    void* data, Py_ssize_t index, int thread
) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t u = index // job.tasks, first = index % job.tasks * job.task_rows, t, k
    cdef Source source = source_of(&job, u, aligned(job.scratch + thread * job.room))
    cdef double y = 0, se = 0, noise, gain, shift, inverse, z
    cdef double* out
    cdef float* centres = <float*>(source.centres + 2 * job.size)
    cdef float* variances = centres + job.size
    for k in range(job.size):
        centres[k] = max(min(source.centres[k], FAR), -FAR)
        variances[k] = min(source.variances[k], FAR * FAR)
    for t in range(first, min(first + job.task_rows, job.rows)):
        scale_row(&job, source, u, t, &y, &se)
        out = job.out + (u * job.rows + t) * job.size
        if job.single and suits_single(y, se):
            single_likelihoods(y, se, centres, variances, job.size, out)
            continue
        y, noise = max(min(y, 1e100), -1e100), se * se + 1e-120
        gain = source.variances[job.size - 1] + noise
        gain, shift = sqrt(gain), 0.5 * min(y * y / gain, 1e300)  # the widest never underflows
        for k in range(job.size):
            inverse = 1 / sqrt(source.variances[k] + noise)
            z = (y - source.centres[k]) * inverse
            z = max(shift - 0.5 * min(z * z, 1e300), -300.0)
            out[k] = vector_exp(z) * (inverse * gain) + 1e-90


def evaluate(
    int statistic,
    const double[:, ::1] centres,
    const double[:, ::1] widths,
    const double[:, ::1] totals,
    const double[:, :] y,
    const double[:, :] se,
    double noise,
    const uint8_t[:, :] fitted,
    const double[:, :] x,
    bint single,
):
    """A statistic of each row, (U, R), at x or at the level x; or the likelihoods, (U, R, K).

    y, se, `fitted` and x broadcast to (U, R). With `single`, results are right to about 1e-5.
    """
    cdef Job job
    cdef Py_ssize_t sets = centres.shape[0]
    cdef bint laws = statistic >= MEAN
    job.rows, job.size = max(y.shape[1], se.shape[1], x.shape[1]), centres.shape[1]
    out = np.empty([sets, job.rows] + [job.size] * (not laws))
    job.y, job.se, job.x, job.fitted = table_of(y), table_of(se), table_of(x), table_of(fitted)
    job.centres, job.widths, job.totals = &centres[0, 0], &widths[0, 0], &totals[0, 0]
    job.noise, job.statistic, job.single = noise, <Statistic>statistic, single
    job.task_rows = min(STRIP * (1 + sets * job.rows // (8 * STRIP)), MOST_ROWS)
    job.tasks = (job.rows + job.task_rows - 1) // job.task_rows
    job.room = (5 + TERMS * laws) * job.size + LANES
    cdef double cost = (3.0 if statistic == QUANTILE else 1.0) * sets * job.rows * job.size
    cdef int team = team_size(cost)
    cdef double[::1] scratch = np.empty(team * job.room), flat = out.ravel()
    job.scratch, job.out = &scratch[0], &flat[0]
    run(
        laws_task_vectorised if laws else likelihood_task_vectorised, &job, sets * job.tasks, cost,
        team,
    )
    return out
