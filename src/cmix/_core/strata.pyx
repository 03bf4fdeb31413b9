"""A sample of rows, stratified by the orders of magnitude of their columns, in one pass."""

from libc.stdint cimport uint32_t
from libc.string cimport memset

from cmix._core.buffers cimport doubles_of, memory_of
from cmix._core.parallel cimport run
from cmix._core.vector_math cimport to_bits

import numpy as np


cdef extern from "dispatch.h" nogil:
    "CMIX_VECTORISE(sample_task)"
    void sample_task_vectorised(void*, Py_ssize_t, int) noexcept
    void cmix_prefetch(const void*)

cdef enum:
    STRATA = 4096  # any more share them
    BLOCK = 128
    AHEAD = 512  # rows

cdef struct Job:
    const double** columns
    const double* centres
    const double* floors
    Py_ssize_t width, size, step, first, kept
    Py_ssize_t* rows
    Py_ssize_t* strata  # of the rows kept
    Py_ssize_t due[STRATA]  # the rank of each stratum's next row to keep
    Py_ssize_t left[STRATA]  # and how many of its rows away that is


cdef inline void add_column(
    uint32_t* keys, const double* x, Py_ssize_t n, double centre, double floor
) noexcept nogil:
    """Adds the sign, and the exponent but for its last bit: a power of 4."""
    cdef uint32_t least = <uint32_t>(to_bits(floor) >> 53), bits
    cdef Py_ssize_t k
    for k in range(n // 8):
        cmix_prefetch(x + AHEAD + 8 * k)
    for k in range(n):
        bits = <uint32_t>(to_bits(x[k] - centre) >> 53)
        keys[k] = (keys[k] * 61 + 2 * max(bits & 1023, least) + (bits >> 10)) & (STRATA - 1)


cdef inline void keep(Job* job, Py_ssize_t row, uint32_t key) noexcept nogil:
    cdef Py_ssize_t rank = job.due[key]
    job.rows[job.kept], job.strata[job.kept] = row, key
    job.kept += 1
    job.due[key] = (rank if rank < job.first else rank | (job.step - 1)) + 1
    job.left[key] = job.due[key] - rank


cdef void sample_task "sample_task"(void* data, Py_ssize_t _index, int _thread) noexcept nogil:
    cdef Job* job = <Job*>data
    cdef uint32_t keys[BLOCK + 4]
    cdef uint32_t key, soon, later, latest, last
    cdef Py_ssize_t start = 0, n, k
    while start < job.size:
        n = min(<Py_ssize_t>BLOCK, job.size - start)
        memset(keys, 0, sizeof(keys))
        for k in range(job.width):
            add_column(keys, job.columns[k] + start, n, job.centres[k], job.floors[k])
        # Some processors start no load until they know where all earlier stores go, so keys are
        # read a few turns before they are needed.
        soon, later, latest, last = keys[0], keys[1], keys[2], keys[3]
        for k in range(n):
            key, soon, later, latest, last = soon, later, latest, last, keys[k + 4]
            job.left[key] -= 1
            if job.left[key] == 0:
                keep(job, start + k, key)
        start += n


def sample(list columns, list centres, list floors, Py_ssize_t step, Py_ssize_t first):
    """The `first` rows of each stratum and then every `step`th; and how many each stands for.

    A column counts by its distance from its centre, or by its floor if that is more. `step` is a
    power of 2, and `first` is at least 1.
    """
    cdef Job job
    cdef Py_ssize_t k
    job.width, job.size = len(columns), len(columns[0])
    job.step, job.first, job.kept = step, first, 0
    addresses, marks = np.empty(job.width, np.intp), np.array([centres, floors], float)
    rows, strata = np.empty((2, min(job.size, job.size // step + STRATA * first)), np.intp)
    job.columns, job.centres = <const double**>memory_of(addresses), <double*>memory_of(marks)
    job.floors = job.centres + job.width
    job.rows, job.strata = <Py_ssize_t*>memory_of(rows), <Py_ssize_t*>memory_of(strata)
    for k in range(job.width):
        job.columns[k] = doubles_of(columns[k], 1).data
    for k in range(STRATA):
        job.due[k] = job.left[k] = 1
    run(sample_task_vectorised, &job, 1, 0)
    cdef double[::1] sizes = np.empty(job.kept)
    for k in range(job.kept):
        sizes[k] = job.due[job.strata[k]] - job.left[job.strata[k]]
    own = strata[:job.kept]
    return rows[:job.kept], np.divide(sizes, np.bincount(own)[own])
