"""Whole fits of slices of counts, under a gamma or a beta source.

Given the dispersion, the likelihood of the mean has one mode. So each line has a trapezoid rule of
its own about that mode, in the mean's link (log or logit), with nodes that spread out in the tails.
"""

import numpy as np

from libc.math cimport INFINITY, asinh, exp, fabs, log, sqrt

from cmix._core.count_likelihoods cimport (
    ARRAYS, MOST_TERMS, STRIP, Counts, Span, add_dispersion_terms, add_moments, mean_terms, node_of,
    place_in, series, span_of, summarise,
)
from cmix._core.parallel cimport run, team_size
from cmix._core.slice_rule cimport (
    CLEAN, DISPERSION, EVIDENCE, LANES, LOCATION, MEAN, MOST_ROOT_STEPS, QUANTILE, ROOM, SF, STD,
    Job, LinkTable, Moments, Root, Rule, Weights, advance, answer_dispersion, begin, clearance,
    describe, dot, entry, error_from, export, halve, is_beyond, look_up, mass_below, moments,
    padded, repeats, report, report_evidence, root_near, rough_probit, roughness, weigh, weights_of,
    worse,
)
from cmix._core.tails cimport lower_tails
from cmix._core.vector_math cimport vector_exp, vector_log


cdef extern from *:
    """
    CMIX_VECTORISE(slice_task)
    CMIX_VECTORISE(weigh_task)
    """
    void slice_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void weigh_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    MOST_NODES = 32768
    MOST_ON_LINE = 4096
    MOST_CLIMBS = 60
    MOST_TRIES = 4

cdef const double STEP = 0.6  # between a line's nodes near its mode, in standard deviations
cdef const double BEND = 3  # standard deviations, from which they spread out
cdef const double FARTHEST = 200  # link of the source's mean
cdef const double LAST_LINK = 700  # of X, beyond which it underflows

cdef struct Line:
    double link, width  # of its mode
    double base  # what its height has that the mean does not change
    double dispersion_terms
    double step, first  # of the coordinate in which its nodes are evenly spaced
    double error
    Py_ssize_t start, size  # of its nodes

cdef struct Work:
    Rule rule
    Counts counts
    double prior_odds, prior_dispersion  # the medians of laws that are logistic in the logs
    const LinkTable* prior  # the mean's, if it is not that
    Line lines[ROOM]
    Py_ssize_t used, size  # of all lines' nodes; and of the members
    double odds[MOST_NODES]
    double shares[MOST_NODES]  # of their line
    # The members: a gamma source's shape and rate, or a beta source's a and b; and their weights.
    double a[MOST_NODES + LANES]
    double b[MOST_NODES + LANES]
    double fine[MOST_NODES + LANES]
    double coarse[MOST_NODES + LANES]
    double rim[MOST_NODES + LANES]
    double terms[5][MOST_NODES + LANES]

cdef struct Points:
    const Work* work
    double links[STRIP]
    double dispersions[STRIP]
    double odds[STRIP]
    double likelihoods[STRIP]  # logs, without the dispersion's terms
    double heights[STRIP]  # those, with the prior of the link

cdef struct Call:
    Job job
    bint gamma


cdef void weigh_task "weigh_task"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Points* p = <Points*>data
    cdef double z, inverse = 1 / p.work.prior_odds
    cdef Py_ssize_t k
    for k in range(n):
        p.odds[k] = vector_exp(min(max(p.links[k], -FARTHEST), FARTHEST))
    mean_terms(&p.work.counts, p.links, p.odds, p.dispersions, p.likelihoods, n)
    if p.work.prior:
        for k in range(n):
            p.heights[k] = look_up(p.work.prior, p.links[k])
    else:
        for k in range(n):
            z = p.odds[k] * inverse
            p.heights[k] = vector_log(z / (1 + z) / (1 + z))
    for k in range(n):
        z = p.likelihoods[k] + p.heights[k]
        p.heights[k] = z if fabs(p.links[k]) <= FARTHEST else -INFINITY


cdef inline void weigh_points(Points* p, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t k, size = (n + 3) & -4
    for k in range(n, size):
        p.links[k], p.dispersions[k] = p.links[0], p.dispersions[0]
    weigh_task_vectorised(p, size, 0)


cdef inline bint climb(Work* w, Py_ssize_t first, Py_ssize_t n, bint known) noexcept nogil:
    """Moves some lines to their modes by Newton's method, and gives them Laplace's heights."""
    cdef Py_ssize_t[STRIP] slots
    cdef Py_ssize_t k, j, left, _
    cdef double slope, bend, move, width
    cdef Line* line
    cdef Points p
    p.work = w
    for k in range(n):
        slots[k] = first + k
    for _ in range(MOST_CLIMBS):
        for k in range(n):
            line = &w.lines[slots[k]]
            for j in range(3):
                p.links[3 * k + j] = line.link + (j - 1) * line.width
                p.dispersions[3 * k + j] = w.rule.dispersion[slots[k]]
        weigh_points(&p, 3 * n)
        left = 0
        for k in range(n):
            line, j = &w.lines[slots[k]], slots[k]
            w.rule.peak[j] = p.likelihoods[3 * k + 1] + line.dispersion_terms
            w.rule.centre[j] = p.odds[3 * k + 1]
            if known:
                w.rule.height[j] = line.base + p.likelihoods[3 * k + 1]
                continue
            slope = (p.heights[3 * k + 2] - p.heights[3 * k]) / 2
            bend = max(2 * p.heights[3 * k + 1] - p.heights[3 * k] - p.heights[3 * k + 2], 0.1)
            move, width = slope / bend * line.width, min(line.width / sqrt(bend), 2.0)
            w.rule.height[j] = line.base + p.heights[3 * k + 1] + log(2.5 * width)
            if not (fabs(move) < 0.7 * width and 0.6 * line.width < width < 1.6 * line.width):
                slots[left] = j
                left += 1
            line.link += min(max(move, -1.5), 1.5)
            line.width = max(width, line.width / 10)
        n = left
        if n == 0:
            return True
    return False


cdef inline bint lay(Work* w, Py_ssize_t slot, double step, double depth) noexcept nogil:
    """Gives a line nodes, as far out as they are within `depth` of its top, and its height."""
    cdef double[MOST_ON_LINE] heights, odds
    cdef double[STRIP] stretches
    cdef Line* line = &w.lines[slot]
    cdef Py_ssize_t middle = MOST_ON_LINE // 2, k, at, n
    cdef Py_ssize_t more = min(4 * <Py_ssize_t>(0.25 / step + 1), <Py_ssize_t>STRIP)
    cdef Py_ssize_t low = middle - min(2 * more, <Py_ssize_t>STRIP // 2), high = low
    cdef double top = -INFINITY, total = 0, even = 0, odd = 0, e, t
    cdef double link = line.link, reach = line.width * BEND / 2
    cdef Points p
    p.work, at, n = w, low, 2 * (middle - low)
    while True:
        t = at - middle + 0.5
        for k in range(n):
            e = vector_exp((t + <int>k) * (step / BEND))
            p.links[k], stretches[k] = link + reach * (e - 1 / e), e + 1 / e
            p.dispersions[k] = w.rule.dispersion[slot]
        weigh_points(&p, n)
        for k in range(n):
            heights[at + k], odds[at + k] = p.heights[k] + vector_log(stretches[k]), p.odds[k]
        for k in range(n):
            top = max(top, heights[at + k])
        low, high, n = min(low, at), max(high, at + n), more
        if heights[low] > top - depth:
            at = low - n
        elif heights[high - 1] > top - depth:
            at = high
        else:
            break
        if at < 0 or at + n > MOST_ON_LINE:
            return False
    while high - low > 4 and heights[low + 1] < top - depth:
        low += 1
    while high - low > 4 and heights[high - 2] < top - depth:
        high -= 1
    n, at = high - low, w.used
    if at + n > MOST_NODES:
        return False
    for k in range(n):
        w.odds[at + k], w.shares[at + k] = odds[low + k], vector_exp(heights[low + k] - top)
    for k in range(n):
        e = w.shares[at + k] * (1 if k & 1 else -1)
        total, even, odd = total + fabs(e), even + e, odd + e * (low + k - middle + 0.5)
    for k in range(n):
        w.shares[at + k] *= 1 / total
    line.start, line.size, line.step, line.first = at, n, step, (low - middle + 0.5) * step
    line.error = error_from(worse(fabs(even), fabs(odd) * step / 4) / total)
    for k in range(n if w.prior else 0):
        line.error += w.shares[at + k] * is_beyond(w.prior, log(w.odds[at + k]))
    w.rule.height[slot] = line.base + top + log(total * step * line.width / 2)
    w.used += n
    return True


cdef inline bint settle(const Job* job, Work* w, Py_ssize_t slot, double step) noexcept nogil:
    """Lays a line as finely as its weight calls for. One with none keeps a single node."""
    cdef Line* line = &w.lines[slot]
    cdef double room = clearance(&w.rule, slot), allowed
    if job.location == job.location or room < -2:
        if w.used == MOST_NODES:
            return False
        w.odds[w.used], w.shares[w.used] = w.rule.centre[slot], 1
        line.start, line.size, line.step, line.error = w.used, 1, 0, 0
        w.used += 1
        return True
    allowed = min(max(exp(6 - room) / 20, job.tol / 4), 0.03)
    while lay(w, slot, step, min(max(room, 4.0), w.rule.depth)):
        if line.error <= allowed:
            return True
        w.used, step = line.start, step * 0.6
    return False


cdef inline bint fill_lines(const Job* job, Work* w) noexcept nogil:
    cdef Rule* rule = &w.rule
    cdef double[STRIP] terms, priors
    cdef double top = rule.top, top_place = rule.top_place, z
    cdef Py_ssize_t k, slot, first = rule.fresh, n
    cdef Line* left
    cdef Line* right
    for k in range(1, rule.live - 1 if rule.fresh else 0):
        slot = rule.slot[k]
        if slot >= rule.fresh:
            left, right = &w.lines[rule.slot[k - 1]], &w.lines[rule.slot[k + 1]]
            w.lines[slot].link = (left.link + right.link) / 2
            w.lines[slot].width = sqrt(left.width * right.width)
    while first < rule.count:
        n = min(rule.count - first, <Py_ssize_t>STRIP // 4)
        for k in range(padded(n)):
            z = rule.dispersion[first + k] / w.prior_dispersion
            terms[k], priors[k] = 0, vector_log(z / (1 + z) / (1 + z))
        add_dispersion_terms(&w.counts, rule.dispersion + first, terms, padded(n))
        for k in range(n):
            w.lines[first + k].dispersion_terms = terms[k]
            w.lines[first + k].base = rule.height[first + k] + terms[k]
            w.lines[first + k].base += 0 if rule.own_prior else priors[k]
        if not climb(w, first, n, job.location == job.location):
            return False
        first += n
    for slot in range(rule.fresh, rule.count):
        if rule.height[slot] > rule.top:
            rule.top, rule.top_place = rule.height[slot], rule.place[slot]
    for slot in range(rule.fresh, rule.count):
        if not settle(job, w, slot, STEP):
            return False
    rule.top, rule.top_place = top, top_place  # Laplace's heights have been replaced
    return True


cdef inline bint survey(const Job* job, Work* w, Py_ssize_t index) noexcept nogil:
    """Lays the first lines, unless the counts are too large for their terms not to cancel."""
    cdef Counts* c = &w.counts
    cdef double rest, link, high, precision
    cdef Py_ssize_t slot
    summarise(c, &job.fitted, index, <double*>(w + 1))
    if c.positions == 0 or 1e-13 * (c.events if c.gamma else c.total_size) > job.tol:
        return False
    if not 1e-50 < c.most_size < 1e50:
        return False
    w.prior_odds, w.prior_dispersion, w.used = job.priors[3 * index], job.priors[3 * index + 2], 0
    w.prior = job.location_prior
    rest = c.total_size if c.gamma else c.total_size - c.events + 0.5
    link = log((c.events + 0.5) / rest)
    precision = c.events + 0.5 if c.gamma else min(c.events + 0.5, rest)
    if job.location == job.location:
        link = log(job.location if c.gamma else job.location / (1 - job.location))
    high = max(c.most_events, exp(link) * c.most_size) if c.gamma else c.most_size
    high = log(max(high * sqrt(c.positions), w.prior_dispersion)) + 1
    w.rule.lever_down = 0.5
    w.rule.lever_up = 2 * (job.members != NULL or job.subject == DISPERSION and job.question <= STD)
    begin(&w.rule, job, -1 - log(c.positions), high, 1, 1)
    for slot in range(w.rule.count):
        rest = w.rule.dispersion[slot] * (1 if c.gamma else exp(-fabs(link)))
        w.lines[slot].link = link
        w.lines[slot].width = sqrt(1 / precision + 1 / (c.positions * (rest + 0.5)))
    return True


cdef inline double sharpness(
    const Job* job, const Work* w, Py_ssize_t index, Py_ssize_t slot
) noexcept nogil:
    """One over the square of the least move along a line that moves some X by its own sd."""
    cdef double k = w.rule.dispersion[slot], odds = exp(w.lines[slot].link), most = 0, y, size
    cdef double a = k * odds / (1 + odds), b = k / (1 + odds), variance
    cdef Py_ssize_t row
    for row in range(job.asked.length):
        y, size = entry(job.asked.y, index, row), entry(job.asked.size, index, row)
        if w.counts.gamma:
            most = max(most, (k + y) * (k / (k + odds * size)) ** 2)
        else:
            variance = 1 / max(a + y, 1.0) + 1 / max(b + size - y, 1.0)
            most = max(most, (a * b / k) ** 2 * variance)
    return 1 + most * w.lines[slot].width ** 2


cdef inline double sharpen(const Job* job, Work* w, Py_ssize_t index) noexcept nogil:
    """Lays lines anew on which a cdf would be a staircase. Returns the error that is left."""
    cdef Py_ssize_t k, slot
    cdef double step, sharp, error = 0, total = 0, allowed = job.tol / 25
    cdef Line* line
    for k in range(w.rule.live):
        slot = w.rule.slot[k]
        line = &w.lines[slot]
        if line.size == 1:
            continue
        step = line.step
        if job.subject == CLEAN:
            sharp = sharpness(job, w, index, slot)
        else:
            sharp = w.rule.fine[k] * roughness(w.shares + line.start, line.size)
        while True:
            if job.subject == CLEAN:  # by Poisson's summation formula, a little into the tails
                error = w.rule.fine[k] * 0.13 * step * exp(-14 / (sharp * step * step))
            else:
                error = 2 * sharp * (step / line.step) ** 4
            if not error > allowed:
                break
            step *= 0.85
        if step < line.step and not lay(w, slot, step, max(log(w.rule.fine[k] / allowed) + 2, 4.0)):
            return INFINITY
        total += error * error
    return 2 * sqrt(total)


cdef inline Weights gather(Work* w, double least) noexcept nogil:
    """The nodes of the live lines as members, but for those with a density below `least`."""
    cdef Py_ssize_t k, node, n = 0
    cdef double share, odds, dispersion
    cdef Line* line
    for k in range(w.rule.live):
        line, dispersion = &w.lines[w.rule.slot[k]], w.rule.dispersion[w.rule.slot[k]]
        for node in range(line.size):
            share, odds = w.shares[line.start + node], w.odds[line.start + node]
            w.fine[n], w.coarse[n] = share * w.rule.fine[k], share * w.rule.coarse[k]
            w.rim[n] = share * w.rule.rim[k]
            if line.size > 1 and (node == 0 or node == line.size - 1):
                w.rim[n] = w.fine[n]
            w.a[n], w.b[n] = dispersion, odds
            n += w.fine[n] > least * line.step
    for k in range(n, padded(n)):
        w.a[k], w.b[k], w.fine[k], w.coarse[k], w.rim[k] = w.a[0], w.b[0], 0, 0, 0
    w.size = n = padded(n)
    if w.counts.gamma:
        for k in range(n):
            w.b[k] = w.a[k] / w.b[k]
    else:
        for k in range(n):
            share = w.a[k] / (1 + w.b[k])
            w.a[k], w.b[k] = share * w.b[k], share
    share = dispersion = 0
    for k in range(n):
        share, dispersion = share + w.fine[k], dispersion + w.coarse[k]
    for k in range(n):
        w.fine[k], w.coarse[k] = w.fine[k] * (1 / share), w.coarse[k] * (1 / dispersion)
    return Weights(&w.fine[0], &w.coarse[0], &w.rim[0], n)


cdef inline Moments moments_at(
    Work* w, Weights weights, double y, double size, double spread
) noexcept nogil:
    """X's, at a row. With no reading and no `spread`, those of the source's mean."""
    cdef double inverse, mean
    cdef Py_ssize_t k
    if w.counts.gamma:
        for k in range(weights.size):
            inverse = 1 / (w.b[k] + size)
            w.terms[0][k] = mean = (w.a[k] + y) * inverse
            w.terms[1][k] = spread * mean * inverse
    else:
        for k in range(weights.size):
            inverse = 1 / ((w.a[k] + w.b[k] + size) * (w.a[k] + w.b[k] + size + 1))
            w.terms[0][k] = mean = (w.a[k] + y) * (w.a[k] + w.b[k] + size + 1) * inverse
            w.terms[1][k] = spread * mean * (w.b[k] + (size - y)) * inverse
    return moments(weights, w.terms[0], w.terms[1])


cdef inline double interpolate_means(
    const Job* job, Work* w, Py_ssize_t index, Weights weights, Span span
) noexcept nogil:
    """A gamma source's means at many rows: linear in the count, and smooth in ln exposure."""
    cdef double[STRIP] x, at_zero, slopes
    cdef double[MOST_TERMS] of_zero, of_slopes
    cdef double* out = job.out + index * job.asked.length
    cdef double most = 1, error = 0, size, mean = 0
    cdef Py_ssize_t start = 0, n = padded(span.terms), k, j
    cdef Moments found
    for k in range(job.asked.length):
        most = max(most, entry(job.asked.y, index, k))
    for k in range(n):
        x[k] = at_zero[k] = slopes[k] = of_zero[k] = of_slopes[k] = 0
    for k in range(span.terms):
        x[k] = node_of(span, k)
        size = exp(span.middle + span.half * x[k])
        for j in range(2):
            found = moments_at(w, weights, j * most, size, 1)
            error = worse(error, report(job, found, True, &slopes[k] if j else &at_zero[k]))
        slopes[k] = (slopes[k] - at_zero[k]) / most
    add_moments(x, at_zero, n, of_zero, span.terms)
    add_moments(x, slopes, n, of_slopes, span.terms)
    while start < job.asked.length and error <= job.tol:
        n = min(<Py_ssize_t>STRIP, job.asked.length - start)
        for k in range(n):
            x[k] = entry(job.asked.log_size, index, start + k)
        for k in range(n):
            x[k] = place_in(span, x[k])
        series(of_zero, span.terms, x, at_zero, n)
        series(of_slopes, span.terms, x, slopes, n)
        for k in range(n):
            out[start + k] = at_zero[k] + slopes[k] * entry(job.asked.y, index, start + k)
            if entry(job.asked.size, index, start + k) == 0:
                if mean == 0:
                    found = moments_at(w, weights, 0, 0, 1)
                    error = worse(error, report(job, found, False, &mean))
                out[start + k] = mean
        start += n
    return error


cdef inline void tails_at(Work* w, double y, double size, double link) noexcept nogil:
    """Each member's mass of X below a link, its density there, and that one's slope."""
    cdef double x = exp(link), sign = -1 if link > 0 else 1
    cdef Py_ssize_t k, n = w.size
    if w.counts.gamma:
        for k in range(n):
            w.terms[3][k], w.terms[2][k] = w.a[k] + y, x * (w.b[k] + size)
        lower_tails(n, w.terms[3], NULL, w.terms[2], w.terms[1], w.terms[0])
        for k in range(n):
            w.terms[2][k] = w.terms[1][k] * (w.terms[3][k] - w.terms[2][k])
        return
    x = 1 / (1 + exp(fabs(link)))  # the nearer end's distance, which does not round
    for k in range(n):
        w.terms[3][k], w.terms[4][k], w.terms[2][k] = w.a[k] + y, w.b[k] + (size - y), x
    cdef double* near = w.terms[3 + (link > 0)]
    cdef double* far = w.terms[4 - (link > 0)]
    lower_tails(n, near, far, w.terms[2], w.terms[1], w.terms[0])
    for k in range(n):
        w.terms[0][k] = (1 - sign) / 2 + sign * w.terms[0][k]
        w.terms[2][k] = sign * w.terms[1][k] * (near[k] * (1 - x) - far[k] * x)


cdef inline void lines_at(Work* w, double link) noexcept nogil:
    """The same for the source's mean, on each line."""
    cdef double z, at, density = 0
    cdef Py_ssize_t k
    cdef Line* line
    for k in range(padded(w.rule.live)):
        line = &w.lines[w.rule.slot[k]]
        z = (link - line.link) / (BEND * line.width)
        w.terms[0][k], w.terms[1][k], w.terms[2][k] = z > 0, 0, 0
        if line.size > 1:
            at = (BEND * asinh(z) - line.first) / line.step
            w.terms[0][k] = mass_below(w.shares + line.start, line.size, at, &density)
            w.terms[1][k] = density / (line.step * line.width * sqrt(1 + z * z))


cdef inline Weights survey_at(
    const Job* job, Work* w, double y, double size, double link
) noexcept nogil:
    """Whichever of those is asked for, and the weights of its terms."""
    if job.subject == LOCATION:
        lines_at(w, link)
        return weights_of(&w.rule)
    tails_at(w, y, size, link)
    return Weights(&w.fine[0], &w.coarse[0], &w.rim[0], w.size)


cdef inline double quantile(
    const Job* job, Work* w, Weights weights, double y, double size, double level, double* out
) noexcept nogil:
    """Writes it, and returns its error."""
    cdef Moments found = moments_at(w, weights, y, size, job.subject == CLEAN)
    cdef double z = rough_probit(level), rest = 1 if w.counts.gamma else 1 - found.mean, cdf = 0
    cdef double spread = min(found.sd / (found.mean * rest), 1.5), density, slope
    cdef Py_ssize_t _
    # As Wilson and Hilferty have it for a gamma law, in the logarithm.
    z = spread * z - spread * spread * (2 + z * z) / 6 * (1 if w.counts.gamma else 2 * rest - 1)
    cdef Root root = root_near(log(found.mean / rest) + z, spread)
    for _ in range(MOST_ROOT_STEPS):
        if root.at != root.at or (w.counts.gamma and root.at > FARTHEST):
            return INFINITY
        root.at = min(max(root.at, -LAST_LINK), LAST_LINK)
        weights = survey_at(job, w, y, size, root.at)
        cdf = dot(weights.fine, w.terms[0], weights.size)
        density = dot(weights.fine, w.terms[1], weights.size)
        slope = dot(weights.fine, w.terms[2], weights.size)
        if root.at == (-LAST_LINK if cdf > level else LAST_LINK):  # it rounds to an end
            out[0] = root.at > 0
            return 0
        if advance(&root, level, cdf, density, slope, job.tol):
            out[0] = exp(root.at) if w.counts.gamma else 1 / (1 + exp(-root.at))
            return error_from(fabs(dot(weights.coarse, w.terms[0], weights.size) - cdf))
    return INFINITY


cdef inline double tail(
    const Job* job, Work* w, Weights weights, double y, double size, double x, double* out
) noexcept nogil:
    """Writes the mass below or above x, and returns its error."""
    cdef double cdf = x > 0, error = 0
    if 0 < x < (INFINITY if w.counts.gamma else 1):
        x = min(log(x if w.counts.gamma else x / (1 - x)), 400.0)
        if x < -LAST_LINK:
            return INFINITY
        weights = survey_at(job, w, y, size, x)
        cdf = min(dot(weights.fine, w.terms[0], weights.size), 1.0)
        error = error_from(fabs(dot(weights.coarse, w.terms[0], weights.size) - cdf))
    out[0] = 1 - cdf if job.question == SF else cdf
    return error


cdef inline bint export_members(const Job* job, const Work* w, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t k, n = 0
    cdef double mean, dispersion
    for k in range(w.size):
        dispersion = w.a[k] if w.counts.gamma else w.a[k] + w.b[k]
        mean = w.a[k] / w.b[k] if w.counts.gamma else min(w.a[k] / dispersion, 1 - 1e-16)
        if not export(job, index, &n, w.fine[k], mean, dispersion, 0):
            return False
    return True


cdef inline double answer(const Job* job, Work* w, Py_ssize_t index) noexcept nogil:
    """Writes what is asked, and returns its greatest error."""
    cdef double* out = job.out + index * job.asked.length
    cdef double error = 0, left = 0, y, size, argument
    cdef Py_ssize_t row
    cdef Weights weights
    cdef Moments found
    cdef Span span
    if job.question == EVIDENCE:
        report_evidence(&w.rule, out)
        out[0] /= 1 if w.counts.gamma else 1 + out[0]
        return 0
    if job.subject == DISPERSION:
        return answer_dispersion(job, &w.rule, index, 1)
    if job.question > STD:
        left = sharpen(job, w, index)
        if not left <= job.tol:
            return INFINITY
    weights = gather(w, job.tol / 300 if job.question > STD and not job.members else 0)
    if job.members and not export_members(job, w, index):
        return INFINITY
    if job.question == MEAN and w.counts.gamma and job.asked.length > 4:
        span = span_of(&job.asked, index, job.tol / 1e5, False)
        if span.terms < min(job.asked.length // 2, <Py_ssize_t>MOST_TERMS - LANES):
            return interpolate_means(job, w, index, weights, span)
    for row in range(job.asked.length):
        if repeats(job, index, row):
            out[row] = out[row - 1]
            continue
        y, size = entry(job.asked.y, index, row), entry(job.asked.size, index, row)
        argument = entry(job.asked.extra, index, row)
        if job.question <= STD:
            found = moments_at(w, weights, y, size, job.subject == CLEAN)
            y = report(job, found, size > 0, out + row)
        elif job.question == QUANTILE:
            y = quantile(job, w, weights, y, size, argument, out + row)
        else:
            y = tail(job, w, weights, y, size, argument, out + row)
        error = worse(error, y + left)
        if error > job.tol:
            break
    return error


cdef inline bint deepen(const Job* job, Work* w) noexcept nogil:
    """Lays all lines anew, closer and further out, for an answer that failed its check."""
    cdef Py_ssize_t k, slot
    w.rule.depth, w.used = w.rule.depth + 4, 0
    for k in range(w.rule.live):
        slot = w.rule.slot[k]
        if not settle(job, w, slot, STEP):
            return False
    return True


cdef void slice_task "slice_task"(void* data, Py_ssize_t index, int thread) noexcept nogil:
    cdef const Job* job = &(<const Call*>data).job
    cdef Work* w = <Work*>(job.scratch + thread * job.scratch_size)
    cdef double error
    cdef Py_ssize_t k, tries = 0
    w.counts.gamma, job.errors[index] = (<const Call*>data).gamma, INFINITY
    if not survey(job, w, index):
        return
    while fill_lines(job, w):
        error = weigh(&w.rule)
        for k in range(w.rule.live if error <= job.tol else 0):
            error += w.rule.fine[k] * w.lines[w.rule.slot[k]].error
        if error <= job.tol:
            error, tries = worse(error, answer(job, w, index)), tries + 1
            if error <= job.tol:
                job.errors[index] = error
                return
            if tries == MOST_TRIES or not deepen(job, w):
                return
        if not halve(&w.rule):
            return


def solve(task, bint gamma):
    """Answers a `cmix._mixture.conjugate.Task`.

    Its priors are the median of the mean or of its odds, a blank, and the dispersion's median.
    """
    cdef Call call
    describe(&call.job, task)
    call.gamma = gamma
    cdef Py_ssize_t slices = len(task.errors), rows = call.job.fitted.length
    cdef double per_row = (10 if gamma else 500) if call.job.question <= STD else 5e4
    cdef double cost = slices * (3e4 + (20 if gamma else 4e3) * rows + per_row * task.out.shape[1])
    cdef int team = team_size(cost)
    cdef double[:, ::1] scratch = np.empty((team, sizeof(Work) // 8 + ARRAYS * rows + 16))
    call.job.scratch, call.job.scratch_size = <char*>&scratch[0, 0], scratch.strides[0]
    run(slice_task_vectorised, &call, slices, cost, team)
