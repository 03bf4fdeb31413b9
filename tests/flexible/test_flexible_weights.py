"""The flexible source's equations, against plain formulas, enumeration and a Gibbs sampler."""

import itertools

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import cmix
from cmix import channels, sources
from cmix._core import collapsed
from cmix._data.summaries import Summary
from cmix._mixture.flexible import inferences
from cmix._mixture.flexible.compression import Sequences

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # public calls silence these


def weighed(channel, null=None, method="mixture", unimodal=False, **data):
    """The inference, and the prior masses of its components that have any."""
    rows = {name: np.array([column], float) for name, column in data.items()}
    summary = Summary(rows, np.ones(rows["y"].shape))
    family = cmix.Compound(sources.Flexible(null, unimodal), channel)
    ((_, inference),) = inferences(family, summary, method, 1e-8 if method == "mixture" else None)
    masses = Sequences(inference.components.model, summary).components()[1][0]
    return inference, masses[masses > 0]


def normal_case(size, seed=0, **options):
    """Readings, the fit, and under each component their likelihoods and X's means and sds."""
    rng = np.random.default_rng(seed)
    se = rng.uniform(0.5, 2, size)
    y = rng.normal(0, 2, size) * (rng.random(size) < 0.6) + se * rng.standard_normal(size)
    inference, masses = weighed(channels.Normal(), y=y, se=se, **options)
    centres, widths = (field[0, : masses.size] for field in inference.components[1:])
    likelihood = stats.norm.pdf(y[:, None], centres, np.hypot(widths, se[:, None]))
    kept = widths**2 / (widths**2 + se[:, None] ** 2)
    given = centres + kept * (y[:, None] - centres), kept**0.5 * se[:, None]
    return y, se, inference, masses, likelihood, given


def left_out(likelihood, masses):
    """Responsibilities, by updating one reading at a time from all the others."""
    shares = np.zeros(likelihood.shape)
    for _ in range(5000):
        earlier = shares.copy()
        for t, row in enumerate(likelihood):
            terms = row * (masses + (shares.sum(axis=0) - shares[t]))
            shares[t] = terms / terms.sum()
        if abs(shares - earlier).max() < 1e-11:
            return shares
    raise AssertionError


@pytest.mark.parametrize("null", [None, 0])
@pytest.mark.parametrize("size", [1, 3, 25])
def test_normal_laws_match_plain_formulas(size, null):
    y, se, _, masses, likelihood, (centres, sds) = normal_case(size, null=null)
    shares = left_out(likelihood, masses)
    law = cmix.infer(y, sources.Flexible(null), se=se, tol=1e-8)
    means = (shares * centres).sum(axis=1)
    variances = (shares * (sds**2 + (centres - means[:, None]) ** 2)).sum(axis=1)
    np.testing.assert_allclose(law.mean(), means, atol=1e-6)
    np.testing.assert_allclose(law.std(), variances**0.5, rtol=1e-6)

    def cdf(x):
        z = (np.reshape(x, (-1, 1)) + 1e-12 - centres) / (sds + 1e-300)
        return (shares * special.ndtr(z)).sum(axis=1)

    for x in (-1.5, 0, 0.3):
        np.testing.assert_allclose(law.cdf(x), cdf(x), atol=1e-6)
        np.testing.assert_allclose(law.sf(x), 1 - cdf(x), atol=1e-6)
    for q in (1e-4, 0.025, 0.5, 0.7, 0.975):
        assert ((cdf(law.ppf(q) - 1e-4) <= q) & (q <= cdf(law.ppf(q) + 1e-4))).all()
    np.testing.assert_allclose(law.lfsr(), np.minimum(cdf(0), 1 - cdf(-1e-9)), atol=1e-6)
    if null is not None:
        np.testing.assert_allclose(law.null_probability(), shares[:, 0], atol=1e-6)

    totals = masses + shares.sum(axis=0)
    new = likelihood * totals  # readings beside the fitted ones are new
    np.testing.assert_allclose(law.fit.predictive(y, se=se), new.sum(axis=1) / totals.sum(), 1e-6)
    np.testing.assert_allclose(
        law.fit.denoise(y + 1e-12, se=se), (new * centres).sum(axis=1) / new.sum(axis=1), atol=1e-6
    )


@pytest.mark.parametrize("null", [None, 0, 0.5])
@pytest.mark.parametrize("name", ["exposure", "trials"])
def test_laws_of_counts_match_plain_formulas(name, null):
    y, amount = np.array([0, 0, 1, 3, 7, 20, 2, 140]), np.array([4, 30, 2, 9, 7, 45, 50, 300])
    channel = channels.Poisson() if name == "exposure" else channels.Binomial()
    inference, masses = weighed(channel, null, y=y, **{name: amount})
    atoms, k, n = int(null is not None), y[:, None], amount[:, None]
    centres, widths = (field[0, atoms : masses.size] for field in inference.components[1:])
    if name == "exposure":
        shape, rate = widths**-2, widths**-2 / np.exp(centres)
        likelihood = stats.nbinom.pmf(k, shape, rate / (rate + n))
        given, at_null = (
            stats.gamma(shape + k, scale=1 / (rate + n)),
            stats.poisson(n * (null or 0)),
        )
    else:
        a, b = (1 + np.exp(centres)) / widths**2, (1 + np.exp(-centres)) / widths**2
        likelihood = stats.betabinom.pmf(k, n, a, b)
        given, at_null = stats.beta(a + k, b + (n - k)), stats.binom(n, null or 0)
    shares = left_out(np.c_[at_null.pmf(k)[:, :atoms], likelihood], masses)
    atom, rest = shares[:, 0] * atoms, shares[:, atoms:]
    law = cmix.infer(y, sources.Flexible(null), tol=1e-8, **{name: amount})
    means = atom * (null or 0) + (rest * given.mean()).sum(axis=1)
    squares = atom * (null or 0) ** 2 + (rest * (given.var() + given.mean() ** 2)).sum(axis=1)
    np.testing.assert_allclose(law.mean(), means, rtol=1e-5)
    np.testing.assert_allclose(law.std(), (squares - means**2) ** 0.5, rtol=1e-5)
    below = atom * (null == 0) + (rest * given.cdf(0.2)).sum(axis=1)
    np.testing.assert_allclose(law.cdf(0.2), below, atol=1e-5)
    if atoms:
        np.testing.assert_allclose(law.null_probability(), atom, atol=1e-5)


def partitions(items):
    if not items:
        yield []
        return
    for rest in partitions(items[1:]):
        for place in range(len(rest) + 1):
            yield [
                *rest[:place],
                [items[0], *itertools.chain(*rest[place:][:1])],
                *rest[place + 1 :],
            ]


def enumerated(likelihood, masses):
    """The exact responsibilities: a sum over the ways to seat the readings at tables, each of which
    draws a component from the prior."""
    shares = np.zeros(likelihood.shape)
    for tables in partitions(list(range(len(likelihood)))):
        terms = [masses * likelihood[table].prod(axis=0) for table in tables]
        weight = np.prod(
            [special.gamma(len(t)) * s.sum() for t, s in zip(tables, terms, strict=True)]
        )
        for table, term in zip(tables, terms, strict=True):
            shares[table] += weight * term / term.sum()
    return shares / shares.sum(axis=1, keepdims=True)


def gibbs(likelihood, masses, sweeps, chains, rng):
    """The same by collapsed Gibbs sampling."""
    size, width = likelihood.shape
    held, shares = np.tile(masses, (chains, 1)), np.zeros(likelihood.shape)
    labels, each = np.zeros((size, chains), int), np.arange(chains)
    for sweep, t in itertools.product(range(sweeps), range(size)):
        held[each, labels[t]] -= sweep > 0
        terms = likelihood[t] * held.clip(0)
        terms /= terms.sum(axis=1, keepdims=True)
        labels[t] = (terms.cumsum(axis=1) < rng.random((chains, 1))).sum(axis=1).clip(0, width - 1)
        held[each, labels[t]] += 1
        shares[t] += terms.sum(axis=0) * (sweep >= sweeps // 3)
    return shares / shares.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(("size", "most"), [(1, 1e-6), (3, 0.06), (6, 0.06)])
@pytest.mark.parametrize("null", [None, 0])
def test_means_are_near_those_of_enumeration(size, most, null):
    y, se, _, masses, likelihood, (centres, _) = normal_case(size, null=null)
    law, exact = cmix.infer(y, sources.Flexible(null), se=se), enumerated(likelihood, masses)
    assert (abs(law.mean() - (exact * centres).sum(axis=1)) < most * law.std()).all()


def test_means_are_near_those_of_a_gibbs_sampler():
    y, se, _, masses, likelihood, (centres, _) = normal_case(40, null=0)
    sampled = gibbs(likelihood, masses, 120, 100, np.random.default_rng(0))
    law = cmix.infer(y, sources.Flexible(0), se=se)
    assert np.mean(((law.mean() - (sampled * centres).sum(axis=1)) / law.std()) ** 2) < 0.05**2


@pytest.mark.parametrize("leave_out", [True, False])
@pytest.mark.parametrize("seed", range(30))
def test_the_solver_settles_on_poor_components(seed, leave_out):
    rng = np.random.default_rng(seed)
    rows = rng.integers(1, 300)
    logs = -0.5 * (rng.normal(0, 10 ** rng.uniform(-1, 2), (rows, 1)) - rng.normal(0, 5, 24)) ** 2
    likelihood = (logs + rng.normal(0, rng.choice([0, 3]), logs.shape))[None]
    collapsed.exponentiate(likelihood)
    counts = np.ceil(10 ** rng.uniform(-1, rng.uniform(0, 5), (1, rows)))
    masses = 10 ** rng.uniform(-4, 0, (1, 24))
    totals, attempts = collapsed.solve(likelihood, counts, masses, 1e-6, leave_out)
    assert attempts < 2
    collapsed.share(likelihood, totals, np.full((1, rows), leave_out, np.uint8))
    np.testing.assert_allclose(masses + counts @ likelihood[0], totals, rtol=1e-4)


@pytest.mark.parametrize("attempt", [1, 2])
def test_the_fallbacks_find_the_same_totals(attempt):
    *_, inference, masses, likelihood, _ = normal_case(30)
    padding = (0, inference.totals.size - masses.size)
    padded = np.pad(likelihood + 1e-90, [(0, 0), padding], "edge")[None]
    arguments = padded, np.ones((1, 30)), np.pad(masses, padding)[None], 1e-7, True, 0, attempt
    totals, attempts = collapsed.solve(*arguments)
    assert attempts == attempt
    np.testing.assert_allclose(totals, inference.totals, rtol=1e-5)


@pytest.mark.parametrize(("size", "most"), [(1, 2e-3), (60, 2e-3), (3000, 0.01)])
def test_the_plugin_is_within_its_gap_of_the_maximum(size, most):
    *_, inference, masses, likelihood, _ = normal_case(size, method="plugin")
    weights = inference.totals[0, : masses.size] / inference.totals.sum()
    assert inference.log_evidence == pytest.approx(np.log(likelihood @ weights).sum())
    assert 0 <= inference.likelihood_gap < most

    def loss(w):
        densities = likelihood @ w + 1e-300
        return size * w.sum() - np.log(densities).sum(), size - (1 / densities) @ likelihood

    start, bounds = np.full(masses.size, 1 / masses.size), optimize.Bounds(0)
    rival = optimize.minimize(loss, start, jac=True, bounds=bounds, tol=1e-12).x
    reached = np.log(likelihood @ rival / rival.sum()).sum()
    assert reached <= inference.log_evidence + inference.likelihood_gap + 1e-9


def test_a_unimodal_source_is_symmetric_about_its_null():
    y = np.random.default_rng(0).exponential(3, 200)
    fit = cmix.fit(y, sources.Flexible(1, unimodal=True), se=1)
    steps = np.arange(1.0, 8)
    np.testing.assert_allclose(fit.denoise(1 + steps, se=1) - 1, 1 - fit.denoise(1 - steps, se=1))


def test_the_predictive_density_sums_to_one():
    y, se, *_ = normal_case(50)
    grid = np.linspace(-60, 60, 20001)
    densities = cmix.fit(y, se=se).predictive(grid, se=1)
    assert integrate.trapezoid(densities, grid) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("data", [{"se": 1.5}, {"exposure": 2}, {"trials": 12}])
@pytest.mark.parametrize("null", [None, 0])
def test_draws_and_other_losses_follow_the_law(data, null):
    y, source = [0, 0, 1, 2, 5, 9], sources.Flexible(null)
    law = cmix.infer(y, source, **data)
    draws = law.sample(20000, rng=0)
    assert (abs(draws.mean(axis=0) - law.mean()) < 0.04 * law.std()).all()
    np.testing.assert_allclose((draws <= 0.3).mean(axis=0), law.cdf(0.3), atol=0.015)
    for loss in (cmix.TruncatedAbsolute(0.2), cmix.Pinball(0.2)):
        best = cmix.denoise(y, source, loss, **data)
        rivals = np.quantile(draws, np.linspace(0.02, 0.98, 25), axis=0)[:, None]
        least = loss(rivals, draws).mean(axis=1).min(axis=0)
        assert (loss(best, draws).mean(axis=0) <= 1.01 * least).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "fits", "chains"), [(6, 10, 0), (20, 6, 80), (100, 4, 30), (500, 2, 10)]
)
def test_distance_from_the_exact_average(size, fits, chains):
    """With -s, it prints the manual's figures."""
    distances = []
    for seed in range(fits):
        null, rng = (None, 0)[seed % 2], np.random.default_rng(seed)
        y, se, _, masses, likelihood, (centres, _) = normal_case(size, seed, null=null)
        exact = (
            gibbs(likelihood, masses, 240, chains, rng)
            if chains
            else enumerated(likelihood, masses)
        )
        law = cmix.infer(y, sources.Flexible(null), se=se)
        distances += [*abs(law.mean() - (exact * centres).sum(axis=1)) / law.std()]
    typical = np.mean(np.square(distances)) ** 0.5
    print(f"T = {size}: rms {typical:.2f}, worst {max(distances):.2f}")
    assert typical < 0.1


def test_newtons_method_settles_at_once_on_very_many_distinct_rows(monkeypatch):
    rng = np.random.default_rng(1)
    exposure = rng.lognormal(0, 1, 10**6)
    background = exposure * rng.gamma(4, 0.6, exposure.size)
    y = rng.poisson(background + exposure * rng.gamma(1, 2, exposure.size))
    solve, solved = collapsed.solve, []
    monkeypatch.setattr(collapsed, "solve", lambda *a: solved.append(solve(*a)) or solved[-1])
    cmix.fit(y, background_counts=background, exposure=exposure)
    assert [attempts.item() for _, attempts in solved] == [0]
