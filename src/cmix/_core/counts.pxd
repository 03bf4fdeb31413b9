# Reading a (slices, positions) array of counts, of any numeric type and strides, block by block.

from cpython.buffer cimport PyBUF_RECORDS, PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport llabs

from cmix._core.vector_math cimport to_bits, weighted

cdef extern from "dispatch.h" nogil:
    const double TWO_TO_52 "4503599627370496.0"
    void cmix_prefetch(const void*)

cdef enum:
    BLOCK = 1024  # counts of up to 2^53 sum within 64 bits, and a block stays in cache
    STRIDE = 256  # positions at a time in a pass that memory limits
    AHEAD = 4096  # bytes
    CACHED = 4194304  # bytes
    MISSING = -1  # how `load` reports a NaN
    INVALID = -2  # and any other float that is not a count

cdef struct Grid:
    char* data
    Py_ssize_t slices, length, slice_step, step, itemsize
    bint floating, signed

# A task covers `group` slices, and one of the `parts` stretches of `stretch` positions in each.
cdef struct Tiling:
    Py_ssize_t group, stretch, parts, tasks

cdef struct Tile:
    Py_ssize_t first_slice, end_slice, start, stop, part

ctypedef fused bits:  # of any integer, or of a rule's entry
    uint8_t
    uint16_t
    uint32_t
    uint64_t

ctypedef fused number:
    int8_t
    uint8_t
    int16_t
    uint16_t
    int32_t
    uint32_t
    int64_t
    float
    double


cdef inline Grid grid_of(array, bint writable=False) except *:
    """Describes an aligned two-dimensional array in native byte order. The caller keeps it."""
    cdef Py_buffer view
    cdef Grid grid
    PyObject_GetBuffer(array, &view, PyBUF_RECORDS if writable else PyBUF_RECORDS_RO)
    cdef char code = view.format[0] if view.format[1] == 0 else view.format[1]
    grid.data, grid.itemsize = <char*>view.buf, view.itemsize
    grid.slices, grid.length = view.shape[0], view.shape[1]
    grid.slice_step, grid.step = view.strides[0], view.strides[1]
    grid.floating, grid.signed = code == c"f" or code == c"d", code >= c"a"
    PyBuffer_Release(&view)
    return grid


cdef inline bint is_bytes(const Grid* grid) noexcept nogil:
    return grid.itemsize == 1 and grid.step == 1


cdef inline int packed_size(const Grid* grid) noexcept nogil:
    """The size of contiguous integers, which need no widening; 0 for anything else."""
    return 0 if grid.floating or grid.step != grid.itemsize else <int>grid.itemsize


cdef inline bint is_interleaved(const Grid* grid) noexcept nogil:
    return grid.slices > 1 and llabs(grid.slice_step) < llabs(grid.step)


cdef inline Tiling tiling_of(const Grid* grid) noexcept nogil:
    cdef Tiling tiling
    # Interleaved slices share cache lines, so they are read together.
    cdef bint interleaved = is_interleaved(grid)
    if interleaved:
        tiling.stretch = 1 << 14
    else:  # two threads that fault in one huge page of the output wait for each other
        tiling.stretch = 1 << 16
        while tiling.stretch < min(grid.length // 16, 1 << 21):
            tiling.stretch *= 2
    tiling.group = max(64 if interleaved else 1, (1 << 15) // max(grid.length, 1))
    tiling.parts = max(1, (grid.length + tiling.stretch - 1) // tiling.stretch)
    tiling.tasks = tiling.parts * ((grid.slices + tiling.group - 1) // tiling.group)
    return tiling


cdef inline Tile tile_of(const Grid* grid, const Tiling* tiling, Py_ssize_t task) noexcept nogil:
    cdef Tile tile
    tile.part = task % tiling.parts
    tile.first_slice = task // tiling.parts * tiling.group
    tile.end_slice = min(tile.first_slice + tiling.group, grid.slices)
    tile.start = tile.part * tiling.stretch
    tile.stop = min(tile.start + tiling.stretch, grid.length)
    return tile


cdef inline double pass_cost(const Grid* grid) noexcept nogil:
    return (0.03 if is_bytes(grid) else 0.3) * grid.slices * grid.length + 20.0 * grid.slices


cdef inline char* address(const Grid* grid, Py_ssize_t b, Py_ssize_t t) noexcept nogil:
    return grid.data + b * grid.slice_step + t * grid.step


cdef inline bint is_cached(const Grid* grid) noexcept nogil:
    return grid.slices * grid.length * grid.itemsize <= CACHED


cdef inline void fetch_ahead(const Grid* grid, Py_ssize_t b, Py_ssize_t start) noexcept nogil:
    """Keeps memory busy with a later stretch while this one is worked on in cache."""
    cdef Py_ssize_t line
    if is_cached(grid) or not 0 < grid.step <= 32 or is_interleaved(grid):
        return
    if (grid.length - start - STRIDE) * grid.step >= AHEAD:
        for line in range(STRIDE * grid.step // 64):
            cmix_prefetch(address(grid, b, start) + AHEAD + 64 * line)


cdef inline int64_t as_count(number value) noexcept nogil:
    # Adding 2^52 leaves a whole number in the low bits. Casts and branches would not vectorise.
    cdef double shift, shifted
    cdef int64_t whole, fits, gap
    if number is float or number is double:
        shift = weighted(value < TWO_TO_52, TWO_TO_52)
        shifted = value + shift
        whole = to_bits(shifted) - to_bits(TWO_TO_52) + (<int64_t>(value >= TWO_TO_52) << 52)
        fits = -<int64_t>((value >= 0) & (value <= 2 * TWO_TO_52) & (shifted - shift == value))
        gap = INVALID + <int64_t>(value != value)
        return whole & fits | gap & ~fits
    else:
        return value


cdef inline void widen(
    const number* source, Py_ssize_t step, Py_ssize_t n, int64_t* counts
) noexcept nogil:
    cdef Py_ssize_t i
    if step == sizeof(number):
        for i in range(n):
            counts[i] = as_count(source[i])
    else:
        for i in range(n):
            counts[i] = as_count((<const number*>(<const char*>source + i * step))[0])


cdef inline const int64_t* load(
    const Grid* grid, Py_ssize_t b, Py_ssize_t start, Py_ssize_t n, int64_t* buffer
) noexcept nogil:
    """n counts as 64-bit integers: in place where they are so already."""
    cdef char* source = address(grid, b, start)
    if grid.floating:
        if grid.itemsize == 8:
            widen(<const double*>source, grid.step, n, buffer)
        else:
            widen(<const float*>source, grid.step, n, buffer)
    elif grid.itemsize == 8:  # unsigned values past 2^63 turn negative, and so are refused
        if grid.step == 8:
            return <const int64_t*>source
        widen(<const int64_t*>source, grid.step, n, buffer)
    elif grid.itemsize == 4 and grid.signed:
        widen(<const int32_t*>source, grid.step, n, buffer)
    elif grid.itemsize == 4:
        widen(<const uint32_t*>source, grid.step, n, buffer)
    elif grid.itemsize == 2 and grid.signed:
        widen(<const int16_t*>source, grid.step, n, buffer)
    elif grid.itemsize == 2:
        widen(<const uint16_t*>source, grid.step, n, buffer)
    elif grid.signed:
        widen(<const int8_t*>source, grid.step, n, buffer)
    else:
        widen(<const uint8_t*>source, grid.step, n, buffer)
    return buffer
