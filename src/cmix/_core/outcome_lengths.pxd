"""The length of one outcome under each exponential family, indexed by its statistic's mean.

Everything here is free of branches once `family` is a constant.
"""

from libc.math cimport INFINITY

from cmix._core.saddle_point cimport (
    binomial_peak, deviance, poisson_peak, ratio_of, whole_poisson_peak
)
from cmix._core.vector_math cimport vector_log

# In the order of cmix.codes.model.Kernel. Each family has one known number, `fixed`.
cdef enum:
    POISSON
    BINOMIAL  # the trials
    NEGATIVE_BINOMIAL  # r
    GAMMA  # the shape
    EXPONENTIAL
    NORMAL_MEAN  # the variance
    NORMAL_VARIANCE  # the mean
    PARETO  # the scale

cdef enum:
    SMALL_COUNTS = 256  # those below look up their least length


cdef inline double gap(double x, double mean, double difference) noexcept nogil:
    return deviance(x, mean, difference, ratio_of(x, mean, difference))


cdef inline double divergence(int family, double fixed, double x, double mean) noexcept nogil:
    """D(M_x ‖ M_mean), as a sum of terms that do not cancel. Not for the special gammas."""
    cdef double share, surplus
    if family == POISSON:
        return gap(x, mean, x - mean)
    if family == BINOMIAL:
        return gap(x, mean, x - mean) + gap(fixed - x, fixed - mean, mean - x)
    if family == NEGATIVE_BINOMIAL:
        share, surplus = (x + fixed) / (mean + fixed), (x - mean) / (mean + fixed) * fixed
        share = gap(x, share * mean, surplus) + gap(fixed, share * fixed, -surplus)
        return INFINITY if mean == INFINITY else share
    if family == GAMMA:
        share = fixed * (gap(mean, x, mean - x) / mean)
        return INFINITY if (mean == 0) | (mean == INFINITY) else share
    return (x - mean) * ((x - mean) * (0.5 / fixed))


cdef inline double constant_of(int family, double fixed) noexcept nogil:
    """The costly term that all outcomes share. Inside a loop, it prevents vectorising."""
    if family == NEGATIVE_BINOMIAL:
        return poisson_peak(fixed)
    if family == GAMMA:
        return poisson_peak(fixed) + vector_log(fixed)
    if family == NORMAL_MEAN:
        return 0.5 * vector_log(fixed) + 0.9189385332046728
    return vector_log(fixed) if family == PARETO else 0.0


cdef inline double least_length(int family, double fixed, double constant, double x) noexcept nogil:
    """−ln M_x(x), under the member that suits x best. Not for the special gammas."""
    if family == POISSON:
        return -whole_poisson_peak(x)
    if family == BINOMIAL:
        return -binomial_peak(x, fixed)
    if family == NEGATIVE_BINOMIAL:
        return vector_log((x + fixed) / fixed) - whole_poisson_peak(x) + (
            poisson_peak(x + fixed) - constant
        )
    if family == GAMMA:
        return vector_log(x) - constant
    return constant


cdef inline double length(
    int family, double fixed, double constant, double x, double mean
) noexcept nogil:
    """−ln M_mean(z), for the outcome z whose statistic is x."""
    # The special gammas allow x = 0, where the least length is −inf.
    if family == EXPONENTIAL:
        return x / mean + vector_log(mean)
    if family == NORMAL_VARIANCE:
        return 0.5 * (x / mean + vector_log(mean)) + 0.9189385332046728
    if family == PARETO:
        return x / mean + vector_log(mean) + (x + constant)
    return least_length(family, fixed, constant, x) + divergence(family, fixed, x, mean)
