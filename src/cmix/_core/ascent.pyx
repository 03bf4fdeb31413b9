"""Newton's ascent from many starts at once, with one call of the function per round.

Each climber differences the function along its own frame, whose columns are one standard deviation
of the local normal approximation long. So neither the steps nor the tests depend on units.
"""

import numpy as np

from libc.math cimport INFINITY, copysign, fabs, hypot, isfinite, log, sqrt
from libc.string cimport memset

cdef enum:
    AXES = 4
    CLIMBING = 0
    ARRIVED = 1
    MERGED = 2

MAX_CONTINUOUS = AXES  # parameters; the lattices' multipliers are tabulated for as many

cdef double PROBE = 0.003  # the differencing step, in frame units
cdef double NEGLIGIBLE = 1e-11  # a gain that rounding hides

cdef struct Model:  # the quadratic model at a point
    double point[AXES]
    double frame[AXES][AXES]  # [direction][axis]
    double dual[AXES][AXES]  # the frame's inverse
    double slope[AXES]  # by direction, as is the step
    double step[AXES]
    double value, log_volume  # the latter of the frame
    bint settled  # the frame that was differenced had about the right size

cdef struct Climber:
    Model best, trial
    double stride[AXES]  # the last step from a best point, by axis
    double radius, boost, taken
    int state, detours


cdef void diagonalise(double[AXES][AXES] matrix, double[AXES][AXES] vectors, int d) noexcept:
    """Jacobi's rotations. The eigenvectors are rows."""
    cdef int _sweep, i, j, k
    cdef double ratio, t, c, s
    for i in range(d):
        for j in range(d):
            vectors[i][j] = i == j
    for _sweep in range(8):
        for i in range(d):
            for j in range(i):
                if fabs(matrix[i][j]) <= 1e-9 * sqrt(fabs(matrix[i][i] * matrix[j][j])):
                    continue
                ratio = (matrix[j][j] - matrix[i][i]) / (2 * matrix[i][j])
                t = copysign(1, ratio) / (fabs(ratio) + hypot(ratio, 1))
                c = 1 / hypot(t, 1)
                s = t * c
                for k in range(d):
                    rotate(&matrix[k][i], &matrix[k][j], c, s)
                for k in range(d):
                    rotate(&matrix[i][k], &matrix[j][k], c, s)
                    rotate(&vectors[i][k], &vectors[j][k], c, s)


cdef inline void rotate(double* x, double* y, double c, double s) noexcept:
    x[0], y[0] = c * x[0] - s * y[0], s * x[0] + c * y[0]


cdef double length(const double* vector, const double* widest, int d) noexcept:
    cdef double longest = 0
    cdef int a
    for a in range(d):
        longest = max(longest, fabs(vector[a]) / widest[a])
    return longest


cdef void write_stencil(const Model* at, double* out, Py_ssize_t stride, int d) noexcept:
    """The point, then ± each direction, then ± each sum of two directions."""
    cdef int a, i, j, k
    cdef double shift
    for a in range(d):
        out[a * stride] = at.point[a]
        k = 1
        for i in range(d):
            for j in range(i, -1, -1):
                shift = PROBE * (at.frame[i][a] + (at.frame[j][a] if j < i else 0))
                out[a * stride + k] = at.point[a] + shift
                out[a * stride + k + 1] = at.point[a] - shift
                k += 2


cdef bint fit_model(Model* model, const double* values, const double* widest, int d) noexcept:
    """Turns the frame to the curvature's axes and finds Newton's step. False at a cliff."""
    cdef double curvature[AXES][AXES]
    cdef double vectors[AXES][AXES]
    cdef double slope[AXES]
    cdef double bend, scale
    cdef int a, i, j, k = 1
    cdef Model old = model[0]
    cdef bint straddled = False
    for i in range(d):
        slope[i] = (values[k] - values[k + 1]) / (2 * PROBE)
        for j in range(i, -1, -1):
            bend = ((values[0] - values[k]) + (values[0] - values[k + 1])) / (PROBE * PROBE)
            if not fabs(bend) < 1e100:
                return False
            if j < i:
                bend = (bend - curvature[i][i] - curvature[j][j]) / 2
            curvature[i][j] = curvature[j][i] = bend
            k += 2
    diagonalise(curvature, vectors, d)
    memset(model.frame, 0, sizeof(model.frame))
    memset(model.dual, 0, sizeof(model.dual))
    model.settled = True
    for i in range(d):
        model.slope[i] = 0
        for j in range(d):
            model.slope[i] += vectors[i][j] * slope[j]
            for a in range(d):
                model.frame[i][a] += vectors[i][j] * old.frame[j][a]
                model.dual[i][a] += vectors[i][j] * old.dual[j][a]
        bend = curvature[i][i]
        scale = min(1 / sqrt(fabs(bend)), 1 / length(model.frame[i], widest, d))
        scale = min(max(scale, 1e-4), 1e3)
        model.settled &= 0.1 < scale < 10
        for a in range(d):
            model.frame[i][a] *= scale
            model.dual[i][a] /= scale
        model.slope[i] *= scale
        model.log_volume += log(scale)
        bend *= scale * scale
        model.step[i] = model.slope[i] / max(fabs(bend), 1e-12)
        if bend < -1e-3:  # leave a saddle even where it is level
            model.step[i] = copysign(max(fabs(model.step[i]), 1.0), model.step[i])
        straddled |= bend > 0 and scale < 3 * PROBE and fabs(model.step[i]) * scale < PROBE
    if straddled:  # any step might leave a spike that lies within the stencil, so look closer first
        memset(model.step, 0, sizeof(model.step))
    return True


cdef double propose(Climber* climber, Model start, const double* widest, int d) noexcept:
    """Puts the trial one bounded step from `start`, and returns the gain that it promises."""
    cdef double gain = 0, limit, step, longest = 0
    cdef int a, i
    climber.trial = start
    for i in range(d):
        limit = min(climber.radius, climber.boost / length(start.frame[i], widest, d))
        step = copysign(min(fabs(start.step[i]), limit), start.step[i])
        if fabs(step) * length(start.frame[i], widest, d) > 0.1:
            step = copysign(min(fabs(step) * climber.boost, limit), step)
        gain += max(step * start.slope[i], 0 if fabs(step) < 1 else 1e-4 * fabs(start.slope[i]))
        longest = max(longest, fabs(step))
        for a in range(d):
            climber.trial.point[a] += step * start.frame[i][a]
    if climber.detours == 0:
        climber.taken = longest
    return gain


cdef void accept(Climber* climber, const double* widest, int d, double enough) noexcept:
    """Moves to the trial. Steps that keep their length and heading, as to a boundary, double."""
    cdef double along = 0, before = 0, gain, step
    cdef int a, i
    climber.best, climber.detours = climber.trial, 0
    climber.radius *= 2.5
    for a in range(d):
        step = 0
        for i in range(d):
            step += climber.best.step[i] * climber.best.frame[i][a] / widest[a]
        along += step * climber.stride[a]
        before += climber.stride[a] * climber.stride[a]
        climber.stride[a] = step
    climber.boost = min(2 * climber.boost, 8.0) if along > 0.8 * before > 0 else 1
    gain = propose(climber, climber.best, widest, d)
    if not climber.best.settled:
        return
    step = 0
    for a in range(d):
        step = max(step, fabs(climber.trial.point[a] - climber.best.point[a]) / widest[a])
    if gain < enough and step * step < enough and climber.taken < min(climber.radius, 1.0):
        climber.best.point = climber.trial.point
        climber.best.value += gain / 2
        climber.state = ARRIVED
    elif gain < NEGLIGIBLE:
        climber.state = ARRIVED


cdef void advance(
    Climber* climber, const double* values, const double* widest, int d, double enough
) noexcept:
    cdef int a, i
    cdef bint smooth = fit_model(&climber.trial, values, widest, d)
    cdef bint same = True
    for a in range(d):
        same &= climber.trial.point[a] == climber.best.point[a]
    climber.trial.value = values[0]
    if same and not isfinite(values[0]):
        climber.best.value, climber.state = values[0], ARRIVED
    elif same or values[0] > climber.best.value:
        if smooth:
            accept(climber, widest, d, enough)
            return
        for i in range(d):  # difference again, clear of the cliff
            climber.trial.step[i] = 0
            climber.trial.log_volume -= log(16)
            for a in range(d):
                climber.trial.frame[i][a] /= 16
                climber.trial.dual[i][a] *= 16
        climber.best = climber.trial
    elif not climber.best.settled:  # its model may be wrong, as atop a spike: difference again
        climber.trial = climber.best
        climber.radius, climber.boost, climber.detours = climber.taken / 4, 1, 0
    elif smooth and climber.detours < 2 and climber.boost == 1:
        climber.detours += 1  # a step along a curved ridge falls off it, and the next returns
        propose(climber, climber.trial, widest, d)
    else:
        climber.radius, climber.boost, climber.detours = climber.taken / 4, 1, 0
        if propose(climber, climber.best, widest, d) < max(NEGLIGIBLE, 1e-4 * enough):
            climber.state = ARRIVED


cdef double distance(const Model* model, const double* point, int d) noexcept:
    """In the model's standard deviations."""
    cdef double total = 0, along
    cdef int a, i
    for i in range(d):
        along = 0
        for a in range(d):
            along += model.dual[i][a] * (point[a] - model.point[a])
        total += along * along
    return sqrt(total) if model.settled else INFINITY


cdef void merge(Climber* climbers, Py_ssize_t own, Py_ssize_t group, int d) noexcept:
    """Stops a climber that has come upon a higher one of its group, or is about to."""
    cdef Model* mine = &climbers[own].best
    cdef Model* other
    cdef double gap
    cdef Py_ssize_t k
    for k in range(own - own % group, own - own % group + group):
        other = &climbers[k].best
        if k != own and climbers[k].state != MERGED and other.value >= mine.value:
            gap = distance(other, mine.point, d)
            if max(gap, distance(mine, other.point, d)) < 0.5 or (
                mine.settled and distance(other, climbers[own].trial.point, d) < gap / 8
            ):
                climbers[own].state = MERGED
                return


def climb(
    evaluate,
    const double[:, ::1] starts,
    const double[::1] widest,
    Py_ssize_t group,
    double enough,
    int rounds,
):
    """Climbs until a step promises to gain less than `enough`, or for `rounds` rounds.

    `evaluate(points, owners)` gives the function at points of shape (d, K), which belong in equal
    runs to the starts numbered `owners`. Each `group` starts in a row share one function. No frame
    reaches beyond `widest` along an axis; it holds d limits, or d for each start. Returns the
    points (d, S), their values (−inf for one that met another), their frames (S, direction, axis)
    with their log volumes, and whether each came to rest.
    """
    cdef int d = starts.shape[0], size = 1 + d * (d + 1), a, i, _round
    cdef Py_ssize_t count = starts.shape[1], active = count, k, s
    cdef Py_ssize_t stride = d if widest.shape[0] > d else 0
    cdef double first
    cdef unsigned char[::1] memory = np.zeros(count * sizeof(Climber), np.uint8)
    cdef Climber* climbers = <Climber*>&memory[0]
    cdef double[:, ::1] points
    cdef const double[::1] values
    owners_array = np.arange(count, dtype=np.intp)
    cdef Py_ssize_t[::1] owners = owners_array
    for s in range(count):
        for a in range(d):
            first = min(widest[s * stride + a], 0.25)
            climbers[s].best.point[a] = starts[a, s]
            climbers[s].best.frame[a][a] = first
            climbers[s].best.dual[a][a] = 1 / first
            climbers[s].best.log_volume += log(first)
        climbers[s].best.value, climbers[s].radius, climbers[s].boost = -INFINITY, INFINITY, 1
        climbers[s].trial = climbers[s].best
    for _round in range(rounds):
        points = stencils = np.empty((d, active * size))
        for k in range(active):
            write_stencil(&climbers[owners[k]].trial, &points[0, k * size], active * size, d)
        values = evaluate(stencils, owners_array[:active])
        if values.shape[0] != active * size:
            raise ValueError("evaluate must return one value for each point")
        for k in range(active):
            s = owners[k]
            advance(&climbers[s], &values[k * size], &widest[s * stride], d, enough)
        active = 0
        for s in range(count):
            if climbers[s].state != MERGED:
                merge(climbers, s, group, d)
            if climbers[s].state == CLIMBING:
                owners[active] = s
                active += 1
        if active == 0:
            break

    found = (
        np.empty((d, count)),
        np.empty(count),
        np.empty((count, d, d)),
        np.empty(count),
        np.empty(count, bool),
    )
    points = found[0]
    cdef double[::1] heights = found[1], log_volumes = found[3]
    cdef double[:, :, ::1] frames = found[2]
    cdef unsigned char[::1] rested = found[4]
    for s in range(count):
        heights[s] = -INFINITY if climbers[s].state == MERGED else climbers[s].best.value
        log_volumes[s] = climbers[s].best.log_volume
        rested[s] = climbers[s].state != CLIMBING
        for a in range(d):
            points[a, s] = climbers[s].best.point[a]
            for i in range(d):
                frames[s, i, a] = climbers[s].best.frame[i][a]
    return found
