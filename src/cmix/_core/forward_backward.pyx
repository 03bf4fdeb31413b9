"""The forward and backward recursions of hidden Markov chains, for many members at once.

Members come in G groups of `GROUP`. At position t, `matrices[codes[t], i, j, k]` is member k's
probability of moving from state i to j, times that of the reading there.
A forward state is `(G, S + 1, GROUP)`: the joint probabilities of the readings so
far and each of S states, over 2 to the power of the last entry.
"""

import numpy as np

from libc.stdint cimport uint16_t

from cmix._core.members cimport WIDTH, Members, dot, invert, rescale, scatter
from cmix._core.parallel cimport run
from cmix._core.vector_math cimport vector_exp

cdef extern from *:
    "CMIX_VECTORISE(forward_task) CMIX_VECTORISE(smooth_task) CMIX_VECTORISE(build_task)"
    void build_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void forward_task_vectorised(void*, Py_ssize_t, int) noexcept nogil
    void smooth_task_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef enum:
    STATES = 64
    STRIP = 32  # rows whose matrices are built at a time

GROUP = WIDTH

cdef struct Job:
    const Members* matrices
    const uint16_t* codes
    const double* uniforms
    const Members* weights
    Members* forward
    Members* backward
    Members* kept
    double* out
    Py_ssize_t groups, states, length

cdef struct Table:
    const double* logs
    const double* leaves
    const Py_ssize_t* which
    double* matrices
    double* log_scales
    Py_ssize_t states, members, rows, moves


cdef void build_task "build_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef Table job = (<Table*>data)[0]
    cdef Py_ssize_t first = index * STRIP, length = min(<Py_ssize_t>STRIP, job.rows - first)
    cdef Py_ssize_t size = job.states, k, i, j, d
    cdef double chances[STRIP]
    cdef double leave, share = 1.0 / (size - 1)
    cdef const double* logs
    cdef double* tops
    cdef double* out
    for k in range(job.members):
        tops = job.log_scales + k * job.rows + first
        for d in range(length):
            tops[d] = -1e300
        for j in range(size):
            logs = job.logs + (j * job.members + k) * job.rows + first
            for d in range(length):
                tops[d] = max(tops[d], logs[d])
        for j in range(size):
            logs = job.logs + (j * job.members + k) * job.rows + first
            for d in range(length):
                chances[d] = vector_exp(logs[d] - tops[d])
            for d in range(length):
                leave = job.leaves[k * job.moves + job.which[first + d]]
                out = job.matrices + ((first + d) * size * size + j) * job.members + k
                for i in range(size):
                    out[i * size * job.members] = chances[d] * leave * share
                out[j * size * job.members] = chances[d] * (1 - leave)


def build(const double[:, :, ::1] logs, const double[:, ::1] leaves, const Py_ssize_t[::1] which):
    """The matrices of D rows, (D, S, S, K), and the log of what each was divided by, (K, D).

    `logs`, (S, K, D), are the rows' log-likelihoods in each state. At row d, member k leaves its
    state with probability `leaves[k, which[d]]`, for any other alike.
    """
    cdef Table job
    job.states, job.members, job.rows = logs.shape[0], logs.shape[1], logs.shape[2]
    matrices = np.empty((job.rows, job.states, job.states, job.members))
    log_scales = np.empty((job.members, job.rows))
    cdef double[::1] entries = matrices.reshape(-1), scales = log_scales.reshape(-1)
    job.logs, job.leaves, job.which = &logs[0, 0, 0], &leaves[0, 0], &which[0]
    job.matrices, job.log_scales, job.moves = &entries[0], &scales[0], leaves.shape[1]
    run(build_task_vectorised, &job, (job.rows + STRIP - 1) // STRIP, matrices.size)
    return matrices, log_scales


cdef inline void step(
    const Job* job, Members* state, Members* tally, Py_ssize_t group, Py_ssize_t t,
    Py_ssize_t size, bint backward,
) noexcept nogil:
    """Multiplies by position t's matrix from the right, or if `backward` from the left."""
    cdef Members old[STATES]
    cdef Members total = state[0], scale = state[0], entry
    cdef const Members* matrix = job.matrices + job.codes[t] * size * size * job.groups + group
    cdef Py_ssize_t i, j, along = job.groups * (1 if backward else size)
    cdef Py_ssize_t across = job.groups * (size if backward else 1)
    old[0] = state[0]
    for i in range(1, size):
        old[i] = state[i]
        total = total + state[i]
    rescale(&total, &scale, tally)
    for j in range(size):
        entry = old[0] * matrix[j * across]
        for i in range(1, size):
            entry = entry + old[i] * matrix[i * along + j * across]
        state[j] = entry * scale


cdef inline void forward_two(const Job* job, Py_ssize_t first, Py_ssize_t second) noexcept nogil:
    """For two states. Two groups run together, so that neither waits for its own last step."""
    cdef Members one[3]
    cdef Members other[3]
    cdef Py_ssize_t t, i
    for i in range(3):
        one[i] = job.forward[3 * first + i]
        other[i] = job.forward[3 * second + i]
    for t in range(job.length):
        step(job, one, one + 2, first, t, 2, False)
        step(job, other, other + 2, second, t, 2, False)
    for i in range(3):
        job.forward[3 * first + i] = one[i]
        job.forward[3 * second + i] = other[i]


cdef void forward_task "forward_task"(void* data, Py_ssize_t index, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    cdef Py_ssize_t t, group, size = job.states, last = min(2 * index + 1, job.groups - 1)
    cdef Members* state
    if size == 2:
        forward_two(&job, 2 * index, last)
        return
    for group in range(2 * index, last + 1):
        state = job.forward + group * (size + 1)
        for t in range(job.length):
            step(&job, state, state + size, group, t, size, False)


cdef void choose(double* chances, Py_ssize_t size, const double* uniforms) noexcept nogil:
    """Replaces each member's probabilities by 1 at a state drawn from them, and 0 elsewhere."""
    cdef Py_ssize_t k, i, chosen
    cdef double left
    for k in range(WIDTH):
        left, chosen = uniforms[k], 0
        for i in range(size):
            if chances[i * WIDTH + k] > 0 and left >= 0:
                chosen = i
            left -= chances[i * WIDTH + k]
        for i in range(size):
            chances[i * WIDTH + k] = i == chosen


cdef inline void copy(Members* out, const Members* state, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        out[i] = state[i]


cdef inline void combine(
    Members* chances, const Members* forward, const Members* backward, Py_ssize_t size
) noexcept nogil:
    cdef Members total = forward[0] * backward[0]
    cdef Py_ssize_t i
    for i in range(1, size):
        total = total + forward[i] * backward[i]
    invert(&total)
    for i in range(size):
        chances[i] = forward[i] * backward[i] * total


cdef inline void write(
    const Job* job, const Members* chances, Py_ssize_t group, Py_ssize_t t, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t i, stride = job.length * size
    for i in range(size):
        if job.weights != NULL:
            job.out[group * stride + t * size + i] = dot(chances + i, job.weights + group)
        else:
            scatter(chances + i, job.out + group * WIDTH * stride + t * size + i, stride)


cdef inline void smooth_group(const Job* job, Py_ssize_t group, Py_ssize_t size) noexcept nogil:
    """The two recursions run towards each other at once, so that neither waits for itself."""
    cdef Members forward[STATES]
    cdef Members backward[STATES]
    cdef Members chances[STATES]
    cdef Members tally = job.forward[0]
    cdef Members* kept = job.kept + group * job.length * size
    cdef Py_ssize_t t, u
    copy(forward, job.forward + group * (size + 1), size)
    copy(backward, job.backward + group * size, size)
    for t in range(job.length):
        u = job.length - 1 - t
        step(job, forward, &tally, group, t, size, False)
        if t <= u:
            copy(kept + t * size, forward, size)
            copy(kept + u * size, backward, size)
        if t >= u:
            combine(chances, forward, kept + t * size, size)
            write(job, chances, group, t, size)
        if t > u:
            combine(chances, kept + u * size, backward, size)
            write(job, chances, group, u, size)
        step(job, backward, &tally, group, u, size, True)
    copy(job.backward + group * size, backward, size)


cdef void draw_group(const Job* job, Py_ssize_t group, Py_ssize_t size) noexcept nogil:
    cdef Members state[STATES]
    cdef Members tally = job.forward[0]
    cdef Members* kept = job.kept + group * job.length * size
    cdef Members* backward = job.backward + group * size
    cdef Py_ssize_t t
    copy(state, job.forward + group * (size + 1), size)
    for t in range(job.length):
        step(job, state, &tally, group, t, size, False)
        copy(kept + t * size, state, size)
    for t in range(job.length - 1, -1, -1):
        combine(backward, kept + t * size, backward, size)
        choose(<double*>backward, size, job.uniforms + (group * job.length + t) * WIDTH)
        write(job, backward, group, t, size)
        step(job, backward, &tally, group, t, size, True)


cdef void smooth_task "smooth_task"(void* data, Py_ssize_t group, int _thread) noexcept nogil:
    cdef Job job = (<Job*>data)[0]
    if job.uniforms != NULL:
        draw_group(&job, group, job.states)
    elif job.states == 2:
        smooth_group(&job, group, 2)
    else:
        smooth_group(&job, group, job.states)


cdef Job job_of(
    const double[:, :, :, ::1] matrices, const uint16_t[::1] codes, double[:, :, ::1] state
) except *:
    cdef Job job
    job.groups, job.states = state.shape[0], matrices.shape[1]
    if job.states > STATES:
        raise ValueError(f"a chain may have at most {STATES} states")
    job.matrices, job.codes = <const Members*>&matrices[0, 0, 0, 0], &codes[0]
    job.forward, job.length = <Members*>&state[0, 0, 0], codes.shape[0]
    return job


def advance(matrices, codes, state):
    """Moves a forward `state` past these positions, in place."""
    cdef Job job = job_of(matrices, codes, state)
    cdef double cost = 0.4 * job.groups * job.length * job.states * job.states
    run(forward_task_vectorised, &job, (job.groups + 1) // 2, cost)


def smooth(
    matrices, codes, state, double[:, :, ::1] backward, const double[:, :, ::1] uniforms,
    const double[::1] weights,
):
    """Each member's probabilities of the states given all readings, as (members, positions, S).

    `state` is the forward state before these positions. `backward`, (G, S, GROUP), is in proportion
    to the probability of the readings after them, and is moved to before them. With `uniforms`,
    (G, positions, GROUP), each member draws a path, which gets probability 1. With `weights`,
    the first axis holds each group's weighted sum.
    """
    cdef Job job = job_of(matrices, codes, state)
    found = np.empty((job.groups * (WIDTH if weights is None else 1), job.length, job.states))
    cdef double[:, :, ::1] out = found
    cdef double[:, :, ::1] kept = np.empty((job.groups, job.length, job.states * WIDTH))
    job.out, job.kept = &out[0, 0, 0], <Members*>&kept[0, 0, 0]
    job.backward = <Members*>&backward[0, 0, 0]
    job.uniforms, job.weights = NULL, NULL
    if weights is not None:
        job.weights = <const Members*>&weights[0]
    if uniforms is not None:
        job.uniforms = &uniforms[0, 0, 0]
    run(smooth_task_vectorised, &job, job.groups, 2.0 * job.groups * job.length * job.states ** 2)
    return found
