"""Kullback–Leibler divergences between members of one exponential family."""

from cmix._core.outcome_lengths cimport (
    BINOMIAL, GAMMA, NEGATIVE_BINOMIAL, NORMAL_MEAN, POISSON, divergence
)
from cmix._core.parallel cimport run


cdef extern from *:
    "CMIX_VECTORISE(divergences_task)"
    void divergences_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    PER_TASK = 8192

cdef struct Pairs:
    int family
    double fixed
    Py_ssize_t size
    const double* x
    const double* means
    double* out


cdef inline void fill_divergences(
    int family, Pairs job, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(start, stop):
        job.out[i] = divergence(family, job.fixed, job.x[i], job.means[i])


cdef void divergences_task "divergences_task"(
    void* data, Py_ssize_t index, int _thread
) noexcept nogil:
    cdef Pairs job = (<Pairs*>data)[0]
    cdef Py_ssize_t start = index * PER_TASK, stop = min(start + PER_TASK, job.size)
    if job.family == POISSON:
        fill_divergences(POISSON, job, start, stop)
    elif job.family == BINOMIAL:
        fill_divergences(BINOMIAL, job, start, stop)
    elif job.family == NEGATIVE_BINOMIAL:
        fill_divergences(NEGATIVE_BINOMIAL, job, start, stop)
    elif job.family == GAMMA:
        fill_divergences(GAMMA, job, start, stop)
    else:
        fill_divergences(NORMAL_MEAN, job, start, stop)


def divergences(
    int family, double fixed, const double[::1] x, const double[::1] means, double[::1] out
):
    """out[i] = D(M_x[i] ‖ M_means[i])."""
    cdef Pairs job
    job.family, job.fixed, job.size = family, fixed, out.shape[0]
    if job.size:
        job.x, job.means, job.out = &x[0], &means[0], &out[0]
        run(divergences_task_vectorised, &job, 1 + (job.size - 1) // PER_TASK, 1.5 * job.size)
