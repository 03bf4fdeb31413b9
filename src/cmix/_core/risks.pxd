"""The search for the least risk: in one row of probabilities, or in a tile of rows at once."""

from libc.math cimport INFINITY

from cmix._core.vector_math cimport weighted

cdef extern from "tile_risks.h" nogil:
    void cmix_tile_risks(const double*, const double**, Py_ssize_t, double*)

cdef enum:
    LANES = 16
    ROWS = 64  # of a tile, which is laid out as [letter, row]
    PATCH = 4  # estimates at a time

cdef struct Loss:
    const double* table  # [estimate, letter]
    Py_ssize_t estimates, letters
    bint finite


# Both searches run from the last estimate to the first. The least risk so far is then the
# least of all by the time they reach the first estimate that ties with it.
cdef inline bint ties(double risk, double least) noexcept nogil:
    return risk <= least * (1 + 1e-12 if least > 0 else 1 - 1e-12)


cdef inline double term(double p, double loss, bint hiding) noexcept nogil:
    return weighted(p, loss) if hiding else p * loss


cdef inline double row_risk(
    const double* p, const double* loss, Py_ssize_t n, bint hiding
) noexcept nogil:
    cdef double lanes[LANES]
    cdef double risk = 0
    cdef Py_ssize_t i, block, lane
    if n >= LANES:
        for lane in range(LANES):
            lanes[lane] = 0
        for block in range(n // LANES):
            for lane in range(LANES):
                lanes[lane] += term(p[block * LANES + lane], loss[block * LANES + lane], hiding)
        for lane in range(LANES):
            risk += lanes[lane]
    for i in range(n - n % LANES, n):
        risk += term(p[i], loss[i], hiding)
    return risk


cdef inline Py_ssize_t decide_row(Loss loss, const double* p) noexcept nogil:
    cdef double least = INFINITY, risk
    cdef Py_ssize_t best = 0, estimate
    for estimate in range(loss.estimates - 1, -1, -1):
        risk = row_risk(p, loss.table + estimate * loss.letters, loss.letters, False)
        if risk != risk:  # a probability of 0 met an infinite loss
            risk = row_risk(p, loss.table + estimate * loss.letters, loss.letters, True)
        least = risk if risk < least else least
        best = estimate if ties(risk, least) else best
    return best


cdef inline void unbounded_risks(
    const double* tile, const double* loss, Py_ssize_t n, double* risks
) noexcept nogil:
    """risks[row] of one estimate, whose loss may be infinite."""
    cdef Py_ssize_t row, x
    for row in range(ROWS):
        risks[row] = 0
    for x in range(n):
        for row in range(ROWS):
            risks[row] += weighted(tile[x * ROWS + row], loss[x])


cdef inline void decide_tile(Loss loss, const double* tile, Py_ssize_t* best) noexcept nogil:
    cdef double risks[PATCH * ROWS]
    cdef double least[ROWS]
    cdef const double* losses[PATCH]
    cdef double risk
    cdef Py_ssize_t row, e, count, first = loss.estimates, n = loss.letters
    for row in range(ROWS):
        least[row], best[row] = INFINITY, 0
    while first > 0:
        count = min(first, <Py_ssize_t>PATCH) if loss.finite else 1
        first -= count
        if loss.finite:
            for e in range(PATCH):
                losses[e] = loss.table + (first + min(e, count - 1)) * n
            cmix_tile_risks(tile, losses, n, risks)
        else:
            unbounded_risks(tile, loss.table + first * n, n, risks)
        for e in range(count - 1, -1, -1):
            for row in range(ROWS):
                risk = risks[e * ROWS + row]
                least[row] = risk if risk < least[row] else least[row]
                best[row] = first + e if ties(risk, least[row]) else best[row]


cdef inline void transpose(const double* p, int letters, double* tile) noexcept nogil:
    cdef Py_ssize_t row, x
    for row in range(ROWS):
        for x in range(letters):
            tile[x * ROWS + row] = p[row * letters + x]


cdef inline void fill_tile(
    const double* p, Py_ssize_t rows, Py_ssize_t letters, double* tile
) noexcept nogil:
    """Constant sizes turn a transposition into shuffles."""
    cdef Py_ssize_t row, x
    if rows == ROWS and letters == 2:
        transpose(p, 2, tile)
    elif rows == ROWS and letters == 3:
        transpose(p, 3, tile)
    elif rows == ROWS and letters == 4:
        transpose(p, 4, tile)
    else:
        for x in range(letters):
            for row in range(rows):
                tile[x * ROWS + row] = p[row * letters + x]
            for row in range(rows, ROWS):
                tile[x * ROWS + row] = 0
