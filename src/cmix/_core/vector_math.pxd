"""exp and log to about 1 ulp, without branches, so that loops over them vectorise.

Use them inside CMIX_VECTORISE tasks. In such a loop, join conditions with `&` and `|`, and
choose between values that are already computed: `and`, `or` and early returns become jumps.
"""

from libc.math cimport INFINITY, NAN
from libc.stdint cimport uint64_t
from libc.string cimport memcpy


cdef inline uint64_t to_bits(double x) noexcept nogil:
    cdef uint64_t bits = 0
    memcpy(&bits, &x, 8)
    return bits


cdef inline double from_bits(uint64_t bits) noexcept nogil:
    cdef double x = 0
    memcpy(&x, &bits, 8)
    return x


cdef inline double weighted(double weight, double term) noexcept nogil:
    """weight·term, where a zero weight hides any term.

    A choice would make the load of `term` conditional, and in an unrolled loop gcc 12 gives
    such loads the wrong mask. For AVX-512 it makes one of a comparison too, so there is none.
    """
    cdef uint64_t magnitude = to_bits(weight) & 0x7FFFFFFFFFFFFFFFULL
    return weight * from_bits(to_bits(term) & -((magnitude + 0x7FFFFFFFFFFFFFFFULL) >> 63))


cdef inline double small_integer(uint64_t n) noexcept nogil:
    """n < 2^52 as a double. AVX2 has no instruction for the cast."""
    return from_bits(n | 0x4330000000000000ULL) - 4503599627370496.0


cdef inline uint64_t wide_bits(double x) noexcept nogil:
    """The bits of x > 0 with a 12-bit exponent, biased by 1077, so that none is subnormal."""
    cdef bint tiny = x < 2.2250738585072014e-308
    cdef uint64_t bias = 0 if tiny else 0x0360000000000000ULL
    return to_bits(x * (18014398509481984.0 if tiny else 1.0)) + bias


cdef inline double vector_exp(double x) noexcept nogil:
    # Adding 1.5·2^52 + 1023 rounds to an integer, and leaves its biased form in the low bits.
    cdef double rounder = 6755399441056767.0
    # Underflow is slow on some CPUs, so a result of 0 is not computed.
    cdef bint vanishes = x < -745.14
    cdef double y = 0.0 if vanishes else x
    y = 710.0 if y > 710.0 else y
    cdef double n = (y * 1.4426950408889634 + rounder) - rounder
    cdef double r = (y - n * 0.6931471803691238) - n * 1.9082149292705877e-10
    cdef double r2 = r * r
    cdef double even = 2.7620085455018414e-07 * r2 + 2.4801521302241082e-05
    even = ((even * r2 + 0.001388888891720967) * r2 + 0.041666666666624136) * r2 + 0.5
    cdef double odd = 2.510038319586702e-08 * r2 + 2.7557268464831627e-06
    odd = ((odd * r2 + 0.00019841269863050506) * r2 + 0.008333333333330063) * r2
    y = 1.0 + (r + r2 * (even + r * (odd + 0.16666666666666669)))
    # 2^n comes in two factors, because it may be out of range when the result is not.
    cdef double half = 0.5 * n + rounder
    cdef double rest = (n - (half - rounder)) + rounder
    y = y * from_bits(to_bits(half) << 52) * from_bits(to_bits(rest) << 52)
    return 0.0 if vanishes else y


cdef inline double atanh_series(double z) noexcept nogil:
    """2·atanh(s)/s − 2 at z = s², for |s| ≤ 0.2007."""
    cdef double z2 = z * z
    cdef double even = (0.13208398002781363 * z2 + 0.18181735949669697) * z2 + 0.2857142856714695
    cdef double odd = (0.13619066042830322 * z2 + 0.1538893460259468) * z2 + 0.22222223069772148
    return z * (even * z2 + 0.6666666666666666 + z * (odd * z2 + 0.4000000000000823))


cdef inline double log_plus(double x, double correction) noexcept nogil:
    """ln x + correction, for a correction of the size of a rounding error."""
    # x = 2^n·(1 + f) with √½ ≤ 1 + f < √2, and ln(1 + f) = 2·atanh(s).
    cdef uint64_t bits = wide_bits(x) + 0x00095F619980C433ULL
    cdef double n = small_integer(bits >> 52) - 1077.0
    cdef double f = from_bits((bits & 0x000FFFFFFFFFFFFFULL) + 0x3FE6A09E667F3BCDULL) - 1.0
    cdef double s = f / (2.0 + f), half_square = 0.5 * f * f
    cdef double y = s * (half_square + atanh_series(s * s))
    y += n * 1.9082149292705877e-10 + correction
    y = n * 0.6931471803691238 + (f - (half_square - y))
    y = y if x < INFINITY else x
    y = NAN if x < 0 else y
    return -INFINITY if x == 0 else y


cdef inline double vector_log(double x) noexcept nogil:
    return log_plus(x, -0.0)


cdef inline double vector_log1p(double x) noexcept nogil:
    cdef double rounded = 1.0 + x
    cdef double y = log_plus(rounded, (x - (rounded - 1.0)) / rounded)
    return x if x == 0 else y
