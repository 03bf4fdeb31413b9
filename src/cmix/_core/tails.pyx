"""Tail probabilities of the gamma and beta laws, over arrays that broadcast.

A gamma law is a beta law whose b is vast, so one method serves both. The tail on the far side of x
from the mean is `front`, the density of ln x or of logit x, times a factor: a continued fraction
(DiDonato and Morris, 1992), or where a and b are both large, an integral by Gauss–Legendre.
The other tail is 1 less that, so it keeps its relative accuracy only if a and b are not near 0.
"""

from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int64_t

from cmix._core.elementwise cimport Block, evaluate
from cmix._core.saddle_point cimport deviance, poisson_peak, ratio_of
from cmix._core.vector_math cimport atanh_series, vector_exp, weighted


cdef extern from *:
    """
    CMIX_VECTORISE(gamma_front_block)
    CMIX_VECTORISE(beta_front_block)
    CMIX_VECTORISE(gamma_block)
    CMIX_VECTORISE(beta_block)
    CMIX_VECTORISE(rough_block)
    """
    void gamma_front_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void beta_front_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void gamma_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void beta_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void rough_block_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    GROUP = 32  # tails that advance in step, until the last has converged
    LARGE = 500  # the fraction takes about 3·√min(a, b) steps, so from here the integral is faster
    MOST_STEPS = 1000
    HALF_NODES = 12

cdef const double VAST = 1e100
cdef const double DEPTH = 40  # the integral ends where its integrand has fallen by e^40

# Half of Gauss–Legendre's rule on [0, 1]. The other half mirrors it.
cdef double[HALF_NODES] PLACES = [
    0.0024063900014893447, 0.012635722014345263, 0.0308627239986336, 0.056792236497799464,
    0.08999900701304853, 0.12993790421072282, 0.17595317403151223, 0.22728926430558022,
    0.28310324618697746, 0.3424786601519183, 0.40444056626319186, 0.4679715535686972,
]
cdef double[HALF_NODES] SHARES = [
    0.006170614899994345, 0.01426569431446678, 0.022138719408709706, 0.02964929245771818,
    0.03667324070554008, 0.0430950807659766, 0.04880932605205696, 0.05372213505798278,
    0.05775283402686276, 0.06083523646390165, 0.06291872817341412, 0.06396909767337601,
]

# Beta laws, each turned so that x lies below the mean or next to it.
cdef struct Tails:
    double a[GROUP]
    double b[GROUP]
    double x[GROUP]
    double y[GROUP]  # 1 − x
    double gap[GROUP]  # a·y − b·x
    double count[GROUP]  # (a + b)·min(x, y)
    double turned[GROUP]
    double factor[GROUP]


cdef inline double fall(double count, double mean, double gap) noexcept nogil:
    return deviance(count, mean, gap, ratio_of(count, mean, gap))


cdef void gamma_front_block "gamma_front_block"(void* data, Py_ssize_t n, int _t) noexcept nogil:
    cdef Block block = (<Block*>data)[0]
    cdef double a, z
    cdef Py_ssize_t i
    for i in range(n):
        block.out[i] = poisson_peak(block.arguments[0][i])
    for i in range(n):
        a, z = block.arguments[0][i], block.arguments[1][i]
        block.out[i] -= fall(a, z, a - z)
    for i in range(n):
        block.out[i] = block.arguments[0][i] * vector_exp(block.out[i])


cdef void beta_front_block "beta_front_block"(void* data, Py_ssize_t n, int _t) noexcept nogil:
    cdef Block block = (<Block*>data)[0]
    cdef double a, b, x
    cdef Py_ssize_t i, side
    for i in range(n):
        block.out[i] = -poisson_peak(block.arguments[0][i] + block.arguments[1][i])
    for side in range(2):
        for i in range(n):
            block.out[i] += poisson_peak(block.arguments[side][i])
    for i in range(n):
        a, b, x = block.arguments[0][i], block.arguments[1][i], block.arguments[2][i]
        # The product must not underflow where a and b are tiny.
        block.out[i] -= fall(a, max((a + b) * x, min(x, 1e-320)), a * (1 - x) - b * x)
    for i in range(n):
        a, b, x = block.arguments[0][i], block.arguments[1][i], block.arguments[2][i]
        block.out[i] -= fall(b, (a + b) * (1 - x), b * x - a * (1 - x))
    for i in range(n):
        a, b = block.arguments[0][i], block.arguments[1][i]
        block.out[i] = a / (a + b) * b * vector_exp(block.out[i])


cdef inline void by_fraction(Tails* t, const double* front, double precision) noexcept nogil:
    """Steed's method. A tail that has converged stays as it is, whatever its neighbours need."""
    cdef double[GROUP] total, change, ratio, inverse
    cdef double a, b, x, following, above, below, m = 1
    cdef int64_t going = 0
    cdef Py_ssize_t i
    for i in range(GROUP):
        inverse[i], ratio[i] = 1 / (t.a[i] + 1), 0
        total[i] = t.a[i] * inverse[i] * (t.gap[i] + 1)
        change[i] = (front[i] > 0) & (min(t.a[i], t.b[i]) < LARGE)
        going |= change[i] != 0
    while going and m < MOST_STEPS:
        going = 0
        for i in range(GROUP):
            a, b, x = t.a[i], t.b[i], t.x[i]
            following, below = 1 / (a + (2 * m + 1)), m * ((b - m) * x) * inverse[i]
            above = below * ((a + (m - 1)) * inverse[i]) * ((a + b + (m - 1)) * x)
            below += m + (a + m) * following * (t.gap[i] + 1 + m * (1 + t.y[i]))
            below = 1 / (below + above * ratio[i])
            change[i] = weighted(change[i], above * below * (1 if m == 1 else -ratio[i]))
            total[i] += change[i]
            change[i] = weighted(fabs(change[i]) > precision * total[i], change[i])
            inverse[i], ratio[i] = following, below
            going |= change[i] != 0
        m += 1
    for i in range(GROUP):
        t.factor[i] = 1 / total[i]


cdef inline double exp_remainder(double t) noexcept nogil:
    """e^t − 1 − t, for |t| ≤ 0.6."""
    cdef double total = 1
    cdef int k
    for k in range(13):
        total = 1 + total * (t * (1.0 / (15 - k)))
    return 0.5 * t * t * total


cdef inline void by_integral(Tails* t) noexcept nogil:
    """Over the step in logit x, of the density relative to `front`, in terms that do not cancel."""
    cdef double[GROUP] reach, total, logs
    cdef double place, step, rest, u, inverse
    cdef Py_ssize_t i, node
    for i in range(GROUP):
        rest = t.count[i] * max(t.x[i], t.y[i])
        reach[i] = 2 * DEPTH / (t.gap[i] + sqrt(t.gap[i] * t.gap[i] + 2 * DEPTH * rest))
        total[i] = 0
    for node in range(2 * HALF_NODES):
        place = 1 - PLACES[node // 2] if node % 2 else PLACES[node // 2]
        for i in range(GROUP):
            step = reach[i] * place * (-1 if t.x[i] < t.y[i] else 1)
            rest = exp_remainder(step)
            u = min(t.x[i], t.y[i]) * (step + rest)
            inverse = 1 / (2 + u)
            rest -= (step + rest) * inverse * (u - atanh_series((u * inverse) * (u * inverse)))
            logs[i] = -t.gap[i] * fabs(step) - t.count[i] * rest
        for i in range(GROUP):
            total[i] += SHARES[node // 2] * vector_exp(logs[i])
    for i in range(GROUP):
        step, rest = reach[i] * total[i], t.factor[i]
        t.factor[i] = step if min(t.a[i], t.b[i]) >= LARGE else rest


cdef inline void fill_tails(void* data, Py_ssize_t n, bint gamma, double precision) noexcept nogil:
    """The arguments are `upper`, `front`, x, a, and for a beta law b."""
    cdef Block block = (<Block*>data)[0]
    cdef Tails t
    cdef double[GROUP] front
    cdef double a, b, x, y, gap, tail
    cdef Py_ssize_t start = 0, size, i
    cdef int64_t large
    cdef bint turned
    while start < n:
        size, large = min(<Py_ssize_t>GROUP, n - start), 0
        for i in range(GROUP):
            front[i], t.a[i], t.b[i], t.x[i], t.y[i], t.gap[i], t.count[i] = 0, 1, 1, 0, 1, 1, 0
        for i in range(size):
            front[i], x = block.arguments[1][start + i], block.arguments[2][start + i]
            a = block.arguments[3][start + i]
            if gamma:
                b, gap, t.count[i] = VAST, a - x, x
                x, y = weighted(a < LARGE, min(x, VAST) / VAST), 1
            else:
                b, y = block.arguments[4][start + i], 1 - x
                gap, t.count[i] = a * y - b * x, (a + b) * min(x, y)
            turned = gap + y - x < 0
            t.a[i], t.b[i] = b if turned else a, a if turned else b
            t.x[i], t.y[i] = y if turned else x, x if turned else y
            t.gap[i], t.turned[i] = -gap if turned else gap, turned
            large |= (min(a, b) >= LARGE) & (front[i] > 0)
        by_fraction(&t, front, precision)
        if large:
            by_integral(&t)
        for i in range(size):
            tail = min(weighted(front[i], t.factor[i]), 1.0) if front[i] < INFINITY else front[i]
            block.out[start + i] = tail if t.turned[i] == block.arguments[0][0] else 1 - tail
        start += size


cdef void gamma_block "gamma_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    fill_tails(data, n, True, 2e-16)


cdef void beta_block "beta_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    fill_tails(data, n, False, 2e-16)


cdef void rough_block "rough_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    fill_tails(data, n, (<Block*>data).arguments[4] == NULL, 1e-9)


cdef void lower_tails(
    Py_ssize_t n, const double* a, const double* b, const double* x, double* fronts, double* out
) noexcept nogil:
    """The masses below x to within 1e-8, and the `fronts`. With no b, the laws are gamma."""
    cdef Block block
    cdef double upper = 0
    cdef Py_ssize_t i
    block.arguments[0], block.arguments[1], block.arguments[2] = a, b if b else x, x
    block.out = fronts
    (beta_front_block_vectorised if b else gamma_front_block_vectorised)(&block, n, 0)
    for i in range(n):
        fronts[i] = weighted(fronts[i] > 1e-10 * min(a[i], b[i] if b else 1.0, 1.0), fronts[i])
    block.arguments[0], block.arguments[1], block.arguments[3] = &upper, fronts, a
    block.arguments[4], block.out = b, out
    rough_block_vectorised(&block, n, 0)


def gamma_front(a, z):
    """z^a·e^−z / Γ(a), for z ≥ 0."""
    return evaluate(gamma_front_block_vectorised, (a, z), 3)


def beta_front(a, b, x):
    """x^a·(1 − x)^b / B(a, b), for x from 0 to 1."""
    return evaluate(beta_front_block_vectorised, (a, b, x), 7)


def gamma_tail(a, z, front, bint upper):
    """The mass below z, or else above it, of the gamma law with scale 1."""
    return evaluate(gamma_block_vectorised, (upper, front, z, a), 12)


def beta_tail(a, b, x, front, bint upper):
    """The mass below x, or else above it."""
    return evaluate(beta_block_vectorised, (upper, front, x, a, b), 12)
