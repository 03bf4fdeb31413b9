"""A flexible source on hard inputs, and what its estimates must not depend on."""

import math
import pickle

import numpy as np
import pytest
from scipy import stats

import cmix
from cmix import _plan, channels, sources
from cmix.domains import REALS, Column


def effects(size, seed=0):
    rng = np.random.default_rng(seed)
    x, se = rng.standard_t(3, size) * (rng.random(size) < 0.6), rng.uniform(0.5, 2, size)
    return {"y": x + se * rng.standard_normal(size), "se": se}


def rates(size, seed=0, scale=1):
    rng = np.random.default_rng(seed)
    exposure = scale * rng.uniform(1, 9, size)
    return {"y": rng.poisson(exposure * rng.gamma(2, 1, size)), "exposure": exposure}


def proportions(size, seed=0, scale=1):
    rng = np.random.default_rng(seed)
    trials = rng.integers(5 * scale, 90 * scale, size)
    return {"y": rng.binomial(trials, rng.beta(6, 3, size)), "trials": trials}


KINDS = [effects, rates, proportions]


@pytest.mark.parametrize("null", [None, 0])
@pytest.mark.parametrize("size", [1, 2, 30, 3000])
@pytest.mark.parametrize(("factor", "shift"), [(1e-150, 0), (1e150, 0), (1, 1e9), (-1, 0)])
def test_estimates_follow_the_units(null, size, factor, shift):
    y, se = effects(size).values()
    law = cmix.infer(y, sources.Flexible(null), se=se)
    source = sources.Flexible(None if null is None else shift)
    moved = cmix.infer(y * factor + shift, source, se=se * abs(factor))
    assert (abs((moved.mean() - shift) / factor - law.mean()) < 1e-3 * law.std()).all()
    np.testing.assert_allclose(moved.std() / abs(factor), law.std(), rtol=3e-3)
    ends = np.sort((np.array(moved.interval()) - shift) / factor, axis=0)
    np.testing.assert_allclose(ends, law.interval(), atol=5e-3)


@pytest.mark.parametrize("factor", [1e-150, 1e150])
@pytest.mark.parametrize("size", [1, 3000])
def test_rates_follow_the_units_of_exposure(size, factor):
    y, exposure = rates(size).values()
    law, moved = (cmix.infer(y, exposure=exposure * unit) for unit in (1, factor))
    assert (abs(moved.mean() * factor - law.mean()) < 1e-3 * law.std()).all()
    np.testing.assert_allclose(moved.std() * factor, law.std(), rtol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [40, 5000, 60000])
def test_the_order_of_the_readings_does_not_matter(kind, size):
    data = kind(size)
    order, law = np.argsort(data["y"]), cmix.infer(**data)
    sorted_means = cmix.denoise(**{name: column[order] for name, column in data.items()})
    assert (abs(sorted_means - law.mean()[order]) < 1e-3 * law.std()[order]).all()


@pytest.mark.parametrize(
    "data", [kind(12000) for kind in KINDS] + [rates(12000, 1, 50), proportions(12000, 1, 40)]
)
def test_compression_and_interpolation_keep_tol(data):
    with _plan.planning(_plan.PLAIN):
        plain = cmix.infer(**data, tol=1e-6)
        means, sds = plain.mean(), plain.std()
    assert (abs(cmix.denoise(**data) - means) < 1e-3 * sds).all()


@pytest.mark.parametrize("kind", KINDS)
def test_an_estimate_does_not_depend_on_what_else_is_asked(kind):
    data, new = kind(60), kind(9, seed=1)
    fit = cmix.fit(**data)
    together = fit.denoise(**{name: np.r_[data[name], new[name]] for name in data})
    np.testing.assert_allclose(together, np.r_[cmix.denoise(**data), fit.denoise(**new)], 1e-12)
    assert fit.denoise(**{name: column[3] for name, column in data.items()}) == together[3]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(30, 7), (2, 900)])
def test_slices_are_fitted_as_if_alone(kind, shape):
    data = {name: column.astype(float) for name, column in kind(shape).items()}
    data["y"][1, 2] = math.nan
    each = [cmix.denoise(**{name: c[b] for name, c in data.items()}) for b in range(shape[0])]
    np.testing.assert_allclose(cmix.denoise(**data, axis=1), each, 1e-4, 1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_threads_and_pickles_leave_every_bit(kind):
    data, found = kind(6000), []
    for count in (1, 3):
        with cmix.threads(count):
            found.append(cmix.denoise(**data))
    assert np.array_equal(*found)
    assert np.array_equal(pickle.loads(pickle.dumps(cmix.fit(**data))).denoise(**data), found[0])


@pytest.mark.parametrize("null", [None, 0])
@pytest.mark.parametrize("size", [12, 2000])
def test_exact_readings_stay_and_blind_ones_change_nothing(null, size):
    y, se = effects(size).values()
    se[:2], y[0] = 0, 0
    source = sources.Flexible(null)
    law = cmix.infer(np.r_[y, 1e30, -5], source, se=np.r_[se, math.inf, math.inf])
    assert np.array_equal(law.mean()[:2], y[:2]) and not law.std()[:2].any()
    assert np.array_equal(law.ppf(0.9)[:2], y[:2])
    np.testing.assert_allclose(law.mean()[:-2], cmix.denoise(y, source, se=se), atol=1e-4)
    assert law.mean()[-1] == law.mean()[-2] == pytest.approx(y.mean(), abs=0.7)
    assert 0.3 < law.std()[-1] / y.std() < 3
    if null is not None:
        assert law.null_probability()[:2].tolist() == [1, 0]


@pytest.mark.parametrize("y", [[3.0], [3.0] * 700, [0.0, 0.0], np.arange(900.0)])
def test_all_readings_may_be_exact(y):
    assert np.array_equal(cmix.denoise(y, se=0), y)


@pytest.mark.parametrize("size", [1, 5, 5000])
def test_equal_readings_are_kept(size):
    law = cmix.infer(np.full(size, 0.015), se=8e-5)
    np.testing.assert_allclose(law.mean(), 0.015, rtol=1e-6)
    assert ((law.std() > 0) & (law.std() < 8e-5)).all()


@pytest.mark.parametrize("size", [1, 20, 5000])
def test_counts_may_all_be_zero_or_all_succeed(size):
    zeros = np.zeros(size, int)
    for means in (
        cmix.denoise(zeros, exposure=10) * 10,
        cmix.denoise(zeros, trials=10) * 10,
        (1 - cmix.denoise(zeros + 10, trials=10)) * 10,
    ):
        assert ((means > 0) & (means < 2 / size)).all()


@pytest.mark.parametrize(("kind", "name"), [(rates, "exposure"), (proportions, "trials")])
@pytest.mark.parametrize("size", [15, 2000])
def test_no_exposure_and_no_trials_say_nothing(kind, name, size):
    data = kind(size)
    means = cmix.denoise(**{name: np.r_[0, column] for name, column in data.items()})
    np.testing.assert_allclose(means[1:], cmix.denoise(**data), rtol=1e-4)
    assert means[0] == pytest.approx(data["y"].sum() / data[name].sum(), rel=0.25)


@pytest.mark.parametrize("size", [8, 3000])
@pytest.mark.parametrize("far", [1e4, 1e12])
def test_an_outlier_stays_and_spares_the_others(size, far):
    y, se = effects(size).values()
    law = cmix.infer(np.r_[y, far], se=np.r_[se, 1])
    assert abs(law.mean()[-1] - far) < 0.01 and law.std()[-1] == pytest.approx(1, abs=0.01)
    change = law.mean()[:-1] - cmix.denoise(y, se=se)
    assert change.std() < (0.4 if size < 100 else 0.02)
    assert abs(cmix.fit(y, se=se).denoise(far, se=1) - far) < 0.01


@pytest.mark.parametrize("size", [8, 3000])
def test_a_huge_count_among_small_ones(size):
    y, exposure = rates(size).values()
    law = cmix.infer(np.r_[y, 10**9], exposure=np.r_[exposure, 1])
    assert abs(law.mean()[-1] - 1e9) < 300 and law.std()[-1] == pytest.approx(1e9**0.5, rel=0.01)
    assert law.mean()[:-1].mean() == pytest.approx((y / exposure).mean(), rel=0.1)
    new = cmix.fit(y, exposure=exposure).denoise(10**9, exposure=1)
    assert abs(new - 1e9) < 3000


@pytest.mark.parametrize("size", [30, 4000])
def test_errors_over_many_decades(size):
    rng = np.random.default_rng(3)
    x, se = rng.normal(5, 1, (4000 // size, size)), 10 ** rng.uniform(-5, 5, (4000 // size, size))
    y = x + se * rng.standard_normal(x.shape)
    law, best = cmix.infer(y, se=se, axis=1), 5 + (y - 5) / (1 + se**2)
    assert (law.mean() - x).std() < 1.12 * (best - x).std()
    low, high = law.interval()
    assert 0.92 < ((low <= x) & (x <= high)).mean() < 0.98


def test_no_readings():
    assert cmix.denoise([], se=1).shape == (0,)
    assert np.isnan(cmix.denoise([[math.nan] * 2, [1, 2]], se=1, axis=1)[0]).all()


class Logistic(channels.Channel):
    columns, accepts = {"y": Column(REALS)}, REALS

    def log_likelihood(self, theta, rows, x):
        return -abs(rows.y - x) - 2 * np.log1p(np.exp(-abs(rows.y - x)))


class RoughLogistic(Logistic):
    def rough(self, rows):
        return rows.y, 1.8


@pytest.mark.parametrize(
    ("channel", "noise", "values", "data"),
    [
        (RoughLogistic(), stats.logistic, (0, 8), {}),
        (channels.StudentT(4), lambda x: stats.t(4, x), (0, 6), {}),
        (channels.Poisson(3), lambda x: stats.poisson(x + 3), (2, 20), {}),
        (channels.NegativeBinomial(0.1), lambda x: stats.nbinom(10, 10 / (10 + x)), (3, 30), {}),
    ],
)
def test_other_channels_come_near_the_oracle(channel, noise, values, data):
    rng = np.random.default_rng(0)
    x = rng.choice(values, 120)
    y = noise(x).rvs(random_state=rng)
    means = cmix.denoise(y, cmix.Compound(sources.Flexible(), channel), **data)
    raw = y - channel.known.get("background", 0)
    assert (means - x).std() < 0.7 * (raw - x).std()


@pytest.mark.parametrize(
    ("source", "channel", "error", "words"),
    [
        (sources.Flexible(), channels.Normal(cmix.UNKNOWN), ValueError, "imitate any noise"),
        (sources.Flexible(), channels.StudentT(), ValueError, "tails of"),
        (sources.Flexible(), Logistic(), TypeError, "must define rough"),
        (sources.Flexible(-1), channels.Poisson(), ValueError, "null=-1"),
    ],
)
def test_refusals(source, channel, error, words):
    with pytest.raises(error, match=words):
        cmix.denoise([1, 2], cmix.Compound(source, channel))


@pytest.mark.parametrize("arguments", [{"null": "centre"}, {"null": math.nan}, {"unimodal": "no"}])
def test_bad_settings_are_refused(arguments):
    with pytest.raises((TypeError, ValueError), match=next(iter(arguments))):
        sources.Flexible(**arguments)


def test_a_users_channel_is_compressed_within_tol():
    rng = np.random.default_rng(0)
    y = rng.logistic(rng.choice([0, 8], 4200))
    family, new = cmix.Compound(sources.Flexible(), RoughLogistic()), np.linspace(-3, 11, 15)
    with _plan.planning(_plan.PLAIN):
        plain = cmix.fit(y, family).posterior(new)
    assert (abs(cmix.fit(y, family).denoise(new) - plain.mean()) < 1e-3 * plain.std()).all()


@pytest.mark.parametrize("size", [1, 2, 5])
def test_intervals_hold_on_a_few_small_counts(size):
    rng = np.random.default_rng(0)
    x = rng.gamma(4, 0.25, (300 // size, size))
    low, high = cmix.infer(rng.poisson(x), exposure=1, axis=1).interval()
    assert ((low <= x) & (x <= high)).mean() > 0.9


@pytest.mark.parametrize("null", [None, 0])
def test_intervals_hold_at_the_extremes_of_heavy_tails(null):
    rng = np.random.default_rng(1)
    x, se = rng.standard_t(3, (400, 20)), rng.uniform(0.5, 2, (400, 20))
    y = rng.normal(x, se)
    low, high = cmix.infer(y, sources.Flexible(null), se=se, axis=1).interval()
    held = (low <= x) & (x <= high)
    assert held.mean() > 0.92 and held[range(400), abs(y / se).argmax(axis=1)].mean() > 0.9


def test_pure_noise_gives_no_discovery_in_19_runs_of_20():
    rng = np.random.default_rng(2)
    se = rng.uniform(0.5, 2, (200, 100))
    law = cmix.infer(rng.normal(0, se), sources.Flexible(0), se=se, axis=1)
    assert law.discoveries(0.05).any(axis=1).mean() <= 0.05


@pytest.mark.parametrize("size", [100, 1000])
def test_false_discoveries_average_about_their_level(size):
    rng = np.random.default_rng(4)
    shape = (30000 // size, size)
    laws = rng.choice([-1.5, 1.5], shape), rng.normal(0, 3, shape), rng.laplace(0, 1.5, shape)
    x = np.vstack([law * (rng.random(shape) < 0.4) for law in laws])
    se = rng.uniform(0.5, 2, x.shape)
    found = cmix.infer(rng.normal(x, se), sources.Flexible(0), se=se, axis=1).discoveries(0.05)
    assert found.mean() > 0.01
    assert np.mean((found & (x == 0)).sum(axis=1) / found.sum(axis=1).clip(1)) < 0.055


def test_a_few_zeros_beside_a_large_count():
    exposure = [58.71618194382006, 0.826089558577477, 0.196458169226, 9.46425569654563, 24.04, 10]
    law = cmix.infer([0, 0, 0, 0, 138, 0], exposure=exposure)
    assert law.mean()[4] == pytest.approx(138 / 24, rel=0.02) and law.ppf(0.975)[2] > 5


@pytest.mark.parametrize("size", [30, 1500])
def test_intervals_reach_the_ends_where_x_often_lies_there(size):
    rng = np.random.default_rng(5)
    x = rng.gamma(4, 1, (1500 // size, size)) * (rng.random((1500 // size, size)) < 0.3)
    for truth, data in [
        (x, {"y": rng.poisson(x), "exposure": 1}),
        (1 / (1 + x), {"y": rng.binomial(8, 1 / (1 + x)), "trials": 8}),
    ]:
        low, high = cmix.infer(**data, axis=1).interval()
        assert ((low <= truth) & (truth <= high)).mean() > 0.92


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("null", [None, 0, 0.5])
def test_quantiles_invert_the_cdf(kind, null):
    law = cmix.infer(family=sources.Flexible(null), **kind(70))
    slack = 1e-3 * law.std()
    for q in (1e-3, 0.025, 0.5, 0.975):
        assert ((law.cdf(law.ppf(q) - slack) <= q) & (q <= law.cdf(law.ppf(q) + slack))).all()


@pytest.mark.parametrize("null", [None, 0])
def test_single_precision_keeps_tol_even_in_far_tails(null):
    y, se = effects(300).values()
    y[:4], se[4:8] = [9, -14, 30, 1e5], [1e-4, 1e-2, 1e3, 1e8]
    law, exact = (cmix.infer(y, sources.Flexible(null), se=se, tol=tol) for tol in (1e-4, 1e-8))
    for ask in (lambda law: law.mean(), lambda law: law.std(), lambda law: law.ppf(1e-6)):
        assert (abs(ask(law) - ask(exact)) < 3e-4 * exact.std()).all()
    np.testing.assert_allclose(law.lfsr(), exact.lfsr(), rtol=3e-4)
    assert law.lfsr().min() < 1e-30


@pytest.mark.parametrize(
    ("law", "data"), [(stats.poisson(3), {"exposure": 10}), (stats.binom(10, 0.3), {"trials": 10})]
)
def test_counts_of_one_rate_are_pooled(law, data):
    y = law.rvs((3, 20000), random_state=0).astype(float)
    y[1], y[2, 300:] = 0, math.nan
    means = cmix.denoise(y, **data, axis=1)
    np.testing.assert_allclose(means, [cmix.denoise(row, **data) for row in y], rtol=1e-3)
    assert np.mean((means[0] - 0.3) ** 2) ** 0.5 < 0.05 * law.std() / 10
    fit = cmix.fit(y[0], **data, method="plugin")
    plain = law.dist(*law.args[:-1], y[0].mean() * law.args[-1] / 3)
    assert fit.log_likelihood > plain.logpmf(y[0]).sum() - 0.01


def test_students_noise_gives_the_laws_of_the_general_integrator():
    y, se = effects(12).values()
    family = cmix.Compound(sources.Flexible(0), channels.StudentT(3, 1.5))
    law = cmix.infer(np.r_[y, 50], family, se=np.r_[se, 1])
    found = np.array([law.mean(), law.std(), law.ppf(0.025)])
    law.fit._mixtures[0][1].components.model.compiled = range(0)
    wanted = np.array([law.mean(), law.std(), law.ppf(0.025)])
    assert (found != wanted).any() and (abs(found - wanted) < 1e-3 * wanted[1]).all()


@pytest.mark.parametrize("size", [3, 30, 600])
@pytest.mark.parametrize(
    ("kind", "reading", "amount"),
    [
        (rates, 5, 1e6),
        (rates, 0, 1e9),
        (rates, 2e6, 1e6),
        (proportions, 100, 10**12),
        (proportions, 10**12 - 100, 10**12),
        (effects, 1, 1e-6),
    ],
)
def test_one_very_precise_reading_leaves_the_others_alone(kind, reading, amount, size):
    (_, y), (name, column) = kind(size).items()
    alone = cmix.infer(y, **{name: column})
    law = cmix.infer(np.r_[y, reading], **{name: np.r_[column, amount]})
    assert np.mean(abs(law.mean()[:-1] - alone.mean()) / alone.std()) < 1.5 / size**0.5
    assert 0.7 < np.mean(law.std()[:-1] / alone.std()) < 1.3


@pytest.mark.parametrize("exposure", [1e-3, 1e-6, 1e-12])
def test_a_large_count_in_a_tiny_exposure_is_believed(exposure):
    y, others = rates(300).values()
    law = cmix.infer(np.r_[y, 100], exposure=np.r_[others, exposure])
    assert law.mean()[-1] * exposure == pytest.approx(100, rel=0.03)
    assert law.std()[-1] * exposure == pytest.approx(10, rel=0.1)


@pytest.mark.parametrize("name", ["exposure", "trials"])
def test_rates_over_many_decades_with_equal_counts(name):
    rng = np.random.default_rng(0)
    x = rng.choice([1e-8, 1e-2], 400)
    low, high = cmix.infer(rng.poisson(20, 400), **{name: np.round(20 / x)}).interval()
    assert ((low <= x) & (x <= high)).mean() > 0.93


@pytest.mark.parametrize("form", ["off", "background_counts", "background"])
def test_intervals_hold_rates_of_zero_over_a_background(form):
    rng = np.random.default_rng(0)
    x, background = rng.gamma(9, 9, 200) * (rng.random(200) < 0.3), np.full(200, 3.0)
    family, known = None, {"background_counts": background}
    if form == "off":
        known = {"off": rng.poisson(5 * background), "alpha": 0.2}
    elif form == "background":
        family, known = cmix.Compound(sources.Flexible(), channels.Poisson(3.0)), {}
    low, _ = cmix.infer(rng.poisson(x + background), family, exposure=1, **known).interval()
    assert (low[x == 0] == 0).mean() > 0.93 and low[x > 0].all()


@pytest.mark.parametrize("name", ["exposure", "trials"])
def test_one_huge_row_leaves_the_others_alone_in_a_regression(name):
    rng = np.random.default_rng(0)
    covariate, amount = rng.normal(size=(40, 1)), rng.integers(50, 300, 40)
    x = 0.05 * np.exp(rng.normal(0.5 * covariate[:, 0], 0.2))
    x[0], amount[0] = 1e-7, 10**9
    law = cmix.infer(rng.binomial(amount, x), covariates=covariate, **{name: amount})
    low, high = law.interval()
    assert ((low <= x) & (x <= high)).mean() > 0.85
