"""Richer models with two unknowns at T = 1e6, timed against `NormalMeans`."""

from functools import partial
from itertools import product

import numpy as np
from scipy import stats

import cmix
from benchmarks import user_families, user_parts
from benchmarks.harness import Job, close, within
from benchmarks.oracle import Truth, near_oracle
from cmix import channels, sources

T = 1_000_000

# Each source, with the law that its values are drawn from.
REAL = {
    "normal": (sources.Normal(), Truth(stats.norm(1, 2))),
    "Laplace": (sources.Laplace(), Truth(stats.laplace(1, 2))),
    "t₄": (sources.StudentT(tails=4), Truth(stats.t(4, 1, 2))),
    "sparse Laplace": (sources.Sparse(sources.Laplace(mean=0)), Truth(stats.laplace(0, 3), 0.7)),
}
POSITIVE = {
    "gamma": (sources.Gamma(), Truth(stats.gamma(3, scale=1.5))),
    "log-normal": (sources.LogNormal(), Truth(stats.lognorm(0.6, scale=4))),
    "sparse log-normal": (
        sources.Sparse(sources.LogNormal(sigma=0.6)),
        Truth(stats.lognorm(0.6, scale=4), 0.4),
    ),
    "beta": (sources.Beta(), Truth(stats.beta(3, 7))),
}
LOGISTIC = user_parts.Logistic(mean=stats.cauchy(0, 3), scale=stats.halfcauchy(scale=5))
SOURCES = REAL | POSITIVE | {"a user's logistic": (LOGISTIC, Truth(stats.logistic(1, 1.5)))}

# Each channel, with its per-position column and SciPy's law of the reading.
CHANNELS = {
    "normal": (channels.Normal(), "se", stats.norm),
    "t₄": (channels.StudentT(tails=4), "se", partial(stats.t, 4)),
    "Poisson": (channels.Poisson(), "exposure", lambda x, n: stats.poisson(n * x)),
    "negative binomial": (
        channels.NegativeBinomial(dispersion=0.1),
        "exposure",
        lambda x, n: stats.nbinom(10, 10 / (10 + n * x)),
    ),
    "a user's logistic": (user_parts.LogisticNoise(), "se", stats.logistic),
}
# The binomial channel takes only the beta source, which is conjugate too.
CONJUGATE = {("normal", "normal"), ("gamma", "Poisson")}
PAIRS = [
    *product(REAL | POSITIVE, ["normal", "t₄"]),
    *product(POSITIVE, ["Poisson", "negative binomial"]),
    ("a user's logistic", "normal"),
    ("normal", "a user's logistic"),
]


def own_families(rng):
    se, x, scale = rng.uniform(0.5, 2, T), rng.normal(0, 3, T), stats.halfcauchy(scale=5)
    for name, ours, built_in, y in [
        (
            "normal means",
            user_families.Means(mean=stats.cauchy(0, 3), scale=scale),
            cmix.NormalMeans(noise=1),
            rng.normal(1 + x, se),
        ),
        (
            "sparse normal means",
            user_families.SparseMeans(scale=scale, sparsity=stats.uniform()),
            cmix.NormalMeans(noise=1, mean=0, sparsity=cmix.UNKNOWN),
            rng.normal(x * (rng.random(T) < 0.2), se),
        ),
    ]:
        yield Job(
            f"{name} as a user's `Family`",
            partial(cmix.denoise, y, ours, se=se),
            {"`NormalMeans`": partial(cmix.denoise, y, built_in, se=se)},
            within(5),
            close(2e-4),
            inputs=(y, se),
        )


def pair_job(names, rng, peers):
    (source, truth), (channel, column, reading) = SOURCES[names[0]], CHANNELS[names[1]]
    x = truth.draw(T, rng)
    # Errors are about as large as the spread of X, and counts average 10.
    values = rng.uniform(0.5, 2, T) * (x.std() / 2 if column == "se" else 8 / x.mean())
    y = reading(x, values).rvs(random_state=rng)
    return Job(
        "{} source, {} channel".format(*names),
        partial(cmix.denoise, y, cmix.Compound(source, channel), **{column: values}),
        peers,
        within(20),
        near_oracle(0.01),
        partial(truth.posterior, reading, y, values),
        inputs=(y, values),
        kind="other pairs",
    )


def jobs():
    rng = np.random.default_rng(0)
    yield from own_families(rng)
    se = rng.uniform(0.5, 2, T)
    normal = partial(cmix.denoise, rng.normal(1, np.hypot(2, se)), cmix.NormalMeans(noise=1), se=se)
    for names in PAIRS:
        if names not in CONJUGATE:
            yield pair_job(names, rng, {"`NormalMeans`": normal})
