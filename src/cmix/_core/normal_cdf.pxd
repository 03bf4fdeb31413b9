"""The normal cdf without branches, so that loops over it vectorise."""

from libc.math cimport fabs, fabsf
from libc.stdint cimport int32_t
from libc.string cimport memcpy

cdef enum:
    MILLS_TERMS = 22


cdef inline double cdf_of(double z, double bell) noexcept nogil:
    """Φ(z), given exp(−z²/2)."""
    # Φ(−z)·exp(z²/2) / t, for t = 4 / (4 + z) and z up to 39: a Chebyshev fit, in powers of 2t − 1.
    cdef double[MILLS_TERMS] mills = [
        -5.494082731493367e-10, 2.944623145408513e-09, -1.818954841419871e-09,
        -1.8871021986326752e-08, 3.587518516939577e-08, 6.635897864914938e-08,
        -2.5272891055186513e-07, -1.5693555854244134e-07, 1.4785950202586915e-06,
        1.7915387047869368e-07, -8.785682185583872e-06, -4.771044063780186e-07,
        5.777363087424801e-05, 3.3336090869307535e-05, -0.0004077046013979807,
        -0.0008699230936025637, 0.0018850472407764675, 0.01509914372284383,
        0.0466304644899434, 0.09678435018555112, 0.15197416049297274,
        0.18882128260393788,
    ]
    cdef double t = 4 / (4 + fabs(z)), u = 2 * t - 1, odd = 0, even = 0, tail
    cdef Py_ssize_t k
    for k in range(MILLS_TERMS // 2):
        odd, even = odd * (u * u) + mills[2 * k], even * (u * u) + mills[2 * k + 1]
    tail = bell * t * (even + u * odd)
    return 1 - tail if z > 0 else tail


cdef inline float single_bell(float z) noexcept nogil:
    """exp(−z²/2) for |z| ≤ 12, in single precision, which fills twice the lanes."""
    cdef float[6] powers = [  # of 2^r, for |r| ≤ ½
        0.001326697, 0.0096754597, 0.055507426, 0.24022122, 0.69314695, 1.0000001,
    ]
    cdef float exponent = z * z * <float>-0.72134752, scale = 0, total = 0
    cdef int32_t whole = <int32_t>(exponent + <float>127.5), bits = whole << 23, k
    memcpy(&scale, &bits, 4)
    exponent -= <float>(whole - 127)
    for k in range(6):
        total = total * exponent + powers[k]
    return total * scale


cdef inline float single_cdf(float z, float bell) noexcept nogil:
    """`cdf_of` for |z| ≤ 12, to about 1e-6 of itself."""
    cdef float[9] mills = [
        0.00011180509, -0.00041167749, -0.00091036759, 0.0018961067, 0.015106151, 0.046628548,
        0.096783902, 0.15197423, 0.18882129,
    ]
    cdef float one = 1, four = 4, t = four / (four + fabsf(z)), u = t + t - one, tail = 0
    cdef int k
    for k in range(9):
        tail = tail * u + mills[k]
    tail *= bell * t
    return one - tail if z > 0 else tail
