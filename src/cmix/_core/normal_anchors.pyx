"""`cmix.channels._anchors.anchor_of` for many slices, whose noise is known."""

from libc.math cimport INFINITY, NAN, fabs, log, sqrt

from cmix._core.parallel cimport run
from cmix._core.slice_rule cimport Rows, column_of, entry

cdef const double VAGUE = 8, EXACT = 1e-6

cdef struct Job:
    Rows rows
    double centre
    bint sparse
    double* out

cdef struct Sequence:
    Rows rows
    Py_ssize_t index

cdef struct Averages:
    double y, se, square  # the last is about a given centre


cdef inline Averages averages(const Sequence* s, double typical, double centre) noexcept nogil:
    """A reading counts for less if its error dwarfs the `typical` one."""
    cdef Averages sums = Averages(0, 0, 0)
    cdef double total = 0, weight, y, se
    cdef Py_ssize_t row
    for row in range(s.rows.length):
        y, se = entry(s.rows.y, s.index, row), entry(s.rows.size, s.index, row)
        weight = entry(s.rows.extra, s.index, row)
        if weight == 0:
            continue
        if se > VAGUE * typical:
            weight *= (VAGUE * typical / se) ** 4
        total, sums.y, sums.se = total + weight, sums.y + weight * y, sums.se + weight * se
        sums.square += weight * (y - centre) * (y - centre)
    return Averages(sums.y / total, sums.se / total, sums.square / total)


cdef inline double unexplained(const Sequence* s, double centre, double size) noexcept nogil:
    cdef double reach = sqrt(2 * log(max(size, 1.0)) + 4), total = 0, beyond
    cdef Py_ssize_t row
    for row in range(s.rows.length):
        beyond = fabs(entry(s.rows.y, s.index, row) - centre)
        beyond = max(beyond - reach * entry(s.rows.size, s.index, row), 0.0)
        total += entry(s.rows.extra, s.index, row) * beyond * beyond
    return sqrt(total / size)


cdef inline double ranked(const Sequence* s, double rank) noexcept nogil:
    """The error that has so many at or before it, and one more; or the greatest."""
    cdef double found = -1, following, se, count, passed = 0, here
    cdef Py_ssize_t row
    while passed <= rank:
        following, here = INFINITY, 0
        for row in range(s.rows.length):
            se, count = entry(s.rows.size, s.index, row), entry(s.rows.extra, s.index, row)
            if count > 0 and found < se <= following:
                following, here = se, count + (here if se == following else 0)
        if here == 0:
            break
        found, passed = following, passed + here
    return found


cdef void anchor_task(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Sequence s = Sequence(job.rows, index)
    cdef double least = INFINITY, most = 0, size = 0, se, count
    cdef double typical = INFINITY, centre = job.centre
    cdef bint known = centre == centre
    cdef Py_ssize_t row
    for row in range(s.rows.length):
        se, count = entry(s.rows.size, index, row), entry(s.rows.extra, index, row)
        if count > 0:
            least, most, size = min(least, se), max(most, se), size + count
    if most > VAGUE * least:
        centre = centre if known else averages(&s, least, 0).y
        typical = ranked(&s, size / 2 if job.sparse else 2)
        typical = min(typical, sqrt(averages(&s, INFINITY, centre).square))
        typical = max(least, typical, unexplained(&s, centre, size))
    centre = job.centre if known else averages(&s, typical, 0).y
    cdef Averages found = averages(&s, typical, centre)
    cdef double spread = sqrt(found.square + found.se * found.se)
    if not job.sparse and least <= EXACT * spread and (known or ranked(&s, 1) <= EXACT * spread):
        spread = NAN
    job.out[2 * index], job.out[2 * index + 1] = centre, spread if 1e-130 < spread < 1e130 else NAN


def anchor(y, sds, counts, double centre, bint sparse, double[:, ::1] out):
    """Writes each slice's centre and spread. The spread is NaN if exact readings may tie.

    `centre` is NaN unless it is known.
    """
    cdef Job job
    job.rows.y, job.rows.size, job.rows.extra = column_of(y), column_of(sds), column_of(counts)
    job.rows.length, job.centre, job.sparse, job.out = counts.shape[1], centre, sparse, &out[0, 0]
    run(anchor_task, &job, out.shape[0], 6.0 * counts.size)
