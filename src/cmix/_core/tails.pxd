cdef void lower_tails(
    Py_ssize_t n, const double* a, const double* b, const double* x, double* fronts, double* out
) noexcept nogil
