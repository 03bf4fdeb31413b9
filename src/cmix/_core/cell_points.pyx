"""Many rows (u, w) as at most four points in each cell of a plane, with positive weights.

u is a reading on the link's scale. w is its error, or a count whose error is 1 / √(w + ½).
A cell's points are Gauss's two along w, times Gauss's two for the residuals of u about a line.
"""

from libc.math cimport fabs, sqrt
from libc.stdint cimport int32_t, uint64_t

from cmix._core.cells cimport BLOCK, Column, column_of, read
from cmix._core.parallel cimport run
from cmix._core.vector_math cimport from_bits, small_integer, to_bits

import numpy as np


cdef extern from *:
    "CMIX_VECTORISE(gather_task)"
    void gather_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    POINTS = 4

cdef struct Cell:
    uint64_t key
    Py_ssize_t rows
    double u_gain, w_gain  # into units whose cubes are in range
    double sums[10]  # of count · 1, a, b, a², ab, b², a³, a²b, ab², b³, about the first row
    double first[POINTS][3]  # u, w and count

cdef struct Job:
    Column u, w, counts
    Py_ssize_t rows, done, cells, room
    double centre, least, narrowest, bend, density, noise, unit, kink
    bint counted
    uint64_t w_mask
    int32_t* slots  # 4 · room of them: a hash table of cells, from 1
    Cell* table


cdef inline double rough_log2(double x) noexcept nogil:
    """Linear between the powers of 2."""
    return small_integer(to_bits(x) >> 12) * 9.094947017729282e-13 - 1023


cdef inline void find_keys(
    const Job* job, const double* u, const double* w, Py_ssize_t n, uint64_t* keys
) noexcept nogil:
    """Cells are 1 / density of the narrowest law that a component gives a reading there."""
    cdef double errors[BLOCK]
    cdef uint64_t bands[BLOCK]
    cdef double s, blur, inverse, distance, place
    cdef double centre = job.centre, narrowest = job.narrowest, bend = job.bend
    cdef double least = job.least, density = job.density, gain = job.noise / job.unit
    cdef double unit = job.unit, kink = job.kink, alike = 0 if job.counted else 0.25 / unit
    cdef uint64_t mask = job.w_mask
    cdef Py_ssize_t t
    for t in range(n):
        # Errors far under every width that matters here are all alike.
        distance = min(fabs(u[t] - centre), narrowest) * alike
        bands[t] = max(to_bits(w[t] * gain) & mask, to_bits(distance) & 0x7FF0000000000000ULL)
        errors[t] = from_bits(bands[t])
    if job.counted:
        for t in range(n):
            errors[t] = 1 / sqrt(errors[t] + 2)
    for t in range(n):
        s, distance = max(errors[t] * unit, least), fabs(u[t] - centre)
        blur = max(s, narrowest)
        inverse = 1 / blur
        place = bend * rough_log2(1 + distance * inverse * (1 / bend))
        # Between the error and the shifted components' width, the centred ones set the pace.
        place += 2 * (1 - s * inverse) * rough_log2(1 + distance / (2 * s))
        place = min(place * density, 1e6) + 4503599627370497.5
        keys[t] = (to_bits(place) & 0xFFFFF) * 4 + 2 * (u[t] < kink) + (u[t] < centre)
        keys[t] = keys[t] if distance > 0 else 0  # an exact reading may be on the null
        keys[t] ^= bands[t] * 0x100000001ULL & 0xFFFFFFFFFFC00000ULL


cdef inline Py_ssize_t slot_of(const Job* job, uint64_t key) noexcept nogil:
    cdef Py_ssize_t last = 4 * job.room - 1
    cdef Py_ssize_t slot = ((key ^ key >> 29) * 0x9E3779B97F4A7C15ULL >> 32) & last
    while job.slots[slot] and job.table[job.slots[slot] - 1].key != key:
        slot = (slot + 1) & last
    return slot


cdef inline void add_row(Cell* cell, double u, double w, double count) noexcept nogil:
    if cell.rows < POINTS:
        cell.first[cell.rows][0], cell.first[cell.rows][1], cell.first[cell.rows][2] = u, w, count
    cell.rows += 1
    cdef double a = (u - cell.first[0][0]) * cell.u_gain, b = (w - cell.first[0][1]) * cell.w_gain
    cdef double ca = count * a, cb = count * b
    cdef double[10] terms = [
        count, ca, cb, ca * a, ca * b, cb * b, ca * a * a, ca * a * b, ca * b * b, cb * b * b
    ]
    cdef int i
    for i in range(10):
        cell.sums[i] += terms[i]


cdef void gather_task "gather_task"(void* data, Py_ssize_t _index, int _thread) noexcept nogil:
    """Adds rows until there are no more, or the table is nearly full."""
    cdef Job* job = <Job*>data
    cdef double buffers[3][BLOCK]
    cdef uint64_t keys[BLOCK]
    cdef Py_ssize_t n, t, slot
    cdef const double* u
    cdef const double* w
    cdef const double* counts
    cdef Cell* cell
    while job.done < job.rows and job.cells + BLOCK <= job.room:
        n = min(<Py_ssize_t>BLOCK, job.rows - job.done)
        u, w = read(job.u, job.done, n, buffers[0]), read(job.w, job.done, n, buffers[1])
        counts = read(job.counts, job.done, n, buffers[2])
        find_keys(job, u, w, n, keys)
        for t in range(n):
            if not (counts[t] > 0 and fabs(u[t]) + w[t] < 1.7e308):
                continue
            slot = slot_of(job, keys[t])
            if not job.slots[slot]:
                cell = job.table + job.cells
                cell.key, cell.w_gain = keys[t], 1 / w[t] if w[t] > 0 else 1
                cell.u_gain = 1 / (fabs(u[t] - job.centre) + job.narrowest)
                job.cells += 1
                job.slots[slot] = <int32_t>job.cells
            add_row(job.table + job.slots[slot] - 1, u[t], w[t], counts[t])
        job.done += n


cdef int gauss(double variance, double third, double* nodes, double* shares) noexcept nogil:
    """The law of mean 0 on two points that has these moments; on one, if it has no spread."""
    nodes[0], shares[0] = 0, 1
    if variance < 1e-16:
        return 1
    cdef double middle = third / (2 * variance), radius = sqrt(middle * middle + variance)
    nodes[0], nodes[1] = middle - radius, middle + radius
    shares[0], shares[1] = nodes[1] / (2 * radius), -nodes[0] / (2 * radius)
    return 2


cdef Py_ssize_t write_points(const Cell* cell, double[:, ::1] out, Py_ssize_t at) noexcept nogil:
    cdef Py_ssize_t i, j
    if cell.rows <= POINTS:
        for i in range(cell.rows):
            for j in range(3):
                out[j, at + i] = cell.first[i][j]
        return at + cell.rows
    cdef double m[10]
    for i in range(10):
        m[i] = cell.sums[i] / cell.sums[0]
    cdef double a = m[1], b = m[2], aa = m[3] - a * a, ab = m[4] - a * b, bb = m[5] - b * b
    cdef double aaa = m[6] - a * (3 * aa + a * a), bbb = m[9] - b * (3 * bb + b * b)
    cdef double aab = m[7] - 2 * a * ab - b * m[3], abb = m[8] - 2 * b * ab - a * m[5]
    cdef double[2] across, across_shares, along, along_shares
    cdef int across_size = gauss(bb, bbb, across, across_shares)
    cdef double slope = ab / bb if across_size == 2 else 0
    cdef int along_size
    cdef double rest = aa - slope * ab
    cdef double skew = aaa - slope * (3 * aab - slope * (3 * abb - slope * bbb))
    # The residuals' variance follows its own line in w, as far as it stays well above 0.
    cdef double trend = (aab - slope * (2 * abb - slope * bbb)) / bb if across_size == 2 else 0
    if across_size == 2:
        trend = max(min(trend, 0.7 * rest / -across[0]), -0.7 * rest / across[1])
    for j in range(across_size):
        along_size = gauss(rest + trend * across[j], skew, along, along_shares)
        for i in range(along_size):
            out[0, at] = cell.first[0][0] + (a + slope * across[j] + along[i]) / cell.u_gain
            out[1, at] = cell.first[0][1] + (b + across[j]) / cell.w_gain
            out[2, at] = cell.sums[0] * across_shares[j] * along_shares[i]
            at += 1
    return at


def points(
    u, w, counts, *, double centre, double least, double narrowest, double bend, double density,
    int w_bits, bint counted, double noise, double unit, double kink,
):
    """The points' u, w and weights, as (3, R). Rows that are not finite are left out.

    Errors under `least` count as that. Cells widen from `bend` of them off the centre, and an
    octave of w · noise / unit has 2^w_bits. No cell lies across u = `kink`.
    """
    cdef Job job
    job.u, job.w, job.counts = column_of(u), column_of(w), column_of(counts)
    job.rows, job.done, job.cells, job.room, job.counted = len(u), 0, 0, 256, counted
    job.centre, job.least, job.narrowest = centre, least, narrowest
    job.noise, job.unit, job.kink = noise, unit, kink
    job.bend, job.density, job.w_mask = bend, density, ~<uint64_t>0 << (52 - w_bits)
    cdef double[::1] table = np.zeros(0)
    cdef int32_t[::1] slots
    cdef Py_ssize_t i, size = 0
    while job.done < job.rows:
        job.room *= 2
        table = np.concatenate([table, np.zeros(job.room * (sizeof(Cell) // 8) - len(table))])
        slots = np.zeros(4 * job.room, np.int32)
        job.table, job.slots = <Cell*>&table[0], &slots[0]
        for i in range(job.cells):
            job.slots[slot_of(&job, job.table[i].key)] = <int32_t>(i + 1)
        run(gather_task_vectorised, &job, 1, 0)
    out = np.empty((3, POINTS * job.cells))
    cdef double[:, ::1] view = out
    for i in range(job.cells):
        size = write_points(job.table + i, view, size)
    return out[:, :size]
