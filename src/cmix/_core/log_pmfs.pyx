"""Log-probabilities of counts, over arrays that broadcast.

Each is the sum of a costly part that needs only some of the arguments, and the rest. Where
broadcasting repeats that part, it is computed beforehand; the bits are the same either way.
"""

cimport cmix._core.saddle_point as formulas
from cmix._core.elementwise cimport BLOCK, Block, evaluate_into, evaluate_one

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

# Ratios get a loop of their own: a processor overlaps more turns of two short loops than of one.
cdef struct Ratios:
    double n[BLOCK]
    double s[BLOCK]


cdef inline void store(
    Ratios* ratios, Py_ssize_t i, double x, double m, double difference
) noexcept nogil:
    cdef formulas.Ratio ratio = formulas.ratio_of(x, m, difference)
    ratios.n[i], ratios.s[i] = ratio.n, ratio.s


cdef inline formulas.Ratio load(const Ratios* ratios, Py_ssize_t i) noexcept nogil:
    return formulas.Ratio(ratios.n[i], ratios.s[i])


cdef inline void poisson(
    const double* k, const double* mean, const double* peak, Py_ssize_t n, bint whole, double* out
) noexcept nogil:
    cdef Ratios ratios
    cdef Py_ssize_t i
    for i in range(n):
        store(&ratios, i, k[i], mean[i], k[i] - mean[i])
    for i in range(n):
        if whole:
            out[i] = formulas.whole_poisson_from_peak(k[i], mean[i], peak[i], load(&ratios, i))
        else:
            out[i] = formulas.poisson_from_peak(k[i], mean[i], peak[i], load(&ratios, i))


cdef void poisson_peaks "poisson_peaks"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Py_ssize_t i
    for i in range(n):
        b.out[i] = formulas.poisson_peak(b.arguments[0][i])


cdef void poisson_rest "poisson_rest"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    poisson(b.arguments[0], b.arguments[1], b.arguments[2], n, False, b.out)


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
    poisson(b.arguments[0], b.arguments[1], b.arguments[2], n, True, b.out)


cdef void binomial_peaks "binomial_peaks"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Py_ssize_t i
    for i in range(n):
        b.out[i] = formulas.binomial_peak(b.arguments[0][i], b.arguments[1][i])


cdef void binomial_rest "binomial_rest"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Ratios successes, failures
    cdef double k, trials, p
    cdef Py_ssize_t i
    for i in range(n):
        k, trials, p = b.arguments[0][i], b.arguments[1][i], b.arguments[2][i]
        store(&successes, i, k, trials * p, formulas.excess(k, trials, p))
        store(&failures, i, trials - k, trials * (1.0 - p), -formulas.excess(k, trials, p))
    for i in range(n):
        k, trials, p = b.arguments[0][i], b.arguments[1][i], b.arguments[2][i]
        b.out[i] = formulas.binomial_from_peak(
            k, trials, p, b.arguments[3][i], load(&successes, i), load(&failures, i)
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
    cdef Ratios ratios
    cdef Py_ssize_t i, small = 0
    for i in range(n):
        end = formulas.stirling_error(a[i] + k[i])
        b.out[i] = end.above / end.below
        small += (a[i] + k[i] < 1) & (k[i] > 0)
    if small:  # never for whole k
        for i in range(n):
            b.out[i] = formulas.rising_start(a[i] + k[i])
    for i in range(n):
        store(&ratios, i, a[i] + k[i], a[i], k[i])
    for i in range(n):
        b.out[i] = formulas.rising_from_errors(
            a[i], k[i], b.arguments[2][i], b.out[i], load(&ratios, i)
        )


cdef double one_poisson_logpmf(double k, double mean) noexcept nogil:
    cdef double[2] arguments = [k, mean]
    return evaluate_one(whole_poisson_peaks_vectorised, whole_poisson_rest_vectorised, arguments, 2)


cdef double one_binomial_logpmf(double k, double n, double p) noexcept nogil:
    cdef double[3] arguments = [k, n, p]
    return evaluate_one(binomial_peaks_vectorised, binomial_rest_vectorised, arguments, 3)


def log_poisson(k, mean, out=None):
    return evaluate_into(poisson_peaks_vectorised, 1, poisson_rest_vectorised, (k, mean), 1, out)


def poisson_logpmf(k, mean, out=None):
    return evaluate_into(
        whole_poisson_peaks_vectorised, 1, whole_poisson_rest_vectorised, (k, mean), 1, out
    )


def binomial_logpmf(k, n, p, out=None):
    return evaluate_into(binomial_peaks_vectorised, 2, binomial_rest_vectorised, (k, n, p), 2, out)


def log_rising(a, k, out=None):
    return evaluate_into(rising_starts_vectorised, 1, rising_rest_vectorised, (a, k), 1.5, out)
