cdef enum Status:
    DONE = 0
    BAD_PROBABILITY = 1
    NO_MEMORY = 2

cdef Status decide_mixture(
    const double* weights,
    const double* conditionals,
    const double* loss,
    Py_ssize_t members,
    Py_ssize_t rows,
    Py_ssize_t letters,
    Py_ssize_t estimates,
    Py_ssize_t* best,
) noexcept nogil
