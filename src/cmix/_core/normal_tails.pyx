"""The normal cdf, alone or summed over the members of a mixture."""

from libc.math cimport fabs

from cmix._core.elementwise cimport BLOCK, Block, evaluate
from cmix._core.normal_cdf cimport cdf_of
from cmix._core.parallel cimport run
from cmix._core.vector_math cimport vector_exp, vector_log


cdef extern from *:
    """
    CMIX_VECTORISE(normal_block)
    CMIX_VECTORISE(mills_block)
    CMIX_VECTORISE(laplace_block)
    CMIX_VECTORISE(survey_task)
    """
    void normal_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void mills_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void laplace_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void survey_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    STRIP = 128  # rows of one task

cdef const double PEAK = 0.3989422804014327  # 1 / √(2π)

cdef struct Job:
    const double* x
    const double* weights
    const double* shares
    const double* centres
    const double* sds
    double* out
    Py_ssize_t points, members, rows


cdef void normal_block "normal_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Py_ssize_t i
    for i in range(n):
        b.out[i] = vector_exp(-0.5 * b.arguments[0][i] * b.arguments[0][i])
    for i in range(n):
        b.out[i] = cdf_of(b.arguments[0][i], b.out[i])


cdef inline void scale_tails(const double* cuts, Py_ssize_t n, double* out) noexcept nogil:
    """Turns exp(−min(a, 0)²/2) into `scaled_tail`, in place."""
    cdef Py_ssize_t i
    cdef double r, far
    for i in range(n):
        out[i] = cdf_of(-cuts[i], out[i])
    for i in range(n):
        r = 1 / max(cuts[i], 1.0)
        far, r = PEAK * r, r * r
        far *= 1 + r * (-1 + r * (3 + r * (-15 + r * (105 + r * (-945 + r * 10395)))))
        out[i] = far if cuts[i] > 38 else out[i]


cdef void mills_block "mills_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Py_ssize_t i
    cdef double a
    for i in range(n):
        a = min(b.arguments[0][i], 0.0)
        b.out[i] = vector_exp(-0.5 * a * a)
    scale_tails(b.arguments[0], n, b.out)


cdef void laplace_block "laplace_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef double[BLOCK] near_cuts, far_cuts, near, far, bells, exponents
    cdef Py_ssize_t i
    cdef double rate, distance, inner
    for i in range(n):
        rate = b.arguments[2][i] / b.arguments[3][i]
        distance = fabs(b.arguments[0][i] - b.arguments[1][i]) / b.arguments[2][i]
        near_cuts[i], far_cuts[i], inner = rate - distance, rate + distance, min(rate, distance)
        exponents[i] = inner * (inner / 2 - distance)
    for i in range(n):
        inner = min(near_cuts[i], 0.0)
        near[i] = bells[i] = vector_exp(-0.5 * inner * inner)
        far[i] = 1
    scale_tails(near_cuts, n, near)
    scale_tails(far_cuts, n, far)
    for i in range(n):
        inner = (near[i] + far[i] * bells[i]) / (2 * b.arguments[3][i])
        b.out[i] = vector_log(inner) + exponents[i]


cdef void survey_task "survey_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t first = index // job.points * STRIP, at = index % job.points * job.rows + first
    cdef Py_ssize_t n = min(<Py_ssize_t>STRIP, job.rows - first), i, j, k
    cdef double precisions[STRIP]
    cdef double zs[STRIP]
    cdef double bells[STRIP]
    cdef double sums[3][STRIP]
    cdef double cdf, mass, height
    for i in range(n):
        sums[0][i] = sums[1][i] = sums[2][i] = 0
    for k in range(job.members):
        if job.weights[k] == 0:
            continue
        j = k * job.rows + first
        for i in range(n):
            precisions[i] = 1 / job.sds[j + i]
            zs[i] = (job.x[at + i] - job.centres[j + i]) / job.sds[j + i]
            bells[i] = vector_exp(-0.5 * zs[i] * zs[i])
        for i in range(n):
            cdf, height = cdf_of(zs[i], bells[i]), PEAK * bells[i]
            mass = job.weights[k] * job.shares[j + i]
            sums[0][i] += mass * cdf
            sums[1][i] += mass * height * precisions[i]
            height = (job.x[at + i] - job.centres[j + i]) * cdf + job.sds[j + i] * height
            sums[2][i] += mass * height
    for k in range(3):
        for i in range(n):
            job.out[k * job.points * job.rows + at + i] += sums[k][i]


def normal_cdf(z):
    """Φ(z)."""
    return evaluate(normal_block_vectorised, (z,), 1.2)


def scaled_tail(a):
    """Φ(−a), times exp(a²/2) where a is positive."""
    return evaluate(mills_block_vectorised, (a,), 1.5)


def log_laplace_normal(y, mean, sd, scale):
    """The log-density of the sum of a Laplace variable and a normal error."""
    return evaluate(laplace_block_vectorised, (y, mean, sd, scale), 5.0)


def add_surveys(
    const double[:, ::1] x,
    const double[::1] weights,
    const double[:, ::1] shares,
    const double[:, ::1] centres,
    const double[:, ::1] sds,
    double[:, :, ::1] out,
):
    """Adds the cdf, the density and the shortfall at x, (M, R), to `out`, (3, M, R).

    The laws are (K, R), each with the mass weights[k] · shares[k, r]. A zero weight hides a law.
    """
    cdef Job job
    job.points, job.members, job.rows = x.shape[0], weights.shape[0], x.shape[1]
    if job.points * job.members * job.rows == 0:
        return
    job.x, job.weights, job.shares = &x[0, 0], &weights[0], &shares[0, 0]
    job.centres, job.sds, job.out = &centres[0, 0], &sds[0, 0], &out[0, 0, 0]
    run(
        survey_task_vectorised,
        &job,
        job.points * ((job.rows + STRIP - 1) // STRIP),
        2.0 * job.points * job.members * job.rows,
    )
