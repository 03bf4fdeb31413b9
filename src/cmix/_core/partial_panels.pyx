"""Integrals of the products of `products.pyx` up to a place within one of their panels.

A product is named by its index in an array of shape (T, A, B).
"""

import numpy as np

from libc.math cimport INFINITY

from cmix._core.parallel cimport run
from cmix._core.vector_math cimport vector_exp

cdef extern from *:
    "CMIX_VECTORISE(partial_task)"
    void partial_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    N = 16  # nodes of a panel
    QUERIES = 1024  # of one task

cdef struct Job:
    const double* first
    const double* second
    const double* x
    const double* antiderivatives
    const double* totals
    const double* means
    const double* places
    const Py_ssize_t* which
    const Py_ssize_t* slots
    double* out
    Py_ssize_t size, start, count, A, B


cdef void partial_task "partial_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef double weights[N]
    cdef double terms[N]
    cdef double t, last = 2, before, now, mass, moment
    cdef Py_ssize_t i, j, degree, p, a, b, which
    for i in range(index * QUERIES, min((index + 1) * QUERIES, job.size)):
        p = job.slots[i] - job.start
        if <size_t>p >= <size_t>job.count:
            continue
        which, t = job.which[i], job.places[i]
        a, b = which // job.B % job.A, which % job.B
        if t != last:
            last, before, now = t, 1, t
            for j in range(N):
                weights[j] = job.antiderivatives[j]
            for degree in range(1, N + 1):
                for j in range(N):
                    weights[j] += now * job.antiderivatives[degree * N + j]
                before, now = now, 2 * t * now - before
        for j in range(N):
            terms[j] = job.first[(p * N + j) * job.A + a] + job.second[(p * N + j) * job.B + b]
        for j in range(N):
            t = terms[j] - job.totals[which]
            terms[j] = weights[j] * vector_exp(t if t < INFINITY else -INFINITY)
        mass = moment = 0
        for j in range(N):
            mass += terms[j]
            moment += terms[j] * (job.x[p * N + j] - job.means[which])
        job.out[i], job.out[job.size + i] = mass, moment


def integrate_up_to(
    const double[:, :, ::1] first,
    const double[:, :, ::1] second,
    const double[:, ::1] x,
    const double[:, ::1] antiderivatives,
    const double[::1] totals,
    const double[::1] means,
    const Py_ssize_t[::1] which,
    const double[::1] places,
    const Py_ssize_t[::1] slots,
    Py_ssize_t start,
    double[:, ::1] out,
):
    """Fills `out` with the mass and the moment of each query whose slot is among these panels.

    Args:
        first, second, x: As for `add_panels`, on the panels of the slots from `start` on.
        antiderivatives: Of each node's Lagrange polynomial, as Chebyshev series, (N + 1, N).
        totals, means: Each product's log-integral, and the origin of its moment.
        which, places, slots: Each query's product, its upper limit in [−1, 1], and its panel.
    """
    cdef Job job = Job(
        &first[0, 0, 0], &second[0, 0, 0], &x[0, 0], &antiderivatives[0, 0], &totals[0], &means[0],
        &places[0], &which[0], &slots[0], &out[0, 0],
        which.shape[0], start, x.shape[0], first.shape[2], second.shape[2],
    )
    run(partial_task_vectorised, &job, (job.size + QUERIES - 1) // QUERIES, 4.0 * job.size)


def last_below(
    const double[:, ::1] table,
    const Py_ssize_t[::1] starts,
    Py_ssize_t per_tile,
    const Py_ssize_t[::1] which,
    const double[::1] values,
):
    """For each product, its tile's last panel whose entry is at most the value; else its first.

    `table` rises within a tile, and has one column, or one for each product of a tile.
    """
    result = np.empty(which.shape[0], np.intp)
    cdef Py_ssize_t[::1] out = result
    cdef Py_ssize_t i, tile, column, low, span, half
    with nogil:
        for i in range(which.shape[0]):
            tile = which[i] // per_tile
            column = which[i] - tile * per_tile if table.shape[1] > 1 else 0
            low, span = starts[tile], starts[tile + 1] - starts[tile]
            while span > 1:
                half = span // 2
                low += half * (table[low + half, column] <= values[i])
                span -= half
            out[i] = low
    return result


def accumulate(double[:, :, ::1] sums, const Py_ssize_t[::1] starts):
    """Makes each panel's mass and any moment, (P, n, A · B), those of all before it, as shares."""
    cdef double[:, ::1] running = np.empty((sums.shape[1], sums.shape[2]))
    cdef Py_ssize_t tile, p, m, i
    cdef double own
    with nogil:
        for tile in range(starts.shape[0] - 1):
            running[:] = 0
            for p in range(starts[tile], starts[tile + 1]):
                for m in range(sums.shape[1]):
                    for i in range(sums.shape[2]):
                        own = sums[p, m, i]
                        sums[p, m, i] = running[m, i]
                        running[m, i] += own
            for i in range(sums.shape[2]):
                running[0, i] = 1 / (running[0, i] + 1e-300)
            for p in range(starts[tile], starts[tile + 1]):
                for m in range(sums.shape[1]):
                    for i in range(sums.shape[2]):
                        sums[p, m, i] *= running[0, i]
