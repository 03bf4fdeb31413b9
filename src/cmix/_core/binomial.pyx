"""The pmfs of a mixture of binomial laws, for many numbers of trials.

Leaving out one of n trials at random turns the mixture's pmf for n into that for n − 1,
whatever its members are. So they are summed once, for the largest n, and the rest follow by
averages of neighbours, which are stable.
"""

from libc.math cimport floor, sqrt
from libc.stdlib cimport free, malloc
from libc.string cimport memmove, memset

from cmix._core.buffers cimport Doubles, doubles_of
from cmix._core.parallel cimport run, team_size


cdef extern from *:
    "CMIX_VECTORISE(mixture_task)"
    void mixture_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    MAX_GAP = 256  # between two numbers of trials that leaving out may bridge

cdef double NEGLIGIBLE = 1e-28

cdef struct Job:
    const double* trials
    const double* shares
    const double* weights
    const double* firsts
    double* table
    double* scratch
    Py_ssize_t rows, members, width, trials_step, shares_step


cdef inline void sum_members(
    const Job* job, Py_ssize_t b, double n, double first, double* pmf, double* member
) noexcept nogil:
    cdef Py_ssize_t k, mode, low, high, i
    cdef double share, weight, odds, total, value, least
    memset(pmf, 0, job.width * sizeof(double))
    for k in range(job.members):
        weight, share = job.weights[b * job.members + k], job.shares[b * job.shares_step + k]
        if weight < NEGLIGIBLE:
            continue
        least, odds = NEGLIGIBLE / weight, share / (1 - share)
        mode = <Py_ssize_t>min(max(min(floor((n + 1) * share), n) - first, 0.0), job.width - 1.0)
        low = high = mode
        total = value = member[mode] = 1
        while high + 1 < job.width and first + high < n and value > least:
            value *= odds * (n - first - high) / (first + high + 1)
            high += 1
            member[high] = value
            total += value
        value = 1
        while low > 0 and value > least:
            value *= (first + low) / (odds * (n - first - low + 1))
            low -= 1
            member[low] = value
            total += value
        weight /= total
        for i in range(low, high + 1):
            pmf[i] += weight * member[i]


cdef inline void leave_out(
    double* pmf, int width, double n, double first, int gap, Py_ssize_t fall
) noexcept nogil:
    """From n trials to n − gap, on a window that starts `fall` ≤ gap values lower."""
    cdef int step, i
    cdef double x, value, per_trial
    memset(pmf - gap, 0, gap * sizeof(double))
    pmf[width] = 0
    for step in range(gap):
        per_trial = 1 / (n - step)
        for i in range(-step - 1, width):
            x = first + i
            value = (pmf[i] * (n - step - x) + pmf[i + 1] * (x + 1)) * per_trial
            pmf[i] = value if value > 1e-200 else 0  # subnormal numbers are slow
    if fall:
        memmove(pmf, pmf - fall, width * sizeof(double))


cdef void mixture_task "mixture_task"(void* data, Py_ssize_t b, int thread) noexcept nogil:
    cdef const Job* job = <Job*>data
    cdef Py_ssize_t width = job.width, row, i
    cdef double* pmf = job.scratch + thread * (2 * width + MAX_GAP + 16) + MAX_GAP
    cdef double* out
    cdef double n, first, gap, fall, last_n = -1, last_first = 0
    for row in range(job.rows - 1, -1, -1):
        n = job.trials[b * job.trials_step + row]
        first = job.firsts[b * job.rows + row] if job.firsts else 0
        gap, fall = last_n - n, last_first - first
        if 0 <= fall <= gap <= MAX_GAP and gap * width < job.members * (200 + 100 * sqrt(n)):
            leave_out(pmf, <int>width, last_n, last_first, <int>gap, <Py_ssize_t>fall)
        else:
            sum_members(job, b, n, first, pmf, pmf + width + 1)
        out = job.table + (b * job.rows + row) * width
        for i in range(width):
            out[i] += pmf[i]
        last_n, last_first = n, first


def add_binomial_mixture(trials, shares, weights, firsts, table):
    """table[b, r, i] += Σ_k weights[b, k] · Binomial(firsts[b, r] + i; trials[b, r], shares[b, k]).

    Each window must hold all but a negligible part of its law; `firsts` None starts them at 0.
    `trials` and `shares` may have one entry along b. Rising trials are much the fastest.
    """
    cdef Job job
    cdef Doubles out = doubles_of(table, 3), members = doubles_of(weights, 2)
    cdef Py_ssize_t batch = out.shape[0]
    job.rows, job.width, job.members = out.shape[1], out.shape[2], members.shape[1]
    job.trials, job.shares = doubles_of(trials, 2).data, doubles_of(shares, 2).data
    job.weights, job.firsts, job.table = members.data, NULL, out.data
    if firsts is not None:
        job.firsts = doubles_of(firsts, 2).data
    job.trials_step = job.rows if len(trials) > 1 else 0
    job.shares_step = job.members if len(shares) > 1 else 0
    cdef double cost = batch * (2.0 * job.members + job.rows) * job.width
    cdef int team = min(team_size(cost), batch)
    job.scratch = <double*>malloc(team * (2 * job.width + MAX_GAP + 16) * sizeof(double))
    if not job.scratch:
        raise MemoryError
    try:
        run(mixture_task_vectorised, &job, batch, cost, team)
    finally:
        free(job.scratch)
