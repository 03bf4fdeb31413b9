"""The one driver of elementwise formulas: it broadcasts, converts to float64 and threads.

A formula is a task whose job is a `Block` and whose index is the block's length. To add one:

    from cmix._core.elementwise cimport Block, evaluate
    from cmix._core.vector_math cimport vector_exp

    cdef extern from *:
        "CMIX_VECTORISE(decay_block)"
        void decay_block_vectorised(void*, Py_ssize_t, int) noexcept nogil

    cdef void decay_block "decay_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
        cdef Block block = (<Block*>data)[0]
        cdef Py_ssize_t i
        for i in range(n):
            block.out[i] = vector_exp(-block.arguments[0][i] * block.arguments[1][i])

    def decay(rate, time):
        return evaluate(decay_block_vectorised, (rate, time), 0.5)

`evaluate` takes up to six array-likes of real numbers, and the formula's rough cost in
nanoseconds per value. It returns a new C-contiguous float64 array, 0-d for scalars. No argument
is expanded beyond one block. Blocks are padded to whole vectors, so no value is left to a scalar
loop, and its bits do not depend on its position.

`evaluate_in_stages` splits off a costly part that needs only the leading arguments, and computes it
beforehand where broadcasting would repeat it. See log_pmfs.pyx.
"""

from cpython.buffer cimport PyBUF_RECORDS, PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from libc.string cimport memcpy

from cmix._core.operands cimport DOUBLE, LANES, Runs, read_runs, type_of
from cmix._core.parallel cimport Task, run

import numpy as np


cdef extern from *:
    "CMIX_VECTORISE(formula_task)"
    void formula_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    MAX_AXES = 64  # NumPy's limit
    TASK = 32 * BLOCK

cdef struct Operand:
    const char* data
    int type
    Py_ssize_t strides[MAX_AXES]

# Axes are listed from the last to the first.
cdef struct Job:
    Task formula, first_stage
    int count, axes
    Py_ssize_t size
    double* out
    Py_ssize_t shape[MAX_AXES]
    Operand operands[MAX_ARGUMENTS]

cdef object asarray = np.asarray, empty = np.empty, ndarray = np.ndarray


cdef inline const double* read_block(
    const Job* job, const Operand* operand, const Py_ssize_t* start, Py_ssize_t n, double* scratch
) noexcept nogil:
    """n values from the position `start` on, padded to whole vectors; in place if possible."""
    cdef Py_ssize_t position[MAX_AXES]
    cdef const char* row = operand.data
    cdef Py_ssize_t column = start[0], stride = operand.strides[0], done = 0, i
    cdef Runs runs = Runs(1, operand.strides[1] if job.axes > 1 else 0, 0, stride)
    cdef int axis
    for axis in range(1, job.axes):
        position[axis] = start[axis]
        row += start[axis] * operand.strides[axis]
    if operand.type == DOUBLE and stride == 8 and column + n <= job.shape[0] and n % LANES == 0:
        return <const double*>row + column
    while True:
        runs.count, runs.length = 1, min(n - done, job.shape[0] - column)
        if column == 0 and n - done >= 2 * runs.length:
            runs.count = min((n - done) // runs.length, job.shape[1] - position[1])
        read_runs(operand.type, row + column * stride, runs, scratch + done)
        done += runs.count * runs.length
        if done == n:
            break
        position[1] += runs.count - 1
        row += (runs.count - 1) * runs.step
        column, axis = 0, 1
        while position[axis] + 1 == job.shape[axis]:
            row -= position[axis] * operand.strides[axis]
            position[axis] = 0
            axis += 1
        position[axis] += 1
        row += operand.strides[axis]
    for i in range(LANES):
        scratch[n + i] = 1.0
    return scratch


cdef void formula_task "formula_task"(void* data, Py_ssize_t index, int thread) noexcept nogil:
    cdef const Job* job = <Job*>data
    cdef double scratch[MAX_ARGUMENTS + 1][BLOCK + LANES]
    cdef Py_ssize_t position[MAX_AXES]
    cdef Py_ssize_t start = index * TASK, stop = min(start + TASK, job.size), n, rest
    cdef Block block
    cdef int axis, i
    while start < stop:
        n, rest = min(<Py_ssize_t>BLOCK, stop - start), start
        for axis in range(job.axes - 1):
            position[axis], rest = rest % job.shape[axis], rest // job.shape[axis]
        position[job.axes - 1] = rest
        for i in range(job.count):
            block.arguments[i] = read_block(job, &job.operands[i], position, n, scratch[i])
        if job.first_stage:
            block.out = &scratch[job.count][0]
            block.arguments[job.count] = block.out
            job.first_stage(&block, (n + LANES - 1) // LANES * LANES, thread)
        block.out = &scratch[MAX_ARGUMENTS][0] if n % LANES else job.out + start
        job.formula(&block, (n + LANES - 1) // LANES * LANES, thread)
        if n % LANES:
            memcpy(job.out + start, block.out, n * sizeof(double))
        start += n


cpdef object reals(str name, object values):
    """`values` as an array that kernels can read, which is a copy only for unusual types."""
    array = values if type(values) is ndarray else asarray(values)
    dtype = array.dtype
    if dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {dtype}")
    if dtype.char in "eg" or not (dtype.isnative and array.flags.aligned):
        return array.astype(float)
    return array


def only_python_numbers(list items):
    """Whether each item is a Python int or float. In Python, this costs half of `asarray`."""
    for item in items:
        if type(item) is not float and type(item) is not int:
            return False
    return True


cdef int broadcast(Job* job, const Py_buffer* views) except -1:
    cdef int i, axis
    cdef Py_ssize_t length
    job.axes = 0
    for i in range(job.count):
        job.axes = max(job.axes, views[i].ndim)
        job.operands[i].data = <const char*>views[i].buf
        job.operands[i].type = type_of(&views[i])
    for axis in range(job.axes):
        job.shape[axis] = 1
        for i in range(job.count):
            length = views[i].shape[views[i].ndim - 1 - axis] if axis < views[i].ndim else 1
            job.operands[i].strides[axis] = 0
            if length == 1:
                continue
            if job.shape[axis] not in (1, length):
                shapes = [
                    tuple([views[i].shape[axis] for axis in range(views[i].ndim)])
                    for i in range(job.count)
                ]
                raise ValueError(f"the arguments' shapes {shapes} do not broadcast together")
            job.shape[axis] = length
            job.operands[i].strides[axis] = views[i].strides[views[i].ndim - 1 - axis]
    return 0


cdef void merge_axes(Job* job) noexcept:
    """Joins neighbouring axes that every operand steps through evenly, to lengthen the runs."""
    cdef int kept = 0, axis, i
    cdef bint joins
    if job.axes == 0:
        job.shape[0] = 1
        for i in range(job.count):
            job.operands[i].strides[0] = 0
    for axis in range(1, job.axes):
        if job.shape[axis] == 1:
            continue
        joins = job.shape[kept] > 1
        for i in range(job.count):
            joins &= (
                job.operands[i].strides[axis] == job.operands[i].strides[kept] * job.shape[kept]
            )
        if joins:
            job.shape[kept] *= job.shape[axis]
            continue
        kept += job.shape[kept] > 1
        job.shape[kept] = job.shape[axis]
        for i in range(job.count):
            job.operands[i].strides[kept] = job.operands[i].strides[axis]
    job.axes = kept + 1


cdef bint repeats(const Job* job, int leading) noexcept:
    """Whether the result is long, and repeats each value of the leading operands often."""
    cdef double size = 1, repetitions = 1
    cdef int axis, i
    cdef bint moves
    for axis in range(job.axes):
        moves = False
        for i in range(leading):
            moves |= job.operands[i].strides[axis] != 0
        size *= job.shape[axis]
        repetitions *= 1 if moves else job.shape[axis]
    return size >= 2048 and repetitions >= 4


cdef object evaluate(Task formula, tuple arguments, double nanoseconds):
    return evaluate_in_stages(NULL, 0, formula, arguments, nanoseconds)


cdef object evaluate_in_stages(
    Task first_stage, int leading, Task formula, tuple arguments, double nanoseconds
):
    """`first_stage` reads the `leading` arguments, and its result is one more for `formula`."""
    return evaluate_into(first_stage, leading, formula, arguments, nanoseconds, None)


cdef object evaluate_into(
    Task first_stage, int leading, Task formula, tuple arguments, double nanoseconds, object out
):
    """Writes to `out` if that has the result's shape, and else to a new array.

    `out` is None, or an aligned, C-contiguous float64 array that overlaps no argument.
    """
    cdef Py_buffer views[MAX_ARGUMENTS + 1]
    cdef Job job
    cdef int held = 0, i
    job.formula, job.first_stage, job.count = formula, first_stage, <int>len(arguments)
    if job.count + (leading > 0) > MAX_ARGUMENTS:
        raise ValueError(f"a formula takes at most {MAX_ARGUMENTS} arguments")
    try:
        for argument in arguments:
            PyObject_GetBuffer(reals("each argument", argument), &views[held], PyBUF_RECORDS_RO)
            held += 1
        broadcast(&job, views)
        if leading and repeats(&job, leading):
            ahead = evaluate(first_stage, arguments[:leading], nanoseconds)
            return evaluate_into(NULL, 0, formula, arguments + (ahead,), nanoseconds, out)
        shape = [job.shape[job.axes - 1 - i] for i in range(job.axes)]
        if out is None or list(out.shape) != shape:
            out = empty(shape)
        PyObject_GetBuffer(out, &views[held], PyBUF_RECORDS)
        job.out, job.size = <double*>views[held].buf, views[held].len // sizeof(double)
        held += 1
        merge_axes(&job)
        run(formula_task_vectorised, &job, (job.size + TASK - 1) // TASK, nanoseconds * job.size)
        return out
    finally:
        for i in range(held):
            PyBuffer_Release(&views[i])
