from cmix._core.parallel cimport Task

cdef enum:
    MAX_ARGUMENTS = 6
    BLOCK = 256  # all arguments' blocks stay in the first-level cache

# A stretch of the result, and the same stretch of each argument, all contiguous.
cdef struct Block:
    const double* arguments[MAX_ARGUMENTS]
    double* out

cpdef object reals(str name, object values)
cdef object evaluate(Task formula, tuple arguments, double nanoseconds)
cdef object evaluate_in_stages(
    Task first_stage, int leading, Task formula, tuple arguments, double nanoseconds
)
cdef object evaluate_into(
    Task first_stage, int leading, Task formula, tuple arguments, double nanoseconds, object out
)


cdef inline double evaluate_one(
    Task first_stage, Task formula, const double* arguments, int count
) noexcept nogil:
    """`evaluate_in_stages` for scalars."""
    cdef double ahead = 0, result = 0
    cdef Block block
    cdef int i
    for i in range(count):
        block.arguments[i] = arguments + i
    block.arguments[count], block.out = &ahead, &ahead
    first_stage(&block, 1, 0)
    block.out = &result
    formula(&block, 1, 0)
    return result
