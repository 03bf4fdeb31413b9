"""Whole fits of slices of sparse normal means about a known null, under the default sparsity.

Given the scale, the likelihood is a polynomial in the sparsity, and so is its product with a fitted
row's null probability. One rule integrates both on every line; other rows need a finer one.
"""

import numpy as np

from libc.math cimport INFINITY, M_PI, fabs, log, sqrt

from cmix._core.normal_cdf cimport cdf_of
from cmix._core.parallel cimport run, team_size
from cmix._core.slice_rule cimport (
    CDF, DISPERSION, EVIDENCE, LOCATION, MEAN, MOST_ROOT_STEPS, PMF, QUANTILE, ROOM, SF, STD, Job,
    Root, Rule, Weights, advance, answer_dispersion, begin, describe, dot, entry, error_from,
    export, halve, moments, padded, repeats, report, report_evidence, root_near, weigh, weights_of,
    worse,
)
from cmix._core.vector_math cimport vector_exp, vector_log


cdef extern from *:
    """
    CMIX_VECTORISE(slice_task)
    """
    void slice_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    MOST_NODES = 256
    FACTORS = 32  # likelihoods that can be multiplied without underflow

cdef const double EXTREME = 1e15  # in units of the scale's prior

cdef struct Call:
    Job job
    const double* sparsities
    const double* masses  # of their prior
    Py_ssize_t nodes

cdef struct Work:
    Rule rule
    double unit
    double shares[MOST_NODES][ROOM]  # by node and slot: the sparsity's posterior on each line
    double live_shares[MOST_NODES][ROOM]
    # On each line, for one row: its likelihoods under the null and the slab, over the greater.
    double null[ROOM]
    double slab[ROOM]
    double squares[ROOM]
    # X's law on the live lines: the two parts' probabilities, and the slab's mean and variance.
    double atoms[ROOM]
    double rests[ROOM]
    double centres[ROOM]
    double variances[ROOM]
    double terms[3][ROOM]


cdef inline bint survey(const Job* job, Work* w, Py_ssize_t index) noexcept nogil:
    """Lays the first lines, unless the readings are too extreme or some rows are repeated."""
    cdef double least = INFINITY, most = 0, size = 0, se, count
    cdef Py_ssize_t row
    w.unit = job.priors[3 * index + 2]
    for row in range(job.fitted.length):
        count, se = entry(job.fitted.extra, index, row), entry(job.fitted.size, index, row)
        if count == 0:
            continue
        if count != 1 or not se < EXTREME * w.unit:
            return False
        most = max(most, fabs(entry(job.fitted.y, index, row) - job.location))
        least, size = min(least, se), size + 1
    least, most = least / w.unit, most / w.unit
    if not (1 / EXTREME < least < EXTREME and most < EXTREME):
        return False
    w.rule.lever_down, w.rule.lever_up = 0, 2
    least = log(min(least / sqrt(sqrt(size)), 1.0)) - 1
    begin(&w.rule, job, least, log(max(most, 1.0)) + 1.5, 0.7, w.unit)
    return True


cdef inline void compare(Work* w, double y, double se, Py_ssize_t n) noexcept nogil:
    """Finds `null` and `slab`, and leaves ln of the greater in the first of `terms`."""
    cdef double variance, gain, ratio, base = log(se), z = y * y / (se * se)
    cdef Py_ssize_t k
    for k in range(n):
        w.terms[0][k] = 0.5 * vector_log(1 + w.squares[k] * (1 / (se * se)))
    for k in range(n):
        variance = 1 / (se * se + w.squares[k])
        gain = 0.5 * z * w.squares[k] * variance - w.terms[0][k]
        ratio = vector_exp(-fabs(gain))
        w.null[k], w.slab[k] = ratio if gain > 0 else 1.0, 1.0 if gain > 0 else ratio
        variance = 0.5 * y * y * variance + w.terms[0][k]
        w.terms[0][k] = -base - (variance if gain > 0 else 0.5 * z)


cdef inline void fill_lines(const Call* call, Work* w, Py_ssize_t index) noexcept nogil:
    cdef const Job* job = &call.job
    cdef Py_ssize_t first = w.rule.fresh, n = padded(w.rule.count - first), factors = 0
    cdef Py_ssize_t k, node, row
    cdef double[ROOM] logs, best, likeliest
    cdef double sparsity, y
    cdef double* shares
    for k in range(n):
        w.squares[k], logs[k] = w.rule.dispersion[first + k] * w.rule.dispersion[first + k], 0
    for node in range(call.nodes):
        for k in range(n):
            w.shares[node][first + k] = 1
    for row in range(job.fitted.length + 1):
        if factors == FACTORS or row == job.fitted.length:
            for k in range(n):
                best[k] = likeliest[k] = 0
            for node in range(call.nodes):
                shares, sparsity = &w.shares[node][first], call.sparsities[node]
                for k in range(n):
                    likeliest[k] = sparsity if shares[k] > best[k] else likeliest[k]
                    best[k] = max(best[k], shares[k])
            for k in range(n):
                logs[k], best[k] = logs[k] + vector_log(best[k]), 1 / best[k]
            for node in range(call.nodes):
                for k in range(n):
                    w.shares[node][first + k] *= best[k]
            factors = 0
        if row == job.fitted.length or entry(job.fitted.extra, index, row) == 0:
            continue
        y, factors = (entry(job.fitted.y, index, row) - job.location) / w.unit, factors + 1
        compare(w, y, entry(job.fitted.size, index, row) / w.unit, n)
        for k in range(n):
            logs[k] += w.terms[0][k]
        for node in range(call.nodes):
            shares, sparsity = &w.shares[node][first], call.sparsities[node]
            for k in range(n):
                shares[k] *= sparsity * w.null[k] + (1 - sparsity) * w.slab[k]
    for k in range(n):
        w.rule.peak[first + k], w.rule.centre[first + k], best[k] = logs[k], likeliest[k], 0
    for node in range(call.nodes):
        for k in range(n):
            w.shares[node][first + k] *= call.masses[node]
            best[k] += w.shares[node][first + k]
    for node in range(call.nodes):
        for k in range(n):
            w.shares[node][first + k] /= best[k]
    if not w.rule.own_prior:
        for k in range(n):
            best[k] *= (2 / M_PI) * w.rule.dispersion[first + k] / (1 + w.squares[k])
    for k in range(n):
        w.rule.height[first + k] += logs[k] + vector_log(best[k])


cdef inline void condition(const Call* call, Work* w, double y, double se) noexcept nogil:
    cdef Py_ssize_t k, node, n = padded(w.rule.live)
    cdef double sparsity, share
    se = min(se, 1e100)
    compare(w, y, se, n)
    for k in range(n):
        share = w.squares[k] / (w.squares[k] + se * se)
        w.atoms[k], w.rests[k], w.centres[k], w.variances[k] = 0, 0, share * y, share * se * se
    for node in range(call.nodes):
        sparsity = call.sparsities[node]
        for k in range(n):
            share = w.live_shares[node][k] / (sparsity * w.null[k] + (1 - sparsity) * w.slab[k])
            w.atoms[k] += share * sparsity * w.null[k]
            w.rests[k] += share * (1 - sparsity) * w.slab[k]


cdef inline void tails_at(Work* w, double x, double sign) noexcept nogil:
    """Each line's slab's mass below x, or with a `sign` of −1 above; its density, and its slope."""
    cdef double z, precision
    cdef Py_ssize_t k
    for k in range(padded(w.rule.live)):
        w.terms[0][k] = 1 / sqrt(w.variances[k])
        w.terms[2][k] = z = (x - w.centres[k]) * w.terms[0][k]
        w.terms[1][k] = vector_exp(-0.5 * z * z)
    for k in range(padded(w.rule.live)):
        z, precision = w.terms[2][k], w.terms[0][k]
        w.terms[0][k] = w.rests[k] * cdf_of(sign * z, w.terms[1][k])
        w.terms[1][k] *= 0.3989422804014327 * w.rests[k] * precision
        w.terms[2][k] = -z * precision * w.terms[1][k]


cdef inline double average(Weights w, const double* terms, double* error) noexcept nogil:
    cdef double total = dot(w.fine, terms, w.size)
    error[0] += error_from(fabs(dot(w.coarse, terms, w.size) - total))
    return total


cdef inline double quantile(Work* w, double level, double tol, double* error) noexcept nogil:
    cdef Weights weights = weights_of(&w.rule)
    cdef Py_ssize_t _, k, n = weights.size
    cdef double cdf, density, slope, rest = dot(weights.fine, w.rests, n), sign = 1
    tails_at(w, 0, 1)
    cdef double below = average(weights, w.terms[0], error), atom = average(weights, w.atoms, error)
    if below < level * (1 - 1e-12) <= below + atom:
        return 0
    if level > below:  # search for the mass above
        sign, level = -1, 1 - level
    for k in range(n):
        w.terms[0][k], w.terms[1][k] = w.rests[k] * w.centres[k], w.rests[k] * w.variances[k]
        w.terms[2][k] = w.rests[k] / sqrt(w.variances[k])
    cdef double sd = sqrt(dot(weights.fine, w.terms[1], n) / rest)
    sd = min(sd, 10 * rest / dot(weights.fine, w.terms[2], n))  # there may be no variance
    cdef Root root = root_near(min(sign * dot(weights.fine, w.terms[0], n) / rest, 0.0) - sd, sd)
    root.high = 0
    for _ in range(MOST_ROOT_STEPS):
        tails_at(w, sign * root.at, sign)
        cdf, density = dot(weights.fine, w.terms[0], n), dot(weights.fine, w.terms[1], n)
        slope = sign * dot(weights.fine, w.terms[2], n)
        if advance(&root, level, cdf, density, slope, tol / 10):
            average(weights, w.terms[0], error)
            return sign * root.at
    error[0] = INFINITY
    return 0


cdef inline double answer_row(
    const Job* job, Work* w, double argument, bint read, double* out
) noexcept nogil:
    """Writes what is asked of the law from `condition`, and returns its error."""
    cdef Weights weights = weights_of(&w.rule)
    cdef double error = 0
    cdef Py_ssize_t k
    if job.question <= STD:
        for k in range(weights.size):
            w.variances[k] = w.rests[k] * (w.variances[k] + w.atoms[k] * w.centres[k] ** 2)
            w.centres[k] *= w.rests[k]
        error = report(job, moments(weights, w.centres, w.variances), read, out)
        out[0] = w.unit * out[0] + (job.location if job.question == MEAN else 0)
    elif job.question == QUANTILE:
        out[0] = job.location + w.unit * quantile(w, argument, job.tol, &error)
    else:
        argument, out[0] = min(max((argument - job.location) / w.unit, -1e100), 1e100), 0
        if job.question != PMF:
            tails_at(w, argument, -1 if job.question == SF else 1)
            out[0] = average(weights, w.terms[0], &error)
        if argument == 0 if job.question == PMF else (argument >= 0) == (job.question == CDF):
            out[0] += average(weights, w.atoms, &error)
        out[0] = min(out[0], 1.0)
    return error


cdef inline double answer(const Call* call, Work* w, Py_ssize_t index) noexcept nogil:
    """Writes what is asked, and returns its greatest error."""
    cdef const Job* job = &call.job
    cdef double* out = job.out + index * job.asked.length
    cdef double error = 0, y, se
    cdef Py_ssize_t k, row, node
    if job.question == EVIDENCE:
        report_evidence(&w.rule, out)
        out[1] *= w.unit
        return 0
    if job.subject == DISPERSION:
        return answer_dispersion(job, &w.rule, index, w.unit)
    for k in range(padded(w.rule.live)):
        w.squares[k] = w.rule.dispersion[w.rule.slot[k]] ** 2
        for node in range(call.nodes):
            w.live_shares[node][k] = w.shares[node][w.rule.slot[k]]
    if job.subject == LOCATION:  # the sparsity's posterior, on the nodes
        for node in range(call.nodes):
            out[node] = average(weights_of(&w.rule), w.live_shares[node], &error)
        return error
    for row in range(job.asked.length):
        if repeats(job, index, row):
            out[row] = out[row - 1]
            continue
        y = (entry(job.asked.y, index, row) - job.location) / w.unit
        se = entry(job.asked.size, index, row) / w.unit
        if not (se > 1 / EXTREME and fabs(y) < EXTREME):
            return INFINITY
        condition(call, w, y, se)
        y = answer_row(job, w, entry(job.asked.extra, index, row), se < INFINITY, out + row)
        error = worse(error, y)
        if error > job.tol:
            return error
    row = 0
    for k in range(w.rule.live if job.members else 0):
        se = w.unit * sqrt(w.squares[k])
        for node in range(call.nodes):
            y = w.rule.fine[k] * w.live_shares[node][k]
            if y > 1e-16 and not export(job, index, &row, y, call.sparsities[node], se, 0):
                return INFINITY
    return error


cdef void slice_task "slice_task"(void* data, Py_ssize_t index, int thread) noexcept nogil:
    cdef const Call* call = <const Call*>data
    cdef Work* w = <Work*>(call.job.scratch + thread * call.job.scratch_size)
    cdef double error = INFINITY
    cdef bint going = survey(&call.job, w, index)
    while going:
        fill_lines(call, w, index)
        error = weigh(&w.rule)
        if error <= call.job.tol:
            error = worse(error, answer(call, w, index))
        going = not error <= call.job.tol and halve(&w.rule)
    call.job.errors[index] = error


def solve(task, const double[::1] sparsities, const double[::1] masses):
    """Answers a `cmix._mixture.conjugate.Task`, given a rule for the sparsity's prior.

    The last of its priors is the scale's width. Sizes are the noise's sds.
    """
    cdef Call call
    describe(&call.job, task)
    call.sparsities, call.masses, call.nodes = &sparsities[0], &masses[0], len(masses)
    if call.nodes > MOST_NODES:
        raise ValueError(f"the rule has {call.nodes} nodes, and the limit is {MOST_NODES}")
    cdef Py_ssize_t slices = len(task.errors), rows = call.job.fitted.length + call.job.asked.length
    cdef double cost = slices * (3000 + rows * (300.0 + 25 * call.nodes))
    cdef int team = team_size(cost)
    cdef double[:, ::1] scratch = np.empty((team, sizeof(Work) // 8 + 16))
    call.job.scratch, call.job.scratch_size = <char*>&scratch[0, 0], scratch.strides[0]
    run(slice_task_vectorised, &call, slices, cost, team)
