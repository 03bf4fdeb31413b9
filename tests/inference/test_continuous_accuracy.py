"""Every family with continuous priors, through the public calls, against brute force."""

from types import SimpleNamespace

import dense_grid
import numpy as np
import pytest
from dense_grid import Atom, Grid
from scipy import special, stats

import cmix

TOL = 1e-4
SIZES = [3, 30, 1000]
LEVELS = np.array([[0.025], [0.5], [0.9]])


def compare(family, model, priors, columns, moving=None, cuts=None, order=8):
    """Checks all that a fit reports at a few positions. `moving` names the place of X's atom."""
    fit = cmix.fit(family=family, **columns)
    posterior = fit.posterior(**columns)
    places = np.argsort(columns["y"])[[0, len(columns["y"]) // 2, -1]]
    rows = {name: 1.0 * column[places] for name, column in columns.items()}
    quantiles = posterior.ppf(LEVELS)[:, places]
    x = posterior.mean() + 0.1 * posterior.std()
    intervals = {name: fit.parameter(name).interval(0.9) for name in family.free if name in priors}
    edges = {name: [*ends, *(cuts or {}).get(name, ())] for name, ends in intervals.items()}
    if moving:
        edges[moving] += [*quantiles.flat, *x[places]]
    grid = Grid(model, priors, columns, edges, order)

    assert abs(fit.log_evidence - grid.log_evidence) <= TOL
    mean = grid.average(lambda law: law.mean(), rows)
    sd = np.sqrt(grid.average(lambda law: law.var() + (law.mean() - mean) ** 2, rows))
    assert (abs(posterior.mean()[places] - mean) <= TOL * sd + 1e-10).all()
    assert (abs(posterior.std()[places] - sd) <= TOL * sd + 1e-10).all()

    def cdf(x):
        return grid.average(lambda law: law.cdf(x), rows)

    assert abs(posterior.cdf(x)[places] - cdf(x[places])).max() <= TOL
    for level, quantile in zip(LEVELS, quantiles, strict=True):
        assert (cdf(quantile) >= level - TOL).all()
        assert (cdf(np.nextafter(quantile, -np.inf)) <= level + TOL).all()
    for name, ends in intervals.items():
        assert abs(grid.parameter_cdf(name, ends) - [0.05, 0.95]).max() <= TOL
        prior = priors[name]  # scipy's, or a default one
        if np.isfinite(prior.var()) if hasattr(prior, "var") else not prior.heavy_tailed():
            mean = grid.weights @ grid.values[name]
            sd = np.sqrt(grid.weights @ (grid.values[name] - mean) ** 2)
            assert abs(fit.parameter(name).mean() - mean) <= TOL * sd
            assert abs(fit.parameter(name).std() - sd) <= TOL * sd


def normal_readings(size, seed, scale=1.5, sparsity=0.5, errors=(0.4, 1.0, 1.7)):
    """Rounded if they are many, so that the grid has few distinct rows to weigh."""
    rng = np.random.default_rng(seed)
    se = rng.choice(errors, size)
    y = 0.3 + rng.normal(0, scale, size) * (rng.random(size) > sparsity) + rng.normal(0, se)
    return {"y": y if size < 100 else np.round(y * 2) / 2, "se": se}


NORMAL_PRIORS = {
    "mean and scale": {"mean": stats.cauchy(0, 2), "scale": stats.halfcauchy(0, 3)},
    "scale and sparsity": {"scale": stats.lognorm(1), "sparsity": stats.beta(0.5, 1)},
    "mean and sparsity": {"mean": stats.norm(0, 2), "sparsity": stats.beta(2, 0.7)},
    "noise and scale": {"noise": stats.gamma(3, scale=0.4), "scale": stats.expon()},
    "kinks": {"mean": stats.laplace(0.25, 0.5), "scale": stats.triang(0.3, 0, 4)},
}


def compare_normal(priors, columns, **options):
    priors = {"noise": 1, "mean": 0.3, "scale": 1.5, "sparsity": 0} | priors
    moving = "mean" if hasattr(priors["mean"], "ppf") else None
    compare(cmix.NormalMeans(**priors), dense_grid.normal_means, priors, columns, moving, **options)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("unknown", NORMAL_PRIORS)
def test_normal_means(unknown, size):
    cuts = {"mean": [0.25], "scale": [1.2]}
    compare_normal(NORMAL_PRIORS[unknown], normal_readings(size, size + 1), cuts=cuts)


@pytest.mark.parametrize("unknown", ["mean and scale", "scale and sparsity"])
def test_pure_noise_makes_a_funnel(unknown):
    compare_normal(NORMAL_PRIORS[unknown], normal_readings(1000, 5, scale=0))


def test_noise_and_scale_on_a_ridge():
    compare_normal(NORMAL_PRIORS["noise and scale"], normal_readings(200, 6, errors=[1]), order=20)


@pytest.mark.parametrize("seed", [1, 2])
def test_precise_readings_make_spikes(seed):
    columns = normal_readings(8, seed, sparsity=0)
    columns["se"][:3] = [1e-6, 3e-4, 1e-2]
    steps = np.outer([-1, 1], [0.7, 1.5, 3, 5, 8]).ravel()
    cuts = {"mean": (columns["y"][:3, None] + columns["se"][:3, None] * steps).ravel()}
    compare_normal(NORMAL_PRIORS["mean and sparsity"], columns, cuts=cuts)


def test_three_unknowns():
    priors = NORMAL_PRIORS["mean and sparsity"] | {"scale": stats.gamma(4, scale=0.5)}
    compare_normal(priors, normal_readings(3, 8), order=4)


def test_four_unknowns():
    """The reference is a product of Gauss rules for the priors, which ignores the posterior."""
    y, se = np.array([[-0.4, 0.3, 2.1, 0.9], [1.0, 1.5, 0.8, 2.0]])
    family = cmix.NormalMeans(
        noise=stats.lognorm(0.25),
        mean=stats.norm(0, 0.6),
        scale=stats.lognorm(0.4),
        sparsity=stats.uniform(),
    )
    z, normal = np.polynomial.hermite_e.hermegauss(20)
    u, uniform = np.polynomial.legendre.leggauss(4)  # exact, for a polynomial of low degree
    lines = np.exp(0.25 * z), 0.6 * z, np.exp(0.4 * z), (u + 1) / 2
    nodes = dict(zip(family.free, (a.reshape(-1, 1) for a in np.meshgrid(*lines)), strict=True))
    prior = np.prod(np.meshgrid(normal, normal, normal, uniform), axis=0).ravel()
    log_parts, laws = zip(*dense_grid.normal_means(SimpleNamespace(**nodes), y, se), strict=True)
    masses = prior / prior.sum() * np.exp(log_parts).sum(axis=0).prod(axis=1)
    shares = special.softmax(log_parts, axis=0)

    def average(term):
        return (
            masses @ sum(s * term(law) for s, law in zip(shares, laws, strict=True)) / masses.sum()
        )

    fit = cmix.fit(y, family, se=se)
    assert abs(fit.log_evidence - np.log(masses.sum())) <= TOL
    mean = average(lambda law: law.mean())
    sd = np.sqrt(average(lambda law: law.var() + (law.mean() - mean) ** 2))
    posterior = fit.posterior(y, se=se)
    assert (abs(np.array([posterior.mean() - mean, posterior.std() - sd])) <= TOL * sd).all()
    for name, values in nodes.items():
        errors = (values[:, 0] - fit.parameter(name).mean()) / fit.parameter(name).std()
        assert abs(np.average(errors, weights=masses)) <= TOL
        assert abs(np.sqrt(np.average(errors**2, weights=masses)) - 1) <= TOL


def test_a_prior_with_a_gap_and_jumps():
    law = stats.rv_histogram(([1, 0, 4, 2], [0, 0.5, 1, 1.5, 4]), density=False)()
    priors = {"scale": law, "sparsity": stats.beta(2, 2)}
    compare_normal(priors, normal_readings(30, 4), cuts={"scale": [0.5, 1.5]})


def test_a_scale_of_zero_leaves_the_law_of_the_mean():
    y, se = normal_readings(30, 9).values()
    family = cmix.NormalMeans(noise=1, mean=stats.norm(0, 2), scale=0)
    precision = 1 / 4 + (se**-2).sum()
    law = stats.norm((y / se**2).sum() / precision, precision**-0.5)
    fit = cmix.fit(y, family, se=se)
    assert abs(law.cdf(fit.posterior(y, se=se).ppf(LEVELS)) - LEVELS).max() <= TOL
    assert abs(law.cdf(fit.denoise(y, cmix.TruncatedAbsolute(0.1), se=se)) - 0.5).max() < 0.01


def test_eight_schools():
    y, se = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
    flat = cmix.NormalMeans(noise=1, mean=stats.uniform(-1e6, 2e6), scale=stats.uniform(0, 1e6))
    posterior = cmix.fit(y, flat, se=se).posterior(y, se=se)
    means = [11.4003, 7.8946, 6.1307, 7.6447, 5.1264, 6.1385, 10.6670, 8.4568]
    sds = [8.3414, 6.2748, 7.7652, 6.5463, 6.3574, 6.7103, 6.7856, 7.8882]
    np.testing.assert_allclose([posterior.mean(), posterior.std()], [means, sds], atol=6e-4)
    priors = {"mean": stats.uniform(-200, 400), "scale": stats.uniform(0, 200)}
    compare_normal(priors, {"y": y, "se": se})


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    "priors",
    [
        {"shape": stats.betaprime(1, 1), "mean": stats.gamma(2)},
        {"mean": stats.lognorm(1), "sparsity": stats.beta(0.5, 1)},
        {"mean": stats.expon(), "background": stats.uniform(0, 2)},
    ],
    ids=" and ".join,
)
def test_gamma_poisson(priors, size):
    rng = np.random.default_rng(size)
    exposure = rng.choice([0.3, 0.8], size)
    y = rng.poisson(exposure * rng.gamma(3, 0.4, size))
    y = np.minimum(y, 4) if "background" in priors else y  # the grid sums over their splits
    priors = {"shape": 2, "sparsity": 0, "background": 0} | priors
    compare(
        cmix.GammaPoisson(**priors),
        dense_grid.gamma_poisson,
        priors,
        {"y": y, "exposure": exposure},
    )


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("concentration", [4, 1e6])
def test_beta_binomial_with_its_default_priors(concentration, size):
    rng = np.random.default_rng(size)
    trials = rng.choice([2, 9, 25], size)
    y = rng.binomial(trials, rng.beta(0.3 * concentration, 0.7 * concentration, size))
    priors = cmix.fit(y, cmix.BetaBinomial(), trials=trials).family.priors
    compare(
        cmix.BetaBinomial(), dense_grid.beta_binomial, priors, {"y": y, "trials": trials}, "mean"
    )


@pytest.mark.parametrize("size", [*SIZES, 10**5])
def test_poisson_background_against_its_closed_form(size):
    """With gamma priors of one rate, the sum is gamma and X is beta-binomial."""
    y = np.random.default_rng(size).poisson(6, size)
    fit = cmix.fit(y, cmix.PoissonBackground(stats.gamma(2), stats.gamma(3.5)))
    some = np.array([1, 6, 20])
    law, posterior = stats.betabinom(some, 2, 3.5), fit.posterior(some)
    shape = 5.5 + y.sum()
    evidence = special.gammaln(shape) - special.gammaln(5.5) - shape * np.log1p(size)
    assert abs(fit.log_evidence - evidence + special.gammaln(y + 1).sum()) <= TOL
    assert (abs(posterior.mean() - law.mean()) <= TOL * law.std()).all()
    assert (abs(posterior.std() - law.std()) <= TOL * law.std()).all()
    assert abs(posterior.cdf(some // 2) - law.cdf(some // 2)).max() <= TOL
    np.testing.assert_array_equal(posterior.ppf(LEVELS), law.ppf(LEVELS))
    totals = stats.gamma(shape, scale=1 / (1 + size)).ppf((np.arange(20_000) + 0.5) / 20_000)
    ends = np.array(fit.parameter("signal").interval(0.9))[:, None]
    assert abs(stats.beta(2, 3.5).cdf(ends / totals).mean(axis=1) - [0.05, 0.95]).max() <= TOL


@pytest.mark.parametrize("size", SIZES)
def test_poisson_background(size):
    priors = {"signal": stats.uniform(1, 6), "background": stats.gamma(100, scale=0.02)}
    y = np.random.default_rng(size).poisson(5, size)
    compare(
        cmix.PoissonBackground(**priors), dense_grid.poisson_background, priors, {"y": y}, order=14
    )


@pytest.mark.parametrize("size", SIZES)
def test_levels(size):
    def model(p, y):
        return [
            (np.log(share) + stats.norm.logpdf(y, level, p.noise), Atom(level))
            for level, share in ((-1, p.first), (2, 1 - p.first))
        ]

    rng = np.random.default_rng(size)
    y = np.round(rng.choice([-1, 2], size) + rng.normal(0, 1.2, size), 1)
    priors = {"noise": stats.lognorm(0.7), "first": stats.uniform()}
    compare(cmix.Levels([-1, 2], noise=priors["noise"]), model, priors, {"y": y})


@pytest.mark.parametrize("size", SIZES)
def test_custom(size):
    def model(p, y):
        return [
            (stats.binom.logpmf(x, 2, p.share) + stats.poisson.logpmf(y, 1 + p.gain * x), Atom(x))
            for x in range(3)
        ]

    priors = {"share": stats.beta(2, 2), "gain": stats.gamma(3)}
    family = cmix.Custom(
        lambda p: stats.binom(2, p.share),
        lambda x, p: stats.poisson(1 + p.gain * x),
        range(3),
        **priors,
    )
    y = family.given(share=0.4, gain=4).sample(size, rng=size)[1]
    compare(family, model, priors, {"y": y}, order=10)


@pytest.mark.parametrize("size", SIZES)
def test_finite_from_a_function(size):
    def joint(one, lost):
        return [
            [(1 - one) * (1 - lost), (1 - one) * lost, 0 * one],
            [0 * one, one * lost / 2, one * (1 - lost / 2)],
        ]

    def model(p, y):
        table = joint(p.one, p.lost)
        return [(np.log(np.hstack(table[x])[:, y.astype(int)]), Atom(x)) for x in range(2)]

    priors = {"one": stats.beta(0.5, 0.5), "lost": stats.uniform(0, 0.8)}
    family = cmix.Finite.from_function(joint, **priors)
    y = family.given(one=0.3, lost=0.4).sample(size, rng=size)[1]
    compare(family, model, priors, {"y": y})


def test_a_nan_likelihood_is_refused():
    family = cmix.Custom(
        lambda p: [0.5, 0.5], lambda x, p: stats.norm(x, p.sd), [0, 1], sd=stats.norm(3, 1)
    )
    with pytest.raises(ValueError, match="NaN at"):
        cmix.fit([0.1, 0.9, 1.4], family)


@pytest.mark.parametrize("size", [5, 60])
def test_every_reading_is_a_spike_when_all_are_precise(size):
    """As se sinks to 0, either no X is null or one is, and then the mean is that reading."""
    y = np.random.default_rng(size).normal(0.5, 1, size)
    family = cmix.NormalMeans(noise=1, mean=stats.norm(), scale=1, sparsity=stats.uniform())
    none = stats.multivariate_normal(cov=np.eye(size) + 1).logpdf(y) + special.betaln(1, size + 1)
    one = stats.norm.logpdf(y[:, None], y).sum(axis=0) - stats.norm.logpdf(0) + stats.norm.logpdf(y)
    evidence = special.logsumexp([none, *(one + special.betaln(2, size))])
    assert abs(cmix.fit(y, family, se=1e-8).log_evidence - evidence) <= TOL


def test_no_readings_leave_the_heavy_tailed_priors():
    fit = cmix.fit([], cmix.NormalMeans(noise=1, sparsity=cmix.UNKNOWN))
    assert abs(fit.log_evidence) <= TOL
    assert abs(fit.parameter("sparsity").mean() - 1 / 3) <= TOL * stats.beta(0.5, 1).std()


def test_the_plug_in_refuses_a_null_that_collapses_onto_one_reading():
    family = cmix.NormalMeans(noise=stats.expon(), scale=1, sparsity=0.2)
    with pytest.raises(ValueError, match="likelihood is unbounded"):
        cmix.fit([0.1, 0.7, 1.9], family, method="plugin")


def test_one_spike_on_a_broad_shoulder():
    columns = {"y": np.array([-0.002, 0.463, -0.145]), "se": np.array([0.0063, 0.93, 1.86])}
    cuts = {"mean": -0.002 + np.outer([-1, 1], [0.005, 0.01, 0.02, 0.04, 0.1]).ravel()}
    compare_normal(NORMAL_PRIORS["mean and sparsity"], columns, cuts=cuts)


def test_a_worthless_reading_barely_moves_the_default_priors():
    y, se = normal_readings(30, 2).values()
    family = cmix.NormalMeans(noise=1, sparsity=cmix.UNKNOWN)
    without = cmix.fit(y, family, se=se).posterior(y, se=se)
    fit = cmix.fit(np.append(y, 1e6), family, se=np.append(se, 1e6))
    assert (abs(fit.denoise(y, se=se) - without.mean()) < 0.1 * without.std()).all()


def test_levels_that_are_all_but_certain_take_few_nodes():
    rng = np.random.default_rng(0)
    x = rng.choice([-1, 0, 2], 40)
    y = x + rng.normal(0, 0.02, 40)
    fit = cmix.fit(y, cmix.Levels([-1, 0, 2], noise=stats.uniform(0, 50)))
    assert fit.weights.size < 10_000
    np.testing.assert_allclose(fit.denoise(y, "squared"), x, atol=1e-9)


def test_four_weak_unknowns_need_no_huge_rule(monkeypatch):
    """As the noise shrinks, `mean` has a narrowing bump at each reading."""
    monkeypatch.setattr("cmix._inference.continuous.lattices.MAX_MEMBERS", 2**20)
    y = [4.9, 3.4, 2.4, 2.3, 4.9, 5.0, 4.3, -2.6, 0.7, 4.3]
    se = [1.8, 1.8, 1.7, 0.9, 0.6, 1.9, 1.4, 0.5, 1.9, 2.0]
    fit = cmix.fit(y, cmix.NormalMeans(noise=cmix.UNKNOWN, sparsity=cmix.UNKNOWN), se=se)
    assert fit.quadrature_error <= 1e-4
