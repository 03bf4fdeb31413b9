"""What must hold for every family in `cases.CASES`."""

import copy
import functools
import math
import pickle

import cases
import numpy as np
import pytest
from cases import BY_NAME, each_case, each_method
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import cmix


@functools.cache
def fitted(name, method="mixture"):
    """Five readings, their fit and posterior, and the reference for both."""
    case = BY_NAME[name]
    x, y, data = case.draw(5, seed=3)
    if case.family.replicates:
        y[[1, 2, 2], [0, 1, 2]] = np.nan
    fit = cmix.fit(y, case.family, method=method, **data)
    return x, y, data, fit, fit.posterior(y, **data), case.reference(y, data, method)


@each_case()
@each_method
def test_fit_follows_bayes_rule(case, method):
    _, y, data, fit, _, reference = fitted(case.name, method)
    found = fit.log_evidence if method == "mixture" else fit.log_likelihood
    assert found == pytest.approx(reference.log_evidence, rel=1e-10)
    assert_allclose(fit.predictive(y, **data), reference.predictive, rtol=1e-10)
    assert fit.weights.sum() == pytest.approx(1, abs=1e-14)
    assert 0 <= fit.dropped_mass <= 1e-12
    assert fit.quadrature_error == 0
    assert list(fit.members) == list(case.priors)
    for name in case.priors:
        values = np.array([getattr(member, name) for member in reference.members])
        mean = reference.weights @ values
        std = np.sqrt(reference.weights @ (values - mean) ** 2)
        assert_allclose(fit.weights @ fit.members[name], mean, rtol=1e-9)
        assert_allclose(fit.parameter(name).mean(), mean, rtol=1e-9)
        assert_allclose(fit.parameter(name).std(), std, rtol=1e-8, atol=1e-14)
        ends = np.quantile(
            values, [0.1, 0.9], axis=0, weights=reference.weights, method="inverted_cdf"
        )
        assert_allclose(fit.parameter(name).interval(0.8), ends, rtol=1e-12)


@each_case()
@each_method
def test_posterior_follows_bayes_rule(case, method):
    x, y, data, fit, posterior, reference = fitted(case.name, method)
    laws = reference.laws
    assert_allclose(posterior.mean(), [law.mean() for law in laws], rtol=1e-9, atol=1e-13)
    assert_allclose(posterior.std(), [law.std() for law in laws], rtol=1e-9, atol=1e-13)
    assert_array_equal(fit.denoise(y, "squared", **data), posterior.mean())
    cdf = np.array([law.cdf(at) for law, at in zip(laws, x, strict=True)])
    assert_allclose(posterior.cdf(x), cdf, atol=1e-10)
    assert_allclose(posterior.sf(x), 1 - cdf, atol=1e-10)
    pmf = [law.masses[law.values == at].sum() for law, at in zip(laws, x, strict=True)]
    assert_allclose(posterior.pmf(x), pmf, atol=1e-10)


@each_case()
@pytest.mark.parametrize("q", [0.02, 0.5, 0.9])
def test_quantiles_are_the_least_values_that_reach_their_level(case, q):
    _, y, data, fit, posterior, reference = fitted(case.name)
    quantiles = posterior.ppf(q)
    for law, quantile in zip(reference.laws, quantiles, strict=True):
        assert law.cdf(quantile - 1e-7) < q <= law.cdf(quantile) + 1e-9
    assert_array_equal(fit.denoise(y, cmix.Pinball(q), **data), quantiles)


@each_case()
def test_posterior_methods_agree(case):
    _, y, data, fit, posterior, _ = fitted(case.name)
    assert_array_equal(fit.denoise(y, "absolute", **data), posterior.ppf(0.5))
    assert_allclose(posterior.interval(0.5), posterior.ppf([[0.25], [0.75]]), rtol=1e-12)
    grid = np.array([-np.inf, -1e300, -2, -0.0, 0.25, 0.5, 1, 2.5, 40, 1e300, np.inf])[:, None]
    cdf, sf, pmf = posterior.cdf(grid), posterior.sf(grid), posterior.pmf(grid)
    assert_allclose(cdf + sf, 1, atol=1e-14)
    assert_allclose(cdf[[0, 1, -2, -1]].T, [[0, 0, 1, 1]] * 5, atol=1e-15)
    assert np.all(np.diff(cdf, axis=0) >= pmf[1:] - 1e-14)
    for probabilities in (cdf, sf, pmf):
        assert np.all((probabilities >= 0) & (probabilities <= 1))
    for row, at in enumerate(grid.flat):
        assert_allclose(posterior.cdf(at), cdf[row], atol=1e-14)
    assert np.isnan(posterior.cdf(np.nan)).all()


@each_case()
def test_posterior_samples_follow_the_posterior(case):
    x, _, _, _, posterior, _ = fitted(case.name)
    draws = posterior.sample(20_000, rng=0)
    assert draws.shape == (20_000, 5)
    assert draws.dtype == posterior.ppf(0.5).dtype
    assert np.all(np.abs(draws.mean(axis=0) - posterior.mean()) <= 4.5 * posterior.std() / 141)
    assert_allclose((draws <= x).mean(axis=0), posterior.cdf(x), atol=4.5 * 0.5 / 141)
    assert_array_equal(posterior.sample((2, 3), rng=1), posterior.sample((2, 3), rng=1))
    assert posterior.sample(0).shape == (0, 5)


def test_each_sampled_sequence_comes_from_one_member():
    y = np.array([0, 1, 1, 0, 1])
    flipped = cmix.fit(y, cmix.paper.example1()).posterior(y).sample(200, rng=0) != y
    assert set(flipped.sum(axis=1)) == {0, 5}


@each_case()
def test_the_oracle_is_calibrated_on_the_familys_own_samples(case):
    x, y, data = case.draw(5000)
    posterior = cmix.fit(y, case.truth, **data).posterior(y, **data)
    ranks = posterior.cdf(x) - np.random.default_rng(1).random(x.size) * posterior.pmf(x)
    assert stats.kstest(ranks, "uniform").pvalue > 1e-3
    weights = cmix.fit(y, case.family, **data).weights
    assert weights.max() > 0.99


@each_case(lambda case: not case.discrete_x)
def test_self_information_of_continuous_values(case):
    x, y, data, fit, _, reference = fitted(case.name)
    on_null = x == case.null

    def at(joint, t):
        return joint.masses[0] if on_null[t] else joint.density(x[t])

    joint = [math.prod(at(row[t], t) for t in range(5)) for row in reference.joints]
    expected = reference.log_evidence - math.log(reference.prior @ joint)
    assert fit.self_information(x, y, **data) == pytest.approx(expected, rel=1e-9)


def test_self_information_does_not_weigh_a_density_against_a_mass():
    x, y = np.array([0.0, 1.7]), np.array([0.4, 1.2])
    family = cmix.NormalMeans(noise=1, mean=cmix.Choice([0, 1]), scale=2, sparsity=0.3)
    fit = cmix.fit(y, family)
    joint = 0.5 * 0.3 * 0.7 * stats.norm.pdf(1.7, 0, 2) * stats.norm.pdf(y, x).prod()
    assert fit.self_information(x, y) == pytest.approx(fit.log_evidence - math.log(joint))
    assert fit.self_information([0, 1], y) == math.inf
    with pytest.raises(ValueError, match="atom at mean"):
        cmix.fit(y, cmix.NormalMeans(noise=1, scale=2, sparsity=0.3)).self_information(x, y)


@each_case(lambda case: case.null is not None)
def test_null_probability_and_lfsr(case):
    *_, posterior, reference = fitted(case.name)
    null = np.array([law.masses.sum() for law in reference.laws])
    below = np.array([law.cdf(case.null) for law in reference.laws])
    assert_allclose(posterior.null_probability(), null, rtol=1e-9)
    assert_allclose(posterior.lfsr(), np.minimum(below, 1 - below + null), rtol=1e-9)


@each_case(lambda case: case.null is not None)
@pytest.mark.parametrize("fdr", [1e-30, 0.05, 0.2, 0.99])
def test_discoveries_are_the_most_positions_within_the_rate(case, fdr):
    _, y, data = case.draw(150)
    posterior = cmix.fit(y, case.family, **data).posterior(y, **data)
    null = posterior.null_probability()
    cuts = [cut for cut in null if null[null <= cut].mean() <= fdr]
    assert_array_equal(posterior.discoveries(fdr), null <= max(cuts, default=-1))


@each_case(lambda case: case.discrete_x or case.name in ("beta", "user_reals"))
def test_a_family_without_a_null_says_so(case):
    posterior = fitted(case.name)[4]
    for method in (posterior.null_probability, posterior.discoveries):
        with pytest.raises(ValueError, match="no null"):
            method()


@each_case(lambda case: case.continuous)
@each_method
def test_continuous_priors_approach_the_oracle(case, method):
    _, y, data = case.draw(600)
    fit = cmix.fit(y, case.continuous, method=method, **data)
    oracle = cmix.fit(y, case.truth, **data).posterior(y, **data)
    gap = fit.denoise(y, "squared", **data) - oracle.mean()
    assert np.mean(gap**2) < 0.1 * np.mean(oracle.std() ** 2)
    assert not fit.family.unknown
    clone = pickle.loads(pickle.dumps(fit))
    assert clone.family == fit.family
    assert_array_equal(clone.denoise(y, **data), fit.denoise(y, **data))


def families_of(case):
    return [case.family, case.truth, *[case.continuous] * bool(case.continuous)]


@each_case()
def test_families_are_values(case):
    others = [family for other in cases.CASES for family in families_of(other)]
    for family in families_of(case):
        for clone in (pickle.loads(pickle.dumps(family)), copy.deepcopy(family)):
            assert clone == family
            assert hash(clone) == hash(family)
            assert repr(clone) == repr(family)
        assert sum(other == family for other in others) == 1
        name = next(iter(case.priors))
        with pytest.raises(AttributeError, match="cannot be changed"):
            setattr(family, name, 1.0)
        with pytest.raises(AttributeError, match="cannot be changed"):
            del family.priors


@each_case(lambda case: case.name != "finite")  # large tables are shown by their shape
def test_a_familys_repr_reads_as_its_call(case):
    names = {name: getattr(cmix, name) for name in cmix.__all__}
    names |= vars(cases) | {"example2": cmix.paper.example2}
    for family in families_of(case):
        assert eval(repr(family), names) == family


@each_case()
def test_given_fixes_parameters_within_their_priors(case):
    name, value = next(iter(case.true_values.items()))
    narrower = case.family.given(**{name: value})
    assert narrower.free == tuple(case.priors)[1:]
    assert case.family.free == tuple(case.priors)
    assert narrower.given(**case.true_values) == case.truth
    with pytest.raises(ValueError, match=f"{name}=.* outside the support"):
        case.family.given(**{name: value + 0.0123})
    with pytest.raises(TypeError, match="colour is no parameter"):
        case.family.given(colour=1)
    with pytest.raises(ValueError, match="given"):
        case.family.sample(3)


@each_case()
def test_sampling_is_seeded_and_takes_any_shape(case):
    data = {name: values[1] for name, values in case.columns.items()}
    last = (case.family.replicates,) if case.family.replicates else ()
    for shape in [(), (0,), (4,), (2, 3), (3, 3)]:
        x, y = case.truth.sample(shape, rng=2, **data)
        assert (x.shape, y.shape) == (shape, shape + last)
        assert_array_equal(y, case.truth.sample(shape, np.random.default_rng(2), **data)[1])


@each_case()
@each_method
def test_fits_are_immutable_and_picklable(case, method):
    _, y, data, fit, posterior, _ = fitted(case.name, method)
    clone = pickle.loads(pickle.dumps(fit))
    assert_array_equal(clone.denoise(y, **data), fit.denoise(y, **data))
    assert_array_equal(clone.update(y, **data).weights, fit.update(y, **data).weights)
    assert_array_equal(pickle.loads(pickle.dumps(posterior)).std(), posterior.std())
    assert repr(clone) == repr(fit)
    assert all(f"{name} = " in repr(fit) for name in case.priors)
    with pytest.raises(AttributeError, match="cannot be changed"):
        fit.method = "plugin"
    with pytest.raises(AttributeError, match="cannot be changed"):
        del fit.method
    for array in (fit.weights, clone.weights, *fit.members.values()):
        assert not array.flags.writeable


@each_case()
def test_fits_do_not_follow_later_changes_to_the_readings(case):
    _, y, data = case.draw(40)
    kept, kept_data = y.copy(), copy.deepcopy(data)
    fit = cmix.fit(y, case.family, **data)
    posterior = fit.posterior(y, **data)
    for array in (y, *data.values()):
        array[:] = 1
    again = cmix.fit(kept, case.family, **kept_data)
    assert fit.log_evidence == again.log_evidence
    assert_array_equal(posterior.mean(), again.posterior(kept, **kept_data).mean())
