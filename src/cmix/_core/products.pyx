"""Integrals of the products of A functions with B others, from their logarithms on shared panels.

The rule is Gauss–Lobatto's. Its nodes include a panel's ends, so no step or steep flank can hide
between two panels. The two highest Legendre coefficients of a product show its error.
"""

import numpy as np

from libc.math cimport INFINITY, fabs, sqrt
from libc.stdlib cimport free, malloc

from cmix._core.parallel cimport run
from cmix._core.vector_math cimport from_bits, small_integer, to_bits, vector_exp, vector_log

cdef extern from *:
    "CMIX_VECTORISE(tile_task)"
    void tile_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    N = 16  # nodes of a panel
    LANES = 64  # the most that B can be

NODES, MOST_LANES = N, LANES

cdef const double LN2 = 0.6931471805599453
cdef const double ROUNDER = 6755399441056767.0  # 1.5·2^52 + 1023, as in `vector_exp`
cdef const double TOLERANCE = 1e-8  # of one panel, as a share of the integral
cdef const double FAINT = 1e-200  # below this, a sum of scaled products may have underflowed
cdef const double CONFLICT = 1e-100  # the least integral, in units of its factors' peaks
cdef const double UNRESOLVED = 0.03  # the roughness past which a sum may be far too large
cdef const double NOWHERE = -1e300  # stands for ln 0, so that differences are not NaN

cdef struct Job:
    const double* first  # (P, N, A)
    const double* second  # (P, N, B)
    const double* x  # (P, N)
    const double* noise  # (P,)
    const double* rule  # (3, N)
    const Py_ssize_t* starts  # (T + 1,)
    double* state  # (T, A, M, B)
    double* table  # (P, A, M, B)
    const double* edges  # (T, 2)
    double* beyond  # (T, 2)
    Py_ssize_t* parts  # (P,)
    Py_ssize_t A, B, M
    bint out_of_memory

# Functions on a tile's panels, each as its greatest logarithm and its values relative to that.
cdef struct Scaled:
    double* top
    double* values
    double* peak  # the greatest of each one's tops
    double* share  # e^(top − peak)

cdef struct Sums:
    double total[LANES]
    double error[LANES]

# What the panels make together, for B products. Masses are in units of e^level.
cdef struct Pool:
    double mass[LANES]
    double mean[LANES]
    double sd[LANES]


cdef inline double quick_exp(double x) noexcept nogil:
    """e^x for x < 700, to 1e-13, and 0 for the least numbers, at half of `vector_exp`'s cost."""
    cdef double shifted = x * 1.4426950408889634 + ROUNDER
    cdef double r = x - (shifted - ROUNDER) * LN2, r2 = r * r
    cdef double y = 2.4885022797049953e-05 + 2.7649405975853787e-06 * r
    y = y * r2 + (0.0013888800476772423 + 0.00019841147895541348 * r)
    y = y * r2 + (0.041666667049288564 + 0.008333333403076093 * r)
    y = y * r2 + (0.4999999999942022 + 0.16666666666506605 * r)
    y = y * r2 + (1.000000000000014 + 1.0000000000000104 * r)
    y *= from_bits(to_bits(shifted) << 52)
    return y if x > -700 else 0


cdef inline bint scale(const double* logs, Py_ssize_t n, double* top, double* out) noexcept nogil:
    """Scales n functions on one panel. True if one has a peak that the nodes barely touch."""
    cdef double value
    cdef Py_ssize_t i, j, hidden = 0
    cdef double best
    cdef double bests[LANES]
    for i in range(n):
        best = NOWHERE
        for j in range(N):
            value = logs[j * n + i]
            best = value if (value > best) & (value < INFINITY) else best
        bests[i] = best
    for j in range(N):
        for i in range(n):
            value = logs[j * n + i]
            out[j * n + i] = value - bests[i] if value < INFINITY else -INFINITY
    for i in range(n):
        top[i] = max(bests[i], NOWHERE)
    for i in range(n, (N - 1) * n):
        value = min(out[i] - out[i - n], out[i] - out[i + n])
        hidden += value > 1 + 1e-9 * fabs(logs[i])
    for i in range(N * n):
        out[i] = quick_exp(out[i])
    return hidden > 0


cdef inline void find_peaks(const Scaled* some, Py_ssize_t count, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, p
    for i in range(n):
        some.peak[i] = NOWHERE
    for p in range(count):
        for i in range(n):
            some.peak[i] = max(some.peak[i], some.top[p * n + i])
    for p in range(count):
        for i in range(n):
            some.share[p * n + i] = quick_exp(some.top[p * n + i] - some.peak[i])


cdef inline void integrate(
    const double* weights, const double* values, Py_ssize_t n, Sums* out
) noexcept nogil:
    """Applies a rule and its two null rules, (3, N), to n columns of values."""
    cdef double value, whole, even, odd
    cdef Py_ssize_t i, j
    for i in range(n):
        whole = even = odd = 0
        for j in range(N):
            value = values[j * n + i]
            whole += weights[j] * value
            even += weights[N + j] * value
            odd += weights[2 * N + j] * value
        out.total[i], out.error[i] = whole, fabs(even) + fabs(odd)


cdef inline void one_panel(
    const Job* job, Py_ssize_t p, const double* factor, const double* values, Py_ssize_t n,
    double* out, double* roughness
) noexcept nogil:
    """The mass, and perhaps the mean and sd, of `factor` times each of n columns of values."""
    cdef double weights[3 * N]
    cdef double place[N]
    cdef Sums mass, first, second
    cdef double low = job.x[p * N], span = job.x[p * N + N - 1] - low, inverse, mean
    cdef Py_ssize_t i, j, B = job.B
    for i in range(3):
        for j in range(N):
            weights[i * N + j] = job.rule[i * N + j] * factor[j]
    integrate(weights, values, n, &mass)
    for i in range(n):
        out[i], roughness[i] = mass.total[i], mass.error[i] / (mass.total[i] + 1e-300)
    if job.M == 1:
        return
    for j in range(N):
        place[j] = (job.x[p * N + j] - low) / span if span > 0 else 0
    for i in range(3):
        for j in range(N):
            weights[i * N + j] *= place[j]
    integrate(weights, values, n, &first)
    for i in range(3):
        for j in range(N):
            weights[i * N + j] *= place[j]
    integrate(weights, values, n, &second)
    for i in range(n):
        roughness[i] = max(roughness[i], 0.03 * second.error[i] / (second.total[i] + 1e-300))
    for i in range(n):
        inverse = 1 / (mass.total[i] + 1e-300)
        mean = first.total[i] * inverse
        out[B + i] = low + span * mean
        out[2 * B + i] = span * sqrt(fabs(second.total[i] * inverse - mean * mean))


cdef inline double in_logs(
    const Job* job, Py_ssize_t p, Py_ssize_t a, Py_ssize_t b, double* out, double* roughness
) noexcept nogil:
    """`one_panel` for one product whose factors slope steeply against each other; its level."""
    cdef double logs[N]
    cdef double ones[N]
    cdef double top = NOWHERE, bottom = INFINITY, noise
    cdef Py_ssize_t j
    for j in range(N):
        logs[j] = job.first[(p * N + j) * job.A + a] + job.second[(p * N + j) * job.B + b]
        logs[j] = logs[j] if logs[j] < INFINITY else -INFINITY
        top, bottom = max(top, logs[j]), min(bottom, logs[j])
    for j in range(N):
        logs[j], ones[j] = vector_exp(logs[j] - top), 1
    one_panel(job, p, ones, logs, 1, out, roughness)
    noise = 2e-15 * fabs(top)
    roughness[0] = 0 if top - bottom < 100 * noise else roughness[0] - min(noise, 0.3)
    return top


cdef inline void pool(
    const Job* job, const double* state, const double* table, Py_ssize_t count,
    const double* masses, Pool* out
) noexcept nogil:
    """Joins `count` panels and, after them, the state. `masses` is (count + 1, B)."""
    cdef double heaviest[LANES]
    cdef double origin[LANES]
    cdef double unit[LANES]
    cdef double share[LANES]
    cdef double mass, z, s
    cdef const double* row
    cdef Py_ssize_t i, p, B = job.B, step = job.A * job.M * B
    cdef Pool sums
    for i in range(B):
        sums.mass[i] = sums.mean[i] = sums.sd[i] = heaviest[i] = origin[i] = unit[i] = 0
    for p in range(count + 1):
        for i in range(B):
            sums.mass[i] += masses[p * B + i]
    if job.M > 1:
        for i in range(B):
            share[i] = 1 / (sums.mass[i] + 1e-300)
        for p in range(count + 1):
            row = table + p * step if p < count else state
            for i in range(B):
                mass, z = masses[p * B + i], row[B + i]
                origin[i] = z if mass > heaviest[i] else origin[i]
                heaviest[i] = max(mass, heaviest[i])
        for p in range(count + 1):
            row = table + p * step if p < count else state
            for i in range(B):
                mass, z = masses[p * B + i] * share[i], row[B + i] - origin[i]
                sums.mean[i] += mass * z
                unit[i] += mass * (fabs(z) + row[2 * B + i])
        for i in range(B):  # squares are taken in this unit, since they might overflow
            sums.mean[i], unit[i] = sums.mean[i] + origin[i], 1 / (unit[i] + 1e-300)
        for p in range(count + 1):
            row = table + p * step if p < count else state
            for i in range(B):
                mass = masses[p * B + i] * share[i]
                z = min(fabs(row[B + i] - sums.mean[i]) * unit[i], 1e300)
                s = min(row[2 * B + i] * unit[i], 1e300)
                sums.sd[i] += (mass * z) * z + (mass * s) * s
        for i in range(B):
            sums.sd[i] = sqrt(sums.sd[i]) / unit[i]
    out[0] = sums


cdef inline double importance(double share, double distance) noexcept nogil:
    """How much a share of the mass matters, so many standard deviations from the mean."""
    distance = min(distance, 1e150)
    return share + (0.01 * share * distance) * distance


cdef inline void look_beyond(
    Job* job, Py_ssize_t tile, Py_ssize_t a, const double* level, const Pool* whole
) noexcept nogil:
    """Notes whether mass may lie past the tile's ends. `whole` has inverse masses and sds."""
    cdef double weight[LANES]
    cdef double top, value
    cdef Py_ssize_t A = job.A, B = job.B, i, j, side, bad
    for side in range(2):
        j = job.starts[tile + 1] * N - 1 if side else job.starts[tile] * N
        top, bad = job.first[j * A + a] + job.edges[2 * tile + side], 0
        for i in range(B):
            weight[i] = vector_exp(top + job.second[j * B + i] - level[i]) * whole.mass[i]
        if job.M > 1:
            for i in range(B):
                value = fabs(job.x[j] - whole.mean[i]) * whole.sd[i]
                weight[i] = importance(weight[i], value)
        for i in range(B):
            bad += weight[i] > 0.03 * TOLERANCE
        job.beyond[2 * tile + side] += bad


cdef inline bint judge_masses(
    Job* job, Py_ssize_t tile, Py_ssize_t a, const Scaled* first, const Scaled* second,
    double* level, double* errors
) noexcept nogil:
    """`judge` without moments, in one unit for all panels. False if the factors conflict."""
    cdef Py_ssize_t start = job.starts[tile], count = job.starts[tile + 1] - start
    cdef Py_ssize_t A = job.A, B = job.B, i, j, k, p, bad = 0, worse
    cdef const double* state = job.state + (tile * A + a) * B
    cdef double* row
    cdef double weights[3 * N]
    cdef double share, noise, mass, error
    cdef bint fails
    cdef Sums sums
    cdef Pool whole
    for i in range(B):
        level[i] = first.peak[a] + second.peak[i]
    for i in range(B):
        whole.mass[i] = vector_exp(state[i] - level[i])
    for p in range(count):
        row, share = job.table + ((start + p) * A + a) * B, first.share[p * A + a]
        for j in range(N):
            mass = share * first.values[(p * N + j) * A + a]
            for k in range(3):
                weights[k * N + j] = job.rule[k * N + j] * mass
        integrate(weights, second.values + p * N * B, B, &sums)
        noise = job.noise[start + p] + 4e-15 * fabs(first.top[p * A + a])
        for i in range(B):
            error = sums.error[i] - (noise + 2e-15 * fabs(second.top[p * B + i])) * sums.total[i]
            sums.error[i] = max(error, 0.0) * second.share[p * B + i]
            sums.total[i] *= second.share[p * B + i]
            whole.mass[i] += sums.total[i] * (
                1e-5 if sums.error[i] > UNRESOLVED * sums.total[i] else 1
            )
        for i in range(B):
            row[i] = sums.total[i]
        for i in range(B):
            errors[p * B + i] = sums.error[i]
    for i in range(B):
        bad += (not whole.mass[i] > CONFLICT) | (whole.mass[i] * CONFLICT > 1)
        whole.mass[i] = 1 / whole.mass[i]
    if bad:
        return False
    for p in range(count):
        row, bad, worse = job.table + ((start + p) * A + a) * B, 0, 0
        for i in range(B):
            mass, error = row[i] * whole.mass[i], errors[p * B + i] * whole.mass[i]
            fails = error * error * error > TOLERANCE * TOLERANCE * mass + 1e-200
            bad += fails
            worse += fails & (error > UNRESOLVED * mass)
        job.parts[start + p] = max(job.parts[start + p], 4 if worse else 2 if bad else 0)
    look_beyond(job, tile, a, level, &whole)
    return True


cdef inline void judge(
    Job* job, Py_ssize_t tile, Py_ssize_t a, const Scaled* first, const Scaled* second,
    double* level, double* scratch
) noexcept nogil:
    """Sums the products of one first function, and marks the panels that are too rough for them.

    Their masses are left in units of e^level, which is about the greatest of them.
    """
    cdef Py_ssize_t start = job.starts[tile], count = job.starts[tile + 1] - start
    cdef Py_ssize_t A = job.A, B = job.B, step = A * job.M * B, i, j, p, faint = 0, bad, worse
    cdef double* table = job.table + start * step + a * job.M * B
    cdef const double* state = job.state + tile * step + a * job.M * B
    cdef double* tops = scratch
    cdef double* rough = tops + count * B
    cdef double* trusted = rough + count * B
    cdef double* row
    cdef double factor[N]
    cdef double best[LANES]
    cdef double weight[LANES]
    cdef double value, mass, top, r
    cdef bint fails
    cdef Pool whole

    for i in range(B):
        best[i] = max(state[i], NOWHERE)
    for p in range(count):
        for j in range(N):
            factor[j] = first.values[(p * N + j) * A + a]
        row, top = table + p * step, first.top[p * A + a]
        one_panel(job, start + p, factor, second.values + p * N * B, B, row, rough + p * B)
        for i in range(B):
            tops[p * B + i] = top + second.top[p * B + i]
        for i in range(B):
            rough[p * B + i] -= 2e-15 * (fabs(top) + fabs(tops[p * B + i]))
        for i in range(B):
            value = tops[p * B + i] + LN2 * (small_integer(to_bits(row[i]) >> 52) - 1023)
            best[i] = value if (row[i] > FAINT) & (value > best[i]) else best[i]
            faint += row[i] <= FAINT
    for p in range(count if faint else 0):
        row = table + p * step
        for i in range(B):
            if row[i] <= FAINT and tops[p * B + i] - best[i] > 380:
                tops[p * B + i] = in_logs(job, start + p, a, i, row + i, rough + p * B + i)
                best[i] = max(best[i], tops[p * B + i])

    for p in range(count):
        row = table + p * step
        for i in range(B):
            row[i] *= quick_exp(min(tops[p * B + i] - best[i], 500.0))
        for i in range(B):
            trusted[p * B + i] = row[i] * (1e-5 if rough[p * B + i] > UNRESOLVED else 1)
    for i in range(B):
        level[i] = best[i]
    for i in range(B):
        trusted[count * B + i] = vector_exp(state[i] - best[i])
    pool(job, state, table, count, trusted, &whole)
    for i in range(B):
        whole.mass[i], whole.sd[i] = 1 / (whole.mass[i] + 1e-300), 1 / (whole.sd[i] + 1e-300)

    for p in range(count):
        row, bad, worse, top = table + p * step, 0, 0, job.noise[start + p]
        for i in range(B):
            weight[i] = row[i] * whole.mass[i]
        if job.M > 1:
            for i in range(B):
                value = (fabs(row[B + i] - whole.mean[i]) + row[2 * B + i]) * whole.sd[i]
                weight[i] = importance(weight[i], value)
        # The error is at most the roughness to the power 1.5; and to the power 2, if all is smooth.
        for i in range(B):
            r, mass = rough[p * B + i] - top, weight[i]
            fails = mass * mass * r * r * r > TOLERANCE * TOLERANCE
            bad += fails
            worse += fails & (r > UNRESOLVED)
        job.parts[start + p] = max(job.parts[start + p], 4 if worse else 2 if bad else 0)
    look_beyond(job, tile, a, level, &whole)


cdef inline void accept(
    Job* job, Py_ssize_t tile, Py_ssize_t a, const double* level, double* masses
) noexcept nogil:
    """Adds the panels that need no parting to the state, and makes their masses shares of it."""
    cdef Py_ssize_t start = job.starts[tile], count = job.starts[tile + 1] - start
    cdef Py_ssize_t B = job.B, step = job.A * job.M * B, i, p
    cdef double* table = job.table + start * step + a * job.M * B
    cdef double* state = job.state + tile * step + a * job.M * B
    cdef double kept
    cdef Pool whole
    for p in range(count):
        kept = job.parts[start + p] == 0
        for i in range(B):
            masses[p * B + i] = table[p * step + i] * kept
    for i in range(B):
        masses[count * B + i] = vector_exp(state[i] - level[i])
    pool(job, state, table, count, masses, &whole)
    for i in range(B):
        state[i] = level[i] + vector_log(whole.mass[i])
    if job.M > 1:
        for i in range(B):
            state[B + i], state[2 * B + i] = whole.mean[i], whole.sd[i]


cdef void tile_task "tile_task"(void* data, Py_ssize_t tile, int _thread) noexcept nogil:
    cdef Job* job = <Job*>data
    cdef Py_ssize_t start = job.starts[tile], count = job.starts[tile + 1] - start
    cdef Py_ssize_t A = job.A, B = job.B, a, p
    cdef Py_ssize_t size = (count * (N + 2) + 1) * (A + B) + A * B + (3 * count + 1) * B
    cdef double* memory = <double*>malloc(8 * size)
    cdef Scaled first, second
    cdef bint hidden
    if not memory:
        job.out_of_memory = True
        return
    first.top, first.values = memory, memory + count * A
    second.top = first.values + count * N * A
    second.values = second.top + count * B
    first.share = second.values + count * N * B
    second.share = first.share + count * A
    first.peak = second.share + count * B
    second.peak = first.peak + A
    cdef double* levels = second.peak + B
    cdef double* scratch = levels + A * B
    for p in range(count):
        hidden = scale(
            job.first + (start + p) * N * A, A, first.top + p * A, first.values + p * N * A
        )
        hidden |= scale(
            job.second + (start + p) * N * B, B, second.top + p * B, second.values + p * N * B
        )
        job.parts[start + p] = 4 * (hidden and job.noise[start + p] < 1e-3)
    if job.M == 1:
        find_peaks(&first, count, A)
        find_peaks(&second, count, B)
    for a in range(A):
        if job.M > 1 or not judge_masses(job, tile, a, &first, &second, levels + a * B, scratch):
            judge(job, tile, a, &first, &second, levels + a * B, scratch)
    for a in range(A):
        accept(job, tile, a, levels + a * B, scratch)
    free(memory)


def add_panels(
    const double[:, :, ::1] first,
    const double[:, :, ::1] second,
    const double[:, ::1] x,
    const double[::1] noise,
    const double[:, ::1] rule,
    const Py_ssize_t[::1] starts,
    const double[:, ::1] edges,
    double[:, :, :, ::1] state,
):
    """Adds to the integrals of T tiles those of their P panels that are fine enough.

    Args:
        first: The logarithms of A functions at the nodes, (P, N, A). NaN counts as −inf.
        second: Those of B others, (P, N, B). One of the two includes the panel's half-width.
        x: The nodes, (P, N).
        noise: The roughness of each panel that rounding explains.
        rule: The weights, and two null rules.
        starts: Tile t has the panels from `starts[t]` to `starts[t + 1]`, in order; at least one.
        edges: The logarithm of how many half-widths of its first and last panel each tile spans.
        state: Each product's log-integral, and if M is 3 its mean and sd, (T, A, M, B).

    Returns:
        Into how many parts to cut each panel that was not added, or 0; whether mass may lie beyond
        each tile's lowest and highest node, (T, 2); and each panel's own relative mass, mean and
        sd, (P, A, M, B).
    """
    cdef Py_ssize_t panels = x.shape[0], tiles = state.shape[0]
    cdef Job job
    job.A, job.M, job.B = state.shape[1], state.shape[2], state.shape[3]
    if max(job.A, job.B) > LANES:
        raise ValueError(f"a tile has at most {LANES} functions on each side")
    shape = panels, job.A, job.M, job.B
    results = np.empty(panels, np.intp), np.zeros((tiles, 2)), np.empty(shape)
    cdef Py_ssize_t[::1] parts = results[0]
    cdef double[:, ::1] beyond = results[1]
    cdef double[:, :, :, ::1] table = results[2]
    job.first, job.second, job.x = &first[0, 0, 0], &second[0, 0, 0], &x[0, 0]
    job.noise, job.rule, job.starts = &noise[0], &rule[0, 0], &starts[0]
    job.state, job.table, job.edges = &state[0, 0, 0, 0], &table[0, 0, 0, 0], &edges[0, 0]
    job.parts, job.beyond, job.out_of_memory = &parts[0], &beyond[0, 0], False
    cdef double each = N * (job.A + job.B) + 2.0 * job.M * job.A * job.B
    run(tile_task_vectorised, &job, tiles, panels * each)
    if job.out_of_memory:
        raise MemoryError
    return results
