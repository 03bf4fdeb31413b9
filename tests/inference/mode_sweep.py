"""Seeded data that no model here made, and their evidence by a dense grid of NumPy's and SciPy's.

The grid starts wide and even, with a line through every reading on the axis of `mean`. Lines are
then added beside every local maximum, and wherever much mass lies.
"""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import cmix
from cmix import UNKNOWN
from cmix.domains import NON_NEGATIVE, POSITIVE, REALS, Column
from cmix.pieces import Normal

LOG_ROOT_TAU = 0.5 * np.log(2 * np.pi)


class OwnFamily(cmix.Family):
    """A user's, with no guesses: readings have a t law about `mean`, widened by `scale`."""

    parameters = {"mean": REALS, "scale": NON_NEGATIVE}
    columns = {"y": Column(REALS), "se": Column(POSITIVE, default=1.0)}

    def log_likelihood(self, theta, rows):
        return student(theta, rows.y, rows.se)

    def conditional(self, theta, rows):
        share = theta.scale**2 / (theta.scale**2 + rows.se**2)
        return [Normal(theta.mean + share * (rows.y - theta.mean), np.sqrt(share) * rows.se)]


def student(p, y, se):
    variance = p.scale**2 + se**2
    return -1.5 * np.log(2 + (y - p.mean) ** 2 / variance) - 0.5 * np.log(variance)


def log_normal(y, mean, variance):
    return (y - mean) ** 2 * (-0.5 / variance) - (0.5 * np.log(variance) + LOG_ROOT_TAU)


def log_mix(share, first, second):
    top = np.maximum(first, second)
    return top + np.log(share * np.exp(first - top) + (1 - share) * np.exp(second - top) + 1e-300)


def dense(p, y, se):
    return log_normal(y, p.mean, p.scale**2 + (p.noise * se) ** 2)


def sparse(p, y, se):
    return log_mix(p.sparsity, log_normal(y, p.mean, se**2), dense(p, y, se))


def levels(p, y, se):
    variance = (p.noise * se) ** 2
    return log_mix(p.probabilities_0, log_normal(y, 0, variance), log_normal(y, 3, variance))


def log_rising(a, n):
    """ln(Γ(a + n) / Γ(a)), by Stirling's series where the difference would lose its digits."""
    stirling = (a + n - 0.5) * np.log1p(n / a) + n * (np.log(a) - 1) - n / (12 * a * (a + n))
    if np.min(a) > 1e3:
        return stirling
    return np.where(a > 1e3, stirling, special.gammaln(a + n) - special.gammaln(a))


def rates(p, y, exposure):
    odds = p.mean * exposure / p.shape
    ways = log_rising(p.shape, y) - special.gammaln(y + 1)
    return ways + special.xlogy(y, odds) - (y + p.shape) * np.log1p(odds)


def proportions(p, y, trials):
    a, b = p.mean * p.concentration + 1e-200, (1 - p.mean) * p.concentration + 1e-200
    ways = -np.log1p(trials) - special.betaln(y + 1, trials - y + 1)
    return ways - log_rising(p.concentration, trials) + log_rising(a, y) + log_rising(b, trials - y)


def measurements(rng, size, positions):
    """Readings and errors, in groups that disagree."""
    group = rng.random(size) < rng.choice([0.05, 0.2, 0.5, 0.8])
    group[-1], ratio = True, 10 ** rng.uniform(0.7, rng.choice([1.5, 4]))
    se = np.where(group, ratio, 1.0) * rng.choice([1, 1.5], size)
    y = se * rng.normal(size=size)
    # About the excess at which the imprecise readings' scale is as likely as none.
    excess = np.sqrt(3 + 2 * np.log(4 * ratio) * (~group).sum() / group.sum())
    excess *= 10 ** rng.uniform(-0.2, 0.15)
    match rng.choice(["precision"] * 3 + ["clusters", "outliers", "tails", "ties"]):
        case "precision":
            y[group] *= excess
            y += rng.choice([0, 0, 2]) * rng.normal(size=size)
            y[group] += rng.choice([0, 0, 0, 3]) * ratio
        case "clusters":
            se = se if rng.random() < 0.5 else np.ones(size)
            centres = rng.normal(0, 10 ** rng.uniform(0.5, 2), rng.integers(2, 5))
            y = rng.choice(centres, size) + se * rng.normal(size=size)
        case "outliers":
            se = np.r_[ratio, np.ones(size - 1)]
            y = rng.normal(size=size)
            y[0] = ratio * np.sqrt(2 * positions * np.log(4 * ratio)) * 10 ** rng.uniform(-0.5, 0.1)
        case "tails":
            y = se * rng.standard_t(rng.choice([1, 2]), size)
        case "ties":
            y = np.round(y * rng.choice([0.5, 1, 3]) / se) * se
            y[0] += 1
    return y, se


def events(rng, size, proportion):
    """Counts: some with huge exposure and one rate, the rest with little and spread rates."""
    group = rng.random(size) < rng.choice([0.1, 0.5, 0.8, 0.9])
    exposure = np.where(group, 10 ** rng.uniform(3, 6), 10 ** rng.uniform(0.5, 2))
    exposure *= rng.choice([1, 1.5], size)
    logits = np.where(group, rng.choice([0, 0, 0.05]), rng.uniform(0.3, 1.5)) * rng.normal(
        size=size
    )
    logits += rng.uniform(-3, 0) + rng.choice([0, 0, 2]) * group
    logits[0] += rng.choice([0, 0, 4])
    if proportion:
        trials = np.ceil(exposure)
        return rng.binomial(trials.astype(int), special.expit(logits)).astype(float), trials
    return rng.poisson(exposure * np.exp(logits)).astype(float), exposure


class Model(NamedTuple):
    family: cmix.Family
    terms: object
    known: dict
    column: str = "se"
    most_rows: int = 60  # distinct ones; more positions repeat them


MODELS = {
    "dense": Model(cmix.NormalMeans(noise=1), dense, {"noise": 1}),
    "dense about 0": Model(
        cmix.NormalMeans(noise=1, mean=0), dense, {"noise": 1, "mean": 0}, most_rows=6000
    ),
    "sparse about 0": Model(
        cmix.NormalMeans(noise=1, mean=0, sparsity=UNKNOWN), sparse, {"noise": 1, "mean": 0}
    ),
    "sparse": Model(cmix.NormalMeans(noise=1, sparsity=UNKNOWN), sparse, {"noise": 1}, "se", 16),
    "rates": Model(cmix.GammaPoisson(), rates, {}, "exposure"),
    "proportions": Model(cmix.BetaBinomial(), proportions, {}, "trials", 30),
    "levels": Model(cmix.Levels([0, 3], noise=UNKNOWN), levels, {}),
    "own": Model(OwnFamily(mean=stats.norm(0, 1e4), scale=stats.halfcauchy(0, 10)), student, {}),
}


class Case(NamedTuple):
    name: str
    method: str
    y: np.ndarray
    column: np.ndarray

    def fit(self):
        model = MODELS[self.name]
        return cmix.fit(self.y, model.family, method=self.method, **{model.column: self.column})


def draw_case(seed):
    rng = np.random.default_rng(seed)
    name = list(MODELS)[seed % len(MODELS)]
    size = int(rng.choice([2, 3, 5, 8, 15, 25, 40, 60, 250, 700, 3000, 6000]))
    rows = min(size, MODELS[name].most_rows)
    if MODELS[name].column == "se":
        y, column = measurements(rng, rows, size)
    else:
        y, column = events(rng, rows, name == "proportions")
    # The first row, which may be an outlier, is never repeated.
    which = rng.permutation(np.r_[np.arange(rows), rng.integers(1, rows, size - rows)])
    return Case(name, ["mixture", "plugin"][seed // len(MODELS) % 2], y[which], column[which])


class DenseGrid:
    """The log posterior, or without `weighted` the log-likelihood, on a product grid."""

    def __init__(self, case, priors, weighted=True):
        self.model, self.priors, self.weighted = MODELS[case.name], priors, weighted
        self.rows, self.counts = np.unique([case.y, case.column], axis=1, return_counts=True)
        self.lines = [self._first_line(prior) for prior in priors.values()]
        if self.model.column != "se":
            mean, (y, exposure) = list(priors).index("mean"), self.rows
            odds = (y + 0.5) / (exposure - y + 0.5 if "concentration" in priors else exposure)
            self.lines[mean] = np.union1d(self.lines[mean], np.log(odds))
        self.heights = self._heights(self.lines)
        for _ in range(40):
            if not sum(self._refine(axis) for axis in range(len(priors))):
                break

    def _first_line(self, prior):
        coarse = len(self.priors) > 2
        if prior.low == -np.inf:
            y, far = np.unique(self.rows[0]), 2.0 ** np.arange(-2, 12, 1 + coarse)
            reach = np.ptp(y) + self.rows[1].max()
            return np.r_[y[0] - reach * far[::-1], y, y[-1] + reach * far]
        if prior.high == 1:
            return np.arange(-24, 20, 2.0 if coarse else 1.0)
        return np.arange(-18, 26, 1.0 if coarse else 0.5)

    def log_likelihood(self, **values):
        shape = np.broadcast(*values.values(), 0).shape
        p = SimpleNamespace(
            **self.model.known, **{name: np.asarray(v)[..., None] for name, v in values.items()}
        )
        return np.broadcast_to(self.model.terms(p, *self.rows) @ self.counts, shape)

    @np.errstate(all="ignore")
    def _heights(self, lines):
        values, total = {}, 0
        for (name, prior), u in zip(self.priors.items(), np.ix_(*lines), strict=True):
            if prior.low == -np.inf:
                values[name], slope = u, 1
            elif prior.high == 1:
                values[name], slope = special.expit(u), special.expit(u) * special.expit(-u)
            else:
                values[name], slope = prior.low + np.exp(u), np.exp(u)
            total = total + (prior.logpdf(values[name]) + np.log(slope) if self.weighted else 0)
        return total + self.log_likelihood(**values)

    def marginal(self, axis):
        """The density along an axis, over the greatest height."""
        density = np.exp(self.heights - self.heights.max())
        for other in reversed(range(len(self.lines))):
            if other != axis:
                density = np.trapezoid(density, self.lines[other], axis=other)
        return density

    @np.errstate(invalid="ignore")
    def _summits(self):
        """The local maxima that the grid does not resolve, and that may yet rise to the top."""
        heights, tops, gain = self.heights, True, 0
        for axis in range(heights.ndim):
            left, right = heights - np.roll(heights, 1, axis), heights - np.roll(heights, -1, axis)
            inner = np.indices(heights.shape, sparse=True)[axis] % (heights.shape[axis] - 1) > 0
            tops = tops & (~inner | (left >= 0) & (right >= 0))
            gain = gain + inner * np.maximum(left, right)
        return (
            tops & (gain > (0.6 if self.weighted else 0.02)) & (heights + gain > heights.max() - 9)
        )

    def _refine(self, axis):
        line = self.lines[axis]
        summit = self._summits().any(axis=tuple(set(range(len(self.lines))) - {axis}))
        profile = np.moveaxis(self.heights, axis, 0).reshape(len(line), -1).max(axis=1)
        summit &= np.abs(np.diff(profile, 2, prepend=profile[0], append=profile[-1])) > 0.002
        wanted = summit[1:] | summit[:-1]
        if self.weighted:
            density = self.marginal(axis)
            shares = (density[1:] + density[:-1]) * np.diff(line)
            shares /= shares.sum()
            change = np.diff(np.log(density + 1e-300))
            wanted |= (shares > 0.1) | (shares * np.minimum(change**2, 9) > 0.004)
        if wanted.any():
            places = np.flatnonzero(wanted) + 1
            lines = list(self.lines)
            lines[axis] = (line[places - 1] + line[places]) / 2
            self.heights = np.insert(self.heights, places, self._heights(lines), axis)
            self.lines[axis] = np.insert(line, places, lines[axis])
        return wanted.any()

    def log_evidence(self):
        return self.heights.max() + np.log(np.trapezoid(self.marginal(0), self.lines[0]))


def shortfall(case, fit):
    """In nats, how far the fit's evidence, or the plug-in's likelihood, lies below the grid's."""
    priors = fit.family.priors
    if case.method == "mixture":
        return DenseGrid(case, priors).log_evidence() - fit.log_evidence
    grid = DenseGrid(case, priors, weighted=False)
    found = {name: np.ravel(fit.parameter(name.removesuffix("_0")).mean())[0] for name in priors}
    with np.errstate(all="ignore"):
        return grid.heights.max() - grid.log_likelihood(**found)
