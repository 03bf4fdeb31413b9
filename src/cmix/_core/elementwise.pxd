from cmix._core.parallel cimport Task

cdef enum:
    MAX_ARGUMENTS = 6

# A stretch of the result, and the same stretch of each argument, all contiguous.
cdef struct Block:
    const double* arguments[MAX_ARGUMENTS]
    double* out

cdef object evaluate(Task formula, tuple arguments, double nanoseconds)
cdef object evaluate_in_stages(
    Task first_stage, int leading, Task formula, tuple arguments, double nanoseconds
)
