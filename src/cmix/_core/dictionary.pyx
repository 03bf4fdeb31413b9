"""A flexible source's components, from rough readings z and their errors s on the link's scale.

Centred components share one centre, and their widths rise by √2. Shifted ones tile the readings'
range at several widths, and lie evenly in asinh, so that an outlier adds few.
"""

from libc.math cimport (
    INFINITY, asinh, ceil, expm1, fabs, floor, hypot, isfinite, log, log2, pow, sinh, sqrt,
)
from libc.stdint cimport uint64_t

from cmix._core.responsibilities cimport LANES
from cmix._core.vector_math cimport from_bits, to_bits

import numpy as np

# The Dirichlet prior's mass on each kind of component, for 20 readings. These and the exponents
# below were chosen on the tuning truths of benchmarks/quality.py.
cdef const double NULL_MASS = 1.35
cdef const double CENTRED_MASS = 1.7
cdef const double SHIFTED_MASS = 1.35
cdef const double LEVEL_RATIO = 2.5  # of the widths of shifted components
cdef const double USUAL = 0.7  # the share of central readings at which those masses hold

cdef struct Scales:
    double centre
    double fine  # the error of a precise reading
    double least  # that of the most precise
    double bulk  # the distance from the centre that holds most readings
    double reach  # and that which holds all that noise cannot explain
    double low, high  # the ends of the readings, as offsets from the centre
    double narrowest  # of the shifted components
    double readings
    double central  # about the share of readings that noise alone could have taken off the centre

# One sequence's rows. Those of count 0 are ignored.
cdef struct Rough:
    const double* z
    const double* s
    const double* counts
    const Py_ssize_t* by_z
    const Py_ssize_t* by_s
    Py_ssize_t size

# Where components are written; with no `masses` they are only counted.
cdef struct Components:
    double* centres
    double* widths
    double* masses
    Py_ssize_t size


# The mean of the weighted quantiles in a range, which gathers as the values pass in order. Unlike
# one quantile, it is continuous in the weights, and hardly moves when rows are binned.
cdef struct Trimmed:
    double low, high, passed, first, excess, covered


cdef inline bint gather(Trimmed* mean, double value, double weight) noexcept nogil:
    """Returns whether later values matter."""
    cdef double share = min(mean.passed + weight, mean.high) - max(mean.passed, mean.low)
    mean.passed += weight
    if share > 1e-12 * mean.high:
        if not mean.covered:
            mean.first = value  # so that equal values give their own
        mean.covered += share
        mean.excess += share * (value - mean.first)
    return mean.passed < mean.high


cdef double quantile(
    const double* values, const double* weights, const Py_ssize_t* order, Py_ssize_t size,
    double low, double high,
) noexcept nogil:
    """Between the cumulative weights `low` and `high`."""
    cdef Trimmed mean = Trimmed(low, high, 0, 0, 0, 0)
    cdef Py_ssize_t i
    for i in range(size):
        if not gather(&mean, values[order[i]], weights[order[i]]):
            break
    return mean.first + mean.excess / mean.covered


cdef double outer_distance(
    Rough rows, const double* weights, double centre, double low, double high
) noexcept nogil:
    """The same for the distances from the centre, from the greatest down."""
    cdef Trimmed mean = Trimmed(low, high, 0, 0, 0, 0)
    cdef Py_ssize_t i, further, left = 0, right = rows.size - 1
    while left <= right:
        further = centre - rows.z[rows.by_z[left]] > rows.z[rows.by_z[right]] - centre
        i = rows.by_z[right + further * (left - right)]  # a branch would be mispredicted
        left, right = left + further, right - 1 + further
        if not gather(&mean, fabs(rows.z[i] - centre), weights[i]):
            break
    return mean.first + mean.excess / mean.covered


cdef Scales scales_of(Rough rows, double null, double* weights) noexcept nogil:
    cdef Scales found = Scales(null if isfinite(null) else 0, 1, 1, 2, 3, -2, 2, 0.25, 0, USUAL)
    cdef Py_ssize_t i, _round, size = rows.size
    cdef double total = 0, ratio, gain, distance
    for i in range(size):
        total += rows.counts[i]
    if total == 0:
        return found
    found.readings = total
    cdef double precise = quantile(rows.s, rows.counts, rows.by_s, size, 0.05 * total, 0.15 * total)
    cdef double spread = precise
    for _round in range(8):  # vague readings must not set the scales
        total, gain = 0, 1 / spread
        for i in range(size):
            ratio = rows.s[i] * gain
            weights[i] = rows.counts[i] / (1 + ratio * ratio)
            total += weights[i]
        if not isfinite(null):
            found.centre = quantile(rows.z, weights, rows.by_z, size, 0.4 * total, 0.6 * total)
        distance = outer_distance(rows, weights, found.centre, 0.25 * total, 0.4 * total)
        ratio, spread = spread, max(distance, precise)
        if fabs(spread - ratio) < 0.1 * spread:
            break
    found.fine = quantile(rows.s, weights, rows.by_s, size, 0.15 * total, 0.35 * total)
    distance = outer_distance(rows, weights, found.centre, 0.07 * total, 0.15 * total)
    found.bulk = max(min(distance, 16 * spread), 2 * found.fine)
    found.fine = max(found.fine, 1e-15 * found.bulk)
    ratio = min(3 * pow(found.readings / 100, 0.15), 6.0)  # more readings show finer detail
    found.narrowest = max(found.fine / ratio, found.bulk / 32)

    cdef double noise = 2 * log(max(found.readings, 1.0)) + 4, near = 0, offset
    found.reach, found.least, found.low, found.high = 1.5 * found.bulk, INFINITY, 0, 0
    for i in range(size):
        if rows.counts[i] > 0:
            found.least, distance = min(found.least, rows.s[i]), fabs(rows.z[i] - found.centre)
            ratio = (distance / rows.s[i]) * (distance / rows.s[i])
            # The vaguer a reading, the rarer an X that is as far out as its error.
            if ratio > noise and distance > found.reach:
                if ratio > noise + 3 * log(rows.s[i] / found.bulk):
                    found.reach = min(distance, 1e60 * found.bulk)
            ratio = 1 + min(ratio, 1e6) / 8
            near += weights[i] / ((ratio * ratio) * (ratio * ratio))
    found.least = max(found.least, found.fine / 100)
    near *= found.readings / total / 0.72  # which is the mean term of pure noise
    found.central = min((near + 3 * USUAL) / (found.readings + 3), 1.0)
    for i in range(size):
        offset = rows.z[i] - found.centre
        if rows.counts[i] > 0 and fabs(offset) <= found.reach:
            found.low = min(found.low, offset - rows.s[i])
            found.high = max(found.high, offset + rows.s[i])
    found.low, found.high = max(found.low, -1.2 * found.reach), min(found.high, 1.2 * found.reach)
    return found


cdef inline void add(Components* out, double centre, double width, double mass) noexcept nogil:
    if out.masses:
        out.centres[out.size], out.widths[out.size], out.masses[out.size] = centre, width, mass
    out.size += 1


cdef inline void share_mass(Components* out, Py_ssize_t first, double mass) noexcept nogil:
    """Scales the masses from `first` on, so that they sum to `mass`."""
    cdef double total = 0
    cdef Py_ssize_t k
    if out.masses:
        for k in range(first, out.size):
            total += out.masses[k]
        for k in range(first, out.size):
            out.masses[k] = max(out.masses[k] * mass / total, 1e-6)


cdef inline double rarity(double distance, Scales scales) noexcept nogil:
    """A factor on masses, so that the span out to an outlier takes little from the bulk's."""
    return pow(1 + log2(max(distance / (8 * scales.bulk), 1.0)) / 2, -2)


cdef void add_centred(Components* out, Scales scales, bint on_null, double mass) noexcept nogil:
    cdef double width = scales.least / (1.5 if on_null else 3)
    cdef double widest = scales.reach * max(2.0, 8 / max(scales.readings, 1.0))  # few show little
    cdef double ratio = max(sqrt(2.0), pow(widest / width, 1 / 48.0)), share
    # A few readings tie by chance, so they must not find narrow components likely.
    cdef double tilt = (0.05 if on_null else 0.3) + 3 / (scales.readings + 1)
    cdef Py_ssize_t first = out.size
    while width < ratio * widest:
        share = pow(min(width / scales.bulk, 1.0), tilt) * rarity(width, scales)
        if width > scales.bulk:  # or these would swell the source's variance
            share *= max(pow(scales.bulk / width, min(scales.readings / 5, 2.0)), 0.05)
        if on_null:  # keep imitators of the null rare
            share *= -expm1(-(width / scales.fine)**2)
        # The last fades in, so that the masses are continuous in the readings.
        add(out, scales.centre, width, share * min(1.0, 1 - log(width / widest) / log(ratio)))
        width *= ratio
    share_mass(out, first, mass)


cdef void add_shifted(Components* out, Scales scales, bint on_null, double mass) noexcept nogil:
    cdef double width = scales.narrowest, bend = 2 * scales.bulk
    cdef double step, limit, low, high, offset, stretched, share, level
    cdef Py_ssize_t first = out.size, place
    while width < bend:
        step = max(0.78 * hypot(width, scales.fine), width) / bend
        limit = 3 if width < scales.bulk / 2 else 24  # far out, the wide ones are enough
        low = max(asinh(scales.low / bend), -limit) / step
        high = min(asinh(scales.high / bend), limit) / step
        # The widest level fades in, as do the two ends of each.
        level = min(1.0, log(bend / width) / log(LEVEL_RATIO)) * pow(width / bend, -0.5)
        level /= min(high, 2 / step) - max(low, -2 / step) + 1
        for place in range(<Py_ssize_t>floor(low), <Py_ssize_t>ceil(high) + 1):
            offset = bend * sinh(place * step)
            stretched = hypot(width, step * offset)
            share = rarity(fabs(offset), scales) * min(1.0, min(place + 1 - low, high + 1 - place))
            if on_null:
                share *= -expm1(-(hypot(offset, stretched) / (1.2 * scales.fine))**4)
            add(out, scales.centre + offset, stretched, level * share)
        width *= LEVEL_RATIO
    share_mass(out, first, mass)


cdef void add_all(
    Components* out, Scales scales, bint atom, bint on_null, bint unimodal
) noexcept nogil:
    # A wide range deserves more prior mass, and many readings can bear more.
    cdef double size = min(max(scales.readings, 1.0), 1000.0) / 20
    cdef double more = sqrt(min(max(1.0, scales.bulk / scales.fine / 4), 100.0))
    cdef double central = scales.central / USUAL if on_null else 1, times
    more *= pow(max(size, 1.0), 0.15)
    if atom:
        times = min(pow(size, 0.2), 2 * pow(size, 0.7), 1.5)
        add(out, scales.centre, 0, NULL_MASS * times * central)
    add_centred(out, scales, on_null, CENTRED_MASS * more * central)
    if not unimodal:
        add_shifted(out, scales, on_null, SHIFTED_MASS * more / sqrt(central))
    # A faint tail, under which a new reading far from all the others stays near itself.
    for times in (16.0, 1e3, 1e8):
        add(out, scales.centre, times * scales.reach, 1e-4 / (times * times * times))


cdef order_of(const double[:, ::1] values):
    """As `np.argsort`, which takes three times as long as sorting values that carry their places.

    Those displace a value's last bits, so the order is checked.
    """
    cdef Py_ssize_t u, i, size = values.shape[1]
    cdef uint64_t mask = (<uint64_t>1 << int(size).bit_length()) - 1
    keys = np.empty((values.shape[0], size))
    cdef double[:, ::1] view = keys
    cdef uint64_t place
    cdef double last
    for u in range(values.shape[0]):
        for i in range(size):
            view[u, i] = from_bits(to_bits(values[u, i] + 1e-300) & ~mask | <uint64_t>i)
    keys.sort()
    for u in range(values.shape[0]):
        last = -INFINITY
        for i in range(size):
            place = to_bits(view[u, i]) & mask
            if not (place < <uint64_t>size and values[u, place] >= last):
                return np.argsort(values)
            view[u, i], last = from_bits(place), values[u, place]
    return keys.view(np.intp)


def survey(
    const double[:, ::1] z, const double[:, ::1] s, const double[:, ::1] counts, double null
):
    """Each sequence's `Scales`, as a row. They lie about `null` if that is finite."""
    cdef const Py_ssize_t[:, ::1] by_z = order_of(z), by_s = order_of(s)
    cdef Py_ssize_t u, size = z.shape[1]
    cdef double[::1] weights = np.empty(size)
    scales = np.empty((z.shape[0], sizeof(Scales) // sizeof(double)))
    cdef double[:, ::1] view = scales
    cdef Rough rows
    with nogil:
        for u in range(z.shape[0]):
            rows = Rough(&z[u, 0], &s[u, 0], &counts[u, 0], &by_z[u, 0], &by_s[u, 0], size)
            (<Scales*>&view[u, 0])[0] = scales_of(rows, null, &weights[0])
    return scales


def components(const double[:, ::1] scales, bint atom, bint on_null, bint unimodal):
    """Centres, widths and prior masses, as (3, U, K), where K is a multiple of LANES.

    Any `atom` comes first, with width 0. The widest comes last, and is repeated with mass 0.
    """
    cdef Py_ssize_t u, k, size = 0
    cdef Components out
    for u in range(scales.shape[0]):
        out = Components(NULL, NULL, NULL, 0)
        add_all(&out, (<const Scales*>&scales[u, 0])[0], atom, on_null, unimodal)
        size = max(size, (out.size + LANES - 1) // LANES * LANES)
    table = np.empty((3, scales.shape[0], size))
    cdef double[:, :, ::1] view = table
    for u in range(scales.shape[0]):
        out = Components(&view[0, u, 0], &view[1, u, 0], &view[2, u, 0], 0)
        add_all(&out, (<const Scales*>&scales[u, 0])[0], atom, on_null, unimodal)
        for k in range(out.size, size):
            add(&out, out.centres[k - 1], out.widths[k - 1], 0)
    return table
