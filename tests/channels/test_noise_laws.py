"""Estimated standard errors, replicates with their own variances, and per-position backgrounds."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, special, stats

import cmix
from cmix import UNKNOWN, Choice, Compound, GammaPoisson, NormalMeans, channels, sources
from cmix._plan import PLAIN, planning

Y, SE = np.array([0.2, -1.1, 2.5, 9.0, -0.4, 0.9]), np.array([0.4, 1.3, 0.2, 0.9, 2.2, 0.7])
DF = np.array([1, 2, 2, 4, 7.5, 30])
ON, OFF = np.array([0, 1, 3, 9, 14, 60]), np.array([0, 4, 0, 11, 30, 22])
EXPOSURE = np.array([1, 0.5, 2, 1, 0, 3])
LINE = np.linspace(-40, 40, 16001)
RATES = np.exp(np.linspace(-40, 6, 23001))


def replicated(size, count, seed, spread=4, sparsity=0.7):
    """Effects, and readings whose variances are inverse chi-squared."""
    rng = np.random.default_rng(seed)
    x = rng.normal(0, 2, size) * (rng.random(size) >= sparsity)
    sd = np.sqrt(spread / rng.chisquare(spread, (size, 1)))
    return x, x[:, None] + sd * rng.normal(size=(size, count))


def summarised(readings):
    count = readings.shape[1]
    return readings.mean(1), {"se": readings.std(1, ddof=1) / count**0.5, "df": count - 1}


def joint_with_estimates(x, y, se, df, prior_df, scale):
    """P(y, se² | x), summed over a grid of the true variance; (positions, x)."""
    variance = np.exp(np.linspace(-7, 16, 185))[:, None]
    weights = stats.invgamma.pdf(variance, prior_df / 2, scale=prior_df * scale / 2) * variance / 8
    weights = weights * stats.gamma.pdf(se**2, df / 2, scale=2 * variance / df)
    return np.array(
        [
            w @ (np.exp(-((at - x) ** 2) / variance / 2) / np.sqrt(math.tau * variance))
            for at, w in zip(y, weights.T, strict=True)
        ]
    )


def joint_with_off(x, shape, mean, alpha, background=0):
    """P(on, off | x), summed over a grid of the background; (positions, x)."""
    b = np.exp(np.linspace(-45, 6, 511))[:, None]
    weights = stats.gamma.pdf(b, shape, scale=mean / shape) * b / 10 * stats.poisson.pmf(OFF, b)
    means = (e * (x + background) + alpha * b for e in EXPOSURE)
    terms = (
        np.exp(special.xlogy(k, m) - m - math.lgamma(k + 1)) for k, m in zip(ON, means, strict=True)
    )
    return np.array([w @ each for w, each in zip(weights.T, terms, strict=True)])


def assert_matches(law, x, masses, tol=1e-4):
    """`masses` are those of the midpoints x, for each position."""
    masses = masses / masses.sum(axis=1, keepdims=True)
    mean = masses @ x
    sd = np.sqrt((masses * (x - mean[:, None]) ** 2).sum(axis=1))
    assert np.all(abs(law.mean() - mean) <= tol * sd)
    assert_allclose(law.std(), sd, rtol=2 * tol)
    places = np.arange(x.size)
    cdfs = [interpolate.CubicSpline(places, row).antiderivative() for row in masses]
    for level in 0.025, 0.9:
        found = [
            cdf(np.interp(at, x, places)) for at, cdf in zip(law.ppf(level), cdfs, strict=True)
        ]
        assert_allclose(found, level, atol=2 * tol)


@pytest.mark.parametrize(
    ("source", "density"),
    [
        (sources.Normal(0.5, 1.5), stats.norm(0.5, 1.5)),
        (sources.Laplace(0, 2), stats.laplace(0, 2)),
    ],
)
def test_estimated_errors_match_a_dense_grid(source, density):
    family = Compound(source, channels.Normal(variance_df=3, variance_scale=0.6))
    masses = joint_with_estimates(LINE, Y, SE, DF, 3, 0.6) * density.pdf(LINE)
    assert_matches(cmix.infer(Y, family, se=SE, df=DF), LINE, masses)


def test_a_null_and_choices_of_the_law_match_enumeration():
    x, laws = LINE[::4], [(2, 0.3), (2, 2), (9, 0.3), (9, 2)]
    family = NormalMeans(
        noise=1,
        mean=0,
        scale=3,
        sparsity=0.6,
        variance_df=Choice([2, 9]),
        variance_scale=Choice([0.3, 2]),
    )
    joint = np.array([joint_with_estimates(x, Y, SE, DF, *law) for law in laws])
    null, slab = 0.6 * joint[..., x.size // 2], 0.4 * joint * stats.norm.pdf(x, 0, 3) * 0.02
    totals = null + slab.sum(axis=2)
    weights = totals.prod(axis=1) / totals.prod(axis=1).sum()
    law = cmix.infer(Y, family, se=SE, df=DF)
    assert_allclose(law.null_probability(), weights @ (null / totals), rtol=1e-4)
    assert_allclose(law.mean(), weights @ (slab @ x / totals), atol=1e-5)


def test_the_nodes_come_close_to_the_full_posterior():
    shapes, scales = stats.lognorm(1, scale=5), stats.lognorm(1.5, scale=0.5)
    family = NormalMeans(noise=1, mean=0, scale=3, variance_df=shapes, variance_scale=scales)
    z = np.linspace(-4, 4, 21)
    prior_df, scale = 5 * np.exp(z)[:, None, None, None], 0.5 * np.exp(1.5 * z)[:, None, None]
    x, (y, se, df) = LINE[::16], (column[:, None] for column in (Y, SE, DF))
    width = np.sqrt((prior_df * scale + df * se**2) / (prior_df + df))
    joint = stats.t.pdf(y, prior_df + df, x, width) * stats.norm.pdf(x, 0, 3)
    joint *= stats.f.pdf(se**2, df, prior_df, scale=scale)
    totals = joint.sum(axis=3, keepdims=True)
    weights = (
        totals.prod(axis=2, keepdims=True) * np.exp(-np.add.outer(z**2, z**2) / 2)[..., None, None]
    )
    masses = (weights * joint / totals).sum(axis=(0, 1))
    assert_matches(cmix.infer(Y, family, se=SE, df=DF), x, masses, tol=0.02)


def test_an_infinite_df_is_the_model_of_known_errors():
    se, family = np.array([0.4, 1.3, 0, 0.9, math.inf, 0.7]), NormalMeans(noise=1)
    known, found = cmix.infer(Y, family, se=se), cmix.infer(Y, family, se=se, df=math.inf)
    assert np.all(abs(found.mean() - known.mean()) <= 2e-4 * known.std())
    assert found.mean()[2] == Y[2]
    assert found.fit.log_evidence == pytest.approx(known.fit.log_evidence, abs=1e-3)


def test_an_estimate_of_zero_is_only_below_the_least():
    se = np.array([0.4, 1.3, 0, 0.9, 2.2, 0.7])
    family = NormalMeans(noise=1, mean=0.5, scale=1.5, variance_df=3, variance_scale=0.6)
    below = 0.4 * np.sqrt((np.arange(20) + 0.5) / 20)
    x = LINE[::8]
    masses = joint_with_estimates(x, Y, np.where(se, se, 1), 2, 3, 0.6)
    masses[2] = joint_with_estimates(x, Y[[2] * 20], below, 2, 3, 0.6).sum(axis=0)
    law = cmix.infer(Y, family, se=se, df=2)
    assert_matches(law, x, masses * stats.norm.pdf(x, 0.5, 1.5), tol=3e-3)


@pytest.mark.parametrize("method", ["mixture", "plugin"])
def test_many_tied_replicates_leave_the_noise_its_size(method):
    readings = np.random.default_rng(0).normal(0, 0.5, (300, 2)).round()
    y, errors = summarised(readings)
    assert (errors["se"] == 0).mean() > 0.4
    for law in (
        cmix.infer(y, NormalMeans(noise=1, mean=0, scale=5), method=method, **errors),
        cmix.infer(
            readings, NormalMeans(noise=UNKNOWN, mean=0, scale=5, replicates=2), method=method
        ),
    ):
        assert law.std().min() > 0.25 and law.std().max() < 0.8


@pytest.mark.parametrize("unit", [1e-140, 1e140])
def test_units_do_not_matter(unit):
    usual = cmix.infer(Y, NormalMeans(noise=1, mean=0), se=SE, df=DF)
    found = cmix.denoise(Y * unit, NormalMeans(noise=1, mean=0), se=SE * unit, df=DF)
    assert np.all(abs(found / unit - usual.mean()) < 3e-3 * usual.std())


def test_pure_noise_gives_no_discovery_and_its_law_is_learnt():
    y, errors = summarised(replicated(6000, 3, 0, sparsity=1)[1])
    family = NormalMeans(noise=1, mean=0, scale=2, sparsity=UNKNOWN)
    assert cmix.infer(y, family, se=errors["se"]).discoveries(0.05).sum() > 300
    law = cmix.infer(y, family, **errors)
    assert not law.discoveries(0.05).any()
    for name, truth in ("variance_df", 4), ("variance_scale", 1 / 3):
        low, high = law.fit.parameter(name).interval(0.999)
        assert 0.7 * truth < low < truth < high < 1.4 * truth


def test_the_law_does_not_count_towards_the_limit_of_four():
    y, errors = summarised(replicated(60_000, 4, 1)[1])
    fit = cmix.fit(y, NormalMeans(noise=UNKNOWN, sparsity=UNKNOWN), tol=1e-2, **errors)
    assert len(fit.members) == 6 and fit.parameter("noise").mean() == pytest.approx(1, abs=0.03)


def test_replicates_match_a_dense_grid_and_its_evidence():
    readings = replicated(12, 3, 2, spread=3)[1]
    readings[0, 1:] = readings[1, 0] = np.nan
    family = NormalMeans(noise=0.8, mean=0, scale=2, replicates=3, variance_df=Choice([2, 10]))
    x, variance = LINE[::8], np.exp(np.linspace(-7, 16, 185))[:, None, None]
    squares = np.nansum((readings[..., None] - x) ** 2, axis=1)
    counts = np.isfinite(readings).sum(axis=1, keepdims=True)
    joint = np.exp(-squares / variance / 2) / (math.tau * variance) ** (counts / 2)
    weights = [stats.invgamma.pdf(variance, h, scale=h * 0.64) * variance / 8 for h in (1, 5)]
    joint = np.array([(w * joint).sum(axis=0) for w in weights]) * stats.norm.pdf(x, 0, 2) * 0.04
    totals = joint.sum(axis=2, keepdims=True)
    evidence = totals.prod(axis=1, keepdims=True) / 2
    law = cmix.infer(readings, family)
    assert_matches(law, x, (evidence * joint / totals).sum(axis=0), tol=5e-4)
    assert law.fit.log_evidence == pytest.approx(math.log(evidence.sum()), abs=1e-4)


def test_nodes_keep_the_evidence_of_a_continuous_prior():
    readings, z = replicated(40, 3, 3)[1], np.linspace(-4, 4, 25)
    dense = Choice(5 * np.exp(z), np.exp(-(z**2) / 2))
    found, wanted = (
        cmix.fit(readings, NormalMeans(noise=UNKNOWN, mean=0, scale=1, replicates=3, variance_df=v))
        for v in (stats.lognorm(1, scale=5), dense)
    )
    assert found.log_evidence == pytest.approx(wanted.log_evidence, abs=0.02)


def test_replicates_share_one_variance_unless_the_noise_is_unknown():
    family = NormalMeans(noise=UNKNOWN, replicates=3)
    assert "variance_df" in family.free
    alike = NormalMeans(noise=UNKNOWN, replicates=3, variance_df=math.inf)
    assert (
        repr(alike)
        == "NormalMeans(replicates=3, noise=UNKNOWN, mean=UNKNOWN, scale=UNKNOWN, sparsity=0)"
    )
    assert family.given(variance_df=math.inf) == alike == pickle.loads(pickle.dumps(alike))
    assert family.given(noise=2) == NormalMeans(noise=2, replicates=3)
    assert pickle.loads(pickle.dumps(family)) == family != alike
    fitted = cmix.fit(replicated(30, 3, 0)[1], family).family
    assert fitted.given(noise=1, mean=0, scale=1).sample(4, rng=0)[1].shape == (4, 3)
    own = family.given(noise=1, mean=0, scale=0, variance_df=5).sample(20_000, rng=0)[1]
    assert stats.kstest(own.var(axis=1, ddof=1), stats.f(2, 5).cdf).pvalue > 0.01


def test_replicates_with_unequal_variances_give_no_false_discoveries():
    readings = replicated(3000, 3, 4, sparsity=1)[1]
    family = NormalMeans(noise=UNKNOWN, mean=0, scale=2, sparsity=UNKNOWN, replicates=3)
    assert cmix.infer(readings, family.given(variance_df=math.inf)).discoveries(0.05).sum() > 10
    assert not cmix.infer(readings, family).discoveries(0.05).any()


POSITIVE_SOURCES = [
    (sources.Gamma(0.6, 4), stats.gamma(0.6, scale=4 / 0.6)),
    (sources.LogNormal(2, 0.9), stats.lognorm(0.9, scale=2)),
]


@pytest.mark.parametrize(("source", "density"), POSITIVE_SOURCES)
@pytest.mark.parametrize(("shape", "background"), [(0.5, 0), (6, 0), (2, 0.4)])
def test_a_measured_background_matches_a_dense_grid(source, density, shape, background):
    x = RATES[::10]
    family = Compound(source, channels.Poisson(background, off_shape=shape, off_mean=10))
    on = cmix.infer(ON, family, off=OFF, alpha=0.4, exposure=EXPOSURE)
    masses = joint_with_off(x, shape, 10, 0.4, background) * density.pdf(x) * x
    assert_matches(on, x, masses, tol=3e-4)


@pytest.mark.parametrize(("source", "density"), POSITIVE_SOURCES)
def test_a_known_background_matches_a_dense_grid(source, density):
    b, x = 0.4 * OFF, RATES
    law = cmix.infer(ON, source, background_counts=b, exposure=EXPOSURE)
    masses = stats.poisson.pmf(ON[:, None], EXPOSURE[:, None] * x + b[:, None])
    assert_matches(law, x, masses * density.pdf(x) * x)


def test_large_counts_over_a_measured_background_are_nearly_normal():
    family = GammaPoisson(1, 1e9, off_shape=1, off_mean=1e9)
    law = cmix.infer([300_000], family, off=400_000, alpha=0.5)
    assert law.mean() == pytest.approx(100_000, abs=2)
    assert law.std() == pytest.approx(400_000**0.5, rel=1e-3)


def faint_sources(size, seed):
    rng = np.random.default_rng(seed)
    x, b = rng.gamma(0.7, 2, size), rng.gamma(3, 2, size)
    return x, rng.poisson(x + 0.5 * b), {"off": rng.poisson(b), "alpha": 0.5}


def test_intervals_hold_on_faint_sources():
    x, on, data = faint_sources(5000, 0)
    law = cmix.infer(on, GammaPoisson(), **data)
    low, high = law.interval()
    assert 0.93 < np.mean((low <= x) & (x <= high)) < 0.97
    assert law.fit.parameter("off_shape").mean() == pytest.approx(3, abs=0.3)


def ragged(size):
    readings = replicated(size, 3, 5)[1]
    readings[::2, 0] = np.nan
    return readings


@pytest.mark.parametrize("case", ["df", "two df", "gaps", "off", "off and exposure"])
def test_many_positions_give_the_results_of_the_plain_plan(case):
    size, family = (
        6000,
        NormalMeans(noise=1, mean=0, sparsity=0.7, variance_df=4, variance_scale=0.3),
    )
    y, data = summarised(replicated(size, 3, 5)[1])
    if case == "two df":
        data["df"] = np.r_[2 + np.arange(size - 9) % 2, np.linspace(1, 9, 9)]
    elif case == "gaps":
        y, data = ragged(size), {}
        family = NormalMeans(noise=UNKNOWN, mean=0, scale=1, replicates=3, variance_df=4)
    elif case != "df":
        family, (_, y, data) = GammaPoisson(shape=1, off_shape=3), faint_sources(size, 1)
        if case != "off":
            data = {"off": data["off"] % 2, "alpha": 1, "exposure": np.linspace(1, 2, size)}
    fit = cmix.fit(y, family, **data)
    assert fit._mixtures[0][1].likelihood.reduced.counts.size < size
    with planning(PLAIN):
        law = cmix.infer(y, family, **data)
        mean, sd = law.mean(), law.std()
    assert np.all(abs(fit.denoise(y, **data) - mean) <= 2 * fit._mixtures[0][1].accuracy * sd)


CALLS = {
    "df": (Y, NormalMeans(noise=1, mean=0), {"se": SE, "df": DF}),
    "replicates": (ragged(8), NormalMeans(noise=UNKNOWN, mean=0, scale=1, replicates=3), {}),
    "off": (ON, GammaPoisson(shape=1), {"off": OFF, "alpha": 0.4}),
    "background_counts": (ON, GammaPoisson(), {"background_counts": 0.4 * OFF}),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_fit_is_stored_updated_sliced_and_sampled(name):
    y, family, data = CALLS[name]
    law = cmix.infer(y, family, **data)
    fit, mean, sd = law.fit, law.mean(), law.std()
    stored, stored_law = pickle.loads(pickle.dumps((fit, law)))
    assert np.array_equal(stored.weights, fit.weights) and stored.family == fit.family
    first, rest = (
        {n: c[part] if np.ndim(c) else c for n, c in data.items()} for part in np.s_[:4, 4:]
    )
    updated = cmix.fit(y[:4], family, **first).update(y[4:], **rest)
    sliced = cmix.denoise(np.stack([y, y[::-1]]), family, axis=1, **data)[0]
    for found in stored.denoise(y, **data), stored_law.mean(), updated.denoise(y, **data), sliced:
        assert np.all(abs(found - mean) <= 3e-3 * sd)
    draws = law.sample(1000, rng=0)
    assert np.all(abs(draws.mean(axis=0) - mean) < 0.15 * sd)
    assert all(parameter in repr(fit) for parameter in fit.members)
    assert fit.diagnose().fit_pvalue > 1e-3


@pytest.mark.parametrize(
    ("family", "data", "words"),
    [
        (NormalMeans(noise=1), {"se": SE, "df": 0}, "df.* is 0.*> 0"),
        (NormalMeans(noise=1), {"se": SE, "df": -DF}, r"df\[0\] is -1"),
        (NormalMeans(noise=1), {"se": 0 * SE, "df": 2}, "every se is 0"),
        (NormalMeans(noise=1, variance_df=4), {"se": SE}, "needs df="),
        (NormalMeans(noise=1, replicates=6), {"df": 2}, "leave out df="),
        (GammaPoisson(), {"off": OFF}, "off= and alpha= go together"),
        (GammaPoisson(), {"alpha": 1}, "off= and alpha= go together"),
        (GammaPoisson(), {"off": OFF + 0.5, "alpha": 1}, r"off\[0\] is 0.5"),
        (GammaPoisson(), {"off": OFF, "alpha": 1, "background_counts": 1}, "give one of them"),
        (GammaPoisson(off_shape=1), {"background_counts": 1}, "give one of them"),
        (GammaPoisson(), {"background_counts": -1}, "background_counts.* is -1"),
        (GammaPoisson(), {"df": 2}, "df= is unknown"),
    ],
)
def test_bad_input_is_refused_with_the_mend(family, data, words):
    with pytest.raises((TypeError, ValueError), match=words):
        cmix.fit(ON, family, **data)


def test_the_laws_parameters_exist_only_with_their_data():
    assert repr(channels.Normal()) == "Normal(noise=1)"
    assert repr(channels.Poisson()) == "Poisson(background=0)"
    family = NormalMeans(noise=1, mean=0, variance_df=UNKNOWN)
    assert cmix.fit(Y, family, se=SE).members.keys() == {"scale"}


@pytest.mark.parametrize("family", [NormalMeans(noise=1, mean=0, sparsity=0.9), None])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("large", "se looks too large, so"),
        ("estimated", "where it is large"),
        ("small", "too small"),
    ],
)
def test_a_diagnosis_blames_wrong_errors(family, fault, words):
    rng = np.random.default_rng(0)
    se = rng.uniform(0.3, 3, 2000)
    y = rng.normal(0, se)
    stated = {
        "large": 2 * se,
        "small": se / 2,
        "estimated": se * np.sqrt(rng.chisquare(2, 2000) / 2),
    }
    report = " ".join(str(cmix.fit(y, family, se=stated[fault]).diagnose()).split())
    assert words in report and "df=" in report and "noise=cmix.UNKNOWN" in report
    assert "se looks" not in str(cmix.fit(y, family, se=se).diagnose())


@pytest.mark.parametrize("size", [7, 3000])
def test_the_default_call_matches_a_sum_over_its_components(size):
    y, errors = summarised(replicated(size, 3, 6)[1])
    channel = channels.Normal(variance_df=3, variance_scale=0.6)
    fit = cmix.fit(y, Compound(sources.Flexible(), channel), **errors)
    x, new, se = np.sinh(np.linspace(-4.5, 4.5, 3001)), Y + 0.01, SE
    masses = joint_with_estimates(x, new, se, DF, 3, 0.6) * fit.source().pdf(x) * np.gradient(x)
    assert_matches(fit.posterior(new, se=se, df=DF), x, masses, tol=1e-3)


def test_the_default_call_is_safe_on_few_replicates():
    x, readings = replicated(10_000, 3, 7, sparsity=1)
    y, errors = summarised(readings)
    law = cmix.infer(y, sources.Flexible(null=0), **errors)
    assert not law.discoveries(0.05).any()
    assert law.fit.parameter("variance_df").mean() == pytest.approx(4, abs=0.4)
    x, readings = replicated(3000, 3, 7)
    y, errors = summarised(readings)
    law = cmix.infer(y, sources.Flexible(null=0), **errors)
    moderated = y / np.sqrt((4 / 3 + 2 * errors["se"] ** 2) / 6)
    by_t_test = stats.false_discovery_control(2 * stats.t.sf(abs(moderated), 6)) <= 0.05
    found = law.discoveries(0.05)
    assert found[x != 0].sum() >= by_t_test[x != 0].sum() > 100 and np.mean(x[found] == 0) < 0.08


@pytest.mark.parametrize("case", ["df", "many df", "off", "background_counts"])
def test_the_default_call_is_stored_and_agrees_with_the_plain_plan(case):
    y, data = summarised(replicated(1500, 3, 8)[1])
    if case == "many df":
        data["df"] = np.linspace(1.5, 2.5, y.size)
    elif case != "df":
        _, y, data = faint_sources(1500, 2)
        data = data if case == "off" else {"background_counts": np.linspace(2, 4, y.size)}
    fit = pickle.loads(pickle.dumps(cmix.fit(y, **data)))
    with planning(PLAIN):
        law = cmix.infer(y, **data)
        assert np.all(abs(fit.denoise(y, **data) - law.mean()) <= 2e-3 * law.std())


def test_a_null_is_counted_once_in_the_default_call():
    y, errors = summarised(replicated(30, 3, 6)[1])
    law = cmix.infer(y, sources.Flexible(null=0), **errors)
    assert_allclose(law.cdf(1.0) + law.sf(1.0), 1, atol=1e-6)
    assert_allclose(law.cdf(0.0) - law.cdf(-1e-9), law.null_probability(), atol=1e-6)
    high = law.ppf(0.99)
    assert_allclose(law.sf(high)[high > 0], 0.01, rtol=1e-3)


@pytest.mark.parametrize("power", [0, 1, 1.6])
def test_errors_that_fall_with_the_number_of_replicates_are_not_pooled_as_alike(power):
    rng = np.random.default_rng(3)
    df = np.where(rng.random(2000) < 0.05, 1, 49)
    sd = (df + 1) ** (-power / 2)
    y, se = rng.normal(0, sd), sd * np.sqrt(rng.chisquare(df) / df)
    fit = pickle.loads(pickle.dumps(cmix.fit(y, sources.Flexible(null=0), se=se, df=df)))
    assert not fit.posterior(y, se=se, df=df).discoveries(0.05).any()
    wide = NormalMeans(noise=1, mean=0, scale=100)
    assert_allclose(cmix.infer(y, wide, se=se, df=df).std(), sd, rtol=0.25)


@pytest.mark.parametrize("null", [None, 0])
@pytest.mark.parametrize(("df", "spread"), [(1, 2), (4, 4), (20, 1e5)])
def test_shared_panels_give_the_laws_of_single_rows(null, df, spread):
    x, readings = replicated(700, df + 1, 9, spread)
    readings[::50] += 30 * x[::50, None]
    y, errors = summarised(readings)
    errors["se"][3], y[4] = math.inf, 1e9
    fit = cmix.fit(y, sources.Flexible(null=null), **errors)
    for readings in y, y + 0.01:  # fitted, and new

        def answers(law):
            places = law.mean(), law.std(), *law.interval(0.95)
            return np.array([*places, law.lfsr(), law.cdf(0.7), law.sf(-0.2)])

        found = answers(fit.posterior(readings, **errors))
        with planning(PLAIN):
            wanted = answers(fit.posterior(readings, **errors))
        assert np.mean(found != wanted) > 0.5
        assert np.all(abs(found - wanted)[:4] <= 1e-3 * wanted[1])
        assert_allclose(found[4:], wanted[4:], rtol=1e-3)


def test_a_far_reading_has_the_interval_of_its_noise():
    y, channel = np.r_[1e8, Y[1:]], channels.Normal(variance_df=4, variance_scale=0.16)
    ends = cmix.infer(y, Compound(sources.Flexible(), channel), se=SE, df=4).interval(0.95)
    assert_allclose(np.array(ends)[:, 0] - 1e8, stats.t(8, scale=0.4).interval(0.95), rtol=1e-3)


def test_df_is_not_read_where_se_is_missing():
    """Groups of one reading, or of none, give such rows."""
    y, se, df = np.r_[Y, 2, np.nan], np.r_[SE, np.nan, np.nan], np.r_[DF, 0, -1]
    found = cmix.denoise(y, se=se, df=df)
    assert_allclose(found, np.r_[cmix.denoise(Y, se=SE, df=DF), np.nan, np.nan])
    assert df[-1] == -1


@pytest.mark.parametrize(
    ("null", "kind", "level"), [(0, "off", 0.3), (None, "off", 400), (2, "known", 5)]
)
def test_the_default_call_over_backgrounds_matches_a_sum_over_splits(null, kind, level):
    rng = np.random.default_rng(4)
    exposure, b = rng.lognormal(0, 1, 16) * (np.arange(16) > 0), level * rng.gamma(3, 1 / 3, 16)
    on = rng.poisson(exposure * rng.gamma(0.5, 8, 16) + b)
    data = {"off": rng.poisson(2 * b), "alpha": 0.5} if kind == "off" else {"background_counts": b}
    on[1] += 3000
    law = cmix.infer(on, sources.Flexible(null=null), exposure=exposure, **data)

    def answers():
        return np.array([law.mean(), law.std(), law.ppf(0.025), law.ppf(0.9)])

    found = answers()
    law.fit._mixtures[0][1].components.model.compiled = range(0)  # leaves it to `Splits`
    wanted = answers()
    assert (found != wanted).any()
    assert_allclose(found[:2], wanted[:2], rtol=1e-7)
    assert np.all(abs(found - wanted)[2:] <= 1e-3 * wanted[1])


@pytest.mark.parametrize("scale", [0.2, 1.0, 5.0])
def test_draws_under_estimated_errors_follow_the_cdf(scale):
    family = cmix.NormalMeans(noise=1, mean=0, scale=scale, variance_df=3, variance_scale=1)
    law = cmix.infer(np.array([0.3, 2.5, 7 * max(scale, 1)]), family, se=1, df=2)
    levels = law.cdf(law.sample(2000, rng=0))
    assert stats.kstest(levels, "uniform").pvalue.min() > 1e-3
