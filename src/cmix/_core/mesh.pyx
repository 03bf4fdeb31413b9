"""Tally and gather for real rows: moments in the cells of a plane, and polynomials on them."""

from libc.math cimport NAN, fabs
from libc.stdint cimport int32_t, int64_t, uint64_t

from cmix._core.parallel cimport run
from cmix._core.vector_math cimport to_bits


cdef extern from "octet.h":
    """
    CMIX_VECTORISE(locate_task)
    CMIX_VECTORISE(spread_task)
    CMIX_VECTORISE(interpolate_task)
    """
    void locate_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void spread_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void interpolate_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void cmix_combine(double* out, double a, const double* x, const double* y) nogil
    void cmix_multiply(double* out, const double* x) nogil
    const double cmix_lane_bits[6][8]

cdef enum:
    ORDER = 8
    BLOCK = 512
    STRETCH = 32768

# The octaves of |c| + offset, from 2^first up, are each cut into 2^bits equal cells. `negative`
# cells mirror them below 0.
cdef struct Axis:
    double offset
    int64_t first, octaves, negative, cells
    const int64_t* bits
    const int64_t* starts

cdef struct Job:
    const double* u
    const double* v  # NULL on a line
    Py_ssize_t rows, stretch, slot_count
    Axis u_axis, v_axis
    int32_t* cells
    const int32_t* slots
    const double* frames  # for each slot: u's centre and 1 / half-width, then v's
    const double* counts
    Py_ssize_t counts_step
    double* polynomials
    double* out


cdef Axis axis_of(description) except *:
    cdef const int64_t[::1] bits = description.bits, starts = description.starts
    return Axis(
        description.offset, description.first, bits.shape[0], description.negative,
        description.cells, &bits[0], &starts[0],
    )


cdef inline void add_cells(
    Axis axis, const double* c, Py_ssize_t n, int64_t step, int64_t* cells
) noexcept nogil:
    """Adds step · each point's cell on this axis, or a very negative number if it lies off it."""
    cdef uint64_t pattern, octave, inside
    cdef int64_t cell
    cdef Py_ssize_t t
    for t in range(n):
        pattern = to_bits(fabs(c[t]) + axis.offset)
        octave = (pattern >> 52) - 1023 - axis.first
        inside = min(octave, <uint64_t>axis.octaves - 1)
        cell = axis.starts[inside] + ((pattern << 12 >> 12) >> (52 - axis.bits[inside]))
        cell = axis.negative + (cell ^ -<int64_t>(c[t] < 0))
        cells[t] += cell * step - (<int64_t>((inside != octave) | (cell < 0)) << 40)


cdef void locate_task "locate_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef int64_t cells[BLOCK]
    cdef int64_t outside = job.u_axis.cells * job.v_axis.cells
    cdef Py_ssize_t start = index * STRETCH, stop = min(start + STRETCH, job.rows), n, t
    while start < stop:
        n = min(<Py_ssize_t>BLOCK, stop - start)
        for t in range(n):
            cells[t] = 0
        add_cells(job.u_axis, job.u + start, n, job.v_axis.cells, cells)
        if job.v:
            add_cells(job.v_axis, job.v + start, n, 1, cells)
        for t in range(n):
            job.cells[start + t] = <int32_t>(outside if cells[t] < 0 else cells[t])
        start += n


cdef inline void powers(double x, double* out) noexcept nogil:
    """1, x, … x^7, as products that fill one vector."""
    cdef double factor[ORDER]
    cdef int bit
    cmix_combine(out, x, cmix_lane_bits[0], cmix_lane_bits[1])
    for bit in range(1, 3):
        x *= x
        cmix_combine(factor, x, cmix_lane_bits[2 * bit], cmix_lane_bits[2 * bit + 1])
        cmix_multiply(out, factor)


cdef void spread_task "spread_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t size = ORDER * (ORDER if job.v else 1), t, slot, j
    cdef double along[ORDER]
    cdef double weight, across
    cdef const double* frame
    cdef double* moments
    for t in range(index * job.stretch, min((index + 1) * job.stretch, job.rows)):
        slot = job.slots[job.cells[t]]
        if slot < 0:
            continue
        frame, weight = job.frames + 4 * slot, job.counts[t * job.counts_step]
        moments = job.polynomials + (index * job.slot_count + slot) * size
        powers((job.u[t] - frame[0]) * frame[1], along)
        cmix_combine(moments, weight, along, moments)
        if job.v:
            across = (job.v[t] - frame[2]) * frame[3]
            for j in range(1, ORDER):
                weight *= across
                cmix_combine(moments + j * ORDER, weight, along, moments + j * ORDER)


cdef void interpolate_task "interpolate_task"(
    void* data, Py_ssize_t index, int _thread
) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t size = ORDER * (ORDER if job.v else 1), t, slot, j
    cdef double c[ORDER]
    cdef double along[ORDER]
    cdef double across
    cdef const double* frame
    cdef const double* polynomial
    for t in range(index * job.stretch, min((index + 1) * job.stretch, job.rows)):
        slot = job.slots[job.cells[t]]
        if slot < 0:
            job.out[t] = NAN
            continue
        frame, polynomial = job.frames + 4 * slot, job.polynomials + slot * size
        powers((job.u[t] - frame[0]) * frame[1], along)
        if job.v:
            across = (job.v[t] - frame[2]) * frame[3]
            cmix_combine(c, across, polynomial + size - ORDER, polynomial + size - 2 * ORDER)
            for j in range(ORDER - 3, -1, -1):
                cmix_combine(c, across, c, polynomial + j * ORDER)
            cmix_multiply(along, c)
        else:
            cmix_multiply(along, polynomial)
        job.out[t] = ((along[0] + along[4]) + (along[2] + along[6])) + (
            (along[1] + along[5]) + (along[3] + along[7])
        )


cdef Job job_on(const double[::1] u, const double[::1] v, int32_t[::1] cells) except *:
    cdef Job job
    job.u, job.v, job.cells, job.rows, job.stretch = &u[0], NULL, &cells[0], u.shape[0], STRETCH
    if v is not None:
        job.v = &v[0]
    return job


def locate(u, v, u_axis, v_axis, cells):
    """Numbers each point's cell, v's part fastest. Points off the axes get the next number."""
    cdef Job job = job_on(u, v, cells)
    job.u_axis, job.v_axis.cells = axis_of(u_axis), 1
    if v is not None:
        job.v_axis = axis_of(v_axis)
    run(locate_task_vectorised, &job, (job.rows + STRETCH - 1) // STRETCH, 2.0 * job.rows)


def spread(
    u, v, cells, const int32_t[::1] slots, const double[:, ::1] frames, const double[:] counts,
    double[:, :, :, ::1] moments,
):
    """Adds count · v^j · u^i, in its cell's frame, to moments[part, slot, j, i] for each point.

    A cell whose slot is negative is skipped. The parts are equal stretches of the points.
    """
    cdef Job job = job_on(u, v, cells)
    job.slots, job.frames, job.polynomials = &slots[0], &frames[0, 0], &moments[0, 0, 0, 0]
    job.counts, job.counts_step = &counts[0], counts.strides[0] // <Py_ssize_t>sizeof(double)
    job.slot_count, job.stretch = moments.shape[1], job.rows // moments.shape[0] + 1
    run(spread_task_vectorised, &job, moments.shape[0], 4.0 * job.rows)


def interpolate(
    u, v, cells, const int32_t[::1] slots, const double[:, ::1] frames,
    double[:, :, ::1] polynomials, double[::1] out,
):
    """Evaluates polynomials[slot, j, i] at each point; NaN where the slot is negative."""
    cdef Job job = job_on(u, v, cells)
    job.slots, job.frames, job.polynomials = &slots[0], &frames[0, 0], &polynomials[0, 0, 0]
    job.out = &out[0]
    run(interpolate_task_vectorised, &job, (job.rows + STRETCH - 1) // STRETCH, 4.0 * job.rows)
