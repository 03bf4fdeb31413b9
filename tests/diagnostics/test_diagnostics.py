"""fit.diagnose against brute force on grids, and its check of fit against simulation."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import cmix
from cmix import UNKNOWN

UNIT = math.sqrt(2 / 3)
EXAMPLE3 = cmix.paper.example3()


def brute_force(log_likelihood, log_prior, regret, level=0.95):
    """The expected regret and its bound, from every member's figures."""
    log_evidence = special.logsumexp(log_likelihood + log_prior)
    inside = log_likelihood >= log_evidence + math.log(1 - level)
    return (np.exp(log_likelihood + log_prior - log_evidence) * regret).sum(), regret[inside].max()


def lattice_regrets(y, estimates, shares):
    """The regret under the loss min(|error|, 5), for each share of signal in the counts."""
    values, first, counts = np.unique(y, return_index=True, return_counts=True)
    x = np.arange(values.max() + 1)
    risks = stats.binom.pmf(x, values[:, None], shares[:, None, None]) @ np.minimum(
        abs(x[:, None] - x), 5
    )
    return (risks[:, np.arange(values.size), estimates[first]] - risks.min(-1)) @ counts / y.size


@pytest.mark.parametrize("method", ["mixture", "plugin"])
@pytest.mark.parametrize(
    ("sources", "length"), [((2, 3), 1), ((2, 3), 100), ((5, 5), 10**4), ((1, 12), 10**4)]
)
def test_example3_matches_brute_force(sources, length, method):
    y = np.random.default_rng(3).poisson(sources[0] + sources[1] * UNIT, length)
    loss, fit = cmix.TruncatedAbsolute(5), cmix.fit(y, EXAMPLE3, method=method)
    signal, others = np.indices((45, 45)).reshape(2, -1) + 1
    mean = signal + others * UNIT
    expected = brute_force(
        y.sum() * np.log(mean) - length * mean,
        -(signal + others) * math.log(2),
        lattice_regrets(y, fit.denoise(y, loss), signal / mean),
    )
    found = fit.diagnose(loss)
    assert (found.expected_regret, found.regret_bound) == pytest.approx(expected, abs=1e-9)


def test_the_bound_sees_a_truth_that_the_prior_hides():
    rng, loss = np.random.default_rng(0), cmix.TruncatedAbsolute(5)
    figures = []
    for y in rng.poisson(1 + 12 * UNIT, (40, 10**4)):
        fit = cmix.fit(y, EXAMPLE3)
        found = fit.diagnose(loss)
        true = lattice_regrets(y, fit.denoise(y, loss), np.array([1 / (1 + 12 * UNIT)])).item()
        assert found.regret_bound >= true - 1e-9
        figures.append((true, found.expected_regret, found.regret_bound))
    true, expected, bound = np.mean(figures, axis=0)
    assert true > 3 * expected and bound < 1.05 * true
    assert found.rivals[0] == pytest.approx({"signal": 1, "background": 12 * UNIT})
    assert "signal=1, background=9.79796" in " ".join(str(found).split())


@pytest.mark.parametrize("mean", [545, 10**6])
def test_the_set_reaches_beyond_the_posteriors_truncation(mean):
    y = np.random.default_rng(0).poisson(mean, 100)
    fit = cmix.fit(y, EXAMPLE3)
    found = fit.diagnose()
    assert fit.members["signal"].min() > 0.5 * mean and found.rivals[0]["signal"] == 1
    assert found.regret_bound == pytest.approx(np.mean((fit.denoise(y) - y / mean) ** 2), rel=0.01)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 200), st.sampled_from([0.5, 0.9, 0.999]))
def test_finite_families_match_brute_force(seed, length, level):
    rng = np.random.default_rng(seed)
    tables, prior = rng.dirichlet(np.ones(12), 20).reshape(20, 3, 4), rng.dirichlet(np.ones(20))
    loss, marginals = rng.random((5, 3)), tables.sum(axis=1)
    y = rng.choice(4, length, p=marginals[0])
    fit = cmix.fit(y, cmix.Finite(tables, prior))
    risks = (loss @ tables) / marginals[:, None]
    regret = (risks[:, fit.denoise(y, loss), y] - risks.min(axis=1)[:, y]).mean(axis=1)
    log_likelihood = np.log(marginals[:, y]).sum(axis=1)
    expected = brute_force(log_likelihood, np.log(prior), regret, level)
    found = fit.diagnose(loss, level)
    assert (found.expected_regret, found.regret_bound) == pytest.approx(expected, abs=1e-12)
    if found.rivals:
        a, b = (rival["member"] for rival in found.rivals)
        assert found.log_likelihood_ratio == pytest.approx(log_likelihood[a] - log_likelihood[b])
        distance = -np.log(np.sqrt(marginals[a] * marginals[b]).sum())
        assert found.readings_needed == pytest.approx(max(-np.log(1 - level) / distance, 1))


def test_large_counts_match_brute_force():
    y, signal = np.append(np.random.default_rng(0).poisson(150, 30), [0, 1]), np.array([135, 141])
    loss, fit = (
        cmix.TruncatedAbsolute(5),
        cmix.fit(y, cmix.PoissonBackground(cmix.Choice(signal), 3)),
    )
    regret = lattice_regrets(y, fit.denoise(y, loss), signal / (signal + 3))
    log_likelihood = stats.poisson.logpmf(y[:, None], signal + 3).sum(axis=0)
    found = fit.diagnose(loss)
    assert found.regret_bound > 0
    assert (found.expected_regret, found.regret_bound) == pytest.approx(
        brute_force(log_likelihood, math.log(0.5), regret), abs=1e-10
    )


def test_counts_that_are_all_zero():
    found = cmix.fit(np.zeros(100, int), cmix.GammaPoisson()).diagnose()
    assert found.fit_pvalue == 1 and 0 < found.expected_regret < found.regret_bound < 0.1


def test_a_family_that_keeps_its_replicates_to_itself_is_not_judged():
    class Opaque(cmix.NormalMeans):
        separate = cmix.Family.separate

    y, family = np.random.default_rng(0).normal(size=(30, 2)), Opaque(noise=UNKNOWN, replicates=2)
    found = cmix.fit(y, family).diagnose()
    usual = cmix.fit(
        y, cmix.NormalMeans(noise=UNKNOWN, replicates=2, variance_df=math.inf)
    ).diagnose()
    assert found.regret_bound == usual.regret_bound
    assert math.isnan(found.fit_pvalue) and "not checked" in str(found)
    assert cmix.check_consistency(family).verdict == "undecided"


def test_fatal_and_harmless_ambiguity():
    y = [0, 1, 1, 1]
    fatal = cmix.fit(y, cmix.paper.example1()).diagnose()
    assert (fatal.expected_regret, fatal.regret_bound) == (0.5, 0.75)
    assert fatal.readings_needed == math.inf and "No number of readings" in str(fatal)
    channels = cmix.Finite([[[0.45, 0.05], [0.05, 0.45]], [[0.4, 0.1], [0.1, 0.4]]])
    harmless = cmix.fit(y, channels).diagnose()
    assert (harmless.expected_regret, harmless.regret_bound, harmless.rivals) == (0, 0, ())


def test_the_plug_in_of_example2_is_exposed():
    family = cmix.paper.example2()
    y = family.given(theta=0).sample(10_001, rng=0)[1]
    plugin = cmix.fit(y, family, method="plugin").diagnose()
    assert plugin.expected_regret > 0.99 and plugin.rivals[0] == {"theta": 0}
    assert cmix.fit(y, family).diagnose().expected_regret < 0.01


@pytest.mark.parametrize("length", [5, 60, 3000])
def test_normal_means_match_a_dense_grid(length):
    rng = np.random.default_rng(length)
    se = rng.choice([0.5, 1, 2], length)
    y = rng.normal(1, np.hypot(1.5, se))
    priors = {"mean": stats.uniform(-9, 20), "scale": stats.uniform(0, 12)}
    fit = cmix.fit(y, cmix.NormalMeans(noise=1, **priors), se=se)
    estimates, steps = fit.denoise(y, se=se), (np.arange(800) + 0.5) / 800
    shrink = min(1, 4 / length**0.5)
    mean = 1 + shrink * (20 * steps[:, None] - 10)
    scale = 12 * steps if shrink > 0.5 else 1 + steps
    log_likelihood = regret = 0
    for error in np.unique(se):
        own, guesses, variance = y[se == error], estimates[se == error], scale**2 + error**2
        squares = own.var() + (own.mean() - mean) ** 2
        log_likelihood = log_likelihood - own.size * (squares / variance + np.log(variance)) / 2
        kept = scale**2 / variance
        residuals = guesses - kept[:, None] * own
        bias = residuals.mean(axis=1) - (1 - kept) * mean
        regret = regret + own.size / length * (residuals.var(axis=1) + bias**2)
    log_prior = math.log((mean[1, 0] - mean[0, 0]) / 20 * (scale[1] - scale[0]) / 12)
    expected, bound = brute_force(log_likelihood, log_prior, regret)
    found = fit.diagnose()
    assert found.expected_regret == pytest.approx(expected, rel=0.05)
    assert found.regret_bound == pytest.approx(bound, rel=0.05)


@pytest.mark.parametrize("length", [300, 10**6])
def test_a_ridge_is_followed_to_where_the_prior_has_no_mass(length):
    y = np.random.default_rng(0).poisson(5, length)
    fit = cmix.fit(y, cmix.PoissonBackground(stats.gamma(400, scale=0.005), stats.expon()))
    found = fit.diagnose()
    assert found.regret_bound == pytest.approx(np.mean((y - fit.denoise(y)) ** 2), rel=0.01)
    assert found.expected_regret < found.regret_bound / 100


def test_discrete_values_of_little_prior_weight_are_searched():
    y = np.random.default_rng(0).poisson(5, 1000)
    signal = cmix.Choice([1, 4], weights=[1, 1e-30])
    found = cmix.fit(y, cmix.PoissonBackground(signal, stats.expon())).diagnose()
    assert found.rivals[0]["signal"] == 4 and found.regret_bound > 1000 * found.expected_regret


def test_slices_are_diagnosed_alone():
    y = np.random.default_rng(0).poisson(4, (2, 3, 40)).astype(float)
    y[1, 2] = np.nan
    found = cmix.fit(y, EXAMPLE3, axis=-1).diagnose("absolute")
    for index in np.ndindex(2, 3):
        alone = cmix.fit(y[index], EXAMPLE3).diagnose("absolute")
        assert found.regret_bound[index] == pytest.approx(alone.regret_bound)
        assert found.fit_pvalue[index] == pytest.approx(alone.fit_pvalue)
        assert str(found[index]) == str(alone)
    assert "shape (2, 3)" in str(pickle.loads(pickle.dumps(found)))
    assert cmix.fit(y[:0], EXAMPLE3, axis=-1).diagnose().regret_bound.shape == (0, 3)


@pytest.mark.parametrize(
    "family", [EXAMPLE3, cmix.NormalMeans(noise=1, mean=stats.norm(), scale=1)]
)
def test_no_readings_cost_nothing(family):
    found = cmix.fit([], family).diagnose()
    assert (found.expected_regret, found.regret_bound, found.fit_pvalue) == (0, 0, 1)
    assert "no readings" in str(found)


def test_bad_input():
    fit = cmix.fit([1.0, 2.0], cmix.NormalMeans(noise=1))
    with pytest.raises(ValueError, match="level must be"):
        fit.diagnose(level=95)
    with pytest.raises(ValueError, match="needs a discrete X"):
        fit.diagnose("zero_one")


RNG = np.random.default_rng(0)
TRUTHS = {
    "counts": (cmix.PoissonBackground(2, 1), 30, {}),
    "rare counts": (cmix.PoissonBackground(0.01, 0.01), 20, {}),
    "wide counts": (cmix.GammaPoisson(1.5, 1e5), 200, {}),
    "normal": (cmix.NormalMeans(noise=1, mean=0, scale=2, sparsity=0.8), 10, {}),
    "unequal se": (cmix.NormalMeans(noise=1, mean=0, scale=1), 50, {"se": RNG.lognormal(0, 2, 50)}),
    "few trials": (cmix.BetaBinomial(0.1, 5), 40, {"trials": RNG.integers(0, 4, 40)}),
    "replicates": (cmix.NormalMeans(noise=2, mean=0, scale=1, replicates=3), 25, {}),
}


@pytest.mark.parametrize("name", TRUTHS)
def test_the_check_of_fit_seldom_accuses_the_truth(name):
    truth, length, columns = TRUTHS[name]
    samples = (truth.sample(length, rng, **columns)[1] for rng in range(1000, 1100))
    pvalues = np.array([cmix.fit(y, truth, **columns).diagnose().fit_pvalue for y in samples])
    for size in (0.01, 0.05, 0.2):
        assert (pvalues <= size).sum() <= stats.binom.ppf(0.99, pvalues.size, size)


def wrong_readings():
    rng, normal, size = np.random.default_rng(1), cmix.NormalMeans(noise=1), 2000
    se, exposure = rng.uniform(0.5, 2, size), rng.uniform(1, 9, size)
    skewed, spiked = 3 * rng.gamma(2, size=size), rng.normal(0, np.hypot(1, se))
    spiked[se.argmin()] = 8
    yield rng.negative_binomial(20, 0.8, size), EXAMPLE3, {}, "more spread out"
    yield rng.binomial(20, 0.25, size), EXAMPLE3, {}, "less spread out"
    yield np.append(rng.poisson(2 + 3 * UNIT, 10**6), 31), EXAMPLE3, {}, "include 31"
    yield 2 * rng.binomial(20, 0.5, size), EXAMPLE3, {}, "some values more often"
    yield (
        rng.poisson(exposure * rng.gamma(9, 0.2, size)),
        cmix.GammaPoisson(shape=1e6),
        {"exposure": exposure},
        "more spread out",
    )
    yield rng.normal(skewed), normal, {}, ""
    yield rng.normal(skewed, se), normal, {"se": se}, "skewed to the right"
    yield rng.normal(3 * rng.laplace(size=size), se), normal, {"se": se}, ""
    yield spiked, normal, {"se": se}, "include 8"
    yield np.append(rng.normal(size=500), 1e8), normal, {}, "include 1e+08"
    several = rng.normal(0, 3, (size, 1)) + rng.normal(0, se[:, None], (size, 3))
    yield several, cmix.NormalMeans(noise=UNKNOWN, replicates=3), {}, "scatters"


@pytest.mark.parametrize(("y", "family", "columns", "symptom"), list(wrong_readings()))
def test_the_check_of_fit_names_what_is_wrong(y, family, columns, symptom):
    found = cmix.fit(y, family, **columns).diagnose()
    assert found.fit_pvalue < 1e-3 and symptom in found.symptom
    assert "does not fit" in str(found)
    assert cmix.fit(y, family, **columns).diagnose().fit_pvalue == found.fit_pvalue


def test_an_outliers_pvalue_is_its_tail_probability_times_the_number_of_chances():
    y = np.append(stats.norm.ppf((np.arange(999) + 0.5) / 999), 6.0)
    truth = cmix.NormalMeans(noise=0.6, mean=0, scale=0.8)
    assert cmix.fit(y, truth).diagnose().fit_pvalue == pytest.approx(
        6 * 1000 * 2 * stats.norm.sf(6), rel=0.2
    )


def test_exact_and_useless_readings_do_not_upset_the_check():
    family = cmix.NormalMeans(noise=1, mean=0, sparsity=UNKNOWN)
    se = np.tile([0, 1, np.inf], 200)
    y = family.given(scale=2, sparsity=0.5).sample(se.size, 0, se=se)[1]
    y[2::3] = 1e3
    found = cmix.fit(y, family, se=se).diagnose()
    assert found.fit_pvalue > 0.05 and 0 < found.expected_regret < found.regret_bound < 0.1


def test_a_sample_of_a_long_sequence_stands_for_it(monkeypatch):
    rng = np.random.default_rng(3)
    family, se = cmix.NormalMeans(noise=1, mean=0), rng.uniform(0.5, 2, 140_000)
    fit = cmix.fit(family.given(scale=2).sample(se.size, rng, se=se)[1], family, se=se)
    sampled = fit.diagnose()
    monkeypatch.setattr("cmix._information.reading_law._SAMPLED", 10**6)
    whole = fit.diagnose()
    for name in "expected_regret", "regret_bound", "readings_needed":
        assert getattr(sampled, name) == pytest.approx(getattr(whole, name), rel=0.1)


@pytest.mark.parametrize("sparsity", [0, cmix.UNKNOWN])
@pytest.mark.parametrize(("factor", "direction"), [(0.1, "more spread"), (5, "less spread")])
def test_wrong_errors_are_reported_first_and_without_regrets(sparsity, factor, direction):
    rng = np.random.default_rng(0)
    se = np.exp(rng.uniform(-2, 1, 400))
    y = np.hypot(0.3, se) * rng.normal(size=400)
    family = cmix.NormalMeans(noise=1, mean=0, sparsity=sparsity)
    found = cmix.fit(y, family, se=factor * se).diagnose()
    assert found.fit_pvalue < 1e-6 and direction in found.symptom
    assert str(found).splitlines()[1].startswith("  The family does not fit")
    assert "lose" not in str(found) and "worst case" not in str(found)


@pytest.mark.parametrize("tails", [2.5, 3, 4])
def test_heavy_tails_are_not_called_a_lack_of_spread(tails):
    y = np.random.default_rng(0).standard_t(tails, 2000)
    found = cmix.fit(y, cmix.NormalMeans(noise=1), se=0.01).diagnose()
    assert "heavier tails" in found.symptom or "too far out" in found.symptom


def test_slices_that_do_not_fit_have_no_say_in_the_regrets():
    y = np.random.default_rng(0).normal(size=(2, 300)) * [[2], [0.1]]
    found = cmix.fit(y, cmix.NormalMeans(noise=1, mean=0), axis=1).diagnose()
    said = " ".join(str(found).split())
    assert "1 of 2 slices fail" in said and f"averages {found.expected_regret[0]:.3g}," in said


def test_a_pair_without_a_closed_form_is_diagnosed():
    family = cmix.Compound(cmix.sources.LogNormal(), cmix.channels.Poisson())
    y = family.given(median=3, sigma=0.5).sample(200, rng=0)[1]
    right, wrong = (cmix.fit(counts, family).diagnose() for counts in (y, 5 + y % 2))
    assert right.fit_pvalue > 0.05 and 0 < right.expected_regret < right.regret_bound
    assert wrong.fit_pvalue < 1e-6 and "less spread out" in wrong.symptom


def test_a_pair_whose_noise_and_scale_trade_off_is_inconsistent():
    family = cmix.Compound(cmix.sources.Normal(), cmix.channels.Normal(noise=cmix.UNKNOWN))
    assert cmix.check_consistency(family).verdict == "no"
