"""cmix's kernels for other Cython code: `cimport cmix.cython_api`. See cython_api.pxd."""

from cmix._core.actions cimport decide_mixture
from cmix._core.log_pmfs cimport one_binomial_logpmf, one_poisson_logpmf
from cmix._core.weights cimport normalise_row


cdef double poisson_logpmf(double k, double mean) noexcept nogil:
    return one_poisson_logpmf(k, mean)


cdef double binomial_logpmf(double k, double n, double p) noexcept nogil:
    return one_binomial_logpmf(k, n, p)


cdef double logsumexp(const double* a, Py_ssize_t length) noexcept nogil:
    return normalise_row(a, NULL, length, NULL)


cdef double posterior_weights(
    const double* log_likelihood, const double* log_prior, Py_ssize_t members, double* weights
) noexcept nogil:
    return normalise_row(log_likelihood, log_prior, members, weights)


cdef int bayes_actions(
    const double* weights,
    const double* conditionals,
    const double* loss,
    Py_ssize_t members,
    Py_ssize_t positions,
    Py_ssize_t letters,
    Py_ssize_t estimates,
    Py_ssize_t* actions,
) noexcept nogil:
    return decide_mixture(
        weights, conditionals, loss, members, positions, letters, estimates, actions
    )
