# Arrays as pointers, for the kernels of short calls: a typed memoryview costs three times as much.

from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer,
)

cdef struct Doubles:
    double* data
    Py_ssize_t shape[3]


cdef inline Doubles doubles_of(array, int dimensions) except *:
    """A C-contiguous array of float64, which the caller keeps."""
    cdef Py_buffer view
    cdef Doubles found = Doubles(NULL, [0, 0, 0])
    cdef int axis
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
    cdef bint fits = view.ndim == dimensions and view.format[0] == c"d"
    found.data = <double*>view.buf
    for axis in range(dimensions if fits else 0):
        found.shape[axis] = view.shape[axis]
    PyBuffer_Release(&view)
    if not fits:
        raise ValueError(f"a kernel needs float64 in {dimensions} dimensions")
    return found


cdef inline void* memory_of(array) except NULL:
    """Where an array that the kernel has just made starts."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
    cdef void* start = view.buf
    PyBuffer_Release(&view)
    return start
