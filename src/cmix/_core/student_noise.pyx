"""A normal signal in noise with Student's law, over arrays that broadcast.

Each formula takes (y, width, tails, mean, scale), with 0 < width < inf and finite tails. Given its
precision τ / width² the noise is normal, and τ is gamma with the shape h = tails / 2 and the mean
1. The trapezoid rule in u = ln τ averages over that, to about 1e-6.
"""

from libc.math cimport fabs, sqrt
from libc.stdint cimport int64_t

from cmix._core.elementwise cimport Block, evaluate
from cmix._core.normal_cdf cimport cdf_of
from cmix._core.vector_math cimport vector_exp, vector_log


cdef extern from *:
    """
    CMIX_VECTORISE(total_block)
    CMIX_VECTORISE(mean_block)
    CMIX_VECTORISE(sd_block)
    CMIX_VECTORISE(cdf_block)
    CMIX_VECTORISE(density_block)
    CMIX_VECTORISE(shortfall_block)
    """
    void total_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void mean_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void sd_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void cdf_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void density_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void shortfall_block_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    Y, WIDTH, TAILS, MEAN, SCALE, X

cdef enum Result:
    TOTAL, CENTRE, SD, CDF, DENSITY, SHORTFALL

cdef enum:
    GROUP = 32  # sums that advance in step, until the last has converged

cdef const double PEAK = 0.3989422804014327  # 1 / √(2π)

# In units of `width`, from y if the signal is the wider, and otherwise from its mean.
cdef struct Group:
    double[GROUP] h, z, sd, variance, x
    double[GROUP] lowest, highest  # the integrand's modes lie between these u
    double[GROUP] start, step, top, total, first, second


cdef inline double height(double u, double tau, double h, double z, double lost) noexcept nogil:
    """The logarithm of the integrand, but for the factor √lost."""
    return h * (u + (1 - tau)) + 0.5 * (u - (z * tau) * (z * lost))


cdef inline double towards_mode(double tau, double h, double z, double variance) noexcept nogil:
    """A step that approaches the nearest mode, from whichever side."""
    cdef double lost = 1 / (1 + variance * tau)
    return (2 * h + lost) / (2 * h + (z * lost) * (z * lost))


cdef inline void locate(Group* g) noexcept nogil:
    """An outlier has two modes: one where the signal explains it, and one where the noise does."""
    cdef double[GROUP] low, high
    cdef double lost, at_low, at_high
    cdef Py_ssize_t i, _
    for i in range(GROUP):
        low[i], high[i] = 0, 1 + 0.5 / g.h[i]
    for _ in range(4):
        for i in range(GROUP):
            low[i] = towards_mode(low[i], g.h[i], g.z[i], g.variance[i])
            high[i] = towards_mode(high[i], g.h[i], g.z[i], g.variance[i])
    for i in range(GROUP):
        g.lowest[i], g.highest[i], g.start[i] = vector_log(low[i]), vector_log(high[i]), high[i]
    for i in range(GROUP):
        lost = 1 / (1 + g.variance[i] * low[i])
        at_low = height(g.lowest[i], low[i], g.h[i], g.z[i], lost) + 0.5 * vector_log(lost)
        lost = 1 / (1 + g.variance[i] * high[i])
        at_high = height(g.highest[i], high[i], g.h[i], g.z[i], lost) + 0.5 * vector_log(lost)
        g.top[i] = max(at_low, at_high)
    for i in range(GROUP):
        # The rule's error is the gamma law's characteristic function at 2π / step.
        g.step[i] = max(6.283 / sqrt(28 * g.h[i] + 100), (g.highest[i] - g.lowest[i]) / 4096)
        g.total[i] = g.first[i] = g.second[i] = 0


cdef inline void add_side(Group* g, bint upward, Result result) noexcept nogil:
    cdef double[GROUP] u, tau, ratio, lost, root, weight, alive, t, bell
    cdef double share, sd
    cdef int64_t going = 1
    cdef Py_ssize_t i
    for i in range(GROUP):
        ratio[i], alive[i] = vector_exp(g.step[i] if upward else -g.step[i]), 1
        u[i] = g.highest[i] + (g.step[i] if upward else 0)
        tau[i] = g.start[i] * (ratio[i] if upward else 1)
    while going:
        going = 0
        for i in range(GROUP):
            lost[i] = 1 / (1 + g.variance[i] * tau[i])
            root[i] = sqrt(lost[i])
            weight[i] = min(height(u[i], tau[i], g.h[i], g.z[i], lost[i]) - g.top[i], 600.0)
        for i in range(GROUP):
            weight[i] = vector_exp(max(weight[i], -400.0)) * root[i] * alive[i]
        if result >= CDF:
            for i in range(GROUP):
                share = -lost[i] if g.variance[i] > 1 else g.variance[i] * tau[i] * lost[i]
                t[i] = (g.x[i] - share * g.z[i]) / (g.sd[i] * root[i])
                bell[i] = min(fabs(t[i]), 38.0)
            for i in range(GROUP):
                bell[i] = vector_exp(-0.5 * bell[i] * bell[i]) if bell[i] < 38 else 0
        for i in range(GROUP):
            share = -lost[i] if g.variance[i] > 1 else g.variance[i] * tau[i] * lost[i]
            if result == CENTRE or result == SD:
                g.first[i] += weight[i] * share
            if result == SD:
                share *= g.z[i]
                g.second[i] += weight[i] * (share * share + g.variance[i] * lost[i])
            elif result == CDF:
                g.first[i] += weight[i] * cdf_of(t[i], bell[i])
            elif result == DENSITY:
                g.first[i] += weight[i] * bell[i] / root[i]
            elif result == SHORTFALL:
                sd = g.sd[i] * root[i]
                share = (g.x[i] - share * g.z[i]) * cdf_of(t[i], bell[i])
                g.first[i] += weight[i] * (share + sd * PEAK * bell[i])
        for i in range(GROUP):
            g.total[i] += weight[i]
            alive[i] = 1 if (
                (weight[i] > 1e-9 * g.total[i]) | ((u[i] > g.lowest[i]) & (not upward))
            ) & (u[i] > -700) & (u[i] < 100) else 0
            going |= alive[i] > 0
            u[i] += alive[i] * (g.step[i] if upward else -g.step[i])
            tau[i] *= ratio[i] if alive[i] > 0 else 1


cdef inline void average(void* data, Py_ssize_t size, Result result) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Group g
    cdef double[GROUP] origin
    cdef double y, mean, width, ratio, first
    cdef Py_ssize_t start = 0, n, i
    while start < size:
        n = min(<Py_ssize_t>GROUP, size - start)
        for i in range(n):
            y, mean = b.arguments[Y][start + i], b.arguments[MEAN][start + i]
            width = b.arguments[WIDTH][start + i]
            ratio = min(b.arguments[SCALE][start + i] / width, 1e100)
            g.h[i], g.variance[i] = b.arguments[TAILS][start + i] / 2, ratio * ratio
            g.sd[i], g.z[i] = ratio, max(min((y - mean) / width, 1e100), -1e100)
            origin[i] = y if g.variance[i] > 1 else mean
            if result >= CDF:
                g.x[i] = (b.arguments[X][start + i] - origin[i]) / width
        for i in range(n, GROUP):
            g.h[i], g.sd[i], g.variance[i], g.z[i], g.x[i] = 100, 1, 1, 0, 0
        locate(&g)
        add_side(&g, False, result)
        add_side(&g, True, result)
        for i in range(n):
            width, first = b.arguments[WIDTH][start + i], g.first[i] / g.total[i]
            if result == TOTAL:
                first = g.top[i] + vector_log(g.total[i] * g.step[i] * PEAK / width)
            elif result == CENTRE:
                first = origin[i] + width * (first * g.z[i])
            elif result == SD:
                first *= g.z[i]
                first = width * sqrt(max(g.second[i] / g.total[i] - first * first, 0.0))
            elif result == DENSITY:
                first *= PEAK / (width * g.sd[i])
            elif result == SHORTFALL:
                first *= width
            b.out[start + i] = first
        start += n


cdef void total_block "total_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    average(data, n, TOTAL)


cdef void mean_block "mean_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    average(data, n, CENTRE)


cdef void sd_block "sd_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    average(data, n, SD)


cdef void cdf_block "cdf_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    average(data, n, CDF)


cdef void density_block "density_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    average(data, n, DENSITY)


cdef void shortfall_block "shortfall_block"(void* data, Py_ssize_t n, int _t) noexcept nogil:
    average(data, n, SHORTFALL)


def log_integral(*arguments):
    """ln P(y), less the logarithm of the density of u at 0."""
    return evaluate(total_block_vectorised, arguments, 60)


def mean(*arguments):
    """X's mean, given y."""
    return evaluate(mean_block_vectorised, arguments, 60)


def sd(*arguments):
    """X's standard deviation, given y."""
    return evaluate(sd_block_vectorised, arguments, 60)


def cdf(*arguments):
    """P(X ≤ x | y). This and the next two take x last, and need a scale above 0."""
    return evaluate(cdf_block_vectorised, arguments, 150)


def density(*arguments):
    """X's density at x, given y."""
    return evaluate(density_block_vectorised, arguments, 100)


def shortfall(*arguments):
    """E max(x − X, 0), given y."""
    return evaluate(shortfall_block_vectorised, arguments, 150)
