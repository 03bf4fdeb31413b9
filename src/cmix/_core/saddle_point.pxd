"""Log-probabilities of counts, as sums of terms that do not cancel (Loader, 2000).

Everything here is free of branches. Each formula is split into a part that needs few of its
arguments and the rest, so that the first can be computed once for many values of the others.
"""

from libc.math cimport INFINITY, NAN, fma
from libc.stdint cimport uint64_t

from cmix._core.vector_math cimport (
    atanh_series, from_bits, small_integer, vector_log, wide_bits
)

# 2^n·(1 + s)/(1 − s), with |s| ≤ 0.2
cdef struct Ratio:
    double n, s

cdef struct Fraction:
    double above, below


cdef inline Ratio ratio_of(double x, double m, double difference) noexcept nogil:
    """For finite x, m > 0. The caller may know x − m better than subtraction gives it."""
    # The bits are nearly a logarithm, which is enough to choose n.
    cdef uint64_t x_bits = wide_bits(x), m_bits = wide_bits(m)
    cdef uint64_t biased = ((x_bits >> 1) - (m_bits >> 1) + 0x8004000000000000ULL) >> 51
    cdef uint64_t exponent = (x_bits & 0xFFF0000000000000ULL) - 0x3FF0000000000000ULL
    cdef double n = small_integer(biased) - 4096.0
    cdef double top = from_bits(x_bits - exponent)
    cdef double bottom = from_bits(m_bits + (biased << 52) - exponent)
    cdef double scale = 0.5 if x > 1 else 1.0  # x + m must not overflow
    cdef double s = (scale * difference if n == 0 else top - bottom) / (
        scale * x + scale * m if n == 0 else top + bottom
    )
    return Ratio(n, s)


cdef inline double log_of(Ratio r) noexcept nogil:
    return (r.n * 0.6931471805599453 + 2.0 * r.s) + r.s * atanh_series(r.s * r.s)


cdef inline double deviance(double x, double m, double difference, Ratio r) noexcept nogil:
    """x·ln(x/m) − (x − m), for finite x ≥ 0 and any m ≥ 0, where r is x/m."""
    cdef double near = difference * r.s
    cdef double far = x * ((r.n * 0.6931471805599453 - 1.0) + 2.0 * r.s) + m
    cdef double value = (near if r.n == 0 else far) + (x * r.s) * atanh_series(r.s * r.s)
    value = INFINITY if (m == 0) | (m == INFINITY) else value
    return m if x == 0 else value


cdef inline Fraction stirling_error(double x) noexcept nogil:
    """ln x! − ln(√(2πx)·(x/e)^x) for x ≥ 1, by a rational fit with a relative error of 6e-15."""
    x = x if x < 1e18 else 1e18  # the powers must not overflow
    cdef double z = x * x
    cdef double p = (0.08333333333333333 * z + 1.3950682960293084) * z + 7.708783823942639
    p = ((p * z + 17.63908667316037) * z + 17.204727713363233) * z + 6.60960123670009
    cdef double q = ((z + 16.774152885684966) * z + 93.05502050733274) * z + 214.61826311229694
    q = ((q * z + 212.8341509081582) * z + 84.88394980098752) * z + 11.197145726523688
    cdef Fraction error
    error.above = (p * z + 0.7910337352131157) * z + 0.014016662494552933
    error.below = (q * z + 0.2872130957097131) * x
    return error


cdef inline double smooth_part(double x) noexcept nogil:
    """The Stirling error for x ≥ 1, and ln x! + x below 1."""
    cdef double p = (0.0015946376299721555 * x + 0.05903474103687413) * x + 0.5372476347249105
    p = ((p * x + 1.8873140930089785) * x + 2.931523312066887) * x + 1.9573838956824299
    cdef double q = (0.0002999286070995305 * x + 0.018144871264927868) * x + 0.2401278265807214
    q = ((q * x + 1.194436953379621) * x + 2.6594858581585448) * x + 2.6843872112576044
    cdef Fraction error = stirling_error(x)
    p = (p * x + 0.4227843350984673) * x
    q = q * x + 1.0
    return (p if x < 1 else error.above) / (q if x < 1 else error.below)


cdef inline bint is_count(double k) noexcept nogil:
    """Whether k is whole and not negative. Adding 2^52 rounds anything smaller."""
    return (k >= 0) & ((k >= 4503599627370496.0) | (
        (k + 4503599627370496.0) - 4503599627370496.0 == k
    ))


cdef inline double poisson_peak(double k) noexcept nogil:
    """ln Poisson(k; k) for real k: −inf below 0."""
    cdef double log_k = vector_log(k)
    cdef double value = k * log_k if k < 1 else -0.5 * log_k - 0.9189385332046728
    value -= smooth_part(k)
    value = -INFINITY if k < 0 else value
    return 0.0 if k == 0 else value


cdef inline double whole_poisson_peak(double k) noexcept nogil:
    """The same, but −inf unless k is a count."""
    cdef Fraction error = stirling_error(k)
    cdef double value = -0.5 * vector_log(k) - 0.9189385332046728 - error.above / error.below
    value = value if is_count(k) else -INFINITY
    value = 0.0 if k == 0 else value
    return value if k == k else NAN


cdef inline double poisson_from_peak(
    double k, double mean, double peak, Ratio ratio
) noexcept nogil:
    cdef double value = peak - deviance(k, mean, k - mean, ratio)
    value = peak if peak == -INFINITY else value
    return value if mean >= 0 else NAN


cdef inline double whole_poisson_from_peak(
    double k, double mean, double peak, Ratio ratio
) noexcept nogil:
    cdef double value = poisson_from_peak(k, mean, peak, ratio)
    # As in SciPy, whose formula meets inf − inf here.
    value = NAN if (k == INFINITY) & (mean >= 1) else value
    return NAN if (mean == INFINITY) & (peak < 0) & (peak > -INFINITY) else value


cdef inline double binomial_peak(double k, double n) noexcept nogil:
    """ln Binomial(k; n, k/n): NaN unless n is a count, and −inf unless k is one up to n."""
    cdef double rest = n - k
    cdef Fraction whole = stirling_error(n), one = stirling_error(k), other = stirling_error(rest)
    cdef double value = -0.5 * vector_log(k * (rest / n)) - 0.9189385332046728
    value += whole.above / whole.below - one.above / one.below - other.above / other.below
    value = 0.0 if (k == 0) | (rest == 0) else value
    value = NAN if n == INFINITY else value
    value = value if is_count(k) & (k <= n) else -INFINITY
    return value if is_count(n) & (k == k) else NAN


cdef inline double excess(double k, double n, double p) noexcept nogil:
    """k − n·p. Rounding the product would cost half the digits at n = 1e16."""
    return fma(-n, p, k)


cdef inline double binomial_from_peak(
    double k, double n, double p, double peak, Ratio successes, Ratio failures
) noexcept nogil:
    cdef double value = peak - deviance(k, n * p, excess(k, n, p), successes)
    value -= deviance(n - k, n * (1.0 - p), -excess(k, n, p), failures)
    value = peak if peak == -INFINITY else value
    return value if (p >= 0) & (p <= 1) else NAN


cdef inline double rising_start(double a) noexcept nogil:
    """The Stirling error at any a > 0."""
    cdef double small = (a + 0.5) * vector_log(a) + 0.9189385332046728
    return smooth_part(a) - (small if a < 1 else 0.0)


cdef inline double rising_from_errors(
    double a, double k, double start, double end, Ratio ratio
) noexcept nogil:
    """lnΓ(a + k) − lnΓ(a) − k·ln a, given the Stirling errors at a and a + k, and (a + k)/a."""
    cdef double value = (deviance(a + k, a, k, ratio) - 0.5 * log_of(ratio)) + (end - start)
    value = INFINITY if k == INFINITY else value
    value = 0.0 if (k == 0) | (k == 1) | (a == INFINITY) else value
    return value if (a > 0) & (k >= 0) else NAN
