"""Tally and gather for real rows: moments in the cells of a plane, and polynomials on them.

Each pass finds a row's coordinates and cell anew, which is quicker than storing them.
"""

from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from cmix._core.parallel cimport Task, run
from cmix._core.vector_math cimport from_bits, to_bits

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
    void cmix_combine(double* out, double a, const double* x, const double* y) nogil
    void cmix_scale(double* out, double a) nogil
    void cmix_copy(double* out, const double* x) nogil
    void cmix_multiply(double* out, const double* x) nogil
    void cmix_prefetch(const void*) nogil
    const double cmix_lane_bits[6][8]

cdef enum:
    ORDER = 8
    BLOCK = 128
    AHEAD = 512  # rows
    RUN = 16  # neighbouring rows in a census
    STRETCH = 16384

cdef struct Column:
    const char* data
    Py_ssize_t step

# The octaves of |c| + offset, from 2^first up, are each cut into 2^bits equal cells, and into
# 2^finest slivers. See `Axis` in meshing/axes.py.
cdef struct Axis:
    double offset
    uint64_t first, slivers, finest, packed_bits
    const int32_t* cell_of_sliver

cdef struct Job:
    Column first, second, counts  # on a line, the second's data are NULL
    double centre, gain, shift
    bint relative
    Py_ssize_t rows, stretch, slot_count, v_cells
    Axis u_axis, v_axis
    const int32_t* slots
    double* table
    uint8_t* marks
    double* out

# Where a block's rows lie: their slivers, and their coordinates within a cell, from −1 to 1.
cdef struct Places:
    uint32_t u_slivers[BLOCK]
    uint32_t v_slivers[BLOCK]
    uint32_t slots[BLOCK + 16]
    double u[BLOCK]
    double v[BLOCK]


cdef inline const double* read(
    Column column, Py_ssize_t start, Py_ssize_t n, double* buffer
) noexcept nogil:
    cdef const char* source = column.data + start * column.step
    cdef Py_ssize_t t
    if column.step == sizeof(double):
        for t in range(n // 8):
            cmix_prefetch(source + 8 * AHEAD + 64 * t)
        return <const double*>source
    for t in range(n):
        buffer[t] = (<const double*>(source + t * column.step))[0]
    return buffer


cdef inline void place(
    Axis axis, const double* c, Py_ssize_t n, uint32_t* slivers, double* within
) noexcept nogil:
    cdef uint64_t pattern, sliver, bits, negative
    cdef double local
    cdef Py_ssize_t t
    for t in range(n):
        pattern, negative = to_bits(fabs(c[t]) + axis.offset), -<uint64_t>(c[t] < 0)
        pattern -= (axis.first + 1023) << 52
        sliver = min(pattern >> (52 - axis.finest), axis.slivers)
        slivers[t] = <uint32_t>(2 * sliver - negative)
        bits = (axis.packed_bits >> (4 * min(pattern >> 52, <uint64_t>15))) & 15
        local = from_bits((pattern << (12 + bits) >> 12) | (<uint64_t>1024 << 52)) - 3
        within[t] = from_bits(to_bits(local) ^ (negative << 63))


cdef inline void locate(
    const Job* job, Py_ssize_t start, Py_ssize_t n, Places* places
) noexcept nogil:
    cdef double u[BLOCK]
    cdef double buffers[2][BLOCK]
    cdef const double* first = read(job.first, start, n, buffers[0])
    cdef const double* v = NULL
    cdef Py_ssize_t t
    if job.second.data:
        v = read(job.second, start, n, buffers[1])
        place(job.v_axis, v, n, places.v_slivers, places.v)
    if job.relative:
        for t in range(n):
            u[t] = (first[t] - job.centre) / v[t] * job.gain + job.shift
    else:
        for t in range(n):
            u[t] = (first[t] - job.centre) * job.gain + job.shift
    place(job.u_axis, u, n, places.u_slivers, places.u)


cdef inline Py_ssize_t cell_of(const Job* job, const Places* places, Py_ssize_t t) noexcept nogil:
    cdef Py_ssize_t cell = job.u_axis.cell_of_sliver[places.u_slivers[t]]
    if job.second.data:
        return cell * job.v_cells + job.v_axis.cell_of_sliver[places.v_slivers[t]]
    return cell


cdef inline void find_slots(
    const Job* job, Py_ssize_t start, Py_ssize_t n, Places* places
) noexcept nogil:
    """Locates a block, and marks the rows with no slot, which then get the spare one at the end."""
    cdef Py_ssize_t t, slot
    locate(job, start, n, places)
    for t in range(n):
        slot = job.slots[cell_of(job, places, t)]
        if slot < 0:
            job.marks[(start + t) >> 3] |= 1 << ((start + t) & 7)
            slot = job.slot_count - 1
        places.slots[t] = <uint32_t>slot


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


cdef inline void powers(double x, double* out) noexcept nogil:
    """1, x, … x^7, as products that fill one vector."""
    cdef double factor[ORDER]
    cdef int bit
    cmix_combine(out, x, cmix_lane_bits[0], cmix_lane_bits[1])
    for bit in range(1, 3):
        x *= x
        cmix_combine(factor, x, cmix_lane_bits[2 * bit], cmix_lane_bits[2 * bit + 1])
        cmix_multiply(out, factor)


cdef inline void spread_stretch(const Job* job, Py_ssize_t index, int across) noexcept nogil:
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
            powers(places.u[t], term)
            cmix_scale(term, counts[t])
            for j in range(across):
                cmix_combine(moments + j * ORDER, 1.0, term, moments + j * ORDER)
                cmix_scale(term, v)
        start += n


cdef void spread_task "spread_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    if job.second.data:
        spread_stretch(&job, index, ORDER)
    else:
        spread_stretch(&job, index, 1)


cdef inline void interpolate_stretch(const Job* job, Py_ssize_t index, int across) noexcept nogil:
    cdef Places places
    cdef double in_u[BLOCK * ORDER]  # each row's polynomial, at its v
    cdef double c[ORDER]
    cdef double value
    cdef const double* polynomial
    cdef Py_ssize_t start = index * job.stretch, stop = min(start + job.stretch, job.rows), n, t, j
    while start < stop:
        n = min(<Py_ssize_t>BLOCK, stop - start)
        find_slots(job, start, n, &places)
        for t in range(n):
            polynomial = job.table + <Py_ssize_t>places.slots[t] * across * ORDER
            cmix_copy(c, polynomial + (across - 1) * ORDER)
            for j in range(across - 2, -1, -1):
                cmix_combine(c, places.v[t], c, polynomial + j * ORDER)
            cmix_copy(in_u + t * ORDER, c)
        for t in range(n):
            value = in_u[t * ORDER + ORDER - 1]
            for j in range(ORDER - 2, -1, -1):
                value = value * places.u[t] + in_u[t * ORDER + j]
            job.out[start + t] = value
        start += n


cdef void interpolate_task "interpolate_task"(
    void* data, Py_ssize_t index, int _thread
) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    if job.second.data:
        interpolate_stretch(&job, index, ORDER)
    else:
        interpolate_stretch(&job, index, 1)


cdef Column column_of(const double[:] values) except *:
    return Column(<const char*>&values[0], values.strides[0])


cdef Axis axis_of(description) except *:
    cdef const int32_t[::1] cells = description.cell_of_sliver
    return Axis(
        description.offset, <int64_t>description.first, cells.shape[0] // 2 - 1,
        description.finest, description.packed_bits, &cells[0],
    )


cdef Job job_on(mesh) except *:
    cdef Job job
    first, job.centre, job.gain, job.shift, job.relative = mesh.u
    job.first, job.rows, job.stretch = column_of(first), len(first), STRETCH
    job.u_axis, job.second.data = axis_of(mesh.along), NULL
    if mesh.v is not None:
        job.second, job.v_axis = column_of(mesh.v), axis_of(mesh.across)
        job.v_cells = mesh.across.cells + 1
    return job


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
    job.counts, job.table = column_of(counts), &moments[0, 0, 0, 0]
    job.slot_count, job.stretch = moments.shape[1], (job.rows // moments.shape[0] // 8 + 1) * 8
    return marked_rows(spread_task_vectorised, &job, slots, 3)


def interpolate(mesh, slots, double[:, :, ::1] polynomials, double[::1] out):
    """Evaluates polynomials[slot, j, i] at each row. Returns the rows `outside`, left at 0."""
    cdef Job job = job_on(mesh)
    job.table, job.slot_count, job.out = &polynomials[0, 0, 0], polynomials.shape[0], &out[0]
    return marked_rows(interpolate_task_vectorised, &job, slots, 3)
