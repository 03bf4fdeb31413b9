"""The slowest calls: fit, means and intervals on hard cases. `slow_tail` has the random ones."""

import warnings
from functools import partial

import numpy as np

import cmix
from benchmarks import peers, slow_tail
from benchmarks.harness import Job, within
from benchmarks.jobs.small_fits import normal_groups
from cmix import UNKNOWN, Compound, channels, sources


def answers(family, y, columns, new=None):
    """At the fitted readings, or at `new` ones with their columns."""
    with warnings.catch_warnings(action="ignore", category=cmix.MisfitWarning):
        fit = cmix.fit(y, family, **columns)
        y, columns = new or (y, columns)
        law = fit.posterior(y, **columns)
        return law.mean(), *law.interval(0.95)


def in_order(answer, _):
    """Accuracy is for the tests, which have dense grids."""
    assert np.isfinite(answer).all()
    assert (answer[1] <= answer[2]).all()


def hard_kinds(rng):
    """By name, the arguments of `answers`."""
    normal, se = rng.normal, partial(rng.uniform, 0.5, 2)
    schools = cmix.datasets.eight_schools()
    few = schools.y, {"se": schools.se}
    errors = np.r_[1e-8 * se(1000), np.ones(1000)]
    unknown_null = cmix.NormalMeans(noise=1, sparsity=UNKNOWN)
    return {
        "a background, T = 100": (
            cmix.GammaPoisson(background=UNKNOWN),
            rng.poisson(2 + rng.gamma(2, 2, 100)),
            {},
        ),
        "an unknown null, T = 100": (unknown_null, normal(0, 2, 100), {"se": se(100)}),
        "four weak unknowns, T = 20": (
            cmix.NormalMeans(noise=UNKNOWN, sparsity=UNKNOWN),
            normal(0, 2, 20),
            {"se": se(20)},
        ),
        "1e4 precise new readings under a fit of 8": (
            cmix.NormalMeans(noise=1),
            *few,
            (normal(8, 10, 10_000), {"se": se(10_000)}),
        ),
        "no signal, half of the errors 1e-8, T = 2,000": (
            cmix.NormalMeans(noise=1, mean=0, sparsity=UNKNOWN),
            normal(0, errors),
            {"se": errors},
        ),
        "Laplace source, errors of 1e-6, T = 1,000": (
            Compound(sources.Laplace(), channels.Normal()),
            rng.laplace(size=1000),
            {"se": np.full(1000, 1e-6)},
        ),
        "Laplace source, t channel of unknown tails, T = 100": (
            Compound(sources.Laplace(), channels.StudentT()),
            rng.laplace(size=100) + rng.standard_t(4, 100),
            {},
        ),
        "t₄ source, t₄ channel, T = 8": (
            Compound(sources.StudentT(tails=4), channels.StudentT(tails=4)),
            *few,
        ),
    }


def jobs():
    rng = np.random.default_rng(0)
    unit = {"Numba unit": partial(peers.groups_numba, *normal_groups(rng, 10)[1:])}
    for name, arguments in hard_kinds(rng).items():
        call, target = partial(answers, *arguments), within(slow_tail.LONGEST)
        yield Job(name, call, unit, target, in_order, kind="hard cases")
