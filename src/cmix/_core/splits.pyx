"""The ways to split a count y into a negative binomial signal j and a Poisson background.

Their probabilities t(j) obey t(j + 1) / t(j) = odds · (shape + j)(y − j) / (j + 1).
"""

from libc.math cimport fabs, sqrt
from libc.stdint cimport int64_t

from cmix._core.elementwise cimport Block, evaluate
from cmix._core.vector_math cimport vector_exp, vector_log, vector_log1p, weighted


cdef extern from *:
    """
    CMIX_VECTORISE(peak_block)
    CMIX_VECTORISE(sum_block)
    CMIX_VECTORISE(log_add_block)
    """
    void peak_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void sum_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void log_add_block_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    Y, SHAPE, ODDS, PEAK

cdef enum:
    GROUP = 64  # sums that advance in step, until the last has converged


cdef void peak_block "peak_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef double y, shape, against, half, product, root, peak
    cdef Py_ssize_t i
    for i in range(n):
        # Where the ratio is 1. A shape under 1 adds a second peak, at j = 0, which is left aside.
        y, against = b.arguments[Y][i], 1 / b.arguments[ODDS][i]
        shape = min(max(b.arguments[SHAPE][i], 1.0), 1e150)
        half, product = max((y - shape - against) / 2, -1e150), max(shape * y - against, 0.0)
        root = sqrt(half * half + product)
        peak = half + root if half > 0 else product / (root - half + 1e-300)
        b.out[i] = max(min(peak + 0.5, y), 1.0)


cdef inline void add_side(
    const Block* b, Py_ssize_t start, Py_ssize_t n, bint upward, double* totals
) noexcept nogil:
    cdef double terms[GROUP]
    cdef double j, y, above, below, step = 0
    cdef int64_t going = 1
    cdef Py_ssize_t i
    for i in range(n):
        terms[i] = 1
    while going:
        going = 0
        for i in range(n):
            y, j = b.arguments[Y][start + i], b.arguments[PEAK][start + i]
            j = j + step if upward else j - step - 1
            above = b.arguments[ODDS][start + i] * (b.arguments[SHAPE][start + i] + j) * (y - j)
            below = j + 1
            terms[i] = weighted(
                (j >= 1) & (j < y) & (terms[i] > 1e-18 * totals[i]) & (terms[i] < 1e300),
                terms[i] * (above / below if upward else below / above),
            )
            totals[i] += terms[i]
            going |= terms[i] > 0
        step += 1


cdef void sum_block "sum_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef double totals[GROUP]
    cdef Py_ssize_t start = 0, size, i
    while start < n:
        size = min(<Py_ssize_t>GROUP, n - start)
        for i in range(size):
            totals[i] = 1
        add_side(&b, start, size, True, totals)
        add_side(&b, start, size, False, totals)
        for i in range(size):
            b.out[start + i] = vector_log(totals[i])
        start += size


cdef void log_add_block "log_add_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef double first, second, gap
    cdef Py_ssize_t i
    for i in range(n):
        first, second = b.arguments[0][i], b.arguments[1][i]
        gap = weighted(first != second, -fabs(first - second))
        b.out[i] = (first if first > second else second) + vector_log1p(vector_exp(gap))


def near_peak(y, shape, odds):
    """A number from 1 to y whose floor is near the largest term."""
    return evaluate(peak_block_vectorised, (y, shape, odds), 1.5)


def log_sum_of_splits(y, shape, odds, peak, double terms):
    """ln Σ t(j) / t(peak) over j = 1 … y, of which about `terms` matter."""
    return evaluate(sum_block_vectorised, (y, shape, odds, peak), 5 + terms / 2)


def log_add(first, second):
    """`np.logaddexp`, which NumPy does not vectorise."""
    return evaluate(log_add_block_vectorised, (first, second), 1.2)
