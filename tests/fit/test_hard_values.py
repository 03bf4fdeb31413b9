"""Values that break naive arithmetic, against mpmath and closed forms."""

import math

import mpmath
import numpy as np
import pytest
from cases import BY_NAME, assert_same, at, each_case, each_method, every_result
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import cmix
from cmix import UNKNOWN, Choice

each_case_with_se = each_case(lambda case: "se" in case.columns)


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workdps(60):
        yield


def log_poisson(k, mean):
    return k * mpmath.log(mean) - mean - mpmath.loggamma(k + 1)


def log_negative_binomial(k, shape, mean):
    shape, mean = mpmath.mpf(shape), mpmath.mpf(mean)
    ways = mpmath.loggamma(k + shape) - mpmath.loggamma(shape) - mpmath.loggamma(k + 1)
    return ways + k * mpmath.log(mean / (shape + mean)) - shape * mpmath.log1p(mean / shape)


@pytest.mark.parametrize("count", [10**6, 10**9, 5 * 10**15, 2**53])
@pytest.mark.parametrize("dtype", [np.int64, np.uint64, float])
def test_one_huge_count_among_small_ones(count, dtype):
    family = cmix.PoissonBackground(count / 4, 3 * count / 4)
    for y in ([count], [count, count - 1], [0, 8, count], [4] * 300 + [count]):
        y = np.array(y, dtype)
        assert_allclose(cmix.denoise(y, family), y / 4, rtol=1e-15)
    medians = cmix.denoise(y, family, "absolute")
    assert_array_equal(medians, y // 4)
    expected = log_poisson(count, mpmath.mpf(count))
    assert cmix.fit(count, family).log_evidence == pytest.approx(float(expected), rel=1e-13)


@pytest.mark.parametrize("loss", ["absolute", "zero_one", cmix.TruncatedAbsolute(30)], ids=str)
def test_counts_near_a_million(loss):
    y = np.array([999_000, 1_000_000, 1_000_001, 1_000_700])
    signals = np.array([400_000, 400_900, 700_000])
    family = cmix.PoissonBackground(Choice(signals, [5, 4, 1]), Choice(1e6 - signals))
    fit = cmix.fit(y, family)
    x = np.r_[394_000:407_000, 694_000:706_000]
    shares = fit.members["signal"] / (fit.members["signal"] + fit.members["background"])
    heavy = fit.weights > 1e-20
    for reading, estimate in zip(y[1:3], fit.denoise(y, loss)[1:3], strict=True):
        pmf = stats.binom.pmf(x[:, None], reading, shares[heavy]) @ fit.weights[heavy]
        if loss == "absolute":
            assert estimate == x[np.argmax(pmf.cumsum() >= 0.5)]
        else:
            window = [1] if loss == "zero_one" else 30 - np.abs(np.arange(-30, 31))
            assert estimate == x[np.convolve(pmf, window, "same").argmax()]


@each_method
def test_a_count_of_a_billion_under_an_infinite_prior(method):
    y = np.array([1, 2, 10**9, 3] * 2 + [0] * 992)
    fit = cmix.fit(y, cmix.paper.example3(), method=method)
    mean = fit.parameter("signal").mean() + fit.parameter("background").mean()
    assert mean == pytest.approx(y.sum() / (1000 + math.log(2) * (method == "mixture")), rel=1e-6)
    assert_allclose(fit.denoise(y, "absolute"), fit.denoise(y), rtol=1e-4, atol=1)


@each_method
def test_no_background_and_no_signal(method):
    y = np.array([0, 3, 70, 5000, 10**7])
    for loss in ("squared", "absolute", "zero_one", cmix.TruncatedAbsolute(2)):
        means = Choice([0, 4, 1e6])
        found = cmix.denoise(y, cmix.PoissonBackground(means, 0), loss, method=method)
        assert_array_equal(found, y)
        assert not cmix.denoise(y, cmix.PoissonBackground(0, means), loss, method=method).any()


@each_method
def test_a_member_with_no_counts_at_all_does_not_limit_the_others(method):
    y = np.array([[0, 0, 0], [10_000, 9_900, 10_004]])
    family = cmix.PoissonBackground(Choice([0, 2500]), Choice([0, 7500]))
    expected = [[0, 0, 0], [2500, 2475, 2501]]
    assert_array_equal(cmix.denoise(y, family, "absolute", method=method, axis=1), expected)
    fit = cmix.fit([0], cmix.PoissonBackground(Choice([0, 1]), 0))
    assert_array_equal(fit.denoise(y, "zero_one"), y)
    assert_array_equal(fit.posterior(y).cdf(1), y == 0)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("normal", np.inf),
        ("sparse_normal", np.inf),
        ("replicates", np.inf),
        ("levels", np.inf),
        ("sparse_gamma", 0),
        ("beta", 0),
    ],
)
@each_method
def test_a_reading_that_says_nothing(name, value, method):
    case = BY_NAME[name]
    _, y, data = case.draw(12)
    (column,) = data
    y[0], data[column][0] = 1e6 if value else 0, value
    for family in (case.continuous, case.family):
        fit = cmix.fit(y, family, method=method, **data)
        without = cmix.fit(y[1:], family, method=method, **at(data, np.s_[1:]))
        found = fit.posterior(y, **data).mean()
        assert_allclose(found, without.denoise(y, "squared", **data), rtol=1e-3, atol=1e-3)
    assert_allclose(fit.weights, without.weights, rtol=1e-12)
    p = fit.family.known | fit.members
    if name == "levels":
        means = p["probabilities"] @ case.family.levels
    else:
        means = p["mean"] * (1 - p["sparsity"] if name == "sparse_gamma" else 1)
    assert found[0] == pytest.approx(np.sum(fit.weights * means))


@each_case_with_se
@each_method
def test_an_exact_reading_is_its_own_estimate(case, method):
    _, y, data = case.draw(12)
    y[0], data["se"][0] = 2.0, 0
    for family in (case.family, case.continuous):
        fit = cmix.fit(y, family, method=method, **data)
        posterior = fit.posterior(y, **data)
        for loss in ("squared", "absolute", cmix.Pinball(0.01), cmix.TruncatedAbsolute(0.3)):
            assert fit.denoise(y, loss, **data)[0] == 2.0
        assert posterior.std()[0] == 0
        assert posterior.pmf(2.0)[0] == pytest.approx(1, abs=1e-15)
        assert_array_equal(posterior.sample(3, rng=0)[:, 0], 2.0)


def in_units(unit, origin):
    """Normal families, with every length times `unit` and every place moved by `origin`."""
    place = origin + unit * np.array([-1.0, 0.5, 2.0])
    scales = Choice(unit * np.array([0.5, 2.0]))
    return [
        cmix.NormalMeans(noise=1, mean=Choice(place), scale=scales, sparsity=Choice([0, 0.5])),
        cmix.NormalMeans(noise=1),
        cmix.NormalMeans(noise=UNKNOWN, mean=origin, scale=unit, replicates=2),
        cmix.Levels(place, noise=UNKNOWN, probabilities=[0.2, 0.3, 0.5]),
    ]


@each_method
@pytest.mark.parametrize("which", range(4))
@pytest.mark.parametrize(("unit", "origin"), [(1e-150, 0), (1e150, 0), (1, 1e9)])
def test_a_change_of_units_changes_nothing_else(which, unit, origin, method):
    rng = np.random.default_rng(0)
    y, se = rng.normal(0.5, 2, (15, 2) if which == 2 else 15), rng.uniform(0.5, 1.5, 15)

    def results(unit, origin):
        readings, errors = origin + unit * y, unit * se
        fit = cmix.fit(readings, in_units(unit, origin)[which], method=method, se=errors)
        posterior = fit.posterior(readings, se=errors)
        places = [posterior.mean(), posterior.ppf(0.2)]
        places += [fit.denoise(readings, cmix.TruncatedAbsolute(unit), se=errors)]
        spread = posterior.std() / unit
        return *((np.array(places) - origin) / unit), spread, posterior.cdf(origin + 0.3 * unit)

    assert_allclose(results(unit, origin), results(1, 0), atol=2e-4 if which else 2e-6)


@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_a_change_in_the_unit_of_exposure(unit):
    _, y, data = BY_NAME["sparse_gamma"].draw(15)

    def results(unit):
        family = cmix.GammaPoisson(Choice([1, 3]), UNKNOWN, 0.3, 0.5 / unit)
        exposure = unit * data["exposure"]
        posterior = cmix.fit(y, family, exposure=exposure).posterior(y, exposure=exposure)
        return unit * np.array([posterior.mean(), posterior.std(), posterior.ppf(0.9)])

    assert_allclose(results(unit), results(1), atol=2e-4)


@each_method
def test_tiny_errors_and_a_far_outlier(method):
    rng = np.random.default_rng(0)
    y = 0.015 + 8e-5 * rng.standard_normal(30)
    y[0] += 0.8
    family = cmix.NormalMeans(noise=1, mean=0.015, scale=Choice([1e-4, 1e-3]), sparsity=0.9)
    posterior = cmix.fit(y, family, method=method, se=8e-5).posterior(y, se=8e-5)
    kept = 1 / (1 + 0.08**2)
    assert posterior.mean()[0] == pytest.approx(0.015 + kept * (y[0] - 0.015), rel=1e-13)
    assert posterior.std()[0] == pytest.approx(8e-5 * kept**0.5, rel=1e-9)
    assert posterior.lfsr()[0] == 0
    levels = cmix.Levels([0.015, 0.0151], noise=1)
    assert cmix.denoise(y, levels, method=method, se=8e-5)[0] == pytest.approx(0.0151, rel=1e-12)
    estimates = cmix.denoise(y, cmix.NormalMeans(noise=1), method=method, se=8e-5)
    assert_allclose(estimates, y, atol=1e-6)


def test_the_plugin_finds_a_weak_signal():
    y = np.random.default_rng(0).normal(0, 1.03**0.5, 100_000)
    fit = cmix.fit(y, cmix.NormalMeans(noise=1), method="plugin")
    best = stats.norm.logpdf(y, y.mean(), y.std()).sum()
    assert fit.log_likelihood == pytest.approx(best, abs=1e-5)
    assert fit.parameter("scale").mean() == pytest.approx(math.sqrt(y.var() - 1), rel=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_the_plugin_is_no_worse_than_its_limiting_law(seed):
    rng = np.random.default_rng(seed)
    y = rng.poisson(5, 300)
    plain = stats.poisson.logpmf(y, y.mean()).sum()
    assert cmix.fit(y, cmix.GammaPoisson(), method="plugin").log_likelihood >= plain - 1e-8
    y = rng.binomial(20, 0.3, 300)
    plain = stats.binom.logpmf(y, 20, y.mean() / 20).sum()
    fit = cmix.fit(y, cmix.BetaBinomial(), method="plugin", trials=20)
    assert fit.log_likelihood >= plain - 1e-8


@pytest.mark.parametrize(
    ("family", "y", "data"),
    [
        (cmix.NormalMeans(noise=1, mean=1e9, scale=Choice([0, 1e-12])), 1e9 + 1, {}),
        (cmix.NormalMeans(noise=1, mean=0.1, scale=1, sparsity=1), 3, {}),
        (cmix.GammaPoisson(1e30, 0.1), 3, {}),
        (cmix.GammaPoisson(1, 0), 0, {}),
        (cmix.BetaBinomial(0.1, 1e30), 3, {"trials": 9}),
        (cmix.BetaBinomial(1, 2), 9, {"trials": 9}),
        (cmix.BetaBinomial(0, 2), 0, {"trials": 9}),
        (cmix.Levels([0.1, 1e9], noise=1), 0, {}),
    ],
    ids=range(8),
)
def test_a_posterior_piled_on_a_point(family, y, data):
    fit = cmix.fit(y, family, **data)
    posterior = fit.posterior(y, **data)
    point = family.levels[0] if isinstance(family, cmix.Levels) else family.mean
    assert 0 <= posterior.std() < 1e-11
    truncated = fit.denoise(y, cmix.TruncatedAbsolute(1), **data)
    found = [posterior.mean(), *posterior.interval(), truncated, posterior.sample(rng=0)]
    assert_allclose(found, point, rtol=1e-12, atol=1e-30)


@pytest.mark.parametrize("shape", [1e-8, 0.3, 1, 40, 1e7, 1e18])
@pytest.mark.parametrize(("y", "mean"), [(0, 5), (7, 1e-6), (900, 1e3), (10**12, 1.1e12)])
def test_gamma_poisson_in_extreme_regimes(shape, y, mean):
    fit = cmix.fit(y, cmix.GammaPoisson(shape, mean / 4), exposure=4)
    expected = float(log_negative_binomial(y, shape, mean))
    assert fit.log_evidence == pytest.approx(expected, rel=1e-11, abs=1e-13)
    law = stats.gamma(shape + y, scale=1 / (4 * shape / mean + 4))
    posterior = fit.posterior(y, exposure=4)
    assert_allclose([posterior.mean(), posterior.std()], [law.mean(), law.std()], rtol=1e-7)
    assert_allclose(posterior.ppf([0.01, 0.9]), law.ppf([0.01, 0.9]), rtol=1e-8, atol=1e-300)


@pytest.mark.parametrize("shape", [1e-3, 0.5, 30, 1e9])
@pytest.mark.parametrize(
    ("y", "mean", "background"),
    [
        (0, 2, 3),
        (1, 2, 3),
        (9, 1e-4, 5),
        (9, 5, 1e-9),
        (400, 20, 300),
        (400, 1e4, 400),
        (3, 9, 900),
    ],
)
def test_gamma_poisson_in_a_background(shape, y, mean, background):
    terms = [0.25 * mpmath.exp(log_poisson(y, mpmath.mpf(background)))] + [
        0.75 * mpmath.exp(log_negative_binomial(j, shape, mean) + log_poisson(y - j, background))
        for j in range(y + 1)
    ]
    total = mpmath.fsum(terms)
    null, *shares = (float(term / total) for term in terms)
    signal = stats.gamma(shape + np.arange(y + 1), scale=mean / (shape + mean))
    fit = cmix.fit(y, cmix.GammaPoisson(shape, mean, 0.25, background))
    posterior = fit.posterior(y)
    assert fit.log_evidence == pytest.approx(float(mpmath.log(total)), rel=1e-11)
    assert posterior.null_probability() == pytest.approx(null, rel=1e-10, abs=1e-300)
    assert posterior.mean() == pytest.approx(shares @ signal.mean(), rel=1e-9, abs=1e-30)
    assert posterior.sf(0.1) == pytest.approx(shares @ signal.sf(0.1), rel=1e-9, abs=1e-30)


@pytest.mark.parametrize("concentration", [1e-6, 1, 300, 1e15])
@pytest.mark.parametrize(
    ("y", "trials", "mean"),
    [(0, 5, 0.5), (5, 5, 1e-9), (3, 10**9, 0.999), (4 * 10**11, 10**12, 0.3)],
)
def test_beta_binomial_in_extreme_regimes(concentration, y, trials, mean):
    a, b = mpmath.mpf(mean) * concentration, (1 - mpmath.mpf(mean)) * concentration
    ways = mpmath.binomial(trials, y)
    expected = mpmath.log(ways * mpmath.beta(a + y, b + trials - y) / mpmath.beta(a, b))
    fit = cmix.fit(y, cmix.BetaBinomial(mean, concentration), trials=trials)
    assert fit.log_evidence == pytest.approx(float(expected), rel=1e-11)
    mean = float((a + y) / (a + b + trials))
    assert fit.denoise(y, trials=trials) == pytest.approx(mean, rel=1e-13, abs=0)


def test_a_beta_law_with_huge_parameters():
    posterior = cmix.fit(0, cmix.BetaBinomial(0.1, 2e11), trials=0).posterior(0, trials=0)
    law = stats.beta(2e10, 1.8e11)
    z = np.array([-3, 0, 0.5, 2])
    x = law.mean() + law.std() * z
    # Edgeworth's series, since some versions of SciPy are wrong here in the sixth digit.
    cdf = stats.norm.cdf(z) - stats.norm.pdf(z) * law.stats("s") * (z * z - 1) / 6
    assert_allclose([posterior.cdf(x), posterior.sf(x)], [cdf, 1 - cdf], atol=1e-10)


def test_replicates_are_a_multivariate_normal():
    y = np.array([[1.0, 2.5, np.nan, 0.2], [np.nan, -3.0, np.nan, np.nan], [4, 4, 4.001, 9]])
    se = np.array([[0.5, 2.0, 1.0, 0.1], [1.0, 3.0, 1.0, 1.0], [1e-3, 1e-3, 1e-2, 30]])
    fit = cmix.fit(y, cmix.NormalMeans(noise=1.5, mean=1, scale=2, replicates=4), se=se)
    densities = [
        stats.multivariate_normal(np.ones(ok.sum()), 4 + np.diag((1.5 * s[ok]) ** 2)).pdf(row[ok])
        for row, s, ok in zip(y, se, ~np.isnan(y), strict=True)
    ]
    assert_allclose(fit.predictive(y, se=se), densities, rtol=1e-7)
    one_each = every_result(fit.family, y, {"se": se[:, 1]})
    assert_same(one_each, every_result(fit.family, y, {"se": se[:, [1] * 4]}))


def test_far_tails_keep_their_relative_accuracy():
    posterior = cmix.fit(300, cmix.PoissonBackground(1, 3)).posterior(300)
    assert posterior.sf(250) == pytest.approx(stats.binom.sf(250, 300, 0.25), rel=1e-11, abs=0)
    assert posterior.ppf(1e-33) == stats.binom.ppf(1e-33, 300, 0.25)
    posterior = cmix.fit(40, cmix.NormalMeans(noise=1, mean=0, scale=1)).posterior(40)
    assert posterior.lfsr() == pytest.approx(special.ndtr(-20 * 2**0.5), rel=1e-11, abs=0)
    assert posterior.ppf(1e-100) == pytest.approx(20 + special.ndtri(1e-100) / 2**0.5)
