"""A quantile of a mixture of binomial laws, for every number of trials up to the largest.

One more trial raises the quantile by 0 or 1. So one walk finds them all, and needs each member's
mass at only the current value.
"""

from libc.stdlib cimport free, malloc

from cmix._core.buffers cimport Doubles, doubles_of
from cmix._core.parallel cimport run, team_size
from cmix._core.reals cimport total_of

import numpy as np


cdef extern from *:
    "CMIX_VECTORISE(walk_task)"
    void walk_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef double NEGLIGIBLE = 1e-28

cdef struct Job:
    const double* shares
    const double* weights
    double* out
    double* scratch
    double level
    Py_ssize_t members, width, shares_step


cdef void walk_task "walk_task"(void* data, Py_ssize_t b, int thread) noexcept nogil:
    cdef const Job* job = <Job*>data
    cdef double* shares = job.scratch + thread * (2 * job.members + 16)
    cdef double* leaving = shares + job.members  # each member's P(X = x, and the next succeeds)
    cdef double* out = job.out + b * job.width
    cdef double cdf = 0, x = 0, weight, target, flow, ratio
    cdef Py_ssize_t k, n, kept = 0
    for k in range(job.members):
        weight = job.weights[b * job.members + k]
        if weight >= NEGLIGIBLE:
            shares[kept] = job.shares[b * job.shares_step + k]
            leaving[kept] = weight * shares[kept]
            cdf += weight
            kept += 1
    out[0], target = 0, job.level * cdf
    for n in range(1, job.width):
        flow = total_of(leaving, kept)
        cdf -= flow
        if cdf >= target:
            ratio = n / (n - x)
            for k in range(kept):
                leaving[k] *= (1 - shares[k]) * ratio
        else:
            x += 1
            ratio = n / x
            cdf += flow * ratio
            for k in range(kept):
                leaving[k] *= shares[k] * ratio
        out[n] = x


def binomial_quantiles(shares, weights, double level, Py_ssize_t top):
    """[b, n]: the least x at which Σ_k weights[b, k]·Binomial(n, shares[b, k]) has cdf ≥ level.

    n runs from 0 to `top`. The cdf's error is about top·1e-16. `shares` may have one entry along b.
    """
    cdef Job job
    cdef Doubles members = doubles_of(weights, 2)
    cdef Py_ssize_t batch = members.shape[0]
    quantiles = np.empty((batch, top + 1))
    job.shares, job.weights = doubles_of(shares, 2).data, members.data
    job.out, job.level = doubles_of(quantiles, 2).data, level
    job.members, job.width = members.shape[1], top + 1
    job.shares_step = job.members if len(shares) > 1 else 0
    cdef double cost = batch * (0.3 * job.members + 8) * job.width
    cdef int team = min(team_size(cost), batch)
    job.scratch = <double*>malloc(team * (2 * job.members + 16) * sizeof(double))
    if not job.scratch:
        raise MemoryError
    try:
        run(walk_task_vectorised, &job, batch, cost, team)
    finally:
        free(job.scratch)
    return quantiles
