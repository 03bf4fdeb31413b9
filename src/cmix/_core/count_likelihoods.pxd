"""One slice's gamma-Poisson or beta-binomial likelihood, up to a constant, at many members.

Equal counts share their terms. Many exposures give way to a few pseudo-observations, at Chebyshev
nodes in ln exposure, in which every term is analytic within π of the real line.
"""

from libc.math cimport INFINITY, M_PI, asinh, cos, exp, log

from cmix._core.saddle_point cimport Fraction, stirling_error
from cmix._core.slice_rule cimport Rows, dot, entry, padded
from cmix._core.vector_math cimport vector_log1p

cdef enum:
    TABLE = 2048  # counts below it are tallied
    MOST_TERMS = 64  # of a Chebyshev series
    STRIP = 128  # rows, or members, at a time
    ARRAYS = 9  # of the rows' length, that `Counts` needs

cdef struct Tally:
    # Counts above 1, less 1, and how often each occurs.
    double* values
    double* weights
    Py_ssize_t size
    double total_weight, total_value
    size_t places[TABLE]  # valid only where `values` confirms them, so never cleared

cdef struct Span:
    double middle, half  # of ln exposure
    Py_ssize_t terms

cdef struct Counts:
    bint gamma
    Tally successes, failures, trials
    double positions, events, total_size, most_events, most_size
    # A gamma source's exposures, and the positions and the events at each.
    double* exposures
    double* weights
    double* masses
    Py_ssize_t size


cdef inline void tally(Tally* t, double count, double weight) noexcept nogil:
    cdef size_t place = t.size
    if count < 2:
        return
    count -= 1
    if count < TABLE:
        place = t.places[<Py_ssize_t>count]
        if place >= <size_t>t.size or t.values[place] != count:
            place = t.places[<Py_ssize_t>count] = t.size
    if place == <size_t>t.size:
        t.values[place], t.weights[place] = count, 0
        t.size += 1
    t.weights[place] += weight
    t.total_weight += weight
    t.total_value += weight * count


cdef inline void clear(Tally* t, double* room, Py_ssize_t length) noexcept nogil:
    t.values, t.weights, t.size, t.total_weight, t.total_value = room, room + length, 0, 0, 0


cdef inline double stirling(double x) noexcept nogil:
    cdef Fraction error = stirling_error(x)
    return error.above / error.below


cdef inline void add_rising(
    const Tally* t, double sign, const double* a, double* out, Py_ssize_t n
) noexcept nogil:
    """Adds ± Σ (lnΓ(a + count) − lnΓ(a) − count·ln a), and a constant."""
    cdef double[STRIP] inverses
    cdef double value, weight, total_value = t.total_value, total_weight = t.total_weight
    cdef Py_ssize_t row, k
    for k in range(n if t.size else 0):
        inverses[k] = 1 / (a[k] + 1)
        out[k] += sign * (total_value * vector_log1p(1 / a[k]) - total_weight * stirling(a[k] + 1))
    for row in range(t.size):
        value, weight = t.values[row], sign * t.weights[row]
        for k in range(n):
            out[k] += weight * (
                (a[k] + (value + 0.5)) * vector_log1p(value * inverses[k])
                + stirling(a[k] + (value + 1))
            )


cdef inline Span span_of(
    const Rows* rows, Py_ssize_t index, double accuracy, bint counted
) noexcept nogil:
    """The range of the exposures above 0, and the terms that give a relative `accuracy`."""
    cdef double low = INFINITY, high = -INFINITY, x
    cdef Py_ssize_t row
    for row in range(rows.length):
        x = entry(rows.log_size, index, row)
        if x > -INFINITY and not (counted and entry(rows.extra, index, row) == 0):
            low, high = min(low, x), max(high, x)
    if not low < high:
        return Span(high, 0, 1)
    x = (high - low - log(accuracy)) / asinh(2 * M_PI / (high - low))
    return Span((low + high) / 2, (high - low) / 2, 2 + <Py_ssize_t>min(x, 1e6))


cdef inline double node_of(Span span, Py_ssize_t k) noexcept nogil:
    return cos((k + 0.5) * M_PI / span.terms)


cdef inline double place_in(Span span, double log_size) noexcept nogil:
    return min(max((log_size - span.middle) / (span.half + 1e-300), -1.0), 1.0)


cdef inline void series(
    const double* coefficients, Py_ssize_t terms, const double* x, double* out, Py_ssize_t n
) noexcept nogil:
    """A Chebyshev series, by Clenshaw's recurrence."""
    cdef double[STRIP] later
    cdef Py_ssize_t j, k
    for k in range(n):
        out[k] = later[k] = 0
    for j in range(terms - 1, 0, -1):
        for k in range(n):
            out[k], later[k] = (coefficients[j] - later[k]) + 2 * x[k] * out[k], out[k]
    for k in range(n):
        out[k] = coefficients[0] - later[k] + x[k] * out[k]


cdef inline void add_moments(
    const double* x, const double* weights, Py_ssize_t n, double* out, Py_ssize_t terms
) noexcept nogil:
    """Adds the weighted sums of Chebyshev polynomials that make `series` their transpose."""
    cdef double[STRIP] now, before
    cdef Py_ssize_t j, k
    for k in range(n):
        now[k], before[k] = 1, x[k]
    for j in range(terms):
        out[j] += (2 if j else 1) * dot(now, weights, n) / terms
        for k in range(n):
            now[k], before[k] = 2 * x[k] * now[k] - before[k], now[k]


cdef inline void compress(Counts* c, const Rows* rows, Py_ssize_t index, Span span) noexcept nogil:
    cdef double[STRIP] x, weights, masses
    cdef double[MOST_TERMS] of_weights, of_masses
    cdef Py_ssize_t start = 0, n, k
    cdef double log_size
    for k in range(span.terms):
        of_weights[k] = of_masses[k] = 0
    while start < rows.length:
        n = min(<Py_ssize_t>STRIP, rows.length - start)
        for k in range(n):
            x[k] = log_size = entry(rows.log_size, index, start + k)
            weights[k] = entry(rows.extra, index, start + k) if log_size > -INFINITY else 0
            masses[k] = weights[k] * entry(rows.y, index, start + k)
        for k in range(n, padded(n)):
            x[k] = weights[k] = masses[k] = 0
        for k in range(padded(n)):
            x[k] = place_in(span, x[k])
        add_moments(x, weights, padded(n), of_weights, span.terms)
        add_moments(x, masses, padded(n), of_masses, span.terms)
        start += n
    c.size = span.terms
    for k in range(c.size):
        x[k] = node_of(span, k)
        c.exposures[k] = exp(span.middle + span.half * x[k])
    series(of_weights, c.size, x, c.weights, c.size)
    series(of_masses, c.size, x, c.masses, c.size)


cdef inline void summarise(
    Counts* c, const Rows* rows, Py_ssize_t index, double* room
) noexcept nogil:
    """`room` holds ARRAYS times the rows' length."""
    cdef Py_ssize_t row, length = rows.length
    cdef double y, size, count
    cdef double positions = 0, events = 0, total_size = 0, most_events = 1, most_size = 0
    cdef Span span
    clear(&c.successes, room, length)
    clear(&c.failures, room + 2 * length, length)
    clear(&c.trials, room + 4 * length, length)
    c.exposures, c.weights, c.masses = room + 6 * length, room + 7 * length, room + 8 * length
    c.size = 0
    for row in range(length):
        count, size = entry(rows.extra, index, row), entry(rows.size, index, row)
        if count == 0 or size == 0:
            continue
        y = entry(rows.y, index, row)
        positions, events = positions + count, events + count * y
        total_size += count * size
        most_events, most_size = max(most_events, y), max(most_size, size)
        tally(&c.successes, y, count)
        if c.gamma:
            c.exposures[c.size], c.weights[c.size], c.masses[c.size] = size, count, count * y
            c.size += 1
        else:
            tally(&c.failures, size - y, count)
            tally(&c.trials, size, count)
    c.positions, c.events, c.total_size = positions, events, total_size
    c.most_events, c.most_size = most_events, most_size
    if c.size > 1:
        span = span_of(rows, index, 1e-7 / (events + 1), True)
        if span.terms < min(c.size, <Py_ssize_t>MOST_TERMS):
            compress(c, rows, index, span)


cdef inline void add_dispersion_terms(
    const Counts* c, const double* dispersions, double* out, Py_ssize_t n
) noexcept nogil:
    """Adds the terms of the log-likelihood that do not depend on the mean."""
    add_rising(&c.successes if c.gamma else &c.trials, 1 if c.gamma else -1, dispersions, out, n)


cdef inline void mean_terms(
    const Counts* c,
    const double* links,
    const double* odds,
    const double* dispersions,
    double* out,
    Py_ssize_t n,
) noexcept nogil:
    """The other terms. `links` are the log or the logit of the mean, and `odds` their exp."""
    cdef double[STRIP] a, b
    cdef double exposure, weight, mass, events = c.events, trials = c.total_size
    cdef Py_ssize_t row, k
    if c.gamma:
        for k in range(n):
            a[k], out[k] = odds[k] / dispersions[k], events * links[k]
        for row in range(c.size):
            exposure, weight, mass = c.exposures[row], c.weights[row], c.masses[row]
            for k in range(n):
                out[k] -= (weight * dispersions[k] + mass) * vector_log1p(a[k] * exposure)
        return
    for k in range(n):
        b[k] = dispersions[k] / (1 + odds[k])
        a[k], out[k] = b[k] * odds[k], events * links[k] - trials * vector_log1p(odds[k])
    add_rising(&c.successes, 1, a, out, n)
    add_rising(&c.failures, 1, b, out, n)
