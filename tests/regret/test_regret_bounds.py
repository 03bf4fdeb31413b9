"""The theorems' bounds and limits, and the counter-examples to the theorems as printed."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import cmix
from cmix import UNKNOWN, Choice, paper, regret


def assert_above(family, truth, lengths, loss):
    exact, found = (
        regret.exact(family, truth, lengths, loss),
        regret.bounds(family, truth, lengths, loss),
    )
    assert "theorem1" in found
    for name, bound in found.certain.items():
        assert (exact.mean <= bound).all(), f"{name}\n{found}\n{exact}"
    return found


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.integers(0, 999),
    st.sampled_from([0.2, 1, 30]),
    st.sampled_from(["zero_one", "squared", "self_information", [[-1, 3], [2, 0], [0.5, 1]]]),
)
def test_no_bound_is_below_the_regret_of_a_finite_family(seed, evenness, loss):
    rng = np.random.default_rng(seed)
    tables = rng.dirichlet(np.full(4, evenness), 4).reshape(4, 2, 2)
    family = cmix.Finite(tables[[0, 1, 2, 0]], rng.dirichlet(np.ones(4)))
    found = assert_above(family, cmix.Finite([tables[seed % 4]]).given(member=0), [1, 6, 25], loss)
    assert ("bound_b" in found) == (seed % 4 < 3)


@pytest.mark.parametrize("loss", ["zero_one", "self_information"])
def test_no_bound_is_below_the_regret_of_an_example(loss):
    one, two, three = paper.example1(), paper.example2(0.01), paper.example3()
    assert "theorem2" not in assert_above(one, one.given(member=1), [1, 100], loss)
    assert_above(two, two.given(theta=0), [1, 10, 101, 10**4, 10**5], loss)
    assert_above(two, two.given(theta=5), [1, 10, 3000], loss)
    assert_above(three, three.given(signal=1, background=(2 / 3) ** 0.5), [1, 400, 3000], loss)


@pytest.mark.parametrize(
    ("sources", "length", "expected"),
    [
        ((1, 1), 10, [1.97, 0.356, 1.74]),
        ((1, 1), 100, [0.521, 0.0902, 0.0209]),
        ((2, 3), 100, [8.23, 2.57, 5]),
        ((2, 3), 10000, [0.0454, 0.0143, 0.000138]),
    ],
)
def test_example3_against_an_independent_table(sources, length, expected):
    family = paper.example3()
    truth = family.given(signal=sources[0], background=sources[1] * (2 / 3) ** 0.5)
    found = regret.bounds(family, truth, length, cmix.TruncatedAbsolute(5))
    assert_allclose([found[k].item() for k in ("theorem1", "bound_a", "bound_b")], expected, 4e-3)
    n_x, n_z = np.mgrid[1:200, 1:200]
    distances = (np.sqrt(n_x + n_z * (2 / 3) ** 0.5) - math.sqrt(sum(truth.known.values()))) ** 2
    terms = 2.0 ** ((sum(sources) - n_x - n_z) / 2) * np.exp(-length * distances / 2)
    assert_allclose(found["bound_b_sum"], 5 * (terms.sum() - 1), rtol=1e-6)


def test_theorem1_needs_its_factor_2():
    family, truth = (cmix.Finite([[[1 - p], [p]]]).given(member=0) for p in (0.499, 0.6))
    gap = regret.exact(family, truth, 1, "self_information").total.item()
    assert_allclose(gap, special.rel_entr([0.4, 0.6], [0.501, 0.499]).sum())
    assert_allclose(regret.exact(family, truth, 1).mean, 0.2)
    assert_allclose(math.sqrt(gap / 2), 0.1013, rtol=1e-3)  # as printed
    assert_allclose(regret.bounds(family, truth, 1)["theorem1"], 0.2027, rtol=1e-3)


def test_theorem2_fails_until_its_length():
    family = cmix.Finite([[[0.5, 0], [0, 0.5]], [[0, 0.55], [0.45, 0]]])
    truth, lengths = family.given(member=0), np.array([100, 10**4, 152_603])
    exact = regret.exact(family, truth, lengths).mean
    crossing = lengths * math.log(0.5 / 0.45) / math.log(0.55 / 0.45)
    assert_allclose(exact, stats.binom.sf(np.floor(crossing), lengths, 0.5), rtol=1e-9)
    assert_allclose(exact[0], 0.309, atol=5e-4)
    assert (exact[::2] > np.exp(-np.sqrt(lengths[::2]) / 2)).all()
    found = assert_above(family, truth, lengths, "zero_one")
    assert found.theorem2_from == pytest.approx((3 / 0.05) ** 4, abs=1)
    assert (found["theorem2"] == math.inf).all()
    assert_allclose(found["bound_b_sum"][1], 3.6e-6, rtol=0.02)
    assert "theorem2 holds from the length 1.296e+07" in repr(found)


@pytest.mark.parametrize("loss", ["zero_one", "self_information"])
def test_theorem2_holds_from_its_length(loss):
    family = cmix.Finite([[[0.95, 0], [0, 0.05]], [[0, 0.95], [0.05, 0]]], [1e-30, 1])
    truth = family.given(member=0)
    start = regret.bounds(family, truth, 1, loss).theorem2_from
    assert_allclose(start, math.log(2e30) ** 2, atol=1)  # the prior, not (32), decides here
    bound = assert_above(family, truth, [start - 1, start], loss)["theorem2"]
    root = math.sqrt(start)
    expected = math.exp(-root / 2) if loss == "zero_one" else math.exp(-root) / start
    assert_allclose(bound, [math.inf, expected])


@pytest.mark.parametrize("replicates", [None, 2])
def test_bound_b_for_real_readings(replicates):
    scales, se, lengths = np.array([1e-3, 2, 30]), np.array([1e-3, 1, 1, 2, 3]), np.array([1, 5])
    family = cmix.NormalMeans(noise=1, mean=0, scale=Choice([1, *scales]), replicates=replicates)
    found = regret.bounds(family, family.given(scale=1), lengths, "self_information", se=se)
    ours, theirs = (np.hypot(s, se / (replicates or 1) ** 0.5) for s in (1, scales[:, None]))
    affinities = np.sqrt(2 * ours * theirs / (ours**2 + theirs**2)).cumprod(axis=1)
    assert_allclose(found["bound_b_sum"] * lengths, affinities[:, lengths - 1].sum(axis=0), 1e-4)
    assert_allclose(found["theorem1"][0], min(math.log(4), found["bound_b_sum"][0]))


def test_asymptotic_bounds_are_marked_and_approached():
    family = cmix.PoissonBackground(stats.gamma(2), 3)
    truth = family.given(signal=1)  # I_XY = 1 and I_Y = 1/4
    found = regret.bounds(family, truth, 10**6, "zero_one")
    assert found.keys() - found.certain.keys() == {"theorem3_asymptotic", "bound_a_asymptotic"}
    assert_allclose(found["theorem3_asymptotic"], math.sqrt(math.log(4)))
    assert_allclose(found["bound_a_asymptotic"], math.sqrt(3e-6))
    assert_allclose(found.tightest, 1)
    found = regret.bounds(family, truth, 10**6, "self_information")
    assert_allclose(found["theorem3_asymptotic"], math.log(2) / 10**6)


def test_bound_a_tends_to_its_asymptote():
    family = cmix.Finite.from_function(
        lambda p: np.array([[p], [1 - p]]) * [[0.9, 0.1], [0.1, 0.9]], p=stats.uniform()
    )
    found = regret.bounds(family, family.given(p=0.4), 400)
    assert_allclose(found["bound_a"], found["bound_a_asymptotic"], rtol=0.01)


def test_unbounded_losses_have_no_bounds_and_unknown_is_refused():
    family = cmix.PoissonBackground(Choice([1, 2]), 1)
    assert regret.bounds(family, family.given(signal=1), 5, "absolute") == {}
    with pytest.raises(ValueError, match="signal is UNKNOWN"):
        regret.bounds(cmix.PoissonBackground(UNKNOWN, 1), family.given(signal=1), 5, "zero_one")


@pytest.mark.parametrize(("p", "expected"), [(0.5, 0.6783868), (0.7, 0.6880266)])
@pytest.mark.parametrize("prior", [UNKNOWN, stats.dirichlet([2, 3])])
def test_the_limits_for_two_levels(p, expected, prior):
    family = cmix.Levels([-1, 1], noise=UNKNOWN, probabilities=prior)
    truth = family.given(noise=1, probabilities=[1 - p, p])
    assert_allclose(regret.limit(family, truth), expected, atol=1e-7)


def test_limits_with_per_position_data_and_discrete_parameters():
    se = np.array([1.0, 2, 3])
    family = cmix.NormalMeans(noise=1, scale=Choice([1, 2]))
    expected = math.log((1 / 4) / np.mean(1 / (4 + se**2))) / 2
    assert_allclose(regret.limit(family, family.given(mean=0, scale=2), se=se), expected)
    family = cmix.NormalMeans(noise=1, scale=2, replicates=3)
    for columns, variance in [({}, 1 / 3), ({"se": se}, 1 / (se**-2).sum())]:
        found = regret.limit(family, family.given(mean=0), **columns)
        assert_allclose(found, math.log(1 + variance / 4) / 2)


def test_where_there_is_no_limit():
    confounded = cmix.NormalMeans(noise=UNKNOWN, mean=0)
    counts = cmix.PoissonBackground(stats.gamma(2), stats.gamma(2))
    sparse = cmix.NormalMeans(noise=1, mean=0, scale=1, sparsity=UNKNOWN)
    for family, truth, message in [
        (confounded, confounded.given(noise=1, scale=2), "det I_Y is 0"),
        (counts, counts.given(signal=1, background=2), "det I_Y is 0"),
        (sparse, sparse.given(sparsity=0), "at an end of its range"),
        (sparse, cmix.NormalMeans(noise=1, mean=0, scale=2, sparsity=0.5), "no member"),
        (sparse, counts.given(signal=1, background=2), "no member"),
        (paper.example1(), paper.example1().given(member=0), "no continuous parameter"),
    ]:
        with pytest.raises(ValueError, match=message):
            regret.limit(family, truth)


def test_bound_b_with_a_different_error_at_each_position():
    family = cmix.NormalMeans(noise=1, mean=Choice([0, 1]), scale=1)
    se = np.linspace(1, 2, 200)
    found = regret.bounds(family, family.given(mean=0), 200, "self_information", se=se)
    assert_allclose(200 * found["bound_b_sum"], np.exp(-np.sum(1 / (1 + se**2)) / 8), rtol=1e-4)
