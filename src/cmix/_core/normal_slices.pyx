"""Whole fits of slices of normal means, whose mean is known, or has a Cauchy or normal prior.

Given the scale, the likelihood of the mean is normal, so under a Cauchy prior each line is a Voigt
integral. X's law on it is taken as the normal one with its moments. Where that would show in a cdf,
the Cauchy law is summed as a mixture of normal ones.
"""

import numpy as np

from libc.math cimport INFINITY, M_PI, NAN, cos, exp, fabs, log, sqrt, tan

from cmix._core.normal_cdf cimport cdf_of
from cmix._core.parallel cimport run, team_size
from cmix._core.slice_rule cimport (
    CLEAN, DISPERSION, EVIDENCE, LANES, LOCATION, MAXIMUM, MEAN, MOST_ROOT_STEPS, QUANTILE, ROOM,
    SF, STD, Job, Moments, Root, Rule, Weights, advance, answer_dispersion, begin, describe, dot,
    entry, error_from, export, halve, moments, padded, place_fresh, repeats, report,
    report_evidence, root_near, rough_probit, weigh, weights_of, worse,
)
from cmix._core.vector_math cimport vector_exp, vector_log


cdef extern from *:
    """
    CMIX_VECTORISE(slice_task)
    """
    void slice_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    TERMS = 32  # of the Faddeeva function
    ZOOMS = 12  # each narrows a maximum's bracket 4.5 times
    FACTORS = 5  # variances that can be multiplied without overflow

cdef const double EXTREME = 1e15  # in units of the scale's prior
cdef const double TIE = 1e-8  # in the log-likelihood
cdef const double NARROW = 0.06  # of the mean's prior: five Gauss–Hermite nodes then give 1e-7
cdef const double POLE = 4.756828460010884  # √(TERMS / √2)
cdef double[TERMS] FADDEEVA

cdef struct Call:
    Job job
    bint normal_prior

cdef struct Work:
    Rule rule
    bint normal_prior
    # Readings are measured from `origin`, in `unit`s.
    double origin, unit, prior_centre, prior_width
    # By slot: the mean's posterior on each line, and how far its cdf may be from a normal one.
    double mean[ROOM]
    double variance[ROOM]
    double misshape[ROOM]
    double precision[ROOM]  # of the likelihood, about the rule's `centre`
    # The same for the live lines, and then X's law on them.
    double scales[ROOM]
    double means[ROOM]
    double variances[ROOM]
    double misshapes[ROOM]
    double centres[ROOM]
    double spreads[ROOM]
    double terms[3][ROOM]
    double y, se  # the row that those are given; for the source's mean, se is NaN


cdef void tabulate() noexcept:
    """The coefficients of Weideman's (1994) rational series."""
    cdef double angle, t
    cdef int n, k
    for k in range(1 - 2 * TERMS, 2 * TERMS):
        angle = k * M_PI / (2 * TERMS)
        t = POLE * tan(angle / 2)
        for n in range(TERMS):
            FADDEEVA[n] += exp(-t * t) * (POLE * POLE + t * t) * cos((n + 1) * angle) / (4 * TERMS)


tabulate()


cdef inline void voigt(double d, double r, double* out) noexcept nogil:
    """The mass, the mean and the variance of N(x; d, r²) / (1 + x²)."""
    cdef double y = 0.7071067811865476 / r, x = -d * y, norm = 1 / ((POLE + y) ** 2 + x * x)
    cdef double re = (POLE + y) * norm, im = x * norm  # 1 / (POLE − iz)
    cdef double u = 2 * POLE * re - 1, v = 2 * POLE * im, square = u * u + v * v, a = 0, b = 0
    cdef int n
    for n in range(TERMS - 1, 0, -1):
        a, b = (FADDEEVA[n] - square * b) + 2 * u * a, a
    a, b = FADDEEVA[0] + u * a - square * b, v * a
    a, b = 2 * (a * re - b * im) + 0.5641895835477563, 2 * (a * im + b * re)
    a, b = a * re - b * im, a * im + b * re
    out[0], out[1] = 1.772453850905516 * y * a, -b / a
    out[2] = 1 / out[0] - 1 - out[1] * out[1]


cdef inline bint survey(const Job* job, Work* w, Py_ssize_t index) noexcept nogil:
    """Lays the first lines, unless the readings are too extreme."""
    cdef double least = INFINITY, low = INFINITY, high = -INFINITY, size = 0, y, se, count
    cdef double step = 0.35 if job.question == MAXIMUM else 0.7
    cdef Py_ssize_t row
    w.unit = job.priors[3 * index + 2]
    for row in range(job.fitted.length):
        count = entry(job.fitted.extra, index, row)
        if count == 0:
            continue
        y, se = entry(job.fitted.y, index, row), entry(job.fitted.size, index, row)
        if not se < EXTREME * w.unit:
            return False
        if se < least:  # about the most precise reading, sums of squares do not cancel
            least, w.origin = se, y
        low, high, size = min(low, y), max(high, y), size + count
    if job.location == job.location:
        w.origin, low, high = job.location, min(low, job.location), max(high, job.location)
    else:
        low, high = min(low, job.priors[3 * index]), max(high, job.priors[3 * index])
    least, high = least / w.unit, (high - low) / w.unit
    if not (1 / EXTREME < least < EXTREME and high < EXTREME) or job.dispersion > EXTREME * w.unit:
        return False
    w.prior_centre = (job.priors[3 * index] - w.origin) / w.unit
    w.prior_width = job.priors[3 * index + 1] / w.unit
    w.rule.lever_down, w.rule.lever_up = 0, 2
    low = log(min(least / sqrt(sqrt(size)), 1.0)) - 1
    begin(&w.rule, job, low, log(max(high, 1.0)) + 1.5, step, w.unit)
    return True


cdef inline void fill_lines(const Job* job, Work* w, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t first = w.rule.fresh, n = padded(w.rule.count - first), k, row, factors = 0
    cdef double[ROOM] squares, total, linear, quadratic, product, logs
    cdef double y, se, count, precision, per_unit = 1 / w.unit
    for k in range(n):
        squares[k] = w.rule.dispersion[first + k] * w.rule.dispersion[first + k]
        total[k] = linear[k] = quadratic[k] = logs[k] = 0
        product[k] = 1
    for row in range(job.fitted.length):
        count = entry(job.fitted.extra, index, row)
        if count == 0:
            continue
        y = (entry(job.fitted.y, index, row) - w.origin) * per_unit
        se = entry(job.fitted.size, index, row) * per_unit
        if factors == FACTORS:
            factors = 0
            for k in range(n):
                logs[k], product[k] = logs[k] + vector_log(product[k]), 1
        factors += 1
        for k in range(n):
            precision = count / (se * se + squares[k])
            total[k] += precision
            linear[k] += precision * y
            quadratic[k] += precision * (y * y)
            product[k] *= se * se + squares[k]
        if count != 1:
            for k in range(n):
                logs[k] += (count - 1) * vector_log(se * se + squares[k])
    for k in range(n):
        logs[k] = -0.5 * (logs[k] + vector_log(product[k]) + quadratic[k])
    if job.location == job.location:
        for k in range(n):
            w.mean[first + k] = w.variance[first + k] = w.misshape[first + k] = 0
            w.rule.centre[first + k], product[k] = 0, 1
    else:
        for k in range(n):
            w.rule.centre[first + k], w.precision[first + k] = linear[k] / total[k], total[k]
            logs[k] += 0.5 * linear[k] * w.rule.centre[first + k]
        if w.normal_prior:
            update_means(w, total, n)
            for k in range(n):
                product[k] = 1
        else:
            integrate_means(w, total, product, n)
    if not w.rule.own_prior:
        for k in range(n):
            product[k] *= (2 / M_PI) * w.rule.dispersion[first + k] / (1 + squares[k])
    for k in range(n):
        w.rule.peak[first + k] = logs[k]
        w.rule.height[first + k] += logs[k] + vector_log(product[k])


cdef inline void update_means(Work* w, const double* precisions, Py_ssize_t n) noexcept nogil:
    """On each fresh line, the mean's posterior under a normal prior, and that one's height."""
    cdef double square = w.prior_width * w.prior_width, pull, gap
    cdef Py_ssize_t first = w.rule.fresh, k
    for k in range(n):
        pull, gap = 1 / (1 + square * precisions[k]), w.prior_centre - w.rule.centre[first + k]
        w.mean[first + k] = w.rule.centre[first + k] + pull * gap
        w.variance[first + k], w.misshape[first + k] = pull * square, 0
        w.rule.height[first + k] += 0.5 * (vector_log(pull) - gap * gap * precisions[k] * pull)


cdef inline void integrate_means(
    Work* w, const double* precisions, double* masses, Py_ssize_t n
) noexcept nogil:
    """On each fresh line, the mean's posterior, and its mass over the likelihood's peak."""
    cdef double inner = 1.355626179974266, outer = 2.8569700138728056
    cdef double[ROOM] ds, rs, ratios
    cdef double[3] found
    cdef double d, r, a, b, c, e, mass, shift, width = w.prior_width, centre = w.prior_centre
    cdef Py_ssize_t first = w.rule.fresh, k
    for k in range(n):
        ds[k] = d = (w.rule.centre[first + k] - centre) * (1 / width)
        rs[k] = r = 1 / (width * sqrt(precisions[k]))
        a = 0.2220759220056126 / (1 + (d + inner * r) * (d + inner * r))
        b = 0.2220759220056126 / (1 + (d - inner * r) * (d - inner * r))
        c = 0.011257411327720691 / (1 + (d + outer * r) * (d + outer * r))
        e = 0.011257411327720691 / (1 + (d - outer * r) * (d - outer * r))
        shift = 1 / (1 + d * d)
        mass, ratios[k] = a + b + c + e + 0.5333333333333333 * shift, r * r * shift
        masses[k], mass = 0.7978845608028654 * r * mass, 1 / mass
        shift = (inner * (a - b) + outer * (c - e)) * mass
        a = (inner * inner * (a + b) + outer * outer * (c + e)) * mass - shift * shift
        w.mean[first + k] = w.rule.centre[first + k] + width * r * shift
        w.variance[first + k] = (width * r) * (width * r) * a
        # Edgeworth's terms for the prior's third and fourth derivatives.
        a = 0.3 * ratios[k] + min(fabs(d), 0.4) * sqrt(ratios[k])
        w.misshape[first + k] = min(a * ratios[k], 0.3)
    for k in range(w.rule.count - first):
        if ratios[k] > NARROW * NARROW:
            voigt(ds[k], rs[k], found)
            masses[k] = 0.7978845608028654 * rs[k] * found[0]
            w.mean[first + k] = centre + width * found[1]
            w.variance[first + k] = width * width * found[2]
            if fabs(ds[k]) > 2:  # the prior's centre may be a second mode
                w.misshape[first + k] = 0.3


cdef inline void condition(Work* w, int subject, double y, double se) noexcept nogil:
    """On each live line, the mean and the variance of X at a reading, or of the source's mean."""
    cdef double own, pooled
    cdef Py_ssize_t k
    w.y, w.se = y, NAN if subject == LOCATION else se
    if subject == LOCATION:
        for k in range(padded(w.rule.live)):
            w.centres[k], w.spreads[k], w.terms[0][k] = w.means[k], w.variances[k], w.variances[k]
        return
    se = min(se * se, 1e200)
    for k in range(padded(w.rule.live)):
        own = 1 / (se + w.scales[k])
        own, pooled = w.scales[k] * own, se * own
        w.centres[k] = own * y + pooled * w.means[k]
        w.terms[0][k] = pooled * pooled * w.variances[k]
        w.spreads[k] = own * se + w.terms[0][k]


cdef inline void tails_at(Work* w, double x, double sign) noexcept nogil:
    """Each line's mass below x, or with a `sign` of −1 above; its density; and that one's slope."""
    cdef double z, bell
    cdef Py_ssize_t k
    for k in range(padded(w.rule.live)):
        z = (x - w.centres[k]) * w.spreads[k]
        w.terms[2][k], w.terms[1][k] = z, vector_exp(-0.5 * z * z)
    for k in range(padded(w.rule.live)):
        z, bell = w.terms[2][k], w.terms[1][k]
        w.terms[0][k] = cdf_of(sign * z, bell)
        w.terms[1][k] = 0.3989422804014327 * bell * w.spreads[k]
        w.terms[2][k] = -z * w.spreads[k] * w.terms[1][k]


cdef inline void exact_tails_at(Work* w, double x, double sign) noexcept nogil:
    """`tails_at`, as a sum over normal priors whose precision is χ²(1), by steps in its log."""
    cdef double[ROOM] gaps, variances, owns, pooled, total
    cdef double square = w.prior_width * w.prior_width, se = min(w.se * w.se, 1e200), reach = 1
    cdef double precision, prior, mass, pull, inverse, z, bell, place = 3.5
    cdef Py_ssize_t k, n = padded(w.rule.live)
    for k in range(n):
        gaps[k] = w.prior_centre - w.rule.centre[w.rule.slot[k]]
        variances[k], owns[k], pooled[k] = 1 / w.precision[w.rule.slot[k]], 0, 1
        if w.se == w.se:
            owns[k], pooled[k] = w.scales[k] / (se + w.scales[k]), se / (se + w.scales[k])
        total[k] = w.terms[0][k] = w.terms[1][k] = w.terms[2][k] = 0
        if w.rule.fine[k] > 1e-9:
            reach = max(reach, (gaps[k] * gaps[k] + variances[k]) / square)
    se = se if w.se == w.se else 0
    while place > -15 - log(reach):
        precision = exp(place)
        prior, place = square / precision, place - 0.7
        for k in range(n):
            inverse = 1 / (variances[k] + prior)
            mass = vector_exp(-0.5 * (precision + gaps[k] * gaps[k] * inverse))
            mass, pull = mass * sqrt(precision * inverse), prior * inverse
            z = x - owns[k] * w.y - pooled[k] * (w.prior_centre - pull * gaps[k])
            inverse = 1 / sqrt(owns[k] * se + pooled[k] * pooled[k] * pull * variances[k])
            z *= inverse
            bell = vector_exp(-0.5 * z * z)
            total[k] += mass
            w.terms[0][k] += mass * cdf_of(sign * z, bell)
            w.terms[1][k] += mass * 0.3989422804014327 * bell * inverse
    for k in range(n):
        inverse = 1 / max(total[k], 1e-300)
        w.terms[0][k], w.terms[1][k] = w.terms[0][k] * inverse, w.terms[1][k] * inverse


cdef inline void survey_at(Work* w, double x, double sign, bint exact) noexcept nogil:
    if exact:
        exact_tails_at(w, x, sign)
    else:
        tails_at(w, x, sign)


cdef inline double search(const Job* job, Work* w, double argument, double* out) noexcept nogil:
    """Writes a tail's mass or a quantile of the laws from `condition`, and returns its error."""
    cdef Weights weights = weights_of(&w.rule)
    cdef Py_ssize_t k, _, n = weights.size
    cdef double share, cdf = 0, misshape, density, slope
    cdef Moments found
    cdef Root root
    for k in range(n):
        w.terms[1][k], w.spreads[k] = w.spreads[k], 1 / sqrt(w.spreads[k])
        share = sqrt(w.terms[0][k]) * w.spreads[k]
        w.terms[0][k] = w.misshapes[k] * share * share * share
    misshape = dot(weights.fine, w.terms[0], n)
    cdef bint exact = misshape > job.tol / 2 and job.members == NULL
    misshape = 3e-6 if exact else misshape
    if job.question == QUANTILE:
        found = moments(weights, w.centres, w.terms[1])
        found.sd = min(found.sd, 10 / dot(weights.fine, w.spreads, n))  # there may be no variance
        root = root_near(found.mean + found.sd * rough_probit(argument), found.sd)
        for _ in range(MOST_ROOT_STEPS):
            survey_at(w, root.at, 1, exact)
            cdf, density = dot(weights.fine, w.terms[0], n), dot(weights.fine, w.terms[1], n)
            slope = dot(weights.fine, w.terms[2], n)
            if advance(&root, argument, cdf, density, slope, job.tol):
                break
        else:
            return INFINITY
        out[0] = w.origin + w.unit * root.at
    else:
        argument = min(max((argument - w.origin) / w.unit, -1e100), 1e100)
        survey_at(w, argument, -1 if job.question == SF else 1, exact)
        cdf = dot(weights.fine, w.terms[0], n)
        out[0] = min(cdf, 1.0)
    return misshape + error_from(fabs(dot(weights.coarse, w.terms[0], n) - cdf))


cdef inline double answer(const Job* job, Work* w, Py_ssize_t index) noexcept nogil:
    """Writes what is asked, and returns its greatest error."""
    cdef double* out = job.out + index * job.asked.length
    cdef double error = 0, y, se
    cdef Moments found
    cdef Py_ssize_t k, row, slot
    if job.question == EVIDENCE:
        report_evidence(&w.rule, out)
        out[0], out[1] = w.origin + w.unit * out[0], w.unit * out[1]
        return 0
    if job.subject == DISPERSION:
        return answer_dispersion(job, &w.rule, index, w.unit)
    for k in range(padded(w.rule.live)):
        slot = w.rule.slot[k]
        w.scales[k], w.misshapes[k] = w.rule.dispersion[slot] ** 2, w.misshape[slot]
        w.means[k], w.variances[k] = w.mean[slot], w.variance[slot]
    for row in range(job.asked.length):
        if repeats(job, index, row):
            out[row] = out[row - 1]
            continue
        y = (entry(job.asked.y, index, row) - w.origin) / w.unit
        se = entry(job.asked.size, index, row) / w.unit
        condition(w, job.subject, y, se)
        if job.question == MEAN or job.question == STD:
            found = moments(weights_of(&w.rule), w.centres, w.spreads)
            y = report(job, found, job.subject == CLEAN and se < INFINITY, out + row)
            out[row] = w.unit * out[row] + (w.origin if job.question == MEAN else 0)
        else:
            y = search(job, w, entry(job.asked.extra, index, row), out + row)
        error = worse(error, y)
        if error > job.tol:
            return error
    row = 0
    for k in range(w.rule.live if job.members else 0):
        y, se = w.origin + w.unit * w.means[k], w.unit * sqrt(w.variances[k])
        export(job, index, &row, w.rule.fine[k], y, w.unit * sqrt(w.scales[k]), se)
    return error


cdef inline double maximise(const Job* job, Work* w, Py_ssize_t index) noexcept nogil:
    """Writes the likeliest member, by closing in on each summit of the first lines."""
    cdef Rule* rule = &w.rule
    cdef double* out = job.out + index * job.asked.length
    cdef Py_ssize_t first = rule.count, line, k, top, _
    cdef double t, reach, best = rule.peak[0] + TIE
    out[0], out[1] = w.origin + w.unit * rule.centre[0], job.dispersion if rule.known else 0
    rule.fresh, rule.count = first, first + LANES
    for line in range(1, first - 1):
        if not rule.peak[line - 1] < rule.peak[line] >= rule.peak[line + 1]:
            continue
        if 2 * rule.peak[line] - min(rule.peak[line - 1], rule.peak[line + 1]) < best:
            continue
        t, reach = rule.t[line], rule.step
        for _ in range(ZOOMS):
            reach, top = 2 * reach / (LANES + 1), first
            for k in range(LANES):
                rule.t[first + k] = t + (k - (LANES - 1) / 2.0) * reach
            place_fresh(rule)
            fill_lines(job, w, index)
            for k in range(first, first + LANES):
                top = k if rule.peak[k] > rule.peak[top] else top
            t = rule.t[top]
        if rule.peak[top] > best:
            best = rule.peak[top]
            out[0], out[1] = w.origin + w.unit * rule.centre[top], w.unit * rule.dispersion[top]
    return 0 if best > -INFINITY else INFINITY


cdef void slice_task "slice_task"(void* data, Py_ssize_t index, int thread) noexcept nogil:
    cdef const Job* job = &(<const Call*>data).job
    cdef Work* w = <Work*>(job.scratch + thread * job.scratch_size)
    cdef double error = INFINITY
    w.normal_prior = (<const Call*>data).normal_prior
    cdef bint going = survey(job, w, index)
    while going:
        fill_lines(job, w, index)
        if job.question == MAXIMUM:
            error = maximise(job, w, index)
            break
        error = weigh(&w.rule)
        if error <= job.tol:
            error = worse(error, answer(job, w, index))
        going = not error <= job.tol and halve(&w.rule)
    job.errors[index] = error


def solve(task, bint normal_prior):
    """Answers a `cmix._mixture.conjugate.Task`.

    Its priors are the mean's centre and width, and the scale's width. Sizes are the noise's sds.
    """
    cdef Call call
    cdef Job* job = &call.job
    describe(job, task)
    call.normal_prior = normal_prior
    cdef Py_ssize_t slices = len(task.errors)
    cdef double per_row = 50 if job.question <= STD or job.subject != CLEAN else 400
    cdef double cost = slices * (2000 + 40.0 * job.fitted.length + per_row * job.asked.length)
    cdef int team = team_size(cost)
    cdef double[:, ::1] scratch = np.empty((team, sizeof(Work) // 8 + 16))
    job.scratch, job.scratch_size = <char*>&scratch[0, 0], scratch.strides[0]
    run(slice_task_vectorised, &call, slices, cost, team)
