cdef double normalise_row(
    const double* log_weights, const double* log_prior, Py_ssize_t length, double* weights
) noexcept nogil
