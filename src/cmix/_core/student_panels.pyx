"""X's law at many rows, where a mixture of normal components is read in Student's noise.

X's density is the source's times the noise's. Rows with nearby readings share panels of Gauss nodes
along X, so the components are tabulated once, and a row costs one t density at each node. That is
done in single precision, with a row in each lane. A row whose error may pass `tol` gets NaN.
"""

from libc.math cimport INFINITY, NAN, exp, fabs, fabsf, log1p, sqrt
from libc.stdint cimport int32_t, uint16_t
from libc.string cimport memcpy, memset

from cmix._core.component_rows cimport (
    CDF, LFSR, MEAN, NULL_PROBABILITY, QUANTILE, SF, STD, Statistic, Table, number, table_of,
)
from cmix._core.normal_cdf cimport single_bell, single_cdf
from cmix._core.parallel cimport run, team_size
from cmix._core.responsibilities cimport aligned, dot
from cmix._core.vector_math cimport to_bits

import numpy as np


cdef extern from *:
    "CMIX_VECTORISE(rows_task)"
    void rows_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    ORDER = 8  # nodes of a panel
    ROWS = 32  # that advance in step
    SHARING = 1024  # rows of one task
    PANELS = 64  # at most

ctypedef float[ROWS] Lanes

cdef const double PEAK = 0.3989422804014327  # 1 / √(2π)

# On [−1, 1]. The tables turn the nodes' masses into the powers of their cumulative sum, and into
# the last two Legendre terms of their density.
cdef double[ORDER] NODES, WEIGHTS
cdef float[ORDER + 1][ORDER] CUMULATIVE
cdef float[2][ORDER] LAST_TERMS


def _tabulate():
    global NODES, WEIGHTS, CUMULATIVE, LAST_TERMS
    legendre = np.polynomial.legendre
    nodes, weights = legendre.leggauss(ORDER)
    terms = (legendre.legvander(nodes, ORDER - 1) * (np.arange(ORDER) + 0.5)).T
    NODES, WEIGHTS, LAST_TERMS = nodes, weights, terms[ORDER - 2 :]
    CUMULATIVE = np.transpose([legendre.leg2poly(legendre.legint(t, lbnd=-1)) for t in terms.T])


_tabulate()

# Places are offsets from the first component's centre, in units of the second's width.
cdef struct Job:
    Table y, width, tails
    const Py_ssize_t* order
    const double* centres
    const double* precisions  # 1 / sd, and 0 for the null
    const double* totals  # 0 for the null
    double origin, unit, atom, x, tol
    double reach  # a panel's width, in the sds of a normal law that it resolves
    bint fitted
    Statistic statistic
    Py_ssize_t rows, size, room
    double* out
    double* scratch

# The panels of some rows. The null is one of no width.
cdef struct Panels:
    Py_ssize_t count
    double middle  # of the readings; single precision is kept for offsets from it
    double[PANELS] low, high
    double[2] beyond  # the source's mass below the panels, and above
    double[2] ends
    float[PANELS][ORDER] nodes, source
    Py_ssize_t[PANELS + 1] starts  # of each panel's entries in the next two
    int32_t* components  # those that have any weight there
    float* masses  # at each node, if the component's total were 1
    double* spare

cdef struct Block:
    Lanes y, curvature, power, total, error
    Lanes[2] missed  # at most, below the panels and above
    Lanes[PANELS] sums, roughness
    Lanes[PANELS][ORDER] masses
    double[ROWS] results


cdef inline float student(float offset, float curvature, float power) noexcept nogil:
    """(1 + curvature · offset²)^−power, to about 1e-6 of itself down to 1e-24."""
    cdef float[7] logs = [  # log₂(1 + f) / f, for √½ ≤ 1 + f ≤ √2
        0.16818659, -0.26796387, 0.29611956, -0.35952446, 0.48061313, -0.72136018, 1.4426965,
    ]
    cdef float[6] powers = [  # of 2^r, for |r| ≤ ½
        0.001326697, 0.0096754597, 0.055507426, 0.24022122, 0.69314695, 1.0000001,
    ]
    cdef float one = 1, square = offset * offset * curvature, f = one + square, scale = 0, total = 0
    cdef int32_t bits = 0, whole, k
    memcpy(&bits, &f, 4)
    whole = (bits - 0x3F3504F3) >> 23
    bits = (127 - whole) << 23
    memcpy(&scale, &bits, 4)
    f = square * scale + (scale - one)  # which keeps the digits of a small square
    for k in range(7):
        total = total * f + logs[k]
    f = min(power * (total * f + <float>whole), <float>80)
    whole = <int32_t>(<float>127.5 - f)
    bits, f, total = whole << 23, <float>(127 - whole) - f, 0
    memcpy(&scale, &bits, 4)
    for k in range(6):
        total = total * f + powers[k]
    return total * scale


cdef inline double mass_beyond(Job* job, double x, double side, double* spare) noexcept nogil:
    """The source's, but for the null."""
    cdef float z
    cdef Py_ssize_t k
    for k in range(job.size):
        z = <float>max(min(side * (job.centres[k] - x) * job.precisions[k], 12.0), -12.0)
        spare[k] = single_cdf(z, single_bell(z))
    return dot(spare, job.totals, job.size)


cdef inline double resolving(Job* job, double x, double side, double width) noexcept nogil:
    """The width, or less, of a panel from x that resolves each component near it."""
    cdef double ahead, z
    cdef Py_ssize_t k, coarse = 1
    while coarse:
        coarse = 0
        for k in range(job.size):
            ahead = side * (job.centres[k] - x)
            z = max(max(ahead - width, -ahead), 0.0) * job.precisions[k]
            coarse |= width * job.precisions[k] > job.reach * (1 + 0.08 * z * z * max(z - 3, 1.0))
        width *= 0.85 if coarse else 1
    return width


cdef struct Extent:
    double low, high, narrowest, widest, tails


cdef inline Py_ssize_t march(
    Job* job, Panels* panels, Extent* rows, double side, double* edges, Py_ssize_t room
) noexcept nogil:
    """Edges outward from the middle, until the widest noise sees nothing further. −1 if no room."""
    cdef bint tail = CDF <= job.statistic <= LFSR
    cdef double x = panels.middle, last = rows.high if side > 0 else rows.low, width = INFINITY
    cdef double left = mass_beyond(job, x, side, panels.spare), before, seen = 0, height, distance
    cdef double cut = job.x if tail else 0, negligible = job.tol / 25, following
    cdef Py_ssize_t count
    if job.statistic == QUANTILE:
        negligible *= 4 * min(job.x, 1 - job.x)
    elif job.statistic == STD:  # which may be far below the noise's width
        negligible /= 4000
    for count in range(room):
        distance = max(side * (x - last), 0.0)
        width = min(4 * width, job.reach * (0.6 * rows.narrowest + 0.3 * distance))
        following = x + side * resolving(job, x, side, width)
        width = fabs(following - x)
        if side * x < side * cut < side * following and (tail or job.atom):
            following = cut
        if side * x < 0 < side * following and job.atom:
            following = 0
        seen = 0 if tail and x == cut else seen  # a small tail must keep its digits
        x = edges[count] = following
        before, left = left, mass_beyond(job, x, side, panels.spare)
        distance = max(side * (x - last), 0.0) / rows.widest
        height = exp(-(rows.tails + 1) / 2 * log1p(distance * distance / rows.tails))
        seen += (before - left) * height
        if side * x > side * last and not (tail and side * x <= side * cut):
            height *= 1 + distance * distance * (MEAN <= job.statistic <= STD)
            if left * height <= negligible * seen + 1e-24:
                panels.ends[side > 0], panels.beyond[side > 0] = x - panels.middle, left
                return count + 1
    return -1


cdef inline void add_panel(Job* job, Panels* panels, double low, double high) noexcept nogil:
    cdef Py_ssize_t p = panels.count, entry = panels.starts[p], size = job.size, i, k
    cdef double x, radius = (high - low) / 2
    cdef double* each = panels.spare
    cdef double* share = panels.spare + ORDER * size
    cdef float z
    panels.low[p], panels.high[p] = low, high
    memset(share, 0, size * sizeof(double))
    for i in range(ORDER):
        x = low + radius * (1 + NODES[i])
        panels.nodes[p][i] = x - panels.middle
        for k in range(size):
            z = <float>min(fabs(x - job.centres[k]) * job.precisions[k], 12.0)
            each[i * size + k] = single_bell(z) * job.precisions[k] * (PEAK * radius * WEIGHTS[i])
        x = dot(each + i * size, job.totals, size)
        panels.source[p][i] = x if radius else job.atom * WEIGHTS[i] / 2
        x = 1 / (x + 1e-30)
        for k in range(size):
            share[k] += each[i * size + k] * job.totals[k] * x
        if not radius:
            each[i * size], share[0] = WEIGHTS[i] / 2, 1
    for k in range(size):
        if share[k] > job.tol / 3:
            panels.components[entry] = k
            for i in range(ORDER):
                panels.masses[entry * ORDER + i] = each[i * size + k]
            entry += 1
    panels.count, panels.starts[p + 1] = p + 1, entry


cdef inline bint lay(Job* job, Panels* panels, Extent* rows) noexcept nogil:
    """False if these rows need too many panels."""
    cdef double[2 * PANELS] edges
    cdef double[PANELS] lower
    cdef Py_ssize_t below, above, p
    panels.middle = (rows.low + rows.high) / 2
    below = march(job, panels, rows, -1, lower, PANELS - 2)
    if below < 0:
        return False
    above = march(job, panels, rows, 1, edges + below + 1, PANELS - 1 - below)
    if above < 0:
        return False
    edges[below] = panels.middle
    for p in range(below):
        edges[below - 1 - p] = lower[p]
    panels.count = panels.starts[0] = 0
    cdef bint null = job.atom > 0
    for p in range(below + above + 1):
        if null and (edges[p] >= 0 or p == below + above):
            add_panel(job, panels, 0, 0)
            null = False
        if p < below + above:
            add_panel(job, panels, edges[p], edges[p + 1])
    return True


cdef inline void weigh(Job* job, Panels* panels, Block* b, Lanes* shares) noexcept nogil:
    """The posterior's mass at each node and in each panel, up to a factor."""
    cdef Py_ssize_t p, i, t, short = 0
    cdef float node, source, mass, even, odd, enough = 3 / job.tol
    memset(b.total, 0, sizeof(Lanes))
    for p in range(panels.count):
        for i in range(ORDER):
            node, source = panels.nodes[p][i], panels.source[p][i]
            for t in range(ROWS):
                b.masses[p][i][t] = student(b.y[t] - node, b.curvature[t], b.power[t])
                b.total[t] += b.masses[p][i][t] * source
    for t in range(ROWS):
        b.error[t] = 0
        short |= b.total[t] < enough  # leaving a row out moves no weight by more than 1 / total
    if short and job.fitted:
        leave_out(job, panels, b, shares)
    else:
        for p in range(panels.count):
            for i in range(ORDER):
                source = panels.source[p][i]
                for t in range(ROWS):
                    b.masses[p][i][t] *= source
    for i in range(2):
        node, source = panels.ends[i], panels.beyond[i]
        for t in range(ROWS):
            b.missed[i][t] = source * student(b.y[t] - node, b.curvature[t], b.power[t])
    memset(b.total, 0, sizeof(Lanes))
    for p in range(panels.count):
        for t in range(ROWS):
            mass = even = odd = 0
            for i in range(ORDER):
                mass += b.masses[p][i][t]
                even += b.masses[p][i][t] * LAST_TERMS[0][i]
                odd += b.masses[p][i][t] * LAST_TERMS[1][i]
            b.sums[p][t], b.roughness[p][t] = mass, fabsf(even) + fabsf(odd)
            b.total[t] += mass


cdef inline void leave_out(Job* job, Panels* panels, Block* b, Lanes* shares) noexcept nogil:
    """Multiplies the noise's density by the source's as the other readings see it.

    That gives each component the weight total / (z + L), as in `left_out_shares`.
    """
    cdef Py_ssize_t p, i, t, k, entry, _, unsettled
    cdef Lanes z, whole, slope, inverse
    cdef Lanes[ORDER] source
    cdef float* masses
    cdef float count, part, one = 1
    cdef float* own
    memset(shares, 0, job.size * sizeof(Lanes))
    for p in range(panels.count):
        for t in range(ROWS):
            for i in range(ORDER):
                source[i][t] = b.masses[p][i][t]
        for entry in range(panels.starts[p], panels.starts[p + 1]):
            own = shares[panels.components[entry]]
            masses = panels.masses + entry * ORDER
            for t in range(ROWS):
                part = own[t]
                for i in range(ORDER):
                    part += masses[i] * source[i][t]
                whole[t] = part
            for t in range(ROWS):
                own[t] = whole[t]
    for t in range(ROWS):
        z[t] = b.total[t]
    for _ in range(4):
        unsettled = 0
        for t in range(ROWS):
            whole[t] = slope[t] = 0
        for k in range(job.size):
            count = job.totals[k] + (0 if k else job.atom)
            for t in range(ROWS):
                inverse[t] = one / (z[t] + shares[k][t])
                part = count * shares[k][t] * inverse[t]
                whole[t] += part
                slope[t] += part * (z[t] * inverse[t])
        for t in range(ROWS):
            part = whole[t] * (whole[t] - one) / slope[t]
            z[t] *= max(one + part, <float>0.1)
            b.error[t] = part * part + (one if z[t] < <float>0.2 * b.total[t] else 0)
            unsettled |= fabsf(part) > <float>0.003
        if not unsettled:
            break
    for k in range(job.size):
        count = job.totals[k] + (0 if k else job.atom)
        for t in range(ROWS):
            shares[k][t] = count * z[t] / (z[t] + shares[k][t])
    for p in range(panels.count):
        for t in range(ROWS):
            for i in range(ORDER):
                source[i][t] = 0
        for entry in range(panels.starts[p], panels.starts[p + 1]):
            own = shares[panels.components[entry]]
            masses = panels.masses + entry * ORDER
            for t in range(ROWS):
                for i in range(ORDER):
                    source[i][t] += masses[i] * own[t]
        for t in range(ROWS):
            for i in range(ORDER):
                b.masses[p][i][t] *= source[i][t]


cdef inline void moments(Job* job, Panels* panels, Block* b) noexcept nogil:
    cdef Lanes mean, shift, variance
    cdef float offset
    cdef Py_ssize_t p, i, t
    for t in range(ROWS):
        mean[t] = shift[t] = variance[t] = 0
    for p in range(panels.count):
        for i in range(ORDER):
            for t in range(ROWS):
                mean[t] += b.masses[p][i][t] * panels.nodes[p][i]
    for t in range(ROWS):
        mean[t] /= b.total[t]
    for p in range(panels.count):
        for i in range(ORDER):
            for t in range(ROWS):
                offset = panels.nodes[p][i] - mean[t]
                shift[t] += b.masses[p][i][t] * offset
                variance[t] += b.masses[p][i][t] * offset * offset
    cdef double sd
    for t in range(ROWS):
        sd = sqrt(<double>variance[t] / b.total[t])
        b.error[t] += (b.missed[0][t] + b.missed[1][t]) / b.total[t] + 2e-7 * fabs(mean[t]) / sd
        mean[t] += shift[t] / b.total[t]
        b.results[t] = job.origin + job.unit * (panels.middle + mean[t])
        b.results[t] = job.unit * sd if job.statistic == STD else b.results[t]


cdef inline void probabilities(Job* job, Panels* panels, Block* b) noexcept nogil:
    cdef Lanes[3] sums, errors  # below x, at it, and above it
    cdef Py_ssize_t p, t, side
    cdef double x = 0 if job.statistic == NULL_PROBABILITY else job.x
    cdef float rough, mass, error
    for t in range(ROWS):
        sums[0][t] = sums[1][t] = sums[2][t] = errors[1][t] = 0
        errors[0][t], errors[2][t] = b.missed[0][t], b.missed[1][t]
    for p in range(panels.count):
        side = (panels.low[p] >= x) + (panels.high[p] > x)
        for t in range(ROWS):
            sums[side][t] += b.sums[p][t]
            # Gauss's rule has twice the degree of the terms that it can see.
            rough = b.roughness[p][t] / (b.sums[p][t] + <float>1e-37)
            errors[side][t] += <float>1e-4 * b.roughness[p][t] * rough * rough
    cdef float below = job.statistic == CDF, above = job.statistic == SF, at = 1 - above
    cdef bint lesser = job.statistic == LFSR
    for t in range(ROWS):
        if lesser:
            below = sums[0][t] < sums[2][t]
            above = 1 - below
        mass = below * sums[0][t] + at * sums[1][t] + above * sums[2][t]
        error = below * errors[0][t] + above * errors[2][t] + <float>1e-23 * b.total[t]
        b.error[t] += (error + <float>1e-20) / mass + (errors[0][t] + errors[2][t]) / b.total[t]
        b.results[t] = min(mass / b.total[t], <float>1)


cdef inline void quantiles(Job* job, Panels* panels, Block* b) noexcept nogil:
    """In the panel where the nearer tail reaches the level, by Newton's method on a polynomial."""
    cdef bint upper = job.x > 0.5
    cdef float level = min(job.x, 1 - job.x), one = 1, value, slope
    cdef Lanes rest, below, place, low, high, step, density
    cdef Lanes[ORDER] masses
    cdef Lanes[ORDER + 1] powers
    cdef int32_t[ROWS] passed
    cdef Py_ssize_t p, i, j, t, _, last = panels.count - 1
    for t in range(ROWS):
        rest[t], below[t], passed[t] = level * b.total[t], 0, 0
    for j in range(last):
        p = last - j if upper else j
        for t in range(ROWS):
            below[t] += b.sums[p][t]
            passed[t] += below[t] < level * b.total[t]
            rest[t] = level * b.total[t] - below[t] if below[t] < level * b.total[t] else rest[t]
    for t in range(ROWS):
        p = passed[t] = last - passed[t] if upper else passed[t]
        value = one / b.sums[p][t]
        for i in range(ORDER):
            masses[i][t] = b.masses[p][ORDER - 1 - i if upper else i][t] * value
        rest[t] *= value
    for j in range(ORDER + 1):
        for t in range(ROWS):
            value = 0
            for i in range(ORDER):
                value += CUMULATIVE[j][i] * masses[i][t]
            powers[j][t] = value
    for t in range(ROWS):
        low[t], high[t], place[t] = -1, 1, 0
    for _ in range(7):
        for t in range(ROWS):
            value, slope = powers[ORDER][t], 0
            for j in range(ORDER):
                slope = slope * place[t] + value
                value = value * place[t] + powers[ORDER - 1 - j][t]
            low[t] = place[t] if value < rest[t] else low[t]
            high[t] = high[t] if value < rest[t] else place[t]
            step[t], density[t] = (rest[t] - value) / slope, slope
            value = place[t] + step[t]
            slope = <float>0.5 * (low[t] + high[t])
            place[t] = value if (low[t] <= value) & (value <= high[t]) else slope
    cdef double radius, error
    for t in range(ROWS):
        p = passed[t]
        radius = (panels.high[p] - panels.low[p]) / 2
        b.results[t] = job.origin + job.unit * (
            panels.low[p] + radius * (1 + (-place[t] if upper else place[t]))
        )
        # The integral of the polynomial errs by far less than its last terms.
        error = 0.003 * b.roughness[p][t] + fabs(step[t] * density[t]) * b.sums[p][t]
        b.error[t] += (error + b.missed[upper][t]) / (level * b.total[t])
        b.error[t] += b.missed[not upper][t] / b.total[t]


cdef inline bint solve(Job* job, Panels* panels, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """False if these rows are too far apart to share panels."""
    cdef double[SHARING] y, width, tails
    cdef Extent rows = Extent(INFINITY, -INFINITY, INFINITY, 0, INFINITY)
    cdef Py_ssize_t[SHARING] places
    cdef Py_ssize_t t, row, count = 0, start = 0
    for t in range(first, stop):
        row = places[count] = job.order[t]
        y[count] = (number(job.y, 0, row) - job.origin) / job.unit
        width[count] = number(job.width, 0, row) / job.unit
        tails[count] = min(number(job.tails, 0, row), 1e9)
        if 1e-6 < width[count] < 1e6 and fabs(y[count]) < 1e6 and tails[count] >= 1:
            rows.low, rows.high = min(rows.low, y[count]), max(rows.high, y[count])
            rows.narrowest = min(rows.narrowest, width[count] / sqrt(1 + 2 / tails[count]))
            rows.widest, rows.tails = max(rows.widest, width[count]), min(rows.tails, tails[count])
            count += 1
    if not count:
        return True
    if not lay(job, panels, &rows):
        return False
    cdef Block b
    while start < count:
        for t in range(ROWS):
            row = min(start + t, count - 1)
            b.y[t], b.power[t] = y[row] - panels.middle, (tails[row] + 1) / 2
            b.curvature[t] = 1 / (tails[row] * width[row] * width[row])
        weigh(job, panels, &b, <Lanes*>panels.spare)
        if job.statistic == QUANTILE:
            quantiles(job, panels, &b)
        elif job.statistic == MEAN or job.statistic == STD:
            moments(job, panels, &b)
        else:
            probabilities(job, panels, &b)
        for t in range(min(<Py_ssize_t>ROWS, count - start)):
            if b.error[t] <= job.tol / 2 and b.total[t] > 1e-6:
                job.out[places[start + t]] = b.results[t]
        start += ROWS
    return True


cdef void rows_task "rows_task"(void* data, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Panels panels
    panels.spare = aligned(job.scratch + thread * job.room)
    panels.masses = <float*>(panels.spare + ROWS * job.size)
    panels.components = <int32_t*>(panels.masses + PANELS * ORDER * job.size)
    cdef Py_ssize_t first = index * SHARING, stop = min(first + SHARING, job.rows), size = SHARING
    while first < stop:
        if solve(&job, &panels, first, min(first + size, stop)) or size <= ROWS // 4:
            first += size
            size = first & -first
        else:
            size //= 2


cdef order_of(const double[:, :] y, double origin, double unit):
    """The readings, sorted to within 1% of |y − origin| / unit + 8."""
    cdef uint16_t[::1] keys = np.empty(y.shape[1], np.uint16)
    cdef Py_ssize_t t, steps
    cdef double gain = 1 / unit
    for t in range(y.shape[1]):
        steps = (to_bits(min(fabs(y[0, t] - origin) * gain, 1e9) + 8) - to_bits(8)) >> 42
        keys[t] = 2**15 + (steps if y[0, t] > origin else -steps)
    return np.argsort(keys, kind="stable")


def evaluate(int statistic, centres, widths, totals, y, width, tails, bint fitted, x, double tol):
    """As `student_components.evaluate`, for one set of components and one x."""
    cdef Job job
    job.origin, job.unit, job.size, job.rows = centres[0], widths[1], centres.size, y.size
    job.statistic, job.fitted, job.tol = <Statistic>statistic, fitted, tol
    job.x = x if statistic == QUANTILE else (x - job.origin) / job.unit
    # Quantiles need the polynomials, and the rest only their sums.
    job.reach = 3.2 if statistic == QUANTILE else 4 if statistic == STD else 5
    job.atom = 0 if widths[0] else totals[0]
    cdef double[:, ::1] table = np.array([(centres - job.origin) / job.unit, widths, totals])
    for k in range(job.size):
        table[2, k] *= table[1, k] > 0
        table[1, k] = job.unit / table[1, k] if table[1, k] else 0
    job.centres, job.precisions, job.totals = &table[0, 0], &table[1, 0], &table[2, 0]
    cdef const double[:, :] y_view = y, width_view = width, tails_view = tails
    job.y, job.width, job.tails = table_of(y_view), table_of(width_view), table_of(tails_view)
    cdef const Py_ssize_t[::1] order = order_of(y_view, job.origin, job.unit)
    job.room = (ROWS + PANELS * (ORDER + 1) // 2) * job.size + 8
    cdef double cost = 100.0 * job.rows
    cdef int team = team_size(cost)
    out = np.full((1, job.rows), NAN)
    cdef double[::1] scratch = np.empty(team * job.room), flat = out[0]
    job.order, job.scratch, job.out = &order[0], &scratch[0], &flat[0]
    run(rows_task_vectorised, &job, (job.rows + SHARING - 1) // SHARING, cost, team)
    return out
