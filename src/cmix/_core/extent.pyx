"""What one pass tells of a long vector of numbers: its range, its sums, and whether it is whole."""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t, uint64_t

from cmix._core.counts cimport STRIDE, TWO_TO_52, Grid, address, fetch_ahead, grid_of, load
from cmix._core.parallel cimport run

import numpy as np


cdef extern from *:
    "CMIX_VECTORISE(extent_task)"
    void extent_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    LANES = 32
    STRETCH = 32768

cdef enum:
    LOW, HIGH, FRACTION, TOTAL, SQUARES, FIELDS

cdef struct Job:
    Grid grid
    double* fields  # FIELDS for each task


cdef inline const double* read(
    const Grid* grid, Py_ssize_t start, Py_ssize_t n, double* buffer
) noexcept nogil:
    cdef int64_t wide[STRIDE]
    cdef const int64_t* whole
    cdef const char* source = address(grid, 0, start)
    cdef Py_ssize_t i
    if not grid.floating:
        whole = load(grid, 0, start, n, wide)
        for i in range(n):
            buffer[i] = <double>whole[i] if grid.signed else <double><uint64_t>whole[i]
    elif grid.itemsize == 4:
        for i in range(n):
            buffer[i] = (<const float*>(source + i * grid.step))[0]
    elif grid.step == 8:
        return <const double*>source
    else:
        for i in range(n):
            buffer[i] = (<const double*>(source + i * grid.step))[0]
    return buffer


cdef inline void take_in(double* fields, Py_ssize_t step, double value) noexcept nogil:
    cdef double size = min(fabs(value), TWO_TO_52)
    cdef double fraction = fabs((size + TWO_TO_52) - TWO_TO_52 - size)
    cdef double low = fields[LOW * step], high = fields[HIGH * step], most = fields[FRACTION * step]
    fields[LOW * step] = value if value < low else low
    fields[HIGH * step] = value if value > high else high
    fields[FRACTION * step] = fraction if fraction > most else most
    fields[TOTAL * step] += value
    fields[SQUARES * step] += value * value


cdef inline void merge(const double* parts, Py_ssize_t step, double* fields) noexcept nogil:
    fields[LOW] = min(fields[LOW], parts[LOW * step])
    fields[HIGH] = max(fields[HIGH], parts[HIGH * step])
    fields[FRACTION] = max(fields[FRACTION], parts[FRACTION * step])
    fields[TOTAL] += parts[TOTAL * step]
    fields[SQUARES] += parts[SQUARES * step]


cdef inline void clear(double* fields, Py_ssize_t step) noexcept nogil:
    fields[LOW * step], fields[HIGH * step] = INFINITY, -INFINITY
    fields[FRACTION * step] = fields[TOTAL * step] = fields[SQUARES * step] = 0


cdef void extent_task "extent_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef double buffer[STRIDE]
    cdef double lanes[FIELDS * LANES]
    cdef const double* values
    cdef Py_ssize_t start = index * STRETCH, stop = min(start + STRETCH, job.grid.length)
    cdef Py_ssize_t n, i, lane
    for lane in range(LANES):
        clear(lanes + lane, LANES)
    while start < stop:
        n = min(<Py_ssize_t>STRIDE, stop - start)
        fetch_ahead(&job.grid, 0, start)
        values = read(&job.grid, start, n, buffer)
        for i in range(n // LANES):
            for lane in range(LANES):
                take_in(lanes + lane, LANES, values[i * LANES + lane])
        for i in range(n - n % LANES, n):
            take_in(lanes, LANES, values[i])
        start += n
    clear(job.fields + index * FIELDS, 1)
    for lane in range(LANES):
        merge(lanes + lane, LANES, job.fields + index * FIELDS)


def extent(values):
    """The least and the greatest number, whether all are whole, their sum and their sum of squares.

    NaN is left out of the first three, and makes both sums NaN.
    """
    cdef Job job
    job.grid = grid_of(values[None])
    cdef Py_ssize_t tasks = (job.grid.length + STRETCH - 1) // STRETCH, task
    cdef double[::1] parts = np.empty((tasks + 1) * FIELDS)
    cdef double* fields = &parts[tasks * FIELDS]
    job.fields = &parts[0]
    run(extent_task_vectorised, &job, tasks, 0.3 * job.grid.length)
    clear(fields, 1)
    for task in range(tasks):
        merge(job.fields + task * FIELDS, 1, fields)
    return fields[LOW], fields[HIGH], fields[FRACTION] == 0, fields[TOTAL], fields[SQUARES]
