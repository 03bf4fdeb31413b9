"""The Kalman filter and smoother of a Brownian motion, or of its integral, from a flat start.

Position t has a reading `y[t]`, or NaN; its error's variance `noise[t]`; and the time `gaps[t]`
since the position before, which is inf at a fresh start. Either may be one number for all. Members
differ in the motion's variance per unit of time. They come in G groups of `GROUP`, on the last
axis of a state, which is (G, fields, GROUP).

The covariance is carried with its determinant, so that no step subtracts. A flat law is the limit
in which both grow without bound: they are then stored up to a factor, and `proper` is 0.
"""

import numpy as np

from libc.math cimport INFINITY, fabs, log, log2, sqrt

from cmix._core.members cimport WIDTH, Members, fill, invert, rescale, scatter
from cmix._core.parallel cimport run

cdef extern from *:
    "CMIX_VECTORISE(filter_task) CMIX_VECTORISE(smoother_task)"
    void filter_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void smoother_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    TOGETHER = 4  # groups of one task, so that none waits for its own last step
    CHECK = 64  # steps between two looks at whether the covariance has settled

cdef struct Law:  # of the value x and its slope v
    Members x, xx, proper, v, xv, vv, det

cdef struct State:
    Law law
    Members rate  # the motion's variance per unit of time
    Members squares  # of the innovations, each over its variance
    Members product, tally  # those variances multiply to product · 2^tally

cdef struct Job:
    const double* y
    const double* noise
    const double* gaps
    const double* normals
    State* states
    Law* later
    Members* kept
    double* out
    double per_unit
    Py_ssize_t start, stop, size, noise_step, gap_step, groups, order

GROUP = WIDTH


cdef inline double first(const Members* x) noexcept nogil:
    return (<const double*>x)[0]


cdef inline void spread(Members* det, const Law* law, const Members* q, double h) noexcept nogil:
    """Sets the determinant after a time h, in which the slope gains the variance q."""
    det[0] = law.det + q[0] * (
        law.xx + h * law.xv + h * h / 3.0 * law.vv + h * h / 12.0 * q[0] * law.proper
    )


cdef inline void flatten(Law* law, int order) noexcept nogil:
    fill(&law.proper, 0)
    law.x = law.v = law.xv = law.vv = law.proper
    law.det = law.proper + 1.0
    law.xx = law.proper + (order == 1) * 1.0


cdef inline void predict(State* state, double h, int order) noexcept nogil:
    cdef Law* law = &state.law
    cdef Members q = state.rate * h
    if order == 2:
        spread(&law.det, law, &q, h)
    q = q * law.proper
    if order == 1:
        law.xx = law.xx + q
        return
    law.x = law.x + h * law.v
    law.xx = law.xx + h * (2.0 * law.xv + h * (law.vv + q * (1.0 / 3.0)))
    law.xv = law.xv + h * (law.vv + 0.5 * q)
    law.vv = law.vv + q


cdef inline void count(State* state, const Members* variance, const Members* term) noexcept nogil:
    cdef Members scale = variance[0]
    state.squares = state.squares + term[0]
    state.product = state.product * variance[0]
    rescale(&state.product, &scale, &state.tally)
    state.product = state.product * scale


cdef inline void observe(
    State* state, double y, double noise, double per_unit, int order, bint proper
) noexcept nogil:
    cdef Law* law = &state.law
    cdef Members variance = law.xx + noise if proper else law.xx
    cdef Members inverse = variance, miss = y - law.x, term = miss * per_unit
    invert(&inverse)
    cdef Members gain = law.xx * inverse
    law.x = law.x + gain * miss
    law.xx = gain * noise
    if order == 2:
        law.v = law.v + law.xv * inverse * miss
        law.xv = law.xv * inverse * noise
        law.vv = (law.vv * noise + law.det) * inverse
        law.det = law.det * inverse * noise
    if proper:
        term = term * term * inverse
        count(state, &variance, &term)
    else:
        fill(&law.proper, 1)


cdef void observe_flat(State* state, double y, double noise, double per_unit) noexcept nogil:
    """Of order 2, at the time of the first reading. X's variance is then det / vv."""
    cdef Law* law = &state.law
    cdef Members miss = y - law.x, term = miss * per_unit, total = law.vv * noise + law.det
    cdef Members variance = total / law.vv
    if first(&law.vv):
        term = term * term / variance
        count(state, &variance, &term)
    law.x = law.x + law.det / total * miss
    law.det = law.det / total * noise
    fill(&law.vv, 1)


cdef inline void keep(Members* kept, const Law* law, int order) noexcept nogil:
    if order == 2:
        (<Law*>kept)[0] = law[0]
    else:
        kept[0], kept[1], kept[2] = law.x, law.xx, law.proper


cdef bint settled(const Law* before, const Law* now) noexcept nogil:
    cdef const double* old = <const double*>before
    cdef const double* new = <const double*>now
    cdef Py_ssize_t k
    for k in range(WIDTH, 7 * WIDTH):
        if k // WIDTH != 3 and fabs(new[k] - old[k]) > 2e-15 * new[k]:  # 3 is the slope's mean
            return False
    return first(&now.proper) != 0


cdef inline Py_ssize_t coast(
    const Job* job, State* states, Members* kept, Py_ssize_t start, int groups, int order
) noexcept nogil:
    """With the gains settled, moves only the means, up to a missing reading. Returns its place."""
    cdef Members x[TOGETHER]
    cdef Members v[TOGETHER]
    cdef Members squares[TOGETHER]
    cdef Members x_gain[TOGETHER]
    cdef Members v_gain[TOGETHER]
    cdef Members miss
    cdef State ahead[TOGETHER]
    cdef Law law = states[0].law
    cdef Py_ssize_t t = start, g, k
    cdef double h = job.gaps[0], noise = job.noise[0], y, variance
    for g in range(groups):
        ahead[g] = states[g]
        predict(ahead + g, h, order)
        x[g], v[g] = states[g].law.x, states[g].law.v
        x_gain[g] = ahead[g].law.xx / (ahead[g].law.xx + noise)
        v_gain[g] = ahead[g].law.xv / (ahead[g].law.xx + noise)
        fill(squares + g, 0)
    while t < job.stop and job.y[t] == job.y[t]:
        y = job.y[t]
        for g in range(groups):
            if order == 2:
                x[g] = x[g] + h * v[g]
            miss = y - x[g]
            x[g] = x[g] + x_gain[g] * miss
            if order == 2:
                v[g] = v[g] + v_gain[g] * miss
            miss = miss * job.per_unit
            squares[g] = squares[g] + miss * miss
        if kept != NULL:
            law.x, law.v = x[0], v[0]
            keep(kept + (t - job.start) * (4 * order - 1), &law, order)
        t += 1
    for g in range(groups):
        states[g].law.x, states[g].law.v = x[g], v[g]
        states[g].squares = states[g].squares + squares[g] / (ahead[g].law.xx + noise)
        for k in range(WIDTH):
            variance = (<double*>&ahead[g].law.xx)[k] + noise
            (<double*>&states[g].tally)[k] += (t - start) * log2(variance)
    return t


cdef inline void forward(
    const Job* job, State* states, Members* kept, int groups, int order
) noexcept nogil:
    cdef Law before[TOGETHER]
    cdef Py_ssize_t t = job.start, g
    cdef double y, noise, h
    cdef bint look, seen, regular = job.noise_step == 0 and job.gap_step == 0
    while t < job.stop:
        y, noise, h = job.y[t], job.noise[t * job.noise_step], job.gaps[t * job.gap_step]
        seen = y == y and noise < INFINITY
        look = regular and seen and t % CHECK == 1
        if look:
            for g in range(groups):
                before[g] = states[g].law
        if seen and h < INFINITY and first(&states.law.proper):
            for g in range(groups):
                predict(states + g, h, order)
                observe(states + g, y, noise, job.per_unit, order, True)
        else:
            for g in range(groups):
                begin_or_skip(states + g, y if seen else INFINITY, noise, h, job.per_unit, order)
        if kept != NULL:
            keep(kept + (t - job.start) * (4 * order - 1), &states.law, order)
        t += 1
        for g in range(groups if look else 0):
            look = look and settled(before + g, &states[g].law)
        if look:
            t = coast(job, states, kept, t, groups, order)


cdef inline void begin_or_skip(
    State* state, double y, double noise, double h, double per_unit, int order
) noexcept nogil:
    """A step from a flat law, or with no reading, which an infinite y stands for."""
    if h == INFINITY:
        flatten(&state.law, order)
    else:
        predict(state, h, order)
    if y < INFINITY and first(&state.law.xx):
        observe(state, y, noise, per_unit, order, False)
    elif y < INFINITY:
        observe_flat(state, y, noise, per_unit)


cdef void filter_task "filter_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef State states[TOGETHER]
    cdef Py_ssize_t g, groups = min(<Py_ssize_t>TOGETHER, job.groups - index * TOGETHER)
    for g in range(TOGETHER):
        states[g] = job.states[index * TOGETHER + min(g, groups - 1)]
    if groups == 1 and job.order == 1:
        forward(&job, states, NULL, 1, 1)
    elif groups == 1:
        forward(&job, states, NULL, 1, 2)
    elif job.order == 1:
        forward(&job, states, NULL, TOGETHER, 1)
    else:
        forward(&job, states, NULL, TOGETHER, 2)
    for g in range(groups):
        job.states[index * TOGETHER + g] = states[g]


cdef inline void look_back(Law* law, const Law* own, const Members* q) noexcept nogil:
    """Turns the next position's law given all readings into that of the one filtered as `own`."""
    cdef Members gain = own.xx / (own.xx + q[0] * own.proper)
    law.x = (own.x - gain * own.x) + gain * law.x
    law.xx = gain * q[0] + gain * gain * law.xx


cdef inline void look_back_2(Law* law, const Law* own, const Members* q, double h) noexcept nogil:
    cdef Members inverse = q[0]
    spread(&inverse, own, q, h)
    invert(&inverse)
    cdef Members kept = own.det * inverse, share = q[0] * inverse
    # The gain [[a, b], [c, d]] acts on the next state, run back in a straight line.
    cdef Members a = kept + share * (own.xx + 0.5 * h * own.xv)
    cdef Members b = share * h * (0.5 * own.xx + h / 3.0 * own.xv)
    cdef Members c = share * (own.xv + 0.5 * h * own.vv)
    cdef Members d = kept + share * h * (0.5 * own.xv + h / 3.0 * own.vv)
    cdef Members x = law.x - h * law.v - own.x, v = law.v - own.v
    cdef Members xv = law.xv - h * law.vv, vv = law.vv
    cdef Members xx = law.xx - h * (law.xv + xv)
    share = share * q[0] * (h * h / 12.0)
    kept = kept * q[0]
    law.x = own.x + a * x + b * v
    law.v = own.v + c * x + d * v
    law.xx = share * own.xx + h * h / 3.0 * kept + a * (a * xx + b * xv) + b * (a * xv + b * vv)
    law.xv = share * own.xv - 0.5 * h * kept + c * (a * xx + b * xv) + d * (a * xv + b * vv)
    law.vv = share * own.vv + kept + c * (c * xx + d * xv) + d * (c * xv + d * vv)


cdef void draw(Law* law, const double* normals, int order) noexcept nogil:
    """Replaces each member's law by a point drawn from it."""
    cdef Py_ssize_t k
    cdef double sd, slope, rest
    for k in range(WIDTH):
        sd = sqrt(max((<double*>&law.xx)[k], 0.0))
        (<double*>&law.x)[k] += sd * normals[k]
        if order == 2:
            slope = (<double*>&law.xv)[k] / sd if sd else 0.0
            rest = sqrt(max((<double*>&law.vv)[k] - slope * slope, 0.0))
            (<double*>&law.v)[k] += slope * normals[k] + rest * normals[WIDTH + k]
    fill(&law.xx, 0)
    law.xv = law.vv = law.xx


cdef inline void smooth_group(
    const Job* job, Py_ssize_t group, int order, bint draws
) noexcept nogil:
    cdef Py_ssize_t t, length = job.stop - job.start, fields = 4 * order - 1
    cdef Members* kept = job.kept + group * length * fields
    cdef double* means = job.out + group * WIDTH * length
    cdef double* variances = means + job.groups * WIDTH * length
    cdef State state = job.states[group]
    cdef Law law = job.later[group]
    cdef const Law* own
    cdef Members q
    cdef double h
    forward(job, &state, kept, 1, order)
    for t in range(length - 1, -1, -1):
        own = <const Law*>(kept + t * fields)
        h = INFINITY
        if job.start + t + 1 < job.size:
            h = job.gaps[(job.start + t + 1) * job.gap_step]
        q = state.rate * h
        if h == INFINITY:
            keep(<Members*>&law, own, order)
        elif h and order == 1:
            look_back(&law, own, &q)
        elif h:
            look_back_2(&law, own, &q, h)
        if draws:
            draw(&law, job.normals + (group * length + t) * order * WIDTH, order)
        scatter(&law.x, means + t, length)
        scatter(&law.xx, variances + t, length)
    job.later[group] = law


cdef void smoother_task "smoother_task"(void* data, Py_ssize_t group, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    if job.normals != NULL:
        smooth_group(&job, group, job.order, True)
    elif job.order == 1:
        smooth_group(&job, group, 1, False)
    else:
        smooth_group(&job, group, 2, False)


cdef Job job_of(series, double[:, :, ::1] state, Py_ssize_t start, Py_ssize_t stop) except *:
    cdef Job job
    cdef const double[::1] y, noise, gaps
    y, noise, gaps, job.order, job.per_unit = series
    job.y, job.noise, job.gaps = &y[0], &noise[0], &gaps[0]
    job.size, job.noise_step, job.gap_step = y.shape[0], noise.shape[0] > 1, gaps.shape[0] > 1
    job.states, job.groups = <State*>&state[0, 0, 0], state.shape[0]
    job.start, job.stop = start, stop
    return job


def begin(const double[:, ::1] rates, int order):
    """The state before the first position, for the motions' variances `rates`, (G, GROUP)."""
    state = np.zeros((rates.shape[0], sizeof(State) // sizeof(Members), WIDTH))
    cdef double[:, :, ::1] view = state
    cdef State* states = <State*>&view[0, 0, 0]
    for g in range(rates.shape[0]):
        flatten(&states[g].law, order)
        fill(&states[g].product, 1)
        states[g].rate = (<const Members*>&rates[g, 0])[0]
    return state


def advance(series, state, start, stop):
    """Moves `state` past some positions, in place.

    `series` is (y, noise, gaps, order, per_unit), with contiguous arrays. Innovations are
    multiplied by `per_unit` before they are squared.
    """
    cdef Job job = job_of(series, state, start, stop)
    cdef double cost = 2.0 * job.groups * job.order * (job.stop - job.start)
    run(filter_task_vectorised, &job, (job.groups + TOGETHER - 1) // TOGETHER, cost)


def totals(state):
    """For each member, Σ innovation² / variance and Σ ln variance so far."""
    return state[:, -3].ravel(), (np.log(state[:, -2]) + log(2) * state[:, -1]).ravel()


def smooth(series, state, start, stop, double[:, :, ::1] later, const double[:, :, :, ::1] normals):
    """X's means and variances given all readings, as (2, members, positions).

    `state` is the filter's before these positions. `later`, (G, 7, GROUP), carries the smoother
    from one call to that for the positions before. With `normals`, (G, positions, order, GROUP),
    each member draws a path, and the variances are 0.
    """
    cdef Job job = job_of(series, state, start, stop)
    found = np.empty((2, job.groups * WIDTH, stop - start))
    cdef double[:, :, ::1] out = found
    cdef double[::1] kept = np.empty(found[0].size * (4 * job.order - 1))
    job.out, job.kept, job.later = &out[0, 0, 0], <Members*>&kept[0], <Law*>&later[0, 0, 0]
    job.normals = NULL
    if normals is not None:
        job.normals = &normals[0, 0, 0, 0]
    run(smoother_task_vectorised, &job, job.groups, 1.5 * found.size * job.order)
    return found
