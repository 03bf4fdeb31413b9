# Finding the cell of a mesh that each row lies in, and its place there, block by block.

from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from cmix._core.vector_math cimport from_bits, to_bits

cdef extern from "dispatch.h" nogil:
    void cmix_prefetch(const void*)

cdef enum:
    BLOCK = 128
    AHEAD = 512  # rows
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
    Py_ssize_t across  # the number of powers of v: 1 or ORDER
    Axis u_axis, v_axis
    const int32_t* slots
    double* table
    uint8_t* marks
    double* out
    double rounding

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


cdef inline Column column_of(const double[:] values) except *:
    return Column(<const char*>&values[0], values.strides[0])


cdef inline Axis axis_of(description) except *:
    cdef const int32_t[::1] cells = description.cell_of_sliver
    return Axis(
        description.offset, <int64_t>description.first, cells.shape[0] // 2 - 1,
        description.finest, description.packed_bits, &cells[0],
    )


cdef inline Job job_on(mesh) except *:
    cdef Job job
    first, job.centre, job.gain, job.shift, job.relative = mesh.u
    job.first, job.rows, job.stretch = column_of(first), len(first), STRETCH
    job.u_axis, job.second.data = axis_of(mesh.along), NULL
    if mesh.v is not None:
        job.second, job.v_axis = column_of(mesh.v), axis_of(mesh.across)
        job.v_cells = mesh.across.cells + 1
    return job
