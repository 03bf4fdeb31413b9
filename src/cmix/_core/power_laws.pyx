"""The terms of the normal, t and negative binomial laws that vary with X. Arrays broadcast."""

from libc.math cimport M_LN2, M_PI, fabs, sqrt
from libc.stdint cimport uint64_t

from cmix._core.elementwise cimport BLOCK, Block, evaluate
from cmix._core.vector_math cimport (
    atanh_series, from_bits, small_integer, to_bits, vector_log, vector_log1p
)


cdef extern from *:
    """
    CMIX_VECTORISE(normal_block)
    CMIX_VECTORISE(student_block)
    CMIX_VECTORISE(peak_block)
    CMIX_VECTORISE(counts_block)
    """
    void normal_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void student_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void peak_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void counts_block_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef const double STEEP = 64


cdef void normal_block "normal_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Py_ssize_t i
    cdef double z
    for i in range(n):
        z = (b.arguments[0][i] - b.arguments[1][i]) * b.arguments[2][i]
        b.out[i] = b.arguments[3][i] - z * z


cdef void student_block "student_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Py_ssize_t i, delicate = 0
    cdef double z
    cdef double ratios[BLOCK]
    cdef uint64_t bits
    for i in range(n):
        z = (b.arguments[0][i] - b.arguments[1][i]) * b.arguments[2][i]
        b.out[i] = 1 + z * z
        delicate += (not b.out[i] < 1e300) | (b.arguments[3][i] > STEEP)
    # As in `vector_log`, for finite numbers from 1 up. Short loops keep the processor busy.
    for i in range(n):
        bits = to_bits(b.out[i]) + 0x00095F619980C433ULL
        z = from_bits((bits & 0x000FFFFFFFFFFFFFULL) + 0x3FE6A09E667F3BCDULL)
        b.out[i], ratios[i] = small_integer(bits >> 52) - 1023, (z - 1) / (z + 1)
    for i in range(n):
        z = M_LN2 * b.out[i] + ratios[i] * (2 + atanh_series(ratios[i] * ratios[i]))
        b.out[i] = b.arguments[4][i] - b.arguments[3][i] * z
    # Rarely, the square overflows, or the power magnifies the rounding of 1 + z².
    for i in range(n if delicate else 0):
        z = fabs(b.arguments[0][i] - b.arguments[1][i]) * b.arguments[2][i]
        delicate = (not 1 + z * z < 1e300) | (b.arguments[3][i] > STEEP)
        z = vector_log1p(z * z if z < 1e150 else z) * (1 if z < 1e150 else 2)
        z = b.arguments[4][i] - b.arguments[3][i] * z
        b.out[i] = z if delicate else b.out[i]


cdef void peak_block "peak_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    """Stirling's series for Γ(a + ½) / Γ(a) at a = tails / 2 + 16, and 16 steps down from there."""
    cdef Block b = (<Block*>data)[0]
    cdef Py_ssize_t i, k
    cdef double half, r, s, above, below
    for i in range(n):
        half = b.arguments[0][i] / 2
        r, above, below = 1 / (half + 16), 1, 1
        for k in range(16):
            above *= (half + k) * r
            below *= (half + k + 0.5) * r
        s = r * r
        s = r * (-1 / 8. + s * (1 / 192. + s * (-1 / 640. + s * (17 / 14336. - s * 31 / 18432.))))
        b.out[i] = s + vector_log(above / (below * sqrt(2 * M_PI * half * r)))


cdef void counts_block "counts_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Py_ssize_t i
    cdef double k, mean, term
    for i in range(n):
        mean = b.arguments[1][i] * b.arguments[2][i]
        b.out[i] = (b.arguments[0][i] + b.arguments[3][i]) * vector_log1p(mean / b.arguments[3][i])
    for i in range(n):
        k, term = b.arguments[0][i], vector_log(b.arguments[1][i] * b.arguments[2][i])
        b.out[i] = b.arguments[4][i] + (k * term if k > 0 else 0) - b.out[i]


def normal(y, x, gain, top):
    """top − ((y − x) · gain)²."""
    return evaluate(normal_block_vectorised, (y, x, gain, top), 0.5)


def student(y, x, gain, power, top):
    """top − power · ln(1 + ((y − x) · gain)²)."""
    return evaluate(student_block_vectorised, (y, x, gain, power, top), 1.5)


def student_peak(tails):
    """The log-density of Student's t at 0."""
    return evaluate(peak_block_vectorised, (tails,), 5.0)


def counts(k, x, exposure, shape, rest):
    """rest + k · ln m − (k + shape) · ln(1 + m / shape), where m = x · exposure."""
    return evaluate(counts_block_vectorised, (k, x, exposure, shape, rest), 3.0)
