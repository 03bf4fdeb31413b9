"""Plain NumPy answers for the families with continuous priors; Numba may take over the fit.

A model's parameters `a` and `b` range over the whole line, and broadcast against the readings.
Its members are the optimum alone, Gauss–Hermite nodes around that, or a fixed grid.
"""

import math
from functools import cache

import numba
import numpy as np
from scipy import optimize
from scipy import special as sp

from benchmarks import count_peers, peers


class Continuous:
    """X's law under one member. Subclasses give mean, var, cdf, pdf, ppf and draw."""

    lowest, highest = -math.inf, math.inf

    def std(self):
        return np.sqrt(self.var)

    def newton(self, x, excess):
        for _ in range(20):
            step = excess(x)
            x = np.clip(x - step, (x + self.lowest) / 2, (x + self.highest) / 2)
            if np.max(step * step / self.var) < 1e-4:  # the next would be under 1e-4 sd
                break
        return x

    def truncated(self, limit):
        def step(x):
            slope, bend = (2 * f(x) - f(x - limit) - f(x + limit) for f in (self.cdf, self.pdf))
            return slope / bend

        return self.newton(self.near_best(limit), step)


class Normal(Continuous):
    def __init__(self, mean, var):
        self.mean, self.var, self.sd = mean, var, np.sqrt(var)

    def cdf(self, x):
        return sp.ndtr((x - self.mean) / self.sd)

    def pdf(self, x):
        return np.exp(-0.5 * (x - self.mean) ** 2 / self.var) / (self.sd * math.sqrt(math.tau))

    def ppf(self, q):
        return self.mean + self.sd * sp.ndtri(q)

    def truncated(self, limit):
        return self.mean

    def draw(self, size, rng):
        return self.mean + self.sd * rng.standard_normal(size)


class Gamma(Continuous):
    lowest = 0

    def __init__(self, shape, y, rate):
        self.shapes, self.y, self.rate = shape + np.arange(y.max() + 1), y, rate
        self.shape = shape + y
        self.mean = self.shape / rate
        self.var = self.mean / rate

    def cdf(self, x):
        return sp.gammainc(self.shape, np.maximum(x, 0) * self.rate)

    def pdf(self, x):
        z = np.maximum(x * self.rate, 1e-300)
        logs = (self.shape - 1) * np.log(z) - z - sp.gammaln(self.shapes)[..., self.y]
        return self.rate * np.exp(logs)

    def ppf(self, q):
        return sp.gammaincinv(self.shapes, q)[..., self.y] / self.rate

    def near_best(self, limit):
        return self.mean - (1 / 3 + 2 / 3 / (1 + limit**2 / self.var / 4)) / self.rate

    def draw(self, size, rng):
        return rng.standard_gamma(self.shape, size) / self.rate


class Beta(Continuous):
    lowest, highest = 0, 1

    def __init__(self, a, b):
        self.a, self.b, self.mean = a, b, a / (a + b)
        self.var = self.mean * (1 - self.mean) / (a + b + 1)

    def cdf(self, x):
        return sp.betainc(self.a, self.b, np.clip(x, 0, 1))

    def pdf(self, x):
        x, a, b = np.clip(x, 1e-300, 1 - 1e-16), self.a, self.b
        return np.exp((a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - sp.betaln(a, b))

    def ppf(self, q):
        return sp.betaincinv(self.a, self.b, q)

    def near_best(self, limit):
        return (self.a - 2 / 3) / (self.a + self.b - 4 / 3)

    def draw(self, size, rng):
        return rng.beta(self.a, self.b, size)


class Spiked(Continuous):
    """A normal slab, or else exactly `at`."""

    def __init__(self, at, share, slab):
        self.at, self.share, self.slab = at, share, slab
        self.mean = at + share * (slab.mean - at)

    @property
    def var(self):
        return self.share * (self.slab.var + (1 - self.share) * (self.slab.mean - self.at) ** 2)

    def cdf(self, x):
        return self.share * self.slab.cdf(x) + (1 - self.share) * (x >= self.at)

    def ppf(self, q):
        below = q < self.share * self.slab.cdf(self.at)
        level = np.where(below, q, q - 1 + self.share) / self.share
        x = self.slab.ppf(level.clip(0, 1))
        return np.where(below, x, np.maximum(x, self.at))

    def truncated(self, limit):
        """The null, the slab's centre, or a dip of the risk within `limit` of the null."""
        side, odds = np.sign(self.slab.mean - self.at), 1 / self.share - 1
        slab = Normal(abs(self.slab.mean - self.at), self.slab.var)

        def bent(f, x):
            return 2 * f(x) - f(x - limit) - f(x + limit)

        def risk(x):
            area = bent(lambda x: (x - slab.mean) * slab.cdf(x) + slab.var * slab.pdf(x), x)
            return area + odds * np.minimum(x, limit)

        places = [np.zeros_like(odds), slab.mean]
        # Elsewhere the null pulls harder than the slab can.
        close = np.flatnonzero((odds < 0.25 * limit**2 / slab.var) & (slab.mean < 2 * limit))
        near, x = Normal(slab.mean[close], slab.var[close]), slab.mean[close]
        for _ in range(4):
            step = (bent(near.cdf, x) + odds[close]) / abs(bent(near.pdf, x))
            x = np.maximum(x - step, 0)
        places.append(slab.mean.copy())
        places[2][close] = x
        return self.at + side * np.choose(np.argmin([risk(x) for x in places], axis=0), places)

    def draw(self, size, rng):
        return np.where(rng.random(size) < self.share, self.slab.draw(size, rng), self.at)


class TwoValues:
    def __init__(self, low, high, share):
        self.low, self.high, self.share = low, high, share
        self.mean = low + (high - low) * share

    def std(self):
        return (self.high - self.low) * np.sqrt(self.share * (1 - self.share))

    def cdf(self, x):
        return (1 - self.share) * (x >= self.low) + self.share * (x >= self.high)

    def ppf(self, q):
        return np.where(self.share > 1 - q, self.high, self.low)

    def truncated(self, limit):
        return self.ppf(0.5)

    def draw(self, size, rng):
        return np.where(rng.random(size) < self.share, self.high, self.low)


def median_of_members(law, weights):
    """Members lie on the first axis, and are near enough for one Newton step from their mean."""
    if isinstance(law, TwoValues):
        return TwoValues(law.low, law.high, weights @ law.share).ppf(0.5)
    if isinstance(law, Spiked):
        share = weights @ law.share
        mean = weights @ (law.share * law.slab.mean) / share
        var = weights @ (law.share * (law.slab.var + (law.slab.mean - mean) ** 2)) / share
        return Spiked(law.at, share, Normal(mean, var)).ppf(0.5)
    x = weights @ law.mean
    for _ in range(1 if isinstance(law, Normal) else 2):
        x = x - (weights @ law.cdf(x) - 0.5) / (weights @ law.pdf(x))
    return x


# Each score gives the mean log-likelihood and its slopes.


def _normal_score(a, b, y, se):
    precision, error = 1 / (se * se + math.exp(2 * b)), y - a
    square = error * error * precision
    value = 0.5 * np.mean(np.log(precision) - square)
    return value, np.mean(error * precision), math.exp(2 * b) * np.mean((square - 1) * precision)


def _shifted_score(a, b, at, y, se):
    null, var, error = 1 / (1 + math.exp(-a)), math.exp(b), y - at
    narrow, wide = 1 / (se * se), 1 / (se * se + var)
    total = null * np.exp(0.5 * error * error * (wide - narrow)) * np.sqrt(narrow / wide) + 1 - null
    slab, square = (1 - null) / total, error * error * wide
    value = np.mean(np.log(total * np.sqrt(wide)) - 0.5 * square)
    pull = np.mean(error * (narrow + slab * (wide - narrow)))
    return value, 1 - null - np.mean(slab), 0.5 * var * np.mean(slab * (square - 1) * wide), pull


def _levels_score(a, b, y):
    precision, square = math.exp(-2 * b), np.mean(y * y) + 1
    tilt = a / 2 + y * precision
    fall = np.exp(-2 * np.abs(tilt))
    sign = np.sign(tilt) * (1 - fall) / (1 + fall)
    value = np.mean(np.abs(tilt) + np.log1p(fall)) - math.log(math.cosh(a / 2))
    slope = precision * (square - 2 * np.mean(sign * y)) - 1
    return value - b - 0.5 * precision * square, (np.mean(sign) - math.tanh(a / 2)) / 2, slope


def _logistic_score(a, b, y):
    share, z = 1 / (1 + math.exp(-a)), y * math.exp(-b)
    gap = 3 * math.exp(-b)
    fall = np.exp(-z)
    near, far = 1 / (1 + fall), 1 / (1 + fall * math.exp(gap))
    low, high = (1 - share) * near * near * fall, share * math.exp(gap) * far * far * fall
    high_share = high / (low + high)
    slope = (1 - high_share) * z * (2 * near - 1) + high_share * (z - gap) * (2 * far - 1)
    return np.mean(np.log(low + high)) - b, np.mean(high_share) - share, np.mean(slope) - 1


@cache
def _compiled(score):
    return numba.njit(parallel=True, fastmath=True)(score)


def _climb(score, start, columns, compiled):
    score = _compiled(score) if compiled else score

    def objective(theta):
        value, *slopes = score(*theta, *columns)
        return -value, -np.array(slopes)

    return optimize.minimize(objective, start, jac=True, method="L-BFGS-B").x


def _log_odds_prior(t):
    """Of a uniform share's logit; and of ln v, if v has the density 1 / (1 + v)²."""
    return t - 2 * np.logaddexp(0, t)


def _half_cauchy_prior(t):
    return t - np.logaddexp(0, 2 * t)


def _mean(column):
    return column.mean(axis=-1, keepdims=True)


def _grid(first, second):
    return np.linspace(*first)[:, None, None, None], np.linspace(*second)[:, None, None]


class NormalMeans:
    """a is the mean, and b is ln scale."""

    def fit(y, se, compiled):
        return _climb(_normal_score, [y.mean(), math.log(y.std())], (y, se), compiled)

    def terms(a, b, y, se):
        var = se * se + np.exp(2 * b)
        return -0.5 * (np.log(var) + (y - a) ** 2 / var)

    def anchors(y, se):
        return _mean(y), np.sqrt(y.var(axis=-1, keepdims=True) + _mean(se) ** 2)

    def log_prior(a, b, y, se):
        centre, unit = NormalMeans.anchors(y, se)
        return _half_cauchy_prior(b - np.log(2 * unit)) - np.log1p(((a - centre) / unit) ** 2)

    def grid(y, se):
        (centre, unit), (a, b) = NormalMeans.anchors(y, se), _grid((-1, 1, 15), (-6, 1, 29))
        return centre + unit * a, np.log(unit) + b

    def law(a, b, y, se):
        kept = 1 / (1 + se * se * np.exp(-2 * b))
        return Normal(a + kept * (y - a), kept * se * se)


class SparseMeans:
    """a is the sparsity's logit, and b is ln scale²."""

    def fit(y, se, compiled):
        step = peers._point_normal_numba if compiled else peers._point_normal_numpy
        start = [0.0, math.log(y.var())]
        return optimize.minimize(lambda p: step(p, y, se)[:2], start, jac=True, method="L-BFGS-B").x

    def parts(a, b, y, se):
        null, narrow, wide = sp.expit(a), se * se, se * se + np.exp(b)
        spike = null * (np.exp(-0.5 * y * y / narrow) / se)
        return spike, (1 - null) * (np.exp(-0.5 * y * y / wide) / np.sqrt(wide))

    def terms(a, b, y, se):
        return np.log(np.add(*SparseMeans.parts(a, b, y, se)))

    def log_unit(y, se):
        return np.log(4 * (_mean(y * y) + _mean(se) ** 2))

    def log_prior(a, b, y, se):
        of_scale = _half_cauchy_prior((b - SparseMeans.log_unit(y, se)) / 2)
        return a / 2 - 1.5 * np.logaddexp(0, a) + of_scale

    def grid(y, se):
        a, b = _grid((-14, 7, 22), (-14, 6, 29))
        return a, b + SparseMeans.log_unit(y, se)

    def law(a, b, y, se, at=0.0):
        spike, slab = SparseMeans.parts(a, b, y - at, se)
        return Spiked(at, slab / (spike + slab), NormalMeans.law(at, b / 2, y, se))


class ShiftedSparseMeans:
    """The same with an unknown null, for the optimum alone."""

    def fit(y, se, compiled):
        return _climb(_shifted_score, [0.0, math.log(y.var()), y.mean()], (y, se), compiled)

    def law(a, b, at, y, se):
        return SparseMeans.law(a, b, y, se, at)


class Replicates:
    """Equally many readings of each value, whose optimum has a closed form."""

    def fit(y, compiled):
        means = y @ np.full(y.shape[1], 1 / y.shape[1])
        noise = (np.vdot(y, y) / y.size - np.vdot(means, means) / means.size) / (y.shape[1] - 1)
        return means.mean(), math.log(means.var() - noise) / 2, math.sqrt(noise), means

    def law(a, b, se, means, y):
        return NormalMeans.law(a, b, means, se)


class Rates:
    """a is ln shape, and b is ln mean."""

    def fit(y, exposure, compiled):
        terms = count_peers._rate_terms_numba if compiled else count_peers._rate_terms_numpy
        return np.log(count_peers._fit_rates(terms, y, exposure, np.bincount(y)))

    def terms(a, b, y, exposure):
        shape = np.exp(a)
        rising = sp.gammaln(shape + y) - sp.gammaln(shape)
        return rising + y * (b - a) - (shape + y) * np.log1p(exposure * np.exp(b - a))

    def log_rate(y, exposure):
        return np.log((_mean(y) + 0.5 / y.shape[-1]) / _mean(exposure))

    def log_prior(a, b, y, exposure):
        return _log_odds_prior(a) + _log_odds_prior(b - Rates.log_rate(y, exposure))

    def grid(y, exposure):
        a, b = _grid((-1.5, 8, 24), (-0.8, 0.8, 17))
        return a, b + Rates.log_rate(y, exposure)

    def law(a, b, y, exposure):
        return Gamma(np.exp(a), y, exposure + np.exp(a - b))


class Proportions:
    """a is the mean's logit, and b is ln concentration."""

    def fit(y, trials, compiled):
        top = trials.max() + 1
        if compiled:
            histograms = count_peers._three_histograms(y, trials, top, numba.get_num_threads())
        else:
            histograms = np.stack([np.bincount(v, minlength=top) for v in (y, trials - y, trials)])
        first, second = count_peers._fit_proportions(histograms)
        return math.log(first / second), math.log(first + second)

    def terms(a, b, y, trials):
        def rising(start, counts):
            table = sp.gammaln(start + np.arange(counts.max() + 1)) - sp.gammaln(start)
            return table.reshape(*table.shape[: -counts.ndim], -1)[..., counts]

        mean, total = sp.expit(a), np.exp(b)
        of_both = rising(mean * total, y) + rising((1 - mean) * total, trials - y)
        return of_both - rising(total, trials)

    def log_prior(a, b, y, trials):
        return _log_odds_prior(a) + _log_odds_prior(b - math.log(10))

    def grid(y, trials):
        return _grid((-2, 0.5, 26), (0, 10, 21))

    def law(a, b, y, trials):
        return Beta(sp.expit(a) * np.exp(b) + y, sp.expit(-a) * np.exp(b) + (trials - y))


class Levels:
    """X is ±1. a is the log-odds of 1, and b is ln noise."""

    def fit(y, compiled):
        return _climb(_levels_score, [0.0, 0.0], (y,), compiled)

    def terms(a, b, y):
        low, high = (np.exp(-0.5 * (y - x) ** 2 * np.exp(-2 * b) - b) for x in (-1, 1))
        return np.log(low + sp.expit(a) * (high - low))

    def log_noise(y):
        return np.log(_mean((abs(y) - 1) ** 2)) / 2

    def log_prior(a, b, y):
        return _log_odds_prior(a) - 0.5 * (b - Levels.log_noise(y)) ** 2

    def grid(y):
        a, b = _grid((-5, 9, 24), (-0.8, 1.6, 17))
        return a, b + Levels.log_noise(y)

    def law(a, b, y):
        return TwoValues(-1, 1, 1 / (1 + np.exp(-a - 2 * np.exp(-2 * b) * y)))


class Logistic:
    """X is 0 or 3, in logistic noise. a is the log-odds of 3, and b is ln width."""

    def fit(y, compiled):
        return _climb(_logistic_score, [0.0, 0.0], (y,), compiled)

    def parts(a, b, y):
        low, high = (np.exp(-b) / np.cosh((y - x) * np.exp(-b) / 2) ** 2 for x in (0, 3))
        return sp.expit(-a) * low, sp.expit(a) * high

    def terms(a, b, y):
        return np.log(np.add(*Logistic.parts(a, b, y)))

    def log_prior(a, b, y):
        return _log_odds_prior(a) + b - np.exp(b)

    def grid(y):
        return _grid((-9, 5, 24), (-2, 1.2, 20))

    def law(a, b, y):
        low, high = Logistic.parts(a, b, y)
        return TwoValues(0, 3, high / (low + high))


def plug_in(model, statistic, columns, compiled=False):
    """A statistic of X's law at the optimum."""
    return at_optimum(model, model.fit(*columns, compiled), statistic, columns)


def at_optimum(model, theta, statistic, columns):
    if model is not Proportions:
        return statistic(model.law(*theta, *columns))
    y, trials = columns  # few pairs occur
    top = trials.max() + 1
    codes = trials * top + y
    pairs = np.flatnonzero(np.bincount(codes))
    values = np.asarray(statistic(model.law(*theta, pairs % top, pairs // top)))
    table = np.empty((*values.shape[:-1], pairs[-1] + 1))
    table[..., pairs] = values
    return table.take(codes, axis=-1)


def hermite(model, columns):
    """X's laws at 3 × 3 nodes around the optimum, and their weights."""
    centre, nodes = np.array(model.fit(*columns, False)), np.mgrid[-1:2, -1:2].reshape(2, 9)
    around = centre[:, None, None] + 1e-3 * nodes[..., None]
    f = model.terms(*around, *columns).sum(axis=1).reshape(3, 3) * 1e6
    cross = (f[0, 0] + f[2, 2] - f[0, 2] - f[2, 0]) / 4
    hessian = [[f[:, 1] @ [1, -2, 1], cross], [cross, f[1] @ [1, -2, 1]]]
    root = np.linalg.cholesky(-3 * np.linalg.inv(hessian))
    theta = (centre[:, None] + root @ nodes)[..., None]
    logs = model.terms(*theta, *columns).sum(axis=1) + model.log_prior(*theta, *columns)[:, 0]
    weights = sp.softmax(logs + (1.5 - math.log(4)) * (nodes**2).sum(axis=0))
    return model.law(*theta, *columns), weights


def means_of_slices(model, columns):
    """The posterior means of short rows, each on its own fixed grid."""
    means = np.empty(columns[0].shape)
    for start in range(0, len(means), 10):  # keeps the temporaries in the cache
        some = [column[start : start + 10] for column in columns]
        theta = model.grid(*some)
        logs = model.terms(*theta, *some).sum(axis=-1) + model.log_prior(*theta, *some)[..., 0]
        weights = sp.softmax(logs, axis=(0, 1))
        means[start : start + 10] = np.einsum(
            "abs,abst->st", weights, model.law(*theta, *some).mean
        )
    return means
