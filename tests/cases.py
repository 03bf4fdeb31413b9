"""The families that every property is tested on. To test a new one, add it to `CASES`.

Each case restates its model as the joint law of X and one reading, in scipy's words, so that
reference values owe nothing to cmix.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import cmix
from cmix import Choice, domains, pieces

UNIT = math.sqrt(2 / 3)

# A tanh-sinh rule on (0, 1), which copes with densities that are singular at 0.
_STEPS = np.arange(-1024, 801) / 256
_NODES = 1 / (1 + np.exp(-np.pi * np.sinh(_STEPS)))
_WEIGHTS = np.pi * np.cosh(_STEPS) * _NODES * (1 - _NODES) / 256


@dataclass
class Measure:
    """Atoms at `values`, plus a density between `low` and `high`."""

    values: np.ndarray = ()
    masses: np.ndarray = ()
    density: Callable | None = None
    low: float = 0.0
    high: float = 0.0

    @classmethod
    def mix(cls, weights, parts):
        pairs = [(w, part) for w, part in zip(weights, parts, strict=True) if w > 0]
        values, places = np.unique(np.hstack([p.values for _, p in pairs]), return_inverse=True)
        masses = np.bincount(places, np.hstack([w * np.array(p.masses) for w, p in pairs]))
        if parts[0].density is None:
            return cls(values, masses)
        low, high = parts[0].low, parts[0].high
        return cls(values, masses, lambda x: sum(w * p.density(x) for w, p in pairs), low, high)

    def integral(self, function=np.ones_like, kinks=()):
        values = np.array(self.values, float)
        total = np.sum(function(values) * np.array(self.masses))
        if self.density:
            edges = np.unique(np.clip([self.low, *kinks, self.high], self.low, self.high))
            widths = np.diff(edges)[:, None]
            x = edges[:-1, None] + widths * _NODES
            total += np.sum(widths * _WEIGHTS * self.density(x) * function(x))
        return total

    def at(self, x):
        """The mass of an atom at x, or else the density there."""
        mass = np.sum(np.array(self.masses)[np.array(self.values) == x])
        return mass if mass or not self.density else self.density(x)

    def mean(self):
        return self.integral(lambda x: x)

    def std(self):
        mean = self.mean()
        return math.sqrt(self.integral(lambda x: (x - mean) ** 2))

    def cdf(self, x):
        return self.integral(lambda value: value <= x, [x])


@dataclass
class Case:
    """A family with discrete priors, and its model written out.

    Attributes:
        priors: For each free parameter, its values and their weights; infinite ones cut short.
        joint: `joint(θ, y, **per_position)` is the `Measure` of X together with the reading y.
        columns: For each kind of per-position data, the values that it is drawn from.
        continuous: The same family with a continuous prior or UNKNOWN.
    """

    name: str
    family: cmix.Family
    priors: dict
    joint: Callable
    columns: dict = field(default_factory=dict)
    continuous: cmix.Family | None = None
    discrete_x: bool = True
    null: float | None = None

    @cached_property
    def truth(self):
        return self.family.given(**self.true_values)

    @property
    def true_values(self):
        return {name: values[1] for name, (values, _) in self.priors.items()}

    @property
    def counts(self):
        return self.family.columns["y"].domain.whole

    def draw(self, shape, seed=0):
        """Clean values, readings and per-position data, which have the readings' shape."""
        rng = np.random.default_rng(seed)
        full = (*np.atleast_1d(shape), *[self.family.replicates] * bool(self.family.replicates))
        data = {name: rng.choice(values, full) for name, values in self.columns.items()}
        return *self.truth.sample(shape, rng, **data), data

    def members(self):
        """Each member's parameters and prior weight."""
        for pairs in itertools.product(*(zip(*p, strict=True) for p in self.priors.values())):
            values, weights = zip(*pairs, strict=True)
            yield SimpleNamespace(**dict(zip(self.priors, values, strict=True))), math.prod(weights)

    def reference(self, y, data, method="mixture"):
        """Bayes' rule, member by member."""
        members, prior = zip(*self.members(), strict=True)
        rows = [(y[t], {name: data[name][t] for name in data}) for t in range(len(y))]
        joints = [[self.joint(theta, y, **row) for y, row in rows] for theta in members]
        marginals = np.array([[joint.integral() for joint in row] for row in joints])
        likelihood = marginals.prod(axis=1)
        if method == "plugin":
            prior = np.arange(len(members)) == np.argmax(likelihood >= likelihood.max() * 0.999999)
        evidence = np.dot(prior, likelihood)
        weights = prior * likelihood / evidence
        shares = weights[:, None] / np.where(marginals > 0, marginals, 1)
        return SimpleNamespace(
            members=members,
            prior=np.array(prior),
            joints=joints,
            weights=weights,
            log_evidence=math.log(evidence),
            predictive=weights @ marginals,
            laws=[Measure.mix(shares[:, t], [row[t] for row in joints]) for t in range(len(y))],
        )


class Thinned(cmix.Family):
    """A user's family: up to 12 Poisson arrivals, each of which is seen with chance `seen`."""

    parameters = {"rate": domains.POSITIVE, "seen": domains.PROBABILITIES}
    columns = {"y": domains.Column(domains.letters(13))}
    alphabet = np.arange(13)

    def _joint(self, theta, rows):
        rate, seen, y = (np.asarray(v)[..., None] for v in (theta.rate, theta.seen, rows.y))
        source = stats.poisson.pmf(self.alphabet, rate) / stats.poisson.cdf(12, rate)
        return source * stats.binom.pmf(y, self.alphabet, seen)

    def log_likelihood(self, theta, rows):
        return np.log(self._joint(theta, rows).sum(axis=-1))

    def conditional(self, theta, rows):
        joint = self._joint(theta, rows)
        return [pieces.Atoms(self.alphabet, joint / joint.sum(axis=-1, keepdims=True))]

    def draw(self, theta, size, rng):
        source = stats.poisson.pmf(self.alphabet, theta.rate)
        x = rng.choice(self.alphabet, size, p=source / source.sum())
        return x, rng.binomial(x, theta.seen)


class Waits(cmix.Family):
    """A user's family with real readings: X is a gamma rate, and Y an exponential wait."""

    parameters = {"shape": domains.POSITIVE, "scale": domains.POSITIVE}
    columns = {"y": domains.Column(domains.NON_NEGATIVE)}

    def log_likelihood(self, theta, rows):
        stretch = np.log1p(theta.scale * rows.y)
        return np.log(theta.shape * theta.scale) - (theta.shape + 1) * stretch

    def conditional(self, theta, rows):
        return [pieces.Gamma(theta.shape + 1, theta.scale / (1 + theta.scale * rows.y))]

    def draw(self, theta, size, rng):
        x = rng.gamma(theta.shape, theta.scale, size)
        return x, rng.exponential(1 / x)


def poisson_joint(signal, background, y):
    x = np.arange(y + 1)
    factorials = np.cumprod(np.maximum(x, 1.0))
    terms = signal**x * background ** (y - x) / (factorials * factorials[::-1])
    return Measure(x, terms * math.exp(-signal - background))


def table_joint(table, y):
    return Measure(np.arange(len(table)), np.array(table)[:, y])


def flipping_table(theta):
    zero = 0.5 + (-1) ** theta / (2 + theta)
    return [[0, zero], [1 - zero, 0]] if theta else [[0.5, 0], [0, 0.5]]


def erasure_table(one, lost):
    return np.array([[1 - one], [one]]) * [[0.9 - lost, 0.1, lost], [0.1, 0.9 - lost, lost]]


def normal_joint(p, y, se, sparsity=0.0, mean=0.0, noise=1.0):
    p = SimpleNamespace(**{"sparsity": sparsity, "mean": mean, "noise": noise} | vars(p))
    present = ~np.isnan(y)
    y, se = np.asarray(y)[present], np.asarray(se)[present]

    def channel(x):
        return stats.norm.pdf(y, np.asarray(x)[..., None], p.noise * se).prod(axis=-1)

    def density(x):
        return (1 - p.sparsity) * stats.norm.pdf(x, p.mean, p.scale) * channel(x)

    return Measure([p.mean], [p.sparsity * channel(p.mean)], density, -25, 25)


def gamma_joint(p, y, exposure=1.0, sparsity=0.0, background=0.0):
    p = SimpleNamespace(**{"sparsity": sparsity, "background": background} | vars(p))

    def channel(x):
        return stats.poisson.pmf(y, exposure * (x + p.background))

    def density(x):
        return (1 - p.sparsity) * stats.gamma.pdf(x, p.shape, 0, p.mean / p.shape) * channel(x)

    return Measure([0.0], [p.sparsity * channel(0.0)], density, 0, 150)


def beta_joint(p, y, trials):
    a, b = p.mean * p.concentration, (1 - p.mean) * p.concentration
    return Measure([], [], lambda x: stats.beta.pdf(x, a, b) * stats.binom.pmf(y, trials, x), 0, 1)


def thinned_joint(p, y):
    x = np.arange(13)
    source = stats.poisson.pmf(x, p.rate)
    return Measure(x, source / source.sum() * stats.binom.pmf(y, x, p.seen))


def waits_joint(p, y):
    return Measure(
        [], [], lambda x: stats.gamma.pdf(x, p.shape, 0, p.scale) * x * np.exp(-x * y), 0, 90
    )


def binomial_source(p):
    return stats.binom(3, p.share)


def poisson_channel(x, p):
    return stats.poisson(0.5 + p.gain * x)


def two_point_source(p):
    return [p.share, 1 - p.share]


def laplace_channel(x, p):
    return stats.laplace(x, p.width)


def _finite(name, make, joint, priors, **rest):
    """A case whose priors are all a `Choice`. The i-th value has weight i + 1."""
    weights = {key: np.arange(1.0, len(values) + 1) for key, values in priors.items()}
    family = make(**{key: Choice(values, weights[key]) for key, values in priors.items()})
    listed = {key: (values, weights[key] / weights[key].sum()) for key, values in priors.items()}
    return Case(name, family, listed, joint, **rest)


def _with(family, *arguments, **fixed):
    return lambda **priors: family(*arguments, **fixed, **priors)


_COUNTS = np.arange(1, 25)
TABLES = np.random.default_rng(5).dirichlet(np.ones(12), 4).reshape(4, 3, 4)
LEVELS = [2.0, -1.0, 0.5]
SE = {"se": [0.5, 1.0, 2.0]}

CASES = [
    Case(
        "example3",
        cmix.paper.example3(),
        {"signal": (1.0 * _COUNTS, 0.5**_COUNTS), "background": (UNIT * _COUNTS, 0.5**_COUNTS)},
        lambda p, y: poisson_joint(p.signal, p.background, y),
    ),
    _finite(
        "poisson",
        cmix.PoissonBackground,
        lambda p, y: poisson_joint(p.signal, p.background, y),
        {"signal": [0.0, 2.0, 3.5], "background": [0.0, 0.7]},
        continuous=cmix.PoissonBackground(cmix.UNKNOWN, 0.7),
    ),
    Case(
        "example2",
        cmix.paper.example2(0.3),
        {"theta": (range(60), [0.3, *0.7 * 0.5 ** np.arange(1, 60)])},
        lambda p, y: table_joint(flipping_table(p.theta), y),
    ),
    Case(
        "finite",
        cmix.Finite(TABLES, [1, 2, 3, 4]),
        {"member": (range(4), [0.1, 0.2, 0.3, 0.4])},
        lambda p, y: table_joint(TABLES[p.member], y),
    ),
    _finite(
        "from_function",
        _with(cmix.Finite.from_function, erasure_table),
        lambda p, y: table_joint(erasure_table(p.one, p.lost), y),
        {"one": [0.2, 0.45, 0.7], "lost": [0.0, 0.3]},
        continuous=cmix.Finite.from_function(erasure_table, one=stats.beta(2, 2), lost=0.3),
    ),
    _finite(
        "normal",
        _with(cmix.NormalMeans, noise=1),
        normal_joint,
        {"mean": [-1.0, 0.5], "scale": [0.7, 2.0]},
        columns=SE,
        continuous=cmix.NormalMeans(noise=1),
        discrete_x=False,
    ),
    _finite(
        "sparse_normal",
        _with(cmix.NormalMeans, mean=0.25),
        lambda p, y, se: normal_joint(p, y, se, mean=0.25),
        {"noise": [0.8, 1.0], "scale": [1.0, 2.5], "sparsity": [0.0, 0.6]},
        columns=SE,
        continuous=cmix.NormalMeans(noise=1, mean=0.25, sparsity=cmix.UNKNOWN),
        discrete_x=False,
        null=0.25,
    ),
    _finite(
        "replicates",
        _with(cmix.NormalMeans, mean=0, sparsity=0.3, replicates=3),
        lambda p, y, se: normal_joint(p, y, se, sparsity=0.3),
        {"noise": [0.8, 1.3], "scale": [1.0, 2.0]},
        columns=SE,
        continuous=cmix.NormalMeans(noise=cmix.UNKNOWN, mean=0, replicates=3),
        discrete_x=False,
        null=0.0,
    ),
    _finite(
        "gamma",
        cmix.GammaPoisson,
        gamma_joint,
        {"shape": [0.6, 3.0], "mean": [1.0, 2.5]},
        continuous=cmix.GammaPoisson(),
        discrete_x=False,
    ),
    _finite(
        "sparse_gamma",
        _with(cmix.GammaPoisson, mean=3.0),
        lambda p, y, exposure: gamma_joint(SimpleNamespace(mean=3.0, **vars(p)), y, exposure),
        {"shape": [0.8, 2.0], "sparsity": [0.0, 0.4], "background": [0.0, 0.8]},
        columns={"exposure": [0.5, 1.0, 2.0]},
        continuous=cmix.GammaPoisson(2.0, cmix.UNKNOWN, 0.4, 0.8),
        discrete_x=False,
        null=0.0,
    ),
    _finite(
        "beta",
        cmix.BetaBinomial,
        beta_joint,
        {"mean": [0.15, 0.4], "concentration": [4.0, 12.0]},
        columns={"trials": [1, 7, 20]},
        continuous=cmix.BetaBinomial(),
        discrete_x=False,
    ),
    _finite(
        "levels",
        _with(cmix.Levels, LEVELS),
        lambda p, y, se: Measure(LEVELS, p.probabilities * stats.norm.pdf(y, LEVELS, p.noise * se)),
        {"noise": [0.5, 0.9], "probabilities": [[0.5, 0.5, 0.0], [0.2, 0.3, 0.5]]},
        columns=SE,
        continuous=cmix.Levels(LEVELS, noise=0.9),
    ),
    _finite(
        "custom_counts",
        _with(cmix.Custom, binomial_source, poisson_channel, range(4)),
        lambda p, y: Measure(
            range(4), binomial_source(p).pmf(range(4)) * poisson_channel(np.arange(4), p).pmf(y)
        ),
        {"share": [0.3, 0.6], "gain": [1.0, 2.0]},
    ),
    _finite(
        "custom_reals",
        _with(cmix.Custom, two_point_source, laplace_channel, [3, -2]),
        lambda p, y: Measure([3, -2], two_point_source(p) * stats.laplace.pdf(y, [3, -2], p.width)),
        {"share": [0.3, 0.6], "width": [1.0, 3.0]},
    ),
    _finite("user_counts", Thinned, thinned_joint, {"rate": [1.5, 4.0], "seen": [0.3, 0.6]}),
    _finite(
        "user_reals",
        Waits,
        waits_joint,
        {"shape": [1.5, 4.0], "scale": [0.5, 1.5]},
        continuous=Waits(shape=4.0, scale=stats.lognorm(1)),
        discrete_x=False,
    ),
]
BY_NAME = {case.name: case for case in CASES}


def each_case(wanted=lambda case: True):
    """Runs a test once for each of the wanted cases."""
    chosen = [case for case in CASES if wanted(case)]
    return pytest.mark.parametrize("case", chosen, ids=[case.name for case in chosen])


each_method = pytest.mark.parametrize("method", ["mixture", "plugin"])


def every_result(family, y, data, method="mixture", axis=None):
    """What each entry point gives at each position, by name."""
    fit = cmix.fit(y, family, method=method, axis=axis, **data)
    posterior = fit.posterior(y, **data)
    return {
        "denoise": cmix.denoise(y, family, "absolute", method=method, axis=axis, **data),
        "fit.denoise": fit.denoise(y, "squared", **data),
        "predictive": fit.predictive(y, **data),
        "std": posterior.std(),
        "cdf": posterior.cdf(0.6),
        "update": fit.update(y, **data).denoise(y, "squared", **data),
    }


def assert_same(found, expected, change=lambda result: result, rtol=1e-9):
    """Compares two sets of results, after a `change` to the expected ones."""
    for name, result in expected.items():
        np.testing.assert_allclose(
            np.asarray(found[name], float),
            np.asarray(change(result), float),
            rtol=rtol,
            atol=1e-13,
            err_msg=name,
            strict=True,
        )


def at(data, index):
    """The per-position data of some positions."""
    return {name: column[index] for name, column in data.items()}
