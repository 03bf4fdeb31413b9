"""Log-probabilities of counts, over arrays that broadcast.

Each is the sum of a costly part that needs only some of the arguments, and the rest. Where
broadcasting repeats that part, it is computed beforehand; the bits are the same either way.
"""

cimport cmix._core.saddle_point as formulas
from cmix._core.elementwise cimport Block, evaluate_in_stages

cdef extern from *:
    """
    CMIX_VECTORISE(poisson_peaks)
    CMIX_VECTORISE(poisson_rest)
    CMIX_VECTORISE(whole_poisson_peaks)
    CMIX_VECTORISE(whole_poisson_rest)
    CMIX_VECTORISE(binomial_peaks)
    CMIX_VECTORISE(binomial_rest)
    CMIX_VECTORISE(rising_starts)
    CMIX_VECTORISE(rising_rest)
    """
    void poisson_peaks_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void poisson_rest_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void whole_poisson_peaks_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void whole_poisson_rest_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void binomial_peaks_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void binomial_rest_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void rising_starts_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void rising_rest_vectorised(void*, Py_ssize_t, int) noexcept nogil


cdef void poisson_peaks "poisson_peaks"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Py_ssize_t i
    for i in range(n):
        b.out[i] = formulas.poisson_peak(b.arguments[0][i])


cdef void poisson_rest "poisson_rest"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Py_ssize_t i
    for i in range(n):
        b.out[i] = formulas.poisson_from_peak(
            b.arguments[0][i], b.arguments[1][i], b.arguments[2][i]
        )


cdef void whole_poisson_peaks "whole_poisson_peaks"(
    void* data, Py_ssize_t n, int _thread
) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Py_ssize_t i
    for i in range(n):
        b.out[i] = formulas.whole_poisson_peak(b.arguments[0][i])


cdef void whole_poisson_rest "whole_poisson_rest"(
    void* data, Py_ssize_t n, int _thread
) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Py_ssize_t i
    for i in range(n):
        b.out[i] = formulas.whole_poisson_from_peak(
            b.arguments[0][i], b.arguments[1][i], b.arguments[2][i]
        )


cdef void binomial_peaks "binomial_peaks"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Py_ssize_t i
    for i in range(n):
        b.out[i] = formulas.binomial_peak(b.arguments[0][i], b.arguments[1][i])


cdef void binomial_rest "binomial_rest"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Py_ssize_t i
    for i in range(n):
        b.out[i] = formulas.binomial_from_peak(
            b.arguments[0][i], b.arguments[1][i], b.arguments[2][i], b.arguments[3][i]
        )


cdef void rising_starts "rising_starts"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Py_ssize_t i
    for i in range(n):
        b.out[i] = formulas.rising_start(b.arguments[0][i])


cdef void rising_rest "rising_rest"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef const double* a = b.arguments[0]
    cdef const double* k = b.arguments[1]
    cdef formulas.Fraction end
    cdef Py_ssize_t i, small = 0
    for i in range(n):
        end = formulas.stirling_error(a[i] + k[i])
        b.out[i] = end.above / end.below
        small += (a[i] + k[i] < 1) & (k[i] > 0)
    if small:  # never for whole k
        for i in range(n):
            b.out[i] = formulas.rising_start(a[i] + k[i])
    for i in range(n):
        b.out[i] = formulas.rising_from_errors(a[i], k[i], b.arguments[2][i], b.out[i])


def log_poisson(k, mean):
    return evaluate_in_stages(poisson_peaks_vectorised, 1, poisson_rest_vectorised, (k, mean), 1)


def poisson_logpmf(k, mean):
    return evaluate_in_stages(
        whole_poisson_peaks_vectorised, 1, whole_poisson_rest_vectorised, (k, mean), 1
    )


def binomial_logpmf(k, n, p):
    return evaluate_in_stages(binomial_peaks_vectorised, 2, binomial_rest_vectorised, (k, n, p), 2)


def log_rising(a, k):
    return evaluate_in_stages(rising_starts_vectorised, 1, rising_rest_vectorised, (a, k), 1.5)
