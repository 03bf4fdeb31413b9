"""One reading's responsibilities among K components. K is a multiple of LANES."""

from libc.math cimport fabs

cdef enum:
    LANES = 8

# A reading's shares p sum to `total` under the components' totals n; `slope` is Σ n·p·(1 − p).
cdef struct Sums:
    double total, slope


cdef extern from "responsibilities.h" nogil:
    double dot "cmix_dot"(const double* a, const double* b, Py_ssize_t size)
    void share_sums "cmix_share_sums"(
        const double* a, const double* b, Py_ssize_t size, double z, bint own, double* p,
        double* out,
    )
    void four_dots "cmix_dots"(const double* rows, const double* b, Py_ssize_t size, double* out)
    void dots "cmix_eight_dots"(const float* rows, const float* b, Py_ssize_t size, float* out)


cdef inline double* aligned(double* memory) noexcept nogil:
    """The next start of a cache line, which is fewer than LANES numbers on."""
    return memory + (-<size_t>memory & 63) // 8  # a cast from an integer could alias anything


cdef inline Sums predictive_shares(
    const double* likelihood, const double* totals, Py_ssize_t size, double* p
) noexcept nogil:
    """For a reading that no total includes: its responsibilities are totals · p."""
    cdef double inverse = 1 / dot(likelihood, totals, size)
    cdef Py_ssize_t k
    for k in range(size):
        p[k] = likelihood[k] * inverse
    return Sums(1, 1)


cdef inline bint is_settled(Sums sums, double tol, double rounding) noexcept nogil:
    """Dividing by the total mends all of its error but the part that is not common to all p."""
    return fabs((sums.total - 1) * (sums.total - sums.slope)) <= tol * sums.slope + rounding


cdef inline double next_root(Sums sums, double* fall) noexcept nogil:
    """A factor on z, of at least `fall`.

    1 / total is concave in z, so Newton's method on it rises to the root from below.
    """
    cdef double step = 1 + sums.total * (sums.total - 1) / sums.slope
    if not step >= fall[0]:
        step, fall[0] = fall[0], max(fall[0] * fall[0], 1e-20)
    return step


cdef inline Sums left_out_shares(
    const double* likelihood, const double* totals, Py_ssize_t size, double tol, double* p
) noexcept nogil:
    """For a reading that the totals include: p = L / (z + L), with z such that totals · p = 1.

    The likelihoods must be positive, and the totals must sum to more than 1.
    """
    cdef double most, z, fall = 0.1
    cdef Sums sums
    cdef Py_ssize_t _attempt
    share_sums(likelihood, totals, size, 1, False, p, <double*>&sums)
    most = sums.total
    z = max(most - sums.slope / most, 0.2 * most)  # right if the totals are large
    for _attempt in range(100):
        share_sums(likelihood, totals, size, z, True, p, <double*>&sums)
        sums.slope += 1e-200
        if is_settled(sums, tol, 4e-16):
            break
        z = min(z * next_root(sums, &fall), most)
    return sums


cdef inline void responsibilities(
    const double* likelihood, const double* totals, Py_ssize_t size, bint fitted, double* out,
    double* spare,
) noexcept nogil:
    cdef Sums sums
    cdef Py_ssize_t k
    if fitted:
        sums = left_out_shares(likelihood, totals, size, 1e-7, out)
    else:
        sums = predictive_shares(likelihood, totals, size, out)
    cdef double inverse = 1 / sums.total
    for k in range(size):
        out[k] *= totals[k] * inverse
