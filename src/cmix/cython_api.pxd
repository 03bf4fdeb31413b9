# cmix's kernels for other Cython code. They need no GIL, start no threads and keep no state.
# Arrays are C-contiguous. Results have the same bits as those of cmix.special and cmix.backend.

cdef double poisson_logpmf(double k, double mean) noexcept nogil

cdef double binomial_logpmf(double k, double n, double p) noexcept nogil

cdef double logsumexp(const double* a, Py_ssize_t length) noexcept nogil

# Writes the weights and returns the log evidence, which is not finite if there are no weights to
# give. `log_prior` may be NULL, for zeros, and `weights` may be `log_likelihood` itself.
cdef double posterior_weights(
    const double* log_likelihood, const double* log_prior, Py_ssize_t members, double* weights
) noexcept nogil

# Reads weights[members], conditionals[members, positions, letters] and loss[estimates, letters],
# and writes actions[positions]. Only `positions` may be 0. Returns 0; or 1 if a conditional
# probability is negative or not finite; or 2 if memory ran out.
cdef int bayes_actions(
    const double* weights,
    const double* conditionals,
    const double* loss,
    Py_ssize_t members,
    Py_ssize_t positions,
    Py_ssize_t letters,
    Py_ssize_t estimates,
    Py_ssize_t* actions,
) noexcept nogil
