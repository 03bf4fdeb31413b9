"""A point-or-normal signal in normal noise, over arrays that broadcast.

Each formula takes (y, se, mean, scale, noise, sparsity). They work in ratios, so that data of
size 1e±150 need no rescaling, and they accept se = 0, se = inf and scale = 0.
"""

from libc.math cimport INFINITY, sqrt

from cmix._core.elementwise cimport BLOCK, Block, evaluate
from cmix._core.vector_math cimport vector_exp, vector_log


cdef extern from *:
    """
    CMIX_VECTORISE(density_block)
    CMIX_VECTORISE(null_block)
    CMIX_VECTORISE(centre_block)
    CMIX_VECTORISE(sd_block)
    """
    void density_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void null_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void centre_block_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void sd_block_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    Y, SE, MEAN, SCALE, NOISE, SPARSITY

cdef const double PEAK = 0.3989422804014327  # 1 / √(2π)

cdef struct Reading:
    double deviation, sd, precision, z, sparsity
    double kept, lost  # the shares of the deviation that are signal and noise, in the normal part
    bint exact, blind


cdef inline Reading reading(const Block* b, Py_ssize_t i) noexcept nogil:
    cdef Reading r
    cdef double scale = b.arguments[SCALE][i], sd = b.arguments[NOISE][i] * b.arguments[SE][i]
    r.deviation = b.arguments[Y][i] - b.arguments[MEAN][i]
    r.exact, r.blind = sd == 0, not sd < INFINITY
    r.sd = max(0 if r.blind else sd, (1 if r.blind else 1e-100) * scale)
    r.sd = r.sd if (r.sd > 0) & (r.sd < INFINITY) else 1
    r.precision = 1 / r.sd
    r.z, r.sparsity = r.deviation * r.precision, b.arguments[SPARSITY][i]
    r.kept = (scale * r.precision) * (scale * r.precision)
    r.lost = 1 / (1 + r.kept)
    r.kept *= r.lost
    return r


# The density is (slab + spike·e^gap)·e^fall, in short loops. One long chain of dependent steps
# would leave the processor idle for most of its time.
cdef struct Terms:
    double slab[BLOCK]
    double spike[BLOCK]
    double gap[BLOCK]


cdef inline void raise_spikes(Terms* terms, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        terms.spike[i] *= vector_exp(terms.gap[i])


cdef void density_block "density_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Terms terms
    cdef Reading r
    cdef Py_ssize_t i
    cdef double fall, slab
    cdef bint on_atom, no_slab
    for i in range(n):
        r = reading(&b, i)
        no_slab = (r.sparsity == 1) | (r.kept == 0)
        on_atom = r.exact & (r.deviation == 0) & (no_slab | (r.sparsity > 0))
        slab = (1 if no_slab else (1 - r.sparsity) * sqrt(r.lost)) * r.precision * PEAK
        slab = (1 if no_slab else r.sparsity) if on_atom else slab
        fall = -0.5 * (r.z * (1 if no_slab else r.lost)) * r.z
        fall = -INFINITY if r.exact & no_slab & (r.deviation != 0) else fall
        terms.slab[i], b.out[i] = 1 if r.blind else slab, 0 if r.blind else fall
        terms.spike[i] = 0 if no_slab | on_atom | r.blind else r.sparsity * r.precision * PEAK
        terms.gap[i] = 0 if r.blind else -0.5 * (r.z * r.kept) * r.z
    raise_spikes(&terms, n)
    for i in range(n):
        b.out[i] += vector_log(terms.slab[i] + terms.spike[i])


cdef void null_block "null_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Terms terms
    cdef Reading r
    cdef Py_ssize_t i
    cdef bint off_atom
    for i in range(n):
        r = reading(&b, i)
        off_atom = r.exact & (r.deviation != 0)
        terms.slab[i] = 1 if off_atom else (1 - r.sparsity) * (1 if r.blind else sqrt(r.lost))
        terms.spike[i] = 0 if off_atom else r.sparsity
        terms.gap[i] = 0 if r.blind | (r.sparsity == 1) else -0.5 * (r.z * r.kept) * r.z
    raise_spikes(&terms, n)
    for i in range(n):
        b.out[i] = terms.spike[i] / (terms.spike[i] + terms.slab[i])


cdef void centre_block "centre_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Reading r
    cdef Py_ssize_t i
    cdef double y, mean, centre
    for i in range(n):
        r, y, mean = reading(&b, i), b.arguments[Y][i], b.arguments[MEAN][i]
        centre = y - r.lost * r.deviation if r.kept > 0.5 else mean + r.kept * r.deviation
        b.out[i] = mean if r.blind else (y if r.exact else centre)


cdef void sd_block "sd_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Reading r
    cdef Py_ssize_t i
    cdef double scale, sd
    for i in range(n):
        r, scale = reading(&b, i), b.arguments[SCALE][i]
        sd = scale * sqrt(r.lost)
        b.out[i] = scale if r.blind else (0 if r.exact else sd)


def log_density(*arguments):
    """ln P(y). A reading with se = inf gives 0, and an exact one on the null gives its mass."""
    return evaluate(density_block_vectorised, arguments, 1.5)


def null_probability(*arguments):
    """P(X is the null | y)."""
    return evaluate(null_block_vectorised, arguments, 1.2)


def centre(*arguments):
    """X's mean, given y and that X is not the null."""
    return evaluate(centre_block_vectorised, arguments, 0.6)


def sd(*arguments):
    """X's standard deviation, given y and that X is not the null."""
    return evaluate(sd_block_vectorised, arguments, 0.6)
