cdef double one_poisson_logpmf(double k, double mean) noexcept nogil
cdef double one_binomial_logpmf(double k, double n, double p) noexcept nogil
