"""Log-likelihoods of counts as functions of a linear predictor, over arrays that broadcast.

Each takes (dispersion, y, size, predictor). Terms of the order of y·ln y cancel, so counts must not
be huge; the dispersion, which is a gamma law's shape or a beta law's concentration, may be.
"""

from cmix._core.elementwise cimport BLOCK, Block, evaluate_in_stages
from cmix._core.saddle_point cimport Fraction, stirling_error
from cmix._core.vector_math cimport vector_exp, vector_log, vector_log1p


cdef extern from *:
    """
    CMIX_VECTORISE(rate_constants)
    CMIX_VECTORISE(rate_terms)
    CMIX_VECTORISE(share_constants)
    CMIX_VECTORISE(share_terms)
    """
    void rate_constants_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void rate_terms_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void share_constants_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void share_terms_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    DISPERSION, Y, SIZE, PREDICTOR, CONSTANT


cdef inline double bounded(double dispersion) noexcept nogil:
    return min(max(dispersion, 1e-100), 1e100)


cdef inline void add_rising(
    double sign, double* a, const double* k, double* out, Py_ssize_t n
) noexcept nogil:
    """Adds ± (lnΓ(a + k) − lnΓ(a) + k). Stirling's series starts from a + 1 if a is below 1."""
    cdef double[BLOCK] start
    cdef Fraction low, high
    cdef Py_ssize_t i, small = 0
    for i in range(n):
        start[i] = a[i] + (1.0 if a[i] < 1 else 0.0)
        small += a[i] < 1
    for i in range(n):
        out[i] += sign * (start[i] - 0.5) * vector_log1p(k[i] / start[i])
    for i in range(n):
        out[i] += sign * k[i] * vector_log(start[i] + k[i])
    for i in range(n):
        low, high = stirling_error(start[i]), stirling_error(start[i] + k[i])
        out[i] += sign * (high.above / high.below - low.above / low.below)
    for i in range(n if small else 0):
        out[i] -= sign * (start[i] - a[i]) * vector_log1p(k[i] / a[i])


cdef inline void add_factorial(
    double sign, const double* k, double* out, Py_ssize_t n
) noexcept nogil:
    """Adds ± (ln k! + k), for whole k."""
    cdef Fraction error
    cdef double x
    cdef Py_ssize_t i
    for i in range(n):
        x = k[i] + 1
        error = stirling_error(x)
        out[i] += sign * (
            (x - 0.5) * vector_log(x) + (error.above / error.below - 0.08106146679532726)
        )


cdef void rate_constants "rate_constants"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef const double* y = b.arguments[Y]
    cdef double[BLOCK] shape
    cdef Py_ssize_t i
    for i in range(n):
        shape[i] = bounded(b.arguments[DISPERSION][i])
        b.out[i] = y[i] * vector_log(max(b.arguments[SIZE][i], 1e-200) / shape[i])
    add_rising(1, shape, y, b.out, n)
    add_factorial(-1, y, b.out, n)


cdef void rate_terms "rate_terms"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef const double* y = b.arguments[Y]
    cdef double[BLOCK] link, ratio, shape
    cdef Py_ssize_t i
    for i in range(n):
        shape[i] = bounded(b.arguments[DISPERSION][i])
        link[i] = min(max(b.arguments[PREDICTOR][i], -200.0), 200.0)
        ratio[i] = vector_exp(link[i]) * b.arguments[SIZE][i] / shape[i]
    for i in range(n):
        ratio[i] = y[i] * link[i] - (shape[i] + y[i]) * vector_log1p(ratio[i])
    for i in range(n):
        b.out[i] = b.arguments[CONSTANT][i] + ratio[i]


cdef void share_constants "share_constants"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef double[BLOCK] concentration, failures
    cdef Py_ssize_t i
    for i in range(n):
        concentration[i], b.out[i] = bounded(b.arguments[DISPERSION][i]), 0
        failures[i] = b.arguments[SIZE][i] - b.arguments[Y][i]
    add_factorial(1, b.arguments[SIZE], b.out, n)
    add_factorial(-1, b.arguments[Y], b.out, n)
    add_factorial(-1, failures, b.out, n)
    add_rising(-1, concentration, b.arguments[SIZE], b.out, n)


cdef void share_terms "share_terms"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef double[BLOCK] first, second, failures
    cdef double odds
    cdef Py_ssize_t i
    for i in range(n):
        odds = vector_exp(min(max(b.arguments[PREDICTOR][i], -200.0), 200.0))
        second[i] = bounded(b.arguments[DISPERSION][i]) / (1 + odds)
        first[i] = second[i] * odds
    for i in range(n):
        failures[i] = b.arguments[SIZE][i] - b.arguments[Y][i]
        b.out[i] = b.arguments[CONSTANT][i]
    add_rising(1, first, b.arguments[Y], b.out, n)
    add_rising(1, second, failures, b.out, n)


def negative_binomial(shape, y, exposure, predictor):
    """The gamma law's mean is exp(predictor)."""
    return evaluate_in_stages(
        rate_constants_vectorised, 3, rate_terms_vectorised, (shape, y, exposure, predictor), 4
    )


def beta_binomial(concentration, y, trials, predictor):
    """The beta law's mean has the logit `predictor`."""
    arguments = concentration, y, trials, predictor
    return evaluate_in_stages(share_constants_vectorised, 3, share_terms_vectorised, arguments, 10)
