"""What the kernels share that take the rows of a flexible source one at a time."""

from libc.stdint cimport uint8_t

cdef enum:
    STRIP = 32  # rows of one task

# As in `Compiled`, in _mixture/flexible/components.py.
cdef enum Statistic:
    LIKELIHOODS, MEAN, STD, NULL_PROBABILITY, CDF, SF, LFSR, QUANTILE

# Numbers that broadcast to (U, R).
cdef struct Table:
    const char* data
    Py_ssize_t set_step, row_step

ctypedef fused item:
    double
    uint8_t


cdef inline Table table_of(const item[:, :] values) except *:
    return Table(
        <const char*>&values[0, 0],
        values.strides[0] if values.shape[0] > 1 else 0,
        values.strides[1] if values.shape[1] > 1 else 0,
    )


cdef inline const char* entry(Table table, Py_ssize_t u, Py_ssize_t t) noexcept nogil:
    return table.data + u * table.set_step + t * table.row_step


cdef inline double number(Table table, Py_ssize_t u, Py_ssize_t t) noexcept nogil:
    return (<const double*>entry(table, u, t))[0]
