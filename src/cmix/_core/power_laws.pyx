"""The terms of the normal, t and negative binomial laws that vary with X. Arrays broadcast."""

from libc.math cimport fabs

from cmix._core.elementwise cimport Block, evaluate
from cmix._core.vector_math cimport vector_log, vector_log1p


cdef extern from *:
    """
    CMIX_VECTORISE(normal_block)
    CMIX_VECTORISE(student_block)
    CMIX_VECTORISE(counts_block)
    """
    void normal_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void student_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void counts_block_vectorised(void*, Py_ssize_t, int) noexcept nogil


cdef void normal_block "normal_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Py_ssize_t i
    cdef double z
    for i in range(n):
        z = (b.arguments[0][i] - b.arguments[1][i]) * b.arguments[2][i]
        b.out[i] = b.arguments[3][i] - z * z


cdef void student_block "student_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Py_ssize_t i
    cdef double z
    for i in range(n):
        z = fabs(b.arguments[0][i] - b.arguments[1][i]) / b.arguments[2][i]
        b.out[i] = vector_log1p(z * z if z < 1e150 else z) * (1 if z < 1e150 else 2)
    for i in range(n):
        b.out[i] = b.arguments[4][i] - b.arguments[3][i] * b.out[i]


cdef void counts_block "counts_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Py_ssize_t i
    cdef double k, mean, term
    for i in range(n):
        mean = b.arguments[1][i] * b.arguments[2][i]
        b.out[i] = (b.arguments[0][i] + b.arguments[3][i]) * vector_log1p(mean / b.arguments[3][i])
    for i in range(n):
        k, term = b.arguments[0][i], vector_log(b.arguments[1][i] * b.arguments[2][i])
        b.out[i] = b.arguments[4][i] + (k * term if k > 0 else 0) - b.out[i]


def normal(y, x, gain, top):
    """top − ((y − x) · gain)²."""
    return evaluate(normal_block_vectorised, (y, x, gain, top), 0.5)


def student(y, x, width, power, top):
    """top − power · ln(1 + ((y − x) / width)²)."""
    return evaluate(student_block_vectorised, (y, x, width, power, top), 2.0)


def counts(k, x, exposure, shape, rest):
    """rest + k · ln m − (k + shape) · ln(1 + m / shape), where m = x · exposure."""
    return evaluate(counts_block_vectorised, (k, x, exposure, shape, rest), 3.0)
