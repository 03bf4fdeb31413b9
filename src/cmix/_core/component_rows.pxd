"""What the kernels share that take the rows of a flexible source one at a time."""

from libc.math cimport fabs, log, sqrt
from libc.stdint cimport uint8_t

cdef enum:
    STRIP = 32  # rows of one task

# As in `Compiled`, in _mixture/flexible/components.py.
cdef enum Statistic:
    LIKELIHOODS, MEAN, STD, NULL_PROBABILITY, CDF, SF, LFSR, QUANTILE

# Numbers that broadcast to (U, R).
cdef struct Table:
    const char* data
    Py_ssize_t set_step, row_step

# The search for a quantile: by Halley's method on the logarithm of the nearer tail, within
# Cantelli's bounds. Places are times `side`, which is −1 for an upper tail.
cdef struct Search:
    double side, level, low, high, x, std
    double q, odds, deviate  # which the next row's search may share
    int steps  # −1 once x is the answer

ctypedef fused item:
    double
    uint8_t


cdef inline Table table_of(const item[:, :] values) except *:
    return Table(
        <const char*>&values[0, 0],
        values.strides[0] if values.shape[0] > 1 else 0,
        values.strides[1] if values.shape[1] > 1 else 0,
    )


cdef inline const char* entry(Table table, Py_ssize_t u, Py_ssize_t t) noexcept nogil:
    return table.data + u * table.set_step + t * table.row_step


cdef inline double number(Table table, Py_ssize_t u, Py_ssize_t t) noexcept nogil:
    return (<const double*>entry(table, u, t))[0]


cdef inline void search_for(
    Search* s, double q, double mean, double std, const Search* last
) noexcept nogil:
    """Starts it from the normal law's quantile. `last` is an earlier search, or else `s`."""
    cdef double root
    s.q, s.side, s.level, s.steps = q, 1 if q <= 0.5 else -1, min(q, 1 - q), 0
    if last != s and last.q == q:
        s.odds, s.deviate = last.odds, last.deviate
    else:
        s.odds, root = sqrt(s.level / (1 - s.level)), sqrt(-2 * log(s.level))
        s.deviate = root - (2.30753 + 0.27061 * root) / (1 + root * (0.99229 + 0.04481 * root))
    mean *= s.side
    s.low, s.high = mean - 1.001 * std / s.odds, mean + 1.001 * std * s.odds
    s.x, s.std = mean - std * s.deviate, std


cdef inline void skip_atom(Search* s, double place, double atom, double beyond) noexcept nogil:
    """Leaves the search among the rest of the law, whose tail at the atom's place is `beyond`."""
    place *= s.side
    if s.level < beyond:
        s.high = min(s.high, place)
    elif s.level <= beyond + atom:
        s.x, s.steps = place, -1
        return
    else:
        s.low, s.level = max(s.low, place), s.level - atom
    if not s.low < s.x < s.high:
        s.x = (s.low + s.high) / 2


cdef inline bint advance(
    Search* s, double mass, double density, double slope, double near
) noexcept nogil:
    """One step, given the tail at x and two derivatives of it. Returns whether to go on.

    A step from within a relative `near` of the level is the last, and leaves about its cube.
    """
    if s.steps < 0:
        return False
    s.low, s.high = (s.x, s.high) if mass < s.level else (s.low, s.x)
    cdef double excess = log(mass / s.level), run = mass / density
    cdef double bend = 0.5 * excess * (slope / density * run - 1)
    s.x -= excess * run / max(1 - bend, 0.5)
    s.steps += 1
    if max(fabs(excess) * max(run / s.std, 1.0), 2 * fabs(bend)) < near and s.low <= s.x <= s.high:
        s.steps = -1
    elif not s.high - s.low > 4e-16 * fabs(s.high) or s.steps == 200:
        s.x, s.steps = s.high, -1
    elif not s.low < s.x < s.high or s.steps > 20:
        s.x = (s.low + s.high) / 2
    return s.steps > 0
