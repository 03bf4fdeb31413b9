"""The law of a new X."""

import numpy as np
import pandas as pd
import pytest
from cases import CASES
from scipy import stats

import cmix
from cmix import channels, domains, pieces, sources

LEVELS = np.array([0.03, 0.4, 0.9])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_it_is_the_law_of_the_members_own_draws(case):
    _, y, data = case.draw(12)
    fit, rng, size = cmix.fit(y, case.family, **data), np.random.default_rng(1), 40_000
    law, constants = fit.source(), {name: values[0] for name, values in case.columns.items()}
    clean = np.concatenate(
        [
            case.family.given(**{n: v[k] for n, v in fit.members.items()}).sample(
                count, rng, **constants
            )[0]
            for k, count in enumerate(rng.multinomial(size, fit.weights))
            if count
        ]
    )
    error = 4 / size**0.5
    assert law.mean() == pytest.approx(clean.mean(), abs=error * clean.std())
    assert law.std() == pytest.approx(clean.std(), rel=2 * error)
    ends = law.ppf(LEVELS)
    below = law.cdf(ends)
    assert below == pytest.approx((clean[:, None] <= ends).mean(axis=0), abs=error / 2)
    assert (below > LEVELS - 1e-6).all() and (below - law.pmf(ends) < LEVELS + 1e-6).all()
    assert (law.sample(size, 2)[:, None] <= ends).mean(axis=0) == pytest.approx(
        below, abs=error / 2
    )
    x = ends[-1] + 0.0123
    slope = (law.cdf(x + 1e-4) - law.cdf(x - 1e-4)) / 2e-4
    assert law.pdf(x) == pytest.approx(slope, rel=1e-4, abs=1e-9)


def test_the_prediction_interval_matches_a_dense_grid():
    y, se = cmix.datasets.eight_schools()
    family = cmix.NormalMeans(noise=1, mean=stats.norm(0, 20), scale=stats.uniform(0, 30))
    law = cmix.fit(y, family, se=se).source()
    mean, scale = np.meshgrid(np.linspace(-35, 45, 801), np.arange(0.025, 30, 0.05))
    weights = stats.norm.pdf(mean, 0, 20)
    weights *= stats.norm.pdf(y, mean[..., None], np.hypot(se, scale[..., None])).prod(axis=-1)
    weights /= weights.sum()
    for end, level in zip(law.interval(0.9), (0.05, 0.95), strict=True):
        assert (weights * stats.norm.cdf(end, mean, scale)).sum() == pytest.approx(level, abs=2e-4)
    for x in (-5, 6.1, 7, 7.7, 9, 20):
        fine = (stats.norm.cdf(x + 0.1, mean, scale) - stats.norm.cdf(x - 0.1, mean, scale)) / 0.2
        assert law.pdf(x) == pytest.approx((weights * fine).sum(), rel=3e-3)


class Shifted(channels.Channel):
    columns = {"y": domains.Column(domains.REALS)}
    accepts = domains.REALS

    def log_likelihood(self, theta, rows, x):
        return stats.logistic.logpdf(rows.y, x + 5)

    def draw(self, theta, x, rng):
        return rng.logistic(x + 5)


class Sharp(cmix.Family):
    """Standard normal X in far narrower noise."""

    parameters = {"noise": domains.POSITIVE}
    columns = {"y": domains.Column(domains.REALS)}

    def log_likelihood(self, theta, rows):
        return stats.norm.logpdf(rows.y, 0, np.hypot(1, theta.noise))

    def conditional(self, theta, rows):
        total = 1 + theta.noise**2
        return [pieces.Normal(rows.y / total, theta.noise / np.sqrt(total))]

    def draw(self, theta, size, rng):
        x = rng.normal(size=size)
        return x, rng.normal(x, theta.noise)


@pytest.mark.parametrize(
    ("family", "wanted"),
    [
        (cmix.Compound(sources.Laplace(1, 2), Shifted()), stats.laplace(1, 2)),
        (cmix.Compound(sources.LogNormal(2, 0.5), channels.Poisson(1)), stats.lognorm(0.5, 0, 2)),
        (cmix.Compound(sources.Gamma(2, 3), channels.NegativeBinomial(1)), stats.gamma(2, 0, 1.5)),
        (cmix.Compound(sources.StudentT(0, 1, 5), channels.StudentT(3)), stats.t(5)),
        (Sharp(noise=0.003), stats.norm()),
    ],
    ids=["own channel", "log-normal", "gamma", "t", "own family"],
)
def test_a_known_source_is_itself(family, wanted):
    law, x = cmix.fit([1, 2], family).source(), wanted.ppf(LEVELS)
    assert law.cdf(x) == pytest.approx(LEVELS, abs=1e-4)
    assert law.pdf(x) == pytest.approx(wanted.pdf(x), rel=1e-3)
    assert (law.mean(), law.std()) == pytest.approx((wanted.mean(), wanted.std()), abs=1e-3)


def test_large_counts_have_their_poisson_law():
    law = cmix.fit([9000], cmix.PoissonBackground(6000, 3000)).source()
    assert law.interval() == stats.poisson.interval(0.95, 6000)


@pytest.mark.parametrize("family", [cmix.GammaPoisson(), cmix.paper.example3()], ids=type)
def test_each_slice_has_its_own_under_its_label(family):
    y = pd.DataFrame(np.random.default_rng(0).poisson([2, 9], (30, 2)), columns=["a", "b"])
    fit = cmix.fit(y, family, axis=0)
    for ask in (lambda s: s.mean(), lambda s: s.cdf(3), lambda s: s.interval()[1]):
        assert ask(fit.source())["b"] == pytest.approx(ask(fit["b"].source()), rel=1e-3)
    assert fit.source().sample(5, 0).shape == (5, 2)


def test_a_readings_data_are_refused():
    with pytest.raises(TypeError, match="se= describes a reading"):
        cmix.fit([1, 2], cmix.NormalMeans(noise=1)).source(se=2)
