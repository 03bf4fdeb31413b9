"""The ways to split a count y into a negative binomial signal j and a background.

The background is negative binomial too, and Poisson if its `dispersion` is 0. The ways obey

    t(j + 1) / t(j) = odds · (shape + j)(y − j) / ((j + 1)(1 + dispersion · (y − j − 1))).

Given j, the signal's rate is gamma with the shape `shape` + j. At any point z, the densities g(j)
and cdfs G(j) of those laws obey g(j + 1) / g(j) = z / (shape + j) and G(j + 1) = G(j) − g(j + 1).
"""

from libc.math cimport fabs, sqrt
from libc.stdint cimport int64_t

from cmix._core.elementwise cimport Block, evaluate
from cmix._core.parallel cimport Task
from cmix._core.saddle_point cimport poisson_from_peak, poisson_peak, ratio_of
from cmix._core.vector_math cimport vector_exp, vector_log, vector_log1p, weighted


cdef extern from *:
    """
    CMIX_VECTORISE(peak_block)
    CMIX_VECTORISE(sum_block)
    CMIX_VECTORISE(moment_block)
    CMIX_VECTORISE(density_block)
    CMIX_VECTORISE(cdf_block)
    CMIX_VECTORISE(cdf_moment_block)
    CMIX_VECTORISE(log_add_block)
    """
    void peak_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void sum_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void moment_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void density_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void cdf_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void cdf_moment_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void log_add_block_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    Y, SHAPE, ODDS, DISPERSION, PEAK, Z
    POWER = 5

cdef enum Factor:  # of each t(j) / t(peak) in a sum
    ONE, MOMENT, DENSITY, CDF, CDF_MOMENT

cdef enum:
    GROUP = 64  # sums that advance in step, until the last has converged

cdef const double FAINT = -600


cdef void peak_block "peak_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef double y, shape, against, dispersion, first, half, product, root, peak
    cdef Py_ssize_t i
    for i in range(n):
        # Where the ratio is 1. A shape under 1 adds a second peak, at j = 0, which is left aside.
        y, against = b.arguments[Y][i], 1 / b.arguments[ODDS][i]
        shape = min(max(b.arguments[SHAPE][i], 1.0), 1e150)
        # A dispersion over 1 adds one at j = y, but a low one.
        against *= max(b.arguments[DISPERSION][i], 1.0)
        dispersion = min(b.arguments[DISPERSION][i], 1.0)
        first = 1 - against * dispersion
        half = max((y - shape - against * (1 + dispersion * (y - 2))) / 2, -1e150)
        product = max(shape * y - against * (1 + dispersion * (y - 1)), 0.0)
        root = sqrt(max(half * half + first * product, 0.0))
        peak = (half + root) / max(first, 1e-300) if half > 0 else product / (root - half + 1e-300)
        b.out[i] = max(min(peak + 0.5, y), 1.0)


cdef inline void add_side(
    const Block* b, Py_ssize_t start, Py_ssize_t n, bint upward, Factor factor, double* totals
) noexcept nogil:
    cdef double terms[GROUP]
    cdef double logs[GROUP]  # of densities that underflow, and may grow again; else 1
    cdef double[GROUP] densities, following, rises, cdfs
    cdef double j, y, z, shape, above, below, offset, density, step = 0
    cdef int64_t going = 1, faint = 0
    cdef Py_ssize_t i
    for i in range(n):
        terms[i] = 1
        if factor >= DENSITY:
            j = b.arguments[SHAPE][start + i] + b.arguments[PEAK][start + i] - 1
            z = b.arguments[Z][start + i]
            density = poisson_from_peak(j, z, poisson_peak(j), ratio_of(j, z, j - z))
            densities[i], cdfs[i] = vector_exp(density), 0
            logs[i] = density if density < FAINT else 1
            faint |= density < FAINT
    while going:
        going, offset = 0, step + 1 if upward else -step - 1
        for i in range(n):
            y, j = b.arguments[Y][start + i], b.arguments[PEAK][start + i]
            j = j + step if upward else j - step - 1
            above = b.arguments[ODDS][start + i] * (b.arguments[SHAPE][start + i] + j) * (y - j)
            below = (j + 1) * (1 + b.arguments[DISPERSION][start + i] * (y - j - 1))
            terms[i] = weighted(
                (j >= 1) & (j < y) & (terms[i] > 1e-18) & (terms[i] < 1e300),
                terms[i] * (above / below if upward else below / above),
            )
            going |= terms[i] > 0
        if factor == ONE:
            for i in range(n):
                totals[i] += terms[i]
        elif factor == MOMENT:
            for i in range(n):
                totals[i] += terms[i] * offset * (offset if b.arguments[POWER][0] == 2 else 1)
        else:
            for i in range(n):
                shape = b.arguments[SHAPE][start + i] + b.arguments[PEAK][start + i]
                z = b.arguments[Z][start + i]
                rises[i] = (z / (shape + step) if upward else (shape - step - 1) / z) + 1e-305
                following[i] = densities[i] * rises[i]
            if faint:
                faint = 0
                for i in range(n):
                    logs[i] += weighted(logs[i] < FAINT, vector_log(rises[i]))
                    density, z = vector_exp(logs[i]), following[i]
                    following[i] = density if logs[i] < 1 else z
                    logs[i] = logs[i] if logs[i] < FAINT else 1
                    faint |= logs[i] < FAINT
            for i in range(n):
                density = following[i]
                cdfs[i] += -density if upward else densities[i]
                densities[i] = density
                totals[i] += weighted(terms[i], (
                    density if factor == DENSITY else cdfs[i] * (1 if factor == CDF else offset)
                ))
        step += 1


cdef inline void add_sides(void* data, Py_ssize_t n, Factor factor) noexcept nogil:
    """The sum over all j but the peak."""
    cdef Block b = (<Block*>data)[0]
    cdef double totals[GROUP]
    cdef Py_ssize_t start = 0, size, i
    while start < n:
        size = min(<Py_ssize_t>GROUP, n - start)
        for i in range(size):
            totals[i] = 0
        add_side(&b, start, size, True, factor, totals)
        add_side(&b, start, size, False, factor, totals)
        for i in range(size):
            b.out[start + i] = vector_log1p(totals[i]) if factor == ONE else totals[i]
        start += size


cdef void sum_block "sum_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    add_sides(data, n, ONE)


cdef void moment_block "moment_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    add_sides(data, n, MOMENT)


cdef void density_block "density_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    add_sides(data, n, DENSITY)


cdef void cdf_block "cdf_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    add_sides(data, n, CDF)


cdef void cdf_moment_block "cdf_moment_block"(void* data, Py_ssize_t n, int _t) noexcept nogil:
    add_sides(data, n, CDF_MOMENT)


cdef void log_add_block "log_add_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef double first, second, gap
    cdef Py_ssize_t i
    for i in range(n):
        first, second = b.arguments[0][i], b.arguments[1][i]
        gap = weighted(first != second, -fabs(first - second))
        b.out[i] = (first if first > second else second) + vector_log1p(vector_exp(gap))


def near_peak(y, shape, odds, dispersion):
    """A number from 1 to y whose floor is near the largest term."""
    return evaluate(peak_block_vectorised, (y, shape, odds, dispersion), 1.5)


def log_sum_of_splits(y, shape, odds, dispersion, peak, double terms):
    """ln Σ t(j) / t(peak) over j = 1 … y, of which about `terms` matter."""
    return evaluate(sum_block_vectorised, (y, shape, odds, dispersion, peak), 5 + terms / 2)


def moment_of_splits(y, shape, odds, dispersion, peak, int power, double terms):
    """Σ (j − peak)^power · t(j) / t(peak), for a power of 1 or 2."""
    arguments = y, shape, odds, dispersion, peak, power
    return evaluate(moment_block_vectorised, arguments, 5 + terms / 2)


def sum_of_gammas(str factor, y, shape, odds, dispersion, peak, z, double terms):
    """Σ factor · t(j) / t(peak) over j ≠ peak, at z.

    The factor "density" is g(j), "cdf" is G(j) − G(peak), and "cdf moment" that times j − peak.
    """
    cdef Task formula = cdf_moment_block_vectorised
    if factor != "cdf moment":
        formula = cdf_block_vectorised if factor == "cdf" else density_block_vectorised
    return evaluate(formula, (y, shape, odds, dispersion, peak, z), 5 + terms)


def log_add(first, second):
    """`np.logaddexp`, which NumPy does not vectorise."""
    return evaluate(log_add_block_vectorised, (first, second), 1.2)
