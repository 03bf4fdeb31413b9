"""What a skilled person would write instead of using cmix: the speed baselines.

They are in NumPy or in threaded Numba, use the obvious shortcuts (sufficient statistics, look-up
tables, pruning) and check nothing. The Poisson ones sum over a fixed GRID x GRID corner of the
infinite family, so they are right only for small rates.
"""

import math

import numba
import numpy as np
from scipy import optimize, special

SIGNAL_UNIT, BACKGROUND_UNIT, GRID = 1.0, math.sqrt(2 / 3), 24
_NX, _NZ = (n.ravel() for n in np.meshgrid(np.arange(1, GRID + 1), np.arange(1, GRID + 1)))
MEAN = _NX * SIGNAL_UNIT + _NZ * BACKGROUND_UNIT
LOG_MEAN = np.log(MEAN)
SHARE = _NX * SIGNAL_UNIT / MEAN
LOG_PRIOR = -(_NX + _NZ) * math.log(2)


# Poisson signal in Poisson background, absolute loss.


def _median_table_numpy(total, length, top):
    log_w = LOG_PRIOR + total * LOG_MEAN - length * MEAN
    w = np.exp(log_w - log_w.max())
    keep = w > 1e-16
    w, p = w[keep] / w[keep].sum(), SHARE[keep, None, None]
    y, x = np.arange(top + 1)[:, None], np.arange(top + 1)
    pmf = special.binom(y, x) * np.tensordot(w, p**x * (1 - p) ** np.maximum(y - x, 0), 1)
    return (pmf.cumsum(axis=1) < 0.5).sum(axis=1)


def poisson_numpy(y):
    return _median_table_numpy(int(y.sum()), y.size, int(y.max())).astype(y.dtype).take(y)


def poisson_floats_numpy(y):
    """Gives float64, as cmix does."""
    counts = y.astype(np.intp)
    return _median_table_numpy(int(counts.sum()), y.size, int(y.max())).astype(float).take(counts)


@numba.njit(cache=False)
def _binomial_mixture(w, share, top):
    pmf = np.zeros((top + 1, top + 1))
    row = np.empty(top + 1)
    for k in range(w.size):
        if w[k] > 1e-16:
            p = share[k]
            row[0] = w[k]
            pmf[0, 0] += w[k]
            for y in range(1, top + 1):
                row[y] = 0.0
                for x in range(y, 0, -1):
                    row[x] = row[x] * (1 - p) + row[x - 1] * p
                    pmf[y, x] += row[x]
                row[0] *= 1 - p
                pmf[y, 0] += row[0]
    return pmf


@numba.njit(cache=False)
def _medians(pmf):
    table = np.zeros(pmf.shape[0], np.int64)
    for y in range(pmf.shape[0]):
        x, mass = 0, pmf[y, 0]
        while mass < 0.5 and x < y:
            x += 1
            mass += pmf[y, x]
        table[y] = x
    return table


@numba.njit(cache=False)
def _median_table_numba(total, length, top):
    log_w = LOG_PRIOR + total * LOG_MEAN - length * MEAN
    w = np.exp(log_w - log_w.max())
    return _medians(_binomial_mixture(w / w.sum(), SHARE, top))


@numba.njit(parallel=True, cache=False)
def _poisson_into(y, out):
    total, top = 0, 0
    for t in numba.prange(y.size):
        total += np.int64(y[t])
        top = max(top, np.int64(y[t]))
    table = _median_table_numba(total, y.size, top)
    for t in numba.prange(y.size):
        out[t] = table[np.int64(y[t])]


def poisson_numba(y):
    out = np.empty(y.shape, float if y.dtype.kind == "f" else y.dtype)
    _poisson_into(y, out)
    return out


def poisson_rows_numpy(rows):
    return np.stack([poisson_numpy(y) for y in rows])


@numba.njit(parallel=True, cache=False)
def _poisson_rows_into(rows, out):
    for r in numba.prange(rows.shape[0]):
        table = _median_table_numba(rows[r].sum(), rows.shape[1], rows[r].max())
        for t in range(rows.shape[1]):
            out[r, t] = table[rows[r, t]]


def poisson_rows_numba(rows):
    out = np.empty_like(rows)
    _poisson_rows_into(rows, out)
    return out


# Monte Carlo per-component regret of that denoiser: (mean, standard error).


@numba.njit(parallel=True, cache=False)
def regret_numba(signal, background, length, runs):
    share = np.array([signal / (signal + background)])
    oracle = _medians(_binomial_mixture(np.ones(1), share, 200))
    regrets = np.empty(runs)
    for r in numba.prange(runs):
        x = np.random.poisson(signal, length)
        y = x + np.random.poisson(background, length)
        table = _median_table_numba(y.sum(), length, y.max())
        excess = 0
        for t in range(length):
            excess += abs(table[y[t]] - x[t]) - abs(oracle[y[t]] - x[t])
        regrets[r] = excess / length
    return regrets.mean(), regrets.std() / math.sqrt(runs - 1)


def regret_numpy(signal, background, length, runs):
    """With cmix's shortcuts: a run draws only the readings' sum, equal sums are scored once, and
    the score is the excess risk given the sum.
    """
    mean = signal + background
    totals, times = np.unique(
        np.random.default_rng(0).poisson(mean * length, runs), return_counts=True
    )
    y = np.arange(int(mean + 8 * math.sqrt(mean)) + 1)  # the rest has probability 1e-9
    x, by_y = y, y[:, None]
    ways, rest = special.binom(by_y, x), np.maximum(by_y - x, 0)

    def binomials(p):
        return ways * (p**x)[..., None, :] * ((1 - p) ** x)[..., rest]

    risks = binomials(np.array([signal / mean])) @ abs(x[:, None] - x)  # [y, estimate]
    excess = risks - risks.min(axis=1, keepdims=True)
    ends = LOG_PRIOR + totals[[0, totals.size // 2, -1], None] * LOG_MEAN - length * MEAN
    keep = (ends > ends.max(axis=1, keepdims=True) - 28).any(axis=0)  # as cmix drops 1e-12
    log_w = LOG_PRIOR[keep] - length * MEAN[keep] + totals[:, None] * LOG_MEAN[keep]
    w = special.softmax(log_w, axis=1)
    cdfs = w @ binomials(SHARE[keep, None]).cumsum(axis=2).reshape(keep.sum(), -1)
    medians = (cdfs.reshape(-1, y.size, x.size) < 0.5).sum(axis=2)
    # Given the sum, one reading is binomial.
    steps = np.maximum(totals[:, None] - y[:-1], 0) / (y[1:] * (length - 1))
    shares = np.column_stack([(1 - 1 / length) ** totals, steps]).cumprod(axis=1)
    regrets = (shares * excess[y, medians]).sum(axis=1)
    average = regrets @ times / runs
    return average, math.sqrt((regrets - average) ** 2 @ times / (runs * (runs - 1)))


# Finite alphabets: tables[k, x, y], uniform prior, zero-one loss.


def _finite_table(counts, tables):
    marginal = tables.sum(axis=1)
    w = special.softmax(np.log(marginal) @ counts)
    return np.tensordot(w, tables / marginal[:, None], 1).argmax(axis=0)


def finite_numpy(y, tables):
    counts = np.bincount(y, minlength=tables.shape[2])
    return _finite_table(counts, tables).astype(y.dtype).take(y)


@numba.njit(parallel=True, cache=False)
def _count(y, letters, parts):
    counts = np.zeros((parts, letters + 16), np.int64)
    for part in numba.prange(parts):
        for t in range(part * y.size // parts, (part + 1) * y.size // parts):
            counts[part, y[t]] += 1
    return counts.sum(axis=0)[:letters]


@numba.njit(parallel=True, cache=False)
def _look_up(table, y, out):
    for t in numba.prange(y.size):
        out[t] = table[y[t]]


def finite_numba(y, tables):
    out = np.empty_like(y)
    counts = _count(y, tables.shape[2], numba.get_num_threads())
    _look_up(_finite_table(counts, tables).astype(y.dtype), y, out)
    return out


# Point-normal means with known standard errors: posterior mean by plug-in maximum
# likelihood, which is less work than the mixture.


def _point_normal_numpy(params, y, se):
    null, var = special.expit(params[0]), math.exp(params[1])
    v0 = se * se
    v1 = v0 + var
    spike = null * np.exp(-0.5 * y * y * (1 / v0 - 1 / v1)) * np.sqrt(v1 / v0)
    total = spike + (1 - null)
    slab = (1 - null) / total
    log_lik = np.sum(np.log(total) - 0.5 * (np.log(v1) + y * y / v1))
    gradient = [np.sum(1 - slab - null), 0.5 * var * np.sum(slab * (y * y / v1 - 1) / v1)]
    return -log_lik / y.size, -np.array(gradient) / y.size, slab * y * var / v1


@numba.njit(parallel=True, fastmath=True, cache=False)
def _point_normal_numba(params, y, se):
    null, var = 1 / (1 + math.exp(-params[0])), math.exp(params[1])
    mean = np.empty_like(y)
    log_lik = d_null = d_var = 0.0
    for t in numba.prange(y.size):
        v0, y2 = se[t] * se[t], y[t] * y[t]
        v1 = v0 + var
        total = null * math.exp(-0.5 * y2 * (1 / v0 - 1 / v1)) * math.sqrt(v1 / v0) + 1 - null
        slab = (1 - null) / total
        log_lik += math.log(total / math.sqrt(v1)) - 0.5 * y2 / v1
        d_null += 1 - slab - null
        d_var += 0.5 * var * slab * (y2 / v1 - 1) / v1
        mean[t] = slab * y[t] * var / v1
    return -log_lik / y.size, -np.array([d_null, d_var]) / y.size, mean


def _plug_in(step, y, se):
    start = np.array([0.0, math.log(y.var())])
    best = optimize.minimize(lambda p: step(p, y, se)[:2], start, jac=True, method="L-BFGS-B")
    return step(best.x, y, se)[2]


def normal_means_numpy(y, se):
    return _plug_in(_point_normal_numpy, y, se)


def normal_means_numba(y, se):
    return _plug_in(_point_normal_numba, y, se)


# Prequential ML Poisson code length in nats, with one fake first outcome x0 = 1.


@numba.njit(parallel=True, fastmath=True, cache=False)
def prequential_numba(x):
    parts = 64
    before = np.zeros(parts + 1, np.int64)
    top = 0
    for part in numba.prange(parts):
        piece = x[part * x.size // parts : (part + 1) * x.size // parts]
        before[part + 1] = piece.sum()
        top = max(top, piece.max())
    start = np.cumsum(before)
    log_factorial = np.array([math.lgamma(k + 1.0) for k in range(top + 1)])
    nats = 0.0
    for part in numba.prange(parts):
        total = 1.0 + start[part]
        for t in range(part * x.size // parts, (part + 1) * x.size // parts):
            mean = total / (t + 1)
            nats += mean - x[t] * math.log(mean) + log_factorial[x[t]]
            total += x[t]
    return nats


# Many short groups of normal means: each group's posterior means under the default priors of
# NormalMeans, by one fixed quadrature rule in the scale and the mean. It is good to about 1e-2.

_SCALE_STEPS, _MEAN_NODES = np.arange(-24, 16) / 8, np.arange(-4.0, 5.0)
_SCALES = np.exp(0.6 * np.sinh(_SCALE_STEPS))  # in units of the readings' spread
_SCALE_WEIGHTS = _SCALES * np.cosh(_SCALE_STEPS) / (4 + _SCALES**2)  # Jacobian × half-Cauchy(2)
_MEAN_WEIGHTS = np.exp(-(_MEAN_NODES**2) / 2)
_MEAN_WIDTH = 30  # of its Cauchy prior, in the same units


@numba.njit(fastmath=True, cache=False)
def _group_into(y, variances, out):
    centre = y.mean()
    spread2 = y.var() + variances.mean()
    precisions = np.empty(y.size)
    evidence, peak = 0.0, -1e300
    for node in range(_SCALES.size):
        scale2 = spread2 * _SCALES[node] ** 2
        information = pooled = log_likelihood = 0.0
        for t in range(y.size):
            precisions[t] = 1 / (variances[t] + scale2)
            information += precisions[t]
            pooled += precisions[t] * y[t]
        pooled /= information
        for t in range(y.size):
            log_likelihood += (math.log(precisions[t]) - precisions[t] * (y[t] - pooled) ** 2) / 2
        if log_likelihood > peak:
            rescale, peak = math.exp(peak - log_likelihood), log_likelihood
            evidence *= rescale
            out *= rescale
        # Given the scale, the mean's likelihood is normal, and its Cauchy prior tilts it.
        error, prior_mass, mean = 1 / math.sqrt(information), 0.0, 0.0
        for k in range(_MEAN_NODES.size):
            at = pooled + error * _MEAN_NODES[k]
            prior = _MEAN_WEIGHTS[k] / (_MEAN_WIDTH**2 * spread2 + (at - centre) ** 2)
            prior_mass += prior
            mean += prior * at
        mean /= prior_mass
        weight = _SCALE_WEIGHTS[node] * math.exp(log_likelihood - peak) * error * prior_mass
        evidence += weight
        for t in range(y.size):
            out[t] += weight * (mean + (y[t] - mean) * scale2 * precisions[t])
    out /= evidence


@numba.njit(parallel=True, cache=False)
def groups_numba(y, se):
    out = np.zeros(y.shape)
    for group in numba.prange(len(y)):
        _group_into(y[group], se[group] ** 2, out[group])
    return out


# The machine's limit for a job that reads an array and returns a new one.


@numba.njit(parallel=True, cache=False)
def _copy_into(y, out):
    for t in numba.prange(y.size):
        out[t] = y[t]


def threaded_copy(y):
    out = np.empty(y.shape, float if y.dtype.kind == "f" else y.dtype)
    _copy_into(y, out)
    return out
