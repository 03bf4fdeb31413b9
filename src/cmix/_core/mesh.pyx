"""Tally and gather for real rows: moments in the cells of a plane, and polynomials on them.

Each pass finds a row's coordinates and cell anew, which is quicker than storing them.
"""

from libc.math cimport fabs
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from cmix._core.cells cimport (
    BLOCK, Job, Places, cell_of, column_of, find_slots, job_on, locate, read,
)
from cmix._core.parallel cimport Task, run

import numpy as np


cdef extern from "octet.h":
    """
    CMIX_VECTORISE(census_task)
    CMIX_VECTORISE(mark_task)
    CMIX_VECTORISE(spread_task)
    CMIX_VECTORISE(interpolate_task)
    """
    void census_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void mark_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void spread_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void interpolate_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void cmix_combine(bint wide, double* out, double a, const double* x, const double* y) nogil
    void cmix_scale(bint wide, double* out, double a) nogil
    void cmix_copy(bint wide, double* out, const double* x) nogil
    void cmix_multiply(bint wide, double* out, const double* x) nogil
    const double cmix_lane_bits[6][8]

cdef extern from "dispatch.h" nogil:
    int cmix_vector_level()
    enum: CMIX_AVX512

cdef enum:
    ORDER = 8
    RUN = 16  # neighbouring rows in a census


cdef void census_task "census_task"(void* data, Py_ssize_t _index, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Places places
    cdef Py_ssize_t part, start, n, t
    for part in range((job.rows + job.stretch - 1) // job.stretch):
        # Steps of the golden ratio keep the runs out of step with any period in the rows.
        start = <Py_ssize_t>(<uint64_t>(<uint32_t>(part * 2654435769U)) * (job.stretch - RUN) >> 32)
        start += part * job.stretch
        n = min(<Py_ssize_t>RUN, job.rows - start)
        locate(&job, start, n, &places)
        for t in range(n):
            job.table[cell_of(&job, &places, t)] += job.stretch // RUN


cdef void mark_task "mark_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Places places
    cdef Py_ssize_t start = index * job.stretch, stop = min(start + job.stretch, job.rows)
    while start < stop:
        find_slots(&job, start, min(<Py_ssize_t>BLOCK, stop - start), &places)
        start += BLOCK


cdef inline void powers(bint wide, double x, double* out) noexcept nogil:
    """1, x, … x^7, as products that fill one vector."""
    cdef double factor[ORDER]
    cdef int bit
    cmix_combine(wide, out, x, cmix_lane_bits[0], cmix_lane_bits[1])
    for bit in range(1, 3):
        x *= x
        cmix_combine(wide, factor, x, cmix_lane_bits[2 * bit], cmix_lane_bits[2 * bit + 1])
        cmix_multiply(wide, out, factor)


cdef inline void spread_stretch(
    const Job* job, Py_ssize_t index, int across, bint wide
) noexcept nogil:
    cdef Places places
    cdef double buffer[BLOCK]
    cdef double term[ORDER]
    cdef double v
    cdef Py_ssize_t soon, later, last
    cdef double* table = job.table + index * job.slot_count * across * ORDER
    cdef double* moments
    cdef Py_ssize_t start = index * job.stretch, stop = min(start + job.stretch, job.rows), n, t, j
    cdef const double* counts = read(job.counts, 0, min(<Py_ssize_t>BLOCK, job.rows), buffer)
    while start < stop:
        n = min(<Py_ssize_t>BLOCK, stop - start)
        find_slots(job, start, n, &places)
        if job.counts.step:
            counts = read(job.counts, start, n, buffer)
        # Some processors start no load until they know where all earlier stores go, so slots
        # are read a few turns before they are needed.
        places.slots[n] = places.slots[n + 1] = places.slots[n + 2] = 0
        soon, later, last = places.slots[0], places.slots[1], places.slots[2]
        for t in range(n):
            moments, v = table + soon * across * ORDER, places.v[t]
            soon, later, last = later, last, places.slots[t + 3]
            powers(wide, places.u[t], term)
            cmix_scale(wide, term, counts[t])
            for j in range(across):
                cmix_combine(wide, moments + j * ORDER, 1.0, term, moments + j * ORDER)
                cmix_scale(wide, term, v)
        start += n


cdef inline void spread_by_order(const Job* job, Py_ssize_t index, bint wide) noexcept nogil:
    if job.across == ORDER:
        spread_stretch(job, index, ORDER, wide)
    else:
        spread_stretch(job, index, 1, wide)


cdef void spread_task "spread_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    if cmix_vector_level() == CMIX_AVX512:
        spread_by_order(&job, index, True)
    else:
        spread_by_order(&job, index, False)


cdef inline void interpolate_stretch(
    const Job* job, Py_ssize_t index, int across, bint wide
) noexcept nogil:
    cdef Places places
    cdef double in_u[BLOCK * ORDER]  # each row's polynomial, at its v
    cdef double c[ORDER]
    cdef double value, rounding = job.rounding
    cdef const double* polynomial
    cdef Py_ssize_t start = index * job.stretch, stop = min(start + job.stretch, job.rows), n, t, j
    while start < stop:
        n = min(<Py_ssize_t>BLOCK, stop - start)
        find_slots(job, start, n, &places)
        for t in range(n):
            polynomial = job.table + <Py_ssize_t>places.slots[t] * across * ORDER
            cmix_copy(wide, c, polynomial + (across - 1) * ORDER)
            for j in range(across - 2, -1, -1):
                cmix_combine(wide, c, places.v[t], c, polynomial + j * ORDER)
            cmix_copy(wide, in_u + t * ORDER, c)
        for t in range(n):
            value = in_u[t * ORDER + ORDER - 1]
            for j in range(ORDER - 2, -1, -1):
                value = value * places.u[t] + in_u[t * ORDER + j]
            job.out[start + t] = 0 if fabs(value) <= rounding else value
        start += n


cdef inline void interpolate_by_order(const Job* job, Py_ssize_t index, bint wide) noexcept nogil:
    if job.across == ORDER:
        interpolate_stretch(job, index, ORDER, wide)
    else:
        interpolate_stretch(job, index, 1, wide)


cdef void interpolate_task "interpolate_task"(
    void* data, Py_ssize_t index, int _thread
) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    if cmix_vector_level() == CMIX_AVX512:
        interpolate_by_order(&job, index, True)
    else:
        interpolate_by_order(&job, index, False)


cdef object marked_rows(Task task, Job* job, const int32_t[::1] slots, double nanoseconds):
    """Runs a pass, and returns the indices of the rows whose cell has a negative slot."""
    marks = np.zeros(job.rows // 8 + 1, np.uint8)
    cdef uint8_t[::1] view = marks
    job.slots, job.marks = &slots[0], &view[0]
    run(task, job, (job.rows + job.stretch - 1) // job.stretch, nanoseconds * job.rows)
    octets = (marks != 0).nonzero()[0]
    bits = np.unpackbits(marks[octets], bitorder="little").view(bool).nonzero()[0]
    return 8 * octets[bits >> 3] + (bits & 7)


def census(mesh, Py_ssize_t every, double[::1] population):
    """Estimates each cell's number of rows from one row in `every`.

    Cells are numbered with v's part fastest. Each axis has one more, for the rows that lie off it.
    """
    cdef Job job = job_on(mesh)
    job.stretch, job.table = RUN * every, &population[0]
    run(census_task_vectorised, &job, 1, 0)


def outside(mesh, slots):
    """The rows whose cell has a negative slot."""
    cdef Job job = job_on(mesh)
    job.slot_count = 1
    return marked_rows(mark_task_vectorised, &job, slots, 1)


def spread(mesh, slots, counts, double[:, :, :, ::1] moments):
    """Adds count · v^j · u^i, in its cell's frame, to moments[part, slot, j, i] for each row.

    The parts are equal stretches of the rows. Returns the rows `outside`, which use the last slot.
    """
    cdef Job job = job_on(mesh)
    job.counts, job.table, job.across = column_of(counts), &moments[0, 0, 0, 0], moments.shape[2]
    job.slot_count, job.stretch = moments.shape[1], (job.rows // moments.shape[0] // 8 + 1) * 8
    return marked_rows(spread_task_vectorised, &job, slots, 3)


def interpolate(mesh, slots, double[:, :, ::1] polynomials, double[::1] out, double rounding=0):
    """Evaluates polynomials[slot, j, i] at each row. Returns the rows `outside`, left at 0.

    Results within `rounding` of 0 become 0.
    """
    cdef Job job = job_on(mesh)
    job.table, job.slot_count, job.out = &polynomials[0, 0, 0], polynomials.shape[0], &out[0]
    job.across, job.rounding = polynomials.shape[1], rounding
    return marked_rows(interpolate_task_vectorised, &job, slots, 3)
