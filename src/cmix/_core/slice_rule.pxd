"""One slice's trapezoid rule over the logarithm of a source's dispersion, and what is asked of it.

Each node is a line, along which a pair has integrated out the source's location. The first lines
span every dispersion at which the readings can have a mode. The step is then halved wherever there
is mass, or a summit that could hide some, until the rule agrees with its own half.
"""

from libc.math cimport INFINITY, NAN, asinh, ceil, exp, fabs, log, sqrt

from cmix._core.vector_math cimport vector_exp, vector_log

cdef enum:
    LANES = 8  # arrays are padded to a multiple of this
    MOST_LINES = 1024
    ROOM = MOST_LINES + LANES
    MOST_ROOT_STEPS = 80

cdef enum:  # as `cmix._mixture.conjugate` numbers them
    EVIDENCE, MEAN, STD, CDF, SF, QUANTILE, PMF, MAXIMUM

cdef enum:
    CLEAN, LOCATION, DISPERSION

cdef struct Column:
    const char* data
    Py_ssize_t across, along  # strides between slices, and between rows

cdef struct Rows:
    Column y, size, log_size, extra  # the last holds counts, or a question's arguments
    Py_ssize_t length

cdef struct LinkTable:
    # A log density, at links that are centre + spread·sinh(first + k·step). It holds from `low` to
    # `high`, and beyond those it is less than there.
    double centre, spread, first, step, low, high, mode
    double logs[1]

cdef struct Job:
    Rows fitted, asked
    const double* priors  # three numbers for each slice
    double location, dispersion  # NaN unless known
    const LinkTable* location_prior  # NULL for the default
    const LinkTable* dispersion_prior
    double tol
    int question, subject
    double* out
    double* errors
    double* members  # NULL, or for each slice room for `most_members` of four numbers
    Py_ssize_t most_members
    char* scratch
    Py_ssize_t scratch_size

cdef struct Rule:
    # Lines keep their slots. Those from `fresh` on are the last to have been added.
    Py_ssize_t count, fresh, live
    double step, low, high, depth, log_total, top, top_place
    const LinkTable* prior
    double log_unit  # of the dispersion
    bint known, own_prior  # with the second, a pair leaves out its default prior
    double lever_down, lever_up  # powers of the dispersion by which results may grow in its tails
    double t[ROOM]  # evenly spaced; ln dispersion follows it from `low` to `high`, then speeds up
    double place[ROOM]  # ln dispersion
    double dispersion[ROOM]
    double height[ROOM]  # ln of the posterior's density in t; a pair adds its part
    double peak[ROOM]  # the log-likelihood at `centre`
    double centre[ROOM]
    # The live lines, in rising order.
    Py_ssize_t slot[ROOM]
    bint matters[ROOM]
    double fine[ROOM]
    double coarse[ROOM]
    double rim[ROOM]  # the weights of those at which the rule is cut off

cdef struct Weights:
    const double* fine
    const double* coarse
    const double* rim
    Py_ssize_t size

cdef struct Moments:
    double mean, sd, error, rim

cdef struct Root:
    double at, low, high, reach


cdef inline Column column_of(const double[:, :] array) noexcept:
    return Column(
        <const char*>&array[0, 0],
        array.strides[0] if array.shape[0] > 1 else 0,
        array.strides[1] if array.shape[1] > 1 else 0,
    )


cdef inline const LinkTable* table_of(const double[::1] table) noexcept:
    if table is None:
        return NULL
    return <const LinkTable*>&table[0]


cdef inline int describe(Job* job, task) except -1:
    """Fills a job from a `cmix._mixture.conjugate.Task`, which must outlive it."""
    cdef const double[:, ::1] priors = task.priors
    cdef double[:, ::1] out = task.out
    cdef double[::1] errors = task.errors
    cdef double[:, :, ::1] members = task.members
    cdef Rows* rows
    for side, columns in enumerate((task.fitted, task.asked)):
        rows = &job.asked if side else &job.fitted
        rows.y, rows.size = column_of(columns[0]), column_of(columns[1])
        rows.log_size, rows.extra = column_of(columns[2]), column_of(columns[3])
    job.fitted.length, job.asked.length = task.fitted[3].shape[1], out.shape[1]
    job.priors, job.out, job.errors = &priors[0, 0], &out[0, 0], &errors[0]
    job.location, job.dispersion, job.tol = task.known[0], task.known[1], task.tol
    job.location_prior, job.dispersion_prior = table_of(task.tables[0]), table_of(task.tables[1])
    job.members = NULL
    if members is not None:
        job.members, job.most_members = &members[0, 0, 0], members.shape[1]
    job.question, job.subject = task.question, task.subject
    return 0


cdef inline double entry(Column column, Py_ssize_t index, Py_ssize_t row) noexcept nogil:
    return (<const double*>(column.data + index * column.across + row * column.along))[0]


cdef inline bint repeats(const Job* job, Py_ssize_t index, Py_ssize_t row) noexcept nogil:
    """Whether a row that is asked about is the one before it again, as padding is."""
    return (
        row > 0
        and entry(job.asked.y, index, row) == entry(job.asked.y, index, row - 1)
        and entry(job.asked.size, index, row) == entry(job.asked.size, index, row - 1)
        and entry(job.asked.extra, index, row) == entry(job.asked.extra, index, row - 1)
    )


cdef inline bint export(
    const Job* job, Py_ssize_t index, Py_ssize_t* n, double weight, double first, double dispersion,
    double spread
) noexcept nogil:
    """Writes a slice's next member, and a weight of 0 after it. False if there is no room."""
    if not weight > 1e-100:
        return True
    if n[0] + 2 > job.most_members:
        return False
    cdef double* at = job.members + 4 * (index * job.most_members + n[0])
    at[0], at[1], at[2], at[3], at[4] = weight, first, dispersion, spread, 0
    n[0] += 1
    return True


cdef inline Py_ssize_t padded(Py_ssize_t n) noexcept nogil:
    return (n + LANES - 1) & -LANES


cdef inline double worse(double error, double other) noexcept nogil:
    """The greater of two errors, where NaN is infinite."""
    return max(error, other) if other == other else INFINITY


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef double[LANES] sums
    cdef Py_ssize_t block, k
    for k in range(LANES):
        sums[k] = 0
    for block in range(n // LANES):
        for k in range(LANES):
            sums[k] += a[block * LANES + k] * b[block * LANES + k]
    return ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]))


cdef inline double error_from(double gap) noexcept nogil:
    """A rule's error, given its gap from its own half. Halving about squares the error."""
    return gap * min(1.0, 3 * sqrt(gap))


cdef inline double look_up(const LinkTable* table, double link) noexcept nogil:
    link = min(max(link, table.low), table.high) if link == link else table.low
    cdef double s = (asinh((link - table.centre) / table.spread) - table.first) / table.step
    cdef Py_ssize_t k = max(<Py_ssize_t>s, 1)
    cdef const double* at = &table.logs[0] + (k - 1)
    cdef double second = (at[0] + at[2]) / 2 - at[1]
    cdef double third = (at[3] - at[0]) / 6 + (at[1] - at[2]) / 2
    s -= k
    return at[1] + s * (at[2] - at[1] - second - third + s * (second + s * third))


cdef inline bint is_beyond(const LinkTable* table, double link) noexcept nogil:
    return table != NULL and not table.low <= link <= table.high


cdef inline void place_fresh(Rule* rule) noexcept nogil:
    cdef Py_ssize_t k, end = rule.fresh + padded(rule.count - rule.fresh)
    cdef double below, above, low = rule.low, span = vector_exp(rule.low - rule.high)
    for k in range(rule.count, end):
        rule.t[k] = rule.t[rule.fresh]
    for k in range(rule.fresh, end):
        below = vector_exp(low - rule.t[k])
        above = span / below
        rule.place[k], rule.height[k] = rule.t[k] - below + above, 1 + below + above
    for k in range(rule.fresh, end):
        rule.dispersion[k] = vector_exp(rule.place[k])
    for k in range(rule.fresh, end):
        rule.height[k] = vector_log(rule.height[k])
    for k in range(rule.fresh, rule.count if rule.prior else 0):
        rule.height[k] += look_up(rule.prior, rule.place[k] + rule.log_unit)


cdef inline void begin(
    Rule* rule, const Job* job, double low, double high, double step, double unit
) noexcept nogil:
    """The first lines. Beyond `low` and `high`, the default prior's posterior must only fall."""
    cdef Py_ssize_t k
    rule.prior, rule.log_unit = job.dispersion_prior, log(unit)
    rule.known = job.dispersion == job.dispersion
    rule.own_prior = rule.known or rule.prior != NULL
    rule.depth, rule.top, rule.top_place, rule.fresh = 6 - log(job.tol), -INFINITY, 0, 0
    if rule.known:
        rule.count = rule.live = 1
        for k in range(LANES):
            rule.dispersion[k], rule.place[k], rule.height[k] = job.dispersion / unit, 0, 0
            rule.slot[k], rule.rim[k] = 0, 0
            rule.fine[k] = rule.coarse[k] = rule.matters[k] = k == 0
        return
    if rule.prior:
        low = max(min(low, rule.prior.mode - rule.log_unit - 1), low - 40)
        high = min(max(high, rule.prior.mode - rule.log_unit + 1), high + 20)
    rule.count = rule.live = <Py_ssize_t>ceil((high - low + 6) / step) + 1
    rule.low, rule.high, rule.step = low, low - 6 + (rule.count - 1) * step, step
    for k in range(rule.count):
        rule.t[k], rule.slot[k] = low - 3 + k * step, k
    place_fresh(rule)


cdef inline void find_top(Rule* rule) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(rule.fresh, rule.count):
        if rule.height[k] > rule.top:
            rule.top, rule.top_place = rule.height[k], rule.place[k]


cdef inline double clearance(const Rule* rule, Py_ssize_t slot) noexcept nogil:
    """By how many nats a line is too high to be ignored."""
    cdef double away = rule.place[slot] - rule.top_place
    away = max(away * rule.lever_up, -away * rule.lever_down)
    return rule.height[slot] + away - rule.top + rule.depth


cdef inline bint adjacent(const Rule* rule, Py_ssize_t k) noexcept nogil:
    """Whether the live lines k and k + 1 are one step apart."""
    if k < 0 or k + 1 >= rule.live:
        return False
    return rule.t[rule.slot[k + 1]] - rule.t[rule.slot[k]] < 1.5 * rule.step


cdef inline double weigh(Rule* rule) noexcept nogil:
    """Once the fresh lines have their heights: finds the weights, and the evidence's error."""
    cdef double[ROOM] bends
    cdef Py_ssize_t k, n = rule.live, size = padded(n)
    cdef double total = 0, half = 0, rim = 0, here, left, right, hidden
    cdef bint inside
    find_top(rule)
    if rule.known:
        rule.log_total = rule.top
        return 0 if rule.top > -INFINITY else INFINITY
    for k in range(n):
        here, hidden, bends[k] = rule.height[rule.slot[k]], 0, 1e-3
        inside = adjacent(rule, k - 1) and adjacent(rule, k)
        if inside:
            left = here - rule.height[rule.slot[k - 1]]
            right = here - rule.height[rule.slot[k + 1]]
            if left >= 0 and right >= 0:  # a summit, which may be higher between the lines
                bends[k], hidden = left + right + 1e-3, (left + right) / 2
        rule.matters[k] = clearance(rule, rule.slot[k]) + hidden > 0
        rule.rim[k] = not (inside and rule.matters[k])
        if is_beyond(rule.prior, rule.place[rule.slot[k]] + rule.log_unit):
            rule.rim[k] = 1
        rule.fine[k] = here - rule.top
        if bends[k] > 0.5 and rule.matters[k]:  # how a normal law of this curvature would alias
            rim += 2 * vector_exp(min(rule.fine[k] + hidden, 0.0) - 19.7 / bends[k])
    for k in range(n, size):
        rule.fine[k], rule.coarse[k], rule.rim[k], rule.slot[k] = -INFINITY, 0, 0, rule.slot[0]
    if rule.fresh == 0:
        return INFINITY
    for k in range(size):
        rule.fine[k] = vector_exp(rule.fine[k])
    for k in range(n):
        rule.coarse[k] = rule.fine[k] if rule.slot[k] < rule.fresh else 0
        total, half = total + rule.fine[k], half + rule.coarse[k]
    left, right = 1 / total, 1 / half
    for k in range(size):
        rule.fine[k], rule.coarse[k] = rule.fine[k] * left, rule.coarse[k] * right
    rim = 10 * rim + dot(rule.rim, rule.fine, size)
    for k in range(size):
        rule.rim[k] *= rule.fine[k]
    rule.log_total = rule.top + log(total * rule.step)
    return worse(rim, error_from(fabs(2 * half / total - 1)))


cdef inline bint halve(Rule* rule) noexcept nogil:
    """Adds lines beside those that matter, and drops the rest. False if that cannot be done."""
    cdef Py_ssize_t[ROOM] slots
    cdef Py_ssize_t k, n = 0, count = rule.count
    cdef bint joined = False
    if rule.known or rule.step < 1e-5:
        return False
    for k in range(rule.live - 1):
        if not ((rule.matters[k] or rule.matters[k + 1]) and adjacent(rule, k)):
            joined = False
            continue
        if count == MOST_LINES:
            return False
        if not joined:
            slots[n] = rule.slot[k]
            n += 1
        rule.t[count] = rule.t[rule.slot[k]] + rule.step / 2
        slots[n], slots[n + 1] = count, rule.slot[k + 1]
        n, count, joined = n + 2, count + 1, True
    for k in range(n):
        rule.slot[k] = slots[k]
    rule.fresh, rule.count, rule.live, rule.step = rule.count, count, n, rule.step / 2
    place_fresh(rule)
    return n > 0


cdef inline Weights weights_of(const Rule* rule) noexcept nogil:
    return Weights(&rule.fine[0], &rule.coarse[0], &rule.rim[0], padded(rule.live))


cdef inline Moments moments(Weights w, const double* means, double* variances) noexcept nogil:
    """Those of a mixture, with errors in its standard deviation. It overwrites `variances`."""
    cdef double mean = dot(w.fine, means, w.size), variance, gap, sd
    cdef Py_ssize_t k
    for k in range(w.size):
        variances[k] += (means[k] - mean) * (means[k] - mean)
    variance = dot(w.fine, variances, w.size)
    sd = sqrt(variance)
    gap = fabs(dot(w.coarse, variances, w.size) - variance) / (2 * variance)
    gap = worse(fabs(dot(w.coarse, means, w.size) - mean) / sd, gap)
    return Moments(mean, sd, error_from(gap), dot(w.rim, variances, w.size) / variance)


cdef inline double report(const Job* job, Moments found, bint read, double* out) noexcept nogil:
    """Writes a mean or a standard deviation, and returns its error.

    A parameter may have no variance, and nor may an X that is not `read`.
    """
    out[0] = found.mean if job.question == MEAN else found.sd
    if read:
        return worse(found.error, found.rim)
    return 0 if found.rim > job.tol else found.error


cdef inline void report_evidence(const Rule* rule, double* out) noexcept nogil:
    """The likeliest member's two parameters, and ln of the evidence over its likelihood."""
    cdef Py_ssize_t k, best = -1
    for k in range(rule.live):
        if rule.matters[k] and (best < 0 or rule.peak[rule.slot[k]] > rule.peak[best]):
            best = rule.slot[k]
    out[0], out[1] = rule.centre[best], rule.dispersion[best]
    out[2] = rule.log_total - rule.peak[best]


cdef inline Root root_near(double at, double reach) noexcept nogil:
    return Root(at, -INFINITY, INFINITY, reach)


cdef inline bint advance(
    Root* root, double level, double cdf, double density, double slope, double tol
) noexcept nogil:
    """A step of Halley's method towards a quantile, within a bracket. True if it is the last."""
    cdef double miss = cdf - level, step = -miss / density
    if miss < 0:
        root.low = root.at
    else:
        root.high = root.at
    step /= 1 + min(max(0.5 * step * slope / density, -0.6), 1.0)
    if fabs(step) <= root.reach and root.low <= root.at + step <= root.high:
        root.at += step
        return fabs(miss) <= min(10 * tol, 0.03 * min(level, 1 - level))
    if root.high - root.low < INFINITY:
        root.at = (root.low + root.high) / 2
    else:
        root.at += root.reach if miss < 0 else -root.reach
        root.reach *= 2
    return False


cdef inline double rough_probit(double level) noexcept nogil:
    """The normal quantile to about 0.003 (Abramowitz and Stegun, 26.2.22)."""
    cdef double t = sqrt(-2 * log(min(level, 1 - level)))
    t -= (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t))
    return t if level > 0.5 else -t


cdef inline double padded_entry(const double* w, Py_ssize_t n, Py_ssize_t k) noexcept nogil:
    return w[k] if 0 <= k < n else 0


cdef inline double roughness(const double* w, Py_ssize_t n) noexcept nogil:
    """The most by which `mass_below` errs, from third differences."""
    cdef double most = 0
    cdef Py_ssize_t k
    for k in range(n - 3):
        most = max(most, fabs(w[k + 3] - w[k] - 3 * (w[k + 2] - w[k + 1])))
    return most / 50


cdef inline double mass_below(
    const double* w, Py_ssize_t n, double at, double* density
) noexcept nogil:
    """The integral, up to the index `at`, of cubics through a trapezoid rule's weights."""
    at = min(max(at, -2.0), n + 1.0)
    cdef Py_ssize_t k, cell = <Py_ssize_t>(at + 2) - 2
    cdef double s = at - cell, before = padded_entry(w, n, cell - 1)
    cdef double here = padded_entry(w, n, cell), after = padded_entry(w, n, cell + 1)
    cdef double second = (before + after) / 2 - here
    cdef double third = (padded_entry(w, n, cell + 2) - before) / 6 + (here - after) / 2
    cdef double first = after - here - second - third, total = here / 2 - (after - before) / 24
    for k in range(min(cell, n)):
        total += w[k]
    density[0] = here + s * (first + s * (second + s * third))
    return total + s * (here + s * (first / 2 + s * (second / 3 + s * third / 4)))


cdef inline double place_at(const Rule* rule, double t) noexcept nogil:
    return t - exp(rule.low - t) + exp(t - rule.high)


cdef inline double index_of(const Rule* rule, double place) noexcept nogil:
    """Where a place lies among the live lines, as a fractional index."""
    cdef Py_ssize_t k = 0, _
    cdef double low, width = rule.step
    while k + 1 < rule.live and rule.place[rule.slot[k + 1]] <= place:
        k += 1
    low = rule.t[rule.slot[k]]
    for _ in range(30):
        width /= 2
        low += width * (place_at(rule, low + width) <= place)
    return k + (low - rule.t[rule.slot[k]]) / rule.step


cdef inline double answer_dispersion(
    const Job* job, const Rule* rule, Py_ssize_t index, double unit
) noexcept nogil:
    """Writes the dispersion's moment, cdf or quantiles, and returns their error."""
    cdef double[ROOM] values, zeros
    cdef double* out = job.out + index * job.asked.length
    cdef double level, cdf, t, density = NAN, error = roughness(rule.fine, rule.live)
    cdef Py_ssize_t k, row, _
    cdef Root root
    if job.question == CDF:
        for row in range(job.asked.length):
            t = index_of(rule, log(max(entry(job.asked.extra, index, row) / unit, 1e-300)))
            out[row] = min(max(mass_below(rule.fine, rule.live, t, &density), 0.0), 1.0)
        return error
    if job.question != QUANTILE:
        for k in range(padded(rule.live)):
            values[k], zeros[k] = rule.dispersion[rule.slot[k]], 0
        error = report(job, moments(weights_of(rule), values, zeros), False, out)
        out[0] *= unit
        return error
    for row in range(job.asked.length if error <= job.tol else 0):
        level, root = entry(job.asked.extra, index, row), root_near(rule.live / 2.0, 4)
        for _ in range(MOST_ROOT_STEPS):
            cdf = mass_below(rule.fine, rule.live, root.at, &density)
            if advance(&root, level, cdf, density, 0, job.tol / 100):
                break
        else:
            return INFINITY
        k = min(max(<Py_ssize_t>(root.at + 0.5), 0), rule.live - 1)
        t = rule.t[rule.slot[k]] + (root.at - k) * rule.step
        out[row] = unit * exp(place_at(rule, t))
    return error
