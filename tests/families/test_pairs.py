"""What holds of every source through every channel. A new one joins by a line in a table.

Each line restates its law in scipy's words, and reference values are sums on a dense grid.
"""

import itertools
import math
import pickle
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_less
from scipy import special, stats

import cmix
from cmix import channels, domains, sources
from cmix._plan import PLAIN, planning
from cmix.families.pairs.numerical import Numerical


class Logistic(sources.Source):
    """A user's source, with no hints."""

    parameters = {"middle": domains.REALS, "width": domains.POSITIVE}
    support = domains.REALS

    def log_density(self, theta, x):
        z = np.abs(x - theta.middle) / theta.width
        return -z - 2 * np.log1p(np.exp(-z)) - np.log(theta.width)

    def draw(self, theta, size, rng):
        return rng.logistic(theta.middle, theta.width, size)


class LaplaceNoise(channels.Channel):
    """A user's channel, with a kink and no hints."""

    columns = {"y": domains.Column(domains.REALS), "se": domains.Column(domains.POSITIVE, 1.0)}
    accepts = domains.REALS

    def log_likelihood(self, theta, rows, x):
        return -np.abs(rows.y - x) / rows.se - np.log(2 * rows.se)

    def draw(self, theta, x, rng, se):
        return rng.laplace(x, se)


class SourceLine(NamedTuple):
    """`law` takes the two parameters that are in `ranges`. The first of them places X."""

    source: sources.Source
    ranges: dict
    law: Callable

    @property
    def middle(self):
        return {name: sum(ends) / 2 for name, ends in self.ranges.items()}


class ChannelLine(NamedTuple):
    """`log_likelihood(y, x, column)`; the column's usual values; and a reading in conflict."""

    channel: channels.Channel
    column: str
    log_likelihood: Callable
    values: list
    outlier: float


REAL, SE, EXPOSURE = {"mean": (-1, 2), "scale": (0.5, 2)}, [0.2, 0.5, 1.5], [0.5, 2, 30]
SOURCES = {
    "normal": SourceLine(sources.Normal(), REAL, stats.norm),
    "laplace": SourceLine(sources.Laplace(), REAL, stats.laplace),
    "t": SourceLine(sources.StudentT(tails=3), REAL, lambda m, s: stats.t(3, m, s)),
    "gamma": SourceLine(
        sources.Gamma(),
        {"mean": (1, 3), "shape": (0.5, 1.2)},
        lambda m, a: stats.gamma(a, 0, m / a),
    ),
    "lognormal": SourceLine(
        sources.LogNormal(),
        {"median": (1, 3), "sigma": (0.4, 1)},
        lambda m, s: stats.lognorm(s, 0, m),
    ),
    "beta": SourceLine(
        sources.Beta(),
        {"mean": (0.2, 0.4), "concentration": (2.5, 3.5)},
        lambda m, c: stats.beta(m * c, c - m * c),
    ),
    "own": SourceLine(
        Logistic(middle=0, width=1), {"middle": (-1, 2), "width": (0.5, 2)}, stats.logistic
    ),
}
CHANNELS = {
    "normal": ChannelLine(channels.Normal(), "se", stats.norm.logpdf, SE, 14),
    "t": ChannelLine(
        channels.StudentT(4), "se", lambda y, x, se: stats.t.logpdf(y, 4, x, se), SE, 9
    ),
    "poisson": ChannelLine(
        channels.Poisson(),
        "exposure",
        lambda y, x, n: stats.poisson.logpmf(y, n * x),
        EXPOSURE,
        150,
    ),
    "nb": ChannelLine(
        channels.NegativeBinomial(0.2),
        "exposure",
        lambda y, x, n: stats.nbinom.logpmf(y, 5, 5 / (5 + n * x)),
        EXPOSURE,
        150,
    ),
    "binomial": ChannelLine(
        channels.Binomial(),
        "trials",
        lambda y, x, n: stats.binom.logpmf(y, n, x),
        [200, 20, 3],
        200,
    ),
    "own": ChannelLine(LaplaceNoise(), "se", stats.laplace.logpdf, SE, 9),
}


def fits(source, channel):
    support, accepts = source.source.support, channel.channel.accepts
    return accepts.low <= support.low and support.high <= accepts.high


EVERY = list(itertools.product(SOURCES, CHANNELS))
PAIRS = [(s, c) for s, c in EVERY if fits(SOURCES[s], CHANNELS[c])]
BUILT_IN = [pair for pair in PAIRS if not any(name.startswith("own") for name in pair)]


def each(pairs):
    return pytest.mark.parametrize("names", pairs, ids="-".join)


def compound(names, sparsity=0.0, **values):
    source = SOURCES[names[0]].source
    source = source._with(values) if values else source
    source = sources.Sparse(source, sparsity) if sparsity else source
    return cmix.Compound(source, CHANNELS[names[1]].channel)


def readings(names, size, sparsity=0.0):
    source, channel = SOURCES[names[0]], CHANNELS[names[1]]
    data = {channel.column: np.resize(channel.values, size)}
    return compound(names, sparsity, **source.middle).sample(size, 7, **data)[1], data


def uniform_priors(line):
    return {name: stats.uniform(low, high - low) for name, (low, high) in line.ranges.items()}


def gauss(edges, order):
    nodes, weights = special.roots_legendre(order)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + nodes)).ravel(), (half * weights).ravel()


class Reference:
    """Bayes' rule over members and a dense grid of X, which breaks at each of the `marks`."""

    def __init__(self, names, members, prior, y, column, marks, sparsity=0.0):
        source, channel = SOURCES[names[0]], CHANNELS[names[1]]
        law = source.law(*(np.reshape(values, (-1, 1)) for values in members))
        sizes = np.concatenate(
            [2.0 ** np.arange(-80, 0), np.arange(1, 30, 0.25), 30 * 1.1 ** np.arange(99)]
        )
        edges = np.concatenate([sizes, -sizes, np.arange(-1, 1, 0.02), 1 - sizes[40:80], y, *marks])
        x, dx = gauss(
            np.unique(edges.clip(*np.ravel([np.min(law.support()), np.max(law.support())]))), 8
        )
        masses = np.hstack([law.pdf(x) * dx * (1 - sparsity), np.full((len(prior), 1), sparsity)])
        self.x = np.append(x, 0)
        logs = channel.log_likelihood(y[:, None], self.x, column[:, None])
        likelihoods = np.exp(logs - logs.max(axis=1, keepdims=True))
        marginals = masses @ likelihoods.T
        self.log_marginals = np.log(marginals) + logs.max(axis=1)
        weights = special.softmax(np.log(prior) + self.log_marginals.sum(axis=1))
        self.masses = (weights[:, None] / marginals).T @ masses * likelihoods
        self.mean = self.masses @ self.x
        self.sd = np.sqrt((self.masses * (self.x - self.mean[:, None]) ** 2).sum(axis=1))

    def expect(self, values):
        return (self.masses * values).sum(axis=1)


def test_there_are_nineteen_built_in_pairs():
    assert len(BUILT_IN) == 19


@each(sorted(set(EVERY) - set(PAIRS)))
def test_the_other_pairs_are_refused(names):
    with pytest.raises(ValueError, match="give a source that stays inside"):
        compound(names)


@each(PAIRS)
@pytest.mark.parametrize("sparsity", [0, 0.3])
def test_a_known_member_agrees_with_a_dense_grid(names, sparsity):
    source, channel = SOURCES[names[0]], CHANNELS[names[1]]
    y, data = readings(names, 7, sparsity)
    y[-1] = channel.outlier
    fit = cmix.fit(y, compound(names, sparsity, **source.middle), **data)
    law = fit.posterior(y, **data)
    median, low = law.ppf(0.5), law.ppf(0.01)
    members = [[value] for value in source.middle.values()]
    truth = Reference(
        names, members, [1], y, data[channel.column], [members[0], median, low], sparsity
    )

    found = fit.family.log_likelihood(fit.family.complete({}), SimpleNamespace(y=y, **data))
    # A kink away from a mode is only found by refinement.
    assert_allclose(found, truth.log_marginals[0], 0, 1e-7 if names[1] == "own" else 1e-9)
    assert_allclose(fit.predictive(y, **data), np.exp(found), 1e-7, 1e-300)
    assert_allclose((law.mean() - truth.mean) / truth.sd, 0, atol=1e-7)
    assert_allclose(law.std(), truth.sd, 1e-7)
    for q, x in ((0.5, median), (0.01, low)):
        below = truth.expect(truth.x <= x[:, None])
        assert_allclose(law.cdf(x), below, 0, 1e-6)
        assert_allclose(below[x != 0], q, 0, 1e-6)
    if sparsity:
        assert_allclose(law.null_probability(), truth.masses[:, -1], 1e-7, 1e-14)


@each(PAIRS)
def test_a_mixture_over_two_unknowns_agrees_with_a_dense_grid(names):
    source, channel = SOURCES[names[0]], CHANNELS[names[1]]
    sparsity = 0.3 * (PAIRS.index(names) % 3 == 1)
    y, data = readings(names, 6, sparsity)
    family = compound(names, sparsity, **uniform_priors(source))
    (a, da), (b, db) = (
        gauss(np.linspace(*ends, n + 1), 8)
        for ends, n in zip(source.ranges.values(), (5, 1), strict=True)
    )
    members, prior = np.meshgrid(a, b, indexing="ij"), np.outer(da, db).ravel()
    truth = Reference(names, members, prior, y, data[channel.column], [a], sparsity)

    fit = cmix.fit(y, family, **data)
    law = fit.posterior(y, **data)
    assert_allclose((law.mean() - truth.mean) / truth.sd, 0, atol=1e-4)
    assert_allclose(law.std(), truth.sd, 1e-4)
    assert_allclose(pickle.loads(pickle.dumps(fit)).denoise(y, **data), law.mean(), 1e-12)


@each([("t", "normal"), ("normal", "t"), ("t", "t"), ("laplace", "t")])
def test_two_modes(names):
    """Somewhere among these readings, each of X's two modes has half of its mass."""
    y, se = np.linspace(2, 9, 29), np.full(29, 0.5 if names[1] == "t" else 1.0)
    member = {"mean": 0.0, "scale": 0.5 if names[0] != "t" or names[1] == "t" else 0.05}
    fit = cmix.fit(y, compound(names, **member), se=se)
    law, best = fit.posterior(y, se=se), fit.denoise(y, loss=cmix.TruncatedAbsolute(0.3), se=se)
    marks = [np.linspace(-1, 10, 221), best, best - 0.3, best + 0.3, y / 2]
    truth = Reference(names, [[0.0], [member["scale"]]], [1], y, se, marks)
    assert_allclose((law.mean() - truth.mean) / truth.sd, 0, atol=1e-7)
    assert_allclose(law.cdf(y / 2), truth.expect(truth.x <= y[:, None] / 2), 0, 1e-6)
    risks = truth.masses @ np.abs(truth.x[:, None] - marks[0]).clip(0, 0.3)
    found = truth.expect(np.abs(truth.x - best[:, None]).clip(0, 0.3))
    assert (found <= risks.min(axis=1) + 1e-7).all()


def log_uniform(rng, low, high, size=24):
    return np.exp(rng.uniform(math.log(low), math.log(high), size))


def hard_normals(rng, unit=1.0, shift=0.0):
    members = {
        "mean": shift + unit * rng.normal(0, 9, 24),
        "scale": unit * log_uniform(rng, 0.1 if shift else 1e-5, 1e3),
    }
    se = unit * log_uniform(rng, 0.1, 1e3)
    rows = {"y": shift + unit * 5 * rng.standard_t(2, 24), "se": np.append(se[2:], [0, math.inf])}
    members["scale"][0] = 0
    return cmix.Compound(sources.Normal(), channels.Normal()), members, rows


def hard_counts(rng, unit=1.0):
    members = {"mean": unit * log_uniform(rng, 0.01, 100), "shape": log_uniform(rng, 1e-6, 1e6)}
    members["mean"][0], members["shape"][1] = 0, 1e-50
    rows = {
        "y": rng.poisson(log_uniform(rng, 0.01, 1e7)),
        "exposure": log_uniform(rng, 0.01, 1e4) / unit,
    }
    rows["y"][0] = rows["exposure"][0] = 0
    return cmix.Compound(sources.Gamma(), channels.Poisson()), members, rows


def hard_proportions(rng):
    members = {"mean": rng.random(24), "concentration": log_uniform(rng, 1e-3, 1e7)}
    members["mean"][:2] = 0, 1
    trials = np.append(log_uniform(rng, 1, 1e3, 23).astype(int), 0)
    rows = {"y": rng.binomial(trials, rng.beta(0.2, 0.2, 24)), "trials": trials}
    return cmix.Compound(sources.Beta(), channels.Binomial()), members, rows


HARD = {
    "normal": hard_normals,
    "normal, tiny": lambda rng: hard_normals(rng, 1e-150),
    "normal, huge": lambda rng: hard_normals(rng, 1e150),
    "normal, shifted": lambda rng: hard_normals(rng, shift=1e9),
    "counts": hard_counts,
    "counts, tiny": lambda rng: hard_counts(rng, 1e-150),
    "counts, huge": lambda rng: hard_counts(rng, 1e150),
    "proportions": hard_proportions,
}


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("layout", ["members first", "rows first", "elementwise"])
@np.errstate(all="ignore")
def test_integration_agrees_with_the_closed_forms(name, layout):
    family, members, rows = HARD[name](np.random.default_rng(len(name)))
    down, across = (-1, 1), (1, -1)
    shapes = {"members first": (down, across), "rows first": (across, down)}.get(layout, (-1, -1))
    theta = family.complete({key: values.reshape(shapes[0]) for key, values in members.items()})
    rows = SimpleNamespace(**{key: 1.0 * values.reshape(shapes[1]) for key, values in rows.items()})
    numerical = Numerical(family, family.source, family.channel)

    expected = family.log_likelihood(theta, rows)
    plausible = expected > -1e6 if "proportions" not in name else expected > -300
    found = numerical.log_likelihood(theta, rows)
    assert_allclose(found[plausible], expected[plausible], 1e-13, 2e-8)
    assert_array_less(found[~plausible], -299)

    (exact,), parts = family.conditional(theta, rows), numerical.conditional(theta, rows)
    centre, sd = exact.mean(), exact.std() + np.zeros_like(expected)
    slack = 1e-6 * sd + 1e-15 * abs(centre) + 1e-99 * ("proportions" in name)
    assert (abs(sum(p.weight * p.mean() for p in parts) - centre) <= slack)[plausible].all()
    wide = plausible & (sd > 1e-11 * abs(centre) + 1e-90 * ("proportions" in name))
    assert (abs(parts[0].std() - sd) <= slack)[wide].all()
    x = centre + 0.3 * sd
    assert (abs(parts[0].cdf(x) - exact.cdf(x)) * sd <= slack)[
        wide & (x < exact.highest - 1e-9)
    ].all()


@each([(s, c) for s, c in BUILT_IN if s != "beta" and c in ("t", "nb")])
def test_default_priors_follow_a_change_of_units(names):
    y, data = readings(names, 40)
    family, ((column, values),) = compound(names), data.items()
    plain = cmix.fit(y, family, **data).posterior(y, **data)
    for unit in (1e-150, 1e150):
        if column == "se":
            scaled = cmix.denoise(unit * y, family, se=unit * values)
        else:
            scaled = cmix.denoise(y, family, exposure=values / unit)
        assert_allclose((scaled / unit - plain.mean()) / plain.std(), 0, atol=2e-4)


@each([("laplace", "normal"), ("own", "own")])
def test_estimates_follow_a_large_shift(names):
    y, data = readings(names, 40)
    y, (place, spread) = (y + 1e9) - 1e9, SOURCES[names[0]].ranges

    def estimates(shift):
        family = compound(names, **{place: stats.norm(shift, 3), spread: stats.halfcauchy()})
        return cmix.denoise(y + shift, family, **data) - shift

    assert_allclose(estimates(1e9), estimates(0), 0, 4e-5)


@each([("laplace", "normal"), ("t", "t"), ("gamma", "normal")])
def test_readings_that_are_exact_or_say_nothing(names):
    source = SOURCES[names[0]]
    y, se = np.array([0.7, 0.0, 1.5]), np.array([0, math.inf, 1])
    fit = cmix.fit(y, compound(names, **source.middle), se=se)
    law, truth = fit.posterior(y, se=se), source.law(*source.middle.values())
    assert (law.mean()[0], law.std()[0], law.ppf(0.3)[0]) == (0.7, 0, 0.7)
    assert_allclose(fit.predictive(y, se=se)[:2], [truth.pdf(0.7), 1], 1e-9)
    found = law.mean()[1], law.std()[1], law.ppf(0.3)[1]
    assert_allclose(found, [truth.mean(), truth.std(), truth.ppf(0.3)], 1e-6)


@each([("laplace", "t"), ("lognormal", "poisson"), ("beta", "normal"), ("own", "own")])
def test_draws_follow_the_law(names):
    y, data = readings(names, 3)
    law = cmix.fit(y, compound(names, **SOURCES[names[0]].middle), **data).posterior(y, **data)
    drawn = law.sample(2000, rng=0)
    for q in (0.05, 0.5, 0.9):
        assert_allclose((drawn <= law.ppf(q)).mean(axis=0), q, 0, 4 * math.sqrt(q * (1 - q) / 2000))


@each(
    [("laplace", "normal"), ("t", "t"), ("lognormal", "poisson"), ("gamma", "nb"), ("own", "own")]
)
def test_many_readings_agree_with_a_dense_grid(names):
    """The plug-in's member is a maximum of the true likelihood, and its estimates are true."""
    source, channel = SOURCES[names[0]], CHANNELS[names[1]]
    rng = np.random.default_rng(3)
    data = {channel.column: rng.uniform(0.5, 2, 6000)}
    y = compound(names, **source.middle).sample(6000, rng, **data)[1]
    family = compound(
        names, **{n: stats.uniform(a - 0.3, b - a + 0.6) for n, (a, b) in source.ranges.items()}
    )
    fit = cmix.fit(y, family, method="plugin", **data)
    best = {name: float(fit.parameter(name).mean()) for name in source.ranges}
    members = [[value] for value in best.values()]
    truth = Reference(names, members, [1], y[:60], data[channel.column][:60], [members[0]])
    assert_allclose((fit.denoise(y, **data)[:60] - truth.mean) / truth.sd, 0, atol=1e-4)
    for name, step in itertools.product(best, (-0.003, 0.003)):
        both = compound(names, **best | {name: cmix.Choice([best[name], best[name] + step])})
        assert cmix.fit(y, both, method="plugin", **data).parameter(name).mean() == best[name]


@each([("laplace", "t"), ("gamma", "normal"), ("lognormal", "nb")])
def test_bins_agree_with_the_plain_plan(names):
    source, channel, rng = SOURCES[names[0]], CHANNELS[names[1]], np.random.default_rng(4)
    data = {channel.column: log_uniform(rng, 0.05, 3, 5000)}
    y = compound(names, **source.middle).sample(5000, rng, **data)[1]
    found = cmix.denoise(y, compound(names), method="plugin", **data)
    with planning(PLAIN):
        law = cmix.fit(y, compound(names), method="plugin", **data).posterior(y, **data)
        assert_allclose((found - law.mean()) / law.std(), 0, atol=1e-4)


def test_a_shared_name_is_split():
    family = cmix.Compound(sources.StudentT(0, 1), channels.StudentT())
    assert set(family.free) == {"source_tails", "channel_tails"}
    y, se = np.array([0.3, -2.0, 7.0]), np.ones(3)
    either = cmix.Compound(sources.StudentT(0, 1, cmix.Choice([3, 30])), channels.StudentT(4))
    assert 3 < cmix.fit(y, either).parameter("source_tails").mean() < 16.5
    truth = Reference(("t", "t"), [[0], [1]], [1], y, se, [])
    assert_allclose(
        cmix.denoise(y, family.given(source_tails=3, channel_tails=4)), truth.mean, 1e-7
    )


def test_a_channels_unknown_is_learnt():
    y, data = readings(("normal", "t"), 5)
    family = cmix.Compound(sources.Normal(0, 1), channels.StudentT(4, stats.uniform(0.5, 2)))
    noises, weights = gauss(np.array([0.5, 2.5]), 24)
    truths = [Reference(("normal", "t"), [[0], [1]], [1], y, n * data["se"], []) for n in noises]
    weights *= np.exp([truth.log_marginals.sum() for truth in truths])
    expected = np.average([truth.mean for truth in truths], 0, weights)
    assert_allclose(cmix.denoise(y, family, **data), expected, 0, 2e-5)


@pytest.mark.parametrize("shapes", [((-1, 1), (-1,)), ((1, 1, -1), (1, -1, 1))])
def test_members_that_share_a_channel_keep_their_places(shapes):
    rng, family = (
        np.random.default_rng(0),
        cmix.Compound(sources.Normal(), channels.Normal(stats.expon())),
    )
    members = {
        "noise": rng.choice([0.5, 1, 2, 0], 40, p=[0.8, 0.1, 0.05, 0.05]),
        "mean": rng.normal(size=40),
        "scale": rng.uniform(0.5, 2, 40),
    }
    theta = family.complete({name: values.reshape(shapes[0]) for name, values in members.items()})
    rows = SimpleNamespace(y=rng.normal(0, 2, 5).reshape(shapes[1]), se=np.float64(0.7))
    numerical = Numerical(family, family.source, family.channel)
    assert_allclose(numerical.log_likelihood(theta, rows), family.log_likelihood(theta, rows), 1e-9)
    means = sum(piece.weight * piece.mean() for piece in numerical.conditional(theta, rows))
    assert_allclose(means, family.conditional(theta, rows)[0].mean(), 0, 1e-8)


class Flat(sources.Source):
    parameters = {"start": domains.REALS, "stop": domains.REALS}
    support = domains.REALS

    def log_density(self, theta, x):
        return stats.uniform.logpdf(x, theta.start, theta.stop - theta.start)

    def draw(self, theta, size, rng):
        return rng.uniform(theta.start, theta.stop, size)


class Twins(sources.Source):
    parameters = {"gap": domains.REALS}
    support = domains.REALS

    def log_density(self, theta, x):
        return np.logaddexp(
            *(stats.norm.logpdf(x, at, 0.01) for at in (0.3, theta.gap))
        ) - math.log(2)


@pytest.mark.parametrize("start", [-1.3, 40.0, 1e4])
def test_a_source_with_steps(start):
    y = start + np.array([-3, 0.2, 0.5, 6])
    found = cmix.denoise(y, cmix.Compound(Flat(start=start, stop=start + 0.7), channels.Normal()))
    assert_allclose(found, stats.truncnorm(start - y, start + 0.7 - y, y).mean(), 0, 1e-6)


@pytest.mark.parametrize("gap", [1.0, -7.0, 500.0])
def test_a_source_with_two_narrow_modes(gap):
    y, se, centres = np.array([0.0, 0.4, 2.0]), abs(gap), np.array([[0.3], [gap]])
    shares = special.softmax(stats.norm.logpdf(y, centres, math.hypot(se, 0.01)), axis=0)
    expected = (shares * (centres + (y - centres) / (1 + (se / 0.01) ** 2))).sum(axis=0)
    found = cmix.denoise(y, cmix.Compound(Twins(gap=gap), channels.Normal()), se=se)
    assert_allclose(found, expected, 1e-7)


def test_a_source_with_a_pole_inside():
    class Spiked(Logistic):
        def log_density(self, theta, x):
            return stats.dgamma.logpdf(x, 0.7, theta.middle, theta.width)

    y, (t, dt) = np.array([-2.0, 0.4, 3.0]), gauss(np.linspace(0, 12, 200), 8)
    x = 0.5 + np.concatenate([-(t ** (1 / 0.7)), t ** (1 / 0.7)])
    masses = np.tile(dt, 2) * np.exp(-abs(x - 0.5)) * stats.norm.pdf(y[:, None], x)
    found = cmix.denoise(y, cmix.Compound(Spiked(middle=0.5, width=1), channels.Normal()))
    assert_allclose(found, masses @ x / masses.sum(axis=1), 0, 1e-6)


def test_a_channel_that_hides_the_sign():
    class Folded(LaplaceNoise):
        def log_likelihood(self, theta, rows, x):
            return stats.norm.logpdf(rows.y, np.abs(x), rows.se)

    y, family = np.linspace(3, 30, 40), cmix.Compound(sources.Normal(5, 20), Folded())
    centres = np.array([y, -y])
    shares = special.softmax(stats.norm.logpdf(centres, 5, math.hypot(20, 0.01)), axis=0)
    expected = (shares * (centres + (5 - centres) / (1 + 2000**2))).sum(axis=0)
    assert_allclose(cmix.denoise(y, family, se=0.01), expected, 1e-7)


def test_a_noisy_density_is_refused():
    class Noisy(Logistic):
        def log_density(self, theta, x):
            return super().log_density(theta, x) + np.sin(1e9 * x)

    with pytest.raises(cmix.ConvergenceError, match="does not settle"):
        cmix.denoise([0.5], cmix.Compound(Noisy(middle=0, width=1), channels.Normal()))


class Arrivals(sources.Source):
    parameters = {"rate": domains.POSITIVE}
    support = domains.COUNTS

    def log_density(self, theta, x):
        return stats.poisson.logpmf(x, theta.rate)

    def draw(self, theta, size, rng):
        return rng.poisson(theta.rate, size)


@pytest.mark.parametrize("rate", [0.7, 30, 2e5])
@pytest.mark.parametrize("name", ["normal", "poisson"])
def test_whole_numbers_are_summed(rate, name):
    channel, rates = CHANNELS[name], np.array([rate, rate + rate**0.5])
    family = cmix.Compound(Arrivals(rate=cmix.Choice(rates)), channel.channel)
    data = {channel.column: np.array(channel.values)}
    y = family.given(rate=rate).sample(3, 1, **data)[1]
    x = np.arange(max(0, int(rate - 12 * rate**0.5)), int(rate + 12 * rate**0.5) + 30)
    joint = stats.poisson.pmf(x, rates[:, None, None]) * np.exp(
        channel.log_likelihood(y[:, None], x, data[channel.column][:, None])
    )
    marginals = joint.sum(axis=2, keepdims=True)
    masses = (marginals.prod(axis=1, keepdims=True) * joint / marginals).sum(axis=0)
    masses /= masses.sum(axis=1, keepdims=True)
    assert_allclose(cmix.denoise(y, family, **data), masses @ x, 1e-9)
    assert_allclose(cmix.denoise(y, family, loss="zero_one", **data), x[masses.argmax(axis=1)])


def test_whole_numbers_under_a_continuous_prior():
    """With exact readings the rate has a gamma posterior, and a new X a negative binomial law."""
    family = cmix.Compound(Arrivals(rate=stats.expon(0, 9)), channels.Normal())
    found = cmix.denoise([3, 500, 0], family, se=[0, 0, math.inf])
    assert_allclose(found, [3, 500, 504 / (2 + 1 / 9)], 1e-5)
