"""The ways to split a count into a negative binomial signal and a Poisson background."""

from libc.math cimport log

from cmix._core.elementwise cimport Block, evaluate


cdef void sum_block(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef double y, shape, odds, signal, term, total
    cdef Py_ssize_t i
    for i in range(n):
        y, shape, odds = b.arguments[0][i], b.arguments[2][i], b.arguments[3][i]
        signal, term, total = b.arguments[1][i], 1, 1
        while signal < y and 1e-18 * total < term < 1e300:
            term *= odds * (shape + signal) * (y - signal) / (signal + 1)
            total += term
            signal += 1
        signal, term = b.arguments[1][i], 1
        while signal > 1 and 1e-18 * total < term < 1e300:
            signal -= 1
            term *= (signal + 1) / (odds * (shape + signal) * (y - signal))
            total += term
        b.out[i] = log(total)


def log_sum_of_splits(y, peak, shape, odds):
    """ln Σ t(j) / t(peak) over j = 1 … y.

    Here t(j + 1) / t(j) = odds·(shape + j)(y − j) / (j + 1). `peak` must be near the largest term.
    """
    return evaluate(sum_block, (y, peak, shape, odds), 40)
