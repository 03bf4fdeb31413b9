# cython: boundscheck=False, wraparound=False
"""A detector sees each of Poisson(rate) particles with an efficiency that is one of a few values.

The model is this package's own. cmix supplies the arithmetic, without the GIL.
"""

cimport cmix.cython_api as cmix
from libc.math cimport exp, isfinite

import numpy as np


def count_particles(const double[::1] seen, double rate, const double[::1] efficiencies, loss):
    """Estimates how many particles came, under loss[estimate, particles].

    Returns the estimates, the efficiencies' posterior weights, and the log evidence.
    """
    cdef const double[:, ::1] costs = np.ascontiguousarray(loss, float)
    cdef Py_ssize_t members = len(efficiencies), positions = len(seen), letters = costs.shape[1]
    cdef double[:, :, ::1] laws = np.empty((members, positions, letters))
    cdef double[::1] log_signal = np.empty(letters)
    cdef double[::1] weights = np.zeros(members)
    cdef double[::1] log_prior = np.full(members, -np.log(members))
    cdef Py_ssize_t[::1] estimates = np.empty(positions, np.intp)
    cdef double log_reading, log_evidence
    cdef Py_ssize_t k, t, x
    cdef int status
    if not (members and costs.size):
        raise ValueError("give at least one efficiency, and a loss that is not empty")
    with nogil:
        for x in range(letters):
            log_signal[x] = cmix.poisson_logpmf(x, rate)
        for k in range(members):
            for t in range(positions):
                for x in range(letters):
                    laws[k, t, x] = cmix.binomial_logpmf(seen[t], x, efficiencies[k])
                    laws[k, t, x] += log_signal[x]
                log_reading = cmix.logsumexp(&laws[k, t, 0], letters)
                weights[k] += log_reading
                for x in range(letters):
                    laws[k, t, x] = exp(laws[k, t, x] - log_reading)
        log_evidence = cmix.posterior_weights(&weights[0], &log_prior[0], members, &weights[0])
        status = cmix.bayes_actions(
            &weights[0], &laws[0, 0, 0], &costs[0, 0],
            members, positions, letters, costs.shape[0], &estimates[0],
        )
    if status == 2:
        raise MemoryError
    if status or not isfinite(log_evidence):
        raise ValueError("the model does not allow these readings")
    return np.asarray(estimates), np.asarray(weights), log_evidence
